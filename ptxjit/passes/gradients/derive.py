"""From a typed kernel to the kernels that carry its gradients backward.

Each thread replays as much of its forward work as it needs, and then goes back over its statements
in reverse order, barriers included. Arrays are named by the position of their pointers among the
leaves of the arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ptxjit.analysis.effects import find_effects, pointer_roots
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import PARAM, RETURN, Block, Function, Node
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.gradients import refusals
from ptxjit.passes.gradients.activity import find_active
from ptxjit.passes.gradients.allocation import Allocator
from ptxjit.passes.gradients.convergence import Agreement, converge
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.footprints import Footprint, Margins, Owners, Placement
from ptxjit.passes.gradients.form import Repeat, root_of
from ptxjit.passes.gradients.gathering import Gathering
from ptxjit.passes.gradients.products import Gatherer, Leftovers, Product, find_products
from ptxjit.passes.gradients.reading import read_kernel, simplified
from ptxjit.passes.gradients.reversal import Reversal
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.shadows import Shadows, is_addition
from ptxjit.passes.gradients.slices import Slice
from ptxjit.passes.gradients.stack import TOP, WORKSPACE, Stack
from ptxjit.passes.gradients.statements import Accesses, Statements
from ptxjit.passes.gradients.stencils import GridAxis, Stencil, find_stencil, grid_axes
from ptxjit.passes.running import run_passes
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Array, Signature, Type, int32, int64

GRID = int64, int64, int64
_MOST_ELEMENTS = 2**60


@dataclass(frozen=True)
class Backward:
    """The `stages` are launched in order, with the forward launch's grid and block.

    The first few may be `products`, which instead take any grid of one axis with blocks of
    `products.BLOCK`, and the forward `GRID` as their last arguments.

    Each takes the forward arguments, and then the shadows in the order of their positions. A shadow
    comes with the gradient of what its array held after the launch, and is left with that of what
    it held before.

    With `measure`, all take two more arrays of int64: zeros, one more than there are threads, and
    a workspace. `measure` runs first, with any workspace, and leaves in the first of those zeros
    how long that must be. It overwrites `clobbered` as the stages do.
    """

    stages: tuple[Function, ...] = ()
    before: frozenset[int] = frozenset()  # These must hold what they held before the launch.
    after: frozenset[int] = frozenset()  # And these what they held just after it.
    clobbered: frozenset[int] = frozenset()  # Those of `before` that the replay writes.
    measure: Function | None = None
    shared_factor: int = 1  # Dynamic shared memory must be so many times the forward launch's.
    changed: frozenset[int] = frozenset()  # The arrays whose shadows are written.
    added_shared_bytes: int = 0  # Of dynamic shared memory, beyond what `shared_factor` gives.
    summed: frozenset[int] = frozenset()  # An element of their shadows may take many additions.
    products: tuple[int, ...] = ()  # The array whose gradient each of those gathers.
    storing: frozenset[int] = frozenset()  # These may be `zeroed`, which saves reading them.
    clearable: Mapping[int, Placement] = field(default_factory=dict)  # These may be `stale`.
    # The only part of each of these shadows that is written, with zeros, unless it is `spent`.
    footprints: Mapping[int, Footprint] = field(default_factory=dict)
    # If there are any, the last stage has no work in a launch whose threads cover these arrays.
    gathered: Mapping[int, Placement] = field(default_factory=dict)


def derive(
    typed: Function,
    shadows: Mapping[int, Array],
    overlapping: Collection[tuple[int, int]] = (),
    block: Dims | None = None,
    grid: Dims | None = None,
    spent: Collection[int] = (),
    stale: Mapping[int, Margins] | None = None,
    zeroed: Collection[int] = (),
) -> Backward:
    """The backward kernels of `typed`, or a `GradientError`.

    A shadow has its array's type, or float32 for a narrower float, and its strides in elements. An
    array with no shadow is a constant. `overlapping` has each pair that may share bytes, as their
    shadows then do, and `(p, p)` for an array whose own elements may. The result holds only for
    this `block`, and for grids that are 1 wherever `grid` is; with neither, it needs more atomics.
    Shadows that are `spent` may be left with anything in them. Each that is `stale` holds anything
    in a box, which the grid must cover, and is taken to hold zeros there. Those that are `zeroed`
    really hold zeros throughout.
    """
    memory = simplified(read_kernel(typed, overlapping, block, grid))
    kernel, params = memory.kernel, memory.kernel.params
    given = {params[position]: shadows[position] for position in sorted(shadows)}
    unchanging = {root for root in memory.accesses if not memory.writes_near(root)}
    agreement = Agreement(kernel, unchanging, block is not None and block[0] % ops.WARP_SIZE == 0)
    converge(kernel, agreement)
    active = find_active(memory, given)
    spent_roots, zeroed_roots = ([params[at] for at in each] for each in (spent, zeroed))
    shadowing = Shadows(memory, agreement, active, given, spent_roots, zeroed_roots)
    refusals.check_derivatives(shadowing, active)
    statements = Statements(shadowing, agreement, active)
    if not statements.reversed:
        return Backward()
    plan = Plan(statements)
    refusals.check_replay(memory, plan.replay)
    refusals.check_synchronisation(memory, [*shadowing.roots, *plan.roots_read()])
    stack, allocator = Stack(memory, plan), Allocator(shadowing)
    _round_alike(stack.lengths)
    added = (*given.values(), *(WORKSPACE if stack.needs_workspace else ()))

    stencil, products, axes = None, list[Product](), list[GridAxis]()
    if block and grid:
        stencil, axes = find_stencil(statements, plan, block, grid), grid_axes(memory, block, grid)
        products = [] if stencil else find_products(statements, plan, block, grid)
    owners = Owners(shadowing, axes, stencil)
    stages: list[Function] = []

    def stage(suffix: str, write: Callable[[Emitter], None], more: Sequence[Type] = ()) -> Function:
        out = Emitter(_entry(typed, added), kernel, block)
        out.entry.params += [Node(PARAM, int64, range=(1, int32.max)) for _ in more]
        allocator.hide_added_memory(out)
        write(out)
        out.under(())
        out.block.exit = Node(RETURN, None)
        signature = Signature(typed.signature.return_type, (*typed.signature.args, *added, *more))
        function = Function(f"{typed.name}_{suffix}", signature, out.entry, is_kernel=True)
        run_passes(function, simplify)
        return function

    def start(out: Emitter) -> None:
        allocator.allocate(out)
        if stale and not stages:
            owners.clear(out, {params[at]: margins for at, margins in stale.items()})

    def go_back(out: Emitter, accesses: Accesses) -> None:
        stack.allocate(out)
        Reversal(out, statements, plan, stack, accesses).write()

    def write_backward(out: Emitter, accesses: Accesses) -> None:
        start(out)
        go_back(out, accesses)

    def write_gather(out: Emitter, gathering: Gathering) -> None:
        start(out)
        gathering.write(out, go_back)

    def write_swapped(out: Emitter, product: Product) -> None:
        def go_back_once(out: Emitter, accesses: Accesses, loops: Sequence[Repeat]) -> None:
            Reversal(out, statements, plan, stack, accesses).write_iteration(loops)

        allocator.allocate(out)
        Gatherer(out, shadowing, product, out.entry.params[-len(GRID) :], go_back_once).write()

    def write_measure(out: Emitter) -> None:
        out.values[TOP] = index(0)
        out.run(kernel.body, stack.lengths.kept, stack.state, partial(stack.grow, out))
        out.under(())
        stack.claim(out)

    accesses: Accesses = shadowing
    if stencil:
        accesses = gathering = Gathering(shadowing, stencil)
        stages.append(stage("gather", partial(write_gather, gathering=gathering)))
    elif products:
        accesses = Leftovers(shadowing, products)
        stages += [stage("gather", partial(write_swapped, product=each), GRID) for each in products]
    stages.append(stage("backward", partial(write_backward, accesses=accesses)))
    measure = stage("measure", write_measure) if stack.needs_workspace else None
    placements = {} if products else owners.placements
    gathered = _only_gathered(stencil, stages[-1], shadowing, placements) if stencil else set()
    return replace(
        _described(stages, measure, shadowing, allocator),
        products=tuple(params.index(root_of(next(iter(p.loads)).args[0])) for p in products),
        storing=frozenset(map(params.index, shadowing.first_loads)),
        clearable={params.index(root): each for root, each in placements.items()},
        footprints={params.index(root): each for root, each in owners.footprints()},
        gathered={params.index(root): placements[root] for root in gathered},
    )


def _only_gathered(
    stencil: Stencil, last: Function, shadows: Shadows, placed: Collection[Node]
) -> set[Node]:
    """The stencil's arrays, if the `last` stage only scatters to their elements beyond the grid."""
    roots = {root_of(load.args[0]) for load in stencil.taps}
    is_regular = roots.issubset(placed) and all(t.is_nominal is TRUE for t in stencil.taps.values())
    does_more = any(node.op.reports for node in last.nodes())
    does_more |= not roots.issuperset(_changed(find_effects(last).written, shadows))
    return roots if is_regular and not does_more else set()


