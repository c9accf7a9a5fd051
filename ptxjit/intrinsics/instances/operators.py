"""Operators and built-ins that call an instance's special methods; identity and equality."""

import dataclasses
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import heap, protocols
from ptxjit.frontend.typing.displays import as_tuple
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.functions import is_generated, python_function
from ptxjit.frontend.typing.overloads import Accepts, overload, overload_each
from ptxjit.frontend.typing.snapshot import MISSING
from ptxjit.frontend.values.composites import Instance, NamedTuple
from ptxjit.frontend.values.references import Reference
from ptxjit.frontend.values.value import NONE, Choice, Value, present, scalar, static, tuple_of
from ptxjit.intrinsics.instances.arrays import are_copies
from ptxjit.intrinsics.instances.attributes import class_of
from ptxjit.intrinsics.instances.making import inherited
from ptxjit.intrinsics.objects import evaluate
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Block
from ptxjit.types import Optional, Static, Tuple, void

_COMPARISONS = {f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne")}
# The host answers these for a constant object, whatever its methods are written in.
_OF_OBJECTS = {"__eq__", "__ne__", "__bool__", "__call__"}


def _special(value: Value, name: str) -> FunctionType | None:
    """The method of that name, if it is written in Python."""
    cls = class_of(value)
    return None if cls is None else python_function(inherited(cls, name))


def _having(*names: str) -> Accepts:
    def test(value: Value) -> bool:
        is_object = isinstance(value.type, Static)
        return any(_special(value, x) for x in names if not (is_object and x in _OF_OBJECTS))

    return Accepts("an instance", test)


def _call_special(emit: Emitter, name: str, receiver: Value, *args: Value) -> Value:
    method = _special(receiver, name)
    if method is None:
        return static(NotImplemented)
    if name == "__eq__" and is_generated(method):
        return _equal_fields(emit, receiver, *args)
    emit.snapshot.read_attribute(class_of(receiver), name)
    return emit.call(method, receiver, *args)


def _equal_fields(emit: Emitter, one: Value, other: Value) -> Value:
    """The `__eq__` that `dataclass` writes."""

    def equals(value: Value) -> Callable[[], Value]:
        return lambda: emit.call(operator.eq, one, value)

    if isinstance(other.type, Optional):
        return emit.either(other.parts[0], equals(present(other)), lambda: emit.constant(False))
    if isinstance(other.type, Choice):
        return emit.switch(other.node, [equals(Value(each)) for each in other.type.options])
    cls = class_of(one)
    if cls is not class_of(other) or not dataclasses.is_dataclass(cls):
        return static(NotImplemented)
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    left, right = (
        tuple_of(protocols.attribute(emit, value, name) for name in names) for value in (one, other)
    )
    return emit.call(operator.eq, left, right)


def _goes_first(left: Value, right: Value, reflected: str) -> bool:
    """Whether `right` is of a subclass of `left`'s class, which gives its method the first try."""
    cls = tuple if type(left.type) is Tuple else class_of(left)
    other = class_of(right)
    if cls is None or other is None or other is cls:
        return False
    is_own = _special(right, reflected) is not _special(left, reflected)
    return issubclass(other, cls) and (is_own or reflected in _COMPARISONS)


def _uses_tuples_method(left: Value, right: Value, name: str) -> bool:
    """Whether Python would now call the method `name` that `left` inherits from `tuple`."""
    if not (isinstance(left.type, Tuple) and isinstance(right.type, Tuple)) or _special(left, name):
        return False
    # Concatenation comes after the right operand's `__radd__`, unless the left has one as well.
    return name in _COMPARISONS or (name == "__add__" and bool(_special(left, "__radd__")))


def _with_none(emit: Emitter, maybe: Value, apply: Callable[[Value], Value]) -> Value:
    """`apply` of what `maybe` holds, or of None. If it cannot take None, that fails at run time."""

    def of_none() -> Value:
        start = emit.block
        try:
            return apply(NONE)
        except TypingError:
            start.nodes, start.exit, start.successors = [], Block().exit, []
            emit.block = start
            raise emit.fail(TypeError, f"{maybe.describe('a value')} is None") from None

    if maybe.parts[0].op is CONST:
        return apply(present(maybe) if maybe.parts[0].attr else NONE)
    return emit.either(maybe.parts[0], lambda: apply(present(maybe)), of_none)


def _register_binary(function: Callable[..., Any], names: list[str], reflected: str) -> None:
    """`names` are the left operand's methods for `function`, in the order that Python tries."""

    def apply(emit: Emitter, left: Value, right: Value) -> Value:
        if isinstance(left.type, Optional) and _having(*names).test(present(left)):
            return _with_none(emit, left, lambda left: apply(emit, left, right))
        attempts = [(name, left, right) for name in names]
        at = -1 if _goes_first(left, right, reflected) else len(attempts)
        is_same_class = class_of(left) is (class_of(right) or MISSING)
        if reflected in _COMPARISONS or not is_same_class:
            attempts.insert(at, (reflected, right, left))
        for name, receiver, other in attempts:
            if receiver is right and isinstance(right.type, Optional):
                if _special(present(right), reflected):
                    return _with_none(emit, right, lambda right: apply(emit, left, right))
            if _uses_tuples_method(receiver, other, name):
                return emit.call(function, as_tuple(left), as_tuple(right))
            if name == "__ne__" and not _special(receiver, name):  # `object` inverts `__eq__`.
                equal = _call_special(emit, "__eq__", receiver, other)
                if equal.constant is not NotImplemented:
                    return emit.call(operator.not_, equal)
            result = _call_special(emit, name, receiver, other)
            if result.constant is not NotImplemented:
                return result
        if function in (operator.eq, operator.ne):
            if not (_is_object(left) or _is_object(right)):
                return emit.constant(function is operator.ne)
            return emit.call(
                operator.is_ if function is operator.eq else operator.is_not, left, right
            )
        raise TypingError(f"`{names[-1]}` does not take {left.type} and {right.type}")

    for side, accepts in (("left", _having(*names)), ("right", _having(reflected))):

        def body(emit: Emitter, left: Value, right: Value) -> Value:
            return apply(emit, left, right)

        body.__annotations__ = {side: Annotated[Value, accepts]}
        overload(function, precedence=2)(body)


def _register_method(function: Callable[..., Any], name: str) -> None:
    @overload(function, precedence=2)
    def _(emit: Emitter, receiver: Annotated[Value, _having(name)], /, *args: Value) -> Value:
        result = _call_special(emit, name, receiver, *args)
        return scalar(emit.truth(result)) if name in ("__bool__", "__contains__") else result


for _name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split():
    _plain, _reflected, _in_place = f"__{_name}__", f"__r{_name}__", f"__i{_name}__"
    _register_binary(getattr(operator, _plain), [_plain], _reflected)
    _register_binary(getattr(operator, _in_place), [_in_place, _plain], _reflected)
for _name, _mirror in {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}.items():
    _register_binary(getattr(operator, _name), [f"__{_name}__"], f"__{_mirror}__")
_register_binary(operator.ne, ["__ne__"], "__ne__")
for _name in ("neg", "pos", "invert", "getitem", "setitem", "contains"):
    _register_method(getattr(operator, _name), f"__{_name}__")
for _function in (abs, len, int, float, next, round, math.floor, math.ceil):
    _register_method(_function, f"__{_function.__name__}__")
_register_method(operator.truth, "__bool__")


@overload(operator.call)
def _(
    emit: Emitter, callee: Annotated[Value, _having("__call__")], /, *args: Value, **kwargs: Value
) -> Value:
    method = emit.snapshot.read_attribute(callee.type.cls, "__call__")
    return emit.call(method, callee, *args, **kwargs)


def _is_object(value: Value) -> bool:
    return isinstance(value.type, Instance | Reference) and not isinstance(value.type, NamedTuple)


def _is_there(value: Value) -> bool:
    return value.type != void and not isinstance(value.type, Optional | Choice)


AnyObject = Annotated[Value, Accepts("an instance", _is_object)]
There = Annotated[Value, Accepts("a value", _is_there)]


@overload(operator.is_, precedence=1)
def _(emit: Emitter, left: AnyObject, right: There) -> Value:
    cls = left.type.cls
    if not _is_object(right) or right.type.cls is not cls:
        return emit.constant(False)
    emit.classes.require_identity(cls)
    for one in left.type.options:
        for other in right.type.options:
            if one is not other and one.host and other.host:
                if Instance in (type(one.host.type), type(other.host.type)):
                    raise UnsupportedError(
                        f"a kernel cannot tell whether an argument is some other {cls.__name__} "
                        "of the host's",
                        hint="compare their fields, or ask on the host and pass the answer",
                    )
    same = emit.compare(left.node, "==", right.node)
    if cls in emit.classes.in_arrays:
        serials = (heap.serial_of(emit, each) for each in (left, right))
        same = emit.binary(ops.OR, same, are_copies(emit, *serials))
    return scalar(same)


@overload(operator.is_, precedence=1)
def _(emit: Emitter, left: There, right: AnyObject) -> Value:
    return emit.call(operator.is_, right, left)


@overload_each([operator.eq, operator.ne], precedence=-1)
def _(test: Any, emit: Emitter, left: AnyObject, right: Value) -> Value:
    """For an instance with no method for `test`."""
    if test is operator.ne:
        return emit.call(operator.not_, emit.call(operator.eq, left, right))
    if inherited(left.type.cls, "__eq__") is not object.__eq__:
        raise UnsupportedError(f"a kernel cannot compare a {left.type.cls.__name__} with `==`")
    return emit.call(operator.is_, left, right)


@overload_each([operator.eq, operator.ne], precedence=-1)
def _(test: Any, emit: Emitter, left: Value, right: AnyObject) -> Value:
    return emit.call(test, right, left)


@overload(iter, precedence=2)
def _(emit: Emitter, value: Annotated[Value, _having("__iter__")]) -> Value:
    iterator = _call_special(emit, "__iter__", value)
    if not isinstance(iterator.type, protocols.Iterator | protocols.Generator):
        raise UnsupportedError(
            f"the `__iter__` of {value.describe()} gives {iterator.type}, "
            "but a kernel cannot catch the `StopIteration` of a `__next__`",
            hint="make `__iter__` a generator, which yields each item",
        )
    return iterator


@overload(reversed, precedence=2)
def _(emit: Emitter, value: Annotated[Value, _having("__getitem__", "__len__")]) -> Value:
    name = "__getitem__" if _special(value, "__getitem__") else "__len__"
    raise UnsupportedError(
        f"a kernel cannot reverse {value.describe()}, which has its own `{name}`",
        hint="loop over `reversed(range(len(...)))`, and index it",
    )


@overload(operator.truth, precedence=1)
def _(emit: Emitter, value: Annotated[Value, _having("__len__")]) -> Value:
    if isinstance(value.type, Static):
        return evaluate(emit, bool, value)
    return scalar(emit.truth(emit.call(len, value)))


@overload(operator.truth)
def _(emit: Emitter, value: AnyObject) -> Value:
    return emit.constant(True)
