"""`reduce` and `scan` over whole arrays. The kernels are in `tiles`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Annotated, Any, cast

import numpy as np

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.errors import ArgumentError, InvalidValueError, TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.declare import static_instance
from ptxjit.intrinsics.memory.vectors import can_be_in_vector
from ptxjit.library import operands, tiles
from ptxjit.library.operands import AnyArray
from ptxjit.library.sharing import reads_outside, shared
from ptxjit.library.tiles import THREADS, Plan
from ptxjit.options import Options
from ptxjit.runtime.data.arrays import DeviceArray, device_array, to_device
from ptxjit.runtime.devices.observers import show_operands
from ptxjit.runtime.jit import jit
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.pickling import can_be_imported
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.types import Element, from_dtype

_LONGEST_RUN = 4
_MOST_REPEATS = 64
_SCAN_BLOCKS = 4  # On a multiprocessor, so that some load while others look back.


_Key = tuple[Any, ...]
_Repeat = tuple[Kernel, DeviceArray]  # A kernel, and the array for its result.


class _Fold:
    """A function of two values, and the kernels that have been made for it."""

    def __init__(self, functor: Callable[[Any, Any], Any], *more: Any) -> None:
        name = type(self).__name__.lower()
        if more or not callable(functor):
            raise ArgumentError(
                f"`{name}` takes only a function of two values: `{name}(function)(array)`"
            )
        functools.update_wrapper(cast(Any, self), functor, updated=())
        self._op = functor

        def start() -> tuple[Kernel, dict[_Key, tuple[Kernel, Plan]], dict[_Key, _Repeat]]:
            def combine(left: Any, right: Any) -> Any:
                return functor(left, right)

            return jit(combine, device=True), {}, {}

        self._typed_op, self._kernels, self._repeats = shared(functor, Options(), _Fold, start)

    def __reduce__(self) -> tuple[Any, ...]:
        """A lambda or a decorated function cannot be found by name, but a kernel pickles whole."""
        op = self._op
        if isinstance(op, FunctionType) and not can_be_imported(op):
            op = jit(op, device=True)
        return type(self), (op,)

    def _working_type(self, array: AnyArray, dtype: Any, *others: Any) -> np.dtype[Any]:
        """The dtype to fold in, if not `dtype`.

        It holds the array's elements and those of `others` that have a dtype, and is of the kind
        that the function returns.
        """
        own = from_dtype(array.dtype)
        element = from_dtype(_holding(own.dtype, others) if dtype is None else dtype)
        if own.dtype.fields or element.dtype.fields:
            raise ArgumentError("an array of records cannot be reduced or scanned; take one field")
        if own.dtype.kind in "SU" or element.dtype.kind in "SU":
            raise ArgumentError("an array of strings cannot be reduced or scanned")
        if own.dtype.kind == "c" and element.dtype.kind != "c":
            raise ArgumentError(f"an array of {own} cannot be worked on as {element}")
        result = operands.result_type(self._typed_op, (element, element))
        if not isinstance(result, Element):
            raise ArgumentError(f"the function must return a number, but it returns {result}")
        widens = dtype is None and not operands.can_store(result.dtype, element.dtype)
        return result.dtype if widens else element.dtype

    def _kernel(
        self, make: Callable[..., Any], dtype: np.dtype[Any], arrays: Any, *settings: Any
    ) -> tuple[Kernel, Plan]:
        """A kernel for these arrays. Its order of operations depends on dtypes, not on layouts."""
        run = max(1, min(_LONGEST_RUN, WIDEST_ACCESS // max(dtype.itemsize, arrays[0].itemsize)))
        wide = all(
            can_be_in_vector(array.element)
            and array.layout == "C"
            and array.address % (run * array.itemsize) == 0
            for array in arrays
        )
        key = make, dtype, run, wide, *settings
        if key not in self._kernels:
            plan = Plan(self._op, np.zeros((), dtype)[()], run, 8, wide)
            self._kernels[key] = make(plan, *settings)
        return self._kernels[key]


@overload(operator.call)
def _(
    emit: Emitter,
    fold: Annotated[Value, static_instance("a reduction", _Fold)],
    /,
    *args: Value,
    **kwargs: Value,
) -> Value:
    name = type(fold.constant).__name__.lower()
    raise TypingError(
        f"what `{name}` makes takes whole arrays on the host, and cannot be called in a kernel",
        hint=f"use `block.{name}(value, function)` or `warp.{name}`, or call the function itself",
    )


def _reducer(plan: Plan) -> tuple[Kernel, Plan]:
    # Where shared memory allows, tiles are so long that two launches reduce 2**28 elements.
    plan = plan._replace(runs=16) if plan.model.itemsize <= 4 else plan

    def reduce(values: Any, totals: Any, init: Any) -> None:
        tiles.reduce_tiles(values, totals, init, plan)

    return jit(reduce, launch_bounds=THREADS), plan


def _scanner(plan: Plan, inclusive: bool) -> tuple[Kernel, Plan]:
    def scan(values: Any, out: Any, board: Any, init: Any) -> None:
        tiles.scan_tiles(values, out, board, init, plan, inclusive)

    return jit(scan, launch_bounds=(THREADS, _SCAN_BLOCKS)), plan


class Reduce(_Fold):
    """Folds any associative function over an array: `total = Reduce(function)(array)`.

    `reduce` is the same, for use as a decorator. Operands keep their order, and a float result
    is the same on every run.
    """

    def __call__(
        self,
        arr: Any,
        size: int | None = None,
        res: Any = None,
        init: Any = None,
        stream: Any = 0,
        *,
        dtype: Any = None,
    ) -> Any:
        """The result for all elements of `arr`, in C order, as a NumPy scalar.

        Args:
            size: Take only this many elements, the first.
            res: A device array whose first element gets the result. The call then returns None
                at once.
            init: An operand that goes before the others. An empty array gives it, or else 0.
            dtype: The type in which to work. By default it holds `arr`, `res` and an `init` of
                NumPy's, and is of the kind that the function returns, so bools add up to integers.
        """
        if size is res is init is dtype is None and type(arr) is DeviceArray and not arr.follows:
            queue = as_stream(stream)
            key = queue.device, arr.element, arr.shape, arr.strides, arr.address % WIDEST_ACCESS
            # Taken out while it is in use, since another thread needs a result of its own.
            if (
                known := self._repeats.pop(key, None) or self._in_one_block(arr, queue)
            ) is not None:
                kernel, result = known
                kernel[1, THREADS, queue](arr, result, None)
                total = result.getitem(0, queue)
                if len(self._repeats) >= _MOST_REPEATS:
                    self._repeats.clear()
                self._repeats[key] = known
                return total
        with operands.ordered([arr, res], stream) as queue:
            return self._reduce(arr, size, res, init, dtype, queue)

    def _in_one_block(self, values: DeviceArray, queue: Stream) -> _Repeat | None:
        """How to reduce arrays like `values`, if one block does and that cannot change."""
        if values.ndim != 1 or not len(values) or reads_outside(self._op):
            return None
        dtype = self._working_type(values, None)
        kernel, plan = self._kernel(_reducer, dtype, [values])
        return (kernel, device_array(1, dtype, stream=queue)) if len(values) <= plan.tile else None

    def _reduce(self, arr: Any, size: Any, res: Any, init: Any, dtype: Any, queue: Stream) -> Any:
        values = _flat(_first(operands.as_array("arr", arr), size), queue)
        target = None if res is None else _result_in(res)
        dtype = self._working_type(values, dtype, init, target)
        init = _initial(init, dtype)
        result = device_array(1, dtype, stream=queue) if target is None else target
        if target is not None:
            operands.check_storable("res", dtype, target)
        if not len(values):
            result[:1].fill(0 if init is None else init, queue)
        while len(values):
            kernel, plan = self._kernel(_reducer, dtype, [values])
            count = -(-len(values) // plan.tile)
            launch = kernel[count, THREADS, queue]
            if count == 1:
                launch(values, result, init)
                break
            totals = device_array(count, dtype, stream=queue)
            launch(values, totals, None)
            values = totals
        return result.getitem(0, queue) if res is None else None


reduce = Reduce


class Scan(_Fold):
    """The running results of any associative function: `sums = Scan(function)(array)`.

    `scan` is the same, for use as a decorator. Operands keep their order, float results are the
    same on every run, and the array is read once.
    """

    def __call__(
        self,
        arr: Any,
        out: Any = None,
        init: Any = None,
        stream: Any = 0,
        *,
        inclusive: bool = True,
        dtype: Any = None,
    ) -> Any:
        """An array whose element `i` is the result for `arr[:i + 1]`. It is where `arr` is.

        Args:
            out: The array to write and return instead. It may be `arr`.
            init: An operand that goes before the others.
            inclusive: If False, element `i` is the result for `arr[:i]`, and the first is `init`.
            dtype: The type in which to work, if not that of `out`, or else as for `Reduce`.
        """
        with operands.ordered([arr, out], stream) as queue:
            return self._scan(arr, out, init, inclusive, dtype, queue)

    def _scan(
        self, arr: Any, out: Any, init: Any, inclusive: bool, dtype: Any, queue: Stream
    ) -> Any:
        given = operands.as_array("arr", arr)
        if given.ndim != 1:
            raise InvalidValueError(f"a scan takes one axis, but `arr` has shape {given.shape}")
        if init is None and not inclusive:
            raise ArgumentError("an exclusive scan needs `init`, which is its first result")
        target = None if out is None else operands.as_output("out", out)
        if target is not None:
            if target.shape != given.shape:
                raise InvalidValueError(f"`out` has shape {target.shape}, not {given.shape}")
            operands.check_storable("out", self._working_type(given, dtype, init), target)
            dtype = target.dtype if dtype is None else dtype
        dtype = self._working_type(given, dtype, init)
        init = _initial(init, dtype)
        values = _flat(given, queue)
        if isinstance(target, DeviceArray):
            result = target
            if operands.may_overlap(values, result) and not operands.is_same_view(values, result):
                values = values.copy(stream=queue)
        else:
            result = device_array(len(values), dtype, stream=queue)
        if len(values):
            self._run(values, result, init, dtype, bool(inclusive), queue)
        if isinstance(target, np.ndarray):
            target[...] = operands.on_host(result, queue)
        if out is not None:
            return out
        return result if isinstance(given, DeviceArray) else operands.on_host(result, queue)

    def _run(
        self, values: DeviceArray, out: Any, init: Any, dtype: Any, inclusive: bool, queue: Stream
    ) -> None:
        kernel, plan = self._kernel(_scanner, dtype, [values, out], inclusive)
        count = -(-len(values) // plan.tile)
        board = device_array(tiles.board_shape(count, plan.model.itemsize), np.uint64, stream=queue)
        board.fill(0, queue)
        kernel[count, THREADS, queue](values, out, board, init)


scan = Scan


def _holding(dtype: np.dtype[Any], others: Iterable[Any]) -> np.dtype[Any]:
    """`dtype`, promoted as NumPy would, except that integers never meet in a float."""
    for other in (each.dtype for each in others if hasattr(each, "dtype")):
        try:
            common = np.promote_types(dtype, other)
        except TypeError:  # NumPy has no rule for bfloat16 with some types.
            is_real = other.kind in "iufV" and dtype.kind in "iufV"
            common = np.dtype(np.float32) if is_real else dtype
        if common.kind == "f" and dtype.kind in "iu" and other.kind in "iu":
            common = dtype if dtype.itemsize == 8 else other
        if common.kind in "biufcV":  # A time keeps its unit.
            dtype = common
    return dtype


def _first(array: AnyArray, size: Any) -> AnyArray:
    if size is None:
        return array
    if array.ndim != 1 or not hasattr(size, "__index__"):
        raise ArgumentError("`size` is an integer, for an array with one axis")
    if not 0 <= size <= len(array):
        raise InvalidValueError(f"`size` is {size}, but the array has {len(array)} elements")
    head: AnyArray = array[: operator.index(size)]
    return head


def _flat(array: AnyArray, queue: Stream) -> DeviceArray:
    if not isinstance(array, DeviceArray):
        return to_device(np.ascontiguousarray(array).reshape(-1), queue)
    return array if array.ndim == 1 else array.ravel(stream=queue)


def _initial(init: Any, dtype: np.dtype[Any]) -> Any:
    if init is None:
        return None
    show_operands([init[()] if isinstance(init, np.ndarray) else init])
    try:
        with np.errstate(all="ignore"):
            value = np.array(init, dtype)
        may_round = dtype.kind in "fVc" and not isinstance(init, str | bytes)
        if value.ndim == 0 and (may_round or value == init or value != value):
            return value[()]
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidValueError(f"`init` is {init!r}, which is not a value of {dtype}")


def _result_in(res: Any) -> DeviceArray:
    array = operands.as_output("res", res)
    if not isinstance(array, DeviceArray) or not array.size:
        raise ArgumentError("`res` must be a device array with at least one element")
    return array if array.ndim == 1 else array.as_strided(1, array.itemsize)
