"""Times what ptxjit does on the host, each row beside its reference in the same run.

    python benchmarks/host.py [--verbose] [ROW ...]

Needs a GPU, nvcc, CuPy, PyTorch, Triton and numba-cuda. Each row has a process of its own. They all
get ready side by side, up to their first `yield`, and are then timed one after another.
"""

import argparse
import compileall
import ctypes
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor, wait as wait_for
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from suite import CASES

import ptxjit as cuda

ROUNDS = 15
LAUNCHES = 2000
PROCESSES = 3

CXX_LOOP = """
__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
extern "C" int launch(const float* a, const float* b, float* c, int times) {
    for (int i = 0; i < times; i++) add<<<1, 32>>>(a, b, c, 32);
    return cudaGetLastError();
}
"""

OPEN_A_CONTEXT = """
import numpy
from cuda.bindings import driver
driver.cuInit(0)
status, context = driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])
assert not status and not driver.cuCtxSetCurrent(context)[0]
"""

FIRST_RESULT = """
import numpy as np
import ptxjit as cuda

@cuda.jit
def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]

a, c = np.ones(1000, np.float32), np.zeros(1000, np.float32)
add[4, 256](a, a.copy(), c)
assert c.sum() == 2000
"""


class Row(NamedTuple):
    what: str
    seconds: float
    reference: str
    reference_seconds: float
    details: str = ""


def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


def numba_add():
    np.row_stack = np.vstack  # numba-cuda uses it, and NumPy 2.5 has dropped it.
    from numba import cuda as numba_cuda

    numba_cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False
    numba_cuda.config.CUDA_WARN_ON_IMPLICIT_COPY = False
    return numba_cuda.jit(type(add)(add.__code__, {"cuda": numba_cuda}))


def seconds_of(function, *args):
    start = time.perf_counter()
    function(*args)
    cuda.synchronize()
    return time.perf_counter() - start


def medians(loops, times, rounds=ROUNDS, settle=cuda.wait_for_compiles):
    """Seconds for an iteration of each loop. They alternate, so a drifting clock favours none."""
    for loop in loops:
        seconds_of(loop, 3)
        settle()
    table = [[seconds_of(loop, times) / times for loop in loops] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*table, strict=True)]


def ready(loops=()):
    """Compile all that `loops` need, and wait for this row's turn."""
    for loop in loops:
        seconds_of(loop, 3)
    start_up()
    yield


def launch_loop(kernel, a, b, c, grid=1, block=32):
    def loop(times):
        for _ in range(times):
            kernel[grid, block](a, b, c)

    return loop


def launch():
    architecture = "sm_{}{}".format(*cuda.get_current_device().compute_capability)
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "loop.cu"), Path(folder, "loop.so")
        source.write_text(CXX_LOOP)
        flags = "-O3", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"
        subprocess.run(["nvcc", *flags, "-o", library, source], check=True)
        native = ctypes.CDLL(str(library)).launch
    a, b, ours, theirs = (cuda.to_device(np.ones(32, np.float32)) for _ in range(4))
    pointers = [ctypes.c_void_p(each.address) for each in (a, b, theirs)]
    loops = [launch_loop(cuda.jit(add), a, b, ours), lambda times: native(*pointers, times)]
    yield from ready(loops)
    seconds, reference = medians(loops, LAUNCHES)
    assert all((each.copy_to_host() == 2).all() for each in (ours, theirs))
    return [Row("Launch on device arrays", seconds, "C++ loop", reference)]


def foreign():
    import cupy
    import torch
    import triton_add

    a, b, ours, theirs = (torch.ones(32, device="cuda") for _ in range(4))
    arrays = [cupy.asarray(np.ones(32, np.float32)) for _ in range(3)]

    def triton_loop(times, kernel=triton_add.add):
        for _ in range(times):
            kernel[(1,)](a, b, theirs, 32)

    loops = launch_loop(cuda.jit(add), a, b, ours), launch_loop(cuda.jit(add), *arrays), triton_loop
    yield from ready(loops)
    on_torch, on_cupy, reference = medians(loops, LAUNCHES)
    assert ours.tolist() == theirs.tolist() == arrays[2].tolist() == [2] * 32
    return [
        Row("Launch on PyTorch tensors", on_torch, "Triton", reference),
        Row("Launch on CuPy arrays", on_cupy, "Triton on PyTorch", reference),
    ]


