"""Each example checks its own answer. Those in folders have tests of their own."""

import runpy
import struct
import zlib

import numpy as np
import pytest
from support import ROOT, assemble

EXAMPLES = ROOT / "examples"
MARKS = {"outside_ptx": pytest.mark.gpu}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Pictures go to the current folder.
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=MARKS.get(path.stem, ()))
        for path in sorted(EXAMPLES.glob("[a-z]*.py"))
    ],
)
def test_example(name, run, capsys):
    if name.startswith("pytorch"):
        pytest.importorskip("torch")
    run(name)
    assert capsys.readouterr().out


@pytest.mark.cpu
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("[a-z]*.py")))
def test_the_sanitizer_finds_nothing(name, run, monkeypatch):
    if name in MARKS:
        pytest.skip("needs a GPU")
    if name.startswith("pytorch"):
        pytest.importorskip("torch")
    monkeypatch.setenv("PTXJIT_SANITIZE", "1")
    run(name)


@pytest.mark.cpu
def test_the_outside_ptx_assembles_and_says_that_it_needs_a_gpu(run):
    with pytest.raises(SystemExit, match="needs a GPU"):
        run("outside_ptx")
    assemble((EXAMPLES / "outside_ptx.ptx").read_text())


def test_a_picture_holds_its_pixels(run):
    data = run("_png")["save_png"]("wide.png", np.array([[0.0, 1.0, 7.0]])).read_bytes()
    assert data[12:24] == b"IHDR" + struct.pack(">II", 3, 1)
    pixels = zlib.decompress(data.partition(b"IDAT")[2])
    assert list(pixels) == [0, 0, 0, 0, 255, 255, 190, 255, 255, 190]
