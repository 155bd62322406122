"""The cone, the spike, the boxes and the walk against deterministic methods of other kinds."""

from itertools import pairwise

import mpmath
import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import dblquad, quad
from scipy.sparse.linalg import splu
from scipy.special import ive, log_ndtr, ndtr, zeta

import heattheory as ht
from heattheory._curvature import interpolated_curvature


def finite_volume_spike(dim, cells):
    """ψ at time 1 for distance 1, radius ½ and length 1, by backward Euler on a square grid."""
    h = 1 / cells
    x, rho = np.arange(-4 * cells, 5 * cells + 1) * h, np.arange(4 * cells + 1) * h
    faces = rho[:-1] + h / 2
    mass = np.diff(np.r_[0, faces, rho[-1]] ** (dim - 1)) / (dim - 1)

    def stiffness(weights):
        step = sparse.eye(weights.size, weights.size + 1, 1) - sparse.eye(
            weights.size, weights.size + 1
        )
        return step.T @ sparse.diags(weights) @ step

    radial = sparse.diags(1 / mass) @ stiffness(faces ** (dim - 2) / h)
    operator = sparse.kronsum(radial, stiffness(np.full(x.size - 1, h**-2))).tocsr() / 2
    free = ~np.outer(np.abs(x - 1.5) < 0.5 + h / 2, rho < 0.5 + h / 2).ravel()
    steps = 4 * cells
    solve = splu((sparse.eye(free.sum()) + operator[free][:, free] / steps).tocsc()).solve
    survival = np.ones(free.sum())
    for _ in range(steps):
        survival = solve(survival)
    return 1 - survival[4 * cells * rho.size]


@pytest.mark.parametrize("dim", [2, 3, 5])
def test_spike_against_finite_volumes(dim):
    # The time step leaves an error of order h, and the re-entrant rim one of order h^(4/3).
    cells = np.array([4, 8, 12, 20])
    orders = (1.0 / cells[:, None]) ** [0, 1, 4 / 3, 2]
    limit = np.linalg.solve(orders, [finite_volume_spike(dim, c) for c in cells])[0]
    spike = ht.Spike(dim=dim, distance=1, radius=0.5, length=1)
    assert spike.hitting_probability(1) == pytest.approx(limit, rel=2e-3)


def test_thin_spike_follows_the_cylinder_scaling():
    def excess(radius):
        tau = ht.Spike(dim=4, distance=0.4, radius=radius, length=0.5).saturation(1)
        return tau / ht.cylinder_scaling(dim=4, radius=radius)

    assert excess(1e-4) == pytest.approx(excess(1e-3), rel=0.1)


@pytest.mark.parametrize("dim", [3, 4, 5, 10])
def test_infinite_cylinder_follows_the_cylinder_scaling(dim):
    def log_excess(radius):
        tau = ht.Cylinder(dim=dim, distance=0.5, radius=radius).saturation(1, log=True)
        return tau - ht.cylinder_scaling(dim=dim, radius=radius, log=True)

    assert log_excess(1e-60) == pytest.approx(log_excess(1e-40), abs=0.02 if dim == 3 else 1e-8)


@pytest.mark.parametrize(("dim", "angle"), [(3, 1.5), (6, 2.4)])
def test_cone_against_its_eigenfunction_series(dim, angle):
    nu, edge, y = dim / 2 - 1, np.pi - angle / 2, 0.5

    def mode(mu, polar=edge):
        return mpmath.hyp2f1(nu + mu, nu - mu, nu + 0.5, np.sin(polar / 2) ** 2)

    grid = nu + np.arange(0.1, 14, 0.5)
    survival = 0
    for low, high in pairwise(grid):
        if mode(low) * mode(high) < 0:
            mu = float(mpmath.findroot(mode, (low, high), solver="anderson"))
            mean, norm = (
                quad(lambda p, k=k, mu=mu: mode(mu, p) ** k * np.sin(p) ** (dim - 2), 0, edge)[0]
                for k in (1, 2)
            )
            radial, _ = quad(
                lambda s, mu=mu: s ** (nu + 1) * np.exp(-((s - 1) ** 2) / 2) * ive(mu, 2 * y * s),
                0,
                14,
            )
            survival += mean / norm * radial
    cone = ht.Cone(dim=dim, distance=1, angle=angle)
    assert cone.hitting_probability(1) == pytest.approx(1 - survival, rel=1e-7)


