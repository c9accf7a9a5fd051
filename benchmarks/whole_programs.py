"""Times the programs of `programs/`, which are written for Numba, beside their CUDA C++ twins.

    python benchmarks/whole_programs.py [--runs N] [--twins FOLDER] [PROGRAM ...]

Needs a GPU and nvcc. Each run is a new process, which times its own main loop. The first has every
cache cold, the driver's too.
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
from pathlib import Path

FOLDER = Path(__file__).with_name("programs")
ARGUMENTS = {"multigrid": ["8", "40"], "krylov": ["2048", "500"], "particles": ["40000", "1000"]}


def build_twins(names, folder):
    """Those that `folder` has already are kept."""
    builds = [
        subprocess.Popen(
            ["nvcc", "-O3", "-arch=native", "-o", folder / name, FOLDER / f"{name}.cu"]
        )
        for name in names
        if not (folder / name).exists()
    ]
    if any([build.wait() for build in builds]):
        sys.exit("a twin did not build")


def run(*command, **environment):
    """The seconds and the answer that a program prints."""
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    seconds, answer = map(float, printed.split())
    return seconds, answer


def measure(name, twin, runs):
    """The seconds of the twin, of a warm run and of the cold one."""
    command = sys.executable, "-m", "ptxjit", "run", FOLDER / f"{name}.py", *ARGUMENTS[name]
    with tempfile.TemporaryDirectory() as cache:
        caches = {"PTXJIT_CACHE_DIR": f"{cache}/ptxjit", "CUDA_CACHE_PATH": f"{cache}/driver"}
        cold = run(*command, **caches)
        pairs = [(run(twin, *ARGUMENTS[name]), run(*command, **caches)) for _ in range(runs)]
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
        build_twins(names, folder)
        print("| Program | C++ (ms) | Warm (ms) | Warm / C++ | Cold (ms) |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name in names:
            twin, warm, cold = (1e3 * each for each in measure(name, folder / name, arguments.runs))
            print(
                f"| {name} | {twin:.1f} | {warm:.1f} | {warm / twin:.2f} | {cold:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
