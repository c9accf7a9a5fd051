"""Registers a function with PyTorch's dispatcher.

A call on real tensors is open to autograd, which records its launches beside PyTorch's own
operations. A call that is traced is one opaque operator, and its backward is another.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library.autograd import make_autograd_impl
from torch.autograd import forward_ad

from ptxjit.errors import ArgumentError, GradientError, InvalidValueError
from ptxjit.frameworks.pytorch import replay
from ptxjit.frameworks.pytorch.bodies import Body, Tracing
from ptxjit.frameworks.pytorch.recording import Recording
from ptxjit.frameworks.pytorch.tensors import map_tensors, storage_of, tensors_in
from ptxjit.frameworks.pytorch.transcripts import Runs, Summary, Transcript, this_thread
from ptxjit.library.gradients.tensor_history import open_operators

_Key = torch._C.DispatchKey
_TRACING = torch._C.DispatchKeySet(_Key.Python).add(_Key.Functionalize).raw_repr()
_DEVICE_KEYS = {"cpu": "CPU", "cuda": "CUDA"}

_names: set[str] = set()


def define(
    function: Callable[..., Any],
    name: str | None,
    backward: Callable[..., Any] | None,
    autocast: Any,
    mutates_args: Iterable[str],
) -> Any:
    if not inspect.isfunction(function):
        raise ArgumentError(
            f"`torch_op` takes a Python function that launches kernels, but this is {function!r}"
        )
    if name is not None and not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", str(name), re.ASCII):
        raise InvalidValueError(f'an operator\'s name is "namespace::name", not {name!r}')
    if not (backward is None or callable(backward)):
        raise ArgumentError(f"`backward` must be a function, but it is {backward!r}")
    is_float_type = isinstance(autocast, torch.dtype) and autocast.is_floating_point
    if not (autocast is None or isinstance(autocast, bool) or is_float_type):
        raise ArgumentError(f"`autocast` must be True or a float dtype, but it is {autocast!r}")
    mutable = [mutates_args] if isinstance(mutates_args, str) else list(mutates_args)
    if mutable and (backward or autocast):
        raise InvalidValueError("an operator with `mutates_args` takes no `backward` or `autocast`")
    try:
        schema = torch.library.infer_schema(function, mutates_args=mutable)
    except ValueError as error:
        raise ArgumentError(f"`{function.__name__}` cannot be an operator: {error}") from None
    if schema.endswith("-> ()") and not mutable:
        raise InvalidValueError(
            f"`{function.__name__}` returns nothing, so it must name what it writes in "
            "`mutates_args`"
        )
    operator = Operator(function, name or _unused_name(function), schema, mutable, backward)
    if autocast:
        operator.cast_under_autocast(None if autocast is True else autocast)
    return operator.definition


def _unused_name(function: Callable[..., Any]) -> str:
    """A name that was taken would give this function's meaning to the older operator too."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", function.__name__).strip("_") or "operator"
    numbered = (f"ptxjit::{stem}_{number}" for number in itertools.count(2))
    name = next(n for n in itertools.chain([f"ptxjit::{stem}"], numbered) if n not in _names)
    _names.add(name)
    return name


class Definition(torch.library.CustomOpDef):
    """Like a function, it is copied and pickled by name, so that a module can hold one."""

    __qualname__: str

    def __reduce__(self) -> str:
        return self.__qualname__


