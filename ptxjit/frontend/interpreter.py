"""What each decoded instruction does to the variables and the stack, emitting IR as it goes."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ptxjit.errors import CompileError, TypingError, UnsupportedError
from ptxjit.frontend import protocols
from ptxjit.frontend.bytecode import NULL, Instruction
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.joins import State
from ptxjit.frontend.snapshot import MISSING
from ptxjit.frontend.values import (
    UNASSIGNED,
    Conflict,
    MaybeAssigned,
    Unassigned,
    Value,
    static,
    struct,
    tuple_of,
)
from ptxjit.types import Struct

_NULL = static(NULL)
_EXTEND_A_LIST = "append", "extend", "to_tuple"


@dataclass(frozen=True, repr=False)
class PendingTuple(Struct):
    """The list in which CPython gathers `(*a, b)` or a long tuple."""


class Interpreter:
    """Runs the instructions of one basic block that do not choose a successor."""

    def __init__(self, emit: Emitter, function: FunctionType, state: State) -> None:
        self.emit = emit
        self.function = function
        self.variables = dict(state)
        self.stack: list[Value] = []
        while len(self.stack) in self.variables:
            self.stack.append(self.variables.pop(len(self.stack)))

    def state(self, live: set[str]) -> State:
        state: State = {name: value for name, value in self.variables.items() if name in live}
        state.update(enumerate(self.stack))
        return state

    def pop(self, count: int) -> list[Value]:
        rest = len(self.stack) - count
        self.stack, taken = self.stack[:rest], self.stack[rest:]
        return taken

    def push(self, value: Value, name: str | None = None) -> None:
        self.stack.append(Value(value.type, value.parts, self.emit.span, name))

    def step(self, instruction: Instruction) -> None:
        emit, arg = self.emit, instruction.arg
        operands = self.pop(instruction.pops)
        if instruction.op != "store":
            for operand in operands:
                refuse_conflict(operand)
        for operand in operands[instruction.op in _EXTEND_A_LIST :]:
            if isinstance(operand.type, PendingTuple):
                raise UnsupportedError(
                    "a list is not supported in a kernel", operand.span, "use a tuple or an array"
                )
        match instruction.op:
            case "nop" | "pop":
                pass
            case "copy":
                self.stack.append(self.stack[-arg])
            case "swap":
                self.stack += [operands[-1], *operands[1:-1], operands[0]]
            case "const":
                self.push(_NULL if arg is NULL else emit.constant(arg))
            case "load":
                self.push(self._read(arg), arg)
            case "store":
                self.variables[arg] = operands[0]
            case "delete":
                self.variables.pop(arg, None)
            case "global":
                self._push_outer(arg, emit.snapshot.read_global(self.function, arg))
            case "free":
                cells = self.function.__closure__ or ()
                cell = cells[self.function.__code__.co_freevars.index(arg)]
                self._push_outer(arg, emit.snapshot.read_cell(cell))
            case "attribute":
                self.push(protocols.attribute(emit, operands[0], arg))
            case "set_attribute":
                protocols.set_attribute(emit, operands[1], arg, operands[0])
            case "set_item":
                value, container, index = operands
                emit.call(operator.setitem, container, index, value)
            case "apply":
                self.push(emit.call(arg, *operands))
            case "call":
                self.push(self._call(operands, arg))
            case "tuple":
                self.push(tuple_of(operands))
            case "call_unpacked":
                callee, args = (each for each in operands if each.type is not _NULL.type)
                self.push(emit.call(callee, *protocols.starred(emit, args)))
            case "list":
                self.push(struct(PendingTuple, operands))
            case "append" | "extend":
                added = (
                    operands[1:]
                    if instruction.op == "append"
                    else protocols.starred(emit, operands[1])
                )
                self.push(struct(PendingTuple, [*operands[0].members, *added]))
            case "to_tuple":
                self.push(tuple_of(operands[0].members))
            case "unpack":
                for item in reversed(protocols.unpack(emit, operands[0], arg)):
                    self.push(item)
            case "iterate":
                self.push(protocols.iterate(emit, operands[0]))
            case "raise":
                raise protocols.raise_exception(emit, operands)
            case "cell":
                raise UnsupportedError("a nested function is not supported in a kernel")
            case _:
                raise UnsupportedError(f"{arg} is not supported in a kernel")

    def _read(self, name: str) -> Value:
        value = self.variables.get(name, UNASSIGNED)
        unbound = f"cannot access local variable '{name}' where it is not associated with a value"
        if isinstance(value.type, Unassigned):
            raise self.emit.fail(UnboundLocalError, unbound)
        if isinstance(value.type, MaybeAssigned):
            self.emit.check(value.parts[0], UnboundLocalError, unbound)
            return Value(value.type.inner, value.parts[1:])
        refuse_conflict(value, f"`{name}`")
        return value

    def _push_outer(self, name: str, found: Any) -> None:
        if found is MISSING:
            raise CompileError(f"name `{name}` is not defined")
        self.push(self.emit.constant(found), name)

    def _call(self, operands: list[Value], keywords: tuple[str, ...] | None) -> Value:
        if keywords is None:
            keywords = operands.pop().constant
        callee, *args = (operand for operand in operands if operand.type is not _NULL.type)
        positional = len(args) - len(keywords)
        named = dict(zip(keywords, args[positional:], strict=True))
        return self.emit.call(callee, *args[:positional], **named)


def refuse_conflict(value: Value, what: str = "this expression") -> None:
    if isinstance(value.type, Conflict):
        raise TypingError(
            f"{what} is {value.type.left} on one path and {value.type.right} on another, "
            "and no type holds both"
        )
