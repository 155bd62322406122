"""Distances against geometry, and their median against the exact theory."""

from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import empirical
import heattheory as ht
from empirical import InputError
from empirical._engine.keys import point_keys
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._methods.distance import median, nearest
from empirical._work.worker import cohort_of
from verification._cases import SHAPES


def from_origin(model, dim, **options):
    return empirical.boundary_distance(model, np.zeros((1, dim), np.float32), [0], **options)


@pytest.mark.parametrize("dim", [3, 3072])
@pytest.mark.parametrize("name", [name for name in SHAPES if name != "Polytope"])
def test_distance_against_shapes(name, dim):
    shape = SHAPES[name](dim)
    result = from_origin(empirical.as_classifier(shape, seed=1), dim, steps=20)
    exact = float(shape.signed_distance(np.zeros(dim)))
    assert result.table["status"][0] == "ok"
    assert result.table["distance"][0] == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("dim", [3, 3072])
def test_distance_against_the_tip_of_a_pyramid(dim):
    """Its margin is the largest gap to a plane, so the descent zigzags between three faces."""
    shape = SHAPES["Polytope"](dim)
    faces = np.array(shape.normals)[:3, :3]
    tip = np.linalg.solve(faces, np.linalg.norm(faces, axis=1) * shape.distances[:3])
    distance = from_origin(empirical.as_classifier(shape, seed=1), dim).table["distance"][0]
    assert 1 - 1e-6 < distance / np.linalg.norm(tip) < 1.01


def test_distance_from_the_centre_of_a_sphere():
    model = empirical.as_classifier(ht.BallExterior(dim=50, radius=2, distance=2))
    assert from_origin(model, 50).table["distance"][0] == pytest.approx(2, rel=1e-3)


@pytest.fixture
def ten_classes():
    """Rows of unequal length, so that the best rival is often not the nearest."""
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((10, 40)) * rng.uniform(0.3, 2, (10, 1))
    points = rng.standard_normal((24, 40))
    scores = points @ weight.T
    labels = scores.argmax(axis=1)
    with np.errstate(invalid="ignore"):
        gaps = (scores.max(axis=1)[:, None] - scores) / np.linalg.norm(
            weight[labels][:, None] - weight, axis=2
        )
    assert (np.nanargmin(gaps, axis=1) != scores.argsort(axis=1)[:, -2]).any()
    return weight, points, labels, gaps


def linear(weight):
    layer = nn.Linear(weight.shape[1], len(weight), bias=False)
    layer.weight.data = torch.tensor(weight).float()
    return layer


@pytest.mark.parametrize("scale", [1e-4, 1, 255])
def test_distance_against_ten_planes(ten_classes, scale):
    weight, points, labels, gaps = ten_classes
    model, inputs = linear(weight), (scale * points).astype(np.float32)
    result = empirical.boundary_distance(model, inputs, labels)
    np.testing.assert_allclose(result.table["distance"], scale * np.nanmin(gaps, 1), rtol=1e-3)
    np.testing.assert_array_equal(result.table["rival"], np.nanargmin(gaps, axis=1))
    moved = np.linalg.norm(result.points - inputs, axis=1)
    np.testing.assert_allclose(moved, result.table["distance"], rtol=1e-5)
    assert (model(torch.tensor(result.points)).argmax(dim=1).numpy() != labels).all()
    assert (result.table["gradients"] == 100).all()


def test_scores_without_gradients_against_ten_planes(ten_classes):
    weight, points, labels, gaps = ten_classes
    table = empirical.boundary_distance(
        lambda x: np.asarray(x.tolist()) @ weight.T, points, labels, steps=40
    ).table
    np.testing.assert_allclose(table["distance"], np.nanmin(gaps, axis=1), rtol=1e-3)
    assert (table["gradients"] == 0).all()


def test_labels_alone_against_a_plane(plane):
    def labels_only(x):
        return (np.asarray(x) @ plane.weight > 0).astype(int)

    table = empirical.boundary_distance(labels_only, plane.points, plane.labels).table
    np.testing.assert_allclose(table["distance"], np.abs(plane.scores), rtol=2e-3)


def test_tree_against_its_corner():
    corners = np.array(np.meshgrid(*[[0, 2]] * 5)).reshape(5, -1).T
    tree = DecisionTreeClassifier().fit(corners, corners[:, :3].min(axis=1) > 1)
    distance = from_origin(tree, 5).table["distance"][0]
    assert distance == pytest.approx(3**0.5, rel=5e-3)


