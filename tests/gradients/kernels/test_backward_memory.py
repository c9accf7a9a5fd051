import math

import numpy as np
import pytest

import ptxjit
from gradients.kernels.differences import atomics, check, stages


@ptxjit.jit(sanitize=True)
def twice(a, b, out):
    i = ptxjit.grid(1)
    out[i] = a[i] * b[i]
    out[i] = math.sin(out[i]) + a[i] ** 2


def test_one_array_passed_as_several_arguments():
    check(lambda a: twice[1, 8](a, a, a), 8)
    check(lambda a, out: twice[1, 8](a[:8], a[1:], out), 9, 8)


def test_a_value_that_arrives_through_another_name_for_the_array():
    @ptxjit.jit
    def kernel(a, b, x, out):
        a[0] = 1
        b[0] = x[0]
        out[0] = 3 * a[0]

    a, x, out = (ptxjit.ones(1) for _ in range(3))
    with ptxjit.Tape() as tape:
        kernel[1, 1](a, a, x, out)
    assert tape.gradient(out, x).copy_to_host() == [3]


def test_an_assignment_between_overlapping_arguments():
    @ptxjit.jit
    def kernel(to, given):
        to[:] = given * given

    check(lambda a: kernel[1, 1](a[1:], a[:-1]), 7)


def test_a_recurrence_through_memory_with_indices_that_are_overwritten():
    @ptxjit.jit
    def kernel(x, at):
        i = ptxjit.grid(1)
        for k in range(1, x.shape[1]):
            x[i, k] *= math.cos(x[i, at[i]]) + x[i, k - 1]
            at[i] = (at[i] * 3 + 1) % x.shape[1]

    check(lambda x: kernel[1, 4](x, ptxjit.to_device(np.arange(4))), (4, 7))


