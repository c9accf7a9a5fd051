"""Keeps in registers what one thread passes to itself through memory.

    out[i] = 0                              total = 0
    for k in range(n):                      for k in range(n):
        out[i] += a[i, k]                       total += a[i, k]
                                            out[i] = total

Likewise `out[i, k - 1]`, read in the iteration after the one that wrote it, becomes a variable of
the loop, and so does `a[best]` in a search. LLVM does much of this too, but only after our passes.
Other threads cannot tell, since with no barrier or atomic in between they would be racing.
"""

from __future__ import annotations

import itertools

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.dependence import Dependence
from ptxjit.analysis.intervals import NEGATED
from ptxjit.analysis.linear import Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, PARAM, Block, Node
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.threads.program import (
    Carried,
    Guard,
    Program,
    Repeat,
    Statement,
    conjuncts,
    effects,
)
from ptxjit.types import int64


def keep_in_registers(program: Program, aliasing: Aliasing) -> None:
    _Promoter(program, aliasing).improve(program.body, [])


class _Promoter:
    def __init__(self, program: Program, aliasing: Aliasing) -> None:
        self.program, self.guards = program, program.guards
        self.dependence = Dependence(aliasing)
        self.build = Builder(Block())  # Pure nodes float.

    def improve(self, body: list[Statement], known: list[Node]) -> None:
        """`known` has the accesses before `body` whose places still hold what they saw."""
        while self._join_stores(body):
            pass
        known, at = list(known), 0
        while at < len(body):
            each = body[at]
            if isinstance(each, Repeat):
                writes = [node for node in effects(each.body) if node.op.writes or _is_wall(node)]
                lasting = [k for k in known if not any(self._shares(k, w) for w in writes)]
                self.improve(each.body, lasting)
                if (
                    self._carry_a_place(body, each, known)
                    or self._carry_a_neighbour(body, each)
                    or self._carry_the_chosen(body, each)
                ):
                    continue
                known = lasting
            elif each.op is ops.LOAD and (earlier := self._earlier(each, known)):
                del body[at]
                self._replace({each: _value(earlier)})
                continue
            elif each.op in (ops.LOAD, ops.STORE):
                known = [k for k in known if each.op is ops.LOAD or not self._meets(k, each)]
                known.append(each)
            elif each.op.writes or _is_wall(each):
                known = []
            at += 1
        body[:] = [each for at, each in enumerate(body) if not self._is_overwritten(body, at)]

    def _join_stores(self, body: list[Statement]) -> bool:
        """Stores to one place in both arms of an `if` become one store of a select."""
        stores = [each for each in body if isinstance(each, Node) and each.op is ops.STORE]
        for first, second in itertools.pairwise(stores):
            one, other = self.guards[first], self.guards[second]
            if not (one and other and one[:-1] == other[:-1] and _are_opposite(one[-1], other[-1])):
                continue
            between = body[body.index(first) + 1 : body.index(second)]
            between = [each for each in between if other[-1] not in self.guards[each]]
            is_read = any(isinstance(e, Repeat) or self._meets(first, e) for e in between)
            # The second's address must also be right where only the first ran.
            is_plain = self._is_same_place_if(one[-1], first, second) and all(
                set(self.guards.get(source, ())).issubset(one[:-1])
                for source in self.program.sources(second.args[0])
            )
            if is_plain and not is_read and not self._may_wrap_narrowly(second.args[0]):
                value = self.build.select(one[-1], first.args[1], second.args[1])
                second.args = [second.args[0], value]
                body.remove(first)
                self.program.guard(second, one[:-1])
                return True
        return False

    def _may_wrap_narrowly(self, pointer: Node) -> bool:
        """Whether its affine form looks through narrow arithmetic, as only its guard may allow."""
        atoms = set(self.dependence.addresses(pointer).atoms())
        parts = set(reachable([pointer], lambda node: () if node in atoms else node.args)) - atoms
        return any(n.op is not CONST and is_integral(n) and n.type.bits < 64 for n in parts)

    def _is_same_place_if(self, test: Node, first: Node, second: Node) -> bool:
        """Under `if k == 0`, an index `k` has already become 0."""
        gap, forms = self.dependence.gap(first, second), self.dependence.addresses.forms
        if gap is None or first.args[1].type is not second.args[1].type:
            return False
        zero = Linear()
        if test.op is ops.COMPARE and test.attr == "==" and is_integral(test.args[0]):
            zero = forms(test.args[0]) - forms(test.args[1])
        factors = (gap.terms.get(atom, 0) // n for atom, n in zero.terms.items())
        return gap == zero * next(factors, 0)

    def _earlier(self, load: Node, known: list[Node]) -> Node | None:
        same = (k for k in known if self.dependence.is_same_place(k, load))
        return next((k for k in same if self._runs_whenever(k, load)), None)

    def _is_overwritten(self, body: list[Statement], at: int) -> bool:
        store = body[at]
        if not isinstance(store, Node) or store.op is not ops.STORE:
            return False
        for later in body[at + 1 :]:
            if isinstance(later, Repeat):
                if any(self._shares(store, each) for each in effects(later.body)):
                    return False
            elif later.op is ops.STORE and self.dependence.is_same_place(store, later):
                return self._runs_whenever(later, store)
            elif (later.op.reads or _is_wall(later)) and self._meets(store, later):
                return False
        return False

    def _carry_a_place(self, body: list[Statement], loop: Repeat, known: list[Node]) -> bool:
        """An element that the loop stores to, the same in every iteration, becomes a variable."""
        for store, peers in self._stores_with_peers(loop):
            # As `s[0] += s[k]` does from 1 on, the others may keep clear of the element.
            peers = [each for each in peers if self._meets(store, each)]
            if not all(self.dependence.is_same_place(store, each) for each in peers):
                continue
            # The store after the loop repeats one that the thread is sure to make. Another's
            # address may be the same only under its own guard.
            sure = [
                each
                for each in (*known, *peers)
                if each.op is ops.STORE and self._runs_whenever(each, loop)
                if self.dependence.is_same_place(each, store)
            ]
            if not sure or self.program.changes_in(sure[0].args[0], loop):
                continue
            address, value = sure[0].args
            guard = self._if_entered(loop) if sure[0] in peers else self.guards[loop]
            first = self._statement(
                Node(ops.LOAD, value.type, [address], store.attr, store.span), guard
            )
            variable = self._carry(loop, first)
            for each in peers:
                if each.op is ops.LOAD:
                    self._replace({each: variable.following})
                else:
                    terms = [term for term in self.guards[each] if term not in self.guards[loop]]
                    variable.following = self._select(terms, each.args[1], variable.following)
                loop.body.remove(each)
            last = self._statement(store.with_args([address, variable.result]), guard)
            body[body.index(loop) : body.index(loop) + 1] = [first, loop, last]
            self._replace({})
            return True
        return False

    def _carry_a_neighbour(self, body: list[Statement], loop: Repeat) -> bool:
        """A load of what the iteration before stored becomes a variable."""
        for store, peers in self._stores_with_peers(loop):
            if sum(each.op.writes for each in peers) > 1 or not self._runs_whenever(store, loop):
                continue
            for load in (each for each in peers if each.op is ops.LOAD):
                distance = self.dependence.distance(
                    store, load, loop.counter, lambda atom: self.program.changes_in(atom, loop)
                )
                tests = [self._at_first_iteration(term, loop, {}) for term in self.guards[load]]
                if distance == 1 and not any(self.program.changes_in(t, loop) for t in tests):
                    address = self._at_first_iteration(load.args[0], loop, {})
                    first = self._statement(
                        load.with_args([address]), conjuncts([*self._if_entered(loop), *tests])
                    )
                    variable = self._carry(loop, first)
                    variable.following = store.args[1]
                    loop.body.remove(load)
                    body.insert(body.index(loop), first)
                    self._replace({load: variable.param})
                    return True
        return False

    def _carry_the_chosen(self, body: list[Statement], loop: Repeat) -> bool:
        """`a[best]` becomes a variable, where `best` only ever changes to an index just read."""
        addresses, program = self.dependence.addresses, self.program
        loads = [each for each in loop.body if isinstance(each, Node) and each.op is ops.LOAD]
        loads = [each for each in loads if self._runs_whenever(each, loop)]
        loads = [each for each in loads if self.dependence.is_unchanging(each)]
        for chosen, (load, other) in itertools.product(
            loop.carried, itertools.permutations(loads, 2)
        ):
            choice, address = chosen.following, addresses(load.args[0])
            if choice.op is not ops.SELECT or [*choice.args[1:]].count(chosen.param) != 1:
                continue
            [new] = (arm for arm in choice.args[1:] if arm is not chosen.param)
            changing = [atom for atom in address.atoms() if program.changes_in(atom, loop)]
            if changing != [chosen.param] or load.type is not other.type or new.type is not int64:
                continue
            moved = address.replacing(chosen.param, addresses.forms(new))
            if moved == addresses(other.args[0]) and chosen.param not in program.sources(other):
                pointer = self._at_first_iteration(
                    load.args[0], loop, {chosen.param: chosen.initial}
                )
                first = self._statement(load.with_args([pointer]), self._if_entered(loop))
                variable = self._carry(loop, first)
                arms = (other if arm is new else variable.param for arm in choice.args[1:])
                variable.following = self.build.select(choice.args[0], *arms)
                loop.body.remove(load)
                body.insert(body.index(loop), first)
                self._replace({load: variable.param})
                return True
        return False

    def _stores_with_peers(self, loop: Repeat) -> list[tuple[Node, list[Node]]]:
        """Each store with the loop's accesses to its array, unless one is in an inner loop."""
        inside, found = effects(loop.body), []
        for store in (each for each in inside if each.op is ops.STORE):
            peers = [each for each in inside if self._shares(store, each)]
            if all(each in loop.body and each.op in (ops.LOAD, ops.STORE) for each in peers):
                found.append((store, peers))
        return found

    def _carry(self, loop: Repeat, initial: Node) -> Carried:
        param, result = (Node(PARAM, initial.type, span=initial.span) for _ in range(2))
        loop.carried.append(Carried(param, initial, param, result))
        self.program.loops[result] = loop
        return loop.carried[-1]

    def _at_first_iteration(self, node: Node, loop: Repeat, copies: dict[Node, Node]) -> Node:
        if node is loop.counter:
            return index(0)
        if (
            node not in copies
            and node.args
            and node.op.pure
            and self.program.changes_in(node, loop)
        ):
            args = [self._at_first_iteration(arg, loop, copies) for arg in node.args]
            copies[node] = self.build.op(node.op, node.type, *args, attr=node.attr)
        return copies.get(node, node)

    def _if_entered(self, loop: Repeat) -> Guard:
        if loop.iterations[0]:
            return self.guards[loop]
        return *self.guards[loop], self.build.compare(loop.count, ">", 0)

    def _select(self, terms: list[Node], then: Node, otherwise: Node) -> Node:
        for term in reversed(terms):
            then = self.build.select(term, then, otherwise)
        return then

    def _statement(self, node: Node, guard: Guard) -> Node:
        self.guards[node] = guard
        return node

    def _replace(self, replacements: dict[Node, Node]) -> None:
        self.program.substitute(replacements)
        self.dependence = Dependence(self.dependence.aliasing)

    def _runs_whenever(self, statement: Statement, other: Statement) -> bool:
        return set(self.guards[statement]).issubset(self.guards[other])

    def _shares(self, first: Node, second: Node) -> bool:
        return _is_wall(second) or self.dependence.may_share_array(first, second)

    def _meets(self, first: Node, second: Node) -> bool:
        return _is_wall(second) or (bool(second.args) and self.dependence.may_meet(first, second))


def _is_wall(node: Node) -> bool:
    """Whether other threads may see, or change, any memory there."""
    return node.op.communicates or node.op.waits or node.op.opaque


def _are_opposite(one: Node, other: Node) -> bool:
    if one.op is other.op is ops.COMPARE and list(one.args) == list(other.args):
        return is_integral(one.args[0]) and NEGATED[one.attr] == other.attr
    return any(
        a.op is ops.XOR and list(a.args) == [b, TRUE] for a, b in ((one, other), (other, one))
    )


def _value(access: Node) -> Node:
    return access.args[1] if access.op is ops.STORE else access
