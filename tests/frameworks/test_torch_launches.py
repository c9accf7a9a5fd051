"""Bare launches on tensors: versions, dtypes, and `torch.compile`."""

import numpy as np
import pytest
from support import BACKEND, run_python

import ptxjit
from ptxjit.runtime.fast.plans import Repeated

torch = pytest.importorskip("torch")


@ptxjit.jit(specialize=False)
def add_into(out, x):
    i = ptxjit.grid(1)
    if i < x.size:
        out[i] += x[i]


@ptxjit.jit
def add_pair(pair):
    pair[0][0] += pair[1][0]


@ptxjit.vectorize
def doubled(x):
    return 2 * x


view = ptxjit.from_dlpack
WRITES = {
    "launch": lambda out, x: add_into[1, 4](out, x),
    "forall": lambda out, x: add_into.forall(4)(out, x),
    "keywords": lambda out, x: add_into[1, 4](x=x, out=out),
    "spawn": lambda out, x: add_into[1, 4].spawn(out, x).result(),
    "slice": lambda out, x: add_into[1, 4](out[1:], x[1:]),
    "tuple": lambda out, x: add_pair[1, 1]((out, x)),
    "our view": lambda out, x: add_into[1, 4](view(out), view(x)),
    "packed": lambda out, x: add_into[1, 4](view(out), np.ones(4, np.float32)),
    "ufunc": lambda out, x: doubled(x, out=out),
    "operator": lambda out, x: view(out).__iadd__(view(x)),
    "fill": lambda out, x: view(out).fill(3),
    "copy": lambda out, x: view(out).copy_to_device(view(x)),
    "upload": lambda out, x: view(out).copy_to_device(np.ones(4, np.float32)),
}


@pytest.mark.parametrize("route", WRITES)
def test_a_write_bumps_the_version_and_a_read_does_not(route):
    out, x = torch.zeros(4, device=BACKEND), torch.ones(4, device=BACKEND)
    for _ in range(4):  # Later ones are repeats, which take quicker routes.
        before = out._version
        WRITES[route](out, x)
        assert out._version > before and x._version == 0
    ptxjit.synchronize()


@pytest.mark.parametrize("wrap", [view, pytest.param(lambda x: x, marks=pytest.mark.gpu)])
def test_the_native_route_bumps_the_version(wrap):
    ours = ptxjit.zeros(4, np.float32)
    out, x = torch.zeros(4, device=BACKEND), torch.ones(4, device=BACKEND)
    arguments = wrap(out), wrap(x)
    for _ in range(3):  # A plan for our own arrays must not serve for a tensor.
        add_into[1, 4](ours, arguments[1])
    for _ in range(4):
        before = out._version
        add_into[1, 4](*arguments)
        assert out._version > before
    assert isinstance(add_into.dispatcher.last, Repeated) and x._version == 0
    ptxjit.synchronize()


def test_a_captured_tensor_s_version_is_bumped_if_it_is_written():
    out, x = torch.zeros(4, device=BACKEND), torch.ones(4, device=BACKEND)
    written, read = view(out), view(x)

    @ptxjit.jit
    def add():
        written[0] += read[0]

    for launches in range(1, 5):
        add[1, 1]()
        assert (out._version, x._version) == (launches, 0)
    ptxjit.synchronize()


def test_each_replay_of_a_graph_bumps_the_version():
    out, x = torch.zeros(4, device=BACKEND), torch.ones(4, device=BACKEND)
    arguments = view(out), view(x)
    with ptxjit.capture() as graph:
        add_into[1, 4](*arguments)
    for replays in 1, 2:
        graph.launch()
        assert (out._version, x._version) == (replays, 0)
    ptxjit.synchronize()


def test_a_download_into_a_tensor_bumps_its_version():
    out = torch.zeros(4)
    ptxjit.ones(4, np.float32).copy_to_host(out)
    assert out._version and out.tolist() == [1] * 4


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    x = torch.ones(4, device=BACKEND, requires_grad=True)
    loss = (x * x).sum()
    add_into[1, 4](x, torch.full((4,), 4.0, device=BACKEND))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_with_no_version_can_be_written():
    with torch.inference_mode():
        out, x = torch.zeros(4, device=BACKEND), torch.ones(4, device=BACKEND)
    for _ in range(4):
        add_into[1, 4](out, x)
    assert out.tolist() == [4] * 4


@pytest.mark.parametrize("given", [ptxjit.Const, lambda dtype: dtype], ids=["Const", "bare"])
def test_a_dtype_is_a_constant_and_a_cast(given):
    @ptxjit.jit
    def rounded(out, x, dtype):
        kept = ptxjit.local.array(1, dtype)
        kept[0] = x[0]
        out[0], out[1], out[2] = dtype(x[0]), x[0].astype(dtype), kept[0]
        out[3] = kept.dtype == torch.bfloat16

    x, out = torch.tensor([3.14159]), np.zeros(4, np.float32)
    for dtype in torch.bfloat16, torch.float16, torch.int8, torch.bool:
        rounded[1, 1](out, x, given(dtype))
        assert out.tolist() == [x.to(dtype).item()] * 3 + [dtype is torch.bfloat16]


def test_a_dtype_names_a_type_in_a_kernel_and_on_the_host():
    @ptxjit.jit
    def third(out):
        out[0] = torch.float16(1 / 3)

    third[1, 1](out := ptxjit.device_array(1, torch.float64))
    assert out.dtype == np.float64 and out[0] == np.float16(1 / 3)
    assert ptxjit.from_dtype(torch.bfloat16) is ptxjit.bfloat16


def test_a_dtype_that_kernels_lack_is_refused():
    with pytest.raises(ptxjit.ArgumentError, match="no type for torch.qint8"):
        ptxjit.Const(torch.qint8)
    with pytest.raises(ptxjit.TypingError, match="no type for torch.qint8"):
        ptxjit.jit(lambda: torch.qint8(1))[1, 1]()


def test_a_bare_launch_is_a_graph_break_and_ptxjit_is_not_traced():
    program = """
import sys, ptxjit
assert "torch" not in sys.modules and "jax" not in sys.modules
import torch

@ptxjit.jit
def scale(out, x, factor):
    if (i := ptxjit.grid(1)) < x.size:
        out[i] = x[i] * factor

def model(x, factor):
    y, out = x.sin(), torch.empty_like(x)
    scale[1, 32](out, y, factor)
    scale.forall(len(x))(out, out, factor)
    return out + 1

traced, graphs = set(), []
torch._dynamo.convert_frame.register_bytecode_hook(lambda old, new: traced.add(old.co_filename))
compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph)
x = torch.rand(10, device=ptxjit.backend_name())
for _ in range(4):  # The native route takes over on the way.
    torch.testing.assert_close(compiled(x, 1.5), x.sin() * 2.25 + 1)
assert traced == {"<string>"}, traced
assert len(graphs) == 2, graphs
"""
    run_python("-c", program)
