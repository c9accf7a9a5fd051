"""A choice between floats keeps Python's zeros and NaN, which a machine's maximum would not."""

import itertools
import re

import numpy as np
import pytest
from number_support import FLOATS
from support import elementwise

import ptxjit
from ptxjit.lowering.common.signed_zeros import keep_signs_of_zeros

TESTS = [f"{no}x {sign} {{0}}" for no in ("", "not ") for sign in ("<", "<=", ">", ">=")]
CHOICES = [f"x if {test} else {{1}}" for test in TESTS] + ["min({1}, x)", "max({1}, x)"]
ZEROS = list(itertools.product(["kind(0.0)", "kind(-0.0)"], repeat=2))


def each_of(expressions, dtype):
    """A function that replaces `x` in column `i` of `rows[n]` by expression `i`."""
    lines = ["def choose(rows, n):"]
    for index, expression in enumerate(expressions):
        lines += f"    x = rows[n, {index}]", f"    rows[n, {index}] = {expression}"
    scope = {"kind": dtype}
    exec("\n".join(lines), scope)
    return scope["choose"]


def as_kernel(choose):
    choose = ptxjit.jit(choose)
    return ptxjit.jit(lambda rows: choose(rows, ptxjit.grid(1)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_choice_by_a_comparison_with_zero(dtype):
    expressions = [choice.format(*zeros) for choice in CHOICES for zeros in ZEROS]
    choose = each_of(expressions, dtype)
    values = np.array([0.0, -0.0, 1.5, -1.5, np.inf], dtype)
    rows = np.repeat(values[:, None], len(expressions), axis=1)
    expected = rows.copy()
    for n in range(len(values)):
        choose(expected, n)
    as_kernel(choose)[1, len(values)](rows)
    assert rows.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", FLOATS)
def test_only_a_right_minimum_or_maximum_reaches_the_ptx(dtype):
    def instructions(*expressions):
        signature = (ptxjit.from_dtype(dtype)[:, ::1],)
        ptx = ptxjit.compile_ptx(as_kernel(each_of(expressions, dtype)), signature, cc=(9, 0))[0]
        return re.findall(r"\b(min|max)\.b?f", ptx)

    assert not instructions(
        "min(kind(0.0), x)",
        "max(kind(-0.0), x)",
        "kind(0.0) if not x < 0 else x",
        "x if x > kind(-0.0) else kind(-0.0)",
    )
    assert instructions("max(kind(0.0), x)") == ["max"]


def test_a_zero_that_is_constant_once_its_loop_is_unrolled():
    def lowest(x):
        least = 0.0
        for index in range(2):
            least = min(least, x[index])
        x[0] = least

    x = np.array([-0.0, 1.0])
    ptxjit.jit(lowest)[1, 1](x)
    assert not np.signbit(x[0])
    assert "min.f64" not in ptxjit.compile_ptx(lowest, "float64[::1],")[0]


@pytest.mark.parametrize(
    ("constant", "mended"),
    [
        ("zeroinitializer", "splat (float -0.000000e+00)"),
        ("<float 0.000000e+00, float -0.000000e+00>", "<float -0.000000e+00, float -0.000000e+00>"),
    ],
)
def test_vectors_of_zeros(constant, mended):
    text = (
        "  %1 = fcmp olt <2 x float> %0, {}, !dbg !7\n"
        f"  %2 = select <2 x i1> %1, <2 x float> %0, <2 x float> {constant}\n"
    )
    assert keep_signs_of_zeros(text.format(constant)) == text.format(mended)


def floored_by_statements(x):
    if x < 1:
        x = 1.0
    if x > 1:
        return x
    return 1.0


def greatest_of_the_positive_parts(x):
    greatest = 0.0
    for k in range(2):
        greatest = max(greatest, max(x * (k + 1), 0.0))
    return greatest


def capped_in_memory(x):
    held = ptxjit.local.array(1, np.float64)
    held[0] = x
    if held[0] >= 2:
        held[0] = 2
    return min(2.0, held[0])


@pytest.mark.parametrize(
    ("extreme", "expected"),
    [
        (lambda x: max(0.0, max(x, 0.0)), [0.0, 0.0, 0.0, 3.0]),
        (lambda x: min(1.0, min(x, 1.0)), [1.0, -0.0, -3.0, 1.0]),
        (floored_by_statements, [1.0, 1.0, 1.0, 3.0]),
        (greatest_of_the_positive_parts, [0.0, 0.0, 0.0, 6.0]),
        (capped_in_memory, [2.0, -0.0, -3.0, 2.0]),
    ],
)
def test_an_outer_extreme_drops_the_nan_that_an_inner_one_keeps(extreme, expected):
    assert str(elementwise(extreme, np.array([np.nan, -0.0, -3, 3]))) == str(expected)
