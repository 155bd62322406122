"""What a survey learns beforehand from random rays at a few points."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from empirical._engine.arrays import Flags, Floats, Integers, lengths, take
from empirical._engine.cohort import Cohort
from empirical._engine.keys import child, children, normals
from empirical._engine.rays import search_rays
from empirical._errors import InputError
from empirical._inputs.model.forward import ModelError
from empirical._methods.survey.job import PILOT
from empirical._methods.survey.paths import Fall

# Renard's series R10, so that the curves of different models share their σ.
_DECADE = np.array([1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8])
# At the largest σ that is chosen, noise turns about this share of the points wrong.
_CHOSEN_GAMMA = 0.25
# The rays that turn wrong by the largest σ are judged, or the nearest 16 if those are fewer.
_FEWEST_RAYS = 16
# Rays are followed to the first of these multiples of the largest σ that the model accepts. Further
# out, a model can behave in ways that the paths never meet.
_REACHES = (4, 3, 2, 1)
# The fall of a ray is the margin at the data point minus that just past the boundary. The margins
# are abrupt if, on over 15% of the rays, over 10% of the fall comes in the last 2% of the way.
# For a plane 2% of the fall comes there, and for smooth networks 2% to 8%.
_ABRUPT_RAYS, _ABRUPT_FALL, _LAST_STRETCH = 0.15, 0.1, 0.02
# The margins fall late if most rays have less than this share of their fall in the first half of
# the way. A plane has ½, and networks about ⅓.
_LATE_FALL = 0.2


class _Rays:
    def __init__(self, cohort: Cohort, rays_a_point: int = 1) -> None:
        margins = cohort.at_origins.least  # It is infinite if the only target is the own label.
        right = np.flatnonzero((margins > 0) & np.isfinite(margins))
        parent, keys = children(child(cohort.keys[right], PILOT), rays_a_point)
        self.cohort, self.owners, self.noise = cohort, right[parent], normals(keys, cohort.origins)

    def margins(self, rows: Integers, sigma: Floats) -> Floats:
        return self.cohort.ask(self.owners[rows], take(self.noise, rows), sigma).least

    def have_ended(self, rows: Integers, sigma: Floats) -> Flags:
        """Unless the cohort stops there, a margin is infinite where the model fails."""
        margins = self.margins(rows, sigma)
        return (margins <= 0) | np.isinf(margins)

    def wrong_sigma(self, guess: float, reach: float, rtol: float) -> Floats:
        """The σ at which each ray turns wrong; infinite beyond ``reach`` times the guess."""
        return search_rays(
            self.have_ended,
            np.full(len(self.owners), guess),
            rtol=rtol,
            stride=2,
            farthest=reach * guess,
        )


def _wrong_sigma(cohort: Cohort) -> Floats:
    """A ray may start beyond the range that the model takes, so a failure sends it inwards too."""
    size = float(lengths(cohort.sizes).mean()) / np.sqrt(cohort.dim) or 1.0
    cohort.stops_on_nan = False
    rays = _Rays(cohort)
    sigma = rays.wrong_sigma(size, 1e6 * max(1 / size, 1), 0.1)
    ended = np.flatnonzero(np.isfinite(sigma))
    sigma[ended[rays.margins(ended, sigma[ended]) > 0]] = np.inf
    return sigma


def chosen_sigma(cohorts: Iterable[Cohort]) -> list[float]:
    """Eleven values over a tenfold range, from the length at which one ray a point turns wrong."""
    every = np.concatenate([_wrong_sigma(cohort) for cohort in cohorts])
    found = np.sort(every[np.isfinite(every)])
    if not len(found):
        raise InputError(
            "No σ can be chosen, because noise turned no correctly classified point wrong. Check "
            "the labels and that the model can predict several classes, or pass sigma= (--sigma)."
        )
    largest = found[min(int(_CHOSEN_GAMMA * len(every)), len(found) - 1)]
    last = int(np.ceil(len(_DECADE) * np.log10(largest)))
    powers, places = np.divmod(np.arange(last - len(_DECADE), last + 1), len(_DECADE))
    return [float(f"{value}e{power}") for value, power in zip(_DECADE[places], powers, strict=True)]


def _falls(cohort: Cohort, rays_a_point: int, largest: float) -> Floats:
    """A row for each ray that turns wrong.

    It holds the ray's σ, and the shares of its fall in the first half and in the last stretch.
    """
    rays = _Rays(cohort, rays_a_point)
    for reach in _REACHES:
        with suppress(ModelError):  # The paths may never go where the model raised.
            sigma = rays.wrong_sigma(largest, reach, _LAST_STRETCH / 2)
            break
    else:
        return np.empty((0, 3))
    rows = np.flatnonzero(np.isfinite(sigma))
    start = cohort.at_origins.least[rays.owners[rows]]
    half, near, past = (rays.margins(rows, k * sigma[rows]) for k in (1 / 2, 1 - _LAST_STRETCH, 1))
    return np.column_stack([sigma[rows], *(np.array([start - half, near - past]) / (start - past))])


def typical_fall(cohorts: Iterable[Cohort], rays_a_point: int, largest: float) -> Fall:
    """How the margins fall along the rays that matter. ``largest`` is the largest σ."""
    rays = np.vstack([np.empty((0, 3)), *(_falls(k, rays_a_point, largest) for k in cohorts)])
    nearest = np.argsort(rays[:, 0])[: max((rays[:, 0] <= largest).sum(), _FEWEST_RAYS)]
    _, first_half, last_stretch = rays[nearest].T
    if (last_stretch > _ABRUPT_FALL).sum() > _ABRUPT_RAYS * len(nearest):
        return Fall.ABRUPT
    return Fall.LATE if (first_half < _LATE_FALL).sum() > len(nearest) / 2 else Fall.EVEN
