"""A launch with its arguments taken apart, so that it can be differentiated long after it ran.

Tuples and instances become their members, end to end, and an argument is named by its index among
those. Each device array that the kernel captures, and each scalar that carries a gradient, becomes
one more array at the end, so that nothing else has to tell them from arguments.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxjit.analysis.effects import find_effects
from ptxjit.intrinsics.memory.heap import MALLOC
from ptxjit.intrinsics.memory.tables import CAPTURED
from ptxjit.ir import ops
from ptxjit.ir.nodes import PARAM, Function, Node, Scope
from ptxjit.library.gradients.elements import holds_floats
from ptxjit.library.gradients.own_kernels import Rule, bind_rule, residents_of
from ptxjit.library.gradients.scalars import PassedScalar
from ptxjit.memo import cached_property
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.pointers import CPointer
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.runtime.launcher import Launcher
from ptxjit.runtime.passing.argument_kinds import Plain
from ptxjit.runtime.passing.arguments import Arguments
from ptxjit.runtime.passing.transfers import Transfers
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.scalars import Scalar
from ptxjit.types import Array, Element, Pointer, Static, Type, int64, uint64

_MOST_KNOWN = 256
_NUMBERS = {float, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
_shape_of = functools.lru_cache(maxsize=256)(LaunchShape.checked)


class Parameter(NamedTuple):
    name: str
    type: Type
    element: Element | None = None  # Of the array that is passed, if one is.


class Form:
    """What is common to the calls of one specialisation. Sets of arrays hold their indices."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        kernel: Specialisation,
        given: Sequence[Parameter],
        scalars: Sequence[tuple[int, Element]],
        rule: Rule | None,
    ) -> None:
        self.name, self.options, self.kernel = dispatcher.name, kernel.options, kernel
        self.derivative: Any = None if rule is None else rule.kernel
        self.given = len(given)
        self.scalars = [index for index, _ in scalars]  # Those that carry gradients.
        for_rule = [] if rule is None else rule.residents
        self._residents = list(dict.fromkeys([*residents_of(kernel), *for_rule]))
        self.captured: list[Any] = [each.owner for each in self._residents]
        self.parameters = [
            *given,
            *(Parameter("captured", type_of(each), each.element) for each in self.captured),
            *(Parameter(given[at].name, Array(each, 0, "C"), each) for at, each in scalars),
        ]
        sizes = (len(each.type.leaves) for each in self.parameters)
        self.positions = list(itertools.accumulate(sizes, initial=0))
        elements = {at: each.element for at, each in enumerate(self.parameters) if each.element}
        self.arrays = tuple(elements)
        self.real = frozenset(at for at, element in elements.items() if holds_floats(element))
        self.has_address = any(isinstance(p.type, CPointer) and not p.element for p in given)
        effects = find_effects(self.typed) if len(self.parameters) > len(given) else kernel.effects
        self.read, self.written = self.indices(effects.read), self.indices(effects.written)
        self.read |= {self.given + self._residents.index(each) for each in for_rule}
        self.plans: dict[Any, Any] = {}  # For `backward`.

    def indices(self, positions: Any) -> frozenset[int]:
        """The arrays whose pointers are at `positions` among the leaves."""
        return frozenset(at for at in self.arrays if self.positions[at] in positions)

    @cached_property
    def typed(self) -> Function:
        """The kernel, which takes its captured arrays and its scalars as arrays."""
        added = self.parameters[self.given :]
        if not added:
            return self.kernel.typed
        function = self.kernel.typed.copy()
        entry, signature = function.entry, function.signature
        function.signature = signature._replace(args=(*signature.args, *(p.type for p in added)))
        entry.params += [Node(PARAM, leaf, attr=p.name) for p in added for leaf in p.type.leaves]
        pointers = [entry.params[position] for position in self.positions[self.given : -1]]
        captured = dict(zip(self._residents, pointers, strict=False))
        changes = {node: captured[node.attr] for node in function.nodes() if node.op is CAPTURED}
        first = len(captured)
        for at, pointer, each in zip(self.scalars, pointers[first:], added[first:], strict=True):
            assert each.element is not None
            scalar = entry.params[self.positions[at]]
            nodes = [Node(ops.LOAD, each.element, [pointer], each.element.alignment)]
            if scalar.type is not each.element:
                nodes.append(Node(ops.CAST, scalar.type, nodes[:]))
            entry.nodes[:0] = nodes
            changes[scalar] = nodes[-1]
        substitute(function, changes)
        return function

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether running it again gives the same results, but for the order of atomic sums."""
        nodes = list(self.typed.nodes())
        used = {arg for node in nodes for arg in node.args}
        used.update(arg for block in self.typed.blocks() for arg in block.exit.args)
        return not self.has_address and all(_is_repeatable(node, node in used) for node in nodes)


def _is_repeatable(node: Node, is_used: bool) -> bool:
    op = node.op
    if op is ops.ATOMIC:
        return not is_used and node.attr != "xchg"
    if op is ops.LOAD:  # Its effects do not say what is read through a pointer that was stored.
        return not isinstance(node.type, Pointer)
    if op in (ops.CHECK, ops.GRID_SYNC, ops.FENCE):
        return True
    return not (op is MALLOC or op.opaque or op.reports or op.scope > Scope.BLOCK)


def type_of(array: Any) -> Array:
    return Array(array.element, len(array.shape), array.layout)


class Call(NamedTuple):
    """`values` has one for each of the form's parameters. A NumPy array is a `HostArray` there."""

    form: Form
    values: list[Any]
    shape: LaunchShape
    named: Stream | None
    transfers: Transfers | None = None  # If there are NumPy arrays.

    @property
    def arrays(self) -> dict[int, Any]:
        return {at: self.values[at] for at in self.form.arrays}

    @property
    def constants(self) -> list[Any]:
        """The values that carry no gradient."""
        carriers = {*self.form.arrays, *self.form.scalars}
        return [each for at, each in enumerate(self.values) if at not in carriers]

    @staticmethod
    def if_familiar(launcher: Launcher, args: Sequence[Any]) -> Call | None:
        """As `of`, if these are numbers and device arrays like those of an earlier call.

        It does not look at the kernel's globals, and holds only while its dispatcher's `notes` do.
        """
        form = launcher._kernel.dispatcher.notes.get(_description(args))
        return form and Call(form, [*args, *form.captured], *_configuration_of(launcher))

    @staticmethod
    def of(launcher: Launcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        """What `launcher(*args, **kwargs)` would launch now."""
        dispatcher = launcher._kernel.dispatcher
        shape, named = _configuration_of(launcher)
        known = dispatcher.current_notes()
        key = () if kwargs else _description(args)
        if (form := known.get(key)) is not None:
            return Call(form, [*args, *form.captured], shape, named)
        arguments = dispatcher.arguments(bound := dispatcher.parameters.bind(args, kwargs))
        kernel = dispatcher.choose(arguments)
        parameters, values, scalars = [], [], {}
        for at, (parameter, value) in enumerate(_taken_apart(arguments, kernel)):
            if isinstance(value, PassedScalar):
                scalars[at] = value.array
            parameters.append(parameter)
            values.append(value.value if isinstance(value, PassedScalar) else value)
        lifted = tuple((at, array.element) for at, array in scalars.items())
        whole_key = kernel, tuple(parameters), lifted
        if len(known) > _MOST_KNOWN:
            known.clear()
        if (form := known.get(whole_key)) is None:
            rule = dispatcher.derivative and bind_rule(dispatcher, bound, values)
            form = known[whole_key] = Form(dispatcher, kernel, parameters, lifted, rule)
        if key and _are_same(values, args):
            known[key] = form
        transfers = arguments.transfers if arguments.host_arrays else None
        return Call(form, [*values, *form.captured, *scalars.values()], shape, named, transfers)


def _configuration_of(launcher: Launcher) -> tuple[LaunchShape, Stream | None]:
    grid, block, stream, shared_bytes, *_ = *launcher._configuration, 0, 0
    return _shape_of(grid, block, shared_bytes), stream if isinstance(stream, Stream) else None


def _are_same(values: Sequence[Any], args: Sequence[Any]) -> bool:
    return len(values) == len(args) and all(map(operator.is_, values, args))


def _description(args: Sequence[Any]) -> tuple[Any, ...]:
    """All that chooses a specialisation for these arguments. It is empty for unusual ones."""
    key: list[Any] = []
    for each in args:
        cls = type(each)
        if cls is DeviceArray:
            key += each.element, each.shape, each.layout
        elif cls in _NUMBERS or (cls is int and int64.min <= each <= int64.max):
            key.append(cls)
        else:
            return ()
    return tuple(key)


def _taken_apart(arguments: Arguments, kernel: Specialisation) -> Iterator[tuple[Parameter, Any]]:
    for name, passed, type in arguments.flattened(kernel.parameters):
        if not isinstance(passed, Plain):
            is_record = not isinstance(type, Array | CPointer)  # It goes as its address.
            yield Parameter(name, type_of(passed) if is_record else type, passed.element), passed
        elif isinstance(passed, PassedScalar):
            yield Parameter(name, type), passed
        elif isinstance(type, Scalar | CPointer):
            yield Parameter(name, type), passed.value
        elif isinstance(type, Static):
            yield Parameter(name, type), type.value
        else:
            yield from ((Parameter(name, uint64), np.uint64(word)) for word in passed.words)
