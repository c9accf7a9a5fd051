"""The table of what kernels may call, keyed by the Python object that is called.

An overload is a function of an `Emitter` and values. Its annotations are its typing rule, and its
body emits the IR. Operators are overloads of `operator.add` and its kin, so this table is the
whole language beyond control flow. `ptxjit.intrinsics` fills it.
"""

from __future__ import annotations

import bisect
import contextlib
import inspect
import operator
import typing
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import BuiltinFunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

from ptxjit.errors import TypingError
from ptxjit.frontend.bytecode.decoding import SYMBOLS
from ptxjit.frontend.typing import hints
from ptxjit.frontend.values.value import Value
from ptxjit.ir.tiles import Tile
from ptxjit.options import environment_flag
from ptxjit.types import Number, Tuple

F = TypeVar("F", bound=Callable[..., Any])

# The precedence of a meaning that another library's registry decides, which no cache can foresee.
FOREIGN = 10


@dataclass(frozen=True)
class Accepts:
    """Goes in `Annotated[Value, ...]` to say what a parameter of an overload takes."""

    description: str
    test: Callable[[Value], bool]
    # The attribute that stands for an object which fails the test, as `dtype` does for NumPy.
    or_attribute: str | None = None


class Attribute(NamedTuple):
    """The key of the overloads that read an attribute."""

    name: str


class Method(NamedTuple):
    """The key of the overloads of a method, which take the receiver first."""

    name: str


@dataclass(eq=False)
class Overload:
    body: Callable[..., Value | None]
    callees: Sequence[object]  # Keeps their ids valid.
    precedence: int
    either_way: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        signature = inspect.signature(self.body, eval_str=True)
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    @cached_property
    def rules(self) -> dict[str, Accepts | None]:
        return {name: _rule(each.annotation) for name, each in self.signature.parameters.items()}

    @cached_property
    def _is_plain(self) -> bool:
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        return kinds <= {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD}

    def misfit(self, args: Sequence[Value], kwargs: dict[str, Value]) -> tuple[str, Value] | None:
        """The first parameter that refuses its argument. TypeError if they do not even bind."""
        if not kwargs and len(args) == len(self.rules) and self._is_plain:
            for (name, rule), value in zip(self.rules.items(), args, strict=True):
                if rule is not None and not rule.test(value):
                    return name, value
            return None
        for name, given in self.signature.bind(*args, **kwargs).arguments.items():
            if (rule := self.rules[name]) is not None:
                given = tuple(given.values()) if isinstance(given, dict) else given
                for value in given if isinstance(given, tuple) else (given,):
                    if not rule.test(value):
                        return name, value
        return None

    def fits(self, args: Sequence[Value], kwargs: dict[str, Value]) -> bool:
        try:
            if self.misfit(args, kwargs) is None:
                return True
            return self.either_way and self.misfit(args[::-1], kwargs) is None
        except TypeError:
            return False


def _rule(annotation: Any) -> Accepts | None:
    """Looks inside `Annotated[...] | None`, the annotation of a parameter that may be left out."""
    if isinstance(annotation, Accepts):
        return annotation
    return next(filter(None, map(_rule, typing.get_args(annotation))), None)


_overloads: dict[Hashable, list[Overload]] = {}
extensions: list[Overload] = []  # Those that are not a part of ptxjit.
_constants: dict[type, Callable[..., Value]] = {}


def overload(*callees: object, precedence: int = 0, either_way: bool = False) -> Callable[[F], F]:
    """Make the decorated function a meaning of each callee.

    Of those that fit, the one of highest `precedence` is taken, and then the earliest.
    With `either_way` the two operands may fit in either order, and come as they were written.
    """

    def register(body: F) -> F:
        entry = Overload(body, callees, precedence, either_way)
        if not str(getattr(body, "__module__", None)).startswith("ptxjit."):
            extensions.append(entry)
        for callee in callees:
            entries = _overloads.setdefault(_key(callee), [])
            bisect.insort(entries, entry, key=lambda each: -each.precedence)
        return body

    return register


def overload_each(
    family: Iterable[Any], precedence: int = 0, either_way: bool = False
) -> Callable[[F], F]:
    """As `overload`, for a body that must tell its callees apart.

    Ahead of the emitter it is given the callee or, if `family` is a dict, the callee's entry.
    """

    def register(body: F) -> F:
        for callee in family:
            entry = family[callee] if isinstance(family, dict) else callee
            overload(callee, precedence=precedence, either_way=either_way)(MethodType(body, entry))
        return body

    return register


