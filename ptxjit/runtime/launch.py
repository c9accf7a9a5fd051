"""One launch, from checked arguments to results. Every refusal comes before anything moves."""

from __future__ import annotations

from ptxjit.errors import InvalidValueError, LaunchError
from ptxjit.frontend.facts import Launch
from ptxjit.runtime import layouts
from ptxjit.runtime.arguments import Arguments
from ptxjit.runtime.device import Device
from ptxjit.runtime.launch_shape import LaunchShape
from ptxjit.runtime.specialisation import Launched, Specialisation
from ptxjit.runtime.streams import Stream
from ptxjit.runtime.transfers import HostArray


def launch(
    kernel: Specialisation, shape: LaunchShape, stream: Stream, arguments: Arguments
) -> Launched:
    _check_shape(kernel, shape, stream.device)
    _mark_written(kernel, arguments)
    arguments.transfers.upload(stream)
    known = _describe(kernel, shape, arguments)
    variant = kernel.variant(stream.device, known)
    words = known.words
    if variant.compiled.coarsening != (1, 1, 1):
        words = [*words, *shape.grid]
        shape = shape.coarsened(variant.compiled.coarsening)
    mailbox = stream.mailbox_address() if variant.compiled.effects.reports else 0
    variant.program.launch(shape, words, stream.handle, mailbox, variant.token)
    if arguments.host_arrays or kernel.options.debug:
        stream.synchronize()  # Raises before a kernel that failed can change the host's arrays.
        arguments.transfers.download(stream)
    return Launched(kernel, variant, stream.device, known)


def _describe(kernel: Specialisation, shape: LaunchShape, arguments: Arguments) -> Launch:
    spans = {
        position: layouts.byte_span(
            array.address, array.shape, array.strides, array.element.itemsize
        )
        for position, _, array in arguments.arrays(kernel.parameters)
    }
    written = [position for position in kernel.effects.written if position in spans]
    return Launch(arguments.words(kernel.parameters), shape.grid, shape.block, spans, written)


def _check_shape(kernel: Specialisation, shape: LaunchShape, device: Device) -> None:
    shared_bytes = kernel.effects.static_shared_bytes + shape.shared_bytes
    if shared_bytes > device.max_shared_bytes:
        raise LaunchError(
            f"this launch needs {shared_bytes} bytes of shared memory for each block, "
            f"but {device.name} has {device.max_shared_bytes}"
        )
    if kernel.options.launch_bounds and shape.threads > kernel.options.launch_bounds[0]:
        raise LaunchError(
            f"a block of {shape.threads} threads is over the kernel's "
            f"`launch_bounds` of {kernel.options.launch_bounds[0]}"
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
