"""Atomics: each block counts in shared memory, where clashes are cheap, and then adds up."""

import numpy as np

import ptxjit

BINS = 256


@ptxjit.jit
def histogram(data, counts):
    ours = ptxjit.shared.array(BINS, np.int32)
    for value in range(ptxjit.threadIdx.x, BINS, ptxjit.blockDim.x):
        ours[value] = 0  # Shared memory starts with whatever was there.
    ptxjit.syncthreads()

    for i in range(ptxjit.grid(1), data.size, ptxjit.gridsize(1)):
        ptxjit.atomic.add(ours, data[i], 1)  # With `+=`, two threads could count as one.
    ptxjit.syncthreads()

    for value in range(ptxjit.threadIdx.x, BINS, ptxjit.blockDim.x):
        ptxjit.atomic.add(counts, value, ours[value])


data = np.random.default_rng(0).binomial(255, 0.3, 1_000_000).astype(np.uint8)
counts = np.zeros(BINS, np.int64)

histogram[128, 128](data, counts)

np.testing.assert_array_equal(counts, np.bincount(data, minlength=BINS))
print(f"The commonest of {data.size:,} bytes is {counts.argmax()}, seen {counts.max():,} times")
