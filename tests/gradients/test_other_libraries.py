"""What NumPy, PyTorch or CuPy computes from a source is refused, and their constants are not."""

import contextlib
import copy
import dataclasses
import pickle
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import BACKEND

import ptxjit
from gradients.tapes import (
    N,
    X,
    Y,
    assert_equal,
    assert_refused,
    blank,
    multiply,
    on_device,
    scale,
    square,
)
from ptxjit import GradientError, Tape, stop_gradient


@pytest.fixture(params=["numpy", "torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def make(request):
    """Gives a new array of one of the libraries."""
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        return lambda values: library.tensor(values, device=BACKEND)
    return library.array


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assigned(x, y):
    y[:] = 2 * x
    return y


def added_to(x, y):
    y += x
    return y


@pytest.mark.parametrize("compute", [lambda x, y: 2 * x, lambda x, y: x - x, assigned, added_to])
@pytest.mark.parametrize("is_seen_before", [False, True])
def test_a_second_path_through_another_library_is_refused(make, compute, is_seen_before):
    x, y, out = make(X), make(Y), blank()
    with Tape() as tape:
        if is_seen_before:
            multiply[1, N](x, y, out)
        multiply[1, N](x, compute(x, y), out)
    assert_refused("stop_gradient", tape, out, x)


def test_the_way_out_is_to_stop_the_gradient(make):
    x, out = make(X), blank()
    with Tape() as tape:
        multiply[1, N](x, stop_gradient(2 * x), out)
        multiply[1, N](out, stop_gradient(x), out)
    assert_equal(tape.gradient(out, x), 2 * X * X)


def test_a_path_from_a_kernels_result_is_refused(make):
    [x], middle, out = on_device(X), make(Y), blank()
    with Tape() as tape:
        multiply[1, N](x, 3 * middle, out)  # No source is in reach yet.
        multiply[1, N](x, x, middle)
        multiply[1, N](x, 2 * middle, later := blank())  # here
    assert_equal(tape.gradient(out, x), 3 * Y)
    assert_refused("stop_gradient", tape, later, x)


def test_a_source_that_is_changed_or_computed_before_its_first_use(make):
    x, out = make(X), blank()
    with Tape() as tape:
        y = 2 * x
        multiply[1, N](x, y, out)
    assert_equal(tape.gradient(out, y), X)
    assert_refused("stop_gradient", tape, out, [x, y])
    with Tape() as tape:
        x *= 2
        multiply[1, N](x, x, out)
    assert_refused("stop_gradient", tape, out, x)


def test_arrays_from_before_the_tape_are_constants(make):
    class Model:
        def __init__(self):
            self.parts = {"weights": [make(Y)]}

        def run(self, out):
            for weights in self.parts["weights"]:
                multiply[1, N](out, weights, out)

    x, model, table, out = make(X), Model(), make(np.stack([X, Y])), make(X)
    settings = types.SimpleNamespace(factor=np.float64(3))
    with Tape() as tape:
        multiply[1, N](x, table[1], out)
        model.run(out)
        scale[1, N](out, settings.factor)
    assert_equal(tape.gradient(out, x), 3 * Y * Y)


def test_a_tape_that_a_helper_opens(make):
    @contextlib.contextmanager
    def recording():
        with Tape() as tape:
            yield tape

    x, y, out = make(X), make(Y), blank()
    with recording() as first:
        multiply[1, N](x, y, out)
    with contextlib.ExitStack() as stack:
        second = stack.enter_context(Tape())
        multiply[1, N](x, y, out)
    assert_equal([first.gradient(out, x), second.gradient(out, x)], [Y, Y])


def test_overlapping_views_of_an_array_that_kernels_have_written(make):
    x, out = make(np.append(X, 3.0)), blank()
    with Tape() as tape:
        scale[1, N](x[1:], 2.0)
        multiply[1, N](x[:-1], stop_gradient(make(Y)), out)
    assert_equal(tape.gradient(out, x), np.append(Y * [1, 2, 2, 2, 2, 2], 0))


def test_new_outputs_and_accumulators(make):
    @ptxjit.jit
    def add_up(a, total):
        ptxjit.atomic.add(total, 0, a[ptxjit.grid(1)])

    x = make(X)
    with Tape() as tape:
        filled, half_filled, total = 2 * x, 2 * x, make(np.zeros(1))
        multiply[1, N](x, x, filled)
        multiply[1, N // 2](x, x, half_filled)
        add_up[1, N](filled, total)
    assert_equal(tape.gradient(filled, x), 2 * X)
    assert_refused("stop_gradient", tape, half_filled, x)
    assert_equal(tape.gradient(total, x), 2 * X)


def test_zeros_are_not_trusted_beside_a_source_of_zeros(make):
    x, out = make(0 * X), blank()
    with Tape() as tape:
        state = 1 * x
        scale[1, N](state, 2.0)
        multiply[1, N](x, state, out)
        out += ptxjit.to_device(state)
    assert_refused("stop_gradient", tape, out, x)


def test_nothing_is_in_doubt_while_the_sources_are_on_the_device(make):
    [x], out = on_device(X), blank()
    with Tape() as tape:
        multiply[1, N](x, 2 * make(Y), out)
        scale[1, N](out, np.float64(3))
    assert_equal(tape.gradient(out, x), 6 * Y)


def test_a_buffer_that_is_uploaded_again():
    x, buffer, first, second = X.copy(), Y.copy(), blank(), blank()
    with Tape() as tape:
        multiply[1, N](x, ptxjit.to_device(buffer), first)
        buffer[:] = x
        multiply[1, N](x, ptxjit.to_device(buffer), second)  # here
    assert_refused("changed outside ptxjit", tape, second, x)


def test_a_total_that_numpy_takes():
    x, out = X.copy(), blank()
    with Tape() as tape:
        multiply[1, N](x, x, out)
        scale[1, N](out, stop_gradient(x.max()))
        scaled = out.copy()
        scale[1, N](scaled, x.sum())  # here
    assert_equal(tape.gradient(out, x), 2 * X * X.max())
    assert_refused("the NumPy scalar 3.0", tape, scaled, x)


@pytest.mark.parametrize(
    "use",
    [
        lambda array, number: array * number,
        lambda array, number: array.__imul__(number),
        lambda array, number: array * ptxjit.full(N, number),
        lambda array, number: array * ptxjit.arange(number, number + N)[0],
        ptxjit.vectorize(lambda value, number: value * number),
    ],
)
def test_a_total_of_numpys_as_an_operand(use):
    x = X.copy()
    with Tape() as tape:
        constant, varying = use(ptxjit.to_device(x), 3.0), use(ptxjit.to_device(x), x.sum())
    assert_equal(tape.gradient(constant, x), np.full(N, 3))
    assert_refused("the NumPy scalar 3.0", tape, varying, x)


def test_a_total_of_numpys_that_starts_a_reduction():
    x, add = X.copy(), ptxjit.reduce(lambda a, b: a + b)
    with Tape() as tape:
        constant, varying = add(x, init=3.0), add(x, init=x.sum())
    assert_equal(tape.gradient(constant, x), np.ones(N))
    assert_refused("the NumPy scalar 3.0", tape, varying, x)


def test_an_element_that_fills_an_array_has_its_gradient(make):
    x = make(X)
    with Tape() as tape:
        multiply[1, N](x, ptxjit.full(N, x[1, ...]), out := blank())
        out[0] = x[2, ...]
    assert_equal(tape.gradient(out, x), X[1] * (np.arange(N) > 0) + [0, X[1:].sum(), 1, 0, 0, 0])


@pytest.mark.parametrize("is_first", [False, True])
def test_a_part_of_the_output_that_another_library_computes(make, is_first):
    x, plain, mixed = make(X), make(np.zeros((3, N))), make(np.zeros((2, N)))
    with Tape() as tape:
        if is_first:
            mixed[1] = 3 * x
        for row in plain[0], plain[1], mixed[0]:
            multiply[1, N](x, x, row)
        mixed[1] = 3 * x
    assert_equal(tape.gradient(plain, x), 4 * X)
    assert_refused("some of the output", tape, mixed, x)


def test_an_output_that_only_another_library_changes(make):
    x = make(X)
    with Tape() as tape:
        x *= 3
    assert_refused("some of the output", tape, x, x)


@dataclasses.dataclass
class Settings:
    factor: float


@pytest.mark.parametrize("holder", [Settings, types.SimpleNamespace])
def test_a_total_in_an_instance_is_refused_and_a_limit_of_a_dtype_is_not(holder):
    @ptxjit.jit
    def kernel(a, settings, out):
        out[ptxjit.grid(1)] = a[ptxjit.grid(1)] * settings.factor + np.finfo(np.float32).eps

    x, first, second = X.copy(), blank(), blank()
    with Tape() as tape:
        kernel[1, N](x, holder(factor=3.0), first)
        kernel[1, N](x, holder(factor=x.sum()), second)  # here
    assert_equal(tape.gradient(first, x), np.full(N, 3))
    assert_refused("the NumPy scalar 3.0", tape, second, x)


@pytest.mark.parametrize("way", ["list", "dict", "default", "Const"])
def test_a_total_that_a_kernel_holds(way):
    def launch(factor, out):
        listed, named = [factor], {"factor": factor}
        get = {"list": lambda: listed[0], "dict": lambda: named["factor"]}.get(way, lambda: 1)

        @ptxjit.jit
        def kernel(out, other=factor if way == "default" else 1):
            out[ptxjit.grid(1)] *= get() * other

        kernel[1, N](out, *([ptxjit.Const(factor)] if way == "Const" else []))
        return out

    x, old = X.copy(), np.float64(2)
    with Tape() as tape:
        constant, varying = launch(old, ptxjit.to_device(x)), launch(x.sum(), ptxjit.to_device(x))
    assert_equal(tape.gradient(constant, x), np.full(N, 2))
    assert_refused("the NumPy scalar 3.0", tape, varying, x)


def test_a_numpy_array_that_a_kernel_captures():
    def times(table):
        @ptxjit.jit
        def kernel(a, out):
            out[ptxjit.grid(1)] = a[ptxjit.grid(1)] * table[ptxjit.grid(1)]

        return kernel

    x, outs = X.copy(), [blank() for _ in range(3)]
    by_constant, by_source = times(Y.copy()), times(x)
    with Tape() as tape:
        for kernel, out in zip([by_constant, by_source, times(2 * x)], outs, strict=True):
            kernel[1, N](x, out)
    assert_equal(tape.gradient(outs[0], x), Y)
    assert_refused("pass it as an argument", tape, outs[1], x)
    assert_refused("a captured array", tape, outs[2], x)


def test_a_path_through_an_exported_view():
    x, out = ptxjit.to_device(X), blank()
    theirs = (pytest.importorskip("cupy") if BACKEND == "cuda" else np).from_dlpack(x)
    with Tape() as tape:
        multiply[1, N](x, ptxjit.from_dlpack(2 * theirs), out)  # here
    assert_refused("stop_gradient", tape, out, x)


@pytest.mark.parametrize("read", [lambda x: x.sum(), lambda x: x[1], lambda x: x.copy_to_host()])
def test_a_path_through_another_threads_read(read):
    [x] = on_device(X)
    with ThreadPoolExecutor(1) as pool, Tape() as tape:
        value = pool.submit(read, x).result()
        unrelated, out = x * x, x * ptxjit.full(N, value)
    assert_equal(tape.gradient(unrelated, x), 2 * X)
    assert_refused("stop_gradient", tape, out, x)


def test_another_threads_read_in_a_loop_of_tapes():
    x, y = on_device(X, Y)
    for _ in range(4):  # Until every launch is recorded by the quick route.
        with ThreadPoolExecutor(1) as pool, Tape() as tape:
            multiply[1, N](x, x, y)
            scale[1, N](y, pool.submit(x.sum).result())  # here
        assert_refused("stop_gradient", tape, y, x)
        ptxjit.wait_for_compiles()


def test_looking_for_old_arrays_keeps_none_alive():
    x = ptxjit.to_device(X)
    dropped = weakref.ref(x.memory)
    with Tape():
        x = x.copy()
        ptxjit.synchronize()
        assert dropped() is None


def test_pytorch_may_compute_constants(torch):
    x, y, buffer = (torch.tensor(each, device=BACKEND) for each in (X, Y, Y))
    with Tape() as tape:
        out = torch.ones_like(x)
        for factor in 2 * y, (x > 0).double(), torch.tensor([2.0] * N, device=BACKEND):
            multiply[1, N](out, buffer.copy_(factor), out)
        with ptxjit.no_gradient():
            doubled, _ = 2 * x, x.sum().item()
        multiply[1, N](out, doubled, out)
        multiply[1, N](out, x, out)
        out.sum().item()  # Nothing follows.
    out.cpu().numpy(), buffer.cpu().numpy()
    assert_equal(tape.gradient(out, x), 4 * Y * (X > 0) * 2 * X)


def running_mean(torch, x):
    mean, variance = torch.zeros_like(x), torch.ones_like(x)
    torch.nn.functional.batch_norm(torch.stack([x, x]), mean, variance, training=True)
    return mean


@pytest.mark.parametrize(
    "detour",
    [
        lambda torch, x: torch.cat([x[:2].sin(), x.new_zeros(N - 2)]).flip(0),
        lambda torch, x: torch.full_like(x, x.sum().item()),
        lambda torch, x: torch.tensor(2 * x.cpu().numpy(), device=BACKEND),
        lambda torch, x: torch.from_numpy(2 * x.cpu().numpy()).to(BACKEND) + 1,
        lambda torch, x: 2 * x.cpu().numpy(),
        lambda torch, x: x.to_sparse().to_dense(),
        lambda torch, x: torch.inference_mode()(lambda: x.view(2, -1).T.reshape(-1))(),
        lambda torch, x: torch.mul(x, 2, out=torch.empty_like(x)),
        lambda torch, x: torch.tensor([x[0]] * N, device=BACKEND),
        lambda torch, x: x.new_tensor(x.tolist()),
        lambda torch, x: torch.ones_like(x) * x.cpu().numpy().sum(),
        lambda torch, x: x.new_tensor(np.from_dlpack(x.cpu()) * 2),
        lambda torch, x: copy.deepcopy(x),
        lambda torch, x: pickle.loads(pickle.dumps(x)),
        lambda torch, x: x.view(torch.int64).clone().view(x.dtype),
        running_mean,
    ],
)
def test_detours_through_pytorch(torch, detour):
    x, out = torch.tensor(X, device=BACKEND), blank()
    with Tape() as tape:
        multiply[1, N](x, detour(torch, x), out)
    with pytest.raises(GradientError):
        tape.gradient(out, x)


def test_numpys_scalars_in_pytorchs_operations(torch):
    x, y, old = X.copy(), torch.tensor(Y, device=BACKEND), np.float64(2)
    with Tape() as tape:
        multiply[1, N](x, y * old, constant := blank())
        multiply[1, N](x, y * x.sum(), varying := blank())  # here
    assert_equal(tape.gradient(constant, x), 2 * Y)
    assert_refused("PyTorch computes", tape, varying, x)


def test_a_gufunc_takes_a_tensor_for_what_it_is(torch):
    @ptxjit.guvectorize(["void(f8[:], f8[:], f8[:])"], "(n),(n)->(n)")
    def product(a, b, out):
        for i in range(len(a)):
            out[i] = a[i] * b[i]

    x, y = torch.tensor(X), torch.tensor(Y)
    with Tape() as tape:
        out = product(x, y)
    assert_equal(tape.gradient(out, x), Y)


def test_a_tensor_that_is_changed_behind_pytorchs_back(torch):
    library = pytest.importorskip("cupy") if BACKEND == "cuda" else np
    x, out = torch.tensor(X, device=BACKEND), blank()
    with Tape() as tape:
        y = torch.ones_like(x)
        multiply[1, N](x, y, out)
        library.from_dlpack(y)[:] = library.from_dlpack(x)
        multiply[1, N](out, y, out)  # here
    assert_refused("changed outside ptxjit", tape, out, x)


def test_pytorchs_line_is_named(torch):
    x, out = torch.tensor(X, device=BACKEND), blank()
    with Tape() as tape:
        y = x.exp()  # here
        multiply[1, N](x, y, out)
    assert_refused("torch_op", tape, out, x)


def test_a_compiled_function_is_followed_and_stays_compiled(torch):
    runs = []

    def backend(graph, inputs):
        return lambda *args: runs.append(args) or graph(*args)

    sine = torch.compile(lambda a: a.sin(), backend=backend, fullgraph=True)
    x, out = torch.tensor(X, device=BACKEND), blank()
    for count in range(2):
        with Tape() as tape:
            multiply[1, N](x, sine(x), out)
        assert_refused("PyTorch computes", tape, out, x)
        sine(x)
        assert len(runs) == count + 1


def test_the_launches_of_an_operator_are_recorded(torch):
    @ptxjit.torch_op
    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        multiply[1, N](a, b, out := torch.empty_like(a))
        return out

    x = torch.tensor(X, device=BACKEND)
    with Tape() as tape:
        square[1, N](out := product(x, x))
        mixed = product(x, x.cos())
    assert_equal(tape.gradient(out, x), 4 * X**3)
    assert_refused("PyTorch computes", tape, mixed, x)
