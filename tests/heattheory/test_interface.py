"""Edges of the domains, error messages, and what an import loads."""

import doctest
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy

import heattheory as ht

MANUAL = Path(__file__).parents[2] / "docs" / "formulas.md"
FLAT = ht.HalfSpace(dim=3, distance=1)
CUBE = ht.Cuboid(dim=3, distance=1, sides=1)
SPIKE = ht.Spike(dim=30, distance=1, radius=0.01, length=1)


def test_import_loads_no_heavy_library():
    code = "import sys, heattheory; print({'torch', 'matplotlib', 'sympy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_manual_names_everything_public():
    manual = MANUAL.read_text(encoding="utf-8")
    assert [name for name in ht.__all__ if f"`{name}" not in manual] == []


def test_the_examples_in_the_manual_run():
    failed, attempted = doctest.testfile(str(MANUAL), module_relative=False, encoding="utf-8")
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ht.HalfSpace(dim=2.5, distance=1),
            "dim must be a whole number in [1, inf); got 2.5",
        ),
        (lambda: ht.Wedge(dim=1, distance=1, angle=1), "dim must be a whole number in [2, inf)"),
        (lambda: ht.HalfSpace(dim=3, distance=-1), "distance must be in [0, inf); got -1"),
        (lambda: ht.BallExterior(dim=3, radius=1, distance=2), "distance must be in [0, 1]; got 2"),
        (lambda: ht.SlabExterior(dim=3, width=1, distance=0.7), "distance must be in [0, 0.5]"),
        (lambda: ht.Cone(dim=3, distance=1, angle=4), "angle must be in (0, 3.14159"),
        (lambda: ht.Cuboid(dim=3, distance=1, sides=[1, 2]), "sides must be one number or 3"),
        (lambda: ht.BoxExterior(dim=2, half_widths=[1, 0]), "half_widths must be in (0, inf)"),
        (lambda: FLAT.hitting_probability([1, np.nan, 2]), "time must be in [0, inf); got nan"),
        (lambda: FLAT.relative_volume(0), "radius must be in (0, inf); got 0"),
        (lambda: FLAT.saturation(1, digits=0), "digits must be a whole number"),
        (lambda: FLAT.saturation(sympy.Symbol("r"), digits=9), "digits= needs numbers"),
        (lambda: FLAT.signed_distance(np.zeros((5, 2))), "shape (..., 3); got (5, 2)"),
        (lambda: FLAT.at_volume(0.7), "volume must be in [0, 0.5]"),
        (lambda: CUBE.relative_volume(2, digits=20), "μ of a Cuboid has no closed form"),
        (lambda: SPIKE.hitting_probability(1, digits=20), "ψ of a Spike has no closed form"),
        (lambda: ht.isocapacity_constant(dim=2), "dim must be a whole number in [3, inf)"),
        (lambda: ht.flat_saturation(dim=3, volume=0), "volume must be in (0, 1]"),
        (
            lambda: ht.perturbation_bound(dim=3, distance=1, shift=1),
            "shift must be in [0, distance)",
        ),
        (
            lambda: ht.sparsify([1, 2], alpha=1, beta=0.1),
            "matrix must have shape (outputs, inputs)",
        ),
        (lambda: ht.sparsify([[np.inf]], alpha=1, beta=0.1), "matrix must be in (-inf, inf)"),
    ],
)
def test_a_bad_value_is_named_with_its_range(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize("value", ["1", None, 1j, True, [1, 2]])
def test_a_parameter_must_be_one_real_number(value):
    with pytest.raises(TypeError, match="distance must be"):
        ht.HalfSpace(dim=3, distance=value)


@pytest.mark.parametrize("shape", [ht.Cuboid(dim=3072, distance=1, sides=1), SPIKE])
def test_an_unresolved_psi_points_to_the_bounds(shape):
    with pytest.raises(ht.AccuracyError, match="hitting_probability_bounds"):
        shape.hitting_probability(1)


def test_overflow_is_announced_and_the_logarithm_is_finite():
    far = ht.HalfSpace(dim=150528, distance=0.5)
    with pytest.warns(RuntimeWarning, match="log=True"):
        assert far.saturation(1) == np.inf
    assert 709 < far.saturation(1, log=True) < np.inf


@pytest.mark.parametrize("digits", [None, 20])
@pytest.mark.parametrize(
    ("kind", "extras"),
    [
        (ht.HalfSpace, {}),
        (ht.Slab, {"width": 1}),
        (ht.SlabExterior, {"width": 5}),
        (ht.Ball, {"radius": 1}),
        (ht.BallExterior, {"radius": 3}),
        (ht.Shell, {"width": 1}),
        (ht.Cylinder, {"radius": 1}),
        (ht.Wedge, {"angle": 1}),
        (ht.Cone, {"angle": 1}),
        (ht.Spike, {"radius": 1, "length": 1}),
    ],
)
def test_edges_of_the_domain(kind, extras, digits):
    touching, far = kind(dim=4, distance=0, **extras), kind(dim=4, distance=2, **extras)
    assert list(touching.hitting_probability([0, 1], digits=digits)) == [1, 1]
    assert 0 < touching.gaussian_measure(1, digits=digits) < 1
    assert 0 < touching.relative_volume(2, digits=digits) < 1
    assert far.hitting_probability(0, digits=digits) == 0
    assert far.relative_volume(1, digits=digits) == 0
    assert far.saturation(1, digits=digits) == np.inf
    assert far.hitting_probability(np.empty((0, 2))).shape == (0, 2)
    assert pickle.loads(pickle.dumps(far)) == far


@pytest.mark.parametrize("dim", [3, 784])
def test_wedge_with_its_edge_at_the_origin_fills_its_angle(dim):
    for angle in (1, 5):
        wedge = ht.Wedge(dim=dim, distance=0, angle=angle)
        assert wedge.relative_volume(1) == pytest.approx(angle / (2 * np.pi))


def test_flat_saturation_from_one_half_on():
    assert ht.flat_saturation(dim=784, volume=[0.5, 0.8, 1]) == pytest.approx([2, 1.25, 1])


def test_a_tensor_that_numpy_cannot_read_is_refused_with_the_remedy():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"volume must be real.*detach"):
        ht.flat_saturation(dim=10, volume=torch.tensor(0.01, requires_grad=True))
