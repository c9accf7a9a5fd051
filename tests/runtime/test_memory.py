"""The pool, and pinned, mapped and managed arrays."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_streams import held_up

import ptxjit
from ptxjit.runtime import memory, streams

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
    return memory.pool_of(ptxjit.get_current_device())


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
    for _ in range(1000):
        bump[1, 1](ptxjit.device_array(8192))
    assert pool.held_bytes - before < 400 * 8192 * 8
    ptxjit.release_unused_memory()
    assert pool.held_bytes <= before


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
    derived = array + 1
    bump[1, 8](derived)
    assert_array_equal(derived, array.copy_to_host() + 2)
    assert ptxjit.is_cuda_array(array) and not ptxjit.is_cuda_array(derived)


def test_pinning_and_mapping_existing_arrays():
    a, b = np.zeros(MEGABYTE), np.zeros(100)
    with ptxjit.pinned(a, a[5:], b), ptxjit.pinned(b):
        bump[MEGABYTE // 256, 256](a)
        assert_array_equal(ptxjit.to_device(a), np.ones(MEGABYTE))
    with ptxjit.mapped(b) as view:
        bump[1, 128, ptxjit.stream()](view)
    bump[1, 128](view)
    assert (b == 2).all()
    with pytest.raises(ptxjit.ArgumentError, match="list"), ptxjit.pinned([1]):
        pass
