"""Lowers accesses of runs. None branches, so a thread's loads are all in flight together."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.ir import runs
from ptxjit.ir.nodes import CONST, Node
from ptxjit.lowering.common.code import Code, Operand, aggregate
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Space

_SPACES = {Space.GLOBAL: ".global", Space.SHARED: ".shared", Space.CONSTANT: ".const"}
_CONSTRAINTS = {"i8": "h", "i16": "h", "i32": "r", "i64": "l"}
_VECTOR_ATOMICS_PTX = 81


class _Words:
    """A run as the registers that PTX moves: 32 bits each, unless the whole run is shorter."""

    def __init__(self, code: Code, node: Node) -> None:
        members = runs.members(node)
        self._code, self._type, self._length = code, code.module.type(members[0]), len(members)
        self._run = f"<{len(members)} x {self._type}>"
        self.nbytes = len(members) * members[0].itemsize
        self.count = max(self.nbytes // 4, 1)
        self.type = f"i{8 * self.nbytes // self.count}"
        self.vector = f"<{self.count} x {self.type}>"
        self.register = "i16" if self.type == "i8" else self.type
        width = f".v{self.count}" if self.count > 1 else ""
        self.form = f"{width}.b{self.type[1:]}"
        self.space = _SPACES.get(node.args[0].type.space, "")

    def packed(self, numbers: Sequence[Operand]) -> Operand:
        return self._code.cast("bitcast", self._code.vector(numbers), self.vector)

    def unpacked(self, vector: Operand) -> Operand:
        run = self._code.cast("bitcast", vector, self._run)
        return aggregate(self._code, _elements(self._code, run, self._type, self._length))

    def registers(self, vector: Operand) -> list[Operand]:
        words = _elements(self._code, vector, self.type, self.count)
        return [self._code.cast("zext", word, self.register) for word in words]

    def operands(self, first: int) -> str:
        return "{" + ", ".join(f"${first + at}" for at in range(self.count)) + "}"


def _elements(code: Code, vector: Operand, type: str, count: int) -> list[Operand]:
    return [code.value(type, f"extractelement {vector}, i32 {index}") for index in range(count)]


def _is_certain(node: Node) -> bool:
    return node.args[1].op is CONST and bool(node.args[1].attr)


@lowers(runs.LOAD_RUN, "cuda")
def _(code: Code, node: Node, pointer: Operand, condition: Operand, fill: Operand) -> Operand:
    words = _Words(code, node)
    if _is_certain(node):
        unchanging = f", !invariant.load {code.module.metadata('!{}')}" if node.attr else ""
        load = f"load {words.vector}, {pointer}, align {words.nbytes}{unchanging}"
        # Without `freeze`, LLVM loads the parts one by one if some are not used.
        return words.unpacked(code.value(words.vector, f"freeze {code.value(words.vector, load)}"))
    count, letter = words.count, _CONSTRAINTS[words.type]
    cache = ".nc" if node.attr and words.space == ".global" else ""
    text = f"@${count + 1} ld{words.space}{cache}{words.form} {words.operands(0)}, [${count}];"
    constraints = [*[f"={letter}"] * count, "l", "b", *map(str, range(count))]
    fills = words.registers(words.packed([fill] * len(runs.members(node))))
    type = words.register if count == 1 else "{" + ", ".join([words.register] * count) + "}"
    loaded = code.assembly(text, ",".join(constraints), type, pointer, condition, *fills)
    if count == 1:
        return words.unpacked(code.cast("trunc", loaded, words.type))
    parts = [code.value(words.type, f"extractvalue {loaded}, {at}") for at in range(count)]
    return words.unpacked(code.vector(parts))


@lowers(runs.STORE_RUN, "cuda")
def _(code: Code, node: Node, pointer: Operand, condition: Operand, *numbers: Operand) -> None:
    words = _Words(code, node)
    vector = words.packed(numbers)
    if _is_certain(node):
        code.do(f"store {vector}, {pointer}, align {words.nbytes}")
        return
    text = f"@$1 st{words.space}{words.form} [$0], {words.operands(2)};"
    constraints = ["l", "b", *[_CONSTRAINTS[words.type]] * words.count]
    code.assembly(text, ",".join(constraints), "void", pointer, condition, *words.registers(vector))


@lowers(runs.ADD_RUN, "cuda")
def _(code: Code, node: Node, pointer: Operand, condition: Operand, *numbers: Operand) -> None:
    type = node.args[2].type
    if type.bits == 16:
        words = _Words(code, node)
        values = words.registers(words.packed(numbers))
        rounding, kind = ".noftz", numbers[0].suffix + ("x2" if len(numbers) > 1 else "")
    else:
        values = [code.cast("bitcast", each, f"i{type.bits}") for each in numbers]
        rounding, kind = "", f"{'f' if type.is_float else 'u'}{type.bits}"
    width, operands = "", ", ".join(f"${2 + at}" for at in range(len(values)))
    if len(values) > 1:
        code.module.ptx_version = max(code.module.ptx_version, _VECTOR_ATOMICS_PTX)
        width, operands = f".v{len(values)}", f"{{{operands}}}"
    text = f"@$1 red.global.add{rounding}{width}.{kind} [$0], {operands};"
    constraints = ["l", "b", *(_CONSTRAINTS[each.type] for each in values)]
    code.assembly(text, ",".join(constraints), "void", pointer, condition, *values)


def _places(code: Code, node: Node, pointer: Operand, condition: Operand) -> list[Operand]:
    """On the CPU, a skipped access goes to memory that means nothing."""
    if not _is_certain(node):
        code.module.define("nowhere", f"@nowhere = internal global [{WIDEST_ACCESS} x i8] undef")
        pointer = code.select(condition, pointer, Operand("ptr", "@nowhere"))
    members = runs.members(node)
    return [code.offset(pointer, index * type.itemsize) for index, type in enumerate(members)]


@lowers(runs.LOAD_RUN, "cpu")
def _(code: Code, node: Node, pointer: Operand, condition: Operand, fill: Operand) -> Operand:
    places = _places(code, node, pointer, condition)
    loaded = [code.value(fill.type, f"load {fill.type}, {place}, align 1") for place in places]
    return aggregate(code, [code.select(condition, each, fill) for each in loaded])


@lowers(runs.STORE_RUN, "cpu")
def _(code: Code, node: Node, pointer: Operand, condition: Operand, *numbers: Operand) -> None:
    for number, place in zip(numbers, _places(code, node, pointer, condition), strict=True):
        code.do(f"store {number}, {place}, align 1")
