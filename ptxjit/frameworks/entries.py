"""What users call. Each imports its library only then."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any


def torch_op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    backward: Callable[..., Any] | None = None,
    autocast: Any = None,
    mutates_args: Iterable[str] = (),
) -> Any:
    """Register an annotated function that launches kernels as an operator of PyTorch.

    The function allocates its results, and may mix launches with PyTorch's own operations. Its
    shapes for tracing and its gradient are derived. This returns what `torch.library.custom_op`
    does, so `register_fake`, `register_autograd` and `register_vmap` work too.

    Args:
        name: As "namespace::name". By default, it is in `ptxjit` and named after the function.
        backward: In place of the derived gradient, `backward(upstream, *args)`. It may launch
            kernels, and returns a gradient or None for each parameter that takes tensors.
        autocast: Under `torch.autocast`, cast float tensors to this dtype, or with True, to
            autocast's own. By default they arrive as they are.
        mutates_args: The parameters that it writes. Such an operator has no gradient.
    """
    from ptxjit.frameworks.pytorch.operators import define

    decorate = functools.partial(
        define, name=name, backward=backward, autocast=autocast, mutates_args=mutates_args
    )
    return decorate if function is None else decorate(function)


def jax_call(launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Launch as an operation of JAX, which works under `jax.jit` and `jax.grad`.

    `launcher` is `kernel[grid, block]` or `kernel.forall(n)`. The arguments are the kernel's, with
    a `jax.ShapeDtypeStruct` for an output that needs no first value. None of them changes: this
    returns the new value of the array that the kernel writes, or a tuple if it writes several.
    """
    from ptxjit.frameworks.xla import launches

    return launches.call(launcher, args, kwargs)
