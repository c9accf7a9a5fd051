"""Kernels with one thread for each row keep their bits when a team shares the row."""

import math

import numpy as np
import pytest

import ptxjit
from ptxjit import float32, grid, gridsize, int64, uint8
from ptxjit.analysis.effects import shared_layout
from ptxjit.passes.threads.rows.costs import Model
from ptxjit.passes.threads.rows.share import REWRITE

pytestmark = pytest.mark.usefixtures("eager")

KINDS = {
    "streaming": (False, False),
    "resident": (True, False),
    "speculating": (False, True),
    "resident, speculating": (True, True),
}


@pytest.fixture
def prefer(monkeypatch):
    """Makes the cost model take the best plan of one kind, however small the launch."""
    time = Model.time

    def prefer(kind):
        def biased(model, plan):
            return time(model, plan) * (
                1 if (plan.resident, plan.speculates) == KINDS[kind] else 1e6
            )

        monkeypatch.setattr(Model, "time", biased)
        monkeypatch.setattr(Model, "plain_time", lambda model: math.inf)

    return prefer


def remarks(function, threads, *args):
    """Checks the bits against `specialize=False`, and gives this rewrite's remarks."""
    results = []
    for options in {"specialize": False}, {"boundscheck": False}:
        kernel = ptxjit.jit(function, cache=False, **options)
        copies = [ptxjit.to_device(arg) for arg in args]
        kernel[-(-threads // 32), 32](*copies)
        hosts = [each.copy_to_host() for each in copies]
        results.append([np.where(each == each, each, 77).tobytes() for each in hosts])
    assert results[0] == results[1]
    return latest_remarks(kernel)


def latest_remarks(kernel):
    made = kernel.dispatcher.latest.variant.compiled.function.remarks
    return [each for each in made if each.rewrite == REWRITE]


def is_shared(function, threads, *args):
    found = remarks(function, threads, *args)
    return bool(found) and all(each.applied for each in found)


def hostile_rows(length):
    rows = np.random.default_rng(0).normal(size=(9, length)).astype(np.float32)
    rows[0] = np.copysign(0, rows[0])
    rows[1] = -0.0
    rows[2, 0] = rows[3, length // 2] = np.nan
    rows[4, 5], rows[5, 5], rows[5, -9] = np.inf, np.inf, -np.inf
    rows[6] = np.round(rows[6])  # Many ties for the greatest.
    rows[7] *= np.float32(10) ** np.arange(length, dtype=np.float32).clip(0, 60)[::-1].clip(0, 30)
    return rows


def softmax(a, out):
    i = grid(1)
    if i < a.shape[0]:
        peak = a[i, 0]
        for j in range(1, a.shape[1]):
            peak = max(peak, a[i, j])
        total = float32(0)
        for j in range(a.shape[1]):
            out[i, j] = math.exp(a[i, j] - peak)
            total += out[i, j]
        for j in range(a.shape[1]):
            out[i, j] /= total


def running_sum(a, out):
    i = grid(1)
    if i < a.shape[0]:
        total = float32(-0.0)
        for j in range(a.shape[1]):
            total += a[i, j]
            out[i, j] = total


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function, length", [(softmax, 1000), (running_sum, 1501)])
def test_every_kind_of_plan_keeps_the_bits(prefer, kind, function, length):
    prefer(kind)
    rows = hostile_rows(length)
    text = " ".join(each.text for each in remarks(function, len(rows), rows, np.zeros_like(rows)))
    assert ("stays in registers" in text, "a warp updates" in text) == KINDS[kind]


def test_extremes_keep_pythons_choice_among_nans_zeros_and_ties(prefer):
    def extremes(a, out):
        i = grid(1)
        if i < a.shape[0]:
            first = last = a[i, 0]
            where = by_index = 0
            for j in range(a.shape[1]):
                first = max(first, a[i, j])
                if a[i, j] <= last:
                    last, where = a[i, j], j
                if a[i, j] > a[i, by_index]:
                    by_index = j
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = first, last, where, by_index
            out[i, 4] = a[i].max()

    prefer("streaming")
    rows = hostile_rows(700)
    found = remarks(extremes, len(rows), rows, np.zeros((len(rows), 5), np.float32))
    assert [each.applied and "in order" not in each.text for each in found] == [True, True]


def test_a_maximum_that_a_nan_resets_stays_in_order(prefer):
    def forgetful(a, out):
        i = grid(1)
        if i < a.shape[0]:
            peak = a[i, 0]
            for j in range(a.shape[1]):
                peak = peak if peak > a[i, j] else a[i, j]
            out[i] = peak

    prefer("streaming")
    [remark] = remarks(forgetful, 9, hostile_rows(300), np.zeros(9, np.float32))
    assert remark.applied and "`peak` in order" in remark.text


def test_a_nest_over_an_image_is_one_row(prefer):
    def centre(x, out):
        channel = grid(1)
        if channel < x.shape[1]:
            total = float32(0)
            for n in range(x.shape[0]):
                for y in range(x.shape[2]):
                    for z in range(x.shape[3]):
                        total += x[n, channel, y, z]
            for n in range(x.shape[0]):
                for y in range(x.shape[2]):
                    for z in range(x.shape[3]):
                        out[n, channel, y, z] = x[n, channel, y, z] - total

    prefer("streaming")
    x = np.random.default_rng(0).normal(size=(5, 3, 7, 11)).astype(np.float32)
    assert is_shared(centre, 3, x, np.zeros_like(x))


def test_chunks_of_one_array_are_rows(prefer):
    def chunks(a, out):
        i = grid(1)
        total = float32(0)
        for j in range(100 * i, min(100 * i + 100, a.size)):
            total += a[j]
        out[i] = total

    prefer("streaming")
    a = np.random.default_rng(0).normal(size=3050).astype(np.float32)
    assert is_shared(chunks, 32, a, np.zeros(32, np.float32))


def test_a_variant_for_changing_sizes_shares_rows_too(prefer):
    prefer("streaming")
    tuned = ptxjit.jit(running_sum, boundscheck=False, cache=False)
    for shape in (9, 100), (10, 204), (11, 300), (30, 77), (1, 2), (23, 1030):
        a = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        out = np.zeros_like(a)
        tuned[-(-len(a) // 32), 32](a, out)
        np.testing.assert_array_equal(out, np.cumsum(a, axis=1))
    facts = tuned.dispatcher.latest.variant.facts
    assert not any(bound.low == bound.high for bound in facts.words)
    assert [each.applied for each in latest_remarks(tuned)] == [True]


def leaves_early(a, out):
    i = grid(1)
    for j in range(a.shape[1]):  # the loop can be left early
        if a[i, j] > 2:
            break
        out[i, j] = a[i, j]


def reads_two_back(a, out):
    i = grid(1)
    for j in range(2, a.shape[1]):
        out[i, j] = out[i, j - 2] + a[i, j]  # an iteration may touch what another one writes


def follows_links(a, out):
    i = grid(1)
    at = 0
    for j in range(a.shape[1]):
        at = (at + int(a[i, at] > 0) + 1) % a.shape[1]  # an access depends on the iteration before
        out[i, j] = at


def sums_each_part(a, out):
    i = grid(1)
    total = float32(0)
    for part in range(10):
        before = total
        for j in range(20):  # the inner loop uses a running value of the outer one
            total += a[i, 20 * part + j]
            out[i, 20 * part + j] = total - before


def prints(a, out):
    for i in range(grid(1), 32, gridsize(1)):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j]
            if a[i, j] > 100:
                print("large")  # only plain loads and stores can be shared out


def changes_view(a, out):
    i = grid(1)
    row = a[i]
    for j in range(a.shape[1]):  # the loop carries a view of an array
        if a[i, j] > 3:
            row = a[0]
    out[i, 0] = row[0]


@pytest.mark.parametrize(
    "function",
    [leaves_early, reads_two_back, follows_links, sums_each_part, prints, changes_view],
)
def test_a_near_miss_is_explained_at_its_line(prefer, function):
    prefer("streaming")
    a = np.random.default_rng(0).normal(size=(32, 200)).astype(np.float32)
    [remark] = remarks(function, 32, a, np.zeros_like(a))
    assert not remark.applied
    assert remark.span.source_line().strip().endswith(f"# {remark.text}")


def test_a_running_value_may_start_from_the_index_of_a_striding_thread(prefer):
    def kernel(a, out):
        for i in range(grid(1), a.shape[0], gridsize(1)):
            total = float32(grid(1))
            for j in range(a.shape[1]):
                total += a[i, j]
                out[i, j] = total

    prefer("streaming")
    a = np.ones((70, 200), np.float32)
    assert not is_shared(kernel, 32, a, np.zeros_like(a))


def overwrites_what_it_still_needs(a, keys, out):
    i = grid(1)
    total = float32(0)
    for j in range(a.shape[1]):
        x = a[i, j]
        total += x
        a[i, j] = total
        out[i, j] = x * total


def learns_its_length_from_a_store(a, keys, out):
    i = grid(1)
    keys[i], total = 5, float32(0)
    for part in range(keys[i]):
        for j in range(20):
            total += a[i, (20 * part + j) & 255]
    out[i, 0] = total


def narrows_an_index_in_one_arm(a, keys, out):
    i = grid(1)
    total, k = float32(0), int64(keys[i])
    for j in range(a.shape[1]):
        total += a[i, j]
    if k > 100:
        out[i, k + 50] = total
    else:
        out[i, uint8(k + 50)] = -total


def narrows_an_index_under_a_test(a, keys, out):
    i = grid(1)
    k = int64(keys[i])
    for j in range(a.shape[1]):
        if k < 100:
            out[i, uint8(k + 50)] += 1
        out[i, k + 50] += a[i, j]


@ptxjit.jit(device=True)
def mixed(x):
    x = x * 77 ^ x >> 7
    x = x * 79 ^ x >> 5
    x = x * 81 ^ x >> 9
    x = x * 83 ^ x >> 3
    return x * 85 ^ x >> 11


def loops_as_a_long_hash_says(a, keys, out):
    i = grid(1)
    count = mixed(mixed(mixed(mixed(mixed(mixed(i))))))
    for j in range(192 + (count & 63)):
        out[i, j] = a[i, j]


@pytest.mark.parametrize(
    "function",
    [
        overwrites_what_it_still_needs,
        learns_its_length_from_a_store,
        narrows_an_index_in_one_arm,
        narrows_an_index_under_a_test,
        loops_as_a_long_hash_says,
    ],
)
def test_awkward_rows_keep_their_bits(prefer, function):
    prefer("streaming")
    a = np.random.default_rng(0).normal(size=(32, 320)).astype(np.float32)
    assert is_shared(function, 32, a, np.arange(0, 256, 8, np.uint8), np.zeros_like(a))


def test_an_element_held_past_the_end_of_a_loop_is_no_index(prefer):
    def kernel(keys, table, out):
        i = grid(1)
        largest = 0
        for j in range(keys.shape[1]):
            largest = max(largest, keys[i, j])
        for j in range(100):
            largest += keys[i, j]
        total = float32(largest)
        for j in range(100):
            total += table[keys[i, j]]
        out[i] = total

    prefer("resident")
    keys = np.ones((32, 256), np.int64)
    keys[:, 100:] = 2**28
    assert is_shared(kernel, 32, keys, np.full(2, 64, np.float32), np.zeros(32, np.float32))


def test_many_reductions_of_columns_fit_in_shared_memory(monkeypatch):
    names = [f"n{at}" for at in range(16)]
    lines = ["def counts(a, out):", "    i = grid(1)", f"    {' = '.join(names)} = 0"]
    lines += ["    for j in range(a.shape[0]):"]
    lines += [f"        {name} += a[j, i] == {at}" for at, name in enumerate(names)]
    lines += [f"    out[{at}, i] = {name}" for at, name in enumerate(names)]
    exec("\n".join(lines), made := {"grid": grid})
    monkeypatch.setattr(Model, "time", lambda model, plan: 1 / plan.members + 1 / plan.rows)
    kernel = ptxjit.jit(made["counts"], boundscheck=False, cache=False)
    kernel[2, 32](np.ones((40, 64), np.int32), out := np.zeros((16, 64), np.int64))
    assert out.sum(axis=1).tolist() == [0, 40 * 64] + [0] * 14
    assert [each.applied for each in latest_remarks(kernel)] == [True]
    assert shared_layout(kernel.dispatcher.latest.variant.compiled.function)[1] <= 48 * 1024


def test_a_loop_that_a_launch_skips_takes_no_time(prefer):
    def kernel(a, n, out):
        i = grid(1)
        total = float32(0)
        if n <= a.shape[1]:
            for j in range(n):
                total += a[i, j]
        out[i] = total

    prefer("streaming")
    tuned = ptxjit.jit(kernel, boundscheck=False, cache=False)
    a, out = np.ones((32, 400), np.float32), np.zeros(32, np.float32)
    for n in 301, 303, 305, 2**30 - 1:
        tuned[1, 32](a, n, out)
        assert (out == (n if n <= 400 else 0)).all()
        assert [each.applied for each in latest_remarks(tuned)] == [True]


def test_inline_ptx_stays_in_its_own_thread(prefer):
    @ptxjit.inline_ptx("mov.u32 %0, %%laneid;", ptxjit.uint32, effects="none")
    def lane():
        return grid(1) % 32

    def kernel(a, out):
        i = grid(1)
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] + lane()

    prefer("streaming")
    tuned = ptxjit.jit(kernel, boundscheck=False, cache=False)
    a, out = np.zeros((2, 32, 300), np.float32)
    tuned[1, 32](a, out)
    assert (out.T == np.arange(32)).all()
    assert ".maxntid 32" in tuned.inspect_ptx(cc=(9, 0))


def test_rows_that_are_zipped_end_with_the_shorter(prefer):
    def kernel(a, b, out):
        total = 0.0
        for x, y in zip(a[grid(1)], b[grid(1), ::-1]):  # noqa: B905
            total += x * y
        out[grid(1)] = total

    prefer("streaming")
    a, b = np.random.default_rng(0).random((2, 32, 300), np.float32)
    assert is_shared(kernel, 32, a, b[:, :290].copy(), np.zeros(32, np.float32))


def test_a_row_may_be_chosen_by_the_block_and_the_thread_apart(prefer):
    def kernel(a, out):
        if ptxjit.threadIdx.x < a.shape[1]:
            total = 0.0
            for x in a[ptxjit.blockIdx.x, ptxjit.threadIdx.x]:
                total += x
            out[ptxjit.threadIdx.x, ptxjit.blockIdx.x] = total

    prefer("streaming")
    a = np.random.default_rng(0).random((3, 20, 300), np.float32)
    assert is_shared(kernel, 96, a, np.zeros((20, 3), np.float32))


def normalise_each_element(a, out):
    i, j = divmod(grid(1), a.shape[1])
    if i < a.shape[0]:
        out[i, j] = a[i, j] / sum(a[i])


def test_a_row_that_each_of_its_elements_sums_is_summed_once(prefer):
    prefer("resident")
    a = np.random.default_rng(0).random((20, 96), np.float32)
    *_, last = remarks(normalise_each_element, a.size, a, np.zeros_like(a))
    assert last.applied and "once for each row" in last.text


def test_a_row_whose_last_elements_have_no_threads_keeps_them(prefer):
    prefer("resident")
    a = np.random.default_rng(0).random((20, 96), np.float32)
    found = remarks(normalise_each_element, a.size - 40, a, np.zeros_like(a))
    assert not any(each.applied for each in found)
