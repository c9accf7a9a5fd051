"""The invariants of the IR. They are checked after every pass when `PTXJIT_VERIFY=1`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest, predecessors, walk_dominator_tree
from ptxjit.ir.nodes import (
    BRANCH,
    CONST,
    JUMP,
    PARAM,
    RETURN,
    UNREACHABLE,
    Block,
    Function,
    Node,
    Op,
    Scope,
)
from ptxjit.types import Number, Pointer, Space, Tuple, boolean, int32, uint32, uint64

_FLOAT = {ops.DIV, ops.NEG, ops.FMA}
_INTEGER = {
    *(ops.FLOORDIV, ops.MOD, ops.SHL, ops.SHR, ops.AND, ops.OR, ops.XOR, ops.MIN, ops.MAX),
    *(ops.ADD_SATURATING, ops.FROM_END),
}
_ARITHMETIC = {ops.ADD, ops.SUB, ops.MUL, *_FLOAT, *_INTEGER}
_OPERAND_COUNTS = {ops.NEG: 1, ops.FMA: 3}  # Other arithmetic has two.

# The result and the operands of each op whose types never vary.
_FIXED: dict[Op, tuple[Any, list[Any]]] = {
    ops.REGISTER: (int32, []),
    ops.ARCHITECTURE: (int32, []),
    ops.SHARED: (Pointer(Space.SHARED), []),
    ops.LOCAL: (Pointer(Space.LOCAL), []),
    ops.BARRIER: (None, []),
    ops.COUNTING_BARRIER: (int32, [boolean]),
    ops.GRID_SYNC: (None, []),
    ops.FENCE: (None, []),
    ops.ACTIVE_MASK: (uint32, []),
    ops.SYNC_WARP: (None, [uint32]),
    ops.BALLOT: (uint32, [uint32, boolean]),
    ops.GIVE_WAY: (None, [boolean]),
    ops.HEED_STOP: (None, []),
}
_WORDS = uint32, uint64
_PREDICATES = "<", "<=", "==", "!=", ">", ">="
_SHUFFLES = "idx", "up", "down", "bfly"
_FLOAT_ATOMICS = "add", "xchg", "min", "max", "nanmin", "nanmax"
_INTEGER_ATOMICS = "add", "xchg", "min", "max", "and", "or", "xor", "uinc_wrap", "udec_wrap"


def verify(function: Function) -> None:
    """Raises an `AssertionError` that says which invariant is broken."""
    order = function.blocks()
    loop_nest(order)  # Asserts that the graph is reducible.
    before = predecessors(order)
    assert not before[function.entry], "the entry has a predecessor"
    _verify_parameters(function)
    visible: set[Node] = set()
    for block, entering in walk_dominator_tree(order):
        if not entering:
            visible.difference_update(block.params, block.nodes)
            continue
        assert all(param.op is PARAM for param in block.params), "a parameter is not a `param`"
        for node in (*block.params, *block.nodes, block.exit):
            for arg in node.args:
                assert arg.op is CONST or arg in visible, f"{arg} does not dominate {_show(node)}"
            assert node not in visible, f"defined twice: {_show(node)}"
            visible.add(node)
            assert _has_right_types(node), f"wrong types: {_show(node)}"
            assert _has_right_attribute(node), f"wrong attribute: {_show(node)}"
            assert _has_right_range(node), f"wrong range {node.range}: {_show(node)}"
        for node in block.nodes:
            is_structural = node.op in (CONST, PARAM, JUMP, BRANCH, RETURN, UNREACHABLE)
            assert not is_structural, f"in the body of a block: {_show(node)}"
        _verify_exit(function, block, before)


def _show(node: Node) -> str:
    place = "" if node.span is None else f" at {node.span}"
    return f"{node} of {[arg.type for arg in node.args]}{place}"


def _verify_parameters(function: Function) -> None:
    found = [param.type for param in function.entry.params]
    wanted = [leaf for type in function.signature.args for leaf in type.leaves]
    assert found == wanted, f"the entry takes {found}, but the signature needs {wanted}"


def _has_right_types(node: Node) -> bool:
    """An op that is declared elsewhere may take and give any machine types."""
    op, type, operands = node.op, node.type, [arg.type for arg in node.args]
    if None in operands or not (type is None or isinstance(type, Tuple) or type.leaves == (type,)):
        return False
    if op in tiles.OPS:
        return tiles.is_well_formed(node)
    if op in _FIXED:
        return (type, operands) == _FIXED[op]
    if op in _ARITHMETIC:
        is_uniform = operands == [type] * _OPERAND_COUNTS.get(op, 2) and isinstance(type, Number)
        return is_uniform and op not in (_INTEGER if type.is_float else _FLOAT)
    if op.reads or op.writes:
        return _has_right_access_types(op, type, operands)
    match op:
        case ops.COMPARE:
            return type is boolean and len(operands) == 2 and operands[0] == operands[1]
        case ops.SELECT:
            return operands == [boolean, type, type]
        case ops.CAST:
            return len(operands) == 1 and _is_pointer(type) == _is_pointer(operands[0])
        case ops.BITCAST:
            return len(operands) == 1 and _bits(type) == _bits(operands[0])
        case ops.EXTRACT:
            members = getattr(operands[0], "members", ()) if len(operands) == 1 else ()
            return (node.attr, type) in enumerate(members)
        case ops.ADDRESS | ops.OFFSET:
            terms = operands[1:]
            is_paired = len(terms) % 2 == 0 and len(set(terms)) == 1
            return _is_pointer(type) and is_paired and operands[0] == type and _are_integers(terms)
        case ops.MATCH:
            return type is uint32 and any(operands == [uint32, word] for word in _WORDS)
        case ops.SHUFFLE:
            return type in _WORDS and operands == [uint32, type, uint32]
        case ops.CHECK:
            are_numbers = all(isinstance(each, Number) for each in operands)
            return type is None and operands[:1] == [boolean] and are_numbers
    return True


def _has_right_access_types(op: Op, type: Any, operands: list[Any]) -> bool:
    values = operands[1:]
    match op:
        case ops.LOAD | ops.POLL | ops.ATOMIC_LOAD:
            fits = type is not None and not values
        case ops.STORE | ops.SIGNAL | ops.ATOMIC_STORE:
            fits = type is None and len(values) == 1
        case ops.ATOMIC:
            fits = isinstance(type, Number) and values == [type]
        case ops.COMPARE_AND_SWAP:
            fits = isinstance(type, Number) and values == [type, type]
        case _:
            return True
    return fits and bool(operands) and _is_pointer(operands[0])


def _has_right_attribute(node: Node) -> bool:
    attr = node.attr
    if node.op in _ARITHMETIC:
        return attr is None or isinstance(attr, ops.Mode)
    match node.op:
        case ops.COMPARE:
            return attr in _PREDICATES
        case ops.ADDRESS | ops.OFFSET:
            return isinstance(attr, int) and attr >= 0
        case ops.LOAD | ops.STORE | ops.POLL | ops.SIGNAL:
            return _is_right_access(node, ops.access(node))
        case ops.REGISTER:
            return isinstance(attr, str)
        case ops.SHARED | ops.LOCAL:
            return isinstance(attr, ops.Allocation) and _is_power_of_two(attr.alignment)
        case ops.FENCE:
            return isinstance(attr, Scope) and attr >= Scope.BLOCK
        case ops.ATOMIC:
            return attr in (_FLOAT_ATOMICS if node.type.is_float else _INTEGER_ATOMICS)
        case ops.SHUFFLE:
            widths = [2**power for power in range(int(math.log2(ops.WARP_SIZE)) + 1)]
            return attr in [(mode, width) for mode in _SHUFFLES for width in widths]
        case ops.CHECK:
            return isinstance(attr, ops.Failure)
    return True


def _is_right_access(node: Node, access: ops.Access) -> bool:
    positions = [each for each in (access.replica, access.member) if each is not None]
    return (
        _is_power_of_two(access.alignment)
        and all(0 <= index < count for index, count in positions)
        and (node.op is ops.LOAD or not access.unchanging)
    )


def _has_right_range(node: Node) -> bool:
    if node.range is None:
        return True
    low, high = node.range
    return isinstance(node.type, Number) and node.type.is_integral and low <= high


def _is_pointer(type: Any) -> bool:
    return isinstance(type, Pointer)


def _are_integers(types: Sequence[Any]) -> bool:
    return all(isinstance(type, Number) and type.is_integer for type in types)


def _bits(type: Any) -> int | None:
    return 64 if _is_pointer(type) else getattr(type, "bits", None)


def _is_power_of_two(value: object) -> bool:
    return isinstance(value, int) and value > 0 and value & (value - 1) == 0


def _verify_exit(function: Function, block: Block, before: dict[Block, list[Block]]) -> None:
    exit, passed = block.exit, [arg.type for arg in block.exit.args]
    if exit.op is JUMP:
        [target] = block.successors
        wanted = [param.type for param in target.params]
        assert passed == wanted, f"the target takes {wanted}: {_show(exit)}"
    elif exit.op is BRANCH:
        assert passed == [boolean] and len(block.successors) == 2, f"wrong types: {_show(exit)}"
        for arm in block.successors:
            is_own = len(before[arm]) == 1 and not arm.params
            assert is_own, f"an arm has parameters or another predecessor: {_show(exit)}"
    else:
        assert exit.op in (RETURN, UNREACHABLE) and not block.successors, f"no exit: {_show(exit)}"
        if exit.op is RETURN:
            result = function.signature.return_type
            fits = result is not None and tuple(passed) == result.leaves
            assert fits, f"the function returns {result}: {_show(exit)}"
