"""Interval arithmetic for the IR's integer operations, on unbounded integers."""

from __future__ import annotations

from collections.abc import Callable

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Interval, Node, Op
from ptxjit.types import Number, boolean

Rule = Callable[[Interval, Interval], Interval | None]


def whole(type: Number) -> Interval:
    return type.min, type.max


def recorded(node: Node) -> Interval:
    """What an integer is known to lie in, without looking at its arguments."""
    return (node.attr, node.attr) if node.op is CONST else node.range or whole(node.type)


def union(left: Interval, right: Interval) -> Interval:
    return min(left[0], right[0]), max(left[1], right[1])


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def clip(interval: Interval, bounds: Interval) -> Interval:
    """The intersection. If that is empty the code cannot run, and any interval will do."""
    low, high = bounds
    if low <= interval[0] <= interval[1] <= high:
        return interval
    return min(max(interval[0], low), high), max(min(interval[1], high), low)


def _corners(compute: Callable[[int, int], int], left: Interval, right: Interval) -> Interval:
    (a, b), (c, d) = left, right
    values = compute(a, c), compute(a, d), compute(b, c), compute(b, d)
    return min(values), max(values)


def _floordiv(top: Interval, bottom: Interval) -> Interval:
    if bottom[0] > 0 or bottom[1] < 0:
        return _corners(int.__floordiv__, top, bottom)
    if bottom[0] == 0:
        return union(top, (0, 0))
    largest = max(abs(top[0]), abs(top[1]))
    return -largest, largest


def _mod(top: Interval, bottom: Interval) -> Interval:
    high = max(bottom[1] - 1, 0)
    return min(bottom[0] + 1, 0), min(high, top[1]) if top[0] >= 0 else high


def _shl(value: Interval, count: Interval) -> Interval | None:
    return _corners(int.__lshift__, value, count) if contains((0, 63), count) else None


def _shr(value: Interval, count: Interval) -> Interval:
    return _corners(int.__rshift__, value, count if contains((0, 63), count) else (0, 64))


def _bits(left: Interval, right: Interval) -> Interval:
    """Bitwise results need no more bits than their operands."""
    limit = 1 << max((~end if end < 0 else end).bit_length() for end in (*left, *right))
    return (0 if min(left[0], right[0]) >= 0 else -limit), limit - 1


def _and(left: Interval, right: Interval) -> Interval:
    masks = [high for low, high in (left, right) if low >= 0]
    return (0, min(masks)) if masks else _bits(left, right)


def _from_end(index: Interval, extent: Interval) -> Interval:
    if index[0] >= 0:
        return index
    wrapped = index[0] + extent[0], min(index[1], -1) + extent[1]
    return wrapped if index[1] < 0 else union(wrapped, (0, index[1]))


BINARY: dict[Op, Rule] = {
    ops.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ops.ADD_SATURATING: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ops.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ops.MUL: lambda a, b: _corners(int.__mul__, a, b),
    ops.FLOORDIV: _floordiv,
    ops.MOD: _mod,
    ops.SHL: _shl,
    ops.SHR: _shr,
    ops.AND: _and,
    ops.OR: _bits,
    ops.XOR: _bits,
    ops.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    ops.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    ops.FROM_END: _from_end,
}

_LOGIC = {ops.AND: int.__and__, ops.OR: int.__or__, ops.XOR: int.__xor__}

NEGATED = {"<": ">=", "<=": ">", "==": "!=", "!=": "==", ">": "<=", ">=": "<"}
MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!=", ">": "<", ">=": "<="}


def given(value: Interval, predicate: str, other: Interval) -> Interval | None:
    """What is left of `value` once `value <predicate> other` is known, or None for nothing."""
    low, high = value
    if predicate == "!=" and other[0] == other[1]:
        low, high = low + (low == other[0]), high - (high == other[0])
    if predicate in ("<", "<=", "=="):
        high = min(high, other[1] - (predicate == "<"))
    if predicate in (">", ">=", "=="):
        low = max(low, other[0] + (predicate == ">"))
    return (low, high) if low <= high else None


def unwrapped(node: Node, operands: list[Interval | None]) -> Interval | None:
    """The result of `node` before it wraps to its type, or None if nothing is known."""
    if node.op is ops.SELECT:
        condition, then, otherwise = operands
        assert then is not None and otherwise is not None
        return (
            then
            if condition == (1, 1)
            else otherwise
            if condition == (0, 0)
            else union(then, otherwise)
        )
    if node.op is ops.CAST:
        if node.type is boolean and (value := operands[0]) is not None:
            return int(not contains(value, (0, 0))), int(value != (0, 0))
        return operands[0] if node.type.is_integer else None
    if len(operands) != 2 or operands[0] is None or operands[1] is None:
        return None
    left, right = operands[0], operands[1]
    if node.op is ops.COMPARE:
        can_fail = given(left, NEGATED[node.attr], right) is not None
        return int(not can_fail), int(given(left, node.attr, right) is not None)
    if node.op in _LOGIC and node.type.bits == 1:
        return _corners(_LOGIC[node.op], left, right)
    return BINARY[node.op](left, right) if node.op in BINARY else None
