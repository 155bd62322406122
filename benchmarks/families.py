"""Models whose ψ and μ are known exactly, at time 1 and radius √n, for the coverage study."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import integrate, optimize, special, stats

import heattheory as ht
from empirical._methods.heat.tuning import TUNING

Model = Callable[[torch.Tensor], torch.Tensor]

SLAB_WIDTH = 0.05
"""In units of √t: a walk of 400 steps would often jump over it."""
STEEPEST = 1000.0
LEANING = 0.2
"""The cosine between the normals of leaning rivals. Their ψ and μ are taken as for orthogonal
ones. For up to 40 rivals at μ = 10⁻⁵, that is too high by under 0.2%."""
APEX = 0.5
"""The cone's distance. It is so near that most paths that hit do so early, and end right again."""

# Each maps a point and its distance from the boundary to a margin of that sign.
DISTORTIONS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cubed": lambda points, distance: 1e-6 * distance**3,
    # As in a polynomial kernel, the margin is straight near the boundary and steep far from it.
    "steepening": lambda points, distance: distance + 6 * distance**3,
    "saturated": lambda points, distance: 1e3 * torch.tanh(4 * distance),
    "uneven": lambda points, distance: distance * torch.exp(1.5 * torch.sin(2 * points[:, 1])),
    # Its lowest values lie where it is shallow, and not near the boundary.
    "lognormal": lambda points, distance: distance * torch.exp(points[:, 1]),
    # As in a network that normalises its input, the margin moves fastest early in a path.
    "cone": lambda points, distance: distance / (APEX**2 + points.square().sum(dim=1)).sqrt(),
}


class Case(NamedTuple):
    model: Model
    psi: float
    mu: float


def build(family: str, dim: int, volume: float) -> Case:
    """``family`` may end in ``-opaque``, which hides the gradients."""
    kind = family.removesuffix("-opaque")
    if kind == "labels":  # A model that returns only labels is measured on a walk.
        plane, steps = _shape("plane", dim, volume), TUNING.plateau_steps
        psi = ht.walk_hitting_probability(distance=plane.distance, time=1, steps=steps)
        return Case(lambda x: (plane.signed_distance(x) <= 0).long(), psi, volume)
    layout, _, count = kind.partition("-")
    if layout in ("rivals", "leaning"):
        case = _rivals(int(count), dim, volume, LEANING if layout == "leaning" else 0)
    else:
        shape = _shape(kind, dim, volume)
        distort = DISTORTIONS.get(kind, lambda points, distance: distance)

        def model(points: torch.Tensor) -> torch.Tensor:
            margin = distort(points, shape.signed_distance(points))
            return torch.stack([margin, torch.zeros_like(margin)], dim=1)

        case = Case(model, shape.hitting_probability(1.0), shape.relative_volume(dim**0.5))
    return case if kind == family else case._replace(model=lambda x: case.model(x).detach())


def _shape(kind: str, dim: int, volume: float) -> Any:
    """The spheres bend by about a quarter of σ over the paths' spread, in any dimension."""
    radius, bend = dim**0.5, 2.0 * dim
    if kind == "ball":
        return ht.Ball(dim=dim, distance=0, radius=bend).at_volume(volume, radius=radius)
    if kind == "hollow":
        return ht.BallExterior(dim=dim, distance=0, radius=bend).at_volume(volume, radius=radius)
    if kind == "cone":

        def cone(angle: float) -> ht.Cone:
            return ht.Cone(dim=dim, distance=APEX, angle=angle)

        return cone(optimize.brentq(lambda a: cone(a).relative_volume(radius) - volume, 0.1, np.pi))
    distance = float(ht.cap_height(dim=dim, volume=volume) * radius)
    if kind == "slab":  # It starts where the half-space of that μ would.
        return ht.Slab(dim=dim, distance=distance, width=SLAB_WIDTH)
    return ht.HalfSpace(dim=dim, distance=distance)


def _rivals(count: int, dim: int, volume: float, cosine: float) -> Case:
    """Each rival wins beyond a plane, and any two normals have this cosine. Their distances differ
    a little, and their steepness by up to a factor of `STEEPEST`."""
    generator = np.random.default_rng(count)
    relative = 1 + 0.15 * generator.random(count)
    steepness = torch.tensor(generator.permutation(np.geomspace(1, STEEPEST, count))).float()

    def excess(scale: float) -> float:
        return ht.cap_volume(dim=dim, height=scale * relative / dim**0.5).sum() - volume

    distances = optimize.brentq(excess, 0, dim**0.5) * relative
    edges = torch.tensor(distances).float()

    def model(points: torch.Tensor) -> torch.Tensor:
        heights = (1 - cosine) ** 0.5 * points[:, :count] + cosine**0.5 * points[:, -1:]
        leads = steepness.to(points.device) * (heights - edges.to(points.device))
        return torch.cat([0 * points[:, :1], leads], dim=1)

    psi = 1 - np.prod(1 - 2 * special.ndtr(-distances))
    return Case(model, float(psi), _union_in_ball(distances, dim))


def _union_in_ball(distances: np.ndarray, dim: int) -> float:
    """μ beyond any of these orthogonal planes, by inclusion and exclusion.

    The terms for one plane and for two are exact. The rest are taken as for independent planes,
    and at μ = 0.1 they add up to under 0.2% of it.
    """
    heights = distances / dim**0.5
    singles = ht.cap_volume(dim=dim, height=heights)
    first, second = np.triu_indices(len(heights), 1)
    marginal = stats.beta((dim + 1) / 2, (dim + 1) / 2, loc=-1, scale=2)

    def both(share: float) -> float:
        x = heights[first] + share * (1 - heights[first])
        beyond = ht.cap_volume(dim=dim - 1, height=heights[second] / np.sqrt(1 - x**2))
        return float(np.sum(marginal.pdf(x) * beyond * (1 - heights[first])))

    pairs = integrate.quad(both, 0, 1, points=np.geomspace(1e-3, 0.5, 6), epsabs=0, epsrel=1e-4)[0]
    rest = 1 - np.prod(1 - singles) - singles.sum() + np.sum(singles[first] * singles[second])
    return float(singles.sum() - pairs + rest)
