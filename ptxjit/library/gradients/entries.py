"""What a tape holds: an entry for each operation, which knows how to run it backward.

An entry names its arrays by index. On the way into `backward`, a shadow holds the gradient with
respect to what the operation left in its array, and on the way out, to what it found there.
"""

from __future__ import annotations

import bisect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from ptxjit.errors import GradientError
from ptxjit.library.gradients import backward, savers
from ptxjit.library.gradients.adding import add_into
from ptxjit.library.gradients.backward import Indices, Pairs, Shadows
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.sites import Site
from ptxjit.passes.gradients.footprints import Footprint, Margins, margins_of
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.launcher import Launcher
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.source import Span
from ptxjit.types import Array, Number

Arrays = Mapping[int, DeviceArray]

NONE: frozenset[Any] = frozenset()
_FIRST, _SECOND = frozenset([0]), frozenset([1])
_SECOND_TO_FIRST = frozenset([(1, 0)])


Line = tuple[CodeType, int]  # With the offset of an instruction, which is quicker to get.


def users_line(inside: int = 1) -> Line:
    """That of the nearest caller outside ptxjit. The first `inside` callers are surely ours."""
    frame = sys._getframe(inside + 1)
    while frame.f_globals.get("__name__", "").startswith("ptxjit.") and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def span_of(line: Line) -> Span:
    code, offset = line
    numbers = (number for start, end, number in code.co_lines() if start <= offset < end)
    number = next(numbers, None) or code.co_firstlineno
    return Span(code.co_filename, code.co_name, number, number)


class Entry:
    """`flows` pairs each array that is read with each to which its numbers may be written."""

    read: Indices = NONE
    written: Indices = NONE
    flows: Pairs = NONE
    overlapping: Pairs = NONE
    # The arrays whose contents `backward` may need, from before the operation and from after it.
    before: Indices = NONE
    after: Indices = NONE
    overwrites = False  # It leaves nothing of what its written arrays held.
    takes_every_array = False  # `backward` needs the form even of those that it never reads.
    is_initial = False  # It gives a new array its first contents, which count as its start.
    is_repeatable = False  # By `forward`.
    model: Entry | None = (
        None  # A launch that differs only in its numbers, and stands for all such.
    )
    is_repeated = False  # It kept only what the rest of its segment cannot recompute.

    def __init__(self, sites: dict[int, Site], line: Line | None = None) -> None:
        self.sites = sites
        self.line = line or users_line()
        self.saved: dict[int, DeviceArray] = {}

    def refusal(self, message: str, hint: str | None = None) -> GradientError:
        return GradientError(message, span_of(self.line), hint)

    def plan(self, active: Indices, spent: Indices) -> Any:
        """What `backward` takes. Nothing will read the shadows of those in `spent` afterwards."""
        return None if self.is_initial or self.written <= spent else self.written

    def changed(self, plan: Any, active: Indices) -> Indices:
        """The arrays whose shadows `backward` writes."""
        return active if plan else active - self.written

    def kernels(self, plan: Any) -> list[Kernel]:
        return []

    def forward(self, arrays: Arrays, stream: Stream) -> None:
        raise NotImplementedError

    def backward(self, plan: Any, arrays: Arrays, shadows: Shadows, stream: Stream) -> None:
        """By default, the written arrays have become constants."""
        for at in plan or ():
            if at in shadows:
                _clear(shadows[at], stream)


@dataclass(eq=False)
class Step:
    """How to run an entry backward. Those with one model may share it, which is then `entry`."""

    entry: Entry
    active: Indices
    plan: Any
    handover: Any = None  # For `Clearing`.


def _clear(shadow: DeviceArray, stream: Stream) -> None:
    copies.fill(shadow, bytes(shadow.itemsize), stream)


class Constant(Entry):
    """Something that ran under `no_gradient`."""

    overwrites = True

    def __init__(self, sites: dict[int, Site]) -> None:
        super().__init__(sites)
        self.written = frozenset(sites)


class Fill(Entry):
    written, overwrites, is_repeatable = _FIRST, True, True

    def __init__(self, destination: Site, pattern: bytes) -> None:
        super().__init__({0: destination})
        self._pattern = pattern

    def forward(self, arrays: Arrays, stream: Stream) -> None:
        copies.fill(arrays[0], self._pattern, stream)