@pytest.mark.parametrize(("dim", "distance"), [(3, 10), (3072, 10), (150528, 2)])
def test_flat_cone_in_the_tail_and_in_high_dimension(dim, distance):
    value = ht.Cone(dim=dim, distance=distance, angle=np.pi).hitting_probability(1, log=True)
    assert value == pytest.approx(np.log(2) + log_ndtr(-distance), abs=1e-11)


def test_right_angled_corner_factorises():
    corner = ht.Wedge(dim=2, distance=np.sqrt(2) * np.array(9.0), angle=1.5 * np.pi)
    assert corner.hitting_probability(1) == pytest.approx(4 * ndtr(-9), rel=1e-11, abs=0)


def test_box_volumes_against_quadrature():
    def shared(low, high, half_y, half_z):
        def height(y, x):
            return min(half_z, np.sqrt(max(1 - x * x - y * y, 0)))

        def reach(x):
            return min(half_y, np.sqrt(1 - x * x))

        return 4 * dblquad(height, low, high, 0, reach, epsabs=1e-7)[0] / (4 * np.pi / 3)

    outside = ht.BoxExterior(dim=3, half_widths=[0.5, 0.6, 0.7]).relative_volume(1)
    inside = ht.Cuboid(dim=3, distance=0.2, sides=[0.6, 1.2, 1.4]).relative_volume(1)
    assert outside == pytest.approx(1 - shared(-0.5, 0.5, 0.6, 0.7), rel=1e-6)
    assert inside == pytest.approx(shared(0.2, 0.8, 0.6, 0.7), rel=1e-6)


def test_cube_exterior_volume_in_the_tail_is_the_sum_of_its_caps():
    value = ht.BoxExterior(dim=3072, half_widths=0.6).relative_volume(1, log=True)
    assert value == pytest.approx(
        np.log(6144) + ht.cap_volume(dim=3072, height=0.6, log=True), abs=1e-8
    )


@pytest.mark.parametrize("steps", [1, 2, 7, 100])
def test_walk_from_the_boundary_against_sparre_andersen(steps):
    with mpmath.workdps(40):
        expected = 1 - mpmath.binomial(2 * steps, steps) / 4**steps
        for digits, tolerance in [(None, 1e-13), (25, 1e-25)][: 2 if steps < 10 else 1]:
            value = ht.walk_hitting_probability(distance=0, time=1, steps=steps, digits=digits)
            assert abs(value / expected - 1) < tolerance


@pytest.mark.parametrize("level", [3, 12, 60])
def test_two_step_walk_against_quadrature_in_the_tail(level):
    def ends_beyond(x):
        return mpmath.npdf(x) * mpmath.ncdf(x - level) / mpmath.ncdf(-level / mpmath.sqrt(2))

    share = mpmath.quad(ends_beyond, [-20, level / 2, level])
    expected = mpmath.log(mpmath.ncdf(-level) + share * mpmath.ncdf(-level / mpmath.sqrt(2)))
    value = ht.walk_hitting_probability(distance=level, time=2, steps=2, log=True)
    assert value == pytest.approx(float(expected), abs=1e-9)


def test_long_walk_approaches_the_shifted_boundary():
    shift = -zeta(0.5) / np.sqrt(2 * np.pi * 2500)
    value = ht.walk_hitting_probability(distance=2, time=1, steps=2500)
    assert value == pytest.approx(2 * ndtr(-2 - shift), rel=1e-3)


@pytest.mark.parametrize("dim", [2, 64, 3072])
def test_interpolated_curvature_against_the_solver(dim):
    for over_flat in (0.5, 0.9, 1.1, 3.0):
        saturation = over_flat * ht.flat_saturation(dim=dim, volume=0.02)
        exact = ht.equivalent_curvature(dim=dim, saturation=saturation, volume=0.02)
        rough = interpolated_curvature(dim, saturation, 0.02)
        assert rough == pytest.approx(exact, rel=5e-3, nan_ok=True)
