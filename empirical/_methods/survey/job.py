"""Each point's row of a survey."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from empirical._engine.arrays import Floats, Integers
from empirical._engine.bridges import wrong_shares
from empirical._engine.cohort import Cohort
from empirical._engine.keys import Keys, child
from empirical._engine.precision import refuse_coarse_floats
from empirical._engine.rows import OK, Row
from empirical._methods.survey.paths import STEPS, Fall, PathHits, PathSearch

# The mirrored pairs of new endpoints from each hit, at each later σ.
_PAIRS = 2
# A refused point is lost at every σ, so the least σ may be nearer to the floats' spacing than in
# `measure`.
_FEWEST_SPACINGS = 16
_PATH, _RESTART, PILOT = range(3)


@dataclass(frozen=True)
class SurveyJob:
    misclassified: ClassVar[Row] = {}

    sigma: tuple[float, ...]
    """Rising."""
    fall: Fall

    @property
    def forecast(self) -> float:
        """Roughly the evaluations a point."""
        times = np.square(np.divide(self.sigma, self.sigma[-1]))
        # Uneven splits take about 1.4 evaluations for each step.
        walked = 1.4 * STEPS * (np.diff(times, prepend=0) / times).sum()
        return float(20 + 4 * len(times) + (self.fall is Fall.ABRUPT) * walked)

    def __call__(self, cohort: Cohort, owners: Integers, _scales: Floats) -> dict[int, Row]:
        least = np.full(len(cohort), self.sigma[0])
        rows, owners = refuse_coarse_floats(cohort, owners, least, _FEWEST_SPACINGS)
        return rows | (self._rows(cohort, owners) if len(owners) else {})

    def _rows(self, cohort: Cohort, owners: Integers) -> dict[int, Row]:
        keys = cohort.keys[owners]
        search = PathSearch(cohort, owners, np.array(self.sigma), child(keys, _PATH), self.fall)
        values, hits = search.run()
        psi = values[:, np.searchsorted(search.cell_ends, search.times)]
        gamma, jumps = np.zeros_like(psi), np.diff(values, prepend=0)[hits.path, hits.cell]
        shares = _wrong_shares(search, hits, child(keys, _RESTART))
        np.add.at(gamma, hits.path, jumps[:, None] * shares)
        first_hit = search.unit * np.sqrt(search.cell_ends[(values > 0).argmax(axis=1)])
        columns = {
            "margin": cohort.at_origins.least[owners],
            "first_hit_sigma": np.where(values[:, -1] > 0, first_hit, np.nan),
            "steps": np.where(search.is_stepped, STEPS, np.nan),
            "psi_samples": psi,
            "gamma_samples": gamma,
        }
        return {
            owner: OK | {name: each[row] for name, each in columns.items()}
            for row, owner in enumerate(owners.tolist())
        }


def _wrong_shares(search: PathSearch, hits: PathHits, keys: Keys) -> Floats:
    """For each hit and σ, the share of new paths from the end of its cell that end wrong."""
    return wrong_shares(
        lambda rows, ends: search.margins(hits.path[rows], ends).min(axis=1) <= 0,
        hits.anchor,
        search.times - search.cell_ends[hits.cell, None],
        _PAIRS,
        keys[hits.path],  # Shared by the hits of one path, so that jumps of opposite sign cancel.
        search.cohort.block_rows,
    )
