"""Loads and stores one element, of any type, at an address."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.memory.tables import known_content
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.records import held_type
from ptxjit.types import Element, boolean, uint8

# By class, for elements that are not their leaves end to end.
loaders: dict[type, Callable[[Emitter, Any, Node], Value]] = {}
storers: dict[type, Callable[[Emitter, Any, Node, Value], None]] = {}


def load(emit: Emitter, element: Element, address: Node) -> Value:
    if type(element) in loaders:
        return loaders[type(element)](emit, element, address)
    parts = []
    for leaf, place, alignment in _leaf_places(emit, element, address):
        type_in_memory = _in_memory(leaf)
        known = known_content(place, type_in_memory)
        loaded = known or emit.op(ops.LOAD, type_in_memory, place, attr=alignment)
        parts.append(emit.cast(loaded, leaf))
    return as_numpy_scalar(Value(held_type(element), parts))


def store(emit: Emitter, element: Element, address: Node, value: Value) -> None:
    if type(element) in storers:
        storers[type(element)](emit, element, address, value)
        return
    parts = emit.convert(value, held_type(element)).parts
    places = list(_leaf_places(emit, element, address))
    for part, (leaf, place, alignment) in zip(parts, places, strict=True):
        emit.op(ops.STORE, None, place, emit.cast(part, _in_memory(leaf)), attr=alignment)


def _leaf_places(emit: Emitter, element: Element, address: Node) -> Iterator[tuple[Any, Node, int]]:
    """The first leaf has the whole element's alignment, so LLVM makes one wide access of them."""
    width = element.itemsize // len(element.leaves)
    for index, leaf in enumerate(element.leaves):
        offset = index * width
        yield leaf, arrays.offset(emit, address, offset), math.gcd(element.alignment, offset)


def _in_memory(leaf: Any) -> Any:
    return uint8 if leaf is boolean else leaf
