"""The estimator against closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import empirical
import heattheory as ht
from benchmarks import coverage, families, published
from empirical._engine.keys import point_keys
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._methods.heat import goal, jobs, pilot, sampling, shifts, sweep
from empirical._methods.heat import radius as radius_search
from empirical._methods.heat.radius import Radii, find_radii
from empirical._methods.heat.sampling import favour_shifts
from empirical._methods.heat.tuning import TUNING
from empirical._runs import flat as curvature
from empirical._work.worker import cohort_of


def repeat(shape, count, model=None, **options):
    model = model or empirical.as_classifier(shape, seed=1)
    origins = np.zeros((count, shape.dim), np.float32)
    return empirical.measure(model, origins, np.zeros(count), **options).table


def pooled_z(table, name, exact):
    return (table[name] - exact).sum() / np.sqrt((table[f"{name}_se"] ** 2).sum())


@pytest.mark.parametrize(
    ("family", "dim", "volume"),
    [
        ("plane", 2, 1e-3),
        ("plane", 64, 1e-5),
        ("ball", 784, 0.01),
        ("hollow-opaque", 300, 0.01),
        ("cubed", 64, 0.01),
        ("saturated", 64, 0.1),
        ("uneven", 2, 0.1),
        ("cone", 24, 0.03),
        ("slab", 2, 0.1),
        ("rivals-2", 64, 0.01),
        ("rivals-100", 128, 0.1),
    ],
)
def test_intervals_cover_exact_values(family, dim, volume):
    """At 95% coverage, the 33 binomial tests together fail at most 1% of the time."""
    rows = coverage.run_cell(family, dim, volume, 32, rtol=0.2)
    assert (rows["status"] == "ok").all()
    for name in ("psi_covered", "tau_covered", "mu_within"):
        assert coverage.binomial_p_value(rows[name]) > 0.01 / 33


def test_error_bars_that_are_30_percent_too_small_are_rejected():
    """Each of the two tests has a false alarm chance of 0.1%. Intervals that are 30% too short
    cover 83%, and pass such a test of 400 repeats less than once in 10,000 times."""
    rows = coverage.run_cell("plane", 32, 0.05, 400, rtol=0.2)
    for name in ("psi", "tau"):
        half, miss = np.log(rows[f"{name}_high"] / rows[name]), rows[f"{name}_error"].abs()
        assert coverage.binomial_p_value(miss <= half) > 0.001
        assert coverage.binomial_p_value(miss <= 0.7 * half) < 0.001


def test_a_margin_that_steepens_far_from_the_boundary_costs_what_a_plane_does():
    """A gauge without a knee doubles the cost. Each median is uncertain by about 4%."""
    plane, steep = (coverage.run_cell(family, 64, 0.01, 32) for family in ("plane", "steepening"))
    assert steep["evaluations"].median() < 1.3 * plane["evaluations"].median()
    assert coverage.binomial_p_value(steep["tau_covered"]) > 0.001


@pytest.mark.parametrize("family", ["lognormal", "steepening"])
def test_an_uneven_margin_does_not_guide_the_draws_and_is_reported(family, monkeypatch):
    """About nine lognormal repeats in ten are recognised. The coverage study has the errors."""
    plans = []

    def recording(*given):
        plans.append(pilot.run_pilot(*given))
        return plans[-1]

    monkeypatch.setattr(sampling, "run_pilot", recording)
    model, origins = families.build(family, 64, 0.01).model, np.zeros((16, 64), np.float32)
    run = empirical.measure(model, origins, [0] * 16, radius=8, rtol=0.3)
    is_reported = run.table["reason"].str.contains("slope varies widely").to_numpy()
    assert (
        (is_reported.mean() > 0.5) == ("slope varies" in run.summary()) == (family == "lognormal")
    )
    proposal = plans[0].policy.proposal
    is_guided = (proposal.plain.level_counts > 0) | (proposal.tilted_share > 0)
    assert not (is_guided & is_reported).any()
    assert is_guided.all() == (family == "steepening")


def proposals_for(monkeypatch, family, dim, count):
    """What the pilot plans for the paths at each of these repeats, where μ is 1e-5."""
    make, made = pilot.make_proposal, []

    def recording(found, *rest):
        proposal, ends = make(found, *rest)
        if not found.errors.in_ball:
            made.extend((proposal, owner) for owner in found.owners)
        return proposal, ends

    monkeypatch.setattr(pilot, "make_proposal", recording)
    coverage.run_cell(family, dim, 1e-5, count, rtol=0.5, max_evaluations=8000)
    assert len(made) == count
    return made


@pytest.mark.parametrize(
    ("family", "has_unseen_faces"), [("rivals-100", True), ("rivals-2", False)]
)
def test_plain_draws_keep_their_share_where_faces_go_unseen(monkeypatch, family, has_unseen_faces):
    """Of 128 gradients, about 25 stand alone among 100 faces, and 3 are needed. A false alarm has
    a chance below 1e-5."""
    for proposal, owner in proposals_for(monkeypatch, family, 200, 4):
        proposal.tilted_share[owner], ones = 0.5, np.ones(len(proposal.tilted_share))
        favour_shifts(proposal, tilted=ones, whole=ones, growth=2 * ones)
        assert (proposal.tilted_share[owner] == 0.5) == has_unseen_faces
        assert not (has_unseen_faces and proposal.tilted.level_counts[owner])


@pytest.mark.parametrize("few_gradients", [TUNING.few_gradients, 0])
def test_each_face_gets_a_shift_where_hits_are_rare(monkeypatch, few_gradients):
    """The 128 first samples miss under 0.5% of the faces, and the 32 lowest about 10%. At 0 only
    those 32 are used, which is the control. Each case has a false alarm chance below 1%."""
    monkeypatch.setattr(shifts, "TUNING", replace(TUNING, few_gradients=few_gradients))
    laws = [
        (each.tilted.law, owner) for each, owner in proposals_for(monkeypatch, "rivals-10", 200, 16)
    ]
    assert (np.mean([law.counts[owner] for law, owner in laws]) > 9.75) == (few_gradients > 0)


@pytest.mark.parametrize("face_samples", [TUNING.face_samples, 1])
def test_the_pilot_looks_again_where_faces_go_unseen(monkeypatch, face_samples):
    """Over 37 of the 40 faces get a shift at 94% of the repeats, and at under 10% with the first
    samples alone, which is the control. Each case has a false alarm chance below 1%."""
    monkeypatch.setattr(shifts, "TUNING", replace(TUNING, face_samples=face_samples))
    made = proposals_for(monkeypatch, "rivals-40", 200, 7)
    faces = np.median([each.tilted.law.counts[owner] for each, owner in made])
    assert (faces > 37) == (face_samples > 1)


@pytest.mark.parametrize("same_face", [TUNING.same_face, (0.1, 0.1)])
def test_flat_faces_that_lean_the_same_way_are_told_apart(monkeypatch, same_face):
    """As for orthogonal faces. With a fixed limit on the cosine they count as one face and most
    get no shift, which is the control. Each case has a false alarm chance below 1%."""
    monkeypatch.setattr(shifts, "TUNING", replace(TUNING, same_face=same_face))
    made = proposals_for(monkeypatch, "leaning-40", 200, 7)
    faces = np.median([each.tilted.law.counts[owner] for each, owner in made])
    assert (faces > 37) == (same_face == TUNING.same_face)


def turning_margin(first, second, rest):
    """Depends on the direction of the input, and on another one as the input grows.

    ``rest`` is the mean square of the other coordinates, which is close to the time.
    """
    size = 0.02 + rest
    return 3.2 - (first * size.log().cos() + second * size.log().sin()) / size.sqrt()


def turning_psi(dim, steps, walks):
    """By plain walks of the three numbers that the margin reads."""
    generator = np.random.default_rng(0)
    plane, squares, hit = np.zeros((2, walks)), np.zeros(walks), np.zeros(walks, bool)
    for _ in range(steps):
        plane += generator.normal(size=plane.shape) / steps**0.5
        squares = generator.noncentral_chisquare(dim - 2, squares * steps) / steps
        hit |= turning_margin(*torch.tensor(plane), torch.tensor(squares / (dim - 2))).numpy() <= 0
    return hit.mean()


def test_hits_that_the_end_of_a_path_gives_no_sign_of(monkeypatch):
    """False alarm 6e-5. The negative control is a pilot that does not look at early times."""
    dim, steps, walks, count = 32, 40, 400_000, 12
    exact = turning_psi(dim, steps, walks)

    def model(points):
        margin = turning_margin(*points[:, :2].T, points[:, 2:].square().mean(dim=1))
        return torch.stack([margin, 0 * margin], dim=1)

    def z_score():
        options = {"time": 1, "steps": steps, "rtol": 0.2}
        table = empirical.hitting_probability(model, np.zeros((count, dim)), **options).table
        variance = (table["psi_se"] ** 2).mean() / count + exact / walks
        return (table["psi"].mean() - exact) / variance**0.5

    assert abs(z_score()) < 4
    monkeypatch.setattr(pilot, "hits_early", lambda found: np.zeros(count, bool))
    assert z_score() < -4


@pytest.mark.parametrize(
    ("family", "rtol", "is_cheaper"),
    [("plane", 0.15, True), ("plane", 0.12, False), ("cone", 0.15, False)],
)
def test_fewer_restarts_at_a_loose_rtol_unless_paths_hit_early(
    monkeypatch, family, rtol, is_cheaper
):
    """Both runs have one seed, and the second has all the restarts. The cone's paths hit early."""

    def evaluations():
        return coverage.run_cell(family, 64, 0.03, 8, rtol=rtol)["evaluations"]

    chosen = evaluations()
    monkeypatch.setattr(goal, "TUNING", replace(TUNING, loose_pairs=TUNING.pairs))
    ratio = (chosen / evaluations()).median()
    assert ratio < 1 if is_cheaper else ratio == 1


