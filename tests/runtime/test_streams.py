"""Streams, events, callbacks and futures. Order is tested by holding streams up, never by time."""

import asyncio
import concurrent.futures
import ctypes
import gc
import pickle
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from support import BACKEND

import ptxjit


@ptxjit.jit
def append_digit(number, digit):
    number[0] = number[0] * 10 + digit


@ptxjit.jit
def require(ok):
    if not ok:
        raise ValueError("not ok")


@pytest.fixture
def number():
    """It is 0. Loading and allocating may wait for the device, so they are done first."""
    array = ptxjit.to_device(np.zeros(1, np.int64))
    for digit in range(4):
        append_digit[1, 1](array, digit)
    array.copy_to_device(np.zeros(1, np.int64))
    ptxjit.synchronize()
    return array


@contextmanager
def held_up(stream):
    """Nothing on `stream` runs until the block ends, or for 20 seconds."""
    device = stream.device
    if BACKEND == "cpu":
        gate = threading.Event()
        device.enqueue(stream.handle, gate.wait)
        release = gate.set
    else:
        from cuda.bindings import driver

        flag = ctypes.c_uint32.from_address(device.allocate_host(4))
        flag.value = 0
        device.primary.call(driver.cuStreamWaitValue32, stream.handle, ctypes.addressof(flag), 1, 0)

        def release():
            flag.value = 1

    rescue = threading.Timer(20, release)
    rescue.start()
    try:
        yield
    finally:
        release()
        rescue.cancel()


def test_a_launch_returns_before_it_runs(number):
    stream = ptxjit.stream()
    with held_up(stream):
        for digit in 1, 2, 3:
            append_digit[1, 1, stream](number, digit)
        assert not stream.query()
    stream.synchronize()
    assert stream.query()
    assert number.copy_to_host()[0] == 123


def test_the_default_stream_is_ordered_with_the_others(number):
    first, last = ptxjit.stream(), ptxjit.stream()
    with held_up(first):
        append_digit[1, 1, first](number, 1)
        append_digit[1, 1](number, 2)
        append_digit[1, 1, last](number, 3)
        assert not last.query()
    assert number.copy_to_host()[0] == 123


@pytest.mark.parametrize("on_default", [False, True])
@pytest.mark.parametrize("action", ["read", "overwrite"])
def test_a_copy_on_an_idle_stream_keeps_the_default_streams_order(number, on_default, action):
    streams = [ptxjit.stream(), ptxjit.default_stream()]
    busy, idle = streams[::-1] if on_default else streams
    number.copy_to_host(stream=idle)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with held_up(busy):
            append_digit[1, 1, busy](number, 7)
            if action == "read":
                copy = pool.submit(number.copy_to_host, stream=idle)
            else:
                copy = pool.submit(number.copy_to_device, np.full(1, 5), stream=idle)
            concurrent.futures.wait([copy], 0.05)  # A copy that is out of order ends in this time.
        copied = copy.result()
    ptxjit.synchronize()
    assert copied[0] == 7 if action == "read" else number.copy_to_host()[0] == 5


@pytest.mark.cpu
def test_a_wait_for_an_idle_stream_leaves_out_the_default_one_as_on_a_gpu():
    idle, default = ptxjit.stream(), ptxjit.default_stream()
    with held_up(default):
        assert idle.query()
        idle.synchronize()
        assert not default.query()


