"""Exact manifolds, against dense samples of them and the definitions."""

import re

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree

import heattheory as ht

TORUS = ht.Torus(major_radius=3, minor_radius=2)
CLOSED = [ht.Circle(radius=2), ht.Sphere(radius=0.5), ht.Torus(minor_radius=0.5), TORUS]
MANIFOLDS = [*CLOSED, ht.FlatPatch(dim=4, half_widths=(1, 2))]


def projector(rows):
    return rows.swapaxes(-1, -2) @ rows


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=repr)
def test_projection_against_the_nearest_of_many_samples(manifold):
    points = 2 * np.random.default_rng(0).standard_normal((50, manifold.dim))
    points[0] = 0  # Where the nearest point need not be unique.
    cloud = manifold.sample(20_000, rng=1)
    nearest, _ = KDTree(cloud).query(points)
    assert (manifold.distance(points) <= nearest + 1e-12).all()
    assert KDTree(cloud).query(manifold.project(points))[0].max() < 0.2
    assert manifold.distance(cloud).max() < 1e-14


@pytest.mark.parametrize("manifold", [*MANIFOLDS, ht.Sphere(dim=7)], ids=repr)
def test_spaces_against_the_derivative_of_the_projection(manifold):
    points = manifold.sample(12, rng=0).reshape(3, 4, -1)
    tangent, normal = manifold.tangent_space(points), manifold.normal_space(points)
    assert tangent.shape == (3, 4, manifold.intrinsic_dim, manifold.dim)
    assert np.allclose(projector(np.concatenate([tangent, normal], axis=-2)), np.eye(manifold.dim))
    assert np.allclose(projector(tangent), projector(ht.Manifold.tangent_space(manifold, points)))
    assert np.allclose(projector(normal), projector(ht.Manifold.normal_space(manifold, points)))


@pytest.mark.parametrize("manifold", CLOSED, ids=repr)
def test_reach_against_federers_formula(manifold):
    """The reach is the least |q − p|² over twice the distance from q to the tangent plane at p."""
    points = manifold.sample(600, rng=0)
    chords = points[None] - points[:, None]
    heights = np.abs(np.einsum("pqd,pd->pq", chords, manifold.normal_space(points)[:, 0]))
    usable = heights > 1e-6
    least = ((chords**2).sum(axis=-1)[usable] / (2 * heights[usable])).min()
    assert manifold.reach - 1e-6 <= least <= 1.02 * manifold.reach


def test_torus_samples_are_uniform_by_area():
    """A false alarm has a chance of 0.001. Uniform angles are the wrong sampler."""
    x, y, z = TORUS.sample(4000, rng=0).T

    def fits(angles):
        return stats.kstest(angles, lambda a: (a + np.pi + 2 / 3 * np.sin(a)) / (2 * np.pi)).pvalue

    assert fits(np.arctan2(z, np.hypot(x, y) - 3)) > 0.001
    assert fits(np.random.default_rng(0).uniform(-np.pi, np.pi, 4000)) < 0.001


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ht.Circle(radius=0), "radius must be in (0, inf); got 0"),
        (lambda: ht.Sphere(dim=1), "dim must be a whole number in [2, inf)"),
        (lambda: ht.FlatPatch(dim=2), "half_widths must hold from 1 to 1 numbers"),
        (lambda: ht.Torus(minor_radius=2), "minor_radius must be in (0, major_radius)"),
        (lambda: ht.Circle().project([1, 2, 3]), "shape (..., 2); got (3,)"),
        (lambda: ht.Circle().sample(-1), "count must be a whole number"),
    ],
)
def test_a_bad_value_is_named_with_its_range(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()
