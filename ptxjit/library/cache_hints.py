"""Loads and stores of global memory that tell the caches how the data will be used.

A hint never changes a result, so the CPU back end ignores it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.intrinsics.arrays import indexing
from ptxjit.intrinsics.arrays.elements import load as load_element, store as store_element
from ptxjit.intrinsics.assembly import Instructions, assemble, by_architecture, check_alignment
from ptxjit.intrinsics.declare import intrinsic
from ptxjit.intrinsics.memory import vectors
from ptxjit.ir.nodes import Node
from ptxjit.library import words
from ptxjit.types import Array, Number, Space, uint32

GlobalArray = Annotated[
    Value,
    Accepts(
        "an array of numbers or vectors in global memory",
        lambda value: (
            isinstance(value.type, Array)
            and value.type.space is Space.GLOBAL
            and isinstance(value.type.element, Number | vectors.Vector)
        ),
    ),
]

_FORMS = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}


@intrinsic
def ldca(array: Any, i: Any) -> Any:
    """`array[i]`, cached at all levels."""


@intrinsic
def ldcg(array: Any, i: Any) -> Any:
    """`array[i]`, cached in L2 and not in L1."""


@intrinsic
def ldcs(array: Any, i: Any) -> Any:
    """`array[i]`, as streaming data that is read once, and so is evicted first."""


@intrinsic
def ldlu(array: Any, i: Any) -> Any:
    """`array[i]`, for the last time."""


@intrinsic
def ldcv(array: Any, i: Any) -> Any:
    """`array[i]`, fetched again even if it is cached."""


@intrinsic
def ldg(array: Any, i: Any) -> Any:
    """`array[i]`, through the read-only cache. No thread may write it during the launch."""


@intrinsic
def stwb(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, written back from the caches later."""


@intrinsic
def stcg(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, cached in L2 and not in L1."""


@intrinsic
def stcs(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, as streaming data that is evicted first."""


@intrinsic
def stwt(array: Any, i: Any, value: Any) -> None:
    """`array[i] = value`, written through L2 to system memory."""


def _accesses(emit: Emitter, element: Any, address: Node) -> Iterator[tuple[Node, slice]]:
    """The address of each instruction that an element takes, and the leaves that it moves."""
    check_alignment(emit, address, element.alignment, f"a {element}")
    step = len(element.leaves) * element.alignment // element.itemsize
    for index, first in enumerate(range(0, len(element.leaves), step)):
        yield arrays.offset(emit, address, index * element.alignment), slice(first, first + step)


def _registers(first: int, count: int) -> str:
    names = ", ".join(f"${first + index}" for index in range(count))
    return names if count == 1 else f"{{{names}}}"


@overload_each({ldca: "ca", ldcg: "cg", ldcs: "cs", ldlu: "lu", ldcv: "cv", ldg: "nc"})
def _(hint: str, emit: Emitter, array: GlobalArray, i: Value) -> Value:
    element = array.type.element
    address = indexing.element_address(emit, array, indexing.index_items(i))
    count = -(-element.alignment // 4)
    text = f"ld.global.{hint}.{_FORMS[element.alignment]} {_registers(0, count)}, [${count}];"

    def native() -> Value:
        parts = []
        for start, leaves in _accesses(emit, element, address):
            loaded = assemble(
                emit,
                Instructions(text),
                [uint32] * count,
                start,
                reads=True,
                communicates=hint == "cv",  # Its purpose is to see what others have written.
            )
            parts += words.unpack(emit, loaded, element.leaves[leaves])
        return Value(element, parts)

    portable = partial(load_element, emit, element, address)
    return by_architecture(emit, native, portable, is_hint=hint != "cv")


@overload_each({stwb: "wb", stcg: "cg", stcs: "cs", stwt: "wt"})
def _(hint: str, emit: Emitter, array: GlobalArray, i: Value, value: Value) -> Value:
    element = array.type.element
    address = indexing.element_address(emit, array, indexing.index_items(i))
    count = -(-element.alignment // 4)
    text = f"st.global.{hint}.{_FORMS[element.alignment]} [$0], {_registers(1, count)};"
    if isinstance(element, vectors.Vector):
        value = vectors.as_vector(emit, element, value)
    value = emit.convert(value, element)

    def native() -> Value:
        for start, leaves in _accesses(emit, element, address):
            stored = words.pack(emit, value.parts[leaves])
            assemble(emit, Instructions(text), [], start, *stored, writes=True)
        return NONE

    def portable() -> Value:
        store_element(emit, element, address, value)
        return NONE

    return by_architecture(emit, native, portable, is_hint=True)