def test_bounds_against_the_optimality_conditions():
    rng = np.random.default_rng(1)
    normal, point = rng.standard_normal(30), rng.random(30).round()
    model = nn.Linear(30, 2)
    model.weight.data = torch.tensor(np.stack([0 * normal, normal])).float()
    model.bias.data = torch.tensor([normal @ point + 7, 0]).float()

    def change(multiplier):
        return np.clip(point + multiplier * normal, 0, 1) - point

    exact = np.linalg.norm(change(optimize.brentq(lambda k: change(k) @ normal - 7, 0, 100)))
    result = empirical.boundary_distance(model, point[None].astype("f4"), [0], bounds=(0, 1))
    assert exact > 1.2 * 7 / np.linalg.norm(normal)
    assert result.table["distance"][0] == pytest.approx(exact, rel=1e-3)
    assert 0 <= result.points.min() <= result.points.max() <= 1


def test_a_wrong_point_beyond_the_bounds_counts_where_it_is_clipped():
    origin, options = np.full((1, 2), 0.5, np.float32), ModelOptions(output="logits", bounds=(0, 1))
    classifier = adapt(lambda x: x[:, 0] - 0.9, origin, options).classifier
    owner = np.zeros(1, np.int64)
    cohort = cohort_of(classifier, torch.tensor(origin), owner, point_keys(0, [0]), 10)
    nearest = cohort.keep_nearest()
    cohort.ask_gradients(owner, torch.tensor([[7.0, 0]]), np.ones(1), owner + 1)
    assert (nearest.distance[0], nearest.points.tolist()) == (0.5, [[1, 0.5]])


@pytest.mark.parametrize("bend", [lambda d: 1e-6 * d**3, lambda d: 1e3 * torch.tanh(6 * d)])
def test_distance_ignores_the_scale_of_the_margin(bend):
    flat = empirical.as_classifier(ht.HalfSpace(dim=20, distance=1.0), seed=0)
    table = from_origin(lambda x: bend(flat(x)), 20, output="logits").table
    assert table["distance"][0] == pytest.approx(1, rel=1e-3)


def in_steps(x, levels=255):
    return (x * levels).round() / levels


def half_in_steps(x):
    return torch.cat([in_steps(x[:, :24]), x[:, 24:]], dim=1)


@pytest.fixture
def pixels():
    """A plane's margin, points of the unit cube, and their distances from the plane."""
    generator = torch.Generator().manual_seed(0)
    normal, points = torch.randn(48, 1, generator=generator), torch.rand(3, 48, generator=generator)
    points[:, :3] = (normal[:3, 0] > 0).float()
    normal /= normal.norm()
    offset = float((points @ normal).min()) - 0.25
    return lambda x: x @ normal - offset, points, (points @ normal - offset)[:, 0].numpy()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda margin, x: margin(in_steps(x)),
        lambda margin, x: margin(half_in_steps(x)),
        lambda margin, x: margin(half_in_steps(x)).detach().numpy(),
    ],
)
def test_rounding_inside_the_model(pixels, wrap):
    margin, points, exact = pixels
    table = empirical.boundary_distance(
        partial(wrap, margin), points, steps=20, output="logits"
    ).table
    # Rounding moves a point by at most half the diagonal of a cell.
    np.testing.assert_allclose(table["distance"], exact, atol=48**0.5 / 510)


@pytest.mark.parametrize(
    "squash",
    [
        lambda d: torch.sigmoid(100 * d),
        lambda d: torch.sigmoid(1e4 * d),
        lambda d: torch.sigmoid(100 * d).detach().numpy(),
        lambda d: torch.cat([0 * d, 1e3 * d], dim=1).softmax(dim=1),
    ],
)
def test_probabilities_that_round_to_1(pixels, squash):
    margin, points, exact = pixels
    table = empirical.boundary_distance(
        lambda x: squash(margin(x)), points, steps=40, output="probabilities"
    ).table
    assert list(table["status"]) == ["ok"] * 3
    np.testing.assert_allclose(table["distance"], exact, rtol=0.01)


