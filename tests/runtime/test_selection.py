"""Which launches wait for a compile, and how better variants take over."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_python

import ptxjit
from ptxjit import float16, float32
from ptxjit.analysis.workload import seconds_of
from ptxjit.ir.facts import NO_FACTS, Hardware, LaunchValues
from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.runtime.dispatch import background, selection
from ptxjit.runtime.dispatch.programs import Variant


def copy(a, out):
    i = ptxjit.grid(1)
    if i < out.size:
        out[i] = a[i]


def total_by_atomics(a, out):
    i = ptxjit.grid(1)
    if i < a.size:
        ptxjit.atomic.add(out, 0, a[i])


def total_alone(a, out):
    for i in range(a.size):
        out[0] += a[i]


def copy_in_strides(a, out):
    for i in range(ptxjit.grid(1), out.size, ptxjit.gridsize(1)):
        out[i] = a[i]


def launch_of(n, blocks=None, block=256, offset=0):
    a, out = 2**40 + offset, 2**41
    spans = {0: (a, a + 2 * n), 2: (out, out + 2 * n)}
    grid = blocks or -(-n // block), 1, 1
    return LaunchValues([a, n, out, n], grid, (block, 1, 1), spans, [2])


class Stage:
    """Stands in for a selection's programs, GPU and stream. Jobs run between launches."""

    def __init__(self, monkeypatch, function=copy, cache=False):
        self.stalls, self.jobs, self.at_exit, self.max_threads = [], [], {}, 1024
        monkeypatch.setenv("PTXJIT_BACKGROUND", "1")
        monkeypatch.setattr(background, "kernels", SimpleNamespace(submit=self.jobs.append))
        monkeypatch.setattr(background, "at_exit", self.at_exit.setdefault)
        kernel = ptxjit.jit(function, cache=cache)
        real = kernel.dispatcher.for_examples([float16[::1]] * 2).programs
        self.typed, self.options, self.loaded, self.assembled = real.typed, real.options, {}, set()
        self.target, self.hardware, self.is_idle, self.capturing = (
            GpuTarget(90),
            Hardware(),
            True,
            False,
        )
        self.handle = 0
        self.selection = selection.Selection(self, self)

    def becomes_idle(self, stream, patience):
        return self.is_idle

    def load(self, device, facts):
        program = SimpleNamespace(max_threads=self.max_threads)
        return self.loaded.setdefault(facts, Variant(facts, None, program, 0))

    def assemble(self, device, facts):
        self.assembled.add(facts)

    def forget(self, device, facts):
        del self.loaded[facts]

    def compiled_for(self, target, facts):
        pass

    def run(self, launch, times=1):
        for _ in range(times):
            before = set(self.loaded)
            chosen = self.selection.choose(launch, self)
            assert chosen.takes(launch)
            self.stalls += self.loaded.keys() - before - self.assembled
            while self.jobs:
                self.jobs.pop(0)()
        return chosen.facts


def is_exact(facts, launch):
    return facts.max_grid == launch.grid and facts.block == launch.block


def test_a_signature_stalls_twice_and_rare_shapes_get_no_variant(monkeypatch):
    stage = Stage(monkeypatch)
    assert is_exact(stage.run(first := launch_of(2**24)), first)
    for n in np.geomspace(1, 2**23, 40).astype(int).tolist():
        assert stage.run(launch_of(n, block=32 << n % 5, offset=n % 4 * 2), 2) == NO_FACTS
    assert len(stage.stalls) == len(stage.loaded) == 2


def test_a_shape_that_keeps_coming_gets_its_variant_with_no_stall(monkeypatch):
    stage = Stage(monkeypatch)
    stage.run(launch_of(100))
    assert stage.run(large := launch_of(2**26), 5) == NO_FACTS
    assert is_exact(stage.run(large, 400), large) and len(stage.stalls) == 2


