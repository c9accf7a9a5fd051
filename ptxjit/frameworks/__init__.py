"""Kernels as operators of PyTorch and JAX. Neither library is imported until it is asked for."""
