"""Signatures as users write them: `void(float32[:], int64)`, the same as a string, or a tuple."""

from __future__ import annotations

import ast
from typing import Any

from ptxjit import types
from ptxjit.errors import ArgumentError
from ptxjit.types import Signature, Type

TYPE_NAMES: dict[str, Type] = {
    **{name: number for name, number in types.NUMBERS.items() if not number.weak},
    **{
        f"{kind}{size}": types.from_dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)
    },
    **{code: types.from_dtype(code) for code in ("b1", "f2", "f4", "f8", "c8", "c16")},
    "boolean": types.boolean,
    "bool_": types.boolean,
    "byte": types.uint8,
    "intc": types.int32,
    "uintc": types.uint32,
    "int_": types.int64,
    "intp": types.int64,
    "uintp": types.uint64,
    "double": types.float64,
    "void": types.void,
    "none": types.void,
}


def parse_signature(written: Any) -> Signature:
    if isinstance(written, str):
        written = _evaluate_text(written)
    if isinstance(written, Signature):
        return written
    parameters = written if isinstance(written, tuple | list) else (written,)
    return Signature(None, tuple(_parameter_type(parameter) for parameter in parameters))


def _parameter_type(written: Any) -> Type:
    if isinstance(written, str):
        written = _evaluate_text(written)
    if isinstance(written, Type):
        return written
    return types.void if written is None else types.from_dtype(written)


def _evaluate_text(text: str) -> Any:
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError) as error:
        raise ArgumentError(f"cannot read the signature {text!r}: {error}") from None


def _evaluate(node: ast.expr) -> Any:
    """Only names of types, calls, subscripts and tuples: the text is never run."""
    match node:
        case ast.Name(name) if name in TYPE_NAMES:
            return TYPE_NAMES[name]
        case ast.Constant(value) if value is None:
            return types.void
        case ast.Tuple(items):
            return tuple(map(_evaluate, items))
        case ast.Call(result, parameters, []):
            return Type.__call__(_evaluate(result), *map(_evaluate, parameters))
        case ast.Subscript(element, axes):
            return _evaluate(element)[_evaluate(axes)]
        case ast.Slice(None, None, step):
            return slice(None, None, step and ast.literal_eval(step))
    raise ValueError(f"`{ast.unparse(node)}` is not a type")