@pytest.mark.parametrize(
    "function, launch",
    [(total_by_atomics, launch_of(2**27)), (total_alone, launch_of(2**24, 1, 1))],
)
def test_a_launch_that_repays_a_compile_waits_for_it(monkeypatch, function, launch):
    stage = Stage(monkeypatch, function)
    stage.run(launch_of(10, block=8))
    assert stage.run(launch_of(100), 10) == NO_FACTS
    assert is_exact(stage.run(launch), launch)


def test_small_trials_on_the_same_arrays_do_not_hide_a_large_launch(monkeypatch):
    stage = Stage(monkeypatch, total_by_atomics)
    stage.run(launch_of(10, block=8))
    assert stage.run(launch_of(2**27, blocks=1), 3) == NO_FACTS
    assert is_exact(stage.run(launch := launch_of(2**27)), launch)


def test_a_loop_in_strides_counts_as_shared_among_the_threads():
    def seconds(function, launch):
        work = ptxjit.jit(function).dispatcher.for_examples([float16[::1]] * 2).outline.work
        return seconds_of(work, launch, True)

    plain = seconds(copy, launch_of(2**26))
    assert plain / 4 < seconds(copy_in_strides, launch_of(2**26, 1024)) < 4 * plain < 1e-2


def test_many_lengths_cost_no_alignment_and_variants_stay_few(monkeypatch):
    stage, random = Stage(monkeypatch), np.random.default_rng(0)
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 1e-3)
    monkeypatch.setattr(selection, "MAX_VARIANTS", 6)
    stage.run(launch_of(2**26 + 1, offset=2), 30)
    for n in random.integers(2**14, 2**17, 60).tolist():
        facts = stage.run(launch_of(4096 * n), 12)
        assert len(stage.selection.variants) == len(stage.loaded) <= 6
    assert facts.block and {each.multiple for each in facts.words if each.position in (0, 2)} == {
        16
    }
    assert is_exact(stage.run(last := launch_of(4096 * 77_777), 1500), last)
    assert len(stage.stalls) == 2


def test_long_launches_of_ever_new_lengths_soon_leave_the_general_variant(monkeypatch):
    stage = Stage(monkeypatch)
    for n in np.random.default_rng(0).integers(2**12, 2**14, 50).tolist():
        stage.run(launch_of(4096 * n))
    assert stage.run(launch_of(4096 * 12_345)).block and len(stage.stalls) == 2


def test_no_variant_is_loaded_behind_a_running_kernel(monkeypatch):
    stage = Stage(monkeypatch)
    stage.run(launch_of(100))
    stage.is_idle = False
    assert stage.run(large := launch_of(2**26), 400) == NO_FACTS and stage.assembled
    stage.is_idle = True
    assert is_exact(stage.run(large, 20), large)


@pytest.mark.gpu
def test_a_kernel_that_waits_for_the_host_holds_up_no_takeover():
    program = """
import numpy as np, ptxjit, time

@ptxjit.jit
def spin(flag):
    for _ in range(5000):
        if ptxjit.atomic.load(flag, 0) == 0:
            ptxjit.nanosleep(1_000_000)
    flag[1] = flag[0]

@ptxjit.jit
def step(a):
    if (i := ptxjit.grid(1)) < a.size:
        a[i] += 1

flag, one, other = ptxjit.mapped_array(2, np.int32), ptxjit.stream(), ptxjit.stream()
flag[:] = 0
a = ptxjit.to_device(np.zeros(2**24, np.int32))
step[1, 32](a[:5])
step[1, 64](a[:40])
spin[1, 1, one](flag)
for count in range(1, 2001):
    step[2**16, 256, other](a)
time.sleep(0.5)
step[2**16, 256, other](a)
assert step.dispatcher.latest.variant.facts.block is None
flag[0] = 1
ptxjit.synchronize()
step[2**16, 256, other](a)
assert flag[1] == 1 and a[-1] == 2002 and step.dispatcher.latest.variant.facts.block
"""
    run_python("-c", program, PTXJIT_BACKGROUND="1")


