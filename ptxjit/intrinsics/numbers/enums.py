"""Members of enums. Those of an `IntEnum` or an `IntFlag` are numbers as well."""

import enum
import operator
from typing import Annotated, Any

from ptxjit import types
from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import (
    Accepts,
    Attribute,
    constant_of,
    overload,
    overload_each,
)
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.value import DYNAMIC, Conflict, Value, scalar
from ptxjit.intrinsics.declare import static_instance, typed
from ptxjit.intrinsics.numbers.arithmetic import BITWISE, invert_flag
from ptxjit.intrinsics.numbers.floats import select
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, Op, const
from ptxjit.types import Enumeration, IntegerEnumeration, Number, Static, boolean

_ENUMS = Enumeration, IntegerEnumeration


def _is_flag(value: Value) -> bool:
    return isinstance(value.type, _ENUMS) and issubclass(value.type.members, enum.Flag)


Member = Annotated[Value, typed("a member of an enum", *_ENUMS)]
PlainMember = Annotated[Value, typed("a member of an enum", Enumeration)]
Comparable = Annotated[Value, typed("a number or a constant", Enumeration, Number, Static)]
Flag = Annotated[Value, Accepts("a flag", _is_flag)]


@constant_of(enum.Enum, enum.IntEnum, enum.IntFlag, enum.StrEnum)
def _(emit: Emitter, member: Any) -> Value:
    type = _type_of(member.__class__)
    return Value(type, [_code(type, member)])


def _type_of(members: type[enum.Enum]) -> Any:
    try:
        return types.enum_type(members)
    except ArgumentError as error:
        raise TypingError(str(error)) from None


def _code(type: Any, member: enum.Enum) -> Node:
    return const(
        type.leaves[0], type.encode(member) if isinstance(type, Enumeration) else member.value
    )


def _holds_its_value(type: Any) -> bool:
    return issubclass(type.members, int | enum.Flag)


def _known_member(value: Value) -> Any:
    if value.node.op is not CONST:
        return DYNAMIC
    members, code = value.type.members, value.node.attr
    return members(code) if _holds_its_value(value.type) else list(members)[code]


def _is_any(emit: Emitter, value: Value, members: list[enum.Enum]) -> Node:
    return emit.any(emit.compare(value.node, "==", _code(value.type, each)) for each in members)


@overload(Attribute("value"))
def _(emit: Emitter, member: Member) -> Value:
    if _holds_its_value(member.type):
        return scalar(member.node)
    if (known := _known_member(member)) is not DYNAMIC:
        return emit.constant(known.value)
    first, *others = member.type.members
    result = emit.constant(first.value)
    for other in others:
        value = emit.constant(other.value)
        if isinstance(promotion.join(result.type, value.type, True), Conflict):
            raise TypingError(
                f"the values of {member.type} share no type, "
                f"and {member.describe()} is only known at run time",
                hint="compare it with a member",
            )
        result = select(emit, _is_any(emit, member, [other]), value, result)
    return result


@overload(Attribute("name"))
def _(emit: Emitter, member: Member) -> Value:
    if (known := _known_member(member)) is DYNAMIC:
        raise TypingError(
            f"{member.describe()} is only known at run time, and so its name is not a constant",
            hint="compare it with a member",
        )
    return emit.constant(known.name)


@overload(operator.call, precedence=1)  # An enum may also be a dataclass.
def _(
    emit: Emitter, cls: Annotated[Value, static_instance("an enum", enum.EnumType)], value: Value, /
) -> Value:
    members = cls.constant
    type = _type_of(members)
    if value.type == type:
        return value
    if value.constant is not DYNAMIC and not isinstance(value.type, Enumeration):
        try:
            return emit.constant(members(value.constant))
        except ValueError as error:
            raise TypingError(str(error), value.span) from None
    is_flag = issubclass(members, enum.Flag)
    if not (isinstance(value.type, Number) and value.type.kind in ("biu" if is_flag else "biuf")):
        raise TypingError(f"cannot look {value.describe()}, which is {value.type}, up in {type}")
    code = emit.cast(value.node, type.leaves[0])
    valid = const(boolean, issubclass(members, enum.IntFlag))
    if is_flag:
        every_flag = (~members(0)).value
        unknown = emit.binary(ops.AND, code, ~every_flag)
        valid = emit.binary(ops.OR, valid, emit.compare(unknown, "==", 0))
    for member in members:
        if not is_flag and isinstance(member.value, int | float):
            found = emit.call(operator.eq, value, member.value).node
            code = emit.select(found, _code(type, member), code)
            valid = emit.binary(ops.OR, valid, found)
    emit.check(valid, ValueError, value.node, f" is not a valid {type}")
    return Value(type, [code])


@overload(operator.is_, precedence=1)
def _(emit: Emitter, left: Member, right: Member) -> Value:
    if left.type != right.type:
        return emit.constant(False)
    return scalar(emit.compare(left.node, "==", right.node))


def _equal(emit: Emitter, member: Value, other: Value) -> Node:
    if isinstance(other.type, Enumeration):
        return emit.call(operator.is_, member, other).node
    if isinstance(other.type, Static):  # The members of a StrEnum equal their strings.
        return _is_any(
            emit, member, [each for each in member.type.members if each == other.constant]
        )
    if issubclass(member.type.members, float):
        return emit.call(operator.eq, emit.call(Attribute("value"), member), other).node
    return const(boolean, False)


@overload_each([operator.eq, operator.ne])
def _(test: Any, emit: Emitter, left: PlainMember, right: Comparable) -> Value:
    return scalar(emit.binary(ops.XOR, _equal(emit, left, right), test is operator.ne))


@overload_each([operator.eq, operator.ne])
def _(test: Any, emit: Emitter, left: Comparable, right: PlainMember) -> Value:
    return emit.call(test, right, left)


@overload(operator.truth)
def _(emit: Emitter, member: PlainMember) -> Value:
    if _is_flag(member):
        return scalar(emit.compare(member.node, "!=", 0))
    false = [each for each in member.type.members if not each]
    return scalar(emit.invert(_is_any(emit, member, false)))


def _combine(emit: Emitter, op: Op, left: Value, right: Value) -> Node:
    if left.type != right.type:
        raise TypingError(f"cannot combine the flags of {left.type} with those of {right.type}")
    return emit.binary(op, left.node, right.node)


@overload_each(BITWISE, precedence=-1)  # An `IntFlag` goes as an integer.
def _(op: Op, emit: Emitter, left: Flag, right: Flag) -> Value:
    return Value(left.type, [_combine(emit, op, left, right)])


@overload(operator.invert, operator.inv, precedence=-1)
def _(emit: Emitter, flags: Flag) -> Value:
    return invert_flag(emit, flags)


@overload(operator.contains)
def _(emit: Emitter, flags: Flag, wanted: Flag) -> Value:
    return scalar(emit.compare(_combine(emit, ops.AND, flags, wanted), "==", wanted.node))
