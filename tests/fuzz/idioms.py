"""Short expressions of the constants that compilers have special rules for, on hostile values.

They hunt for faults of LLVM and of NVIDIA's assembler. So the reference is the same kernel on the
CPU with nothing optimised, in a child process. One kernel holds many expressions.
"""

import functools
import itertools
import math
import multiprocessing
import os
import random

import ml_dtypes
import numpy as np

import ptxjit
from ptxjit.lowering.common import llvm

COUNT = 100
_PATIENCE = 60  # Seconds.
_FLOATS = np.float32, np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16
_INTEGERS = np.int32, np.int32, np.int32, np.uint32, np.int64, np.uint64
_NARROW = np.int16, np.uint16, np.int8, np.uint8
_TYPES = *_FLOATS, *_INTEGERS, *_NARROW
_FLOAT_CONSTANTS = "0.0 0.0 0.0 -0.0 1.0 1.0 1.0 -1.0 2.0 0.5 255.0 math.inf -math.inf".split()
_INTEGER_CONSTANTS = 0, 0, 1, 1, -1, -1, 2, 3, 8, 16, 24, 31, 32, 63, 127, -128, 255, 0xFF00, 0xFFFF


def _within(dtype, numbers):
    limits = np.iinfo(dtype)
    return [n for n in (*numbers, limits.min, limits.max) if limits.min <= n <= limits.max]


