"""Read margins as distances, to guess where a path may have crossed the boundary.

A Brownian bridge's value at an inner time has a known law. The gauge is the increasing map from
margin to distance under which the pilot's bridges follow that law best. It straightens a cubed or
saturated margin. A scale that varies from place to place shows as heavy tails, which make the
guess cautious.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from empirical._engine.arrays import Columns, Flags, Floats, Integers
from empirical._methods.heat.tuning import TUNING

_POWERS = (1.0, 1 / 3, 1 / 2, 2.0)
# Roots for a margin that is straight near the boundary and steepens further out, each with the
# quantile of the margins' sizes at which it sets in.
_KNEES = ((1 / 3, 0.5), (1 / 2, 0.75), (1 / 3, 0.9))
# They are tried if the plain gauge's Student law has at most this many degrees of freedom.
_HEAVY_TAILS = 8.0
LEAST_FREEDOM = 2.0
_FREEDOMS = LEAST_FREEDOM * 2 ** np.arange(6)[:, None]
# Single precision tells no value above this from a margin's ceiling.
_SATURATED = 1 - 1e-7
# The log-likelihood by which another form must beat the margin as it is.
_EVIDENCE = 6.0
# Where the margin's scale varies, as it does if paths hit early, a false root can gain 90 in
# log-likelihood. It overrates short distances, which gives rare hits heavy weights.
_ROOT_EVIDENCE = 100.0
# The least scale of a margin that never moved. Behind an inactive ReLU, its slope is up to about
# this many times its spread.
_UNSEEN_SCALE = 3.0
_FEWEST_TRIPLES = 24
_TINY = 1e-30


@dataclass
class Triples(Columns):
    """Margins at both ends and at the middle of intervals of time, a column for each rival."""

    left: Floats
    middle: Floats
    right: Floats
    duration: Floats

    @property
    def nearest(self) -> "Triples":
        """Only the column that is least in the middle."""
        at = np.arange(len(self)), self.middle.argmin(axis=1)
        return Triples(self.left[at], self.middle[at], self.right[at], self.duration)

    @property
    def tied(self) -> np.ndarray:
        return (self.middle == self.left) | (self.middle == self.right)


@dataclass
class Gauge(Columns):
    """A row a point."""

    power: Floats
    knee: Floats
    """The power applies to margins well above this size. Smaller ones stay in proportion."""
    ceilings: Floats
    """The level at which each column saturates, or infinity."""
    scales: Floats
    freedom: Floats
    """Of the Student law of the residuals. 0 means that the margins say nothing about distance."""

    @classmethod
    def plain(cls, columns: int, power: float = 1.0, knee: float = 0.0) -> "Gauge":
        ones = np.ones((1, columns))
        return cls(np.array([power]), np.array([knee]), np.inf * ones, ones, np.zeros(1))

    def make_cautious(self, points: Flags) -> None:
        """Shorten these points' distances, and give their guesses heavy tails."""
        self.scales[points] *= TUNING.second_scale
        self.freedom[points] = np.minimum(self.freedom[points], TUNING.second_freedom)

    def distances(self, owner: Integers, margins: Floats) -> Floats:
        """In units of σ, and negative inside the error set."""
        if (self.power != 1).any():
            size = np.hypot(margins, self.knee[owner, None]).clip(_TINY, 1 / _TINY)
            margins = margins * size ** (self.power[owner, None] - 1)
        if np.isfinite(self.ceilings).any():
            ceilings = self.ceilings[owner]
            opened = np.arctanh(np.clip(margins / ceilings, -_SATURATED, _SATURATED))
            margins = np.where(np.isfinite(ceilings), opened, margins)
        return margins / self.scales[owner]


def fit_gauge(triples: Triples, scale_varies: bool) -> Gauge:
    """The most likely gauge of one point, whose margin's scale may be known to vary."""
    columns = triples.middle.shape[1]
    ceilings = np.abs([triples.left, triples.middle, triples.right]).max(axis=(0, 1))
    # A margin on a plateau has no density. Leaving it out places the plateau at its near edge.
    on_plateau = triples.middle.min(axis=1) >= ceilings[triples.middle.argmin(axis=1)]
    triples = triples[~(triples.nearest.tied | on_plateau)]
    if len(triples) < _FEWEST_TRIPLES or len(np.unique(triples.nearest.middle)) < 4:
        return Gauge.plain(columns)
    forms = [Gauge.plain(columns, power) for power in _POWERS] + [Gauge.plain(columns)]
    forms[-1].ceilings[0] = ceilings
    likelihoods = np.array([_fit_scales(form, triples) for form in forms])
    likelihoods[0] += _EVIDENCE
    if scale_varies:
        likelihoods -= [_ROOT_EVIDENCE * (form.power[0] < 1) for form in forms]
    elif forms[0].freedom[0] <= _HEAVY_TAILS:
        sizes = np.abs(triples.nearest.middle)
        bent = [Gauge.plain(columns, power, np.quantile(sizes, share)) for power, share in _KNEES]
        likelihoods = np.append(likelihoods, [_fit_scales(f, triples) - _EVIDENCE for f in bent])
        forms += bent
    return forms[int(likelihoods.argmax())]


def _fit_scales(gauge: Gauge, triples: Triples) -> float:
    """Set the scales and the freedom, and return the log-likelihood of the nearest margins."""
    owner = np.zeros(len(triples), np.int64)
    left, middle, right = (
        gauge.distances(owner, margins) for margins in (triples.left, triples.middle, triples.right)
    )
    residuals = (2 * middle - left - right) / np.sqrt(triples.duration)[:, None]
    # A margin that is flat in places has its scale where it moves.
    moves = (~triples.tied).sum(axis=0)
    scales = np.sqrt((residuals**2 * ~triples.tied).sum(axis=0) / moves.clip(1))
    scales = np.maximum(np.where(moves > 0, scales, max(scales.max(), _UNSEEN_SCALE)), _TINY)
    at = np.arange(len(triples)), triples.middle.argmin(axis=1)
    squares, variances = (residuals / scales)[at] ** 2, np.ones_like(_FREEDOMS)
    for _ in range(12):  # Expectation-maximisation of the Student law's scale, at each freedom.
        trust = (_FREEDOMS + 1) / (_FREEDOMS + squares / variances)
        variances = np.maximum((trust * squares).sum(axis=1) / trust.sum(axis=1), _TINY)[:, None]
    likelihoods = np.sum(
        -special.betaln(_FREEDOMS / 2, 0.5)
        - np.log(_FREEDOMS * variances) / 2
        - (_FREEDOMS + 1) / 2 * np.log1p(squares / variances / _FREEDOMS),
        axis=1,
    )
    best = int(likelihoods.argmax())
    gauge.scales[0], gauge.freedom[0] = scales * np.sqrt(variances[best]), _FREEDOMS[best, 0]

    size, ceiling = np.maximum(np.abs(triples.middle[at]), _TINY), gauge.ceilings[0, at[1]]
    if np.isfinite(ceiling).all():
        slopes = 1 / ceiling / (1 - np.minimum(size / ceiling, _SATURATED) ** 2)
    else:
        bent = np.hypot(size, gauge.knee)
        slopes = bent ** (gauge.power - 1) * (1 + (gauge.power - 1) * (size / bent) ** 2)
    return float(likelihoods[best] + np.log(slopes / scales[at[1]]).sum())
