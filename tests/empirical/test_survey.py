"""Surveys and certificates, on planes and spheres."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import empirical
import heattheory as ht
from benchmarks.survey import DISTORTIONS, SIGMAS, coverage, exact_curve, planes
from empirical import InputError, Noise
from empirical._methods.survey import paths, pilot
from empirical._runs.survey import survey_curve


def margin(x):
    return -x[:, 0]


def at_distances(distances, dim=4):
    return np.outer(distances, -np.eye(dim)[0]).astype(np.float32)


def worst_error(curve, exact):
    """In half-widths of the 95% intervals, of which 2.2 is a false alarm chance of 2e-5."""
    return max(
        (abs(curve[name] - exact[name]) / (curve[f"{name}_high"] - curve[f"{name}_low"]) * 2).max()
        for name in exact
    )


@pytest.mark.parametrize(
    "shape", [ht.Ball(dim=3, radius=1, distance=0.5), ht.BallExterior(dim=20, radius=4, distance=3)]
)
def test_curves_of_spheres(shape):
    found = empirical.survey(
        empirical.as_classifier(shape), np.zeros((3000, shape.dim)), sigma=SIGMAS
    )
    assert worst_error(found.curve, exact_curve([shape])) < 2.2


def test_curves_of_planes_and_a_search_that_misses_hits(monkeypatch):
    model, points, shapes = planes(200)
    points = np.tile(points, (20, 1))
    found = empirical.survey(model, points, sigma=SIGMAS, output="logits")
    assert worst_error(found.curve, exact_curve(shapes)) < 2.2
    assert found.table.margin.to_numpy() == pytest.approx(-points[:, 0])
    assert found.table.evaluations.mean() < 60
    monkeypatch.setattr(paths, "FINEST_DURATION", 0.1)
    coarse = empirical.survey(model, points, sigma=SIGMAS, output="logits")
    assert worst_error(coarse.curve, exact_curve(shapes)) > 2.2


@pytest.mark.parametrize("slope", [0.01, 1.0])
def test_a_margin_that_jumps_is_followed_on_a_walk(slope, monkeypatch):
    """One test at 4 standard errors: a false alarm has a chance of 3e-5."""

    def overridden(x):
        return slope * (x[:, 0] - 1.5) + 3 * (x[:, 0] - 1.5).sign()

    def surveyed():
        found = empirical.survey(overridden, np.zeros((6000, 2)), sigma=1.0, output="logits")
        # Counted, because one hit of great weight could hide all that were missed.
        return found, found.curve["hits"][0] / len(found.table)

    # Siegmund's shift of the plane gives the chance that a walk of 128 steps hits it.
    walk = 2 * special.ndtr(-1.5 - 0.5826 / np.sqrt(128))
    least = walk - 4 * np.sqrt(walk * (1 - walk) / 6000)
    found, share = surveyed()
    assert share > least
    assert (found.table["steps"] == 128).all()
    assert "change abruptly" in found.summary()
    assert worst_error(found.curve, {"psi_over_2gamma": 1}) < 2.2
    monkeypatch.setattr(pilot, "_ABRUPT_RAYS", 1)
    monkeypatch.setattr(pilot, "_LATE_FALL", -np.inf)
    assert surveyed()[1] < least


@pytest.mark.parametrize(
    ("stepped", "followed"), [([1.5], []), ([2.5], []), ([0.3, 1, 3], []), ([1], [1, 2, 2])]
)
def test_the_intervals_allow_for_the_crossings_that_walks_miss_at_planes(stepped, followed):
    """The samples have exactly the means of planes at these distances, whose ψ/2γ is 1."""
    exact, count = 2 * special.ndtr(-np.array(stepped + followed)), 10**6
    seen = [ht.walk_hitting_probability(distance=each, time=1, steps=128) for each in stepped]
    psi = (np.arange(count) < count * np.mean([*seen, *exact[len(stepped) :]]))[:, None] * 1.0
    gamma = psi * exact.mean() / (2 * psi.mean())
    steps = pd.Series([128] * len(stepped) + [np.nan] * len(followed))
    (row,) = survey_curve([1.0], steps, psi, gamma).itertuples()
    assert exact.mean() < row.psi_high < 1.05 * exact.mean()
    assert 1 < row.psi_over_2gamma_high < 1.05
    (control,) = survey_curve([1.0], steps * np.nan, psi, gamma).itertuples()
    assert control.psi_high < exact.mean()
    assert control.psi_over_2gamma_high < 1


def jumping(x):
    return DISTORTIONS["jump"](margin(x))


@pytest.mark.parametrize("limit", [np.inf, 9])
def test_a_jump_that_few_paths_reach_is_noticed(limit):
    def bounded(x):
        if (x.abs() > limit).any():
            raise ValueError("out of range")
        return jumping(x)

    found = empirical.survey(bounded, at_distances([3] * 64), sigma=1.0, output="logits")
    assert (found.table["steps"] == 128).all()


def test_a_huge_jump_costs_little_more_than_a_walk():
    def masked(x):
        return torch.where(margin(x) > 0, 1 + margin(x), -1e9)

    found = empirical.survey(masked, at_distances([1.5] * 100), sigma=1.0, output="logits")
    assert found.table["evaluations"].mean() < 4 * 128


def test_a_folder_that_missed_abrupt_margins_notices_them_at_later_points(tmp_path):
    points = at_distances([50] * 3 + [1] * 100)
    given = {"model": jumping, "sigma": 1.0, "output": "logits"}
    assert "abrupt" not in empirical.survey(inputs=points[:3], out=tmp_path, **given).summary()
    extended = empirical.survey(inputs=points, out=tmp_path, **given).table
    pd.testing.assert_frame_equal(extended[3:], empirical.survey(inputs=points, **given).table[3:])
    assert (extended["steps"][3:] == 128).all()


@pytest.mark.parametrize("seed", range(10))
def test_a_jump_is_noticed_at_a_single_point(seed):
    """A ray meets it with a chance of 0.35, so all 64 miss it with a chance of 1e-12."""
    found = empirical.survey(jumping, at_distances([1.5]), sigma=1.0, seed=seed, output="logits")
    assert found.table["steps"][0] == 128


def test_a_margin_that_falls_late_gives_few_heavy_hits(monkeypatch):
    """Heavy hits narrow most intervals. The limit is about 5 deviations from either share."""

    def share_of_psi_in_light_hits():
        samples = empirical.survey(
            lambda x: DISTORTIONS["steep"](margin(x)),
            at_distances(np.full(100_000, 1.5)),
            sigma=1.0,
            output="logits",
        )._samples["psi"]
        return samples[samples <= 4].mean() / 0.13361

    assert share_of_psi_in_light_hits() > 0.88
    monkeypatch.setattr(pilot, "_LATE_FALL", -np.inf)
    assert share_of_psi_in_light_hits() < 0.88


@pytest.mark.parametrize("undefined", [-np.inf, np.nan])
def test_intervals_allow_for_unseen_visits_to_where_the_model_fails(undefined, monkeypatch):
    """ψ is 0.13361 if that region is wrong. The bound is over 6 deviations from it both times."""

    def psi_high():
        return empirical.survey(
            lambda x: torch.where(margin(x) > 0, 3 + margin(x), undefined),
            at_distances(np.full(10_000, 1.5)),
            sigma=1.0,
            output="logits",
        ).curve["psi_high"][0]

    assert psi_high() > 0.13361
    monkeypatch.setattr("empirical._runs.survey._UNFINISHED_WEIGHT", 1)
    assert psi_high() < 0.13361


def test_a_comparison_says_if_only_one_survey_met_abrupt_margins():
    given = {"inputs": at_distances([1] * 100), "sigma": 1.0, "output": "logits"}
    smooth, abrupt = (empirical.survey(model, **given) for model in (margin, jumping))
    assert "abrupt margins" in empirical.compare({"a": smooth, "b": abrupt}).summary()
    assert "abrupt margins" not in empirical.compare({"a": abrupt, "b": abrupt}).summary()
    smooth.table.loc[0, "steps"] = 128
    assert "abrupt margins" in empirical.compare({"a": smooth, "b": abrupt}).summary()


def test_comparisons_and_reports_say_that_points_are_left_out(cli, tmp_path):
    def undefined_beyond(x):
        return torch.where(margin(x) > -0.3, jumping(x), np.nan)

    given = {"inputs": at_distances([1] * 100), "sigma": 1.0, "output": "logits"}
    whole = empirical.survey(jumping, **given)
    holed = empirical.survey(undefined_beyond, out=tmp_path / "run", **given)
    assert "Some points failed" in empirical.compare({"a": whole, "b": holed}).summary()
    assert "Some points failed" not in empirical.compare({"a": whole, "b": whole}).summary()
    assert cli("report", tmp_path / "run", "--out", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "leave out the unfinished points" in page
    assert "change abruptly" in page


def test_a_model_may_refuse_inputs_that_no_path_reaches():
    def bounded(x):
        if (x.abs() > 7).any():
            raise ValueError("out of range")
        return margin(x)

    given = {"inputs": at_distances([1.5] * 200), "sigma": 1.0, "output": "logits"}
    found, free = (empirical.survey(model, **given).curve for model in (bounded, margin))
    assert found["hits"][0] > 0
    pd.testing.assert_frame_equal(found, free)


def test_the_chosen_sigma_ignores_failures_beyond_the_boundary():
    def chosen(outside):
        def model(x):
            return x[:, 0] - 5.6 + torch.where((x > 0).all(dim=1), 0, outside)

        return empirical.survey(model, np.full((40, 8), 5.5), output="logits").curve["sigma"]

    assert chosen(np.nan).equals(chosen(0.0))


def test_intervals_cover():
    """Of 100 repeats at 95%, fewer than 86 has a chance of 1e-4 for each of the nine."""
    assert (coverage("planes", repeats=100, count=100) >= 0.86).all(axis=None)


def test_a_survey_chooses_sigma_resumes_and_is_reported(plane_files, cli, tmp_path):
    model, data = plane_files[0], tmp_path / "many.npy"
    np.save(data, np.random.default_rng(0).standard_normal((120, 12)).astype(np.float32))
    assert cli("survey", model, data, "--out", tmp_path / "a", "--points", "0:80")[0] == 0
    assert "120 points: 120 ok" in cli("survey", model, data, "--out", tmp_path / "a")[1]
    first = empirical.load_run(tmp_path / "a")
    sigma = first.curve.sigma
    assert sigma.max() == pytest.approx(10 * sigma.min())
    cli("survey", model, data, "--out", tmp_path / "b", "--sigma", ",".join(map(str, sigma)))
    pd.testing.assert_frame_equal(empirical.load_run(tmp_path / "b").curve, first.curve)
    cli("certify", model, data, "--out", tmp_path / "c", "--sigma", 0.5, "--samples", 100)

    assert "\\toprule" in cli("compare", tmp_path / "a", tmp_path / "b", "--latex")[1]
    page = tmp_path / "page.html"
    assert cli("report", *(tmp_path / name for name in "abc"), "--out", page)[0] == 0
    assert "smoothed classifier is certified" in page.read_text(encoding="utf-8")
    assert cli("export", tmp_path / "a", tmp_path / "a.csv")[0] == 0
    assert len(pd.read_csv(tmp_path / "a.csv")) == 120


def test_points_that_spend_their_budget_widen_the_intervals():
    points = at_distances(np.ones(1000))
    found = empirical.survey(margin, points, sigma=1, max_evaluations=25, output="logits")
    assert found.curve.psi[0] < 0.25 < 0.31731 < found.curve.psi_high[0]
    assert "far too low or too high" in found.summary()


def test_a_survey_under_noise_of_a_shape():
    points, noise = at_distances(np.full(2000, 2)), Noise.scaled([2, 0, 1, 1])
    curve = empirical.survey(margin, points, sigma=1, noise=noise, output="logits").curve
    assert worst_error(curve, {"psi": 0.31731, "gamma": 0.158655}) < 2.2


def test_a_radius_exceeds_the_distance_as_seldom_as_alpha_allows():
    """More than 5% of 2,000 by 4 deviations is a false alarm chance of 1e-4."""
    points = at_distances(np.full(2000, 0.5))
    table = empirical.certify(
        margin, points, sigma=0.5, samples=200, alpha=0.05, output="logits"
    ).table
    limit = stats.binom.isf(1e-4, 2000, 0.05)
    assert 40 < (table.radius > 0.5).sum() <= limit
    # The negative control: the plain share of the votes certifies too much.
    assert (0.5 * special.ndtri(table.votes / 200) > 0.5).sum() > limit


def test_the_radius_is_that_of_the_published_procedure():
    points, labels = at_distances([0.01, 0.4, 1, 9, -1]), [1] * 5
    options = {"sigma": 0.5, "samples": 1000, "output": "logits"}
    with pytest.raises(InputError, match="Raise samples"):
        empirical.certify(margin, points, **options | {"samples": 5})
    found = empirical.certify(margin, points, labels, **options)
    assert list(found.table.status[1:]) == ["ok", "ok", "ok", "misclassified"]
    assert np.isnan(found.table.radius[0])
    for row in found.table[1:4].itertuples():
        low = stats.binomtest(int(row.votes), 1000, alternative="greater").proportion_ci(0.999).low
        assert row.radius == pytest.approx(0.5 * stats.norm.ppf(low))
    assert (found.curve.accuracy.iloc[0], found.curve.accuracy.iloc[-1]) == (0.6, 0)


def test_the_smoothed_classifier_can_be_right_where_the_model_is_wrong():
    def pinhole(x):
        return torch.linalg.vector_norm(x, dim=1) - 0.1

    options = {"sigma": 1, "samples": 200, "output": "logits"}
    assert empirical.certify(pinhole, np.zeros((1, 4)), [1], **options).table.radius[0] > 1


@pytest.mark.parametrize(("dtype", "status"), [(np.float32, "failed"), (np.float64, "ok")])
def test_noise_that_the_floats_would_round_away_is_refused(dtype, status):
    def scores(x):
        return 0.1 - (x[:, 0].double() - 2**24)

    given = {"inputs": np.array([[2**24, 0]], dtype), "sigma": 0.1, "output": "logits"}
    assert empirical.survey(scores, **given).table["status"][0] == status
    found = empirical.certify(scores, samples=1000, **given).table
    assert found["status"][0] == status
    assert not found["radius"][0] > 0.1


def test_a_large_feature_that_the_model_ignores_is_not_refused():
    given = {"inputs": np.float32([[-1, 2**24]]), "sigma": 0.5, "output": "logits"}
    assert empirical.survey(margin, **given).table["status"][0] == "ok"
    assert 0.5 < empirical.certify(margin, samples=1000, **given).table["radius"][0] < 1
