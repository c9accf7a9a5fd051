"""The kernels of `tile_kernels.py` in Triton, with the block order and stages that it needs."""

import math

import triton
import triton.language as tl


@triton.jit
def linear(
    a, b, bias, out, rows, columns: tl.constexpr, depth: tl.constexpr,
    b_row_step: tl.constexpr, b_column_step: tl.constexpr,
):  # fmt: skip
    # Sizes are constants, or Triton would use wide loads only for multiples of 16.
    # Eight rows of blocks run together, so that they find `b` in the cache.
    in_band = 8 * tl.cdiv(columns, 256)
    first = tl.program_id(0) // in_band * 8
    height = tl.minimum(tl.cdiv(rows, 128) - first, 8)
    place = tl.program_id(0) % in_band
    i = (first + place % height) * 128 + tl.arange(0, 128)
    j = place // height * 256 + tl.arange(0, 256)
    k = tl.arange(0, 64)
    left = a + (i % rows)[:, None] * depth + k[None, :]
    right = b + k[:, None] * b_row_step + (j % columns)[None, :] * b_column_step
    total = tl.zeros((128, 256), tl.float32)
    for start in range(0, depth, 64):
        x = tl.load(left + start, k[None, :] < depth - start, 0.0)
        y = tl.load(right + start * b_row_step, k[:, None] < depth - start, 0.0)
        total = tl.dot(x, y, total)
    total = tl.maximum(total + tl.load(bias + j, j < columns)[None, :], 0.0)
    inside = (i < rows)[:, None] & (j < columns)[None, :]
    tl.store(out + i[:, None] * columns + j[None, :], total, inside)


def run_linear(a, b, bias, out):
    blocks = triton.cdiv(out.shape[0], 128) * triton.cdiv(out.shape[1], 256)
    linear[(blocks,)](a, b, bias, out, *out.shape, len(b), *b.stride(), num_warps=8, num_stages=3)


@triton.jit
def _attend(queries, k, v, j, peak, weight, total, scale, DEPTH: tl.constexpr, LAST: tl.constexpr):
    steps = tl.arange(0, 128)
    places = (j + steps)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    scores = tl.dot(queries, tl.trans(tl.load(k + places)))
    if LAST:
        scores = tl.where(steps[None, :] <= steps[:, None], scores, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    total = tl.dot(weights.to(queries.dtype), tl.load(v + places), total * decay[:, None])
    return new_peak, weight * decay + tl.sum(weights, 1), total


@triton.jit
def attention(q, k, v, out, length, scale, DEPTH: tl.constexpr):
    head, i = tl.program_id(1) * length * DEPTH, (tl.num_programs(0) - 1 - tl.program_id(0)) * 128
    places = head + (i + tl.arange(0, 128))[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    queries, k, v = tl.load(q + places), k + head, v + head
    peak = tl.full((128,), -float("inf"), tl.float32)
    weight = tl.zeros((128,), tl.float32)
    total = tl.zeros((128, DEPTH), tl.float32)
    for j in range(0, i, 128):
        peak, weight, total = _attend(queries, k, v, j, peak, weight, total, scale, DEPTH, False)
    peak, weight, total = _attend(queries, k, v, i, peak, weight, total, scale, DEPTH, True)
    tl.store(out + places, total / weight[:, None])


def run_attention(q, k, v, out):
    """The length must be a multiple of 128."""
    heads, length, depth = q.shape
    scale = math.log2(math.e) / math.sqrt(depth)
    attention[length // 128, heads](q, k, v, out, length, scale, depth, num_warps=8, num_stages=3)


@triton.jit
def softmax(x, out, width, PADDED: tl.constexpr):
    j = tl.arange(0, PADDED)
    places = tl.program_id(0).to(tl.int64) * width + j
    row = tl.load(x + places, j < width, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers), j < width)


@triton.jit
def rms_norm(x, gain, out, epsilon, width, PADDED: tl.constexpr):
    j = tl.arange(0, PADDED)
    places = tl.program_id(0).to(tl.int64) * width + j
    row = tl.load(x + places, j < width, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + epsilon)
    tl.store(out + places, row * scale * tl.load(gain + j, j < width), j < width)


def _row_options(width):
    return {"PADDED": triton.next_power_of_2(width), "num_warps": 8 if width <= 16384 else 32}


def run_softmax(x, out):
    softmax[(len(x),)](x, out, x.shape[1], **_row_options(x.shape[1]))


def run_rms_norm(x, gain, out, epsilon=1e-6):
    rms_norm[(len(x),)](x, gain, out, epsilon, x.shape[1], **_row_options(x.shape[1]))
