"""Compares a program's gradients with central differences along random directions."""

import linecache
import traceback
from contextlib import nullcontext

import numpy as np

import ptxjit
from gradients.generator.programs import generate, smaller
from gradients.tapes import as_if_large

_DIRECTIONS = 6  # To try, since a step may cross a branch.
_STEP = 1e-6
_TOLERANCE = 1e-6


class Mismatch(AssertionError):
    pass


class Runner:
    def __init__(self, program):
        self.program, source = program, program.source
        name = f"<generated {program.seed}>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), scope := {"__name__": "generated"})
        self._run = scope["run"]
        self.floats, self._integers = program.inputs()

    def uploaded(self, floats):
        arrays = {name: ptxjit.to_device(each) for name, each in floats.items()}
        return arrays, [*self.program.views(arrays), *map(ptxjit.to_device, self._integers)]

    def forward(self, floats):
        arrays, arguments = self.uploaded(floats)
        self._run(*arguments)
        return {name: each.copy_to_host() for name, each in arrays.items()}

    def gradients(self, weights):
        """Also checks that the arrays are left as they would be with no tape."""
        program, (arrays, arguments) = self.program, self.uploaded(self.floats)
        with ptxjit.Tape(program.checkpoint_every) as tape:
            self._run(*arguments)
        sources = [arrays[name] for name in program.sources]
        first, again = (tape.gradient(arrays[program.output], sources, weights) for _ in range(2))
        for one, other in zip(first, again, strict=True):
            np.testing.assert_allclose(one.copy_to_host(), other.copy_to_host(), 1e-9, 1e-9)
        for name, expected in self.forward(self.floats).items():
            np.testing.assert_allclose(arrays[name].copy_to_host(), expected, 1e-9, 1e-9)
        return {
            name: each.copy_to_host() for name, each in zip(program.sources, first, strict=True)
        }

    def slope(self, name, direction, step, weights):
        ahead, behind = (
            self.forward({**self.floats, name: self.floats[name] + by * direction})
            for by in (step, -step)
        )
        output = self.program.output
        return np.sum((ahead[output] - behind[output]) * weights) / (2 * step)


def check(program):
    """Whether every gradient was confirmed. False if differences could not tell for one."""
    runner, rng = Runner(program), np.random.default_rng(program.seed)
    weights = rng.normal(size=runner.floats[program.output].shape)
    with as_if_large() if "time loops" in program.features or program.seed % 2 else nullcontext():
        gradients = runner.gradients(weights)
    return all(_confirm(runner, *each, weights, rng) for each in gradients.items())


def _confirm(runner, name, gradient, weights, rng):
    for _ in range(_DIRECTIONS):
        direction = rng.normal(size=gradient.shape)
        found = np.sum(gradient * direction)
        coarse = runner.slope(name, direction, _STEP, weights)
        allowed = _TOLERANCE * (1 + abs(coarse) + np.nan_to_num(np.linalg.norm(gradient), posinf=0))
        if abs(found - coarse) <= allowed:
            return True
        # Where the function is smooth, a shorter step gives the same, and the gradient is at fault.
        fine = runner.slope(name, direction, _STEP / 8, weights)
        if abs(found - fine) <= allowed:
            return True
        if abs(fine - coarse) <= allowed / 4:
            raise Mismatch(f"along a direction of `{name}`, {found} should be {fine}")
    return False


def failure_of(program):
    try:
        check(program)
    except Exception as error:
        return error
    return None


def minimised(program, error):
    """A program from which no statement can be taken without losing an error of that class."""
    for candidate in smaller(program):
        if type(found := failure_of(candidate)) is type(error):
            return minimised(candidate, found)
    return program, error


def attempt(seed, minimises=False):
    """The program's features, with "undecided" if it was so, and a report if it failed."""
    program = generate(seed)
    try:
        return program.features if check(program) else program.features | {"undecided"}, ""
    except Exception as raised:
        program, error = minimised(program, raised) if minimises else (program, raised)
    text = program.source[program.source.index("@ptxjit.jit\ndef first") :]
    trace = "".join(traceback.format_exception(error, limit=-3))
    settings = f"{program.packing}, of {program.output} by {', '.join(program.sources)}"
    return program.features, f"Seed {seed} ({settings}):\n{text}{trace}"
