"""The kernel is unbiased whatever the policy: here, under policies that are deliberately bad."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import empirical
import heattheory as ht
from empirical._engine.bridges import halved
from empirical._engine.cohort import Cohort
from empirical._engine.keys import children, point_keys
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._methods.heat import kernel
from empirical._methods.heat.endpoints import Branch, Mixture, Proposal
from empirical._methods.heat.error_sets import ErrorSets

DIM, STEPS, FAMILIES = 6, 12, 20_000


@dataclass
class Memory(kernel.Advice):
    duration: np.ndarray
    ends: np.ndarray


@dataclass
class BadPolicy:
    """``rule`` gives a priority from an interval's two margins and its duration."""

    errors: ErrorSets
    proposal: Proposal
    steps: np.ndarray
    restarts: np.ndarray
    rule: object

    def _advice(self, ends, duration):
        fraction = 0.2 + 0.6 * (1000 * ends[:, 1] % 1)
        return Memory(self.rule(*ends.T, duration), fraction, 0 * duration, duration, ends)

    def advise_paths(self, ends, weight):
        start = np.full(len(ends), self.errors.at_origins.min())
        return self._advice(np.column_stack([start, ends.least]), np.ones(len(ends)))

    def advise_halves(self, whole, fraction, margins):
        duration = np.concatenate([fraction, 1 - fraction]) * np.tile(whole.duration, 2)
        return self._advice(halved(whole.ends, margins.min(axis=1)), duration)

    def bridge_counts(self, ends, weight):
        return 1 + (ends.least > 1)

    def audits(self, ends):
        return ends.offsets[:, 2].numpy() > 0

    def restart_pairs(self, owner, weight, remaining):
        return 1 + (remaining < 0.3)

    def ball_chance(self, ends, length):
        return np.where(np.abs(ends.least) < 0.3, 0.3, 0.8)


RULES = {
    "backwards": lambda left, right, duration: np.clip(0.2 + 0.3 * (left + right), 0.2, 2),
    "erratic": lambda left, right, duration: 0.15 + 1e4 * (left + right) % 1,
    "blind": lambda left, right, duration: 0.7 * duration**0.4,
}


def erratic_near_crossings(left, right, duration):
    """A priority whose cost is finite in continuous time."""
    guess = np.exp(-np.maximum(left, 0) * np.maximum(right, 0) / duration)
    return guess * (0.3 + 1e4 * (left + right) % 1) + 0.01 * duration**2


def bad_proposal(errors):
    """The shifts point the wrong way, and the levels of both branches are badly placed."""
    shifts = torch.zeros(1, 2, DIM)
    shifts[0, 0, 0], shifts[0, 1, :2] = -1.0, 1.0
    law = Mixture(shifts, np.array([[0.6, 0.4]]), np.array([0.5]))
    levels, step_sizes = np.array([[0.7, -0.2]]), np.array([[0.99, 0.05]])
    plain = Branch(Mixture.normal(errors), levels, step_sizes, np.array([0.3]))
    tilted = Branch(law, levels + 0.3, np.array([[0.9, 0.6]]), np.array([0.7]))
    return Proposal(plain, tilted, np.array([0.5]))


def z_scores(shape, rule, steps, restarts=True):
    """Of ψ, μ and γ."""
    origin = np.zeros((1, DIM), np.float32)
    model = adapt(empirical.as_classifier(shape), origin, ModelOptions(device="cpu")).classifier
    keys = point_keys(0, [0])
    cohort = Cohort(model, torch.from_numpy(origin), np.array([0]), keys, 10**9, 2**14)
    errors = ErrorSets.unscaled(cohort, np.ones(1))
    policy = BadPolicy(errors, bad_proposal(errors), np.array([steps]), np.array([restarts]), rule)
    with torch.no_grad():
        outcomes, _ = kernel.sample_paths(policy, *children(keys, FAMILIES))
    psi = shape.hitting_probability(1.0)
    if steps:
        psi = ht.walk_hitting_probability(distance=shape.distance, time=1, steps=steps)
    exact = {"psi": psi, "gamma": shape.gaussian_measure(1.0)}
    exact |= {"mu": shape.relative_volume(DIM**0.5)} if restarts else {}
    values = {name: getattr(outcomes, name) for name in exact}
    return {k: (v.mean() - exact[k]) / v.std() * FAMILIES**0.5 for k, v in values.items()}


PLANE = ht.HalfSpace(dim=DIM, distance=1.0)


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize("rule", RULES)
def test_walks_under_bad_policies(rule, restarts):
    """False alarm 6e-5 for each value."""
    assert max(map(abs, z_scores(PLANE, RULES[rule], STEPS, restarts).values())) < 4


@pytest.mark.parametrize(
    "shape",
    [PLANE, ht.Slab(dim=DIM, distance=0.8, width=0.4), ht.Ball(dim=DIM, distance=0.3, radius=3)],
)
def test_continuous_time_under_a_bad_policy(shape):
    """False alarm 6e-5 for each value. Rays leave the slab and the ball again further out."""
    assert max(map(abs, z_scores(shape, erratic_near_crossings, 0).values())) < 4


def test_a_search_without_its_weights_is_rejected(monkeypatch):
    run = kernel._Search.run

    def unweighted(search):
        hits, _ = run(search)
        return hits, 1.0 * (np.diff(hits.path, prepend=-1) != 0)

    monkeypatch.setattr(kernel._Search, "run", unweighted)
    assert z_scores(PLANE, RULES["erratic"], STEPS)["psi"] < -4


def test_levels_without_their_weights_are_rejected(monkeypatch):
    monkeypatch.setattr(Branch, "depth", lambda _, owner, scores: np.ones(len(owner), int))
    assert abs(z_scores(PLANE, RULES["erratic"], STEPS)["gamma"]) > 4


def test_a_chain_that_does_not_keep_the_shifted_law_is_rejected(monkeypatch):
    """Each move picks its shift by the mixture's shares, whatever the state is."""
    shifted = Mixture.shifted

    def forgetful(law, offsets, owner, chances, keys, factor):
        return shifted(law, offsets, owner, law.shares[owner], keys, factor)

    monkeypatch.setattr(Mixture, "shifted", forgetful)
    assert abs(z_scores(PLANE, RULES["erratic"], STEPS)["gamma"]) > 4
