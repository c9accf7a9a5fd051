"""Operators, `math` and NumPy's ufuncs on every float type."""

import math
import operator
import sys
from fractions import Fraction

import numpy as np
import pytest
from number_support import BFLOAT16, FLOATS, assert_same, by_numpy, evaluate, hostile_floats
from support import BACKEND, call, elementwise, hostile, pairs, type_of

import ptxjit
from ptxjit import bfloat16, float16, float32, float64, fp16, types

# NVIDIA documents up to 4 units for these, and NumPy has some of its own.
ULPS = {np.float16: 1, BFLOAT16: 1, np.float32: 6, np.float64: 6}

EXACT_UNARY = [
    *(np.negative, np.positive, np.absolute, np.fabs, np.sqrt, np.square, np.reciprocal, np.sign),
    *(np.floor, np.ceil, np.trunc, np.rint, np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.logical_not, np.conjugate),
]
ROUNDED_UNARY = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.cbrt),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.degrees, np.radians),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
]
EXACT_BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.fmod, np.remainder, np.copysign),
    *(np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.heaviside),
]
EXTREMES = [np.maximum, np.minimum, np.fmax, np.fmin]
ROUNDED_BINARY = [np.power, np.arctan2, np.hypot, np.logaddexp, np.logaddexp2, np.floor_divide]


