"""Lets a kernel whose code is in the disk cache be launched without typing it.

An entry has what typing read, and an outline of what it made. It serves only if every reading gives
the same again. Otherwise the kernel is typed, and its code may still be found by its fingerprint.
Where typing stopped for want of an argument's extent, the entry says so in place of an outline.
"""

from __future__ import annotations

import dataclasses
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from ptxjit import store
from ptxjit.analysis.effects import Effects, find_effects
from ptxjit.analysis.relevance import Relevance, find_relevance
from ptxjit.analysis.workload import Work, find_work
from ptxjit.compiler import type_function
from ptxjit.errors import CompileError, ExtentsNeeded
from ptxjit.frontend.typing import overloads
from ptxjit.frontend.typing.snapshot import Snapshot
from ptxjit.intrinsics.memory.heap import MALLOC
from ptxjit.intrinsics.memory.tables import CAPTURED, TABLE
from ptxjit.ir.nodes import Function
from ptxjit.ir.tiles import has_tiles
from ptxjit.memo import cached_property
from ptxjit.options import Options, environment_flag
from ptxjit.runtime.cache.encoding import decode, encode
from ptxjit.runtime.cache.fingerprint import Fingerprint
from ptxjit.runtime.cache.reads import Reader, nearest_reads
from ptxjit.runtime.cache.serialisation import NoStableText, settings_text
from ptxjit.source import Span
from ptxjit.types import Signature, Struct, Type, float32, pyfloat


class Outline(NamedTuple):
    """What launches need to know of typed IR."""

    parameters: tuple[Type, ...]
    effects: Effects
    relevance: Relevance
    work: Work
    depends_on_device: bool  # It uses memory besides its arguments; see `data.captures`.
    looped_extents: tuple[int, ...]
    takes_python_ints: bool
    has_tiles: bool  # Then each variant is for one size of block.

    @classmethod
    def of(cls, typed: Function) -> Outline:
        depends = any(node.op in (CAPTURED, TABLE, MALLOC) for node in typed.nodes())
        found = find_effects(typed), find_relevance(typed), find_work(typed)
        noted = typed.looped_extents, typed.takes_python_ints
        return cls(typed.signature.args, *found, depends, *noted, has_tiles(typed))


class Typed:
    """Typed IR and its `outline`. If that came from the cache, the IR is made only on demand."""

    def __init__(
        self, make: Callable[[], Function], recalled: tuple[Outline, str] | None = None
    ) -> None:
        self._make = make
        self._lock = threading.RLock()
        self._function: Function | None = None
        self.outline = recalled[0] if recalled else Outline.of(self.function)
        self.recalled_digest = recalled[1] if recalled else None

    @property
    def function(self) -> Function:
        with self._lock:
            self._function = self._function or self._make()
            return self._function

    @property
    def digest(self) -> str | None:
        """That of its `fingerprint`, if it has one."""
        return self.recalled_digest or (self.fingerprint.digest if self.fingerprint else None)

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        try:
            return Fingerprint(self.function)
        except NoStableText:
            return None


def type_cached(
    function: FunctionType, signature: Signature, options: Options, snapshot: Snapshot
) -> Typed:
    """As `type_function`, but through the disk cache where that is safe."""
    make = partial(type_function, function, signature, options, snapshot, not options.device)
    # A user's overload is code that we cannot vouch for, and it may be of any operator.
    if options.device or not (options.cache and store.enabled()) or overloads.extensions:
        return Typed(make)
    try:
        key, reader = _keyed(function, signature, options)
    except NoStableText:
        return Typed(make)
    if (entry := store.read(key)) is not None:
        if (recalled := _recall(entry, reader, signature, snapshot)) is not None:
            typed = Typed(make, recalled)
            if environment_flag("PTXJIT_VERIFY", False):
                assert Outline.of(typed.function) == typed.outline, "an outline is stale"
                assert Fingerprint(typed.function).digest == recalled[1], "a digest is stale"
            return typed
        reader = _keyed(function, signature, options)[1]
    try:
        typed = Typed(make)
    except ExtentsNeeded as needed:
        with suppress(NoStableText):
            lacking = {"message": needed.message, "places": list(needed.places.items())}
            store.write(key, json.dumps([reader.reads_in(snapshot), lacking]).encode())
        raise
    with suppress(NoStableText):
        store.write(key, _entry(typed, reader, signature, snapshot))
    return typed


def _keyed(function: FunctionType, signature: Signature, options: Options) -> tuple[str, Reader]:
    reader = Reader()
    given = reader.text((function, signature))
    return f"outline {given} {settings_text(options)} {nearest_reads(function)}", reader


def _entry(typed: Typed, reader: Reader, signature: Signature, snapshot: Snapshot) -> bytes:
    reads = reader.reads_in(snapshot)
    parameters, *rest = typed.outline
    narrowed = [part is float32 for part in _parts(parameters)]
    if typed.fingerprint is None or _narrow(signature.args, iter(narrowed)) != parameters:
        raise NoStableText
    outline = encode(rest, typed.fingerprint)
    return json.dumps([reads, narrowed, outline, typed.fingerprint.digest]).encode()


def _recall(
    entry: bytes, reader: Reader, signature: Signature, snapshot: Snapshot
) -> tuple[Outline, str] | None:
    reads, *made = json.loads(entry)
    trial = Snapshot()  # What a failed attempt reads must not be watched.
    trial.absorb(snapshot)
    try:
        if not reader.agrees(reads, trial):
            return None
    except (NoStableText, CompileError):
        return None
    snapshot.absorb(trial)
    if isinstance(lacking := made[0], dict):
        raise ExtentsNeeded(lacking["message"], {at: _span(span) for at, span in lacking["places"]})
    narrowed, outline, digest = made
    return Outline(_narrow(signature.args, iter(narrowed)), *decode(outline, {})), digest


def _span(fields: list[Any] | None) -> Span | None:
    return None if fields is None else Span._make([*fields[:-1], _span(fields[-1])])


def _parts(types: tuple[Type, ...]) -> Iterator[Type]:
    for type in types:
        yield from _parts(type.members) if isinstance(type, Struct) else [type]


def _narrow(types: tuple[Type, ...], narrowed: Iterator[bool]) -> tuple[Type, ...]:
    """Typing changes a parameter's type only from a Python float to float32."""

    def one(type: Type) -> Type:
        if isinstance(type, Struct):
            return dataclasses.replace(type, members=_narrow(type.members, narrowed))
        return float32 if next(narrowed) and type is pyfloat else type

    return tuple(map(one, types))
