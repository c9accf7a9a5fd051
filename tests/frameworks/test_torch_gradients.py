"""Derived gradients of operators that mix launches with PyTorch's operations: right, or refused."""

import dataclasses
import itertools
import math
from operator import add

import numpy as np
import pytest
from support import BACKEND

import ptxjit

torch = pytest.importorskip("torch")
Tensor = torch.Tensor


@ptxjit.jit
def sine_times(out, x, y):
    i = ptxjit.grid(1)
    if i < out.shape[0]:
        out[i] = math.sin(x[i]) * y[i]


def launch(out, x, y):
    sine_times[1, 32](out, x, y)


def launch_in_torch(out, x, y):
    out.copy_(x.clone().sin() * y.clone())


def random(*shape, device=BACKEND):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def operator_of(body, launch=launch):
    def mixed(x: Tensor, y: Tensor) -> Tensor:
        return body(launch, x, y)

    return ptxjit.torch_op(mixed)


def replayed(operator):
    """Under any dispatch mode it is opaque, as it is when compiled."""

    class Passing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))

    def call(*args):
        with Passing():
            return operator(*args)

    return call


@pytest.fixture(params=[lambda operator: operator, replayed], ids=["recorded", "replayed"])
def route(request):
    return request.param


def arithmetic_around(launch, x, y):
    launch(out := torch.zeros_like(x), (x * y).exp(), y.flip(0))
    return out * x + y


def copies_of_views(launch, x, y):
    out = x.new_empty(3, 2)
    launch(out.view(-1), x.view(2, 3).T.reshape(-1), y.view(2, 3).T.contiguous().view(-1))
    return out.T.reshape(-1)


def written_twice(launch, x, y):
    launch(out := torch.empty_like(x), x, y)
    launch(out[:4], y[:4], x[2:])
    return out


def in_place(launch, x, y):
    out = x.clone()
    for _ in range(3):
        launch(out, out, y)
    return out


def ping_pong(launch, x, y):
    old, new = x * 1, torch.empty_like(x)
    for _ in range(3):
        launch(new, old, y)
        old, new = new, old.zero_()
    return old


def rows_of_one_buffer(launch, x, y):
    history = x.new_zeros(3, 6)
    history[0] = x
    for at in range(2):
        launch(history[at + 1], history[at], y)
    return history.sum(0)


def overwritten_by_constants(launch, x, y):
    launch((out := x * y)[::2], x.new_ones(3), x.new_ones(3))
    return out


def changed_afterwards(launch, x, y):
    launch(out := torch.empty_like(x), scaled := x * 2, y)
    scaled.mul_(3)
    return out.add_(scaled)


def alone(launch, x, y):
    launch(out := torch.empty_like(x), x, y)
    return out


def one_tensor_twice(launch, x, y):
    launch(out := torch.empty_like(x), x, x)
    return out


def broadcast(launch, x, y):
    launch(first := torch.empty_like(x), x[2:3].expand(6), y)
    launch(out := torch.empty_like(x), first[:1].expand(6), first)
    return out


def detached_input(launch, x, y):
    launch(out := torch.empty_like(x), x.detach(), y)
    return out


def steered_by_a_result(launch, x, y):
    launch(out := torch.full_like(x, 9), x, y)
    with torch.no_grad():
        factor = 2 if out.tolist()[0] == 9 else 3
    return out * factor


BODIES = [
    *(arithmetic_around, copies_of_views, written_twice, in_place, ping_pong, rows_of_one_buffer),
    *(overwritten_by_constants, changed_afterwards, one_tensor_twice, broadcast, detached_input),
    steered_by_a_result,
]


def value_and_gradients(function, x, y):
    result = function(x, y)
    seed = torch.linspace(1, 2, len(result)).to(result)
    kept = seed.clone()
    first, again = (
        torch.autograd.grad(result, (x, y), seed, retain_graph=True, materialize_grads=True)
        for _ in range(2)
    )
    torch.testing.assert_close((again, seed), (first, kept))
    return result, first


