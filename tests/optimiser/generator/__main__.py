"""Long runs of generated kernels, on the back end that `PTXJIT_BACKEND` chooses.

PTXJIT_BACKEND=cpu PYTHONPATH=.:tests python -m optimiser.generator --count 250 --workers 16
"""

import argparse
import collections
import os
import time

from feeding import feed
from optimiser.generator import FAMILIES
from optimiser.generator.checking import attempt


def _arguments():
    parser = argparse.ArgumentParser(prog="optimiser.generator", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs of each family")
    parser.add_argument("--workers", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    given = parser.parse_args()
    if unknown := set(given.families) - set(FAMILIES):
        parser.error(f"no family is named {', '.join(sorted(unknown))}")
    return given


def main():
    given, start = _arguments(), time.time()
    families = given.families or list(FAMILIES)
    seeds = range(given.first, given.first + given.count)
    jobs = [(family, seed) for seed in seeds for family in families]
    if given.show:
        for family, seed in jobs:
            program = FAMILIES[family](seed)
            print(f"# {family}, seed {seed}", program.source, *program.launches(), "", sep="\n")
        return 0
    os.environ.setdefault("PTXJIT_VERIFY", "1")
    results, failures = feed(attempt, jobs, given.workers, start + given.seconds)
    for family in families:
        done = [rewrites for (name, _), rewrites in results.items() if name == family]
        counts = collections.Counter(name for rewrites in done for name in rewrites)
        failed = sorted(seed for name, seed in failures if name == family)
        print(f"{family}: {len(done)} programs, rewrites {dict(counts)}, failed {failed[:50]}")
    print(f"{len(results)} programs in {time.time() - start:.0f} s, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
