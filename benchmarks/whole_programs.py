"""Times the programs of `programs/`, which are written for Numba, beside their CUDA C++ twins.

    python benchmarks/whole_programs.py [--runs N] [--twins FOLDER] [PROGRAM ...]

Needs a GPU and nvcc. Each run is a new process, which times its own main loop. The first has every
cache cold, the driver's too. Those first runs go side by side, while the twins are built.
"""

import argparse
import compileall
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).with_name("programs")
ARGUMENTS = {"multigrid": ["8", "40"], "krylov": ["2048", "500"], "particles": ["40000", "1000"]}


def build_twin(name, folder):
    """One that `folder` has already is kept."""
    if not (folder / name).exists():
        flags = "-O3", "-arch=native", "-o", folder / name
        subprocess.run(["nvcc", *flags, FOLDER / f"{name}.cu"], check=True)


def run(*command, **environment):
    """The seconds and the answer that a program prints."""
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    seconds, answer = map(float, printed.split())
    return seconds, answer


def run_ours(name, caches):
    return run(
        *(sys.executable, "-m", "ptxjit", "run", FOLDER / f"{name}.py", *ARGUMENTS[name]),
        PTXJIT_CACHE_DIR=f"{caches}/{name}.ptxjit",
        CUDA_CACHE_PATH=f"{caches}/{name}.driver",
    )


def measure(name, twin, caches, cold, runs):
    """The seconds of the twin, of a warm run and of the `cold` one."""
    pairs = [(run(twin, *ARGUMENTS[name]), run_ours(name, caches)) for _ in range(runs)]
    theirs, warm = zip(*pairs, strict=True)
    for _, answer in cold, *warm:
        assert math.isclose(answer, theirs[0][1], rel_tol=1e-6), (name, answer, theirs[0][1])
    medians = [statistics.median(seconds for seconds, _ in each) for each in (theirs, warm)]
    return *medians, cold[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", help=f"any of {', '.join(ARGUMENTS)} (default: all)")
    parser.add_argument("--runs", type=int, default=3, help="of each twin, and with warm caches")
    parser.add_argument("--twins", type=Path, help="a folder in which to keep the built twins")
    arguments = parser.parse_args()
    names = arguments.programs or list(ARGUMENTS)
    if unknown := set(names) - set(ARGUMENTS):
        parser.error(f"no program named {', '.join(unknown)}")
    os.environ.pop("PTXJIT_VERIFY", None)
    os.environ.update(PTXJIT_BACKEND="cuda", PTXJIT_CACHE="1", CUDA_CACHE_DISABLE="0")

    package = importlib.util.find_spec("ptxjit").submodule_search_locations[0]
    compileall.compile_dir(package, quiet=2)  # As installing does.

    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.twins or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        with ThreadPoolExecutor(2 * len(names)) as threads:
            builds = [threads.submit(build_twin, name, folder) for name in names]
            colds = [threads.submit(run_ours, name, temporary) for name in names]
        print("| Program | C++ (ms) | Warm (ms) | Warm / C++ | Cold (ms) |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name, build, first in zip(names, builds, colds, strict=True):
            build.result()
            seconds = measure(name, folder / name, temporary, first.result(), arguments.runs)
            twin, warm, cold = (1e3 * each for each in seconds)
            print(
                f"| {name} | {twin:.1f} | {warm:.1f} | {warm / twin:.2f} | {cold:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
