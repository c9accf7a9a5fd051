"""Reads an access as an index on each axis of its array, and says when accesses keep apart.

Extents are unknown here, so `a[i, j]` is not one sum. The forward launch stayed in bounds, so two
accesses are to one element only if they agree on every axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ptxjit.analysis.accesses import access_size
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, PARAM, Function, Node
from ptxjit.ir.uses import direct_users
from ptxjit.passes.gradients.digits import Digits, as_digits, from_the_start, weights_of
from ptxjit.passes.gradients.form import Kernel, Repeat, root_of
from ptxjit.types import Array, Optional, Struct, Type, int64

_POSITIONS = [f"{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"]

Axis = frozenset[Hashable]  # The parameters whose product is its stride.
CONSTANT_STRIDE: Axis = frozenset()  # All such axes together, counted in bytes.
Indices = dict[Axis, Linear]


def array_arguments(types: Sequence[Type], start: int = 0) -> Iterator[tuple[int, Array]]:
    """Each array, with the position of its pointer among the leaves."""
    for type in types:
        if isinstance(type, Array):
            yield start, type
        elif isinstance(type, Struct):
            yield from array_arguments(type.members, start)
        elif isinstance(type, Optional):
            yield from array_arguments([type.inner], start + 1)
        start += len(type.leaves)


def flattened_arrays(typed: Function) -> set[int]:
    """Those that may be viewed with two axes as one, which takes the product of their extents."""
    users = direct_users(typed.blocks())

    def is_length(product: Node) -> bool:
        return any(
            is_length(user) if user.op is ops.MUL else user.op is not ops.ADDRESS
            for user in users[product]
        )

    return {
        position
        for position, array in array_arguments(typed.signature.args)
        for extent in typed.entry.params[position + 1 :][: array.ndim]
        if any(user.op is ops.MUL and is_length(user) for user in users[extent])
    }


class _Iteration(NamedTuple):
    loop: Repeat
    blocks: Node | None  # The extent of the grid, if the loop steps by a multiple of that.


@dataclass(frozen=True)
class _Access:
    indices: Indices
    size: int
    is_direct: bool  # It does not go through a view.


class Indexing:
    def __init__(self, kernel: Kernel, arrays: Mapping[Node, Array], flattened: set[Node]) -> None:
        self._kernel, self._arrays, self._flattened = kernel, arrays, flattened
        self.forms = Forms(wrapping=True)
        self._iterations: dict[Node, _Iteration] = {}  # Stand-ins for how many have been run.
        self._accesses: dict[Node, _Access | None] = {}
        for leaf, variable in kernel.variables.items():
            if leaf is variable.param and (step := kernel.step_of(leaf)) is not None:
                self._expand(leaf, self.forms(variable.initial), self.forms(step))

    def _expand(self, param: Node, initial: Linear, step: Linear) -> None:
        loop = self._kernel.places[param].loops[-1]
        [(blocks, factor), *others] = step.terms.items() or [(None, step.constant)]
        strides_grid = blocks is not None and _register(blocks).startswith("nctaid")
        if param.type is not int64 or others or (blocks and (step.constant or not strides_grid)):
            return
        iteration = _Iteration(loop, blocks)
        count = next((node for node, each in self._iterations.items() if each == iteration), None)
        if count is None:
            most = loop.most - 1 if loop.most and blocks is None else int64.max
            if loop.counter and loop.most and blocks is None:
                most -= 1
            count = Node(PARAM, int64, range=(0, max(most, 0)))
            self._iterations[count] = iteration
        self.forms.define(param, initial + Linear({count: 1}) * factor)

    def is_known(self, access: Node) -> bool:
        """False if it goes through a view with strides of its own."""
        return self._read(access) is not None

    def subscripts(self, access: Node) -> list[Linear]:
        """One for each axis of an argument. Empty unless it takes one whole element by them."""
        root = root_of(access.args[0])
        array, found = self._arrays.get(root), self._read(access)
        if array is None or found is None or array.shape:
            return []
        if (access.type or access.args[1].type) is not array.element:
            return []
        words = self._kernel.params[self._kernel.params.index(root) + 1 :]
        extents, axes = words[: array.ndim], range(array.ndim)
        unit = 1 if array.layout == "A" else found.size
        if array.layout == "A":
            strides = [frozenset([words[array.ndim + at]]) for at in axes]
        else:
            inner = (extents[at + 1 :] if array.layout == "C" else extents[:at] for at in axes)
            strides = list(map(frozenset, inner))
        indices = {axis: form for axis, form in found.indices.items() if form != Linear()}
        forms = [indices.pop(stride, Linear()) for stride in strides]
        result = [
            Linear({atom: n // unit for atom, n in form.terms.items()}, form.constant // unit)
            for form in forms
        ]
        return result if not indices and [each * unit for each in result] == forms else []

    def _read(self, access: Node) -> _Access | None:
        if access not in self._accesses:
            self._accesses[access] = self._by_axis(access)
        return self._accesses[access]

    def _by_axis(self, access: Node) -> _Access | None:
        pointer, root, depth = access.args[0], root_of(access.args[0]), 0
        indices: Indices = {CONSTANT_STRIDE: Linear()}
        while pointer is not root:
            for index, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
                factors = _factors(stride)
                variables = [each for each in factors if each.op is not CONST]
                axis, scale = (
                    frozenset(variables),
                    math.prod(e.attr for e in factors if e.op is CONST),
                )
                if stride is self._kernel.row_widths.get(root):
                    axis, scale = frozenset([stride]), 1
                elif len(axis) < len(variables) or axis not in self._axes_of(root):
                    return None
                form = self.forms(index) * (pointer.attr * scale)
                indices[axis] = indices.get(axis, Linear()) + form
            depth += any(each.op is not CONST for each in pointer.args[1:])
            pointer = pointer.args[0]
        indices |= self._dividends(access.args[0])
        return _Access(indices, access_size(access), is_direct=depth <= 1)

    def _dividends(self, pointer: Node) -> Indices:
        """In `a[k // n, k % n]`, which has every digit of `k`, that serves as one more index."""
        if not pointer.args or pointer.args[0] is not root_of(pointer):
            return {}
        by_whole: dict[Node, dict[Node, Digits]] = {}
        subscripts = dict(zip(pointer.args[2::2], pointer.args[1::2], strict=True))
        for stride, subscript in subscripts.items():
            if self._kernel.is_formula(subscript):
                digits = as_digits(
                    from_the_start(subscript), partial(self.is_fixed, varying=_POSITIONS)
                )
                by_whole.setdefault(digits.whole, {})[stride] = digits
        found: Indices = {}
        for whole, parts in by_whole.items():
            weights, spans = weights_of(parts.values()), {each[1:] for each in parts.values()}
            if len(weights) < 2 or not spans >= {*pairwise([*weights, None])}:
                continue
            low, high = self.forms(whole).interval()
            factors = (node for each in weights for node in each.atoms)
            are_positive = (
                low >= 0 and high <= int64.max and all(recorded(n)[0] >= 0 for n in factors)
            )
            # One division loses nothing, whatever the signs.
            wraps = any(subscripts[stride].op is ops.FROM_END for stride in parts)
            if are_positive or (len(weights) == 2 and not wraps):
                found[frozenset((at, each[1:]) for at, each in parts.items())] = self.forms(whole)
        return found

    def _axes_of(self, root: Node) -> set[Axis]:
        axes = {CONSTANT_STRIDE}
        if (array := self._arrays.get(root)) is None:
            return axes
        words = self._kernel.params[self._kernel.params.index(root) + 1 :]
        if array.layout == "A":
            return axes | {frozenset([stride]) for stride in words[array.ndim :][: array.ndim]}
        extents = list(zip(words, array.extents, strict=False))
        inner_first = extents[::-1] if array.layout == "C" else extents
        for count in range(1, array.ndim):
            axes.add(frozenset(word for word, fixed in inner_first[:count] if fixed is None))
        return axes

    def _together(self, root: Node, accesses: Sequence[Node]) -> list[_Access] | None:
        """None if their indices cannot be compared axis by axis."""
        found = [each for each in map(self._read, accesses) if each is not None]
        axes = {axis for each in found for axis in each.indices}
        are_alike = all(each.is_direct and each.indices.keys() == axes for each in found)
        may_mix = root in self._flattened and len(axes) > 1 and not are_alike
        return None if len(found) < len(accesses) or may_mix else found

    def differ(self, root: Node, first: Node, second: Node) -> bool:
        """Whether they are to different elements, in one thread and one iteration."""
        if (both := self._together(root, [first, second])) is None:
            return False
        one, other = both
        for axis in one.indices.keys() & other.indices.keys():
            gap = other.indices[axis] - one.indices[axis]
            before, after = (other.size, one.size) if axis == CONSTANT_STRIDE else (1, 1)
            if not gap.terms and not -before < gap.constant < after:
                return True
        return False

    def separate_threads(
        self, root: Node, accesses: Sequence[Node], registers: Mapping[str, int | None]
    ) -> bool:
        """Whether no two threads reach one element. `registers` has how many values each takes."""
        is_fixed = partial(self.is_fixed, varying=registers)
        return all(
            self._tell_apart(root, accesses, self._named(name), count, is_fixed)
            for name, count in registers.items()
        )

    def is_fixed(self, node: Node, varying: Collection[str]) -> bool:
        """Whether only arguments decide it, and registers other than those `varying`."""
        work, seen = [node], {node}
        while work:
            each = work.pop()
            if each.op is ops.REGISTER and each.attr in varying:
                return False
            if not (
                self._kernel.is_formula(each) or each.op is CONST or each in self._kernel.params
            ):
                return False
            work += set(each.args) - seen
            seen.update(each.args)
        return True

    def _named(self, name: str) -> Callable[[Node], bool]:
        return lambda atom: _register(atom) == name

    def separate_iterations(self, root: Node, accesses: Sequence[Node], loop: Repeat) -> bool:
        """Whether no two iterations reach one element, in one thread's one run of `loop`."""

        def is_fixed(atom: Node) -> bool:
            if atom not in self._iterations:
                return not self._kernel.changes_in(loop, atom)
            other = self._iterations[atom].loop
            return other is not loop and loop not in self._kernel.around[other]

        counts = [count for count, each in self._iterations.items() if each.loop is loop]
        counts += [loop.counter.param] if loop.counter else []
        return any(
            self._tell_apart(root, accesses, {count}.__contains__, None, is_fixed)
            for count in counts
        )

    def _tell_apart(
        self,
        root: Node,
        accesses: Sequence[Node],
        is_variable: Callable[[Node], bool],
        count: int | None,
        is_fixed: Callable[[Node], bool],
    ) -> bool:
        """Whether the element gives the variable away, as a number does each of its digits."""
        if (found := self._together(root, accesses)) is None:
            return False
        for axis in found[0].indices:
            forms = [each.indices.get(axis, Linear()) for each in found]
            size = max(each.size for each in found) if axis == CONSTANT_STRIDE else 1
            variables = [atom for atom in forms[0].terms if is_variable(atom)]
            if len(variables) == 1 and self._is_digit(variables[0], count, forms, size, is_fixed):
                return True
        return False

    def _is_digit(
        self,
        variable: Node,
        count: int | None,
        forms: list[Linear],
        size: int,
        is_fixed: Callable[[Node], bool],
    ) -> bool:
        first = forms[0]
        unit = abs(first.terms[variable])
        common = Linear({a: n for a, n in first.terms.items() if a is variable or is_fixed(a)})

        def is_higher_digit(atom: Node, factor: int) -> bool:
            blocks = self._iterations[atom].blocks if atom in self._iterations else None
            if blocks is not None and _register(blocks) == f"n{_register(variable)}":
                return factor % unit == 0
            return count is not None and factor % (unit * count) == 0

        ends: list[int] = []
        for form in forms:
            rest = form - common - first.constant
            if variable in rest.terms:
                return False
            low = high = rest.constant
            if count is not None:
                low = high = (low + unit - 1) % (unit * count) - (unit - 1)
            for atom, factor in rest.terms.items():
                if not is_higher_digit(atom, factor):
                    reach = [factor * end for end in _interval(atom)]
                    low, high = low + min(reach), high + max(reach)
            ends += low, high
        return max(ends) - min(ends) + size <= unit


def _register(node: Node) -> str:
    return node.attr if node.op is ops.REGISTER else ""


def _factors(node: Node) -> list[Node]:
    return [each for arg in node.args for each in _factors(arg)] if node.op is ops.MUL else [node]


def _interval(atom: Node) -> tuple[int, int]:
    if atom.op is ops.MOD and atom.args[1].op is CONST and atom.args[1].attr > 0:
        return 0, atom.args[1].attr - 1
    return recorded(atom)
