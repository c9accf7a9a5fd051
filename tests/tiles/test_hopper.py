"""`@` of tiles by `wgmma`, with a producer. With no GPU, the CPU back end runs the same code."""

import math

import numpy as np
import pytest
from product_support import BF16, E4M3, E5M2, exact, launch as launch_on, matmul, numbers
from support import ARCHITECTURE, BACKEND, assemble, eagerly_specialised

import ptxjit
from ptxjit import blockIdx, gridDim, threadIdx, tile
from ptxjit.passes.tiles import team, widening
from ptxjit.runtime.cache.encoding import decode, encode
from ptxjit.runtime.dispatch import variants
from ptxjit.runtime.fast.plans import Repeated

pytestmark = pytest.mark.skipif(
    ARCHITECTURE != 90
    or (BACKEND == "cuda" and ptxjit.get_current_device().compute_capability != (9, 0)),
    reason="needs sm_90a",
)


def launch(function, grid, threads, *args, by_warpgroups=True, **options):
    ptx = launch_on(90, function, grid, threads, *args, **options)
    assert ("wgmma" in ptx) == by_warpgroups
    return ptx


def product(a, b, tiling, threads=128, out_type=np.float32, tf32=False, **options):
    out = np.full((len(a), b.shape[1]), 99, out_type)
    grid = math.ceil(out.shape[0] / tiling[0]), math.ceil(out.shape[1] / tiling[1])
    ptx = launch(matmul(*tiling, tf32), grid, threads, a, b, out, **options)
    np.testing.assert_array_equal(out, exact(a, b))
    return ptx


@pytest.mark.parametrize(
    "dtypes, orders, tiling, threads",
    [
        ((BF16, BF16), "CC", (128, 128, 64), 256),
        ((np.float16, np.float16), "FF", (128, 32, 32), 128),
        ((BF16, BF16), "FC", (64, 64, 16), 256),  # The warpgroups share out the columns.
        ((np.float16, np.float16), "CC", (96, 40, 48), 128),
        ((np.float16, np.float16), "CF", (64, 16, 24), 128),  # The last step is half padding.
        ((np.int8, np.int8), "FC", (128, 32, 64), 512),  # Bytes cannot be read transposed.
        ((E4M3, E5M2), "CF", (64, 32, 128), 128),
        ((np.float32, np.float32), "CC", (64, 64, 64), 128),  # So this is made transposed.
    ],
)
def test_products_in_each_form(dtypes, orders, tiling, threads):
    a, b = numbers((144, 400), dtypes[0], orders[0]), numbers((400, 144), dtypes[1], orders[1])
    out_type = np.int32 if a.dtype.kind == "i" else np.float32
    product(a, b, tiling, threads, out_type, tf32=a.dtype == np.float32)


def attention(q, k, v, out):
    batch, head, i = blockIdx.z, blockIdx.y, blockIdx.x * 64
    queries = tile.load(q[batch, :, head], (i, 0), (64, 32))
    peak, weight = tile.full(64, -math.inf, np.float32), tile.zeros(64, np.float32)
    total = tile.zeros((64, 32), np.float32)
    for j in range(0, i + 64, 32):
        scores = queries @ tile.load(k[batch, :, head], (j, 0), (32, 32)).T / 16
        is_past = j + tile.arange(32)[None, :] <= i + tile.arange(64)[:, None]
        scores = np.where(is_past, scores, -math.inf)
        new_peak = np.maximum(peak, scores.max(axis=1))
        weights, decay = np.exp(scores - new_peak[:, None]), np.exp(peak - new_peak)
        weight, peak = weight * decay + weights.sum(axis=1), new_peak
        values = tile.load(v[batch, :, head], (j, 0), (32, 32))
        total = total * decay[:, None] + weights.astype(v.dtype) @ values
    tile.store(out[batch, :, head], (i, 0), total / weight[:, None])


