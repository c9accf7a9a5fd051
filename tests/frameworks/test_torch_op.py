"""Registered operators: shapes, compiling, graphs, autocast, and a backward of the user's."""

import copy
import math
import pickle

import pytest
from support import BACKEND

import ptxjit

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo.testing")
Tensor, assert_close, silu = torch.Tensor, torch.testing.assert_close, torch.nn.functional.silu


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=BACKEND, requires_grad=True)


@ptxjit.jit
def swish_kernel(x, out):
    i = ptxjit.grid(1)
    if i < x.size:
        out[i] = x[i] / (1 + math.exp(-x[i]))


@ptxjit.jit
def swish_slope(x, upstream, out):
    i = ptxjit.grid(1)
    if i < x.size:
        s = 1 / (1 + math.exp(-x[i]))
        out[i] = upstream[i] * s * (1 + x[i] * (1 - s))


def swish_body(x: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    swish_kernel.forall(x.numel())(x.reshape(-1), out.view(-1))
    return out


def swish_backward(upstream, x):
    out = x.new_empty(x.shape)
    swish_slope[(x.numel() + 63) // 64, 64](x.reshape(-1), upstream.reshape(-1), out.view(-1))
    return out


OPERATORS = {
    "derived": ptxjit.torch_op(swish_body),
    "given": ptxjit.torch_op(swish_body, backward=swish_backward),
}


@pytest.fixture(params=OPERATORS)
def swish(request):
    torch._dynamo.reset()
    return OPERATORS[request.param]


def assert_same_with_gradients(function, expected, *args, **tolerances):
    found, wanted = function(*args), expected(*args)
    assert_close(found, wanted, **tolerances)
    seed = torch.randn_like(wanted)
    gradients = [torch.autograd.grad(each, args, seed) for each in (found, wanted)]
    assert_close(*gradients, **tolerances)


LAYOUTS = {
    "plain": lambda: random(5, 7),
    "transposed": lambda: random(5, 7).T,
    "gaps": lambda: random(30)[3::2],
    "expanded": lambda: random(1).expand(6),
    "no axes": lambda: random(),
    "empty": lambda: random(0, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_has_its_value_and_gradient(swish, layout):
    assert_same_with_gradients(swish, silu, LAYOUTS[layout]())


@pytest.mark.parametrize("layout", ["transposed", "empty"])
def test_opcheck_passes(swish, layout):
    torch.library.opcheck(swish, (LAYOUTS[layout]().detach().requires_grad_(),))


def test_one_whole_graph_serves_every_size(swish):
    compiles = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    model = torch.compile(
        lambda x: swish(x * 2) + 1, fullgraph=True, dynamic=True, backend=compiles
    )
    for rows in 3, 9, 200:
        assert_same_with_gradients(model, lambda x: silu(x * 2) + 1, random(rows, 4))
    assert compiles.frame_count == 1


@pytest.mark.gpu
def test_inductor_puts_it_in_cuda_graphs(swish):
    model = torch.compile(lambda x: swish(x.T * 2) + 1, fullgraph=True, mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_with_gradients(model, lambda x: silu(x.T * 2) + 1, random(50, 40))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@pytest.mark.gpu
def test_both_passes_are_captured_in_a_cuda_graph(swish):
    graphed = torch.cuda.make_graphed_callables(lambda x: swish(x), (random(50, 40),))
    for _ in range(3):
        assert_same_with_gradients(graphed, silu, random(50, 40))


def test_it_is_exported_and_traced_as_itself(swish):
    class Model(torch.nn.Module):
        def forward(self, x):
            return swish(x)

    sizes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Model(), (random(4, 3).detach(),), dynamic_shapes=sizes)
    assert "ptxjit.swish_body" in str(program.graph)
    x = random(9, 3).detach()
    assert_close(program.module()(x), silu(x))
    assert swish(x.to("meta")).shape == x.shape


@pytest.mark.parametrize(
    "autocast, inside", [(None, torch.float16), (True, torch.bfloat16), (torch.float32,) * 2]
)
def test_autocast_casts_the_arguments_as_asked_and_nothing_inside(autocast, inside):
    @ptxjit.torch_op(autocast=autocast)
    def gram(x: Tensor, *, scale: float = 1.0) -> Tensor:
        return swish_body(x) @ x.T * scale

    x = random(3, 4, dtype=torch.float16).detach()
    with torch.autocast(BACKEND, torch.bfloat16):
        found = gram(x, scale=2.0)
    assert_close(found, gram(x.to(inside), scale=2.0))
    assert found.dtype is inside and gram(x).dtype is torch.float16


@ptxjit.jit
def count_up(counts, by):
    counts[ptxjit.grid(1)] += by


def test_an_argument_is_written_only_if_that_is_declared():
    def bump(counts: Tensor, by: int) -> None:
        count_up[1, counts.shape[0]](counts, by)

    counts = torch.zeros(3, device=BACKEND)
    declared = ptxjit.torch_op(bump, mutates_args=["counts"])
    torch.compile(lambda x: declared(x, 2), fullgraph=True, backend="aot_eager")(counts)
    assert counts.tolist() == [2] * 3
    with pytest.raises(ptxjit.GradientError, match="has `mutates_args`"):
        declared(random(3), 1)
    with pytest.raises(ValueError, match="returns nothing"):
        ptxjit.torch_op(bump)

    @ptxjit.torch_op
    def undeclared(counts: Tensor) -> Tensor:
        bump(counts[1:], 2)
        return counts + 1

    for mode in torch.enable_grad, torch.no_grad:
        with mode(), pytest.raises(ValueError, match="writes one of its arguments"):
            undeclared(counts)


def test_an_autotuned_kernel_is_launched_and_traced():
    tuned = ptxjit.autotune(block=[32, 64])(swish_kernel)

    @ptxjit.torch_op
    def tuned_swish(x: Tensor) -> Tensor:
        tuned.forall(x.shape[0])(x, out := torch.empty_like(x))
        return out

    x = random(70).detach()
    assert_close(torch.compile(tuned_swish, fullgraph=True, backend="eager")(x), silu(x))


def test_a_symbolic_size_may_be_a_constant_of_the_kernel():
    @ptxjit.torch_op
    def lengths(x: Tensor) -> Tensor:
        count_up[1, x.shape[0]](out := torch.zeros_like(x), ptxjit.Const(x.shape[0]))
        return out

    model = torch.compile(lengths, fullgraph=True, dynamic=True, backend="eager")
    assert [model(torch.ones(n, device=BACKEND)).tolist() for n in (2, 3)] == [[2] * 2, [3] * 3]


def test_functions_of_one_name_are_separate_operators():
    def scaler(factor):
        @ptxjit.torch_op
        def scaled(x: Tensor) -> Tensor:
            return x * factor

        return scaled

    twice, thrice, x = scaler(2), scaler(3), torch.ones(1)
    assert (twice(x).item(), thrice(x).item()) == (2, 3)


@ptxjit.torch_op
def doubled(x: Tensor) -> Tensor:
    return x * 2


def test_it_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(doubled) is pickle.loads(pickle.dumps(doubled)) is doubled
    assert copy.deepcopy(local := ptxjit.torch_op(swish_body)) is local


def test_results_never_share_memory():
    @ptxjit.torch_op
    def same(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return x, (y := x * 2), y[1:]

    torch.library.opcheck(same, (random(3),))


def test_a_backward_takes_lists_options_and_several_results():
    def backward(upstream, terms, bias, scale, *, shift):
        total, doubled = upstream
        return [scale * total + 2 * doubled, scale * total], None if bias is None else total

    @ptxjit.torch_op(backward=backward)
    def mix(
        terms: list[Tensor], bias: Tensor | None, scale: float = 3.0, *, shift: int = 1
    ) -> tuple[Tensor, Tensor]:
        return sum(terms) * scale + shift + (0 if bias is None else bias), terms[0] * 2

    a, b, c = (random(3, dtype=torch.float64) for _ in range(3))
    assert torch.autograd.gradcheck(lambda a, b, c: mix([a, b], c), (a, b, c))
    assert torch.autograd.gradcheck(lambda a: mix([a, b.detach()], None, 2.0, shift=4), (a,))


@pytest.mark.parametrize(
    "backward, words",
    [(lambda upstream, x: upstream[1:], "another shape"), (lambda g, x: (g, g), "each of x")],
)
def test_a_backward_that_gives_the_wrong_thing_is_refused(backward, words):
    with pytest.raises(ValueError, match=words):
        ptxjit.torch_op(swish_body, backward=backward)(random(3)).sum().backward()


def test_other_derivatives_are_refused(swish):
    x = random(3)
    with pytest.raises(ptxjit.GradientError, match="no second derivative"):
        [slope] = torch.autograd.grad(swish(x).sum(), x, create_graph=True)
        torch.autograd.grad((slope + x).sum(), x)
    with pytest.raises(ptxjit.GradientError, match="`torch.func` cannot"):
        torch.func.grad(lambda x: swish(x).sum())(x)
    with pytest.raises(ptxjit.GradientError, match="no forward-mode"):
        with torch.autograd.forward_ad.dual_level():
            swish(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))


def test_shapes_that_cannot_be_derived_can_be_given():
    halved = ptxjit.vectorize(lambda x: x / 2)

    @ptxjit.torch_op
    def halve(x: Tensor) -> Tensor:
        halved(x, out=(out := torch.empty_like(x)))
        return out

    assert halve(torch.ones(2, device=BACKEND)).tolist() == [0.5] * 2
    with torch._subclasses.FakeTensorMode():
        with pytest.raises(ptxjit.ArgumentError, match="halve.register_fake"):
            halve(torch.ones(2))
        halve.register_fake(lambda x: torch.empty_like(x))
        assert halve(torch.ones(2)).shape == (2,)


@pytest.mark.parametrize(
    "function, options, words",
    [
        (lambda x: x, {}, "type annotation"),
        (swish_kernel, {}, "takes a Python function"),
        (swish_body, {"name": "swish"}, "namespace::name"),
        (swish_body, {"autocast": torch.int8}, "float dtype"),
        (swish_body, {"backward": 3}, "must be a function"),
        (swish_body, {"mutates_args": ["y"]}, "mutates_args"),
    ],
)
def test_a_bad_definition_is_refused(function, options, words):
    with pytest.raises(ptxjit.PtxjitError, match=words):
        ptxjit.torch_op(function, **options)
