"""Tiles give the same answers however they are dealt out, in code that is as wide as it may be."""

import re

import ml_dtypes
import numpy as np
import pytest
import support

import ptxjit
from ptxjit import Const, blockIdx, float32, threadIdx, tile
from ptxjit.inspection.exporting import describe
from ptxjit.passes.tiles import exchanges
from ptxjit.passes.tiles.layouts import Layout, blocked

pytestmark = pytest.mark.usefixtures("eager")


def jit(function, **options):
    return ptxjit.jit(function, cache=False, **options)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(0, 9, shape).astype(dtype)


def barriers(kernel):
    return len(re.findall(r"\bbar(rier)?\.(cta\.)?sync", kernel.inspect_ptx()))


def centre(x, out, shape):
    values = tile.load(x, (0, 0), shape)
    rows, columns = values.max(axis=1)[:, None], values.sum(axis=0)[None, :]
    tile.store(out, (0, 0), (values - rows + columns + values.sum()).T)


@pytest.mark.parametrize(
    "block, shape",
    [
        (1, (3, 5)),
        (20, (7, 16)),
        (96, (24, 20)),
        (100, (2, 300)),
        ((16, 4, 2), (32, 32)),
        (256, (3, 4)),
        (1024, (2, 1500)),
    ],
)
def test_any_block_holds_any_shape(block, shape):
    x, out = numbers(*shape), np.zeros(shape[::-1], np.float32)
    jit(centre)[1, block](x, out, Const(shape))
    assert (out.T == x - x.max(1)[:, None] + x.sum(0) + x.sum()).all()


@pytest.mark.parametrize("block", [20, 100])
def test_a_whole_reduction_reaches_threads_that_hold_nothing(block):
    @jit
    def total(x, out):
        out[threadIdx.x] = tile.load(x, 0, 200).sum()

    x, out = numbers(200), np.zeros(block, np.float32)
    total[1, block](x, out)
    assert (out == x.sum()).all()


def shift(x, out, start):
    tile.store(out, 0, tile.load(x, start, 256, fill=-1))


def test_an_origin_may_be_anywhere():
    kernel, x = jit(shift), numbers(300, dtype=np.int16)
    for start in 0, -8, 296, -3, -(2**63), 2**63 - 1, 2**32, -(2**32):
        out = np.zeros(256, np.int16)
        kernel[1, 32](x, out, start)
        assert out.tolist() == [x[i] if 0 <= i < 300 else -1 for i in range(start, start + 256)]


def double(x, out):
    tile.store(out, blockIdx.x * 256, tile.load(x, blockIdx.x * 256, 256) * 2)


@pytest.mark.parametrize(
    "start, length, forms",
    [
        (0, 1024, {"wide"}),
        (0, 1000, {"masked wide"}),
        (0, 1001, {"wide", "masked narrow"}),  # Only the last tile takes single elements.
        (1, 1024, {"narrow", "masked narrow"}),  # Some lanes wait, to fill whole sectors.
    ],
)
def test_accesses_are_wide_and_unmasked_where_the_launch_allows(start, length, forms):
    kernel, x = jit(double), numbers(1100, dtype=np.float16)
    out = ptxjit.to_device(np.zeros_like(x))
    kernel[4, 32](ptxjit.to_device(x)[start : start + length], out[start : start + length])
    x[:start] = x[start + length :] = 0
    assert (out.copy_to_host() == 2 * x).all()
    stores = re.findall(r"(@%p\d+ )?st\.global\.(v?)", kernel.inspect_ptx())
    found = {("masked " if mask else "") + ("wide" if run else "narrow") for mask, run in stores}
    assert found == forms


@pytest.mark.parametrize("dtype, width", [(np.int8, 1021), (np.float16, 1022), (np.float32, 601)])
def test_unaligned_rows_are_stored_whole_and_no_further(dtype, width):
    @jit
    def copy(x, out):
        origin = blockIdx.x * 2, 0
        tile.store(out, origin, tile.load(x, origin, (2, 1024)))

    x, out = numbers(7, width, dtype=dtype), ptxjit.to_device(np.ones((9, width), dtype))
    copy[4, 128](x, out[1:-1])
    assert (out.copy_to_host() == np.pad(x, [(1, 1), (0, 0)], constant_values=1)).all()
    assert ".shared" not in copy.inspect_ptx()


def test_a_tile_may_be_in_either_of_two_memories():
    @jit
    def either(x, out):
        scratch = ptxjit.shared.array(64, float32)
        chosen = scratch if blockIdx.x else x
        tile.store(chosen, 0, tile.arange(64) + blockIdx.x)
        tile.store(out[blockIdx.x], 0, tile.load(chosen, 1, 63))

    either[2, 64](x := numbers(64), out := np.zeros((2, 63)))
    assert (x == np.arange(64)).all() and (out == [x[1:], x[1:] + 1]).all()


