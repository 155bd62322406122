"""Fifty values to 15 digits, each computed elsewhere by two independent methods."""

import math
from functools import partial

import mpmath
import pytest

import heattheory as ht

CONCAVE = ht.BallExterior(dim=3072, radius=15, distance=0.075)
CONVEX = ht.Ball(dim=3072, radius=15, distance=0.0086)


def psi(shape, time):
    return partial(shape.hitting_probability, time)


def log10_cap(dim, height):
    def value(digits):
        return ht.cap_volume(dim=dim, height=height, log=True, digits=digits) / mpmath.log(10)

    return value


def flat_ratio(dim, volume):
    def value(digits):
        flat = ht.HalfSpace(dim=dim, distance=ht.cap_height(dim=dim, volume=volume, digits=digits))
        return flat.hitting_probability(mpmath.mpf(1) / dim, digits=digits) / volume

    return value


def wedge_exit(degrees):
    return psi(ht.Wedge(dim=2, distance=1, angle=math.radians(360 - degrees)), 1)


def centre_exit(dim):
    return psi(ht.BallExterior(dim=dim, radius=1, distance=1), 1 / dim)


def walk(steps):
    return partial(ht.walk_hitting_probability, distance=2.326, time=1, steps=steps)


REFERENCES = {
    "halfspace": (psi(ht.HalfSpace(dim=1, distance=1), 1), 0.317310507862914),
    "cap_n2": (partial(ht.cap_volume, dim=2, height=0.5), 0.195501109477885),
    "cap_n3": (partial(ht.cap_volume, dim=3, height=0.5), 0.15625),
    "cap_n784": (partial(ht.cap_volume, dim=784, height=0.1), 0.00249302092496041),
    "cap_n3072": (partial(ht.cap_volume, dim=3072, height=0.05), 0.00277504648398687),
    "cap_n150528": (partial(ht.cap_volume, dim=150528, height=0.01), 5.2250299474207e-05),
    "cap_log10_n784": (log10_cap(784, 0.9), -284.890246555173),
    "cap_log10_n3072": (log10_cap(3072, 0.5), -193.810668023019),
    "cap_log10_n150528": (log10_cap(150528, 0.5), -9406.13842085827),
    "flat_ratio_n2_mu10": (flat_ratio(2, 0.1), 3.31232777137532),
    "flat_ratio_n2": (flat_ratio(2, 0.01), 18.6385892269521),
    "flat_ratio_n3": (flat_ratio(3, 0.01), 12.6511455497381),
    "flat_tau_n3": (partial(ht.flat_saturation, dim=3, volume=0.01), 0.202483461600158),
    "flat_ratio_n784": (flat_ratio(784, 0.01), 2.02544465263031),
    "flat_tau_n784": (partial(ht.flat_saturation, dim=784, volume=0.01), 2.00534560354903),
    "flat_ratio_n3072": (flat_ratio(3072, 0.01), 2.00647646564541),
    "flat_tau_n3072": (partial(ht.flat_saturation, dim=3072, volume=0.01), 2.00137358754711),
    "flat_ratio_n150528": (flat_ratio(150528, 0.01), 2.00013205472503),
    "flat_tau_n150528": (partial(ht.flat_saturation, dim=150528, volume=0.01), 2.0000280962433),
    "cn_printed_n3": (partial(ht.isocapacity_constant, dim=3, time_factor=2), 93.059791234562),
    "cn_corrected_n3": (partial(ht.isocapacity_constant, dim=3), 1732.28802755021),
    "cn_printed_n784": (partial(ht.isocapacity_constant, dim=784, time_factor=2), 1.0),
    "cn_corrected_n784": (partial(ht.isocapacity_constant, dim=784), 2.11759736111276),
    "cn_printed_n3072": (partial(ht.isocapacity_constant, dim=3072, time_factor=2), 1.0),
    "cn_corrected_n3072": (partial(ht.isocapacity_constant, dim=3072), 2.05676706385384),
    "slab_exit": (psi(ht.SlabExterior(dim=1, distance=1, width=3), 1), 0.362746855975023),
    "box_exit": (psi(ht.BoxExterior(dim=3, half_widths=[1, 2, 3]), 1), 0.664783370117466),
    "cube_exit_n3072": (psi(ht.BoxExterior(dim=3072, half_widths=4), 1), 0.322401854908212),
    "wedge_exit_90": (wedge_exit(90), 0.729079877196604),
    "wedge_exit_120": (wedge_exit(120), 0.549743110112435),
    "wedge_exit_270": (wedge_exit(270), 0.169745014009058),
    "wedge_exit_360": (wedge_exit(360), 0.111657327862701),
    "ball_exit_n2": (centre_exit(2), 0.623164897296515),
    "ball_exit_n3": (centre_exit(3), 0.616725108481825),
    "ball_exit_n100": (centre_exit(100), 0.535685242424361),
    "ball_exit_n784": (centre_exit(784), 0.513329344630289),
    "ball_exit_n3072": (centre_exit(3072), 0.5067724465398),
    "ball_exit_offcentre_n3": (
        psi(ht.BallExterior(dim=3, radius=1, distance=0.5), 0.1),
        0.227688393141409,
    ),
    "ball_exit_offcentre_n100": (
        psi(ht.BallExterior(dim=100, radius=10, distance=5), 0.75),
        0.538766724616882,
    ),
    "ball_hit_n3": (psi(ht.Ball(dim=3, radius=1, distance=1), 1), 0.158655253931457),
    "ball_hit_n10": (psi(ht.Ball(dim=10, radius=1, distance=0.5), 0.25), 0.0294133812148443),
    "ball_hit_n100": (psi(ht.Ball(dim=100, radius=10, distance=0.25), 1.0), 0.0889325763227943),
    "cylinder_hit_n3": (psi(ht.Cylinder(dim=3, radius=1, distance=1), 1), 0.230081531033865),
    "bent_concave_mu": (partial(CONCAVE.relative_volume, 1), 0.0103623949312267),
    "bent_concave_psi": (psi(CONCAVE, 1 / 3072), 0.0151192719055636),
    "bent_convex_mu": (partial(CONVEX.relative_volume, 1), 0.0100897553296735),
    "bent_convex_psi": (psi(CONVEX, 1 / 3072), 0.167487590879469),
    "walk_100": (walk(100), 0.0172552178913082),
    "walk_200": (walk(200), 0.01799620956671),
    "walk_400": (walk(400), 0.0185533048735498),
}


@pytest.mark.parametrize(("digits", "tolerance"), [(None, 1e-11), (14, 1e-14)])
@pytest.mark.parametrize("name", REFERENCES)
def test_reference_value(name, digits, tolerance):
    compute, expected = REFERENCES[name]
    with mpmath.workdps(30):
        assert abs(compute(digits=digits) / expected - 1) < tolerance
