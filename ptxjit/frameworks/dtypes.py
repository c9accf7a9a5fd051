"""PyTorch's dtypes name our types. In a kernel, each is NumPy's dtype of the same name."""

from __future__ import annotations

import sys
from typing import Any

from ptxjit import types
from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of, constant_rule
from ptxjit.frontend.values.value import Value, static


def _number_named_by(written: Any) -> types.Number | None:
    if not isinstance(written, getattr(sys.modules.get("torch"), "dtype", ())):
        return None
    number = types.NUMBERS.get(str(written).removeprefix("torch."))
    if number is None:
        raise ArgumentError(f"kernels have no type for {written}")
    return number


types.type_rule(_number_named_by)
_other_object = constant_rule(object) or (lambda emit, value: static(value))


@constant_of(object)
def _(emit: Emitter, value: object) -> Value:
    try:
        number = _number_named_by(value)
    except ArgumentError as error:
        raise TypingError(str(error)) from None
    return _other_object(emit, value) if number is None else static(number.dtype)
