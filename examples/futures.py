"""Futures: asyncio serves other requests while a kernel runs, and each gets its own error."""

import asyncio
import math

import numpy as np

import ptxjit


@ptxjit.jit
def roots(x, out):
    i = ptxjit.grid(1)
    if i < x.size:
        if x[i] < 0:
            raise ValueError(f"item {i} is negative")
        out[i] = math.sqrt(x[i])


async def serve(request):
    reply = np.empty_like(request)
    await roots.forall(request.size, stream=ptxjit.stream()).spawn(request, reply)
    return reply


async def serve_all(requests):
    return await asyncio.gather(*map(serve, requests), return_exceptions=True)


requests = np.random.default_rng(0).random((4, 10_000))
requests[2, 77] = -1

replies = asyncio.run(serve_all(requests))

for good in 0, 1, 3:
    np.testing.assert_array_equal(replies[good], np.sqrt(requests[good]))
assert isinstance(replies[2], ValueError) and "item 77 is negative" in str(replies[2])
print(f"Three requests were answered, and one was refused:\n{replies[2]}")
