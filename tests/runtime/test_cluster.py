"""The dask.distributed example, on a real cluster of local processes."""

import os

import pytest
from support import ROOT, run_python

# Every process of the cluster imports this first.
LOOPBACK_ONLY = """
import sys

def refuse_other_hosts(event, args):
    if event in ("socket.bind", "socket.connect") and isinstance(args[1], tuple):
        if args[1][0] not in ("127.0.0.1", "::1"):
            raise SystemExit(f"{event} to {args[1]}")

sys.addaudithook(refuse_other_hosts)
"""


def test_a_kernel_is_spread_over_workers(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    done = run_python(
        ROOT / "examples" / "cluster" / "dask_chunks.py",
        PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT), os.environ.get("PYTHONPATH", "")]),
        PTXJIT_CPU_DEVICES="2",
        DASK_TEMPORARY_DIRECTORY=str(tmp_path),
    )
    assert "8 chunks were right" in done.stdout
