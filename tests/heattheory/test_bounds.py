"""The inequalities, each against the shapes that should attain or obey it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import binom, binomtest

import heattheory as ht


@pytest.mark.parametrize("dim", [3, 4, 10, 784])
def test_a_tiny_ball_at_the_rim_attains_the_isocapacity_constant(dim):
    tiny = 1e-9
    ball = ht.Ball(dim=dim, radius=tiny, distance=1 - 2 * tiny)
    product = ball.saturation(1) * ht.isocapacity_constant(dim=dim)
    assert 1 < product < 1 + 1e-5


@given(st.integers(3, 40), st.floats(0.01, 1), st.floats(0.01, 2), st.floats(0.01, 10))
def test_capacity_bounds_the_hitting_probability_of_a_ball(dim, radius, distance, time):
    capacity = ht.ball_capacity(dim=dim, radius=radius)
    bound = ht.capacity_hitting_bound(
        dim=dim, capacity=capacity, radius=distance + 2 * radius, time=time
    )
    assert bound <= ht.Ball(dim=dim, radius=radius, distance=distance).hitting_probability(time)


@given(st.integers(3, 40), st.floats(0.01, 100))
def test_only_balls_attain_the_least_capacity(dim, half_length):
    unit = ht.ball_capacity(dim=dim, radius=1) / (dim * (dim - 2))
    assert ht.least_capacity(dim=dim, volume=unit) == pytest.approx(
        ht.spheroid_capacity(dim=dim, radius=1, half_length=1), rel=1e-11
    )
    capacity = ht.spheroid_capacity(dim=dim, radius=1, half_length=half_length)
    assert capacity >= ht.least_capacity(dim=dim, volume=unit * half_length) * (1 - 1e-11)


@pytest.mark.parametrize("radius", [0.5, 1e-6])
def test_needle_capacity_against_the_prolate_formula(radius):
    expected = 4 * np.pi * np.sqrt(1 - radius**2) / np.arccosh(1 / radius)
    assert ht.spheroid_capacity(dim=3, radius=radius, half_length=1) == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize("kind", [ht.HalfSpace, ht.Ball, ht.BallExterior])
def test_only_half_spaces_saturate_gaussian_isoperimetry(kind):
    shape = kind(dim=20, distance=2, **({} if kind is ht.HalfSpace else {"radius": 9}))
    median, gamma = shape.median_distance(1), shape.gaussian_measure(1)
    ratio = ht.isoperimetric_saturation(median_distance=median, gaussian_measure=gamma, time=1)
    assert ratio == pytest.approx(median / ht.isoperimetric_bound(gaussian_measure=gamma, time=1))
    assert ratio == pytest.approx(1) if kind is ht.HalfSpace else 0.8 < ratio < 0.999


@given(st.integers(3, 30), st.floats(0.001, 0.9), st.floats(0.01, 1))
def test_curvature_bounds_hold_for_balls(dim, distance, fraction):
    radius = fraction * (1 - distance) / 2
    ball = ht.Ball(dim=dim, radius=radius, distance=distance)
    known = {"dim": dim, "saturation": ball.saturation(1), "distance": distance, "radius": 1}
    assert ht.curvature_bound(**known) <= 1 / radius
    missing = ht.cap_volume(dim=dim, height=distance) - ball.relative_volume(1)
    assert ht.missing_volume_bound(**known) <= missing * (1 + 1e-12)


@pytest.mark.parametrize("radius", [0.2, 0.01])
def test_graph_curvature_bound_holds_for_a_rounded_rod(radius):
    """The rod holds the spike that starts one radius later, and lies in the half-space."""
    volume = ht.Spike(dim=3, distance=0.1 + radius, radius=radius, length=1).relative_volume(1)
    most_tau = ht.HalfSpace(dim=3, distance=0.1).hitting_probability(1 / 3) ** 3 / volume
    bound = ht.curvature_bound(dim=3, saturation=most_tau, distance=0.1, radius=1, graph=True)
    assert 0.3 / radius < bound <= 1 / radius


@pytest.mark.parametrize(
    ("dim", "curvature"),
    [(784, 0.1), (784, 1e-4), (784, -0.05), (3072, -1 / 12.3), (3, -0.5), (3, 1)],
)
def test_equivalent_curvature_recovers_the_sphere(dim, curvature):
    kind = ht.Ball if curvature > 0 else ht.BallExterior
    tau = kind(dim=dim, radius=1 / abs(curvature), distance=0).at_volume(0.01).saturation(1)
    found = ht.equivalent_curvature(dim=dim, saturation=tau, volume=0.01)
    assert found == pytest.approx(curvature, rel=1e-5)


def test_equivalent_curvature_of_flat_and_impossible_saturations():
    flat = ht.flat_saturation(dim=784, volume=0.01)
    found = ht.equivalent_curvature(dim=784, saturation=[flat, 0, 1.2, 101], volume=0.01)
    np.testing.assert_array_equal(found, [0, np.nan, np.nan, np.nan])


def test_equivalent_curvature_prefers_the_flatter_of_two_spheres():
    tight = ht.BallExterior(dim=784, radius=1.4, distance=0).at_volume(0.01).saturation(1)
    found = ht.equivalent_curvature(dim=784, saturation=tight, volume=0.01)
    assert 0 < found < 1 / 1.4
    same = ht.Ball(dim=784, radius=1 / found, distance=0).at_volume(0.01)
    assert same.saturation(1) == pytest.approx(tight, rel=1e-6)


@given(st.floats(0.1, 6), st.floats(1e-9, 0.99))
def test_a_straight_move_attains_the_flat_bound_and_its_inverse(distance, fraction):
    shift = distance * fraction
    before, after = (
        ht.HalfSpace(dim=1, distance=d).hitting_probability(1) for d in (distance, distance - shift)
    )
    known = {"distance": distance, "time": 1}
    assert ht.flat_perturbation_bound(shift=shift, **known) == pytest.approx(
        after - before, abs=1e-14
    )
    relative = ht.flat_perturbation_bound(shift=shift, relative=True, **known)
    assert ht.flat_allowed_shift(tolerance=relative, **known) == pytest.approx(
        shift, rel=1e-8, abs=0
    )


@pytest.mark.parametrize("moved", [-0.2, 0.2])
def test_the_sandwich_bound_covers_every_plane_between(moved):
    def psi(distance):
        return ht.HalfSpace(dim=1, distance=distance).hitting_probability(1)

    changes = [abs(psi(a) - psi(b + moved)) for a in (1, 1.5) for b in (1, 1.5)]
    assert (
        max(changes) <= ht.flat_perturbation_bound(distance=1, shift=0.2, time=1, gap=0.5) + 1e-15
    )


@given(st.integers(1, 50), st.floats(0.01, 10), st.floats(1e-3, 0.9), st.floats(0.01, 10))
def test_the_general_bound_holds_for_spheres_and_inverts(dim, radius, shift, time):
    bound = ht.perturbation_bound(dim=dim, distance=1, shift=shift)
    for kind in (ht.Ball, ht.BallExterior):
        before, after = (
            kind(dim=dim, radius=1 + radius, distance=d).hitting_probability(time)
            for d in (1, 1 - shift)
        )
        assert abs(after - before) <= bound
    assert ht.allowed_shift(dim=dim, distance=1, tolerance=bound) == pytest.approx(shift)


def test_a_half_line_nearly_attains_the_general_bound():
    change = ht.flat_perturbation_bound(distance=1, shift=1e-6, time=1)
    assert change / ht.perturbation_bound(dim=1, distance=1, shift=1e-6) == pytest.approx(
        0.968, abs=1e-3
    )


@given(st.integers(1, 500), st.floats(0.01, 0.99), st.floats(0, 0.5))
def test_concentration_against_binomial_tails(samples, mean, deviation):
    tail = binom.sf(np.ceil(samples * (mean + deviation)) - 1, samples, mean)
    assert tail <= ht.concentration_bound(samples=samples, deviation=deviation)


@pytest.mark.parametrize("failure", [None, 0.05])
def test_generalisation_slack_is_where_the_union_bound_meets_the_failure_probability(failure):
    family = {"parameters": 3, "levels": 4, "samples": 900, "failure_probability": failure}
    slack = ht.generalisation_bound(mean_hitting_probability=0.1, eta=0.02, **family) - 0.12
    assert 4**3 * ht.concentration_bound(samples=900, deviation=slack) == pytest.approx(
        failure or 4**-3
    )


@pytest.mark.parametrize(("inflation", "keeps_promise"), [(1, True), (np.sqrt(20 / 2), False)])
def test_sparsify_keeps_its_promise_only_with_the_factor_of_the_rows(inflation, keeps_promise):
    """One-sided at level 1e-6. Inflating α by √(h/2) takes that factor away."""
    matrix, x, rng = np.ones((20, 500)), np.ones(500), np.random.default_rng(0)
    limit = 0.25 * np.linalg.norm(matrix) * np.linalg.norm(x)
    assert ht.allowed_alpha(matrix, x, shift=limit) == pytest.approx(0.25)
    draws = (ht.sparsify(matrix, alpha=0.25 * inflation, beta=0.2, rng=rng) for _ in range(200))
    failures = sum(np.linalg.norm(draw @ x - matrix @ x) > limit for draw in draws)
    assert (
        binomtest(int(failures), 200, 0.2, alternative="greater").pvalue > 1e-6
    ) == keeps_promise


def test_sparsify_is_unbiased_at_each_size_of_entry():
    """Three binomial tests at level 1e-6; twice the rate is rejected."""
    sizes = np.array([1.0, -2.0, 3.0])
    thinned = ht.sparsify(np.repeat(sizes, 20_000)[None], alpha=0.02, beta=0.5, rng=1).toarray()
    for size, part in zip(sizes, thinned.reshape(3, -1), strict=True):
        (kept,) = set(part) - {0}
        assert binomtest(np.count_nonzero(part), part.size, size / kept).pvalue > 1e-6
        assert binomtest(np.count_nonzero(part), part.size, 2 * size / kept).pvalue < 1e-6


@pytest.mark.parametrize("matrix", [[[1.0]], [[0.0, 0.0]], [[1e200, 0], [0, -1e200]]])
def test_sparsify_keeps_dominant_entries_as_they_are(matrix):
    for given_as in (matrix, sparse.csr_array(matrix)):
        thinned = ht.sparsify(given_as, alpha=0.5, beta=0.5)
        assert isinstance(thinned, sparse.sparray)
        np.testing.assert_array_equal(thinned.toarray(), matrix)
