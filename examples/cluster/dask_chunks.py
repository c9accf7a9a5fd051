"""Spread a kernel over the chunks of an array with dask.distributed, a device for each worker.

Needs `pip install "dask[array,distributed]"`. With no GPU, try PTXJIT_CPU_DEVICES=2.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, get_worker

import ptxjit


@ptxjit.jit
def square_plus(out, x, offset):
    i = ptxjit.grid(1)
    if i < x.size:
        out[i] = x[i] * x[i] + offset


def on_chunk(chunk):
    out = np.empty_like(chunk)
    # The current device belongs to a thread, so the task chooses it. Workers are named 0, 1, ...
    with ptxjit.gpus[get_worker().name]:
        square_plus[(chunk.size + 255) // 256, 256](out, chunk, 1.0)
    return out


if __name__ == "__main__":  # The workers are new processes, which import this file.
    devices = len(ptxjit.gpus)
    with Client(
        n_workers=devices, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        x = da.arange(800_000, chunks=100_000, dtype=np.float64)
        result = x.map_blocks(on_chunk, meta=np.empty(0)).compute()
    np.testing.assert_array_equal(result, np.arange(800_000.0) ** 2 + 1)
    print(f"{x.npartitions} chunks were right, on {devices} device(s)")
