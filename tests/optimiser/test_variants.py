"""A fact that stops holding selects another variant, and variants stay few."""

import numpy as np
import pytest

import ptxjit
from ptxjit.ir.facts import NO_FACTS, Hardware, LaunchValues
from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.passes.threads.tiling import rewrite
from ptxjit.runtime.dispatch.selection import MAX_VARIANTS
from ptxjit.runtime.dispatch.variants import choose_facts

pytestmark = pytest.mark.usefixtures("eager")
jit = ptxjit.jit(boundscheck=False, cache=False)


def variants(kernel):
    return kernel.dispatcher.latest.specialisation.variants(ptxjit.get_current_device())


def add_twice(a, out):
    i = ptxjit.grid(1)
    if i < out.size:
        for _ in range(2):
            out[i] += a[i]


def test_the_same_array_twice():
    kernel = jit(add_twice)
    a, out = (ptxjit.to_device(np.ones(512, np.int32)) for _ in range(2))
    kernel[16, 32](a, out)
    kernel[16, 32](a, a)
    assert (out.copy_to_host() == 3).all()
    assert (a.copy_to_host() == 4).all()
    assert [each.facts.disjoint for each in variants(kernel)] == [True, False]


def test_overlapping_views():
    @jit
    def running_sum(previous, out):
        for i in range(out.size):
            out[i] += previous[i]

    running_sum[1, 1](np.ones(63, np.int32), np.ones(63, np.int32))
    values = np.ones(64, np.int32)
    running_sum[1, 1](values[:-1], values[1:])
    assert values.tolist() == list(range(1, 65))


@pytest.mark.parametrize("start, size", [(1, 512), (2, 512), (4, 510), (3, 1)])
def test_an_unaligned_slice(start, size):
    kernel = jit(add_twice)
    a, out = ptxjit.to_device(np.arange(600, dtype="f4")), ptxjit.to_device(np.zeros(600, "f4"))
    expected = np.zeros(600)
    for part in (slice(512), slice(start, start + size)):
        kernel[16, 32](a[part], out[part])
        expected[part] += 2 * np.arange(600)[part]
    np.testing.assert_array_equal(out.copy_to_host(), expected)