def constant_of(*classes: type) -> Callable[[F], F]:
    """Say how a global or literal of these classes becomes a value. Other objects stay static."""

    def register(body: F) -> F:
        _constants.update(dict.fromkeys(classes, body))
        return body

    return register


def constant_rule(cls: type) -> Callable[..., Value] | None:
    return next((_constants[base] for base in cls.__mro__ if base in _constants), None)


def _key(callee: Any) -> Hashable:
    # By identity, so that a user's __eq__ or __hash__ never runs.
    if isinstance(callee, Attribute | Method):
        return isinstance(callee, Method), callee.name
    return id(callee)


def overloads_of(callee: Any) -> list[Overload]:
    return _overloads.get(_key(callee), [])


def member_names() -> list[str]:
    """Those of every attribute and method, of whatever type."""
    return [key[1] for key in _overloads if isinstance(key, tuple)]


def find(callee: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Overload | None:
    for candidate in overloads_of(callee):
        if candidate.fits(args, kwargs):
            if environment_flag("PTXJIT_VERIFY", False):
                _verify_no_tie(candidate, overloads_of(callee), args, kwargs)
            return candidate
    return None


def stand_in(
    callee: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> tuple[Value, str] | None:
    """An argument that does not fit, and the attribute of it that might."""
    for candidate in overloads_of(callee):
        with contextlib.suppress(TypeError):
            if (misfit := candidate.misfit(args, kwargs)) is not None:
                rule = candidate.rules[misfit[0]]
                if rule is not None and rule.or_attribute is not None:
                    return misfit[1], rule.or_attribute
    return None


def _verify_no_tie(
    chosen: Overload, candidates: list[Overload], args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    """Between two modules of ours, the order of imports would decide it."""
    for other in candidates:
        if other.precedence != chosen.precedence or chosen in extensions or other in extensions:
            continue
        homes = chosen.body.__module__, other.body.__module__
        if homes[0] != homes[1]:
            assert not other.fits(args, kwargs), f"overloads in {homes} tie for {args}"


def refusal(callee: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> TypingError:
    """Why no overload of `callee` fits."""
    found = " and ".join(str(value.type) for value in (*args, *kwargs.values())) or "nothing"
    if (callee is operator.getitem or callee is operator.setitem) and len(args) >= 2:
        holder, index = args[:2]
        if isinstance(holder.type, Number):
            return TypingError(f"{holder.describe()} is {holder.type}, which cannot be indexed")
        verb = "indexed with" if callee is operator.getitem else "assigned to at an index of"
        hint = "make a new one, or use `local.array`" if isinstance(holder.type, Tuple) else None
        return TypingError(
            f"{holder.describe()} is {holder.type}, which cannot be {verb} {index.type}",
            hint=hint if callee is operator.setitem else None,
        )
    if callee is operator.contains and len(args) == 2:
        found = f"{args[1].type} and {args[0].type}"
    if isinstance(callee, BuiltinFunctionType) and callee in SYMBOLS:
        return TypingError(
            f"`{SYMBOLS[callee]}` cannot take {found}", hint=hints.for_an_axis(*args)
        )
    name = callee.name if isinstance(callee, Method) else getattr(callee, "__name__", callee)
    name = f"`{name}()`"
    # One of lower precedence is a special case, and says less about what is wanted.
    first, *others = _meant_for(args, overloads_of(callee))
    if any(each.precedence == first.precedence for each in others) or (others and first.precedence):
        return TypingError(f"{name} cannot take {found}")
    try:
        misfit = first.misfit(args, kwargs)
    except TypeError as error:
        return TypingError(f"{name} was called wrongly: {error}")
    assert misfit is not None
    parameter, value = misfit
    rule = first.rules[parameter]
    assert rule is not None
    return TypingError(
        f"{name} needs {rule.description} for `{parameter}`, "
        f"but {value.describe()} is {value.type}",
        at=value.span,
        hint=hints.for_an_integer(value) if "integer" in rule.description else None,
    )


def _meant_for(args: Sequence[Value], candidates: list[Overload]) -> list[Overload]:
    """Tiles have overloads of their own, beside which the others say nothing of use."""
    if not (args and isinstance(args[0].type, Tile)):
        return candidates
    rules = (next(iter(each.rules.values()), None) for each in candidates)
    pairs = zip(candidates, rules, strict=True)
    return [each for each, rule in pairs if rule and rule.test(args[0])][:1] or candidates
