"""`autotune`. Which candidate wins is never asserted, since that is a matter of timing."""

import pickle
import sys

import numpy as np
import pytest

import ptxjit


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PTXJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PTXJIT_CACHE", raising=False)


def add_one(counts, step, amount=1):
    staged = ptxjit.shared.array(step, np.int64)
    i = ptxjit.grid(1)
    if i < len(counts):
        staged[i % step] = amount
        counts[i] += staged[i % step]


def tuned(**keywords):
    return ptxjit.autotune(**{"block": [32, 64], "step": [1], **keywords})(ptxjit.jit(add_one))


@pytest.mark.parametrize("place", [np.array, ptxjit.to_device])
def test_trials_leave_no_trace(place):
    kernel, counts = tuned(step=[1, 2]), place(np.arange(100))
    kernel[lambda config: -(-50 // config.block)](counts[::2], amount=5)
    assert np.asarray(counts).tolist() == [i + 5 * (i % 2 == 0) for i in range(100)]
    assert len(kernel.timings) == 4
    assert kernel.config is min(kernel.timings, key=lambda pair: pair[1])[0]


def test_candidates_that_cannot_launch_are_skipped():
    kernel, counts = tuned(block=[2048, 32], step=[10**6, 1]), np.zeros(40)
    kernel.forall(40)(counts)
    assert (counts == 1).all() and vars(kernel.config) == {"block": 32, "step": 1}
    assert sum(isinstance(time, ptxjit.PtxjitError) for _, time in kernel.timings) == 3
    with pytest.raises(ptxjit.LaunchError, match=r"(?s)no candidate.*block=2048"):
        tuned(block=[2048]).forall(40)(counts)


def tunes(kernel, count, amount=1, dtype=float):
    kernel.timings = []
    kernel.forall(count)(np.zeros(count, dtype), amount)
    return bool(kernel.timings)


def test_sizes_in_one_bucket_share_a_winner():
    kernel = tuned(bucket=True)
    assert [tunes(kernel, count) for count in (33, 64, 40, 65, 32)] == [1, 0, 0, 1, 1]
    assert not tunes(tuned(bucket=True), 50)  # From the disk.
    assert not tunes(pickle.loads(pickle.dumps(kernel)), 100)
    by_amount = tuned(key="amount", bucket=lambda size: size > 100)
    assert [tunes(by_amount, 9, amount) for amount in (1, 100, 101, 5000)] == [1, 0, 1, 0]


def test_a_parameter_called_bucket_can_be_tuned():
    @ptxjit.autotune([1], bucket=[7])
    def kernel(out, bucket):
        out[0] = bucket

    kernel[1](out := np.zeros(1))
    assert out[0] == 7


def test_the_winner_is_remembered_for_its_key():
    first, again = tuned(), tuned()
    assert [tunes(first, 9), tunes(first, 9, 2), tunes(again, 9)] == [True, False, False]
    assert first.config == again.config
    assert [tunes(first, 10), tunes(tuned(block=[32, 96]), 9)] == [True, True]
    by_amount = tuned(key="amount")
    calls = [(9, 1), (10, 1), (9, 2), (9, 2, int)]
    assert [tunes(by_amount, *call) for call in calls] == [True, False, True, True]


def test_a_failure_restores_the_arrays():
    @ptxjit.autotune([1])
    def kernel(a):
        a[0] = 1
        raise ValueError("no")

    array = ptxjit.to_device(np.zeros(1))
    with pytest.raises(ValueError, match="no"):
        kernel[1](array)
    assert array[0] == 0


def test_progress_shows_on_a_terminal_alone(capsys, monkeypatch):
    tuned()[1](np.zeros(3))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tuned()[1](np.zeros(4))
    assert "tuning add_one, 2 of 2" in capsys.readouterr().err


def test_candidates_can_be_derived_and_filtered():
    kernel = tuned(block=lambda c: (c.step, c.step), step=[4, 8, 16], where=lambda c: c.step > 4)
    assert [config.block for config in kernel.configs] == [(8, 8), (16, 16)]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: tuned(block=32), "a list of candidates"),
        (lambda: tuned(bucket=64), "True or a function"),
        (lambda: tuned(tile=[1]), "no parameter `tile`"),
        (lambda: tuned(key=["step"]), "no parameter `step`"),
        (lambda: tuned(where=lambda config: False), "leaves no candidate"),
        (lambda: tuned()(np.zeros(1)), r"add_one\[grid\]"),
        (lambda: tuned()[1, 32], "takes no block"),
        (lambda: ptxjit.autotune(add_one), "needs candidates"),
        (lambda: tuned()[1](), "called wrongly"),
        (lambda: tuned()[1](1.5), "len"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ptxjit.PtxjitError, match=words):
        call()
