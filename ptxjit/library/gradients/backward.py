"""The backward pass of one launch: which kernels it takes, what they need, and launching them."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ptxjit.analysis.effects import pointer_roots
from ptxjit.errors import GradientError, stage
from ptxjit.frontend.typing.limits import room_to_compile
from ptxjit.ir import ops
from ptxjit.ir.nodes import Function
from ptxjit.library.gradients.calls import Call, Form, Parameter
from ptxjit.library.gradients.elements import shadow_element
from ptxjit.library.gradients.images import Block, scale_of
from ptxjit.library.gradients.own_kernels import refuse_bypassed_derivative
from ptxjit.library.ndarray.creation import zeros
from ptxjit.options import Options
from ptxjit.passes.gradients import products
from ptxjit.passes.gradients.activity import flows
from ptxjit.passes.gradients.derive import GRID, derive
from ptxjit.passes.gradients.footprints import Margins, Placement, covers
from ptxjit.passes.gradients.preparation import without_shared_copies
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.cache.outlines import Typed
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray, device_array
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.memory.layouts import byte_span
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.scalars import Scalar
from ptxjit.types import Array, Signature, Static, Tuple, Type, int64

Indices = frozenset[int]
Pairs = frozenset[tuple[int, int]]
Shadows = Mapping[int, DeviceArray]
Boxes = tuple[tuple[int, Margins], ...]  # With the index of each one's array.

_GRID = [Parameter(f"blocks_{axis}", type) for axis, type in zip("xyz", GRID, strict=True)]
_MOST_BLOCKS = 2**22
_WORKSPACE = [Parameter(name, Array(int64, 1, "C")) for name in ("starts", "stack")]


def kernel_of(function: Function, parameters: Sequence[Parameter], options: Options) -> Kernel:
    """An ordinary kernel whose typed IR is `function`, and which takes `parameters`."""
    names: list[str] = []
    for each in parameters:
        name = re.sub(r"\W+", "_", each.name).rstrip("_") or "argument"
        names.append(f"{name}_{len(names)}" if name in names else name)
    code = (lambda: None).__code__.replace(
        co_name=function.name,
        co_qualname=function.name,
        co_varnames=tuple(names),
        co_argcount=len(names),
        co_nlocals=len(names),
    )
    types = tuple(each.type for each in parameters)
    leaves = (name for name, type in zip(names, types, strict=True) for _ in type.leaves)
    for param, name in zip(function.entry.params, leaves, strict=True):
        param.attr = param.attr or name
    options = dataclasses.replace(options, numba_rules=False)
    kernel = Kernel(FunctionType(code, {}), [Signature(None, types)], options, {})
    typed = Typed(lambda: function)
    typed.outline = typed.outline._replace(parameters=types, looped_extents=())
    kernel.dispatcher.specialisations[types] = Specialisation(function.name, types, typed, options)
    return kernel


def forward_kernel(form: Form) -> Kernel:
    """The kernel itself, but taking a call's `values`."""
    if forward_kernel not in form.plans:
        form.plans[forward_kernel] = kernel_of(form.typed.copy(), form.parameters, form.options)
    kernel: Kernel = form.plans[forward_kernel]
    return kernel


def all_flows_of(form: Form) -> Pairs:
    """Each pair of arrays such that numbers from one, or their bits, can get into the other."""
    if all_flows_of not in form.plans:
        pointers = any(not isinstance(form.parameters[at].type, Array) for at in form.real)
        if pointers or form.derivative is not None or form.typed.bypassed_derivative:
            found = every_flow(form)
        else:
            with stage("differentiating", form.name), room_to_compile():
                pairs = flows(form.typed)
            index = {form.positions[at]: at for at in form.arrays}
            found = frozenset((index[r], index[w]) for r, w in pairs if r in index and w in index)
        form.plans[all_flows_of] = found
    result: Pairs = form.plans[all_flows_of]
    return result


def flows_of(form: Form) -> Pairs:
    """Those between arrays of floats."""
    return frozenset(filter(form.real.issuperset, all_flows_of(form)))


