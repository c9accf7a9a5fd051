"""Operators of device arrays, and the functions that make them, against NumPy."""

import operator
import weakref

import numpy as np
import pytest
from support import hostile, pairs, run_python

import ptxjit
from ptxjit import DeviceArray, to_device


def check(function, *args):
    """Twice, since a repeated call takes a shorter path."""
    for _ in range(2):
        with np.errstate(all="ignore"):
            expected = function(*(x.copy() if type(x) is np.ndarray else x for x in args))
        result = function(*(to_device(x) if type(x) is np.ndarray else x for x in args))
        assert type(result) is DeviceArray
        np.testing.assert_array_equal(result.copy_to_host(), expected, strict=True)


@pytest.mark.parametrize(
    "name, left, right",
    [
        ("add", np.bool_, np.bool_),
        ("sub", np.uint8, np.int8),
        ("mul", np.int32, np.float32),
        ("truediv", np.int8, np.int8),
        ("floordiv", np.int8, np.int8),
        ("mod", np.float32, np.float32),
        ("xor", np.uint8, np.int32),
        ("lshift", np.int16, np.int16),
        ("le", np.int64, np.uint64),
        ("ne", np.int64, np.float16),
        ("iadd", np.float32, np.float64),
        ("irshift", np.int8, np.int64),
    ],
)
def test_two_arrays(name, left, right):
    check(getattr(operator, name), *pairs(hostile(left), hostile(right)))


@pytest.mark.parametrize(
    "function, dtype",
    [
        (lambda a: 0.1 * a, np.float32),
        (lambda a: np.float64(0.1) * a, np.float32),
        (lambda a: np.float32(2) > a, np.float32),
        (lambda a: a == 0.1, np.float32),
        (lambda a: a**0.5, np.float64),
        (lambda a: a**3, np.int8),
        (lambda a: a**2, np.bool_),
        (lambda a: divmod(200, a)[1], np.uint8),
        (lambda a: ~a, np.bool_),
        (lambda a: abs(-a), np.int8),
        (lambda a: a[:2] + [1, 2], np.int8),
        (lambda a: a.astype(np.float16), np.float64),
        (lambda a: a.astype(bool), np.float32),
        (lambda a: np.timedelta64(5, "ms") + a.astype("M8[s]"), np.int8),
    ],
)
def test_one_array(function, dtype):
    check(function, hostile(dtype))


def test_a_python_integer_must_fit_unless_it_is_compared():
    values = hostile(np.uint8)
    for bound in (7, -1, 300, 2**63, -(2**70), 7):
        check(operator.lt, values, bound)
    check(operator.add, values, 255)
    with pytest.raises(OverflowError, match="256 does not fit in uint8"):
        to_device(values) + 256


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + a[0],
        lambda a: a[:, :1] + a[::-1, ::2],
        lambda a: a.T + a.T,
        lambda a: a[:0] + a[0],
        lambda a: a[1, 1, ...] + a,
        lambda a: operator.iadd(a, a),
        lambda a: operator.iadd(a, a.T),
        lambda a: operator.iadd(a, a[1]),
    ],
)
def test_views_broadcasting_and_overlap(function):
    check(function, np.arange(1600.0).reshape(40, 40))


def test_overlap_is_noticed_in_a_call_like_an_earlier_one():
    def shifted(a, b):
        a[1:] += b[:-1]
        a[1:] += a[:-1]
        a[1:] += b[:-1]
        return a

    check(shifted, np.arange(3000.0), np.ones(3000))


