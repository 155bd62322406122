"""Check the guess against what the search finds."""

import numpy as np
from scipy import special

from empirical._engine.arrays import Flags, Floats, Integers
from empirical._methods.heat.tuning import TUNING


class Audit:
    """For each point, the hits inside intervals that the guess called unlikely to hold any."""

    def __init__(self, points: int) -> None:
        self.expected, self.found = np.zeros((2, points, len(TUNING.unlikely)))
        self.leaps = np.zeros(points, np.int64)
        """How often a path turned wrong from so far away that the margin must have jumped."""

    def record(self, owner: Integers, chance: Floats, least_above: Floats, hit: Flags) -> None:
        """Note splits. ``least_above`` is the least chance of the intervals that contain each."""
        unlikely, was_unlikely = (c[:, None] < TUNING.unlikely for c in (chance, least_above))
        rows, levels = np.nonzero(unlikely & ~was_unlikely)
        np.add.at(self.expected, (owner[rows], levels), chance[rows])
        np.add.at(self.found, owner[hit], (unlikely | was_unlikely)[hit])

    def forget(self, points: Flags) -> None:
        self.expected[points] = self.found[points] = self.leaps[points] = 0

    @property
    def saw_jumps(self) -> Flags:
        return self.leaps > 1

    @property
    def contradicted(self) -> Flags:
        # The chance that a Poisson count is at least the one found.
        tail = special.gammainc(np.maximum(self.found, 1), TUNING.audit_excess * self.expected)
        return self.saw_jumps | ((self.found > 1) & (tail < TUNING.audit_level)).any(axis=1)
