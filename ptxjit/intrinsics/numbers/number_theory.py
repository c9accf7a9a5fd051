"""The functions of `math` that work in integers, and `pow` with a modulus.

Like all integer arithmetic, each result is exact modulo 2**64.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.declare import Integer
from ptxjit.intrinsics.numbers.bits import ffs
from ptxjit.intrinsics.numbers.floats import call_routine
from ptxjit.intrinsics.numbers.rounding import Nothing
from ptxjit.types import int64, uint64

# Beyond this, a constant argument is left for the kernel, since Python's exact result may be huge.
_LARGEST_FOLDED = 1000


def _apply(emit: Emitter, function: Any, routine: Callable[..., Any], *args: Value) -> Value:
    """`routine` of `args`. Python's `function` takes constants, so that they can size an array."""
    type = uint64 if any(arg.type.strong is uint64 for arg in args) else int64
    known = [arg.constant for arg in args]
    is_cheap = function not in (math.factorial, math.perm, math.comb)
    if DYNAMIC not in known and (is_cheap or max(known) <= _LARGEST_FOLDED):
        try:
            return emit.convert(emit.constant(type.wrap(function(*known))), type)
        except ValueError:
            pass
    return emit.convert(call_routine(emit, routine, *args), type)


def _gcd(a: Any, b: Any) -> Any:
    """Stein's algorithm, since a GPU has no instruction that divides."""
    a, b = np.uint64(abs(a)), np.uint64(abs(b))
    if a == 0 or b == 0:
        return a | b
    twos = ffs(a | b) - 1
    a >>= ffs(a) - 1
    while b:
        b >>= ffs(b) - 1
        a, b = min(a, b), max(a, b) - min(a, b)
    return a << twos


def _lcm(a: Any, b: Any) -> Any:
    return np.uint64(abs(a)) // max(_gcd(a, b), 1) * np.uint64(abs(b))


@overload_each([math.gcd, math.lcm])
def _(function: Any, emit: Emitter, *integers: Integer) -> Value:
    routine, identity = (_gcd, 0) if function is math.gcd else (_lcm, 1)
    if len(integers) < 2:
        return emit.call(abs, *integers or [identity])
    return reduce(lambda a, b: _apply(emit, function, routine, a, b), integers)


@overload(math.isqrt)
def _(emit: Emitter, n: Integer, /) -> Value:
    return _apply(emit, math.isqrt, _isqrt, n)


def _isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    # A double's root is never too small, and at most one too large.
    root = np.uint64(min(int(math.sqrt(n)), 2**32 - 1))
    return root - (root * root > n)


@overload(math.factorial)
def _(emit: Emitter, n: Integer, /) -> Value:
    return _apply(emit, math.factorial, lambda n: _perm(n, n), n)


@overload(math.perm)
def _(emit: Emitter, n: Integer, k: Integer, /) -> Value:
    return _apply(emit, math.perm, _perm, n, k)


@overload(math.perm)
def _(emit: Emitter, n: Integer, k: Nothing | None = None, /) -> Value:
    return emit.call(math.factorial, n)


def _perm(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("factorial() and perm() are not defined for negative values")
    product = np.uint64(k <= n)
    # Any 66 consecutive factors make a multiple of 2**64.
    for taken in range(np.int64(min(k, 66))):
        product *= np.uint64(n) - taken
    return product


@overload(math.comb)
def _(emit: Emitter, n: Integer, k: Integer, /) -> Value:
    return _apply(emit, math.comb, _comb, n, k)


def _comb(n: Any, k: Any) -> Any:
    """`comb` modulo 2**64. Only odd numbers can be divided by, so twos are counted apart."""
    if n < 0 or k < 0:
        raise ValueError("comb() is not defined for negative values")
    if k > n:
        return np.uint64(0)
    top, bottom, twos = np.uint64(1), np.uint64(1), 0
    for taken in range(np.int64(min(k, n - k))):
        above, below = np.uint64(n) - taken, taken + 1
        top *= above >> (ffs(above) - 1)
        bottom *= below >> (ffs(below) - 1)
        twos += ffs(above) - ffs(below)
    inverse = bottom  # Right in three bits, and each of Newton's steps doubles that.
    for _ in range(5):
        inverse *= 2 - bottom * inverse
    return top * inverse << twos


@overload(pow)
def _(emit: Emitter, base: Value, exp: Value, mod: Nothing) -> Value:
    return emit.call(pow, base, exp)


@overload(pow)
def _(emit: Emitter, base: Integer, exp: Integer, mod: Integer) -> Value:
    # The result has the sign of the modulus, and so must its type.
    result = _apply(emit, pow, _modular_power, base, exp, mod)
    return emit.convert(result, uint64 if mod.type.strong is uint64 else int64)


def _modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    size = np.uint64(abs(modulus))
    factor = np.uint64(abs(base)) % size
    if base < 0 and factor:
        factor = size - factor
    if exponent < 0:
        factor = _modular_inverse(factor, size)
    result, remaining = 1 % size, np.uint64(abs(exponent))
    while remaining:
        if remaining & 1:
            result = _modular_product(result, factor, size)
        factor = _modular_product(factor, factor, size)
        remaining >>= 1
    return result - size if modulus < 0 and result else result


def _modular_product(a: Any, b: Any, size: Any) -> Any:
    if size <= 2**32:
        return a * b % size
    total = np.uint64(0)
    while b:
        if b & 1:
            total = total - (size - a) if total >= size - a else total + a
        a = a - (size - a) if a >= size - a else a + a
        b >>= 1
    return total


def _modular_inverse(value: Any, size: Any) -> Any:
    """The extended Euclidean algorithm. Its coefficients alternate in sign, so it keeps sizes."""
    a, b, before, now, negative = size, value, np.uint64(0), np.uint64(1), True
    while b:
        a, b, before, now = b, a % b, now, before + a // b * now
        negative = not negative
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return (size - before if negative else before) % size