def test_huge_scalars_and_products():
    @jit
    def kernel(out, scale, shift):
        i = ptxjit.grid(1)
        if i * scale + shift > 0:
            out[i] = (i * scale + shift) // 7 % 1000003

    for scale, shift in [
        (3, 1),
        (2**24, 5),
        (2**30, -(2**30)),
        (2**31, 2**31),
        (-3, 2**62),
        (3, 1),
    ]:
        out = np.zeros(512, np.int64)
        kernel[16, 32](out, scale, shift)
        values = [i * scale + shift for i in range(512)]
        assert out.tolist() == [value // 7 % 1000003 * (value > 0) for value in values]


def test_threads_that_were_not_launched_do_not_run():
    @jit
    def mark(out):
        x, y = ptxjit.grid(2)
        out[y, x] += ptxjit.gridDim.x + 100 * ptxjit.gridsize(2)[1]

    for grid in [(8, 4), (7, 3), (5, 4), (9, 1), (6, 2)]:
        out = np.zeros((16, 128), np.int32)
        mark[grid, (8, 4)](out)
        expected = np.zeros_like(out)
        expected[: 4 * grid[1], : 8 * grid[0]] = grid[0] + 400 * grid[1]
        np.testing.assert_array_equal(out, expected)
    assert variants(mark)[0].compiled.geometry.merged == (4, 1, 1)


@pytest.mark.gpu
def test_a_huge_grid_and_a_huge_array():
    @jit
    def fill(out):
        i = ptxjit.grid(1)
        if i < out.size:
            out[i] = i % 251

    for size in (2**20, 2**31 + 1000, 2**32 + 4):
        out = ptxjit.device_array(size, np.uint8)
        fill[-(-size // 256), 256](out)
        assert out[-500:].copy_to_host().tolist() == [i % 251 for i in range(size - 500, size)]


def test_threads_talk_through_global_memory_across_a_barrier():
    @jit
    def rotate(a, out):
        i = ptxjit.threadIdx.x
        a[i] = i
        ptxjit.syncthreads()
        a[(i + 1) % 64] += 100
        ptxjit.syncthreads()
        out[i] = a[i]

    out = np.zeros(64, np.int32)
    rotate[1, 64](np.zeros(64, np.int32), out)
    assert out.tolist() == list(range(100, 164))
    assert ".nc" not in rotate.inspect_ptx()


def test_many_shapes_compile_few_variants():
    kernel = jit(add_twice)
    random = np.random.default_rng(0)
    a, out = ptxjit.to_device(np.ones(5000, "i4")), ptxjit.to_device(np.zeros(5000, "i4"))
    expected = np.zeros(5000)
    for _ in range(1000):
        start, size, block = (int(random.integers(*ends)) for ends in [(8,), (1, 4000), (1, 300)])
        kernel[-(-size // block), block](a[:size], out[start : start + size])
        expected[start : start + size] += 2
    np.testing.assert_array_equal(out.copy_to_host(), expected)
    assert len(variants(kernel)) <= MAX_VARIANTS
    assert len(kernel.signatures) == 1


def test_a_scalar_that_keeps_changing_costs_few_compiles():
    @jit
    def record(history, step, limit):
        i = ptxjit.grid(1)
        if step < limit:
            history[step, i] = step

    history = ptxjit.to_device(np.zeros((100, 256), np.int32))
    for step in range(100):
        record[8, 32](history, step, 90)
    assert history.copy_to_host()[:, 255].tolist() == [*range(90), *[0] * 10]
    assert len(variants(record)) <= 3


def test_facts_always_hold():
    kernel = jit(add_twice)
    typed = kernel.dispatcher.for_examples([ptxjit.float32[:]] * 2).outline
    random = np.random.default_rng(0)
    numbers = [0, 1, 4, 33, 64, 1000, 2**20, 2**30, 2**30 + 1, 2**33]

    def pick(options):
        return int(random.choice(options))

    for _ in range(30):
        earlier = []
        for _ in range(300):
            words, spans = [], {}
            for at in (0, 3):
                size, stride = pick(numbers), pick([4, 8, -4, 0])
                words += [pick([2**40, 2**41, 2**41 + 4]), size, stride % 2**64]
                spans[at] = words[at], words[at] + size * abs(stride)
            grid = pick([1, 7, 2**12, 2**22, 2**31 - 1]), pick([1, 1, 9]), 1
            launch = LaunchValues(words, grid, (pick([1, 32, 1024]), 1, 1), spans, [3])
            if not any(facts.hold(launch) for facts in earlier):
                earlier.append(
                    choose_facts(typed, kernel.options, GpuTarget(90), Hardware(), launch, earlier)
                )
                assert earlier[-1].hold(launch)


def test_specialize_false_assumes_nothing():
    kernel = ptxjit.jit(add_twice, specialize=False)
    for size in (512, 100):
        kernel[16, 32](np.ones(size), np.ones(size))
    assert [each.facts for each in variants(kernel)] == [NO_FACTS]
    assert ".nc" not in kernel.inspect_ptx()


@pytest.mark.parametrize("rows, cols", [(67, 61), (64, 70), (33, 128)])
def test_merged_threads_over_the_edge_add_nothing_twice(eager, monkeypatch, rows, cols):
    monkeypatch.setattr(rewrite, "choose_shape", lambda *_: None)  # Or the loop is tiled instead.

    def accumulate(a, b, out):
        col, row = ptxjit.grid(2)
        if row < out.shape[0] and col < out.shape[1]:
            for k in range(a.shape[1]):
                out[row, col] += a[row, k] * b[k, col]

    def accumulate_some(a, b, out):
        col, row = ptxjit.grid(2)
        if row < out.shape[0] and col < out.shape[1]:
            for k in range(a.shape[1]):
                if a[row, k] > 0:
                    out[row, col] += a[row, k] * b[k, col]

    random = np.random.default_rng(0)
    a, b = (random.integers(0, 9, shape, np.int32) for shape in ((rows, 70), (70, cols)))
    for function in (accumulate, accumulate_some):
        out = np.ones((rows, cols), np.int32)
        kernel = ptxjit.jit(function, boundscheck=False, cache=False)
        kernel[(-(-cols // 8), -(-rows // 8)), (8, 8)](a, b, out)
        assert kernel.dispatcher.latest.variant.compiled.geometry.merged == (4, 4, 1)
        np.testing.assert_array_equal(out, a @ b + 1)


def difference(u, out):
    x, y, z = ptxjit.grid(3)
    if 0 < x < u.shape[2] - 1 and y < u.shape[1] and z < u.shape[0]:
        out[z, y, x] += u[z, y, x - 1] - u[z, y, x + 1] + ptxjit.gridDim.z


def flat_difference(u, out):
    x = ptxjit.grid(1)
    if 0 < x < u.size - 1:
        out[x] += u[x - 1] - u[x + 1] + ptxjit.gridDim.z


@pytest.mark.parametrize(
    "function, block, shapes",
    [
        (difference, (8, 2, 2), [(19, 7, 67), (21, 9, 33)]),
        (flat_difference, (16,), [(1024,), (999,), (1501,), (2047,), (260,)]),
    ],
)
def test_launches_that_outgrow_the_cache_alternate_in_direction(function, block, shapes):
    device, kernel = ptxjit.get_current_device(), jit(function)
    for shape in shapes:
        u, signs = np.random.default_rng(0).integers(0, 99, shape, np.int32), []
        arrays = ptxjit.to_device(u), ptxjit.zeros(shape, np.int32)
        grid = tuple(extent // side + 2 for extent, side in zip(shape[::-1], block, strict=True))
        for _ in range(4):
            kernel[grid, block](*arrays)
            signs.append(device.direction[0])
        expected = np.zeros_like(u)
        expected[..., 1:-1] = 4 * (u[..., :-2] - u[..., 2:] + (*grid, 1, 1)[2])
        assert np.array_equal(arrays[1].copy_to_host(), expected)
        assert signs in ([1, -1, 1, -1], [-1, 1, -1, 1])
