"""One piece of advice on a launch."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from ptxjit.inspection.listing import Place
from ptxjit.source import Span


class Advice(NamedTuple):
    """`kind` is a short name for scripts. `places` are its source lines, if it has any."""

    kind: str
    finding: str
    remedy: str
    places: tuple[Place, ...] = ()

    def __str__(self) -> str:
        lines = textwrap.wrap(f"{self.finding} {self.remedy}", 94)
        lines += [f"  {place}  {place.source().strip()}".rstrip() for place in self.places]
        return "\n".join(lines)


def places_of(spans: Iterable[Span | None]) -> tuple[Place, ...]:
    return tuple(sorted({Place(span.file, span.line) for span in spans if span is not None}))