def test_threads_that_store_one_value_to_one_element_count_once():
    @ptxjit.jit(sanitize=True)
    def kernel(x, out):
        out[ptxjit.grid(1) // 2] = x[0] * x[1]

    check(kernel[(2, 2), (4, 2)], 2, 4)


def test_the_gradient_of_a_contested_element_goes_to_the_value_that_won():
    @ptxjit.jit
    def kernel(x, places, out, peak):
        i = ptxjit.grid(1)
        out[places[i]] = x[i]
        ptxjit.atomic.max(peak, places[i], x[i])

    values = np.random.default_rng(0).permutation(256).astype(float)
    x, out, peak = map(ptxjit.to_device, (values, np.zeros(3), np.array([0, 0, 999.0])))
    with ptxjit.Tape() as tape:
        kernel[4, 64](x, ptxjit.to_device(np.arange(256) % 3), out, peak)
    for result in out, peak:
        gradient = tape.gradient(result, x).copy_to_host()
        assert gradient.tolist() == np.isin(values, result.copy_to_host()).tolist()
    assert tape.gradient(peak, peak).copy_to_host().tolist() == [0, 0, 1]


def test_threads_that_own_their_elements_use_no_atomics():
    @ptxjit.jit
    def kernel(points, rows):
        for i in range(ptxjit.grid(1), len(points) // 2, ptxjit.gridsize(1)):
            points[2 * i] *= points[2 * i + 1]
        row = rows[ptxjit.blockIdx.x]
        for j in range(ptxjit.threadIdx.x, len(row), ptxjit.blockDim.x):
            row[j] *= row[j]

    [backward] = check(kernel[3, 4], 60, (3, 10))
    assert atomics(backward) == 0


@pytest.mark.parametrize("block", [(4, 4), (5, 1)])
def test_a_stencil_is_gathered(block):
    @ptxjit.jit(sanitize=True)
    def wave(u, previous, c):
        j, i = ptxjit.grid(2)
        if 0 < i < u.shape[0] - 1 and j < u.shape[1] - 1:
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] * u[i, j + 1] - 4 * u[i, j]
            previous[i, j] = 2 * u[i, j] - previous[i, j] + c[i, j] ** 2 * around

    # The second grid stops short of the last rows and columns, which have no owner.
    grid = (3, 3) if block == (4, 4) else (2, 6)
    gather, _ = check(wave[grid, block], (9, 12), (9, 12), (9, 12))
    assert stages([gather]) == ["gather"]
    assert atomics(gather) == 0


def test_a_gathered_stencil_may_wrap_clamp_and_reach_by_an_argument():
    @ptxjit.jit(sanitize=True)
    def kernel(u, weights, out, reach):
        i, n = ptxjit.grid(1), len(u)
        if i < n:
            near = u[(i + n - 1) % n, 0] * u[min(i + reach, n - 1), 1]
            for k in range(3):
                near += weights[k] * u[max(i - k, 0), 0]
            out[i] = near

    kernels = check(lambda *arrays: kernel[3, 8](*arrays, 3), (21, 2), 3, 21)
    assert stages(kernels) == ["gather", "backward"]


def test_a_row_that_is_read_past_its_end_through_a_flat_view():
    @ptxjit.jit(sanitize=True)
    def kernel(x, out):
        j, i = ptxjit.grid(2)
        out[i, j] = x[i : i + 2].ravel()[j] ** 2

    check(kernel[1, (6, 3)], (4, 3), (3, 6))


def test_vector_accesses_of_half_floats():
    @ptxjit.jit
    def kernel(x, out, unrelated):
        at = 4 * ptxjit.grid(1)
        unrelated[at] = ptxjit.ldcv(x, at) > 1
        v = ptxjit.load_vector(x, at, 4)
        ptxjit.store_vector(out, at, v * v * x[0])

    values = np.arange(1, 17, dtype=np.float16) / 4
    x, out = ptxjit.to_device(values), ptxjit.device_array(16, np.float16)
    with ptxjit.Tape() as tape:
        kernel[1, 4](x, out, ptxjit.device_array(16, bool))
    expected = 2 * values * values[0]
    expected[0] += np.sum(values**2)
    assert tape.gradient(out, x).copy_to_host().tolist() == expected.tolist()


def test_flat_indices_are_gathered_only_where_columns_stay_in_their_rows():
    @ptxjit.jit(sanitize=True)
    def kernel(inside, beyond, out, width):
        j, i = ptxjit.grid(2)
        if i > 0 and 0 < j < width:
            at = i * width + j
            out[at] = inside[at - width] * inside[at - 1] + beyond[at] * beyond[at + 1]

    gather, _ = check(lambda *arrays: kernel[2, (4, 4)](*arrays, 5), 20, 21, 20)
    assert atomics(gather) == 2


def test_integers_beside_floats_in_records():
    record = np.dtype([("value", np.float64), ("count", np.int32)], align=True)

    @ptxjit.jit
    def kernel(x):
        items, t = ptxjit.shared.array(8, record), ptxjit.threadIdx.x
        items[t].value, items[t].count = x[t], t
        ptxjit.syncthreads()
        items[4 + t] = items[3 - t]
        x[t] *= items[4 + t].value * items[4 + t].count

    check(kernel[1, 4], 4)


def test_a_product_is_gathered_unless_its_loop_is_short():
    @ptxjit.jit(sanitize=True)
    def layer(x, weight, bias, out):
        j, i = ptxjit.grid(2)
        if i < len(x) and j < len(weight):
            total = bias[j]
            for k in range(1, x.shape[1]):
                if k != j:
                    total += math.sin(x[i, k] - x[i, 0]) * weight[j, k]
            out[i, j] += 2 * total

    for length in 15, 2:
        kernels = check(layer[(3, 3), (4, 4)], (9, length), (10, length), 10, (9, 10))
        assert stages(kernels) == ["gather", "gather", "backward"]


def test_a_strided_convolution_with_a_flat_index_is_gathered():
    @ptxjit.jit(sanitize=True)
    def layer(image, weights, out):
        (filters, height, width), at = out.shape, ptxjit.grid(1)
        k, y, x = at // (height * width), at // width % height, at % width
        if k < filters:
            total = 0.0
            for r in range(weights.shape[1]):
                for s in range(2):
                    if 0 <= 2 * y + r - 1 < len(image):
                        total += image[2 * y + r - 1, x + s] * weights[k, r, s]
            out[k, y, x] = total

    for threads in 32, 17:  # The second leaves a part of a row out.
        kernels = check(layer[1, threads], (5, 5), (2, 3, 2), (2, 3, 4))
        assert stages(kernels) == ["gather", "gather", "backward"]


def test_a_window_that_is_far_longer_than_the_grid_takes_no_quadratic_time():
    @ptxjit.jit
    def correlate(signal, pattern, out):
        lag, total = ptxjit.grid(1), 0.0
        for t in range(len(pattern)):
            total += signal[lag + t] * pattern[t]
        out[lag] = total

    for length in 3, 400_000:
        check(correlate[1, 4], length + 3, length, 4)


def test_a_quotient_and_a_remainder_have_no_owner_if_the_divisor_varies():
    @ptxjit.jit(sanitize=True)
    def kernel(a, out):
        i = ptxjit.grid(1)
        divisor = 2 + i // 6  # Threads 5 and 7 both load `a[2, 1]`.
        out[i] = a[i // divisor, i % divisor]

    assert atomics(*check(kernel[1, 8], (3, 3), 8)) == 1


def test_a_product_that_sums_in_memory_is_gathered_too():
    @ptxjit.jit
    def kernel(a, x, cleared, kept):
        i = ptxjit.grid(1)
        cleared[i] = x[0]
        for k in range(len(x)):
            cleared[i] += a[i, k] * x[k]
            kept[i] -= x[k]

    assert stages(check(kernel[2, 4], (8, 5), 5, 8, 8)) == ["gather", "backward"]
