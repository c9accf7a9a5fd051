"""Turns a launch that succeeded into a plan, by which the stub makes others like it."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ptxjit.frontend.typing.snapshot import MISSING, Snapshot
from ptxjit.ir.facts import NO_FACTS, Bound, Facts
from ptxjit.runtime.devices.interface import Function
from ptxjit.runtime.devices.launch_shape import CONFIGURATION, LaunchShape
from ptxjit.runtime.dispatch.extents import extent_bounds
from ptxjit.runtime.dispatch.programs import Variant
from ptxjit.runtime.dispatch.specialisation import LaunchRecord
from ptxjit.runtime.fast import stub
from ptxjit.runtime.fast.install import Installed, address_of
from ptxjit.runtime.fast.steps import NoPlan, Steps
from ptxjit.runtime.fast.tables import (
    Choice,
    Pair,
    Plan,
    Scratch,
    Shape,
    Tables,
    Watch,
    packed,
    row,
    with_count,
)
from ptxjit.types import int64

MAX_PLANS = 16  # A launch tries them in turn.
_WIDEST = 256  # The stub's scratch is on the stack.
_MORE_WORDS = 5  # The user's grid, the mailbox and the token.
# A plan is for one device, so its hardware needs no guard, and what is typical is not assumed.
_GUARDED = "words", "span_limits", "disjoint", "block", "max_grid", "blocks", "hardware", "typical"
_UNKNOWN_FACTS = [each.name for each in dataclasses.fields(Facts) if each.name not in _GUARDED]


class Planned(NamedTuple):
    table: bytes  # Its `Plan`. The stub looks for it here, first.
    pattern: tuple[object, ...]
    variants: tuple[Variant, ...]
    tables: Tables


class Repeated:
    """The latest launch that the stub made of one variant by one plan."""

    def __init__(self, model: LaunchRecord, variant: Variant, width: int) -> None:
        self.specialisation = model.specialisation
        self.variant = variant
        self.scratch = array("Q", bytes(8 * Scratch.OBJECTS * width))
        self._model = model
        self._width = width

    def record(self) -> LaunchRecord:
        flat, model = self.scratch.tolist(), self._model.launch
        sizes, words, starts, spans = (
            flat[line * self._width :]
            for line in (Scratch.SHAPE, Scratch.WORDS, Scratch.STARTS, Scratch.SIZES)
        )
        shape = LaunchShape.from_sizes(sizes)
        launch = model._replace(
            words=words[: len(model.words)],
            grid=shape.grid,
            block=shape.block,
            spans={at: (starts[at], starts[at] + spans[at]) for at in model.spans},
        )
        return LaunchRecord(self.specialisation, self.variant, self._model.device, launch, shape)


def with_plan(
    plans: tuple[Planned, ...],
    installed: Installed,
    model: LaunchRecord,
    values: Sequence[Any],
    given: int,
    snapshot: Snapshot | None,
) -> tuple[Planned, ...]:
    """`plans`, and one for launches like `model`. Its `values` past `given` are defaults."""
    if len(model.launch.words) + _MORE_WORDS > _WIDEST:
        return plans  # Found before any work, since each such launch comes here again.
    kernel, device, tables = model.specialisation, model.device, Tables()
    variants = kernel.variants(device)
    known = {plan.variants for plan in plans if plan.pattern[:2] == (kernel, device)}
    if known == {variants} and not model.variant.meter.used:
        return plans  # It came for a review. If it lacks a plan too, the next one will come again.
    try:
        steps = Steps(values, kernel, tables)
        pattern = kernel, device, given, steps.pattern
        if any(plan.pattern == pattern and plan.variants == variants for plan in plans):
            return plans
        library_stream = steps.library_stream()
        width = max(len(Shape), len(steps.rows), len(model.launch.words) + _MORE_WORDS)
        if width > _WIDEST:
            raise NoPlan
        calls = [_native_calls(installed, model, variant, tables) for variant in variants]
        choices = [
            _choice(model, variant, each, width, tables)
            for variant, each in zip(variants, calls, strict=True)
        ]
        if len({each._replace(launch=0, function=0, attribute=0) for each in calls}) > 1:
            raise NoPlan
    except NoPlan:
        return plans
    launch = model.launch
    pairs = [
        row(Pair, WRITTEN=written, OTHER=other)
        for written in launch.written
        for other in launch.spans
        if other != written
    ]
    table = row(
        Plan,
        GIVEN=given,
        DEFAULTS=tables.id(tuple(values[given:])),
        WIDTH=width,
        WORDS=tables.rows([[word] for word in launch.words]),
        STEPS=tables.rows(steps.rows),
        WATCHES=tables.rows([] if snapshot is None else list(_watches(snapshot, tables))),
        SNAPSHOT=tables.id(snapshot),
        ARRAYS=tables.rows([[position] for position in launch.spans]),
        PAIRS=tables.rows(pairs),
        CHOICES=tables.rows(choices),
        DEVICE=tables.id(device),
        DIRECTION=tables.address(device.direction),
        LAST_STREAM=tables.address(device.last_stream),
        LIBRARY_STREAM=0 if library_stream is None else tables.id(library_stream),
        GET_CONTEXT=calls[0].get_context,
        CONTEXT=calls[0].context,
        IS_CAPTURING=calls[0].is_capturing,
    )
    others = [plan for plan in plans if plan.pattern != pattern]
    return (Planned(packed(table), pattern, variants, tables), *others)[:MAX_PLANS]


def _watches(snapshot: Snapshot, tables: Tables) -> Iterator[list[int]]:
    for holder, name, is_item, value in snapshot.readings:
        yield row(
            Watch,
            IS_ITEM=is_item,
            HOLDER=tables.id(holder),
            NAME=tables.id(name),
            VALUE=0 if value is MISSING else tables.id(value),
        )


def _choice(
    model: LaunchRecord, variant: Variant, calls: _NativeCalls, width: int, tables: Tables
) -> list[int]:
    kernel, owner = model.specialisation, Repeated(model, variant, width)
    extents = tuple(extent_bounds(kernel.outline, model.launch))
    geometry = variant.compiled.geometry
    max_threads = kernel.max_threads
    if not geometry.block[0]:  # Otherwise the user's block is not the one that runs.
        max_threads = min(max_threads, variant.program.max_threads)
    return row(
        Choice,
        GUARDS=tables.address(_guards(variant.facts, extents, width)),
        METER=tables.address(variant.meter.words),
        OWNER=tables.id(owner),
        COPY=tables.address(owner.scratch),
        MAX_THREADS=max_threads,
        MAX_SHARED_BYTES=kernel.max_dynamic_shared_bytes(model.device, variant),
        GEOMETRY=tables.rows(geometry.rules) if geometry.takes_grid else 0,
        IS_REVERSIBLE=geometry.is_reversible,
        REPORTS=variant.compiled.effects.reports,
        TOKEN=variant.token,
        LAUNCH=calls.launch,
        FUNCTION=calls.function,
        ATTRIBUTE=calls.attribute,
    )


@functools.lru_cache(maxsize=64)  # Each new variant has those of the others planned again.
def _guards(facts: Facts, extents: tuple[Bound, ...], width: int) -> array[int]:
    """Rows of `Guard`, which all pass exactly when `extents` and `facts` hold.

    They are written out, since `row` would take a good part of a variant's time to load.
    """
    if any(getattr(facts, name) != getattr(NO_FACTS, name) for name in _UNKNOWN_FACTS):
        raise NoPlan
    words, sizes, shape = (line * width for line in (Scratch.WORDS, Scratch.SIZES, Scratch.SHAPE))
    rows = [[words + at, low, high, by - 1] for at, low, high, by in (*extents, *facts.words)]
    rows += [[sizes + at, 0, limit, 0] for at, limit in facts.span_limits]
    rows += [[shape + at, n, n, 0] for at, n in enumerate(facts.block or (), Shape.BLOCK_X)]
    rows += [[shape + at, 0, n, 0] for at, n in enumerate(facts.max_grid or (), Shape.GRID_X)]
    if facts.disjoint:
        rows.append([shape + Shape.DISJOINT, 1, 1, 0])
    if facts.blocks is not None:
        rows.append([shape + Shape.BLOCKS, *facts.blocks, 0])
    rows = [[at, max(low, int64.min), min(high, int64.max), mask] for at, low, high, mask in rows]
    return with_count(rows)


class _NativeCalls(NamedTuple):
    """The addresses and handles with which the stub launches; see `Function.native`."""

    launch: int
    function: int
    attribute: int = 0
    get_context: int = 0
    context: int = 0
    is_capturing: int = 0


def _native_calls(
    installed: Installed, model: LaunchRecord, variant: Variant, tables: Tables
) -> _NativeCalls:
    if (native := variant.program.native()) is not None:
        return _NativeCalls(*native)
    count = len(model.launch.words) + (3 if variant.compiled.geometry.takes_grid else 0)
    target = functools.partial(
        _launch_program, variant.program, count, variant.compiled.effects.reports
    )
    function = tables.address(array("q", [installed.table, tables.id(target)]))
    return _NativeCalls(address_of(stub.launch_in_python), function)


def _launch_program(program: Function, count: int, reports: bool, given: bytes) -> None:
    """`given` is the addresses of what cuLaunchKernelEx would have read."""
    address, parameters = memoryview(given).cast("Q")
    *sizes, stream, _, _ = CONFIGURATION.unpack(ctypes.string_at(address, CONFIGURATION.size))
    pointers = (ctypes.c_uint64 * (count + 2 if reports else count)).from_address(parameters)
    words = [ctypes.c_uint64.from_address(pointer).value for pointer in pointers]
    mailbox, token = words[count:] or (0, 0)
    program.launch(LaunchShape.from_sizes(sizes), words[:count], stream, mailbox, token)
