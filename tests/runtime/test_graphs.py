import concurrent.futures
import contextlib
import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import ptxjit


@ptxjit.jit
def add(out, step):
    out[ptxjit.grid(1)] += step


@ptxjit.jit
def require_small(values):
    if values[0] > 1:
        raise ValueError("too large")


def zeros():
    return ptxjit.to_device(np.zeros(4, np.int64))


def test_a_graph_records_and_replays():
    @ptxjit.jit
    def double(out):
        out[ptxjit.grid(1)] *= 2

    a, b = zeros(), zeros()
    for _ in range(3):  # So that a launch is on the fast path when the capture begins.
        add[1, 4](a, 0)
    with ptxjit.capture() as graph:
        add[1, 4](a, 1)
        double[1, 4](a)  # It is compiled and loaded here.
        b.copy_to_device(a)
    assert a.copy_to_host().tolist() == [0] * 4
    graph.launch()
    graph.launch(ptxjit.stream())
    assert b.copy_to_host().tolist() == [6] * 4
    add[1, 4](a, 1)
    assert a.copy_to_host().tolist() == [7] * 4


def test_a_graph_keeps_its_arrays_and_kernels():
    def move(out, source):
        out[0] = source[0]

    out, source = zeros(), ptxjit.to_device(np.full(4, 7))
    with ptxjit.capture() as graph:
        scratch = ptxjit.device_array(4, np.int64)
        scratch.copy_to_device(source)
        ptxjit.jit(move)[1, 1](out, scratch)
    del source, scratch
    gc.collect()
    ptxjit.close()
    reusing = [ptxjit.to_device(np.full(4, -1)) for _ in range(8)]
    graph.launch()
    alive = weakref.ref(graph)
    del graph
    assert out.copy_to_host()[0] == 7
    assert all(each.copy_to_host()[0] == -1 for each in reusing)
    assert alive() is None


def test_a_capture_may_branch_to_other_streams():
    a, b, origin, branch, event = zeros(), zeros(), ptxjit.stream(), ptxjit.stream(), ptxjit.event()
    with ptxjit.capture(origin) as graph:
        add[1, 4, origin](a, 1)
        event.record()
        event.wait(branch)
        add[1, 4](a, 10)
        add[1, 4, branch](b, 2)
    graph.launch(branch)
    graph.launch(origin)
    add[1, 4](b, 100)
    assert (a.copy_to_host()[0], b.copy_to_host()[0]) == (22, 104)
    for use in event.query, event.synchronize, event.wait:
        with pytest.raises(ptxjit.CaptureError, match="recorded in a capture"):
            use()


def test_a_replay_that_fails_raises_on_its_stream():
    a, stream = zeros(), ptxjit.stream()
    with ptxjit.capture() as graph:
        add[1, 4](a, 1)
        require_small[1, 1](a)
    graph.launch(stream)
    stream.synchronize()
    graph.launch(stream)
    del graph
    with pytest.raises(ValueError, match="too large"):
        stream.synchronize()


def test_what_cannot_be_captured_is_refused_and_spoils_nothing():
    a, other = zeros(), ptxjit.stream()
    with ptxjit.capture() as empty:
        pass
    with pytest.raises(TypeError, match="copied"):
        copy.copy(empty)
    with ptxjit.capture() as graph:
        for attempt in [
            lambda: add[1, 4](np.zeros(4, np.int64), 1),
            lambda: add[1, 4].spawn(a, 1),
            lambda: add[1, 4, other](a, 1),
            lambda: ptxjit.jit(add.py_func, debug=True)[1, 4](a, 1),
            lambda: ptxjit.to_device(np.zeros(4)),
            lambda: graph.stream.add_callback(print),
            lambda: ptxjit.capture().__enter__(),
            a.copy_to_host,
            ptxjit.synchronize,
            ptxjit.default_stream().synchronize,
            graph.stream.query,
            graph.launch,
            empty.launch,
        ]:
            with pytest.raises(ptxjit.CaptureError):
                attempt()
        add[1, 4](a, 5)
    empty.launch()
    graph.launch()
    assert a.copy_to_host().tolist() == [5] * 4


def test_an_exception_ends_the_capture():
    a = zeros()
    with pytest.raises(ZeroDivisionError), ptxjit.capture() as graph:
        add[1, 4](a, 1 // 0)
    with pytest.raises(ptxjit.CaptureError, match="ended well"):
        graph.launch()
    add[1, 4](a, 3)
    assert a.copy_to_host()[0] == 3


def test_other_threads_run_during_a_capture():
    a, theirs = zeros(), np.zeros(4, np.int64)
    with ptxjit.capture() as graph:
        add[1, 4](a, 1)
        thread = threading.Thread(target=add[1, 4], args=(theirs, 2))
        thread.start()
        thread.join()
        assert theirs[0] == 2
    graph.launch()
    assert (a.copy_to_host()[0], theirs[0]) == (1, 2)


def test_captures_survive_another_threads_waits_and_allocations():
    a, stop = zeros(), threading.Event()

    def disturb():
        while not stop.is_set():
            ptxjit.device_array(1 << 20, np.uint8)  # The pool sets a fence for each.
            with contextlib.suppress(ptxjit.CaptureError):
                ptxjit.synchronize()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        try:
            for _ in range(100):
                with ptxjit.capture() as graph:
                    add[1, 4](a, 1)
                graph.launch()
        finally:
            stop.set()
        disturbing.result()
    assert a.copy_to_host()[0] == 100


def test_capturing_a_named_stream_takes_the_default_stream_from_other_threads():
    table = np.arange(20_000)  # So large that it is uploaded, and with no use of that stream.

    @ptxjit.jit
    def look_up(out):
        out[0] = table[out[0] + 19_999]

    a, b, stream = zeros(), zeros(), ptxjit.stream()
    with ptxjit.capture(stream) as graph:
        look_up[1, 1](a)
    graph.launch()
    assert a.copy_to_host()[0] == 19_999
    # On a GPU, the attempt also spoils the capture.
    with contextlib.suppress(ptxjit.DriverError), ptxjit.capture(stream):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            error = pool.submit(add[1, 4], b, 1).exception()
    assert isinstance(error, ptxjit.CaptureError) and "a stream of its own" in str(error)
    assert b.copy_to_host()[0] == 0


@pytest.mark.gpu
def test_launches_in_a_pytorch_graph():
    torch = pytest.importorskip("torch")

    @ptxjit.jit
    def first_launched_in_the_graph(out):
        assert out[0] < 1000
        out[ptxjit.grid(1)] *= 2

    x = torch.zeros(4, dtype=torch.int64, device="cuda")
    ours = zeros()
    add[1, 4](x, 0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add[1, 4](x, 1)
        first_launched_in_the_graph[1, 4](x)
        x += 10
        add[1, 4, torch.cuda.current_stream()](ours, 1)
        with pytest.raises(ptxjit.CaptureError):
            ptxjit.synchronize()
    graph.replay()
    graph.replay()
    assert x.tolist() == [36] * 4
    assert ours.copy_to_host().tolist() == [2] * 4


@pytest.mark.gpu
def test_pytorch_tensors_in_our_graph():
    torch = pytest.importorskip("torch")
    x = torch.zeros(4, dtype=torch.int64, device="cuda")
    with ptxjit.capture() as graph:
        add[1, 4](x, 3)
    assert x.tolist() == [0] * 4
    graph.launch(torch.cuda.current_stream())
    assert x.tolist() == [3] * 4
