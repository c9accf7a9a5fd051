"""The core operations of the IR and the constants that they carry.

Each is total: no operand is undefined behaviour. Operands of arithmetic have the result's type,
whose signedness gives the meaning. Operations that only one intrinsic needs are declared with it.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from ptxjit.ir import folding
from ptxjit.ir.nodes import Node, Op, Scope
from ptxjit.source import Span
from ptxjit.types import Element, Pointer, Space


class Mode(NamedTuple):
    """The attr of arithmetic. None means all false."""

    exact: bool = False  # The integer result is known not to wrap.
    fusable: bool = False  # May become part of an `fma`.
    fast: bool = False  # May be reordered and approximated.


EXACT = Mode(exact=True)

ADD = Op("add", fold=folding.add)
SUB = Op("sub", fold=folding.sub)
MUL = Op("mul", fold=folding.mul)

# Floats only.
DIV = Op("div", fold=folding.div)
NEG = Op("neg", fold=folding.neg)
FMA = Op("fma")
MATH = Op("math")  # attr: the name of the double-precision function in C
FAST_MATH = Op("fast_math")  # Likewise, for a float32 result that the GPU may approximate.
# What a float becomes on a trip through int64 and back, without the two slow conversions.
THROUGH_INT64 = Op("through_int64")

# Integers only. Division rounds down, and gives 0 for a divisor of 0. A shift reads its count as
# unsigned, and shifts everything out when the count reaches the width.
FLOORDIV = Op("floordiv", fold=folding.floordiv)
MOD = Op("mod", fold=folding.mod)
SHL = Op("shl", fold=folding.shl)
SHR = Op("shr", fold=folding.shr)
AND = Op("and", fold=folding.and_)
OR = Op("or", fold=folding.or_)
XOR = Op("xor", fold=folding.xor)
MIN = Op("min", fold=folding.minimum)
MAX = Op("max", fold=folding.maximum)
BITS = Op("bits", fold=folding.bits)  # attr: the name of LLVM's intrinsic, such as "ctpop"
ADD_SATURATING = Op("add_saturating")
FROM_END = Op("from_end", fold=folding.from_end)  # (index, extent): adds the extent if negative

COMPARE = Op("compare", fold=folding.compare)  # attr: "<", "<=", "==", "!=", ">" or ">="
SELECT = Op("select", fold=folding.select)
CAST = Op("cast", fold=folding.cast)  # By value, or from one address space to generic.
BITCAST = Op("bitcast")  # Between numbers of one width, or a pointer and a 64-bit integer.
EXTRACT = Op("extract")  # attr: which of a node's several results

# Each of these equals its first operand, and says how to differentiate it.
# (value, x, slope, y, slope, ...), all of one type. With no slope, the value is a constant.
WITH_SLOPES = Op("with_slopes")
COMPOSITE = Op("composite")  # (value, operands...); attr: the function that the value is of those

# (pointer, index, stride, index, stride, ...); attr: the bytes in one unit of stride.
# The result lies within the array that the pointer came from.
ADDRESS = Op("address", fold=folding.address)
OFFSET = Op("offset", fold=folding.address)  # Likewise, but the result may lie a little outside.
LOAD = Op("load", reads=True)  # (pointer); attr: its alignment, or an Access
STORE = Op("store", writes=True)  # (pointer, value); attr: likewise

REGISTER = Op("register")  # attr: a PTX special register, such as "tid.x"
SHARED = Op("shared")  # attr: an Allocation
ARCHITECTURE = Op("architecture")  # An int32 that each compile makes constant: 90, or 0 on a CPU.
ONLY_FOR_SPEED = "only for speed"  # Its attr, where every answer leads to the same results.
DISJOINT = Op("disjoint")  # Whether the variant knows that no written argument overlaps another.
# attr: an Allocation. Each node is memory of its own, and `writes` keeps two from being merged.
LOCAL = Op("local", writes=True)

# Barriers. Threads that have returned do not hold one up.
# attr: None, or `Space.SHARED` if it is not there to order accesses to any other memory.
BARRIER = Op("barrier", scope=Scope.BLOCK, orders=True, waits=True)
COUNTING_BARRIER = Op("counting_barrier", scope=Scope.BLOCK, orders=True, waits=True)  # (predicate)
GRID_SYNC = Op("grid_sync", scope=Scope.DEVICE, orders=True, waits=True)
FENCE = Op("fence", scope=Scope.SYSTEM, orders=True)  # attr: its Scope

# Atomics are relaxed, so they order nothing. The first operand is the pointer.
# (pointer, value); attr: the operation, whose type decides between float, signed and unsigned.
ATOMIC = Op("atomic", reads=True, writes=True, scope=Scope.DEVICE)
# (pointer, expected, value)
COMPARE_AND_SWAP = Op("compare_and_swap", reads=True, writes=True, scope=Scope.DEVICE)
ATOMIC_LOAD = Op("atomic_load", reads=True, scope=Scope.DEVICE)
ATOMIC_STORE = Op("atomic_store", writes=True, scope=Scope.DEVICE)

# Warp operations. A mask is a uint32, and a word is a uint32 or a uint64.
WARP_SIZE = 32
ACTIVE_MASK = Op("active_mask", scope=Scope.WARP, waits=True)
SYNC_WARP = Op("sync_warp", scope=Scope.WARP, orders=True, waits=True)  # (mask)
BALLOT = Op("ballot", scope=Scope.WARP, waits=True)  # (mask, predicate)
MATCH = Op("match", scope=Scope.WARP, waits=True)  # (mask, word)
# (mask, word, lane operand); attr: PTX's mode, and the width
SHUFFLE = Op("shuffle", scope=Scope.WARP, waits=True)

# Loops that wait for another thread; see `passes.loops.spinning`.
POLL = Op("poll", reads=True, scope=Scope.SYSTEM)  # A volatile `load`.
SIGNAL = Op("signal", writes=True, scope=Scope.SYSTEM)  # A volatile `store`.
# (whether the next iteration could differ from this one, even if no other thread runs)
GIVE_WAY = Op("give_way", scope=Scope.SYSTEM, waits=True)
HEED_STOP = Op("heed_stop", reports=True)  # Ends the thread if the launch has been told to stop.

# Marks a loop to be unrolled once LLVM has finished. One comes before the loop, with no attr,
# and one ends its body, with the count of iterations.
UNROLL = Op("unroll", writes=True)

# (condition, values...); attr: a Failure. If the condition is false, the thread reports and exits.
CHECK = Op("check", reports=True)


def spaces_of(node: Node) -> set[Space]:
    """The memory that `node` reads or writes, or whose accesses it orders."""
    if node.op.orders:
        return {Space.SHARED} if node.attr is Space.SHARED else {Space.SHARED, Space.GLOBAL}
    pointers = [arg.type for arg in node.args if isinstance(arg.type, Pointer)]
    spaces = {pointer.space for pointer in pointers} if node.op.reads or node.op.writes else set()
    return set(Space) - {Space.GENERIC} if Space.GENERIC in spaces else spaces


def scope_of(node: Node) -> Scope:
    """The threads that `node` deals with. An atomic on shared memory reaches only its block."""
    if node.op is FENCE:
        return Scope(node.attr)
    if spaces_of(node) == {Space.SHARED}:
        return min(node.op.scope, Scope.BLOCK)
    return node.op.scope


class Access(NamedTuple):
    """What the optimiser has found out about a load or a store."""

    alignment: int
    unchanging: bool = False  # Nothing writes this memory during the launch.
    # Which of how many merged threads makes it. Those do not depend on one another.
    replica: tuple[int, int] | None = None
    member: tuple[int, int] | None = None  # Which of how many it is, in one aligned wide access.


def access(node: Node) -> Access:
    return node.attr if isinstance(node.attr, Access) else Access(node.attr)


@dataclass(frozen=True)
class Site:
    """One declaration of an array. `name` is the variable that the user assigns it to, if any."""

    number: int  # Of the call in the source. Unlike the call itself, it suits the disk cache.
    name: str | None
    element: Element
    shape: tuple[int, ...] | None  # None where it is decided at run time.
    is_scratch: bool = False  # An operation made it for itself.


@dataclass(frozen=True)
class Allocation:
    """Memory that a kernel declares. Equal allocations are the same memory."""

    site: object
    nbytes: int | None  # None for the launch's dynamic shared memory.
    alignment: int


class Level(enum.IntEnum):
    """How much checking a compile does. Each level includes those before it."""

    NONE = -1  # For our own host code, which has nowhere to report.
    ALWAYS = 0
    BOUNDS = 1
    DEBUG = 2


@dataclass(frozen=True)
class Failure:
    """What a failed check raises. An int in `message` stands for that one of the check's values."""

    error: type[BaseException]
    message: tuple[str | int, ...]
    level: Level
    span: Span | None