def test_median_with_probabilities_that_round_to_1(pixels):
    """A false alarm has a chance of about 1e-4."""
    margin, points, exact = pixels
    row = empirical.measure(
        lambda x: torch.sigmoid(200 * margin(x)), points[:1], rtol=0.2, distances=True
    ).table.iloc[0]
    assert (row["status"], row["distance"]) == ("ok", pytest.approx(exact[0], rel=1e-3))
    assert abs(row["median_distance"] - exact[0]) < 4 * row["median_distance_se"]


@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_a_slope_that_is_nan_is_found_by_differences():
    def model(x):
        return 1 - x[:, 0] - x[:, 1] - torch.where(x[:, 1] > 9, (x[:, 1] - 9).sqrt(), 0)

    found = empirical.boundary_distance(model, np.zeros((1, 20), np.float32), output="logits")
    assert found.table.distance[0] == pytest.approx(0.5**0.5, rel=1e-3)


def test_a_point_next_to_the_origin_does_not_set_the_scale():
    given = lambda x: 1 - x[:, 0], np.full((20, 3), 1e-16)
    found = empirical.boundary_distance(*given, output="logits")
    assert found.table.distance[0] == pytest.approx(1, rel=1e-3)
    assert 0.3 < empirical.survey(*given, output="logits").curve.sigma.max() < 10


def test_a_median_is_not_exactly_0_because_half_a_sample_is_wrong():
    """The plane's median is 1 at any radius. The second sample is wrong too often for chance."""
    for shift, is_exact in ((1, False), (-50, True)):
        distances = (shift + 100 * stats.norm.ppf(np.arange(1, 401) / 410)).clip(0)[:, None]
        found = median._solve(distances, np.ones_like(distances), 50)
        assert found.value == 0
        assert found.error == 0 if is_exact else found.error > 1


def test_distance_is_that_of_the_nearest_wrong_point_of_the_whole_run():
    """The gradients lead to the plane at 1. Only the heat's samples meet the slab at 0.75."""

    def model(x):
        margin = torch.where((x[:, 1] - 0.8).abs() < 0.05, -1, 1 - x[:, 0])
        return torch.stack([margin, 0 * margin], dim=1)

    assert from_origin(model, 3).table["distance"][0] == pytest.approx(1, rel=1e-3)
    table = empirical.measure(
        model, np.zeros((1, 3)), [0], radius=1, rtol=0.3, distances=True
    ).table
    assert table["distance"][0] == pytest.approx(0.75, rel=0.01)


def test_rows_predicted_otherwise_show_an_island_that_no_ray_meets():
    """The island is an ellipsoid, a thousand times thinner in all features but the first."""
    centre, axes = np.array([5, *[0.01] * 19]), np.array([10, *[0.01] * 19])

    def model(x):
        return ((((np.asarray(x) - centre) / axes) ** 2).sum(axis=1) < 1).astype(int)

    def offset(multiplier):
        return centre * multiplier / (axes**2 + multiplier)

    root = optimize.brentq(lambda k: (((offset(k) - centre) / axes) ** 2).sum() - 1, 0, 1e3)
    assert from_origin(model, 20).table["status"][0] == "no_boundary"
    table = empirical.boundary_distance(model, np.stack([0 * centre, centre]), steps=40).table
    assert table["distance"][0] == pytest.approx(np.linalg.norm(offset(root)), rel=0.02)


def test_no_distance_exceeds_that_of_a_wrong_point_found_for_another_row():
    """Gradients lead the first row to the plane at 2, and the second to the edge of the disc."""

    def model(x):
        gap = (x - torch.tensor([0, 2.0])).norm(dim=1) - 0.5
        return torch.where(gap < 1, gap, 2 - x[:, 0])

    search = partial(empirical.boundary_distance, model, output="logits")
    assert search([[0, 0]]).table["distance"][0] == pytest.approx(2, rel=1e-3)
    result = search([[0, 0], [0, 1], [4, 0]], [1, 1, 1])
    np.testing.assert_allclose(result.table["distance"], [1.5, 0.5, 0], rtol=1e-3)
    np.testing.assert_allclose(result.points, [[0, 1.5], [0, 1.5], [4, 0]], atol=1e-3)


def test_a_row_with_no_boundary_takes_the_wrong_point_of_another():
    def model(x):
        return ((x - 1).norm(dim=1) - 0.1).clamp(max=1)

    points = np.float32([[0] * 16, [1.2] * 16])
    search = partial(empirical.boundary_distance, model, output="logits")
    assert search(points[:1]).table["status"][0] == "no_boundary"
    row = search(points).table.iloc[0]
    assert (row["status"], row["rival"]) == ("ok", 0)
    assert row["distance"] == pytest.approx(4.1, rel=1e-3)


