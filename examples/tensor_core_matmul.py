"""A float16 matrix product on the tensor cores, fed by a pipeline of asynchronous copies.

Each block computes one tile of the result, and each of its warps keeps a part of that tile in
registers. While they multiply one slice of the inner axis, the next few are on their way into
shared memory.
"""

from typing import NamedTuple

import numpy as np

import ptxjit
from ptxjit import Const, pipeline, unroll, wmma

RUN = 8  # The elements in one 16-byte copy.
GROUP = 8  # Blocks that run together cover this many rows of tiles, and so share the L2 cache.


class Tiling(NamedTuple):
    rows: int = 128
    columns: int = 128
    depth: int = 64  # Of a slice of the inner axis.
    stages: int = 3  # The slices in shared memory.
    warp_rows: int = 64
    warp_columns: int = 32


def threads_of(tiling):
    return 32 * (tiling.rows // tiling.warp_rows) * (tiling.columns // tiling.warp_columns)


def buffer_shapes(tiling):
    """Each row is padded by one run, which puts neighbouring rows in different banks."""
    return (
        (tiling.stages, tiling.rows, tiling.depth + RUN),
        (tiling.stages, tiling.depth, tiling.columns + RUN),
    )


def size_of(shape):
    return shape[0] * shape[1] * shape[2]


def fetch(buffer, stage, matrix, top, left, threads, ragged):
    """Start to copy a tile of `matrix` into one stage of `buffer`."""
    rows, runs = buffer.shape[1], buffer.shape[2] // RUN - 1
    column = ptxjit.threadIdx.x % runs * RUN
    for first in unroll(range(0, rows, threads // runs)):
        row = first + ptxjit.threadIdx.x // runs
        target, source = (stage, row, column), (top + row, left + column)
        if ragged:
            valid = matrix.shape[1] - source[1] if source[0] < matrix.shape[0] else 0
            pipeline.memcpy_async(buffer, target, matrix, source, RUN, valid)
        else:
            pipeline.memcpy_async(buffer, target, matrix, source, RUN)


@ptxjit.jit
def matmul_kernel(a, b, out, tiling, ragged):
    rows, columns, depth, stages, warp_rows, warp_columns = tiling
    a_shape, b_shape = buffer_shapes(tiling)
    memory = ptxjit.shared.array(0, a.dtype)
    a_buffer = memory[: size_of(a_shape)].reshape(a_shape)
    b_buffer = memory[size_of(a_shape) : size_of(a_shape) + size_of(b_shape)].reshape(b_shape)

    down, across = -(-out.shape[0] // rows), -(-out.shape[1] // columns)
    group, member = divmod(ptxjit.blockIdx.x, GROUP * across)
    height = min(GROUP, down - group * GROUP)
    top = max(0, group * GROUP + member % height) * rows
    left = max(0, member // height) * columns
    warp = ptxjit.threadIdx.x // 32
    warp_top = warp // (columns // warp_columns) * warp_rows
    warp_left = warp % (columns // warp_columns) * warp_columns

    slices, threads = -(-a.shape[1] // depth), threads_of(tiling)

    def fetch_slice(index, stage):
        if index < slices:
            fetch(a_buffer, stage, a, top, index * depth, threads, ragged)
            fetch(b_buffer, stage, b, index * depth, left, threads, ragged)
        pipeline.commit()

    for index in unroll(range(stages - 1)):
        fetch_slice(index, index)
    total = wmma.fill(0, (warp_rows, warp_columns))
    for index in range(slices):
        pipeline.wait_prior(stages - 2)
        ptxjit.syncthreads()  # This slice has arrived, and every warp is done with the last.
        stage = index % stages
        for k in unroll(range(0, depth, 16)):
            a_part = wmma.load_a(a_buffer, (stage, warp_top, k), (warp_rows, 16))
            b_part = wmma.load_b(b_buffer, (stage, k, warp_left), (16, warp_columns))
            total = wmma.mma(a_part, b_part, total)
            if k == 0:  # The tensor cores are busy by now.
                fetch_slice(index + stages - 1, (index + stages - 1) % stages)
    wmma.store(out, (top + warp_top, left + warp_left), total, masked=ragged)


def matmul(a, b, out, tiling):
    """`out[:] = a @ b`, for C-contiguous arrays whose rows are multiples of 16 bytes long."""
    (rows, inner), columns = a.shape, b.shape[1]
    if inner % RUN or columns % RUN:
        raise ValueError(f"the rows of both operands must be multiples of {RUN} elements long")
    ragged = bool(rows % tiling.rows or columns % tiling.columns or inner % tiling.depth)
    blocks = -(-rows // tiling.rows) * -(-columns // tiling.columns)
    shared_bytes = 2 * sum(map(size_of, buffer_shapes(tiling)))
    launch = matmul_kernel[blocks, threads_of(tiling), 0, shared_bytes]
    launch(a, b, out, Const(tiling), Const(ragged))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a = rng.standard_normal((200, 136)).astype(np.float16)
    b = rng.standard_normal((136, 152)).astype(np.float16)
    out = np.zeros((200, 152), np.float16)

    matmul(a, b, out, Tiling(rows=128, columns=128, depth=32))

    expected = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(out, expected, rtol=1e-3, atol=1e-3)
    print(f"The tensor-core product was right on: {ptxjit.get_current_device().name}")
