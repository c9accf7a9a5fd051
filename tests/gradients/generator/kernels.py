"""Writes kernels of float64 that have no race, and whose values stay moderate.

Every kernel has the same parameters. Any thread may read `a` and `b`, which none writes. A thread
owns its element of `u` and `v` and its row of `m`. `total` only ever has atomic additions.
Each variable is assigned at the start, so any statement can be left out.
"""

from typing import NamedTuple

PARAMETERS = "a, b, u, v, m, total, order, counts, scale"
BINS = 5
_VARIABLES = "p", "q", "r"

PRELUDE = """\
import math
import operator

import numpy as np

import ptxjit


@ptxjit.jit(device=True)
def soften(x, y):
    if x > 0.4:
        return math.log(1 + x) * y
    return x * x - y


@ptxjit.jit(device=True)
def turn(x, y, angle):
    c, s = math.cos(angle), math.sin(angle)
    return c * x - s * y, s * x + c * y


@ptxjit.jit(device=True)
def iterate(x, y, count):
    for _ in range(count):
        x = math.sin(x) + 0.3 * y
        if x > 1.0:
            break
    return x


@ptxjit.jit(device=True)
def nudge(array, at, amount):
    array[at] = 0.5 * array[at] + math.sin(amount * array[at])


def mix(left, right):
    return left + right + 0.01 * left * right
"""

_UNARY = [
    "math.sin({})",
    "math.cos({})",
    "math.tanh({})",
    "math.atan({})",
    "math.erf({})",
    "math.asinh({})",
    "math.exp(-({}) ** 2)",
    "math.sqrt(1 + ({}) ** 2)",
    "math.log(2 + math.sin({}))",
    "math.log1p(abs({}))",
    "abs({})",
    "(-{})",
]
_BINARY = [
    *["({} + {})", "({} - {})", "({} * {})"] * 3,
    "({} / (1.5 + ({}) ** 2))",
    "min({}, {})",
    "max({}, {})",
    "math.hypot({}, 2 + math.sin({}))",
    "math.atan2({}, 2 + math.cos({}))",
    "((1.5 + math.sin({})) ** math.cos({}))",
    "soften({}, {})",
]


class Statement(NamedTuple):
    """Some lines, the last of which may be the head of `body`."""

    text: str
    body: tuple = ()


def lines_of(statements, indent=""):
    for text, body in statements:
        yield from (indent + line for line in text.splitlines())
        if text.endswith(":"):
            yield from lines_of(body or [Statement("pass")], indent + "    ")