def test_a_kernel_machine_on_raw_features_has_a_distance_at_every_row():
    """Far from the data it predicts one class, so no long ray from that class is wrong."""
    inputs, labels = load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), SVC()).fit(inputs[::4], labels[::4])
    points = inputs[[0, 1, 19]]
    assert list(model.predict(points)) == [0, 0, 1]
    result = empirical.boundary_distance(model, points, steps=10)
    assert list(model.predict(result.points)) == [1, 1, 0]
    assert (result.table["distance"] < np.linalg.norm(points - points[[2, 2, 1]], axis=1)).all()


def test_a_distance_does_not_depend_on_the_other_points(pixels):
    margin, points, _ = pixels
    search = partial(empirical.boundary_distance, lambda x: (margin(x) > 0).long(), steps=4)
    alone = search(points[2:], indices=[2])
    np.testing.assert_allclose(search(points).points[2:], alone.points, atol=1e-6)
    assert not np.allclose(search(points[2:]).points, alone.points, atol=1e-3)


def test_target_against_a_wedge():
    # Class 2 needs y > 2, and y - 2 > x - 1 to beat class 1: the nearest such point is (0, 2).
    model = nn.Linear(2, 3)
    model.weight.data = torch.tensor([[0.0, 0], [1, 0], [0, 1]])
    model.bias.data = torch.tensor([0.0, -1, -2])
    assert from_origin(model, 2).table["distance"][0] == pytest.approx(1, rel=1e-3)
    assert from_origin(model, 2, target=[2]).table["distance"][0] == pytest.approx(2, rel=1e-3)


def test_statuses(plane):
    inputs = plane.points.astype(np.float32)
    result = empirical.boundary_distance(plane.module(), inputs, [1, 1])
    assert list(result.table["status"]) == ["ok", "misclassified"]
    assert result.table["distance"][1] == 0
    np.testing.assert_array_equal(result.points[1], inputs[1])

    constant = from_origin(lambda x: 0 * x[:, :2] + torch.tensor([3.0, 0]), 4)
    assert constant.table["status"][0] == "no_boundary"
    assert np.isnan(constant.table["distance"][0])
    assert np.isnan(constant.points).all()

    short = empirical.boundary_distance(plane.module(), inputs, max_evaluations=12).table
    assert list(short["status"]) == ["budget_spent"] * 2
    np.testing.assert_allclose(short["distance"], np.abs(plane.scores), rtol=1e-3)
    with pytest.raises(InputError, match="steps"):
        empirical.boundary_distance(plane.module(), inputs, steps=0)


def test_the_second_look_at_the_point_found_stays_within_the_budget():
    points = np.array([[1.0, 2, 3], [2, 1, 0]])
    for budget in range(90, 104):
        found = empirical.boundary_distance(lambda x: x[:, 0] - 0.3, points, max_evaluations=budget)
        assert found.table["evaluations"].max() <= budget


@pytest.mark.parametrize("kind", [ht.Ball, ht.BallExterior])
def test_saturation_and_curvature_against_bent_spheres(kind):
    """Each of three quantities has a false-alarm rate of about 1e-4."""
    dim, bend = 3072, (30 if kind is ht.Ball else -15)
    shape = kind(dim=dim, radius=abs(bend), distance=0.01).at_volume(0.01)
    model, origin = empirical.as_classifier(shape, seed=0), np.zeros((1, dim), np.float32)
    row = empirical.measure(model, origin, [0], radius=1.0, distances=True).table.iloc[0]
    middle = shape.median_distance(1 / dim)
    exact = middle * dim**0.5 / stats.norm.isf(shape.gaussian_measure(1 / dim))
    assert row["distance"] == pytest.approx(shape.distance, rel=1e-3)
    assert abs(row["median_distance"] - middle) < 4 * row["median_distance_se"]
    assert abs(row["isoperimetric_saturation"] - exact) < 4 * row["isoperimetric_saturation_se"]
    assert row["isoperimetric_saturation_se"] < 0.03
    assert row["gradients"] <= 8000
    assert abs(row["curvature"] - 1 / bend) < row["curvature_high"] - row["curvature_low"]
    assert row["curvature_low"] * row["curvature_high"] > 0


