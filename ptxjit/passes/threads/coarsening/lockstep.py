"""Emits several threads as one, each step for every replica before the next step.

That is one of the orders in which they could have run, so it needs no proof about memory. What
does not depend on an axis is computed once for the replicas along it. Where replicas may branch
differently, each runs alone until their ways meet.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ptxjit.analysis.regions import Region
from ptxjit.analysis.uniformity import Variance
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import CONST, JUMP, Block, Copies, Node, clone_blocks
from ptxjit.passes.threads.thread import Thread


def allows_repeats(thread: Thread, variance: Variance) -> bool:
    """Whether running a thread twice in lockstep has the same effect as running it once."""
    apart = [[n for b in region.blocks for n in b.nodes] for region in variance.regions.values()]
    return not any(
        any(node.op.reads for node in nodes) and any(node.op.writes for node in nodes)
        for nodes in (*apart, *([node] for node in thread.function.nodes()))
    )


def uneven_loop(thread: Thread, variance: Variance) -> Block | None:
    """The header of a loop that threads may differ on entering or leaving, if there is one."""
    headers = {loop.header for loop in loop_nest(thread.function.blocks()).nested()}
    for branch, region in variance.regions.items():
        inside = [block for block in region.blocks if block in headers]
        if inside or region.join is None:  # Arms that never meet hold an endless loop.
            return inside[0] if inside else branch
    return None


class Lockstep:
    def __init__(
        self, thread: Thread, variance: Variance, replicas: Sequence[Dims], distinct: bool = True
    ) -> None:
        """Unless they are `distinct`, several replicas may stand for one thread."""
        self.distinct = distinct
        self.thread = thread
        self.variance = variance
        self.replicas = replicas
        self.values: dict[tuple[Node, Dims], Node] = {}
        self.blocks: dict[Block, Block] = {}

    def emit(self, start: Block, arguments: Mapping[Dims, Sequence[Node]]) -> None:
        """Fill `start` and go on from there. `arguments` are the parameters of each replica."""
        function = self.thread.function
        for replica, values in arguments.items():
            for param, value in zip(function.entry.params, values, strict=True):
                self.values[param, self._leader(param, replica)] = value
        self.blocks[function.entry] = start
        for old in function.blocks():
            if old not in self.blocks:
                continue
            new = self.blocks[old]
            for node in old.nodes:
                leaders = self._leaders(node)
                for replica in leaders:
                    copy = node.with_args([self.value(arg, replica) for arg in node.args])
                    self.values[node, replica] = copy
                    new.nodes.append(copy)
                    if len(leaders) == len(self.replicas):
                        self._mark(copy, replica)
            if old in self.variance.regions:
                self._diverge(old, self.variance.regions[old], new)
            else:
                passed = [self.value(arg, self.replicas[0]) for arg in old.exit.args]
                if old.exit.op is JUMP:
                    pairs = zip(old.successors[0].params, old.exit.args, strict=True)
                    passed = [
                        self.value(a, replica) for p, a in pairs for replica in self._leaders(p)
                    ]
                new.exit = old.exit.with_args(passed)
                new.successors = [self._block(each) for each in old.successors]

    def value(self, node: Node, replica: Dims) -> Node:
        return node if node.op is CONST else self.values[node, self._leader(node, replica)]

    def _leader(self, node: Node, replica: Dims) -> Dims:
        """The replica that computes `node` for `replica`."""
        axes = self.variance[node]
        x, y, z = replica
        return x if 0 in axes else 0, y if 1 in axes else 0, z if 2 in axes else 0

    def _leaders(self, node: Node) -> list[Dims]:
        return [replica for replica in self.replicas if self._leader(node, replica) == replica]

    def _block(self, old: Block) -> Block:
        if old not in self.blocks:
            self.blocks[old] = new = Block()
            new.counted = old.counted
            for param in old.params:
                for replica in self._leaders(param):
                    new.params.append(param.with_args(()))
                    self.values[param, replica] = new.params[-1]
        return self.blocks[old]

    def _diverge(self, branch: Block, region: Region, current: Block) -> None:
        assert region.join is not None
        results = {}
        for replica in self.replicas:
            after = Block()
            after.params = results[replica] = [param.with_args(()) for param in region.join.params]
            copies = _ReplicaCopies(self, replica)
            clones = clone_blocks(region.blocks, copies, {region.join: after})
            for copy in copies.values():
                self._mark(copy, replica)
            current.exit = branch.exit.with_args([self.value(branch.exit.args[0], replica)])
            current.successors = [clones[successor] for successor in branch.successors]
            current = after
        passed = [
            results[replica][index]
            for index, param in enumerate(region.join.params)
            for replica in self._leaders(param)
        ]
        Builder(current).jump(self._block(region.join), passed)

    def _mark(self, node: Node, replica: Dims) -> None:
        if node.op in (ops.LOAD, ops.STORE) and len(self.replicas) > 1 and self.distinct:
            node.attr = ops.access(node)._replace(
                replica=(self.replicas.index(replica), len(self.replicas))
            )


class _ReplicaCopies(Copies):
    def __init__(self, lockstep: Lockstep, replica: Dims) -> None:
        self.lockstep, self.replica = lockstep, replica

    def __missing__(self, node: Node) -> Node:
        return self.lockstep.value(node, self.replica)
