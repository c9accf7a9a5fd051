"""How compile time grows with a kernel's length: 5,000 generated statements against 500.

It measures CPU time from the Python function to PTX, the best of three, and needs no GPU.
"""

import argparse
import gc
import random
import time

import ptxjit

SIZES = 500, 5000


def arithmetic(draw, k):
    """What a computer-algebra system writes: each temporary from a few earlier ones."""
    a, b, c = (f"t{draw.randrange(max(k - 20, 0), k)}" for _ in range(3))
    return [f"t{k} = {a} * {b} + t{k - 1} * {draw.random():.3f} - {c}"]


def memory(draw, k):
    return [f"t{k} = t{k - 1} + x[i + {draw.randrange(64)}]", f"out[i, {k}] = t{k}"]


def branches(draw, k):
    return [
        f"t{k} = t{k - 1} * {draw.random():.3f}",
        f"if t{k} > x[i + {draw.randrange(64)}]:",
        f"    t{k} -= t{draw.randrange(max(k - 20, 0), k)}",
        f"    out[i, {k}] = t{k}",
    ]


def loops(draw, k):
    return [f"t{k} = t{k - 1}", f"for j in range(n + {k % 7}):", f"    t{k} += x[j] * t{k - 1}"]


def calls(draw, k):
    return [f"t{k} = blend(t{k - 1}, x[i + {draw.randrange(64)}])"]


def mixed(draw, k):
    return draw.choices([arithmetic, memory, branches, loops, calls], [10, 4, 2, 1, 3])[0](draw, k)


def blend(a, b):
    return a * 0.5 + b if a > b else b - a


def generate(style, statements):
    draw, lines, k = random.Random(0), ["i = ptxjit.grid(1)", "t0 = x[i]"], 0
    while len(lines) < statements - 1:
        k += 1
        lines += style(draw, k)
    scope = {"ptxjit": ptxjit, "blend": blend}
    exec("\n    ".join(["def kernel(x, out, n):", *lines, f"out[i, 0] = t{k}"]), scope)
    return scope["kernel"]


def seconds(style, statements):
    kernel = ptxjit.jit(generate(style, statements), cache=False)
    gc.collect()  # Or this compile would pay for the last one's garbage.
    start = time.process_time()
    kernel.inspect_ptx(ptxjit.float32[::1], ptxjit.float32[:, ::1], ptxjit.int64, cc=(9, 0))
    return time.process_time() - start


def main():
    styles = {each.__name__: each for each in (mixed, arithmetic, memory, branches, loops, calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("styles", nargs="*", default=["mixed"], help=", ".join(styles))
    chosen = parser.parse_args().styles
    seconds(mixed, 20)  # The first compile also loads LLVM.
    print(f"{'kernel':12}{SIZES[0]:>8}{SIZES[1]:>10}   ratio")
    for name in chosen:
        rounds = [[seconds(styles[name], size) for size in SIZES] for _ in range(3)]
        short, long = map(min, zip(*rounds, strict=True))
        print(f"{name:12}{short:6.2f} s{long:8.2f} s{long / short:8.1f}", flush=True)


if __name__ == "__main__":
    main()