def median_z_scores(repeats):
    """The half-space x₀ ≥ 1.5, by a margin whose scale varies, so that it guesses badly."""

    def uneven(x):
        margin = (1.5 - x[:, 0]) * torch.exp(0.7 * torch.tanh(x[:, 1]) + 0.3 * x[:, 0])
        return torch.stack([margin, 0 * margin], dim=1)

    origins = np.zeros((repeats, 4), np.float32)
    classifier = adapt(uneven, origins, ModelOptions(output="logits")).classifier
    keys, owners = point_keys(0, list(range(repeats))), np.arange(repeats)
    cohort = cohort_of(classifier, torch.tensor(origins), 0 * owners, keys, 10**6)
    found = median.MedianSampler(cohort, np.ones(repeats), keys).medians(owners, 1.0, 1500)
    value, error = np.array([found[owner] for owner in owners]).T
    return (value - 1.5) / error


def is_standard_normal(scores):
    """False alarms: 0.1% for the mean, and 0.1% for the mean square."""
    low, high = stats.chi2.interval(0.999, len(scores))
    return abs(scores.mean()) * len(scores) ** 0.5 < 3.29 and low < (scores**2).sum() < high


def test_errors_of_the_median_against_a_plane():
    assert is_standard_normal(median_z_scores(40))


def test_median_from_the_margins_alone_is_rejected(monkeypatch):
    solve = median._solve
    first_level = np.array([1, 0, 0, 0])
    monkeypatch.setattr(median, "_solve", lambda g, w, spread: solve(g, w * first_level, spread))
    assert not is_standard_normal(median_z_scores(12))


def test_median_without_gradients_against_a_plane(plane):
    """A false alarm has a chance of about 1e-4 a point."""

    def labels_only(x):
        return (np.asarray(x) @ plane.weight > 0).astype(int)

    table = plane.measure(labels_only, plane.points[:1], plane.labels[:1], distances=True).table
    errors = abs(table["median_distance"] - abs(plane.scores[0]))
    assert (errors < 4 * table["median_distance_se"]).all()
    assert (table["median_distance_se"] < 0.1 * table["median_distance"]).all()


def test_distances_are_stored_and_leave_the_heat_unchanged(plane, plane_files, measure_files):
    plain, full = measure_files(*plane_files), measure_files(*plane_files, "--distances")
    np.testing.assert_array_equal(plain["tau"], full["tau"])
    np.testing.assert_allclose(full["distance"], np.abs(plane.scores), rtol=1e-3)
    assert "distance" not in plain


def test_misclassified_point_has_distance_0_and_no_saturation(plane, tmp_path):
    result = plane.measure(plane.module(), labels=[1, 1], distances=True, out=tmp_path)
    assert result.table["distance"][1] == 0
    assert np.isnan(result.table["isoperimetric_saturation"][1])
    assert "isoperimetric saturation" in result.summary()
    with pytest.raises(InputError, match="distances is False here and True there"):
        plane.measure(plane.module(), labels=[1, 1], out=tmp_path)


@pytest.mark.filterwarnings("ignore:The model's gradient")
@pytest.mark.parametrize("is_detached", [True, False])
def test_a_partly_detached_gradient_is_warned_of(is_detached):
    """The two halves of the margin have perpendicular normals, with no coordinate left out."""
    normals = torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1]]) / 2

    def model(x):
        seen, unseen = (x @ normals.T).T
        return 1 - seen - (unseen.detach() if is_detached else unseen)

    points = torch.zeros(1, 4)
    found = empirical.boundary_distance(model, points, output="logits")
    assert any("gradient does not point" in note for note in found.notes) == is_detached
    mended = empirical.boundary_distance(lambda x: model(x).detach(), points, output="logits")
    assert mended.table["distance"][0] == pytest.approx(0.5**0.5, rel=1e-2)


def opaque_plane(dim):
    """At the distance 1, with a normal along no axis."""
    normal = np.random.default_rng(0).standard_normal(dim)
    return lambda x: np.asarray(x) @ normal / np.linalg.norm(normal) - 1


