"""The suite runs on whichever back end is there; `PTXJIT_BACKEND` chooses one."""

import atexit
import os
import subprocess
import sys
import tempfile

import pytest

os.environ.setdefault("PTXJIT_VERIFY", "1")
os.environ.setdefault("PTXJIT_BACKGROUND", "0")  # Or the variant that runs would depend on timing.
# Without bytecode, each of hundreds of children would spend a second on compiling the source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
_cache = tempfile.TemporaryDirectory(prefix="ptxjit-tests-", ignore_cleanup_errors=True)
atexit.register(_cache.cleanup)
os.environ["PTXJIT_CACHE_DIR"] = _cache.name
if not os.environ.get("PTXJIT_BACKEND"):
    # Asked in a child, since a process chooses its back end once.
    probe = "import ptxjit; raise SystemExit(not ptxjit.is_available())"
    has_gpu = subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0
    os.environ["PTXJIT_BACKEND"] = "cuda" if has_gpu else "cpu"

pytest.register_assert_rewrite("support", "ir")

import support  # noqa: E402

from ptxjit.compiler import compile_function  # noqa: E402
from ptxjit.lowering.nvptx.target import GpuTarget  # noqa: E402
from ptxjit.runtime.cpu.device import CpuDevice  # noqa: E402


def pytest_report_header():
    return f"ptxjit back end: {support.BACKEND}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and support.BACKEND != "cuda":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("cpu") and support.BACKEND != "cpu":
        pytest.skip("needs the CPU back end")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs what Windows lacks")


@pytest.fixture
def eager():
    with support.eagerly_specialised():
        yield


@pytest.fixture(autouse=True)
def assemble_launched_kernels(monkeypatch):
    """With no GPU, every kernel that runs is also compiled to PTX and assembled."""
    loaded = []
    load = CpuDevice.load

    def recording(device, compiled):
        loaded.append(compiled)
        return load(device, compiled)

    monkeypatch.setattr(CpuDevice, "load", recording)
    yield
    if support.BACKEND == "cpu" and support.ptxas() is not None:
        for compiled in loaded:
            target = GpuTarget(support.ARCHITECTURE)
            again = compile_function(compiled.typed, target, compiled.options, facts=compiled.facts)
            support.assemble(again.code.decode())