@pytest.mark.parametrize("body", BODIES)
def test_the_gradient_is_that_of_the_same_function_in_pytorch(body, route):
    x, y = random(6), random(6)
    expected = value_and_gradients(lambda x, y: body(launch_in_torch, x, y), x, y)
    torch.testing.assert_close(value_and_gradients(route(operator_of(body)), x, y), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("body", [arithmetic_around, written_twice, ping_pong])
def test_tensors_on_the_host_have_gradients_too(body, route):
    x, y = random(6, device="cpu"), random(6, device="cpu")
    expected = value_and_gradients(lambda x, y: body(launch_in_torch, x, y), x, y)
    torch.testing.assert_close(value_and_gradients(route(operator_of(body)), x, y), expected)


def test_a_replay_leaves_out_the_last_launch():
    @ptxjit.jit
    def last(out, x, y):
        out[ptxjit.grid(1)] = x[ptxjit.grid(1)] * y[0]

    operator = operator_of(copies_of_views, last[1, 6])
    viewing = operator_of(one_tensor_twice, last[1, 6])
    for each, is_launched in (operator, True), (viewing, False):
        result = replayed(each)(random(6), random(6))
        last.dispatcher.last = None
        result.sum().backward()
        assert (last.dispatcher.last is not None) == is_launched


def test_it_works_under_checkpointing():
    from torch.utils.checkpoint import checkpoint

    x, y, operator = random(6), random(6), operator_of(ping_pong)
    found = value_and_gradients(lambda *a: checkpoint(operator, *a, use_reentrant=False), x, y)
    torch.testing.assert_close(found, value_and_gradients(operator, x, y))


def test_one_operator_calls_another(route):
    inner = operator_of(in_place)
    outer = operator_of(lambda launch, x, y: arithmetic_around(launch, inner(x, y), y))
    assert torch.autograd.gradcheck(route(outer), (random(6), random(6)), fast_mode=True)


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: Tensor
    table: np.ndarray
    epsilon: float


@ptxjit.jit
def normalise(out, scales, largest, x, layer):
    row, column = ptxjit.blockIdx.x, ptxjit.threadIdx.x
    value = x[row, column]
    scale = 1 / math.sqrt(ptxjit.block.reduce(value * value, add) / x.shape[1] + layer.epsilon)
    out[row, column] = value * scale * layer.weight[column] + layer.table[column]
    if column == 0:
        scales[row], largest[row] = scale, np.argmax(x[row])


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_several_results_instances_and_a_reduction(route, dtype):
    table = np.arange(32.0)

    @ptxjit.torch_op
    def norm(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        results = torch.empty_like(x), x.new_empty(len(x)), x.new_empty(len(x), dtype=torch.int64)
        normalise[x.shape](*results, x, layer=Layer(weight, table, 0.01))
        return results

    x, weight = (random(*shape).to(dtype) for shape in ((3, 32), (32,)))
    out, scales, largest = route(norm)(x, weight)
    assert torch.equal(largest, x.argmax(1))
    scale = (x.double().square().mean(1) + 0.01).rsqrt()
    tolerance = {"rtol": 0.05, "atol": 0.05} if dtype is torch.bfloat16 else {}
    for found, expected in (out, x * scale[:, None] * weight), (scales, scale):
        gradients = (
            torch.autograd.grad(each.sum(), (x, weight), retain_graph=True, materialize_grads=True)
            for each in (found, expected)
        )
        torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("threads", [1, 1024], ids=["iterations", "threads"])
def test_a_long_sum_in_a_narrow_gradient_keeps_growing(threads):
    @ptxjit.jit
    def scale(out, x, factor):
        for i in range(ptxjit.grid(1), x.size, ptxjit.gridsize(1)):
            out[i] = x[i] * factor[0]

    x, factor = (torch.ones(n, dtype=torch.bfloat16, device=BACKEND) for n in (1024, 1))
    operator = operator_of(alone, scale[1, threads])
    operator(x.requires_grad_(), factor.requires_grad_()).sum().backward()
    assert factor.grad.item() == 1024 and x.grad.eq(1).all()


def test_a_kernel_s_own_derivative_is_used(route):
    def straight_through(out, x, y, d_out, d_x, d_y):
        d_x[ptxjit.grid(1)] += d_out[ptxjit.grid(1)]

    own = ptxjit.with_derivative(straight_through)(sine_times)
    x, y = random(6), random(6)
    route(operator_of(arithmetic_around, own[1, 6]))(x, y).sum().backward()
    torch.testing.assert_close(y.grad, 1 + x * x * (x * y).exp())


def through_detach(launch, x, y):
    launch((out := torch.empty_like(x)).detach(), x, y)
    return out


def stale_history(launch, x, y):
    launch((out := x * y).data, x.detach(), y.detach())
    return out


def all_detached(launch, x, y):
    launch(out := torch.empty_like(x), x.detach(), y.detach())
    return out


def through_our_array(launch, x, y):
    launch(between := ptxjit.device_array(6), x, y)
    launch(out := torch.empty_like(x), between, y)
    return out


def through_our_view(launch, x, y):
    launch(out := torch.empty_like(x), ptxjit.from_dlpack(x), y)
    return out


def through_numpy(launch, x, y):
    launch(between := np.zeros(6), x, y)
    return torch.from_numpy(between).to(x) * y


@ptxjit.jit(ptxjit.void(ptxjit.float64[:], ptxjit.CPointer(ptxjit.float64)))
def copy_from(out, pointer):
    out[ptxjit.grid(1)] = pointer[ptxjit.grid(1)]


def through_a_pointer(launch, x, y):
    copy_from[1, 6](out := torch.empty_like(x), x)
    return out + y


def through_an_address(launch, x, y):
    copy_from[1, 6](out := torch.empty_like(x), x.data_ptr())
    return out + y


def through_an_item(launch, x, y):
    launch(out := torch.empty_like(x), x, torch.full_like(y, y[0].item()))
    return out


def through_a_list(launch, x, y):
    launch(out := torch.empty_like(x), x, y)
    return out * math.cos(out.tolist()[0])


def with_no_derivative(launch, x, y):
    ptxjit.jit(lambda a: [ptxjit.atomic.cas(a, 0, a[1], a[2]), None][1])[1, 1](out := x * y)
    return out


@pytest.mark.parametrize(
    "body, words",
    [
        (through_detach, "two tensors share"),
        (stale_history, "two tensors share"),
        (all_detached, "detaches its arguments"),
        (through_our_array, "`out` is not a tensor"),
        (through_our_view, "other than as an argument"),
        (through_numpy, "`out` is not a tensor|did not allocate"),
        (through_a_pointer, "pointer"),
        (through_an_address, "raw address"),
        (through_an_item, "Python number"),
        (through_a_list, "Python number"),
        (with_no_derivative, "atomic.cas"),
    ],
)
def test_what_cannot_be_followed_runs_but_has_no_gradient(body, words, route):
    x, y = random(6), random(6)
    result = route(operator_of(body))(x, y)
    torch.testing.assert_close(result, body(launch, x.detach(), y.detach()))
    with pytest.raises(ptxjit.GradientError, match=words):
        result.sum().backward()


def test_overwriting_what_pytorch_saved_is_refused(route):
    def body(launch, x, y):
        launch(out := x.exp(), out, y)
        return out

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        route(operator_of(body))(random(6), random(6)).sum().backward()


def test_overwriting_indices_that_pytorch_saved_is_refused(route):
    @ptxjit.jit
    def copy_and_reset(out, x, places):
        i = ptxjit.grid(1)
        out[i], places[i] = x[i], 0

    def body(launch, x, y):
        places = torch.arange(6, device=BACKEND)
        copy_and_reset[1, 6](out := torch.empty_like(x), x[places], places)
        return out + y

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        route(operator_of(body))(random(6), random(6)).sum().backward()


def test_changing_an_argument_before_the_backward_is_refused(route):
    result = route(operator_of(one_tensor_twice))(x := random(6) * 1, random(6))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_what_would_differ_the_second_time_is_recorded_but_not_replayed():
    outside, counter = random(6), ptxjit.zeros(1)

    @ptxjit.jit
    def count_and_scale(out, x, counter):
        counter[0] += 1
        for i in range(x.size):
            out[i] = x[i] * counter[0]

    def counting(launch, x, y):
        count_and_scale[1, 1](out := torch.empty_like(x), x, counter)
        return out

    def times(factor):
        return lambda launch, x, y: x * factor()

    for body, words in [
        (times(lambda: torch.rand(6, device=BACKEND)), "draws random numbers"),
        (times(lambda: outside), "not among its arguments"),
        (counting, "did not allocate"),
    ]:
        operator, x = operator_of(body), random(6)
        result = operator(x, x)
        operator(x, x)
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], result / x)
        with pytest.raises(ptxjit.GradientError, match=words):
            replayed(operator)(x, x).sum().backward()


