"""`jit`, and the dispatcher that it returns."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, overload

from ptxjit.compiler import Compiled, type_function
from ptxjit.errors import ArgumentError, LaunchError, PtxjitWarning
from ptxjit.frontend.calls import parameters_of, python_function
from ptxjit.frontend.ir.printing import render
from ptxjit.frontend.snapshot import Snapshot
from ptxjit.frontend.translate import parameter_names
from ptxjit.lowering.gpu import GpuTarget
from ptxjit.options import PER_FUNCTION, Options
from ptxjit.runtime.arguments import Arguments
from ptxjit.runtime.backend import default_capability
from ptxjit.runtime.launch import launch
from ptxjit.runtime.launch_shape import LaunchShape
from ptxjit.runtime.specialisation import Launched, Specialisation
from ptxjit.runtime.streams import as_stream
from ptxjit.signatures import parse_signature
from ptxjit.types import Signature, Type

_RECOMPILES_BEFORE_WARNING = 5


class Kernel:
    """A function under `jit`. Launch it as `kernel[grid, block, stream, shared_bytes](*args)`."""

    __name__: str

    def __init__(
        self, function: FunctionType, signatures: Sequence[Signature], keywords: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func = function
        self.options = Options.from_keywords(keywords)
        self.overrides = {
            name: getattr(self.options, name)
            for name in PER_FUNCTION
            if keywords.get(name) is not None
        }
        self.declared = list(signatures)
        self._lock = threading.RLock()
        self._snapshot = Snapshot()
        self._specialisations: dict[tuple[Type, ...], Specialisation] = {}
        self._latest: Launched | None = None
        self._recompiles = 0
        for signature in self.declared:
            self._bind(signature.args, {})
            if not self.options.device:
                self._specialise(signature)

    def __repr__(self) -> str:
        return f"<ptxjit {'device function' if self.options.device else 'kernel'} {self.__name__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A device function runs as plain Python on the host."""
        if self.options.device:
            return self.py_func(*args, **kwargs)
        name = self.__name__
        raise LaunchError(
            f"`{name}` is a kernel, and needs a launch shape: {name}[grid, block](...)"
        )

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        if self.options.device:
            raise LaunchError(f"`{self.__name__}` is a device function, which cannot be launched")
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise LaunchError(
                f"a launch is `{self.__name__}[grid, block]`, which may go on with a stream "
                f"and the bytes of shared memory, but this is [{configuration!r}]"
            )
        grid, block, stream, shared_bytes, *_ = *configuration, 0, 0
        return functools.partial(
            self._launch, LaunchShape.checked(grid, block, shared_bytes), stream
        )

    @property
    def signatures(self) -> list[tuple[Type, ...]]:
        """The argument types of each specialisation, oldest first."""
        return list(self._specialisations)

    def inspect_ptx(self, *args: Any, cc: tuple[int, int] | None = None) -> str:
        """The PTX for these example arguments or types, or with none, for the latest launch.

        `cc` is the compute capability. It defaults to that of the GPU in use, or else to 9.0.
        """
        return self._compiled(args, cc).code.decode()

    def inspect_llvm(self, *args: Any, cc: tuple[int, int] | None = None) -> str:
        """The optimised LLVM IR from which `inspect_ptx` of the same arguments comes."""
        return self._compiled(args, cc).llvm_text()

    def inspect_types(self, *args: Any) -> str:
        """The typed IR, with its source lines. The arguments are as for `inspect_ptx`."""
        return render(self._inspected(args).typed)

    def _launch(self, shape: LaunchShape, stream: Any, /, *args: Any, **kwargs: Any) -> None:
        arguments = self._arguments(args, kwargs)
        self._latest = launch(self._choose(arguments), shape, as_stream(stream), arguments)

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        values = self._bind(args, kwargs)
        return Arguments(
            values, parameter_names(self.py_func, len(values)), self.options.weak_floats
        )

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Every argument in the order of the parameters, defaults included."""
        parameters = parameters_of(self.py_func)
        try:
            bound = parameters.bind(*args, **kwargs)
        except TypeError as error:
            wanted = f"{self.__name__}({', '.join(parameters.parameters)})"
            count = len(args) + len(kwargs)
            raise ArgumentError(
                f"`{wanted}` was given {count} argument{'s' * (count != 1)}: {error}"
            ) from None
        bound.apply_defaults()
        return [*bound.args, *bound.kwargs.values()]

    def _choose(self, arguments: Arguments) -> Specialisation:
        if not self.declared:
            return self._specialise(Signature(None, arguments.types))
        fitting = [each for each in self.declared if arguments.fit(each.args)]
        if not fitting:
            raise ArgumentError(
                f"`{self.__name__}` was given {Signature(None, arguments.types)}, "
                f"but is declared for {' and '.join(map(repr, self.declared))}"
            )

        def conversions(signature: Signature) -> int:
            pairs = zip(signature.args, arguments.types, strict=True)
            return sum(declared.leaves != given.leaves for declared, given in pairs)

        return self._specialise(min(fitting, key=conversions))

    def _specialise(self, signature: Signature) -> Specialisation:
        with self._lock:
            if not self.declared and (name := self._snapshot.rebound()):
                self._start_afresh(name)
            if signature.args not in self._specialisations:
                is_kernel = not self.options.device
                typed = type_function(
                    self.py_func, signature, self.options, self._snapshot, is_kernel
                )
                self._specialisations[signature.args] = Specialisation(typed, self.options)
            return self._specialisations[signature.args]

    def _start_afresh(self, rebound: str) -> None:
        self._recompiles += bool(self._specialisations)
        self._snapshot = Snapshot()
        self._specialisations = {}
        if self._recompiles == _RECOMPILES_BEFORE_WARNING:
            self._recompiles += 1
            warnings.warn(
                f"`{self.__name__}` keeps being recompiled, most recently because {rebound} "
                "was rebound; pass what changes as an argument",
                PtxjitWarning,
                stacklevel=5,
            )

    def _compiled(self, args: Sequence[Any], cc: tuple[int, int] | None) -> Compiled:
        target = GpuTarget.for_capability(default_capability() if cc is None else cc)
        if not args and self._latest is not None:
            return self._latest.compiled_for(target)
        return self._inspected(args).compiled_for(target)

    def _inspected(self, args: Sequence[Any]) -> Specialisation:
        if len(args) == 1 and _is_signature(args[0]):
            args = parse_signature(args[0]).args
        if not args and self._latest is not None:
            return self._latest.specialisation
        if not args and self.declared:
            return self._specialise(self.declared[-1])
        if not args and self.py_func.__code__.co_argcount:
            raise ArgumentError(
                f"`{self.__name__}` has not been launched; give example arguments or their types"
            )
        examples = self._arguments([None if isinstance(arg, Type) else arg for arg in args], {})
        if not any(isinstance(arg, Type) for arg in args):
            return self._choose(examples)
        types = [
            arg if isinstance(arg, Type) else type
            for arg, type in zip(args, examples.types, strict=False)
        ]
        return self._specialise(Signature(None, (*types, *examples.types[len(args) :])))


def _is_signature(value: Any) -> bool:
    of_types = (
        isinstance(value, tuple) and bool(value) and all(isinstance(each, Type) for each in value)
    )
    return of_types or isinstance(value, str | Signature)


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
    those types alone.

    Options:
        device: For kernels to call, and not to be launched.
        fastmath: Allow float arithmetic to be reordered and approximated.
        fma: Fuse `a * b + c` into one rounding. On by default.
        weak_floats: Python floats yield to float32, as in NumPy 2. On by default.
        boundscheck: Check indices. By default the CPU back end does and the GPU does not.
        debug: Check indices and integer division, and wait for each launch.
        opt: Optimise. On by default.
        max_registers: The most registers that a thread may use.
        launch_bounds: The most threads in a block, or that and the fewest resident blocks.
        specialize: Compile variants for what is known at the launch. On by default.
        inline: Accepted for Numba's sake. Calls are inlined whatever it says.
        lineinfo: Put Python's line numbers in the PTX, for profilers.
        cache: Keep compiled code on disk. On by default, unless `PTXJIT_CACHE=0`.
        sanitize: Run on the CPU, and check for races and reads of unwritten memory.
            On for every kernel with `PTXJIT_SANITIZE=1`.
    """
    Options.from_keywords(options)
    if callable(func_or_sig) and not isinstance(func_or_sig, Type):
        return _make_kernel(func_or_sig, [], options)
    written = func_or_sig if isinstance(func_or_sig, list) else [func_or_sig]
    signatures = [parse_signature(each) for each in written if each is not None]
    return lambda function: _make_kernel(function, signatures, options)


def _make_kernel(function: Any, signatures: list[Signature], options: dict[str, Any]) -> Kernel:
    found = None if inspect.ismethod(function) else python_function(function)
    if found is None:
        raise ArgumentError(f"jit needs a function written in Python, but got {function!r}")
    return Kernel(found, signatures, options)


def compile_ptx(
    pyfunc: Callable[..., Any], sig: Any, cc: tuple[int, int] | None = None, **options: Any
) -> tuple[str, Type]:
    """The PTX of `pyfunc` for a signature, and its return type. Needs no GPU.

    `options` are those of `jit`. With `device=True` the PTX has a `.func` instead of an `.entry`.
    """
    signature = parse_signature(sig)
    inherited = vars(pyfunc.options) if isinstance(pyfunc, Kernel) else {}
    kernel = _make_kernel(
        pyfunc, [signature], {k: v for k, v in inherited.items() if v != ()} | options
    )
    return_type = kernel._specialise(signature).typed.signature.return_type
    assert return_type is not None
    return kernel.inspect_ptx(cc=cc), getattr(return_type, "strong", return_type)
