"""Writes typed IR as text that is the same in every process, to key the disk cache.

Typing has already turned every global, closure variable and callee into IR, so a key made from
this text cannot go stale. A value that has no faithful text is refused rather than guessed at.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import struct
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ptxjit.errors import UnsupportedError
from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import Block, Function, Node, Op
from ptxjit.lowering.target import Target, lowering_of
from ptxjit.types import NUMBERS, Array, Number, Static, Struct, Type

_LITERALS = frozenset([type(None), bool, int, str, range])
_NODE_FIELDS = [name for name in Node.__slots__ if name not in ("__weakref__", "args", "op")]
_BLOCK_FIELDS = [
    name for name in Block.__slots__ if name not in ("exit", "nodes", "params", "successors")
]


class NoStableText(Exception):
    """Another process could not tell this value from one that compiles differently."""


class Fingerprint:
    """`digest` stands for a typed function on a target. `objects` has what it holds, by text."""

    def __init__(self, typed: Function, target: Target) -> None:
        self.objects: dict[str, Any] = dict(NUMBERS)
        self._target = target
        self._texts: dict[int, tuple[str, object]] = {}  # Holding the object keeps its id taken.
        self._serials: dict[object, int] = {}
        self._operations: dict[Op, str] = {}
        lines = [self.text(target), *self._lines(typed)]
        self.digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def text(self, value: Any) -> str:
        if type(value) in _LITERALS:
            return ascii(value)
        known = self._texts.get(id(value))
        if known is None:
            known = self._texts[id(value)] = self._spell(value), value
            self.objects.setdefault(*known)
        return known[0]

    def _lines(self, typed: Function) -> Iterable[str]:
        rest = {k: v for k, v in vars(typed).items() if k not in ("entry", "signature")}
        yield self.text(rest)
        yield " ".join(map(self._outline, typed.signature.args))
        blocks = {block: index for index, block in enumerate(typed.blocks())}
        names: dict[Node, str] = {}
        for block in blocks:
            successors = [blocks[successor] for successor in block.successors]
            fields = self._joined(getattr(block, name) for name in _BLOCK_FIELDS)
            yield f"block {len(block.params)} {successors} {fields}"
            for node in (*block.params, *block.nodes, block.exit):
                # Each node comes after its arguments, except constants, which are in no block.
                args = ",".join([names.get(arg) or self._node(arg) for arg in node.args])
                names[node] = f"%{len(names)}"
                yield f"{self._node(node)} {args}"

    def _node(self, node: Node) -> str:
        if node.op not in self._operations:
            self._operations[node.op] = self._operation(node)
        fields = ",".join([self.text(getattr(node, name)) for name in _NODE_FIELDS])
        return f"{self._operations[node.op]}({fields})"

    def _operation(self, node: Node) -> str:
        """A name need not be unique, and a user's lowering is code that we cannot vouch for."""
        try:
            lowering = lowering_of(node, self._target)
        except UnsupportedError:
            lowering = None
        return f"{self._joined([*vars(node.op).values(), lowering])}#{self._serial(node.op)}"

    def _outline(self, type: Type) -> str:
        """What passes can use of a parameter's type: where its arrays and leaves are."""
        if isinstance(type, Struct):
            return f"({' '.join(map(self._outline, type.members))})"
        if isinstance(type, Array):
            element = type.element
            return self._joined([str(type), element.itemsize, element.alignment])
        return f"[{self._joined(type.leaves)}]"

    def _spell(self, value: Any) -> str:
        kind = type(value)
        if kind is float:
            return f"float:{struct.pack('d', value).hex()}"
        if kind is bytes:
            return f"bytes:{hashlib.sha256(value).hexdigest()}"
        if kind in (tuple, list):
            return f"({self._joined(value)})"
        if kind is dict:
            return f"{{{self._joined(value.items())}}}"
        if kind is frozenset:
            return f"set({','.join(sorted(map(self.text, value)))})"
        if isinstance(value, np.dtype):
            return ascii(value)
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return f"{value.dtype!a}:{value.tobytes().hex()}"
        if isinstance(value, type) and issubclass(value, BaseException):
            # Code only reports which check failed, so all that matters is which are the same.
            return f"{value.__name__!a}#{self._serial(value)}"
        if kind is FunctionType and _is_ours(value.__globals__.get("__name__")):
            return self._spell_function(value)
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return f"{value.__self__.__name__}.{value.__name__}"
        if _is_ours(kind.__module__):
            return self._spell_ours(value)
        raise NoStableText(kind)

    def _spell_function(self, function: FunctionType) -> str:
        code = function.__code__
        name = f"{function.__globals__['__name__']}.{code.co_qualname}:{code.co_firstlineno}"
        self._texts[id(function)] = name, function  # It may be in its own closure.
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return f"{name}({self._joined([cells, function.__defaults__, function.__kwdefaults__])})"

    def _spell_ours(self, value: Any) -> str:
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        if type(value) is Number:
            return value.name
        if isinstance(value, enum.Enum):
            return f"{name}.{value.name}"
        if isinstance(value, Static):
            return f"{name}({self.text(value.value)})"
        if isinstance(value, tuple):
            return f"{name}({self._joined(value)})"
        if not dataclasses.is_dataclass(value):
            raise NoStableText(type(value))
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, ops.Allocation):
            fields["site"] = self._serial(value.site)  # It serves only to tell them apart.
        identity = f"#{self._serial(value)}" if type(value).__eq__ is object.__eq__ else ""
        return f"{name}({self._joined(fields.values())}){identity}"

    def _joined(self, values: Iterable[Any]) -> str:
        return ",".join(map(self.text, values))

    def _serial(self, value: object) -> int:
        return self._serials.setdefault(value, len(self._serials))


def _is_ours(module: str | None) -> bool:
    return (module or "").startswith("ptxjit.")
