"""Relative accuracy far below 1e-300 and up to a million dimensions, against other methods."""

import flint
import mpmath
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import log_ndtr
from scipy.stats import ncx2

import heattheory as ht
from heattheory._numerics.bessel import log_scaled_bessel
from heattheory._numerics.special import log_gamma_probabilities

DIMS = [1, 2, 3, 10, 100, 784, 3072, 150528, 10**6]


def arb_cap(dim, height):
    """∫sinⁿ by Arb's rigorous quadrature, over all but the part below exp(-100) of the peak."""
    if height < 0:
        return 1 - arb_cap(dim, -height)
    rim, n = (1 - height**2).sqrt(), flint.arb(dim)
    start = (rim * (-100 / n).exp()).asin()
    area = flint.acb.integral(
        lambda x, _: (x.sin() / rim) ** dim, start, height.acos(), rel_tol=1e-30
    )
    return (
        area.real * rim**dim * (n / 2 + 1).gamma() / ((n + 1) / 2).gamma() / flint.arb.pi().sqrt()
    )


def enclosed_log(enclose):
    """The logarithm of a value in Arb, at the first precision that pins it down."""
    for bits in (200, 2000, 20000):
        with flint.ctx.workprec(bits):
            value = enclose().log()
        if value.rad() < 1e-20:
            return float(value)
    raise AssertionError("Arb gave no tight enclosure")


def close_in_log(expected, tolerance):
    """A relative ``tolerance`` on the value itself, plus the rounding of a large logarithm."""
    return pytest.approx(expected, abs=tolerance, rel=1e-13)


@pytest.mark.parametrize("dim", DIMS)
def test_half_space_against_arb(dim):
    heights = [z / dim**0.5 for z in (1e-9, 0.5, 3, 20, 37, 45) if z * z < dim] + [1 - 1e-12]
    for height in heights:
        flat, h = ht.HalfSpace(dim=dim, distance=height), flint.arb(height)
        log_mu = enclosed_log(lambda h=h: arb_cap(dim, h))
        log_psi = enclosed_log(lambda h=h: (h * (flint.arb(dim) / 2).sqrt()).erfc())
        assert flat.relative_volume(1, log=True) == close_in_log(log_mu, 1e-12)
        assert flat.hitting_probability(1 / dim, log=True) == close_in_log(log_psi, 1e-12)
        assert flat.relative_volume(1) == pytest.approx(np.exp(log_mu), rel=1e-11, abs=1e-305)


@pytest.mark.parametrize("dim", DIMS[2:])
@pytest.mark.parametrize("volume", [1e-12, 0.01, 0.3, 0.5, 0.9])
def test_cap_height_inverts_the_cap(dim, volume):
    height = flint.arb(float(ht.cap_height(dim=dim, volume=volume)))
    assert enclosed_log(lambda: arb_cap(dim, height)) == close_in_log(np.log(volume), 1e-9)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize(("shape", "side"), [(ht.Ball, 1), (ht.BallExterior, -1)])
def test_sphere_volume_against_arb(dim, shape, side):
    for radius, z in [(3 * dim**0.5, 2), (3 * dim**0.5, 37), (1e4 * dim, 37)]:
        distance = min(z / dim**0.5, 1 - 1e-9)

        def lens(radius=radius, distance=distance):
            big = flint.arb(radius)
            centre = big + side * flint.arb(distance)
            own = arb_cap(dim, side * (centre**2 + 1 - big**2) / (2 * centre))
            return own + side * big**dim * arb_cap(
                dim, (centre**2 + big**2 - 1) / (2 * centre * big)
            )

        value = shape(dim=dim, radius=radius, distance=distance).relative_volume(1, log=True)
        assert value == close_in_log(enclosed_log(lens), 1e-9)


def test_nearly_centred_sphere_volume_does_not_cancel():
    offset = 2.0**-40
    crescent = ht.BallExterior(dim=3, radius=1, distance=1 - offset).relative_volume(1)
    assert crescent == pytest.approx(0.75 * offset, rel=1e-12, abs=0)


@pytest.mark.parametrize("order", [-0.5, 0, 0.5, 4, 49.5, 50, 391, 1535])
@pytest.mark.parametrize("kind", [1, -1])
def test_bessel_against_arb(order, kind):
    points = np.outer([1e-9, 1e-3, 1, 30, 49, 51, 70, 400], np.exp([0j, 0.78j])).ravel()
    with np.errstate(all="ignore"):
        values = log_scaled_bessel(kind, order, points)
    for z, value in zip(points, values, strict=True):
        bessel = flint.acb(z).bessel_i if kind > 0 else flint.acb(z).bessel_k
        for bits in (100, 400, 1600):
            with flint.ctx.workprec(bits):
                ratio = flint.acb(value).exp() / bessel(order, scaled=True)
            if ratio.rad() < 1e-20:
                break
        assert abs(ratio - 1) < 1e-12 + 1e-15 * abs(value), z


