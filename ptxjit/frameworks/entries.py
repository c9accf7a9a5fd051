"""What users call. Each imports its library only then."""

from __future__ import annotations

from typing import Any


def jax_call(launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Launch as an operation of JAX, which works under `jax.jit` and `jax.grad`.

    `launcher` is `kernel[grid, block]` or `kernel.forall(n)`. The arguments are the kernel's, with
    a `jax.ShapeDtypeStruct` for an output that needs no first value. None of them changes: this
    returns the new value of the array that the kernel writes, or a tuple if it writes several.
    """
    from ptxjit.frameworks.xla import launches

    return launches.call(launcher, args, kwargs)