def test_a_budget_that_leaves_no_room_for_differences_is_said_to_be_spent():
    search = partial(from_origin, opaque_plane(2000), 2000, output="logits")
    (short,) = search(max_evaluations=40_000).table.itertuples()
    assert (short.status, short.evaluations < 40_000, short.distance > 1.05) == (
        "budget_spent",
        True,
        True,
    )
    assert "about 64,000" in short.reason
    (ample,) = search(max_evaluations=64_000).table.itertuples()
    assert (ample.status, ample.distance) == ("ok", pytest.approx(1, rel=1e-3))


def test_a_median_that_differences_cannot_afford_is_left_out():
    options = {"radius": 7.0, "rtol": 0.3, "distances": True, "max_evaluations": 200_000}
    found = empirical.measure(opaque_plane(200), np.zeros((1, 200)), output="logits", **options)
    (row,) = found.table.itertuples()
    assert (row.status, row.distance) == ("ok", pytest.approx(1, rel=1e-3))
    assert np.isnan(row.median_distance)
    assert "the median distance needs a max_evaluations" in row.reason


def test_a_saturation_that_cannot_be_is_pointed_out():
    """Random rays find only long distances to a plane that returns labels in 200 dimensions."""
    scores, options = opaque_plane(200), {"radius": 7.0, "rtol": 0.3, "distances": True}
    with mock.patch.object(median, "_LEVEL_STEPS", (1, 1, 1)):
        found = empirical.measure(lambda x: scores(x) > 0, np.zeros((1, 200)), **options)
    assert "overestimated the distances" in found.table["reason"][0]
    assert "overestimated the distances" in found.summary()


@pytest.mark.parametrize("start", [0.3, 0.9])
def test_a_slope_that_is_nan_in_one_coordinate_does_not_turn_the_normal(start):
    """Three tests at 4 standard errors: a false alarm has a chance of 2e-4."""

    def model(x):
        unused = torch.where(x[:, 1] < -100, (start - x[:, 1]).sqrt(), 0)
        return 0.6 * x[:, 0] + 0.8 * x[:, 1] - 1 + unused

    options = {"normals": True, "distances": True, "rtol": 0.1, "output": "logits"}
    found = empirical.measure(model, np.zeros((1, 6), np.float32), **options)
    assert (abs(found.normals[0, :2] - [0.6, 0.8]) < 4 * found.normal_errors[0, :2]).all()
    (row,) = found.table.itertuples()
    assert abs(row.median_distance - 1) < 4 * row.median_distance_se


def test_unfinished_distances_are_not_compared():
    options = {"radius": 7.0, "rtol": 0.3, "distances": True, "output": "logits"}
    run = empirical.measure(lambda x: x[:, 0] - 1, np.zeros((3, 200), np.float32), **options)
    cut = replace(run, table=run.table.assign(status="budget_spent", distance=2.0))
    for other, is_compared in ((run, True), (cut, False)):
        table = empirical.compare({"first": run, "other": other}).table.dropna(subset="ratio")
        assert ("distance" in set(table["quantity"])) == is_compared


def linear_scores(weight, bias):
    weight, bias = torch.tensor(weight), torch.tensor(bias)
    return lambda x: x @ weight.T.to(x) + bias.to(x)


def distance_to_class(weight, bias, point, target, bounds=(None, None)):
    """By a quadratic program over all the faces at once."""
    faces, levels = weight[target] - weight, bias - bias[target]
    found = optimize.minimize(
        lambda x: ((x - point) @ (x - point), 2 * (x - point)), point, jac=True, method="SLSQP",
        bounds=[bounds] * len(point), constraints=optimize.LinearConstraint(faces, levels),
    )  # fmt: skip
    return found.fun**0.5 if found.success else np.inf


@pytest.mark.parametrize("has_gradients", [True, False])
@pytest.mark.parametrize(("target", "bounds"), [([0], None), ([0], (0, 1)), ([0, 1, 2], (0, 1))])
def test_a_target_is_reached_at_its_nearest_corner(target, bounds, has_gradients, monkeypatch):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(15, 12)) * rng.uniform(0.5, 5, 12), rng.normal(size=15)
    scores, points = linear_scores(weight, bias - weight.sum(1) / 2), rng.random((12, 12))
    points = points[~np.isin(scores(torch.tensor(points)).argmax(1), target)]
    box = bounds or (None, None)
    exact = np.array([
        [distance_to_class(weight, bias - weight.sum(1) / 2, x, k, box) for k in target]
        for x in points
    ])  # fmt: skip
    model = scores if has_gradients else lambda x: scores(x).detach()
    search = partial(empirical.boundary_distance, model, points, target=target, bounds=bounds)
    table = search().table
    np.testing.assert_allclose(table["distance"], exact.min(axis=1), rtol=5e-3)
    assert table["rival"].tolist() == exact.argmin(axis=1).tolist()
    monkeypatch.setattr(nearest, "reach_corners", lambda *_: None)
    assert not np.allclose(search().table["distance"], exact.min(axis=1), rtol=5e-3)


