"""The disk cache: bytes under keys, shared by processes, and never needed.

Every key also covers ptxjit's own source and the versions of Python, NumPy and llvmlite. An entry
is a file that appears whole, by a rename, and starts with a checksum of its name and contents.
Whatever goes wrong with the disk, a read is a miss and a write is dropped.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxjit.errors import InvalidValueError
from ptxjit.options import environment_flag, printed_kernels

_DEFAULT_MEGABYTES = 256
_BLOCK = 4096  # A file is counted in whole blocks, as a disk stores it.
_CHECKSUM_BYTES = 32
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.(entry|[0-9a-f]{16}\.partial)")
# Has one byte for each block that was written, so that a write can tell when the cache is full
# without listing it. Appending needs no lock.
_TALLY = "ptxjit.tally"
_OPEN_FLAGS = 0 if sys.platform == "win32" else os.O_NOFOLLOW | os.O_NONBLOCK
_TO_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_IMPORTED_AT = time.time_ns()


class CacheInfo(NamedTuple):
    """Where the disk cache is, and how full."""

    directory: Path
    enabled: bool
    entries: int
    nbytes: int
    max_bytes: int


def enabled() -> bool:
    # A kernel from the cache would skip the passes that someone has asked to see.
    return environment_flag("PTXJIT_CACHE", True) and not printed_kernels()


def read(key: str) -> bytes | None:
    """What was written under `key`, if it is still there and intact."""
    if not enabled():
        return None
    try:
        path = _path(key)
        descriptor = _open(path, _TO_READ)  # A file object would make two more system calls.
        try:
            if not _is_private(status := os.fstat(descriptor)):
                return None
            contents = os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    checksum, data = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, data):
        return None
    with suppress(OSError):
        os.utime(path)  # The least recently used entries go first.
    return data


def write(key: str, data: bytes) -> None:
    """Keep `data` under `key`, if the disk allows."""
    if not enabled():
        return
    blocks, limit = _blocks(_CHECKSUM_BYTES + len(data)), _max_bytes() // _BLOCK
    with suppress(OSError):
        path = _path(key)
        if blocks > limit or _source_has_changed(len(sys.modules)):
            return
        try:
            _replace(path, _checksum(path, data) + data)
        except FileNotFoundError:
            Path(path).parent.mkdir(0o700, parents=True, exist_ok=True)
            _replace(path, _checksum(path, data) + data)
        # A new tally knows nothing of the entries that may be there already.
        if not blocks < _add_to_tally(blocks) <= limit:
            _trim(limit)


def cache_info() -> CacheInfo:
    """The place and the size of the disk cache."""
    sizes = [_BLOCK * _blocks(status.st_size) for _, status in _files()]
    return CacheInfo(Path(_directory()), enabled(), len(sizes), sum(sizes), _max_bytes())


def clear_cache() -> None:
    """Empty the disk cache. Other files in its directory stay."""
    for path in [_tally_path(), *(path for path, _ in _files())]:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def _directory() -> str:
    if chosen := os.environ.get("PTXJIT_CACHE_DIR"):
        return os.path.expanduser(chosen)
    parent = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return os.path.join(parent or os.path.expanduser("~/.cache"), "ptxjit")


def _tally_path() -> str:
    return os.path.join(_directory(), _TALLY)


def _max_bytes() -> int:
    text = os.environ.get("PTXJIT_CACHE_SIZE", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise InvalidValueError(f"PTXJIT_CACHE_SIZE must be a number of megabytes, not {text!r}")
    return int(text) << 20


def _path(key: str) -> str:
    digest = hashlib.sha256(_versions() + key.encode(errors="surrogatepass"))
    return os.path.join(_directory(), f"{digest.hexdigest()}.entry")


def _replace(path: str, contents: bytes) -> None:
    partial = Path(path).with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=_open) as file:
            file.write(contents)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def _checksum(path: str, data: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).encode() + data).digest()


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _OPEN_FLAGS, 0o600)


def _is_private(status: os.stat_result) -> bool:
    """Entries hold code that we run, so none is trusted that another user could have written."""
    others_write = sys.platform != "win32" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and _is_ours(status) and not others_write


def _is_ours(status: os.stat_result) -> bool:
    """Windows shows no owner or mode here. It is the folder's access list that keeps others out."""
    return sys.platform == "win32" or status.st_uid == os.geteuid()


def _files() -> Iterator[tuple[str, os.stat_result]]:
    """This user's entries, and what killed writers left behind."""
    with suppress(OSError), os.scandir(_directory()) as listing:
        for found in listing:
            with suppress(FileNotFoundError):
                if _OUR_FILE.fullmatch(found.name):
                    status = found.stat(follow_symlinks=False)
                    if _is_ours(status):
                        yield found.path, status


def _add_to_tally(blocks: int, restart: bool = False) -> int:
    """Returns the total. Where no tally can be kept it is 0, and so every write looks."""
    with suppress(OSError), open(_tally_path(), "ab", 0, opener=_open) as tally:
        if restart:
            tally.truncate(0)
        tally.write(bytes(blocks))
        return os.fstat(tally.fileno()).st_size
    return 0


def _trim(limit: int) -> None:
    # Restarting first means that a write during the listing is counted twice, rather than never.
    _add_to_tally(0, restart=True)
    files = sorted(_files(), key=lambda file: file[1].st_mtime_ns, reverse=True)
    total = sum(_blocks(status.st_size) for _, status in files)
    # Making room for many writes keeps listings rare.
    wanted = total if total <= limit else limit * 3 // 4
    while total > wanted:
        path, status = files.pop()
        total -= _blocks(status.st_size)
        with suppress(OSError):
            os.unlink(path)
    _add_to_tally(total)


@functools.cache
def _source_files() -> list[str]:
    return sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(os.path.dirname(__file__))
        for name in names
        if name.endswith(".py")
    )


@functools.lru_cache(maxsize=1)
def _source_has_changed(modules_imported: int) -> bool:
    """After an upgrade or an edit, what this process runs is not what the files say.

    What it runs changes only by an import, so the answer stands until the next.
    """
    return any(
        _IMPORTED_AT <= changed <= time.time_ns()
        for status in map(os.stat, _source_files())
        for changed in (status.st_ctime_ns, status.st_mtime_ns)  # Windows' first is of creation.
    )


@functools.cache
def _versions() -> bytes:
    import llvmlite

    if not _source_files() or _source_has_changed(len(sys.modules)):
        raise OSError("the version of ptxjit that is running cannot be told")
    # One release of llvmlite is built against different LLVMs, and loading it to ask takes long.
    with os.scandir(Path(llvmlite.__file__).with_name("binding")) as listing:
        llvm = sorted(each.stat().st_size for each in listing if "llvmlite" in each.name)
    digest = hashlib.sha256(
        f"{sys.version} {np.__version__} {llvmlite.__version__} {llvm}".encode()
    )
    for path in _source_files():
        with open(path, "rb", 0) as file:
            digest.update(file.read() + b"\0")
    return digest.digest()
