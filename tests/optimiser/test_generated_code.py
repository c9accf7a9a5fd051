"""The speed of kernels, guarded by what their PTX has and lacks."""

import re

import numpy as np
import pytest
from suite import CASES
from support import assemble

import ptxjit

pytestmark = pytest.mark.usefixtures("eager")


def ptx_of(function, grid, block, *args):
    kernel = ptxjit.jit(function, boundscheck=False, cache=False)
    kernel[grid, block](*args)
    return kernel.inspect_ptx(cc=(9, 0))


def floats(*shape):
    return np.ones(shape, np.float32)


def accesses(ptx, kind):
    return re.findall(rf"\b{kind}\.global\S*", ptx)


@pytest.mark.parametrize("name", CASES)
def test_benchmark_kernels_have_nothing_slow(name):
    problem = CASES[name].problem(np, small=True)
    ptx = ptx_of(CASES[name].kernel, problem.grid, problem.block, *problem.args)
    assert not re.search(r"\.f64|\b(div|rem)\.[su]64|\.local", ptx)
    assert name == "collatz" or not re.search(r"\bmul\.lo\.[su]64", ptx)


def test_neighbours_merge_into_128_bit_accesses():
    ptx = ptx_of(CASES["saxpy"].kernel, 16, 64, 0.5, floats(1024), floats(1024))
    assert sorted(accesses(ptx, "ld")) == ["ld.global.nc.v4.b32", "ld.global.v4.b32"]
    assert accesses(ptx, "st") == ["st.global.v4.b32"]
    assert "bra" not in ptx


def test_a_kernel_with_x_on_the_slow_axis_is_still_wide():
    def scale(a, out):
        row, col = ptxjit.grid(2)
        out[row, col] = 2.0 * a[row, col]

    ptx = ptx_of(scale, (4, 4), (16, 16), floats(64, 64), floats(64, 64))
    assert accesses(ptx, "st") == ["st.global.v4.b32"]


def test_an_accumulated_element_stays_in_a_register():
    def row_sums(a, out):
        i = ptxjit.grid(1)
        for k in range(a.shape[1]):
            out[i] += a[i, k]

    ptx = ptx_of(row_sums, 1, 32, floats(32, 400), floats(32))
    assert len(accesses(ptx, "st")) == 1
    assert "ld.global.nc.v4.b32" in ptx


@pytest.mark.parametrize("style", ["for", "while"])
def test_a_grid_stride_loop_loads_four_turns_at_once(style):
    def with_for(x, y):
        for i in range(ptxjit.grid(1), y.size, ptxjit.gridsize(1)):
            y[i] += x[i]

    def with_while(x, y):
        i = ptxjit.grid(1)
        while i < y.size:
            y[i] += x[i]
            i += ptxjit.gridsize(1)

    ptx = ptx_of(with_for if style == "for" else with_while, 2, 64, floats(9000), floats(9000))
    order = "".join(each[0] for each in accesses(ptx, "(?:ld|st)"))
    assert "l" * 8 + "s" * 4 in order


def test_the_interior_of_a_window_has_no_guards():
    def blur(a, out, radius):
        i = ptxjit.grid(1)
        total = 0.0
        for j in range(max(i - radius, 0), min(i + radius + 1, a.size)):
            total += a[j]
        out[i] = total

    assert "ld.global.nc.v4.b32" in ptx_of(blur, 32, 64, floats(2048), floats(2048), 4)


def test_a_local_array_lives_in_registers():
    def outer_trace(a, out):
        i = ptxjit.grid(1)
        row = ptxjit.local.array(a_width, np.float32)
        for k in range(a.shape[1]):
            row[k] = a[i, k]
        for j in range(a.shape[1]):
            for k in range(a.shape[1]):
                out[i] += row[j] * row[k]

    a_width = 12
    ptx = ptx_of(outer_trace, 2, 32, floats(64, a_width), floats(64))
    assert ".local" not in ptx
    assert " 0 bytes stack frame" in assemble(ptx, optimise=True)
