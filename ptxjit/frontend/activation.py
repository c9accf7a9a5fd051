"""Translates one call of a Python function by walking its blocks in order.

Typing and SSA construction are the same walk: each block is interpreted once, with the joined
state of the edges that reach it. A branch on a constant follows one arm, so the other is never
typed. Loops, whose back edges come too late for that, are in `loops`.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType

from ptxjit.errors import CompileError
from ptxjit.frontend import loops, protocols
from ptxjit.frontend.cfg import BasicBlock, control_flow
from ptxjit.frontend.emitter import DeadEnd, Emitter
from ptxjit.frontend.graph import Loop
from ptxjit.frontend.interpreter import Interpreter, refuse_conflict
from ptxjit.frontend.ir.nodes import CONST, Block, Node
from ptxjit.frontend.joins import Edge, State, merge, narrowed
from ptxjit.frontend.loops import Progress
from ptxjit.frontend.values import Value


class Activation:
    def __init__(self, emit: Emitter, function: FunctionType, is_internal: bool = False) -> None:
        """All that an internal function emits counts as its caller's line."""
        self.emit = emit
        self.function = function
        self.is_internal = is_internal
        self.caller = emit.span

    def run(self, arguments: State) -> Value:
        """Emit the whole function, and return its result."""
        emit = self.emit
        try:
            whole = control_flow(emit.snapshot.read_attribute(self.function, "__code__"))
        except CompileError as error:
            error.at = error.at and error.at.called_from(self.caller)
            raise
        progress = Progress({whole.header: [Edge(emit.block, arguments)]})
        self.walk(whole.items, progress)
        if progress.errors:
            raise progress.errors[0]
        if None not in progress.edges:
            raise DeadEnd
        result = merge(emit, progress.edges[None], emit.options.weak_floats)[0]
        refuse_conflict(result, f"the result of `{self.function.__name__}`")
        return result

    def walk(self, items: Sequence[BasicBlock | Loop[BasicBlock]], progress: Progress) -> None:
        emit = self.emit
        for item in items:
            block = item.header if isinstance(item, Loop) else item
            edges = progress.edges.pop(block, None)
            if edges is None:
                continue
            try:
                state = merge(emit, edges, emit.options.weak_floats)
                if isinstance(item, Loop):
                    loops.translate_loop(emit, item, state, progress, self.walk, self.function)
                else:
                    self._interpret(item, state, progress)
            except DeadEnd:
                pass
            except CompileError as error:
                # Inside a loop, the error may go away when the types have settled.
                error.at = error.at or emit.span
                progress.errors.append(error)

    def _interpret(self, block: BasicBlock, state: State, progress: Progress) -> None:
        emit = self.emit
        machine = Interpreter(emit, self.function, state)

        def leave_for(successor: BasicBlock) -> None:
            progress.add(successor, Edge(emit.block, machine.state(successor.live)))

        for instruction in block.instructions:
            if not self.is_internal:
                emit.span = instruction.span.called_from(self.caller)
                emit.site = instruction
            if instruction.op == "return":
                progress.add(None, Edge(emit.block, {0: machine.stack.pop()}))
                return
            if instruction.op == "branch":
                tested = machine.stack.pop()
                refuse_conflict(tested)
                condition = emit.truth(tested)
                for arm, start in self._arms(condition):
                    emit.block = start
                    successor = block.successors[arm]
                    known = narrowed(machine.state(successor.live), condition, outcome=arm == 0)
                    progress.add(successor, Edge(start, known))
                return
            if instruction.op == "next":
                iterator = machine.stack[-1]
                for arm, start in self._arms(emit.call(protocols.has_next, iterator).node):
                    emit.block = start
                    if arm == 0:
                        item, advanced = emit.call(protocols.advance, iterator).members
                        machine.stack[-1:] = [advanced, item]
                    leave_for(block.successors[arm])
                return
            machine.step(instruction)
        leave_for(block.successors[0])

    def _arms(self, condition: Node) -> list[tuple[int, Block]]:
        """The successors that can be taken, by index and false first, with a block for each."""
        if condition.op is CONST:
            return [(0 if condition.attr else 1, self.emit.block)]
        return list(enumerate(self.emit.branch(condition)))[::-1]
