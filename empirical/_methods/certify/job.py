"""Each point's certified radius, from the votes of noisy copies."""

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from empirical._engine.arrays import Floats, Integers
from empirical._engine.cohort import Cohort
from empirical._engine.keys import child, normals
from empirical._engine.precision import refuse_coarse_floats
from empirical._engine.rows import OK, Row
from empirical._runs.status import Status
from heattheory._numerics.sampling import clopper_pearson

SELECTION_SAMPLES = 100
"""These choose the class, and are not used again. The number is that of Cohen et al."""
_SELECTION, _ESTIMATION = range(2)
_ABSTAINED = Status.ABSTAINED.because("the label's share of the votes is not surely above one half")
_OUTVOTED = Status.MISCLASSIFIED.because("another class won the votes that choose the class")


@dataclass(frozen=True)
class CertifyJob:
    # The smoothed classifier can be right where the model itself is wrong.
    misclassified: ClassVar[None] = None

    sigma: float
    samples: int
    alpha: float

    def __call__(self, cohort: Cohort, owners: Integers, _scales: Floats) -> dict[int, Row]:
        rows, owners = refuse_coarse_floats(cohort, owners, np.full(len(cohort), self.sigma))
        for owner in owners.tolist():
            label, first = cohort.labels[owner], self._votes(cohort, owner, _SELECTION)
            if (chosen := max(first, key=first.__getitem__)) != label:
                rows[owner] = _OUTVOTED | {"rival": chosen}
            else:
                rows[owner] = self._row(self._votes(cohort, owner, _ESTIMATION)[label])
        return rows

    def _votes(self, cohort: Cohort, owner: int, stage: int) -> Counter[int]:
        count, votes = self.samples if stage == _ESTIMATION else SELECTION_SAMPLES, Counter[int]()
        for start in range(0, count, cohort.block_rows):
            draws = np.arange(start, min(start + cohort.block_rows, count))
            noise = normals(child(cohort.keys[[owner]], stage, draws), cohort.origins)
            found = cohort.ask(np.full(len(draws), owner), noise, np.full(len(draws), self.sigma))
            votes.update(np.where(found.least > 0, cohort.labels[owner], found.rival).tolist())
            if not cohort.running[owner]:
                break
        return votes

    def _row(self, votes: int) -> Row:
        low = clopper_pearson(votes, self.samples, 1 - 2 * self.alpha)[0]  # One-sided.
        row = {"votes": votes, "probability_low": low}
        return row | (OK | {"radius": self.sigma * special.ndtri(low)} if low > 0.5 else _ABSTAINED)
