"""Look for wrong points in a region: by projected gradient descent, or on a grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import (
    Flags,
    Floats,
    Integers,
    column,
    improving_rows,
    take,
    to_host,
    unit_rows,
)
from empirical._engine.cohort import Cohort, margin_scales
from empirical._engine.descent import descend, downhill, ratio
from empirical._engine.keys import Keys, advance, child, children, normals, uniforms
from empirical._inputs.model.classifier import Classifier
from empirical._methods.manifold.geometry import Frame
from empirical._methods.manifold.regions import START, InManifold, Region, Spots
from empirical._work.worker import cohort_of

# Chosen on MNIST and Fashion-MNIST test images from 5,000 on, which the laptop preset leaves out.
_LAST_SIZE, _MOMENTUM, _NEAR_MISS = 0.02, 0.5, 0.2
_MOST_PROBES = 32
# So many rivals with lower scores get one step each, and so many random points choose them.
_OTHER_RIVALS, _SLOPE_PROBES = 6, 16
# (rays, points a ray) by the manifold's dimension: the 100 and 400 points of Zhang et al.
GRIDS = {1: (2, 50), 2: (40, 10)}


def attacked_cohort(classifier: Classifier, origins: Spots, labels: Integers, keys: Keys) -> Cohort:
    """It has no budget, and an input at which the model fails is merely no attack."""
    points = origins.feet.to(classifier.dtype).to(classifier.device)
    return cohort_of(classifier, points, labels, keys, stops_on_nan=False)


@dataclass
class RegionSearch:
    """The lowest margin found so far for each of the ``owners``, and where."""

    cohort: Cohort
    owners: Integers
    region: Region
    steps: int
    stop_when_wrong: bool = True

    def __post_init__(self) -> None:
        self.best, self.lowest = self.region.origins.copy(), np.full(len(self.owners), np.inf)
        self.keys = advance(self.cohort.keys, self.owners)
        self.wanted = np.ones(len(self.owners), bool)
        """The owners at which further searches are made."""

    def from_origins(self) -> None:
        """Start a hair's breadth away, since a point is not its own attack."""
        origins = self.region.origins
        noise = normals(advance(self.keys, np.arange(len(origins))), origins.feet)
        self.from_spots(self.region.step(origins, noise, 1e-3, START))

    def from_spots(self, starts: Spots) -> None:
        live = np.flatnonzero(self._is_open())
        self._descend(live, self.region[live], starts[live], None)

    def from_random_points(self, restarts: int, first_rival: int) -> None:
        """Start in opposite pairs, and aim at the rivals in turn."""
        keys = advance(self.keys, np.arange(len(self.owners)))
        # The strongest comes first. The label is last, and is left out.
        rivals = np.argsort(self.cohort.at_origins.by_class[self.owners], kind="stable")[:, :-1]
        choices = rivals.shape[1]
        for restart in range(restarts):
            if not len(live := np.flatnonzero(self._is_open())):
                return
            aims = rivals[live, (first_rival + restart) % choices] if choices > 1 else None
            self._restart(live, keys, restart, aims)

    def aim_at_steep_rivals(self, restarts: int) -> None:
        """A class with a low score can be the nearest. Try those that seem nearer than any tried.

        The first descent and the ``restarts`` are taken to have tried the highest scores.
        """
        by_class, tried = self.cohort.at_origins.by_class[self.owners], restarts + 1
        live = np.flatnonzero(self._is_open())
        if not (restarts and len(live) and by_class.shape[1] - 1 > tried):
            return
        rivals = self._rivals_to_test(live, tried)
        kept = np.column_stack([self._share_kept(live, aims) for aims in rivals.T])
        keys, rows = advance(self.keys, np.arange(len(self.owners))), np.arange(len(live))
        for restart, place in enumerate(np.argsort(kept, kind="stable").T[:restarts]):
            is_nearer = kept[rows, place] < kept[:, :tried].min(axis=1)
            if len(some := np.flatnonzero(is_nearer & self._is_open()[live])):
                self._restart(live[some], keys, restart, rivals[some, place[some]])

    def retry_near_misses(self, restarts: int) -> None:
        """Where little of the margin is left, another start often finds a lower minimum."""
        keys = advance(self.keys, np.arange(len(self.owners)))
        is_near = self.lowest < _NEAR_MISS * self.cohort.at_origins.least[self.owners]
        for restart in range(restarts):
            if len(live := np.flatnonzero(self._is_open() & is_near)):
                self._restart(live, keys, restart, None)

    def on_grid(self, frame: Frame) -> None:
        """Walk out along rays in the manifold; each ends on the edge of the ball."""
        geometry, ball = self.region.geometry, self.region.ball
        rays, length = GRIDS[geometry.intrinsic_dim]
        live = np.flatnonzero(self._is_open())
        angles = geometry.tensor(np.arange(rays) * 2 * math.pi / rays)
        compass = torch.stack([angles.cos(), angles.sin()], dim=1)[:, : geometry.intrinsic_dim]
        headings = (compass @ frame.basis[live].double()).flatten(0, 1)
        live = live.repeat(rays)
        spots = self.region.origins[live]
        # A bent ray is longer than the radius, but below the reach not by this much.
        for _ in range(4 * length):
            if len(live) == 0:
                return
            region = InManifold(geometry, ball, self.region.origins[live])
            moves = headings * ratio(ball.radius / length, ball.length(headings))
            codes = geometry.project(spots.feet + moves, spots.codes)
            ahead = region.pulled_in(codes)
            self._record(live, ahead, self.cohort.ask_at(self.owners[live], ahead.points).least)
            headings = ahead.feet - spots.feet
            inside = ball.length(geometry.decode(codes) - region.origins.feet) < ball.radius
            moving = ball.length(headings) > 1e-3 * ball.radius / length
            going = np.flatnonzero((inside & moving)[:, 0].cpu().numpy() & self._is_open()[live])
            live, spots, headings = live[going], ahead[going], headings[going]

    def _is_open(self) -> Flags:
        return ((self.lowest > 0) | (not self.stop_when_wrong)) & self.wanted

    def _rivals_to_test(self, live: Integers, tried: int) -> Integers:
        """The ``tried`` highest scores, and then the others that random points show to be near."""
        by_class, region = self.cohort.at_origins.by_class[self.owners[live]], self.region[live]
        by_score = np.argsort(by_class, kind="stable")[:, :-1]
        if by_score.shape[1] <= tried + _OTHER_RIVALS:
            return by_score
        probed = [by_class]
        for _ in range(_SLOPE_PROBES):
            way = normals(advance(self.keys, live), region.origins.feet)
            points = region.step(region.origins, way, 1.0, START).points
            probed.append(self.cohort.ask_at(self.owners[live], points).by_class)
        distance = by_class / margin_scales(np.stack(probed, axis=1))
        np.put_along_axis(distance, by_score[:, :tried], -np.inf, axis=1)
        return np.argsort(distance, kind="stable")[:, : tried + _OTHER_RIVALS]

    def _share_kept(self, live: Integers, aims: Integers) -> Floats:
        """Of the margin over each aim, after one step against it to the edge of the region."""
        region, owner, keys = self.region[live], self.owners[live], advance(self.keys, live)
        probe = region.ball.farthest(self.cohort.dim) / 2
        _, way = self._downhill(owner, region.origins.points, aims, lambda: keys, probe)
        spots = region.step(region.origins, way, 1.0, START)
        found = self.cohort.ask_at(owner, spots.points)
        self._record(live, spots, found.least)
        return found.over(aims) / self.cohort.at_origins.by_class[owner, aims].clip(1e-200)

    def _restart(self, live: Integers, keys: Keys, number: int, aims: Integers | None) -> None:
        region, pair = self.region[live], child(keys[live], number // 2)
        way = (-1) ** number * normals(pair, region.origins.feet)
        starts = region.step(region.origins, way, column(1 - uniforms(pair) / 2, way), START)
        self._descend(live, region, starts, aims)

    def _record(self, live: Integers, spots: Spots, margins: Floats) -> None:
        # A spot that rounds to its origin is no attack, and must not end the search.
        here, own = (
            each.to(self.cohort.origins.dtype)
            for each in (spots.points, take(self.region.origins.feet, live))
        )
        margins = np.where((here == own).all(dim=1).cpu().numpy(), np.inf, margins)
        if len(best := improving_rows(live, margins, self.lowest)):
            self.best[live[best]] = spots if len(best) == len(live) else spots[best]
            self.lowest[live[best]] = margins[best]

    def _descend(
        self, live: Integers, region: Region, starts: Spots, aims: Integers | None
    ) -> None:
        if len(live) == 0:
            return
        ball, sizes = region.ball, _step_sizes(self.steps)
        keys, before = advance(self.keys, live), starts.points
        was_flat, velocity = np.zeros(len(live), bool), torch.zeros_like(before)

        def look(rows: Integers, spots: Spots, number: int) -> tuple[Tensor, Flags]:
            points, own = spots.points, partial(child, keys[rows], number)
            probe = sizes[number] * ball.farthest(self.cohort.dim) / 2
            margins, way = self._downhill(
                self.owners[live[rows]], points, None if aims is None else aims[rows], own, probe
            )
            self._record(live[rows], spots, margins)
            going = self._is_open()[live[rows]]
            if number and self.cohort.model.has_gradients and region.moves_fully(number - 1):
                moved = to_host(ball.length(points - take(before, rows))[:, 0])
                going &= was_flat[rows] | (moved > 1e-4 * sizes[number - 1] * ball.radius)
            before[rows], was_flat[rows] = points, (~way.any(dim=1)).cpu().numpy()
            if len(flat := np.flatnonzero(was_flat[rows])):
                way[flat] = normals(own()[flat], way)
            # Momentum averages out the jumps in a ReLU network's gradient.
            velocity[rows] = way = unit_rows(way).add(take(velocity, rows), alpha=_MOMENTUM)
            return way, going

        rows, ends = descend(look, region, starts, sizes)
        margins = self.cohort.ask_at(self.owners[live[rows]], ends.points).least
        self._record(live[rows], ends, margins)

    def _downhill(
        self,
        owner: Integers,
        points: Tensor,
        aims: Integers | None,
        keys: Callable[[], Keys],
        probe: float,
    ) -> tuple[Floats, Tensor]:
        """The margins, and the way in which they fall, or those over the ``aims``: 0 on a plateau.

        Without gradients, the way is found from points at the distance ``probe``.
        """
        cohort = self.cohort
        # The margin is the same at the clipped point, where the gradient still shows the way back.
        points = points.clamp(*cohort.bounds) if cohort.bounds else points
        if cohort.model.has_gradients:
            found, slopes = cohort.ask_with_gradients(owner, points, aims)
        else:
            found, axes = cohort.ask_at(owner, points), _probe_axes(keys(), points)
            rates = cohort.ask_differences(
                owner, points, aims, points.new_tensor(probe), directions=axes
            )
            slopes = (rates[:, None] @ axes)[:, 0]
        way = downhill(slopes.to(points.device).double(), points, cohort.bounds)
        # Searches use only the direction, and some hold it in single precision.
        return found.least, way / way.abs().amax(dim=1, keepdim=True).clamp(min=1e-300)


def _step_sizes(steps: int) -> list[float]:
    """In radii. Along a cosine they stay long enough to cross the ball, and then settle."""
    shares = np.cos(np.linspace(0, math.pi / 2, steps)) ** 2
    return (_LAST_SIZE + (1 - _LAST_SIZE) * shares).tolist()


def _probe_axes(keys: Keys, points: Tensor) -> Tensor:
    """Random unit rows for each point."""
    dim = points.shape[1]
    # In a few dimensions one set of axes would too easily miss a boundary seen only by labels.
    sets, count = 2 if dim < 4 else 1, min(dim, _MOST_PROBES)
    axes = unit_rows(normals(children(keys, sets * count)[1], points)).view(-1, count, dim)
    if dim <= 4 * _MOST_PROBES:  # In more dimensions they are nearly orthogonal.
        axes = torch.linalg.qr(axes.mT).Q.mT
    return axes.reshape(len(points), -1, dim)
