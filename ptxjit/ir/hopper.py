"""What sm_90a adds: barriers in shared memory, the copy engine, and products by warpgroups.

A warpgroup is four warps, the first of which has an index that is a multiple of four. The copy
engine and the products reach shared memory by another route than loads and stores do, so what a
thread stores is theirs to read only after its `FENCE_ASYNC`. Every op has a form for the CPU.

In a kernel whose `Geometry` is paired, each even block and the next form a cluster. They run at the
same time, and can reach each other's shared memory. A block's member number is 0 or 1.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxjit.ir.nodes import Op, Scope
from ptxjit.types import Number

WARPGROUP_SIZE = 128
SWIZZLE_PERIOD = 1024  # Swizzled memory starts at a multiple of this many bytes.
MBARRIER_BYTES = 8


def _cooperating(name: str, waits: bool = False) -> Op:
    return Op(name, reads=True, writes=True, scope=Scope.BLOCK, waits=waits)


# An int32, in a form that tells the assembler that it is the same throughout a warp.
WARP_INDEX = Op("warp_index", scope=Scope.WARP)
ELECT = Op("elect", scope=Scope.WARP)  # True in one lane, the same each time.
# attr: how many registers each thread of the warpgroup is to have. Taking waits for others to give.
GIVE_REGISTERS = Op("give_registers", scope=Scope.BLOCK)
TAKE_REGISTERS = Op("take_registers", scope=Scope.BLOCK)
# (an int32 from 1 to 15): waits at that one of the hardware's barriers; attr: for how many threads.
# Unlike at `BARRIER`, threads that have returned hold the others up.
TEAM_BARRIER = Op("team_barrier", scope=Scope.BLOCK, orders=True, waits=True)
TEAM_ARRIVE = Op("team_arrive", scope=Scope.BLOCK, waits=True)  # Likewise, but goes on at once.
# For the threads of both blocks that have not returned.
CLUSTER_BARRIER = Op("cluster_barrier", scope=Scope.DEVICE, orders=True, waits=True)

# An mbarrier's phase ends once all its arrivals, and all the bytes that they announced, have come.
MBARRIER_INIT = _cooperating("mbarrier_init")  # (barrier); attr: the arrivals in each phase
# (barrier), or (barrier, member) for that block's own: arrives once for the whole warp.
MBARRIER_ARRIVE = _cooperating("mbarrier_arrive", waits=True)
MBARRIER_EXPECT = _cooperating("mbarrier_expect")  # (barrier): arrives; attr: the bytes to come
# (barrier, parity): until the current phase has the other parity. The first phase is even.
MBARRIER_WAIT = _cooperating("mbarrier_wait", waits=True)
FENCE_ASYNC = _cooperating("fence_async")

TENSOR_MAP = Op("tensor_map")  # A uint64; attr: its index in the kernel's `Geometry`
# (map, shared, four int32 coordinates, barrier): starts to copy a box, with zeros past the edges.
# attr: whether it goes to the same place, and is counted by the same barrier, in both members.
TENSOR_LOAD = _cooperating("tensor_load")
# (map, shared, four int32 coordinates, array): starts to copy a box back, as far as the edges.
TENSOR_STORE = _cooperating("tensor_store")
# Until the thread's `TENSOR_STORE`s have read shared memory.
AWAIT_STORES = _cooperating("await_stores")

# (b, a, sums...) gives the new sums; attr: a WarpgroupProduct. `b` points to shared memory, and so
# does `a`, or else it is four uint32s for each step. Without sums, they start from zero.
START_PRODUCT = _cooperating("start_product", waits=True)
# (sums...) waits for every product, and gives them back. Only then may they be used.
AWAIT_PRODUCTS = _cooperating("await_products")

PRODUCT_ROWS = 64
MOST_PRODUCT_COLUMNS = 256
STEP_BYTES = 32  # Of a row of `a`, which one instruction takes.
STEP_REGISTERS = 4  # In which a thread has its part of that.


class Panels(NamedTuple):
    """An operand in shared memory. Its contiguous axis is cut into panels, each `swizzled`."""

    width: int  # Of a panel's rows: 32, 64 or 128 bytes.
    panel_bytes: int  # From one panel to the next.
    is_transposed: bool  # The contiguous axis is not the one that is summed over.


class WarpgroupProduct(NamedTuple):
    """`PRODUCT_ROWS` by `columns` sums, over `steps` instructions.

    Warp `w` of the four has rows `16 * w` on. Sum `i` of lane `n` is in row `n // 4` of those, plus
    8 if `i & 2`, and in column `8 * (i // 4) + 2 * (n % 4) + i % 2`. Register `i` of a step of `a`
    is in that row plus 8 if `i & 1`, and at byte `16 * (i // 2) + 4 * (n % 4)` of the step.
    """

    a_type: Number  # float32 stands for TF32, which ignores the last 13 bits.
    b_type: Number
    columns: int
    steps: int
    a: Panels | None  # None if it is in registers.
    b: Panels

    @property
    def sum_count(self) -> int:
        return PRODUCT_ROWS * self.columns // WARPGROUP_SIZE

    @property
    def a_count(self) -> int:
        return STEP_REGISTERS * self.steps if self.a is None else 1
