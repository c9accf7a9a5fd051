"""What the ways of declaring memory in a kernel have in common."""

import weakref

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values.value import Value
from ptxjit.ir.ops import Site
from ptxjit.types import Element

_MAX_ALIGNMENT = 4096


_numbers: weakref.WeakKeyDictionary[Emitter, dict[object, int]] = weakref.WeakKeyDictionary()


def site_here(emit: Emitter, element: Element, shape: tuple[int, ...] | None) -> Site:
    following = getattr(emit.site, "successors", ())
    name = following[0].arg if following and following[0].op == "store" else None
    numbers = _numbers.setdefault(emit, {})
    number = numbers.setdefault((*emit.call_stack[-1:], emit.site), len(numbers))
    return Site(number, name, element, shape)


def chosen_alignment(alignment: Value | None, element: Element) -> int:
    """An array's alignment: at least what the user asks for, and enough for the widest load."""
    asked = None if alignment is None else alignment.constant
    if alignment is not None and asked is not None:
        if type(asked) is not int or not 0 < asked <= _MAX_ALIGNMENT or asked & (asked - 1):
            raise TypingError(
                f"`alignment` must be a constant power of two, at most {_MAX_ALIGNMENT}",
                at=alignment.span,
            )
    return max(asked or 1, element.alignment, WIDEST_ACCESS)
