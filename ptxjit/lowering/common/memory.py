"""Lowers addresses, loads and stores, and what a thread knows of its place."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.code import Code, Module, Operand
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Space

_MANY_WRAPPING_OFFSETS, _OFFSETS_FROM_AN_ALIAS = 128, 32


@lowers(ops.ADDRESS)
@lowers(ops.OFFSET)
def _(code: Code, node: Node, pointer: Operand, *terms: Operand) -> Operand:
    def scaled(index: Operand, stride: Operand) -> Operand:
        return index if stride.ref == "1" else code.binary("mul nsw", index, stride)

    if code.target.name == "cuda" and any(arg.op is ops.FROM_END for arg in node.args):
        pointer = _alias_if_crowded(code, node, pointer)
    total = scaled(terms[0], terms[1])
    for index, stride in zip(terms[2::2], terms[3::2], strict=True):
        total = code.binary("add nsw", total, scaled(index, stride))
    promise = "inbounds" if node.op is ops.ADDRESS else ""
    return code.value(
        pointer.type, f"getelementptr {promise} [{node.attr} x i8], {pointer}, {total}"
    )


def _alias_if_crowded(code: Code, node: Node, pointer: Operand) -> Operand:
    """`pointer`, or once many indices that may be negative have used it, a copy of it.

    LLVM's strength reduction and its vectoriser compare such addresses in pairs, in quadratic time
    and for no gain. They cannot see through these copies, each of which serves a few addresses.
    """
    code.wrapping_offsets[pointer] += 1
    count = code.wrapping_offsets[pointer]
    if count <= _MANY_WRAPPING_OFFSETS or node.type.space is not Space.GLOBAL:
        return pointer
    text = f"// alias {count // _OFFSETS_FROM_AN_ALIAS}"
    return code.assembly(text, "=l,0", pointer.type, pointer, effects=False)


@lowers(ops.LOAD)
def _(code: Code, node: Node, pointer: Operand) -> Operand:
    type, access = code.module.type(node.type), ops.access(node)
    if access.member is None or code.target.name != "cuda":
        return code.value(type, f"load {type}, {pointer}, {_qualities(code.module, node, access)}")
    # Each member loads the whole vector, and LLVM keeps one load. Given scalars, it would merge
    # some with those in the other arm of an `if` before it thought of joining them.
    (index, count), size = access.member, node.type.itemsize
    first = code.value(pointer.type, f"getelementptr i8, {pointer}, i64 {-index * size}")
    qualities = _qualities(code.module, node, access._replace(alignment=count * size))
    vector = code.value(f"<{count} x {type}>", f"load <{count} x {type}>, {first}, {qualities}")
    vector = code.value(vector.type, f"freeze {vector}")  # Or LLVM makes scalars of it again.
    return code.value(type, f"extractelement {vector}, i32 {index}")


@lowers(ops.STORE)
def _(code: Code, node: Node, pointer: Operand, value: Operand) -> None:
    access = ops.access(node)
    code.do(f"store {value}, {pointer}, {_qualities(code.module, node, access)}")
    if access.member is not None and code.target.name == "cuda":
        code.call("llvm.sideeffect", "void")  # Likewise keeps it from the other arm's last store.


def _qualities(module: Module, node: Node, access: ops.Access) -> str:
    text = f"align {access.alignment}"
    if access.unchanging:  # NVPTX makes this `ld.global.nc`.
        return f"{text}, !invariant.load {module.metadata('!{}')}"
    return text + alias_scopes(module, node, access.replica)


def alias_scopes(module: Module, node: Node, replica: tuple[int, int] | None = None) -> str:
    """Metadata that tells an access from those of other replicas, and of other arrays."""
    places = {"replicas": replica} if replica else {}
    if node in module.array_numbers:
        places["arrays"] = module.array_numbers[node]
    key = tuple(places.items())
    if key not in module.alias_scopes:
        module.alias_scopes[key] = _scopes_text(module, places)
    return module.alias_scopes[key]


def _scopes_text(module: Module, places: dict[str, tuple[int, int]]) -> str:
    own, others = [], []
    for name, (position, count) in places.items():
        domain = module.metadata(f'distinct !{{!self, !"{name}"}}')
        scopes = [module.metadata(f'distinct !{{!self, {domain}, !"{n}"}}') for n in range(count)]
        own.append(scopes.pop(position))
        others += scopes
    if not own:
        return ""
    inside, outside = (module.metadata("!{" + ", ".join(each) + "}") for each in (own, others))
    return f", !alias.scope {inside}, !noalias {outside}"


@lowers(ops.POLL)
def _(code: Code, node: Node, pointer: Operand) -> Operand:
    type = code.module.type(node.type)
    return code.value(type, f"load volatile {type}, {pointer}, align {ops.access(node).alignment}")


@lowers(ops.SIGNAL)
def _(code: Code, node: Node, pointer: Operand, value: Operand) -> None:
    code.do(f"store volatile {value}, {pointer}, align {ops.access(node).alignment}")


@lowers(ops.REGISTER)
def _(code: Code, node: Node) -> Operand:
    return code.target.register(code, node.attr)


@lowers(ops.SHARED)
def _(code: Code, node: Node) -> Operand:
    return code.target.shared_memory(code, node.attr)