def test_an_update_reaches_the_callers_array_whatever_the_operand():
    d = alias = ptxjit.zeros(3)
    for operand in (np.float64(2) * ptxjit.ones(3), np.arange(3), [1, 1, 1], np.array(1.0), True):
        d += operand
    assert d is alias and d.tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "misuse, error, words",
    [
        (lambda d: operator.iadd(d, 0.5), TypeError, "cannot take in place"),
        (lambda d: operator.itruediv(d, d), TypeError, "cannot take in place"),
        (lambda d: operator.iadd(d.view(np.uint64), d), TypeError, "cannot take in place"),
        (lambda d: operator.iadd(d, d[:, None]), ValueError, "cannot hold"),
        (lambda d: operator.iadd(d, None), TypeError, "object"),
        (lambda d: operator.iadd(d.broadcast_to(3), 1), ValueError, "read-only"),
        (lambda d: operator.ipow(d, d - 1), ValueError, "negative integer powers"),
        (lambda d: operator.imatmul(d, np.eye(3)), TypeError, "no `@=`"),
        (lambda d: d**-1, ValueError, "negative integer powers"),
        (lambda d: d + d[:2], ValueError, "cannot be broadcast"),
        (lambda d: d + "1", TypeError, "unsupported operand"),
        (lambda d: d.view(np.float64) & d, TypeError, "cannot take float64 and int64"),
        (lambda d: d.view("S8") == b"a", TypeError, "cannot be compared"),
        (lambda d: d.astype("S8"), TypeError, "cannot be converted"),
        (lambda d: d in [d.copy(), d], ValueError, "`is` to tell arrays apart"),
        (lambda d: ptxjit.arange(0, 1, 0), ValueError, "in steps of 0"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(misuse, error, words):
    d = ptxjit.arange(3)
    d += 0
    with pytest.raises(error, match=words):
        misuse(d)
    assert d.tolist() == [0, 1, 2]


def test_numpy_arrays_and_functions_give_host_results():
    host = np.arange(6.0).reshape(2, 3)
    d = to_device(host)
    for function in (
        lambda a: a + host,
        lambda a: host * a,
        lambda a: a == host,
        lambda a: a @ host.T,
        lambda a: operator.iadd(host.copy(), a),
        np.sqrt,
        np.argsort,
        lambda a: np.sum(a, axis=0, dtype=np.float32),
        lambda a: np.max(a, axis=1, initial=4, keepdims=True),
        lambda a: np.argmin(a, 0),
        lambda a: np.any(a, 0),
    ):
        assert type(result := function(d)) is np.ndarray
        np.testing.assert_array_equal(result, function(host), strict=True)


@pytest.mark.parametrize("dtype", [np.float64, "f4,i4"])
def test_an_array_is_still_a_key_and_unlike_other_objects(dtype):
    d, other = ptxjit.zeros(3, dtype), ptxjit.zeros(3, dtype)
    for table in ({}, weakref.WeakKeyDictionary()):
        table[d] = 1
        assert table[d] == 1 and other not in table
    assert d in [None, "text", d] and d != object()


def test_a_graph_replays_operators():
    x, step = ptxjit.zeros(3), ptxjit.ones(3)
    x += 2.0 * step
    with ptxjit.capture() as graph:
        x += 2.0 * step
        with pytest.raises(ptxjit.CaptureError):
            x.sum()
    graph.launch()
    graph.launch()
    assert x.tolist() == [6, 6, 6]


def test_work_goes_to_the_device_of_the_arrays():
    program = """
import ptxjit, pytest
here = ptxjit.ones(2) + 1
with ptxjit.gpus[1]:
    there = ptxjit.ones(2) + 1
for result in there + 1, there + 1, ptxjit.ones_like(there) * 3, ptxjit.sort(there)[[0, 1]] + 1:
    assert result.device is there.device and result.sum() == 6
with pytest.raises(ValueError, match="on devices 0 and 1"):
    here += there
"""
    run_python("-c", program, PTXJIT_BACKEND="cpu", PTXJIT_CPU_DEVICES="2")


@pytest.mark.gpu
def test_another_librarys_memory_is_updated_in_place():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.ones(1 << 20, device="cuda")
        d = ptxjit.as_cuda_array(tensor)
        d += d + d
        d += tensor
        assert d.sum() == tensor.sum().item() == 6 << 20


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((2, 0)),
        lambda xp: xp.ones((2, 3), np.complex64, "F"),
        lambda xp: xp.full(3, 7),
        lambda xp: xp.full((2, 2), [1.5, 2.5], np.int8),
        lambda xp: xp.zeros_like(xp.ones((2, 3), np.int16).T),
        lambda xp: xp.ones_like([1, 2], bool, shape=3),
        lambda xp: xp.full_like(xp.arange(2), 2.5),
        lambda xp: xp.arange(10, -300, -3),
        lambda xp: xp.arange(5, 2),
        lambda xp: xp.arange(1, 99.3, 0.1),
        lambda xp: xp.arange(0.1, 700, 0.7, np.float32),
        lambda xp: xp.arange(-3, 3, 0.5, int),
        lambda xp: xp.arange(9, 0, -2, np.uint8),
    ],
)
def test_new_arrays(make):
    result, expected = make(ptxjit), make(np)
    assert result.flags.c_contiguous == expected.flags.c_contiguous
    np.testing.assert_array_equal(result.copy_to_host(), expected, strict=True)


@pytest.mark.parametrize("half", [0.5, np.float32(0.5), np.float64(0.5)])
@pytest.mark.parametrize("power", [operator.pow, operator.ipow])
def test_a_power_of_a_half_is_a_square_root(power, half):
    host = np.array([-0.0, -np.inf, 2], np.float32)
    found = power(ptxjit.to_device(host), half).copy_to_host()
    with np.errstate(invalid="ignore"):
        wanted = power(host, half)
    assert found.dtype == wanted.dtype
    assert np.signbit(found[0]) and np.isnan(found[1]) and found[2] == wanted[2]
