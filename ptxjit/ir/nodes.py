"""The shape of the IR: functions of blocks of nodes.

A node is an operation and its result. Blocks take parameters in place of phi nodes, and only a
`jump` passes arguments, so the successors of a `branch` have no other predecessor. Constants are
interned and belong to no block. A function's blocks are whatever its entry reaches.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ptxjit.ir.facts import NO_FACTS, Facts
from ptxjit.ir.flow import reverse_postorder
from ptxjit.ir.geometry import AS_LAUNCHED, Geometry
from ptxjit.source import Span
from ptxjit.types import Number, Signature

Interval = tuple[int, int]  # Both ends included.


class Scope(enum.IntEnum):
    """A group of threads. Each includes those before it."""

    THREAD = 0
    WARP = 1
    BLOCK = 2
    DEVICE = 3
    SYSTEM = 4  # The host and other devices too.


@dataclass(eq=False)
class Op:
    """A kind of node. Passes know an op they have never heard of by its effects alone."""

    name: str
    reads: bool = False  # Memory, through its pointer arguments.
    writes: bool = False  # Likewise.
    communicates: bool = False  # With other threads. With no `scope`, in any way and with any.
    waits: bool = False  # For other threads, so the CPU back end must be able to suspend it.
    reports: bool = False  # To the host, through the mailbox.
    opaque: bool = False  # May depend on which thread runs it, or on memory, without showing it.
    # Given a new node, returns an existing one that equals it, or None.
    fold: Callable[[Node], Node | None] | None = None
    scope: Scope = Scope.THREAD  # The most threads that it deals with; see `ops.scope_of`.
    orders: bool = False  # Within its scope, accesses before it are seen before those after it.
    frozen: bool = False  # Points to memory of its own, which nothing ever writes.

    def __post_init__(self) -> None:
        if self.communicates and self.scope is Scope.THREAD:
            self.scope, self.orders = Scope.SYSTEM, True
        self.communicates = self.scope is not Scope.THREAD
        self.must_run = self.writes or self.communicates or self.waits or self.reports
        self.pure = not (self.must_run or self.reads)
        OPS_BY_NAME.setdefault(self.name, weakref.WeakSet()).add(self)

    def __repr__(self) -> str:
        return self.name


OPS_BY_NAME: dict[str, weakref.WeakSet[Op]] = {}  # For the parser. An extension may reuse a name.


class Node:
    """`type` is a machine type, a `Tuple` of them for several results, or None for none.

    `attr` is the op's hashable constant operand. `range` is what an integer is known to lie in,
    which may rest on the tests that lead to it.
    """

    __slots__ = ("__weakref__", "args", "attr", "op", "range", "span", "type")

    def __init__(
        self,
        op: Op,
        type: Any,
        args: Sequence[Node] = (),
        attr: Any = None,
        span: Span | None = None,
        range: Interval | None = None,
    ) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        self.span = span
        self.range = range

    def with_args(self, args: Sequence[Node]) -> Node:
        return Node(self.op, self.type, args, self.attr, self.span, self.range)

    def folded(self, values: Sequence[Any]) -> Node | None:
        """What this folds to, if anything, when its operands have these values."""
        args = [const(arg.type, value) for arg, value in zip(self.args, values, strict=True)]
        return self.op.fold(self.with_args(args)) if self.op.fold else None

    def __repr__(self) -> str:
        return f"<{self.op} {self.type} {self.attr!r}>"


CONST = Op("const")
PARAM = Op("param")  # attr: the user's name for it, or None
JUMP = Op("jump")
BRANCH = Op("branch")
RETURN = Op("return")
UNREACHABLE = Op("unreachable")  # Follows a check that always fails.

_constants: weakref.WeakValueDictionary[object, Node] = weakref.WeakValueDictionary()


def is_float(node: Node) -> bool:
    return isinstance(node.type, Number) and node.type.is_float


def const(type: Any, value: float) -> Node:
    """The constant nearest `value`: integers wrap and floats round. A pointer is its address."""
    return _recent_integer(type, value) if value.__class__ is int else _interned(type, value)


def _interned(type: Any, value: float) -> Node:
    if not isinstance(type, Number):
        value = int(value)
    elif type.is_integral:
        value = type.wrap(int(value))
    elif value != value:  # A NaN keeps only its sign: LLVM refuses a payload that is too long.
        value = math.copysign(math.nan, value)
    else:
        value = type.nearest(value)
    key = type, repr(value), math.copysign(1, value)  # Zeros and NaNs have two signs.
    node = _constants.get(key)
    if node is None:
        node = _constants.setdefault(key, Node(CONST, type, attr=value))
    return node


_recent_integer = functools.lru_cache(maxsize=4096)(_interned)


class Block:
    __slots__ = ("cold", "counted", "exit", "nodes", "params", "successors")

    def __init__(self) -> None:
        self.params: list[Node] = []
        self.nodes: list[Node] = []
        self.exit = Node(UNREACHABLE, None)
        self.successors: list[Block] = []
        self.counted = False  # Heads a `for` loop, which ends whatever other threads do.
        self.cold = False  # Seldom runs, so a loop that it heads is not worth unrolling.

    def passed(self) -> Iterable[tuple[Node, Node]]:
        """If it ends in a jump, each parameter of its successor with the value that it gets."""
        is_jump = self.exit.op is JUMP
        return zip(self.successors[0].params, self.exit.args, strict=True) if is_jump else ()


class Copies(dict[Node, Node]):
    """The copy of each node. One that has none stands for itself."""

    def __missing__(self, node: Node) -> Node:
        return node


def clone_blocks(
    blocks: Sequence[Block], copies: Copies, redirect: Mapping[Block, Block] = {}
) -> dict[Block, Block]:
    """Copies `blocks`, which are in order. An edge to a key of `redirect` goes to its value."""
    clones, copy_of = {block: Block() for block in blocks}, copies.__getitem__

    def duplicate(node: Node) -> Node:
        copies[node] = copy = node.with_args(list(map(copy_of, node.args)))
        return copy

    for old, new in clones.items():
        new.params = [duplicate(param) for param in old.params]
        new.nodes = [duplicate(node) for node in old.nodes]
        new.exit = duplicate(old.exit)
        new.successors = [redirect.get(to) or clones.get(to, to) for to in old.successors]
        new.counted, new.cold = old.counted, old.cold
    return clones


class Remark(NamedTuple):
    """What a pass did, or why it did not, in a sentence for the kernel's author."""

    rewrite: str  # A short fixed name, such as "merge threads".
    applied: bool
    text: str
    span: Span | None = None


