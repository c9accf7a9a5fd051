"""Compares the sanitizer with NVIDIA's `racecheck` on the planted races in shared memory.

It needs a GPU and `compute-sanitizer`: `python tests/sanitizer/racecheck.py`.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys

from planted import CASES

import ptxjit as cuda

RACES = {name: case for name, case in CASES.items() if case.is_shared_race}


def launch_all(bug):
    for name, case in RACES.items():
        kernel, args, _ = case.make(bug)
        kernel.__name__ = name
        cuda.jit(kernel, lineinfo=True, sanitize=False)[case.launch](*args)
    print("all launched")


def start_racecheck(bug):
    tool = shutil.which("compute-sanitizer") or sys.exit("compute-sanitizer is not on the PATH")
    command = [
        tool,
        "--tool",
        "racecheck",
        "--print-limit",
        "0",
        sys.executable,
        __file__,
        str(bug),
    ]
    environment = {**os.environ, "PTXJIT_BACKEND": "cuda"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def our_lines(case, bug):
    try:
        case.run(bug, sanitize=True)
    except cuda.SanitizerError as error:
        return sorted({place.at.line for place in error.places})
    return []


def their_reports(name, case, log):
    """Those that name the kernel or one of its lines. Code that was merged has no line."""
    source, first = inspect.getsourcelines(case.make)
    own = set(range(first, first + len(source)))
    return [each for each in log.split("Race reported")[1:] if name in each or own & lines_in(each)]


def lines_in(text):
    return {int(line) for line in re.findall(r"planted\.py:(\d+)", text)}


def main():
    children = {bug: start_racecheck(bug) for bug in (True, False)}
    ours = {bug: [our_lines(case, bug) for case in RACES.values()] for bug in children}
    for bug, child in children.items():
        log, agreed = child.communicate()[0], 0
        if "all launched" not in log:
            sys.exit(log)
        for (name, case), lines in zip(RACES.items(), ours[bug], strict=True):
            reports = their_reports(name, case, log)
            agreed += bool(lines) == bool(reports)
            theirs = f"{len(reports)} reports, {sorted(lines_in(''.join(reports)))}"
            print(f"{name:42} ptxjit: {lines!s:12} racecheck: {theirs}")
        print(f"The two agree on {agreed} of {len(RACES)} {'planted bugs' if bug else 'twins'}.")
        print(log.splitlines()[-1], end="\n\n")


if __name__ == "__main__":
    launch_all(sys.argv[1] == "True") if sys.argv[1:] else main()
