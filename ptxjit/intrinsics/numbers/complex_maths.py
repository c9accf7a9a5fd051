"""`cmath`.

The formulas are from W. Kahan, "Branch Cuts for Complex Elementary Functions" (1987). Infinities,
NaNs and signed zeros follow annex G of the C standard, and nothing raises.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.declare import AnyNumber, Real
from ptxjit.intrinsics.numbers.floats import call_float_routine, float_type
from ptxjit.intrinsics.numbers.maths import is_close

_LN2 = math.log(2)
_SCALE = 2.0**60  # Makes any subnormal number normal.
_LARGE = 1e9  # From here on, 1 is lost beside the square, even in a double.


def _call(emit: Emitter, routine: Callable[..., Any], *args: Value) -> Value:
    type = promotion.complex_of(float_type(emit, *args).component)
    return call_float_routine(emit, routine, *args, type=type, slopes=["complex"])


def _meaning_of(function: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(routine: Callable[..., Any]) -> Callable[..., Any]:
        @overload(function)
        def _(emit: Emitter, z: AnyNumber, /) -> Value:
            return _call(emit, routine, z)

        return routine

    return register


@_meaning_of(cmath.isnan)
def _isnan(z: Any) -> Any:
    return math.isnan(z.real) | math.isnan(z.imag)


@_meaning_of(cmath.isinf)
def _isinf(z: Any) -> Any:
    return math.isinf(z.real) | math.isinf(z.imag)


@_meaning_of(cmath.isfinite)
def _isfinite(z: Any) -> Any:
    return math.isfinite(z.real) & math.isfinite(z.imag)


@overload(cmath.isclose)
def _(
    emit: Emitter,
    a: AnyNumber,
    b: AnyNumber,
    *,
    rel_tol: Real | None = None,
    abs_tol: Real | None = None,
) -> Value:
    return is_close(emit, a, b, rel_tol, abs_tol)


@_meaning_of(cmath.phase)
def _phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


@_meaning_of(cmath.polar)
def _polar(z: Any) -> Any:
    return abs(z), _phase(z)


@overload(cmath.rect)
def _(emit: Emitter, r: Real, phi: Real, /) -> Value:
    return call_float_routine(emit, _rect, r, phi, slopes=["complex"])


def _rect(r: Any, phi: Any) -> Any:
    if math.isinf(r) and not math.isfinite(phi):
        return complex(math.inf, phi - phi)
    return complex(_times(r, math.cos(phi)), _times(r, math.sin(phi)))


def _times(a: Any, b: Any) -> Any:
    """A product in which zero beats infinity and NaN."""
    return math.copysign(0, a) * math.copysign(1, b) if a == 0 or b == 0 else a * b


def _rescaling(z: Any) -> Any:
    """A power of two by which `abs(z)` neither overflows nor loses precision."""
    info, x, y = np.finfo(z.dtype), abs(z.real), abs(z.imag)
    if x > info.max / 4 or y > info.max / 4:
        return x.dtype.type(0.25)
    return _SCALE if x < 4 * info.tiny and y < 4 * info.tiny else 1.0


@_meaning_of(cmath.sqrt)
def _sqrt(z: Any) -> Any:
    x, y = z.real, z.imag
    if math.isinf(y):
        return complex(math.inf, y)
    if x == 0 and y == 0:
        return complex(0, y)
    scale = _rescaling(z)
    larger = math.sqrt((abs(x) * scale + abs(z * scale)) * 0.5)
    larger *= 2.0 if scale < 1 else _SCALE**-0.5 if scale > 1 else 1.0
    smaller = abs(y) / (2 * larger)
    if x < 0:
        return complex(smaller, math.copysign(larger, y))
    return complex(larger, math.copysign(smaller, y))


def _overflows_exp(x: Any) -> Any:
    return x > math.log(np.finfo(x.dtype).max) - 1


@_meaning_of(cmath.exp)
def _exp(z: Any) -> Any:
    x, y = z.real, z.imag
    # The result may be finite where exp(x) is not.
    split = _overflows_exp(x)
    size = math.exp(x / 2 if split else x)
    if math.isfinite(x) and not math.isfinite(y):
        return complex(y - y, math.nan)
    result, rest = _rect(size, y), size if split else 1.0
    return complex(_times(result.real, rest), _times(result.imag, rest))


def _log_of_size(z: Any) -> Any:
    scale = _rescaling(z)
    size = abs(z * scale)
    if scale == 1 and 0.7 < size < 1.7:
        x, y = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
        return math.log1p((x - 1) * (x + 1) + y * y) / 2
    return math.log(size) + (2 * _LN2 if scale < 1 else -60 * _LN2 if scale > 1 else 0.0)


@_meaning_of(cmath.log)
def _log(z: Any) -> Any:
    return complex(_log_of_size(z), _phase(z))


@overload(cmath.log)
def _(emit: Emitter, z: AnyNumber, base: AnyNumber, /) -> Value:
    return _call(emit, lambda z, base: _log(z) / _log(base), z, base)


@_meaning_of(cmath.log10)
def _log10(z: Any) -> Any:
    return _log(z) / math.log(10)


def _hyperbolic(z: Any, odd: bool) -> Any:
    x, y = z.real, z.imag
    if math.isinf(x) and not math.isfinite(y):
        return complex(math.inf, y - y)
    if _overflows_exp(abs(x)):
        rest = math.exp(abs(x) / 2)
        cosh, sinh = rest / 2, math.copysign(rest / 2, x)
    else:
        rest, cosh, sinh = 1.0, math.cosh(x), math.sinh(x)
    real = _times(sinh if odd else cosh, math.cos(y))
    imag = _times(cosh if odd else sinh, math.sin(y))
    return complex(_times(real, rest), _times(imag, rest))


@_meaning_of(cmath.cosh)
def _cosh(z: Any) -> Any:
    return _hyperbolic(z, False)


@_meaning_of(cmath.sinh)
def _sinh(z: Any) -> Any:
    return _hyperbolic(z, True)


@_meaning_of(cmath.tanh)
def _tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if y == 0:
        return complex(math.tanh(x), y)
    if not math.isfinite(y):
        return (
            complex(math.copysign(1, x), 0) if math.isinf(x) else complex(_times(x, y - y), y - y)
        )
    tangent = math.tan(y)
    secant_squared = 1 + tangent * tangent
    if abs(x) > 20:
        return complex(math.copysign(1, x), 4 * tangent / secant_squared * math.exp(-2 * abs(x)))
    sinh = math.sinh(x)
    divisor = 1 + secant_squared * sinh * sinh
    real = secant_squared * math.sqrt(1 + sinh * sinh) * sinh
    return complex(real / divisor, tangent / divisor)


def _swapped(z: Any) -> Any:
    """Turns an odd hyperbolic function into the circular one, if done before and after."""
    return complex(z.imag, z.real)


@_meaning_of(cmath.cos)
def _cos(z: Any) -> Any:
    return _cosh(complex(-z.imag, z.real))


@_meaning_of(cmath.sin)
def _sin(z: Any) -> Any:
    return _swapped(_sinh(_swapped(z)))


@_meaning_of(cmath.tan)
def _tan(z: Any) -> Any:
    return _swapped(_tanh(_swapped(z)))


def _inverse_parts(z: Any) -> Any:
    """The real parts of asin(z) and acos(z), and the imaginary part of asin(z)."""
    x, y = z.real, z.imag
    if abs(x) > _LARGE or abs(y) > _LARGE:
        imag = math.copysign(_log_of_size(z) + _LN2, y)
        return math.atan2(x, abs(y)), math.atan2(abs(y), x), imag
    if x == 0 and math.isnan(y):
        return x, math.pi / 2, y
    below, above = _sqrt(1 - z), _sqrt(1 + z)
    return (
        math.atan2(x, below.real * above.real - below.imag * above.imag),
        2 * math.atan2(below.real, above.real),
        math.asinh(below.real * above.imag - below.imag * above.real),
    )


@_meaning_of(cmath.asin)
def _asin(z: Any) -> Any:
    real, _, imag = _inverse_parts(z)
    return complex(real, imag)


@_meaning_of(cmath.acos)
def _acos(z: Any) -> Any:
    _, real, imag = _inverse_parts(z)
    return complex(real, -imag)


@_meaning_of(cmath.asinh)
def _asinh(z: Any) -> Any:
    return _swapped(_asin(_swapped(z)))


@_meaning_of(cmath.acosh)
def _acosh(z: Any) -> Any:
    _, angle, size = _inverse_parts(z)
    return complex(abs(size), math.copysign(angle, z.imag))


@_meaning_of(cmath.atanh)
def _atanh(z: Any) -> Any:
    x, y = abs(z.real), z.imag
    if x > _LARGE**2 or abs(y) > _LARGE**2:
        half = abs(z / 2)
        real = 0.0 if math.isinf(half) else x / 4 / half / half
        imag = math.nan if math.isnan(real) or math.isnan(y) else math.copysign(math.pi / 2, y)
    else:
        if x == 1 and abs(y) < 1 / _LARGE:
            real = (_LN2 - math.log(abs(y))) / 2
        else:
            real = x if x == 0 else math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        imag = math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return complex(math.copysign(real, z.real), imag)


@_meaning_of(cmath.atan)
def _atan(z: Any) -> Any:
    return _swapped(_atanh(_swapped(z)))
