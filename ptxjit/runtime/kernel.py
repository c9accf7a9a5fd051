"""What `jit` returns. It leaves the work to `dispatch`, `launcher` and `ptxjit.inspection`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ptxjit.errors import LaunchError
from ptxjit.ir.printing import render
from ptxjit.options import Options
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.launcher import Launchable, Launcher, start_ahead
from ptxjit.runtime.pickling import reduce_kernel
from ptxjit.signatures import parse_signature
from ptxjit.types import Number, Signature, Tuple, Type

if TYPE_CHECKING:
    from ptxjit.inspection.explanation import Explanation
    from ptxjit.inspection.overloads import Overloads


def _resource(name: str) -> Callable[..., Any]:
    """Numba's method for one resource. It gives a dict, unless only one signature can be meant."""

    def get(self: Kernel, signature: Any = None) -> Any:
        answer = self.overloads.ask(signature, lambda overload: getattr(overload, name))
        return answer.popitem()[1] if signature is None and self.specialized else answer

    return get


class Kernel(Launchable):
    """A function under `jit`. Launch it as `kernel[grid, block, stream, shared_bytes](*args)`."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: FunctionType,
        signatures: Sequence[Signature],
        options: Options,
        overrides: Mapping[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func = function
        self.options = options
        self.overrides = overrides  # The options that it keeps when another function calls it.
        self.declared = list(signatures)
        self.dispatcher = Dispatcher(function, self.declared, options)

    def __repr__(self) -> str:
        return f"<ptxjit {'device function' if self.options.device else 'kernel'} {self.__name__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return reduce_kernel(self)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """A device function runs as plain Python on the host, with any casts that it declares."""
        if not self.options.device:
            name = self.__name__
            raise LaunchError(
                f"`{name}` is a kernel, and needs a launch shape: {name}[grid, block](...)"
            )
        if not self.declared:
            return self.py_func(*args, **kwargs)
        dispatcher = self.dispatcher
        values = dispatcher.parameters.bind(args, kwargs)
        signature = dispatcher.closest_declared(dispatcher.arguments(values))
        args, kwargs = dispatcher.parameters.unbind(tuple(map(_cast, values, signature.args)))
        return _cast(self.py_func(*args, **kwargs), signature.return_type)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A device function in a class is a method. A kernel stays as it is, to be launched."""
        return MethodType(self, instance) if self.options.device and instance is not None else self

    @property
    def signatures(self) -> list[tuple[Type, ...]]:
        """The argument types of each specialisation, oldest first."""
        return list(self.dispatcher.specialisations)

    def specialize(self, *args: Any) -> Kernel:
        """A kernel that is declared for these types, or for those of these example arguments."""
        signature = Signature(None, self.dispatcher.for_examples(args).declared)
        kernel = Kernel(self.py_func, [signature], self.options, self.overrides)
        kernel.dispatcher.type_declared(like=self.dispatcher)
        kernel.dispatcher.derivative = self.dispatcher.derivative
        start_ahead(kernel.dispatcher)
        return kernel

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """The most blocks that a launch may have if they wait for one another.

        It is for the types of the latest launch, or the last that were declared.
        """
        shape = LaunchShape.checked(1, blockdim, dynsmemsize)
        return self.dispatcher.for_examples(()).resident_blocks(get_current_device(), shape)

    def inspect_ptx(
        self, *args: Any, cc: tuple[int, int] | None = None, source: bool = False
    ) -> str:
        """The PTX of the latest launch, or given example arguments or types, for any like them.

        `cc` is the compute capability. It defaults to that of the GPU in use, or else to 9.0.
        With `source`, comments name the parameters and quote the Python lines.
        """
        from ptxjit.inspection.listing import annotated_ptx

        compiled = self.dispatcher.compiled_for_gpu(args, cc)
        return annotated_ptx(compiled) if source else compiled.code.decode()

    def inspect_sass(
        self, *args: Any, cc: tuple[int, int] | None = None, source: bool = False
    ) -> str:
        """The machine code for `inspect_ptx` of the same arguments. Needs ptxas and nvdisasm."""
        from ptxjit.inspection.sass import sass

        return sass(self.dispatcher.compiled_for_gpu(args, cc), source)

    def inspect_llvm(self, *args: Any, cc: tuple[int, int] | None = None) -> str:
        """The optimised LLVM IR from which `inspect_ptx` of the same arguments comes."""
        return self.dispatcher.compiled_for_gpu(args, cc).llvm_text()

    def inspect_ir(self, *args: Any, cc: tuple[int, int] | None = None) -> str:
        """ptxjit's own IR after its passes, for `inspect_ptx` of the same arguments."""
        return render(self.dispatcher.compiled_for_gpu(args, cc).function)

    def inspect_types(self, *args: Any) -> str:
        """The typed IR, with its source lines. The arguments are as for `inspect_ptx`."""
        return render(self.dispatcher.for_examples(args).typed)

    def explain(self) -> Explanation:
        """What the latest launch ran, moved and used, with advice. Notebooks add the PTX."""
        from ptxjit.inspection.explanation import explain

        self._refuse_device_function()
        if (latest := self.dispatcher.latest) is None:
            raise LaunchError(
                f"`{self.__name__}` has no launch to explain, other than any that raised"
            )
        names = self.dispatcher.parameters.names(len(latest.specialisation.parameters))
        return explain(latest, names)

    # The rest is for the runtime.

    def definition(self) -> tuple[Any, ...]:
        """All that a kernel which calls this one depends on."""
        overrides = tuple(self.overrides.items())
        return self.py_func, tuple(self.declared), self.options, overrides, self.has_derivative

    @property
    def has_derivative(self) -> bool:
        return self.dispatcher.derivative is not None

    def with_globals_of(self, other: Dispatcher) -> Kernel:
        """A copy that sees each global as `other` does now, however that is rebound later."""
        kernel = Kernel(self.py_func, self.declared, self.options, self.overrides)
        kernel.dispatcher.derivative = self.dispatcher.derivative
        kernel.dispatcher.share_globals(other)
        return kernel

    # For programs that were written for Numba.

    get_regs_per_thread = _resource("regs_per_thread")
    get_shared_mem_per_block = _resource("shared_mem_per_block")
    get_local_mem_per_thread = _resource("local_mem_per_thread")
    get_const_mem_size = _resource("const_mem_size")
    get_max_threads_per_block = _resource("max_threads_per_block")

    @property
    def overloads(self) -> Overloads:
        from ptxjit.inspection.overloads import Overloads

        return Overloads(self.dispatcher.specialisations)

    @property
    def specialized(self) -> bool:
        return len(self.declared) == 1

    @property
    def nopython_signatures(self) -> list[Signature]:
        return [overload.signature for overload in self.overloads.values()]

    def inspect_asm(self, signature: Any = None) -> Any:
        return self.overloads.ask(signature, lambda overload: overload.inspect_asm())

    def compile(self, sig: Any) -> Any:
        declared = self.dispatcher.specialise(parse_signature(sig)).declared
        return self.overloads[declared]

    def configure(
        self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Launcher:
        return self[griddim, blockdim, stream, sharedmem]


def _cast(value: Any, declared: Type | None) -> Any:
    """Integers come back as Python's, since a kernel does not compute in the narrow types."""
    if type(declared) is Tuple:
        return tuple(map(_cast, value, declared.members))
    if type(declared) is not Number:
        return value
    cast = declared(value.item() if isinstance(value, np.integer) else value)
    return cast.item() if declared.is_integral and isinstance(cast, np.generic) else cast
