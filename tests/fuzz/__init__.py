"""A seeded differential fuzzer: random kernels against CPython. See `__main__` for long runs."""
