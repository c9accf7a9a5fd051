"""Small reads that watch pinned memory give what the driver's copy and wait would."""

import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support import assemble, run_python

import ptxjit
from ptxjit.runtime.devices.launch_shape import CONFIGURATION

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nothing else polls")


@ptxjit.jit
def store_late(cells, value, nanoseconds):
    for _ in range(1 + nanoseconds // 500_000):
        ptxjit.nanosleep(min(nanoseconds, 500_000))
    for i in range(ptxjit.grid(1), cells.size, ptxjit.gridsize(1)):
        cells[i] = value + i


@ptxjit.jit
def nothing():
    pass


def polled(array):
    nothing[1, 1]()
    return array.copy_to_host()


@pytest.fixture
def poller():
    device, cell = ptxjit.get_current_device(), ptxjit.zeros(1, np.int64)
    from ptxjit.runtime.cuda import polling

    if not polling.is_possible(device):
        pytest.skip("this platform does not poll")
    while device._poller is None:
        polled(cell)
    return device._poller


def read_changing_values(stream, rounds, seed):
    random = np.random.default_rng(seed)
    arrays = [ptxjit.device_array(n, np.int64, stream=stream) for n in (1, 7, 512)]
    for value in range(seed << 40, (seed << 40) + rounds * 0x01010101, 0x01010101):
        cells = arrays[value % 3 - random.integers(2)]
        store_late[4, 128, stream](cells, value, int(random.choice([0, 0, 3000, 30_000])))
        assert np.array_equal(cells.copy_to_host(stream=stream), value + np.arange(cells.size))


@pytest.mark.gpu
def test_no_read_is_stale_or_torn(poller):
    read_changing_values(0, 10_000, 1)
    assert 0 in poller.last_seen


@pytest.mark.gpu
def test_threads_read_their_own_values_on_shared_and_separate_streams(poller):
    common = ptxjit.stream()
    streams = [0, 0, common, common, ptxjit.stream(), ptxjit.stream()]
    with ThreadPoolExecutor(len(streams)) as threads:
        list(threads.map(read_changing_values, streams, [1000] * len(streams), range(6)))


@pytest.mark.gpu
def test_every_size_and_alignment(poller):
    host = np.random.default_rng(0).integers(0, 256, 5000, np.uint8)
    data = ptxjit.to_device(host)
    for start in range(5):
        for size in (*range(1, 10), 1023, 1024, 1025, 4092, 4096, 4097, 4100):
            part = slice(start, start + size)
            assert np.array_equal(polled(data[part]), host[part])


@pytest.mark.gpu
def test_a_small_fill_sets_its_elements_and_no_others(poller):
    host = np.zeros(1100, np.int32)
    data = ptxjit.to_device(host)
    for value, size in enumerate([1025, 1024, 33, 2, 1], -9):
        nothing[1, 1]()
        data[3 : 3 + size] = host[3 : 3 + size] = value
        assert np.array_equal(data.copy_to_host(), host)


@pytest.mark.gpu
def test_a_read_ends_all_that_came_before_it(poller):
    cell, big = ptxjit.zeros(1, np.int64), ptxjit.zeros(2**16, np.int64)
    mapped, pinned = ptxjit.mapped_array(2**12, np.int64), ptxjit.pinned_array(2**16, np.int64)
    own, other, event = ptxjit.stream(), ptxjit.stream(), ptxjit.event()
    for value in range(500):
        store_late[16, 256, own](mapped, value, 2000)
        cell.getitem(0, own)
        assert np.asarray(mapped)[-1] == value + 2**12 - 1 and own.query()

        store_late[64, 256, own](big, value, 0)
        big.copy_to_host(pinned, own)
        cell.getitem(0, own)
        assert pinned[-1] == value + 2**16 - 1

        store_late[1, 1, own](cell, -1, 20_000)
        event.record(own)
        cell.getitem(0, own)
        assert event.query()

        store_late[1, 1, other](cell, value, 50_000)
        assert polled(cell) == value


@pytest.mark.gpu
def test_the_progress_of_a_kernel_that_fills_the_device_can_be_read(poller):
    @ptxjit.jit
    def work(progress, duration):
        ptxjit.atomic.max(progress, 0, 1)
        for _ in range(duration[0]):
            ptxjit.nanosleep(1_000_000)
        progress[0] = 2

    busy, side, progress = ptxjit.stream(), ptxjit.stream(), ptxjit.zeros(1, np.int32)
    blocks = 2 * ptxjit.get_current_device().MULTIPROCESSOR_COUNT
    duration = ptxjit.zeros(1, np.int32)  # Not a number, which could select another variant.
    nothing[1, 1, side]()
    work[blocks, 1024, busy](progress, duration)
    progress[0], duration[0] = 0, 1000
    ptxjit.synchronize()
    work[blocks, 1024, busy](progress, duration)
    while not (seen := progress.getitem(0, side)):
        pass
    ptxjit.synchronize()
    assert seen == 1


@pytest.mark.gpu
def test_a_long_kernel_is_left_to_the_driver_and_other_threads_run(poller):
    cell, ticks, stop = ptxjit.zeros(1, np.int64), [], threading.Event()
    store_late[1, 1](cell, 0, 0)

    def tick():
        while not stop.wait(1e-3):
            ticks.append(time.perf_counter())

    (thread := threading.Thread(target=tick)).start()
    store_late[1, 1](cell, 7, 100_000_000)
    start, value, end = time.perf_counter(), cell[0], time.perf_counter()
    stop.set()
    thread.join()
    assert value == 7 and any(start < each < end for each in ticks)


@pytest.mark.gpu
def test_failures_and_printed_lines_come_with_the_read(poller, capsys):
    @ptxjit.jit
    def check(cell, value):
        print(value)
        if value % 3 == 0:
            raise ValueError("a multiple of three")
        cell[0] = value

    cell = ptxjit.zeros(1, np.int64)
    for value in range(600):
        check[1, 1](cell, value)
        if value % 3:
            assert cell[0] == value
        else:
            with pytest.raises(ValueError, match="a multiple of three"):
                cell[0]
        assert capsys.readouterr().out == f"{value}\n"


@pytest.mark.gpu
def test_a_capture_refuses_a_read_and_keeps_a_fill(poller):
    cell = ptxjit.zeros(1, np.int32)
    nothing[1, 1]()
    with ptxjit.capture() as graph:
        cell.fill(5)
        with pytest.raises(ptxjit.CaptureError):
            cell[0]
    assert cell[0] == 0
    graph.launch()
    assert cell[0] == 5


POLLING = """
import numpy as np, ptxjit
cell = ptxjit.zeros(1, np.int64)
nothing = ptxjit.jit(lambda: None)
while ptxjit.get_current_device()._poller is None:
    nothing[1, 1]()
    cell[0]
"""


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [2**44, 3], ids=["unmapped", "misaligned"])
def test_a_fault_in_a_kernels_last_instruction_is_raised_by_the_read(poller, offset):
    program = f"""{POLLING}
poke = ptxjit.inline_ptx("st.global.u64 [$0], $0;", takes=(ptxjit.int64,))

@ptxjit.jit
def store(address):
    poke(address)

for _ in range(5):
    store[1, 1](cell.address)
    ptxjit.wait_for_compiles()
store[1, 1](cell.address + {offset})
try:
    print(cell[0])
except ptxjit.DriverError as error:
    print(error)
"""
    assert "A kernel faulted" in run_python("-c", program).stdout


