"""Functions of integers, against CPython, modulo 2**64."""

import math
import operator

import numpy as np
import pytest
from number_support import evaluate
from support import INTEGERS, call, hostile, pairs

import ptxjit


def check(references, *arrays):
    rows = list(zip(*(array.tolist() for array in arrays), strict=True))
    for index, (function, got) in enumerate(evaluate(references, *arrays).items()):
        type = ptxjit.from_dtype(got.dtype)
        expected = [type.nearest(references[function](*row)) for row in rows]
        wrong = [
            each for each in zip(rows, got.tolist(), expected, strict=True) if each[1] != each[2]
        ]
        assert not wrong, (index, function)


def as_in_python(*functions):
    return {function: function for function in functions}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_functions_of_one_integer(dtype):
    width = np.iinfo(dtype).bits

    def digits(x):
        return format(x % 2**width, f"0{width}b")

    references = {
        ptxjit.popc: lambda x: digits(x).count("1"),
        ptxjit.clz: lambda x: (digits(x) + "1").index("1"),
        ptxjit.ffs: lambda x: digits(x)[::-1].find("1") + 1,
        ptxjit.brev: lambda x: int(digits(x)[::-1], 2),
        np.bitwise_count: int.bit_count,
        np.sign: lambda x: (x > 0) - (x < 0),
        np.reciprocal: lambda x: x if abs(x) == 1 else 0,
        np.square: lambda x: x * x,
        np.signbit: lambda x: x < 0,
        np.ceil: int,
        **as_in_python(
            *(int, float, bool, round, math.floor, math.trunc, math.isfinite, operator.index),
            *(operator.inv, lambda x: x.bit_length(), lambda x: x.real + x.imag + x.conjugate()),
            *(
                lambda x: round(x, -1),
                lambda x: round(x, -18),
                lambda x: round(x, -19) + round(x, 2),
            ),
        ),
    }
    check(references, hostile(dtype))
    assert call(lambda: (ptxjit.clz(dtype(6)), ptxjit.ffs(dtype(6)))) == (width - 3, 2)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint32, np.uint64])
def test_functions_of_two_integers(dtype):
    references = {
        np.fmod: lambda a, b: b and abs(a) % abs(b) * (-1 if a < 0 else 1),
        np.maximum: max,
        np.logical_xor: lambda a, b: bool(a) != bool(b),
        lambda a, b: ptxjit.selp(a & 1, a, b): lambda a, b: a if a & 1 else b,
        lambda a, b: a ** (b & 127) + 2 ** (b & 127): lambda a, b: a ** (b & 127) + 2 ** (b & 127),
        **as_in_python(math.gcd, math.lcm, lambda a, b: math.gcd(a, b, 6) + math.gcd(a)),
    }
    check(references, *pairs(hostile(dtype), hostile(dtype)))


def test_counting_functions():
    functions = as_in_python(math.comb, math.perm, lambda n, k: math.factorial(k))
    check(
        functions,
        *pairs(np.array([0, 1, 5, 20, 66, 67, 200, 2**62]), np.array([0, 1, 3, 21, 33, 70])),
    )
    squares = [
        root * root + off for root in (1, 3, 2**26 + 1, 3037000499, 2**32 - 1) for off in (-1, 0, 1)
    ]
    check(as_in_python(math.isqrt), np.array([*squares, 2**64 - 1], np.uint64))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_pow_with_a_modulus(dtype):
    values = hostile(dtype).tolist()
    moduli = [m for m in (*values, 2**32, 2**32 + 15, 2**61 - 1) if m]
    rows = [
        (b, e, m) for b in values for e in values for m in moduli if e >= 0 or math.gcd(b, m) == 1
    ]
    check(as_in_python(pow), *np.array(rows, dtype).T)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: math.isqrt(n),
        lambda n: math.factorial(n),
        lambda n: math.comb(5, n),
        lambda n: pow(2, n, 4),
        lambda n: pow(2, 2, n + 1),
    ],
)
def test_what_has_no_integer_answer_raises(function):
    with pytest.raises(ValueError):
        call(function, -1)


def test_functions_of_constants_may_size_an_array():
    def sized():
        side = math.ceil(math.log2(100)) + math.comb(4, 2) + math.gcd(12, 18) + int(math.sqrt(17))
        return ptxjit.shared.array(side + round(7.0 // 2) + pow(3, 4, 7) + int("2"), np.int8).size

    assert call(sized) == 7 + 6 + 6 + 4 + 3 + 4 + 2
