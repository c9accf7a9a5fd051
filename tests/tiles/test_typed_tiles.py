"""The IR that typing makes of tiles: what it fuses, its text, and its invariants."""

import numpy as np
import pytest

import ptxjit
from ptxjit import tile
from ptxjit.ir import tiles
from ptxjit.ir.parsing import parse
from ptxjit.ir.printing import render
from ptxjit.ir.verify import verify


def typed(compute, dtype=np.float32):
    def kernel(a, n):
        x, y, z = [tile.load(a, (i, 0), (8, 8)) for i in (0, 8, 16)]
        tile.store(a, (0, 0), compute(x, y, z, n))

    example = np.zeros((2, 2), dtype)
    return ptxjit.jit(kernel, cache=False).dispatcher.for_examples((example, 1)).typed


def used_twice(x, y, z, n):
    product = x @ y
    return (z + product) * product


def added_in_a_loop(x, y, z, n):
    product = x @ y
    for _ in range(n):
        z += product
    return z


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(
    "compute, operations",
    [
        (lambda x, y, z, n: z + x @ y, "dot"),
        (lambda x, y, z, n: x @ y + z, "dot"),
        (lambda x, y, z, n: z + (x @ y + y @ x), "dot dot"),
        (lambda x, y, z, n: z - x @ y, "splat dot map"),
        (lambda x, y, z, n: np.maximum(x * y + n, z).astype(x.dtype), "map"),
        (lambda x, y, z, n: x.copy(), ""),
        (used_twice, "splat dot map"),
        (added_in_a_loop, "splat dot map"),
    ],
)
def test_only_a_result_with_one_use_nearby_is_fused(compute, operations, dtype):
    found = [node.op for node in typed(compute, dtype).nodes()]
    names = [op.name.removeprefix("tile_") for op in found if op in tiles.OPS - tiles.ACCESSES]
    assert names == operations.split()


def every_operation(x, y, z, n):
    return np.gcd(tile.arange(8), n)[:, None] + (x.T @ y).sum(axis=0)


def test_the_text_reads_back():
    text = render(typed(every_operation), source=False)
    verify(function := parse(text))
    assert render(function, source=False) == text
    assert {node.op for node in function.nodes()} >= tiles.OPS - {tiles.ATOMIC_ADD}


@pytest.mark.parametrize(
    "right, wrong",
    [
        ("float32[8, 8] = tile_transpose", "float32[8, 4] = tile_transpose"),
        ("float32[8, 8] = tile_dot", "float64[8, 8] = tile_dot"),
        ("int64[8] = tile_iota", "int32[8] = tile_iota"),
        ("[8, 1] = tile_reshape", "[4, 2] = tile_reshape"),
        ("'add', axis=0", "'add'"),
        ("float32[8, 8] = tile_load", "float32[8] = tile_load"),
    ],
)
def test_the_verifier_refuses_wrong_types(right, wrong):
    text = render(typed(every_operation), source=False)
    assert right in text
    with pytest.raises(AssertionError, match=r"wrong types: <tile_"):
        verify(parse(text.replace(right, wrong)))
