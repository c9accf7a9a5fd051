"""What `vectorize` and `guvectorize` share: their signatures, their arguments and their launch."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.frontend.typing.functions import python_function
from ptxjit.intrinsics.grid import grid
from ptxjit.library import deferring, operands
from ptxjit.library.broadcasting import Shape, loop_views, unravelled
from ptxjit.library.sharing import shared
from ptxjit.options import Options
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.observers import show_operands
from ptxjit.runtime.jit import jit
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.memory.layouts import Window
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.signatures import parse_signature
from ptxjit.types import Array, Element, Signature

BLOCK = 256
_SCALARS = bool, int, float, complex, np.generic
_ARRAYS = np.ndarray, DeviceArray


class Mapped(NamedTuple):
    """The launch that mapped a function over some operands."""

    kernel: Kernel
    blocks: int
    windows: dict[int, Window]  # For each array that was passed in another shape, by position.


class Universal:
    """A function that is mapped over arrays. An operand is an array or a scalar."""

    __name__: str

    def __init__(self, function: Any, signatures: Any, options: dict[str, Any]) -> None:
        found = python_function(function)
        if found is None:
            raise ArgumentError(f"expected a function written in Python, but got {function!r}")
        if getattr(function, "has_derivative", False):
            raise ArgumentError(
                f"`{found.__name__}` has a backward kernel, which a ufunc could not launch"
            )
        self._options = dict(options)
        self._options.pop("nopython", None)
        if (target := self._options.pop("target", "cuda")) != "cuda":
            raise InvalidValueError(f'`target` can only be "cuda", but it is {target!r}')
        if Options.from_keywords(self._options).device:
            raise ArgumentError("a ufunc takes no `device` option; kernels can call it as it is")
        if found.__code__.co_flags & inspect.CO_VARARGS:
            raise ArgumentError(f"`{found.__name__}` must name each parameter, and have no `*`")
        functools.update_wrapper(cast(Any, self), found, updated=())
        self.py_func = found
        self.overrides = jit(found, **self._options).overrides  # For kernels that call it.
        written = signatures if _are_several(signatures) else [signatures]
        self.signatures = [parse_signature(each) for each in written if each is not None]
        for signature in self.signatures:
            self._check_count(len(signature.args), f"the signature {signature} has")
        self._dtypes = [list(map(dtype_of, each.args)) for each in self.signatures]
        self._kernels: dict[Any, Kernel] = self._shared("kernels")

    def __repr__(self) -> str:
        return f"<ptxjit {type(self).__name__.lower()} {self.__name__}>"

    def __getstate__(self) -> dict[str, Any]:
        """A decorated function cannot be found by its name, but a kernel pickles whole."""
        state = {**vars(self), "_kernels": {}, "py_func": jit(self.py_func, device=True)}
        del state["__wrapped__"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.py_func = self.__wrapped__ = state["py_func"].py_func

    def _shared(self, name: str) -> dict[Any, Any]:
        """A table that is common to all that are made of this function with these options."""
        options = Options.from_keywords(self._options)
        purpose = type(self), tuple(self.overrides.items())
        tables: dict[str, dict[Any, Any]] = shared(self.py_func, options, purpose, dict)
        return tables.setdefault(name, {})

    def _check_count(self, count: int, subject: str) -> None:
        wanted = self.py_func.__code__.co_argcount
        if count != wanted:
            raise ArgumentError(f"`{self.__name__}` has {wanted} parameters, but {subject} {count}")

    def _call(self, inputs: Sequence[Any], outputs: list[Any], stream: Any) -> Any:
        values = [*inputs, *outputs]
        if takers := deferring.takers(values):
            return deferring.defer(
                self, "__call__", takers, inputs, out=tuple(outputs), stream=stream
            )
        show_operands(inputs)
        with operands.ordered(values, stream) as queue:
            return self._apply(inputs, outputs, queue)

    def _apply(self, args: Sequence[Any], given: list[Any], queue: Stream) -> Any:
        raise NotImplementedError

    def _choose(self, inputs: Sequence[Any]) -> Signature | None:
        """The signature that matches, or else the first to which the inputs convert safely.

        Failing that, a NumPy scalar converts as the Python number of the same value would.
        """
        if not self.signatures:
            return None
        for fits in (_matches, _converts, _converts_by_value):
            for signature, dtypes in zip(self.signatures, self._dtypes, strict=True):
                if all(map(fits, inputs, dtypes)):
                    return signature
        given = ", ".join(str(getattr(x, "dtype", type(x).__name__)) for x in inputs)
        declared = " and ".join(map(repr, self.signatures))
        raise ArgumentError(
            f"`{self.__name__}` was given ({given}), but is declared for {declared}"
        )

    def _map(
        self,
        body: Callable[..., Any],
        key: Any,
        values: Sequence[Any],
        cores: Sequence[int],
        shape: Shape,
        queue: Stream,
    ) -> Mapped | None:
        """Run `body(key)(index, values)` for each index of `shape`. The last value is an array."""
        count = math.prod(shape)
        if not count:
            return None
        places = [at for at, value in enumerate(values) if is_array(value)]
        views = loop_views([values[at] for at in places], [cores[at] for at in places], shape)
        arguments = list(values)
        for at, view in zip(places, views, strict=True):
            arguments[at] = view
        whole_key = body, key, views[-1].ndim - cores[-1]
        if whole_key not in self._kernels:
            self._kernels[whole_key] = self._kernel(body(*key), whole_key[-1])
        kernel, blocks = self._kernels[whole_key], -(-count // BLOCK)
        kernel[blocks, BLOCK, queue](*arguments)
        if not all(isinstance(view, DeviceArray) for view in views):
            queue.synchronize()
        changed = (at for at in places if arguments[at] is not values[at])
        windows = {at: Window(arguments[at].shape, arguments[at].strides) for at in changed}
        return Mapped(kernel, blocks, windows)

    def _kernel(self, visit: Callable[..., None], ndim: int) -> Kernel:
        axes = tuple(range(ndim))

        def kernel(*values: Any) -> None:
            shape, count = values[-1].shape, 1
            for axis in axes:
                count *= shape[axis]
            flat = grid(1)
            if flat < count:
                visit(unravelled(flat, shape, ndim), values)

        kernel.__name__ = self.__name__
        return jit(kernel, **self._options)


def _are_several(signatures: Any) -> bool:
    """Whether this is a list of signatures. A tuple may instead be the types of just one."""
    if isinstance(signatures, tuple):
        return all(isinstance(x, Signature) or (type(x) is str and "(" in x) for x in signatures)
    return isinstance(signatures, list)


def is_array(value: Any) -> bool:
    return isinstance(value, _ARRAYS)


def as_operand(name: str, value: Any) -> Any:
    return value if isinstance(value, _SCALARS) else operands.as_array(name, value)


def shape_of(operand: Any) -> Shape:
    return getattr(operand, "shape", ())


def dtype_of(type: Any) -> np.dtype[Any]:
    element = type.element if isinstance(type, Array) else type
    if not isinstance(element, Element):
        raise ArgumentError(f"an array cannot hold {element}")
    return element.dtype


def given_outputs(name: str, extra: Sequence[Any], out: Any) -> list[Any]:
    """The outputs of a call, which either follow the inputs as `extra`, or come as `out`."""
    if extra and out is not None:
        raise ArgumentError(f"`{name}` was given outputs both by position and as `out`")
    if out is None:
        return list(extra)
    return list(out) if isinstance(out, tuple) else [out]


def _matches(operand: Any, dtype: np.dtype[Any]) -> bool:
    """Whether `operand` has this very dtype. A Python number has NumPy's default for it."""
    own = operand.dtype if hasattr(operand, "dtype") else np.dtype(type(operand))
    return bool(own.newbyteorder("=") == dtype)


def _converts(operand: Any, dtype: np.dtype[Any]) -> bool:
    if hasattr(operand, "dtype"):
        return bool(np.can_cast(operand.dtype, dtype))
    if isinstance(operand, int) and dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max)
    if isinstance(operand, complex):
        return dtype.kind == "c"
    return dtype.kind in ("biufVc" if isinstance(operand, bool) else "fVc")


def _converts_by_value(operand: Any, dtype: np.dtype[Any]) -> bool:
    is_number = isinstance(operand, np.generic) and operand.dtype.kind in "biufc"
    return _converts(operand.item() if is_number else operand, dtype)
