"""Statistical steps. All draws are seeded; the rates are those of a fresh seed."""

import numpy as np
from numpy.typing import ArrayLike

from verification._findings import Step, estimated

# A normal variable passes this with probability 7e-6.
STANDARD_ERRORS = 4.5


def matches(text: str, samples: ArrayLike, expected: float) -> Step:
    """Holds if the mean of independent samples is within 4.5 standard errors of ``expected``."""
    values = np.asarray(samples, dtype=float)
    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    return estimated(
        f"{text} is {mean:.4g} ± {error:.2g}, against {expected:.4g}",
        abs(mean - expected) <= STANDARD_ERRORS * error,
    )


def standard_normal(text: str, scores: ArrayLike) -> Step:
    """Holds if neither the distribution nor the spread is rejected, each at the level 0.001.

    The Kolmogorov–Smirnov test is slow to see a wrong spread; the χ² test of the squares is not.
    """
    from scipy import stats  # slow to import

    values = np.asarray(scores, dtype=float)
    shape = stats.kstest(values, "norm").pvalue
    squares = stats.chi2(len(values))
    spread = 2 * min(squares.cdf(values @ values), squares.sf(values @ values))
    return estimated(
        f"{text} have mean {values.mean():+.3f} and deviation {values.std(ddof=1):.3f}; "
        f"Kolmogorov–Smirnov p = {shape:.2g}, χ² p = {spread:.2g}",
        shape > 0.001 and spread > 0.001,
    )
