"""`jit` and `compile_ptx`, which make a kernel of a function."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from ptxjit.errors import ArgumentError
from ptxjit.frontend.typing.calls import python_function
from ptxjit.options import PER_FUNCTION, Options
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.launcher import start_ahead
from ptxjit.signatures import parse_signature
from ptxjit.types import Signature, Type


@overload
def jit(
    func_or_sig: Signature | str | Sequence[Any] | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Kernel]: ...
@overload
def jit(func_or_sig: Callable[..., Any], **options: Any) -> Kernel: ...
def jit(func_or_sig: Any = None, **options: Any) -> Any:
    """Make a Python function a kernel, or with `device=True`, a function for kernels to call.

    It is compiled for each set of argument types at the first launch with them. Given a signature
    or a list of signatures instead of a function, this returns a decorator, and the kernel takes
    those types alone. It then starts compiling at once, in the background.

    Options:
        device: For kernels to call, and not to be launched.
        fastmath: Allow float arithmetic to be reordered and approximated.
        fma: Fuse `a * b + c` into one rounding. On by default.
        weak_floats: Python floats yield to float32, as in NumPy 2. On by default.
        numba_rules: Follow numba.cuda where it departs from Python; see docs/porting.md.
        boundscheck: Check indices. By default the CPU back end does and the GPU does not.
        debug: Check indices and integer division, and wait for each launch.
        check_floats: Raise `FloatingPointError` where finite operands give a NaN or an infinity,
            or a product underflows to zero.
        opt: Optimise. On by default.
        max_registers: The most registers that a thread may use.
        launch_bounds: The most threads in a block, or that and the fewest resident blocks.
        specialize: Compile variants for what is known at the launch. On by default.
        inline: Accepted for Numba's sake. Calls are inlined whatever it says.
        lineinfo: Put Python's line numbers in the PTX, for profilers. `debug` does too.
        link: Outside code for `declare_device`: paths, `CUSource`, `PTXSource` and their kin.
        cache: Keep compiled code on disk. On by default, unless `PTXJIT_CACHE=0`.
        sanitize: Run on the CPU, and check for races and reads of unwritten memory.
            On for every kernel with `PTXJIT_SANITIZE=1`.
    """
    Options.from_keywords(options)
    if python_function(func_or_sig) or (callable(func_or_sig) and not _is_type(func_or_sig)):
        return _make_kernel(func_or_sig, [], options)
    written = func_or_sig if isinstance(func_or_sig, list) else [func_or_sig]
    signatures = [parse_signature(each) for each in written if each is not None]

    def declare(function: Callable[..., Any]) -> Kernel:
        kernel = _make_kernel(function, signatures, options)
        start_ahead(kernel.dispatcher)
        return kernel

    return declare


def compile_ptx(
    pyfunc: Callable[..., Any], sig: Any, cc: tuple[int, int] | None = None, **options: Any
) -> tuple[str, Type]:
    """The PTX of `pyfunc` for a signature, and its return type. Needs no GPU.

    `options` are those of `jit`. With `device=True` the PTX has a `.func` instead of an `.entry`.
    """
    inherited = vars(pyfunc.options) if isinstance(pyfunc, Kernel) else {}
    keywords = {name: value for name, value in inherited.items() if value != ()} | options
    kernel = _make_kernel(pyfunc, [parse_signature(sig)], keywords)
    return_type = kernel.dispatcher.for_examples(()).typed.signature.return_type
    assert return_type is not None
    return kernel.inspect_ptx(cc=cc), getattr(return_type, "strong", return_type)


def _make_kernel(function: Any, signatures: list[Signature], keywords: dict[str, Any]) -> Kernel:
    found = None if inspect.ismethod(function) else python_function(function)
    if found is None:
        raise ArgumentError(f"jit needs a function written in Python, but got {function!r}")
    options = Options.from_keywords(keywords)
    chosen = [name for name in PER_FUNCTION if keywords.get(name) is not None]
    kernel = Kernel(found, signatures, options, {name: getattr(options, name) for name in chosen})
    kernel.dispatcher.type_declared()
    if isinstance(function, Kernel):
        kernel.dispatcher.derivative = function.dispatcher.derivative
    return kernel


def _is_type(value: Any) -> bool:
    """One of ours, NumPy's or Numba's, or a signature of Numba's. All of them can be called."""
    if isinstance(value, type):
        return issubclass(value, np.generic | int | float | complex | enum.Enum)
    return isinstance(value, Type) or type(value).__module__.startswith("numba.")
