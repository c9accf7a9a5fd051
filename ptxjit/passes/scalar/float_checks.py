"""`check_floats=True`: a thread fails where finite operands give a NaN or an infinity.

    z = x / y      ->      z = x / y
                           check(isfinite(z) or not (isfinite(x) and isfinite(y)))

A product is also checked for underflow to zero.

One operation in the source can be many nodes, and a routine such as complex division may overflow
in a step whose result it discards. So the frontend puts each call on numbers between a `BEGIN` and
an `END`, and the call is checked as a whole. Every other float node is checked on its own.

Checks only read values. They go in after fusion, which must decide as it would without the marks,
so no result changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, JUMP, Block, Function, Node, Op, is_float
from ptxjit.ir.uses import parameter_sources
from ptxjit.types import Number, Tuple, largest_finite

BEGIN = Op("begin_call", reports=True)
END = Op("end_call", reports=True)  # (the operands' leaves, the float results); attr: a Call

_MOST_LEAVES = 32  # A report has room for only so many numbers.
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//"}
_SYMBOLS |= {"mod": "%", "pow": "**"}
_IN_PLACE = {f"i{name}": name for name in _SYMBOLS}
_PRODUCTS = {"mul", "multiply", "square", "pow", "power", "hmul"}
_PRODUCTS |= {f"{width}mul_r{mode}" for width in "fd" for mode in "nzud"}
_MULTIPLY_ADDS = {"fma", "hfma", *(f"fma{f}_r{mode}" for f in ("", "f") for mode in "nzud")}
# These give a finite result for finite operands.
_SAFE_OPS = ops.NEG, ops.SELECT, ops.EXTRACT
_SAFE_FUNCTIONS = {
    *("fabs", "copysign", "floor", "ceil", "trunc", "roundeven", "through_int64"),
    *("minimum", "maximum", "minimumnum", "maximumnum"),
}
# Whoever builds a NaN from its bits means to.
_FROM_BITS = {
    *("bitcast", "int_as_float", "uint_as_float"),
    *("longlong_as_double", "hiloint2double", "half2float"),
}


class Call(NamedTuple):
    name: str
    leaf_counts: tuple[int, ...]  # Of each operand: 2 for a complex number, and otherwise 1.


@dataclass
class _Operation:
    """What one check covers. Each operand is a list of its leaves."""

    name: str
    operands: list[list[Node]]
    results: list[Node]
    may_underflow: bool = True  # Not if a part of a complex result is left out.


@dataclass(eq=False)
class _Marked:
    """The nodes from one `BEGIN` to its `END`, with those of the calls inside."""

    outer: _Marked | None
    nodes: list[Node] = field(default_factory=list)
    end: Node | None = None


def mark_end(
    build: Builder, name: str, operands: Sequence[Sequence[Node]], results: Sequence[Node]
) -> None:
    leaves = [leaf for operand in operands for leaf in operand]
    call = Call(_IN_PLACE.get(name, name), tuple(map(len, operands)))
    build.op(END, None, *leaves, *filter(is_float, results), attr=call)


def insert_float_checks(function: Function) -> None:
    uses = count_uses(function)
    whole_calls: dict[Node, _Operation] = {}
    covered: set[Node] = set()
    for marked in _marked_calls(function):
        if marked.end is None or marked.end in covered:
            continue
        operation = _called(marked.end, uses)
        if operation is not None and _is_self_contained(operation, marked.nodes):
            covered.update(marked.nodes)
            is_folded = any(result.op is CONST for result in operation.results)
            if is_folded or any(map(_is_risky, marked.nodes)):
                whole_calls[marked.end] = operation

    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for node in nodes:
            build.span = node.span
            if node in whole_calls:
                _check(build, whole_calls[node])
            elif node.op not in (BEGIN, END):
                block.nodes.append(node)
                if (node in uses or node.op.must_run) and node not in covered:
                    _check_node(build, node)


def count_uses(function: Function) -> Counter[Node]:
    """How often each value is used, leaving out the marks and whatever only they keep alive."""
    order = function.blocks()
    passed = parameter_sources(order)
    roots = [node for node in function.nodes() if node.op.must_run and node.op is not END]
    roots += [block.exit for block in order if block.exit.op is not JUMP]
    live = reachable(roots, lambda node: passed.get(node, node.args))
    return Counter(arg for node in live for arg in passed.get(node, node.args))


def _marked_calls(function: Function) -> list[_Marked]:
    """Each call comes before those inside it."""
    found = []
    open_at: dict[Block, _Marked | None] = {function.entry: None}
    for block in function.blocks():
        innermost = open_at[block]
        for node in block.nodes:
            if node.op is BEGIN:
                innermost = _Marked(innermost)
                found.append(innermost)
            elif node.op is END and innermost is not None:
                innermost.end, innermost = node, innermost.outer
            enclosing = innermost
            while enclosing is not None:
                enclosing.nodes.append(node)
                enclosing = enclosing.outer
        for successor in block.successors:
            open_at.setdefault(successor, innermost)
    return found


def _called(end: Node, uses: Counter[Node]) -> _Operation | None:
    """The call that `end` closes, or None if its nodes must be checked one by one."""
    leaves = iter(end.args)
    operands = [[next(leaves) for _ in range(count)] for count in end.attr.leaf_counts]
    results = list(leaves)
    wanted = [result for result in results if result.op is CONST or result in uses]
    # Fusion leaves a product unused, and the `fma` is checked in place of it and of the sum.
    is_fused = any(leaf.op is ops.MUL and leaf not in uses for each in operands for leaf in each)
    if not wanted or is_fused or len(end.args) > _MOST_LEAVES:
        return None
    return _Operation(end.attr.name, operands, wanted, may_underflow=wanted == results)


def _is_self_contained(operation: _Operation, nodes: Sequence[Node]) -> bool:
    """Whether the results come from the operands alone, unlike those of a shuffle, say."""
    takes_floats = any(is_float(operand[0]) for operand in operation.operands)
    return all(
        node.op in (BEGIN, END, ops.CHECK)
        or (node.op.pure and not node.op.opaque and (takes_floats or _name(node) not in _FROM_BITS))
        for node in nodes
    )


def _name(node: Node) -> str:
    if node.op is ops.CAST:
        return str(node.type)
    return node.attr if isinstance(node.attr, str) else node.op.name


def _is_risky(node: Node) -> bool:
    """Whether it computes floats, and finite operands might not give finite ones."""
    types = node.type.members if isinstance(node.type, Tuple) else [node.type]
    if not any(isinstance(type, Number) and type.is_float for type in types):
        return False
    if node.op is ops.CAST:
        source = node.args[0].type
        return bool(node.type.bits <= 16 or (source.is_float and source.bits > node.type.bits))
    is_safe = node.op in _SAFE_OPS or _name(node) in _SAFE_FUNCTIONS or _name(node) in _FROM_BITS
    on_numbers = bool(node.args) and all(isinstance(arg.type, Number) for arg in node.args)
    return node.op.pure and not node.op.opaque and on_numbers and not is_safe


def _check_node(build: Builder, node: Node) -> None:
    if node.op is ops.ATOMIC and node.attr == "add" and is_float(node):
        stored = build.binary(ops.ADD, node, node.args[1])
        _check(build, _Operation("add", [[node], [node.args[1]]], [stored]))
    elif node.op is ops.EXTRACT and is_float(node) and _is_risky(source := node.args[0]):
        _check(build, _Operation(_name(source), [[arg] for arg in source.args], [node]))
    elif is_float(node) and _is_risky(node):
        _check(build, _Operation(_name(node), [[arg] for arg in node.args], [node]))


def _check(build: Builder, operation: _Operation) -> None:

    def are_finite(leaves: Sequence[Node]) -> Node:
        return build.all(
            build.compare(leaf, predicate, sign * largest_finite(leaf.type))
            for leaf in filter(is_float, leaves)
            for predicate, sign in ((">=", -1), ("<=", 1))
        )

    def is_zero(leaves: Sequence[Node]) -> Node:
        return build.all(build.compare(leaf, "==", 0) for leaf in leaves)

    def fail_if(faults: Sequence[Node], outcome: Sequence[str | Node]) -> None:
        parts = [*_written(operation), *outcome]
        values = list(dict.fromkeys(part for part in parts if isinstance(part, Node)))
        message = tuple(values.index(part) if isinstance(part, Node) else part for part in parts)
        failure = ops.Failure(FloatingPointError, message, ops.Level.ALWAYS, build.span)
        build.op(ops.CHECK, None, build.invert(build.all(faults)), *values, attr=failure)

    name, operands, results = operation.name, operation.operands, operation.results
    from_finite = are_finite([leaf for operand in operands for leaf in operand])
    shown = _listed([[result] for result in results])
    fail_if(
        [from_finite, build.invert(are_finite(results))],
        [" gives ", *(shown if len(results) == 1 else ["(", *shown, ")"])],
    )
    first = results[0]
    narrows_product = first.op is ops.CAST and first.args[0].op is ops.MUL and len(operands) == 1
    if operation.may_underflow and (name in _PRODUCTS | _MULTIPLY_ADDS or narrows_product):
        factors = [build.invert(is_zero(factor)) for factor in operands[:2]]
        # With any other addend, a zero is a cancellation.
        addends = map(is_zero, operands[2:] if name in _MULTIPLY_ADDS else [])
        fail_if([from_finite, is_zero(results), *factors, *addends], [" underflows to zero"])


def _written(operation: _Operation) -> list[str | Node]:
    """The operation as an expression, such as `float32(1.0) / float32(0.0)`."""
    operands = [_typed(operand) for operand in operation.operands]
    if operation.name in _SYMBOLS and len(operands) == 2:
        return [*operands[0], f" {_SYMBOLS[operation.name]} ", *operands[1]]
    if operation.name == "fma" and len(operands) == 3:
        return [*operands[0], " * ", *operands[1], " + ", *operands[2]]
    return [f"{operation.name}(", *_listed(operands), ")"]


def _typed(leaves: Sequence[Node]) -> list[str | Node]:
    type = leaves[0].type
    name = str(type) if len(leaves) == 1 else f"complex{2 * type.bits}"
    return [f"{name}(", *_listed([[leaf] for leaf in leaves]), ")"]


def _listed(items: Sequence[Sequence[Any]]) -> list[str | Node]:
    """The parts of all the items, with a comma between one item and the next."""
    return [part for item in items for part in (", ", *item)][1:]
