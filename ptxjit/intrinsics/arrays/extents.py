"""Makes constant the extents that a temporary array needs, or says why that cannot be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ptxjit.errors import ExtentsNeeded, TypingError
from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.shapes import equal, require, usual_lengths
from ptxjit.ir.flow import reachable, reverse_postorder
from ptxjit.ir.nodes import CONST, JUMP, PARAM, Block, Node, const
from ptxjit.source import Span


def fixed_shape(emit: Emitter, shape: Sequence[Node]) -> tuple[int, ...]:
    """`shape` as constants. If it comes from the arguments', typing stops and asks for those."""
    ask_for(emit, shape)
    return tuple(each.attr if each.op is CONST else _assumed(emit, each) for each in shape)


def _assumed(emit: Emitter, extent: Node) -> int:
    """What `extent` is if no slice is cut short, which is checked."""
    slices: list[Node] = []
    usual = _usual(emit, extent, {}, slices)
    if usual is None or not slices:
        raise TypingError(
            "this needs a temporary array, but its shape is only known at run time",
            hint="a shape may come from constants, `Const` arguments and arguments' shapes; an "
            "expression of any length can be reduced, or assigned as in `work[i] = a[i] - b[j]`",
        )
    message = f"a temporary array has room for a slice of exactly {usual.attr} elements"
    hint = "keep the slice within its array"
    require(emit, equal(emit, extent, usual), message, ", but this has ", extent, hint=hint)
    return int(usual.attr)


def _usual(
    emit: Emitter, node: Node, seen: dict[Node, Node | None], slices: list[Node]
) -> Node | None:
    """The constant that `node` folds to when `slices`, which this finds, have their lengths."""
    if node.op is CONST:
        return node
    if node in usual_lengths:
        slices.append(node)
        return const(node.type, usual_lengths[node])
    if node not in seen:
        seen[node] = None
        inputs = incoming(emit.entry, node) if node.op is PARAM else node.args
        known = [_usual(emit, each, seen, slices) for each in inputs if each is not node]
        constants = [each for each in known if each is not None]
        if constants and len(constants) == len(known):
            if node.op is PARAM:
                seen[node] = constants[0] if len(set(constants)) == 1 else None
            elif node.op.fold is not None:
                seen[node] = node.op.fold(node.with_args(constants))
    return seen[node]


def ask_for(emit: Emitter, extents: Iterable[Node]) -> None:
    """Stop typing if any of `extents` would be constant in a kernel that is specialised further."""
    if positions := deciding_extents(emit.entry, extents):
        raise needed(emit.entry.params, dict.fromkeys(positions, emit.span))


@overload(protocols.make_constant)
def _(emit: Emitter, value: Value) -> None:
    if positions := deciding_extents(emit.entry, value.parts):
        places: dict[int, Span | None] = dict.fromkeys(positions, emit.span)
        raise needed(emit.entry.params, places, "this loop's length must be a constant, but it")


def whole_axes(values: Iterable[Value]) -> list[Node]:
    """The extents of `values` that come with an argument or a variable, and not from slicing."""
    return [extent for value in values for extent in arrays.extents(value) if extent.op is PARAM]


def needed(
    parameters: Sequence[Node],
    places: dict[int, Span | None],
    subject: str = "this needs a temporary array, which",
) -> ExtentsNeeded:
    names = dict.fromkeys(f"`{parameters[position].attr}`" for position in places)
    return ExtentsNeeded(f"{subject} depends on the shape of {' and '.join(names)}", places)


def deciding_extents(entry: Block, extents: Iterable[Node]) -> list[int]:
    """Where among the arguments' leaves the extents are that alone decide any of `extents`."""
    found: set[Node] = set()
    for extent in extents:
        found |= _sources(entry, extent) or set()
    return [position for position, leaf in enumerate(entry.params) if leaf in found]


def _sources(entry: Block, extent: Node) -> set[Node] | None:
    def unknown(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node.op is not CONST and node not in usual_lengths]

    def operands(node: Node) -> list[Node]:
        return unknown(incoming(entry, node) if node.op is PARAM else node.args)

    found = set()
    for node in reachable(unknown([extent]), operands):
        if node in entry.params and node.range == (0, arrays.MAX_EXTENT):
            found.add(node)
        elif node in entry.params or not (node.op is PARAM or (node.op.pure and node.args)):
            return None  # Such as an integer that is no array's extent.
    return found


def incoming(entry: Block, param: Node) -> list[Node]:
    """What the edges that exist so far pass to `param`."""
    return [
        block.exit.args[block.successors[0].params.index(param)]
        for block in reverse_postorder(entry)
        if block.exit.op is JUMP and param in block.successors[0].params
    ]
