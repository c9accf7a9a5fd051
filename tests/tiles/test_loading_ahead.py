"""Loads that are made some iterations before their product needs them."""

import re

import numpy as np
import pytest
import support
from product_support import BF16, check_matmul, exact, launch, numbers

import ptxjit
from ptxjit import tile
from ptxjit.passes.tiles.products import room

A, B = numbers((32, 192), np.float16), numbers((192, 32), np.float16)


def run(kernel, *args):
    """The result, and whether it was loaded ahead."""
    out = np.zeros((32, 32), np.float32)
    ptx = launch(80, kernel, 1, 128, *args, out)
    return out, "cp.async" in ptx


def step(a, b, k):
    return tile.load(a, (0, k), (32, 32)) @ tile.load(b, (k, 0), (32, 32))


def zeros():
    return tile.zeros((32, 32), np.float32)


@pytest.mark.parametrize("architecture", [75, 80])
def test_loops_of_any_length_have_their_waits_and_barriers(architecture):
    def kernel(a, b, out):
        total = zeros()
        for stop in range(0, 200, 32):
            for k in range(0, stop, 32):
                total += step(a, b, k)
        tile.store(out, (0, 0), total)

    out = np.zeros((32, 32), np.float32)
    a, b = A.astype(np.float32), B.astype(np.float32)  # The sanitizer assumes no more alignment.
    ptx = launch(architecture, kernel, 1, 256, a, b, out, sanitize=True)
    assert ("cp.async" in ptx) == (architecture == 80)
    np.testing.assert_array_equal(out, sum(exact(A[:, :n], B[:n]) for n in range(0, 200, 32)))


@pytest.mark.parametrize("depth, copy", [(66, ", 4, "), (67, None)])
def test_rows_that_are_less_aligned(depth, copy):
    a, b = numbers((40, depth), BF16), numbers((depth, 40), BF16, "F")
    ptx = check_matmul(80, a, b, (32, 32, 32))
    copies = [line for line in ptx.splitlines() if "shared.global" in line]
    assert bool(copies) == bool(copy) and all(copy in line for line in copies)


def test_one_stage_where_two_would_not_fit(monkeypatch):
    monkeypatch.setitem(room._KILOBYTES, 75, 5)
    a, b = numbers((16, 70), np.float32), numbers((70, 16), np.float32)
    ptx = check_matmul(75, a, b, (16, 16, 16), sanitize=True)
    assert "[2048]" in ptx


def test_any_variables_and_a_table_may_say_where_to_load():
    def kernel(a, pages, table, out):
        total, k, n = zeros(), 160, 0
        while k > -32:
            total += tile.load(a, (0, k - 8), (32, 32)) @ tile.load(
                pages[table[n]], (0, 0), (32, 32)
            )
            k, n = k - 32, n + 1
        tile.store(out, (0, 0), total)

    table, pages = np.array([3, 0, 5, 5, 1, 2]), B.reshape(6, 32, 32)
    out, is_ahead = run(kernel, A, pages, table)
    shifted = np.pad(A, [(0, 0), (8, 0)])[:, :192]
    np.testing.assert_array_equal(out, exact(shifted, pages[table[::-1]].reshape(192, 32)))
    assert is_ahead


def test_a_table_of_packed_records_is_not_read_in_whole_words():
    def kernel(a, b, table, out):
        total = zeros()
        for n in range(len(table)):
            total += step(a, b, 32 * table[n].page)
        tile.store(out, (0, 0), total)

    table = np.array([(0, 1), (0, 0)], [("flag", np.uint8), ("page", np.int32)])
    ptx = launch(80, kernel, 1, 128, A, B, table, out := np.zeros((32, 32), np.float32))
    np.testing.assert_array_equal(out, exact(A[:, :64], B[:64]))
    assert re.search(r"ld\.global\S*8\s", ptx)


def test_a_converted_operand_is_loaded_ahead():
    def kernel(a, b, out):
        total = zeros()
        for k in range(0, a.shape[1], 32):
            weights = tile.load(b, (k, 0), (32, 32)).astype(np.float16) * 2
            total += tile.load(a, (0, k), (32, 32), fill=1) @ weights
        tile.store(out, (0, 0), total)

    out, is_ahead = run(kernel, A, B.astype(np.int8))
    np.testing.assert_array_equal(out, 2 * exact(A, B))
    assert is_ahead


