"""Finds the objects that a `with` block can reach by name, before it runs.

It is a guess, which runs none of the user's code and gives up early. What it misses is only
trusted less.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ptxjit.library.constants import Const

_MOST_OBJECTS = 2048
_PLAIN = frozenset([bool, int, float, str, bytes, type(None)])
_LIBRARIES = sys.stdlib_module_names | {"ptxjit", "numpy", "scipy", "torch", "cupy", "jax"}
_NAMING = frozenset([*dis.hasname, *dis.haslocal, *dis.hasfree])


def reachable_from_block(frame: FrameType, wanted: tuple[type, ...]) -> list[Any]:
    """The instances of `wanted`, for the block that `frame` is entering."""
    search = _Search()
    for each in _openers(frame):
        names, variables = _names_in_block(each.f_code, each.f_lasti), each.f_locals
        search.add_names(names, variables, each.f_globals)
        # Until Python 3.13 it is a copy that the frame keeps, with arrays that the block may drop.
        if type(variables) is dict and each.f_code.co_flags & inspect.CO_OPTIMIZED:
            if sys.gettrace() is None:
                variables.clear()
    return list(search.find(wanted))


def _openers(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame`, and those that are entering blocks of their own through it by `contextlib`."""
    while frame is not None:
        if frame.f_globals is not vars(contextlib):
            yield frame
            if frame.f_back is None or frame.f_back.f_globals is not vars(contextlib):
                return
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _names_in_block(code: CodeType, offset: int) -> frozenset[str]:
    """The block is what the handler that starts just after `offset` covers."""
    bytecode: Any = dis.Bytecode(code)
    handlers = bytecode.exception_entries
    target = next((each.target for each in handlers if each.start > offset), None)
    end = max((each.end for each in handlers if each.target == target), default=len(code.co_code))
    return _names_in(each for each in bytecode if offset < each.offset < end)


@functools.lru_cache(maxsize=1024)
def _names_in_function(code: CodeType) -> frozenset[str]:
    inner = (_names_in_function(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*inner)


def _names_in(instructions: Iterable[dis.Instruction]) -> frozenset[str]:
    names: set[str] = set()
    for each in instructions:
        if isinstance(each.argval, CodeType):
            names |= _names_in_function(each.argval)
        elif each.opcode in _NAMING:
            names.update(each.argval if isinstance(each.argval, tuple) else [each.argval])
    return frozenset(names)


def held_by(value: Any) -> Collection[Any] | None:
    """The members of a container, or what a callable is or has been given. None for the rest."""
    cls = type(value)
    if issubclass(cls, list | tuple | dict):
        return dict.values(value) if issubclass(cls, dict) else value
    if cls is FunctionType:
        return value.__defaults__, value.__kwdefaults__
    if cls is MethodType:
        return value.__self__, value.__func__
    if cls is functools.partial:
        return value.func, value.args, value.keywords
    if cls is Const:
        return [value.value]
    is_ours = cls.__module__.startswith("ptxjit.")
    return _attributes(value, ["py_func", "kernel", "_kernel"]) if is_ours else None


def _values(names: Iterable[str], *scopes: Mapping[str, Any]) -> list[Any]:
    return [scope[name] for scope in scopes for name in names if name in scope]


class _Search:
    """It follows an attribute only once some code on the way has named one like it."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._holders: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._queue: deque[Any] = deque()

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if len(self._seen) == _MOST_OBJECTS:
                return
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._queue.append(value)

    def add_names(self, names: frozenset[str], *scopes: Mapping[str, Any]) -> None:
        self.add(_values(names, *scopes))
        new = names - self._names
        self._names |= new
        for holder in self._holders if new else ():
            self.add(_attributes(holder, new))

    def find(self, wanted: tuple[type, ...]) -> Iterator[Any]:
        while self._queue:
            if issubclass(type(value := self._queue.popleft()), wanted):
                yield value
            else:
                self._open(value)

    def _open(self, value: Any) -> None:
        cls = type(value)
        if (members := held_by(value)) is not None:
            self.add(members if len(members) <= _MOST_OBJECTS else ())
            if cls is FunctionType:
                self._open_function(value)
        elif not (cls is ModuleType and _is_library(str(value.__name__))):
            self._holders.append(value)
            self.add(_attributes(value, [*self._names, "__call__"]))

    def _open_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                self.add([cell.cell_contents])
        if not _is_library(str(function.__globals__.get("__name__"))):
            self.add_names(_names_in_function(function.__code__), function.__globals__)


@functools.lru_cache(maxsize=1024)
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _attributes(holder: Any, names: Iterable[str]) -> list[Any]:
    """Those that it or its classes store. No property is run."""
    classes = holder.__mro__ if issubclass(type(holder), type) else type(holder).__mro__
    scopes: list[Any] = [vars(cls) for cls in classes if not _is_library(str(cls.__module__))]
    with contextlib.suppress(AttributeError):
        scopes.append(object.__getattribute__(holder, "__dict__"))
    found = []
    for value in _values(names, *scopes):
        if type(value) is not MemberDescriptorType:
            found.append(value)
            continue
        with contextlib.suppress(AttributeError, TypeError):  # A slot may be empty.
            found.append(value.__get__(holder))
    return found