class KernelWriter:
    def __init__(self, rng, block, is_guarded):
        """If it `is_guarded`, the grid has spare threads, which return at once."""
        self.rng, self.block, self.is_guarded = rng, block, is_guarded
        self.features = set()
        self._counters = []
        self._names = 0

    def opening(self):
        guard = "if i >= n:\n    return\n" if self.is_guarded else ""
        return (
            "i, t, n = ptxjit.grid(1), ptxjit.threadIdx.x, len(u)\n"
            f"{guard}p, q, r = a[i], {self.rng.choice(['u[i]', 'b[i]'])}, scale"
        )

    def statements(self):
        body = self._block(self.rng.randint(2, 4), depth=0, is_uniform=not self.is_guarded)
        return (*body, Statement(f"u[i] {self.rng.choice(['=', '+='])} math.sin(p) * q + 0.5 * r"))

    def _block(self, count, depth, is_uniform):
        """Where it `is_uniform`, every thread of the block comes here together."""
        kinds = [self._assign, self._store] * 3 + [self._atomic, self._call]
        kinds += [self._local_array, self._small_arrays]
        if depth < 2:
            kinds += [self._branch, self._loop] * 2
        if is_uniform:
            kinds += [self._shared, self._shuffle, self._collective] * 2
        return tuple(
            statement
            for _ in range(count)
            for statement in self.rng.choice(kinds)(depth, is_uniform)
        )

    def _pick(self, feature, *texts):
        """One of `texts`, with {x} and {y} for variables, {e} and {f} for expressions."""
        self.features.add(feature)
        x, y = self.rng.sample(_VARIABLES, 2)
        self._names += 1
        fields = {"x": x, "y": y, "e": self.expression(), "f": self.expression(1)}
        fields |= {"j": self._index(), "s": f"s{self._names}", "block": self.block}
        return [Statement(self.rng.choice(texts).format(**fields))]

    def _index(self):
        shifts = [f"(i + {counter}) % n" for counter in self._counters]
        edges = "(i + 1) % n", "i - 1", "max(i - 2, 0)", "min(i + 1, n - 1)", "n - 1 - i"
        return self.rng.choice(["i", "i", "order[i]", "i // 3", "2", *edges, *shifts, *shifts])

    def expression(self, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.25:
            gathers = f"a[{self._index()}]", f"b[{self._index()}]"
            own = "u[i]", "v[i]", f"m[i, {rng.choice(['0', '2', 'counts[i] % 3'])}]"
            return rng.choice([*_VARIABLES * 2, *gathers * 2, *own, "scale", "0.7"])
        if (roll := rng.random()) < 0.3:
            return rng.choice(_UNARY).format(self.expression(depth - 1))
        parts = self.expression(depth - 1), self.expression(depth - 1)
        if roll < 0.37:
            return f"({parts[0]} if {self._condition()} else {parts[1]})"
        return rng.choice(_BINARY).format(*parts)

    def _condition(self):
        on_floats = f"{self.rng.choice([*_VARIABLES, 'a[i]', 'u[i]'])} > 0.31"
        on_counters = [f"({counter} + i) % 3 == 0" for counter in self._counters]
        return self.rng.choice([on_floats, on_floats, "counts[i] > 1", "i % 4 < 3", *on_counters])

    def _assign(self, depth, is_uniform):
        return self._pick(
            "arithmetic",
            "{x} = math.sin({e})",
            "{x} += 0.3 * math.tanh({e})",
            "{x} *= math.cos({e})",
            "{x}, {y} = {y}, math.atan({e})",
        )

    def _store(self, depth, is_uniform):
        return self._pick(
            "in place",
            "u[i] = math.sin({e})",
            "v[i] += 0.3 * math.tanh({e})",
            "v[i] *= math.cos({e})",
            "u[i], v[i] = v[i], math.sin(u[i] * {f})",
            "m[i, counts[i] % 3] = math.sin({e})",
            "m[i] *= math.cos({f})",
        )

    def _atomic(self, depth, is_uniform):
        return self._pick(
            "atomics",
            f"ptxjit.atomic.add(total, order[i] % {BINS}, 0.1 * {{e}})",
            "ptxjit.atomic.add(total, 0, 0.1 * {e})",
            f"ptxjit.atomic.sub(total, i % {BINS}, 0.1 * {{e}})",
        )

    def _call(self, depth, is_uniform):
        return self._pick(
            "device functions",
            "{x}, {y} = turn({x}, {y}, {f})",
            "{x} = iterate({x}, math.sin({f}), counts[i])",
            "nudge(v, i, {f})",
            "nudge(m[i], counts[i] % 3, {f})",
        )

    def _local_array(self, depth, is_uniform):
        start = "{s} = ptxjit.local.array(4, np.float64)\n"
        return self._pick(
            "local arrays",
            start + "{s}[:] = {x}\n{s}[counts[i] % 4] = {e}\n{s}[order[i] % 4] *= {y}\n"
            "{x} = math.sin({s}[i % 4] * {s}[1])",
            start + "{s}[0] = {f}\nfor {s}k in range(1, 4):\n"
            "    {s}[{s}k] = math.sin({s}[{s}k - 1] * {y})\n{x} = math.sin({s}[counts[i] % 4])",
        )

    def _small_arrays(self, depth, is_uniform):
        vector = "{s} = np.array([{x}, {y}, math.sin({f})])\n"
        matrix = "{s} = np.array([[3 + math.sin({x}), math.sin({y})], [math.cos({f}), 4.0]])\n"
        return self._pick(
            "small arrays",
            vector + "{x} = math.sin(np.dot({s}, m[i]))",
            vector + "m[i] = np.sin(np.cross({s}, m[i]))",
            vector + "{x} = math.sin(np.linalg.norm({s} + 2.5))",
            vector + "{x} = math.sin(np.sum({s} * {s}[::-1]) + {s}.max())",
            matrix + "{x} = math.sin(np.linalg.det({s}))",
            matrix + "{x}, {y} = np.linalg.solve({s}, np.array([{y}, 1.0]))",
            matrix + "{x} = math.sin((np.linalg.inv({s}) @ {s}.T)[0, 1])",
        )

    def _branch(self, depth, is_uniform):
        self.features.add("branches")
        stays_uniform = is_uniform and self.rng.random() < 0.3
        condition = "ptxjit.blockIdx.x % 2 == 0" if stays_uniform else self._condition()
        arms = [f"if {condition}:", "else:"][: self.rng.randint(1, 2)]
        if len(arms) == 1 and self.is_guarded and self.rng.random() < 0.2:
            return [Statement(arms[0], (*self._store(depth, False), Statement("return")))]
        return [
            Statement(arm, self._block(self.rng.randint(1, 2), depth + 1, stays_uniform))
            for arm in arms
        ]

    def _loop(self, depth, is_uniform):
        self.features.add("loops")
        rng, k = self.rng, f"k{depth}"
        stays_uniform = is_uniform and rng.random() < 0.4
        length = "counts[ptxjit.blockIdx.x]" if stays_uniform else "counts[i]"
        head = rng.choice(
            [
                f"for {k} in range({length}):",
                f"for {k} in range({length} + 2, 0, -2):",
                f"for {k} in range(2):",
                f"{k} = 0\nwhile ({k} := {k} + 1) <= {length}:",
            ]
        )
        self._counters.append(k)
        body = list(self._block(rng.randint(1, 2), depth + 1, stays_uniform))
        if not stays_uniform and rng.random() < 0.6:
            self.features.add("break")
            leave = Statement(f"if {self._condition()}:\n    {rng.choice(['break', 'continue'])}")
            body.insert(rng.choice([0, len(body)]), leave)
        self._counters.pop()
        return [Statement(head, tuple(body))]

    def _shared(self, depth, is_uniform):
        start = "{s} = ptxjit.shared.array({block}, np.float64)\n{s}[t] = {e}\n"
        start += "ptxjit.syncthreads()\n"
        middles = [
            "{x} = math.sin({s}[(t + 1) % {block}] * {s}[{block} - 1 - t])",
            "{x} = math.sin({s}[order[i] % {block}] + {s}[0])",
            "{x} = math.sin({s}[t - 1])\nptxjit.syncthreads()\n{s}[t] *= {x}\n"
            "ptxjit.syncthreads()\n{y} = math.sin({s}[t ^ 3])",
            "ptxjit.atomic.add({s}, t % 3, 0.1 * {y})\nptxjit.syncthreads()\n"
            "{x} = math.sin({s}[t % 4])",
            "{s}h = ptxjit.blockDim.x // 2\nwhile {s}h:\n    if t < {s}h:\n"
            "        {s}[t] += {s}[t + {s}h]\n    ptxjit.syncthreads()\n    {s}h //= 2\n"
            "{x} = math.sin(0.1 * {s}[0])",
        ]
        texts = (f"{start}{middle}\nptxjit.syncthreads()" for middle in middles)
        return self._pick("shared arrays", *texts)

    def _shuffle(self, depth, is_uniform):
        return self._pick(
            "shuffles",
            "{x} = math.sin(ptxjit.shfl_xor_sync(0xFFFFFFFF, {e}, 5))",
            "{x} = math.sin(ptxjit.shfl_down_sync(0xFFFFFFFF, {e}, 3))",
            "{x} = math.sin(ptxjit.shfl_up_sync(0xFFFFFFFF, {e}, 2))",
            "{x} = math.sin(ptxjit.shfl_sync(0xFFFFFFFF, {e}, order[i] % 32))",
            "for {s} in (16, 8, 4, 2, 1):\n"
            "    {x} += 0.3 * ptxjit.shfl_down_sync(0xFFFFFFFF, {x}, {s})",
        )

    def _collective(self, depth, is_uniform):
        return self._pick(
            "reductions",
            "{x} = math.sin(0.1 * ptxjit.block.reduce({e}, operator.add))",
            "{x} = math.sin(ptxjit.block.reduce({e}, max))",
            "{x} = math.sin(0.1 * ptxjit.warp.reduce(math.sin({e}), mix))",
            "{x} = math.sin(0.1 * ptxjit.block.scan({e}, operator.add))",
        )
