"""Builds the stub, and puts it in front of the Python methods that it stands for."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, cast

import numpy as np

from ptxjit import store
from ptxjit.compiler import compile_function, type_function
from ptxjit.errors import PtxjitError, PtxjitWarning
from ptxjit.frontend.ir.ops import Level
from ptxjit.frontend.snapshot import Snapshot
from ptxjit.lowering.cpu import CpuTarget
from ptxjit.options import Options, environment_flag
from ptxjit.runtime.cache.code import host_processor
from ptxjit.runtime.cpu.loader import Library
from ptxjit.runtime.device import local
from ptxjit.runtime.fast import stub
from ptxjit.runtime.fast.tables import Env, Tables, packed, row
from ptxjit.runtime.streams import Stream
from ptxjit.types import Signature, int64

_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02

_lock = threading.RLock()
_tables = Tables()
# Finalizers may launch while the interpreter exits, so what the stub points to is never freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_tables))


class Installed(NamedTuple):
    table: int  # Its `Env`.
    # As `Launcher.__call__`, but returns what became the kernel's `_last`, or None if it declines.
    attempt: Callable[..., Any]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def install(kernel_class: type, launcher_class: type, may_compile: bool) -> Installed | None:
    """None where launches must stay in Python, or if that takes a compile which is not wanted."""
    with _lock:
        if not (may_compile or _install.cache_info().currsize or _is_on_disk()):
            return None
        return _install(kernel_class, launcher_class)


@functools.cache
def _install(kernel_class: Any, launcher_class: Any) -> Installed | None:
    knows_objects = sys.implementation.name == "cpython" and sys.byteorder == "little"
    if not knows_objects or "t" in sys.abiflags:  # It relies on the GIL.
        return None
    if not environment_flag("PTXJIT_FAST_LAUNCH", True):
        return None
    assert sorted(launcher_class.__slots__) == ["_configuration", "_kernel"]
    try:
        subscript, call = address_of(stub.subscript), address_of(stub.call)
        shared = _shared_words(launcher_class)
    except (PtxjitError, RuntimeError, AttributeError) as error:
        message = f"launches will be slower, since their native code cannot be loaded: {error}"
        warnings.warn(message, PtxjitWarning, stacklevel=2)
        return None

    def table(plain: Callable[..., Any], gives_choice: bool = False) -> bytes:
        return packed(row(Env, **shared, PLAIN=_tables.id(plain), GIVES_CHOICE=gives_choice))

    as_method = _api("PyInstanceMethod_New", ctypes.py_object)
    for owner, name, address in (
        (kernel_class, "__getitem__", subscript),
        (launcher_class, "__call__", call),
    ):
        plain = getattr(owner, name)
        setattr(owner, name, as_method(_builtin(name, plain.__doc__, address, table(plain))))
    declining = table(lambda *args: None, gives_choice=True)
    return Installed(_tables.id(declining), _builtin("attempt", None, call, declining))


@functools.cache
def _is_on_disk() -> bool:
    return store.read(_key(stub.call)) is not None


def _key(function: Callable[..., Any]) -> str:
    return f"launch stub {function.__name__} {host_processor()}"


@functools.cache
def address_of(function: Callable[..., Any]) -> int:
    """Compile one of the stub's functions, or find it in the disk cache."""
    key = _key(function)
    code = store.read(key)
    if code is None:
        # Its time goes in the calls that it makes, so optimising would only delay it.
        options = Options(weak_floats=True, sanitize=False, opt=False)
        signature = Signature(int64, (int64,) * function.__code__.co_argcount)
        typed = type_function(cast(FunctionType, function), signature, options, Snapshot(), False)
        code = compile_function(typed, CpuTarget(), options, Level.NONE).code
        store.write(key, code)
    library = Library(code, ["run"])
    _tables.id(library)
    return library.address("run")


def _shared_words(launcher_class: type) -> dict[str, int]:
    objects = {
        "NONE": None,
        "TRUE": True,
        "ZERO": 0,
        "INT": int,
        "NUMPY_INT": np.int64,
        "TUPLE": tuple,
        "EXCEPTION": Exception,
        "STREAM": Stream,
        "LAUNCHER": launcher_class,
        "THREAD_LOCAL": local,
        "MAILBOX_OF": Stream.mailbox_address,
        "REBOUND": Snapshot.rebound,
        **{name: sys.intern(name) for name in Env.__members__ if name.islower()},
    }
    functions = {name: ctypes.pythonapi[name] for name in Env.__members__ if name.startswith("Py")}
    return {
        **{name: _tables.id(value) for name, value in objects.items()},
        **{name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in functions.items()},
    }


def _builtin(name: str, doc: str | None, address: int, table: bytes) -> Callable[..., Any]:
    """A function of the C API, which is given `table` as its `self`."""
    definition = _MethodDefinition(
        name.encode(), address, _METH_FASTCALL_WITH_KEYWORDS, doc and doc.encode()
    )
    _tables.id(definition)
    make = _api("PyCFunction_NewEx", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return cast(Callable[..., Any], make(ctypes.addressof(definition), table, None))


def _api(name: str, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)((name, ctypes.pythonapi))
