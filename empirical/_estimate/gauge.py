"""Read margins as distances, to guess where a path may have crossed the boundary.

The guess steers the effort and never enters the answer. A Brownian bridge's value at an inner
time has a known law, so the increasing map from margin to distance is the one under which
observed triples follow it best. A cubed or saturated margin is straightened that way. What is
left, a scale that varies from place to place, shows as heavy tails and makes the guess cautious.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from empirical._estimate.site import Floats

_POWERS = (1.0, 1 / 3, 1 / 2, 2.0)
_FREEDOMS = np.array([2.0, 4.0, 8.0, 16.0, 32.0, 64.0])
_PIECES = 8
_FEWEST_TRIPLES = 24


class Triples(NamedTuple):
    """Margins at both ends of an interval of time, and at a fraction of the way through it."""

    left: Floats
    inner: Floats
    right: Floats
    fraction: Floats
    duration: Floats

    @classmethod
    def joined(cls, parts: list["Triples"]) -> "Triples":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    @property
    def tied(self) -> np.ndarray:
        return (self.inner == self.left) | (self.inner == self.right)


@dataclass(frozen=True)
class Gauge:
    """Distance in units of σ, piecewise linear in a power of the margin."""

    unit: float
    power: float
    knots: Floats
    distances: Floats
    freedom: float
    """Degrees of freedom of the residuals' Student law: few when the local scale varies."""

    def distance(self, margins: Floats | float) -> Floats:
        return np.interp(
            _powered(np.asarray(margins) / self.unit, self.power), self.knots, self.distances
        )


def crossing_chance(
    left: Floats | float, right: Floats, variance: Floats | float, freedom: float
) -> Floats:
    """exp(−2ab/v), the chance that a bridge crosses a plane, averaged over an uncertain v."""
    return (1 + 4 * left * np.maximum(right, 0) / (freedom * variance)) ** (-freedom / 2)


def fit_gauge(triples: Triples, power: float | None = None) -> Gauge | None:
    """The most likely gauge, or None when the margins say nothing about distance."""
    # A margin on a plateau has no density. Leaving it out places the plateau at its near edge.
    usable = ~triples.tied & (triples.inner < max(triples.left.max(), triples.inner.max()))
    triples = Triples(*(field[usable] for field in triples))
    if len(triples.inner) < _FEWEST_TRIPLES or len(np.unique(triples.inner)) < 4:
        return None
    fits = [_fit(triples, p) for p in (_POWERS if power is None else (power,))]
    # Another power must earn its place against the plain margin.
    return max(fits, key=lambda fit: fit[0] + (4 if fit[1].power == 1 else 0))[1]


def _powered(values: Floats, power: float) -> Floats:
    return values if power == 1 else np.sign(values) * np.abs(values) ** power


def _fit(triples: Triples, power: float) -> tuple[float, Gauge]:
    unit = float(np.median(np.abs(triples.inner[triples.inner != 0])))
    left, inner, right = values = _powered(np.stack(triples[:3]) / unit, power)
    order = np.sort(inner)
    cuts = order[(np.arange(1, _PIECES) * len(order)) // _PIECES]
    knots = np.unique([min(values.min(), 0), *cuts, values.max()])
    widths = np.diff(knots)

    def progress(points: Floats) -> Floats:
        return np.clip((points[:, None] - knots[:-1]) / widths, 0, 1)

    fraction = triples.fraction[:, None]
    spread = np.sqrt(triples.duration[:, None] * fraction * (1 - fraction))
    design = (
        progress(inner) - (1 - fraction) * progress(left) - fraction * progress(right)
    ) / spread
    piece = np.clip(np.searchsorted(knots, inner, side="right") - 1, 0, len(widths) - 1)
    counts = np.bincount(piece, minlength=len(widths)) + 0.5

    rises = np.ones(len(widths))
    trust = np.ones(len(inner))
    for _ in range(3):  # Expectation-maximisation for the Student law.
        rises = _most_likely_rises((design.T * trust) @ design, counts, rises)
        squares = (design @ rises) ** 2
        likelihoods = _student_log_likelihoods(squares)
        freedom = float(_FREEDOMS[np.argmax(likelihoods)])
        trust = (freedom + 1) / (freedom + squares)

    steepness = power * np.maximum(np.abs(inner), 1e-6) ** (1 - 1 / power)
    likelihood = likelihoods.max() + np.log((rises / widths)[piece] * steepness).sum()
    distances = np.concatenate([[0], np.cumsum(rises)])
    distances -= np.interp(0, knots, distances)
    return float(likelihood), Gauge(unit, power, knots, distances, freedom)


def _most_likely_rises(gram: Floats, counts: Floats, rises: Floats) -> Floats:
    """Minimise ½ x·Gx − Σ counts·log x, which is convex, by Newton steps that keep x positive."""
    gram = gram + 1e-2 * np.eye(len(counts))
    rises = rises * np.sqrt(counts.sum() / (rises @ gram @ rises))
    for _ in range(30):
        scaled = gram * np.outer(rises, rises)
        step = np.linalg.solve(scaled + np.diag(counts), counts - scaled.sum(axis=1))
        rises = rises * (1 + step / max(1, -step.min() / 0.7))
        if np.abs(step).max() < 0.02:
            break
    return rises


def _student_log_likelihoods(squares: Floats) -> Floats:
    constants = -special.betaln(_FREEDOMS / 2, 0.5) - np.log(_FREEDOMS) / 2
    tails = np.log1p(squares[:, None] / _FREEDOMS).sum(axis=0)
    return len(squares) * constants - (_FREEDOMS + 1) / 2 * tails
