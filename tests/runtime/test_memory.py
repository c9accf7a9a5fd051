"""The pool, and pinned, mapped and managed arrays."""

import gc
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_python
from test_streams import held_up

import ptxjit
from ptxjit.runtime.memory import pools
from ptxjit.runtime.queueing import streams

MEGABYTE = 1 << 20


@ptxjit.jit
def bump(a):
    i = ptxjit.grid(1)
    if i < a.size:
        a[i] += 1


@pytest.fixture
def pool():
    gc.collect()
    ptxjit.release_unused_memory()
    return pools.pool_of(ptxjit.get_current_device())


def test_memory_is_not_reused_while_any_stream_needs_it(pool):
    # Like PyTorch's, this stream is not ordered with the default one.
    stream = streams.new_stream(ptxjit.get_current_device(), blocking=False)
    array = ptxjit.device_array(2 * MEGABYTE, np.uint8)
    address = array.address
    bump[1, 1, stream](array)
    with held_up(stream):
        bump[1, 1, stream](array)
        del array
        others = [ptxjit.device_array(2 * MEGABYTE, np.uint8) for _ in range(3)]
        assert address not in [each.address for each in others]
    ptxjit.synchronize()
    assert ptxjit.device_array(2 * MEGABYTE - 5, np.uint8).address == address


def test_a_view_keeps_its_memory(pool):
    view = ptxjit.to_device(np.arange(1000))[5:]
    ptxjit.synchronize()
    ptxjit.to_device(np.zeros(1000, np.int64))
    assert view[0] == 5


def test_rounds_of_allocate_launch_and_drop_hold_no_more_and_more(pool):
    before = pool.held_bytes
    for iteration in range(1000):
        bump[1, 1](ptxjit.device_array(8192))
        if iteration % 50 == 0:  # Keeps the device abreast, and leaves the pool to its fences.
            ptxjit.default_stream().synchronize()
    assert pool.held_bytes - before < 400 * 8192 * 8
    ptxjit.release_unused_memory()
    assert pool.held_bytes <= before


def test_a_loop_over_large_temporaries_comes_to_need_few_fences(pool, monkeypatch):
    fences, cls = [], type(pool.device)
    monkeypatch.setattr(cls, "fence", lambda self, real=cls.fence: fences.append(0) or real(self))
    monkeypatch.setattr(pool, "spare_limit", 64 * 16 * MEGABYTE)
    before = pool.held_bytes
    for _ in range(400):
        ptxjit.device_array(MEGABYTE, np.uint8)
        ptxjit.default_stream().synchronize()
    assert len(fences) < 50 and pool.held_bytes - before <= 64 * MEGABYTE
    ptxjit.release_unused_memory()


MANY_ROUNDS = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, ptxjit
from ptxjit.runtime.memory.pools import pool_of

@ptxjit.jit
def stamp(scratch, total, mark):
    scratch[ptxjit.grid(1)] = mark
    ptxjit.syncthreads()
    if ptxjit.grid(1) == 0:
        total[0] += scratch[31]

def run(mark, rounds):
    stream, total = ptxjit.stream() if mark % 2 else 0, ptxjit.to_device(np.zeros(1, np.int64))
    for iteration in range(rounds):
        stamp[1, 32, stream](ptxjit.device_array(8192 << iteration % 3, np.int64), total, mark)
    assert total[0] == mark * rounds

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

pool, seen = pool_of(ptxjit.get_current_device()), []
with ThreadPoolExecutor(8) as threads:
    for _ in range(10):
        list(threads.map(run, range(1, 9), [1250] * 8))
        seen.append((resident(), sys.getallocatedblocks(), pool.held_bytes))
