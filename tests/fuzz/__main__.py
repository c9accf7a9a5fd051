"""Long runs of the fuzzer, on the back end that `PTXJIT_BACKEND` chooses.

PTXJIT_BACKEND=cpu PYTHONPATH=.:tests python -m fuzz --count 20000 --workers 16 boundscheck=False
"""

import argparse
import ast
import functools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from fuzz.compare import mismatch

_REPORTS_SHOWN = 3


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--workers", type=int, default=1, help="how many processes")
    parser.add_argument("options", nargs="*", metavar="name=value", help="options for `jit`")
    given = parser.parse_args()
    pairs = (option.split("=") for option in given.options)
    check = functools.partial(mismatch, **{name: ast.literal_eval(text) for name, text in pairs})
    seeds = range(given.first, given.first + given.count)
    failed = []
    start = time.perf_counter()
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
        for seed, report in zip(seeds, pool.map(check, seeds, chunksize=10), strict=True):
            if report is not None:
                failed.append(seed)
                if len(failed) <= _REPORTS_SHOWN:
                    print(report, end="\n\n", flush=True)
    seconds = time.perf_counter() - start
    print(f"{len(seeds)} programs in {seconds:.0f} s, {len(failed)} mismatches: {failed[:50]}")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