def test_a_graph_waits_for_a_few_suitable_variants(monkeypatch):
    stage = Stage(monkeypatch)
    stage.run(launch_of(1))
    assert stage.run(launch := launch_of(2**20)) == NO_FACTS
    stage.capturing = True
    assert is_exact(stage.run(launch), launch)
    assert all(stage.run(launch_of(2**20 + 4096 * n)).block for n in range(50))
    assert len(stage.stalls) <= 5


def test_a_block_too_large_for_the_general_variant_gets_its_own(monkeypatch):
    stage = Stage(monkeypatch)
    stage.max_threads = 512
    for block in 32, 1024, 640:
        assert stage.run(launch_of(5000, block=block)).block == (block, 1, 1)


def test_a_later_run_loads_what_would_have_repaid_a_load(monkeypatch):
    def run_program():
        stage = Stage(monkeypatch, cache=True)
        stage.selection.preload()
        while stage.jobs:
            stage.jobs.pop(0)()
        stage.run(launch_of(100))
        facts = stage.run(launch, 300)
        for job in stage.at_exit.values():
            job()
        assert not stage.stalls
        return facts

    ptxjit.clear_cache()
    launch = launch_of(2**23)
    assert run_program() == NO_FACTS
    assert is_exact(run_program(), launch)


def test_a_later_run_starts_on_the_variant_that_a_declared_kernel_waited_for(monkeypatch):
    ptxjit.clear_cache()
    launch = launch_of(2**26)
    for is_ready in False, True:
        stage = Stage(monkeypatch, cache=True)
        stage.selection.preload()
        while is_ready and stage.jobs:
            stage.jobs.pop(0)()
        assert is_exact(stage.run(launch), launch) and len(stage.stalls) == (not is_ready)


def test_a_review_after_native_launches_is_not_taken_for_a_first_launch(monkeypatch):
    stage = Stage(monkeypatch)
    stage.selection.preload()
    stage.jobs.pop(0)()
    stage.selection.load_assembled()
    [general] = stage.selection.variants
    general.meter.allow(2**13)
    assert general.meter.take(launch_of(100))  # As the fast path does.
    assert stage.run(launch_of(2**20)) == NO_FACTS and stage.assembled == {NO_FACTS}


@pytest.fixture
def in_background(eager, monkeypatch):
    monkeypatch.setenv("PTXJIT_BACKGROUND", "1")
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 0)
    monkeypatch.setattr(selection, "LOAD_SECONDS", 1e-5)
    # Or waiting would compile the best variant of every kernel that earlier tests left.
    monkeypatch.setattr("ptxjit.runtime.dispatch.dispatcher._dispatchers", set())
    yield
    background.kernels.wait()


def facts_of_launch(kernel, n):
    a, out = ptxjit.to_device(np.arange(n, dtype="f4")), ptxjit.device_array(n, "f4")
    kernel[-(-n // 32), 32](a, out)
    assert out.tolist() == list(range(n))
    return kernel.dispatcher.latest.variant.facts


def test_launches_go_on_during_a_compile_and_then_change_over(in_background):
    kernel, gate = ptxjit.jit(copy, cache=False), threading.Event()
    facts_of_launch(kernel, 5)
    background.kernels.submit(lambda: gate.wait(60))
    assert {facts_of_launch(kernel, 700) for _ in range(30)} == {NO_FACTS}
    gate.set()
    background.kernels.wait()
    assert facts_of_launch(kernel, 700).max_grid == (22, 1, 1)


def test_native_launches_are_reviewed_too(in_background):
    kernel = ptxjit.jit(copy, cache=False)
    for n in 5, 6:
        facts_of_launch(kernel, n)
    background.runtime.wait()
    for _ in range(100):
        facts = facts_of_launch(kernel, 700)
        background.kernels.wait()
    assert facts.max_grid == (22, 1, 1) and type(kernel.dispatcher.last).__name__ == "Repeated"


def test_a_native_launch_with_far_more_threads_is_reviewed_at_once(in_background, monkeypatch):
    monkeypatch.setattr(selection, "LOAD_SECONDS", 1e9)
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 1e9)
    kernel, routes = ptxjit.jit(copy, cache=False), []
    a, out = ptxjit.to_device(np.ones(5, "f4")), ptxjit.device_array(5, "f4")
    for blocks, block in (1, 8), (1, 32), (1, 32), (1, 32), (2**12, 32), (2**12, 32):
        kernel[blocks, block](a, out)
        background.runtime.wait()
        routes.append(type(kernel.dispatcher.last).__name__)
    assert routes[3:] == ["Repeated", "LaunchRecord", "Repeated"]


def test_waiting_gives_the_latest_launch_its_best_variant(in_background, monkeypatch):
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 1e9)
    kernel = ptxjit.jit(copy, cache=False)
    assert [facts_of_launch(kernel, n) == NO_FACTS for n in (5, 700, 700)] == [False, True, True]
    ptxjit.wait_for_compiles()
    assert facts_of_launch(kernel, 700).max_grid == (22, 1, 1)


