"""The native launch path does what the plain one does, or leaves the launch to it."""

import contextlib
import copy
import ctypes
import dataclasses
import enum
import functools
import gc
import random
import sys
import threading
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from support import run_python

import ptxjit
from ptxjit.ir.facts import NO_FACTS, Bound, Facts
from ptxjit.ir.geometry import AS_LAUNCHED, Geometry
from ptxjit.runtime.data import importing
from ptxjit.runtime.devices.launch_shape import CONFIGURATION, LaunchShape
from ptxjit.runtime.fast import records
from ptxjit.runtime.fast.plans import Repeated


def was_fast(kernel):
    return isinstance(kernel.dispatcher.last, Repeated)


def warmed(function, *args, signature=None, **options):
    # With one variant, a launch is declined only for what the test changes.
    kernel = ptxjit.jit(signature, specialize=False, **options)(function)
    for _ in range(3):
        kernel[1, 1](*args)
    assert was_fast(kernel)
    return kernel


def zeros(shape=1, dtype=np.float64):
    return ptxjit.to_device(np.zeros(shape, dtype))


def store(out, value=7):
    out[0] = value


def assert_paths_agree(kernel, *args, shape=(1, 1)):
    """Returns whether the fast path took the launch."""
    kernel[shape](*args)
    first, fast = kernel.dispatcher.latest, was_fast(kernel)
    plans, kernel.dispatcher.plans = kernel.dispatcher.plans, ()
    kernel[shape](*args)
    kernel.dispatcher.plans = plans
    assert not was_fast(kernel)
    assert first == kernel.dispatcher.latest
    return fast


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 5


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Box:
    array: object
    scale: float


SCALARS = [
    [0, -1, 2**63 - 1, -(2**63)],
    [2**63, 2**64 - 1],
    [True, False],
    [0.1, -0.0, float("inf"), float("nan"), 1e300],
    [1j, 2 - 3j],
    [np.int8(-128), np.int8(127)],
    [np.uint32(0), np.uint32(2**32 - 1)],
    [np.float32(0.1), np.float32(-np.inf)],
    [np.float64(0.1), np.float64(-1e-320)],
    [np.float16(0.1), np.float16(-2)],
    [np.True_, np.False_],
    [np.timedelta64(3, "s"), np.timedelta64(-4, "s")],
    [Colour.RED, Colour.BLUE],
    [(1, (2.5, None)), (-1, (0.5, None))],
    [Pair(1, 2.0), Pair(3, 4.0)],
    [None],
]


def test_scalars_become_the_same_words():
    kernel = warmed(lambda value: None, 0)
    for first, *others in SCALARS:
        kernel[1, 1](first)
        for value in (first, *others):
            assert assert_paths_agree(kernel, value), value
    strangers = np.timedelta64(3, "ms"), (1, (2.5,)), (1, (2, None)), (1, 2.0), np.uint64(2**63)
    for value in strangers:
        assert not assert_paths_agree(kernel, value), value


def test_a_float_used_only_as_float32_is_rounded_on_the_host():
    out = zeros(1, np.float32)
    kernel = warmed(store, out, 0.5)
    for value in 0.1, 1e-50, 1e39, 1 + 2**-24, 1 + 3 * 2**-24:
        assert assert_paths_agree(kernel, out, value)
    assert out.copy_to_host()[0] == np.float32(1 + 3 * 2**-24)


def test_declared_integers_are_checked_for_range():
    out = zeros()
    kernel = warmed(store, out, 1, signature="float64[:], int16")
    assert assert_paths_agree(kernel, out, -(2**15))
    for value in 2**15, -(2**15) - 1, 2**63, 2**70:
        with pytest.raises(ptxjit.PtxjitError, match="does not fit"):
            kernel[1, 1](out, value)
    assert out.copy_to_host()[0] == -(2**15)


def test_arrays_of_another_type_are_not_mistaken():
    kernel = warmed(lambda a: None, zeros((2, 3)))
    assert assert_paths_agree(kernel, zeros((7, 5)))
    assert assert_paths_agree(kernel, zeros((0, 5)))
    others = zeros((2, 3), np.int64), zeros(6), ptxjit.device_array((2, 3), order="F"), 1
    for other in others:
        assert not assert_paths_agree(kernel, other)
    assert len(kernel.signatures) == 5


