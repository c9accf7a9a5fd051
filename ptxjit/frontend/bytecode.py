"""Decodes the bytecode of CPython 3.11 to 3.15 into one small set of stack instructions.

Every difference between versions ends here. Jumps become edges, so an instruction simply lists
its successors. What kernels cannot do becomes `unsupported`, an error only if it is reached.
"""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ptxjit.errors import UnsupportedError
from ptxjit.frontend.graph import reverse_postorder
from ptxjit.source import Span

VERSION = sys.version_info[:2]


class _Null:
    """CPython's empty stack slot, as beside a callee that has no `self`."""


NULL = _Null()


@dataclass(eq=False)
class Instruction:
    """Takes `pops` values from the stack and leaves `pushes`. See `interpreter` for each `op`.

    `branch` goes to its first successor on true, and `next` while the iterator has items.
    """

    op: str
    arg: Any
    pops: int
    pushes: int
    span: Span
    successors: list[Instruction] = field(default_factory=list, repr=False)


Step = tuple[str, Any, int, int]

_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add, "+=": operator.iadd, "-": operator.sub, "-=": operator.isub,
    "*": operator.mul, "*=": operator.imul, "/": operator.truediv, "/=": operator.itruediv,
    "//": operator.floordiv, "//=": operator.ifloordiv, "%": operator.mod, "%=": operator.imod,
    "**": operator.pow, "**=": operator.ipow, "@": operator.matmul, "@=": operator.imatmul,
    "<<": operator.lshift, "<<=": operator.ilshift, ">>": operator.rshift, ">>=": operator.irshift,
    "&": operator.and_, "&=": operator.iand, "|": operator.or_, "|=": operator.ior,
    "^": operator.xor, "^=": operator.ixor, "[]": operator.getitem,
    "<": operator.lt, "<=": operator.le, "==": operator.eq,
    "!=": operator.ne, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
SYMBOLS: dict[Any, str] = {
    **{function: symbol for symbol, function in _BINARY.items()},
    operator.neg: "-",
    operator.pos: "+",
    operator.invert: "~",
    operator.not_: "not",
    operator.contains: "in",
    operator.is_: "is",
    operator.setitem: "[]=",
}


def _apply(function: Callable[..., Any], count: int) -> Step:
    return "apply", function, count, 1


def _const(value: Any) -> Step:
    return "const", value, 0, 1


def _swap(depth: int) -> Step:
    return "swap", depth, depth, depth


_POP: Step = ("pop", None, 1, 0)
_RETURN: Step = ("return", None, 1, 0)
_BRANCH: Step = ("branch", None, 1, 0)
_NOP: Step = ("nop", None, 0, 0)
_STORE_ITEM: Step = ("set_item", None, 3, 0)
_SLICE: list[Step] = [_const(None), _apply(slice, 3)]
# From 3.15 a loop keeps a second slot. We leave it empty, under the iterator.
_LOOP_SLOTS = 2 if VERSION >= (3, 15) else 1

_FIXED: dict[str, list[Step]] = {
    **{
        name: []
        for name in (
            "NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS",
            "KW_NAMES", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT",
        )
    },
    "POP_TOP": [_POP],
    "POP_ITER": [_POP] * _LOOP_SLOTS,
    "END_FOR": [_POP] if VERSION == (3, 12) else [],
    "GET_ITER": [_const(NULL), _swap(2)] * (_LOOP_SLOTS - 1) + [("iterate", None, 1, 1)],
    "FOR_ITER": [("next", None, 0, 1)],
    "PUSH_NULL": [_const(NULL)],
    "RETURN_VALUE": [_RETURN],
    "LOAD_ASSERTION_ERROR": [_const(AssertionError)],
    "TO_BOOL": [_apply(operator.truth, 1)],
    "UNARY_NOT": [_apply(operator.not_, 1)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 1)],
    "UNARY_INVERT": [_apply(operator.invert, 1)],
    "UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "INTRINSIC_UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 2)],
    "BINARY_SLICE": [*_SLICE, _apply(operator.getitem, 2)],
    "LIST_APPEND": [("append", None, 2, 1)],
    "LIST_EXTEND": [("extend", None, 2, 1)],
    "LIST_TO_TUPLE": [("to_tuple", None, 1, 1)],
    "INTRINSIC_LIST_TO_TUPLE": [("to_tuple", None, 1, 1)],
    "STORE_SUBSCR": [_STORE_ITEM],
    "STORE_SLICE": [*_SLICE, _STORE_ITEM],
}  # fmt: skip

