"""A sum in three stages: each thread, each warp by shuffles, and the grid by atomics."""

import numpy as np

import ptxjit

ALL_LANES = 0xFFFFFFFF


@ptxjit.jit
def add_up(x, total):
    mine = 0
    for i in range(ptxjit.grid(1), x.size, ptxjit.gridsize(1)):  # Any grid covers any array.
        mine += x[i]

    for distance in 16, 8, 4, 2, 1:  # Each step halves the lanes that hold a part of the sum.
        mine += ptxjit.shfl_down_sync(ALL_LANES, mine, distance)

    if ptxjit.laneid == 0:
        ptxjit.atomic.add(total, 0, mine)


x = np.random.default_rng(0).integers(-1000, 1000, 1_000_003, np.int32)
total = np.zeros(1, np.int64)

add_up[256, 256](x, total)

assert total[0] == x.sum()
assert ptxjit.reduce(lambda a, b: a + b)(x) == x.sum()  # The library's, for any operator.
print(f"The sum of {x.size:,} numbers is {total[0]:,}")
