"""What makes a compile short must cost the kernel nothing."""

import math
import operator
import re

import numpy as np
import pytest
from optimiser.generator.checking import agreeing_variants
from optimiser.generator.program import Array, Launch
from suite import CASES

import ptxjit
from ptxjit import blockIdx, grid, shared, syncthreads, threadIdx
from ptxjit.lowering.nvptx.unrolling import unroll_marked_loops
from ptxjit.passes.threads.blocks import merging
from ptxjit.passes.threads.tiling import rewrite
from ptxjit.passes.threads.tiling.tile import Round, Shape
from ptxjit.types import Space

pytestmark = pytest.mark.usefixtures("eager")


def ptx_of(function, blocks, threads, *shapes, dtype=np.float32):
    kernel = ptxjit.jit(function, boundscheck=False, cache=False)
    kernel[blocks, threads](*(np.ones(shape, dtype) for shape in shapes))
    return kernel.inspect_ptx(cc=(9, 0))


@pytest.mark.parametrize("depth, unrolled", [(8, 8), (16, 4), (8, 2)])
def test_the_steps_of_a_tile_are_written_out_in_the_ptx(monkeypatch, depth, unrolled):
    shape = Shape((1, 1), (4, 2), (Round(depth, unrolled),))
    monkeypatch.setattr(rewrite, "choose_shape", lambda _: shape)
    ptx = ptx_of(CASES["matmul_naive"].kernel, (4, 4), (8, 8), *[(32, 32)] * 3)
    assert ptx.count("fma.rn.f32") == unrolled * 4 * 2
    assert "ld.shared.v4" in ptx and "ld.shared.b32" not in ptx


def loop_around(*lines):
    body = "".join(f"\t{line}\n" for line in lines)
    return f'$L__BB0_1:\n\t.pragma "nounroll";\n{body}\t@%p1 bra \t$L__BB0_1;\n\tret;\n'


MARK, STEP = "// iterations to unroll = 3", "add.s32 \t%r1, %r1, 1;"


def test_a_marked_loop_is_repeated_without_its_branch():
    body = f"\t{STEP}\n\t{MARK}\n"
    assert unroll_marked_loops(loop_around(STEP, MARK)) == f"$L__BB0_1:\n{body * 3}\tret;\n"


@pytest.mark.parametrize(
    "line", [MARK, "@%p2 bra \t$L__BB0_2;", "@%p2 exit;", "again: mov.b32 %r2, 0;", ".reg .b32 t;"]
)
def test_a_loop_that_cannot_be_repeated_stays(line):
    ptx = loop_around(STEP, line, MARK)
    assert unroll_marked_loops(ptx) == ptx


def test_a_mark_outside_a_loop_unrolls_nothing():
    ptx = f"\t{MARK}\n{loop_around(STEP)}"
    assert unroll_marked_loops(ptx) == ptx


def guarded_transposition(test, limit, is_mirrored):
    def kernel(a, out):
        tile = shared.array((32, 32), np.float32)
        x, y, left = threadIdx.x, threadIdx.y, 32 * blockIdx.x
        tile[y, x] = 0
        if test(limit, left + x) if is_mirrored else test(left + x, limit):
            tile[y, x] = a[y, left + x]
        syncthreads()
        out[left + y, x] = tile[x, y]

    return kernel


@pytest.fixture
def merged_by_four(monkeypatch):
    monkeypatch.setattr(merging.costs, "choose_replicas", lambda _: 4)


@pytest.mark.parametrize("test", [operator.lt, operator.le, operator.gt, operator.ge])
@pytest.mark.parametrize("limit", [43, 44])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_merged_threads_share_a_test_only_if_they_agree(merged_by_four, test, limit, is_mirrored):
    launch = Launch(3, (32, 32), [Array(s, np.float32, "real") for s in ((32, 96), (96, 32))])
    kernel = guarded_transposition(test, limit, is_mirrored)
    [variant] = agreeing_variants(kernel, [launch], sanitize=False)
    outcomes = [test(limit, x) if is_mirrored else test(x, limit) for x in range(96)]
    splits_a_run = np.ptp(np.reshape(outcomes, (-1, 4)).astype(int), axis=1).any()
    loads = [n for n in variant.nodes() if n.op.reads and n.args[0].type.space is Space.GLOBAL]
    assert len(loads) == (8 if splits_a_run else 4)


def test_an_element_that_is_stored_again_is_stored_once():
    def kernel(a, out):
        i = grid(1)
        out[i] = 0
        for k in range(3):
            if a[i, k] > 0:
                out[i] += a[i, k]
        out[i] *= 2

    ptx = ptx_of(kernel, 1, 33, (33, 3), 33)
    assert "ld.global.b32" not in ptx and "ld.global.v" not in ptx


def test_the_table_of_a_sine_is_loaded_in_pairs():
    def kernel(a):
        a[grid(1)] = math.sin(a[grid(1)])

    assert "ld.global.nc.v2.b64" in ptx_of(kernel, 1, 32, 32, dtype=np.float64)


def test_nothing_unused_is_left_of_libdevice():
    def kernel(a):
        a[grid(1)] = math.tanh(a[grid(1)])

    assert not re.search(r"^\.(global|func|extern)", ptx_of(kernel, 1, 32, 32), re.MULTILINE)
