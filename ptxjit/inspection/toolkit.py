"""Finds and runs NVIDIA's command-line tools, which only inspection uses."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ptxjit.compiler import Compiled
from ptxjit.errors import SetupError
from ptxjit.intrinsics.outside_calls import callees

PACKAGES = {"ptxas": "nvidia-cuda-nvcc", "nvdisasm": "nvidia-cuda-nvdisasm"}


class Assembled(NamedTuple):
    cubin: bytes
    report: str  # Of registers, stack and spills.


def find_tool(name: str) -> str | None:
    """In one of NVIDIA's wheels, on the path, or in a CUDA toolkit."""
    with suppress(ImportError, AttributeError, RuntimeError):
        from cuda import pathfinder

        if found := pathfinder.find_nvidia_binary_utility(name):
            return str(found)
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(os.path.join(root, "bin") for root in roots if root)]
    return shutil.which(name, path=os.pathsep.join(folders))


def assemble(compiled: Compiled) -> Assembled:
    module = compiled.module
    architecture = f"sm_{module.target.architecture}{'a' if module.is_specific else ''}"
    arguments = [f"-arch={architecture}", "-v", "-o", "kernel.cubin"]
    # A device function has no entry to keep it alive, unless it is left for a linker.
    if not compiled.typed.is_kernel or callees(compiled.typed):
        arguments.append("--compile-only")
    if compiled.options.lineinfo or compiled.options.debug:
        arguments.append("-lineinfo")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(compiled.code)
        done = _run("ptxas", [*arguments, "kernel.ptx"], folder)
        report = done.stdout + done.stderr  # It is the first under Windows.
        return Assembled(Path(folder, "kernel.cubin").read_bytes(), report)


def disassemble(cubin: bytes, lines: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        flags = ["--print-code", "--print-line-info"] if lines else ["--print-code"]
        return _run("nvdisasm", [*flags, "kernel.cubin"], folder).stdout


def _run(name: str, arguments: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    tool = find_tool(name)
    if tool is None:
        raise SetupError(
            f"this needs NVIDIA's `{name}`, which was not found; "
            f"run `pip install {PACKAGES[name]}`, or set CUDA_HOME to a CUDA toolkit"
        )
    command = [os.path.abspath(tool), *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise SetupError(f"{tool} cannot be run: {error}") from None
    if done.returncode:
        raise SetupError(
            f"{tool} failed, perhaps because it does not know this architecture:\n"
            + (done.stdout + done.stderr).strip()
        )
    return done
