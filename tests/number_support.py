"""Evaluates many functions over many values in one launch, and compares floats strictly."""

import ml_dtypes
import numpy as np
from support import type_of

import ptxjit

BFLOAT16 = ml_dtypes.bfloat16
FLOATS = [np.float16, BFLOAT16, np.float32, np.float64]


def table_kernel(functions, **options):
    """A kernel `(outs, arrays)` that stores each function of each position in its own output."""
    functions, indices = tuple(functions), tuple(range(len(functions)))

    def kernel(outs, arrays):
        i = ptxjit.grid(1)
        if i < arrays[0].size:
            args = ()
            for index in POSITIONS[len(arrays)]:
                args = (*args, arrays[index][i])
            for index in indices:
                outs[index][i] = functions[index](*args)

    return ptxjit.jit(kernel, **options)


POSITIONS = tuple(tuple(range(count)) for count in range(5))


def outputs(functions, arrays, **options):
    samples = [array[0] for array in arrays]
    types = [type_of(_wrapped(function), *samples, **options) for function in functions]
    return tuple(np.zeros(len(arrays[0]), type.dtype) for type in types)


def _wrapped(function):
    return lambda *args: function(*args)


def evaluate(functions, *arrays, **options):
    """A dict from each function to an array of its results, in the type that it gives."""
    outs = outputs(functions, arrays, **options)
    table_kernel(functions, **options)[-(-len(arrays[0]) // 64), 64](outs, arrays)
    return dict(zip(functions, outs, strict=True))


def hostile_floats(dtype, *more):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 1000.25, *more]
    sizes = np.array([*map(float, sizes), float(info.max), np.inf])
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def by_numpy(function, *arrays, dtype=None):
    """`function` of arrays without warnings; with `dtype`, computed in doubles and rounded."""
    with np.errstate(all="ignore"):
        if dtype is None:
            return function(*arrays)
        wide = [a.astype(np.complex128 if a.dtype.kind == "c" else np.float64) for a in arrays]
        return np.asarray(function(*wide)).astype(dtype)


def assert_same(got, expected, *inputs, ulps=0, floor=0.0, signed_zeros=True, label=""):
    """Within `ulps` units in the last place of `got`'s type, or of `floor` if that is larger.

    Infinities, NaNs and, by default, the signs of zeros must match.
    """
    expected = np.asarray(expected)
    with np.errstate(all="ignore"):
        if got.dtype.kind in "biumM":
            wrong = got.view(f"u{got.itemsize}") != expected.astype(got.dtype).view(
                f"u{got.itemsize}"
            )
        elif got.dtype.kind == "c":
            size = np.maximum(
                floor, np.nan_to_num(np.maximum(abs(expected.real), abs(expected.imag)), posinf=0)
            )
            wrong = _differs(got.real, expected.real, ulps, size, signed_zeros)
            wrong |= _differs(got.imag, expected.imag, ulps, size, signed_zeros)
        else:
            wrong = _differs(got, expected, ulps, floor, signed_zeros)
    rows = [
        f"{label}{tuple(each[at] for each in inputs)} gave {got[at]!r}, not {expected[at]!r}"
        for at in np.flatnonzero(wrong)
    ]
    assert not rows, f"{len(rows)} wrong:\n" + "\n".join(rows[:8])


def _differs(got, expected, ulps, floor, signed_zeros):
    info = ml_dtypes.finfo(got.dtype)
    got, expected = got.astype(np.float64), expected.astype(got.dtype).astype(np.float64)
    unit = np.maximum(
        np.maximum(abs(expected), floor) * float(info.eps), float(info.smallest_subnormal)
    )
    # Infinity is the float after the largest, and libdevice's `hypot` does round up to it.
    gap = abs(np.clip(got, -float(info.max), float(info.max)) - expected) + np.isinf(got) * unit / 2
    close = np.where(np.isfinite(expected), gap <= ulps * unit, got == expected)
    if signed_zeros:
        close &= (got != 0) | (expected != 0) | (np.signbit(got) == np.signbit(expected))
    return ~(close | (np.isnan(got) & np.isnan(expected)))
