"""Names the parameters of a PTX entry in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxjit.compiler import Compiled
from ptxjit.frontend.values.composites import argument_parts
from ptxjit.ir.nodes import Function
from ptxjit.ir.tensor_maps import MAP_BYTES
from ptxjit.types import Array, Machine, Number, Pointer, Type


class Parameter(NamedTuple):
    name: str  # Such as `x.shape[0]`.
    type: str  # "pointer", or the name of a NumPy dtype.
    nbytes: int


def entry_parameters(compiled: Compiled) -> list[Parameter]:
    """In the order in which a launch passes them."""
    function = compiled.function
    names = word_names(compiled.typed)
    names += [f"gridDim.{axis}" for axis in "xyz" if compiled.geometry.takes_grid]
    found = [_parameter(n, p.type) for n, p in zip(names, function.entry.params, strict=True)]
    if compiled.effects.reports:
        found += [Parameter("mailbox", "pointer", 8), Parameter("token", "int64", 8)]
    for map in compiled.geometry.tensor_maps:
        found.append(Parameter(f"tensor map of {names[map.pointer]}", "CUtensorMap", MAP_BYTES))
    return found


def word_names(typed: Function) -> list[str]:
    """A name for each leaf of the arguments."""
    return [leaf for _, name, type in argument_parts(typed) for leaf in _leaf_names(name, type)]


def _parameter(name: str, type: Machine) -> Parameter:
    if isinstance(type, Pointer):
        return Parameter(name, "pointer", 8)
    return Parameter(name, type.name, max(type.bits // 8, 1))


def _leaf_names(name: str, type: Type) -> Iterator[str]:
    match type:
        case Array():
            yield name
            for attribute in ("shape", "strides")[: 1 + (type.layout == "A")]:
                yield from (f"{name}.{attribute}[{axis}]" for axis in range(type.ndim))
        case Number(is_complex=True):
            yield from (f"{name}.real", f"{name}.imag")
        case _:
            yield from [name] * len(type.leaves)