class Copy(Entry):
    written, read, flows = _FIRST, _SECOND, _SECOND_TO_FIRST
    overwrites = is_repeatable = True

    def __init__(self, destination: Site, source: Site) -> None:
        super().__init__({0: destination, 1: source})

    def plan(self, active: Indices, spent: Indices) -> Any:
        if 1 in active and self.sites[0].overlaps_itself:
            raise self.refusal("this writes to a view whose elements share memory")
        return super().plan(active, spent)

    def forward(self, arrays: Arrays, stream: Stream) -> None:
        copies.copy(arrays[0], arrays[1], stream)

    def backward(self, plan: Any, arrays: Arrays, shadows: Shadows, stream: Stream) -> None:
        arrived = shadows[0]
        if 1 in shadows and self.sites[1] in self.sites[0].kin:
            arrived = copies.snapshot(arrived, stream)
            _clear(shadows[0], stream)
            return add_into(shadows[1], arrived, stream)
        if 1 in shadows:
            add_into(shadows[1], arrived, stream)
        if plan:
            _clear(arrived, stream)


class Upload(Copy):
    def plan(self, active: Indices, spent: Indices) -> Any:
        if 1 not in active and not self.is_initial:
            raise self.refusal(
                "this overwrites, from the host, an array that depends on a source",
                "if the new contents are constants, write them inside `with ptxjit.no_gradient():`",
            )
        return super().plan(active, spent)


class Download(Copy):
    """It follows an `Escape`, and is there in case its destination is the output."""


class Escape(Entry):
    """Floats go where the tape cannot follow them."""

    read = _FIRST


class Opaque(Entry):
    """An operation with no derivative, which may read any of its arrays."""

    def __init__(self, sites: dict[int, Site], written: Indices, reason: str) -> None:
        super().__init__(sites)
        self.read, self.written, self._reason = frozenset(sites), written, reason
        real = [at for at, site in sites.items() if site.is_real]
        self.flows = frozenset((r, w) for r in real for w in real if w in written)

    def plan(self, active: Indices, spent: Indices) -> Any:
        raise self.refusal(self._reason, "if its results are constants, use `ptxjit.no_gradient()`")


