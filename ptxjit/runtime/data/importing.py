"""Reads the arrays of other libraries, on a device or on the host.

PyTorch and CuPy are asked directly, since their protocols leave out what we need: which stream is
current, bfloat16, tensors that require a gradient. Neither library is ever imported here.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxjit import types
from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.runtime import backend
from ptxjit.runtime.data import dlpack, host_arrays
from ptxjit.runtime.data.views import View
from ptxjit.runtime.devices.interface import LEGACY_STREAM, Device
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.layouts import Shape
from ptxjit.runtime.queueing.streams import Stream, wrap_stream
from ptxjit.types import Element

_ON_HOST = dlpack.CPU, dlpack.CUDA_HOST
_ON_GPU = dlpack.CUDA, dlpack.CUDA_MANAGED
_IMMUTABLE = " (a JAX array never changes: write to a device array, and `jnp.from_dlpack` that)"
_LAZY = " (it is a lazily conjugated or negated tensor: use `.resolve_conj().resolve_neg()`)"


class Foreign(NamedTuple):
    """Memory that stays valid while `owner` lives."""

    device: Device
    owner: object
    address: int
    element: Element
    shape: Shape
    strides: Shape
    writable: bool = True
    why_read_only: str = ""
    follows: Callable[[], Stream] | None = None  # Gives the stream that the owner's work is on.


def device_array(value: Any) -> Foreign | None:
    """What `value` is, if it is an array on a device."""
    if isinstance(value, np.ndarray | np.generic | type):
        return None
    if _is_a(value, "torch", "Tensor"):
        return None if value.is_cpu else _read_tensor(value, _gpu_of_tensor(value))
    if _is_a(value, "cupy", "ndarray"):
        return _read_cupy(value)
    kind, ordinal = _dlpack_place(value)
    if kind in _ON_HOST:
        return None
    if kind in _ON_GPU:
        device = _gpu(ordinal)
        default = wrap_stream(device, 0)
        try:
            found = _read_dlpack(value, device, LEGACY_STREAM)
            return found._replace(follows=lambda: default)
        except ArgumentError:  # The interface can also describe records and times.
            if not hasattr(value, "__cuda_array_interface__"):
                raise
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else read_interface(interface, value)


def host_array(value: Any) -> NDArray[Any] | None:
    """`value` as a NumPy array over the same memory, or None if it is not an array on the host."""
    if isinstance(value, np.ndarray | np.generic):
        return host_arrays.plain_array(value)
    if isinstance(value, type):
        return None
    try:
        found = host_memory(value)
    except (TypeError, ValueError, RuntimeError):
        # DLPack has no bits, times, text or records, but NumPy may be able to convert them.
        if _is_a(value, "torch", "Tensor") or _is_a(value, "jax", "Array"):
            raise
        if _dlpack_place(value)[0] not in _ON_HOST or not _converts_to_numpy(value):
            raise
        return host_arrays.plain_array(value)
    if found is not None:
        _, owner, address, element, shape, strides, writable, *_ = found
        return host_arrays.array_at(address, element.dtype, shape, strides, owner, writable)
    if _dlpack_place(value)[0] or hasattr(value, "__cuda_array_interface__"):
        return None
    return host_arrays.plain_array(value)


def _converts_to_numpy(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def host_memory(value: Any) -> Foreign | None:
    """What `value` is, if it is a tensor or a DLPack array on the host."""
    if _is_a(value, "torch", "Tensor"):
        return _read_tensor(value, backend.get_current_device()) if value.is_cpu else None
    if _dlpack_place(value)[0] not in _ON_HOST or isinstance(value, View):
        return None
    return _read_dlpack(value, backend.get_current_device(), None)


def why_read_only(value: Any) -> str:
    """What to add to the message that a host array is read-only."""
    if _is_a(value, "torch", "Tensor"):
        return _LAZY
    return _IMMUTABLE if _is_a(value, "jax", "Array") else ""


def has_current_stream(value: Any) -> bool:
    return _is_a(value, "torch", "Tensor") or _is_a(value, "cupy", "ndarray")


def _is_a(value: Any, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


def _gpu(ordinal: int) -> Device:
    if backend.backend_name() != "cuda":
        raise _needs_a_gpu()
    return backend.gpus[ordinal]


def _needs_a_gpu() -> ArgumentError:
    return ArgumentError(
        "this array is on a GPU, but kernels are running on the CPU back end; copy it to the host"
    )


def _gpu_of_tensor(tensor: Any) -> Device:
    if not tensor.is_cuda:
        raise ArgumentError(f"kernels cannot use a tensor on the device {tensor.device}")
    return _gpu(tensor.get_device())


def _read_tensor(tensor: Any, device: Device) -> Foreign:
    if observers and (observer := current_observer()):
        return observer.see("tensor", _read_tensor, tensor, device)
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ArgumentError("kernels cannot use a sparse or nested tensor; make it dense")
    element = types.NUMBERS.get(str(tensor.dtype).removeprefix("torch."))
    if element is None:
        raise ArgumentError(f"kernels have no type for {tensor.dtype}")
    # Detached, it keeps no autograd graph alive, and stays as it is if `tensor` is reassigned.
    tensor = tensor.detach()
    lazy = tensor.is_conj() or tensor.is_neg()
    if lazy:  # Its memory does not hold its values.
        tensor = tensor.resolve_conj().resolve_neg()
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise ArgumentError(
            "this tensor has no memory, as happens under `torch.export`, `vmap` and `torch.func`; "
            "launch from a `ptxjit.torch_op`"
        )
    strides = tuple(step * element.itemsize for step in tensor.stride())

    def current() -> Stream:
        return wrap_stream(device, torch.cuda.current_stream(device.id).cuda_stream)

    return Foreign(
        *(device, tensor, address, element, tuple(tensor.shape), strides),
        writable=not lazy,
        why_read_only=_LAZY if lazy else "",
        follows=current if tensor.is_cuda else None,
    )


def _read_cupy(array: Any) -> Foreign:
    cupy, device = sys.modules["cupy"], _gpu(array.device.id)

    def current() -> Stream:
        return wrap_stream(device, cupy.cuda.get_current_stream(device.id).ptr)

    element = _native_element(array.dtype)
    return Foreign(
        device, array, array.data.ptr, element, array.shape, array.strides, follows=current
    )


def _dlpack_place(value: Any) -> tuple[int, int]:
    """The type and the number of its device, or zeros for what does not speak DLPack."""
    if _is_a(value, "jax.core", "Tracer"):
        raise ArgumentError(
            "a traced JAX array has no memory; launch with `ptxjit.jax_call`, "
            "or outside `jax.jit` and `grad`"
        )
    if _is_a(value, "jax", "Array") and value.is_deleted():
        raise ArgumentError("this JAX array has been deleted or donated")
    if not hasattr(value, "__dlpack_device__"):
        return 0, 0
    try:
        kind, ordinal = value.__dlpack_device__()
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        if _converts_to_numpy(value) and not _is_a(value, "jax", "Array"):
            return 0, 0  # As an Arrow array of booleans, which refuses even to say where it is.
        raise ArgumentError(f"this array cannot be shared: {error}") from None
    return int(kind), int(ordinal)


def _read_dlpack(value: Any, device: Device, stream: int | None) -> Foreign:
    try:
        try:
            capsule = value.__dlpack__(stream=stream, max_version=dlpack.VERSION)
        except TypeError:  # It predates versions.
            capsule = value.__dlpack__(stream=stream)
    except BufferError as error:
        raise ArgumentError(f"this array cannot be shared: {error}") from None
    tensor, writable = dlpack.opened(capsule)
    element, shape = tensor.element, tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(step * element.itemsize for step in tensor.strides[: tensor.ndim])
    else:
        strides = layouts.contiguous_strides(shape, element.itemsize, "C")
    immutable = _is_a(value, "jax", "Array")  # Its capsule does not say so.
    return Foreign(
        *(device, capsule, tensor.data + tensor.byte_offset, element, shape, strides),
        writable=writable and not immutable,
        why_read_only=_IMMUTABLE if immutable else "",
    )


def read_interface(interface: Mapping[str, Any], owner: object) -> Foreign:
    """What a `__cuda_array_interface__` describes."""
    try:
        address, read_only = interface["data"]
        [address] = layouts.integers(address or 0, "an address")
        shape, dtype = layouts.as_shape(interface["shape"]), _interface_dtype(interface)
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(f"this is not a valid CUDA array interface: {error!r}") from None
    if interface.get("mask") is not None:
        raise ArgumentError("kernels cannot use a masked array; pass its data and its mask apart")
    element, strides = _native_element(dtype), interface.get("strides")
    if strides is None:
        strides = layouts.contiguous_strides(shape, element.itemsize, "C")
    strides = layouts.integers(strides, "a list of strides")
    if len(strides) != len(shape):
        raise InvalidValueError(f"the shape {shape} does not match the strides {strides}")
    device = backend.get_current_device() if 0 in shape else _device_holding(address)
    found = Foreign(device, owner, address, element, shape, strides, not read_only)
    if interface.get("stream") is None:
        return found
    stream = wrap_stream(device, *layouts.integers([interface["stream"]], "a stream's handle"))
    return found._replace(follows=lambda: stream)


def _interface_dtype(interface: Mapping[str, Any]) -> np.dtype[Any]:
    fields = interface.get("descr") or []
    if any(name for name, *_ in fields):
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(fields)
        return dtype
    # Plain bytes would begin with "|". These are how ml_dtypes and PyTorch write their floats.
    match interface["typestr"]:
        case "<V2":
            return types.bfloat16.dtype
        case "<f1":
            return types.float8_e5m2.dtype
        case "<V1":
            raise ArgumentError(
                "the CUDA array interface does not say which 8-bit type this array holds; "
                "pass it by DLPack, or as uint8 and take a `.view()`"
            )
    return np.dtype(str(interface["typestr"]))


def _native_element(dtype: np.dtype[Any]) -> Element:
    if not dtype.isnative:
        raise ArgumentError(f"kernels cannot use device memory in another byte order, as {dtype}")
    return types.from_dtype(dtype)


def _device_holding(address: int) -> Device:
    current = backend.get_current_device()
    if current.target.name == "cpu" and address and not _host_can_read(address):
        raise _needs_a_gpu()
    ordinal = current.owner_of(address) if address else None
    if ordinal is None:
        raise InvalidValueError(f"the array's address, {address:#x}, is not in memory of CUDA's")
    return backend.gpus[ordinal]


def _host_can_read(address: int) -> bool:
    """The system reports a bad address, where reading it ourselves would crash."""
    ends = os.pipe()
    try:
        return os.write(ends[1], (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        for end in ends:
            os.close(end)
