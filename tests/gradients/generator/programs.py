"""Writes whole programs: a kernel or two, and a host function that launches them a few times."""

import random
from typing import NamedTuple

import numpy as np

from gradients.generator import nests, time_loops
from gradients.generator.kernels import BINS, PARAMETERS, PRELUDE, KernelWriter, Statement, lines_of
from gradients.generator.stencils import stencil

_VECTORS = "w", "x", "y", "z"
ARRAYS = *_VECTORS, "m", "total"

# Between launches. Each of `a`, `b` and `c` is another of the vectors.
_HOST_STEPS = [
    "{a}.copy_to_device({b})",
    "{a}[2:9] = {b}[:7]",
    "{a}[1:] = {a}[:-1]",
    "{a}[::2].fill(0.25)",
    "{a} += 0.5 * {b} * {c}",
    "{a}[:] = {b}[::-1] * total[1]",
    "{a}[:] = m.sum(axis=1) * 0.3",
    "m *= 0.9 + 0.1 * {a}[:, None]",
    "{a}[:] = {b}[order]",
    "scale = 0.5 + np.tanh(({a} @ {b}) / len({a}))",
    "scale = 0.3 * {a}.max()",
    "counts[:] = counts[::-1]",
]


class Program(NamedTuple):
    seed: int
    length: int
    packing: str  # The arrays are "apart", or are the "rows" or the "columns" of one.
    checkpoint_every: int | None
    sources: tuple
    output: str
    kernels: tuple  # Of statements, as `host` is.
    host: tuple
    features: frozenset

    @property
    def source(self):
        head = f"def run({', '.join(ARRAYS)}, order, counts):\n    scale = np.float64(0.6)"
        lines = [*lines_of(self.kernels), head, *lines_of(self.host, "    ")]
        return "\n".join([PRELUDE, *lines, ""])

    def inputs(self):
        """The arrays of floats by their names, and those of integers."""
        rng, n = np.random.default_rng(self.seed), self.length
        shapes = {**dict.fromkeys(_VECTORS, n), "m": (n, 3), "total": BINS}
        if self.packing != "apart":
            shapes = {"whole": (8, n) if self.packing == "rows" else (n, 8)}
        floats = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
        return floats, (rng.integers(0, n, n), rng.integers(0, 5, n))

    def views(self, arrays):
        """The float arguments of `run`, from arrays like those of `inputs`."""
        if self.packing == "apart":
            return [arrays[name] for name in ARRAYS]
        if self.packing == "columns":
            whole = arrays["whole"]
            return [*(whole[:, at] for at in range(4)), whole[:, 4:7], whole[:BINS, 7]]
        whole = arrays["whole"]
        return [*(whole[at] for at in range(4)), whole[4:7].reshape(-1, 3), whole[7, :BINS]]


def generate(seed):
    family = {2: _of_nests, 3: _of_time_loops, 5: _of_stencils}.get(seed % 7, _of_any_kernels)
    return family(seed, random.Random(seed))


def _of_nests(seed, rng):
    body, launch = nests.nest(rng)
    kernel = Statement(f"@ptxjit.jit\ndef first({nests.PARAMETERS}):", body)
    packing, sources, output = "apart", ("w", "x", "y", "z")[rng.choice([0, 0, 1]) :], "y"
    if rng.random() < 0.3:
        packing, sources, output = "rows", ("whole",), "whole"
    return Program(
        seed, 216, packing, None, sources, output, (kernel,), (launch,), frozenset(["nests"])
    )


