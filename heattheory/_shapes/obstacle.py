"""What the cuboid and the general convex polytope share: a sampled ψ, and a capacity."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from heattheory._arguments import OPEN_PROBABILITY, POSITIVE, Floats, Range, whole_from
from heattheory._capacity import ball_capacity
from heattheory._numerics.jumps import PolytopeJumps
from heattheory._numerics.sampling import RTOL, Draw, batches, clopper_pearson, settled_mean
from heattheory._shapes.base import Shape


class Trials(NamedTuple):
    """ψ is exp(``log_scale``) times the sum of ``offset`` and the chance that a draw is 1."""

    draw: Draw
    work: float
    log_scale: float
    offset: float = 0.0


def check_sampling(time: float, paths: int, confidence: float, seed: int) -> None:
    POSITIVE.check_scalar(time=time)
    Range(1, 1e9, "[]", whole=True).check_scalar(paths=paths)
    OPEN_PROBABILITY.check_scalar(confidence=confidence)
    whole_from(0).check_scalar(seed=seed)


class Obstacle(Shape, ABC):
    """A convex polytope that is the error set."""

    @abstractmethod
    def _trials(self, time: float) -> Trials: ...

    @abstractmethod
    def _in_unit_ball(self) -> tuple[PolytopeJumps, float]:
        """The polytope, moved and shrunk into the unit ball, and the radius that became 1."""

    def hitting_probability_interval(
        self, time: float, *, paths: int = 1_000_000, confidence: float = 0.99, seed: int = 0
    ) -> tuple[float, float]:
        """An interval that holds ψ with at least this ``confidence``.

        It is Clopper and Pearson's, for paths that are drawn exactly, with no time step.
        """
        check_sampling(time, paths, confidence, seed)
        if self._touches_origin():
            return 1.0, 1.0
        trials = self._floats()._trials(float(time))
        hits = batches(trials.draw, int(paths), work=trials.work, seed=int(seed))
        shares = np.array(clopper_pearson(int(hits.sum()), hits.size, confidence))
        low, high = np.minimum(np.exp(trials.log_scale) * (trials.offset + shares), 1)
        return float(low), float(high)

    def _sampled_log_psi(self, time: float) -> float:
        draw, work, log_scale, offset = self._trials(time)
        refusal = (
            f"this {type(self).__name__} is hit too rarely by time {time:g} to sample ψ to a "
            "relative 1e-3; use hitting_probability_interval or hitting_probability_bounds"
        )
        return log_scale + np.log(settled_mean(draw, work=work, offset=offset, refusal=refusal))

    def capacity(self, *, rtol: float = RTOL) -> float:
        """The Newtonian capacity, as in `ball_capacity`, to ``rtol`` with 99% confidence.

        It is a surrounding ball's capacity times the chance of ever hitting from its surface.
        """
        shape = self._floats()
        whole_from(3).check(dim=shape.dim)
        Range(1e-4, 1, "[)").check_scalar(rtol=rtol)
        jumps, radius = shape._in_unit_ball()
        # A path this far away would return with a chance below a hundredth of the tolerance.
        escape = (100 / rtol) ** (1 / (shape.dim - 2))

        def draw(generator: np.random.Generator, count: int) -> Floats:
            points = generator.standard_normal((count, shape.dim))
            points /= np.linalg.norm(points, axis=1, keepdims=True)
            return jumps.hits(generator, points, np.full(count, np.inf), escape)

        refusal = "the capacity is too costly to sample to this accuracy; use a larger rtol"
        share = settled_mean(draw, work=jumps.work, refusal=refusal, rtol=rtol)
        return float(share * ball_capacity(dim=shape.dim, radius=radius))
