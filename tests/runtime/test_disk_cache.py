"""The disk cache saves a compile, and never changes what a kernel does."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from suite import CASES
from support import ROOT, run_python

import ptxjit
from ptxjit import store
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import scalar
from ptxjit.ir.nodes import Op
from ptxjit.lowering.common.code import literal
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.nvptx import libdevice


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PTXJIT_CACHE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """An item for each kernel that was not found in the cache, and so was written to it."""
    keys, write = [], store.write

    def counting(key, data):
        keys.extend([key] * key.startswith("kernel "))
        write(key, data)

    monkeypatch.setattr(store, "write", counting)
    return keys


def result_of(function, *args, **options):
    out = np.zeros(1)
    ptxjit.jit(function, **options)[1, 1](out, *args)
    return out[0]


def double(out, value):
    out[0] = 2 * value


def test_a_second_kernel_of_the_same_code_is_not_compiled(compiles):
    assert [result_of(double, value, specialize=False) for value in (2, 3)] == [4, 6]
    assert len(compiles) == 1


@pytest.mark.parametrize("name", list(CASES)[::3])
def test_ordinary_kernels_can_be_cached(name, compiles):
    args = CASES[name].problem(np, small=True).args
    first, second = (ptxjit.jit(CASES[name].kernel).inspect_ptx(*args) for _ in "ab")
    assert first == second and len(compiles) == 1


def test_a_hit_can_still_be_inspected():
    first, second = (ptxjit.jit(double).inspect_llvm("f8[:], i8") for _ in "ab")
    assert first == second and "define" in first


def test_whatever_shapes_the_code_is_in_the_key():
    source = """
def helper(x, step={default}): return x {operator} step
def make(cell):
    def kernel(out): out[0] = helper(BASE) * cell + {constant} + settings.value
    return kernel"""
    usual = {"default": 1, "operator": "+", "constant": 0, "base": 10, "cell": 2, "value": 0.0}

    def run(**changes):
        given = usual | changes
        scope = {"BASE": given["base"], "settings": type("Settings", (), given)}
        exec(source.format(**given), scope)
        expected = np.zeros(1)
        scope["make"](given["cell"])(expected)
        assert result_of(scope["make"](given["cell"])) == expected[0]

    run()
    for name, value in zip(usual, (2, "-", 5, 10.5, 3, 1e-9), strict=True):
        run(**{name: value})


def test_types_options_and_architectures_have_entries_of_their_own(compiles):
    def kernel(out, a):
        out[0] = a[0] * a[1] + a[2]

    def ptx(signature="f4[::1], f4[::1]", cc=(9, 0), **options):
        return ptxjit.jit(kernel, **options).inspect_ptx(signature, cc=cc)

    texts = [ptx(), ptx("f4[::1], f4[:]"), ptx(cc=(8, 0)), ptx(fma=False), ptx(max_registers=32)]
    assert len(set(texts)) == len(set(compiles)) == 5


def test_failures_after_a_hit_are_this_kernel_s_own(compiles):
    def make():
        first, second = (type("Refusal", (Exception,), {}) for _ in "ab")

        def kernel(out, value):
            if value == 1:
                raise first("one")
            if value == 2:
                raise second("two")
            out[value] = 1

        return ptxjit.jit(kernel, boundscheck=True, specialize=False), first, second

    for kernel, first, second in make(), make():
        line = kernel.py_func.__code__.co_firstlineno
        cases = (1, first, "one", 2), (2, second, "two", 4), (-7, IndexError, "-7", 5)
        for value, error, words, offset in cases:
            with pytest.raises(error, match=words) as caught:
                kernel[1, 1](np.zeros(1), value)
                ptxjit.synchronize()
            assert (caught.value.at.file, caught.value.at.line) == (__file__, line + offset)
    assert len(compiles) == 1


def test_a_user_s_own_lowering_is_never_cached(compiles):
    def answer(): ...

    def kernel(out):
        out[0] = answer()

    op = Op("answer")
    overload(answer)(lambda emit: scalar(emit.op(op, ptxjit.int64)))
    for value in 41, 42:
        lowers(op)(lambda code, node, value=value: literal("i64", value))
        assert result_of(kernel) == value
    assert not compiles


@pytest.mark.skipif(sys.platform == "darwin", reason="needs libdevice")
def test_another_libdevice_is_a_miss(compiles, monkeypatch, tmp_path):
    def kernel(out):
        out[0] = out[0] ** out[1]

    for _ in "ab":
        ptxjit.jit(kernel).inspect_ptx("f8[:],")
    other = tmp_path / "libdevice.bc"
    other.write_bytes(libdevice.find().read_bytes())
    monkeypatch.setattr(libdevice, "find", lambda: other)
    ptxjit.jit(kernel).inspect_ptx("f8[:],")
    assert len(compiles) == 2


def test_it_can_be_turned_off(folder, monkeypatch):
    assert result_of(double, 1, cache=False) == 2
    monkeypatch.setenv("PTXJIT_CACHE", "0")
    assert result_of(double, 1) == 2
    assert not folder.exists() and not ptxjit.cache_info().enabled


def swap(path):
    store.write("other", b"other data")
    [other] = set(path.parent.glob("*.entry")) - {path}
    other.replace(path)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"data", b"date")),
    "swapped": swap,
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, folder):
    store.write("key", b"some data")
    [path] = folder.glob("*.entry")
    if sys.platform != "win32":
        assert (path.stat().st_mode & 0o777, folder.stat().st_mode & 0o777) == (0o600, 0o700)
    elif damage in ("writable by others", "a pipe"):
        pytest.skip("needs what Windows lacks")
    DAMAGE[damage](path)
    assert store.read("key") is None
    store.write("key", b"some data")
    assert store.read("key") == b"some data"


def test_a_directory_that_cannot_be_made_costs_only_the_compile(folder):
    folder.write_text("a file")
    assert result_of(double, 2) == 4
    assert ptxjit.cache_info().entries == 0
    ptxjit.clear_cache()


@pytest.mark.posix
def test_a_write_that_runs_out_of_room_leaves_nothing(folder):
    script = """