_UNSUPPORTED = {
    "BUILD_SET": "a set",
    "_MAP": "a dict",
    "IMPORT": "`import`",
    "STORE_GLOBAL": "assigning to a global",
    "STORE_DEREF": "assigning to a variable of an enclosing function",
    "DELETE": "`del` of anything but a local variable",
    "FORMAT": "an f-string",
    "LOAD_BUILD_CLASS": "a class definition",
    "MAKE_FUNCTION": "a nested function",
    "LOAD_FAST_AND_CLEAR": "a comprehension",
    "MATCH": "a structural pattern",
    "WITH": "`with`",
    "LOAD_SPECIAL": "`with`",
}


def decode(code: CodeType) -> Instruction:
    """The first instruction of `code`, from which the others can be reached."""
    originals = list(dis.get_instructions(code))
    spans = _spans(code, originals)
    _refuse_other_control_flow(code, originals, spans)
    chains = []
    keywords: tuple[str, ...] = ()
    for original, span in zip(originals, spans, strict=True):
        steps = _steps(original, code, keywords) or [_NOP]
        chain = [Instruction(*step, span) for step in steps]
        for instruction, following in zip(chain, chain[1:], strict=False):
            instruction.successors = [following]
        chains.append(chain)
        if original.opname == "KW_NAMES":
            keywords = code.co_consts[original.arg or 0]
        elif original.opname == "CALL":
            keywords = ()
    starts = {original.offset: chain[0] for original, chain in zip(originals, chains, strict=True)}
    for index, (original, chain) in enumerate(zip(originals, chains, strict=True)):
        after = [following[0] for following in chains[index + 1 : index + 2]]
        chain[-1].successors = _successors(original, chain[-1], after, starts)
    entry = Instruction(*_NOP, spans[0], [chains[0][0]])  # No edge leads back to it.
    for instruction in reverse_postorder(entry):
        instruction.successors = [_skip_nops(successor) for successor in instruction.successors]
    return entry


def _spans(code: CodeType, originals: list[dis.Instruction]) -> list[Span]:
    span = Span(code.co_filename, code.co_name, code.co_firstlineno, code.co_firstlineno)
    spans = []
    for original in originals:
        at = original.positions
        if at is not None and at.lineno:
            end = at.end_lineno or at.lineno
            span = Span(span.file, span.function, at.lineno, end, at.col_offset, at.end_col_offset)
        spans.append(span)
    return spans


def _refuse_other_control_flow(
    code: CodeType, originals: list[dis.Instruction], spans: list[Span]
) -> None:
    """Handlers and generators have edges that no jump shows, so they cannot wait to be reached."""
    suspends = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    names = [original.opname for original in originals]
    if code.co_flags & suspends:
        at = spans[names.index("YIELD_VALUE") if "YIELD_VALUE" in names else 0]
        raise UnsupportedError("a generator or coroutine is not supported in a kernel", at)
    if "PUSH_EXC_INFO" in names:
        start = dis.Bytecode(code).exception_entries[0].start  # type: ignore[attr-defined]
        at = spans[[original.offset for original in originals].index(start)]
        what = "`with`" if "WITH_EXCEPT_START" in names else "`try`"
        raise UnsupportedError(f"{what} is not supported in a kernel", at)


