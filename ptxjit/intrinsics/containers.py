"""Reading lists, dicts and sets: those that a kernel writes out, and those that it captures.

A captured one has the contents that the kernel's snapshot first saw, as a captured array has.
"""

import collections
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Annotated, Any

from ptxjit.errors import CompileError, TypingError, UnsupportedError
from ptxjit.frontend.typing import displays, hints, protocols
from ptxjit.frontend.typing.displays import Dict, List, Set, as_tuple, entries
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.limits import MAX_TUPLE_LENGTH, check_size
from ptxjit.frontend.typing.overloads import Method, constant_of, overload, overload_each
from ptxjit.frontend.typing.reports import can_rebuild
from ptxjit.frontend.values.value import DYNAMIC, NONE, Refused, Value, scalar, struct, tuple_of
from ptxjit.intrinsics.arrays.slices import Slice
from ptxjit.intrinsics.declare import AnyTuple, Integer, typed
from ptxjit.intrinsics.long_lists import LongList, as_table
from ptxjit.intrinsics.tuples import check_length, position_of
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import CONST
from ptxjit.types import Struct


@dataclass(frozen=True, repr=False)
class DictView(Struct):
    def __repr__(self) -> str:
        return "a view of a dict"


AnyList = Annotated[Value, typed("a list", List)]
AnyDict = Annotated[Value, typed("a dict", Dict)]
AnySet = Annotated[Value, typed("a set", Set)]
Container = Annotated[Value, typed("a list, a dict or a set", List, LongList, Dict, Set)]

_CAPTURED = list, dict, set, frozenset, collections.OrderedDict, MappingProxyType
_CHANGING = """append extend insert remove pop popitem clear sort reverse update setdefault add
    discard""".split()


def _contents(emit: Emitter, container: Any) -> Any:
    cls = type(container)
    if cls not in _CAPTURED:
        base = next(each.__name__ for each in _CAPTURED if isinstance(container, each))
        raise UnsupportedError(
            f"a kernel cannot capture a {cls.__name__}, which may differ from a {base}",
            hint=f"convert it on the host, with `{base}(...)`",
        )
    contents = emit.snapshot.contents(container, dict if isinstance(container, Mapping) else list)
    check_length(len(contents), f"a {cls.__name__}")
    return contents


def _checked(emit: Emitter, made: Value) -> Value:
    check_size(made.type, emit.span)
    return made


@constant_of(list)
def _(emit: Emitter, value: list[Any]) -> Value:
    items = emit.snapshot.contents(value, list)
    if len(items) > MAX_TUPLE_LENGTH and type(value) is list:
        if (table := as_table(emit, items)) is not None:
            return table
    return _checked(emit, struct(List, map(emit.constant, _contents(emit, value))))


@constant_of(set, frozenset)
def _(emit: Emitter, value: set[Any]) -> Value:
    return _checked(emit, struct(Set, map(emit.constant, sorted(_contents(emit, value), key=repr))))


@constant_of(dict, MappingProxyType)
def _(emit: Emitter, value: Mapping[Any, Any]) -> Value:
    def entry(item: object) -> Value:
        try:
            return emit.constant(item)
        except CompileError as error:  # Settings often hold more than the kernel reads.
            return Value(Refused(error.message, error.hint))

    pairs = _contents(emit, value).items()
    return _checked(emit, displays.dict_of((emit.constant(k), entry(v)) for k, v in pairs))


def _items(container: Value) -> Value:
    """A tuple of what a loop over it, or `in`, would see."""
    return as_tuple(container.members[0] if isinstance(container.type, Dict) else container)


def _read_as_tuple(callee: Any, *kinds: type[Struct]) -> None:
    holder = typed("a list", *kinds)

    @overload(callee)
    def _(emit: Emitter, container: Annotated[Value, holder], /, *args: Value) -> Value:
        return emit.call(callee, _items(container), *args)


_read_as_tuple(operator.truth, List, Dict, DictView, Set)
_read_as_tuple(operator.contains, List, Dict, DictView, Set)
_read_as_tuple(len, List, Dict, DictView)
_read_as_tuple(iter, List, Dict, DictView)
_read_as_tuple(reversed, List, Dict, DictView)
_read_as_tuple(Method("count"), List)
_read_as_tuple(Method("index"), List)


