"""`inline_ptx`, `Const`, and intrinsics that users declare."""

import pickle

import numpy as np
import pytest
from support import BACKEND, assemble, assert_marked_error, call, ptxas

import ptxjit
from ptxjit import Const, extending, float16, float32, inline_ptx, int8, int64, uint32


@inline_ptx("mul.lo.u32 %0, %2, %3; mul.hi.u32 %1, %2, %3;", (uint32, uint32), ("u4", "u4"))
def multiply(a, b):
    return a * b & 0xFFFFFFFF, a * b >> 32


def test_several_results():
    assert call(lambda x, y: multiply(x, y), 2**31 + 1, 6) == (6, 3)
    assert multiply(2**31 + 1, 6) == (6, 3)


def test_a_gpu_gets_the_text_and_not_the_python_body():
    @ptxjit.jit
    def kernel(a):
        a[0], a[1] = multiply(a[0], a[1])

    assert "mul.hi.u32" in kernel.inspect_ptx(np.zeros(2, np.uint32))


def test_narrow_operands_and_predicates():
    choose = inline_ptx(
        "selp.b16 $0, $3, $4, $5; neg.s16 $1, $6; not.pred $2, $5;",
        returns=(float16, int8, bool),
        takes=(float16, float16, bool, int8),
        cpu=lambda x, y, flag, n: (x if flag else y, -n, not flag),
        effects="none",
    )
    assert call(lambda flag: choose(1.5, 2.5, flag, -7), False) == (2.5, 7, True)


def test_labels_registers_and_comments_survive_repetition():
    def count_down(n):
        return n * (n + 1) // 2

    triangle = inline_ptx(
        """.reg .pred %more; .reg .s64 n;  // Costs $5, naïvely, and {
           mov.s64 n, %1; mov.s64 %0, 0;
           $again: add.s64 %0, %0, n; sub.s64 n, n, 1; /* } */
           setp.gt.s64 %%more, n, 0; @%more bra $again;
           done_%=:""",
        int64,
        int64,
        cpu=count_down,
    )
    assert call(lambda n: triangle(triangle(n)), 4) == 55


def test_arrays_are_addresses():
    @inline_ptx("st.global.f32 [%0], %1;", takes=(float32[:], float32))
    def put(array, value):
        array[0] = value

    @inline_ptx("ld.shared.f32 %0, [%1+4];", float32, float32[::1], effects="reads")
    def second(array):
        return array[1]

    @ptxjit.jit
    def kernel(out):
        staged = ptxjit.shared.array(2, float32)
        staged[1] = 5
        put(out[2:], second(staged))

    out = np.zeros(3, np.float32)
    kernel[1, 1](out)
    assert out.tolist() == [0, 0, 5]


def test_with_no_python_body():
    @ptxjit.jit
    def kernel(out):
        out[ptxjit.grid(1)] = inline_ptx("mov.u32 %0, %laneid;", uint32)()

    out = np.zeros(3, np.int64)
    assemble(kernel.inspect_ptx(out))
    if BACKEND == "cpu":
        with pytest.raises(ptxjit.UnsupportedError, match=r"(?s)cannot run inline PTX.*laneid"):
            kernel[1, 3](out)
    else:
        kernel[1, 3](out)
        assert out.tolist() == [0, 1, 2]


def test_architectures():
    tanh = inline_ptx("tanh.approx.f32 %0, %1;", float32, float32, cc=(7, 5), ptx_version=(7, 0))
    with_body = tanh(lambda x: x)

    def guarded(a):
        if ptxjit.architecture() >= 75:
            a[0] = tanh(a[0])
        a[1] = with_body(a[1])

    def unguarded(a):
        a[0] = tanh(a[0])

    ptx = ptxjit.compile_ptx(guarded, (float32[:],), cc=(7, 5))[0]
    assert ptx.count("tanh.approx") == 2 and ".version 7.0" in ptx
    assert "tanh.approx" not in ptxjit.compile_ptx(guarded, (float32[:],), cc=(7, 0))[0]
    with pytest.raises(ptxjit.UnsupportedError, match="needs sm_75"):
        ptxjit.compile_ptx(unguarded, (float32[:],), cc=(7, 0))


