"""Applies a function of numbers to each element of some tiles.

The function is typed once, on one element of each, by the overloads for scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import DeadEnd, Emitter
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.tiles.values import is_real, is_tile, stretched, tile_type
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.formulas import Formula
from ptxjit.ir.nodes import CONST, PARAM, RETURN, Block, Function, Node
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.types import Array, Number, Pointer, Signature, Space


def map_tiles(
    emit: Emitter, compute: Callable[..., Value], *operands: Value, trusted: bool = True
) -> Value:
    """`compute` of the matching elements of `operands`, which are tiles and numbers.

    A `trusted` function is ours: its loops end, and the caller has made the checks that matter.
    """
    for operand in operands:
        require_tile_or_number(operand)
    shape = common_shape([each.type.shape for each in operands if is_tile(each)])
    given = [stretched(emit, each, shape).node for each in operands if is_tile(each)]
    function = _typed_apart(emit, compute, operands)
    if not trusted:
        _refuse_failing(function)
    for block in function.blocks():
        block.nodes = [node for node in block.nodes if node.op is not ops.CHECK]
    given += _take_outer_values(function)
    simplify(function, share=False)
    _refuse_effects(function)
    result = tile_type(function.signature.return_type, shape)
    return Value(result, [emit.op(tiles.MAP, result, *given, attr=Formula.of(function))])


def converted(emit: Emitter, tile: Value, element: Number) -> Value:
    if tile.type.element is element:
        return tile
    return map_tiles(emit, lambda item: emit.convert(item, element), tile)


def require_tile_or_number(operand: Value) -> None:
    if not (is_tile(operand) or is_real(operand.type)):
        raise TypingError(
            "a tile combines with tiles and real numbers, "
            f"but {operand.describe()} is {operand.type}",
            at=operand.span,
            hint=hint_for_an_array(operand),
        )


def hint_for_an_array(operand: Value) -> str | None:
    if not isinstance(operand.type, Array):
        return None
    if operand.type.space is Space.LOCAL:
        return "NumPy makes an array for one thread; use `tile.zeros`, `tile.full` or `tile.arange`"
    return "read it with `tile.load`"


def common_shape(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    def stretch(one: int, other: int) -> int:
        if one != other and 1 not in (one, other):
            listed = " and ".join(map(str, dict.fromkeys(shapes)))
            is_column = {len(each) for each in shapes} == {1, 2}
            raise TypingError(
                f"tiles of the shapes {listed} do not broadcast together",
                hint="for one value in each row, write `[:, None]`" if is_column else None,
            )
        return max(one, other)

    return rules.broadcast(shapes, stretch)


def _typed_apart(
    emit: Emitter, compute: Callable[..., Value], operands: Sequence[Value]
) -> Function:
    """A function with a parameter for each tile. It may still use values of the kernel."""
    entry, outer = Block(), (emit.block, emit.options, emit.cells)
    items = [
        scalar(emit.add_param(entry, each.type.element)) if is_tile(each) else each
        for each in operands
    ]
    # Padding holds no numbers of the user's, so nothing may report what happens to an element.
    emit.block, emit.options = entry, replace(emit.options, check_floats=False)
    before = emit.cells = dict(emit.cells)
    held = {cell: value.parts for cell, value in before.items()}
    try:
        result = compute(*items)
        if not is_real(result.type):
            raise TypingError(f"a tile holds real numbers or bools, but this gives {result.type}")
        if any(emit.cells.get(cell, outer[2][cell]).parts != held[cell] for cell in held):
            raise TypingError("a function of a tile's elements cannot assign outside itself")
        emit.block.exit = Node(RETURN, None, result.parts)
    except DeadEnd:
        raise _may_fail(None) from None
    finally:
        emit.block, emit.options, emit.cells = outer
    return Function("element", Signature(result.node.type, ()), entry, is_kernel=False)


def _take_outer_values(function: Function) -> list[Node]:
    """Gives `function` a parameter for each value of the kernel that it uses, and returns those."""
    blocks = function.blocks()
    own = {node for block in blocks for node in (*block.params, *block.nodes)}
    used = [arg for block in blocks for node in (*block.nodes, block.exit) for arg in node.args]
    outer = {arg: Node(PARAM, arg.type) for arg in used if arg not in own and arg.op is not CONST}
    substitute(function, outer)
    function.entry.params += outer.values()
    types = tuple(param.type for param in function.entry.params)
    function.signature = function.signature._replace(args=types)
    return list(outer)


def _refuse_failing(function: Function) -> None:
    for loop in loop_nest(function.blocks()).nested():
        if not loop.header.counted:
            raise TypingError(
                "a function of a tile's elements cannot have a `while` loop",
                at=loop.header.exit.span,
                hint="use `for` with a limit, and `break`",
            )
    for node in function.nodes():
        if node.op is ops.CHECK and node.attr.level is not ops.Level.DEBUG:
            if not any(each.op.reads for each in function.nodes()):  # That is the greater fault.
                raise _may_fail(node)


def _may_fail(check: Node | None) -> TypingError:
    return TypingError(
        "a function of a tile's elements cannot raise an exception",
        at=None if check is None else check.span,
        hint="test the tile first, as in `assert (t >= 0).all()`",
    )


def _refuse_effects(function: Function) -> None:
    for node in function.nodes():
        has_numbers = not any(isinstance(arg.type, Pointer | tiles.Tile) for arg in node.args)
        if not (node.op.pure and has_numbers) or node.op.opaque or node.op is ops.REGISTER:
            raise TypingError(
                "a function of a tile's elements can only compute with numbers, "
                "and not use memory, tiles or the thread that runs it",
                at=node.span,
                hint="pass what it needs as further arguments",
            )
