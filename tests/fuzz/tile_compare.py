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


def _views(program, buffers):
    return [each.of(buffer) for each, buffer in zip(program.arguments, buffers, strict=True)]


def _run_as_kernel(program, buffers, architecture=0, **options):
    scope = {"np": np, "ptxjit": ptxjit, "tile": ptxjit.tile, **tile_model.NAMED}
    kernel = ptxjit.jit(define(program.source, "<kernel>", scope), cache=False, **options)
    on_device = list(map(ptxjit.to_device, buffers))
    specialising = eagerly_specialised() if options["specialize"] else contextlib.nullcontext()
    with specialising, mock.patch.object(team, "EMULATED_ARCHITECTURE", architecture):
        kernel[program.grid, program.threads](*_views(program, on_device), *program.scalars)
    return [each.copy_to_host() for each in on_device]


def mismatch(seed, **options):
    """A report if the program of this seed goes wrong, else None.

    Unless `options` say, one seed in four is not specialised, and one in three has bounds checks.
    On the CPU, `architecture` says which GPU's form of the kernel is run, or 0 for none.
    """
    usual = {"architecture": (0, 75, 80, 90, 90)[seed % 5] if BACKEND == "cpu" else 0}
    options = usual | {"specialize": seed % 4 != 0, "boundscheck": seed % 3 == 0, **options}
    program, rng = generate(seed), np.random.default_rng(seed)
    buffers = [each.buffer(rng) for each in program.arguments]
    expected = [each.copy() for each in buffers]
    tile_model.run(program.source, program.grid, [*_views(program, expected), *program.scalars])
    try:
        found = _run_as_kernel(program, buffers, **options)
        fault = next(filter(None, map(difference, program.arguments, expected, found)), None)
    except TooLarge:  # The program needs more shared memory than there is, and is told so.
        return None
    except Exception:
        fault = traceback.format_exc(limit=-4)
    if fault is None:
        return None
    launch = f"kernel[{program.grid}, {program.threads}](..., *{program.scalars})"
    arrays = "\n".join(map(repr, program.arguments))
    return f"seed {seed} with {options}: {fault}\n{program.source}{launch}\n{arrays}"