def test_exact_volume_of_many_rivals_against_plain_sampling():
    """False alarm 6e-5."""
    model, _, mu = families.build("rivals-10", 10, 0.1)
    points = torch.randn(400_000, 12, generator=torch.Generator().manual_seed(0))
    in_ball = 10**0.5 * torch.nn.functional.normalize(points, dim=1)[:, :10]
    share = (model(in_ball).argmax(dim=1) > 0).double().mean()
    assert abs(share - mu) < 4 * (mu * (1 - mu) / len(points)) ** 0.5


def test_coverage_test_rejects_the_uncorrected_walk():
    rows = coverage.run_cell("plane", 2, 0.01, 40, method="plain", steps=25)
    assert coverage.binomial_p_value(rows["psi_covered"]) < 0.01 / 33


@pytest.mark.parametrize("steps", [1, 3, 200])
def test_steps_against_the_exact_walk(steps):
    """False alarm 6e-5 each. The same data reject the continuous-time value."""
    flat = ht.HalfSpace(dim=32, distance=2.0)
    table = repeat(flat, 64, radius=32**0.5, steps=steps)
    exact = ht.walk_hitting_probability(distance=2.0, time=1, steps=steps)
    assert abs(pooled_z(table, "psi", exact)) < 4
    assert pooled_z(table, "psi", flat.hitting_probability(1.0)) < -4
    assert (table["steps"] == steps).all()


