"""The `ptxjit` command. Each subcommand is a module whose `add_parser` sets what to `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import ptxjit
from ptxjit.cli import cache, doctor, ptx, run
from ptxjit.errors import InternalError, PtxjitError

_COMMANDS = run, ptx, doctor, cache


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ptxjit", description="Python functions as NVIDIA GPU kernels."
    )
    parser.add_argument("--version", action="version", version=f"ptxjit {ptxjit.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    args = parser.parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except InternalError:
        raise
    except PtxjitError as error:
        print(f"ptxjit: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader has seen enough. This keeps Python's last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
