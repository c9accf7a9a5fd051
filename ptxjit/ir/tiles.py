"""Tiles in the IR: arrays of a constant shape that belong to a whole block.

A tile is one node, so it passes through block parameters like a number. Every thread of the block
reaches each tile node, and all agree on its operands that are not tiles. `passes/tiles/` decides
which thread holds which element, and leaves no tile node behind.

Operations that touch no memory are pure, since nothing is yet said about the threads that do them.
Extents need not be powers of two. No operand is a `const` of a tile's type once typing is done.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Function, Node, Op, Scope, const
from ptxjit.types import Number, Pointer, Type, boolean, float32, int32, int64


@dataclass(frozen=True)
class Tile(Type):
    """`element` is a real number's type, and `shape` has one or two positive extents."""

    element: Number
    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"tile {self.element}[{', '.join(map(str, self.shape))}]"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def leaves(self) -> tuple[Any, ...]:
        return (self,)


# An access starts with a `Window`. Memory holds the tile's own element type, a bool as one byte.
# Elements that fall outside the array, on either side, are left alone.
LOAD = Op("tile_load", reads=True)  # (*window, fill)
STORE = Op("tile_store", writes=True, scope=Scope.BLOCK)  # (*window, tile)
ATOMIC_ADD = Op("tile_atomic_add", reads=True, writes=True, scope=Scope.DEVICE)  # (*window, tile)

SPLAT = Op("tile_splat")  # (number)
IOTA = Op("tile_iota")  # 0, 1, 2 and so on, as int64 along one axis.

# Each takes one tile, and the result's type says the rest.
RESHAPE = Op("tile_reshape")  # Adds or drops an axis of extent 1, and keeps the other's extent.
BROADCAST = Op("tile_broadcast")  # Stretches extents of 1, and keeps the number of axes.
TRANSPOSE = Op("tile_transpose")

# (operands...); attr: a `formulas.Formula`. Each operand is a number, or a tile of the result's
# shape, and at least one is a tile.
MAP = Op("tile_map")
# (tile); attr: a Reduction. Elements have 32 or 64 bits, and are combined in any order. With no
# axis left, the result is a number, which is the same in every thread.
REDUCE = Op("tile_reduce")
# (a, b, c) gives `a @ b + c`, summed in any order; attr: a Product. All have two axes. `a` and `b`
# have one element type, or are both 8-bit floats, and `c` has their `product_type`.
DOT = Op("tile_dot")

ACCESSES = frozenset([LOAD, STORE, ATOMIC_ADD])
VIEWS = frozenset([RESHAPE, BROADCAST, TRANSPOSE])
OPS = frozenset([*ACCESSES, SPLAT, IOTA, *VIEWS, MAP, REDUCE, DOT])


class Window(NamedTuple):
    """An array with as many axes as the tile, and where in it the tile starts. All are int64."""

    pointer: Node
    extents: Sequence[Node]
    strides: Sequence[Node]  # In bytes. One may be zero or negative.
    origin: Sequence[Node]  # In elements. It may lie outside the array.

    @property
    def operands(self) -> list[Node]:
        return [self.pointer, *self.extents, *self.strides, *self.origin]


def window_of(access: Node) -> Window:
    pointer, *rest, _ = access.args
    ndim = len(rest) // 3
    return Window(pointer, rest[:ndim], rest[ndim : 2 * ndim], rest[2 * ndim :])


def accessed_type(access: Node) -> Tile:
    """The type of the tile that is loaded, stored or added."""
    type: Tile = access.type if access.op is LOAD else access.args[-1].type
    return type


class Reduction(NamedTuple):
    operation: str  # "add", "mul", "max" or "min". The last two give NaN if any element is NaN.
    axis: int | None = None  # None for every axis, as always for a tile that has only one.

    def identity(self, type: Number) -> Node:
        """What an element of padding must be, to change nothing."""
        least, most = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
        return const(type, {"add": 0, "mul": 1, "max": least, "min": most}[self.operation])

    def combine(self, build: Builder, left: Node, right: Node) -> Node:
        if left.type.is_float and self.operation in ("max", "min"):
            return build.op(ops.MATH, left.type, left, right, attr=f"{self.operation}imum")
        return build.binary(_COMBINING[self.operation], left, right)


