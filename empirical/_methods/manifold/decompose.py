"""Decide, for a batch of points and a rising ε, which of the events of Theorem 1 happen."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from empirical._engine.arrays import Flags, Integers
from empirical._engine.cohort import Cohort
from empirical._engine.descent import Ball, Norm
from empirical._methods.manifold.balls import clip_normal
from empirical._methods.manifold.geometry import Frame, Geometry
from empirical._methods.manifold.latent import LatentGeometry
from empirical._methods.manifold.regions import InManifold, Spots, region_of
from empirical._methods.manifold.search import GRIDS, RegionSearch
from empirical._runs.manifold import ATTACKS

SEARCHES = ("auto", "grid", "pgd", "latent")

# `pgd` needs a tangent space at each step, which for an image would take most of the time.
_MOST_COLUMNS = 256


@dataclass(frozen=True)
class RiskOptions:
    search: str
    steps: int
    restarts: int
    epsilon: float | list[float]
    norm: Norm
    seed: int


class Decomposition:
    """An attack counts only after `offer` has checked it, whichever search proposed it."""

    def __init__(
        self, geometry: Geometry, cohort: Cohort, origins: Spots, options: RiskOptions
    ) -> None:
        self.geometry, self.cohort, self.origins, self.options = geometry, cohort, origins, options
        self.margins = cohort.at_origins.least
        self.attacks = {kind: origins.copy() for kind in ATTACKS}
        self.found = {kind: np.zeros(len(cohort), bool) for kind in ATTACKS}
        self.found["adversarial"] = self.margins <= 0

    @cached_property
    def frame(self) -> Frame:
        """At the origins. A decoder's Jacobian is costly, and the whole ball does without."""
        return self.geometry.frame(self.origins.codes)

    def at(self, ball: Ball) -> dict[str, Flags]:
        """Which points each risk counts. Attacks found in smaller balls are kept."""
        self.ball, found = ball, self.found
        self.attack("normal", np.flatnonzero(~found["normal"]))
        feet = self.attack("in_manifold", np.flatnonzero(~found["in_manifold"]))
        rows = np.flatnonzero(self._safe() & ~found["nearby_normal"])
        self.attack("nearby_normal", rows, feet[rows])
        for kind in ("normal", "in_manifold", "nearby_normal"):
            rows = np.flatnonzero(found[kind] & ~found["adversarial"])
            self.offer("adversarial", rows, self.attacks[kind][rows])
        self.attack("adversarial", np.flatnonzero(~found["adversarial"]))
        self._follow_the_proof(
            np.flatnonzero(found["adversarial"] & self._safe() & ~found["nearby_normal"])
        )
        # A wrong normal counts as nearby-normal only if its foot is right.
        rows = np.flatnonzero(self._safe() & found["nearby_normal"])
        self.offer("in_manifold", rows, self.attacks["nearby_normal"][rows].without_offsets())
        flags = {kind: flag.copy() for kind, flag in found.items()}
        nearby = self._safe() & found["nearby_normal"]
        return {"standard": self.margins <= 0} | flags | {"nearby_normal": nearby}

    def offer(self, kind: str, rows: Integers, spots: Spots) -> None:
        """Keep those that lie in the constraint set, and that the model gets wrong afresh."""
        if len(rows) == 0:
            return
        inside = self._lie_in_set(kind, rows, spots).cpu().numpy()
        rows, spots = rows[inside], spots[inside]
        wrong = self.cohort.ask_at(rows, spots.points).least <= 0
        self.attacks[kind][rows[wrong]] = spots[wrong]
        self.found[kind][rows[wrong]] = True

    def _lie_in_set(self, kind: str, rows: Integers, spots: Spots) -> Tensor:
        """From the definitions, without trust in how the search stepped."""
        geometry, ball, centres = self.geometry, self.ball, self.origins.feet[rows]
        points, tolerance = spots.points, geometry.tolerance
        if kind == "adversarial":
            return ball.holds(points - centres)
        dtype = self.cohort.origins.dtype
        inside = (points.to(dtype) != centres.to(dtype)).any(dim=1)
        feet = {"normal": centres, "in_manifold": points, "nearby_normal": spots.feet}[kind]
        if kind != "normal":
            is_latent = isinstance(geometry, LatentGeometry)
            redone = geometry.decode(spots.codes) if is_latent else geometry.encode(feet)
            inside &= ball.length(feet - redone)[:, 0] <= tolerance * (
                ball.radius + 0.01 * ball.length(feet)[:, 0]
            )
            inside &= ball.doubled().holds(feet - centres)
        if kind != "in_manifold":
            frame = self.frame[rows] if kind == "normal" else geometry.frame(spots.codes)
            offsets = points - feet
            inside &= frame.tangent_part(offsets).norm(dim=1) <= tolerance * offsets.norm(dim=1)
            inside &= ball.holds(offsets)
        return inside

    def _safe(self) -> Flags:
        """The events A and C."""
        return (self.margins > 0) & ~self.found["normal"] & ~self.found["in_manifold"]

    def attack(
        self, kind: str, rows: Integers, starts: Spots | None = None, *, restart: bool = True
    ) -> Spots:
        """Search at these rows. Return, for every row, the spot with the lowest margin."""
        best = self.origins.copy()
        if len(rows) == 0:
            return best
        frame = None if kind == "adversarial" else self.frame[rows]
        bounds, method = self.cohort.bounds, self.options.search
        region = partial(
            region_of, kind, self.geometry, self.ball, self.origins[rows], frame, bounds
        )
        search = RegionSearch(self.cohort, rows, region(method), self.options.steps)
        method = method if kind == "in_manifold" else "pgd"
        restarts = self.options.restarts if restart else 0
        if starts is not None:
            search.from_spots(starts)
            # That start may have been near any rival, so the strongest gets a turn of its own.
            search.from_random_points(restarts + bool(restarts), first_rival=0)
        elif method != "grid":
            search.from_origins()
            search.from_random_points(restarts, first_rival=1)
            if kind == "adversarial":  # Its steps are the cheapest.
                search.retry_near_misses(3 * restarts)
            search.aim_at_steep_rivals(restarts)
        is_exact = not isinstance(self.geometry, LatentGeometry)
        wants_grid = method == "grid" or (method == "auto" and is_exact)
        if wants_grid and restart and self.geometry.intrinsic_dim in GRIDS:
            search.on_grid(self.frame[rows])
        if method == "auto" and not is_exact and self.geometry.dim <= _MOST_COLUMNS:
            # Steps of the code barely move its weak directions, and steps of the point do.
            search.region, search.wanted = region("pgd"), self.frame[rows].is_uneven
            if search.wanted.any():
                search.from_origins()
                search.from_random_points(restarts, first_rival=1)
        wrong = search.lowest <= 0
        self.offer(kind, rows[wrong], search.best[wrong])
        best[rows] = search.best
        return best

    def _follow_the_proof(self, rows: Integers) -> None:
        """Project each attack that no term counts: its foot is wrong, or it is a wrong normal."""
        if len(rows) == 0:
            return
        points = self.attacks["adversarial"].points[rows]
        along = InManifold(self.geometry, self.ball.doubled(), self.origins[rows])
        feet = along.pulled_in(self.geometry.project(points, along.origins.codes))
        self.offer("in_manifold", rows, feet)
        offsets = clip_normal(self.ball, points - feet.feet, self.geometry.frame(feet.codes))
        safe = self._safe()[rows]
        starts = replace(feet, offsets=offsets)[safe]
        self.attack("nearby_normal", rows[safe], starts, restart=False)
