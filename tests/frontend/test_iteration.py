"""Tuples, ranges, iterators, comprehensions and generators."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from like_python import like_python
from support import call

import ptxjit
from ptxjit import unroll

PRIMES = 2, 3, 5, 7, 11


@like_python
def test_a_tuple_takes_a_run_time_index(n):
    return PRIMES[n % 5], PRIMES[n % -5], (n, 0.5)[n & 1], ((1, n), (n, 2))[n > 3][n % 2]


@like_python
def test_tuples_are_joined_sliced_and_searched(n):
    items = (n,) + PRIMES[1:3] + 2 * (n % 3,)
    return items[::-2], len(items), n in PRIMES, n not in {1, 4}, items.count(3), items.index(5)


@like_python
def test_tuples_compare_in_order(n):
    left, right = (n // 4, n % 3), (1, 1)
    return left < right, left <= right, left == right, left != right, left > (1,), left == (1,)


@like_python
def test_unpacking(n):
    (a, b), *middle, last = (n, 2), *PRIMES, n * n
    [c, d], e = divmod(n, 3), 0
    x, y, z = (n + k for k in range(3))
    return a, b, sum(middle), last, c, d, e, x, y, z


@like_python
def test_a_loop_over_a_tuple_may_change_type(n):
    total = 0
    for item in (n, 0.5, (1, 2), None, True):
        if item is None:
            continue
        if total > 9:
            break
        total += sum(item) if isinstance(item, tuple) else item
    else:
        total = -total
    return total


@like_python
def test_enumerate_zip_and_reversed(n):
    total = 0
    for at, (a, b) in enumerate(zip(range(n), reversed(range(-3, 20, 3)), strict=False), start=n):
        total = 3 * total + at * a - b
    for a, b in zip(reversed(PRIMES), range(n), strict=False):
        total += a * b
    return total


@like_python
def test_product_and_ndindex(n):
    total = 0
    for dx, dy in itertools.product((-1, 0, 1), repeat=2):
        total = (3 * total + dx * n + dy) % 1009
    for i, p, j in itertools.product(range(n), PRIMES, range(7, n, -2)):
        total = (3 * total + i * p - j) % 1009
    for index in np.ndindex(n % 4, 2):
        total = (3 * total + index[0] - index[1]) % 1009
    return total, tuple(np.ndindex((2, 2))), sum(1 for _ in np.ndindex())


SQUARES, ROOTS = tuple(i * i for i in range(300)), (0, *(i**0.5 for i in range(1, 40)))


@like_python
def test_a_long_tuple_of_constants_takes_a_run_time_index(n):
    return SQUARES[20 * n], ROOTS[n]


def test_a_long_tuple_of_constants_is_a_table():
    @ptxjit.jit
    def kernel(out):
        out[0] = SQUARES[out[1]]

    assert kernel.inspect_ptx(ptxjit.int64[:]).count("selp") < 3


@like_python
def test_a_range_is_a_value(n):
    numbers = range(n, 30, 4) if n % 2 else range(20, n, -3)
    return len(numbers), numbers[1], numbers[-1], 17 in numbers, numbers.step, bool(range(n))


@like_python
def test_folds_take_generators_of_any_length(n):
    return (
        sum(i * j for i in range(n) if i % 2 for j in range(i)),
        min((abs(i - 5) for i in range(n)), default=-1),
        max(range(-5, n), key=lambda i: i % 4),
        math.prod(i for i in range(1, n)),
        any(n % p == 0 for p in PRIMES[1:]),
        all(n % i for i in range(2, n)),
        9 in (i * i for i in range(n)),
    )


@like_python
def test_reduce(n):
    horner = functools.reduce(lambda total, p: total * n + p, PRIMES)
    return horner, functools.reduce(operator.xor, range(n), 64)


@like_python
def test_any_stops_at_the_first_hit(n):
    return any((last := i) * i > n for i in range(9)), last


@like_python
def test_comprehensions_of_constant_length(n):
    i = 100
    squares = tuple(i * n for i in range(4))
    return squares, tuple(map(abs, squares)), sum([i + n for i in PRIMES]), max([n, 3]), i


def digits(n):
    yield n < 0
    while n > 0:
        n, digit = divmod(n, 3)
        if digit == 2 and n == 1:
            return
        yield digit


@like_python
def test_a_generator_function_feeds_a_fold(n):
    return sum(digits(n)), max(digits(n * n)), all(digits(-n))


@like_python
def test_unroll_makes_the_counter_a_constant(n):
    mixed, built = (n, (1, 2), 0.5), ()
    for i in unroll(range(3)):
        built += (mixed[2 - i],)
    for i in unroll(range(8, 0, -2)):
        if i < n:
            break
        n += i
    return built, i, n


def test_unroll_leaves_no_loop_and_no_local_memory():
    @ptxjit.jit
    def kernel(x, out):
        window = ptxjit.local.array(40, np.float32)
        for i in unroll(range(40)):
            window[i] = x[i]
        for i in unroll(range(40)):
            out[i] = window[39 - i]

    ptx = kernel.inspect_ptx(ptxjit.float32[::1], ptxjit.float32[::1])
    assert ".local" not in ptx
    assert "bra" not in ptx


def test_loops_and_unpacking_take_arrays():
    def summarise(table, weights):
        total = 0
        for at, (row, weight) in enumerate(zip(table, reversed(weights), strict=True)):
            x, y = row
            total += (at + weight) * (x - y)
        return total

    table, weights = np.arange(6).reshape(3, 2) ** 2, np.array([5, 1, 9])
    assert call(summarise, table, weights) == summarise(table, weights)
    with pytest.raises(ValueError, match="differ in length"):
        call(summarise, table, weights[:2])
    with pytest.raises(ValueError, match="unpack"):
        call(summarise, table.T, weights[:2])


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda n: PRIMES[n + 5], IndexError),
        (lambda n: range(n)[0], IndexError),
        (lambda n: len(range(0, 5, n)), ValueError),
        (lambda n: max(range(n)), ValueError),
        (lambda n: PRIMES.index(n), ValueError),
        (lambda n: functools.reduce(max, range(n)), TypeError),
    ],
)
def test_what_python_raises_is_raised(function, error):
    with pytest.raises(error):
        function(0)
    with pytest.raises(error):
        call(function, 0, boundscheck=True)


@like_python
def test_match(n):
    match n % 4, n > 5:
        case (0, True) | (1, False):
            found = 1
        case (2, big) if big:
            found = 2
        case (rest, *_):
            found = 10 + rest
    match n:
        case 1 | 2:
            return found, -1
        case int(other):
            return found, other