@pytest.mark.parametrize("steps", [None, 200])
def test_restarts_against_a_sphere_and_the_walk(steps):
    """False alarm 6e-5 for each value."""
    if steps:
        shape = ht.HalfSpace(dim=300, distance=2.3)
        psi = ht.walk_hitting_probability(distance=2.3, time=1, steps=steps)
    else:
        shape = ht.BallExterior(dim=300, radius=300, distance=2.8)
        psi = shape.hitting_probability(1.0)
    model = empirical.as_classifier(shape)
    table = repeat(shape, 8, lambda x: model(x).detach(), radius=300**0.5, steps=steps)
    assert abs(pooled_z(table, "psi", psi)) < 4
    assert abs(pooled_z(table, "mu", shape.relative_volume(300**0.5))) < 4
    assert abs(pooled_z(table, "gamma", shape.gaussian_measure(1.0))) < 4


def test_plain_method_against_the_exact_walk():
    flat = ht.HalfSpace(dim=4, distance=1.0)
    table = repeat(flat, 4, radius=2.0, method="plain", steps=20)
    assert (
        abs(pooled_z(table, "psi", ht.walk_hitting_probability(distance=1, time=1, steps=20))) < 4
    )
    assert abs(pooled_z(table, "mu", flat.relative_volume(2.0))) < 4
    assert abs(pooled_z(table, "gamma", flat.gaussian_measure(1.0))) < 4
    binomial = np.sqrt(table["psi"] * (1 - table["psi"]) / 10_000)
    np.testing.assert_allclose(table["psi_se"], binomial, rtol=1e-3)


