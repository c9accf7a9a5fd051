"""Long runs of the fuzzer, on the back end that `PTXJIT_BACKEND` chooses.

PTXJIT_BACKEND=cpu PYTHONPATH=.:tests python -m fuzz --count 20000 --workers 16
"""

import argparse
import ast
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from fuzz import array_programs, compare, idioms, tile_compare

_REPORTS_SHOWN = 30
_BATCH = 10


def _arguments():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--workers", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--arrays", action="store_true", help="write array expressions")
    parser.add_argument("--tiles", action="store_true", help="write kernels of tiles")
    parser.add_argument("--idioms", action="store_true", help="write many short expressions")
    parser.add_argument("options", nargs="*", metavar="name=value", help="options for `jit`")
    return parser.parse_args()


def main():
    given, start = _arguments(), time.time()
    pairs = (option.split("=") for option in given.options)
    options = {name: ast.literal_eval(text) for name, text in pairs}
    seeds = range(given.first, given.first + given.count)
    kinds = {tile_compare: given.tiles, array_programs: given.arrays, idioms: given.idioms}
    mismatch = next(filter(kinds.get, kinds), compare).mismatch
    done, failed = 0, []
    with ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) as pool:
        batches = [seeds[at : at + _BATCH] for at in range(0, len(seeds), _BATCH)]
        futures = [
            pool.submit(compare.check_batch, mismatch, each, options, start + given.seconds)
            for each in batches
        ]
        for batch, future in zip(batches, futures, strict=True):
            try:
                reports = future.result()
            except BrokenProcessPool:
                print(f"a worker died, on seed {batch[0]} or soon after")
                failed.append(batch[0])
                break
            done += len(reports)
            for seed in filter(reports.get, reports):
                failed.append(seed)
                if len(failed) <= _REPORTS_SHOWN:
                    print(reports[seed], end="\n\n", flush=True)
    print(
        f"{done} programs in {time.time() - start:.0f} s, {len(failed)} mismatches: {failed[:99]}"
    )
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
