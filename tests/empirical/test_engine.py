"""Random numbers, memory and batches: none of them may change a result."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import empirical
from empirical._engine import keys, memory
from empirical._engine.cohort import Cohort
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._work.worker import cohort_of


def test_mixing_gives_the_published_splitmix64_sequence():
    """The first outputs of the reference implementation from the seed 1234567."""
    found = keys.children(np.array([1234567], np.uint64), 3)[1]
    assert found.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_normals_are_standard_and_independent():
    """Each of the three tests has a false alarm chance of 0.1%."""
    drawn = keys.normals(keys.children(keys.point_keys(0, [0]), 40_000)[1], torch.zeros(7)).numpy()
    assert stats.kstest(drawn.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(1.02 * drawn.ravel(), "norm").pvalue < 0.001
    # Lengths show a dependence within a row, and sums of neighbours one between rows.
    assert stats.kstest((drawn**2).sum(axis=1), stats.chi2(7).cdf).pvalue > 0.001
    assert stats.kstest((drawn[::2] + drawn[1::2]).ravel() / 2**0.5, "norm").pvalue > 0.001


@pytest.fixture
def network():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(48, 32), torch.nn.Tanh(), torch.nn.Linear(32, 6))
    points = torch.randn(4, 48)
    return lambda **options: empirical.measure(model, points, rtol=0.2, **options).table


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table, expected, rtol=1e-5)
    assert list(table["evaluations"]) == list(expected["evaluations"])


@pytest.mark.parametrize("given", [{}, {"volume": 1e-4}])
def test_memory_limit_and_batch_size_leave_a_result_as_it_was(network, monkeypatch, given):
    network = partial(network, **given)
    expected = network(batch_size=256)
    assert_same(network(batch_size=128), expected)
    # The second limit holds one point and under 300 rows, so that every stage is cut into blocks.
    for limit in (memory.LIMITS["cpu"] // 2, 2**17):
        monkeypatch.setitem(memory.LIMITS, "cpu", limit)
        assert_same(network(batch_size=256, device="cpu"), expected)


def limit_rows(monkeypatch, most):
    """Make memory run out, outside the model, in any round with more rows than this."""
    inputs, refused = Cohort.inputs_at, []

    def limited(cohort, owner, *rest):
        if len(owner) > most:
            refused.append(len(owner))
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return inputs(cohort, owner, *rest)

    monkeypatch.setattr(Cohort, "inputs_at", limited)
    return refused


def test_work_in_flight_shrinks_when_memory_runs_out(network, monkeypatch):
    expected, refused = network(), limit_rows(monkeypatch, 700)
    assert_same(network(), expected)
    assert refused


def test_too_little_memory_for_one_point_is_explained(network, monkeypatch):
    limit_rows(monkeypatch, 20)
    with pytest.raises(empirical.InputError, match=r"not enough memory.*downsample"):
        network()


def test_a_point_that_fails_leaves_the_others_as_they_were():
    def model(x):
        margin = torch.where(x[:, 1] > 50.1, torch.nan, 1 - x[:, 0])
        return torch.stack([margin, 0 * margin], dim=1)

    points = np.zeros((3, 8), np.float32)
    expected = empirical.measure(model, points, [0] * 3, rtol=0.2).table
    points[1, 1] = 50
    table = empirical.measure(model, points, [0] * 3, rtol=0.2).table
    assert list(table["status"]) == ["ok", "failed", "ok"]
    assert_same(table.iloc[[0, 2]], expected.iloc[[0, 2]])


def test_a_probe_that_raises_costs_only_itself():
    def model(x):
        if (x.abs() > 9).any():
            raise ValueError("out of range")
        return x[:, 0] - 1

    origins = np.zeros((2, 1), np.float32)
    classifier = adapt(model, origins, ModelOptions(output="logits")).classifier
    own_keys = keys.point_keys(0, [0, 1])
    cohort = cohort_of(classifier, torch.tensor(origins), np.zeros(2, int), own_keys)
    probes = torch.tensor([[4.0], [10], [-3], [3]])
    assert cohort.ask_spreads(np.array([0, 0, 1, 1]), probes, 2)[:, 1].tolist() == [2, 3]
    assert cohort.evaluations.tolist() == [4, 4]
    assert cohort.running.all()
