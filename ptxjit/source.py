"""Places in the user's source, and how an error shows them."""

from __future__ import annotations

import linecache
import os
import re
from typing import NamedTuple

_CALLERS_AT_EACH_END = 6
# Its kernels call users' functions, and would only puzzle them in a chain of calls.
_LIBRARY = os.path.join(os.path.dirname(__file__), "library", "")


class Span(NamedTuple):
    """A range of source text. `caller` is the call that led there, if it is in a device function.

    Columns count UTF-8 bytes, as CPython's do, and are None where the code object has none.
    """

    file: str
    function: str
    line: int
    end_line: int
    column: int | None = None
    end_column: int | None = None
    caller: Span | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"

    def called_from(self, caller: Span | None) -> Span:
        return self if caller is None else Span(*self[:6], caller)

    def outermost(self) -> Span:
        """The place in the kernel itself."""
        span = self
        while span.caller is not None:
            span = span.caller
        return span

    def source_line(self) -> str:
        """The first line of the span, or "" where the source is gone, as after `exec`."""
        return linecache.getline(self.file, self.line).rstrip()

    def text(self) -> str:
        """Exactly the text of a one-line span, or ""."""
        if self.column is None or self.end_line != self.line:
            return ""
        return self.source_line().encode()[self.column : self.end_column].decode(errors="replace")

    def of_neighbour(self, name: str) -> Span:
        """Where `name` next stands on this line, or else where it first does, or else this span."""
        line = self.source_line().encode()
        pattern = re.compile(rb"(?<![\w.])" + re.escape(name.encode()) + rb"(?!\w)")
        found = self.end_column and (pattern.search(line, self.end_column) or pattern.search(line))
        return self._replace(column=found.start(), end_column=found.end()) if found else self

    def render(self) -> str:
        """The place, its source line with carets, and then each caller likewise."""
        callers = []
        caller = self.caller
        while caller is not None:
            if not caller.file.startswith(_LIBRARY):
                callers.append("\n".join([f"  called from {caller}", *caller._excerpt()]))
            caller = caller.caller
        if (hidden := len(callers) - 2 * _CALLERS_AT_EACH_END) > 1:
            callers[_CALLERS_AT_EACH_END:-_CALLERS_AT_EACH_END] = [f"  ... {hidden} more calls ..."]
        return "\n".join([f"  {self}", *self._excerpt(), *callers])

    def _excerpt(self) -> list[str]:
        line = self.source_line()
        code = line.lstrip()
        if not code:
            return []
        if self.column is None:
            return [f"    {code}"]
        before = line.encode()[: self.column].decode(errors="replace")
        offset = max(len(before) - (len(line) - len(code)), 0)
        width = len(self.text()) or len(code) - offset
        return [f"    {code}", "    " + " " * offset + "^" * max(width, 1)]
