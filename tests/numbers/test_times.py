"""datetime64 and timedelta64, against NumPy."""

import operator

import numpy as np
import pytest
from number_support import assert_same, by_numpy, evaluate
from support import pairs, type_of

import ptxjit
from ptxjit import NPDatetime, NPTimedelta

NAT = np.iinfo(np.int64).min
COUNTS = np.array([NAT, -100_003, -61, -1, 0, 1, 7, 60, 100_003])
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
EXTREMES = [np.maximum, np.minimum, np.fmax, np.fmin]
DIVISIONS = [operator.truediv, operator.floordiv, operator.mod]


def check(functions, *arrays):
    for function, got in evaluate(functions, *arrays).items():
        expected = by_numpy(function, *arrays)
        assert got.dtype == expected.dtype, function
        assert_same(got, expected, *arrays, label=function)


@pytest.mark.parametrize(
    "left, right, functions",
    [
        ("M8[D]", "M8[s]", [operator.sub, *COMPARISONS, *EXTREMES]),
        ("M8[Y]", "M8[W]", [operator.sub, *COMPARISONS]),
        ("M8[M]", "m8[h]", [operator.add, operator.sub, lambda date, span: span + date]),
        ("M8[Y]", "m8[M]", [operator.add, operator.sub]),
        ("m8[10ms]", "m8[4s]", [operator.add, operator.sub, *DIVISIONS, *COMPARISONS, *EXTREMES]),
        ("m8[Y]", "m8[M]", [operator.add, *DIVISIONS, lambda a, b: divmod(a, b)[1]]),
    ],
)
def test_operators_between_units(left, right, functions):
    check(functions, *pairs(COUNTS.view(left), COUNTS.view(right)))


@pytest.mark.parametrize("factors", [[-7, -1, 0, 2], [-2.5, 0.0, 0.3, np.inf, np.nan]])
def test_scaling_a_duration(factors):
    functions = [operator.mul, lambda span, k: k * span, operator.truediv, operator.floordiv]
    check(functions, *pairs(COUNTS.view("m8[s]"), np.array(factors)))


def test_functions_of_one_duration():
    hour, functions = np.timedelta64(1, "h"), [operator.neg, operator.pos, abs, np.sign, np.isnat]
    functions += [
        lambda t: t + hour,
        lambda t: t > np.timedelta64(1, "m"),
        lambda t: t.view(np.int64),
    ]
    functions += [
        lambda t: np.datetime64("2020-02-28") + t,
        lambda t: t.astype(np.int64),
        np.isfinite,
    ]
    check(functions, COUNTS.view("m8[s]"))


@pytest.mark.parametrize("source", ["Y", "M", "W", "D", "7h", "us"])
def test_casts_between_units_round_down(source):
    around_leap_days = np.arange("1899-12-25", "2001-03-05", 5, dtype="M8[D]")
    dates = np.concatenate([COUNTS.view(f"M8[{source}]"), around_leap_days.astype(f"M8[{source}]")])
    units = ["Y", "M", "3M", "W", "D", "s"]
    check([lambda date, to=f"M8[{unit}]": date.astype(to) for unit in units], dates)


def test_stores_joins_and_arguments_convert_units():
    @ptxjit.jit("void(datetime64[s][:], datetime64[h], timedelta64[m][:])")
    def kernel(out, start, spans):
        latest = start
        for span in spans:
            latest = max(latest, start + span)
        out[0], out[1], out[2] = latest, start + 1, np.datetime64(spans.size, "D")
        out[3] = np.datetime64("NaT", "s") if spans[0] else start

    out = np.zeros(4, "M8[s]")
    kernel[1, 1](out, np.datetime64("2024-02-29"), np.array([5, 90, -3], "m8[m]"))
    expected = ["2024-02-29T01:30", "2024-02-29T01:00", "1970-01-04", "NaT"]
    np.testing.assert_array_equal(out, np.array(expected, "M8[s]"))


@pytest.mark.parametrize(
    "function, arguments",
    [
        (lambda a, b: a + b, [NPDatetime("s"), NPDatetime("s")]),
        (lambda a, b: a + b, [NPTimedelta("M"), NPTimedelta("D")]),
        (lambda a, b: a + b, [NPDatetime("D"), NPTimedelta("Y")]),
        (lambda a, b: a < b, [NPDatetime("s"), NPTimedelta("s")]),
        (lambda a, b: a - b, [NPDatetime("W"), NPDatetime("as")]),
        (lambda a: a * 2, [NPDatetime("s")]),
        (lambda a: a + 0.5, [NPTimedelta("s")]),
        (lambda a: np.timedelta64(a, "fortnights"), [ptxjit.int64]),
        (lambda a: np.datetime64("soon"), [ptxjit.int64]),
    ],
)
def test_what_numpy_refuses_is_refused(function, arguments):
    with pytest.raises(ptxjit.TypingError):
        type_of(function, *arguments)