import resource, signal
from ptxjit import store
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
store.write("key", bytes(5000))"""
    run_python("-B", "-c", script)
    assert list(folder.iterdir()) == []


def test_the_least_recently_used_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setenv("PTXJIT_CACHE_SIZE", "1")
    folder.mkdir()
    notes, abandoned = folder / "notes.txt", folder / f"{'0' * 64}.{'0' * 16}.partial"
    for path in notes, abandoned:
        path.write_bytes(bytes(100_000))
    store.write("kept", bytes(100_000))
    for index in range(30):
        for path in folder.iterdir():  # A file's time is coarser than this loop.
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert store.read("kept")
        store.write(str(index), bytes(100_000))
        assert ptxjit.cache_info().nbytes <= 2**20
    store.write("too large", bytes(2**20))
    assert store.read("29") and not store.read("0") and not store.read("too large")
    assert not abandoned.exists()
    ptxjit.clear_cache()
    assert list(folder.iterdir()) == [notes]


@pytest.mark.posix
def test_racing_processes_read_only_whole_entries(folder):
    script = """
import os
import sys
from ptxjit import store
for index in range(16):
    if os.fork() == 0:
        try:
            for iteration in range(20):
                store.write(str(iteration % 15), bytes([index]) * 90_000)
                found = store.read(str(iteration % 7))
                assert found is None or found == found[:1] * 90_000
            os._exit(0)
        finally:
            os._exit(1)
assert not any(os.wait()[1] for _ in range(16))
store.write("last", b"")"""
    run_python("-c", script, PTXJIT_CACHE_SIZE="1")
    assert 0 < ptxjit.cache_info().nbytes <= 2**20 and not list(folder.glob("*.partial"))


def test_a_new_process_hits_without_llvm_until_ptxjit_itself_changes(tmp_path):
    shutil.copytree(ROOT / "ptxjit", tmp_path / "ptxjit")
    script = tmp_path / "script.py"
    script.write_text("""
import sys, ptxjit
def kernel(a):
    tile = ptxjit.shared.array(4, ptxjit.float32)
    tile[ptxjit.threadIdx.x] = a[0]
    ptxjit.syncthreads()
    a[1] = tile[0]
ptxjit.compile_ptx(kernel, "f4[:],", debug=True)
print("llvmlite.binding" in sys.modules)""")

    def compiled():
        return run_python(script).stdout.strip() == "True"

    assert [compiled(), compiled()] == [True, False]
    with Path(tmp_path, "ptxjit/lowering/nvptx/target.py").open("a") as source:
        source.write("# Edited.\n")
    assert compiled()
