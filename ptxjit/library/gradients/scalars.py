"""The floats that totals and single elements give under a tape."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of
from ptxjit.frontend.values.value import Value
from ptxjit.library.gradients.elements import is_float
from ptxjit.library.ndarray import elementwise
from ptxjit.memo import cached_property
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.passing.argument_kinds import Passed, Plain, passed_as

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


class TapeScalar(NDArrayOperatorsMixin, DeviceArray):
    """A float that stays on the device, so that a tape can follow what is computed from it.

    It stands where a NumPy scalar would: in arithmetic, comparisons, NumPy's ufuncs, formats and
    launches. Once no tape records, what is computed from it is a NumPy scalar.
    """

    is_scalar = True

    def __init__(self, array: DeviceArray, value: Any = None) -> None:
        super().__init__(array.memory, array.address, array.element, (), (), writable=False)
        self.array = array
        if value is not None:
            vars(self)["value"] = value

    @cached_property
    def value(self) -> Any:
        """The NumPy scalar, which carries no gradient."""
        with unobserved():
            return self.array.getitem(())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if options.get("out", (None,))[0] is self:  # As for any number, `+=` gives a new one.
            del options["out"]
        if method == "__call__" and not options and ufunc.nout == 1 and not ufunc.signature:
            return _apply(ufunc, *inputs)
        return getattr(ufunc, method)(*map(_read, inputs), **options)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return _as_scalar(self.array.astype(dtype)) if local.observer else self.value.astype(dtype)

    # These give no float, so no gradient is lost.

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"TapeScalar({self.value!r})"

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __str__(self) -> str:
        return str(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value) if digits is None else round(_read(self), digits)

    def __reduce__(self) -> tuple[Any, ...]:
        reduced: tuple[Any, ...] = _read(self).__reduce__()
        return reduced

    def __copy__(self) -> DeviceArray:
        return self

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self

    # Its views and copies are ordinary arrays.

    def blank(self, *arguments: Any, **keywords: Any) -> Any:
        return self.array.blank(*arguments, **keywords)

    def _at(self, *arguments: Any) -> Any:
        view = self.array._at(*arguments)
        view.writable = False
        return view


def _apply(ufunc: np.ufunc, *inputs: Any) -> Any:
    has_array = any(isinstance(x, DeviceArray) and not isinstance(x, TapeScalar) for x in inputs)
    if not has_array:
        if not local.observer or ufunc in _COMPARISONS:
            return ufunc(*(x.value if isinstance(x, TapeScalar) else x for x in inputs))
        if any(isinstance(x, np.ndarray) and x.ndim for x in inputs):
            return ufunc(*map(_read, inputs))
    # A NumPy scalar on the left of an operator may come as an array with no axes.
    plain = (x[()] if isinstance(x, np.ndarray) else x for x in inputs)
    result = elementwise.apply(ufunc, *(x.array if isinstance(x, TapeScalar) else x for x in plain))
    return result if has_array or result is NotImplemented or result.shape else _as_scalar(result)


def _as_scalar(array: DeviceArray) -> Any:
    return TapeScalar(array) if is_float(array.element) else array.getitem(())


def _read(value: Any) -> Any:
    """`value` on the host, by a read that the tape sees."""
    return value.array.copy_to_host()[()] if isinstance(value, TapeScalar) else value


class PassedScalar(Plain):
    """A kernel gets the `value`, and its backward kernel the `array`."""

    array: DeviceArray


@passed_as.register(TapeScalar)
def _(value: TapeScalar, weak_floats: bool) -> Passed:
    passed = PassedScalar(value.element, value.value)
    passed.array = value.array
    return passed


@constant_of(TapeScalar)
def _(emit: Emitter, value: TapeScalar) -> Value:
    """A kernel that captures one reads it from its array."""
    return emit.call(operator.getitem, emit.constant(value.array), ())
