"""Writes LLVM IR as text, for llvmlite to parse.

`llvmlite.ir` has no way to say volatile, a synchronisation scope, a token or most attributes,
all of which kernels need.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ptxjit import types
from ptxjit.ir.ops import Allocation, Failure
from ptxjit.types import Number, Pointer, Tuple

if TYPE_CHECKING:
    from ptxjit.ir.nodes import Node
    from ptxjit.lowering.common.lineinfo import LineTable
    from ptxjit.lowering.common.target import Target
    from ptxjit.source import Span

_FLOATS = {
    types.float16: "half",
    types.bfloat16: "bfloat",
    types.float32: "float",
    types.float64: "double",
}
_SELF = re.compile(r"(?<=^distinct !\{)!self")  # Not one in a file's name.
_SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}


class Operand(NamedTuple):
    """An LLVM value. It formats with its type, as most instructions want it."""

    type: str
    ref: str

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        return _SUFFIXES.get(self.type, self.type)


def literal(type: str, value: object) -> Operand:
    """A constant, from its LLVM type and its text."""
    return Operand(type, str(value))


class Module:
    """One LLVM module in the making."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.failures: dict[Failure, int] = {}  # Each with the number that a thread reports.
        self.library_calls: set[str] = set()  # The libdevice functions to link.
        self.ptx_version = 0  # The least that the instructions need, as in 78 for 7.8.
        self.is_specific = False  # To its architecture, as sm_90a is: later ones cannot run it.
        self.is_settled = False  # A short run of LLVM's optimiser is enough for it.
        self.has_float16 = self.has_bfloat16 = False
        self.argument_count = 0  # The words of a launch on the CPU, before its tensor maps.
        self.shared_offsets: dict[Allocation, int] = {}
        self.local_arrays: dict[str, Node] = {}  # By the name of the `alloca`.
        # Which of how many arrays an access reaches, where those are known not to overlap.
        self.array_numbers: dict[Node, tuple[int, int]] = {}
        self.alias_scopes: dict[Hashable, str] = {}  # The metadata of each kind of access so far.
        self._numbers: dict[Hashable, int] = {}
        self._definitions: dict[Hashable, str] = {}
        self._metadata: dict[str, str] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._definitions

    def define(self, key: Hashable, text: str, first: bool = False) -> None:
        """Add a function, a declaration or a global, unless one with this key is there."""
        if first:
            self._definitions = {key: text, **self._definitions}
        self._definitions.setdefault(key, text)

    def number(self, thing: Hashable) -> int:
        """A number for naming `thing`, the same each time."""
        return self._numbers.setdefault(thing, len(self._numbers))

    def metadata(self, text: str) -> str:
        """The name of the metadata node with this text, in which `!self` refers to itself."""
        return self._metadata.setdefault(text, f"!{len(self._metadata)}")

    def type(self, type: Any) -> str:
        if isinstance(type, Number):
            return _FLOATS.get(type) or f"i{type.bits}"
        if isinstance(type, Pointer):
            return self.target.pointer_type(type.space)
        if isinstance(type, Tuple):
            return "{" + ", ".join(map(self.type, type.members)) + "}"
        assert type is None
        return "void"

    def constant(self, type: Any, value: float) -> Operand:
        name = self.type(type)
        if isinstance(type, Pointer):
            return Operand(name, f"inttoptr (i64 {value} to {name})" if value else "null")
        if type.is_float and type.bits == 8:
            return Operand(name, str(type.dtype.type(value).view("i1")))
        if type.is_float:
            # LLVM reads the bits of a double for every float type, if the value is exact in it.
            return Operand(name, "0x" + struct.pack(">d", value).hex().upper())
        return Operand(name, str(value))

    def __str__(self) -> str:
        metadata = (f"{n} = {_SELF.sub(n, text)}" for text, n in self._metadata.items())
        return "\n".join([*self._definitions.values(), *metadata]) + "\n"


