"""Keeps compiled kernels in the disk cache.

An entry is a line of JSON and then the code. It names no class and no function: where it needs one
of the user's exceptions or places, it quotes the fingerprint's text for it, and the typed IR of the
process that reads it supplies the object.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ptxjit import store
from ptxjit.compiler import Compiled, compile_function
from ptxjit.frontend.facts import Facts
from ptxjit.frontend.ir.nodes import Function
from ptxjit.frontend.passes.effects import Effects
from ptxjit.lowering import libdevice, llvm
from ptxjit.lowering.target import Target
from ptxjit.options import Options
from ptxjit.runtime.fingerprint import Fingerprint, NoStableText

_GIVEN = ("typed", "options", "facts")
_REMADE = ("function", "module")
# What loading and launching need besides the code.
_KEPT = [
    *(field.name for field in dataclasses.fields(Compiled) if field.name not in _GIVEN + _REMADE),
    "effects",
    "checks",
]
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset, "dict": dict}


class Restored(Compiled):
    """A kernel from the cache. Its IR is made again only if someone asks to see it."""

    def __init__(self, target: Target, known: Mapping[str, Any]) -> None:
        vars(self).update(known)
        self._target = target

    @cached_property
    def _remade(self) -> Compiled:
        return compile_function(self.typed, self._target, self.options, facts=self.facts)

    def __getattr__(self, name: str) -> Any:
        if name not in _REMADE:
            raise AttributeError(name)
        return getattr(self._remade, name)


def compile_cached(typed: Function, target: Target, options: Options, facts: Facts) -> Compiled:
    """As `compile_function`, but through the disk cache where that is safe."""
    keyed = _keyed(typed, target, options, facts) if options.cache and store.enabled() else None
    if keyed is None:
        return compile_function(typed, target, options, facts=facts)
    key, fingerprint = keyed
    if (entry := store.read(key)) is not None:
        header, _, code = entry.partition(b"\n")
        library, *values = json.loads(header)
        if library is None or library == _libdevice_version():
            kept = {n: _decode(v, fingerprint.objects) for n, v in zip(_KEPT, values, strict=True)}
            given = dict(zip(_GIVEN, (typed, options, facts), strict=True))
            return Restored(target, {**given, **kept, "code": code})
    readable = frozenset(fingerprint.objects)
    compiled = compile_function(typed, target, options, facts=facts)
    code = compiled.code
    try:
        values = [_encode(getattr(compiled, name), fingerprint, readable) for name in _KEPT]
    except NoStableText:
        return compiled
    library = _libdevice_version() if compiled.module.library_calls else None
    store.write(key, json.dumps([library, *values]).encode() + b"\n" + code)
    return compiled


def code_digest(typed: Function, target: Target, options: Options) -> str | None:
    """Text that differs whenever the kernel does, or None if there is no telling."""
    keyed = _keyed(typed, target, options, None)
    return None if keyed is None else keyed[0]


def host_processor() -> str:
    """What host code depends on besides its IR."""
    binding = llvm.binding()
    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"


def _keyed(
    typed: Function, target: Target, options: Options, facts: Facts | None
) -> tuple[str, Fingerprint] | None:
    try:
        fingerprint = Fingerprint(typed, target)
        settings = fingerprint.text((options, facts))
    except NoStableText:
        return None
    processor = host_processor() if target.name == "cpu" else ""
    return f"kernel {fingerprint.digest} {settings} {processor}", fingerprint


def _libdevice_version() -> str:
    """Not part of the key, since only a kernel that uses libdevice should have to find it."""
    path = libdevice.find()
    status = path.stat()
    return f"{path} {status.st_size} {status.st_ctime_ns}"


def _encode(value: Any, fingerprint: Fingerprint, readable: frozenset[str]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is Effects:
        members = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif kind in _CONTAINERS.values():
        members = value.items() if kind is dict else value
    elif (text := fingerprint.text(value)) in readable:
        return ["object", text]
    else:
        raise NoStableText(kind)
    return [kind.__name__, *(_encode(member, fingerprint, readable) for member in members)]


def _decode(value: Any, objects: Mapping[str, Any]) -> Any:
    if not isinstance(value, list):
        return value
    kind, *written = value
    if kind == "object":
        return objects[written[0]]
    members = [_decode(member, objects) for member in written]
    return Effects(*members) if kind == "Effects" else _CONTAINERS[kind](members)
