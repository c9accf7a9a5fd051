"""What is known of an outside kernel's parameters, and the bytes that each argument becomes.

A cubin gives only sizes. PTX adds whether a number is a float, though not always, and a C++ symbol
adds signs, pointers, what they point to, and `const`.
"""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.runtime.prebuilt.mangling import Declaration, declaration_of

# An "integer" may have either sign and, at 8 bytes, may be a pointer. "bytes" may be anything.
Kind = Literal["bool", "signed", "unsigned", "integer", "float", "pointer", "bytes"]

_C_NUMBERS = {
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
_C_KINDS: dict[str, Kind] = {"bool": "bool", "int": "signed", "uint": "unsigned", "float": "float"}
_PTX_KINDS: dict[str, Kind] = {"s": "integer", "u": "integer", "f": "float", "b": "bytes"}

_COMMENT_OR_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?")
_PTX_TYPE = re.compile(r"\.([subf])(8|16|32|64|128)\b")
_PTX_LENGTH = re.compile(r"\[\s*(\w+)\s*\]")


@dataclass(frozen=True)
class Parameter:
    nbytes: int
    kind: Kind = "bytes"
    c_type: str = ""
    element: str | None = None  # The name of the dtype that a pointer points to.
    const: bool = False

    def __str__(self) -> str:
        kind = "value" if self.kind == "bytes" else self.kind
        return f"`{self.c_type}`" if self.c_type else f"a {8 * self.nbytes}-bit {kind}"

    def declared(self, c_type: str) -> Parameter:
        """This with what its C++ type adds."""
        if pointer := re.fullmatch(r"(.*?)((?: const| volatile)*)\*(?: restrict)?", c_type):
            element, const = _C_NUMBERS.get(pointer[1]), "const" in pointer[2]
            return Parameter(self.nbytes, "pointer", c_type, element, const)
        family = _C_NUMBERS.get(c_type, "").rstrip("0123456789")
        kind = "integer" if c_type == "char" else _C_KINDS.get(family, self.kind)
        return replace(self, kind=kind, c_type=c_type)

    def check_array(self, dtype: np.dtype[Any]) -> None:
        if self.nbytes != 8 or self.kind not in ("pointer", "integer", "bytes"):
            raise ArgumentError(f"expected {self}, but got an array")
        if self.element not in (None, dtype.name):
            raise ArgumentError(f"expected {self}, but got an array of {dtype.name}")

    def encode(self, value: Any) -> bytes:
        """The bytes for anything but an array."""
        may_point = self.nbytes == 8 and self.kind in ("pointer", "integer", "bytes")
        if may_point and (value is None or isinstance(value, ctypes.c_void_p)):
            return _integer_bytes((value and value.value) or 0, 8)
        if self.kind == "pointer":
            raise ArgumentError(
                f"expected {self}, so an array, None or a `ctypes.c_void_p`, but got {value!r}"
            )
        if self.kind == "bytes":
            return self._exact_bytes(value)
        is_integer = isinstance(value, int | np.integer | np.bool_)
        if self.kind == "float" and (is_integer or isinstance(value, float | np.floating)):
            with np.errstate(over="ignore"):
                return np.array(value, f"f{self.nbytes}").tobytes()
        if not is_integer:
            raise ArgumentError(f"expected {self}, but got {value!r}")
        bits = 8 * self.nbytes
        low = -(2 ** (bits - 1)) if self.kind in ("signed", "integer") else 0
        end = {"bool": 2, "signed": 2 ** (bits - 1)}.get(self.kind, 2**bits)
        if not low <= int(value) < end:
            raise InvalidValueError(f"{value} does not fit in {self}")
        return _integer_bytes(int(value), self.nbytes)

    def _exact_bytes(self, value: Any) -> bytes:
        if isinstance(value, np.generic):
            data = value.tobytes()
        elif isinstance(value, bytes | ctypes.Structure | ctypes.Union):
            data = bytes(value)
        else:
            raise ArgumentError(
                f"expected {self}, whose type the module does not give, so {value!r} cannot be "
                "converted; pass a NumPy scalar such as `np.int32(n)`, or a `ctypes.Structure`"
            )
        if len(data) != self.nbytes:
            raise ArgumentError(f"expected {self.nbytes} bytes, but {value!r} has {len(data)}")
        return data


def _integer_bytes(value: int, nbytes: int) -> bytes:
    return (value % (1 << 8 * nbytes)).to_bytes(nbytes, sys.byteorder)


@dataclass(frozen=True)
class Entry:
    symbol: str
    declaration: Declaration | None
    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, symbol: str, parameters: Sequence[Parameter]) -> Entry:
        declaration = declaration_of(symbol)
        if declaration is not None and len(declaration.parameters) == len(parameters):
            parameters = list(map(Parameter.declared, parameters, declaration.parameters))
        return cls(symbol, declaration, tuple(parameters))

    def __str__(self) -> str:
        return str(self.declaration or self.symbol)


def ptx_entries(ptx: str) -> list[Entry]:
    entries = {}
    for symbol, listed in _ENTRY.findall(_COMMENT_OR_STRING.sub(" ", ptx)):
        parameters = [_ptx_parameter(text) for text in listed.split(",") if text.strip()]
        entries[symbol] = Entry.of(symbol, parameters)
    return list(entries.values())


def _ptx_parameter(text: str) -> Parameter:
    type = _PTX_TYPE.search(text)
    if type is None:  # The handle of a texture, sampler or surface.
        return Parameter(8)
    nbytes = int(type[2]) // 8
    if length := _PTX_LENGTH.search(text):
        return Parameter(nbytes * int(length[1], 0))
    return Parameter(nbytes, "pointer" if re.search(r"\.ptr\b", text) else _PTX_KINDS[type[1]])


class NoSuchEntryError(InvalidValueError, KeyError):
    """A module has no kernel of that name, or more than one."""

    __str__ = ValueError.__str__  # That of KeyError adds quotes.


def find_entry(entries: Sequence[Entry], name: str) -> Entry:
    if not isinstance(name, str):
        raise ArgumentError(f"a kernel's name is a string, not {name!r}")
    found = [entry for entry in entries if entry.symbol == name] or [
        entry
        for entry in entries
        if entry.declaration and name.replace(" ", "") in entry.declaration.names
    ]
    if len(found) == 1:
        return found[0]
    listed = "".join(f"\n  {entry}" for entry in found or entries)
    if found:
        raise NoSuchEntryError(f"{name!r} could be any of these; name one in full:{listed}")
    raise NoSuchEntryError(f"the module has no kernel {name!r}. It has:{listed or ' none'}")
