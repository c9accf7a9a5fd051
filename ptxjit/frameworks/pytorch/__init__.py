"""Functions that launch kernels, as registered operators of PyTorch."""
