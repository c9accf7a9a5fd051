"""The shortcuts of large arrays: launches that save their own inputs, and zero others' shadows."""

import numpy as np
import pytest

import ptxjit
from gradients.kernels.differences import stages
from gradients.tapes import as_if_large, assert_equal, on_device
from ptxjit.library.gradients import clearing, images
from ptxjit.passes.gradients.derive import derive
from ptxjit.passes.gradients.footprints import margins_of
from ptxjit.types import Signature

N, STEPS = 8, 5
START = np.random.default_rng(0).uniform(-1, 1, (4, N))
DAMPING = 0.5


@ptxjit.jit
def diffuse(a, rate, out, edge):
    i = ptxjit.grid(1)
    if 0 < i < len(a) - 1 - edge:
        out[i] = a[i] + rate[i] * (a[i - 1] + a[i + 1] - 2 * a[i])


def diffusion(a, rate, out, threads=N, edge=0):
    for _ in range(STEPS):
        diffuse[1, threads](a, rate, out, edge)
        a, out = out, a
    return a


def differentiated(run):
    """The tape, the gradients by three arrays, and what the arrays hold in the end."""
    arrays = on_device(*START[:3])
    with ptxjit.Tape() as tape:
        output = run(*arrays)
    return tape, tape.gradient(output, arrays, START[3]), arrays


def check(run):
    """The shortcuts change no bit. Gives the tape that took them."""
    plain, *expected = differentiated(run)
    with as_if_large():
        tape, *found = differentiated(run)
    for ours, theirs in zip(found, expected, strict=True):
        assert_equal(ours, [each.copy_to_host() for each in theirs], tolerance=0)
    assert tape.saved_bytes == plain.saved_bytes
    return tape


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def test_a_step_takes_one_launch_each_way(monkeypatch):
    check(diffusion)
    copies = calls_of(monkeypatch, images, "duplicate")
    fills = calls_of(monkeypatch, images.Block, "clear")
    with as_if_large():
        tape = differentiated(diffusion)[0]
    assert not copies and not fills
    assert stages(tape.backward_kernels) == ["gather"] * 3 + ["backward"]  # The first step zeroes.


def test_threads_that_do_not_cover_the_arrays():
    assert "backward" in stages(check(lambda *a: diffusion(*a, threads=N - 2)).backward_kernels[:2])


def test_other_work_between_two_steps_finds_the_zeros():
    def run(a, rate, out):
        diffusion(a, rate, out)
        a[2:5] *= rate[2:5]
        return diffusion(a, rate, out)

    check(run)


def test_a_wide_margin_gets_no_kernel_of_its_own(monkeypatch):
    monkeypatch.setattr(clearing, "_WIDEST_MARGIN", 1)
    assert "backward" in stages(check(lambda *a: diffusion(*a, edge=1)).backward_kernels[:2])


@pytest.mark.filterwarnings("ignore::ptxjit.PtxjitWarning")
def test_a_launch_that_saves_in_place_follows_globals(monkeypatch):
    @ptxjit.jit
    def decay(a):
        a[ptxjit.grid(1)] *= DAMPING * a[ptxjit.grid(1)]

    [a] = on_device(START[0])
    with as_if_large(), ptxjit.Tape() as tape:
        for step in range(4):
            monkeypatch.setitem(globals(), "DAMPING", 0.5 if step < 3 else 3.0)
            decay[1, N](a)
    assert_equal(a, 3 * 0.5**14 * START[0] ** 16)
    assert_equal(tape.gradient(a, a), 48 * 0.5**14 * START[0] ** 15, tolerance=1e-15)


def test_a_graph_saves_anew_at_each_replay():
    expected = differentiated(diffusion)[1]
    arrays = on_device(*np.ones((3, N)), START[3])
    with as_if_large(), ptxjit.capture() as graph:
        with ptxjit.Tape() as tape:
            output = diffusion(*arrays[:3])
        found = tape.gradient(output, arrays[:3], arrays[3])
    del tape
    for _ in range(2):
        for array, start in zip(arrays, START, strict=True):
            array.copy_to_device(start)
        graph.launch()
    assert_equal(found, [each.copy_to_host() for each in expected])


@pytest.mark.parametrize(
    ("body", "n", "expected"),
    [
        ("if 1 <= i < n: out[i] = a[i]", 6, ((1, 2),)),
        ("if not (i < 2 or n - i <= 0): out[i - 1] = a[i]", 9, ((1, 1),)),  # The grid ends first.
        ("if n > 3: out[i] = a[i]", 4, ((0, 0),)),
        ("if n > 3: out[i] = a[i]", 3, None),
        ("if i < n - 1: out[i] = a[i]", -(2**63), None),  # It wraps.
        ("if i + n < 2**63 - 5: out[i] = a[i]", 1, None),
        ("if np.uint64(i - 1) < np.uint64(n): out[i] = a[i]", 6, None),
        ("if 2 * i < n: out[i] = a[i]", 6, None),
        ("if i < 2 or i > n: out[i] = a[i]", 5, None),
        ("if i != n: out[i] = a[i]", 5, None),
        ("if a[i] > 0: out[i] = a[i]", 0, None),
        ("out[i - 1] = a[i]", 0, None),  # From the end.
        ("out[n - i] = a[i]", 7, None),
        ("out[1:][i] = a[i]", 0, None),
        ("out[i] += a[i]", 0, None),
        ("for _ in range(n): out[i] = a[i]", 0, None),
    ],
)
def test_which_stores_fill_a_box(body, n, expected):
    exec(f"def kernel(a, out, n):\n i = ptxjit.grid(1)\n {body}", globals(), scope := {})
    array = ptxjit.float64[::1]
    signature = Signature(None, (array, array, ptxjit.int64))
    typed = ptxjit.jit(scope["kernel"]).dispatcher.specialise(signature).typed
    found = derive(typed, {0: array, 2: array}, block=(N, 1, 1), grid=(1, 1, 1)).footprints.get(2)
    numbers = found and tuple({4: n}.get(at, N) for at in found.arguments)
    assert (found and margins_of(found, (N,), (N, 1, 1), numbers)) == expected


@pytest.mark.parametrize(
    ("term", "stores"),
    [("a[i, k] * a[i, 0]", False), ("a[i, k] * a[i, k - 1]", False), ("a[i, k] ** 2", True)],
)
def test_only_the_first_gradient_to_reach_a_new_shadow_is_stored(term, stores):
    source = f"""def kernel(a, out):
        i = ptxjit.grid(1)
        total = a[i, 1]
        for k in range(1, a.shape[1]):
            total += {term}
        out[i] = total"""
    exec(source, globals(), scope := {})
    kernel = ptxjit.jit(scope["kernel"])

    def run(a, _, out):
        kernel[1, 2](a.reshape(2, -1), out)
        return out

    [(_, plan)] = check(run)._steps
    assert plan.storing == ({0} if stores else set())