@dataclass(eq=False)
class Function:
    """The entry's parameters are the leaves of the signature's argument types."""

    name: str
    signature: Signature
    entry: Block
    is_kernel: bool
    facts: Facts = NO_FACTS  # What it assumes of the launch.
    geometry: Geometry = AS_LAUNCHED
    remarks: tuple[Remark, ...] = ()
    architecture: int | None = None  # The value of `ops.ARCHITECTURE`, once that is known.
    # The parameters that are extents over which array expressions loop.
    looped_extents: tuple[int, ...] = ()
    # An array meets an `int`, so an argument that is an `np.int64` may give other types.
    takes_python_ints: bool = False
    # The name and the place of an inlined kernel whose launches have a derivative of their own.
    bypassed_derivative: tuple[str, Span | None] | None = None

    def blocks(self) -> list[Block]:
        return reverse_postorder(self.entry)

    def nodes(self) -> Iterator[Node]:
        """Every node but parameters and exits, each after its arguments."""
        return itertools.chain.from_iterable(block.nodes for block in self.blocks())

    def drop(self, is_unwanted: Callable[[Node], bool]) -> None:
        for block in self.blocks():
            block.nodes = [node for node in block.nodes if not is_unwanted(node)]

    def remark(self, rewrite: str, applied: bool, text: str, span: Span | None = None) -> None:
        self.remarks += (Remark(rewrite, applied, text, span),)

    def copy(self) -> Function:
        """Passes work in place, and each variant of a kernel starts from the same function."""
        return replace(self, entry=clone_blocks(self.blocks(), Copies())[self.entry])
