"""Shapes at the edges of their ranges, against closed forms."""

import mpmath
import numpy as np
import pytest
from scipy.special import gamma

import heattheory as ht


@pytest.mark.parametrize(("dim", "half"), [(2, 1e-9), (3, 0.01), (3, 0.1), (10, 0.2)])
def test_a_small_cube_round_the_origin_has_its_own_volume(dim, half):
    """The sampler's seed is fixed, and it promises 1e-3 with 99% confidence."""
    cube = ht.Cuboid(dim=dim, distance=0, sides=2 * half).shifted(-half * np.eye(dim)[0])
    ball = np.pi ** (dim / 2) / gamma(dim / 2 + 1)
    assert cube.relative_volume(1) == pytest.approx((2 * half) ** dim / ball, rel=1e-3, abs=0)


def test_a_small_tetrahedron_round_the_origin_has_the_density_there():
    normals, inradius = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], 0.003
    found = ht.Polytope(normals=normals, distances=-inradius).gaussian_measure(1)
    assert found == pytest.approx(8 * 3**0.5 * inradius**3 / (2 * np.pi) ** 1.5, rel=1e-3, abs=0)


@pytest.mark.parametrize("kind", [ht.Polytope, ht.PolytopeExterior])
@pytest.mark.parametrize("tilt", [0, 1e-16, 1e-12, 1e-9])
def test_a_repeated_face_counts_once(kind, tilt):
    normals = np.array([[1, 5e-13 - tilt], [1, 5e-13 + tilt], [0.6, 0.8]])
    for last in (2, 3):
        twice, once = (kind(normals=normals[first:last], distances=1) for first in (0, 1))
        assert twice.gaussian_measure(1) == pytest.approx(once.gaussian_measure(1), rel=1e-6)


def test_a_shifted_shape_refuses_digits_that_its_shift_lacks():
    ball = ht.Ball(dim=3, radius=1, distance=1).shifted([0, 1, 0])
    exact = mpmath.erfc((5**0.5 - 1) / 2**0.5) / 5**0.5
    assert abs(ball.hitting_probability(1, digits=15) / exact - 1) < 1e-14
    with pytest.raises(ht.AccuracyError, match="digits can be at most 15"):
        ball.hitting_probability(1, digits=40)


@pytest.mark.parametrize("kind", [ht.Ball, ht.BallExterior])
@pytest.mark.parametrize(("radius", "digits"), [(1e20, 5), (1e30, 15)])
def test_the_digits_of_a_huge_sphere_are_those_of_a_plane(kind, radius, digits):
    sphere = kind(dim=3, radius=radius, distance=0.5).facing([0, 1, 0])
    assert float(sphere.relative_volume(1, digits=digits)) == pytest.approx(5 / 32, rel=1e-5)


def test_a_far_corner_is_a_wedge():
    sine, cosine = np.sin(0.005), np.cos(0.005)
    corner = ht.Polytope(normals=[[sine, cosine], [sine, -cosine]], distances=160 * sine)
    wedge = ht.Wedge(dim=2, distance=160, angle=0.01).hitting_probability(1, log=True)
    assert corner.hitting_probability(1, log=True) == pytest.approx(wedge, abs=1e-6)


@pytest.mark.parametrize("distance", [1, 1e3, 1e6])
def test_the_allowed_shift_keeps_its_digits_far_from_the_boundary(distance):
    shift = ht.flat_allowed_shift(distance=distance, tolerance=1.1e-5, time=1)
    with mpmath.workdps(50):
        change = mpmath.ncdf(mpmath.mpf(shift) - distance) / mpmath.ncdf(-distance) - 1
    assert float(change) == pytest.approx(1.1e-5, rel=1e-9, abs=0)


def test_nothing_is_hit_at_a_time_of_minus_zero():
    assert ht.HalfSpace(dim=3, distance=1).hitting_probability(-0.0) == 0


def test_a_thin_shell_reaches_a_volume_near_the_rim():
    distance = ht.Shell(dim=100, distance=0.5, width=0.01).at_volume(0.01).distance
    assert distance == pytest.approx(0.99**0.01)
