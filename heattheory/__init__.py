"""Exact mathematics of Brownian hitting probabilities.

The motion starts at the origin and has variance t in each of n coordinates, and the radius r is
√(nt). Each shape below is an error set, and has the methods of `Shape`, which give its ψ, μ, γ and
τ. The formulas and their conventions are in docs/formulas.md.
"""

from heattheory._capacity import (
    ball_capacity,
    capacity_hitting_bound,
    cylinder_scaling,
    isocapacity_constant,
    least_capacity,
    planar_hitting_bound,
    spheroid_capacity,
)
from heattheory._caps import cap_height, cap_volume, flat_saturation
from heattheory._certificates import certified_radius, gradual_attack_bound
from heattheory._curvature import equivalent_curvature
from heattheory._curvature_bounds import curvature_bound, missing_volume_bound
from heattheory._endpoints import convexity_test, endpoint_floor
from heattheory._errors import AccuracyError
from heattheory._generalisation import concentration_bound, generalisation_bound
from heattheory._isoperimetry import isoperimetric_bound, isoperimetric_saturation
from heattheory._manifolds.base import Manifold
from heattheory._manifolds.exact import Circle, FlatPatch, Sphere, Torus
from heattheory._motion import first_passage_density, heat_kernel, walk_hitting_probability
from heattheory._perturbation import (
    allowed_shift,
    flat_allowed_shift,
    flat_perturbation_bound,
    perturbation_bound,
)
from heattheory._saturation import curved_saturation, least_saturation, mean_curvature
from heattheory._shapes.base import Shape
from heattheory._shapes.box import BoxExterior, Cuboid
from heattheory._shapes.cone import Cone
from heattheory._shapes.custom import CustomShape
from heattheory._shapes.cylinder import Cylinder, Spike
from heattheory._shapes.flat import HalfSpace, Slab, SlabExterior
from heattheory._shapes.polytope import Polytope, PolytopeExterior
from heattheory._shapes.sphere import Ball, BallExterior, Shell
from heattheory._shapes.wedge import Wedge
from heattheory._sparsify import allowed_alpha, sparsify

__all__ = [
    "AccuracyError",
    "Ball",
    "BallExterior",
    "BoxExterior",
    "Circle",
    "Cone",
    "Cuboid",
    "CustomShape",
    "Cylinder",
    "FlatPatch",
    "HalfSpace",
    "Manifold",
    "Polytope",
    "PolytopeExterior",
    "Shape",
    "Shell",
    "Slab",
    "SlabExterior",
    "Sphere",
    "Spike",
    "Torus",
    "Wedge",
    "allowed_alpha",
    "allowed_shift",
    "ball_capacity",
    "cap_height",
    "cap_volume",
    "capacity_hitting_bound",
    "certified_radius",
    "concentration_bound",
    "convexity_test",
    "curvature_bound",
    "curved_saturation",
    "cylinder_scaling",
    "endpoint_floor",
    "equivalent_curvature",
    "first_passage_density",
    "flat_allowed_shift",
    "flat_perturbation_bound",
    "flat_saturation",
    "generalisation_bound",
    "gradual_attack_bound",
    "heat_kernel",
    "isocapacity_constant",
    "isoperimetric_bound",
    "isoperimetric_saturation",
    "least_capacity",
    "least_saturation",
    "mean_curvature",
    "missing_volume_bound",
    "perturbation_bound",
    "planar_hitting_bound",
    "sparsify",
    "spheroid_capacity",
    "walk_hitting_probability",
]
