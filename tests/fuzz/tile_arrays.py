"""Random arguments for tile programs: views of every order, step and alignment."""

import math
from typing import NamedTuple

import numpy as np

from fuzz.tile_model import DTYPES, is_float

LARGEST_INPUT = 3


class Argument(NamedTuple):
    """A view of a flat buffer. All of the buffer is compared, so a stray store shows."""

    name: str
    dtype: str
    size: int
    view: str  # What follows the buffer's name in Python.
    tolerance: float = 0

    def buffer(self, rng):
        dtype = DTYPES[self.dtype]
        least = -LARGEST_INPUT if is_float(dtype) or dtype.kind == "i" else 0
        return rng.integers(least, LARGEST_INPUT + 1, self.size).astype(dtype)

    def of(self, buffer):
        return eval(f"buffer{self.view}", {"buffer": buffer})

    def __repr__(self):
        return f"{self.name} = {self.dtype}[{self.size}]{self.view}"


def random_argument(random, name, dtype, shape, is_tidy):
    """An argument, and the text by which the kernel gets an array of `shape` from it.

    One that `is_tidy` has a contiguous axis and rows that start at multiples of 16 bytes.
    """
    unit = max(16 // DTYPES[dtype].itemsize, 1)
    is_turned = len(shape) == 2 and random.random() < 0.4
    stored = shape[::-1] if is_turned else shape
    steps = [1 if is_tidy else random.choice([1, 1, 1, 1, 2, -1]) for _ in stored]
    whole = [extent * abs(step) for extent, step in zip(stored, steps, strict=True)]
    parts = [f":{n}:{s}" if s > 0 else f"{n - 1}::-1" for n, s in zip(whole, steps, strict=True)]
    whole[-1] += -whole[-1] % unit if is_tidy else random.choice([0, 0, 1, -whole[-1] % unit])
    leading = [random.randint(2, 3) for _ in range(random.choice([0, 0, 0, 1, 2]))]
    start = random.choice([0, unit] if is_tidy else [0, 0, 1, 2, 3, unit])
    size = math.prod([*leading, *whole])
    view = f"[{start}:{start + size}].reshape({(*leading, *whole)})[..., {', '.join(parts)}]"
    text = name
    if leading:
        text += f"[{', '.join(str(random.randrange(extent)) for extent in leading)}]"
    if is_turned and (leading or random.random() < 0.3):
        text += ".T"
    elif is_turned:
        view += ".T"
    return Argument(name, dtype, start + size + unit, view), text


def difference(argument, expected, found):
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    wrong = ~np.isclose(found, expected, argument.tolerance, argument.tolerance, equal_nan=True)
    if not wrong.any():
        return None
    inside = np.argwhere(argument.of(wrong))
    if not len(inside):
        return f"`{argument.name}` was written outside its view, at {np.flatnonzero(wrong)[:8]}"
    at = tuple(inside[0].tolist())
    return (
        f"{argument.name}{list(at)} is {argument.of(found)[at]}, but should be "
        f"{argument.of(expected)[at]}; {len(inside)} differ, the last at {inside[-1].tolist()}"
    )
