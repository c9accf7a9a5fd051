"""Streams: one chunk's copies overlap another's kernel."""

import numpy as np

import ptxjit

CHUNKS, CHUNK_SIZE, STREAMS = 12, 200_000, 3


@ptxjit.jit
def square(x):
    i = ptxjit.grid(1)
    if i < x.size:
        x[i] *= x[i]


# Only a copy to or from pinned memory can run while the host goes on.
source = ptxjit.pinned_array((CHUNKS, CHUNK_SIZE), np.float32)
result = ptxjit.pinned_array_like(source)
source[:] = np.random.default_rng(0).random(source.shape)

streams = [ptxjit.stream() for _ in range(STREAMS)]
buffers = ptxjit.device_array((STREAMS, CHUNK_SIZE), np.float32)
for chunk in range(CHUNKS):
    # A stream runs its work in order, so it can use its buffer again without a wait.
    stream, buffer = streams[chunk % STREAMS], buffers[chunk % STREAMS]
    buffer.copy_to_device(source[chunk], stream)
    square.forall(CHUNK_SIZE, stream=stream)(buffer)
    buffer.copy_to_host(result[chunk], stream)
ptxjit.synchronize()

np.testing.assert_array_equal(result, source * source)
print(f"{CHUNKS} chunks went through {STREAMS} streams")