class Operator:
    """`definition` is what users call."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        schema: str,
        mutable: Sequence[str],
        backward: Callable[..., Any] | None,
    ) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self._mutable = mutable
        self._own_backward = backward
        self.definition: Any = Definition(*name.split("::"), schema, self._forward)
        self.definition.register_kernel(None)(self._forward)
        self.definition.register_fake(self._shapes)
        functools.update_wrapper(self.definition, function, updated=())
        open_operators.add(name)
        self._opaque = make_autograd_impl(self.definition._opoverload, self.definition)
        for key in _DEVICE_KEYS.values():
            self._register(self._differentiably, f"Autograd{key}", with_keyset=True)
        if not mutable:
            self._define_backward(name, schema)

    def cast_under_autocast(self, dtype: torch.dtype | None) -> None:
        """None stands for autocast's own."""

        def call(device: str, *args: Any, **kwargs: Any) -> Any:
            def cast(tensor: Tensor) -> Tensor:
                is_float = tensor.is_floating_point() and tensor.dtype is not torch.float64
                is_cast = is_float and tensor.device.type == device
                return tensor.to(dtype or torch.get_autocast_dtype(device)) if is_cast else tensor

            with torch._C._DisableAutocast():
                return self.definition(*map_tensors(cast, args), **kwargs)

        for device, key in _DEVICE_KEYS.items():
            self._register(functools.partial(call, device), f"Autocast{key}")

    def _register(self, kernel: Callable[..., Any], key: str, with_keyset: bool = False) -> None:
        untraced = torch.compiler.disable(kernel)
        self.definition._lib.impl(self.definition._name, untraced, key, with_keyset=with_keyset)

    def _forward(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments if self._mutable else {}
        mutable = tensors_in(given.get(name) for name in self._mutable)
        results = Body(self._function, args, kwargs).call_checking_writes(mutable)
        # Autograd would not let a view from in here be changed in place later.
        return map_tensors(lambda each: each if each._base is None else each.detach(), results)

    def _shapes(self, /, *args: Any, **kwargs: Any) -> Any:
        return Tracing(self._function, args, kwargs).call()

    def _differentiably(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = self._function.__name__
        if forward_ad._current_level >= 0:
            if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors_in(args)):
                raise GradientError(f"`{name}` has no forward-mode derivative")
        if self._can_record(keys):
            if torch.is_grad_enabled():
                return Recording(self._function, args, kwargs).call_checking_writes()
            return self._forward(*args, **kwargs)
        if torch.is_grad_enabled():
            sources = [each for each in tensors_in(args) if each.requires_grad]
            if sources and self._mutable:
                raise GradientError(
                    f"`{name}` has `mutates_args`, and so no gradient, but an argument needs one",
                    hint="return a new tensor, or call it under `torch.no_grad()`",
                )
            if any(map(torch._C._functorch.is_gradtrackingtensor, sources)):
                raise GradientError(
                    f"`torch.func` cannot differentiate `{name}`", hint="use `torch.autograd.grad`"
                )
            # Within another operator, it is that one's transcript which is compared.
            needs_a_stamp = this_thread.transcript is None and not torch.compiler.is_exporting()
            if sources and self._is_derived() and needs_a_stamp:
                *results, _ = self._stamped(*args, **kwargs)
                return tuple(results) if self._returns_a_tuple else results[0]
        return self._opaque(keys, *args, **kwargs)

    def _is_derived(self) -> bool:
        return self.definition._backward_fn == self._backward and self._own_backward is None

    def _can_record(self, keys: Any) -> bool:
        """Whether the tensors are real, nothing is tracing, and the user has replaced nothing."""
        return (
            self._is_derived()
            and len(self.definition._backend_fns) == 1
            and not keys.raw_repr() & _TRACING
            and not torch._C._are_functorch_transforms_active()
        )

    # The backward of the opaque operator.

    def _define_backward(self, name: str, schema: str) -> None:
        parameters = schema.rpartition(" -> ")[0][1:-1]
        added = "Tensor?[] _upstream, bool[] _needed, Tensor? _stamp"
        extended = ", ".join(filter(None, [added, parameters]))
        self._backward_operator: Any = torch.library.custom_op(
            f"{name}__backward",
            self._gradients,
            mutates_args=(),
            schema=f"({extended}) -> Tensor[]",
        )
        self._backward_operator.register_fake(_blank_gradients)
        self._backward_operator.register_autograd(self._refuse_second_derivative)
        self.definition.register_autograd(self._backward, setup_context=_save_arguments)
        if self._own_backward is None:
            self._define_stamped(f"{name}__stamped", schema)

    def _define_stamped(self, name: str, schema: str) -> None:
        """It stands in where a derived gradient will be needed, and gives a stamp as well."""
        parameters, _, returns = schema.rpartition(" -> ")
        self._runs = Runs(self._function.__name__)
        self._returns_a_tuple = returns.startswith("(")
        schema = f"{parameters} -> ({returns.strip('()')}, Tensor)"
        self._stamped: Any = torch.library.custom_op(
            name, self._forward_and_stamp, mutates_args=(), schema=schema
        )
        self._stamped.register_fake(self._shapes_and_stamp)
        self._stamped.register_autograd(self._backward, setup_context=_save_with_stamp)
        open_operators.add(name)

    def _forward_and_stamp(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        with (transcript := Transcript(inputs := tensors_in(args))).recording():
            results = self._results(args, kwargs)
        return *results, self._runs.stamp(args, transcript.summary, inputs[0].device)

    def _shapes_and_stamp(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return *self._results(args, kwargs), tensors_in(args)[0].new_empty((), dtype=torch.int64)

    def _results(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Through the dispatcher, which knows of any kernel or shapes that the user has given."""
        with torch._C._AutoDispatchBelowAutograd():
            results = self.definition._opoverload(*args, **kwargs)
        return list(results) if isinstance(results, tuple) else [results]

    def _backward(self, context: Any, *upstream: Any) -> tuple[Any, ...]:
        saved = iter(context.saved_tensors)
        args = [_restored(each, saved) for each in context.arguments]
        added = _seeds(upstream, context.results), context.needed, next(saved, None)
        found = iter(self._backward_operator(*added, *args, **context.keywords))
        needed = iter(context.needed)
        gradients = [
            _gradients_of(each, lambda: next(found) if next(needed) else None) for each in args
        ]
        return tuple(gradients[: len(context.needs_input_grad)])

    def _refuse_second_derivative(self, context: Any, *upstream: Any) -> None:
        raise GradientError(f"`{self._function.__name__}` has no second derivative")

    def _gradients(
        self,
        upstream: list[Tensor | None],
        needed: list[bool],
        stamp: Tensor | None,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> list[Tensor]:
        def check(summary: Summary) -> None:
            # A kernel of the user's own runs in the function's place, and leaves no transcript.
            if stamp is not None and len(self.definition._backend_fns) == 1:
                self._runs.check(args, summary, stamp)

        if self._own_backward is None:
            found = replay.gradients(self._function, upstream, needed, args, kwargs, check)
        else:
            found = list(itertools.compress(self._own_gradients(upstream, args, kwargs), needed))
        sources = itertools.compress(tensors_in(args), needed)
        taken = set(map(storage_of, tensors_in([upstream, args])))
        return [_as_traced(*pair, taken) for pair in zip(found, sources, strict=True)]

    def _own_gradients(
        self, upstream: list[Tensor | None], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[Tensor | None]:
        """What the user's function gives, checked, with one for each tensor in `args`."""
        assert self._own_backward is not None
        schema = self.definition._opoverload._schema
        is_one = [str(each.type) for each in schema.returns] == ["Tensor"]
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = upstream[0] if is_one else tuple(upstream), *bound.args
        returned = Body(self._own_backward, given, bound.kwargs).call_checking_writes()
        names = [each.name for each in schema.arguments if "Tensor" in str(each.type)]
        if len(names) == 1 and not isinstance(returned, tuple):
            returned = (returned,)
        if not isinstance(returned, tuple | list) or len(returned) != len(names):
            raise InvalidValueError(
                f"the backward of `{self._function.__name__}` must return a gradient or None "
                f"for each of {', '.join(names)}"
            )
        pairs = zip(names, returned, strict=True)
        return [
            each for name, found in pairs for each in _matched(name, bound.arguments[name], found)
        ]


def _matched(name: str, argument: Any, gradient: Any) -> list[Tensor | None]:
    """The user's `gradient` for each tensor that `argument` is or holds."""
    if gradient is None or argument is None:
        return [None] * len(tensors_in([argument]))
    if isinstance(argument, Tensor):
        if isinstance(gradient, Tensor) and gradient.shape == argument.shape:
            return [gradient]
    elif isinstance(gradient, list | tuple) and len(gradient) == len(argument):
        pairs = zip(argument, gradient, strict=True)
        return [each for pair in pairs for each in _matched(name, *pair)]
    raise InvalidValueError(f"the gradient that `backward` gives for `{name}` has another shape")


class _Saved:
    """Stands for a tensor that autograd holds."""


def _save_arguments(
    ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
) -> None:
    tensors = tensors_in(inputs)
    ctx.save_for_backward(*tensors)
    ctx.needed = [each.requires_grad for each in tensors]
    ctx.arguments = map_tensors(lambda tensor: _Saved, inputs)
    ctx.keywords = keyword_only_inputs or {}
    results = output if isinstance(output, tuple) else (output,)
    ctx.results = map_tensors(lambda tensor: _Saved, results)


def _save_with_stamp(
    ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
) -> None:
    *results, stamp = output
    _save_arguments(ctx, inputs, (*results, None), keyword_only_inputs)
    ctx.save_for_backward(*tensors_in(inputs), stamp)


def _restored(value: Any, saved: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_restored(each, saved) for each in value]
    return next(saved) if value is _Saved else value


def _seeds(upstream: Any, results: Any) -> list[Tensor | None]:
    """What is `upstream` of each tensor among the `results`, which may also hold numbers."""
    if isinstance(results, list | tuple):
        return [each for pair in zip(upstream, results, strict=True) for each in _seeds(*pair)]
    return [upstream] if results is _Saved else []


def _gradients_of(argument: Any, take: Callable[[], Tensor | None]) -> Any:
    if isinstance(argument, Tensor):
        return take()
    holds_tensors = isinstance(argument, list) and bool(tensors_in(argument))
    return [_gradients_of(each, take) for each in argument] if holds_tensors else None


def _blank_gradients(
    upstream: list[Tensor | None], needed: list[bool], stamp: Any, /, *args: Any, **kwargs: Any
) -> list[Tensor]:
    return [torch.empty_like(each) for each in itertools.compress(tensors_in(args), needed)]


def _as_traced(gradient: Tensor | None, source: Tensor, taken: set[int]) -> Tensor:
    """`gradient` in the layout of `_blank_gradients`, and in no storage that is `taken`."""
    if gradient is None:
        return torch.zeros_like(source)
    blank = torch.empty_like(source, device="meta")
    is_alike = (gradient.stride(), gradient.dtype) == (blank.stride(), blank.dtype)
    if not is_alike or gradient.storage_offset() or storage_of(gradient) in taken:
        return torch.empty_like(source).copy_(gradient)
    taken.add(storage_of(gradient))
    return gradient.detach()
