"""Runs one random program of tiles in NumPy and as a kernel, and compares every buffer."""

import contextlib
import traceback
from unittest import mock

import numpy as np
from support import BACKEND, eagerly_specialised

import ptxjit
from fuzz import tile_model
from fuzz.compare import define
from fuzz.tile_arrays import difference
from fuzz.tile_programs import generate
from ptxjit.passes.tiles import team
from ptxjit.passes.tiles.buffers import TooLarge


def _launches(program, rng, repeats):
    """The program, and then as it is launched again: as it was, and with other views and sizes."""
    yield program
    for repeat in range(repeats):
        cuts = ["", "[..., :-16]", "[..., 16:]", "[..., :-1]", "[..., 1:]"][: 2 * repeat + 1]
        arguments = [each._replace(view=each.view + rng.choice(cuts)) for each in program.arguments]
        trips, *others = program.scalars
        yield program._replace(arguments=arguments, scalars=(max(trips - repeat, 0), *others))


def _views(program, buffers):
    return [each.of(buffer) for each, buffer in zip(program.arguments, buffers, strict=True)]


def _fault(kernel, program, rng):
    buffers = [each.buffer(rng) for each in program.arguments]
    on_device = list(map(ptxjit.to_device, buffers))
    tile_model.run(program.source, program.grid, [*_views(program, buffers), *program.scalars])
    try:
        kernel[program.grid, program.threads](*_views(program, on_device), *program.scalars)
        found = [each.copy_to_host() for each in on_device]
    except TooLarge:  # The program needs more shared memory than there is, and is told so.
        return None
    except Exception:
        return traceback.format_exc(limit=-4)
    return next(filter(None, map(difference, program.arguments, buffers, found)), None)


def mismatch(seed, architecture=None, repeats=None, **options):
    """A report if the program of this seed goes wrong, else None.

    On the CPU, `architecture` says which GPU's form of the kernel is run, or 0 for none. `repeats`
    counts the further launches. The seed decides whatever is not given.
    """
    options = {"specialize": seed % 4 != 0, "boundscheck": seed % 3 == 0, **options}
    if architecture is None:
        architecture = (0, 75, 80, 90, 90)[seed % 5] if BACKEND == "cpu" else 0
    if repeats is None:
        repeats = 4 if seed % 7 == 6 else 1
    first, rng = generate(seed), np.random.default_rng(seed)
    scope = {"np": np, "ptxjit": ptxjit, "tile": ptxjit.tile, **tile_model.NAMED}
    kernel = ptxjit.jit(define(first.source, "<kernel>", scope), cache=False, **options)
    specialising = eagerly_specialised() if options["specialize"] else contextlib.nullcontext()
    with specialising, mock.patch.object(team, "EMULATED_ARCHITECTURE", architecture):
        for number, program in enumerate(_launches(first, rng, repeats)):
            if (fault := _fault(kernel, program, rng)) is not None:
                heading = f"seed {seed}, launch {number}, {architecture=}, {options}: {fault}"
                launch = f"kernel[{program.grid}, {program.threads}](..., *{program.scalars})"
                return "\n".join([heading, program.source + launch, *map(repr, program.arguments)])
    return None
