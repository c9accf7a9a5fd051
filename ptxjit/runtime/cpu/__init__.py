"""The back end for machines with no GPU, which keeps the GPU's model of threads and memory."""