@pytest.mark.gpu
def test_reads_after_an_interrupted_one_are_right(poller):
    program = f"""{POLLING}
import signal

@ptxjit.jit
def store_late(cell, value):
    ptxjit.nanosleep(500_000)
    cell[0] = value

for _ in range(3):
    store_late[1, 1](cell, 0)
    ptxjit.wait_for_compiles()
signal.signal(signal.SIGALRM, signal.default_int_handler)
interrupted = 0
for value in range(0, 400, 2):
    store_late[1, 1](cell, value)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + value))
        while True:
            assert cell[0] == value
            nothing[1, 1]()
    except KeyboardInterrupt:
        interrupted += 1
    store_late[1, 1](cell, value + 1)
    assert cell[0] == value + 1
print(interrupted)
"""
    assert run_python("-c", program).stdout == "200\n"


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_the_kernels_assemble(architecture):
    from ptxjit.runtime.cuda.polling import ptx_for

    assemble(ptx_for(architecture), f"sm_{architecture}")


@pytest.fixture
def stand_in(monkeypatch):
    """A poller whose kernels are queued in `pending`, and run by `wait` or by the test."""
    from ptxjit.runtime.cuda import polling

    state = SimpleNamespace(pending=[], waits=0, status=0, kept=[])

    def launch(configuration, function, pointers, extra):
        threads = CONFIGURATION.unpack(configuration)[3]
        to, source, unit, place, stamp = (c_uint64.from_address(each).value for each in pointers)

        def run():
            ctypes.memmove(to, source, threads * unit)
            c_uint64.from_address(place).value = stamp

        state.pending.append(run)
        return state.status

    def wait(stream):
        state.waits += 1
        while state.pending:
            state.pending.pop(0)()

    def allocate_host(nbytes):
        state.kept.append(c_uint64(1))  # As the first stamp will be.
        return ctypes.addressof(state.kept[-1])

    state.device = SimpleNamespace(
        target=SimpleNamespace(architecture=80),
        primary=SimpleNamespace(is_current=lambda: True),
        wait=wait,
        allocate_host=allocate_host,
        free_host=lambda address: None,
    )
    monkeypatch.setattr(polling, "CudaModule", lambda *args: mock.Mock())
    monkeypatch.setattr(polling, "entry_point", lambda name: 0)
    state.poller = polling.Poller(state.device)
    state.poller._launch = launch

    def read(value):
        source, result = c_uint64(value), c_uint64()
        state.kept += source, result
        assert state.poller.fetch(*map(ctypes.addressof, (result, source)), 8, 0)
        return result.value

    state.read = read
    return state


