"""The part of a kernel that some of its values depend on."""

from __future__ import annotations

from collections.abc import Iterable

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.passes.gradients.convergence import BARRIERS
from ptxjit.passes.gradients.form import (
    Carried,
    Kernel,
    Repeat,
    Step,
    computed_from,
    nodes_in,
    root_of,
)
from ptxjit.passes.gradients.memory import MemoryUse


class Slice:
    """Given `memory`, it follows loads to the writes that they may see.

    Given a loop to stay `within`, it stops at the `inputs` that come from outside that.
    """

    def __init__(
        self, kernel: Kernel, memory: MemoryUse | None = None, within: Repeat | None = None
    ) -> None:
        self._kernel, self._memory, self._within = kernel, memory, within
        self.kept: set[Step | Carried] = set()
        self.values: dict[Node, None] = {}  # The statements whose results are used.
        self.effects: dict[Node, None] = {}  # The writes and barriers that loads rely on.
        self.inputs: list[Node] = []
        self._work: list[Node] = []
        self._has_barriers = False

    def add(self, nodes: Iterable[Node] = (), steps: Iterable[Step] = ()) -> None:
        kernel = self._kernel
        self._work += kernel.leaves(nodes)
        for step in steps:
            self._keep(step)
        while self._work:
            leaf = self._work.pop()
            if leaf not in kernel.places:
                continue
            step, around, _ = kernel.places[leaf]
            if self._within not in (None, step, *around):
                self.inputs.append(leaf)
                continue
            self._keep(step)
            if leaf not in kernel.variables:
                self._use(leaf)
            elif (variable := kernel.variables[leaf]) not in self.kept:
                self.kept.add(variable)
                self._work += kernel.leaves([variable.initial, variable.following])

    def _keep(self, step: Step) -> None:
        if step in self.kept:
            return
        kernel = self._kernel
        self.kept.add(step)
        if isinstance(step, Repeat):
            operands, around = [step.test], kernel.around[step]
        else:
            operands, around = list(computed_from(step.node)), kernel.places[step.node].loops
        self._work += kernel.leaves([*operands, *step.guard])
        if around and step is not self._within:
            self._keep(around[-1])

    def _use(self, node: Node) -> None:
        if node in self.values:
            return
        self.values[node] = None
        if self._memory is None or node.op is not ops.LOAD:
            return
        effects = list(self._memory.writes_seen_by(node))
        if effects and root_of(node.args[0]).op is not ops.LOCAL and not self._has_barriers:
            self._has_barriers = True
            effects += [each for each in nodes_in(self._kernel.body) if each.op in BARRIERS]
        for each in effects:
            self.effects[each] = None
            self._keep(self._kernel.places[each].step)
