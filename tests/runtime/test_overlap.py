"""A launch that overlaps the end of the one before it still sees all that came earlier."""

import re

import numpy as np
import pytest

import ptxjit
from ptxjit import float32
from ptxjit.inspection import toolkit
from ptxjit.lowering.nvptx.overlap import waits_at_entry


def from_fixed_places(out, a):
    out[ptxjit.grid(1)] = ptxjit.ldg(a, 0) + ptxjit.ldg(a, 9)


def with_local_and_shared_memory(out, a):
    own, common = ptxjit.local.array(100, float32), ptxjit.shared.array(32, float32)
    own[int(a[0])] = common[ptxjit.threadIdx.x] = a[1]
    ptxjit.syncthreads()
    out[0] = own[int(a[2])] + common[3]


VECTORS = float32[::1], float32[::1]


@pytest.mark.skipif(not toolkit.find_tool("nvdisasm"), reason="needs nvdisasm")
@pytest.mark.parametrize("function", [from_fixed_places, with_local_and_shared_memory])
def test_no_access_comes_before_the_wait(function):
    kernel = ptxjit.jit(function, lineinfo=True)
    assert waits_at_entry(kernel.inspect_ptx(*VECTORS, cc=(9, 0)))
    before, rest = kernel.inspect_sass(*VECTORS, cc=(9, 0)).split("ACQBULK")
    assert "LDG" in rest and not re.search(r"\b(LDG|STG|LD|ST|BRA|EXIT)\b", before)
    assert rest.index("EXIT") < rest.index("LDG")


def test_only_kernels_for_gpus_that_can_overlap_wait():
    assert "griddepcontrol" not in ptxjit.jit(from_fixed_places).inspect_ptx(*VECTORS, cc=(8, 9))
    device_function = ptxjit.jit(from_fixed_places, device=True)
    assert "griddepcontrol" not in device_function.inspect_ptx(*VECTORS, cc=(9, 0))


def test_a_wait_of_the_users_own_does_not_count():
    wait = ptxjit.inline_ptx("griddepcontrol.wait;")

    def late(out, a):
        out[0] = a[0]
        wait()

    ptx = ptxjit.jit(late).inspect_ptx(*VECTORS, cc=(9, 0))
    assert not waits_at_entry(ptx.replace("\tgriddepcontrol.wait;\n", "", 1))


@ptxjit.jit
def store_late(cells, value, nanoseconds):
    ptxjit.nanosleep(nanoseconds)
    cells[ptxjit.grid(1)] = value


@ptxjit.jit
def count_others(wrong, cells, value):
    if ptxjit.ldg(cells, 0) != value or ptxjit.ldg(cells, ptxjit.grid(1) % cells.size) != value:
        ptxjit.atomic.add(wrong, 0, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("writer", ["kernel", "fill", "copy", "stream", "default", "event"])
def test_a_kernel_reads_what_was_written_before_it(writer):
    """The readers leave the old values in every multiprocessor's cache."""
    cells, wrong = ptxjit.zeros(1024, np.int32), ptxjit.zeros(1, np.int32)
    table = ptxjit.to_device(np.arange(2000, dtype=np.int32).repeat(1024).reshape(2000, 1024))
    one, other, event = ptxjit.stream(), ptxjit.stream(), ptxjit.event(timing=False)
    writes_on = {"stream": one, "event": other}.get(writer, 0)
    reads_on = one if writer in ("default", "event") else 0
    for value in range(2000):
        if value == 40:
            ptxjit.wait_for_compiles()
        if value < 70:
            assert wrong[0] == 0  # After enough reads, a fill is a kernel.
        if writer == "fill":
            cells.fill(value)
        elif writer == "copy":
            cells.copy_to_device(table[value])
        else:
            store_late[32, 32, writes_on](cells, value, 20_000)
        if writer == "event":
            event.record(other)
            event.wait(one)
        count_others[512, 64, reads_on](wrong, cells, value)
        if writer == "event":
            other.wait_for(one)
    assert wrong[0] == 0
    overlaps = ptxjit.get_current_device().code_capability >= (9, 0)
    assert count_others.dispatcher.latest.variant.program.overlaps == overlaps


@pytest.mark.gpu
def test_a_queue_of_dependent_kernels_loses_no_step():
    @ptxjit.jit
    def rotate(out, a):
        i = ptxjit.grid(1)
        out[i] = a[(i + 4099) % a.size] + 1

    for size in 2**13, 2**21:
        a, b = ptxjit.arange(size, dtype=np.int64), ptxjit.zeros(size, np.int64)
        for step in range(3000):
            if step % 500 == 4:
                ptxjit.wait_for_compiles()
                store_late[1, 1](b, 0, 1_000_000)  # The host gets ahead of the device.
            rotate[size // 256, 256](b, a)
            a, b = b, a
        assert np.array_equal(a.copy_to_host(), (np.arange(size) + 3000 * 4099) % size + 3000)
