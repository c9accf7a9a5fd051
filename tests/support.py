"""Helpers that the tests share."""

import contextlib
import functools
import inspect
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ptxjit
from ptxjit.ir.facts import Hardware
from ptxjit.options import capped_capability
from ptxjit.passes.threads.coarsening import coarsen, layout
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.dispatch import variants

BACKEND = os.environ["PTXJIT_BACKEND"]
# The newest that the kernels under test may be compiled for.
ARCHITECTURE = int("{}{}".format(*capped_capability((9, 0))))
ROOT = Path(__file__).parent.parent

# So small that a test's launch fills it, and repays any rewrite.
TINY_HARDWARE = Hardware(multiprocessors=2, brief_work=1)

# For the start of a child's program. Under Windows, Ctrl-C only sets a flag, and wakes no wait.
CTRL_C = """
import _thread, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
def press_ctrl_c_in(seconds):
    if hasattr(signal, "pthread_kill"):
        target = threading.main_thread().ident, signal.SIGINT
        threading.Timer(seconds, signal.pthread_kill, target).start()
    else:
        threading.Timer(seconds, _thread.interrupt_main).start()
"""

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


@functools.cache
def ptxas():
    """The assembler's path. A Mac has none, and `TESTS_ASSEMBLE=0` goes without, to be quick."""
    if sys.platform == "darwin" or os.environ.get("TESTS_ASSEMBLE") == "0":
        return None
    from cuda import pathfinder

    found = pathfinder.find_nvidia_binary_utility("ptxas")
    assert found, "the tests need ptxas: pip install nvidia-cuda-nvcc"
    return found


def assemble(ptx, architecture="sm_90", optimise=False):
    """Fail unless `ptxas` takes `ptx`. Returns its report of resources."""
    if ptxas() is None:
        pytest.skip("needs ptxas")
    if f".target {architecture}a\n" in ptx:
        architecture += "a"
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx)
        command = [ptxas(), f"-arch={architecture}", f"-O{3 * optimise}", "-v", source]
        if set(re.findall(r"\.extern \.func\s+(?:\(.*?\))?\s*(\w+)", ptx)) - {"malloc", "free"}:
            command.append("--compile-only")  # The rest is for a linker.
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}\n{ptx}"
    return done.stdout + done.stderr


@contextlib.contextmanager
def eagerly_specialised():
    """Every launch, on either back end, is optimised as a large one on a GPU would be.

    Kernels need `cache=False`, and on the CPU `boundscheck=False` for threads to be merged.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variants, "SPECIALISED_TARGETS", {"cuda", "cpu"})
        patch.setattr(variants, "SIZE_CLASSES", (1, 64, 2**22))
        patch.setenv("PTXJIT_BACKGROUND", "0")
        patch.setattr(Device, "hardware", TINY_HARDWARE)
        patch.setattr(coarsen, "FEWEST_THREADS", 1)
        patch.setattr(coarsen, "LONG_LOOP", 8)
        patch.setattr(layout, "FEWEST_THREADS", dict.fromkeys(layout.FEWEST_THREADS, 1))
        patch.setattr(layout, "CACHE_SHARE_TO_REVERSE", 0)
        yield


def call(function, *args, dtype=None, **options):
    """What `function(*args)` returns in a kernel: a Python number, or a tuple of them.

    Each result comes back in its own type, unless `dtype` names one for all.
    """
    device_function = ptxjit.jit(function, device=True, **options)
    result_type = device_function.dispatcher.for_examples(args).typed.signature.return_type
    types = getattr(result_type, "members", None)
    outs = tuple(np.zeros((), dtype or each.dtype) for each in types or [result_type])

    def one(outs, *args):
        outs[0][()] = device_function(*args)

    def several(outs, *args):
        results = device_function(*args)
        for index in indices:
            outs[index][()] = results[index]

    indices = tuple(range(len(outs)))
    ptxjit.jit(several if types else one, **options)[1, 1](outs, *args)
    return tuple(out.item() for out in outs) if types else outs[0].item()


def type_of(function, *args, **options):
    """The type that `function` returns for these example arguments or types."""
    device_function = ptxjit.jit(function, device=True, **options)
    return device_function.dispatcher.for_examples(args).typed.signature.return_type


def elementwise(function, *arrays, dtype=None, **options):
    """`function` of each position of equally long arrays, in one launch, as a list."""
    device_function = ptxjit.jit(function, device=True, **options)
    out = np.zeros(
        len(arrays[0]), dtype or type_of(function, *(a[0] for a in arrays), **options).dtype
    )

    def unary(out, a):
        i = ptxjit.grid(1)
        out[i] = device_function(a[i])

    def binary(out, a, b):
        i = ptxjit.grid(1)
        out[i] = device_function(a[i], b[i])

    def ternary(out, a, b, c):
        i = ptxjit.grid(1)
        out[i] = device_function(a[i], b[i], c[i])

    ptxjit.jit((unary, binary, ternary)[len(arrays) - 1], **options)[len(out), 1](out, *arrays)
    return out.tolist()


def hostile(dtype):
    """The values of `dtype` that tend to break things."""
    if dtype is np.bool_:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        wanted = [
            low,
            low + 1,
            -65,
            -7,
            -2,
            -1,
            0,
            1,
            2,
            3,
            7,
            63,
            64,
            high // 2 + 1,
            high - 1,
            high,
        ]
        return np.array(sorted({value for value in wanted if low <= value <= high}), dtype)
    info = np.finfo(dtype)
    magnitudes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 7, 1000.25, info.max, np.inf]
    return np.array([*magnitudes, *(-float(each) for each in magnitudes), np.nan], dtype)


def pairs(left, right):
    """Every pairing of two arrays' values, as two arrays."""
    return np.repeat(left, len(right)), np.tile(right, len(left))


def assert_marked_error(function, *args, error=ptxjit.CompileError, **options):
    """Compiling fails at the line that ends in `# error: <words>`, with those words."""
    lines, first = inspect.getsourcelines(function)
    [(offset, line)] = [(at, line) for at, line in enumerate(lines) if "# error: " in line]
    with pytest.raises(error) as caught:
        ptxjit.jit(function, **options).inspect_types(*args)
    assert line.partition("# error: ")[2].strip() in caught.value.message
    assert (caught.value.at.file, caught.value.at.line) == (
        inspect.getfile(function),
        first + offset,
    )
    assert line.strip() in str(caught.value)
    return caught.value


def run_python(*args, check=True, **environment):
    """Run this interpreter in a child. An environment variable given as None is unset."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": path, **environment}
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=170,
        check=False,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
