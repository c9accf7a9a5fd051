"""Advice on floats: float64 that nobody asked for, and narrow floats that cannot cope."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ptxjit.analysis.effects import pointer_roots
from ptxjit.analysis.loops import changing_in, nodes_in
from ptxjit.inspection.advice import Advice, places_of
from ptxjit.inspection.frequency import fixed_by_the_launch, frequent, runs_in_a_thread
from ptxjit.inspection.probe import Probe
from ptxjit.ir import ops
from ptxjit.ir.facts import LaunchValues
from ptxjit.ir.flow import Loop, reachable
from ptxjit.ir.nodes import CONST, Block, Function, Node, is_float
from ptxjit.ir.uses import users_across_jumps
from ptxjit.types import (
    Number,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    precision,
    smallest_normal,
)

# A sum of this many similar terms has typically lost two of float32's seven digits, or one of the
# two or three that a 16-bit float has.
LONG_SUMS = {float32: 2**16, float16: 512, bfloat16: 64, float8_e4m3fn: 8, float8_e5m2: 4}
_LONG_LOOP = 16
_LOST_BITS = 10  # A subnormal that has lost this many is as good as gone.

_ADDENDS = {ops.ADD: slice(2), ops.SUB: slice(1), ops.FMA: slice(2, 3)}
_MOVES = ops.CAST, ops.BITCAST, ops.SELECT, ops.EXTRACT, ops.NEG
_ARITHMETIC = ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FMA

Edges = Mapping[Node, Sequence[Node]]


class _Sum(NamedTuple):
    type: Number  # The narrowest that it passes through.
    loops: list[Loop[Block]]


def stray_float64(probe: Probe, names: Sequence[str]) -> Iterator[Advice]:
    function = probe.function
    roots = pointer_roots(function)
    accesses = [
        node
        for node in function.nodes()
        if (node.op.reads or node.op.writes) and any(arg in roots for arg in node.args)
    ]
    stored = {each.type for node in accesses for each in (node, *node.args) if is_float(each)}
    if not stored:
        return
    # A sum in float64 is what `long_sums` recommends, but that needs no float64 product.
    sums = [node for node, found in _running_sums(probe).items() if found.type is float64]
    users = _users(function)
    meant = _reached(users, sums)
    widened = _reached(users, [node for node in function.nodes() if _is_call_of_float(node)])
    runs, scalars = runs_in_a_thread(probe), fixed_by_the_launch(function)

    def is_stray(node: Node) -> bool:
        if node.type is not float64 or not node.op.pure or node.op in _MOVES:
            return False
        if node in scalars and node.op in _ARITHMETIC:
            return False  # It runs once in a thread, beside loads that take far longer.
        if node.op is ops.FMA and node in sums:
            is_unasked = any(arg in widened and arg not in meant for arg in node.args[:2])
        else:
            is_unasked = node not in meant and (float64 not in stored or node in widened)
        return is_unasked and (float64 not in stored or runs[node] >= _LONG_LOOP)

    wide = [node for node in frequent(probe, function.nodes()) if is_stray(node)]
    if not wide:
        return
    inputs = _reached({node: node.args for node in function.nodes()}, wide)
    params = zip(function.entry.params, names, strict=True)
    culprits = [f"`{name}`" for param, name in params if param.type is float64 and param in inputs]
    finding = "The kernel computes in float64"
    finding += " on narrower floats." if float64 in stored else ", though it loads and stores none."
    if culprits:
        finding += f" It takes {' and '.join(culprits)} as float64."
    if not widened.isdisjoint(wide):
        finding += " `float(x)` gives a Python float, which has 64 bits."
    yield Advice(
        "float64",
        f"{finding} That is 2 to 64 times slower than float32, depending on the GPU.",
        "A NumPy float64 widens what it meets, and Python floats and `/` stay float64 among "
        "themselves and with integers. Cast an operand with `float32(...)`.",
        places_of(node.span for node in wide),
    )


def _is_call_of_float(node: Node) -> bool:
    """Only the source tells `float(x)` from `float64(x)`, whose author knows what it gives."""
    widens = node.op is ops.CAST and node.type is float64 and is_float(node.args[0])
    return widens and node.span is not None and node.span.text().startswith("float(")


def long_sums(probe: Probe, launch: LaunchValues) -> Iterator[Advice]:
    long: dict[Number, dict[Node, int]] = defaultdict(dict)
    for node, (type, loops) in _running_sums(probe).items():
        count = math.prod(probe.iterations(loop) or 1 for loop in loops)
        if count >= LONG_SUMS.get(type, math.inf):
            long[type][node] = count
    for node, count in _atomic_sums(probe, launch):
        # The usual way to sum across a grid is worth a word in float32 only once terms vanish.
        if count >= (2**24 if node.type is float32 else LONG_SUMS.get(node.type, math.inf)):
            long[node.type][node] = count
    for type, counts in long.items():
        wider = float64 if type is float32 else float32
        yield Advice(
            "accumulation",
            f"Up to {max(counts.values()):,} terms are added one by one in {type}, so rounding "
            f"errors build up, and a sum of ones would stop at {2 ** precision(type):,}.",
            f"Keep the sum in a variable that starts as `{wider}(0)` or in an array of {wider}, "
            "or add up shorter partial sums.",
            places_of(node.span for node in counts),
        )


def _atomic_sums(probe: Probe, launch: LaunchValues) -> Iterator[tuple[Node, int]]:
    """Each atomic addition that goes to one element from all blocks, with its number of terms."""
    fixed, runs = fixed_by_the_launch(probe.function), runs_in_a_thread(probe, guess=1)
    whole_warp = probe.present[probe.function.entry]
    for block in probe.function.blocks():
        lanes = probe.present[block]
        threads = math.prod(launch.block) if lanes == whole_warp else len(lanes)
        for node in block.nodes:
            if node.op is ops.ATOMIC and node.attr == "add" and node.args[0] in fixed:
                yield node, math.prod(launch.grid) * threads * runs[node]


def out_of_range(probe: Probe, launch: LaunchValues) -> Iterator[Advice]:
    """Products whose constants and scalar arguments alone leave the range of their type."""
    sizes = {
        param: abs(_float_of(param.type, word))
        for param, word in zip(probe.function.entry.params, launch.words, strict=True)
        if param.type in (float32, float64)
    }

    def size(node: Node) -> float:
        """Whatever is unknown, zero or not finite counts as 1."""
        found = abs(node.attr) if node.op is CONST else sizes.get(node, 1.0)
        return found if 0 < found < math.inf else 1.0

    for node in filter(is_float, probe.function.nodes()):
        if node.op is ops.MUL:
            scale = size(node.args[0]) * size(node.args[1])
        elif node.op is ops.DIV:
            scale = size(node.args[0]) / size(node.args[1])
        elif node.op is ops.FMA:
            scale = max(size(node.args[0]) * size(node.args[1]), sizes.get(node.args[2], 0.0))
        elif node.op in (ops.CAST, ops.NEG) and is_float(node.args[0]):
            scale = size(node.args[0])
        else:
            continue
        vanishes = scale < smallest_normal(node.type) / 2**_LOST_BITS
        if node.type is float64 or not (vanishes or math.isinf(node.type.nearest(scale))):
            sizes[node] = scale
            continue
        yield Advice(
            "range",
            f"Constants and scalar arguments scale a {node.type} by {scale:.3g}, so it "
            f"{'underflows' if vanishes else 'overflows'} unless the other factors make up for it.",
            "Work in units that keep values near 1, or in float64. `check_floats=True` shows "
            "whether it happens.",
            places_of([node.span]),
        )


def _float_of(type: Number, word: int) -> float:
    value: float = struct.unpack_from("<f" if type is float32 else "<d", struct.pack("<Q", word))[0]
    return value


def _running_sums(probe: Probe) -> dict[Node, _Sum]:
    """Each addition whose result comes round to it again, with the loops that bring it round."""
    sources: dict[Node, list[Node]] = defaultdict(list)
    for block in probe.function.blocks():
        for node in filter(is_float, block.nodes):
            if node.op in _ADDENDS:
                sources[node] += node.args[_ADDENDS[node.op]]
            elif node.op in (ops.SELECT, ops.CAST):
                sources[node] += filter(is_float, node.args)
        for param, arg in block.passed():
            if is_float(param):
                sources[param].append(arg)
    targets: dict[Node, list[Node]] = defaultdict(list)
    for node, found in sources.items():
        for source in found:
            targets[source].append(node)

    sums: dict[Node, _Sum] = {}
    for loop in probe.loops:
        nodes = nodes_in(loop)
        inside = {*nodes, *(param for block in loop.body for param in block.params)}
        within = {node: sources.get(node, ()) for node in inside}
        # A sum is kept in a variable, or in an element whose address the loop does not change.
        ends = [(param, param) for param in loop.header.params if is_float(param)]
        changing = changing_in(loop)
        fixed = [n for n in nodes if n.op in (ops.LOAD, ops.STORE) and n.args[0] not in changing]
        stores = {node.args[0]: node.args[1] for node in fixed if node.op is ops.STORE}
        ends += [(n, stores[n.args[0]]) for n in fixed if is_float(n) and n.args[0] in stores]
        cycles = [_reached(targets, [a]) & _reached(within, [b]) & inside for a, b in ends]
        # Kahan's method finds what was lost from the difference of one sum's old and new values.
        differences = [node.args for node in nodes if node.op is ops.SUB]
        if not any(cycle.issuperset(pair) for cycle in cycles for pair in differences):
            for cycle in filter(None, cycles):
                type = min((node.type for node in cycle), key=precision)
                for node in cycle:
                    if node.op in _ADDENDS:
                        found_loops = sums.setdefault(node, _Sum(type, [])).loops
                        if not any(each is loop for each in found_loops):
                            found_loops.append(loop)
    return sums


def _users(function: Function) -> Edges:
    """For each float64, the float64 values that are made from it."""
    return {
        value: doubles
        for value, users in users_across_jumps(function.blocks()).items()
        if (doubles := [user for user in users if user.type is float64])
    }


def _reached(edges: Edges, starts: Sequence[Node]) -> set[Node]:
    return set(reachable(starts, lambda node: edges.get(node, ())))
