"""The library's parts, used in one another and in the wrong place."""

import operator

import numpy as np
import pytest
from support import assert_marked_error, call, run_python

import ptxjit
from ptxjit import Const, random, wmma


def test_a_ufunc_keeps_its_signatures_and_options_in_a_kernel():
    whole = ptxjit.vectorize(["int32(float64)"])(lambda x: 3 * x)
    assert call(lambda x: whole(x), 0.5) == whole(0.5) == 1
    tenth = ptxjit.vectorize(weak_floats=False)(lambda x: x * 0.1)
    assert call(lambda x: tenth(x), np.float32(1)) == tenth(np.float32(1)) == 0.1


@pytest.mark.parametrize(
    "place, dtype", [(np.array, np.int8), (ptxjit.to_device, np.float32), (np.array, np.complex64)]
)
def test_a_gufunc_works_in_the_declared_type_of_its_output(place, dtype):
    @ptxjit.guvectorize(["void(int64[:], int64[:])"], "(n)->()")
    def mean(x, out):
        if x[0]:
            out[0] = x.sum()
            out[0] = out[0] / len(x)

    out = place(np.full(2, 7, dtype))
    assert mean(np.array([[100, 101], [0, 0]]), out=out) is out
    assert (out[0], out[1]) == (100, 7)


@pytest.mark.cpu
def test_the_sanitizer_lets_a_gufunc_convert_a_new_output():
    program = """
import ptxjit
ones = ptxjit.guvectorize(["void(f8, f8[:])"], "()->()")(lambda x, out: out.fill(x))
print(ones(1.0, out=ptxjit.device_array(2, "f4"))[1])
"""
    assert run_python("-c", program, PTXJIT_SANITIZE="1").stdout == "1.0\n"


def test_random_numbers_take_a_dtype_object_on_the_host_too():
    wide = np.dtype(np.float64)
    assert random.uniform(1, 2, wide) == call(lambda: random.uniform(1, 2, wide))
    with pytest.raises(ptxjit.ArgumentError, match="float32 or float64"):
        random.normal(1, 2, np.complex64)


def test_what_is_for_the_host_is_refused_at_the_line_that_calls_it():
    add_up = ptxjit.reduce(operator.add)

    def reduces(x):
        x[0] = add_up(x)  # error: cannot be called in a kernel

    def seeds(x):
        random.create_xoroshiro128p_states(4, seed=1)  # error: cannot be set up in a kernel

    assert "block.reduce" in assert_marked_error(reduces, np.zeros(1)).hint
    assert_marked_error(seeds, np.zeros(1))


@pytest.mark.parametrize("value", [2**80, tuple(range(5000))], ids=["integer", "tuple"])
def test_a_constant_that_is_too_large_names_its_kernel(value):
    with pytest.raises(ptxjit.CompileError) as caught:
        ptxjit.jit(lambda constant: None)[1, 1](Const(value))
    assert caught.value.at.file == __file__


@pytest.mark.cpu
def test_one_lane_cannot_store_a_fragment():
    @ptxjit.jit
    def kernel(out):
        ones = wmma.fill(1)
        if ptxjit.laneid == 0:
            wmma.store(out, (0, 0), ones)

    with pytest.raises(RuntimeError, match=r"`wmma.store\(\)` needs all 32 lanes"):
        kernel[1, 32](np.zeros((16, 16), np.float32))


def test_vectors_pass_through_numpy_as_records():
    pairs = ptxjit.vectorize(lambda x: ptxjit.float32x2(x, 1))(np.arange(2))
    doubled = ptxjit.vectorize(lambda pair: ptxjit.float32x2(pair) * 2)(pairs)
    assert doubled.tolist() == [(0, 2), (2, 2)]


def test_times_are_not_quietly_rounded_or_made_numbers():
    seconds, add_up = np.arange(3).astype("m8[s]"), ptxjit.reduce(operator.add)
    assert add_up(seconds, init=np.timedelta64(2000, "ms")) == np.timedelta64(5, "s")
    with pytest.raises(ptxjit.InvalidValueError, match="not a value of"):
        add_up(seconds, init=np.timedelta64(500, "ms"))
    with pytest.raises(ptxjit.ArgumentError, match="`out` holds float32"):
        ptxjit.vectorize(lambda x: x)(seconds, out=np.zeros(3, np.float32))


def test_a_tuned_forall_takes_the_blocks_that_a_launch_takes():
    @ptxjit.autotune(block=[0, [2, 2]])
    def count(out):
        ptxjit.atomic.add(out, 0, 1)

    out = np.zeros(1)
    count.forall((3, 3))(out)
    assert out[0] == 16


def test_a_block_reduction_on_the_host_says_that_it_is_for_kernels():
    with pytest.raises(ptxjit.PtxjitError, match="inside a kernel"):
        ptxjit.block.reduce(1, max)