def test_a_formula_with_a_loop_is_compiled_once():
    def digits(number, base):
        count = 0
        for _ in range(64):
            count += number > 0
            number //= base
        return count

    @jit
    def count(x, out):
        tile.store(out, 0, tile.map(digits, tile.load(x, 0, 1000), 3))

    x = np.arange(1000, dtype=np.int32)
    count[1, 32](x + 1, x)
    assert x.tolist() == [len(np.base_repr(each, 3)) for each in range(1, 1001)]
    assert count.inspect_ir().count("branch") < 8 and not count.explain().advice


@pytest.mark.parametrize("length", [20, 300])
def test_a_formula_with_a_loop_skips_the_padding(length):
    def harmonic(n):
        total = 0.0
        for term in range(n):
            total += 1 / (term + 1)
        return total

    def apply(x):
        counts = np.where(tile.load(x, 0, length) == 0, 2**62, 2)
        tile.store(x, 0, tile.map(harmonic, counts))

    jit(apply)[1, 32](x := np.ones(length))
    assert (x == 1.5).all()


def test_rows_stay_in_their_warps():
    @jit
    def normalise(x, gain, out):
        rows = tile.load(x, (0, 0), (4, 512))
        tile.store(out, (0, 0), rows * tile.load(gain, 0, 512) - rows.sum(axis=1)[:, None])

    x, gain = numbers(4, 512), numbers(512)
    normalise[1, 128](x, gain, out := np.zeros_like(x))
    assert (out == x * gain - x.sum(1)[:, None]).all()
    assert ".shared" not in normalise.inspect_ptx()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int32, "f8"])
def test_each_element_is_added_once_by_each_block(dtype):
    @jit
    def add(x, out, small):
        tile.atomic_add(out, (0, 0), tile.load(x, (0, 0), (16, 64)))
        tile.atomic_add(small, 0, tile.load(x[0], 0, 3))

    x = numbers(15, 56, dtype=dtype)
    add[3, 96](x, out := np.zeros_like(x), small := np.zeros(4, dtype))
    assert (out == 3 * x).all() and small.tolist() == [*3 * x[0, :3], 0]
    support.assemble(add.inspect_ptx(cc=(7, 5)))
    assert ("red.global.add.v4.f32" in add.inspect_ptx(cc=(9, 0))) == (dtype is np.float32)


def test_tiles_and_threads_share_memory_with_no_barrier_from_the_user():
    def mix(x, out):
        scratch = ptxjit.shared.array(64, float32)
        scratch[63 - threadIdx.x] = x[threadIdx.x]
        tile.store(scratch, 1, tile.load(scratch, 0, 64) + 1)
        x[threadIdx.x] = scratch[threadIdx.x]
        tile.store(out, 0, tile.load(x, 2, 64))

    x = numbers(64)
    expected = np.concatenate([x[-1:], x[:0:-1] + 1])
    jit(mix, sanitize=True)[1, 64](x.copy(), out := np.zeros_like(x))
    assert out.tolist() == [*expected[2:], 0, 0]


def test_one_thread_may_tell_another_kernel_that_the_block_has_stored():
    @jit
    def publish(out, is_ready):
        tile.store(out, 0, tile.arange(64))
        if threadIdx.x == 0:
            ptxjit.threadfence()
            ptxjit.atomic.store(is_ready, 0, 1)

    with support.eagerly_specialised():
        publish[1, 64](np.zeros(64, np.int64), np.zeros(1, np.int32))
        assert re.search(r"st\.global.*bar\.sync.*membar", publish.inspect_ptx(), re.DOTALL)


def test_a_threads_atomic_sees_what_a_tile_has_added():
    def count(seen):
        totals = ptxjit.shared.array(64, np.int64)
        tile.store(totals, 0, tile.zeros(64, np.int64))
        tile.atomic_add(totals, 0, tile.arange(64))
        seen[threadIdx.x] = ptxjit.atomic.add(totals, 63 - threadIdx.x, 1)

    jit(count)[1, 64](seen := np.zeros(64, np.int64))
    assert seen.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize("step, expected", [(128, 0), (100, 1)])
