"""Turns what an entry holds into JSON and back. An entry never names code for its reader to run.

Where it needs one of the user's exceptions, say, it quotes the fingerprint's text for that, and the
typed IR of the process that reads it supplies the object.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ptxjit.analysis.effects import Effects
from ptxjit.analysis.relevance import Relevance
from ptxjit.analysis.workload import Work
from ptxjit.ir.facts import Bound, Facts, Hardware, Typical
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.ops import Failure, Level
from ptxjit.ir.tensor_maps import Size, TensorMap
from ptxjit.runtime.cache.fingerprint import Fingerprint
from ptxjit.runtime.cache.serialisation import NoStableText
from ptxjit.source import Span
from ptxjit.types import NUMBERS

_CONTAINERS: dict[str, Any] = {each.__name__: each for each in (tuple, list, set, frozenset, dict)}
_RECORDS: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(Bound, Effects, Facts, Failure, Geometry, Hardware, Relevance),
        *(Size, Span, TensorMap, Typical, Work),
    )
}
# Every process has these, with no IR to look in.
_COMMON: dict[str, Any] = {
    **NUMBERS,
    **Level.__members__,
    **{each.__name__: each for each in (IndexError, ValueError, ZeroDivisionError)},
}
_COMMON_NAMES = {id(value): name for name, value in _COMMON.items()}


class NotHeld(Exception):
    """The entry quotes an object that its reader does not have."""


def encode(value: Any, fingerprint: Fingerprint | None = None) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if id(value) in _COMMON_NAMES:
        return ["common", _COMMON_NAMES[id(value)]]
    if kind in _RECORDS.values() and dataclasses.is_dataclass(value):
        members: Any = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif kind in _RECORDS.values() or kind in _CONTAINERS.values():
        members = value.items() if kind is dict else value
    elif fingerprint and (text := fingerprint.text(value)) in fingerprint.held:
        return ["object", text]
    else:
        raise NoStableText(kind)
    return [kind.__name__, *(encode(member, fingerprint) for member in members)]


def decode(value: Any, held: Mapping[str, Any]) -> Any:
    if not isinstance(value, list):
        return value
    kind, *written = value
    if kind == "common":
        return _COMMON[written[0]]
    if kind == "object":
        if written[0] not in held:
            raise NotHeld
        return held[written[0]]
    members = [decode(member, held) for member in written]
    return _RECORDS[kind](*members) if kind in _RECORDS else _CONTAINERS[kind](members)