def _of_time_loops(seed, rng):
    axes, side = rng.choice([["x"], ["y", "x"]]), rng.choice([7, 8, 12])
    names = ["first", "second"][: rng.choice([1, 1, 2])]
    kernels = tuple(
        Statement(
            f"@ptxjit.jit\ndef {name}({time_loops.PARAMETERS}):", time_loops.time_step(rng, axes)
        )
        for name in names
    )
    host, packing = time_loops.time_loop(rng, names, axes, side), "apart"
    sources, output = tuple(rng.sample(_VECTORS, rng.randint(2, 4))), "y"
    if rng.random() < 0.3:
        packing, sources, output = rng.choice(["rows", "columns"]), ("whole",), "whole"
    settings = side ** len(axes), packing, rng.choice([None] * 7 + [2]), sources, output
    return Program(seed, *settings, kernels, host, frozenset(["time loops"]))


def _of_stencils(seed, rng):
    """The grid may cover less than the arrays, or more."""
    shape = rng.randint(5, 12), rng.randint(5, 20)
    grid, block = (rng.randint(1, 3), rng.randint(1, 4)), rng.choice([(8, 4), (4, 4), (16, 2)])
    kernel = Statement(f"@ptxjit.jit\ndef first({PARAMETERS}):", stencil(rng))
    host = []
    for _ in range(rng.randint(1, 3)):
        a, b, u, v = (f"{name}.reshape{shape}" for name in rng.sample(_VECTORS, 4))
        arguments = f"{a}, {b}, {u}, {v}, m, total, order, counts, scale"
        host.append(Statement(f"first[{grid}, {block}]({arguments})"))
    packing, features = rng.choice(["rows", "rows", "columns"]), frozenset(["stencils"])
    settings = shape[0] * shape[1], packing, None, ("whole",), "whole"
    return Program(seed, *settings, (kernel,), tuple(host), features)


def _of_any_kernels(seed, rng):
    block, blocks, is_guarded = rng.choice([32, 64]), rng.randint(1, 3), rng.random() < 0.4
    length = block * blocks - (rng.randint(1, 9) if is_guarded else 0)
    writer = KernelWriter(rng, block, is_guarded)
    names = ["first", "second"][: 1 if rng.random() < 0.85 else 2]
    kernels = tuple(
        Statement(
            f"@ptxjit.jit\ndef {name}({PARAMETERS}):",
            (Statement(writer.opening()), *writer.statements()),
        )
        for name in names
    )
    packing = rng.choice(["apart", "rows", "rows", "columns"])
    host, launches = [], rng.randint(1, 2) if packing == "apart" else rng.randint(2, 4)
    shares_inputs = rng.random() < 0.15
    for at in range(max(launches, len(names))):
        a, b, u, v = rng.sample(_VECTORS, 4)
        if rng.random() < 0.4:
            host.append(Statement(rng.choice(_HOST_STEPS).format(a=a, b=b, c=u)))
        arguments = f"{a}, {a if shares_inputs else b}, {u}, {v}, m, total, order, counts, scale"
        host.append(Statement(f"{names[at % len(names)]}[{blocks}, {block}]({arguments})"))
    sources, output = ("whole",), "whole"
    if packing == "apart":
        sources, output = tuple({a: 0, **dict.fromkeys(rng.sample(ARRAYS, 2))}), u
    every = rng.choice([1, 2]) if rng.random() < 0.1 else None
    features = frozenset(writer.features)
    return Program(seed, length, packing, every, sources, output, kernels, tuple(host), features)


def smaller(program):
    """Each program that lacks one of this one's statements."""
    for at, (head, (opening, *body)) in enumerate(program.kernels):
        for fewer in _without_one(tuple(body)):
            kernel = Statement(head, (opening, *fewer))
            yield program._replace(
                kernels=(*program.kernels[:at], kernel, *program.kernels[at + 1 :])
            )
    yield from (program._replace(host=fewer) for fewer in _without_one(program.host) if fewer)


def _without_one(statements):
    for at, (text, body) in enumerate(statements):
        before, after = statements[:at], statements[at + 1 :]
        has_else = bool(after) and after[0].text == "else:"
        yield (*before, *after[has_else:])
        yield from ((*before, Statement(text, fewer), *after) for fewer in _without_one(body))
