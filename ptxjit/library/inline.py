"""`inline_ptx`. The user's text is rewritten so that LLVM, which aborts on a bad `$`, sees none."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from ptxjit import types
from ptxjit.errors import ArgumentError, InvalidValueError, TypingError, counted
from ptxjit.frontend.typing.calls import as_declared
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of, overload
from ptxjit.frontend.values.value import DYNAMIC, NONE, Value, static
from ptxjit.intrinsics.assembly import Instructions, assemble, by_architecture
from ptxjit.intrinsics.declare import static_instance
from ptxjit.ir.nodes import Node
from ptxjit.library.python_bodies import OpaqueFunction, check_effects_and_body
from ptxjit.signatures import parse_signature
from ptxjit.types import Array, Machine, Number, Tuple, Type

_EFFECTS = {
    "all": {"reads": True, "writes": True, "communicates": True},
    "reads": {"reads": True, "communicates": True},
    "none": {},
}
_PTX_VERSIONS = frozenset([*range(60, 66), *range(70, 79), *range(80, 89), 90])  # LLVM's.
_SPECIFIC_TARGETS = {f"sm_{each}a": each for each in (90, 100, 103, 110, 120, 121)}
_TOKEN = re.compile(r"%%|\$\$|%=|[%$](\d+)|\$")


@dataclass(frozen=True)
class InlinePtx(OpaqueFunction):
    """What `inline_ptx` returns: a function for kernels to call."""

    instructions: Instructions

    def _why_not_on_the_host(self) -> str:
        return "inline PTX with no Python body can only be called inside a kernel"


def inline_ptx(
    text: str,
    returns: Any = None,
    takes: Any = (),
    *,
    cpu: Callable[..., Any] | None = None,
    effects: str = "all",
    cc: tuple[int, int] | str | None = None,
    ptx_version: tuple[int, int] | None = None,
) -> InlinePtx:
    """A function for kernels, whose body is the PTX instructions in `text`.

    `%0`, `%1`... (or `$0`, `$1`...) stand for the results and then the operands. The text has a
    scope of its own, so it may declare registers and labels.

    Args:
        returns: The type of the result, a tuple of types, or None.
        takes: The types of the operands. An array stands for the address of its first element.
        cpu: A Python function that the CPU back end runs instead. The result of `inline_ptx`
            takes one as a decorator too.
        effects: "all" if the text may do anything, "reads" if it writes to no array, and "none"
            if its results depend on its operands alone, so that it may be moved or dropped.
        cc: The least compute capability that has the instructions. Older GPUs run `cpu`.
            A name such as "sm_90a" asks for what only that architecture has, so newer ones do too.
        ptx_version: The least version of the PTX ISA that has them, such as `(8, 0)`.
    """
    if not isinstance(text, str):
        raise ArgumentError(f"inline PTX is a string, but this is {text!r}")
    check_effects_and_body(effects, _EFFECTS, cpu)
    results = () if returns in (None, types.void) else _types(returns)
    operands = _types(takes)
    for type in (*results, *(each for each in operands if not isinstance(each, Array))):
        if {each.__class__ for each in type.leaves} != {Number}:
            raise ArgumentError(f"inline PTX cannot hold a value of type {type} in registers")
    if effects == "none" and any(isinstance(each, Array) for each in operands):
        raise InvalidValueError('inline PTX that takes an array cannot have `effects="none"`')
    version = _as_number("ptx_version", ptx_version)
    if version and version not in _PTX_VERSIONS:
        raise InvalidValueError(f"{ptx_version} is not a version of the PTX ISA that LLVM knows")
    count = sum(1 if isinstance(each, Array) else len(each.leaves) for each in results + operands)
    is_specific = isinstance(cc, str)
    since = _specific_architecture(cc) if isinstance(cc, str) else _as_number("cc", cc)
    instructions = Instructions(
        _for_llvm(text, count),
        since=since,
        ptx_version=version,
        is_users=True,
        is_specific=is_specific,
    )
    only_result = results[0] if results else types.void
    result = Tuple(results) if isinstance(returns, tuple | list) else only_result
    return InlinePtx(result, operands, effects, cpu, instructions)


def _types(written: Any) -> tuple[Type, ...]:
    return parse_signature(written if isinstance(written, tuple | list) else (written,)).args


def _as_number(name: str, pair: Any) -> int:
    match pair:
        case None:
            return 0
        case (int(major), int(minor)) if major > 0 and 0 <= minor <= 9:
            return 10 * major + minor
    raise ArgumentError(f"`{name}` must be a pair such as (8, 0), but it is {pair!r}")


def _specific_architecture(name: str) -> int:
    if name not in _SPECIFIC_TARGETS:
        raise ArgumentError(
            f"`cc` must be a pair such as (8, 0), or one of {', '.join(_SPECIFIC_TARGETS)}, "
            f"but it is {name!r}"
        )
    return _SPECIFIC_TARGETS[name]


def _for_llvm(text: str, count: int) -> str:
    bare = re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)
    if strange := re.search(r"[^\t\n\r -~]|/\*", bare):
        raise InvalidValueError(f"inline PTX cannot hold {strange[0]!r}: {text!r}")
    depth = 0
    for brace in re.findall("[{}]", bare):
        depth += 1 if brace == "{" else -1
        if depth < 0:
            break
    if depth:
        raise InvalidValueError(f"the braces of this inline PTX do not match: {text!r}")
    if not bare.rstrip().endswith((";", "}", ":")) and bare.strip():
        raise InvalidValueError(f"this inline PTX lacks a `;` at its end: {text!r}")

    def translate(token: re.Match[str]) -> str:
        if token[1] is None:
            return {"%%": "%", "%=": "${:uid}"}.get(token[0], "$$")
        if len(token[1]) > 6 or int(token[1]) >= count:
            raise InvalidValueError(
                f"this inline PTX uses `{token[0]}`, but `returns` and `takes` give it "
                f"{counted(count, 'register')}: {text!r}"
            )
        return f"${int(token[1])}"

    return "{ " + _TOKEN.sub(translate, bare.strip()) + " }"


@overload(inline_ptx)
def _(emit: Emitter, *args: Value, **kwargs: Value) -> Value:
    for value in (*args, *kwargs.values()):
        if value.constant is DYNAMIC:
            raise TypingError(
                f"`inline_ptx()` takes constants, but {value.describe()} is {value.type}",
                at=value.span,
                hint="it returns a function: `inline_ptx(text, returns, takes)(operands)`",
            )
    try:
        keywords = {name: value.constant for name, value in kwargs.items()}
        return static(inline_ptx(*(value.constant for value in args), **keywords))
    except (TypeError, InvalidValueError) as error:
        raise TypingError(str(error)) from None


@constant_of(InlinePtx)
def _(emit: Emitter, ptx: InlinePtx) -> Value:
    return static(ptx)  # Not as a dataclass, whose `__call__` would be compiled.


@overload(operator.call)
def _(
    emit: Emitter, callee: Annotated[Value, static_instance("inline PTX", InlinePtx)], *args: Value
) -> Value:
    ptx: InlinePtx = callee.constant
    if len(args) != len(ptx.takes):
        raise TypingError(
            f"{callee.describe('this inline PTX')} takes {counted(len(ptx.takes), 'operand')}, "
            f"but was given {len(args)}"
        )
    operands = [as_declared(emit, arg, type) for arg, type in zip(args, ptx.takes, strict=True)]
    if ptx.cpu is None:
        return _native(emit, ptx, operands)
    return by_architecture(
        emit,
        lambda: _native(emit, ptx, operands),
        lambda: emit.convert(emit.call(ptx.cpu, *operands), ptx.returns),
        since=max(ptx.instructions.since, 1),
        or_later=not ptx.instructions.is_specific,
    )


def _native(emit: Emitter, ptx: InlinePtx, operands: Sequence[Value]) -> Value:
    nodes = [
        _to_register(emit, part)
        for operand in operands
        for part in (operand.parts[:1] if isinstance(operand.type, Array) else operand.parts)
    ]
    leaves: Any = ptx.returns.leaves
    registers = [_register_type(leaf) for leaf in leaves]
    results = assemble(emit, ptx.instructions, registers, *nodes, **_EFFECTS[ptx.effects])
    parts = [
        result if result.type is leaf else emit.from_bits(result, leaf)
        for result, leaf in zip(results, leaves, strict=True)
    ]
    return Value(ptx.returns, parts) if parts else NONE


def _register_type(leaf: Machine) -> Machine:
    """PTX has no 8-bit registers, and keeps 16-bit floats in untyped ones."""
    return types.uint16 if isinstance(leaf, Number) and leaf.bits in (8, 16) else leaf


def _to_register(emit: Emitter, node: Node) -> Node:
    type = _register_type(node.type)
    if type is node.type:
        return node
    return emit.as_bits(node) if node.type.is_float else emit.cast(node, type)
