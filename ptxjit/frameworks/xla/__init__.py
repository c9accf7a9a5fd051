"""Launches as operations of JAX, which XLA makes through its foreign function interface."""
