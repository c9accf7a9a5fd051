"""Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3".

It has no state: a number is a function of a seed and a counter. These functions run on the host
too, with the same bits.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ptxjit.errors import ArgumentError
from ptxjit.frontend.typing.calls import inline
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.declare import DType, Integer
from ptxjit.types import float32, float64, uint32, uint64

_MULTIPLIERS = uint64(0xD2511F53), uint64(0xCD9E8D57)
_KEY_STEPS = uint64(0x9E3779B9), uint64(0xBB67AE85)
_ROUNDS = tuple(range(10))


def philox4x32(counter: Any, key: Any) -> Any:
    """Four random uint32, from a `counter` of four 32-bit words and a `key` of two."""
    c0, c1, c2, c3 = uint32(counter[0]), uint32(counter[1]), uint32(counter[2]), uint32(counter[3])
    k0, k1 = uint32(key[0]), uint32(key[1])
    for _ in _ROUNDS:
        low0, high0 = _halves(_MULTIPLIERS[0] * c0)
        low1, high1 = _halves(_MULTIPLIERS[1] * c2)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = uint32(_KEY_STEPS[0] + k0), uint32(_KEY_STEPS[1] + k1)
    return c0, c1, c2, c3


def bits(seed: int, counter: int) -> Any:
    """Four random uint32. The 64-bit `seed` is the key, and `counter` the two low words."""
    low, high = _halves(_unsigned(counter))
    return philox4x32((low, high, 0, 0), _halves(_unsigned(seed)))


def uniform(seed: int, counter: int, dtype: Any = float32) -> Any:
    """A random float32 (or float64) from 0 up to but not including 1.

    Each pair of a 64-bit `seed` and `counter` gives an independent number, on every back end.
    """
    words = bits(seed, counter)
    return _fraction(words[0], words[1], dtype)


def normal(seed: int, counter: int, dtype: Any = float32) -> Any:
    """A random float32 (or float64) of mean 0 and variance 1. Otherwise like `uniform`."""
    words = bits(seed, counter)
    if _is_double(dtype):
        radial = 1 - _fraction(words[0], words[1], dtype)
    else:
        # All 32 bits, since the smallest values make the tails.
        radial = (float32(words[0]) + float32(0.5)) * float32(2.0**-32)
    angle = math.tau * _fraction(words[2], words[3], dtype)
    result = math.sqrt(-2 * math.log(radial)) * math.cos(angle)
    return float64(result) if _is_double(dtype) else float32(result)


def _unsigned(seed_or_counter: Any) -> Any:
    return uint64(operator.index(seed_or_counter))  # A float would quietly lose its fraction.


def _halves(value: Any) -> Any:
    return uint32(value), uint32(value >> 32)


def _is_double(dtype: Any) -> bool:
    if np.dtype(dtype) != np.float32 and np.dtype(dtype) != np.float64:
        raise ArgumentError("the `dtype` of a random number is float32 or float64")
    return bool(np.dtype(dtype) == np.float64)


def _fraction(high: Any, low: Any, dtype: Any) -> Any:
    if _is_double(dtype):
        return float64((uint64(high) << 21) | uint64(low >> 11)) * 2.0**-53
    return float32(high >> 8) * float32(2.0**-24)


# These refuse a wrong argument by its own name, before it fails somewhere within.


@overload(bits)
def _(emit: Emitter, seed: Integer, counter: Integer) -> Value:
    return inline(emit, bits, [seed, counter], {})


@overload_each([uniform, normal])
def _(
    function: Any, emit: Emitter, seed: Integer, counter: Integer, dtype: DType | None = None
) -> Value:
    return inline(emit, function, [seed, counter, *filter(None, [dtype])], {})
