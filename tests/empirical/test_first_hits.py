"""Normals, bending and roughness. A comparison at 4.5 errors has a false alarm chance of 1e-4."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import empirical
import heattheory as ht
from empirical import InputError
from empirical._engine.keys import point_keys
from empirical._inputs.model.adapter import ModelOptions, adapt
from empirical._methods.heat.error_sets import ErrorSets
from empirical._methods.heat.kernel import FirstHits
from empirical._methods.heat.normals import _edges, _from_gradients
from empirical._runs.flat import sphere_curvature, walk_share
from empirical._work.worker import cohort_of

NORMAL = np.random.default_rng(0).standard_normal(30)
NORMAL /= np.linalg.norm(NORMAL)
PLANES = {
    "gradients": lambda x: 1 - x @ torch.tensor(NORMAL),
    "scores": lambda x: 1 - np.asarray(x.detach()) @ NORMAL,
    "labels": lambda x: (np.asarray(x.detach()) @ NORMAL < 1).astype(int),
}


def at_origin(model, dim, sigma, **options):
    return empirical.measure(model, np.zeros((1, dim)), radius=sigma * dim**0.5, **options)


@pytest.mark.parametrize("kind", PLANES)
def test_the_mean_normal_of_a_plane(kind):
    output = "labels" if kind == "labels" else "logits"
    run = at_origin(PLANES[kind], 30, 0.7, normals=True, output=output)
    normal, row = run.normals[0], run.table.iloc[0]
    assert normal @ NORMAL / np.linalg.norm(normal) > 0.98
    assert abs(row.normal_length - 1) < 4.5 * row.normal_length_se + 1e-5
    if kind != "gradients":
        assert 0.5 < np.std((normal - NORMAL) / run.normal_errors[0]) < 1.6


@pytest.mark.parametrize("has_gradients", [True, False])
def test_nine_orthogonal_planes_have_a_mean_normal_of_a_third(has_gradients):
    def model(x):
        scores = torch.cat([0 * x[:, :1], x[:, :9] - 2.5], dim=1)
        return scores if has_gradients else scores.detach()

    row = at_origin(model, 12, 1, normals=True).table.iloc[0]
    assert abs(row.normal_length - 1 / 3) < 4.5 * row.normal_length_se < 0.2


@pytest.mark.parametrize(
    "second", [lambda x: x.detach(), lambda x: (255 * x).round() / 255], ids=["detached", "rounded"]
)
@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_a_normal_has_the_features_that_the_gradient_misses(second):
    """Four tests at 4.5 standard errors: a false alarm has a chance of 3e-5."""
    run = at_origin(lambda x: 1 - x[:, 0] - second(x[:, 1]), 4, 0.4, normals=True, output="logits")
    assert (abs(run.normals[0, :2] - 0.5**0.5) < 4.5 * run.normal_errors[0, :2]).all()


def test_clipped_pixels_do_not_cost_differences():
    weight, points = torch.linspace(1, 2, 400), np.zeros((1, 400), np.float32)
    options = {"bounds": (0, 1), "output": "logits", "rtol": 0.2, "normals": True}
    table = empirical.measure(lambda x: 20 - x @ weight, points, **options).table
    assert table.evaluations[0] < 128 * 2 * 400  # What differences at the fewest hits would take.


def test_paths_meet_the_front_of_a_thin_wall():
    run = at_origin(lambda x: (x[:, 0] - 1).abs() - 0.01, 4, 0.5, normals=True, output="logits")
    assert run.normals[0] == pytest.approx([1, 0, 0, 0], abs=1e-5)


def hits_at(model, nodes, **options):
    """The error set seen from the origin of the plane at σ = 1, and hits at these nodes."""
    origin, keys = np.zeros((1, 2)), point_keys(0, [0, 1])
    classifier = adapt(model, origin, ModelOptions(**options)).classifier
    cohort = cohort_of(classifier, classifier.points(origin), np.zeros(1, int), keys[:1])
    nodes, zeros = torch.tensor(nodes).to(cohort.origins), np.zeros(2, int)
    hits = FirstHits(zeros, zeros, keys, np.ones(2), np.ones(2), nodes, nodes, zeros + 1)
    return ErrorSets.unscaled(cohort, np.ones(1)), hits


def test_differences_are_taken_at_the_face_that_was_hit():
    """The error set is the disc of radius ½ round (1, 0). Hits lie at its front and back."""
    disc = empirical.as_classifier(ht.Ball(dim=2, radius=0.5, distance=0.5))
    edges = _edges(*hits_at(disc, [[0.55, 0], [1.45, 0]]))
    np.testing.assert_allclose(edges, [[0.5, 0], [1.5, 0]], atol=1e-3)


@pytest.mark.parametrize("steepness", [0.01, 0.1, 1, 10, 100])
def test_gradients_are_those_of_the_nearer_face_however_steep_it_is(steepness):
    def quadrant(x):
        return torch.minimum(steepness * (x[:, 0] - 0.5), x[:, 1] - 0.5)

    found = _from_gradients(*hits_at(quadrant, [[0.52, 0.6], [0.6, 0.52]], output="logits"))
    np.testing.assert_allclose(found, np.eye(2), atol=1e-6)


@pytest.mark.parametrize("power", [1, 1 / 3])
def test_a_face_that_lies_along_the_ray_keeps_its_normal(power):
    def quadrant(x):
        depth = torch.minimum(x[:, 0] - 1, x[:, 1])
        return depth.sign() * depth.abs() ** power

    nodes = [[1.02, 0.5], [1.04, 0.02]]
    found = _from_gradients(*hits_at(quadrant, nodes, output="logits"))
    np.testing.assert_allclose(found, np.eye(2), atol=1e-6)


@pytest.mark.parametrize(("dim", "volume"), [(3, 0.3), (4, 0.1)])
def test_the_curvature_of_a_plane_may_be_0_in_few_dimensions(dim, volume):
    """False alarm 1e-4 for each. The control carries τ's own limits over to the curvature."""
    points, options = np.zeros((240, dim)), {"volume": volume, "rtol": 0.1, "output": "logits"}
    table = empirical.measure(lambda x: 1 - x[:, 0], points, **options).table
    misses, control = ((table.curvature_low > 0) | (table.curvature_high < 0)).sum(), 0
    for row in table.itertuples():
        taus = row.tau_low, row.tau, row.tau_high
        low, middle, high = (sphere_curvature(dim, row.mu, tau / row.tau_flat) for tau in taus)
        low, high = (high, low) if low > middle or high < middle else (low, high)
        control += low > 0 or high < 0
    assert misses <= stats.binom.isf(1e-4, 240, 0.05) < control


