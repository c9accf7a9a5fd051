"""Reads the text that `printing` writes, line by line.

Values and blocks may have any names. The first block is the entry, and a value is defined above
its uses. A node with no result may have a name too, as in `%w = store ...`, for a test to refer to.
Each node's span is its line of the text, so that later errors point there.
"""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ptxjit.errors import InvalidValueError
from ptxjit.ir import notation, ops
from ptxjit.ir.nodes import (
    BRANCH,
    JUMP,
    OPS_BY_NAME,
    PARAM,
    RETURN,
    UNREACHABLE,
    Block,
    Function,
    Node,
    Op,
    const,
)
from ptxjit.ir.printing import BLOCK_FLAGS, SETTINGS, Names, implied_type, variable_of
from ptxjit.ir.tiles import Tile
from ptxjit.source import Span
from ptxjit.types import NUMBERS, Pointer, Signature, Space, Tuple, Type, boolean, void

_EXITS = {JUMP: 1, BRANCH: 2, RETURN: 0, UNREACHABLE: 0}  # With the number of their targets.
_MACHINE_TYPES: dict[str, Any] = {
    **{name: type for name, type in NUMBERS.items() if type.leaves == (type,)},
    **{repr(Pointer(space)): Pointer(space) for space in Space},
}

_HEADING = re.compile(r"(kernel|function) +('.*?'|\".*?\"|[^\s(]+)(\(.*?\))(?: *-> *([^'\"].*))?")
_SETTING = re.compile(r"([a-z_][\w.]*) *(\+?=) *(.*)")
_DEFINITION = re.compile(r"(@[\w.]+) *= *(.*)")
_LABEL = re.compile(r"(\w[\w.]*) *(?:\((.*)\))? *(?:\[(.*)\])?:")
_DECLARATION = re.compile(r"(%[\w.]+)(?:\[(.*?['\"]|None)\])?(?:: *(.*?)(?: +in +\[(.*)\])?)?")
_OPERATION = re.compile(r"(\w+)((?:\.\w+)*)(?:\[(.*)\])?(?: +([^\[\]]*?))??(?: *-> *([\w., ]+))?")
_TILE = re.compile(r"tile +(\w+)\[([\d, ]+)\]")
_NUMBER = re.compile(r"(?:([\w*]+)\()?(-?(?:\d+|(\d[\d.e+-]*|inf|nan)))(?(1)\))")


class ParseError(InvalidValueError):
    """Text is not well-formed IR."""


def parse(text: str, file: str = "<text>", names: Names | None = None) -> Function:
    """`names`, if given, is filled with the name of each value and block. See also `verify`."""
    parser = _Parser(text, file)
    function = parser.function()
    if names is not None:
        names.update({node: name for name, node in parser.values.items()})
        names.update({block: name for name, block in parser.blocks.items()})
    return function


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = dict(_statements(text))
        self.span = Span(file, "", 1, 1)
        self.values: dict[str, Node] = {}
        self.blocks: dict[str, Block] = {}
        self.attributes: dict[str, Any] = {}

    @contextmanager
    def at(self, number: int) -> Iterator[str]:
        """Gives the line, and reports a `ValueError` or a `TypeError` as a fault in it."""
        self.span = self.span._replace(line=number, end_line=number)
        try:
            yield self.lines[number]
        except (ValueError, TypeError) as error:
            raise ParseError(f"{self.file}:{number}: {error}\n    {self.lines[number]}") from None

    def function(self) -> Function:
        if not self.lines:
            raise ParseError(f"{self.file}: there is no function in this text")
        first, *rest = self.lines
        with self.at(first) as line:
            function = _heading(line)
        self.span = self.span._replace(function=function.name)
        # Blocks and attributes are used above their definitions, so those are collected first.
        sections: list[list[int]] = []
        for number in rest:
            with self.at(number) as line:
                if found := _DEFINITION.fullmatch(line):
                    _define(self.attributes, found[1], notation.read(found[2]))
                elif found := _LABEL.fullmatch(line):
                    _define(self.blocks, found[1], Block())
                    sections.append([number])
                elif sections:
                    sections[-1].append(number)
                else:
                    _apply_setting(function, line)
        with self.at(first):
            if not sections:
                raise ValueError("a function needs a block, such as `b0:`")
        for block, section in zip(self.blocks.values(), sections, strict=True):
            self.block(block, section)
        function.entry = next(iter(self.blocks.values()))
        reached = set(function.blocks())
        for block, section in zip(self.blocks.values(), sections, strict=True):
            with self.at(section[0]):
                if block not in reached:
                    raise ValueError("nothing leads to this block")
        return function

    def block(self, block: Block, section: list[int]) -> None:
        label, *body = section
        with self.at(label) as line:
            _, params, flags = _parts(_LABEL, line, "a label")
            for declaration in re.split(r", *(?=%)", params) if params else ():
                block.params.append(self.declare(declaration, Node(PARAM, None, span=self.span)))
            for name, value in notation.read_arguments(flags or "", BLOCK_FLAGS).items():
                setattr(block, name, value)
        has_exit = False
        for number in body:
            with self.at(number) as line:
                if has_exit:
                    raise ValueError("this follows the exit of its block; is a label missing?")
                has_exit = self.statement(block, line)
        with self.at(section[-1]):
            if not has_exit:
                raise ValueError(f"a block must end with one of {', '.join(map(str, _EXITS))}")

    def statement(self, block: Block, line: str) -> bool:
        """Adds a node to `block`, and returns whether it is the exit."""
        declaration, operation = "", line
        if line.startswith("%"):
            declaration, _, operation = (part.strip() for part in line.partition("="))
        name, mode, attr, operands, targets = _parts(_OPERATION, operation, "`op[attr] %a, %b`")
        op = _op_named(name)
        args = self.operands(op, _items(operands))
        node = Node(op, None, args, self.attribute(mode, attr), self.span)
        if declaration:
            self.declare(declaration, node)
        successors = [_look_up(self.blocks, label, "block") for label in _items(targets)]
        if len(successors) != _EXITS.get(op, 0):
            raise ValueError(f"`{op}` takes {_EXITS.get(op, 'no')} targets after `->`")
        if op in _EXITS:
            block.exit, block.successors = node, successors
        else:
            block.nodes.append(node)
        return op in _EXITS

    def declare(self, text: str, node: Node) -> Node:
        name, variable, type, range = _parts(_DECLARATION, text, "`%name: type in [low, high]`")
        node.type = None if type is None else _machine_type(type)
        if node.op is PARAM:
            node.attr = variable_of(name) if variable is None else notation.read(variable)
        match None if range is None else notation.read(range):
            case (int(low), int(high)):
                node.range = low, high
            case _ if range is not None:
                raise ValueError(f"a range is two integers, but this is [{range}]")
        _define(self.values, name, node)
        return node

    def attribute(self, mode: str, text: str | None) -> Any:
        if mode and text is not None:
            raise ValueError("an op has a mode or an attribute, but not both")
        if mode:
            flags = dict.fromkeys(ops.Mode._fields, True)
            return ops.Mode(**{flag: _look_up(flags, flag, "mode") for flag in mode[1:].split(".")})
        if text is not None and text.startswith("@"):
            return _look_up(self.attributes, text, "attribute")
        return None if text is None else notation.read(text)

    def operands(self, op: Op, texts: list[str]) -> list[Node]:
        named = [text for text in texts if text.startswith("%")]
        peers = [_look_up(self.values, text, "value above") for text in named]
        return [self.values.get(text) or _constant(text, op, peers) for text in texts]


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """The numbered lines, less comments. One that ends with a comma goes on in the next."""
    start, pending = 0, ""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            start, pending = (start, f"{pending} {line}") if pending else (number, line)
            if not pending.endswith(","):
                yield start, pending
                pending = ""
    if pending:
        yield start, pending