host, objects, device = zip(*seen)
assert host[-1] - host[1] < 16 << 20 and objects[-1] - objects[1] < 20_000, seen
assert max(device) < 1 << 30, seen  # The rounds allocate 15 GB in all.
ptxjit.release_unused_memory()
assert pool.held_bytes == 0, pool.held_bytes
"""


@pytest.mark.gpu
@pytest.mark.posix
def test_100_000_rounds_from_8_threads_leave_memory_flat():
    run_python("-c", MANY_ROUNDS)


def test_what_is_allocated_in_another_librarys_capture_is_never_reused(pool, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(pool.device), "library_is_capturing", lambda _: True)
        address = ptxjit.device_array(100).address
    ptxjit.synchronize()
    assert ptxjit.device_array(100).address != address


@contextmanager
def delayed(stream):
    """What the block queues on `stream` starts only after a moment."""
    with ExitStack() as stack:
        stack.enter_context(held_up(stream))
        timer = threading.Timer(0.2, stack.close)
        timer.start()
        yield
        timer.join()


def test_copies_with_no_stream_follow_the_work_of_all_our_streams():
    stream, device = ptxjit.stream(), ptxjit.to_device(np.zeros(4))
    bump[1, 4](device)
    with delayed(stream):
        bump[1, 4, stream](device)
        assert device[0] == 2
    with delayed(stream):
        bump[1, 4, stream](device)
        device.copy_to_device(np.zeros(4))
    assert device[0] == 0


def test_a_kernel_on_a_mapped_array_follows_a_copy_into_it():
    stream, array = ptxjit.stream(), ptxjit.mapped_array(8)
    source = ptxjit.to_device(np.full(4, 5.0))
    bump[1, 4](array[::2])
    with delayed(stream):
        source.copy_to_host_async(array[::2], stream)
        bump[1, 4, stream](array[::2])
    stream.synchronize()
    assert array[0] == 6


def test_an_array_from_an_external_stream_follows_both_that_and_the_default():
    owner = ptxjit.get_current_device()
    stream = ptxjit.external_stream(owner.create_stream(blocking=False))
    device = ptxjit.to_device(np.zeros(4), stream)
    bump[1, 4](device)
    for expected, queue in enumerate((stream, ptxjit.default_stream()), 2):
        assert device[0] == expected - 1
        with delayed(queue):
            bump[1, 4, queue](device)
            assert device[0] == expected


def test_out_of_memory_releases_the_pool_and_tries_again(pool, monkeypatch):
    cls, limit = type(pool.device), pool.held_bytes + 10 * MEGABYTE
    allocate = cls.allocate

    def limited(device, nbytes):
        if pool.held_bytes + nbytes > limit:
            raise ptxjit.OutOfMemoryError("full")
        return allocate(device, nbytes)

    monkeypatch.setattr(cls, "allocate", limited)
    cycle = [ptxjit.device_array(6 * MEGABYTE, np.uint8)]
    cycle.append(cycle)
    del cycle
    kept = ptxjit.device_array(8 * MEGABYTE, np.uint8)
    with pytest.raises(MemoryError, match=rf"allocate {kept.size} bytes .* \d+ free of \d+"):
        ptxjit.device_array_like(kept)


def test_copies_with_pinned_memory_are_queued_in_order():
    stream, like = ptxjit.stream(), np.zeros((3, 4), order="F")
    source, result = ptxjit.pinned_array_like(like), ptxjit.pinned_array_like(like)
    assert type(source) is np.ndarray and source.flags.f_contiguous
    source[...], result[...] = 2, 0
    device = ptxjit.device_array_like(like)
    with held_up(stream):
        device.copy_to_device(source, stream)
        device.copy_to_host(result, stream)
        assert not result.any()
    corners = ptxjit.to_device(result[::2, ::3], stream)
    assert corners.copy_to_host().tolist() == [[2, 2], [2, 2]]


def test_a_copy_as_a_future_is_not_changed_by_later_work():
    stream, device = ptxjit.stream(), ptxjit.to_device(np.zeros(4))
    bump[1, 4, stream](device)
    device.copy_to_host_async(stream=stream).result()
    with held_up(stream):
        future = device.copy_to_host_async(stream=stream)
        bump[1, 4, stream](device)
        assert not future.done()
    assert (future.result()[0], device[0]) == (1, 2)


@pytest.mark.parametrize("make", [ptxjit.mapped_array_like, ptxjit.managed_array_like])
def test_kernels_use_mapped_and_managed_arrays_in_place(make):
    @ptxjit.jit
    def bump_and_see(a, alias, seen):
        a[1] += 1
        seen[0] = alias[1]

    array = make(np.zeros(6))
    array[:] = 0
    bump[1, 8](array[::2])
    assert array.tolist() == [1, 0, 1, 0, 1, 0]
    seen = np.zeros(1)
    bump_and_see[1, 1](array, ptxjit.as_cuda_array(array), seen)
    assert seen[0] == array[1] == 1
    derived = array.copy()
    bump[1, 8](derived)
    assert_array_equal(derived, array.copy_to_host() + 1)
    array.copy_to_device(derived)
    array += 1
    assert (array.sum(), type(array.sum()), type(array + 1)) == (16, np.float64, np.ndarray)
    assert ptxjit.is_cuda_array(array) and not ptxjit.is_cuda_array(derived)


def test_pinning_and_mapping_existing_arrays():
    a, b = np.zeros(MEGABYTE), np.zeros(100)
    with ptxjit.pinned(a, a[5:], b), ptxjit.pinned(b):
        bump[MEGABYTE // 256, 256](a)
        assert_array_equal(ptxjit.to_device(a), np.ones(MEGABYTE))
    with ptxjit.mapped(b) as view:
        bump[1, 128, ptxjit.stream()](view)
        alias = ptxjit.as_cuda_array(view)
    for use in (bump[1, 128], np.array):
        with pytest.raises(ValueError, match="block that has ended"):
            use(alias)
    bump[1, 128](view)
    assert (b == 2).all()
    with pytest.raises(ptxjit.ArgumentError, match="list"), ptxjit.pinned([1]):
        pass
