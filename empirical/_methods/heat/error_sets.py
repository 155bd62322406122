"""Each point's error set as the estimator sees it: a few margins, each on its own scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from empirical._engine.arrays import Columns, Flags, Floats, Integers, row_minima
from empirical._engine.cohort import Cohort, Margins
from empirical._engine.keys import Keys
from empirical._methods.heat.ball import radii, to_ball

# Stands for the margin over a class that cannot win. Unlike infinity, it can be subtracted.
_FAR = 1e30


@dataclass
class Samples(Columns):
    owner: Integers
    family: Integers
    """Samples that descend from one draw share this number. Different families are independent."""
    key: Keys
    offsets: torch.Tensor
    margins: Floats
    """A column for each near rival, and a last one for the least margin over all the others."""
    rival: Integers
    """The class that wins at a wrong sample, and the nearest rival at a right one."""

    @property
    def least(self) -> Floats:
        return row_minima(self.margins)

    @property
    def wrong(self) -> Flags:
        return self.least <= 0


@dataclass(frozen=True)
class ErrorSets:
    cohort: Cohort
    sigma: Floats
    scales: Floats
    """For each point and class, the positive number by which that margin is divided."""
    near_rivals: Integers
    """For each point, the classes that have a column of their own."""
    in_ball: bool = False
    """Whether a normal offset stands for its uniform partner in the ball of radius √n."""

    @classmethod
    def unscaled(cls, cohort: Cohort, sigma: Floats, in_ball: bool = False) -> "ErrorSets":
        """One column, which holds the least margin as the model gives it."""
        scales = np.ones_like(cohort.at_origins.by_class)
        return cls(cohort, sigma, scales, np.empty((len(cohort), 0), np.int64), in_ball)

    @classmethod
    def of_balls(cls, cohort: Cohort, radius: Floats) -> "ErrorSets":
        return cls.unscaled(cohort, radius / np.sqrt(cohort.dim), in_ball=True)

    def factors(self, owner: Integers, offsets: torch.Tensor) -> Floats:
        """What each offset is multiplied by before it is added to its point."""
        if not self.in_ball:
            return self.sigma[owner]
        return self.sigma[owner] * to_ball(self.cohort.dim, radii(offsets))

    def read(
        self, owner: Integers, offsets: torch.Tensor, stretch: Floats | float = 1.0
    ) -> tuple[Floats, Integers]:
        """The columns of margins, and the rival, at each offset times its ``stretch``."""
        return self.columns(owner, self._ask(owner, offsets, stretch))

    def is_wrong(
        self, owner: Integers, offsets: torch.Tensor, stretch: Floats | float = 1.0
    ) -> Flags:
        return self._ask(owner, offsets, stretch).least <= 0

    def sample(self, owner: Integers, family: Integers, key: Keys, at: torch.Tensor) -> Samples:
        return Samples(owner, family, key, at, *self.read(owner, at))

    def columns(self, owner: Integers, found: Margins) -> tuple[Floats, Integers]:
        scaled = np.minimum(found.by_class / self.scales.take(owner, axis=0), _FAR)
        # Flat indices are faster than pairs of a row and a column.
        nearest, row_starts = scaled.argmin(axis=1), np.arange(len(owner)) * scaled.shape[1]
        rival = np.where(scaled.take(row_starts + nearest) <= 0, found.rival, nearest)
        near_indices = row_starts[:, None] + self.near_rivals.take(owner, axis=0)
        near = scaled.take(near_indices)
        scaled.put(near_indices, _FAR)
        return np.column_stack([near, row_minima(scaled)]), rival

    @cached_property
    def at_origins(self) -> Floats:
        return self.columns(np.arange(len(self.cohort)), self.cohort.at_origins)[0]

    def _ask(self, owner: Integers, offsets: torch.Tensor, stretch: Floats | float) -> Margins:
        return self.cohort.ask(owner, offsets, self.factors(owner, offsets) * stretch)
