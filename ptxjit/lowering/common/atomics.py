"""Lowers atomics. All are relaxed, and every thread of the device sees them.

`ptxas` makes a `RED` of an `atom` whose result is unused, so that needs nothing from us.
"""

from __future__ import annotations

from collections.abc import Callable

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.casts import computable, rounded_to
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.memory import alias_scopes
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Space, float32

# When a float that is not NaN replaces the one in memory: `fcmp <predicate> value, old`.
_REPLACES = {"min": "olt", "max": "ogt", "nanmin": "ult", "nanmax": "ugt"}


@lowers(ops.ATOMIC)
def _(code: Code, node: Node, address: Operand, value: Operand) -> Operand:
    type, operation = node.type, node.attr
    if type.is_float and operation in _REPLACES:
        old = _float_extremum(code, node, address, value)
    elif type.is_float and operation == "add":
        old = _float_sum(code, node, address, value)
    else:
        if operation in ("min", "max") and not type.is_signed:
            operation = f"u{operation}"
        bits = _as_bits(code, node, value)
        old = _update(code, node, operation, address, bits)
        old = code.cast("bitcast", old, value.type)
    _note_change(code, node, address, old)
    return old


@lowers(ops.COMPARE_AND_SWAP)
def _(code: Code, node: Node, address: Operand, expected: Operand, value: Operand) -> Operand:
    bits = _swap(code, address, _as_bits(code, node, expected), _as_bits(code, node, value))
    old = code.cast("bitcast", bits, value.type)
    _note_change(code, node, address, old)
    return old


@lowers(ops.ATOMIC_LOAD)
def _(code: Code, node: Node, address: Operand) -> Operand:
    return code.cast("bitcast", _load_bits(code, node, address), code.module.type(node.type))


@lowers(ops.ATOMIC_STORE)
def _(code: Code, node: Node, address: Operand, value: Operand) -> None:
    stored = node.args[1]
    watched = code.target.watches_progress(code)
    old = _load_bits(code, stored, address) if watched else value
    bits = _as_bits(code, stored, value)
    code.do(f"store atomic {bits}, {address} {_relaxed(code)}, align {stored.type.itemsize}")
    _note_change(code, stored, address, old)


def _relaxed(code: Code) -> str:
    return f"{code.target.device_scope} monotonic"


def _update(code: Code, node: Node, operation: str, address: Operand, value: Operand) -> Operand:
    qualities = _relaxed(code) + alias_scopes(code.module, node)
    return code.value(value.type, f"atomicrmw {operation} {address}, {value} {qualities}")


def _as_bits(code: Code, node: Node, value: Operand) -> Operand:
    return code.cast("bitcast", value, f"i{node.type.bits}")


def _load_bits(code: Code, node: Node, address: Operand) -> Operand:
    type = f"i{node.type.bits}"
    return code.value(
        type, f"load atomic {type}, {address} {_relaxed(code)}, align {node.type.itemsize}"
    )


def _swap(code: Code, address: Operand, expected: Operand, value: Operand) -> Operand:
    pair = code.value(
        f"{{{value.type}, i1}}",
        f"cmpxchg {address}, {expected}, {value} {_relaxed(code)} monotonic",
    )
    return code.value(value.type, f"extractvalue {pair}, 0")


def _note_change(code: Code, node: Node, address: Operand, old: Operand) -> None:
    """On the CPU, an update that changes nothing is no sign of life in a spinning thread."""
    if code.target.watches_progress(code):
        now = _load_bits(code, node, address)
        code.target.note_progress(code, code.binary("icmp ne", now, _as_bits(code, node, old)))


def _retry(
    code: Code, node: Node, address: Operand, update: Callable[[Operand], Operand]
) -> Operand:
    """Replace the element by `update` of it. Where that changes no bit, nothing is written."""
    first = _load_bits(code, node, address)
    slot = code.alloca(first.type, 8)
    again, swapping, done = code.fresh("again"), code.fresh("swap"), code.fresh("done")
    code.do(f"store {first}, {slot}")
    code.do(f"br label %{again}")
    code.start(again)
    assumed = code.value(first.type, f"load {first.type}, {slot}")
    old = code.cast("bitcast", assumed, code.module.type(node.type))
    new = _as_bits(code, node, update(old))
    code.do(f"br {code.binary('icmp eq', new, assumed)}, label %{done}, label %{swapping}")
    code.start(swapping)
    found = _swap(code, address, assumed, new)
    code.do(f"store {found}, {slot}")
    code.do(f"br {code.binary('icmp eq', found, assumed)}, label %{done}, label %{again}")
    code.start(done)
    return old


def _float_extremum(code: Code, node: Node, address: Operand, value: Operand) -> Operand:
    new = computable(code, value, node.type)

    def update(old: Operand) -> Operand:
        better = code.binary(f"fcmp {_REPLACES[node.attr]}", new, computable(code, old, node.type))
        return code.select(
            code.binary("and", better, code.binary("fcmp ord", new, new)), value, old
        )

    return _retry(code, node, address, update)


def _float_sum(code: Code, node: Node, address: Operand, value: Operand) -> Operand:
    if code.target.name == "cuda" and node.type.bits > 8:
        return _update(code, node, "fadd", address, value)

    def flushed(number: Operand) -> Operand:
        """As PTX's `atom.global.add.f32` treats its operands and its result."""
        if node.type is not float32 or node.args[0].type.space is Space.SHARED:
            return number
        bits = _as_bits(code, node, number)
        is_tiny = code.binary("icmp eq", code.binary("and", bits, 0x7F800000), 0)
        sign = code.binary("and", bits, literal("i32", -(2**31)))
        return code.cast("bitcast", code.select(is_tiny, sign, bits), number.type)

    def update(old: Operand) -> Operand:
        terms = (computable(code, flushed(each), node.type) for each in (old, value))
        return flushed(rounded_to(code, code.binary("fadd", *terms), node.type))

    return _retry(code, node, address, update)