_COMBINING = {"add": ops.ADD, "mul": ops.MUL, "max": ops.MAX, "min": ops.MIN}


class Product(NamedTuple):
    tf32: bool = False  # Operands of float32 may be rounded to TF32.


def product_type(element: Number) -> Number:
    """The type in which `@` adds up the products of such elements."""
    if element.bits >= 32:
        return element
    return float32 if element.is_float else int32


def is_tile(node: Node) -> bool:
    return isinstance(node.type, Tile)


def has_tiles(function: Function) -> bool:
    return any(node.op in OPS for node in function.nodes())


def is_well_formed(node: Node) -> bool:
    """For the verifier: whether the types and the attribute of a tile operation agree."""
    type, operands = node.type, [arg.type for arg in node.args]
    if node.op in ACCESSES:
        return bool(operands) and _is_right_access(node, operands)
    if node.op is REDUCE:
        return len(operands) == 1 and _is_right_reduction(node.attr, operands[0], type)
    if not _is_tile_type(type):
        return False
    if node.op is SPLAT:
        return operands == [type.element]
    if node.op is IOTA:
        return not operands and type.element is int64 and type.ndim == 1
    if node.op is MAP:
        shapes = {each.shape for each in operands if isinstance(each, Tile)}
        elements = tuple(each.element if isinstance(each, Tile) else each for each in operands)
        signature = getattr(node.attr, "signature", None)
        return shapes == {type.shape} and signature == (type.element, elements)
    if not all(map(_is_tile_type, operands)):
        return False
    if node.op is DOT:
        return len(operands) == 3 and operands[2] == type and _is_right_dot(node.attr, *operands)
    return len(operands) == 1 and _is_right_view(node.op, operands[0], type)


def _is_tile_type(type: Any) -> bool:
    return isinstance(type, Tile) and type.ndim in (1, 2) and min(type.shape) > 0


def _is_right_access(node: Node, operands: list[Any]) -> bool:
    tile = accessed_type(node)
    if not _is_tile_type(tile) or operands[1:-1] != [int64] * (3 * tile.ndim):
        return False
    fits = operands[-1] is tile.element if node.op is LOAD else node.type is None
    return fits and isinstance(operands[0], Pointer)


def _is_right_reduction(reduction: Any, tile: Any, result: Any) -> bool:
    if not (isinstance(reduction, Reduction) and _is_tile_type(tile)):
        return False
    if reduction.operation not in _COMBINING or tile.element.bits < 32:
        return False
    if reduction.axis is None:
        return result is tile.element
    is_axis = tile.ndim == 2 and reduction.axis in (0, 1)
    return is_axis and result == Tile(tile.element, (tile.shape[1 - reduction.axis],))


def _is_right_dot(product: Any, a: Tile, b: Tile, c: Tile) -> bool:
    if not isinstance(product, Product) or {a.ndim, b.ndim, c.ndim} != {2}:
        return False
    are_narrow_floats = all(each.element.is_float and each.element.bits == 8 for each in (a, b))
    return (
        (a.element is b.element is not boolean or are_narrow_floats)
        and a.shape[1] == b.shape[0]
        and c == Tile(product_type(a.element), (a.shape[0], b.shape[1]))
        and (a.element is float32 or not product.tf32)
    )


def _is_right_view(op: Op, source: Tile, result: Tile) -> bool:
    if source.element is not result.element:
        return False
    if op is TRANSPOSE:
        return source.ndim == 2 and result.shape == source.shape[::-1]
    if op is RESHAPE:
        line, box = sorted([source.shape, result.shape], key=len)
        return len(line) == 1 and box in ((1, *line), (*line, 1))
    pairs = zip(source.shape, result.shape, strict=False)
    return source.ndim == result.ndim and all(old in (1, new) for old, new in pairs)
