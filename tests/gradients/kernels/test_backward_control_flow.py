import math

import numpy as np

import ptxjit
from gradients.kernels.differences import check, stages
from ptxjit.passes.gradients.derive import derive


def test_branches_that_share_arms_and_return_early():
    @ptxjit.jit
    def kernel(x, out):
        i = ptxjit.grid(1)
        if i >= x.size or x[i] < -0.8:
            return
        a = x[i]
        if (a > 0 and i % 2) or i % 5 == 0:
            b = math.sin(a)
        elif i % 3 or a < -0.5:
            if i == 8:
                return
            b = a * a
        else:
            b = 3.0
        out[i] = a * b

    check(kernel[2, 32], 50, 50)


def test_nested_loops_with_break_continue_else_and_return():
    @ptxjit.jit
    def kernel(x, out, n):
        i = ptxjit.grid(1)
        a, b = x[i], 0.5
        for k in range(n + i % 4):
            if (i + k) % 3 == 0:
                continue
            j = 0
            while True:
                c = math.sin(a * b + x[j])
                a, b = b, c
                j += 1
                if j > k or c > 0.7:
                    break
                if i + j == 9:
                    out[i] = a * c
                    return
            if b < -0.6:
                break
        else:
            a *= b
        out[i] *= a + b

    assert stages(check(lambda x, out: kernel[2, 8](x, out, 5), 16, 16)) == ["measure", "backward"]


def test_a_loop_may_be_very_long_in_one_thread():
    @ptxjit.jit
    def kernel(x):
        i = ptxjit.grid(1)
        a = x[i]
        for _ in range(20_000 if i == 3 else i, 0, -1):
            a += 1e-4 * math.cos(a)
        x[i] = a

    check(kernel[1, 8], 8)


def test_sums_and_grid_stride_loops_need_no_workspace():
    @ptxjit.jit
    def kernel(m, v, out):
        for i in range(ptxjit.grid(1), len(m), ptxjit.gridsize(1)):
            total = 0.0
            for j in range(len(v)):
                if v[j] > -0.5:
                    total -= m[i, j] * v[j]
            out[i] = out[i] * math.tanh(total) if i % 2 else total

    assert stages(check(kernel[2, 4], (21, 7), 7, 21)) == ["backward"]


def test_running_extremes_need_no_workspace_and_ties_share_evenly():
    @ptxjit.jit
    def kernel(x, out):
        i = ptxjit.grid(1)
        least = out[i]
        for k in range(x.shape[1]):
            if k != 2:
                least = min(least, x[i, k] ** 3)
        out[i] = least * x[i].max()

    assert stages(check(kernel[1, 16], (16, 20), 16)) == ["backward"]
    x, out = ptxjit.to_device(np.minimum(np.arange(20.0), 16)[None]), ptxjit.full(1, -1.0)
    with ptxjit.Tape() as tape:
        kernel[1, 1](x, out)
    assert tape.gradient(out, x).copy_to_host().tolist() == [[0] * 16 + [-0.25] * 4]


def test_a_loop_of_bounded_length_keeps_its_values_in_the_thread():
    @ptxjit.jit
    def kernel(x):
        i = ptxjit.grid(1)
        root = 1.0
        for _ in range(60):
            following = (root + (2 + x[i]) / root) / 2
            if abs(following - root) < 1e-13:
                break
            root = following
        x[i] = root

    assert stages(check(kernel[1, 8], 8)) == ["backward"]


def test_arrays_that_a_branch_or_a_loop_rebinds():
    @ptxjit.jit
    def kernel(a, b, constants, steps):
        i = ptxjit.grid(1)
        scale = (a[8:] if i % 2 else constants)[i]
        row = a[:8]
        for _ in range(steps):
            b[i] = math.sin(row[i]) * scale + b[i]
            row, b = b, row

    constants = ptxjit.to_device(np.arange(8.0))
    check(lambda a, b: kernel[1, 8](a, b, constants, 3), 16, 8)


def test_local_arrays_with_indices_from_data():
    @ptxjit.jit
    def kernel(x, out):
        i = ptxjit.grid(1)
        best = ptxjit.local.array(12, np.float64)
        for count in range(x.shape[1]):
            at = count
            while at and best[at - 1] > x[i, count]:
                best[at] = best[at - 1] * 0.9
                at -= 1
            best[at] = x[i, count]
        out[i] = best[1] * best[i]

    check(kernel[1, 4], (4, 7), 4)


def test_small_arrays_and_linalg():
    @ptxjit.jit
    def kernel(m, v):
        i = ptxjit.grid(1)
        a = m[i] + 3 * np.eye(3)
        v[i] = np.cross(np.linalg.solve(a, v[i]), a[0]) * np.linalg.det(a) / np.linalg.norm(v[i])

    check(kernel[1, 4], (4, 3, 3), (4, 3))


def test_random_draws_are_replayed_and_the_state_and_prints_are_not_repeated(capfd):
    @ptxjit.jit
    def kernel(x, states):
        i = ptxjit.grid(1)
        if i == 0:
            print("once")
        for _ in range(x.size):
            x[i] *= ptxjit.random.xoroshiro128p_uniform_float64(states, i) + 0.5

    x, states = ptxjit.to_device(np.ones(4)), ptxjit.random.create_xoroshiro128p_states(4, 1)
    with ptxjit.Tape() as tape:
        kernel[1, 4](x, states)
    advanced = states.copy_to_host()
    np.testing.assert_allclose(tape.gradient(x, x).copy_to_host(), x.copy_to_host(), rtol=1e-14)
    assert states.copy_to_host().tobytes() == advanced.tobytes()
    assert capfd.readouterr().out == "once\n"


def test_a_recursion_over_views_with_cache_hints():
    @ptxjit.jit(device=True)
    def fold(a):
        half = len(a) // 2
        return math.sin(fold(a[:half])) * fold(a[half:]) + 1 if half else ptxjit.ldg(a, 0)

    @ptxjit.jit
    def kernel(x, out):
        ptxjit.stcs(out, ptxjit.grid(1), fold(x[ptxjit.grid(1) :]))

    check(kernel[1, 3], 9, 3)


def test_an_index_from_a_very_long_formula():
    steps = "".join(f"    at = at * 31 ^ {k}\n" for k in range(600))
    exec(f"def kernel(x, at):\n{steps}    x[0] *= x[at & 3]", scope := {})
    array = ptxjit.float64[::1]
    typed = ptxjit.jit(scope["kernel"]).dispatcher.for_examples((array, ptxjit.int64)).typed
    assert derive(typed, {0: array}).before == {0}


def test_fastmath_leaves_alone_what_decides_the_length_of_a_stack():
    @ptxjit.jit(fastmath=True)
    def cube_root(a):
        i = ptxjit.grid(1)
        x, last = 2.0, 0.0
        while abs(x - last) > 1e-14:
            x, last = (2 * x + (a[i] + 2) / (x * x)) / 3, x
        a[i] = x

    measure, _ = check(cube_root[1, 4], 4)
    nodes = measure.dispatcher.for_examples(()).typed.nodes()
    assert not any(getattr(node.attr, "fast", False) for node in nodes)