def test_arrays_inside_tuples_and_dataclasses():
    def fill(box, outs):
        outs[1][0] = outs[0]

    kernel = warmed(fill, Box(zeros(), 1.0), (1, zeros()))
    a, b = zeros(), zeros()
    assert assert_paths_agree(kernel, Box(a, 2.5), (4, b))
    assert kernel.dispatcher.latest.launch.words[0] == a.address and b.copy_to_host()[0] == 4


def test_a_read_only_array_is_still_refused():
    kernel, frozen = warmed(store, zeros()), np.zeros(1)
    frozen.flags.writeable = False
    for _ in range(3):
        kernel[1, 1](np.zeros(1))
    with pytest.raises(ValueError, match="read-only"):
        kernel[1, 1](frozen)


def test_small_numpy_arrays_go_by_the_fast_path_too():
    def copy(source, out):
        out[0] = source[0]

    kernel, out = ptxjit.jit(copy), np.zeros(1)
    for value in range(4):
        kernel[1, 1](np.full(2, value), out)
        assert out[0] == value
    assert isinstance(kernel.dispatcher.last.inner, Repeated)
    assert [each[:3] for each in kernel.dispatcher.latest.transfers] == [
        ("source", 16, 0),
        ("out", 8, 8),
    ]


def test_memory_that_the_host_sees_is_waited_for():
    kernel, managed = warmed(store, zeros()), ptxjit.managed_array(1)
    for _ in range(3):
        kernel[1, 1](managed)
        assert not was_fast(kernel) and managed[0] == 7


@pytest.mark.cpu
def test_an_array_of_another_device_is_still_refused():
    script = """
import pytest, ptxjit
kernel, here = ptxjit.jit(lambda a: None), ptxjit.device_array(1)
for _ in range(3): kernel[1, 1](here)
with ptxjit.gpus[1]:
    there = ptxjit.device_array(1)
    for _ in range(3): kernel[1, 1](there)
    with pytest.raises(ValueError, match="is on device 0"): kernel[1, 1](here)
with pytest.raises(ValueError, match="is on device 1"): kernel[1, 1](there)
assert len(kernel.dispatcher.plans) == 2"""
    run_python("-c", script, PTXJIT_CPU_DEVICES="2")


@pytest.fixture(params=["ours in disguise", "torch", "cupy"])
def library(request, monkeypatch):
    """Another library: how to make its arrays, and how to make another stream its current one."""
    if request.param == "ours in disguise":
        return disguise(monkeypatch)
    if ptxjit.backend_name() != "cuda":
        pytest.skip("needs a GPU")
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        side = module.cuda.Stream()
        return lambda a: module.from_numpy(a).cuda(), module.cuda.stream(side), side
    side = module.cuda.Stream(non_blocking=True)
    return module.asarray, side, side


def disguise(monkeypatch):
    device, current = ptxjit.get_current_device(), [0]
    owned = device.create_stream(blocking=False)

    class Tensor:
        def __init__(self, array):
            self.array = array

        def __getitem__(self, index):
            return Tensor(self.array[index])

    def follows():
        return ptxjit.external_stream(current[0])

    def read(value, usual=importing.device_array):
        if not isinstance(value, Tensor):
            return usual(value)
        a = value.array
        return importing.Foreign(
            device, value, a.address, a.element, a.shape, a.strides, follows=follows
        )

    @contextlib.contextmanager
    def on_side():
        current[0] = owned
        yield
        current[0] = 0

    def describe(tensor):
        return tensor.array.address, (tensor.array.dtype, tensor.array.shape, tensor.array.strides)

    reader = records.Library(describe, lambda ordinal: current[0])
    monkeypatch.setitem(sys.modules, "disguise", types.SimpleNamespace(Tensor=Tensor))
    monkeypatch.setattr(records, "_LIBRARIES", [("disguise", "Tensor", lambda: reader)])
    monkeypatch.setattr(importing, "device_array", read)
    monkeypatch.setattr(importing, "has_current_stream", lambda value: isinstance(value, Tensor))
    return lambda a: Tensor(ptxjit.to_device(a)), on_side(), ptxjit.external_stream(owned)