def _changed(written: Collection[int], shadows: Shadows) -> Iterator[Node]:
    """The arrays whose shadows are among the `written` parameters of a stage."""
    position = len(shadows.memory.kernel.params)
    for root, array in shadows.given.items():
        if position in written:
            yield root
        position += len(array.leaves)


def _round_alike(lengths: Slice) -> None:
    """These are computed several times, and one iteration more would overrun the stack."""
    for node in lengths.values:
        if isinstance(node.attr, ops.Mode):
            node.attr = node.attr._replace(fast=False)


def _entry(typed: Function, added: tuple[Array, ...]) -> Block:
    entry = Block()
    entry.params = [param.with_args(()) for param in typed.entry.params]
    for array in added:
        for at, leaf in enumerate(array.leaves):
            is_extent = 1 <= at <= array.ndim
            entry.params.append(Node(PARAM, leaf, range=(0, _MOST_ELEMENTS) if is_extent else None))
    return entry


def _described(
    stages: list[Function], measure: Function | None, shadows: Shadows, allocator: Allocator
) -> Backward:
    memory = shadows.memory
    params = memory.kernel.params
    effects = [find_effects(each) for each in (*stages, *([measure] if measure else []))]
    read = {at for each in effects for at in each.read if at < len(params)}
    written = {at for each in effects for at in each.written}
    clobbered = frozenset(at for at in written if at < len(params))
    after = frozenset(params.index(root) for root in shadows.contested)
    # A test of whether two arrays overlap must see them where they lie beside one another.
    compared = {at for each in stages for at in _addresses_used(each) if at < len(params)}
    compared = {at for at in compared if memory.overlaps_any(params[at])}
    return Backward(
        tuple(stages),
        frozenset(read | clobbered | compared) - after,
        after,
        clobbered,
        measure,
        allocator.factor,
        frozenset(map(params.index, _changed(written, shadows))),
        allocator.added_bytes,
        frozenset(params.index(root) for root in shadows.given if _is_summed(root, shadows)),
    )


def _is_summed(root: Node, shadows: Shadows) -> bool:
    memory = shadows.memory
    accesses = memory.accesses.get(root, ())
    reads = [node for node in accesses if node.op.reads and not is_addition(node)]
    if reads and root not in shadows.owned_reads:
        return True
    return not all(
        memory.keeps_to_iteration(loop, read, read)
        for read in reads
        for loop in memory.kernel.places[read].loops
    )


def _addresses_used(function: Function) -> list[int]:
    """The parameters whose addresses are taken as numbers."""
    roots = pointer_roots(function)
    as_numbers = (node for node in function.nodes() if node.op in (ops.BITCAST, ops.COMPARE))
    used = {root for node in as_numbers for arg in node.args for root in roots.get(arg, ())}
    return [at for at, param in enumerate(function.entry.params) if param in used]
