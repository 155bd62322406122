"""Models on which an estimator can give a wrong number and not know it."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import special

import empirical
import heattheory as ht
from empirical._methods.heat import jobs
from empirical._methods.heat.endpoints import Branch
from empirical._methods.heat.policy import GuidedPolicy
from empirical._methods.heat.results import heat_row
from empirical._methods.heat.sampling import HeatEstimates
from empirical._methods.heat.stopping import Ending
from empirical._methods.heat.tally import Quantity, Tally
from empirical._methods.heat.tuning import TUNING


def two_classes(margin):
    return lambda x: torch.stack([margin(x), 0 * x[:, 0]], dim=1)


def at_origins(count, dim):
    return np.zeros((count, dim), np.float32), [0] * count


def pooled_z(table, exact):
    return (table["psi"] - exact).sum() / np.sqrt((table["psi_se"] ** 2).sum())


@pytest.mark.parametrize("steepness", [1e-3, 100.0])
def test_a_shallow_rival_does_not_hide_a_steep_one(steepness):
    """False alarm 6e-5. The same data reject a value that is 20% too low."""

    def model(x):
        return torch.stack([0 * x[:, 0], x[:, 0] - 2.5, steepness * (x[:, 1] - 2.5)], dim=1)

    table = empirical.measure(model, *at_origins(32, 64), radius=8.0).table
    exact = 1 - (1 - 2 * special.ndtr(-2.5)) ** 2
    assert (table["status"] == "ok").all()
    assert abs(pooled_z(table, exact)) < 4 < pooled_z(table, 0.8 * exact)


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (30, 0.01), (1e-9, 1), (1e6, 1e-2)])
def test_a_small_obstacle_is_found_wherever_the_data_lie(shift, scale, labels_only):
    disc = ht.Ball(dim=2, distance=0.3 * scale, radius=2 * scale)
    model = two_classes(lambda x: disc.signed_distance(x - shift))
    decide = (lambda x: model(x).argmax(dim=1)) if labels_only else model
    table = empirical.measure(decide, np.full((3, 2), float(shift)), [0] * 3, rtol=0.3).table
    assert (table["status"] == "ok").all()
    assert (np.abs(np.log(disc.relative_volume(table["radius"].to_numpy()) / 0.01)) < 1.1).all()


def test_a_volume_that_no_ball_has_is_reported():
    slab = empirical.as_classifier(ht.Slab(dim=64, distance=1.0, width=0.02))
    table = empirical.measure(slab, *at_origins(2, 64), volume=0.02, rtol=0.2).table
    assert (table["status"] == "no_boundary").all()
    assert table["reason"].str.contains("no radius").all()
    assert table["tau"].isna().all()


def test_a_radius_near_the_spacing_of_the_floats_is_refused_until_float64():
    """False alarm 6e-5."""
    edge = float(np.float32(1e4 + 0.002))
    model, points = two_classes(lambda x: edge - x[:, 0]), np.full((1, 64), 1e4)
    single = empirical.measure(model, points.astype(np.float32), [0]).table.iloc[0]
    assert single["status"] == "failed"
    assert "float64" in single["reason"]
    double = empirical.measure(model, points, [0]).table.iloc[0]
    exact = ht.HalfSpace(dim=64, distance=edge - 1e4).saturation(double["radius"])
    assert abs(double["tau"] - exact) < 4 * double["tau_se"]
    hitting = empirical.hitting_probability(model, points.astype(np.float32), [0], time=1e-6)
    assert hitting.table["status"][0] == "failed"


@pytest.mark.parametrize("distance", [19.0, 5.2])
def test_hitting_probability_stops_at_atol_with_a_bound(distance):
    model = two_classes(lambda x: distance - x[:, 0])
    table = empirical.hitting_probability(model, *at_origins(3, 64), time=1).table
    # At ψ = 2e-7 the first wave can hold enough hits for a full estimate, which is then kept.
    estimated, exact = table["status"] == "ok", 2 * special.ndtr(-distance)
    assert (abs(table["psi"] - exact) < 4 * table["psi_se"])[estimated].all()
    assert set(table["status"][~estimated]) == {"no_boundary"}
    assert table["psi_upper"][~estimated].between(exact, 1e-5).all()
    assert (table["evaluations"] < 100_000).all()


@pytest.mark.parametrize(
    ("margin", "walls"),
    [
        (lambda x: 1.8 - x[:, 0] + 3 * torch.sign(1.8 - x[:, 0]), 1),
        (lambda x: torch.where(x[:, 1] > 1.8, -1.0, 1.8 - x[:, 0]), 2),
    ],
)
def test_a_margin_that_jumps_is_measured_on_a_stated_walk(margin, walls):
    """False alarm 6e-5. A search that trusted these margins would miss many of the hits."""
    options = {"time": 1, "rtol": 0.15}
    table = empirical.hitting_probability(two_classes(margin), *at_origins(8, 8), **options).table
    assert (table["steps"] == 128).all()
    assert table["reason"].str.contains("jump").all()
    one_wall = ht.walk_hitting_probability(distance=1.8, time=1, steps=128)
    assert abs(pooled_z(table, 1 - (1 - one_wall) ** walls)) < 4


@pytest.mark.parametrize(
    ("given", "status"), [({}, "ok"), ({"rtol": 0.002, "max_evaluations": 60_000}, "budget_spent")]
)
def test_a_guess_that_the_audit_contradicts_twice_is_reported(monkeypatch, given, status):
    guess = GuidedPolicy._guess

    def overconfident(policy, *state):
        found = guess(policy, *state)
        found.chance = np.where(found.chance < 1, 1e-6 * found.chance, 1)
        return found

    def measure():
        model = two_classes(lambda x: 2 - x[:, 0])
        return empirical.measure(model, *at_origins(2, 64), radius=8.0, **given)

    assert (measure().table["status"] == status).all()
    monkeypatch.setattr(GuidedPolicy, "_guess", overconfident)
    result = measure()
    assert (result.table["status"] == "unreliable").all()
    assert "No point has a τ" in result.summary()
    monkeypatch.setitem(vars(TUNING), "price_margin", 0.01)  # A budget then ends inside a wave.
    assert (measure().table["status"] == "unreliable").all()


def test_a_budget_spent_on_few_hits_says_that_the_errors_cannot_be_trusted():
    model = two_classes(lambda x: 2.3 - x[:, 0].detach())
    found = empirical.measure(model, *at_origins(3, 400), radius=20.0, max_evaluations=3500)
    assert (found.table["status"] == "budget_spent").all()
    assert found.table["reason"].str.contains("cannot be trusted").all()
    assert "Any verdict on τ may therefore be wrong" in found.summary()


@pytest.mark.parametrize(("heaviest", "is_trusted"), [(1, True), (100, False)])
def test_a_budget_that_ends_on_a_heavy_weight_says_so(heaviest, is_trusted):
    tally, values = Tally(1), np.zeros((1000, len(Quantity)))
    values[:200, Quantity.PSI] = [heaviest] + [1] * 199
    tally.add(np.zeros(1000, int), values, np.array([[0, 1, 1.0]]))
    found = HeatEstimates(tally, np.zeros(1, int), np.array([Ending.OPEN]), np.ones(1))
    assert ("heavy weights dominate" not in heat_row(found, 0, False)["reason"]) == is_trusted


def test_a_search_for_the_radius_that_is_cut_short_gives_none():
    model = two_classes(lambda x: 2.3 - x[:, 0])
    for budget in (100, 300, 600):
        table = empirical.measure(model, *at_origins(3, 40), max_evaluations=budget).table
        assert table["radius"].isna().all()


def test_the_samples_of_a_stopped_point_do_not_multiply():
    """Its samples read as a margin of 1, which is below all of these levels."""
    sizes, draw = [], Branch.draw

    def stopped(branch, errors, *rest):
        errors.cohort.budget_spent[:] = True
        levels = np.tile([5.0, 4.0, 3.0], (len(errors.cohort), 1))
        drawn = draw(replace(branch, levels=levels, step_sizes=levels / 9), errors, *rest)
        sizes.append((len(rest[0]), len(drawn)))
        return drawn

    with mock.patch.object(Branch, "draw", stopped):
        table = empirical.measure(
            two_classes(lambda x: 2 - x[:, 0]), *at_origins(1, 4), radius=3.0
        ).table
    assert table["status"][0] == "budget_spent"
    assert {before - after for before, after in sizes} == {0}


def test_a_large_feature_that_the_model_ignores_is_no_obstacle():
    point = np.array([[0, 0, 0, 1e5]], np.float32)
    table = empirical.measure(two_classes(lambda x: 1 - x[:, 0]), point, [0], rtol=0.3).table
    assert table["status"][0] == "ok"


def test_confined_paths_near_the_spacing_of_the_floats_are_refused():
    point, model = np.array([[0.75, 0, 0]], np.float32), two_classes(lambda x: 0.7500001 - x[:, 0])
    found = empirical.confined_hitting_probability(model, ht.FlatPatch(), point, [0], time=2.0**-48)
    assert "precision" in found.table.set_index("space").loc["tangent", "reason"]


def test_the_plain_method_reports_a_volume_that_no_ball_has():
    ball = empirical.as_classifier(ht.Ball(dim=3, distance=1, radius=1))
    table = empirical.measure(ball, *at_origins(2, 3), volume=0.3, method="plain", steps=4).table
    assert (table["status"] == "no_boundary").all()


def test_intervals_cover_a_psi_near_one():
    """At 95% coverage, 8 or more misses in 40 have a chance below 0.1%."""
    model, exact = two_classes(lambda x: 1 - x[:, 0]), 2 * special.ndtr(-1 / 250)
    table = empirical.hitting_probability(model, *at_origins(40, 2), time=250.0**2).table
    assert ((table["psi_low"] > exact) | (table["psi_high"] < exact)).sum() < 8
    assert (table["psi_se"] > 0).all()


def test_an_island_inside_the_ball_is_counted_in_the_plane():
    """At 95% coverage, 13 or more misses in 96 have a chance of 0.1%."""
    island = torch.tensor([-0.3, 0])
    model = two_classes(lambda x: torch.minimum(1 - x[:, 0], (x - island).norm(dim=1) - 0.07))
    table = empirical.measure(model, *at_origins(96, 2), radius=1.1, rtol=0.2).table
    exact = ht.HalfSpace(dim=2, distance=1).relative_volume(1.1) + (0.07 / 1.1) ** 2
    assert ((table["mu"] - exact).abs() > 1.96 * table["mu_se"]).sum() < 13


@pytest.mark.parametrize("volume", [0.4, 0.49])
def test_a_volume_that_no_radius_has_is_not_ok(volume):
    """A quadrant never fills a quarter of the ball, and a plane fills up to a half."""
    quadrant = two_classes(lambda x: 1 - x[:, :2].amin(dim=1))
    plane = two_classes(lambda x: 1 - x[:, 0])
    for model, status in ((quadrant, "no_boundary"), (plane, "ok")):
        table = empirical.measure(model, *at_origins(3, 20), volume=volume).table
        assert (table["status"] == status).all()


def test_a_point_whose_wrong_class_is_no_target_has_not_hit():
    def scores(x):
        return torch.stack([0 * x[:, 0], 0 * x[:, 0] + 1, x[:, 0] - 1], dim=1)

    tables = [
        empirical.hitting_probability(scores, *at_origins(1, 4), time=1, target=target).table
        for target in (1, 2)
    ]
    assert [table["status"][0] for table in tables] == ["misclassified"] * 2
    assert [table["psi"][0] for table in tables] == pytest.approx([1, np.nan], nan_ok=True)
    points, labels = np.float32([[0, 0], [0, 1]]), [1, 0]
    for table in (
        empirical.boundary_distance(scores, points, labels, target=2).table,
        empirical.measure(scores, points, labels, target=2, distances=True, rtol=0.5).table,
    ):
        assert table["distance"].tolist() == pytest.approx([2, np.nan], rel=1e-3, nan_ok=True)


def test_a_search_that_starts_beyond_the_peak_of_mu_looks_inward(monkeypatch):
    """μ is 1/r³ once the ball holds the island: too low at 6, and within reach at 3."""

    def beyond(_cohort, _owners, _volume, floor, _keys):
        return jobs.Radii(np.maximum(floor, 6.0), np.full(1, 3.0))

    monkeypatch.setattr(jobs, "find_radii", beyond)
    island = empirical.as_classifier(ht.Ball(dim=3, radius=1, distance=1))
    row = empirical.measure(island, np.zeros((1, 3)), volume=0.04, rtol=0.3).table.iloc[0]
    assert (row["status"], row["radius"]) == ("ok", 3)


def test_an_inward_try_that_is_too_low_as_well_ends_the_corrections(monkeypatch):
    """μ peaks at 0.04 near r = 2.6, so no radius has the volume."""
    tried, rows_at = [], jobs.SaturationJob._rows_at

    def noted(job, cohort, owners, radius, keys):
        tried.extend(radius[owners])
        return rows_at(job, cohort, owners, radius, keys)

    def once(_cohort, _owners, _volume, floor, _keys):
        return jobs.Radii(np.where(floor > 0, np.nan, 2.6), np.full(1, 3.0))

    monkeypatch.setattr(jobs, "find_radii", once)
    monkeypatch.setattr(jobs.SaturationJob, "_rows_at", noted)
    island = empirical.as_classifier(ht.Ball(dim=3, radius=1, distance=1))
    empirical.measure(island, np.zeros((1, 3)), volume=0.3, rtol=0.3)
    assert (len(tried), tried[-1]) == (3, 1.3)


def test_the_nearest_of_many_rivals_behind_inactive_relus_is_found():
    """False alarm 2e-3. The control judges each rival by its spread near the point."""
    gaps = torch.tensor([3.5] * 11 + [2.5])
    exact = 1 - np.prod(1 - 2 * special.ndtr(-2 - gaps.double().numpy()))

    def measured():
        table = empirical.hitting_probability(
            lambda x: torch.nn.functional.pad(torch.relu(x[:, :12] - 2) - gaps, (1, 0)),
            *at_origins(32, 20), time=1, max_evaluations=300_000, output="logits",
        ).table  # fmt: skip
        return table[table["status"] == "ok"]

    def largest_z(table):
        return np.abs(np.log(table["psi"] / exact) * table["psi"] / table["psi_se"]).max()

    table = measured()
    assert len(table) > 16
    assert abs(pooled_z(table, exact)) < 4
    assert largest_z(table) < 4
    with mock.patch("empirical._methods.heat.levels._scales_past_plateaus", return_value=0):
        assert largest_z(measured()) > 4


@pytest.mark.parametrize("raises", [False, True])
def test_the_probes_of_a_flat_rival_may_leave_the_model_s_domain(raises):
    """False alarm 6e-5. The same data reject a value that is 20% too low."""

    def model(x):
        is_outside = (x.abs() > 9).any(dim=1, keepdim=True)
        if raises and is_outside.any():
            raise ValueError("out of range")
        scores = torch.stack([0 * x[:, 0], x[:, 0] - 3, 0 * x[:, 0] - 5], dim=1) / 1000
        return scores.masked_fill(is_outside, torch.nan)

    table = empirical.hitting_probability(
        model, *at_origins(8, 10), time=1, max_evaluations=100_000, output="logits"
    ).table
    exact = 2 * special.ndtr(-3)
    assert (table["status"] == "ok").all()
    assert abs(pooled_z(table, exact)) < 4 < pooled_z(table, 0.8 * exact)
