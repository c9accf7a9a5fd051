"""Memory that a thread takes from the device's heap while the kernel runs."""

from typing import Any, NamedTuple

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.reshaping import extent_node
from ptxjit.intrinsics.arrays.shapes import require
from ptxjit.intrinsics.declare import AnyArray, DType, element_of, intrinsic
from ptxjit.intrinsics.memory.allocations import site_here
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Op
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Pointer, Space, int64, uint64

# (bytes); attr: a Request. Gives null if there is no room. Each run of it is memory of its own.
MALLOC = Op("malloc", writes=True)
FREE = Op("free", writes=True)  # (pointer)

_MAX_BYTES = 2**48

DEFAULT_HEAP_BYTES = 8 << 20  # CUDA's.

# The CPU takes its blocks from the C library, and counts their bytes so that it runs out as a GPU
# would. Each block starts with its size.
_HEADER_BYTES = 16
_USED = "@heap$used"


class Request(NamedTuple):
    site: ops.Site
    alignment: int = WIDEST_ACCESS
    capacity: int = DEFAULT_HEAP_BYTES  # Of the heap. Only the CPU's code needs to know it.


@intrinsic
def malloc(n: int, dtype: Any) -> Any:
    """An uninitialised array of `n` elements from the device's heap, until it is given to `free`.

    `n` need not be constant. If the heap has no room, the thread raises `MemoryError`.
    See `set_heap_size`.
    """


@overload(malloc)
def _(emit: Emitter, n: Value, dtype: DType) -> Value:
    element = element_of(dtype)
    n = emit.unwrap(n)
    count = extent_node(emit, n)
    if n.type.is_signed:
        require(emit, emit.compare(count, ">=", 0), "cannot allocate ", count, " elements")
    exhausted = (
        *("the device heap has no room for ", n.node, f" elements of {element}; "),
        "`free()` what is no longer needed, or call `set_heap_size()` before the first launch",
    )
    is_modest = emit.compare(emit.cast(count, uint64), "<=", _MAX_BYTES // element.itemsize)
    emit.check(is_modest, MemoryError, *exhausted)
    nbytes = emit.binary(ops.MAX, emit.binary(ops.MUL, count, element.itemsize), 1)
    request = Request(site_here(emit, element, None))
    pointer = emit.op(MALLOC, Pointer(Space.GLOBAL), nbytes, attr=request)
    emit.check(emit.compare(emit.op(ops.BITCAST, int64, pointer), "!=", 0), MemoryError, *exhausted)
    return arrays.array_value(element, "C", pointer, [count])


@intrinsic
def free(array: Any) -> None:
    """Give back an array that came from `malloc`. Neither it nor a view of it may be used again."""


@overload(free)
def _(emit: Emitter, array: AnyArray) -> None:
    emit.op(FREE, None, arrays.pointer(array))


def _call_library(code: Code, name: str, type: str, argument: Operand) -> Operand:
    # Otherwise LLVM may drop an allocation, and with it the error for a full heap.
    return code.call(name, type, argument, attributes="nobuiltin nounwind")


@lowers(MALLOC, "cuda")
def _(code: Code, node: Node, nbytes: Operand) -> Operand:
    block = _call_library(code, "malloc", "ptr", nbytes)
    # PTX does not say what a null pointer becomes in another space.
    converted = code.cast("addrspacecast", block, code.module.type(node.type))
    failed = code.binary("icmp eq", block, literal("ptr", "null"))
    return code.select(failed, literal(converted.type, "null"), converted)


@lowers(FREE, "cuda")
def _(code: Code, node: Node, pointer: Operand) -> None:
    _call_library(code, "free", "void", code.cast("addrspacecast", pointer, "ptr"))


@lowers(MALLOC, "cpu")
def _(code: Code, node: Node, nbytes: Operand) -> Operand:
    null = literal("ptr", "null")
    result, granted, done = code.alloca("ptr", 8), code.fresh("granted"), code.fresh("allocated")
    total = code.binary("add", nbytes, _HEADER_BYTES)
    used = code.binary("add", _count(code, "add", total), total)
    fits, refused = code.branch(code.binary("icmp sle", used, node.attr.capacity))
    code.start(fits)
    block = _call_library(code, "malloc", "ptr", total)
    code.do(f"br {code.binary('icmp ne', block, null)}, label %{granted}, label %{refused}")
    code.start(granted)
    code.store_word(block, 0, total)
    code.store_word(result, 0, code.offset(block, _HEADER_BYTES))
    code.do(f"br label %{done}")
    code.start(refused)
    _count(code, "sub", total)
    code.store_word(result, 0, null)
    code.do(f"br label %{done}")
    code.start(done)
    return code.load_word(result, 0, "ptr")


@lowers(FREE, "cpu")
def _(code: Code, node: Node, pointer: Operand) -> None:
    block = code.offset(pointer, -_HEADER_BYTES)
    _count(code, "sub", code.load_word(block, 0))
    _call_library(code, "free", "void", block)


def _count(code: Code, operation: str, nbytes: Operand) -> Operand:
    code.module.define(_USED, f"{_USED} = internal global i64 0")
    return code.value("i64", f"atomicrmw {operation} ptr {_USED}, {nbytes} monotonic")