@pytest.mark.parametrize(("dim", "volume"), [(2, 0.1), (8, 0.49), (64, 0.01), (256, 1e-4)])
@pytest.mark.parametrize("distance", [1e-3, 300.0])
def test_radius_search_finds_the_volume_at_any_scale(dim, volume, distance):
    flat = ht.HalfSpace(dim=dim, distance=distance)
    table = repeat(flat, 5, volume=volume)
    true_volumes = flat.relative_volume(table["radius"].to_numpy())
    assert 0.67 < np.median(true_volumes) / volume < 1.5
    assert (table["tau_se"] <= 0.05 * table["tau"]).all()
    assert (table[["psi_se", "mu_se"]].to_numpy() <= 4 * 0.05 * table[["psi", "mu"]]).all(axis=None)
    np.testing.assert_allclose(
        table["tau_flat"], ht.flat_saturation(dim=dim, volume=table["mu"].values)
    )


@pytest.mark.parametrize("deep_levels", [TUNING.deep_levels, np.inf])
def test_radius_search_keeps_its_precision_at_one_in_a_million(monkeypatch, deep_levels):
    """The error of log μ should be at most 0.3. It is about 0.25, and 0.35 without the extra rays.

    The search without them is the control. Each case has a false alarm chance of at most 1%.
    """
    flat, count, volume = ht.HalfSpace(dim=32, distance=1), 160, 1e-6
    origins, owners = np.zeros((count, flat.dim), np.float32), np.arange(count)
    model = adapt(empirical.as_classifier(flat), origins, ModelOptions(device="cpu")).classifier
    cohort = cohort_of(model, model.points(origins), 0 * owners, point_keys(0, owners.tolist()))
    monkeypatch.setattr(radius_search, "TUNING", replace(TUNING, deep_levels=deep_levels))
    found = find_radii(cohort, owners, volume, np.zeros(count), cohort.keys)
    errors = np.log(flat.relative_volume(found.radius) / volume)
    assert (np.sqrt(np.mean(errors**2)) < 0.3) == np.isfinite(deep_levels)


@pytest.mark.parametrize("dip_clearance", [TUNING.dip_clearance, 0])
def test_radius_search_finds_the_smaller_of_two_radii(monkeypatch, dip_clearance):
    """μ peaks at 2% near a radius of 1, falls to 0, and rises again gradually near 50.

    The search finds the peak at about 95% of the repeats, and at about 43% without a second look,
    which is the control. Each case has a false alarm chance below 1%.
    """

    def model(points):
        margin = (1 + points.square().sum(dim=1)) * (1 - points[:, 1] / 15) - 7.8 * points[:, 0]
        return torch.stack([margin, 0 * margin], dim=1)

    monkeypatch.setattr(sweep, "TUNING", replace(TUNING, dip_clearance=dip_clearance))
    table = empirical.measure(model, np.zeros((40, 64)), rtol=0.5, max_evaluations=8000).table
    assert ((table["radius"] < 2).sum() >= 33) == (dip_clearance > 0)


