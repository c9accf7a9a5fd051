"""The back end for NVIDIA GPUs, on the driver API."""