def _values(dtype):
    if dtype not in _FLOATS:
        top = int(np.iinfo(dtype).max)
        wanted = 0, 1, -1, 2, -7, 8, 31, 32, 64, 128, 255, 2**15, top // 3, top // 2 + 1, -top
        return np.array(sorted(set(_within(dtype, wanted))), dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = 0, limits.smallest_subnormal, 0.3, 1, 2.5, 255.5, limits.max, np.inf
    return np.array([*map(float, sizes), *(-float(each) for each in sizes), np.nan]).astype(dtype)


class Idioms:
    """`x`, `y` and `z` differ between threads, and `s` is an argument."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.pick(*_TYPES)
        self.is_float = self.dtype in _FLOATS
        self.stored = self.pick(self.dtype, np.float64 if self.is_float else np.int64)
        self._names = (f"v{number}" for number in itertools.count())
        self.expressions = [self._whole() for _ in range(COUNT)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def _whole(self):
        self._main = self.pick("x", "x", "x", "s")
        text = self._expression(self.pick(2, 2, 2, 3, 3, 3, 4))
        return self.pick(text, text, f"{self.pick(*_TYPES).__name__}({text})")

    def _constant(self):
        choices = _FLOAT_CONSTANTS if self.is_float else _within(self.dtype, _INTEGER_CONSTANTS)
        return f"K({self.pick(*choices)})"

    def _expression(self, depth):
        if not depth:
            return self.pick(self._main, self._main, self._main, "y")
        inner = self._expression(depth - 1)
        leaves = self._main, "y", "z", self._constant(), self._constant(), self._constant()
        other = self._expression(depth - 1) if self.random.random() < 0.2 else self.pick(*leaves)
        forms = [self._arithmetic] * 3 + [self._extreme, self._choice, self._unary] * 2
        return self.pick(*forms, self._through_a_type, self._in_another_type, self._of_a_test)(
            inner, other
        )

    def _arithmetic(self, *operands):
        own = ("*", "/") if self.is_float else ("&", "|", "^", "<<", ">>", ">>", "//", "%")
        left, right = self.random.sample(operands, 2)
        return f"K({left} {self.pick('+', '-', '*', *own)} {right})"

    def _extreme(self, *operands):
        names = ["min", "max"] * 2 + (["np.minimum", "np.maximum"] if self.is_float else [])
        return f"{self.pick(*names)}({', '.join(self.random.sample(operands, 2))})"

    def _choice(self, inner, limit):
        name = next(self._names)
        first = self.pick(name, name, self._constant())
        second = self.pick(limit, limit, self._constant(), f"K(-{name})", "z")
        then, otherwise = self.random.sample([first, second], 2)
        test = f"({name} := {inner}) {self.pick('<', '<=', '>', '>=', '==', '!=')} {limit}"
        test = self.pick(test, test, test, f"not {test}", f"({test}) & (z > y)")
        return f"({then} if {test} else {otherwise})"

    def _unary(self, inner, _):
        of_floats = "np.floor", "np.ceil", "np.trunc", "np.rint", "np.sqrt", "np.sign"
        own = of_floats if self.is_float else ("~", "ptxjit.popc", "ptxjit.clz")
        return f"K({self.pick('-', '-', 'abs', 'abs', *own)}({inner}))"

    def _through_a_type(self, inner, _):
        return f"K({self.pick(*_TYPES, np.bool_).__name__}({inner}))"

    def _in_another_type(self, *operands):
        """Such as a saturating sum, the high half of a product, or a distance."""
        name = self.pick(*(_FLOATS if self.is_float else _INTEGERS + _NARROW)).__name__
        text = f" {self.pick('+', '-', '*')} ".join(f"{name}({each})" for each in operands)
        forms = ["{}", "abs({})", "min({}, 127)", "max(min({}, 127), 0)", "min(max({}, 0), 1)"]
        forms += [] if self.is_float else ["({}) >> 1", "({}) >> 16", "({}) >> 32"]
        return f"K({self.pick(*forms).format(text)})"

    def _of_a_test(self, inner, other):
        forms = ["K({0} < {1}) * {1}", "K({0} > {1}) - K({0} < {1})", "-K({0} == {1})"]
        if self.is_float:
            forms += ["math.copysign({1}, K({0} >= {1}) - 0.5)", "{1} if math.isinf({0}) else y"]
        return f"K({self.pick(*forms).format(inner, other)})"

    def operands(self):
        """`x`, `y` and `z` for each thread, and the values of `s`."""
        values = _values(self.dtype)
        x, y = (each.ravel() for each in np.meshgrid(values, values))
        return np.array([x, y, np.random.default_rng(0).permutation(x)]), values

    def results(self, **options):
        """By the value of `s`, the expression and the thread."""
        lines = ["def kernel(out, operands, s):", "    i = ptxjit.grid(1)"]
        for at, text in enumerate(self.expressions):
            # Loading them anew keeps each expression apart from the others.
            lines += ("    x, y, z = operands[0, i], operands[1, i], operands[2, i]",)
            lines += (f"    out[{at}, i] = {text}",)
        scope = {each.__name__: each for each in (*_TYPES, np.bool_)}
        scope |= {"K": self.dtype, "np": np, "math": math, "ptxjit": ptxjit}
        exec("\n".join(lines), scope)
        options = {"boundscheck": False, "cache": False, "specialize": False} | options
        kernel = ptxjit.jit(scope["kernel"], **options)
        operands, scalars = self.operands()
        out = np.zeros((len(scalars), COUNT, operands.shape[1]), self.stored)
        for part, s in zip(out, scalars, strict=True):
            kernel[1, operands.shape[1]](part, operands, s)
        return out


def _optimise_nothing():
    os.environ["PTXJIT_BACKEND"] = "cpu"
    binding = llvm.binding()
    tuning, machine = binding.create_pipeline_tuning_options, binding.Target.create_target_machine
    binding.create_pipeline_tuning_options = lambda speed_level: tuning(speed_level=0)
    binding.Target.create_target_machine = lambda self, **given: machine(self, **given | {"opt": 0})


def _reference(seed):
    return Idioms(seed).results(opt=False)


@functools.cache
def _child():
    return multiprocessing.get_context("spawn").Pool(1, _optimise_nothing)


def mismatch(seed, **options):
    """A report of the expressions whose results differ, or None."""
    awaited, idioms = _child().apply_async(_reference, [seed]), Idioms(seed)
    actual, expected = idioms.results(**options), awaited.get(_PATIENCE)
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & (
            (actual == actual) | (expected == expected)
        )
    operands, scalars = idioms.operands()
    lines = []
    for at in np.flatnonzero(wrong.any(axis=(0, 2))):
        launch, thread = np.argwhere(wrong[:, at])[0]
        lines.append(
            f"seed {seed}, K = {idioms.dtype.__name__}: {idioms.expressions[at]}\n"
            f"    x, y, z = {operands[:, thread]}, s = {scalars[launch]}: "
            f"{actual[launch, at, thread]} should be {expected[launch, at, thread]}"
        )
    return "\n".join(lines) or None