def test_a_launch_on_another_library_s_arrays_raises_a_failure_that_has_arrived(library):
    def require(a, ok):
        assert ok, "the kernel's own words"

    make, on_side, _ = library
    a, device = make(np.zeros(1)), ptxjit.get_current_device()
    kernel, other = warmed(require, a, True), warmed(lambda a: None, a)
    with ptxjit.capture() as graph:
        other[1, 1](a)
    ptxjit.default_stream()  # Which the thread forgot for the capture.
    launch = functools.partial(other[1, 1], a)
    for failing_on, later in (contextlib.nullcontext(), graph.launch), (on_side, launch):
        with failing_on:
            kernel[1, 1](a, False)
        assert was_fast(kernel)
        device.wait(None)  # As the library would, which knows nothing of failures.
        with pytest.raises(AssertionError, match="own words"):
            later()
        launch()
        assert was_fast(other)
    ptxjit.synchronize()


def test_another_library_s_arrays_are_read_alike_and_go_on_its_stream(library):
    make, on_side, side = library
    a, b, ours = make(np.zeros(8)), make(np.zeros((3, 4), np.float32)), zeros(8)
    ptxjit.synchronize()
    kernel, log = warmed(lambda a, b: None, a, b), []
    assert assert_paths_agree(kernel, a[1:], b[1:])
    assert not assert_paths_agree(kernel, a[::2], b) and not assert_paths_agree(kernel, b, a)
    view = ptxjit.as_cuda_array(a)
    for args in (ours, b), (view, b), (a, b):
        kernel[1, 1](*args)
    program = Recorder(log, 0)
    program.launch = lambda shape, words, stream, *rest: log.append(stream)
    with_variants(kernel, (a, b), (NO_FACTS, AS_LAUNCHED, program))
    for args in (ours, b), (view, b):
        kernel[1, 1](*args)
        assert assert_paths_agree(kernel, *args)
    assert set(log) == {0}
    log.clear()
    with on_side:
        assert assert_paths_agree(kernel, a, b) and assert_paths_agree(kernel, view, b)
        assert assert_paths_agree(kernel, a, b, shape=(1, 1, side))
        assert not assert_paths_agree(kernel, ours, b)  # Two streams have to be ordered.
        assert set(log) == {ptxjit.external_stream(side).handle}
        assert not assert_paths_agree(kernel, a, b, shape=(1, 1, ptxjit.stream()))
    ptxjit.synchronize()


@pytest.mark.gpu
def test_a_tensor_whose_memory_does_not_hold_its_values_is_not_read_raw():
    torch = pytest.importorskip("torch")

    def imaginary(out, a):
        out[0] = a[0].imag

    out, a = zeros(), torch.tensor([1 + 2j], device="cuda")
    kernel = warmed(imaginary, out, a)
    kernel[1, 1](out, a.conj())
    assert out.copy_to_host()[0] == -2
    kernel[1, 1](out, a.cpu() * 2)
    assert out.copy_to_host()[0] == 4
    with pytest.raises(ptxjit.ArgumentError, match="sparse"):
        kernel[1, 1](out, a.to_sparse())


def test_defaults_and_keywords():
    out = zeros()
    kernel = warmed(store, out)
    assert out.copy_to_host()[0] == 7
    for value in 1, 2:
        kernel[1, 1](value=value, out=out)
    assert was_fast(kernel) and out.copy_to_host()[0] == 2
    with pytest.raises(ptxjit.ArgumentError):
        kernel[1, 1](out, 1, 2)


def test_keyword_only_parameters_stay_so():
    def keyed(out, *, value=3):
        out[0] = value

    out = zeros()
    kernel = warmed(keyed, out)
    for _ in range(3):
        kernel[1, 1](out, value=4)
    with pytest.raises(ptxjit.ArgumentError):
        kernel[1, 1](out, 5)
    assert out.copy_to_host()[0] == 4


