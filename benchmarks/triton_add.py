"""The reference for launches on PyTorch's tensors. Triton needs its kernels in a file."""

import triton
import triton.language as tl


@triton.jit
def add(a, b, c, n):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(c + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)