def while_held_up(stream, action):
    """The result of `action`, which has had time to end if it does not wait for `stream`."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool, held_up(stream):
        future = pool.submit(action)
        concurrent.futures.wait([future], 0.1)
    return future.result()


def side_stream():
    return ptxjit.external_stream(ptxjit.get_current_device().create_stream(blocking=False))


@pytest.mark.cpu
@pytest.mark.parametrize("made_by", ["to_device", "copy"])
@pytest.mark.parametrize("copied", [lambda array: array, ptxjit.to_device])
def test_a_copy_follows_the_stream_that_its_source_was_made_on(number, made_by, copied):
    side = side_stream()
    array = number.copy(stream=side) if made_by == "copy" else ptxjit.to_device([0], side)

    def write_and_read():
        append_digit[1, 1, side](array, 7)
        return copied(array).tolist()

    assert while_held_up(side, write_and_read) == [7]


@pytest.mark.cpu
def test_a_pinned_value_may_be_changed_once_it_has_been_broadcast():
    rows, row = ptxjit.device_array((2, 2)), ptxjit.pinned_array(2)
    rows[:] = row

    def assign():
        row[:] = 1
        rows[:] = row
        row[:] = 2

    while_held_up(ptxjit.default_stream(), assign)
    assert rows.tolist() == [[1, 1], [1, 1]]


@pytest.mark.cpu
@pytest.mark.parametrize(("dtype", "index"), [(np.float32, slice(None)), (np.int64, (0, ...))])
def test_an_assignment_reads_pinned_memory_in_the_streams_order(dtype, index):
    stream, pinned = ptxjit.stream(), ptxjit.pinned_array(1, np.int64)
    seven, out = ptxjit.to_device([7]), ptxjit.device_array(1, dtype)
    pinned[:] = 0

    def assign():
        seven.copy_to_host(pinned, stream)
        out.setitem(..., pinned[index], stream)

    while_held_up(stream, assign)
    assert out.tolist() == [7]


@pytest.mark.cpu
def test_a_replay_is_ordered_with_the_owner_of_its_array(number):
    side = side_stream()

    class Theirs:
        __cuda_array_interface__ = number.__cuda_array_interface__ | {"stream": side.handle}

    with ptxjit.capture() as graph:
        append_digit[1, 1](Theirs(), 2)

    def replay():
        append_digit[1, 1, side](number, 1)
        graph.launch()
        append_digit[1, 1, side](number, 3)

    for busy in side, ptxjit.default_stream():
        while_held_up(busy, replay)
        ptxjit.synchronize()
    assert number[0] == 123123


@pytest.mark.cpu  # A GPU may put two streams in one hardware queue.
def test_streams_do_not_wait_for_each_other(number):
    slow, quick = ptxjit.stream(), ptxjit.stream()
    with held_up(slow):
        append_digit[1, 1, slow](number, 1)
        append_digit[1, 1, quick](number, 2)
        quick.synchronize()
        assert not slow.query()
    assert number.copy_to_host()[0] == 21


@pytest.mark.parametrize("by_event", [False, True])
def test_one_stream_waits_for_another(number, by_event):
    first, second, event = ptxjit.stream(), ptxjit.stream(), ptxjit.event(timing=False)
    with held_up(first):
        append_digit[1, 1, first](number, 1)
        event.record(first)
        event.wait(second) if by_event else second.wait_for(first)
        append_digit[1, 1, second](number, 2)
        assert not event.query() and not second.query()
    second.synchronize()
    assert event.query()
    assert number.copy_to_host()[0] == 12


def test_work_outlives_its_stream(number):
    stream = ptxjit.stream()
    with held_up(stream):
        append_digit[1, 1, stream](number, 3)
    require[1, 1, stream](False)
    del stream
    with pytest.raises(ValueError, match="not ok"):
        ptxjit.synchronize()
    assert number.copy_to_host()[0] == 3


def test_events_measure_time(number):
    start, middle, end = ptxjit.event(), ptxjit.event(), ptxjit.event()
    for event in start, middle, end:
        append_digit[1, 1](number, 1)
        event.record()
    whole = ptxjit.event_elapsed_time(start, end)
    assert whole > 0
    assert start.elapsed_time(middle) + middle.elapsed_time(end) == pytest.approx(whole, abs=0.1)


def test_events_without_a_time_are_refused():
    recorded, untimed, unrecorded = ptxjit.event(), ptxjit.event(timing=False), ptxjit.event()
    recorded.record()
    untimed.record()
    assert unrecorded.query()
    unrecorded.wait()
    unrecorded.synchronize()
    for other, words in (untimed, "timing=False"), (unrecorded, "recorded"), (1, "an event"):
        with pytest.raises(ptxjit.PtxjitError, match=words):
            ptxjit.event_elapsed_time(recorded, other)


@pytest.mark.parametrize("wait", ["stream", "event", "device", "block"])
def test_every_wait_raises_a_failure_once(wait):
    stream, event = ptxjit.stream(), ptxjit.event()
    with pytest.raises(ValueError, match="not ok"), stream.auto_synchronize():
        require[1, 1, stream](False)
        event.record(stream)
        if wait != "block":
            {"stream": stream, "event": event, "device": ptxjit}[wait].synchronize()
            pytest.fail("the wait did not raise")
    ptxjit.synchronize()


def test_a_failure_stays_on_its_stream():
    good, bad = ptxjit.stream(), ptxjit.stream()
    require[1, 1, bad](False)
    bad.wait_for(good)
    good.wait_for(bad)
    good.synchronize()
    with pytest.raises(ValueError, match="not ok"):
        bad.synchronize()


@pytest.mark.parametrize("on_default", [False, True])
@pytest.mark.parametrize("wait", ["copy", "future", "event"])
def test_a_failure_is_raised_across_the_default_streams_implicit_order(number, on_default, wait):
    stream, event = ptxjit.stream(), ptxjit.event()
    failing, reading = (0, stream) if on_default else (stream, 0)
    for _ in range(3):  # The last takes the fast path.
        require[1, 1, failing](False)
        with pytest.raises(ValueError, match="not ok"):
            if wait == "copy":
                number.copy_to_host(stream=reading)
            elif wait == "future":
                number.copy_to_host_async(stream=reading).result()
            else:
                event.record(reading)
                event.synchronize()
    ptxjit.synchronize()


def test_another_threads_failure_is_left_for_it(number):
    stream = ptxjit.stream()
    require[1, 1, stream](True)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(require[1, 1, stream], False).result()
        number.copy_to_host()
        assert isinstance(pool.submit(number.copy_to_host).exception(), ValueError)


@pytest.mark.cpu
def test_an_error_of_the_cpus_own_crosses_to_the_default_stream_too(number):
    stream = ptxjit.stream()
    stream.device.enqueue(stream.handle, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        number.copy_to_host()


def test_callbacks_run_in_order_after_the_work_and_may_use_the_device(number):
    stream, seen = ptxjit.stream(), []

    def read(stream, status, label):
        seen.append((stream, status, label, number.copy_to_host()[0], threading.current_thread()))
        stream.async_done().result(timeout=20)
        ptxjit.synchronize()

    with held_up(stream):
        append_digit[1, 1, stream](number, 2)
        stream.add_callback(read, "first")
        stream.add_callback(read, "second")
        assert not seen
    stream.synchronize()
    assert [each[:4] for each in seen] == [(stream, 0, "first", 2), (stream, 0, "second", 2)]
    assert seen[0][4] is not threading.current_thread()


@pytest.mark.parametrize("wait", ["stream", "event", "device", "follower", "default"])
def test_every_wait_includes_callbacks(wait):
    stream, follower, event = ptxjit.stream(), ptxjit.stream(), ptxjit.event()
    waiter = {
        "stream": stream,
        "event": event,
        "device": ptxjit,
        "follower": follower,
        "default": ptxjit.default_stream(),
    }[wait]
    gate, seen = threading.Event(), []
    stream.add_callback(lambda *_: seen.append(gate.wait(20)))
    event.record(stream)
    event.wait(follower)
    assert waiter is ptxjit or not waiter.query()
    threading.Timer(0.02, gate.set).start()
    waiter.synchronize()
    assert seen == [True]


def test_a_callbacks_error_is_raised_by_the_next_wait():
    stream, seen = ptxjit.stream(), []
    stream.add_callback(lambda *_: 1 / 0)
    stream.add_callback(lambda *_: seen.append(True))
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    assert seen


def test_a_streams_future_is_a_standard_one_and_can_be_awaited(number):
    stream = ptxjit.stream()
    with held_up(stream):
        future = stream.async_done()
        assert isinstance(future, concurrent.futures.Future)
        assert not future.cancel()
        with pytest.raises(TimeoutError):
            future.result(timeout=0.01)
    assert concurrent.futures.wait([future]).done == {future}

    async def both():
        return await asyncio.gather(future, stream.async_done())

    assert asyncio.run(both()) == [stream, stream]


@pytest.mark.parametrize("wrap", [asyncio.wrap_future, lambda future: future])
def test_a_future_takes_the_failure_before_it(wrap):
    stream = ptxjit.stream()
    require[1, 1, stream](False)

    async def wait():
        with pytest.raises(ValueError, match="not ok"):
            await wrap(stream.async_done())

    asyncio.run(wait())
    stream.synchronize()
    gc.collect()  # The future goes, and must know that its error was read.
    stream.synchronize()


def test_the_failure_of_a_dropped_future_is_not_lost():
    stream = ptxjit.stream()
    require[1, 1, stream](False)
    stream.async_done()
    with pytest.raises(ValueError, match="not ok"):
        stream.synchronize()


def test_handles_and_stream_objects_of_other_libraries(number):
    stream = ptxjit.stream(priority=-1)

    class Foreign:
        def __cuda_stream__(self):
            return 0, stream.handle

    assert ptxjit.external_stream(int(stream)) is stream
    assert ptxjit.external_stream(Foreign()) is stream
    assert ptxjit.external_stream(1) is ptxjit.default_stream()
    append_digit[1, 1, Foreign()](number, 1)
    assert number.copy_to_host()[0] == 1


def test_each_thread_has_a_per_thread_stream():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(ptxjit.per_thread_default_stream).result()
    assert ptxjit.per_thread_default_stream() is ptxjit.per_thread_default_stream() is not theirs


def test_what_is_no_stream_is_refused(number):
    for bad in 7, "stream", 0.0, False:
        with pytest.raises(TypeError, match="expected a stream"):
            append_digit[1, 1, bad](number, 1)
    for bad in -1, 7, 2**64:
        with pytest.raises(ValueError, match="not the handle"):
            ptxjit.external_stream(bad)
    with pytest.raises(TypeError, match="callable"):
        ptxjit.stream().add_callback(None)
    with pytest.raises(TypeError, match="its process"):
        pickle.dumps(ptxjit.stream())


def test_many_threads_compile_and_launch_at_once():
    @ptxjit.jit
    def count(total, step):
        total[0] += step

    def work(index):
        stream = ptxjit.stream() if index % 2 else ptxjit.default_stream()
        total = ptxjit.to_device(np.zeros(1, [np.int32, np.float64][index // 4]), stream)
        barrier.wait()
        for _ in range(100):
            count[1, 1, stream](total, index)
        stream.async_done().result()
        return total.copy_to_host()[0]

    barrier = threading.Barrier(8, timeout=60)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [100 * index for index in range(8)]


@pytest.mark.gpu
def test_streams_of_pytorch_and_cupy(number):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    from cuda.bindings import driver

    raw = ptxjit.stream()
    for theirs, handle in [
        (side := torch.cuda.Stream(), side.cuda_stream),
        (other := cupy.cuda.Stream(non_blocking=True), other.ptr),
        (driver.CUstream(raw.handle), raw.handle),
        (torch.cuda.default_stream(), 0),
        (cupy.cuda.Stream.null, 0),
    ]:
        ours = ptxjit.external_stream(theirs)
        assert ours.handle == handle
        append_digit[1, 1, theirs](number, 1)
        ours.async_done().result()
    assert number.copy_to_host()[0] == 11111


@pytest.mark.cpu
def test_an_error_of_the_cpus_own_goes_to_the_future_after_it():
    stream = ptxjit.stream()
    with held_up(stream):
        futures = []
        for work in lambda: 1 / 0, lambda: None, lambda: [][0]:
            stream.device.enqueue(stream.handle, work)
            futures.append(stream.async_done())
    stream.synchronize()
    errors = [type(future.exception()) for future in futures]
    assert errors == [ZeroDivisionError, type(None), IndexError]


def test_each_spawned_launch_has_its_own_error():
    stream = ptxjit.stream()
    require[1, 1, stream](False)
    futures = [require[1, 1, stream].spawn(index % 3 > 0) for index in range(30)]
    assert [future.exception() is None for future in futures] == [i % 3 > 0 for i in range(30)]
    with pytest.raises(ValueError, match="not ok"):
        stream.synchronize()
