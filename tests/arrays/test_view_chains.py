"""Random chains of views, and random assignments between them, against NumPy.

`PTXJIT_TEST_SEEDS=200` makes a longer run.
"""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxjit as cuda

SEEDS = range(int(os.environ.get("PTXJIT_TEST_SEEDS", 4)))
SHAPE = 4, 5, 6
HUGE = [2**63 - 1, -(2**63), 2**40]


class Writer:
    """Writes expressions in which each integer is a literal or is read from `p` at run time."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.p = [0]

    def integer(self, value):
        if self.random.random() < 0.5:
            return str(value)
        self.p.append(value)
        return f"p[{len(self.p) - 1}]"

    def slice(self, extent):
        def bound():
            if self.random.random() < 0.5:
                return ""
            near = self.random.randint(-extent - 1, extent + 1)
            return self.integer(self.random.choice([near] * 20 + HUGE))

        step = self.random.choice([1, -1, -1, 2, -2, 3] * 4 + HUGE)
        return f"{bound()}:{bound()}:{self.integer(step) if self.random.random() < 0.5 else ''}"

    def index(self, array):
        def one(extent):
            if extent and self.random.random() < 0.25:
                return self.integer(self.random.randrange(-extent, extent))
            return self.slice(extent) if self.random.random() < 0.6 else ":"

        items = [one(extent) for extent in array.shape]
        start = self.random.randint(0, len(items))
        items[start : self.random.randint(start, len(items))] = ["..."]
        if array.ndim < 4 and self.random.random() < 0.2:
            items.insert(self.random.randint(0, len(items)), "None")
        return f"[{', '.join(items)}]"

    def step(self, array):
        steps = [self.index(array)] * 5 + [".T"]
        steps.append(f".transpose({tuple(self.random.sample(range(array.ndim), array.ndim))})")
        if array.flags.c_contiguous and array.size:
            part = self.random.choice([n for n in (1, 2, 3, 5) if array.size % n == 0])
            steps += [".ravel()", f".reshape({self.integer(-1)}, {self.integer(part)})"]
        if array.ndim and array.itemsize == 4 and array.strides[-1] == 4:
            steps.append(".view(np.int16)")
        return self.random.choice(steps)

    def evaluate(self, text, a):
        return eval(text, {"np": np, "a": a, "p": self.p})

    def chain(self, a):
        text = "a"
        for _ in range(self.random.randint(1, 4)):
            text += self.step(self.evaluate(text, a))
        return text


def compiled(*lines):
    namespace = {"np": np, "cuda": cuda, "record": record}
    exec("def kernel(a, p, out):\n    " + "\n    ".join(lines), namespace)
    return cuda.jit(namespace["kernel"])


def record(view, out):
    out[0] = view.ndim
    out[1 : 1 + view.ndim] = view.shape
    at = 1 + view.ndim
    for value in view.flat:
        out[at] = value
        at += 1


def source_array(seed):
    return np.arange(120, dtype=np.int32).reshape(SHAPE).copy("CF"[seed % 2])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_of_views_selects_what_numpy_selects(seed):
    writer, a = Writer(seed), source_array(seed)
    chains = [writer.chain(a) for _ in range(8)]
    out = np.zeros((len(chains), 256), np.int64)
    kernel = compiled(*(f"record({text}, out[{row}])" for row, text in enumerate(chains)))
    kernel[1, 1](a, np.array(writer.p), out)
    for text, found in zip(chains, out.tolist(), strict=True):
        view = writer.evaluate(text, a)
        expected = [view.ndim, *view.shape, *view.flat]
        assert found == expected + [0] * (256 - len(expected)), (text, writer.p)


@cuda.jit
def between_windows(a, p, add):
    target = a[p[0] :: p[1], p[2] :: p[3], p[4] :: p[5]][: p[12], : p[13], : p[14]]
    source = a[p[6] :: p[7], p[8] :: p[9], p[10] :: p[11]][: p[15], : p[16], : p[17]]
    if add:
        target += source
    else:
        target[...] = source


@pytest.mark.parametrize("seed", SEEDS)
def test_overlapping_assignment_gives_numpys_answer_or_is_refused(seed):
    generator = random.Random(seed)
    for _ in range(150):
        steps = [generator.choice([1, 1, -1, 2, -2]) for _ in SHAPE]
        is_shift = generator.random() < 0.6
        other_steps = steps if is_shift else [generator.choice([1, -1, 2]) for _ in SHAPE]
        windows = [
            [slice(generator.randrange(n), None, step) for n, step in zip(SHAPE, each, strict=True)]
            for each in (steps, other_steps)
        ]
        expected, a = source_array(seed), source_array(seed)
        target, source = (expected[tuple(window)] for window in windows)
        shape = np.minimum(target.shape, source.shape).tolist()
        source_shape = [n if is_shift or generator.random() < 0.7 else 1 for n in shape]
        target, source = target[tuple(map(slice, shape))], source[tuple(map(slice, source_shape))]
        p = [n for window in windows for each in window for n in (each.start, each.step)]
        add = generator.random() < 0.5
        try:
            between_windows[1, 1](a, np.array(p + shape + source_shape), add)
        except ValueError as error:
            assert "share memory" in str(error)
            assert not is_shift and np.may_share_memory(target, source)
        else:
            target[...] = source + add * target
            assert_array_equal(a, expected)