def _heading(line: str) -> Function:
    kind, name, args, result = _parts(_HEADING, line, "`kernel name(types)`")
    types = notation.read(f"({args[1:-1]},)") if args[1:-1].strip() else ()
    returned = void if result is None else notation.read(result)
    for each in (*types, returned):
        if not isinstance(each, Type):
            raise ValueError(f"{each!r} is not a type")
    name = notation.read(name) if name[0] in "'\"" else name
    return Function(name, Signature(returned, types), Block(), is_kernel=kind == "kernel")


def _apply_setting(function: Function, line: str) -> None:
    path, operator, text = _parts(_SETTING, line, "a label, or a setting such as `facts.block = `")

    def changed(old: Any, fields: list[str]) -> Any:
        if not fields:
            return (*old, notation.read(text)) if operator == "+=" else notation.read(text)
        _look_up(notation.fields_of(type(old)) or {}, fields[0], "field")
        is_dataclass = hasattr(old, "__dataclass_fields__")
        change = {fields[0]: changed(getattr(old, fields[0]), fields[1:])}
        return dataclasses.replace(old, **change) if is_dataclass else old._replace(**change)

    setting, *fields = path.split(".")
    _look_up(SETTINGS, setting, "setting")
    setattr(function, setting, changed(getattr(function, setting), fields))


def _op_named(name: str) -> Op:
    found = list(_look_up(OPS_BY_NAME, name, "op"))
    if len(found) != 1:
        raise ValueError(f"{len(found)} ops are called `{name}`")
    op: Op = found[0]
    return op


def _machine_type(text: str) -> Any:
    if text.startswith("(") and text.endswith(")"):
        return Tuple(tuple(map(_machine_type, _items(text[1:-1].rstrip(",")))))
    if found := _TILE.fullmatch(text):
        return Tile(_look_up(NUMBERS, found[1], "type"), tuple(map(int, _items(found[2]))))
    return _look_up(_MACHINE_TYPES, text, "type")


def _constant(text: str, op: Op, peers: list[Node]) -> Node:
    if text in ("true", "false"):
        return const(boolean, text == "true")
    named, digits, as_float = _parts(_NUMBER, text, "an operand such as `%a`, `1` or `int32(1)`")
    type = _machine_type(named) if named else implied_type(op, peers, as_float is not None)
    value = int(digits) if as_float is None else float(digits)
    node = const(type, value)
    if isinstance(node.attr, int) and node.attr != value:
        raise ValueError(f"{digits} is not a value of {type}")
    return node


def _parts(pattern: re.Pattern[str], text: str, expected: str) -> tuple[Any, ...]:
    if (found := pattern.fullmatch(text)) is None:
        raise ValueError(f"expected {expected}, but found `{text}`")
    return found.groups()


def _items(text: str | None) -> list[str]:
    return [item.strip() for item in text.split(",")] if text else []


def _define(table: dict[str, Any], name: str, value: Any) -> None:
    if name in table:
        raise ValueError(f"`{name}` is defined twice")
    table[name] = value


def _look_up(table: dict[str, Any], name: str, what: str) -> Any:
    if name not in table:
        raise ValueError(f"there is no {what} called `{name}`{_suggestion(name, table)}")
    return table[name]


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f"; did you mean `{close[0]}`?" if close else ""
