"""The kernels that `tiles.py` times. Each comes with a function that launches it."""

import math

import numpy as np

import ptxjit
from ptxjit import Const, blockIdx, tile

LONGEST_HELD_ROW = 16384  # A longer row is read twice, in pieces of `PIECE`.
PIECE = 4096


@ptxjit.jit
def linear(a, b, bias, out):
    i, j = blockIdx.x * 128, blockIdx.y * 256
    total = tile.zeros((128, 256), np.float32)
    for k in range(0, a.shape[1], 64):
        total += tile.load(a, (i, k), (128, 64)) @ tile.load(b, (k, j), (64, 256))
    total += tile.load(bias, (j,), (256,))[None, :]
    tile.store(out, (i, j), np.maximum(total, 0))


def run_linear(a, b, bias, out, threads=256):
    grid = math.ceil(out.shape[0] / 128), math.ceil(out.shape[1] / 256)
    linear[grid, threads](a, b, bias, out)


@ptxjit.jit(fastmath=True)
def attention(q, k, v, out, depth):
    head, i = blockIdx.y, (ptxjit.gridDim.x - 1 - blockIdx.x) * 128  # The longest rows go first.
    scale = math.log2(math.e) / math.sqrt(depth)
    queries = tile.load(q[head], (i, 0), (128, depth))
    peak = tile.full(128, -math.inf, np.float32)
    weight = tile.zeros(128, np.float32)
    total = tile.zeros((128, depth), np.float32)
    for j in range(0, i + 128, 128):
        scores = queries @ tile.load(k[head], (j, 0), (128, depth)).T
        if j == i:
            is_past = tile.arange(128)[None, :] <= tile.arange(128)[:, None]
            scores = np.where(is_past, scores, -math.inf)
        new_peak = np.maximum(peak, scores.max(axis=1) * scale)
        weights = np.exp2(scores * scale - new_peak[:, None])
        decay = np.exp2(peak - new_peak)
        weight = weight * decay + weights.sum(axis=1)
        total *= decay[:, None]
        total += weights.astype(v.dtype) @ tile.load(v[head], (j, 0), (128, depth))
        peak = new_peak
    tile.store(out[head], (i, 0), total / weight[:, None])


def run_attention(q, k, v, out, threads=256):
    """Causal attention of arrays of the shape (heads, length, depth)."""
    heads, length, depth = q.shape
    attention[(math.ceil(length / 128), heads), threads](q, k, v, out, Const(depth))


@ptxjit.jit(fastmath=True)
def softmax(x, out, width):
    row = tile.load(x[blockIdx.x], 0, width, fill=-math.inf).astype(np.float32)
    powers = np.exp(row - row.max())
    tile.store(out[blockIdx.x], 0, powers / powers.sum())


@ptxjit.jit(fastmath=True)
def long_softmax(x, out):
    row = x[blockIdx.x]
    peak, total = np.finfo(np.float32).min, np.float32(0)
    for j in range(0, len(row), PIECE):
        piece = tile.load(row, j, PIECE, fill=-math.inf).astype(np.float32)
        new_peak = max(peak, piece.max())
        total = total * np.exp(peak - new_peak) + np.exp(piece - new_peak).sum()
        peak = new_peak
    for j in range(0, len(row), PIECE):
        piece = tile.load(row, j, PIECE).astype(np.float32)
        tile.store(out[blockIdx.x], j, np.exp(piece - peak) / total)


def run_softmax(x, out, threads=256):
    rows, width = x.shape
    if width <= LONGEST_HELD_ROW:
        softmax[rows, threads](x, out, Const(width))
    else:
        long_softmax[rows, threads](x, out)


@ptxjit.jit
def rms_norm(x, gain, out, epsilon, width):
    row = tile.load(x[blockIdx.x], 0, width).astype(np.float32)
    scale = 1 / np.sqrt((row * row).mean() + epsilon)
    tile.store(out[blockIdx.x], 0, row * scale * tile.load(gain, 0, width))


@ptxjit.jit
def long_rms_norm(x, gain, out, epsilon):
    row = x[blockIdx.x]
    squares = tile.zeros(PIECE, np.float32)
    for j in range(0, len(row), PIECE):
        squares += tile.load(row, j, PIECE).astype(np.float32) ** 2
    scale = 1 / np.sqrt(squares.sum() / len(row) + epsilon)
    for j in range(0, len(row), PIECE):
        piece = tile.load(row, j, PIECE).astype(np.float32)
        tile.store(out[blockIdx.x], j, piece * scale * tile.load(gain, j, PIECE))


def run_rms_norm(x, gain, out, epsilon=1e-6, threads=256):
    rows, width = x.shape
    if width <= LONGEST_HELD_ROW:
        rms_norm[rows, threads](x, gain, out, epsilon, Const(width))
    else:
        long_rms_norm[rows, threads](x, gain, out, epsilon)
