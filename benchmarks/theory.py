"""Speed of the exact theory: ``python -m benchmarks.theory``.

Times are process CPU time, the best of several rounds in which the rivals take turns.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from mpmath import mp
from scipy import special

import heattheory as ht
from heattheory import _curvature, _precise

DIM = 3072


def best_times(*rivals: Callable[[], object], rounds: int = 5) -> list[float]:
    best = [np.inf] * len(rivals)
    for _ in range(rounds):
        for index, rival in enumerate(rivals):
            start = time.process_time()
            rival()
            best[index] = min(best[index], time.process_time() - start)
    return best


def half_space() -> None:
    distance, radii = 0.04, np.random.default_rng(0).uniform(0.5, 2, 10**6)
    flat, times = ht.HalfSpace(dim=DIM, distance=distance), radii**2 / DIM
    pairs = {
        "ψ": (
            lambda: flat.hitting_probability(times),
            lambda: 2 * special.ndtr(-distance / np.sqrt(times)),
        ),
        "log ψ": (
            lambda: flat.hitting_probability(times, log=True),
            lambda: np.log(2) + special.log_ndtr(-distance / np.sqrt(times)),
        ),
        "μ": (
            lambda: flat.relative_volume(radii),
            lambda: special.betainc((DIM + 1) / 2, 0.5, 1 - (distance / radii) ** 2) / 2,
        ),
    }
    for name, (ours, bare) in pairs.items():
        np.testing.assert_allclose(ours(), bare(), rtol=1e-10)
        own, other = best_times(ours, bare)
        print(f"half-space {name}, 1e6 values: {1e3 * own:.0f} ms, {own / other:.2f}× bare scipy")


def one_pass(shape: ht.Shape, digits: int) -> float:
    """The inversion behind ``digits=``, once: without the second pass that confirms it."""
    with mp.workdps(digits):
        return shape._converted(mp.mpf)._psi(_precise, mp.mpf(1 / DIM))


def sphere(name: str, shape: ht.Shape) -> None:
    truth = shape.hitting_probability(1 / DIM, digits=20)
    with mp.workdps(30):
        error = max(abs(shape.hitting_probability(1 / DIM) / truth - 1), 1e-15)
        digits = next(k for k in range(5, 20) if abs(one_pass(shape, k) / truth - 1) <= error)
    batch = np.linspace(0.9, 1.1, 100) / DIM
    single, many, slow = best_times(
        partial(shape.hitting_probability, 1 / DIM),
        partial(shape.hitting_probability, batch),
        partial(one_pass, shape, digits),
    )
    print(
        f"{name} ψ, error {float(error):.0e}: {1e3 * single:.2f} ms, mpmath {1e3 * slow:.0f} ms; "
        f"{slow / single:.0f}× faster for one value, {100 * slow / many:.0f}× in an array of 100"
    )


def curvature() -> None:
    def solve_afresh(tau: float) -> None:
        _curvature._log_psi.cache_clear()
        ht.equivalent_curvature(dim=784, saturation=tau, volume=0.01)

    for tau in (1.7, 2.3):
        (seconds,) = best_times(partial(solve_afresh, tau))
        print(f"equivalent curvature, n = 784, τ = {tau}: {1e3 * seconds:.0f} ms")


def main() -> None:
    half_space()
    sphere("ball", ht.Ball(dim=DIM, radius=15, distance=0.0086))
    sphere("ball exterior", ht.BallExterior(dim=DIM, radius=15, distance=0.075))
    sphere("centred sphere", ht.BallExterior(dim=DIM, radius=1, distance=1))
    curvature()


if __name__ == "__main__":
    main()