@pytest.mark.parametrize(
    "text, words",
    [
        ("mov.u32 %0, %2;", "uses `%2`"),
        ("mov.u32 $0, $99999999999999999999;", "uses `.9"),
        ("mov.u32 %0, %1", "lacks a `;`"),
        ("} mov.u32 %0, %1; {", "braces"),
        ("mov.u32 %0, \0;", "cannot hold"),
        ("mov.u32 %0, %1; /* open", "cannot hold"),
        ("mvo.u32 %0, %1;", r"(?s)does not assemble.*in `\{? ?mvo.u32 %0, %1;.*faulty\(a"),
        ("mov.u32 %0, ${1:x};", "does not assemble"),
        ("mov.u32 %0, $( 1 $| 2 $);", "does not assemble"),
        ("add.f64 %0, %1, %1;", "does not assemble"),
        (".reg .pred p; elect.sync %0|p, %1;", "ptx_version"),
    ],
)
def test_faults_in_the_text(text, words):
    def kernel(a):
        a[0] = faulty(a[0])

    if ptxas() is None:
        pytest.skip("needs ptxas")
    with pytest.raises(ptxjit.PtxjitError, match=words):
        faulty = inline_ptx(text, uint32, uint32)
        ptxjit.compile_ptx(kernel, (uint32[:],), cc=(9, 0))


def test_wrong_operands():
    def kernel(a):
        multiply(a[0])  # error: takes 2 operands, but was given 1

    assert_marked_error(kernel, np.zeros(1))
    with pytest.raises(ptxjit.ArgumentError, match="cannot hold a value of type"):
        inline_ptx("ret;", returns=float32[:])


def test_const_is_a_constant_of_the_specialisation():
    @ptxjit.jit
    def kernel(out, size, how):
        staged = ptxjit.shared.array((size, 2), np.float32)
        for i in ptxjit.unroll(range(size)):
            staged[i, 0] = i
        out[0] = how[0](staged[-1, 0], how[1]) if how[2] == "apply" else out.missing

    out = np.zeros(1)
    for size, function, other in [(3, max, 1), (5, max, 1), (3, max, 1), (3, min, 0.5)]:
        kernel[1, 1](out, Const(size), (Const(function), Const(other), Const("apply")))
        assert out[0] == function(size - 1, other)
    assert len(kernel.signatures) == 3


def test_consts_are_equal_only_if_they_compile_alike():
    values = [1, 1.0, True, np.int32(1), 0.0, -0.0, (1,), (1.0,), "1", None, float32]
    assert len({Const(value) for value in values}) == len(values)
    assert pickle.loads(pickle.dumps(Const((1, 2.5)))) is Const((1, 2.5))
    with pytest.raises(ptxjit.ArgumentError, match="this is a ndarray"):
        Const(np.zeros(2))


def test_declaring_an_intrinsic():
    swap = extending.Op("byte_swap")

    @extending.intrinsic
    def byte_swap(x):
        """The bytes of `x` in reverse."""

    @extending.overload(byte_swap)
    def _(emit, x: extending.Integer):
        return extending.scalar(emit.op(swap, x.type, x.node))

    @extending.lowers(swap)
    def _(code, node, x):
        return code.call(f"llvm.bswap.{x.type}", x.type, x)

    def kernel(a):
        byte_swap(a[0])  # error: needs an integer for `x`

    assert call(lambda x: byte_swap(x), np.uint32(0x01020304)) == 0x04030201
    assert_marked_error(kernel, np.zeros(1))


def test_text_can_ask_for_what_only_one_architecture_has():
    text = "wgmma.fence.sync.aligned; mov.u32 %0, 1;"
    with_body = ptxjit.inline_ptx(text, np.int32, cc="sm_90a", cpu=lambda: 1)
    without = ptxjit.inline_ptx(text, np.int32, cc="sm_90a")

    def ptx_of(function, cc):
        def kernel(out):
            out[0] = function()

        return ptxjit.compile_ptx(kernel, (ptxjit.int32[:],), cc=cc)[0]

    assert ".target sm_90a\n" in ptx_of(without, (9, 0))
    assemble(ptx_of(without, (9, 0)))
    for major in 8, 10:
        assert f".target sm_{major}0\n" in ptx_of(with_body, (major, 0))
        with pytest.raises(ptxjit.UnsupportedError, match=f"needs sm_90a, not sm_{major}0"):
            ptx_of(without, (major, 0))
    with pytest.raises(TypeError, match="or one of sm_90a"):
        ptxjit.inline_ptx(text, np.int32, cc="sm_80a")
