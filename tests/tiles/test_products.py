"""`@` of tiles by `mma.sync` and by multiply-adds."""

import re

import numpy as np
import pytest
from product_support import BF16, E4M3, E5M2, check_matmul, exact, launch, numbers

from ptxjit import tile
from ptxjit.passes.tiles.products import room


@pytest.mark.parametrize(
    "architecture, dtype, orders, instruction",
    [
        (80, BF16, "CC", "m16n8k16.row.col.f32.bf16"),
        (75, np.float16, "FF", "m16n8k8.row.col.f32.f16"),
        (80, np.int8, "FC", "m16n8k32.row.col.s32.s8"),
        (75, np.uint8, "CF", "m8n8k16.row.col.s32.u8"),
        (80, np.float64, "CC", "m8n8k4.row.col.f64"),
        (80, np.float32, "CC", "fma.rn.f32"),
        (75, BF16, "FF", "fma.rn.f32"),
        (80, np.int16, "CF", "mad.lo.s32"),
    ],
)
def test_each_type_has_its_instruction(architecture, dtype, orders, instruction):
    a, b = numbers((48, 176), dtype, orders[0]), numbers((176, 80), dtype, orders[1])
    ptx = check_matmul(architecture, a, b, (32, 32, 32))
    assert instruction in ptx
    assert ("cp.async" in ptx) == (architecture >= 80)


@pytest.mark.parametrize("architecture, orders", [(75, "FC"), (89, "CF")])
def test_every_8_bit_float_in_either_operand(architecture, orders):
    codes = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for dtype, other in (E4M3, E5M2), (E5M2, E4M3):
        a, b = np.zeros((256, 32), dtype, orders[0]), np.ones((32, 16), other, orders[1])
        a[np.arange(256), np.arange(256) % 32] = codes.view(dtype).ravel()
        ptx = check_matmul(architecture, a, b, (256, 16, 32))
        assert ("e4m3" in ptx) == (architecture == 89)


def test_the_assembler_sees_no_constant_among_8_bit_floats():
    """For sm_90, it would misread the upper half of the zeros that pad these tiles."""
    ptx = check_matmul(89, numbers((5, 9), E4M3), numbers((9, 3), E5M2), (5, 3, 9))
    constants = set(re.findall(r"mov\.b32\s+(%r\d+), -?\d+;", ptx))
    [a, b] = re.search(r"mma\S+ \{.*?\}, \{(.*?)\}, \{(.*?)\}", ptx).groups()
    assert constants and constants.isdisjoint(f"{a}, {b}".split(", "))


def test_float32_is_exact_unless_tf32_is_allowed():
    a, b = np.full((16, 8), 1 + 2**-20, np.float32), np.eye(8, dtype=np.float32)
    assert "mma" not in check_matmul(80, a, b, (16, 8, 8))
    a, b = numbers((40, 24), np.float32, "F"), numbers((24, 20), np.float32, "F")
    assert "m16n8k8.row.col.f32.tf32" in check_matmul(80, a, b, (32, 32, 16), tf32=True)


@pytest.mark.parametrize(
    "dtype, tiling, threads",
    [
        (np.float16, (1, 3, 5), 128),
        (np.float16, (48, 20, 12), 256),
        (np.int8, (3, 12, 7), 96),
        (np.float32, (5, 1, 3), 256),
        (np.float16, (16, 16, 16), 40),
    ],
)
def test_small_and_odd_shapes(dtype, tiling, threads):
    a, b = numbers((50, 31), dtype), numbers((31, 42), dtype)[::-1]
    check_matmul(80, a, b, tiling, threads, sanitize=threads == 96)


def test_padding_adds_nothing_to_a_sum():
    def kernel(a, out):
        x = 1 / tile.load(a, (0, 0), (12, 12))  # Its padding may well be infinite.
        y = (x @ x.T).astype(np.float16)
        tile.store(out, (0, 0), (16 / y).astype(np.float16) @ x)

    a, out = np.full((12, 12), 2, np.float16), np.zeros((12, 12), np.float32)
    launch(80, kernel, 1, 32, a, out)
    assert (out == 6 * float(np.float16(16 / 3))).all()


@pytest.mark.parametrize("rows, threads", [(64, 128), (32, 256)])
def test_a_result_is_the_next_left_operand(rows, threads):
    def kernel(q, k, v, out):
        queries, total = tile.load(q, (0, 0), (rows, 32)), tile.zeros((rows, 32), np.float32)
        for j in range(0, len(k), 32):
            scores = queries @ tile.load(k, (j, 0), (32, 32)).T
            weights = np.maximum(scores - scores.max(axis=1)[:, None], -4)
            total += weights.astype(v.dtype) @ tile.load(v, (j, 0), (32, 32))
        tile.store(out, (0, 0), total)

    q, k, v = (numbers((n, 32), np.float16, seed=at) for at, n in enumerate([rows, 160, 160]))
    out = np.zeros((rows, 32), np.float32)
    ptx = launch(80, kernel, 1, threads, q, k, v, out)
    scores = exact(q, k.T).reshape(rows, -1, 32)
    weights = np.maximum(scores - scores.max(axis=2, keepdims=True), -4).reshape(rows, -1)
    np.testing.assert_array_equal(out, exact(weights, v))
    assert "cp.async" in ptx


def test_one_tile_as_both_operands_and_beside_them():
    def kernel(a, out):
        total = tile.zeros((32, 32), np.float32)
        for k in range(0, len(a), 32):
            x = tile.load(a, (k, 0), (32, 32))
            total += x @ x + x.T @ (x + x) + x
        tile.store(out, (0, 0), total)

    a, out = numbers((96, 32), np.float16), np.zeros((32, 32), np.float32)
    launch(80, kernel, 1, 128, a, out)
    parts = (exact(x, x) + 2 * exact(x.T, x) + x for x in a.reshape(3, 32, 32))
    np.testing.assert_array_equal(out, sum(parts))


def test_operands_too_deep_for_shared_memory_are_multiplied_in_parts():
    a, b = numbers((32, 1000), np.float32), numbers((1000, 32), np.float32, "F")
    check_matmul(75, a, b, (32, 32, 1024))


def test_computed_operands_too_large_for_shared_memory_are_cut_up(monkeypatch):
    def kernel(a, b, out):
        left, right = tile.load(a, (0, 0), (24, 72)) + 1, tile.load(b, (0, 0), (20, 72)) * 2
        tile.store(out, (0, 0), left @ right.T)

    monkeypatch.setitem(room._KILOBYTES, 80, 20)
    a, b, out = numbers((24, 72), float), numbers((20, 72), float, "F"), np.zeros((24, 20))
    assert "[16384]" in launch(80, kernel, 1, 128, a, b, out)
    np.testing.assert_array_equal(out, exact(a + 1, 2 * b.T))