def test_shapes_are_read_and_refused_alike():
    out = zeros()
    kernel = warmed(store, out, launch_bounds=512)
    stream = ptxjit.stream()
    good = ((3, 2), (4, 2, 2)), ([2], np.int32(8)), (np.int64(3), (np.int64(2), 1))
    for shape in *good, (1, 1, None, 64), (2, (1,), stream):
        assert_paths_agree(kernel, out, shape=shape)
        assert assert_paths_agree(kernel, out, shape=shape), shape
    bad = (0, 1), (1.0, 1), (True, 1), (2**31, 1), (2**64 + 1, 1), ((1, 65536), 1), ((), 1)
    bad += (1, 513), (1, (1, 1, 65)), (1, (32, 33)), (1, 1, 1), (1, 1, False), (1,), 1
    bad += (np.int64(-1), 1), (1, 1, np.int64(1))
    for shape in *bad, (1, 1, 0, -1), (1, 1, 0, 10**6), (1, 1, 0, 2**32), (1, 1, 0, 0, 0):
        with pytest.raises(ptxjit.PtxjitError):
            kernel[shape](out)
    with pytest.raises(ptxjit.LaunchError, match="device function"):
        ptxjit.jit(store, device=True)[1, 1]


def test_launchers_of_both_kinds_behave_alike():
    out = zeros()
    kernel = warmed(store, out)
    for launcher in kernel[1, 1], ptxjit.Launcher(kernel, (1, 1)):
        assert isinstance(launcher, ptxjit.Launcher) and "store[(1, 1, 1)" in repr(launcher)
        for call in launcher, launcher.__call__, functools.partial(launcher), copy.copy(launcher):
            kernel.dispatcher.last = None
            call(out)
            assert was_fast(kernel)
            call(value=3, out=out)
            assert out[0] == 3
            with pytest.raises(ptxjit.ArgumentError):
                call()
    with pytest.raises(TypeError):
        ptxjit.Launcher.__call__()
    with pytest.raises(AttributeError):
        type(kernel).__getitem__(3, (1, 1))
    kernel.launcher, gone = kernel[1, 1], weakref.ref(kernel)
    del kernel, launcher, call
    gc.collect()
    assert gone() is None


def test_rebinding_is_noticed():
    settings = types.ModuleType("settings")
    settings.scale = 1
    holder = type("Holder", (), {"offset": 0})
    scope = {"BASE": 1000, "settings": settings, "holder": holder}
    source = """
def make(cell):
    def kernel(out):
        out[0] = abs(BASE) + cell + settings.scale + holder.offset
    return kernel"""
    exec(source, scope)
    function, out = scope["make"](0), zeros()
    kernel = warmed(function, out)
    scope["BASE"] = int("1000")  # Another object, of the same value.
    kernel[1, 1](out)
    assert was_fast(kernel)
    changes = {
        2001: lambda: scope.update(BASE=2000),
        2011: lambda: setattr(function.__closure__[0], "cell_contents", 10),
        2012: lambda: setattr(settings, "scale", 2),
        2112: lambda: setattr(holder, "offset", 100),
        -1888: lambda: scope.update(abs=lambda x: -x),
    }
    for expected, change in changes.items():
        kernel = warmed(function, out)
        change()
        kernel[1, 1](out)
        assert out.copy_to_host()[0] == expected


def test_a_failure_is_reported():
    def positive(value):
        if value <= 0:
            raise OverflowError

    kernel = warmed(positive, 1)
    stream = ptxjit.stream()
    kernel[1, 1, stream](-1)
    assert was_fast(kernel)
    with pytest.raises(OverflowError):
        stream.synchronize()


def test_a_capture_takes_the_launch():
    def increment(out):
        out[0] += 1

    out = zeros()
    kernel = warmed(increment, out)
    with ptxjit.capture() as graph:
        kernel[1, 1](out)
    assert out.copy_to_host()[0] == 3
    graph.launch()
    assert out.copy_to_host()[0] == 4


