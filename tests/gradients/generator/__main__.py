"""Long runs of generated programs, on the back end that `PTXJIT_BACKEND` chooses.

PTXJIT_BACKEND=cpu PYTHONPATH=.:tests python -m gradients.generator --count 5000 --workers 16
"""

import argparse
import collections
import os
import time

from feeding import feed

from gradients.generator.checking import attempt
from gradients.generator.programs import generate


def _arguments():
    parser = argparse.ArgumentParser(prog="gradients.generator", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument("--workers", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--minimise", action="store_true", help="shrink the programs that fail")
    parser.add_argument("--show", action="store_true", help="only print the programs")
    return parser.parse_args()


def main():
    given, start = _arguments(), time.time()
    seeds = range(given.first, given.first + given.count)
    if given.show:
        for seed in seeds:
            print(f"# Seed {seed}", generate(seed).source, sep="\n")
        return 0
    os.environ.setdefault("PTXJIT_BACKGROUND", "0")
    os.environ.setdefault("PTXJIT_CACHE", "0")  # No kernel comes twice.
    jobs = [(seed, given.minimise) for seed in seeds]
    results, failures = feed(attempt, jobs, given.workers, start + given.seconds)
    features = collections.Counter(name for found in results.values() for name in found)
    undecided = features.pop("undecided", 0)
    print("Features:", ", ".join(f"{name} {count}" for name, count in sorted(features.items())))
    print(
        f"{len(results)} programs in {time.time() - start:.0f} s, {undecided} undecided, "
        f"{len(failures)} failed {sorted(seed for seed, _ in failures)[:50]}"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
