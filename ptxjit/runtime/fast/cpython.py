"""Makes functions and classes of CPython's C API, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_ssize_t, c_uint, c_void_p, py_object
from typing import Any

_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_HAVE_VECTORCALL = 1 << 11
_TP_CALL, _TP_MEMBERS = 50, 72
_SSIZE_MEMBER, _READ_ONLY = 19, 1


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Method = _structure(name=c_char_p, function=c_void_p, flags=c_int, doc=c_char_p)
_Member = _structure(name=c_char_p, type=c_int, offset=c_ssize_t, flags=c_int, doc=c_char_p)
_Slot = _structure(slot=c_int, function=c_void_p)
_Spec = _structure(name=c_char_p, size=c_int, item_size=c_int, flags=c_uint, slots=c_void_p)


def kept_for_ever(value: Any) -> int:
    """Its address. Finalizers may launch while the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(py_object(value))
    return id(value)


def address_in_api(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], c_void_p).value or 0


def words_of(value: object) -> Any:
    """What follows its header, which can be written."""
    count = (type(value).__basicsize__ - object.__basicsize__) // 8
    return (ctypes.c_uint64 * count).from_address(id(value) + object.__basicsize__)


def slot_offset(cls: type, name: str) -> int:
    """Where an instance keeps one of its `__slots__`."""
    probe: object = object.__new__(cls)
    setattr(probe, name, marker := object())
    return object.__basicsize__ + 8 * list(words_of(probe)).index(id(marker))


def builtin(name: str, doc: str | None, address: int, owner: object) -> Callable[..., Any]:
    """The function at `address`, which is given `owner` and then arguments as a vectorcall's."""
    definition = _Method(name.encode(), address, _METH_FASTCALL_WITH_KEYWORDS, doc and doc.encode())
    kept_for_ever(definition)
    make = _api("PyCFunction_NewEx", c_void_p, py_object, c_void_p)
    function: Callable[..., Any] = make(ctypes.addressof(definition), owner, None)
    function.__module__ = type(owner).__module__
    return function


def as_method(function: Callable[..., Any]) -> Any:
    return _api("PyInstanceMethod_New", py_object)(function)


def vectorcall_subclass(base: type, size: int, offset: int) -> Any:
    """One whose instances are called at the address that they hold at `offset`.

    Calling through a class's `__call__` would make a tuple and a bound method each time.
    """
    members = (_Member * 2)((b"__vectorcalloffset__", _SSIZE_MEMBER, offset, _READ_ONLY))
    call = address_in_api("PyVectorcall_Call")
    slots = (_Slot * 3)((_TP_CALL, call), (_TP_MEMBERS, ctypes.addressof(members)))
    name = f"{base.__module__}.{base.__name__}".encode()
    spec = _Spec(name, size, 0, _HAVE_VECTORCALL, ctypes.addressof(slots))
    kept_for_ever((members, slots, spec))
    made = _api("PyType_FromSpecWithBases", c_void_p, py_object)(ctypes.addressof(spec), (base,))
    made.__doc__ = base.__doc__
    return made


def _api(name: str, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(py_object, *parameters)((name, ctypes.pythonapi))
