"""Refuses the misuses of memory that show only in the whole of a typed function."""

from collections.abc import Sequence

from ptxjit.analysis.effects import pointer_roots
from ptxjit.errors import CompileError, TypingError
from ptxjit.intrinsics.memory.heap import FREE, MALLOC
from ptxjit.intrinsics.memory.local import MAX_LOCAL_BYTES, too_much_local_memory
from ptxjit.intrinsics.memory.tables import CAPTURED, TABLE
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, loop_nest, reachable
from ptxjit.ir.nodes import PARAM, Block, Function, Node
from ptxjit.ir.uses import parameter_sources
from ptxjit.lowering.nvptx.parameters import check_parameters

Roots = dict[Node, frozenset[Node]]


def check_memory(function: Function) -> None:
    if function.is_kernel:
        check_parameters(function)
    nodes = list(function.nodes())
    if not any(node.op in (ops.LOCAL, TABLE, CAPTURED, FREE) for node in nodes):
        return
    roots = pointer_roots(function)
    for node in nodes:
        if node.op is FREE:
            _check_free(function, node, roots)
        elif node.op.writes:
            _check_write(node, roots)
    declared = [node for node in nodes if node.op is ops.LOCAL]
    if (total := sum(node.attr.nbytes for node in declared)) > MAX_LOCAL_BYTES:
        error = too_much_local_memory(total)
        error.at = max(declared, key=lambda node: node.attr.nbytes).span
        raise error
    if declared:
        for loop in loop_nest(function.blocks()).nested():
            _check_reuse(loop, roots)


def _check_write(node: Node, roots: Roots) -> None:
    # An op that both reads and writes, such as a copy, takes its destination first.
    written = next((roots[arg] for arg in node.args if arg in roots), frozenset())
    if any(root.op is TABLE for root in written):
        raise TypingError(
            "this writes to a NumPy array that the kernel captured, which is a read-only constant",
            at=node.span,
            hint="pass the array as an argument, or capture a device array made with `to_device()`",
        )
    if any(root.op is CAPTURED and not root.attr.writable for root in written):
        raise TypingError("this writes to a captured device array that is read-only", node.span)


def _check_free(function: Function, node: Node, roots: Roots) -> None:
    incoming = parameter_sources(function.blocks())

    def sources(pointer: Node) -> Sequence[Node]:
        return incoming.get(pointer, pointer.args if pointer.op in (ops.CAST, ops.SELECT) else ())

    for pointer in (each for each in reachable(node.args[:1], sources) if each in roots):
        is_callers = pointer.op is PARAM and not function.is_kernel
        if not (sources(pointer) or pointer.op is MALLOC or is_callers):
            is_part = all(root.op is MALLOC for root in roots[pointer])
            found = "only a part of one" if is_part else "other memory"
            raise TypingError(
                f"`free()` needs an array from `malloc()`, but this may be {found}", node.span
            )


def _check_reuse(loop: Loop[Block], roots: Roots) -> None:
    """Refuse a local array that outlives its iteration, since the next gets the same memory."""
    carried = {root for param in loop.header.params for root in roots.get(param, ())}
    for block in loop.body:
        for at, node in enumerate(block.nodes):
            if node.op is ops.LOCAL and node in carried:
                stale = {param for param in loop.header.params if node in roots.get(param, ())}
                if _is_used_after(loop, _derived(loop, stale, block, at), block, at):
                    raise CompileError(
                        "the local array of an earlier iteration of the loop is still in use here, "
                        "but every iteration gets the same memory",
                        at=node.span,
                        hint="give each variable its own array, as in `before = now.copy()`, or "
                        "declare two arrays before the loop, and swap them",
                    )


def _derived(loop: Loop[Block], pointers: set[Node], block: Block, at: int) -> set[Node]:
    """`pointers`, with all that is computed from them ahead of `block.nodes[at]`."""
    after = _reachable(loop, block)
    count = 0
    while count != len(pointers):
        count = len(pointers)
        for each in loop.body:
            if each in after:
                continue
            nodes = each.nodes[:at] if each is block else each.nodes
            pointers.update(
                node
                for node in nodes
                if node.op in (ops.ADDRESS, ops.CAST, ops.SELECT) and pointers & {*node.args}
            )
            if each is not block and after.isdisjoint(each.successors):
                pointers.update(param for param, arg in each.passed() if arg in pointers)
    return pointers


def _is_used_after(loop: Loop[Block], pointers: set[Node], block: Block, at: int) -> bool:
    later = [*block.nodes[at:], block.exit]
    later += [node for each in _reachable(loop, block) for node in (*each.nodes, each.exit)]
    return any(arg in pointers for node in later for arg in node.args)


def _reachable(loop: Loop[Block], start: Block) -> set[Block]:
    """The blocks that follow `start` before the loop's next iteration."""
    ends = loop.header, start
    found = reachable(start.successors, lambda block: () if block in ends else block.successors)
    return set(found).difference(ends)