@pytest.mark.parametrize("searches", [TUNING.radius_searches, 1])
def test_radius_search_goes_on_past_a_peak_that_is_too_low(monkeypatch, searches):
    """A speck near the point fills at most 0.1% of a ball, and a far wall fills 1% at radius 32.

    The first search is made to stop at the speck, as it does when one of its rays meets it. The
    control is that search alone.
    """
    speck, wall = ht.Ball(dim=2, distance=1, radius=0.03), ht.HalfSpace(dim=2, distance=30)

    def model(points):
        margin = torch.minimum(speck.signed_distance(-points), wall.signed_distance(points))
        return torch.stack([margin, 0 * margin], dim=1)

    def stop_at_the_speck(cohort, owners, volume, floor, keys):
        if floor.any():
            return find_radii(cohort, owners, volume, floor, keys)
        return Radii(radius=np.full(2, 1.1), slope=np.full(2, TUNING.first_slope))

    monkeypatch.setattr(jobs, "find_radii", stop_at_the_speck)
    monkeypatch.setattr(jobs, "TUNING", replace(TUNING, radius_searches=searches))
    table = empirical.measure(model, np.zeros((2, 2)), rtol=0.5).table
    if searches == 1:
        assert (table["status"] == "no_boundary").all()
    else:
        assert (table["status"] == "ok").all()
        assert all(0.002 < wall.relative_volume(radius) < 0.05 for radius in table["radius"])


def test_a_radius_that_is_too_small_is_given_up_although_nothing_hits(monkeypatch):
    """The search starts where μ is 10⁻⁹.

    Forcing `hits_early` there turns off the levels and the shifts, so that no path hits.
    """
    plane = ht.HalfSpace(dim=784, distance=6)
    start = Radii(radius=np.full(2, 28.0), slope=np.full(2, 7.0))
    monkeypatch.setattr(jobs, "find_radii", lambda *_: start)
    monkeypatch.setattr(pilot, "hits_early", lambda found: found.wrong_chance < 1e-6)
    table = repeat(plane, 2, rtol=0.2, max_evaluations=60_000)
    assert (table["status"] == "ok").all()
    assert all(0.005 < plane.relative_volume(radius) < 0.02 for radius in table["radius"])


def test_hitting_probability_at_several_times_into_the_tail():
    flat, times = ht.HalfSpace(dim=10, distance=1.0), np.array([0.02, 0.2, 5.0])
    model = empirical.as_classifier(flat)
    table = empirical.hitting_probability(model, np.zeros(10), 0, time=times, atol=0).table
    assert (abs(table["psi"] - flat.hitting_probability(times)) < 4 * table["psi_se"]).all()
    assert (table["psi_se"] <= 0.05 * table["psi"]).all()


def test_no_hit_gives_an_upper_bound():
    model = empirical.as_classifier(ht.HalfSpace(dim=3, distance=1.0))
    row = empirical.hitting_probability(model, np.zeros(3), 0, time=1e-4, atol=1e-3).table.iloc[0]
    assert row["status"] == "no_boundary"
    assert np.isnan(row["psi"])
    assert 0 < row["psi_upper"] <= 1e-3


def test_rows_depend_only_on_seed_and_index():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    points = torch.randn(5, 32)
    first = empirical.measure(model, points, rtol=0.2).table
    pd.testing.assert_frame_equal(
        empirical.measure(model, points, rtol=0.2).table, first, check_exact=True
    )
    some = empirical.measure(model, points[[4, 1]], rtol=0.2, indices=[4, 1]).table
    pd.testing.assert_frame_equal(some, first.iloc[[4, 1]].reset_index(drop=True))
    assert (empirical.measure(model, points, rtol=0.2, seed=1).table["psi"] != first["psi"]).all()


def test_evaluations_are_counted_and_points_share_batches(plane):
    sizes = []

    def model(x):
        sizes.append(len(x))
        return x.detach() @ torch.tensor(plane.weight).float()

    alone = plane.measure(model, plane.points[:1].astype(np.float32), [1]).table
    calls_alone, sizes[:] = len(sizes), []
    points = np.repeat(plane.points[:1], 8, axis=0).astype(np.float32)
    table = plane.measure(model, points, [1] * 8).table
    assert 0 < sum(sizes) - table["evaluations"].sum() < 400  # The check before the run.
    assert len(sizes) < 3 * calls_alone
    assert alone["evaluations"][0] == table["evaluations"][0]


