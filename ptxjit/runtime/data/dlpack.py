"""The C structures in a DLPack capsule (https://dmlc.github.io/dlpack/latest/c_api.html)."""

from __future__ import annotations

import ctypes
from typing import Any

from ptxjit import types
from ptxjit.errors import ArgumentError, PtxjitError
from ptxjit.types import Number

VERSION = 1, 0
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
NO_ORDERING = -1

_READ_ONLY, _IS_COPIED = 1, 2
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_OWN_CODES = {types.bfloat16: 4, types.float8_e4m3fn: 10, types.float8_e5m2: 12}

# The type code and the bits of each element type that DLPack can name.
CODES = {
    number: (_OWN_CODES.get(number, _KIND_CODES[number.kind]), max(number.bits, 8))
    for number in types.NUMBERS.values()
    if not number.weak
}
_NUMBERS = {code: number for number, code in CODES.items()}


class ExchangeError(PtxjitError, BufferError):
    """An array cannot be handed over through DLPack as asked."""


class Tensor(ctypes.Structure):
    """`DLTensor`, with its device and its data type written out. Strides are in elements."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def element(self) -> Number:
        if self.lanes != 1 or (self.code, self.bits) not in _NUMBERS:
            raise ArgumentError(
                f"kernels have no type for DLPack's type {self.code} "
                f"of {self.lanes} x {self.bits} bits"
            )
        return _NUMBERS[self.code, self.bits]


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own, since those on `ctypes.pythonapi` are shared with every other library.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor in `capsule`, valid while that lives, and whether it may be written.

    The capsule is not marked as consumed, so its own destructor still releases the memory.
    """
    if _is_named(capsule, b"dltensor"):
        return Tensor.from_address(_pointer_in(capsule, b"dltensor")), True
    if not _is_named(capsule, b"dltensor_versioned"):
        raise ExchangeError(f"`__dlpack__` gave {capsule!r}, which is not an unused DLPack capsule")
    managed = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if managed.major != VERSION[0]:
        raise ExchangeError(f"DLPack {managed.major}.{managed.minor} is not supported")
    return managed.tensor, not managed.flags & _READ_ONLY


def mark_copied(capsule: Any) -> None:
    """Tell the consumer that the memory is its own. A capsule with no version cannot say so."""
    if _is_named(capsule, b"dltensor_versioned"):
        _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned")).flags |= _IS_COPIED