def test_nothing_leaks_or_is_kept_alive():
    out, pair, value = zeros(), Pair(1, 2), float("2.5")
    kernel = warmed(lambda out, pair, value: None, out, pair, value)
    shape, stream = (int("300"), 1), ptxjit.default_stream()
    kernel[shape](out, pair, value)
    watched = out, out.launch_record, pair, value, shape, kernel, kernel.dispatcher.plans, stream

    def counts():
        ptxjit.synchronize()
        return list(map(sys.getrefcount, watched))

    before = counts()
    for _ in range(200):
        kernel[shape](out, pair, value)
    assert was_fast(kernel) and counts() == before
    alive = weakref.ref(out), weakref.ref(kernel)
    out = kernel = watched = None
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_many_threads_compile_and_launch_one_kernel():
    @ptxjit.jit
    def add(out, value):
        out[0] += value

    def work(out):
        start.wait()
        stream = ptxjit.stream()
        for value in range(100):
            add[1, 1, stream](out, value)
        stream.synchronize()

    outs = [zeros(1, dtype) for dtype in ("f4", "f8", "i4") * 2]
    start = threading.Barrier(len(outs))
    threads = [threading.Thread(target=work, args=[out]) for out in outs]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    assert [out.copy_to_host()[0] for out in outs] == [4950] * 6
    assert len(add.signatures) == 3


def test_a_first_launch_loads_the_stub_but_does_not_compile_it_and_it_can_be_turned_off(tmp_path):
    script = """
import ptxjit
ptxjit.jit(lambda: None)[1, 1]()
kernel = ptxjit.jit(lambda: None)
for _ in range(2):
    kernel[1, 1]()
    print(len(kernel.dispatcher.plans), end="")"""

    def plans(**settings):
        cache = {"PTXJIT_CACHE_DIR": str(tmp_path), "PTXJIT_CACHE": "1"}
        return run_python("-c", script, **cache, **settings).stdout

    assert [plans(), plans(), plans(PTXJIT_FAST_LAUNCH="0")] == ["01", "11", "00"]


# The rest give a kernel variants that only note how they were launched.


class Recorder:
    max_threads = 1024

    def __init__(self, log, label):
        self.log, self.label = log, label

    def native(self):
        return None

    def launch(self, shape, words, stream, mailbox, token):
        self.log.append((self.label, shape, list(words)))


def with_variants(kernel, args, *variants):
    """Each of `variants` is its facts, its geometry and its program."""
    latest = kernel.dispatcher.latest
    made = []
    for facts, geometry, program in variants:
        effects = latest.variant.compiled.effects
        compiled = types.SimpleNamespace(effects=effects, geometry=geometry)
        made.append(
            dataclasses.replace(latest.variant, facts=facts, compiled=compiled, program=program)
        )
    selection = latest.specialisation.selection(latest.device)
    selection.variants, selection._has_variants = tuple(made), False
    kernel.dispatcher.plans = ()
    kernel[1, 1](*args)


def random_facts(rng, words):
    def bound():
        position = rng.randrange(len(words))
        near = words[position] - (words[position] >> 63 << 64)
        low, high = sorted(near + rng.randint(-3, 3) * rng.choice([1, 8]) for _ in "ab")
        ends = rng.choice([(), (low, high), (low,), (-(2**63), high)])
        return Bound(position, *ends)._replace(multiple=rng.choice([1, 1, 2, 16]))

    choices = {
        "words": tuple(bound() for _ in range(rng.randint(1, 2))),
        "span_limits": ((rng.choice([0, 3, 6]), rng.choice([0, 8, 16, 39, 40])),),
        "disjoint": True,
        "block": (rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 2)),
        "max_grid": (rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 3)),
        "blocks": tuple(sorted(rng.randint(1, 12) for _ in "ab")),
    }
    fields = {field.name for field in dataclasses.fields(Facts)}
    assert set(choices) == fields - {"hardware", "typical"}  # Which need no guard.
    return Facts(**dict(rng.sample(sorted(choices.items()), rng.randint(1, 2))))