def every_flow(form: Form) -> Pairs:
    return frozenset((r, w) for r in form.real & form.read for w in form.real & form.written)


class Derived:
    """Kernels that `derive` wrote.

    They need the arrays in `before` as they were before the launch, and those in `after` as they
    were just after it. They write the shadows of those in `changed`, and may add many times to one
    element of those in `summed`.
    """

    def __init__(
        self,
        form: Form,
        active: Indices,
        overlapping: Pairs,
        shape: LaunchShape,
        spent: Indices,
        narrow: Indices = frozenset(),
        stale: Boxes = (),
        zeroed: Indices = frozenset(),
    ) -> None:
        self._like = functools.partial(Derived, form, active, overlapping, shape, narrow=narrow)
        self._spent, self._adapted = spent, dict[tuple[Any, ...], Derived]()
        self._active, position = sorted(active), form.positions
        shadows = [_shadow_of(form.parameters[at], at in narrow) for at in self._active]
        paths = all_flows_of(form)
        for at in (reached(active, paths) & reached(active, paths, True)) - form.real:
            raise GradientError(
                "a gradient cannot pass through the bits of floats in "
                f"`{form.parameters[at].name}`, which holds integers",
                hint="keep them in an array of floats, or stop the gradient before this",
            )
        types: Any = {position[at]: p.type for at, p in zip(self._active, shadows, strict=True)}
        with stage("differentiating", form.name), room_to_compile():
            derived = derive(
                form.typed if overlapping else _plainest(form, shape),
                types,
                sorted((position[one], position[other]) for one, other in overlapping),
                block=shape.block,
                grid=_kind_of(shape.grid),
                spent=sorted(position[at] for at in spent),
                stale={position[at]: margins for at, margins in stale},
                zeroed=sorted(position[at] for at in zeroed),
            )
        self.before, self.after = form.indices(derived.before), form.indices(derived.after)
        self.changed, self.summed = form.indices(derived.changed), form.indices(derived.summed)
        index = {position[at]: at for at in active}
        self._products = [index[at] for at in derived.products]
        self.storing = form.indices(derived.storing)
        self.clearable = {index[at]: each for at, each in derived.clearable.items()}
        footprints = ((index[at], each) for at, each in derived.footprints.items())
        self.footprints = {at: each for at, each in footprints if at in self.changed}
        self._gathered = {index[at]: each for at, each in derived.gathered.items()}
        self._clobbered = form.indices(derived.clobbered)
        self._groups = [
            group
            for group in _groups(self.before, overlapping)
            if len(group) > 1 or group & self._clobbered
        ]
        self._derived = derived
        # They need more registers than the forward kernel, and must still fit its block.
        self._options = dataclasses.replace(form.options, launch_bounds=_bounds(form, shape))
        self._parameters = [*form.parameters, *shadows, *(_WORKSPACE if derived.measure else ())]

    def adapted(self, left: tuple[int, ...], stale: Boxes, zeroed: Indices) -> Derived:
        """Kernels that leave some `footprints` as they are, and first zero the `stale` boxes.

        The shadows of those in `zeroed`, which are among `storing`, must hold only zeros.
        """
        if not (left or stale or zeroed):
            return self
        if (found := self._adapted.get((left, stale, zeroed))) is None:
            if (ordered := tuple(sorted(stale))) == stale:
                found = self._like(spent=self._spent.union(left), stale=stale, zeroed=zeroed)
            else:
                found = self.adapted(left, ordered, zeroed)
            self._adapted[left, stale, zeroed] = found
        return found

    def kernels(self, arrays: Any, shape: LaunchShape) -> list[Kernel]:
        """Those that a launch on these `arrays` takes, in order."""
        threads = threads_along(shape)
        for at, placement in self._gathered.items():
            if not covers(placement, arrays[at].shape, threads):
                return self._kernels
        return self._kernels[:-1] if self._gathered else self._kernels

    @functools.cached_property
    def _kernels(self) -> list[Kernel]:
        derived = self._derived
        functions = [derived.measure, *derived.stages] if derived.measure else derived.stages
        count, options = len(self._products), self._options
        alone = dataclasses.replace(options, launch_bounds=())
        return [
            *(kernel_of(each, [*self._parameters, *_GRID], alone) for each in functions[:count]),
            *(kernel_of(each, self._parameters, options) for each in functions[count:]),
        ]

    def run(
        self,
        values: Sequence[Any],
        shadows: Shadows,
        shape: LaunchShape,
        stream: Stream,
        originals: Mapping[int, Any] | None = None,
    ) -> None:
        """Queue the backward pass. `values` are the call's, with saved arrays in place of some.

        If those no longer overlap as the call's arrays did, `originals` says where they lay.
        """
        shared_bytes = shape.shared_bytes * self._derived.shared_factor
        shared_bytes += self._derived.added_shared_bytes
        configuration = shape.grid, shape.block, stream, shared_bytes
        kernels, more = self.kernels(values, shape), [shadows[at] for at in self._active]
        if self._derived.measure is not None:
            measure, *kernels = kernels
            stream.refuse_capture("a gradient whose workspace must be measured")
            starts = zeros(shape.blocks * shape.threads + 1, np.int64, stream=stream)
            scratch = self._with_scratch(values, originals, stream)
            measure[configuration](*scratch, *more, starts, starts.blank(shape=(0,)))
            more += starts, device_array(int(starts.getitem(0, stream)), np.int64, stream=stream)
        if self._groups:
            values = self._with_scratch(values, originals, stream)
        for at, kernel in zip(self._products, kernels, strict=False):
            threads = max(values[at].size, shape.blocks * shape.threads)
            blocks = min(-(-threads // products.BLOCK), _MOST_BLOCKS)
            kernel[blocks, products.BLOCK, stream](*values, *more, *shape.grid)
        for kernel in kernels[len(self._products) :]:
            kernel[configuration](*values, *more)

    def _with_scratch(
        self, values: Sequence[Any], originals: Mapping[int, Any] | None, stream: Stream
    ) -> list[Any]:
        """`values`, with copies of the arrays that the kernels overwrite, or that must overlap."""
        result = list(values)
        for group in self._groups:
            places = {at: values[at] if originals is None else originals[at] for at in group}
            shifts = {values[at].address - place.address for at, place in places.items()}
            if len(shifts) == 1 and not group & self._clobbered:
                continue
            starts, ends = zip(*map(_span, places.values()), strict=True)
            block = Block(stream.device, min(starts), max(ends))
            for at, place in places.items():
                result[at] = block.view(place)
                copies.copy(result[at], values[at], stream)
        return result


def _plainest(form: Form, shape: LaunchShape) -> Function:
    """The kernel, or for a product that is tiled by hand, the same with no tiles.

    The choice must not depend on which arrays are active, since it decides what is saved.
    """
    grid = _kind_of(shape.grid)
    if (key := (_plainest, shape.block, grid)) not in form.plans:
        plain = without_shared_copies(form.typed, shape.block, grid)
        try:
            shadows: Any = {
                form.positions[at]: _shadow_of(form.parameters[at], False).type for at in form.real
            }
            is_product = plain and derive(plain, shadows, (), shape.block, grid).products
        except GradientError:
            is_product = None
        form.plans[key] = plain if is_product else form.typed
    typed: Function = form.plans[key]
    return typed


def _span(place: Any) -> tuple[int, int]:
    return byte_span(place.address, place.shape, place.strides, place.element.itemsize)


def _groups(among: Indices, pairs: Pairs) -> Iterator[Indices]:
    """The arrays that overlap one another, directly or through others of `among`."""
    inside = frozenset(pair for pair in pairs if among.issuperset(pair))
    while among:
        yield (group := linked(frozenset([min(among)]), inside))
        among -= group


@functools.lru_cache(maxsize=4096)
def reached(start: Indices, pairs: Pairs, backwards: bool = False) -> Indices:
    """`start`, and all that chains of `pairs` lead to from there."""
    steps = [pair[::-1] for pair in pairs] if backwards else pairs
    while (grown := start | {to for at, to in steps if at in start}) != start:
        start = grown
    return start


def linked(start: Indices, pairs: Pairs) -> Indices:
    return reached(start, pairs | {(other, one) for one, other in pairs}) if pairs else start


def _shadow_of(parameter: Parameter, is_narrow: bool) -> Parameter:
    name, type, element = parameter
    if not isinstance(type, Array) or element is None:
        raise GradientError(
            f"`{name}` is declared as a pointer, through which no gradient can pass",
            hint="declare it as an array",
        )
    element = element if is_narrow else shadow_element(element)
    return Parameter(f"d_{name}", dataclasses.replace(type, element=element))


@functools.lru_cache(maxsize=256)
def _bounds(form: Form, shape: LaunchShape) -> tuple[int, ...]:
    """With a grid barrier, all the blocks must also be resident at once."""
    if not form.kernel.effects.cooperative:
        return (shape.threads,)
    return shape.threads, -(-shape.blocks // get_current_device().hardware.multiprocessors)


@functools.lru_cache(maxsize=256)
def threads_along(shape: LaunchShape) -> tuple[int, ...]:
    """Each axis of the grid."""
    return tuple(blocks * size for blocks, size in zip(shape.grid, shape.block, strict=True))


@functools.lru_cache(maxsize=256)
def _kind_of(grid: tuple[int, ...]) -> Any:
    return tuple(min(extent, 2) for extent in grid)


class Supplied:
    """The user's own backward kernel, with the members of `Derived`."""

    def __init__(
        self, form: Form, active: Indices, overlapping: Pairs, shape: LaunchShape, spent: Indices
    ) -> None:
        given = frozenset(at for at in form.arrays if at < form.given)
        if active - given:
            raise GradientError(
                f"the derivative of `{form.name}` has no parameter for the gradient of a captured "
                "array or of a scalar, and one of those depends on a source",
                hint="pass it as an array",
            )
        for one, other in sorted(overlapping):
            if one != other and {one, other} <= active and {one, other} & form.written:
                names = (f"`{form.parameters[at].name}`" for at in (one, other))
                raise GradientError(
                    f"`{form.name}` has its own derivative, so {' and '.join(names)} may not "
                    "overlap: their gradients would too",
                    hint="pass a copy of the one that is read",
                )
        self._form, self._real = form, sorted(form.real & given)
        self._rule: Kernel = form.derivative
        self.before, self.after = form.read, (form.written - form.read) & given
        self.changed = self.summed = active
        self._clearing = None
        if cleared := (active & self.after) - spent:
            # With no input active, all that is left of a backward kernel is to zero these.
            try:
                self._clearing = Derived(form, cleared, overlapping, shape, frozenset())
            except GradientError as error:
                reason = f"ptxjit cannot tell what `{form.name}` overwrites: {error.message}"
                raise GradientError(reason, error.at, "give each launch a new output") from None
            self.before |= self._clearing.before - self.after

    def kernels(self, arrays: Any, shape: LaunchShape) -> list[Kernel]:
        return [self._rule, *(self._clearing.kernels(arrays, shape) if self._clearing else ())]

    def run(
        self,
        values: Sequence[Any],
        shadows: Shadows,
        shape: LaunchShape,
        stream: Stream,
        originals: Mapping[int, Any] | None = None,
    ) -> None:
        flat = (_read_only(each) for each in values)
        arguments = [_rebuilt(type, flat, self._form) for type in self._form.kernel.parameters]
        arguments += (
            shadows[at] if at in shadows else _unwanted(values[at], stream) for at in self._real
        )
        configuration = shape.grid, shape.block, stream, shape.shared_bytes
        kernel = self._rule
        if saved := self._saved_captures(values):
            call = Call.of(kernel[configuration], arguments, {})
            kernel, arguments = forward_kernel(call.form), call.values
            for at, array in enumerate(call.form.captured, call.form.given):
                arguments[at] = saved.get(_place_of(array), array)
        kernel[configuration](*arguments)
        if self._clearing is not None:
            self._clearing.run(values, shadows, shape, stream, originals)

    def _saved_captures(self, values: Sequence[Any]) -> dict[Any, DeviceArray]:
        """What the arrays that the kernel captured held then. Its derivative may capture them."""
        captured = enumerate(self._form.captured, self._form.given)
        return {_place_of(array): values[at] for at, array in captured if at in self.before}


def _place_of(array: DeviceArray) -> tuple[Any, ...]:
    return array.address, array.element, array.shape, array.strides


def _read_only(value: Any) -> Any:
    if not isinstance(value, DeviceArray):
        return value
    view = value[...]
    view.writable, view.why_read_only = False, " (a derivative may write only the gradients)"
    return view


def _rebuilt(type: Type, flat: Iterator[Any], form: Form) -> Any:
    if type.__class__ is Tuple:
        return tuple(_rebuilt(member, flat, form) for member in type.members)
    if not isinstance(type, Array | Scalar | Static):
        raise GradientError(
            f"`{form.name}` has its own derivative, so it cannot take {type}",
            hint="pass arrays, numbers and plain tuples of them",
        )
    return next(flat)


def _unwanted(array: DeviceArray, stream: Stream) -> DeviceArray:
    block = Block(stream.device, *array.span, scale_of(array))
    block.clear(stream)
    return block.view(array)


Plan = Derived | Supplied


def plan_for(
    form: Form,
    active: Indices,
    overlapping: Pairs,
    shape: LaunchShape,
    spent: Indices = frozenset(),
    narrow: Indices = frozenset(),
) -> Plan:
    """The backward pass of launches like this one, in which the arrays in `active` have shadows.

    `overlapping` has the pairs of arrays that may share bytes. Nothing will read the shadows of
    those in `spent` afterwards. It raises `GradientError` if there is no derivative.
    The shadows of those in `narrow`, which must not be `summed`, have their arrays' own types.
    """
    launch = shape.block, _kind_of(shape.grid), _bounds(form, shape)
    key = active, overlapping, launch, spent, narrow
    if key not in form.plans:
        if form.derivative is None:
            refuse_bypassed_derivative(form.name, form.typed)
            form.plans[key] = Derived(form, active, overlapping, shape, spent, narrow)
        else:
            form.plans[key] = Supplied(form, active, overlapping, shape, spent)
    plan: Plan = form.plans[key]
    return plan


def needs_of(form: Form, overlapping: Pairs, shape: LaunchShape) -> tuple[Indices, Indices]:
    """The `before` and `after` that serve whichever arrays turn out to be active."""
    key = needs_of, overlapping, shape.block, _kind_of(shape.grid)
    if key not in form.plans:
        try:
            active = form.real - {at for at in form.real if form.derivative and at >= form.given}
            plan = plan_for(form, active, overlapping, shape)
            form.plans[key] = plan.before, plan.after
        except GradientError:  # It is for `gradient` to raise, if it needs what has no derivative.
            form.plans[key] = _most_needed(form, overlapping)
    needs: tuple[Indices, Indices] = form.plans[key]
    return needs


def placements_of(form: Form, shape: LaunchShape) -> Mapping[int, Placement]:
    """The arrays whose elements have owners, in a launch whose arrays lie apart."""
    try:
        plan = plan_for(form, form.real, frozenset(), shape)
    except GradientError:
        return {}
    return plan.clearable if isinstance(plan, Derived) else {}


def _most_needed(form: Form, overlapping: Pairs) -> tuple[Indices, Indices]:
    """What any backward pass might need. An array in both sets would be saved only beforehand."""
    before = form.read
    if form.derivative is None:
        # What an atomic finds is never used, but the end of an atomic maximum shows who won.
        params, roots = form.typed.entry.params, pointer_roots(form.typed)
        loads = (n for n in form.typed.nodes() if n.op.reads and n.op is not ops.ATOMIC)
        loaded = {root for node in loads for arg in node.args for root in roots.get(arg, ())}
        before = form.indices([at for at, param in enumerate(params) if param in loaded])
        before |= {at for pair in overlapping for at in pair}  # A replay may write these.
    return before, form.written - before
