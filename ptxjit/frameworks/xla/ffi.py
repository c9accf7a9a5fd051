"""The one handler that ptxjit registers with XLA, through ctypes, so that no C compiler is needed.

The structures are those of `xla/ffi/api/c_api.h`, as far as we read them. XLA only ever adds
fields at their ends. A call's one attribute names the Python function that is to serve it.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

import jax

from ptxjit.errors import LaunchError
from ptxjit.runtime.fast.cpython import kept_for_ever

TARGET = "ptxjit_launch"
_METADATA_EXTENSION = 1
_UNKNOWN_ERROR = 2
_API_VERSION = 0, 1


def _structure(**fields: Any) -> Any:
    members = [("struct_size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": members})


class _Extension(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p)]


class _Text(ctypes.Structure):
    _fields_ = [("start", c_void_p), ("length", c_size_t)]


_Version = _structure(major=c_int, minor=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("version", _Version), ("traits", c_uint32)]


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # Each takes a structure, and gives an error.
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    create_error=_Function,
    _before_stream=c_void_p * 3,
    get_stream=_Function,
    _before_ordinal=c_void_p * 12,
    get_ordinal=_Function,
)
_Buffer = _structure(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
_Buffers = _structure(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(
    count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text))
)
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)
_NewError = _structure(message=c_char_p, code=c_int)
_StreamQuery = _structure(context=c_void_p, answer=c_void_p)
_OrdinalQuery = _structure(context=c_void_p, answer=c_int32)


class Buffer(NamedTuple):
    """Its elements are in C order."""

    address: int
    shape: tuple[int, ...]


class Call(NamedTuple):
    """What XLA asks for. On its CPU platform, there is no `stream` or device `ordinal`."""

    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    stream: int | None = None
    ordinal: int | None = None


Server = Callable[[Call], None]

_servers: dict[bytes, Server] = {}
_serials = itertools.count()


def register(server: Server, description: str) -> str:
    """Keep `server` for good, since compiled programs may. Gives the attribute that names it.

    The name is the same in each run of a program, so that JAX's cache of compiled code serves.
    """
    _register_handlers()
    name = f"{next(_serials)}:{uuid.uuid5(uuid.NAMESPACE_OID, description).hex}"
    _servers[name.encode()] = server
    return name


@functools.cache
def _register_handlers() -> None:
    for platform in "cpu", "CUDA":
        handler = _Function(functools.partial(_handle, platform == "CUDA"))
        kept_for_ever(handler)
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)


def _handle(is_gpu: bool, address: int) -> int | None:
    frame = _Frame.from_address(address)
    if frame.extension and _describe_handler(_Extension.from_address(frame.extension)):
        return None
    try:
        call = Call(_buffers(frame.operands), _buffers(frame.results))
        if is_gpu:
            api = frame.api.contents
            stream = _StreamQuery(ctypes.sizeof(_StreamQuery), None, frame.context)
            ordinal = _OrdinalQuery(ctypes.sizeof(_OrdinalQuery), None, frame.context)
            for ask, query in (api.get_stream, stream), (api.get_ordinal, ordinal):
                if refusal := ask(ctypes.addressof(query)):
                    return int(refusal)
            call = call._replace(stream=stream.answer or 0, ordinal=ordinal.answer)
        _server_of(frame)(call)
    except BaseException as error:  # ctypes would print it, and report a success.
        message = f"{type(error).__name__}: {error}".encode(errors="replace")
        new = _NewError(ctypes.sizeof(_NewError), None, message, _UNKNOWN_ERROR)
        return int(frame.api.contents.create_error(ctypes.addressof(new)))
    return None


def _describe_handler(extension: _Extension) -> bool:
    """Answer XLA, if it asks what the handler is. With no traits, it is never put in a graph."""
    if extension.type != _METADATA_EXTENSION:
        return False
    metadata = _Metadata.from_address(extension.metadata)
    metadata.version.major, metadata.version.minor = _API_VERSION
    metadata.traits = 0
    return True


def _buffers(given: Any) -> list[Buffer]:
    buffers = (each.contents for each in given.items[: given.count])
    return [Buffer(each.data or 0, tuple(each.dims[: each.rank])) for each in buffers]


def _server_of(frame: Any) -> Server:
    name = frame.attributes.items[0].contents
    server = _servers.get(ctypes.string_at(name.start, name.length))
    if server is None:
        raise LaunchError("this program was traced in another process, which has its kernels")
    return server
