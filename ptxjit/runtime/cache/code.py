"""Keeps compiled kernels in the disk cache. An entry is a line of JSON and then the code."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ptxjit import store
from ptxjit.compiler import Compiled, compile_function
from ptxjit.ir.facts import NO_FACTS, Facts
from ptxjit.ir.nodes import Function
from ptxjit.lowering.common import llvm
from ptxjit.lowering.common.target import Target
from ptxjit.lowering.nvptx import libdevice
from ptxjit.memo import cached_property
from ptxjit.options import Options
from ptxjit.runtime.cache.encoding import NotHeld, decode, encode
from ptxjit.runtime.cache.outlines import Typed
from ptxjit.runtime.cache.serialisation import NoStableText, settings_text

_GIVEN = ("options", "facts")
_REMADE = ("function", "module")
# What loading and launching need besides the code.
_KEPT = [
    *(f.name for f in dataclasses.fields(Compiled) if f.name not in ("typed", *_GIVEN, *_REMADE)),
    "effects",
    "checks",
]


class Restored(Compiled):
    """A kernel from the cache. Its IR is made again only if someone asks to see it."""

    def __init__(self, source: Typed, target: Target, known: Mapping[str, Any]) -> None:
        vars(self).update(known)
        self._source = source
        self._target = target

    @cached_property
    def _remade(self) -> Compiled:
        return compile_function(self.typed, self._target, self.options, facts=self.facts)

    def __getattr__(self, name: str) -> Any:
        if name == "typed":
            return self._source.function
        if name not in _REMADE:
            raise AttributeError(name)
        return getattr(self._remade, name)


def compile_cached(typed: Typed, target: Target, options: Options, facts: Facts) -> Compiled:
    """As `compile_function`, but through the disk cache where that is safe."""

    def restore(digest: str, held: Mapping[str, Any]) -> Restored | None:
        kept = _read(_key(digest, target, options, facts), held)
        return None if kept is None else Restored(typed, target, given | kept)

    given = dict(zip(_GIVEN, (options, facts), strict=True))
    wanted = options.cache and store.enabled()
    if wanted and typed.recalled_digest and (found := restore(typed.recalled_digest, {})):
        return found
    fingerprint = typed.fingerprint if wanted else None
    if fingerprint and (found := restore(fingerprint.digest, fingerprint.held)):
        return found
    compiled = compile_function(typed.function, target, options, facts=facts)
    if fingerprint:
        code = compiled.code
        library = _libdevice_version() if compiled.module.library_calls else None
        with suppress(NoStableText):
            header = [library, *(encode(getattr(compiled, name), fingerprint) for name in _KEPT)]
            key = _key(fingerprint.digest, target, options, facts)
            store.write(key, json.dumps(header).encode() + b"\n" + code)
    return compiled


def code_digest(typed: Function, target: Target, options: Options) -> str | None:
    """Text that differs whenever the kernel does, or None if there is no telling."""
    fingerprint = Typed(lambda: typed).fingerprint
    return None if fingerprint is None else _key(fingerprint.digest, target, options, NO_FACTS)


@functools.cache
@llvm.exclusive
def host_processor() -> str:
    """What host code depends on besides its IR."""
    binding = llvm.binding()
    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"


def _key(digest: str, target: Target, options: Options, facts: Facts) -> str:
    processor = host_processor() if target.name == "cpu" else ""
    return f"kernel {digest} {settings_text(target, options)} {facts!r} {processor}"


def _read(key: str, held: Mapping[str, Any]) -> dict[str, Any] | None:
    if (entry := store.read(key)) is None:
        return None
    header, _, code = entry.partition(b"\n")
    library, *values = json.loads(header)
    if library is not None and library != _libdevice_version():
        return None
    try:
        kept = {name: decode(value, held) for name, value in zip(_KEPT, values, strict=True)}
    except NotHeld:
        return None
    return kept | {"code": code}


def _libdevice_version() -> str:
    """Not part of the key, since only a kernel that uses libdevice should have to find it."""
    path = libdevice.find()
    status = path.stat()
    return f"{path} {status.st_size} {status.st_ctime_ns}"
