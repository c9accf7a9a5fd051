"""What editors and type checkers see, with no code run."""

import re

import pytest
from support import ROOT, run_python

import ptxjit

MISTAKES = """
import ptxjit

@ptxjit.jit
def kernel(x): ...

kernel[1, 1](ptxjit.to_device([1]))
kernel[1, 1].spawn(1).result()
kernel[1]  # index
kernel[1, 1].spwan  # attr-defined
ptxjit.to_devise  # attr-defined
ptxjit.atomic.ad  # attr-defined
ptxjit.threadIdx.w  # attr-defined
ptxjit.stream().synchronise  # attr-defined
"""


def test_only_public_names_are_offered():
    assert {"jit", "atomic", "random", "libdevice", "vectorize"} < set(ptxjit.__all__)
    assert not {"ptxjit", "runtime", "frontend", "errors", "lazy"} & set(dir(ptxjit))


def test_mypy_takes_the_examples_and_every_name_and_finds_mistakes(tmp_path):
    pytest.importorskip("mypy")
    user = tmp_path / "user.py"
    user.write_text(MISTAKES + "".join(f"ptxjit.{name}\n" for name in ptxjit.__all__))
    options = "--config-file= --check-untyped-defs --no-implicit-reexport --follow-imports=silent"
    done = run_python(
        *f"-m mypy {options} --ignore-missing-imports --no-error-summary".split(),
        *("--exclude", "examples/numba/"),  # Those are written for Numba.
        *("--cache-dir", tmp_path, user, ROOT / "examples"),
        MYPYPATH=str(ROOT),
        check=False,
    )
    found = re.findall(r"(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.M)
    lines = enumerate(MISTAKES.splitlines(), 1)
    marked = [("user", str(n), line.partition("# ")[2]) for n, line in lines if "#" in line]
    assert found == marked, done.stdout + done.stderr
