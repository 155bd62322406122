"""The Gaussian isoperimetric inequality."""

import numpy as np
from scipy.special import ndtri

from heattheory._arguments import NON_NEGATIVE, POSITIVE, Range, Value
from heattheory._forms import evaluate


def isoperimetric_bound(
    *, gaussian_measure: Value, time: Value, log: bool = False, digits: int | None = None
) -> Value:
    """The largest median distance from the path's end to a set with this γ: max(0, -√t Φ⁻¹(γ)).

    Half-spaces attain it. It needs γ: with μ in its place it is false.

    >>> print(f"{isoperimetric_bound(gaussian_measure=0.01, time=1):.4f}")
    2.3263
    """
    Range(0, 1, "(]").check(gaussian_measure=gaussian_measure)
    POSITIVE.check(time=time)
    return evaluate(
        lambda m, g, t: m.cases(
            (2 * g < 1, lambda: -m.sqrt(t) * m.normal_quantile(g)), (True, lambda: 0)
        ),
        (gaussian_measure, time),
        fast=lambda g, t: np.sqrt(t) * np.abs(ndtri(np.minimum(g, 0.5))),
        log=log,
        digits=digits,
    )


def isoperimetric_saturation(
    *,
    median_distance: Value,
    gaussian_measure: Value,
    time: Value,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """The median distance over its `isoperimetric_bound`: at most 1, and 1 for a half-space.

    >>> import heattheory as ht
    >>> ball = ht.Ball(dim=3, radius=1, distance=1)
    >>> median, gamma = ball.median_distance(1.0), ball.gaussian_measure(1.0)
    >>> value = isoperimetric_saturation(median_distance=median, gaussian_measure=gamma, time=1)
    >>> print(f"{value:.3f}")
    0.829
    """
    NON_NEGATIVE.check(median_distance=median_distance)
    Range(0, 0.5, "()").check(gaussian_measure=gaussian_measure)
    POSITIVE.check(time=time)
    return evaluate(
        lambda m, d, g, t: -d / (m.sqrt(t) * m.normal_quantile(g)),
        (median_distance, gaussian_measure, time),
        fast=lambda d, g, t: -d / (np.sqrt(t) * ndtri(g)),
        log=log,
        digits=digits,
    )
