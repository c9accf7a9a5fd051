"""What editors and type checkers see, with no code run."""

import inspect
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
NAMESPACES = (
    "atomic block cg compat const extending fp16 libdevice local pipeline random shared "
    "tile warp wmma"
).split()


def offered_by(module):
    return [name for name in dir(module) if not name.startswith("_")]


def home_of(member):
    return member.__name__ if inspect.ismodule(member) else member.__module__


def is_stub_in(namespace, member):
    return hasattr(member, "__wrapped__") and member.__module__ == namespace.__name__


def test_only_public_names_are_offered():
    assert {"jit", "atomic", "random", "libdevice", "vectorize"} < set(ptxjit.__all__)
    assert offered_by(ptxjit) == ptxjit.__all__
    members = {name: getattr(ptxjit, name) for name in ptxjit.__all__}
    assert [name for name, member in members.items() if inspect.ismodule(member)] == NAMESPACES
    homes = {home_of(member) for member in members.values() if not isinstance(member, int)}
    assert {home.partition(".")[0] for home in homes} == {"ptxjit"}


@pytest.mark.parametrize("name", NAMESPACES)
def test_a_namespace_offers_only_its_own_names(name):
    namespace = getattr(ptxjit, name)
    assert offered_by(namespace) == sorted(namespace.__all__)
    if name not in ("extending", "random", "libdevice"):  # These gather or make their members.
        own = {each for each, member in vars(namespace).items() if is_stub_in(namespace, member)}
        assert own <= set(namespace.__all__)
        assert {home_of(getattr(namespace, each)) for each in dir(namespace)} == {
            namespace.__name__
        }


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