class Launch(Entry):
    takes_every_array = True

    def __init__(self, call: Call, sites: dict[int, Site], line: Line | None = None) -> None:
        super().__init__(sites, line)
        self._form = form = call.form
        self._shape, self.values = call.shape, list(call.values)
        for at in sites:
            self.values[at] = None  # Only the arrays that are needed are kept.
        self.read, self.written, self.flows = form.read, form.written, backward.all_flows_of(form)
        if len({each for each in sites.values() if not each.is_tangled}) < len(sites):
            self.overlapping = self._overlaps()
            if any(at in self.written for pair in self.overlapping for at in pair):
                self.flows |= backward.every_flow(form)
        if form.real & form.written:
            self.before, self.after = backward.needs_of(form, self.overlapping, call.shape)

    def again(self, args: Sequence[Any], line: Line) -> Launch:
        """The entry for `args`, which are this one's own but for the values of their numbers."""
        entry = object.__new__(Launch)
        entry.__dict__ = {**self.__dict__, "model": self, "line": line, "saved": {}}
        if len(args) > len(self.sites):
            entry.values = [None if at in self.sites else each for at, each in enumerate(args)]
        return entry

    @property
    def is_repeatable(self) -> bool:  # type: ignore[override]
        return self._form.is_repeatable

    def _overlaps(self) -> Pairs:
        sites, written = self.sites, self.written
        pairs = {(at, at) for at, site in sites.items() if site.overlaps_itself}
        for one, site in sites.items():
            for other in (at for at in sites if at > one and site.start < site.end):
                is_written = one in written or other in written
                shares_floats = sites[other] in site.kin and site.is_real and sites[other].is_real
                if shares_floats or (is_written and sites[other] in site.overlapping):
                    pairs.add((one, other))
        return frozenset(pairs)

    def plan(self, active: Indices, spent: Indices) -> backward.Plan:
        try:
            return backward.plan_for(self._form, active, self.overlapping, self._shape, spent)
        except GradientError as error:
            launch = span_of(self.line)
            error.at = launch if error.at is None else _called_from(error.at, launch)
            raise

    def changed(self, plan: backward.Plan, active: Indices) -> Indices:
        return plan.changed

    def kernels(self, plan: backward.Plan) -> list[Kernel]:
        return plan.kernels(self.sites, self._shape)

    def saver(self, saved: tuple[int, ...], stream: Stream) -> Launcher | None:
        """What launches it again and also copies these arrays to more arguments, if that can be."""
        form, shape, sites = self._form, self._shape, self.sites
        arrays = tuple([(at, sites[at].shape) for at in saved])
        kernel = None if self.overlapping else savers.saving_kernel(form, shape, arrays)
        return kernel[shape.grid, shape.block, stream, shape.shared_bytes] if kernel else None

    @property
    def threads(self) -> tuple[int, ...]:
        return backward.threads_along(self._shape)

    def margins(self, footprint: Footprint, at: int) -> Margins | None:
        """Those of the box that it wrote in one of its arrays."""
        numbers = tuple(map(self._integer_at, footprint.arguments))
        return margins_of(footprint, self.sites[at].shape, self.threads, numbers)

    def _integer_at(self, position: int) -> int | None:
        """The leaf of its arguments at `position`, if that is an extent or a plain integer."""
        at = bisect.bisect(self._form.positions, position) - 1
        type, leaf = self._form.parameters[at].type, position - self._form.positions[at]
        if isinstance(type, Array):
            return self.sites[at].shape[leaf - 1] if 1 <= leaf <= type.ndim else None
        value = self.values[at]
        if isinstance(type, Number) and type.is_integer and isinstance(value, int | np.integer):
            return int(value) if type.min <= int(value) <= type.max else None
        return None

    def forward(self, arrays: Arrays, stream: Stream) -> None:
        shape = self._shape
        kernel = backward.forward_kernel(self._form)
        kernel[shape.grid, shape.block, stream, shape.shared_bytes](*self._with(arrays))

    def backward(self, plan: Any, arrays: Arrays, shadows: Shadows, stream: Stream) -> None:
        plan.run(self._with(arrays), shadows, self._shape, stream, self.sites)

    def _with(self, arrays: Arrays) -> list[Any]:
        values = self.values.copy()
        for at, array in arrays.items():
            values[at] = array
        return values


def _called_from(span: Span, outermost: Span) -> Span:
    caller = outermost if span.caller is None else _called_from(span.caller, outermost)
    return span._replace(caller=caller)


class Total(Entry):
    """The first array is new. It has the `sum`, `min` or `max` of the second, with axes of one."""

    written, read, flows = _FIRST, _SECOND, _SECOND_TO_FIRST

    def __init__(self, name: str, result: Site, operand: Site) -> None:
        super().__init__({0: result, 1: operand})
        self._is_sum = name == "sum"
        self.before, self.after = (NONE, NONE) if self._is_sum else (_SECOND, _FIRST)

    def backward(self, plan: Any, arrays: Arrays, shadows: Shadows, stream: Stream) -> None:
        share = shadows[0]
        if not self._is_sum:  # Equal extremes share it evenly, as in PyTorch.
            result, operand = arrays[0], arrays[1]
            is_chosen = (operand == result) | (operand != operand)
            axes = tuple(at for at, extent in enumerate(result.shape) if extent == 1)
            share = is_chosen * (share / is_chosen.sum(axes, keepdims=True).astype(share.dtype))
        add_into(shadows[1], share, stream)


class Product(Entry):
    """The first array is new, and has the dot product of the other two."""

    written = _FIRST
    read = before = frozenset([1, 2])

    def __init__(self, result: Site, left: Site, right: Site) -> None:
        super().__init__({0: result, 1: left, 2: right})
        self.flows = frozenset((at, 0) for at in self.read if self.sites[at].is_real)

    def backward(self, plan: Any, arrays: Arrays, shadows: Shadows, stream: Stream) -> None:
        for at, other in (1, 2), (2, 1):
            if at in shadows:
                add_into(shadows[at], arrays[other] * shadows[0], stream)