def test_causal_attention_on_views_of_four_axes():
    q, k, v = (numbers((2, 150, 5, 32), np.float16, seed=seed) for seed in range(3))
    out = np.zeros(q.shape, np.float32)
    ptx = launch(attention, (3, 5, 2), 128, q, k, v, out)
    scores = np.einsum("bihd,bjhd->bhij", q, k, dtype=np.float64) / 16
    weights = np.tril(np.exp(scores))
    expected = np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(out, expected, atol=4e-3)
    assert "bar.sync \t2" not in ptx  # No tile passes from one warp to another.
    assert "C75" not in assemble(ptx, optimise=True)  # The assembler does not serialise `wgmma`.


def blocked_attention(q, k, v, out):
    """Whole blocks are masked, and there is no softmax, so that it is exact."""
    head, i = blockIdx.y, (gridDim.x - 1 - blockIdx.x) * 128
    queries, total = tile.load(q[head], (i, 0), (128, 64)), tile.zeros((128, 64), np.float32)
    for j in range(0, i + 128, 64):
        scores = queries @ tile.load(k[head], (j, 0), (64, 64)).T
        weights = np.clip(scores, -2, 2).astype(v.dtype)
        total += weights @ tile.load(v[head], (j, 0), (64, 64))
    tile.store(out[head], (i, 0), total)


def test_blocks_of_rising_length_stay_and_their_warpgroups_take_turns():
    q, k, v = (numbers((4, 380, 64), BF16, seed=seed) for seed in range(3))
    out = np.zeros(q.shape, np.float32)
    ptx = launch(blocked_attention, (3, 4), 256, q, k, v, out)
    is_seen = np.arange(380) // 128 <= np.arange(380)[:, None] // 128
    weights = np.clip(exact(q, k.transpose(0, 2, 1)), -2, 2) * is_seen
    np.testing.assert_array_equal(out, exact(weights, v))
    assert "bar.arrive" in ptx


def test_groups_of_any_length_and_none():
    def kernel(a, b, starts, out):
        first, end = starts[blockIdx.x], starts[blockIdx.x + 1]
        if first == 7:
            return
        total = tile.full((64, 32), 1, np.float32)
        for k in range(0, end - first, 16):
            rows = tile.load(a[first:end], (k, 0), (16, 64))
            total += rows.T @ tile.load(b[first:end], (k, 0), (16, 32))
        tile.store(out[blockIdx.x, : end - first + 3], (0, 0), total)

    a, b, starts = numbers((200, 64), BF16), numbers((200, 32), BF16), np.array([0, 7, 9, 9, 200])
    out, expected = np.zeros((2, 4, 64, 32), np.float32)
    ptx = launch(kernel, 4, 128, a, b, starts, out)
    for group in 0, 2, 3:
        rows = slice(*starts[group : group + 2])
        expected[group, : len(a[rows]) + 3] = (1 + exact(a[rows].T, b[rows]))[: len(a[rows]) + 3]
    np.testing.assert_array_equal(out, expected)
    assert "cp.async.bulk.tensor.4d.global" in ptx


def test_slices_of_columns_hide_their_neighbours():
    def kernel(x, out):
        own = slice(40 * blockIdx.x, 40 * blockIdx.x + 40)
        part = tile.load(x[:, own], (0, 0), (64, 64))
        tile.store(out[8:, own], (0, 0), part @ part.T)

    x, out = numbers((50, 104), BF16), np.zeros((60, 104), np.float32)
    assert "cp.async.bulk.tensor.4d.global" in launch(kernel, 4, 128, x, out)
    squares = [exact(part, part.T)[:, : part.shape[1]] for part in np.split(x, [40, 80], axis=1)]
    np.testing.assert_array_equal(out, np.pad(np.hstack(squares), ((8, 2), (0, 0))))


