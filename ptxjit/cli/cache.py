"""`ptxjit cache`: look at the disk cache, or empty it."""

from __future__ import annotations

import argparse
from typing import Any

from ptxjit import store
from ptxjit.errors import SetupError


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("cache", help="show or empty the cache of compiled kernels")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    actions.add_parser("info", help="show its place and size").set_defaults(run=_info)
    actions.add_parser("clear", help="delete its entries").set_defaults(run=_clear)


def _info(args: argparse.Namespace) -> int:
    info = store.cache_info()
    print(f"directory  {info.directory}")
    print(f"enabled    {'yes' if info.enabled else 'no, because of PTXJIT_CACHE'}")
    print(f"entries    {info.entries}")
    print(f"size       {info.nbytes / 2**20:.2f} of {info.max_bytes >> 20} MB")
    return 0


def _clear(args: argparse.Namespace) -> int:
    before = store.cache_info()
    try:
        store.clear_cache()
    except OSError as error:
        raise SetupError(f"the cache cannot be emptied: {error}") from None
    entries = f"{before.entries} {'entry' if before.entries == 1 else 'entries'}"
    print(f"Deleted {entries} from {before.directory}")
    return 0
