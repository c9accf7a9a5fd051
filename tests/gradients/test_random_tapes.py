"""Random host programs on overlapping views, against the same in NumPy with complex steps.

Their few kernels compile once, so this tries far more of the tape than the generator can.
`TESTS_TAPES` sets how many programs there are.
"""

import os
import random

import numpy as np

import ptxjit

N = 4
_STEP = 1e-30


@ptxjit.jit("void(f8[:], f8[:], f8[:])")
def blend(a, b, out):
    i = ptxjit.grid(1)
    out[i] = 0.5 * out[i] + a[i] * b[i]


def window(rng, arrays):
    """Which array, and a slice of `N` of its elements."""
    at = rng.randrange(len(arrays))
    step = rng.choice([1, 1, -1, 2] if len(arrays[at]) > N else [1, -1])
    first = rng.randrange(len(arrays[at]) - (N - 1) * abs(step))
    return at, slice(first, first + (N - 1) * abs(step) + 1, abs(step)), step < 0


def run(seed, arrays, on_device):
    """Changes `arrays`, and gives a view that is the output."""
    rng, arrays = random.Random(seed), list(arrays)
    cells = [np.arange(len(each)) + 100 * at for at, each in enumerate(arrays)]

    def pick():
        at, part, is_reversed = window(rng, arrays)
        return [each[at][part][:: -1 if is_reversed else 1] for each in (arrays, cells)]

    choices = []
    for _ in range(rng.randint(3, 20)):
        if not choices or rng.random() < 0.4:  # Otherwise the very same views come again.
            choices.append((pick(), pick(), pick()))
        (a, of_a), (b, of_b), (out, of_out) = rng.choice(choices)
        kind = rng.choice(["launch"] * 5 + ["copy", "fill", "new", "total", "constant", "host"])
        has_race = any(set(of) & set(of_out) and (of != of_out).any() for of in (of_a, of_b))
        if kind in ("launch", "host") and not has_race:
            count = rng.choice([N, N, N - 1])
            b = np.full(N, 0.75) if kind == "host" else b
            if on_device:
                blend[1, count](a, b, out)
            else:
                out[:count] = (0.5 * out + a * b)[:count]
        elif kind == "copy":
            out[:] = a if on_device else a.copy()
        elif kind == "fill":
            out[1:3] = 0.25
        elif kind == "new":
            arrays[-1], cells[-1] = a.copy(), np.arange(N) + cells[-1].max() + 100
        elif kind == "total":
            out[rng.randrange(N)] = a @ b if rng.random() < 0.5 else a[1]
        elif kind == "constant":
            out[:] = ptxjit.stop_gradient(a) if on_device else a.real.copy()
    return out


def expected_gradients(seed, start, weights):
    """A step along the imaginary axis gives a derivative with no cancellation."""
    found = [np.zeros(len(each)) for each in start]
    for at, gradient in enumerate(found):
        for index in range(len(gradient)):
            arrays = [each.astype(complex) for each in start]
            arrays[at][index] += _STEP * 1j
            gradient[index] = run(seed, arrays, on_device=False).imag @ weights / _STEP
    return found


def test_random_tapes():
    for seed in range(int(os.environ.get("TESTS_TAPES", 8))):
        rng = np.random.default_rng(seed)
        start, weights = [rng.uniform(-1, 1, n) for n in (9, 8, N)], rng.normal(size=N)
        arrays = [ptxjit.to_device(each) for each in start]
        with ptxjit.Tape(checkpoint_every=seed % 4 or None) as tape:
            output = run(seed, arrays, on_device=True)
            copy = output.copy()
        for each in arrays:
            each.fill(np.nan)
        expected = expected_gradients(seed, start, weights)
        for at, part in [(seed % 3, slice(None)), (0, slice(2, 7, 2)), (1, slice(None))]:
            found = tape.gradient(
                output if seed % 3 else copy, arrays[at][part], weights
            ).copy_to_host()
            np.testing.assert_allclose(found, expected[at][part], 1e-9, 1e-12, err_msg=str(seed))