def _steps(original: dis.Instruction, code: CodeType, keywords: tuple[str, ...]) -> list[Step]:
    name, value, count = original.opname, original.argval, original.arg or 0
    if name == "CALL_INTRINSIC_1":
        name = original.argrepr
    if name in _FIXED:
        return _FIXED[name]
    match name.replace("_BORROW", "").replace("_FORWARD", "").replace("_BACKWARD", ""):
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [_const(value)]
        case "LOAD_COMMON_CONSTANT":
            return [_const(dis._common_constants[count])]  # type: ignore[attr-defined]
        case "RETURN_CONST":
            return [_const(value), _RETURN]
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            if value in code.co_cellvars or value in code.co_freevars:
                return [("cell", value, 0, 1)]
            return [("load", value, 0, 1)]
        case "LOAD_DEREF":
            return [("free" if value in code.co_freevars else "load", value, 0, 1)]
        case "STORE_FAST" | "STORE_DEREF" if value not in code.co_freevars:
            return [("store", value, 1, 0)]
        case "DELETE_FAST":
            return [("delete", value, 0, 0)]
        case "LOAD_FAST_LOAD_FAST":
            return [("load", value[0], 0, 1), ("load", value[1], 0, 1)]
        case "STORE_FAST_LOAD_FAST":
            return [("store", value[0], 1, 0), ("load", value[1], 0, 1)]
        case "STORE_FAST_STORE_FAST":
            return [("store", value[0], 1, 0), ("store", value[1], 1, 0)]
        case "LOAD_GLOBAL":
            steps = [_const(NULL)] * (count & 1) + [("global", value, 0, 1)]
            return steps if VERSION < (3, 13) else steps[::-1]
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = name == "LOAD_METHOD" or (VERSION >= (3, 12) and count & 1)
            return [("attribute", value, 1, 1)] + [_const(NULL)] * is_method
        case "STORE_ATTR":
            return [("set_attribute", value, 2, 0)]
        case "BINARY_OP":
            return [_apply(_BINARY[original.argrepr], 2)]
        case "COMPARE_OP":
            truth = _FIXED["TO_BOOL"] if original.argrepr.startswith("bool") else []
            return [_apply(_BINARY[value], 2), *truth]
        case "IS_OP":
            return [_apply(operator.is_, 2), *_FIXED["UNARY_NOT"] * count]
        case "CONTAINS_OP":
            return [_swap(2), _apply(operator.contains, 2), *_FIXED["UNARY_NOT"] * count]
        case "COPY":
            return [("copy", count, 0, 1)]
        case "SWAP":
            return [_swap(count)]
        case "BUILD_TUPLE":
            return [("tuple", None, count, 1)]
        case "BUILD_LIST":
            return [("list", None, count, 1)]
        case "CALL_FUNCTION_EX":
            return [("call_unpacked", None, 4 if VERSION >= (3, 14) else 3 + (count & 1), 1)]
        case "BUILD_SLICE":
            return _SLICE[count - 2 :]
        case "UNPACK_SEQUENCE":
            return [("unpack", count, 1, count)]
        case "CALL":
            return [("call", keywords, count + 2, 1)]
        case "CALL_KW":
            return [("call", None, count + 3, 1)]
        case "RAISE_VARARGS":
            return [("raise", None, count, 0)]
        case "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
            return [_BRANCH]
        case "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE":
            return [_const(None), _apply(operator.is_, 2), _BRANCH]
        case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
            return [("copy", 1, 0, 1), _BRANCH]
    what = next((text for part, text in _UNSUPPORTED.items() if part in name), None)
    return [("unsupported", what or f"this construct ({name})", 0, 0)]


def _successors(
    original: dis.Instruction,
    last: Instruction,
    after: list[Instruction],
    starts: dict[int, Instruction],
) -> list[Instruction]:
    def popping(then: Instruction) -> Instruction:
        return Instruction(*_POP, last.span, [then])

    name = original.opname
    if last.op in ("return", "raise", "unsupported"):
        return []
    if original.opcode not in dis.hasjrel:
        return after
    target = starts[original.argval]
    if last.op == "next":
        return [*after, popping(target) if VERSION == (3, 11) else target]
    if last.op != "branch":
        return [target]
    otherwise = popping(after[0]) if name.endswith("OR_POP") else after[0]
    jumps_on_true = "IF_TRUE" in name or "IF_NONE" in name
    return [target, otherwise] if jumps_on_true else [otherwise, target]


def _skip_nops(instruction: Instruction) -> Instruction:
    """One nop stays where there is nothing else, as in `while True: pass`."""
    seen = set()
    while instruction.op == "nop" and instruction.successors and instruction not in seen:
        seen.add(instruction)
        instruction = instruction.successors[0]
    return instruction
