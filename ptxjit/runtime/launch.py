"""One launch, from checked arguments to results. Every refusal comes before anything moves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxjit.errors import InvalidValueError, LaunchError
from ptxjit.frontend.facts import Launch
from ptxjit.runtime.arguments import Arguments
from ptxjit.runtime.device import Device
from ptxjit.runtime.launch_shape import LaunchShape
from ptxjit.runtime.specialisation import Launched, Specialisation
from ptxjit.runtime.streams import Stream
from ptxjit.runtime.transfers import HostArray

if TYPE_CHECKING:
    from ptxjit.runtime.futures import Future


def launch(
    kernel: Specialisation, shape: LaunchShape, stream: Stream, arguments: Arguments
) -> Launched:
    if kernel.options.debug:
        stream.refuse_capture("a launch with `debug=True`, which waits,")
    launched = _prepare(kernel, shape, stream, arguments)
    reports = launched.variant.compiled.effects.reports
    _queue(launched, stream, stream.mailbox_address() if reports else 0)
    if arguments.host_arrays or kernel.options.debug:
        stream.synchronize()  # Raises before a kernel that failed can change the host's arrays.
        arguments.transfers.download(stream)
    return launched


def spawn(
    kernel: Specialisation, shape: LaunchShape, stream: Stream, arguments: Arguments
) -> tuple[Launched, Future[None]]:
    stream.refuse_capture("a future")
    launched = _prepare(kernel, shape, stream, arguments)
    # With a mailbox of its own, the future holds this kernel's failure and no other's.
    mailbox = stream.borrow_mailbox()
    _queue(launched, stream, mailbox.address)
    return launched, stream.when_done(lambda: arguments.transfers.download(stream), mailbox)


def _prepare(
    kernel: Specialisation, shape: LaunchShape, stream: Stream, arguments: Arguments
) -> Launched:
    _check_shape(kernel, shape, stream.device)
    _mark_written(kernel, arguments)
    if arguments.host_arrays:
        stream.refuse_capture("a launch with NumPy arguments")
    arguments.transfers.upload(stream)
    known = _describe(kernel, shape, arguments)
    variant = kernel.variant(stream.device, known)
    stream.keep(variant, arguments)
    return Launched(kernel, variant, stream.device, known, shape)


def _queue(launched: Launched, stream: Stream, mailbox: int) -> None:
    variant, shape, words = launched.variant, launched.shape, launched.launch.words
    if variant.compiled.coarsening != (1, 1, 1):
        words = [*words, *shape.grid]
        shape = shape.coarsened(variant.compiled.coarsening)
    variant.program.launch(shape, words, stream.handle, mailbox, variant.token)


def _describe(kernel: Specialisation, shape: LaunchShape, arguments: Arguments) -> Launch:
    spans = arguments.spans(kernel.parameters)
    written = [position for position in kernel.effects.written if position in spans]
    return Launch(arguments.words(kernel.parameters), shape.grid, shape.block, spans, written)


def _check_shape(kernel: Specialisation, shape: LaunchShape, device: Device) -> None:
    if shape.shared_bytes > kernel.max_dynamic_shared_bytes(device):
        shared_bytes = kernel.effects.static_shared_bytes + shape.shared_bytes
        raise LaunchError(
            f"this launch needs {shared_bytes} bytes of shared memory for each block, "
            f"but {device.name} has {device.max_shared_bytes}"
        )
    if shape.threads > kernel.max_threads:
        raise LaunchError(
            f"a block of {shape.threads} threads is over the kernel's "
            f"`launch_bounds` of {kernel.max_threads}"
        )


def _mark_written(kernel: Specialisation, arguments: Arguments) -> None:
    written = kernel.effects.written
    for position, name, array in arguments.arrays(kernel.parameters):
        if position not in written:
            continue
        if not array.writable:
            span = written[position]
            place = "" if span is None else f"\n{span.render()}"
            raise InvalidValueError(
                f"argument `{name}` is read-only, but the kernel writes to it{place}"
            )
        if isinstance(array, HostArray):
            array.written = True
