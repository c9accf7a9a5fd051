"""Kernels of tiles beside cuBLAS, cuDNN, `torch.compile` and Triton. Needs a GPU and all of those.

    python benchmarks/tiles.py [products] [attention] [rows]
    compute-sanitizer python benchmarks/tiles.py --once

Every result is checked. "Cold" is the time from a kernel's first call until its final code has run,
with empty caches, in a process that has compiled another kernel before. `--once` runs each of our
kernels once on small, ragged arrays, and needs neither PyTorch nor a GPU.
"""

import argparse
import os
import tempfile
import time
from functools import partial

import ml_dtypes
import numpy as np
import tile_kernels as ours

import ptxjit

TOLERANCE = 2**-7  # Of each row's norm. Rounding to bfloat16 takes up to half of it.


def check(name, found, expected):
    errors = ((found - expected) ** 2).sum(-1) ** 0.5
    sizes = (expected**2).sum(-1) ** 0.5
    if not (errors <= TOLERANCE * sizes).all():
        raise AssertionError(
            f"{name} is wrong: a row is off by {float((errors / sizes).max()):.2g}"
        )


def run_once(threads=256):
    rng = np.random.default_rng(0)

    def run(launch, shape, *inputs):
        out = ptxjit.to_device(np.full(shape, np.nan, ml_dtypes.bfloat16))
        print(f"{launch.__name__}, {shape}", flush=True)
        launch(*(ptxjit.to_device(each.astype(out.dtype)) for each in inputs), out, threads=threads)
        return out.copy_to_host().astype(np.float32)

    def random(*shape):
        return rng.standard_normal(shape).astype(ml_dtypes.bfloat16).astype(np.float32)

    a, bias = random(132, 328), random(264)
    for b in random(328, 264), random(264, 328).T:
        check("linear", run(ours.run_linear, (132, 264), a, b, bias), np.maximum(a @ b + bias, 0))
    q, k, v = random(3, 2, 300, 128)
    scores = np.where(np.tri(300), q @ k.swapaxes(1, 2) / 128**0.5, -np.inf)
    check("attention", run(ours.run_attention, q.shape, q, k, v), _softmax(scores) @ v)
    for width in 1000, 50257:
        x, gain = random(3, width), random(width)
        check("softmax", run(ours.run_softmax, x.shape, x), _softmax(x))
        normed = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * gain
        check("rms_norm", run(ours.run_rms_norm, x.shape, x, gain), normed)
    print(f"Every kernel was right on: {ptxjit.get_current_device().name}")


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def cold_seconds(launch):
    start = time.perf_counter()
    for _ in range(2):
        launch()
        ptxjit.wait_for_compiles()
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(what, name, inputs, expected, references, is_new=True):
    """Prints a row of the table. The quickest of `references` is the one to match."""
    out = torch.empty(expected.shape, dtype=inputs[0].dtype, device="cuda")
    launchers, cold = {}, []
    for module in ours, triton_tiles:
        launchers[module] = partial(getattr(module, f"run_{name}"), *inputs, out)
        out.fill_(float("nan"))
        seconds = cold_seconds(launchers[module])
        check(f"{module.__name__}.{name}", out.float(), expected)
        cold.append(f"{seconds:.2f}" if is_new else "")
    times = median_times(launchers | references, rounds=5)
    out.fill_(float("nan"))
    launchers[ours]()
    check(f"{name}, once timed,", out.float(), expected)
    best = min(references, key=times.get)
    figures = [f"{times[each]:.3f}" for each in (ours, triton_tiles, best)]
    share = f"{times[best] / times[ours]:.0%}"
    print("| " + " | ".join([what, *figures, best, share, *cold]) + " |", flush=True)


def randn(*shape, dtype="bfloat16"):
    return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")


def products():
    for rows, columns, depth in (4096, 4096, 4096), (4100, 11000, 4104):
        a, bias = randn(rows, depth), randn(columns)
        for order, b in ("rows", randn(depth, columns)), ("columns", randn(columns, depth).T):
            expected = torch.relu(a.float() @ b.float() + bias)
            references = {
                "cuBLAS, the product alone": partial(torch.mm, a, b),
                "cuBLAS, with its epilogue": partial(torch._addmm_activation, bias, a, b),
            }
            what = f"`linear`, {rows} x {columns} x {depth}, `b` by {order}"
            compare(what, "linear", (a, b, bias), expected, references, is_new=rows == 4096)


def attention():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    q, k, v = randn(3, 64, 4096, 128)
    expected = attend(*(each[None].float() for each in (q, k, v)))[0]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        references = {"cuDNN": partial(attend, q[None], k[None], v[None])}
        compare("Causal attention, 64 x 4096 x 128", "attention", (q, k, v), expected, references)


def rows():
    def softmax(x):
        return torch.softmax(x, 1)

    def rms_norm(x, gain):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(1, keepdim=True) + 1e-6) * gain).to(x.dtype)

    for count, width in (32768, 4096), (4096, 50257):
        x, gain = randn(count, width), randn(width)
        for function, inputs in (softmax, (x,)), (rms_norm, (x, gain)):
            expected = function(*(each.float() for each in inputs))
            references = {
                "`torch.compile`": partial(torch.compile(function, dynamic=False), *inputs)
            }
            what = f"`{function.__name__}`, {count} x {width}"
            compare(what, function.__name__, inputs, expected, references)


def main(parts):
    x = randn(8, 64, dtype="float32")
    for module in ours, triton_tiles:  # Each compiler imports and sets up all that it needs.
        cold_seconds(partial(module.run_softmax, x, torch.empty_like(x)))
    print(f"{torch.cuda.get_device_name()}, bfloat16, milliseconds; cold compiles in seconds")
    print("| Kernel | ptxjit | Triton | Library | Which | Our speed | Cold | Triton, cold |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: | ---: |")
    for part in products, attention, rows:
        if part.__name__ in parts or not parts:
            part()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="any of products, attention and rows")
    parser.add_argument("--once", action="store_true", help="run each kernel once, and time none")
    given = parser.parse_args()
    if unknown := set(given.parts) - {"products", "attention", "rows"}:
        parser.error(f"there is no part called {unknown.pop()}")
    if given.once:
        run_once()
        raise SystemExit
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(PTXJIT_CACHE="0", TRITON_CACHE_DIR=empty, CUDA_CACHE_DISABLE="1")
        os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1")  # Its workers would slow our compiles.
        import torch
        import triton_tiles
        from timing import median_times

        main(given.parts)