def test_a_failure_in_the_background_is_a_warning_and_launches_go_on(in_background, monkeypatch):
    kernel = ptxjit.jit(copy, cache=False)
    facts_of_launch(kernel, 5)
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 1e9)
    facts_of_launch(kernel, 700)
    monkeypatch.setattr(selection, "BACKGROUND_SECONDS", 0)
    monkeypatch.setattr(type(ptxjit.get_current_device()), "assemble", lambda *args: 1 / 0)
    with pytest.warns(ptxjit.PtxjitWarning, match="could not be made: division by zero") as caught:
        for _ in range(100):
            assert facts_of_launch(kernel, 700) == NO_FACTS
            background.kernels.wait()
    assert len(caught) == 1


def test_a_declared_kernel_is_ready_before_its_launch(in_background):
    ptxjit.device_array(1)
    kernel = ptxjit.jit((float32[::1], float32[::1]), cache=False)(copy)
    ptxjit.wait_for_compiles()
    [ready] = kernel.dispatcher.for_examples(()).variants(ptxjit.get_current_device())
    assert facts_of_launch(kernel, 5) == ready.facts == NO_FACTS


def test_a_declared_kernels_first_launch_is_native_and_still_checked(in_background):
    def scale(a, by):
        a[ptxjit.grid(1)] *= by

    repeated = ptxjit.jit(copy)
    for _ in range(2):  # Which has the native code compiled.
        facts_of_launch(repeated, 5)
    ptxjit.wait_for_compiles()
    kernel = ptxjit.jit("void(float32[:], int32)", specialize=False)(scale)
    ptxjit.wait_for_compiles()
    assert kernel.dispatcher.last is None
    kernel[1, 4](a := ptxjit.to_device(np.ones(4, "f4")), 3)
    assert type(kernel.dispatcher.last).__name__ == "Repeated"
    kernel[1, 2](a[::2], 2)
    assert a.tolist() == [6, 3, 6, 3]
    for wrong in (a.view("i4"), 2), (a, 2**40), (a.broadcast_to(4), 2), (a.reshape(2, 2), 2):
        with pytest.raises(ptxjit.PtxjitError):
            kernel[1, 2](*wrong)


@pytest.mark.posix
def test_declaring_opens_no_device_and_a_child_forked_in_mid_compile_works():
    program = """
import os, sys, numpy as np, ptxjit
def fill(a): a[0] = 7
kernels = [ptxjit.jit(f"void({name}[:])")(fill) for name in ("int32", "int64", "float32")]
if not (child := os.fork()):
    assert "cuda.bindings.driver" not in sys.modules
    kernels[0][1, 1](a := np.zeros(1, "i4"))
    ptxjit.wait_for_compiles()
    sys.exit(int(a[0]))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
ptxjit.jit("void(float64[:])")(fill)  # The program ends with this under way.
"""
    done = run_python("-W", "ignore", "-c", program, PTXJIT_BACKGROUND="1", PTXJIT_BACKEND=None)
    assert not done.stderr
