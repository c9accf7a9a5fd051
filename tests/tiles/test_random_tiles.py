"""Whole programs of tiles. For long runs, see `python -m fuzz --tiles`."""

import inspect
import itertools
import runpy

import numpy as np
import pytest
import tile_kernels
from fuzz import tile_compare, tile_programs
from product_support import launch
from support import BACKEND, ROOT


def quick_seeds(count):
    """Those whose programs do several things, to tiles that compile quickly."""

    def is_quick(seed):
        program = tile_programs.generate(seed)
        return program.largest <= 8 * program.threads and 12 <= program.source.count("\n") <= 30

    return list(itertools.islice(filter(is_quick, itertools.count()), count))


@pytest.mark.parametrize("seed", quick_seeds(6 if BACKEND == "cpu" else 30))
def test_a_random_program_agrees_with_numpy(seed):
    report = tile_compare.mismatch(seed, repeats=1)
    assert report is None, report


def test_the_comparison_notices_a_wrong_store(monkeypatch):
    monkeypatch.setattr(tile_compare.tile_model.tile, "store", lambda *args: None)
    monkeypatch.setattr(tile_compare.tile_model.tile, "atomic_add", lambda *args: None)
    assert "but should be" in tile_compare.mismatch(quick_seeds(1)[0])


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "tile_attention.py"))


@pytest.mark.parametrize(
    "architecture, instruction",
    [(75, "mma.sync.aligned.m16n8k8"), (80, "cp.async"), (90, "wgmma.mma_async")],
)
def test_attention_runs_and_assembles_for_each_architecture(example, architecture, instruction):
    q, k, v, expected = (example[name] for name in ("q", "k", "v", "out"))
    arrays = [each.copy() for each in (q, k, v, np.zeros_like(q))]
    ptx = launch(architecture, example["attention"].py_func, (2, 2), 128, *arrays)
    np.testing.assert_allclose(arrays[-1], expected, atol=2e-3)
    assert instruction in ptx


def test_the_benchmarks_kernels_are_short():
    assert len(inspect.getsourcelines(tile_kernels.linear.py_func)[0]) <= 15
    assert len(inspect.getsourcelines(tile_kernels.attention.py_func)[0]) <= 30


@pytest.mark.gpu
@pytest.mark.parametrize("threads", [128, 256])
def test_the_benchmarks_kernels_are_right(threads):
    runpy.run_path(str(ROOT / "benchmarks" / "tiles.py"))["run_once"](threads)