def timed_launch(kernel, grid, block, args):
    """The seconds until the launch returns."""
    cuda.synchronize()
    start = time.perf_counter()
    kernel[grid, block](*args)
    return time.perf_counter() - start


def start_up():
    """A process's first kernels also pay for loading the compiler and the native launch path."""
    for dtype in np.float32, np.float64:
        kernel, args = cuda.jit(add), [cuda.device_array(32, dtype) for _ in range(3)]
        for _ in range(2):
            kernel[1, 32](*args)
    cuda.wait_for_compiles()


def nvrtc_first_launch(source, name, grid, block, args):
    import cupy

    # The unused name defeats CuPy's cache for this source, and leaves it for CuPy's own.
    kernel = cupy.RawKernel(f"{source}\ntypedef int unused_{uuid.uuid4().hex};", name)
    narrow = {int: np.int32, float: np.float32}
    args = tuple(narrow[type(a)](a) if type(a) in narrow else a for a in args)
    grid, block = (tuple(np.atleast_1d(dims).tolist()) for dims in (grid, block))
    cuda.synchronize()
    start = time.perf_counter()
    kernel(grid, block, args)
    return time.perf_counter() - start


def cold_launches():
    """For each kernel, its time and its twin's; and its launch, with the forms of the arrays."""
    import cupy

    nvrtc_first_launch('extern "C" __global__ void first(int unused) {}', "first", 1, 1, [0])
    problems = {name: case.problem(cupy) for name, case in CASES.items()}
    yield from ready()
    times, launches = {}, {}
    for name, case in CASES.items():
        problem = problems.pop(name)
        shape, twin_args = (problem.grid, problem.block), [*problem.args, *problem.extents]
        args = [cuda.as_cuda_array(a) if isinstance(a, cupy.ndarray) else a for a in problem.args]
        times[name] = [timed_launch(cuda.jit(case.kernel), *shape, args)]
        times[name].append(nvrtc_first_launch(case.twin, name, *shape, twin_args))
        launches[name] = *shape, [(a.shape, a.dtype) if hasattr(a, "shape") else a for a in args]
    return times, launches


def two_variants(launches):
    """For each kernel, the times of its first launch and of one that needs another variant."""
    start_up()
    times = {}
    for name, (grid, block, forms) in launches.items():
        args = [cuda.zeros(*form) if isinstance(form, tuple) else form for form in forms]
        kernel = cuda.jit(CASES[name].kernel)
        times[name] = [timed_launch(kernel, each, block, args) for each in (grid, 1)]
    return times


def compile_time():
    cold, launches = yield from cold_launches()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDA_CACHE_DISABLE="0", CUDA_CACHE_PATH=folder)
        filling, cached = (in_new_process(two_variants, launches) for _ in range(2))
    columns = "cold", "NVRTC", "second, cold", "cached", "second, cached"
    table = {name: [*cold[name], filling[name][1], *cached[name]] for name in CASES}
    middle = table["median"] = [statistics.median(c) for c in zip(*table.values(), strict=True)]
    lines = [f"{'ms':20}" + "".join(f"{column:>16}" for column in columns)]
    lines += [f"{name:20}" + "".join(f"{1e3 * t:16.2f}" for t in table[name]) for name in table]
    first, nvrtc, second, first_cached, second_cached = middle
    return [
        Row("First launch, caches cold", first, "NVRTC", nvrtc, "\n".join(lines)),
        Row("A second variant, caches cold", second, "NVRTC", nvrtc),
        Row("First launch, caches warm", first_cached, "cold", first),
        Row("A second variant, caches warm", second_cached, "cold", second),
    ]


