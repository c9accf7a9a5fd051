"""The 8-bit floats, against ml_dtypes and bit for bit."""

import math
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from number_support import assert_same, by_numpy, evaluate
from support import assemble, call, pairs

import ptxjit

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
both = pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=["e4m3", "e5m2"])


def every(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    word = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(word), expected.view(word))


def rounded_once(values, dtype):
    """Some versions of ml_dtypes go by way of float32. Rounding to odd there makes that right."""
    with np.errstate(all="ignore"):
        near = values.astype(np.float32)
        is_inexact, is_beyond = (near < values) | (near > values), abs(near) > abs(values)
        return ((near.view(np.uint32) - is_beyond) | is_inexact).view(np.float32).astype(dtype)


def cast_to(dtype):
    return lambda x: dtype(x)


def around_ties(dtype, source):
    """Every value of `dtype`, each tie between two, and the neighbours of those in `source`."""
    info = ml_dtypes.finfo(dtype)
    exact = by_numpy(np.float64, every(dtype)[:128])
    exact = np.append(
        exact[np.isfinite(exact)], float(info.max) + 2.0 ** (info.maxexp - 1 - info.nmant)
    )
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, [np.finfo(source).max, np.inf]])
    with np.errstate(over="ignore"):
        points = points.astype(source)
        near = [np.nextafter(points, source(to)) for to in (0, np.inf)]
    sizes = np.concatenate([points, *near, np.array([np.nan], source)])
    return np.concatenate([sizes, -sizes])


@both
def test_casts_to_it_round_once(dtype):
    ours = ptxjit.from_dtype(dtype)
    for source in (np.float32, np.float64):
        values = around_ties(dtype, source)
        expected = rounded_once(values, dtype)
        [got] = evaluate([cast_to(dtype)], values).values()
        if source is np.float64:  # A GPU's conversion to float32 may change the sign of a NaN.
            values, got, expected = (each[values == values] for each in (values, got, expected))
        assert_same_bits(got, expected)
        assert_same_bits(np.array([ours(each) for each in values]), expected)
    for values in (
        np.arange(-600, 600),
        np.arange(0, 2**16, 128, np.uint16),
        every(E4M3),
        every(E5M2),
    ):
        [got] = evaluate([lambda x: ours(x)], values).values()
        assert_same(got, by_numpy(lambda x: x, values, dtype=dtype), values)


@both
def test_casts_from_it_are_exact(dtype):
    values = every(dtype)
    targets = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.bool_]
    results = list(evaluate(list(map(cast_to, targets)), values).values())
    assert_same_bits(results[0], values.astype(np.float32))
    for got, target in zip(results, targets, strict=True):
        assert_same(got, by_numpy(lambda x, to=target: x.astype(np.float32).astype(to), values))
    assert call(lambda x: int(x), dtype(-3.5)) == -3


@both
def test_arithmetic_on_every_pair(dtype):
    a, b = pairs(every(dtype), every(dtype))
    functions = [
        *(operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.eq),
        *(lambda a, b: a * b + a, lambda a, b: -a, lambda a, b: abs(a), np.maximum),
    ]
    for function, got in evaluate(functions, a, b).items():
        expected = by_numpy(function, a, b)
        assert got.dtype == expected.dtype
        assert_same(got, expected, a, b, signed_zeros=function is not np.maximum)
    [got] = evaluate([lambda a, b: ptxjit.fma(a, b, a)], a, b).values()
    assert_same(got, by_numpy(lambda a, b: a * b + a, a, b, dtype=dtype), a, b)


@both
def test_functions_know_its_limits(dtype):
    values, info = every(dtype), ml_dtypes.finfo(dtype)
    for function, got in evaluate([np.isfinite, np.isinf, np.isnan, np.sqrt], values).items():
        assert_same(got, by_numpy(function, values), values)
    limits = call(lambda x: (math.ulp(x), np.finfo(x).max, np.spacing(x / x), x > 300), info.max)
    assert limits == (2.0 ** (info.maxexp - 1 - info.nmant), info.max, info.eps, True)


@both
def test_an_overflow_is_found(dtype):
    def square(x):
        return x * x

    assert call(square, dtype(4), check_floats=True) == 16
    with pytest.raises(FloatingPointError, match=r"gives (nan|inf)"):
        call(square, dtype(384), check_floats=True)


@both
def test_in_every_kind_of_memory(dtype, capsys):
    table = every(dtype)[40:72].copy()

    @ptxjit.jit
    def kernel(out, cells, step):
        i = ptxjit.threadIdx.x
        shared, own = ptxjit.shared.array(32, dtype), ptxjit.local.array(2, out.dtype)
        shared[i] = table[i]
        ptxjit.syncthreads()
        own[i % 2] = ptxjit.shfl_xor_sync(-1, shared[31 - i], 31)
        out[i] = own[i % 2]
        ptxjit.atomic.max(cells, 0, out[i])
        if i < 4:
            ptxjit.atomic.add(cells, 1, step)
        if i == 0:
            print(step, f"{step:.2f}")

    for step in (0.5, 1.5):  # The second launch may take a shorter way.
        out, cells = ptxjit.device_array(32, dtype), ptxjit.to_device(np.zeros(3, dtype))
        kernel[1, 32](out, cells, dtype(step))
        assert_same_bits(pickle.loads(pickle.dumps(out)).copy_to_host(), table)
        assert cells.copy_to_host().tolist() == [table[-1], 4 * step, 0]
        assert capsys.readouterr().out == f"{step} {step:.2f}\n"


@both
def test_device_arrays_compute_with_it(dtype):
    host = np.random.default_rng(0).permutation(every(dtype))
    device = ptxjit.to_device(host)
    assert_same((device * device).copy_to_host(), by_numpy(np.multiply, host, host))
    assert_same(ptxjit.sort(device).copy_to_host(), np.sort(host.astype("f4")), signed_zeros=False)
    assert float(ptxjit.to_device(np.ones(64, dtype)).sum()) == 64  # It is added up in float32.


@both
def test_exchange_with_pytorch(dtype):
    torch = pytest.importorskip("torch")
    device = ptxjit.to_device(np.arange(4).astype(dtype))
    tensor = torch.from_dlpack(device)
    assert tensor.dtype is getattr(torch, np.dtype(dtype).name)

    @ptxjit.jit
    def double(a):
        a[ptxjit.grid(1)] *= 2

    double[1, 4](tensor)
    assert tensor.float().tolist() == ptxjit.from_dlpack(tensor).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("cc", [(7, 5), (8, 9), (9, 0)], ids=str)
def test_hardware_converts_where_it_can(cc):
    def kernel(a, b):
        a[0], b[0] = b[1], a[1]

    ptx, _ = ptxjit.compile_ptx(kernel, "void(float8_e4m3fn[:], float8_e5m2[:])", cc=cc)
    assemble(ptx, "sm_{}{}".format(*cc))
    assert ("e4m3x2" in ptx) == ("e5m2x2" in ptx) == (cc >= (8, 9))
