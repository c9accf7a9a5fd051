"""`raise` and `assert`. The thread stops, and the host raises the error when it next waits."""

import operator
from dataclasses import dataclass
from typing import Annotated

from ptxjit.errors import TypingError
from ptxjit.frontend import protocols
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.overloads import Accepts, overload
from ptxjit.frontend.values import DYNAMIC, Value, struct
from ptxjit.intrinsics.declare import typed
from ptxjit.types import Struct


@dataclass(frozen=True, repr=False)
class Raised(Struct):
    """An exception. Its members are its arguments."""

    error: type[BaseException]


def _is_exception_class(value: Value) -> bool:
    return isinstance(value.constant, type) and issubclass(value.constant, BaseException)


ExceptionClass = Annotated[Value, Accepts("an exception class", _is_exception_class)]


@overload(operator.call)
def _(emit: Emitter, error: ExceptionClass, *args: Value) -> Value:
    return struct(Raised, args, error.constant)


@overload(protocols.throw)
def _(emit: Emitter, error: ExceptionClass) -> None:
    raise emit.fail(error.constant)


@overload(protocols.throw)
def _(emit: Emitter, exception: Annotated[Value, typed("an exception", Raised)]) -> None:
    args = [member.constant for member in exception.members]
    if any(arg is DYNAMIC for arg in args):
        raise TypingError("the arguments of an exception must be constants")
    raise emit.fail(exception.type.error, ", ".join(map(str, args)))