def stalls():
    arrays = [cuda.ones(2**26, np.float16) for _ in range(3)]
    yield from ready()

    def launch(kernel, n, block, offset=0):
        return timed_launch(kernel, -(-n // block), block, [a[offset:n] for a in arrays])

    kernel, lengths = cuda.jit(add), np.geomspace(2**26, 2, 40).astype(int).tolist()
    first, *rest = [launch(kernel, n, 256 >> at % 3, at % 2) for at, n in enumerate(lengths)]
    slowest = max(launch(kernel, 2**25, 256) for _ in range(2000))
    assert kernel.dispatcher.latest.variant.facts.block, "no better variant took over"
    declared = cuda.jit("void(float16[::1], float16[::1], float16[::1])", fastmath=True)(add)
    time.sleep(0.2)
    return [
        Row("39 more shapes in all, caches cold", sum(rest), "the first", first),
        Row("Slowest launch while a better variant takes over", slowest, "the first", first),
        Row("First launch, 0.2 s after a signature", launch(declared, 999, 256), "none", first),
    ]


def process():
    compileall.compile_dir(Path(cuda.__file__).parent, quiet=2)  # As installing does.
    yield

    def run(program):
        cuda.clear_cache()
        timed = f"{program}\nimport time; print(time.time())"
        start = time.time()
        return float(subprocess.check_output([sys.executable, "-c", timed])) - start

    table = [(run(FIRST_RESULT), run(OPEN_A_CONTEXT)) for _ in range(PROCESSES)]
    seconds, reference = map(statistics.median, zip(*table, strict=True))
    details = "New processes (s): " + ", ".join(f"{a:.2f} and {b:.2f}" for a, b in table)
    return [Row("New process to first result", seconds, "NumPy and a context", reference, details)]


def numpy_arguments():
    kernels, rows = (cuda.jit(add), numba_add()), []
    yield from ready(launch_loop(each, *np.ones((3, 32), np.float32)) for each in kernels)
    for label, n, times, rounds in ("1e3", 10**3, 100, ROUNDS), ("1e7", 10**7, 2, 7):
        a, b, *results = np.random.default_rng(0).random((4, n), np.float32)
        a, b, results = a.copy(), b.copy(), [each.copy() for each in results]
        loops = [
            launch_loop(kernel, a, b, c, -(-n // 256), 256)
            for kernel, c in zip(kernels, results, strict=True)
        ]
        seconds, reference = medians(loops, times, rounds)
        assert all(np.array_equal(c, a + b) for c in results)
        rows.append(Row(f"`c = a + b`, {label} float32 in NumPy", seconds, "numba-cuda", reference))
    return rows


def small_calls():
    import cupy

    table, page = np.ones((4096, 64), np.float32), np.ones(1024, np.float32)
    ours, theirs = (
        SimpleNamespace(table=send(table), a=send(page), b=send(page), out=send(page))
        for send in (cuda.to_device, cupy.asarray)
    )
    plus = cuda.vectorize(["float32(float32, float32)"])(lambda a, b: a + b)
    total = cuda.reduce(lambda a, b: a + b)
    wait = cupy.cuda.Stream.null.synchronize  # Unlike ours, CuPy's upload returns before it ends.
    calls = {
        "A row view": (lambda i: ours.table[i], lambda i: theirs.table[i]),
        "A slice": (lambda i: ours.a[i:900], lambda i: theirs.a[i:900]),
        "Read one element": (lambda i: ours.a[i], lambda i: theirs.a[i].item()),
        "Download 4 KiB": (lambda i: ours.a.copy_to_host(), lambda i: theirs.a.get()),
        "Upload 4 KiB to a new array": (
            lambda i: cuda.to_device(page),
            lambda i: cupy.asarray(page),
        ),
        "Upload 4 KiB, and wait": (
            lambda i: ours.a.copy_to_device(page),
            lambda i: (theirs.a.set(page), wait()),
        ),
        "`device_array`": (
            lambda i: cuda.device_array(1024, np.float32),
            lambda i: cupy.empty(1024, np.float32),
        ),
        "A ufunc with `out=`": (
            lambda i: plus(ours.a, ours.b, out=ours.out),
            lambda i: cupy.add(theirs.a, theirs.b, out=theirs.out),
        ),
        "A small sum, to the host": (lambda i: total(ours.a), lambda i: theirs.a.sum().item()),
    }

    def loop_of(call):
        def loop(times):
            for i in range(times):  # More indices than an array remembers views for.
                call(i)

        return loop

    def compared(what, pair):
        seconds, reference = medians([loop_of(call) for call in pair], 300, rounds=7)
        return Row(what, seconds, "CuPy", reference)

    maxima = lambda i: cuda.reduce(max)(ours.a), lambda i: theirs.a.max().item()
    yield from ready(loop_of(call) for pair in (*calls.values(), maxima) for call in pair)
    rows = [compared(what, pair) for what, pair in calls.items()]
    anew = compared("`reduce(max)(a)`, spelled anew each time", maxima)
    assert total(ours.out) == theirs.out.sum().item() == 2048
    ours, theirs = (statistics.geometric_mean(row[at] for row in rows) for at in (1, 3))
    return [*rows, Row("Those small calls, geometric mean", ours, "CuPy", theirs), anew]


def decay():
    lengths = 4096 * np.unique(np.geomspace(1, 2**14, 330).astype(int))[-200:]
    a, b, c = (cuda.device_array(2**26, np.float16) for _ in range(3))
    a.fill(1)
    b.fill(2)
    yield from ready()

    def loop_of(kernel, n):
        return launch_loop(kernel, a[:n], b[:n], c[:n], n // 256, 256)

    worn, fresh = cuda.jit(add), cuda.jit(add)
    for n in np.random.default_rng(0).permutation(lengths).tolist():
        loop_of(worn, n)(1)
    cuda.wait_for_compiles()  # Not again, since that would make a variant for the next length.
    n, rows = 4096 * 12_345, []
    loops = loop_of(worn, n), loop_of(fresh, n)
    for when in "at first", "2,000 launches later":
        seconds, reference = medians(loops, 50, rounds=5, settle=lambda: None)
        rows.append(Row(f"float16 after 200 lengths, {when}", seconds, "a fresh kernel", reference))
        for _ in range(20):
            seconds_of(loops[0], 100)
    assert c[n - 1] == 3
    return rows


ROWS = {
    "launch": launch,
    "foreign": foreign,
    "compile": compile_time,
    "process": process,
    "numpy": numpy_arguments,
    "small": small_calls,
    "decay": decay,
    "stalls": stalls,
}


def new_process():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",))


def in_new_process(function, *args):
    with new_process() as pool:
        return pool.submit(function, *args).result()


def prepare(name, cache):
    global prepared
    os.environ["PTXJIT_CACHE_DIR"] = cache
    next(prepared := ROWS[name]())


def measure():
    try:
        next(prepared)
    except StopIteration as end:
        return end.value


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.2 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def show(rows, verbose):
    for what, seconds, reference, theirs, detail in rows:
        cells = what, duration(seconds), reference, duration(theirs), f"{seconds / theirs:.2f}"
        print(f"| {' | '.join(cells)} |", flush=True)
        if detail and verbose:
            print(detail, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--verbose", action="store_true", help="show what each median is of")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row named {', '.join(unknown)}; there are {', '.join(ROWS)}")
    os.environ.pop("PTXJIT_VERIFY", None)
    os.environ.update(PTXJIT_BACKEND="cuda", PTXJIT_CACHE="1", CUDA_CACHE_DISABLE="1")

    print("| What | ptxjit | Reference | Its time | Ratio |\n| --- | ---: | --- | ---: | ---: |")
    failed = False
    with tempfile.TemporaryDirectory() as caches:
        pools = {name: new_process() for name in arguments.rows or ROWS}
        jobs = {name: pools[name].submit(prepare, name, f"{caches}/{name}") for name in pools}
        wait_for(jobs.values())
        for name, pool in pools.items():
            try:
                with pool:
                    jobs[name].result()
                    show(pool.submit(measure).result(), arguments.verbose)
            except Exception:
                failed = True
                print(f"{name} failed:\n{traceback.format_exc(limit=0)}", file=sys.stderr)
    return failed


if __name__ == "__main__":
    sys.exit(main())
