"""Where each shadow lies. Those of arguments are parameters, and the others start as zeros.

Dynamic shared memory holds the forward kernel's own, then the shadow of that, and then the shadows
of the static arrays if there is no room to declare those.
"""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.memory import is_declared
from ptxjit.passes.gradients.shadows import Shadows, moved_type
from ptxjit.types import Number, Pointer, Space, float32, int32, int64, uint8

_MOST_STATIC_BYTES = 48 * 1024
_ALIGNMENT = 16
_SIZE = "dynamic_smem_size"


def _is_dynamic(root: Node) -> bool:
    return root.op is ops.SHARED and root.attr.nbytes is None


def _rounded_up(nbytes: int, multiple: int) -> int:
    return nbytes + -nbytes % multiple


class Allocator:
    """A backward launch needs `factor` times the dynamic shared memory, and `added_bytes` more."""

    def __init__(self, shadows: Shadows) -> None:
        self._shadows, accesses = shadows, shadows.memory.accesses
        self._declared = [root for root in shadows.roots if is_declared(root)]
        self._dynamic = next(filter(_is_dynamic, accesses), None)
        self.factor = 2 if self._dynamic in self._declared else 1
        static = [root for root in accesses if root.op is ops.SHARED and not _is_dynamic(root)]
        shadowed = [root for root in static if root in self._declared]
        self._offsets: dict[Node, int] = {}  # Of the static arrays' shadows, if they are dynamic.
        self.added_bytes = 0
        sizes = [(root.attr.nbytes, root) for root in static]
        sizes += [(self._bytes_of(root), root) for root in shadowed]
        if sum(_rounded_up(size, root.attr.alignment) for size, root in sizes) > _MOST_STATIC_BYTES:
            for root in shadowed:
                self._offsets[root] = self.added_bytes
                self.added_bytes += _rounded_up(self._bytes_of(root), _ALIGNMENT)
            self.added_bytes += _ALIGNMENT

    def _narrowest(self, root: Node) -> Number:
        return min(self._types_in(root), key=lambda type: type.itemsize, default=uint8)

    def _types_in(self, root: Node) -> list[Number]:
        accesses = self._shadows.memory.accesses[root]
        return [moved_type(node) for node in accesses if node.op in ACCESSES]

    def _bytes_of(self, root: Node) -> int:
        scale = 4 // self._narrowest(root).itemsize if root in self._shadows.widened else 1
        return int(root.attr.nbytes * scale)

    def hide_added_memory(self, out: Emitter) -> None:
        """The replay must see the size of dynamic shared memory that the forward launch had."""
        size = out.op(ops.REGISTER, int32, attr=_SIZE, range=(0, 2**24))
        size = out.binary(ops.FLOORDIV, out.binary(ops.SUB, size, self.added_bytes), self.factor)
        out.values[out.kernel.formulas.op(ops.REGISTER, int32, attr=_SIZE)] = size
        out.values[_SIZE] = out.cast(size, int64)

    def allocate(self, out: Emitter) -> None:
        position = len(out.kernel.params)
        for root, array in self._shadows.given.items():
            out.values["shadow", root] = out.entry.params[position]
            position += len(array.leaves)
        for root in self._declared:
            out.span = self._shadows.memory.accesses[root][0].span
            type = float32 if root in self._shadows.widened else self._narrowest(root)
            if _is_dynamic(root):
                count = out.binary(ops.FLOORDIV, out.values[_SIZE], type.itemsize)
                shadow = out.element(out.value(root), type, count)
                self._check_alignment(out, root, out.mul(count, type.itemsize))
            else:
                type = uint8 if self._bytes_of(root) % type.itemsize else type
                count = index(self._bytes_of(root) // type.itemsize)
                shadow = self._static_shadow(out, root, type, count.attr)
            out.values["shadow", root] = shadow
            _clear(out, shadow, type, count)
        if any(root.op is ops.SHARED for root in self._declared):
            out.barrier()

    def _static_shadow(self, out: Emitter, root: Node, type: Number, count: int) -> Node:
        if root in self._offsets:
            anew = Node(ops.SHARED, root.type, attr=ops.Allocation(None, None, _ALIGNMENT))
            end = out.add(out.mul(out.values[_SIZE], self.factor), _ALIGNMENT - 1)
            start = out.add(out.binary(ops.AND, end, -_ALIGNMENT), self._offsets[root])
            return out.element(out.value(self._dynamic or anew), uint8, start)
        name = getattr(root.attr.site, "name", None) or "array"
        # The frontend's numbers are not negative, and the stack has -1.
        site = ops.Site(-2 - self._declared.index(root), f"d_{name}", type, (count,))
        allocation = ops.Allocation(site, count * type.itemsize, root.attr.alignment)
        return out.op(root.op, root.type, attr=allocation)

    def _check_alignment(self, out: Emitter, root: Node, offset: Node) -> None:
        sizes = {type.itemsize for type in self._types_in(root)}
        if len(sizes) > 1:
            text = f"for a gradient, dynamic shared memory must be a multiple of {max(sizes)} bytes"
            failure = ops.Failure(ValueError, (text,), ops.Level.ALWAYS, out.span)
            is_aligned = out.compare(out.binary(ops.MOD, offset, max(sizes)), "==", 0)
            out.op(ops.CHECK, None, is_aligned, attr=failure)


def _clear(out: Emitter, array: Node, type: Number, count: Node) -> None:
    is_shared = array.type == Pointer(Space.SHARED)
    start, step = (out.rank_in_block(), out.block_threads()) if is_shared else (index(0), index(1))
    out.repeat(start, count, lambda at, _: out.store(array, at, const(type, 0)), step=step)
