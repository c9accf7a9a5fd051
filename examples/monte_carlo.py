"""Random numbers with no state: each is a function of a seed and a counter.

So the answer does not depend on the launch's shape, or on the order in which threads run.
"""

import math

import numpy as np

import ptxjit
from ptxjit import random


@ptxjit.jit
def throw_darts(seed, darts, hits):
    mine = 0
    for dart in range(ptxjit.grid(1), darts, ptxjit.gridsize(1)):
        x, y = random.uniform(seed, 2 * dart), random.uniform(seed, 2 * dart + 1)
        mine += x * x + y * y < 1
    ptxjit.atomic.add(hits, 0, mine)


def estimate_pi(darts, blocks, threads):
    hits = np.zeros(1, np.int64)
    throw_darts[blocks, threads](2024, darts, hits)
    return 4 * hits[0] / darts


darts = 2_000_000
estimate = estimate_pi(darts, blocks=256, threads=256)

standard_error = math.sqrt(math.pi * (4 - math.pi) / darts)
assert abs(estimate - math.pi) < 4 * standard_error
assert estimate == estimate_pi(darts, blocks=100, threads=96)
print(f"pi is {estimate:.4f} +/- {standard_error:.4f}")