class Settings:
    def __init__(self):
        self.number, self.in_kernel = 2.0, 2.0
        self.tensor = torch.full((4,), 2.0, dtype=torch.float64, device=BACKEND)
        self.on_device, self.on_host = ptxjit.full(4, 2.0), np.full(4, 2.0)


@ptxjit.jit
def times(out, x, factor):
    out[ptxjit.grid(1)] = x[ptxjit.grid(1)] * factor


def operator_that_reads(settings, way):
    in_kernel = lambda: settings.in_kernel  # noqa: E731
    table = settings.on_device

    @ptxjit.jit
    def from_globals(out, x):
        out[ptxjit.grid(1)] = x[ptxjit.grid(1)] * in_kernel() * table[ptxjit.grid(1)] / 2

    @ptxjit.torch_op
    def inner(x: Tensor, ones: Tensor) -> Tensor:
        times[1, 4](out := torch.empty_like(x), x * ones, settings.number)
        return out

    @ptxjit.torch_op
    def scaled(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        match way:
            case "kernel":
                from_globals[1, 4](out, x)
            case "argument":
                times[1, 4](out, x, settings.number)
            case "operation":
                out = x * settings.number
            case "constant":
                out = x * torch.ones(4, device=x.device).mul_(settings.number)
            case "tensor":
                out = x * settings.tensor
            case "numpy":
                out = x * torch.from_numpy(settings.on_host).to(x.device)
            case "operator":
                out = inner(x, torch.ones(4, device=x.device))
        return out

    return scaled


def add_one(holder, name):
    value = getattr(holder, name)
    value += 1
    setattr(holder, name, value)


@pytest.mark.parametrize(
    "way, name",
    [
        *((way, "number") for way in ("argument", "operation", "constant", "operator")),
        *[("kernel", "in_kernel"), ("kernel", "on_device"), ("tensor", "tensor")],
        ("numpy", "on_host"),
    ],
)
def test_a_global_that_changes_before_a_replay_is_refused(way, name):
    settings, x = Settings(), random(4)
    operator = replayed(operator_that_reads(settings, way))
    old = operator(x).sum()
    assert torch.autograd.grad(old, x, retain_graph=True)[0].tolist() == [2] * 4
    add_one(settings, name)
    for _ in range(2):  # A later forward pass does not hide the change.
        with pytest.raises(ptxjit.GradientError, match="has changed since"):
            torch.autograd.grad(old, x, retain_graph=True)
        assert torch.autograd.grad(operator(x).sum(), x)[0].tolist() == [3] * 4


def test_a_compiled_backward_pass_notices_a_global():
    settings, x = Settings(), random(4)
    model = torch.compile(
        operator_that_reads(settings, "kernel"), fullgraph=True, backend="aot_eager"
    )
    old = model(x).sum()
    settings.in_kernel = 3.0
    assert torch.autograd.grad(model(x).sum(), x)[0].tolist() == [3] * 4
    with pytest.raises(ptxjit.GradientError, match="has changed since"):
        old.backward()


def test_a_first_run_is_no_change():
    @ptxjit.autotune(block=[2, 4])
    @ptxjit.jit
    def double(out, x):
        out[ptxjit.grid(1)] = 2 * x[ptxjit.grid(1)]

    @ptxjit.torch_op
    def twice_doubled(x: Tensor) -> Tensor:
        double.forall(4)(middle := torch.empty_like(x), x)
        ptxjit.jit(sine_times).forall(4)(out := torch.empty_like(x), middle, x.new_ones(4))
        return out

    x = random(4)
    [found] = torch.autograd.grad(replayed(twice_doubled)(x).sum(), x)
    torch.testing.assert_close(found, 2 * (2 * x).cos())


def test_what_scratch_memory_held_is_no_change():
    @ptxjit.jit
    def reverse(out, x, places):
        i = ptxjit.grid(1)
        places[i] = 3 - i
        out[i] = x[places[i]]

    leftovers = itertools.count()

    @ptxjit.torch_op
    def reversed_(x: Tensor) -> Tensor:
        reverse[1, 4](out := torch.empty_like(x), x, ptxjit.full(4, next(leftovers)))
        return out

    x, seed = random(4), random(4).detach()
    assert torch.autograd.grad(replayed(reversed_)(x), x, seed)[0].equal(seed.flip(0))


def test_caches_and_counters_are_no_change():
    tables, calls = {}, []

    @ptxjit.torch_op
    def weighted(x: Tensor) -> Tensor:
        calls.append(size := x.shape[0])
        if size not in tables:
            steps = torch.arange(size, dtype=x.dtype, device=x.device)
            times[1, size](tables.setdefault(size, torch.empty(size, device=x.device)), steps, 2.0)
        return x * tables[size][:size]

    x, y = random(3), random(4)
    total = replayed(weighted)(x).sum() + replayed(weighted)(y).sum()
    assert [each.tolist() for each in torch.autograd.grad(total, [x, y])] == [
        [0, 2, 4],
        [0, 2, 4, 6],
    ]


@pytest.mark.parametrize(
    "pack", [lambda saved: saved.float(), lambda saved: saved.repeat_interleave(2)[::2].cpu()]
)
def test_hooks_may_give_back_saved_tensors_in_another_form(pack):
    def body(launch, x, y):
        launch(out := x.new_empty(2), x[::2], y[::2])
        return out

    x, y = random(4), random(4)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed):
        found = operator_of(body)(x, y).sum()
    expected = torch.autograd.grad(body(launch_in_torch, x, y).sum(), [x, y])
    torch.testing.assert_close(torch.autograd.grad(found, [x, y]), expected, rtol=1e-5, atol=1e-5)