def test_a_ball_that_the_noise_flattens_is_found():
    centre, scale = np.array([1.5, 1, 0.8]), np.array([1, 0.03, 10])
    noise = empirical.Noise.scaled(scale)
    found = from_origin(
        lambda x: 1 - (x - x.new_tensor(centre)).norm(dim=1), 3, noise=noise, output="logits"
    )
    inside = {"type": "ineq", "fun": lambda u: 1 - np.sum((u * scale - centre) ** 2)}
    exact = optimize.minimize(lambda u: u @ u, centre / scale, constraints=inside, tol=1e-10).fun
    assert found.table["distance"][0] == pytest.approx(exact**0.5, rel=0.01)


def test_a_steep_class_with_a_low_score_is_not_passed_over():
    weight, bias = np.eye(12, 16, -1) * np.c_[[0.1] * 11 + [1]], np.r_[0, [-0.14] * 10, -1]
    (row,) = from_origin(linear_scores(weight, bias), 16).table.itertuples()
    assert (row.rival, row.distance) == (11, pytest.approx(1, rel=1e-3))


@pytest.mark.parametrize("target", [None, [1]])
def test_the_median_with_shallow_rivals_or_a_target(target):
    """Against the exact distances at other noisy points. False alarm 1e-4, at 4 standard errors."""
    weight, bias = np.eye(4, 8, -1) * np.c_[[0, 0.1, 0.1, 1]], np.array([0, -0.15, -0.15, -1])
    options = {"radius": 0.7 * 8**0.5, "distances": True, "target": target}
    (row,) = empirical.measure(
        linear_scores(weight, bias), np.zeros((1, 8)), **options
    ).table.itertuples()
    noisy = 0.7 * np.random.default_rng(0).standard_normal((2000, 8))
    if target:
        exact = [distance_to_class(weight, bias, x, 1) for x in noisy]
    else:
        exact = ([1.5, 1.5, 1] - noisy[:, :3]).min(axis=1)
    own_error = 1.25 * np.std(exact) / len(exact) ** 0.5
    assert (
        abs(row.median_distance - np.median(exact))
        < 4 * np.hypot(row.median_distance_se, own_error)
        < 0.2
    )


def test_a_point_from_the_cutting_planes_does_not_end_the_search(monkeypatch):
    torch.manual_seed(30)
    layers = [torch.nn.Linear(*sizes) for sizes in ((30, 32), (32, 32), (32, 10))]
    for layer in layers:
        layer.weight.data *= 3
    model = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh(), layers[2])
    search = partial(empirical.boundary_distance, model, torch.rand(40, 30), target=[3])
    with_cuts = search().table["distance"]
    monkeypatch.setattr(nearest, "reach_corners", lambda *_: None)
    assert (with_cuts / search().table["distance"]).max() < 1.05


def test_the_cutting_planes_stop_where_the_other_searches_do():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(5, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 4)
    )
    model[2].bias.data[3] = -10
    points = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
    found = empirical.boundary_distance(model, points, target=[3])
    assert set(found.table["status"]) == {"no_boundary"}


def test_the_probes_that_rank_the_rivals_may_leave_the_model_s_domain():
    scores = linear_scores(np.outer(np.arange(12) == 1, [0.0, 1]), np.r_[0, -0.05, [-5] * 10])
    found = empirical.boundary_distance(lambda x: scores(x.log()), np.float32([[1000, 1]]))
    assert found.table["distance"][0] == pytest.approx(np.expm1(0.05), rel=1e-3)


@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_infinite_slopes_at_black_pixels_give_the_distances_that_differences_give():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    points = torch.rand(40, 16) * (torch.rand(40, 16) > 0.3)
    with_gradients, without = (
        empirical.boundary_distance(model, points, bounds=(0, 1)).table["distance"]
        for model in (lambda x: net(x**0.45), lambda x: net(x**0.45).detach())
    )
    assert (with_gradients / without).max() < 1.2
