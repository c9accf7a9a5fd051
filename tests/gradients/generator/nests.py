"""Writes products and convolutions, whose gradients are gathered, and nests that are nearly so.

Each takes `image[2, 3, 6, 6]`, `weights[3, 3, 3, 3]` and `out[2, 3, 4, 4]`, or matrices.
"""

from gradients.generator.kernels import Statement

PARAMETERS = "image, weights, out, bias, width"

_FLAT = [
    "j, i, k, n = p % W, p // W % H, p // (W * H) % K, p // (K * H * W)",
    "rest, j = divmod(p, W)\nrest, i = divmod(rest, H)\nn, k = divmod(rest, K)",
    "n, rest = divmod(p, K * H * W)\nk, rest = divmod(rest, H * W)\ni, j = divmod(rest, W)",
    "j, i, k, n = p & 3, p // 4 % 4, p // 16 % 3, p // 48",
    "j, i, k, n = p % width, p // width % H, p // (width * H) % K, p // (width * H * K)",
    "j, i, k, n = p % W, p // W % H, p // (W * H) % K, p // (W * H * K) % N",
]
_ROWS = (
    "i + r",
    "i + r - 1",
    "i - r + 2",
    "2 * i + r - 1",
    "4 - i + r",
    "i + r + c",
    "i + 2 * r",
    "i",
)
_WINDOWS = (
    "range(R)",
    "range(R)",
    "range(3)",
    "range(1, R)",
    "range(0, R, width - 2)",
    "range(k, R)",
)
_TERMS = [
    *["{0} * {1}"] * 8,
    "math.sin({0} - {1})",
    "{0} * {1} * image[n, c, i, j]",
    "({0} if {1} > 0 else {1} * bias[k])",
    "0.1 * total * {0} + {1}",
]


def convolution(rng):
    """The kernel's statements, and its launch."""
    opening = "N, K, H, W = out.shape\nR = weights.shape[2]\n"
    if rng.random() < 0.6:
        opening += f"p = ptxjit.grid(1)\nif p >= out.size:\n    return\n{rng.choice(_FLAT)}"
        launch = rng.choice(["3, 32", "4, 32", "1, 64", "2, 40", "1, 8"])
    else:
        opening += "j, i, z = ptxjit.grid(3)\nn, k = divmod(z, K)\n"
        opening += "if j >= W or i >= H or n >= N:\n    return"
        launch = rng.choice(["(1, 2, 6), (4, 2, 1)", "(2, 1, 3), (3, 5, 2)", "(1, 1, 4), (3, 4)"])
    term = rng.choice(_TERMS).format("image[n, c, row, column]", "weights[k, c, r, s]")
    step = (
        f"row, column = {rng.choice(_ROWS)}, {rng.choice(['j + s', 'j + s - 1'])}\n"
        "if 0 <= row < image.shape[2] and 0 <= column < image.shape[3]:\n"
        f"    total += {term}"
    )
    outer = rng.choice(_WINDOWS)
    inner = rng.choice(["range(3)", outer, "range(R)"])
    nest = Statement(f"for r in {outer}:", (Statement(f"for s in {inner}:", (Statement(step),)),))
    around = ["total += image[n, c, i, j] * bias[c]", "total *= 0.9", "if c == k:\n    continue"]
    body = [nest, *map(Statement, rng.sample(around, rng.choice([0, 0, 0, 1])))]
    rng.shuffle(body)
    last = rng.choice(["= total + bias[k]"] * 8 + ["+= 0.5 * total", "= math.sin(total)"])
    return (
        Statement(f"{opening}\ntotal = 0.0"),
        Statement("for c in range(image.shape[1]):", tuple(body)),
        Statement(f"out[n, k, i, j] {last}"),
    ), launch


def tiled_product(rng):
    """Of `image[12, 18]` and `weights[9, 9]`, as far as the 9 that they share."""
    opening = (
        "left, right = ptxjit.shared.array((4, 4), 'f8'), ptxjit.shared.array((4, 4), 'f8')\n"
        f"{rng.choice(['j, i', 'i, j'])} = ptxjit.grid(2)\n"
        "y, x, depth, total = i % 4, j % 4, len(weights), 0.0"
    )
    if rng.random() < 0.8:
        y, x = ("y", "x") if "j, i" in opening else ("x", "y")
        opening = opening.replace("i % 4, j % 4", f"ptxjit.threadIdx.{y}, ptxjit.threadIdx.{x}")
    loaded = rng.choice(["{}", "{}", "2 * {}", "math.sin({})", "{} * ptxjit.stop_gradient(1.5)"])
    padding = rng.choice(["0", "0", "0.5", "bias[0]"])
    fills = (
        f"left[y, x] = {loaded.format('image[i, start + x]')} "
        f"if i < len(image) and start + x < depth else {padding}\n"
        "right[y, x] = 0\nif start + y < depth and j < depth:\n"
        "    right[y, x] = weights[start + y, j]\nptxjit.syncthreads()"
    )
    term = rng.choice(_TERMS[:9]).format(
        "left[y, k]", rng.choice(["right[k, x]"] * 4 + ["right[x, k]"])
    )
    body = fills, f"for k in range(4):\n    total += {term}", "ptxjit.syncthreads()"
    return (
        Statement(opening),
        Statement("for start in range(0, depth, 4):", (Statement("\n".join(body)),)),
        Statement("if i < len(out) and j < out.shape[1]:\n    out[i, j] = total"),
    ), rng.choice(["(3, 3), (4, 4)", "(2, 3), (4, 4)"])


def nest(rng):
    """A kernel's statements, and the host's that launches it as `first` on vectors of 216."""
    if rng.random() < 0.7:
        shapes, (body, launch) = ((2, 3, 6, 6), (3, 3, 3, 3), (2, 3, 4, 4)), convolution(rng)
    else:
        shapes, (body, launch) = ((12, 18), (9, 9), (12, 8)), tiled_product(rng)
    views = (
        f"{name}.reshape{s}" for name, s in zip(("w", "x[:81]", "y[:96]"), shapes, strict=True)
    )
    return body, Statement(f"first[{launch}]({', '.join(views)}, z, 4)")