@pytest.mark.parametrize("budget", [10, 3000])
def test_budget_is_never_passed(plane, budget):
    table = plane.measure(plane.module(), rtol=0.001, max_evaluations=budget).table
    assert (table["status"] == "budget_spent").all()
    assert (table["evaluations"] <= budget).all()
    assert table["psi"].notna().all() == (budget == 3000)


def test_obstacle_too_thin_to_resolve_fails_loudly():
    slab = ht.Slab(dim=2, distance=1.0, width=1e-9)
    row = repeat(slab, 1, radius=2.0, rtol=0.5, max_evaluations=10**7).iloc[0]
    assert row["status"] in ("failed", "budget_spent")
    assert np.isnan(row["tau"])


def test_bounds_clip_the_input():
    def model(x):
        return torch.stack([1.2 - x[:, 0] - x[:, 1], 0 * x[:, 0]], dim=1)

    options = {"time": 0.25, "atol": 1e-2}
    free = empirical.hitting_probability(model, np.zeros(2), 0, **options).table.iloc[0]
    clipped = empirical.hitting_probability(model, np.zeros(2), 0, bounds=(0, 0.5), **options)
    assert abs(free["psi"] - 2 * stats.norm.sf(1.2 / 0.5**0.5)) < 4 * free["psi_se"]
    assert clipped.table["status"][0] == "no_boundary"


def test_target_narrows_the_error_set():
    def model(x):  # Class 1 wins beyond 1, and class 2 below −1.5.
        return torch.stack([0 * x[:, 0], x[:, 0] - 1, -1.5 - x[:, 0]], dim=1)

    both = ht.SlabExterior(dim=3, distance=1.0, width=2.5).hitting_probability(1.0)
    for target, exact, rival in ((None, both, 1), (2, 2 * stats.norm.sf(1.5), 2)):
        table = empirical.hitting_probability(model, np.zeros(3), 0, time=1, target=target).table
        assert abs(table["psi"][0] - exact) < 4 * table["psi_se"][0]
        assert table["rival"][0] == rival


@pytest.mark.parametrize("shape", [ht.Ball, ht.BallExterior])
def test_interpolated_curvature_against_spheres(shape):
    sphere = shape(dim=3072, radius=30, distance=0.01).at_volume(0.013)
    over_flat = sphere.saturation(1.0) / ht.flat_saturation(dim=3072, volume=0.013)
    expected = (1 if shape is ht.Ball else -1) / 30
    assert curvature.sphere_curvature(3072, 0.013, over_flat) == pytest.approx(expected, rel=0.01)


def test_curvature_close_to_the_least_saturation_of_all_spheres():
    sphere = ht.BallExterior(dim=64, radius=60, distance=0.2).at_volume(0.01)
    over_flat = sphere.saturation(1.0) / ht.flat_saturation(dim=64, volume=0.01)
    assert curvature.sphere_curvature(64, 0.01, over_flat) == pytest.approx(-1 / 60, rel=0.03)


def test_lenets_against_independent_references(data_folder):
    """Twelve z-scores; a false alarm has a chance below 1e-3."""
    table = published.against_references(rtol=0.06)
    assert len(table) == 6
    assert (table[["psi_z", "mu_z"]].abs() < 4).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"volume": 0.01}, "Both volume and radius"),
        ({"radius": None, "volume": 0.7}, "volume is 0.7"),
        ({"radius": -1}, "positive"),
        ({"radius": [1, 2, 3]}, "3 radii for 2 points"),
        ({"rtol": 0}, "rtol is 0"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"method": "fast"}, "'adaptive', 'plain'"),
        ({"bounds": (1, 0)}, "lowest, highest"),
        ({"indices": [1, 1]}, "different whole numbers"),
        ({"target": [7]}, "0 to 1"),
        ({"device": "abacus"}, "not available"),
        ({"max_evaluations": 10**15}, "max_evaluations is"),
    ],
)
def test_bad_options_are_named(plane, options, message):
    with pytest.raises(empirical.InputError, match=message):
        plane.measure(plane.module(), **options)
