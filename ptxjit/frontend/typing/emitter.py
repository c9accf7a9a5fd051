"""What an overload works with: a builder of IR that also knows values, calls and errors."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import hints, overloads
from ptxjit.frontend.typing.joins import Edge, State, cells_in, merge
from ptxjit.frontend.typing.limits import Budget
from ptxjit.frontend.typing.snapshot import Snapshot
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.conversion import convert
from ptxjit.frontend.values.references import ClassUse, Identity, Reference
from ptxjit.frontend.values.value import NONE, Choice, Value, present, static
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, Block, Node, const
from ptxjit.options import Options
from ptxjit.passes.scalar import float_checks
from ptxjit.source import Span
from ptxjit.types import Number, Optional, Static, Type, boolean

_OPERATORS = "add sub mul floordiv mod pow and or xor lshift rshift".split()
# These give one of NumPy's integers if they take one.
_ARITHMETIC = {
    *(id(getattr(operator, f"__{form}{name}__")) for name in _OPERATORS for form in ("", "i")),
    *map(id, (operator.neg, operator.pos, operator.invert, operator.abs)),
    *map(id, (abs, divmod, pow, min, max)),
}


class DeadEnd(Exception):
    """Control never gets past this point, as after a `raise`."""


class Emitter(Builder):
    """One serves the whole of a kernel, with every function that is inlined into it."""

    def __init__(
        self, block: Block, options: Options, snapshot: Snapshot, classes: ClassUse | None = None
    ) -> None:
        super().__init__(block)
        self.entry = block
        self.options = options
        self.snapshot = snapshot
        self.site: Hashable = None  # Stands for the instruction that is being translated.
        self.call_stack: list[Any] = []  # The functions being inlined, outermost first.
        self.cells: State = {}  # What each cell holds at this point.
        self.budget = Budget()
        self.nested_functions: dict[Hashable, FunctionType] = {}  # See `functions`.
        self.open_objects: set[int] = set()  # Those being made values, which may hold themselves.
        self.open_calls: list[Any] = []  # See `recursion`.
        self.stored: set[Span | None] = set()  # See `intrinsics.arrays.deferral`.
        # See `Function` for these two.
        self.takes_python_ints = False
        self.bypassed_derivative: tuple[str, Span | None] | None = None
        # These three serve `heap`.
        self.classes = classes or ClassUse()
        self.identities: dict[Hashable, Identity] = {}  # Those that must be the same each time.
        self.numbers = itertools.count(1)
        # These three serve `loops`.
        self.settled_types: dict[Hashable, dict[Any, Type]] = {}
        self.unsigned_products: list[Hashable] = []
        self.ordinary_products: set[Hashable] = set()

    @property
    def python_float(self) -> Number:
        return promotion.python_float(self.options.weak_floats)

    @property
    def float_mode(self) -> ops.Mode:
        return ops.Mode(fusable=self.options.fma, fast=self.options.fastmath)

    @contextlib.contextmanager
    def using(self, **attributes: Any) -> Iterator[None]:
        """Sets these attributes meanwhile. Nothing reaches what is emitted in a new `block`."""
        outer = {name: vars(self)[name] for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(outer)

    def constant(self, value: Any) -> Value:
        """The value of a Python object."""
        if isinstance(value, Value):
            return value
        rule = overloads.constant_rule(type(value))
        return static(value) if rule is None else rule(self, value)

    def convert(self, value: Value, type: Type) -> Value:
        if isinstance(value.type, Optional) and not isinstance(type, Optional):
            value = self.unwrap(value)
        return convert(self, value, type)

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Value:
        """Emit what `callee(*args, **kwargs)` means in a kernel. Any of them may be a constant.

        A Python function is inlined, so overloads can be written in the kernel language.
        """
        if isinstance(callee, Value) and isinstance(callee.type, Static):
            callee = callee.type.value
        values = [self.constant(arg) for arg in args]
        keywords = {name: self.constant(arg) for name, arg in kwargs.items()}
        if not overloads.overloads_of(callee):
            callee, values = operator.call, [self.constant(callee), *values]
        result = self.try_call(callee, values, keywords)
        if result is None:
            if callee is operator.call and values:
                raise hints.not_callable(values[0])
            raise overloads.refusal(callee, values, keywords)
        return result

    def try_call(self, callee: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
        """Apply the overload of `callee` that fits, if there is one."""
        found = overloads.find(callee, args, kwargs)
        if found is not None:
            result = self._apply(found.body, callee, args, kwargs)
            gives_numpys = isinstance(callee, np.ufunc) or (
                id(callee) in _ARITHMETIC and any(map(promotion.is_numpy_integer, args))
            )
            return promotion.as_numpy_scalar(result) if gives_numpys else result
        # One at a time, since once a callee is settled it may take None for the arguments after it.
        for at, value in enumerate(args):
            if isinstance(value.type, Optional):
                settled = [*args[:at], self.unwrap(value), *args[at + 1 :]]
                return self.try_call(callee, settled, kwargs)
            if isinstance(value.type, Choice):
                calls = [
                    partial(self.call, callee, *args[:at], Value(option), *args[at + 1 :], **kwargs)
                    for option in value.type.options
                ]
                return self.switch(value.node, calls)
        if any(isinstance(value.type, Optional) for value in kwargs.values()):
            unwrapped = {name: self.unwrap(value) for name, value in kwargs.items()}
            return self.try_call(callee, args, unwrapped)
        return self._try_with_attribute(callee, args, kwargs)

    def _apply(
        self, body: Callable[..., Any], callee: Any, args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        operands = [*args, *kwargs.values()] if self.options.check_floats else []
        if not operands or not all(isinstance(each.type, Number) for each in operands):
            return body(self, *args, **kwargs) or NONE
        self.op(float_checks.BEGIN, None)
        result = body(self, *args, **kwargs) or NONE
        name = getattr(callee, "__name__", None) or getattr(callee, "name", "call")
        float_checks.mark_end(self, name, [each.parts for each in operands], result.parts)
        return result

    def _try_with_attribute(
        self, callee: Any, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        holder, name = overloads.stand_in(callee, args, kwargs) or (NONE, "")
        if not (name and isinstance(holder.type, Static | Instance | Reference)):
            return None
        if self.call(hasattr, holder, name).constant is not True:
            return None
        found = self.call(getattr, holder, name)
        args = [found if each is holder else each for each in args]
        kwargs = {key: found if each is holder else each for key, each in kwargs.items()}
        return self.try_call(callee, args, kwargs) if overloads.find(callee, args, kwargs) else None

    def unwrap(self, value: Value) -> Value:
        """`value` where None would be an error, which is raised if it happens."""
        if not isinstance(value.type, Optional):
            return value
        self.check(value.parts[0], TypeError, f"{value.describe('a value')} is None")
        return present(value)

    def truth(self, value: Value) -> Node:
        if value.type is boolean:
            return value.node
        result = self.try_call(operator.truth, [value], {})
        if result is None:
            raise TypingError(
                f"{value.describe()} is {value.type}, which is neither true nor false", value.span
            )
        return result.node

    def either(
        self, condition: Node, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """`then() if condition else otherwise()`, running only the one that is chosen."""
        if condition.op is CONST:
            return then() if condition.attr else otherwise()
        return self._meet(zip(self.branch(condition), (then, otherwise), strict=True))

    def switch(self, index: Node, arms: Sequence[Callable[[], Value]]) -> Value:
        """`arms[index]()`, or the last of them if there is no such arm."""
        if index.op is CONST:
            return arms[index.attr if 0 <= index.attr < len(arms) else -1]()
        starts = []
        for number in range(len(arms) - 1):
            start, self.block = self.branch(self.compare(index, "==", number))
            starts.append(start)
        return self._meet(zip([*starts, self.block], arms, strict=True))

    def _meet(self, arms: Iterable[tuple[Block, Callable[[], Value]]]) -> Value:
        cells, edges = self.cells, []
        for start, arm in arms:
            self.block, self.cells = start, dict(cells)
            with contextlib.suppress(DeadEnd):
                value = arm()
                edges.append(Edge(self.block, {**self.cells, 0: value}))
        if not edges:
            raise DeadEnd
        state = merge(self, edges, self.options.weak_floats)
        self.cells = cells_in(state)
        return state[0]

    def check(
        self,
        condition: Node,
        error: type[BaseException],
        *message: str | Node,
        level: ops.Level = ops.Level.ALWAYS,
    ) -> None:
        """Unless `condition` holds, stop the thread and raise `error` on the host."""
        if condition.op is CONST and condition.attr:
            return
        values = [part for part in message if isinstance(part, Node)]
        text = tuple(values.index(part) if isinstance(part, Node) else part for part in message)
        failure = ops.Failure(error, text, level, self.span)
        self.op(ops.CHECK, None, condition, *values, attr=failure)

    def fail(self, error: type[BaseException], *message: str | Node) -> DeadEnd:
        """Emit a check that always fails. The caller raises what this returns."""
        self.check(const(boolean, False), error, *message)
        return DeadEnd()
