"""Running sums over independent families, and the estimates and intervals that follow from them."""

import math
from collections import Counter
from enum import IntEnum

import numpy as np
from scipy import special

from empirical._engine.arrays import Flags, Floats, Integers

# Fourth moments say how well the variance itself is known.
_ORDER = 4


class Quantity(IntEnum):
    """The columns of a tally. `kernel.Outcomes` describes the first six."""

    PSI = 0
    MU = 1
    GAMMA = 2
    DEEPEST = 3
    UNRESOLVED = 4
    ENDS_WRONG = 5
    DEEPEST_IN_BALL = 6
    TILTED_PSI = 7
    TILTED_MU = 8
    """The parts of ψ and of μ that tilted draws gave."""


class Tally:
    """Every array has a row a point. A value that does not exist yet is NaN."""

    def __init__(self, points: int) -> None:
        self.count = np.zeros(points, np.int64)
        self.sums, self.squares, self.nonzero = np.zeros((3, points, len(Quantity)))
        self.moments = np.zeros((points, _ORDER + 1, _ORDER + 1))
        """The sums of ψ^a μ^b."""
        self.rivals = [Counter[int]() for _ in range(points)]

    def add(self, owner: Integers, values: Floats, credits: Floats) -> None:
        """``values`` has a row a family, and ``credits`` a row of owner, rival and share of ψ."""
        self.count += np.bincount(owner, minlength=len(self.count))
        owner, values = owner[values.any(axis=1)], values[values.any(axis=1)]
        for total, each in ((self.sums, values), (self.squares, values**2)):
            np.add.at(total, owner, each)
        np.add.at(self.nonzero, owner, (values != 0).astype(float))
        owner, values = owner[values[:, :2].any(axis=1)], values[values[:, :2].any(axis=1)]
        psi, mu = (np.vander(values[:, k], _ORDER + 1, increasing=True) for k in range(2))
        np.add.at(self.moments, owner, psi[:, :, None] * mu[:, None, :])
        pairs, which = np.unique(credits[:, :2].astype(np.int64), axis=0, return_inverse=True)
        for (point, rival), share in zip(pairs, np.bincount(which, credits[:, 2]), strict=True):
            self.rivals[point][int(rival)] += share

    def forget(self, points: Flags) -> None:
        for array in (self.count, self.sums, self.squares, self.nonzero, self.moments):
            array[points] = 0
        for point in np.flatnonzero(points):
            self.rivals[point].clear()

    def mean(self, quantity: Quantity) -> Floats:
        return _ratio(self.sums[:, quantity], self.count)

    def error(self, quantity: Quantity) -> Floats:
        variance = _ratio(self.squares[:, quantity], self.count) - self.mean(quantity) ** 2
        return np.sqrt(_ratio(np.maximum(variance, 0), self.count - 1))

    def relative_error(self, quantity: Quantity) -> Floats:
        return _ratio(self.error(quantity), self.mean(quantity))

    def usual_weight(self, quantity: Quantity) -> Floats:
        """The mean value of a family, where each counts in proportion to its value."""
        return _ratio(self.squares[:, quantity], self.sums[:, quantity])

    def effective_hits(self, quantity: Quantity) -> Floats:
        """How many families of equal value would be as informative."""
        return np.nan_to_num(_ratio(self.sums[:, quantity], self.usual_weight(quantity)))

    def log_error(self, psi_power: float, mu_power: float) -> tuple[Floats, Floats]:
        """The standard error of log(ψ^psi_power · μ^mu_power), and its degrees of freedom.

        The error is the jackknife's, to third order: the delta method alone is too small for a
        ratio, which bends towards its heaviest families. The freedom is Satterthwaite's.
        """
        ones = np.ones(len(self.count))
        psi, mu = (np.nan_to_num(_ratio(ones, self.sums[:, k])) for k in range(2))

        def influence(order: int, psi_shares: int = 0, mu_shares: int = 0) -> Floats:
            """The sum of each family's influence, and its shares of ψ and μ, to these powers."""
            terms = (
                math.comb(order, k)
                * psi_power**k
                * mu_power ** (order - k)
                * psi ** (a := k + psi_shares)
                * mu ** (b := order - k + mu_shares)
                * self.moments[:, a, b]
                for k in range(order + 1)
            )
            return sum(terms, 0 * ones)

        variance = influence(2) - _ratio(influence(1) ** 2, self.count)
        bending = psi_power * influence(1, psi_shares=2) + mu_power * influence(1, mu_shares=2)
        bending -= _ratio(
            influence(1) * (psi_power * influence(0, 2) + mu_power * influence(0, 0, 2)), self.count
        )
        variance = np.maximum(variance + bending, 0) * _ratio(self.count, self.count - 1)
        exists = ((psi > 0) | (psi_power == 0)) & ((mu > 0) | (mu_power == 0))
        freedom = 2 * _ratio(influence(2) ** 2, influence(_ORDER))
        return np.where(exists, np.sqrt(variance), np.nan), freedom

    def log_half_width(self, psi_power: float, mu_power: float) -> Floats:
        """Half of the 95% interval for the same logarithm."""
        error, freedom = self.log_error(psi_power, mu_power)
        return error * special.stdtrit(np.fmax(freedom, 1), 0.975)


def _ratio(top: Floats | Integers, bottom: Floats | Integers) -> Floats:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)