@overload(len, iter)
def _(emit: Emitter, items: AnySet) -> Value:
    raise UnsupportedError(
        "in a kernel, a set serves only for `in`", hint="make it a tuple, as `sorted()` on the host"
    )


def _list_of(items: Value) -> Value:
    return Value(List(items.type.members), items.parts)


@overload(list)
def _(emit: Emitter, iterable: Value | None = None, /) -> Value:
    return _list_of(tuple_of(()) if iterable is None else emit.call(tuple, iterable))


@overload(operator.getitem)
def _(emit: Emitter, items: AnyList, index: Value) -> Value:
    found = emit.call(operator.getitem, as_tuple(items), index)
    return _list_of(found) if isinstance(index.type, Slice) else found


@overload(operator.add)
def _(emit: Emitter, left: AnyList, right: AnyList) -> Value:
    return _list_of(emit.call(operator.add, as_tuple(left), as_tuple(right)))


@overload(operator.mul)
def _(emit: Emitter, items: AnyList, count: Integer) -> Value:
    return _list_of(emit.call(operator.mul, as_tuple(items), count))


@overload(operator.mul)
def _(emit: Emitter, count: Integer, items: AnyList) -> Value:
    return emit.call(operator.mul, items, count)


@overload_each(PREDICATES.values())
def _(test: Any, emit: Emitter, left: AnyList, right: AnyList) -> Value:
    return emit.call(test, as_tuple(left), as_tuple(right))


@overload_each([operator.eq, operator.ne], either_way=True)
def _(test: Any, emit: Emitter, left: AnyList, right: AnyTuple) -> Value:
    return emit.constant(test is operator.ne)


@overload(dict)
def _(emit: Emitter, given: Value | None = None, /, **named: Value) -> Value:
    if given is None or isinstance(given.type, Dict):
        pairs = [] if given is None else entries(given)
    else:
        unpacked = (protocols.unpack(emit, each, 2) for each in protocols.starred(emit, given))
        pairs = [(key, value) for key, value in unpacked]
    return displays.dict_of([*pairs, *entries(displays.keywords_of(named))])


def _look_up(emit: Emitter, mapping: Value, key: Value, missing: Callable[[], Value]) -> Value:
    keys, values = mapping.members
    at = position_of(emit, keys, key)
    values = Value(values.type, values.parts, mapping.span, mapping.name)
    found = partial(emit.call, operator.getitem, values, scalar(at))
    return emit.either(emit.compare(at, ">=", 0), found, missing)


@overload(operator.getitem)
def _(emit: Emitter, mapping: AnyDict, key: Value) -> Value:
    def missing() -> Value:
        if all(part.op is CONST for part in key.parts):
            name = key.constant
            known = (each.constant for each, _ in entries(mapping))
            shown = repr(name) if name is not DYNAMIC else key.describe("like this")
            raise TypingError(
                f"{mapping.describe('this dict')} has no key {shown}",
                hint=hints.closest(name, known) if isinstance(name, str) else None,
            )
        error = emit.call(KeyError, key) if can_rebuild(key.type) else emit.call(KeyError)
        raise protocols.raise_exception(emit, [error])

    return _look_up(emit, mapping, key, missing)


@overload(Method("get"))
def _(emit: Emitter, mapping: AnyDict, key: Value, default: Value = NONE, /) -> Value:
    return _look_up(emit, mapping, key, lambda: default)


@overload_each({Method("keys"): 0, Method("values"): 1})
def _(side: int, emit: Emitter, mapping: AnyDict) -> Value:
    return struct(DictView, mapping.members[side].members)


@overload(Method("items"))
def _(emit: Emitter, mapping: AnyDict) -> Value:
    return struct(DictView, map(tuple_of, entries(mapping)))


@overload(operator.setitem, operator.iadd, operator.imul, operator.ior, *map(Method, _CHANGING))
def _(emit: Emitter, container: Container, /, *args: Value, **kwargs: Value) -> Value:
    raise UnsupportedError(
        f"{container.describe()} is {container.type}, which a kernel can read but not change",
        hint="keep what changes in a `local.array`, or in an array argument",
    )