def check_against_numpy(results, inputs, exact):
    dtype = inputs[0].dtype
    for ufunc, got in results.items():
        assert got.dtype == (bool if ufunc.types[0].endswith("?") else dtype) or got.dtype == dtype
        assert_same(
            got,
            by_numpy(ufunc, *inputs, dtype=got.dtype),
            *inputs,
            ulps=0 if ufunc in exact else ULPS[dtype.type],
            floor=1 if ufunc in (np.logaddexp, np.logaddexp2) else 0,
            signed_zeros=ufunc not in EXTREMES,
            label=ufunc.__name__,
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_ufuncs(dtype):
    x = hostile_floats(dtype, 0.999, 3.14159, 11, 80, 700, 2.0**23 + 1, 1e22)
    check_against_numpy(evaluate(EXACT_UNARY + ROUNDED_UNARY, x), [x], EXACT_UNARY)


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_ufuncs(dtype):
    x, y = pairs(hostile_floats(dtype, 3), hostile_floats(dtype, 3))
    results = evaluate([*EXACT_BINARY, *EXTREMES, *ROUNDED_BINARY, np.nextafter], x, y)
    stepped = np.where(x == y, y, by_numpy(np.nextafter, x, y))
    assert_same(results.pop(np.nextafter), stepped, x, y)
    check_against_numpy(results, [x, y], EXACT_BINARY + EXTREMES)


def by_python(function, *arrays):
    """The rows for which `function` does not raise, and its results there."""
    rows = {}
    for at, args in enumerate(zip(*(array.tolist() for array in arrays), strict=True)):
        try:
            rows[at] = function(*args)
        except (ValueError, OverflowError, ZeroDivisionError):
            pass
    return list(rows), np.array(list(rows.values()))


def since(*names):
    return [getattr(math, name) for name in names if hasattr(math, name)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_of_one_argument(dtype):
    exact = [
        *(math.isnan, math.isinf, math.isfinite, bool, float, *since("signbit")),
        *(lambda x: math.modf(x)[0], lambda x: math.modf(x)[1], lambda x: x.is_integer()),
        *(lambda x: math.frexp(x)[0], lambda x: math.frexp(x)[1], lambda x: math.hypot(x)),
        *(
            lambda x: math.ldexp(x, 3),
            lambda x: math.ldexp(x, -130),
            lambda x: math.ldexp(x, -(2**40)),
        ),
        *(lambda x: x % 1, lambda x: x % 4.0, lambda x: math.fmod(x, 2), lambda x: x // 1.0),
    ]
    rounded = [math.erf, math.erfc, math.gamma, math.lgamma, ptxjit.cbrt]
    x = hostile_floats(dtype, 0.75, 20.5, 2.0**23 + 1)
    for function, got in evaluate(exact + rounded, x).items():
        rows, expected = by_python(math.cbrt if function is ptxjit.cbrt else function, x)
        ulps, floor = (0, 0) if function in exact else (16, function is math.lgamma)
        # Windows' own gamma underflows to +0 from either side.
        signed = function is not math.gamma or (sys.platform, BACKEND) != ("win32", "cpu")
        tolerance = dict(ulps=ulps, floor=floor, signed_zeros=signed)
        assert_same(got[rows], expected, x[rows], label=function, **tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_of_two_arguments(dtype):
    exact = [math.remainder, math.isclose, min, max, lambda x, y: math.isclose(x, y, rel_tol=0.26)]
    rounded = [
        *(math.log, math.pow, lambda x, y: math.hypot(x / 4, y / 4, 2)),
        *(lambda x, y: math.dist((x, 1), (y, 4)), lambda x, y: math.prod((x, y), start=0.5)),
    ]
    values = hostile_floats(dtype)
    x, y = pairs(values, values[abs(values) != np.finfo(dtype).smallest_subnormal])
    for function, got in evaluate(exact + rounded, x, y).items():
        rows, expected = by_python(function, x, y)
        if function is rounded[-1]:
            expected = by_numpy(lambda x, y: 0.5 * x * y, x, y)
        ulps = 0 if function in exact else 8
        assert_same(got[rows], expected, x[rows], y[rows], ulps=ulps, label=function)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_neighbouring_floats(dtype):
    def two_up(x):
        return math.nextafter(x, dtype(np.inf), steps=2)

    x, up = hostile_floats(dtype), dtype(np.inf)
    results = evaluate([two_up, math.ulp, np.spacing], x)
    assert_same(results[two_up], by_numpy(lambda x: np.nextafter(np.nextafter(x, up), up), x), x)
    below_top = np.minimum(abs(x), np.nextafter(np.finfo(dtype).max, dtype(0)))
    ulp = np.where(np.isinf(x), up, by_numpy(np.spacing, below_top))
    assert_same(results[math.ulp], ulp, x)
    assert_same(
        results[np.spacing], by_numpy(lambda x: np.nextafter(x, np.where(x < 0, -up, up)) - x, x), x
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_powers_keep_the_edges_of_pow(dtype):
    exponents = [0, 1, 2, 3, 2.0, 7, 16, 17, 5.0, -1, -2, -3.0, -21, 0.5, -0.5, 1.5, 2**40 + 1]
    functions = [lambda x, n=n: x**n for n in exponents]
    x = hostile_floats(dtype, 1.001)
    results = evaluate([*functions, lambda x: 2**x], x)
    assert_same(results.popitem()[1], by_numpy(np.exp2, x, dtype=dtype), x, ulps=3)
    for n, got in zip(exponents, results.values(), strict=True):
        expected = by_numpy(np.power, x, np.full(len(x), n), dtype=dtype)
        assert got.dtype == dtype
        assert_same(got, expected, x, ulps=4 if abs(n) > 16 else max(abs(n), 2), label=n)


def test_a_huge_odd_exponent_keeps_the_sign():
    assert call(lambda x, n: (x**n, x ** (n + 1)), np.float32(-1), 2**60 + 1) == (-1, 1)


def test_round_with_digits_is_pythons():
    rng = np.random.default_rng(0)
    ties = (rng.integers(-(10**6), 10**6, 300) + 0.5) / 10.0 ** rng.integers(-3, 6, 300)
    values = np.concatenate([hostile_floats(np.float64, 2.675, 0.285, 25, 1e22, 2.0**52 + 1), ties])
    x, n = pairs(values, np.array([-400, -22, -3, -2, -1, 0, 1, 2, 3, 4, 5, 15, 22, 2**40]))
    results = evaluate([round, np.round], x, n)
    rows, expected = by_python(round, x, n)
    assert_same(results[round][rows], expected, x[rows], n[rows])
    for digits in (-2, 0, 3):
        rows = (n == digits) & (abs(x) < 1e12)
        assert_same(results[np.round][rows], np.round(x[rows], digits), x[rows])
    assert call(lambda x: (round(x, 2), round(x, None)), np.float32(1.125)) == (np.float32(1.12), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_through_an_integer_and_back(dtype):
    def whole(x):
        return 0 if math.isnan(x) else int(min(max(x, -(2**63)), 2**63 - 1))

    functions = [lambda x: dtype(int(x)), lambda x: dtype(math.floor(x)), int, np.uint64]
    x = hostile_floats(dtype, 2.0**63, 2.0**64, 2.0**31)
    back, floored, signed, unsigned = evaluate(functions, x).values()
    assert signed.tolist() == list(map(whole, x.tolist()))
    assert unsigned.tolist() == [int(min(v, 2**64 - 1)) if v > 0 else 0 for v in x.tolist()]
    assert_same(back, signed, x)
    assert_same(floored, list(map(whole, np.floor(x).tolist())), x)


def nearest(value, dtype):
    """The float of `dtype` nearest a fraction, with ties to even, by search."""
    finite = np.arange(np.array(np.inf, dtype).view(np.uint16), dtype=np.uint16)
    grid = [*finite.view(dtype).astype(float), 2.0**16 if dtype is np.float16 else 2.0**128]
    at = min(int(np.searchsorted(grid, float(abs(value)))), len(finite))
    best = min({max(at - 1, 0), at}, key=lambda k: (abs(Fraction(grid[k]) - abs(value)), k % 2))
    return math.copysign(math.inf if best == len(finite) else grid[best], value)


@pytest.mark.parametrize("short", [float16, bfloat16])
def test_casts_to_short_floats_round_once(short):
    dtype, step = short.dtype.type, 2.0 ** -types.precision(short)
    ties = [(1 + k * step) * scale for k in (1, 3) for scale in (1, 2.0**-14, -(2.0**15))]
    ties += [65520, 2.0**-25, 3 * 2.0**-25, 2.0**-134, (2 - 2.0**-8) * 2.0**127]
    doubles = np.array([tie * (1 + nudge) for tie in ties for nudge in (0, 2.0**-50, -(2.0**-50))])
    integers = [(257 << shift) + nudge for shift in (0, 22, 54) for nudge in (-1, 0, 1)]
    integers = np.array([*integers, *(-each for each in integers), 0, -(2**63), 65519, 2049])
    for values in (doubles, integers, integers.astype(np.uint64), integers.astype(np.int32)):
        expected = [nearest(Fraction(value), dtype) for value in values.tolist()]
        assert_same(evaluate([short], values)[short], expected, values)
        assert [float(short(value)) for value in values.tolist()] == expected
    constant = float(doubles[1])
    assert call(lambda: short(constant)) == 1 + 2 * step


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_short_fma_rounds_once(dtype):
    # The product is a tie, which only the tiny addend breaks.
    p, tiny = (
        types.precision(ptxjit.from_dtype(dtype)),
        2.0 ** (-24 if dtype is np.float16 else -100),
    )
    rows = [(3 * 2**3, 2 ** (p - 1) + odd, c) for odd in (1, 3) for c in (tiny, -tiny, 0)]
    a, b, c = np.array(rows, float).astype(dtype).T
    expected = [nearest(Fraction(x * y) + Fraction(z), dtype) for x, y, z in rows]
    for got in evaluate([ptxjit.fma, lambda a, b, c: a * b + c], a, b, c).values():
        assert_same(got, expected, a, b, c)


def test_fp16_functions():
    x, y = pairs(hostile_floats(np.float16), hostile_floats(np.float16))
    unary = {
        **{"hneg": np.negative, "habs": np.abs, "hsin": np.sin, "hcos": np.cos, "htanh": np.tanh},
        **{"hlog": np.log, "hlog2": np.log2, "hlog10": np.log10, "hexp": np.exp, "hexp2": np.exp2},
        **{"hexp10": lambda x: 10**x, "hsqrt": np.sqrt, "hrsqrt": lambda x: 1 / np.sqrt(x)},
        **{"hrcp": np.reciprocal, "hfloor": np.floor, "hceil": np.ceil, "htrunc": np.trunc},
        **{"hrint": np.rint, "htanh_approx": np.tanh},
    }
    binary = {
        **{"hadd": np.add, "hsub": np.subtract, "hmul": np.multiply, "hdiv": np.divide},
        **{
            "hmax": np.fmax,
            "hmin": np.fmin,
            "heq": np.equal,
            "hne": lambda a, b: (a < b) | (a > b),
        },
        **{"hge": operator.ge, "hgt": operator.gt, "hle": operator.le, "hlt": operator.lt},
    }
    assert {*unary, *binary, "hfma"} == set(fp16.__all__)
    for references, inputs in (unary, [x]), (binary, [x, y]):
        results = evaluate([getattr(fp16, name) for name in references], *inputs)
        for (name, reference), got in zip(references.items(), results.values(), strict=True):
            assert got.dtype in (np.float16, bool)
            expected = by_numpy(reference, *inputs, dtype=got.dtype)
            assert_same(got, expected, *inputs, ulps=1, signed_zeros="hm" not in name, label=name)
    assert call(lambda x: fp16.hfma(x, 3, 0.1), 2.0) == np.float16(6.1)


@pytest.mark.parametrize(
    "function, arguments, expected",
    [
        (operator.add, [float16, float16], float16),
        (operator.mul, [bfloat16, bfloat16], bfloat16),
        (operator.add, [float16, bfloat16], float32),
        (operator.add, [float16, types.int8], float32),
        (operator.add, [bfloat16, float64], float64),
        (lambda x: x * 0.5, [float16], float32),
        (lambda x: x**2, [float16], float32),
        (math.exp, [bfloat16], bfloat16),
        (math.atan2, [float32, types.int64], float32),
        (lambda x: x * math.sqrt(2), [float32], float32),
        (lambda x: x * np.sqrt(2), [float32], float64),
        (np.floor, [types.int16], types.int16),
        (lambda x: np.maximum(x, 0), [float32], float32),
        (lambda x: np.clip(x, 0.0, None), [float32], float32),
        (lambda x: round(x, 2), [float32], float32),
    ],
)
def test_result_types(function, arguments, expected):
    assert type_of(lambda *args: function(*args), *arguments) is expected


def test_our_routines_keep_float32_under_numbas_promotion():
    def routines(x):
        return x % x, math.degrees(x), math.modf(x)[0], round(x, 1), math.isclose(x, x)

    assert type_of(routines, float32, weak_floats=False).members == (*[float32] * 4, types.boolean)
    assert "float64" not in ptxjit.jit(routines, device=True, weak_floats=False).inspect_types(
        float32
    )


def test_fastmath_stays_close():
    functions = [
        np.sin,
        np.cos,
        np.tan,
        np.tanh,
        np.exp,
        np.exp2,
        np.log,
        np.log2,
        np.log10,
        np.sqrt,
    ]
    functions += [lambda x: x**1.7, lambda x: (-x) ** 19, lambda x: x**-0.5, lambda x: 3 / x]
    functions += [lambda x: (x - x) ** (x - x)]
    x = np.linspace(0.05, 1.4, 28, dtype=np.float32)
    for function, got in evaluate(functions, x, fastmath=True).items():
        np.testing.assert_allclose(got, by_numpy(function, x, dtype=float), rtol=1e-3, atol=1e-5)


def test_numpys_other_functions_of_scalars():
    functions = [
        *(lambda x, y: np.clip(x, -1, y), lambda x, y: np.where(x > 0, x, y), np.isclose),
        *(lambda x, y: np.isclose(x, y, 0.3, 0.2, equal_nan=True), np.float_power),
        *(lambda x, y: np.real(x) + np.imag(y), lambda x, y: np.angle(x)),
        *(lambda x, y: np.nan_to_num(x), lambda x, y: np.nan_to_num(x, nan=-1, neginf=2.5)),
        *(lambda x, y: np.isposinf(x) | np.isneginf(y), lambda x, y: np.sinc(np.clip(x, 0, 0.5))),
    ]
    x, y = pairs(hostile(np.float32), hostile(np.float32))
    for function, got in evaluate(functions, x, y).items():
        expected = by_numpy(function, x, y)
        assert got.dtype == expected.dtype
        assert_same(
            got, expected, x, y, ulps=3, signed_zeros=False, label=functions.index(function)
        )


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_a_round_integer_that_is_too_large_for_a_half_becomes_infinite(dtype):
    def through_a_half(x):
        return np.float32(np.float16(dtype(dtype(x) << 10)))

    assert elementwise(through_a_half, np.array([3, 63, 64], np.uint8)) == [3072, 64512, np.inf]


@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.truediv])
def test_a_bfloat16_keeps_its_range_on_the_way_to_a_float16(operation):
    def mixed(x, y):
        return np.float16(operation(np.float32(x), np.float32(y)))

    x = np.array([2.0**16, 2.0**17, 2.0**-26], BFLOAT16)
    y = np.array([-(2.0**16) + 256, 2.0**-10, 2.0**-25], BFLOAT16)
    with np.errstate(over="ignore"):
        assert elementwise(mixed, x, y) == [mixed(*pair) for pair in zip(x, y, strict=True)]
    ptx = ptxjit.compile_ptx(mixed, (bfloat16, bfloat16), device=True)[0]
    assert ptx.count("cvt.rn.f16") == 1


@pytest.mark.parametrize(
    "integer, between",
    [(np.int8, bfloat16), (np.int64, np.float32), (np.int32, ptxjit.libdevice.int2float_rn)],
)
def test_the_negative_of_a_true_test_is_minus_one_as_a_bfloat16(integer, between):
    def negated(x, y):
        return bfloat16(between(integer(-integer((x > 0) & (y > 3)))))

    assert elementwise(negated, *np.array([[0, 2], [4, 4]], np.int32)) == [0, -1]
    ptx = ptxjit.compile_ptx(negated, (ptxjit.int32,) * 2, device=True, cc=(9, 0))[0]
    assert "-1, 0, %p" in ptx
