"""Shapes at the edges of their ranges, against closed forms."""

import mpmath
import numpy as np
import pytest
import sympy
from scipy.special import gamma, ndtr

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


X = sympy.Symbol("x", positive=True)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        (lambda x: ht.certified_radius(hitting_probability=2.7e-17, time=x), 1),
        (lambda x: ht.gradual_attack_bound(hitting_probability=1e-20, shift=x, time=1), 9),
        (lambda x: ht.allowed_shift(dim=3, distance=x, tolerance=1e-17), 1),
        (lambda x: ht.perturbation_bound(dim=x, distance=1.0, shift=1e-17), 3),
        (lambda x: ht.BoxExterior(dim=x, half_widths=9.0).gaussian_measure(1.0), 784),
        (lambda x: ht.Ball(dim=4, radius=1, distance=1).shifted([0, 1, 0, 0]).saturation(x), 2),
    ],
)
def test_floats_beside_a_symbol_give_the_value_that_numbers_do(formula, value):
    assert float(formula(X).subs(X, value)) == pytest.approx(formula(value), rel=1e-9, abs=0)


def test_the_formula_of_a_ball_s_gamma_holds_in_one_dimension():
    formula = ht.Ball(dim=X, radius=1, distance=1).gaussian_measure(1).formula
    assert float(formula.subs(X, 1)) == pytest.approx(ndtr(-1) - ndtr(-3))


def test_a_custom_gamma_that_contradicts_the_margin_is_refused():
    shape = ht.CustomShape(dim=2, margin=lambda x: 1 - x[..., 0], gamma=lambda t: ndtr(t**-0.5))
    with pytest.raises(ValueError, match="one of them is wrong"):
        shape.hitting_probability(0.1)


def test_bounds_hold_where_float64_gives_out():
    flat = ht.HalfSpace(dim=784, distance=1)
    for psi, time in (None, 1e-20), (flat.hitting_probability, 1e-4):
        shape = ht.CustomShape(dim=784, margin=flat.signed_distance, psi=psi)
        lower, upper = shape.hitting_probability_bounds(time, log=True)
        assert lower <= flat.hitting_probability(time, log=True) <= upper


@pytest.mark.parametrize(("radius", "dtype"), [(1, np.float32), (1e-6, np.float64)])
def test_tangents_from_a_coarse_projection_or_of_a_tiny_ring(radius, dtype):
    class Ring(ht.Manifold):
        dim, intrinsic_dim = 3, 1

        def project(self, points):
            flat = np.asarray(points, dtype) * np.array([1, 1, 0], dtype)
            return (radius * flat / np.linalg.norm(flat, axis=-1, keepdims=True)).astype(float)

    angles = np.linspace(0.1, 6, 20)
    normals = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    assert np.abs(np.sum(Ring().tangent_space(radius * normals)[:, 0] * normals, 1)).max() < 1e-4


@pytest.mark.parametrize("half", [1e-11, 1e-4, 0.01])
def test_a_thin_plate_round_the_origin_has_its_width_times_its_section(half):
    normals = [[1, 0, 0], [-1, 0, 0], [0, 1, 0], [1e-3, 0.6, 0.8]]
    plate = ht.Polytope(normals=normals, distances=[-half, -half, -9, -1])
    expected = 2 * half / np.sqrt(2 * np.pi) * ndtr(1)
    assert plate.gaussian_measure(1) == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("side", [1e-4, 1e-6, 1e-8])
def test_a_tiny_square_has_the_volume_of_its_area(side):
    normals, half = [[1, 0], [-1, 0], [0, 1], [0, -1]], side / 2
    square = ht.Polytope(normals=normals, distances=[1, -1 - side, -half, -half])
    assert square.relative_volume(2.5) == pytest.approx(side**2 / (np.pi * 2.5**2), rel=1e-6, abs=0)


@pytest.mark.parametrize("shift", [1e-18, 1e-12, 1e-6])
@pytest.mark.parametrize(("distance", "time"), [(1, 1), (10, 1e-6), (1e6, 1e-6), (1e-3, 1e-12)])
def test_the_relative_change_far_from_a_plane_keeps_its_digits(distance, time, shift):
    given = {"distance": distance, "time": time, "shift": shift, "relative": True, "log": True}
    exact = float(ht.flat_perturbation_bound(**given, digits=20))
    assert ht.flat_perturbation_bound(**given) == pytest.approx(exact, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize(("distance", "time"), [(15, 1), (100, 1), (1.7, 1e-12)])
def test_the_allowed_shift_far_from_a_plane_to_many_digits(distance, time):
    given = {"distance": distance, "time": time, "digits": 25}
    shift = ht.flat_allowed_shift(tolerance=1, **given)
    assert abs(ht.flat_perturbation_bound(shift=shift, relative=True, **given) - 1) < 1e-20


def test_what_cannot_be_computed_raises_our_own_error():
    with pytest.raises(ht.AccuracyError, match="does not converge"):
        ht.Cone(dim=3, distance=1, angle=1e-8).hitting_probability(1.0)
    with pytest.raises(ht.AccuracyError, match="no distance in float64"):
        ht.HalfSpace(dim=2, distance=1).at_volume(1e-30)