def test_a_stamp_ends_the_wait_and_only_a_late_one_needs_the_driver(stand_in, monkeypatch):
    assert [stand_in.read(value) for value in (5, 6)] == [5, 6] and stand_in.waits == 2
    monkeypatch.setattr("ptxjit.runtime.cuda.polling.SECONDS_OF_POLLING", 60)

    def run_when_queued():
        while not stand_in.pending:
            time.sleep(1e-3)
        stand_in.pending.pop()()

    threading.Thread(target=run_when_queued).start()
    assert stand_in.read(7) == 7 and stand_in.waits == 2


def test_the_stamp_of_an_abandoned_read_ends_no_other(stand_in, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stand_in.device, "wait", mock.Mock(side_effect=KeyboardInterrupt))
        stand_in.read(1)
    stand_in.pending.pop()()
    assert stand_in.read(2) == 2 and stand_in.waits == 1


def test_a_refused_launch_is_raised(stand_in):
    stand_in.status = 700
    with pytest.raises(ptxjit.DriverError, match="A kernel faulted"):
        stand_in.read(1)


def test_polling_starts_on_an_idle_device_and_follows_only_a_launch(monkeypatch):
    from ptxjit.runtime.cuda import device, polling, program

    gpu = device.CudaDevice.__new__(device.CudaDevice)
    gpu.primary, gpu.becomes_idle = mock.MagicMock(), mock.Mock(side_effect=[False, True])
    monkeypatch.setattr(polling, "is_possible", lambda device: True)
    monkeypatch.setattr(polling, "Poller", made := mock.Mock())

    def read(times, launched_on):
        for _ in range(times):
            gpu.last_stream[0] = launched_on
            gpu.fetch(8, 8, 8, 0)

    read(40, launched_on=0)
    read(40, launched_on=16)
    assert made.call_count == 1 and made.return_value.fetch.call_count == 40 - 32
    program.CudaModule(gpu, b"call.uni vprintf")
    read(100, launched_on=0)
    assert made.call_count == 1 and made.return_value.fetch.call_count == 40 - 32
