"""The plain path: uploads a launch's arguments, queues a variant, and fetches the results.

Every refusal comes before anything moves. `named` is the stream that the user gave, if any.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxjit.errors import LaunchError
from ptxjit.ir.facts import LaunchValues
from ptxjit.runtime.data import versions
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.programs import Variant
from ptxjit.runtime.dispatch.specialisation import LaunchRecord, Specialisation
from ptxjit.runtime.passing.arguments import Arguments
from ptxjit.runtime.queueing.failures import borrow_mailbox
from ptxjit.runtime.queueing.ordering import names_a_stream
from ptxjit.runtime.queueing.streams import Stream

if TYPE_CHECKING:
    from ptxjit.runtime.queueing.futures import Future


def launch(
    kernel: Specialisation, shape: LaunchShape, named: Stream | None, arguments: Arguments
) -> LaunchRecord:
    stream = arguments.stream_for(named)
    if kernel.options.debug:
        stream.refuse_capture("a launch with `debug=True`, which waits,")
    variant, known = _prepare(kernel, shape, stream, arguments)
    reports = variant.compiled.effects.reports
    waits = kernel.options.debug or (
        kernel.options.sanitize and not (names_a_stream(named) or stream.capturing)
    )
    # Other threads wait for this stream too, and must not take the failure of a launch that waits.
    own = borrow_mailbox(stream.device) if reports and (waits or arguments.waits) else None
    mailbox = own.address if own else stream.mailbox_address() if reports else 0
    try:
        _queue(variant, known, shape, stream, mailbox)
        arguments.finish(waits, own)
    except (KeyboardInterrupt, SystemExit):
        arguments.abandon()
        if waits or arguments.waits:
            stream.device.wait(stream.handle)  # On the CPU, this stops the kernel.
        raise
    return LaunchRecord(kernel, variant, stream.device, known, shape, arguments.transfers_made)


def spawn(
    kernel: Specialisation, shape: LaunchShape, named: Stream | None, arguments: Arguments
) -> tuple[LaunchRecord, Future[None]]:
    stream = arguments.stream_for(named)
    stream.refuse_capture("a future")
    variant, known = _prepare(kernel, shape, stream, arguments)
    # With a mailbox of its own, the future holds this kernel's failure and no other's.
    mailbox = borrow_mailbox(stream.device)
    try:
        _queue(variant, known, shape, stream, mailbox.address)
        future = arguments.future(mailbox)
    except (KeyboardInterrupt, SystemExit):
        arguments.abandon()
        raise
    record = LaunchRecord(kernel, variant, stream.device, known, shape, arguments.transfers_made)
    return record, future


def launch_values(kernel: Specialisation, shape: LaunchShape, arguments: Arguments) -> LaunchValues:
    words, spans = arguments.words(kernel.parameters), arguments.spans(kernel.parameters)
    written = [position for position in kernel.effects.written if position in spans]
    return LaunchValues(words, shape.grid, shape.block, spans, written)


def _prepare(
    kernel: Specialisation, shape: LaunchShape, stream: Stream, arguments: Arguments
) -> tuple[Variant, LaunchValues]:
    _check_shape(kernel, shape, stream.device)
    arguments.upload(kernel.parameters, kernel.effects, lambda: kernel.typed, shape)
    known = launch_values(kernel, shape, arguments)
    variant = kernel.selection(stream.device).choose(known, stream)
    if shape.shared_bytes:
        _check_shape(kernel, shape, stream.device, variant)
    stream.keep(variant, arguments)
    for tensor in kernel.written_tensors:
        versions.note_write(tensor)
    return variant, known


def _queue(
    variant: Variant, known: LaunchValues, shape: LaunchShape, stream: Stream, mailbox: int
) -> None:
    words, geometry = known.words, variant.compiled.geometry
    direction = stream.device.direction
    direction[0] = sign = -direction[0] if geometry.is_reversible else 1
    if geometry.takes_grid:
        x, y, z = shape.grid
        words = [*words, x, y, sign * z % 2**64]
        shape = shape.resized(geometry)
    variant.program.launch(shape, words, stream.handle, mailbox, variant.token)


def _check_shape(
    kernel: Specialisation, shape: LaunchShape, device: Device, variant: Variant | None = None
) -> None:
    if (excess := shape.shared_bytes - kernel.max_dynamic_shared_bytes(device, variant)) > 0:
        shared_bytes = device.max_shared_bytes + excess
        raise LaunchError(
            f"this launch needs {shared_bytes} bytes of shared memory for each block, "
            f"but {device.name} has {device.max_shared_bytes}"
        )
    if shape.threads > kernel.max_threads:
        raise LaunchError(
            f"a block of {shape.threads} threads is over the kernel's "
            f"`launch_bounds` of {kernel.max_threads}"
        )
