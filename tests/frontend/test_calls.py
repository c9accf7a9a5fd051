"""Calls: of every kind of function, with every way of passing arguments."""

import functools
import operator
import types

import numpy as np
import pytest
from like_python import assert_like_python, like_python
from support import call

import ptxjit


def plain(x, by=10, *, shift=0):
    return x // by + shift


@ptxjit.jit(device=True)
def on_device(x):
    return 3 * x


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


class Scaler:
    offset = 5

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return self.method(x) + self.offset

    def method(self, x):
        return self.factor * x

    @staticmethod
    def static(x):
        return -x

    @classmethod
    def of_class(cls, x):
        return cls.offset * x


scaler, wrapped, by_three = Scaler(7), doubled(plain), functools.partial(plain, by=3)


@like_python
def test_keywords_and_defaults(n):
    return plain(n), plain(n, 2), plain(by=n or 1, x=50), plain(n, shift=n), on_device(x=n)


@like_python
def test_gathered_and_spread_arguments(n):
    def weigh(first, /, *rest, scale=1, **more):
        return scale * (first + sum(rest)) + len(rest) + more.get("extra", 0) + ("x" in more)

    pair = n, 2
    return weigh(n), weigh(*pair, 3, *pair), weigh(1, scale=n, extra=4), weigh(*pair, x=0)


@like_python
def test_decorators_methods_and_partials(n):
    methods = scaler(n), scaler.method(n), Scaler.static(n), scaler.of_class(n)
    return methods, wrapped(n, shift=1), by_three(n), functools.partial(plain, n)(4)


@like_python
def test_functions_are_values(n):
    def twice(function, x):
        return function(function(x))

    chosen = abs if n % 2 else on_device
    from_table = (abs, operator.neg, plain)[n % 3]
    return twice(on_device, n), twice(lambda x: x * x - n, 2), chosen(n), from_table(n)


@like_python
def test_a_closure_sees_later_assignments(n):
    def shifted():
        return n + offset

    offset = 1
    before = shifted()
    for offset in range(n):  # noqa: B007
        before += shifted()
    return before, shifted()


@like_python
def test_nonlocal_outlives_the_call_that_made_it(n):
    def counter(step):
        total = 0

        def bump():
            nonlocal total
            total += step
            return total

        return bump

    ones, many = counter(1), counter(n)
    while ones() < n:
        if ones() % 3:
            many()
    return ones(), many()


@like_python
def test_defaults_are_evaluated_at_the_definition(n):
    def add(x: int, y: float = n, *, z=2 * n) -> int:
        return x + y + z

    n += 100
    return add(1), add(1, z=n)


@like_python
def test_arguments_are_evaluated_from_the_left(n):
    def note(digit):
        nonlocal n
        n = 10 * n + digit
        return n

    return plain(shift=note(1), by=abs(note(2)) + 1, x=note(3)), n


@like_python
def test_a_result_may_be_none(n):
    def root(square):
        for candidate in range(square + 1):
            if candidate * candidate == square:
                return candidate

    found = root(n)
    return found is None, found or -1, found == 3


def test_using_a_none_result_raises():
    def half(n):
        if n % 2 == 0:
            return n // 2

    assert call(lambda n: half(n) + 1, 4) == 3
    with pytest.raises(TypeError, match="`half\\(n\\)` is None"):
        call(lambda n: half(n) + 1, 3)


def test_anything_with_a_py_func_is_called_through_it():
    foreign = types.SimpleNamespace(py_func=plain)
    assert call(lambda n: foreign(n, 4), 22) == 5


def test_a_kernel_can_be_called_as_a_function():
    @ptxjit.jit
    def fill(out, value):
        out[ptxjit.grid(1)] = value

    @ptxjit.jit
    def both(out):
        fill(out[0], 1)
        fill(out[1], value=2)

    out = np.zeros((2, 3))
    both[1, 3](out)
    assert out.tolist() == [[1] * 3, [2] * 3]


def test_a_function_is_an_argument_of_a_launch():
    @ptxjit.jit
    def apply(function, out):
        out[0] = function(out[0])

    out = np.array([-2.0])
    for function in (on_device, abs, lambda x: x + 1, scaler, by_three, np.square):
        expected = function(out[0])
        apply[1, 1](function, out)
        assert out[0] == expected


def test_a_view_that_is_returned_writes_through():
    def halves(row):
        return row[: len(row) // 2], row[len(row) // 2 :]

    @ptxjit.jit
    def kernel(table):
        front, back = halves(table[1])
        front[-1], back[-1] = 1, 2

    table = np.zeros((2, 5))
    kernel[1, 1](table)
    assert table.tolist() == [[0] * 5, [0, 1, 0, 0, 2]]


def test_names_need_not_be_ascii():
    def größe(π, 値=2):
        return π * 値

    @ptxjit.jit
    def ядро(выход):
        выход[0] = größe(値=3, π=выход[0])

    out = np.array([5])
    ядро[1, 1](out)
    assert out[0] == 15


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n <= 0 else is_odd(n - 1)


def is_odd(n):
    return False if n <= 0 else is_even(n - 1)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n <= 0 else ackermann(m, n - 1))


def partitions(n, largest=20):
    if n == 0:
        return 1
    count = 0
    for first in range(1, min(n, largest) + 1):
        count += partitions(n - first, first)
    return count


def widening(n, x=1):
    return (x, 0) if n <= 0 else (widening(n - 1, x / 2)[0] + 1, n)


def counts_its_calls(n):
    calls = 0

    def descend(depth):
        nonlocal calls
        calls += 1
        if depth > 0:
            descend(depth // 2)
            descend(depth - 3)

    descend(n)
    return calls


@pytest.mark.parametrize(
    "function",
    [fibonacci, is_even, lambda n: ackermann(2, n), partitions, widening, counts_its_calls],
)
def test_recursion_to_a_run_time_depth(function):
    assert_like_python(function)


def test_recursion_to_a_constant_depth_needs_no_stack():
    def power(x, n):
        return 1 if n == 0 else x * power(x, n - 1)

    @ptxjit.jit
    def kernel(out):
        out[0] = power(out[0], 5)

    assert ".local" not in kernel.inspect_ptx(ptxjit.int64[:])


def test_recursion_writes_through_views():
    def quicksort(values):
        if len(values) > 1:
            low = 0
            for at in range(len(values)):
                if values[at] <= values[-1]:
                    values[at], values[low] = values[low], values[at]
                    low += 1
            quicksort(values[: low - 1])
            quicksort(values[low:])

    table = np.random.default_rng(0).integers(0, 30, (5, 40))
    expected = np.sort(table)
    ptxjit.jit(lambda table: quicksort(table[ptxjit.grid(1)]))[1, 5](table)
    assert (table == expected).all()


def test_endless_recursion_raises():
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    assert call(depth, 900) == 900
    with pytest.raises(RecursionError, match="`depth` has room for 1000 levels"):
        call(depth, -1)


@like_python
def test_constant_objects_are_chosen_at_run_time(n):
    combine = (lambda a, b: a + b, lambda a, b: a * b, max)[n % 3]
    name, function = ("same", abs) if n > 4 else ("triple", on_device)
    label = None
    for i in range(n):
        label = "odd" if i % 2 else abs
    return combine(n, 5), len(name), function(n), label == "odd", isinstance(label, str)


def test_a_launch_never_passes_keywords_by_position():
    @ptxjit.jit
    @doubled
    def kernel(first, second):
        return 0

    with pytest.raises(ptxjit.ArgumentError, match="to a `\\*\\*` parameter"):
        kernel[1, 1](second=2, first=1)