@pytest.mark.parametrize("z", [1e-6, 0.1, 3, 37, 300, 1e5])
@pytest.mark.parametrize("radius", [1e-6, 1, 1e9])
def test_ball_in_three_dimensions_against_its_closed_form(z, radius):
    expected = np.log(2 * radius / (radius + z)) + log_ndtr(-z)
    value = ht.Ball(dim=3, radius=radius, distance=z).hitting_probability(1, log=True)
    assert value == close_in_log(expected, 1e-10)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize(("shape", "side"), [(ht.Ball, 1), (ht.BallExterior, -1)])
@pytest.mark.parametrize("z", [2, 37])
def test_huge_sphere_against_constant_drift(dim, shape, side, z):
    """The distance to the centre drifts by (n - 1)/(2R); the error in that is of order n z²/R²."""
    radius = 1e7 * dim**0.5
    drift = side * (dim - 1) / (2 * radius)
    expected = np.logaddexp(log_ndtr(-z - drift), log_ndtr(drift - z) - 2 * drift * z)
    value = shape(dim=dim, radius=radius, distance=z).hitting_probability(1, log=True)
    assert value == close_in_log(expected, 1e-10)


@pytest.mark.parametrize(("dim", "time"), [(2, 7e-4), (10, 7e-4), (784, 3e-4), (3072, 1.45e-4)])
def test_deep_exit_against_a_parabolic_contour_with_series(dim, time):
    """mpmath's own ₀F₁ on another contour: neither Debye's expansion nor Euler's sum is shared."""
    with mpmath.workdps(30):
        order, saddle = mpmath.mpf(dim) / 2 - 1, 1 / mpmath.mpf(time) - dim / 2

        def node(y):
            root = mpmath.mpc(saddle, y / mpmath.sqrt(time))
            rate = (root**2 - order**2) / 2
            series = mpmath.hyp0f1(order + 1, rate / 2, maxterms=10**6, maxprec=10**5)
            return mpmath.re(mpmath.exp(rate * time) * root / (rate * series))

        total = sum(node(y) for y in np.arange(0.25, 14, 0.5)) / (2 * mpmath.pi * mpmath.sqrt(time))
        expected = float(mpmath.log(total))
    assert expected < -400
    value = ht.BallExterior(dim=dim, radius=1, distance=1).hitting_probability(time, log=True)
    assert value == close_in_log(expected, 1e-10)


@pytest.mark.parametrize("dim", [2, 100, 3072, 10**6])
def test_mean_exit_time_is_the_martingale_value(dim):
    shape, mean = ht.BallExterior(dim=dim, radius=1, distance=0.5), 0.75 / dim
    low, high = mean * max(0, 1 - 20 / dim**0.5), mean * (1 + 40 / dim**0.5)
    area, _ = quad(lambda t: 1 - shape.hitting_probability(t), low, high, epsabs=1e-10 * mean)
    assert low + area == pytest.approx(mean, rel=1e-9, abs=0)


@pytest.mark.parametrize("dim", DIMS[3:])
def test_ball_is_ever_hit_with_the_harmonic_probability(dim):
    distance = np.expm1(690 / (dim - 2))
    value = ht.Ball(dim=dim, radius=1, distance=distance).hitting_probability(1e90, log=True)
    assert value == close_in_log(-690, 1e-10)


@pytest.mark.parametrize("dim", [1, 2, 5, 784])
def test_sphere_gaussian_measure_against_noncentral_chi_squared(dim):
    inside = ht.Ball(dim=dim, radius=dim**0.5, distance=1).gaussian_measure(1)
    outside = ht.BallExterior(dim=dim, radius=2 * dim**0.5, distance=1.5).gaussian_measure(1)
    assert inside == pytest.approx(ncx2.cdf(dim, dim, (dim**0.5 + 1) ** 2), rel=1e-9, abs=0)
    assert outside == pytest.approx(
        ncx2.sf(4 * dim, dim, (2 * dim**0.5 - 1.5) ** 2), rel=1e-9, abs=0
    )


@pytest.mark.parametrize("order", [0.5, 20, 999, 1001, 1e4])
def test_incomplete_gamma_against_arb(order):
    for x in [1e-30, order / 2, 2 * order + 800, *(order + z * order**0.5 for z in (-4.2, 1, 4.2))]:
        if x > 0:
            with np.errstate(all="ignore"):
                value = log_gamma_probabilities(order, np.asarray(x))[x >= order]
            tail = flint.arb(x).gamma_upper if x >= order else flint.arb(x).gamma_lower
            expected = enclosed_log(lambda tail=tail: tail(order, regularized=1))
            assert value == close_in_log(expected, 1e-11)