def test_roughness_needs_more_than_one_step():
    with pytest.raises(InputError, match="one step has only its end"):
        at_origin(PLANES["gradients"], 30, 1, roughness=True, steps=1)


def test_normals_are_stored_and_change_no_other_value(tmp_path):
    given = PLANES["gradients"], np.array([np.zeros(30), 2 * NORMAL]), [1, 1]
    options = {"radius": 4, "rtol": 0.3, "output": "logits"}
    plain = empirical.measure(*given, **options)
    run = empirical.measure(*given, normals=True, roughness=True, out=tmp_path, **options)
    assert run.table.tau[0] == plain.table.tau[0]
    assert np.isnan(run.normals[1]).all()
    np.testing.assert_array_equal(empirical.load_run(tmp_path).normals, run.normals)
    assert len(empirical.plots.normal(run).axes[0].patches) == 15
    with pytest.raises(InputError, match="normals is False here"):
        empirical.measure(*given, roughness=True, out=tmp_path, **options)


# γ, the endpoint floor and ψ at time 1.
@pytest.mark.parametrize(
    ("shape", "gamma", "floor", "psi"),
    [
        (ht.HalfSpace(dim=8, distance=2), 0.022750, 0.045500, 0.045500),
        (ht.Ball(dim=3, radius=1, distance=1), 0.038536, 0.13038, 0.158655),
        (ht.Wedge(dim=2, distance=1, angle=np.pi / 2), 0.057480, 0.14239, 0.169745),
        (ht.Slab(dim=3, distance=2, width=0.1), 0.004886, 0.01363, 0.045500),
    ],
    ids=["plane", "sphere", "wedge", "slab"],
)
def test_bending_and_roughness_against_exact_values(shape, gamma, floor, psi):
    assert shape.hitting_probability(1.0) == pytest.approx(psi, rel=1e-4)
    model = empirical.as_classifier(shape)
    row = at_origin(model, shape.dim, 1, roughness=True, rtol=0.04).table.iloc[0]
    for name, exact in (("bending", floor / (2 * gamma)), ("roughness", psi / floor)):
        assert abs(row[name] - exact) < 4.5 * row[f"{name}_se"] <= 0.19 * row[name]
    if psi != floor:  # The negative control: these shapes do not pass for flat.
        assert row.bending - 1 > 3 * row.bending_se


@pytest.mark.parametrize("steps", [4, 64])
def test_a_plane_is_neither_bent_nor_rough_on_a_walk(steps):
    run = at_origin(PLANES["gradients"], 30, 0.7, roughness=True, steps=steps, output="logits")
    row = run.table.iloc[0]
    assert abs(row.bending - 1) < 4.5 * row.bending_se
    assert abs(row.roughness - 1) < 4.5 * row.roughness_se


def test_a_summary_speaks_of_bending_only_when_it_was_measured():
    model = empirical.as_classifier(ht.BallExterior(dim=30, radius=12, distance=3))
    assert "says little about bending" in at_origin(model, 30, 1, rtol=0.2).summary()
    assert "closes round the points" in at_origin(model, 30, 1, roughness=True).summary()


@pytest.mark.parametrize("steps", [1, 2, 4, 20])
@pytest.mark.parametrize("level", [0.1, 1.1, 2.33])
def test_the_flat_value_on_a_short_walk_is_that_of_a_count(steps, level):
    """The interpolation is allowed 0.5%. At four steps the shifted plane is off by up to 11%."""
    walks = np.random.default_rng(0).standard_normal((400_000, steps)).cumsum(axis=1)
    psi = (walks.max(axis=1) >= level * steps**0.5).mean()
    found = walk_share(level, steps) * 2 * special.ndtr(-level)
    assert found == pytest.approx(psi, abs=4.5 * (psi / len(walks)) ** 0.5 + 0.005 * psi)


def test_a_plot_has_the_point_s_own_normal_after_the_table_is_sorted():
    def bars():
        return [bar.get_width() for bar in empirical.plots.normal(run, 0).axes[0].patches]

    run = empirical.measure(
        lambda x: 2 - x.amax(dim=1), np.eye(2), output="logits", radius=1, rtol=0.3, normals=True
    )
    expected = bars()
    run.table.sort_values("index", ascending=False, inplace=True)
    assert bars() == expected
    assert max(expected) == pytest.approx(run.normals[0].max())
