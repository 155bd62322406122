"""Concentration, and the generalisation bound for a compressed classifier."""

import numpy as np
from scipy.special import rel_entr

from heattheory._arguments import COUNT, NON_NEGATIVE, OPEN_PROBABILITY, PROBABILITY, Floats, Value
from heattheory._forms import Namespace, evaluate


def concentration_bound(
    *,
    samples: Value,
    deviation: Value,
    two_sided: bool = False,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """Hoeffding's bound, exp(-2mu²), on the chance that a mean exceeds its expectation by u.

    The m ``samples`` lie in [0, 1] and must be independent: paths that share a noise vector count
    as one. ``two_sided`` doubles the bound, up to 1.

    >>> print(f"{concentration_bound(samples=1000, deviation=0.05):.6f}")
    0.006738
    """
    COUNT.check(samples=samples)
    NON_NEGATIVE.check(deviation=deviation)
    sides = 2 if two_sided else 1
    return evaluate(
        lambda m, count, u: m.Min(sides * m.exp(-2 * count * u**2), 1),
        (samples, deviation),
        fast_log=lambda count, u: np.minimum(np.log(sides) - 2 * count * u**2, 0),
        log=log,
        digits=digits,
    )


def mean_upper_bound(
    *, mean: Value, samples: Value, failure_probability: Value, bits: Value = 0
) -> Value:
    """The largest p with m·kl(mean ‖ p) ≤ bits·ln 2 + ln(1/δ): an upper bound on an expectation.

    The m ``samples`` are independent and lie in [0, 1]; their laws may differ. With ``bits``, the
    bound holds for a quantity picked after seeing them, if a prefix-free code names it in so many
    bits. It is never above mean + √((bits·ln 2 + ln(1/δ))/2m), and far below for a small mean.

    >>> print(f"{mean_upper_bound(mean=0, samples=1000, failure_probability=0.05):.5f}")
    0.00299
    """
    PROBABILITY.check(mean=mean)
    COUNT.check(samples=samples)
    OPEN_PROBABILITY.check(failure_probability=failure_probability)
    NON_NEGATIVE.check(bits=bits)
    allowed = (np.multiply(bits, np.log(2)) - np.log(failure_probability)) / samples
    seen, allowed = np.broadcast_arrays(np.asarray(mean, dtype=float), allowed)
    low, high = seen, np.minimum(seen + np.sqrt(allowed / 2), 1)
    # Bisection, since its upper end errs on the safe side, and kl is infinite at 1.
    for _ in range(64):
        middle = (low + high) / 2
        inside = rel_entr(seen, middle) + rel_entr(1 - seen, 1 - middle) <= allowed
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return high[()]


def generalisation_bound(
    *,
    mean_hitting_probability: Value,
    eta: Value,
    parameters: Value,
    levels: Value,
    samples: Value,
    failure_probability: Value = None,
    log: bool = False,
    digits: int | None = None,
) -> Value:
    """A bound on a compressed classifier's error rate: H + η + √((q ln v + ln(1/δ))/(2m)).

    H is the original classifier's mean ψ over m ``samples``, at a time fixed beforehand. The
    compressed one is within ``eta`` of that ψ at each sample, and comes from a family, also fixed
    beforehand, with q ``parameters`` of v ``levels`` each. The bound fails with probability at
    most δ, by default v^(-q). A result of 1 or more is returned as it is, and says nothing.

    >>> bound = generalisation_bound(
    ...     mean_hitting_probability=0.02, eta=0.01, parameters=100, levels=16, samples=50000
    ... )
    >>> print(f"{bound:.4f}")
    0.1045
    """
    PROBABILITY.check(mean_hitting_probability=mean_hitting_probability, eta=eta)
    COUNT.check(parameters=parameters, levels=levels, samples=samples)
    arguments = [mean_hitting_probability, eta, parameters, levels, samples]
    if failure_probability is not None:
        OPEN_PROBABILITY.check(failure_probability=failure_probability)
        arguments.append(failure_probability)

    def bound(
        m: Namespace, mean: Value, slack: Value, q: Value, v: Value, count: Value, *delta: Value
    ) -> Value:
        confidence = -m.log(delta[0]) if delta else q * m.log(v)
        return mean + slack + m.sqrt((q * m.log(v) + confidence) / (2 * count))

    def fast(*values: Floats) -> Floats:
        return bound(np, *values)

    return evaluate(bound, arguments, fast=fast, log=log, digits=digits)
