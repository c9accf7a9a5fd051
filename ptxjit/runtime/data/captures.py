"""The memory that a kernel has besides its arguments: captured arrays, and the device's heap."""

from __future__ import annotations

import inspect
import operator
import weakref
from typing import Any

import numpy as np

from ptxjit.analysis.effects import pointer_roots
from ptxjit.errors import ArgumentError, InvalidValueError, OutOfMemoryError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of, constant_rule
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, static
from ptxjit.intrinsics.memory.const import BANK_BYTES
from ptxjit.intrinsics.memory.heap import MALLOC
from ptxjit.intrinsics.memory.tables import CAPTURED, TABLE, Resident, Table, table_array
from ptxjit.ir.nodes import Function, Node, const
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.data.pinned import MappedArray, device_view
from ptxjit.runtime.data.versions import has_version
from ptxjit.runtime.data.wrapping import as_cuda_array, is_cuda_array
from ptxjit.runtime.devices.interface import Device
from ptxjit.types import Pointer, Space, int64

_bound: weakref.WeakKeyDictionary[Function, dict[Device, Function | None]]
_bound = weakref.WeakKeyDictionary()
_uploads: weakref.WeakValueDictionary[tuple[Table, Device], Resident]
_uploads = weakref.WeakValueDictionary()
_heap_sizes: dict[Device, int] = {}
_heaps_in_use: set[Device] = set()


@constant_of(DeviceArray)
def _device_array(emit: Emitter, array: DeviceArray) -> Value:
    if not emit.options.sanitize:
        array.device.note_exported(array.address)
    resident = Resident(array, array.address, array.device, array.writable)
    pointer = emit.op(CAPTURED, Pointer(Space.GLOBAL), attr=resident)
    extents, strides = ([const(int64, n) for n in each] for each in (array.shape, array.strides))
    return arrays.array_value(array.element, array.layout, pointer, extents, strides)


_ordinary_object = constant_rule(object) or (lambda emit, value: static(value))


@constant_of(object)
def _(emit: Emitter, value: object) -> Value:
    """Another library's device array."""
    # Looked for without running the user's `__getattr__`.
    interface = inspect.getattr_static(value, "__cuda_array_interface__", None)
    if interface is None or not is_cuda_array(value):
        return _ordinary_object(emit, value)
    return _device_array(emit, as_cuda_array(value))


@constant_of(MappedArray)
def _(emit: Emitter, value: MappedArray) -> Value:
    mapped = device_view(value)
    return table_array(emit, value) if mapped is None else _device_array(emit, mapped)


def written_tensors(typed: Function) -> list[object]:
    """The tensors that it captures and may write."""
    owners = {node: node.attr.owner.memory.owner for node in typed.nodes() if node.op is CAPTURED}
    if not any(map(has_version, owners.values())):
        return []
    roots = pointer_roots(typed)
    writes = (node for node in typed.nodes() if node.op.writes)
    written = {root for node in writes for arg in node.args for root in roots.get(arg, ())}
    return [owner for node, owner in owners.items() if node in written and has_version(owner)]


def bound_to(typed: Function, device: Device) -> Function:
    """`typed` as `device` is to run it, which for most kernels is `typed` itself."""
    known = _bound.setdefault(typed, {})
    if device not in known:
        changes = [_attr_on(device, node) for node in typed.nodes()]
        bound = None
        if any(changes):
            bound = typed.copy()
            for node, attr in zip(bound.nodes(), changes, strict=True):
                node.attr = attr or node.attr
        known[device] = bound
    return known[device] or typed


def _attr_on(device: Device, node: Node) -> Any:
    if node.op is CAPTURED and node.attr.device is not device:
        place = "" if node.span is None else f"\n{node.span.render()}"
        raise InvalidValueError(
            f"the kernel captures an array on device {node.attr.device.id}, "
            f"so it cannot run on device {device.id}{place}"
        )
    if node.op is TABLE and len(node.attr.data) > BANK_BYTES:
        return _uploaded(node.attr, device)  # As text in the PTX, it would take long to compile.
    if node.op is MALLOC:
        _heaps_in_use.add(device)
        if device in _heap_sizes:
            return node.attr._replace(capacity=_heap_sizes[device])
    return None


def _uploaded(table: Table, device: Device) -> Resident:
    resident = _uploads.get((table, device))
    if resident is None:
        resident = Resident(None, device.allocate(len(table.data)), device, writable=False)
        weakref.finalize(resident, device.free, resident.address).atexit = False
        stream = device.create_stream(blocking=False)  # The user's may be under capture.
        try:
            source = np.frombuffer(table.data, np.uint8).ctypes.data
            device.copy(resident.address, source, len(table.data), stream)
            device.wait(stream)
        finally:
            device.destroy_stream(stream)
        _uploads[table, device] = resident
    return resident


def set_heap_size(nbytes: int) -> None:
    """Set the size of the current device's heap for `malloc`, which is 8 MB to begin with.

    It is fixed once a kernel that calls `malloc` has been launched.
    """
    try:
        nbytes = operator.index(nbytes)
    except TypeError:
        raise ArgumentError(f"a heap's size is a number of bytes, not {nbytes!r}") from None
    if nbytes <= 0:
        raise InvalidValueError(f"a heap's size must be positive, but this is {nbytes}")
    device = get_current_device()
    if nbytes > (total := device.memory_info().total):
        raise OutOfMemoryError(f"{device.name} has {total} bytes, too few for a heap of {nbytes}")
    if _heap_sizes.get(device) == nbytes:
        return
    if device in _heaps_in_use:
        raise InvalidValueError(
            "the heap's size is fixed once a kernel that calls `malloc` has been launched"
        )
    if device.target.name == "cuda":
        _set_gpu_heap_size(device, nbytes)
    _heap_sizes[device] = nbytes


def _set_gpu_heap_size(device: Any, nbytes: int) -> None:
    from ptxjit.runtime.cuda.driver import api  # The CPU back end must not need the bindings.

    device.primary.call(api.cuCtxSetLimit, api.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, nbytes)
