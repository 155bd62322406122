"""What is wanted of an estimate."""

from dataclasses import dataclass

from empirical._methods.heat.tuning import TUNING


@dataclass(frozen=True)
class Goal:
    rtol: float
    atol: float
    """Sampling stops once ψ, or μ where it is wanted, is shown to be below this. Without μ, a
    standard error this small is also enough."""
    with_volume: bool
    steps: int | None
    volume: float | None = None
    """The μ that the radius was searched for. Sampling ends early where μ clearly differs."""

    @property
    def fewest_hits(self) -> float:
        """Past the loosest error that the coverage study tests, a quick look gets by with fewer."""
        return max(
            TUNING.fewest_hits * min(TUNING.loosest_rtol / self.rtol, 1) ** 2, TUNING.hits_to_learn
        )

    @property
    def usual_pairs(self) -> float:
        """The mirrored pairs of restarts for a hit of the usual weight.

        Restarts cancel ψ's error in τ. Without that, N effective hits give an error of about 1/√N,
        so fewer pairs are enough once `fewest_hits` alone meets ``rtol``.
        """
        return TUNING.loose_pairs if self.fewest_hits**-0.5 <= self.rtol else TUNING.pairs
