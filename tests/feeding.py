"""Spreads a generator's jobs over processes, for its long runs."""

import collections
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

_REPORTS_SHOWN = 3


def feed(attempt, jobs, workers, deadline):
    """`attempt(*job)` gives what it found, and a report if it failed.

    This returns what was found for each job that ran, and a list of the jobs that failed.
    """
    results, failures = {}, []
    work = attempt, collections.deque(jobs), deadline, results, failures
    with ThreadPoolExecutor(workers) as feeders:
        for feeder in [feeders.submit(_work, *work) for _ in range(workers)]:
            feeder.result()
    return results, failures


def _work(attempt, jobs, deadline, results, failures):
    """Feed one process. It is replaced after a failure, which may have spoilt it."""
    while jobs and time.time() < deadline:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            while time.time() < deadline:
                try:
                    job = jobs.popleft()
                except IndexError:
                    return
                try:
                    results[job], report = child.submit(attempt, *job).result()
                except BrokenProcessPool:
                    results[job], report = (), f"{job}: the process died or hung"
                if report:
                    failures.append(job)
                    if len(failures) <= _REPORTS_SHOWN:
                        print(report, end="\n\n", flush=True)
                    break