@pytest.mark.parametrize("rows", [0, 80])
def test_origins_outside_the_array(rows):
    def kernel(a, b, origins, out):
        right = tile.load(b, (0, 0), (32, 16))
        for at, (i, j) in enumerate(origins):
            tile.store(out[at], (0, 0), tile.load(a, (i, 8 * j), (64, 32)) @ right)

    a, b = numbers((80, 48), np.float16)[:rows], numbers((32, 16), np.float16)
    origins = np.array([(-5, -1), (70, 4), (2**32, 0), (0, 2**29), (-(2**32), 0), (0, -4), (0, 0)])
    out = np.ones((len(origins), 64, 16), np.float32)
    launch(kernel, 1, 128, a, b, origins, out)
    margin = np.pad(a, 200)
    for (i, j), found in zip(np.clip(origins * (1, 8), -99, 99) + 200, out, strict=True):
        np.testing.assert_array_equal(found, exact(margin[i : i + 64, j : j + 32], b))


def test_computed_operands_beside_code_for_each_thread():
    def kernel(a, packed, scales, mask, out, seen):
        shared = ptxjit.shared.array(256, np.float16)
        shared[threadIdx.x] = scales[ptxjit.blockDim.x - 1 - threadIdx.x] + blockIdx.x
        ptxjit.syncthreads()
        ptxjit.atomic.add(seen, (blockIdx.x, threadIdx.x), shared[255 - threadIdx.x] + gridDim.x)
        scale, count = tile.load(shared, 0, 32)[None, :], 0
        total = tile.zeros((64, 32), np.float32)
        for k in range(0, a.shape[1], 32):
            left = tile.load(a, (0, k), (64, 32))
            if k != 32:
                total += left @ (tile.load(packed, (k, 0), (32, 32)).astype(np.float16) * scale)
            for _ in range(int(shared[threadIdx.x]) % 3):  # The producer must pass over these.
                if threadIdx.x % 2 and count < 4:
                    count += 1
            total += tile.load(mask, (0, k), (64, 32)) + left
        tile.store(out[blockIdx.x], (0, 0), total - total.max())
        seen[blockIdx.x, threadIdx.x] += count

    a, packed = numbers((64, 384), np.float16), numbers((384, 32), np.int8)
    scales, mask = numbers((256,), np.float16), numbers((64, 384), np.float32, seed=1)
    out, seen = np.zeros((5, 64, 32), np.float32), np.zeros((5, 256), np.float32)
    launch(kernel, 5, 256, a, packed, scales, mask, out, seen)
    own = scales + np.arange(5)[:, None]
    np.testing.assert_array_equal(seen, own + 5 + np.arange(256) % 2 * 4 * (own[:, ::-1] % 3 > 0))
    is_used = (np.arange(384) // 32 != 1)[:, None]
    for block, found in enumerate(out):
        total = exact(a, is_used * packed * (scales[::-1][:32] + block))
        total += (mask + a).reshape(64, 12, 32).sum(axis=1)
        np.testing.assert_array_equal(found, total - total.max())


@pytest.mark.parametrize("fails_in_one_thread", [False, True])
def test_a_failing_check_leaves_no_thread_waiting(fails_in_one_thread):
    def kernel(a, b, limits, out):
        total = tile.zeros((64, 16), np.float32)
        for k in range(0, a.shape[1], 16):
            assert k < limits[threadIdx.x if fails_in_one_thread else 127], "too deep"
            total += tile.load(a, (0, k), (64, 16)) @ tile.load(b, (k, 0), (16, 16))
        tile.store(out, (0, 0), total)

    a, b, out = numbers((64, 640), BF16), numbers((640, 16), BF16), np.zeros((64, 16), np.float32)
    limits = np.full(128, 640)
    launch(kernel, 3, 128, a, b, limits, out, by_warpgroups=not fails_in_one_thread)
    np.testing.assert_array_equal(out, exact(a, b))
    limits[127] = 320
    with pytest.raises(AssertionError, match="too deep"):
        launch(kernel, 3, 128, a, b, limits, out)


def test_what_the_copy_engine_cannot_load_goes_another_way():
    def kernel(a, b, out):
        for k in range(0, 96, 32):
            total = tile.load(a, (0, k), (64, 32)) @ tile.load(b, (0, 0), (32, 32))
            total += tile.load(out, (0, 0), (64, 32), fill=1).astype(BF16) @ tile.load(
                b, (16, 0), (32, 32), fill=1
            )
            tile.store(a, (0, k + 32), np.sign(total))

    a, b, out = numbers((64, 128), BF16), numbers((32, 32), BF16), numbers((60, 32), np.float32)
    expected = a.astype(np.float64)
    ones = exact(np.pad(out, ((0, 4), (0, 0)), constant_values=1), np.vstack([b[16:], b[16:] ** 0]))
    for k in range(0, 96, 32):
        expected[:, k + 32 : k + 64] = np.sign(exact(expected[:, k : k + 32], b) + ones)
    launch(kernel, 1, 128, a, b, out)
    np.testing.assert_array_equal(a.astype(np.float64), expected)

    a, b = numbers((70, 72), BF16), numbers((72, 20), BF16)  # Most rows of `b` are not aligned.
    product(a, b, (64, 32, 32), by_warpgroups=False)


def test_each_launch_has_maps_of_its_own_arrays():
    """Later launches take the native path, and the last is replayed by a graph."""
    kernel, stream = ptxjit.jit(matmul(64, 32, 32), boundscheck=False, cache=False), ptxjit.stream()
    with eagerly_specialised(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(team, "EMULATED_ARCHITECTURE", 90)
        patch.setattr(variants, "_EXACT_SHAPES", 0)
        for seed, depth in enumerate([48, 32, 96, 160]):
            a, b = numbers((100, depth), BF16, seed=seed), numbers((depth, 48), BF16, seed=seed)
            arrays = [ptxjit.to_device(each) for each in (a, b, np.zeros((100, 48), np.float32))]
            kernel[(2, 2), 128](*arrays)
            np.testing.assert_array_equal(arrays[2].copy_to_host(), exact(a, b))
        assert isinstance(kernel.dispatcher.last, Repeated)
        with ptxjit.capture(stream) as graph:
            kernel[(2, 2), 128, stream](*arrays)
        arrays[0].copy_to_device(-a)
        graph.launch(stream)
        stream.synchronize()
        np.testing.assert_array_equal(arrays[2].copy_to_host(), exact(-a, b))
        assert "tensor map of b" in kernel.inspect_ptx(source=True)
        assert "is done by `wgmma`" in str(kernel.explain())
    geometry = kernel.dispatcher.last.record().variant.compiled.geometry
    assert geometry.tensor_maps and decode(encode(geometry), {}) == geometry


@pytest.mark.parametrize("architecture", [80, 90])
def test_a_block_with_too_few_registers_gets_more_threads(architecture, monkeypatch):
    def kernel(a, b, out):
        product = tile.load(a, (0, 0), (64, 16)) @ tile.load(b, (0, 0), (16, 32))
        tile.atomic_add(out, (0, 0), product + ptxjit.blockDim.x * ptxjit.blockDim.y)

    monkeypatch.setattr(widening, "MOST_SUMS", 8)
    a, b, out = numbers((64, 16), BF16), numbers((16, 32), BF16), np.zeros((64, 32), np.float32)
    ptx = launch_on(architecture, kernel, 1, (24, 2), a, b, out)
    np.testing.assert_array_equal(out, exact(a, b) + 48)
    assert f".maxntid {384 if architecture == 90 else 256}," in ptx


def test_a_left_operand_gives_way_when_registers_are_short():
    def kernel(a, b, out):
        left = -tile.load(a, (0, 0), (256, 128))
        tile.store(out, (0, 0), left @ tile.load(b, (0, 0), (128, 128)))

    a, b, out = numbers((32, 128), BF16), numbers((128, 16), BF16), np.zeros((32, 16), np.float32)
    assemble(launch(kernel, 1, 512, a, b, out), optimise=True)
    np.testing.assert_array_equal(out, -exact(a, b))