def test_what_the_loop_writes_is_not_loaded_ahead():
    def kernel(a, b, out):
        total = zeros()
        for k in range(0, a.shape[1], 32):
            total += step(a, b, k)
            tile.store(b, (k + 32, 0), tile.full((32, 32), k // 32, np.float16))
        tile.store(out, (0, 0), total)

    b = B.copy()
    out, _ = run(kernel, A, b)
    assert (b[32:, 0] == np.arange(160) // 32).all()
    np.testing.assert_array_equal(out, exact(A, b))


def test_a_store_before_the_loop_is_seen():
    def kernel(a, b, out):
        b[127 - ptxjit.threadIdx.x, 0] = 7
        total = zeros()
        for k in range(0, a.shape[1], 32):
            total += step(a, b, k)
        tile.store(out, (0, 0), total)

    b = B.copy()
    out, is_ahead = run(kernel, A, b)
    np.testing.assert_array_equal(out, exact(A, b))
    assert is_ahead and (b[:128, 0] == 7).all()


@pytest.mark.parametrize("architecture", [75, 80])
def test_a_loop_that_skips_iterations_and_leaves_early(architecture):
    def kernel(a, pages, table, out):
        total, n = zeros(), -1
        while True:
            n += 1
            if table[n] >= 0 and n != 3:
                total += step(a, pages[table[n] if n % 2 else 5 - table[n]], 0)
            if table[n + 1] == 2**40:
                break
        tile.store(out, (0, 0), total)

    pages, out = B.reshape(6, 32, 32), np.zeros((32, 32), np.float32)
    table = np.array([1, 2, -(2**40), 2**41, 0, 3, 2**40])
    ptx = launch(architecture, kernel, 1, 128, A, pages, table, out)
    np.testing.assert_array_equal(out, exact(A[:, :32], pages[[4, 2, 5, 3]].sum(axis=0)))
    assert ("cp.async" in ptx) == (architecture == 80)


def test_a_loop_that_ends_on_its_own_result():
    def kernel(a, b, out):
        total = zeros()
        for k in range(0, a.shape[1], 32):
            total += step(a, b, k)
            if total.max() > 64:
                break
        tile.store(out, (0, 0), total)

    out, is_ahead = run(kernel, np.ones_like(A), np.ones_like(B))
    assert (out == 96).all() and not is_ahead


@pytest.mark.parametrize("architecture, width", [(75, 100), (80, 99)])
def test_a_fill_is_put_in_the_stage(architecture, width):
    def kernel(a, b, out):
        total = zeros()
        for k in range(0, 120, 24):
            left = tile.load(a, (0, k), (32, 24), fill=k)
            total += left @ tile.load(b, (k, 0), (24, 32), fill=2)
        tile.store(out, (0, 0), total)

    a, b, out = A[:30, :width].copy(), B[:110], np.zeros((32, 32), np.float32)
    ptx = launch(architecture, kernel, 1, 128, a, b, out)
    left = np.tile(np.arange(120) // 24 * 24, (32, 1))
    left[:30, :width] = a
    np.testing.assert_array_equal(out, exact(left, np.vstack([b, np.full((10, 32), 2)])))
    assert ("cp.async" in ptx) == (architecture == 80)


@pytest.mark.parametrize("is_skipping", [False, True])
def test_a_failed_check_comes_before_the_load_that_it_guards(is_skipping):
    def kernel(a, pages, table, out):
        total = zeros()
        for n in range(len(table)):
            if is_skipping and n % 2:
                assert table[n] < len(pages)
            total += step(a, pages[table[n]], 0)
            tile.store(out, (0, 0), total)

    pages, out = B.reshape(6, 32, 32), np.zeros((32, 32), np.float32)
    options = {} if is_skipping else {"boundscheck": True}
    assert "cp.async" in launch(
        80, kernel, 1, 128, A, pages, np.array([4, 1, 3, 1]), out, **options
    )
    np.testing.assert_array_equal(out, exact(A[:, :32], pages[[4, 1, 3, 1]].sum(axis=0)))
    with pytest.raises(AssertionError if is_skipping else IndexError):
        launch(80, kernel, 1, 128, A, pages, np.array([0, 1, 2, 2**40]), out, **options)


def test_stages_give_way_to_other_needs_for_shared_memory(monkeypatch):
    def kernel(a, b, out):
        rows, total = tile.load(a, (0, 0), (32, 192)), zeros()  # It is staged before both loops.
        for k in range(0, a.shape[1], 32):
            total += step(a, b, k)
        for _ in range(len(a) // 16):
            total += rows @ rows.T
        tile.store(out, (0, 0), total)

    hardware = support.TINY_HARDWARE._replace(block_shared_bytes=22 * 1024)
    monkeypatch.setattr(support, "TINY_HARDWARE", hardware)
    out, is_ahead = run(kernel, A, B)
    np.testing.assert_array_equal(out, exact(A, B) + 2 * exact(A, A.T))
    assert not is_ahead