def test_stores_in_a_loop_wait_only_if_they_may_overlap(step, expected):
    @jit
    def fill(out):
        for start in range(0, len(out), step):
            tile.store(out, start, tile.full(128, start, np.int64))

    fill[1, 64](out := np.zeros(1000, np.int64))
    assert (out == np.arange(1000) // step * step).all()
    assert min(barriers(fill), 1) == expected


def test_a_loop_of_loads_waits_once_for_what_came_before_it():
    def repeat(x, out, count):
        scratch = ptxjit.shared.array(32, float32)
        scratch[31 - threadIdx.x] = x[threadIdx.x]
        total = tile.zeros(32, float32)
        for start in range(count):
            total += tile.load(scratch, start, 32)
        tile.store(out, 0, total)

    x, kernel = numbers(32), jit(repeat)
    for each in jit(repeat, sanitize=True), kernel:
        each[1, 32](x, out := np.zeros_like(x), 32)
        assert (out == x.cumsum()[::-1]).all()
    function = kernel.explain().compiled.function
    assert [node.op.name for node in function.entry.nodes].count("barrier") == barriers(kernel) == 1


def test_the_sanitizer_sees_blocks_race_through_tiles():
    def overlap(out):
        tile.store(out, blockIdx.x * 60, tile.full(64, blockIdx.x, np.int32))

    with pytest.raises(ptxjit.SanitizerError, match="tile.store"):
        jit(overlap, sanitize=True)[2, 32](np.zeros(128, np.int32))


def test_memory_is_reused_from_one_exchange_to_the_next():
    def turn(x, out):
        values = tile.load(x, (0, 0), (32, 32))
        for _ in range(2):
            values = values.T + values
            values = values.T * 2 + values
        tile.store(out, (0, 0), values)

    x, kernel = numbers(32, 32), jit(turn)
    for each in kernel, jit(turn, sanitize=True):
        each[1, 128](x, out := np.zeros_like(x))
        assert (out == 18 * (x + x.T)).all()
    assert kernel.explain().resources.shared_bytes == x.nbytes


def beside_the_users(x, out, sizes):
    fixed = ptxjit.shared.array(12000, float32)
    launched = ptxjit.shared.array(0, float32)
    fixed[threadIdx.x], launched[threadIdx.x] = 1, 2
    tile.store(out, (0, 0), tile.load(x, (0, 0), (32, 32)).T)
    sizes[threadIdx.x] = len(launched) + fixed[threadIdx.x] + launched[threadIdx.x]


def test_tiles_take_memory_past_the_static_limit_beside_the_users_own():
    kernel, x = jit(beside_the_users), numbers(32, 32)
    arrays = [ptxjit.to_device(each) for each in (x, 0 * x, np.zeros(128, np.float32))]
    for length in 128, 128, 128, 200:  # The later ones take the fast path.
        kernel[1, 128, 0, 4 * length](*arrays)
        assert (arrays[1].copy_to_host() == x.T).all()
        assert (arrays[2].copy_to_host() == length + 3).all()
    most = ptxjit.get_current_device().max_shared_bytes
    with pytest.raises(ptxjit.LaunchError, match=f"needs {most + x.nbytes} bytes"):
        kernel[1, 128, 0, most - 48000](*arrays)


def test_exported_code_names_its_block_and_its_memory():
    signature = "float32[:, ::1], float32[:, ::1], float32[::1]"
    kernel = ptxjit.jit(signature, launch_bounds=64)(beside_the_users)
    compiled = kernel.dispatcher.compiled_for_gpu((), (8, 0))
    assert ".reqntid 64, 1, 1" in compiled.code.decode()
    assert describe(compiled).items() >= {"block": [64, 1, 1], "tile_shared_bytes": 4096}.items()


def test_a_device_function_has_no_block_to_be_compiled_for():
    with pytest.raises(ptxjit.UnsupportedError, match="as a part of a kernel"):
        ptxjit.compile_ptx(double, "float32[:], float32[:]", device=True)


@pytest.mark.parametrize("options", [{}, {"specialize": False}, {"opt": False}])
def test_each_block_gets_a_variant(options):
    kernel, x = jit(double, **options), ptxjit.to_device(numbers(256))
    for block in 32, 32, 32, 64, 32:
        kernel[1, block](x, out := ptxjit.to_device(np.zeros(256, np.float32)))
        assert (out.copy_to_host() == 2 * x.copy_to_host()).all()


@pytest.mark.parametrize(
    "block, shape, words",
    [(1024, (512, 256), "512 KB, but a block has only 256 KB"), (2, (64, 64), "2048 elements")],
)
def test_a_tile_may_be_too_large(block, shape, words):
    with pytest.raises(ptxjit.CompileError, match=words) as caught:
        jit(centre)[1, block](numbers(4, 4), numbers(4, 4), Const(shape))
    assert "tile.load" in str(caught.value)


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
def test_exchanges_have_no_bank_conflicts(itemsize):
    shape, run = (64, 128), 16 // itemsize
    product = Layout(shape, ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0), (16, 0), (32, 0)))
    rows, columns = (blocked(shape, 128, axis, run) for axis in (1, 0))
    for source, target in (product, rows), (product, columns), (rows, columns), (rows, product):
        shared, _ = exchanges._staging(source, target, itemsize)
        for layout in source, target:
            length = len(exchanges._run_bits(layout, shared, itemsize))
            assert exchanges._conflicts(layout, shared, itemsize, length) == 0
