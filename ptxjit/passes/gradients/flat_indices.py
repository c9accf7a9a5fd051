"""Finds the rows in an array of one axis, so that its elements can be given owners.

    if 0 < j < width:                    if 0 < j < width:
        a[i * width + j - 1]                 a[i, j - 1]      # In rows of `width`.

It holds where the tests around each access keep its column within the row.
"""

from __future__ import annotations

from collections.abc import Iterator

from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.types import int64


def split_flat_indices(memory: MemoryUse) -> None:
    """It leaves `memory` out of date."""
    kernel = memory.kernel
    for root, accesses in memory.accesses.items():
        subscripts = [_subscript(root, access) for access in accesses]
        flat = [each for each in subscripts if each is not None]
        if (
            root not in memory.arrays
            or len(flat) < len(accesses)
            or memory.is_owned(root, accesses)
        ):
            continue
        for width in _widths(memory, flat[0]):
            pairs = [_split(memory, *each, width) for each in zip(accesses, flat, strict=True)]
            found = [each for each in pairs if each is not None]
            if len(found) == len(accesses):
                for access, (row, column) in zip(accesses, found, strict=True):
                    terms = row.emit(kernel.formulas), width, column.emit(kernel.formulas), index(1)
                    unit = access.args[0].attr
                    pointer = kernel.formulas.op(ops.ADDRESS, root.type, root, *terms, attr=unit)
                    access.args = [pointer, *access.args[1:]]
                kernel.row_widths[root] = width
                break


def _subscript(root: Node, access: Node) -> Node | None:
    """A negative one would count from the end, but `_split` shows that it is not negative."""
    pointer = access.args[0] if access.op in ACCESSES else root
    if pointer.op is not ops.ADDRESS or list(pointer.args[::2]) != [root, index(1)]:
        return None
    return pointer.args[1].args[0] if pointer.args[1].op is ops.FROM_END else pointer.args[1]


def _widths(memory: MemoryUse, subscript: Node) -> list[Node]:
    """The factors of the products in a sum, outermost first."""

    def terms(node: Node) -> list[Node]:
        is_sum = node.op in (ops.ADD, ops.SUB) and memory.kernel.is_formula(node)
        return list(node.args) if is_sum else []

    products = [each for each in reachable([subscript], terms) if each.op is ops.MUL]
    # The first thread of a block is no row's start, but a part of the position in the grid.
    products = [each for each in products if not _is_multiple_of_register(memory, each)]
    factors = [arg for each in products for arg in each.args if arg.type is int64]
    return [each for each in factors if memory.is_same_everywhere(each) and each is not index(0)]


def _is_multiple_of_register(memory: MemoryUse, product: Node) -> bool:
    return [atom.op for atom in memory.indexing.forms(product).terms] == [ops.REGISTER]


def _split(
    memory: MemoryUse, access: Node, subscript: Node, width: Node
) -> tuple[Linear, Linear] | None:
    """The row and the column, if the one is not negative and the other is within `width`."""
    forms, row, column = Forms(wrapping=True), Linear(), Linear()
    whole = forms(subscript)
    for atom, factor in whole.terms.items():
        if width.op is CONST and factor % width.attr == 0:
            row += Linear({atom: factor // width.attr})
        elif forms(width) == Linear({atom: 1}):
            row += factor
        elif atom.op is ops.MUL and width in atom.args:
            row += forms(atom.args[1 - atom.args.index(width)]) * factor
        else:
            column += Linear({atom: factor})
    column += whole.constant
    if width.op is CONST:
        rows = round(whole.constant / width.attr)
        row, column = row + rows, column - rows * width.attr
    facts = [Linear(), *_not_negative(memory, access)]
    claims = row, column, forms(width) - column - 1
    # In these terms a loop's counter shows where it starts.
    expanded = (memory.indexing.forms(each.emit(memory.kernel.formulas)) for each in claims)
    if all(any((claim - fact).interval()[0] >= 0 for fact in facts) for claim in expanded):
        return (row, column) if row.terms and column.terms else None
    return None


def _not_negative(memory: MemoryUse, access: Node) -> Iterator[Linear]:
    """What the tests around `access` say."""
    step, loops, _ = memory.kernel.places[access]
    tests = [*step.guard, *(each for loop in loops for each in (*loop.guard, loop.test))]
    for test in reachable(tests, lambda each: each.args if each.op is ops.AND else ()):
        fails = test.op is ops.XOR and test.args[1].op is CONST and bool(test.args[1].attr)
        test = test.args[0] if fails else test
        if test.op is ops.COMPARE and is_integral(test.args[0]) and test.attr[0] in "<>":
            left, right = map(memory.indexing.forms, test.args)
            gap = right - left if "<" in test.attr else left - right
            gap = gap if "=" in test.attr else gap - 1
            yield gap * -1 - 1 if fails else gap
