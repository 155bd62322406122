"""A model, its data and their manifold, checked together."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from empirical._engine.arrays import blocks, evenly_spaced
from empirical._engine.devices import there_or_on_cpu, with_float64
from empirical._errors import InputError
from empirical._inputs.coded import read_as_categories
from empirical._inputs.data.source import are_in_place, listed, places_of, warn_if_reordered
from empirical._methods.manifold.autoencoder import columns_of, geometry_of
from empirical._methods.manifold.geometry import ExactGeometry, Geometry
from empirical._methods.manifold.regions import Spots
from empirical._work.problem import Problem

_BATCH_ELEMENTS, _LARGEST_BATCH = 2**23, 1024
# Against the largest coordinate: what single precision, or six printed digits, may lose.
_ON_MANIFOLD = 1e-5
_TANGENT_MISMATCH = 0.05
_CHECKED_POINTS, _FEWEST_FOR_SPREAD = 32, 8
# A manifold that fits changes the prediction at no more than this share of the points.
_MOST_LOST = 0.1
# It also lies no further from them than this many times their distance from their mean.
_MOST_MISS = 2
_KNOWN_POINTS, _PROJECTIONS = 16, 8
_WRONG_TANGENTS = (
    "The manifold's project and its tangent spaces disagree, so the normal risks are probably "
    "wrong. Check intrinsic_dim, and that project returns the nearest point. If the first points "
    "all lie on an edge of the manifold, that may be the cause instead."
)


@dataclass(frozen=True)
class Placed:
    problem: Problem
    geometry: Geometry
    moves_points: str | None
    """What stands in for each input, if it need not lie on the manifold."""

    @property
    def batch(self) -> int:
        """How many points' frames, or grids, fit in memory together."""
        geometry = self.geometry
        rows = geometry.intrinsic_dim
        if isinstance(geometry, ExactGeometry):
            rows = min(rows, geometry.dim - rows)
        return int(np.clip(_BATCH_ELEMENTS // (geometry.dim * max(rows, 40)), 1, _LARGEST_BATCH))

    @property
    def first_rows(self) -> np.ndarray:
        """The positions of the points at which the manifold is checked."""
        return np.arange(min(self.problem.source.count, self.batch, _CHECKED_POINTS))

    @cached_property
    def first_spots(self) -> Spots:
        return self.at(self.first_rows)[1]

    def at(self, positions: np.ndarray) -> tuple[torch.Tensor, Spots]:
        """The inputs, and the points of the manifold at which they are measured."""
        inputs = self.geometry.flat(self.problem.source.points(positions))
        return inputs, Spots.of(self.geometry, inputs)

    def warn_of_lost_labels(self) -> None:
        """Warn if the model is often right at an input, and wrong at what stands in for it."""
        if not self.moves_points:
            return
        problem, rows = self.problem, self.first_rows
        feet = problem.classifier.points(self.first_spots.feet.cpu().numpy())
        is_wrong = problem.classifier.predict(feet).cpu().numpy() != problem.labels[rows]
        lost = int((problem.correct[rows] & is_wrong).sum())
        if lost > max(_MOST_LOST * len(rows), 2):
            problem.warn(
                f"At {lost} of the first {len(rows)} inputs the model is right, but it is wrong at "
                f"the {self.moves_points}. So the results partly measure the manifold's misfit. "
                "Use a closer manifold. For a table, standardise the columns before you fit one."
            )

    def warn_of_other_units(self) -> None:
        inputs, spots = self.at(evenly_spaced(self.problem.source.count, len(self.first_rows)))
        miss = float((inputs - spots.feet).norm(dim=1).mean())
        spread = float((inputs - inputs.mean(dim=0)).norm(dim=1).mean())
        # Points that lie close together have a small spread, but other units also change the size.
        is_far = miss > max(_MOST_MISS * spread, float(inputs.norm(dim=1).mean()) / 2)
        if is_far and len(inputs) >= _FEWEST_FOR_SPREAD:
            self.problem.warn(
                f"The inputs lie about {miss:.3g} from their reconstructions, and only "
                f"{spread:.3g} from their mean. The autoencoder may be untrained, or may work in "
                f"other units. It must take and return points in {self.problem.units}."
            )

    def identity(self) -> dict[str, Any]:
        """A manifold is known by some of its points, and a fixed vector's tangent parts there.

        Those of the first point are stored whole, and the others through a few projections.
        """
        # The legacy generator's stream is frozen, so stored identities outlive numpy upgrades.
        probes = np.random.RandomState(0).standard_normal((1 + _PROJECTIONS, self.geometry.dim))
        probe, found = self.geometry.tensor(probes[:1]), []
        for position in evenly_spaced(self.problem.source.count, _KNOWN_POINTS):
            spot = self.at(np.array([position]))[1]
            found += [spot.feet[0], self.geometry.frame(spot.codes).tangent_part(probe)[0]]
        rows = torch.stack(found).cpu().numpy()
        return {
            "digest": None,
            "responses": rows[:2].tolist(),
            "every_class": True,
            "further": (rows @ probes[1:].T).tolist(),
        }


def place(problem: Problem, manifold: Any, project: bool) -> Placed:
    _check_columns(problem, manifold)
    if coded := read_as_categories(problem.source, problem.columns, problem.model):
        problem.warn(
            f"The model reads {listed(list(coded.values()))} as categories, and moves on or off a "
            "manifold can change every column. The least change makes a category unknown, which "
            "can count as an error. Pass a function that rounds those columns and calls the model."
        )
    sample = problem.source.points(np.arange(min(problem.source.count, 8)))
    device = problem.classifier.device
    geometry = there_or_on_cpu(partial(geometry_of, manifold, sample), with_float64(device))[0]
    if geometry.device != device:
        problem.notes += (f"The manifold is computed on the CPU, since it cannot be on {device}.",)
    if not isinstance(geometry, ExactGeometry):
        problem.notes += _notes_on_rank(geometry, geometry.flat(sample[:2]))
        placed = Placed(problem, geometry, "reconstruction")
        placed.warn_of_other_units()
        return placed
    if not type(manifold).__module__.startswith("heattheory."):  # Ours compute in float64.
        geometry.allow_for_rounding(geometry.flat(sample))
        if _has_wrong_tangents(geometry, geometry.flat(sample)):
            problem.warn(_WRONG_TANGENTS)
    placed = Placed(problem, geometry, "projection" if project else None)
    if not project:
        _check_on_manifold(placed)
    return placed


def _has_wrong_tangents(geometry: ExactGeometry, points: torch.Tensor) -> bool:
    if geometry.tangent_mismatch(points) <= _TANGENT_MISMATCH:
        return False
    with suppress(InputError):  # The points may all lie on edges, so look between them too.
        return geometry.tangent_mismatch(points.lerp(points.mean(dim=0), 0.3)) > _TANGENT_MISMATCH
    return True


def _notes_on_rank(geometry: Geometry, points: torch.Tensor) -> tuple[str, ...]:
    rank = int(geometry.frame(geometry.encode(points)).basis.any(dim=2).sum(dim=1).min())
    note = (
        f"The tangent space at one of the first points has only {rank} of {geometry.intrinsic_dim} "
        "dimensions, since along the others the decoder moves too little to tell from rounding. If "
        "the features have very different sizes, standardise them or use float64."
    )
    return (note,) if rank < geometry.intrinsic_dim else ()


def _check_columns(problem: Problem, manifold: Any) -> None:
    """The manifold gets the columns in the order in which the model does."""
    places = places_of(wanted := columns_of(manifold), problem.columns)
    if not are_in_place(places):
        raise InputError(
            f"The manifold was fitted on the columns {listed(wanted)}, and the model gets them as "
            f"{listed(problem.columns)}. Fit the manifold on the columns in the model's order."
        )
    if not wanted or None in places:
        warn_if_reordered(problem.source, "The manifold")


def _check_on_manifold(placed: Placed) -> None:
    parts, scale = [], 0.0
    for positions in blocks(placed.problem.source.count, placed.batch):
        inputs, origins = placed.at(positions)
        parts.append((inputs - origins.feet).norm(dim=1).cpu().numpy())
        scale = max(scale, float(inputs.abs().max()))
    distances = np.concatenate(parts)
    if off := int((distances > _ON_MANIFOLD * scale).sum()):
        raise InputError(
            f"{off:,} of {len(distances):,} points lie off {placed.geometry.name}; the farthest, "
            f"row {placed.problem.indices[distances.argmax()]}, is at distance "
            f"{distances.max():.3g}. Check the manifold, or pass project=True (--project) to "
            "measure at their projections."
        )
