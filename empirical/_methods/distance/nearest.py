"""The nearest wrong point to each data point."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from empirical._engine.arrays import Flags, Floats, Integers, column, lengths, runs, take
from empirical._engine.cohort import Cohort
from empirical._engine.keys import advance, child
from empirical._engine.rows import BUDGET_SPENT, Row
from empirical._methods.distance import smoothness
from empirical._methods.distance.corners import has_target, reach_corners
from empirical._methods.distance.descent import MOST_RIVALS, Descent
from empirical._methods.distance.landmarks import Landmarks
from empirical._methods.distance.rays import RaySearch
from empirical._methods.distance.search import FINE
from empirical._runs.status import Status

DEFAULT_STEPS = 100
_MOST_STARTS, _FEWEST_STEPS = 3, 8
# So many random moves, of this share of the scale, show how steep each class's margin is.
_SLOPE_PROBES, _PROBE_SHARE = 32, 0.01
# A wrong point starts a new search if it lies within this share of what the searches reached.
_NEARER = 0.99
# Each descent is checked with so many random points, at this share of the distance that it found.
_CHECK_RAYS, _CHECKED_SHARE = 16, 0.7
# The rays take their steps in two spells, and more while a spell leaves less than this share.
_MOST_SPELLS, _STILL_FALLING = 12, 0.8
# Apart from the tags that the estimator of ψ gives to a point's key.
_TAG = 2**32
TIED = (
    "the search for the distance ended where the classes tie, as they do where scores fade to 0, "
    "so it may have passed a nearer boundary"
)
_NOT_FOUND = Status.NO_BOUNDARY.because("no wrong point was found at any distance")


@dataclass(frozen=True)
class DistanceJob:
    """The settings of `boundary_distance`, and its work."""

    misclassified: ClassVar[Row] = {"distance": 0.0}

    steps: int
    landmarks: Landmarks | None = None

    def __call__(self, cohort: Cohort, owners: Integers, scale: Floats) -> dict[int, Row]:
        cohort.budget -= 1  # This leaves the caller a second look at the point found.
        search = NearestSearch(cohort, scale, self.steps)
        search.run(owners, self.landmarks)
        rows = {owner: _NOT_FOUND for owner in owners.tolist()}
        rows |= search.results(owners)
        for owner in np.flatnonzero(search.lacks_budget).tolist():
            rows[owner] = rows[owner] | too_few_evaluations(4 * _FEWEST_STEPS * cohort.dim)
        # A spent budget keeps the best point so far.
        return {
            k: row | (BUDGET_SPENT if cohort.budget_spent[k] else {}) for k, row in rows.items()
        }


def too_few_evaluations(needed: int) -> Row:
    return Status.BUDGET_SPENT.because(
        f"without gradients, the search for distances needs a max_evaluations of about {needed:,}, "
        "so any distance here may be far too long"
    )


class NearestSearch:
    """Chooses the searches for each point. What they find is in the cohort's own record."""

    def __init__(self, cohort: Cohort, scale: Floats, steps: int) -> None:
        """``scale`` holds lengths that the distances are not far above, or NaN."""
        self.cohort, self.steps, self.nearest = cohort, steps, cohort.keep_nearest()
        length = lengths(cohort.sizes)
        self.scale = np.where(scale > 0, scale, np.where(length > 0, length, np.sqrt(cohort.dim)))
        self.keys = child(cohort.keys, _TAG)
        self.reached = np.full(len(cohort), np.inf)
        """The distance at which a search has ended that needs no other after it."""
        self.descended = np.full(len(cohort), np.inf)
        """The least distance that any descent has found."""
        self.tied = np.full(len(cohort), np.inf)
        """The least distance at which a descent has ended in a lasting tie."""
        self.has_steps = np.zeros(len(cohort), bool)
        """Whether the margin changes in ways that gradients and narrow differences miss."""
        self.widths = np.full(len(cohort), np.nan)
        """Of the differences that stand in for gradients."""
        self.lacks_budget = np.zeros(len(cohort), bool)
        """Whether differences would have found the slope, but the budget left only the rays."""

    @property
    def trusts_gradients(self) -> Flags:
        return ~self.has_steps & ~self.cohort.has_lost_slopes & self.cohort.model.has_gradients

    def has_only_a_tie(self, owner: int) -> bool:
        return bool(_NEARER * self.tied[owner] <= self.nearest.distance[owner] < np.inf)

    def run(self, owners: Integers, landmarks: Landmarks | None) -> None:
        self._descend(owners, from_nearest=False)
        rays = self._rays()
        # Where all the scores fade with distance, a descent can follow them far past the boundary.
        found = rays.found(owners)
        rays.look_around(found, _CHECKED_SHARE * rays.distance[found], _CHECK_RAYS)
        rays.sweep(owners)
        # A point near the origin, such as the mean of centred data, says nothing of the scale.
        unit = np.sqrt(self.cohort.dim)
        if len(lost := owners[(np.isinf(self.nearest.distance) & (self.scale < unit))[owners]]):
            self.scale[lost] = unit
            self._descend(lost, from_nearest=False)
            self._rays().sweep(lost)
        self._improve(owners)
        if landmarks is not None and len(landmarks.points):
            # These come last, so that other rows change a result only where they improve it.
            cohort = self.cohort
            some, marks = landmarks.nearest(cohort.origins[owners], cohort.labels[owners])
            points = torch.tensor(landmarks.points[marks]).to(cohort.origins)
            self._rays().head_for(owners[some], points, _NEARER)
            self._improve(owners)

    def results(self, owners: Integers) -> dict[int, Row]:
        """Each point goes a little beyond the boundary, so that other rounding leaves it wrong."""
        nearest, rays = self.nearest, self._rays(from_nearest=False)
        owners = nearest.found(owners)
        rays.are_wrong(owners, nearest.offsets(owners) * (1 + FINE))
        thin = owners[np.isinf(rays.distance[owners])]
        rays.adopt(thin, nearest, thin)
        points = rays.points.cpu().numpy()
        return {
            k: Status.OK.because(TIED * self.has_only_a_tie(k))
            | {"distance": rays.distance[k], "rival": rays.rival[k], "nearest": points[k]}
            for k in owners.tolist()
        }

    def _improve(self, owners: Integers) -> None:
        """Search again from each wrong point that is nearer than the searches came."""
        owners = self._unsettled(owners)
        self._rays().finish(owners)
        self._descend(owners, from_nearest=True)
        rays, rough = self._rays(), self._unsettled(owners)
        going = rough
        for spell in range(_MOST_SPELLS):
            before = rays.distance[going]
            rays.refine(going, self.steps // 2)
            going = going[(rays.distance[going] < _STILL_FALLING * before) | (spell == 0)]
        rays.finish(rough)
        self.reached[owners] = self.nearest.distance[owners]

    def _unsettled(self, owners: Integers) -> Integers:
        nearer = self.nearest.distance < _NEARER * self.reached
        return owners[(nearer & self.cohort.running)[owners]]

    def _descend(self, owners: Integers, from_nearest: bool) -> None:
        """By gradients where they show the whole slope, and else by differences if those do."""
        cohort = self.cohort
        if len(trusted := owners[self.trusts_gradients[owners]]):
            self._descent(trusted, None, self.steps, from_nearest)

        # There must be room for two descents, and for the rays after them.
        steps = min(self.steps, cohort.budget // (3 * cohort.dim))
        affordable = cohort.evaluations + steps * cohort.dim < cohort.budget
        affordable &= steps >= min(self.steps, _FEWEST_STEPS)
        has_descended = self.widths > 0
        owners = owners[((affordable | ~has_descended) & ~self.trusts_gradients)[owners]]
        has_scores = cohort.at_origins.by_class.shape[1] > 1
        if not (len(owners) and has_scores):
            return
        probes = self._rays(from_nearest)
        widths = smoothness.difference_widths(probes, owners, self.has_steps[owners])
        owners, widths = owners[widths > 0], widths[widths > 0]
        self.widths[owners] = widths
        sizes = smoothness.coordinate_sizes(probes, owners)
        self.has_steps[owners] = widths >= smoothness.WIDE * sizes
        self.lacks_budget[owners] = ~(affordable | self.has_steps)[owners]
        if len(owners := owners[affordable[owners]]):
            self._descent(owners, self.widths, steps, from_nearest)

    def _descent(
        self, owners: Integers, widths: Floats | None, steps: int, from_nearest: bool
    ) -> None:
        """Linearise the boundary with each likely rival; try the nearest few; end on one."""
        cohort, by_class = self.cohort, self.cohort.at_origins.by_class[owners]
        most = 1 if from_nearest else np.clip(steps // 4, 1, MOST_RIVALS)
        ranks = np.minimum(np.isfinite(by_class).sum(axis=1), most)
        parent, rank = runs(ranks)
        owner, rows = owners[parent], np.arange(len(parent))
        keys, origins = child(advance(self.keys, owners)[parent], rank), take(cohort.origins, owner)
        widths = None if widths is None else widths[owner]
        descent = Descent(cohort, owner, origins, keys, self.scale[owner], widths)
        if from_nearest:
            descent.adopt(rows, self.nearest, owner)
            descent.start_at_nearest(rows)
        else:
            rival = self._likely_rivals(owners, ranks)[parent, rank]
            descent.aim(rows, by_class[parent, rival], rival)

        first_steps = descent.current.clone()
        left, starts = steps - ranks, np.minimum(ranks, _MOST_STARTS)
        trial = np.where((starts > 1) & (left >= 20), left // 10, 0)
        tried = np.lexsort((descent.guess, parent))[rank < _MOST_STARTS]
        descent.refine(tried, trial[parent[tried]])
        in_order = tried[np.lexsort((descent.estimate(tried), parent[tried]))]
        best = in_order[np.cumsum(starts) - starts]
        descent.refine(best, left - trial * starts)
        descent.finish(best)
        # A nearer point from the cuts need not be a nearest one, so it starts another search.
        ends, found = descent.distance.copy(), descent.found(best)
        tied = found[descent.ends_in_tie(found)]
        np.minimum.at(self.tied, owner[tied], ends[tied])
        if not from_nearest:
            descent.retrace(tied, take(first_steps, tied))
            is_open = has_target(descent, best) | np.isinf(descent.distance[best])
            reach_corners(descent, best[is_open], steps // 2)

        np.minimum.at(self.descended, owner, descent.distance)
        # A plateau at the point itself may be saturation, which ends near the boundary.
        seen = best[(lengths(descent.fall[best]) > 0) | from_nearest]
        self.has_steps[owner[seen]] |= smoothness.has_hidden_slopes(descent, seen)
        # Only the rays can find the corners of steps.
        ended = best[~descent.is_stuck(best) & ~self.has_steps[owners]]
        if from_nearest:  # That start may be far from any nearest point.
            ended = ended[descent.is_aligned(ended)]
        np.minimum.at(self.reached, owner[ended], ends[ended])

    def _likely_rivals(self, owners: Integers, counts: Integers) -> Integers:
        """Each point's classes, in order. Where only so many are tried, steep ones count too."""
        by_class, rays = self.cohort.at_origins.by_class[owners], self._rays(from_nearest=False)
        places = by_class.argsort(axis=1, kind="stable").argsort(axis=1).astype(float)
        crowded = np.flatnonzero(np.isfinite(by_class).sum(axis=1) > counts)
        for part in rays.groups(len(crowded), _SLOPE_PROBES):
            rows = crowded[part]
            each, ways = rays.directions(owners[rows], _SLOPE_PROBES)
            moved = rays.moved(each, ways * column(_PROBE_SHARE * self.scale[each], ways))
            spreads = self.cohort.ask_spreads(each, moved, _SLOPE_PROBES)
            by_distance = (by_class[rows] / spreads).argsort(axis=1, kind="stable")
            places[rows] = np.minimum(places[rows], by_distance.argsort(axis=1) + 0.5)
        return places.argsort(axis=1, kind="stable")

    def _rays(self, from_nearest: bool = True) -> RaySearch:
        """A search with a row for each point of the cohort."""
        cohort, everyone = self.cohort, np.arange(len(self.cohort))
        rays = RaySearch(cohort, everyone, cohort.origins, self.keys, self.scale)
        if from_nearest:
            rays.adopt(everyone, self.nearest, everyone)
        return rays