def test_a_tuple_of_one_result(route):
    @ptxjit.torch_op
    def lone(x: Tensor, y: Tensor) -> tuple[Tensor]:
        launch(out := torch.empty_like(x), x, y)
        return (out,)

    x, y = random(3), random(3)
    torch.testing.assert_close(torch.autograd.grad(route(lone)(x, y)[0].sum(), y)[0], x.sin())


@ptxjit.jit
def inner_squares(x, weight, out):
    i = ptxjit.grid(1)
    if 0 < i < x.size - 1:
        out[i] = x[i] * x[i] * weight[i % 2]


@ptxjit.jit
def strided_squares(x, weight, out):
    for i in range(ptxjit.grid(1), x.size, ptxjit.gridsize(1)):
        if 0 < i < x.size - 1 and i < ptxjit.gridsize(1):
            out[i] = x[i] * x[i] * weight[i % 2]


@pytest.fixture
def nan_in_new_tensors():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("kernel", [inner_squares, strided_squares])
@pytest.mark.parametrize("size", [20, 50])
def test_a_new_gradient_is_zero_where_no_thread_read(kernel, size, route, nan_in_new_tensors):
    @ptxjit.torch_op
    def squares(x: Tensor, weight: Tensor) -> Tensor:
        kernel[1, 32](x, weight, out := x.new_zeros(x.shape))
        return out

    x, weight, at = random(2 * size)[::2], random(2), torch.arange(size, device=BACKEND)
    expected = x * x * weight.repeat(size // 2) * ((0 < at) & (at < min(size - 1, 32)))
    found, wanted = (
        torch.autograd.grad(each.sum(), (x, weight))
        for each in (route(squares)(x, weight), expected)
    )
    torch.testing.assert_close(found, wanted)