def test_guards_agree_with_the_facts():
    def mix(a, b, c, n):
        if n == 99:
            a[0] = b[0] = c[0]

    rng, log, base = random.Random(0), [], zeros(12)

    def view():
        start, step = rng.randrange(12), rng.choice([1, 2, -1, -3])
        return base[start::step][: rng.randint(0, 4)]

    def arguments():
        return view(), view(), view(), rng.randint(-4, 4)

    def dims(most):
        return tuple(rng.randint(1, most) for _ in "xyz")

    def geometry():
        fixed = Geometry(grid=dims(5), block=dims(3), shared_bytes=64)
        return rng.choice([AS_LAUNCHED, Geometry(merged=dims(2)), fixed])

    kernel = warmed(mix, *arguments(), signature="f8[:], f8[:], f8[:], i8")
    chosen, fast = set(), 0
    for _ in range(25):
        facts = [random_facts(rng, kernel.dispatcher.latest.launch.words) for _ in range(5)] + [
            NO_FACTS
        ]
        variants = [(each, geometry(), Recorder(log, at)) for at, each in enumerate(facts)]
        with_variants(kernel, arguments(), *variants)
        for _ in range(40):
            args, shape = arguments(), (dims(3), dims(2))
            kernel[shape](*args)
            fast += assert_paths_agree(kernel, *args, shape=shape)
            holding = [each.hold(kernel.dispatcher.latest.launch) for each in facts]
            assert log[-2] == log[-1] and log[-1][0] == holding.index(True)
            chosen.add(log[-1][0])
    assert fast == 1000 and len(chosen) == 6


def test_an_exception_in_the_back_end_is_raised_and_the_launch_not_repeated():
    class Interrupted(Recorder):
        def launch(self, *args):
            super().launch(*args)
            if len(self.log) > 1:
                raise KeyboardInterrupt

    kernel, log = warmed(lambda: None), []
    with_variants(kernel, (), (NO_FACTS, AS_LAUNCHED, Interrupted(log, 0)))
    with pytest.raises(KeyboardInterrupt):
        kernel[1, 1]()
    assert len(log) == 2


@pytest.mark.skipif(sys.platform == "darwin", reason="its stack arguments are packed")
def test_a_native_launcher_gets_c_arguments_and_what_it_refuses_goes_to_python():
    pointer, calls, log = ctypes.c_void_p, [], []
    state = types.SimpleNamespace(context=0x1234_5678_9A, status=0, capturing=0)
    parameters = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, parameters, pointer)
    def launch(configuration, function, words, extra):
        fields = CONFIGURATION.unpack(ctypes.string_at(configuration, CONFIGURATION.size))
        calls.append((function, *fields, words[0][0], words[1][0], extra))
        return state.status

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(pointer))
    def get_context(result):
        result[0] = state.context
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.POINTER(ctypes.c_int))
    def is_capturing(stream, result):
        result[0] = state.capturing
        return 0

    program = Recorder(log, 0)
    program.max_threads = 256
    addresses = [ctypes.cast(each, pointer).value for each in (launch, get_context, is_capturing)]
    program.native = lambda: (addresses[0], 2**40, 64, addresses[1], 0x1234_5678_9A, addresses[2])
    kernel, stream = warmed(lambda a, b: None, 0, 0), ptxjit.stream()
    with_variants(kernel, (0, 0), (NO_FACTS, AS_LAUNCHED, program))
    kernel[(2, 3, 4), (5, 6, 7), stream, 8](-9, 10)
    assert calls == [(2**40, 2, 3, 4, 5, 6, 7, 8, stream.handle, 64, 1, -9, 10, None)]
    assert len(log) == 1
    assert stream.device.last_stream[0] == stream.handle
    kernel[1, 257](0, 0)
    state.status = 1
    kernel[2, 1](0, 0)
    state.context = state.status = 0
    kernel[3, 1](0, 0)
    state.context = 0x1234_5678_9A
    for state.capturing in 0, 1:
        kernel[4 + state.capturing, 1, stream](0, 0)
    expected = [LaunchShape.checked(*shape) for shape in ((1, 257), (2, 1), (3, 1), (5, 1))]
    assert [shape for _, shape, _ in log[1:]] == expected and len(calls) == 3


def test_a_thread_that_never_uses_the_default_stream_is_fast_too():
    kernel, out, stream = ptxjit.jit(store), zeros(), ptxjit.stream()
    with ptxjit.get_current_device():  # Which forgets this thread's default stream.
        for _ in range(3):
            kernel[1, 1, stream](out)
        assert was_fast(kernel)