class Code:
    """The body of one LLVM function in the making."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.target = module.target
        self.context: dict[str, Operand] = {}  # What the target passes besides the arguments.
        self.label = "entry"
        self.lines: list[str] = []
        self.prologue: list[str] = []
        self.wrapping_offsets: Counter[Operand] = Counter()  # How many so far, from each pointer.
        self.line_table: LineTable | None = None
        self._location = ""
        self._count = 0

    def locate(self, span: Span | None) -> None:
        """Say where the next instructions come from. With None, it is where the last did."""
        if self.line_table is not None and span is not None:
            self._location = f", !dbg {self.line_table.location(span)}"

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def value(self, type: str, instruction: str) -> Operand:
        ref = self.fresh("%v")
        self.do(f"{ref} = {instruction}")
        return Operand(type, ref)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}{self._location}")

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def branch(self, condition: Operand) -> tuple[str, str]:
        """End the block, and return fresh labels for true and for false."""
        then, otherwise = self.fresh("then"), self.fresh("else")
        self.do(f"br {condition}, label %{then}, label %{otherwise}")
        return then, otherwise

    def binary(self, opcode: str, left: Operand, right: Operand | int) -> Operand:
        type = "i1" if opcode.startswith(("icmp", "fcmp")) else left.type
        ref = right.ref if isinstance(right, Operand) else right
        return self.value(type, f"{opcode} {left}, {ref}")

    def select(self, condition: Operand, then: Operand, otherwise: Operand) -> Operand:
        return self.value(then.type, f"select {condition}, {then}, {otherwise}")

    def cast(self, opcode: str, operand: Operand, type: str) -> Operand:
        return (
            operand if operand.type == type else self.value(type, f"{opcode} {operand} to {type}")
        )

    def alloca(self, type: str, alignment: int) -> Operand:
        ref = self.fresh("%slot")
        self.prologue.append(f"  {ref} = alloca {type}, align {alignment}")
        return Operand("ptr", ref)

    def vector(self, values: Sequence[Operand]) -> Operand:
        vector = literal(f"<{len(values)} x {values[0].type}>", "poison")
        for index, value in enumerate(values):
            vector = self.value(vector.type, f"insertelement {vector}, {value}, i32 {index}")
        return vector

    def array(self, values: Sequence[Operand]) -> Operand:
        """Memory on the stack that holds `values`, which are of one type."""
        type = values[0].type
        array = self.alloca(f"[{len(values)} x {type}]", 8)
        for index, value in enumerate(values):
            place = self.value("ptr", f"getelementptr {type}, {array}, i64 {index}")
            self.do(f"store {value}, {place}")
        return array

    def offset(self, pointer: Operand, nbytes: Operand | int) -> Operand:
        nbytes = nbytes if isinstance(nbytes, Operand) else literal("i64", nbytes)
        return self.value(pointer.type, f"getelementptr inbounds i8, {pointer}, {nbytes}")

    def load_word(self, record: Operand, index: int, type: str = "i64") -> Operand:
        """Read from a record of 8-byte slots."""
        return self.value(type, f"load {type}, {self.offset(record, 8 * index)}, align 8")

    def store_word(self, record: Operand, index: int, value: Operand) -> None:
        self.do(f"store {value}, {self.offset(record, 8 * index)}, align 8")

    def call(
        self, name: str, type: str, *args: Operand, attributes: str = "", flags: str = ""
    ) -> Operand:
        """Call a function, and declare it unless the module defines it."""
        if name not in self.module.library_calls and name not in self.module:
            parameters = ", ".join(arg.type for arg in args)
            self.module.define(name, f"declare {type} @{name}({parameters}) {attributes}")
        return self._call(f"{flags} {type} @{name}({join(args)})", type)

    def assembly(
        self, text: str, constraints: str, type: str, *args: Operand, effects: bool = True
    ) -> Operand:
        """Inline assembly. With `effects` it is neither moved, dropped nor made conditional."""
        callee = f'{"asm sideeffect" if effects else "asm"} {quote(text)}, "{constraints}"'
        attributes = "convergent nounwind" if effects else "nounwind memory(none)"
        return self._call(f"{type} {callee}({join(args)}) {attributes}", type)

    def _call(self, text: str, type: str) -> Operand:
        if type != "void":
            return self.value(type, f"call {text}")
        self.do(f"call {text}")
        return Operand(type, "")

    def finish(self, name: str, heading: str) -> None:
        """Add this to the module, as `define <heading> {...}`."""
        lines = [f"define {heading} {{", "entry:", *self.prologue, *self.lines, "}"]
        self.module.define(name, "\n".join(lines))


def aggregate(code: Code, values: Sequence[Operand]) -> Operand:
    """An LLVM struct that holds `values`."""
    packed = literal("{" + ", ".join(value.type for value in values) + "}", "poison")
    for index, value in enumerate(values):
        packed = code.value(packed.type, f"insertvalue {packed}, {value}, {index}")
    return packed


def join(operands: Sequence[Operand]) -> str:
    return ", ".join(map(str, operands))


def quote(text: str | bytes) -> str:
    """An LLVM string literal. Whatever `text` holds, it stays text."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(escaped)}"'
