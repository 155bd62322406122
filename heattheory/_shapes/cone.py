"""The round cone, seen from its axis.

About the apex, Brownian motion is a Bessel process and an independent motion on the sphere, run
for the clock H = ∫ds/|W|². The cone is hit when the spherical motion's time T to reach the cone's
polar angle α is at most H. With ν = n/2 - 1, y = d²/(2t) and 2λ = ν² - μ², both have transforms:

    E exp(λH) = Γ(a)/Γ(μ + 1) · y^((μ - ν)/2) · exp(-y) · ₁F₁(a; μ + 1; y),  a = (μ + ν)/2 + 1,
    E exp(-λT) = 1/₂F₁(ν + μ, ν - μ; ν + ½; sin²(α/2)),

and ψ = P(T ≤ H) is the integral of their product times 2μ/(ν² - μ²) dμ/(2πi) up a path that
crosses the real axis in [0, ν). Its residues are the eigenfunction series, which cancels badly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from mpmath import mp
from scipy.special import log_ndtr

from heattheory import _precise
from heattheory._arguments import Floats, Range, Value
from heattheory._forms import Namespace, elementwise
from heattheory._numerics import special
from heattheory._numerics.contours import least
from heattheory._numerics.quadrature import log_integral
from heattheory._shapes.geometry import off_axis_squared, root
from heattheory._shapes.sphere import chi_density
from heattheory._shapes.wedge import Pointed, Wedge


@dataclass(frozen=True, kw_only=True)
class Cone(Pointed):
    """The cone of full ``angle`` in (0, π] whose apex, at ``distance``, points at the origin.

    ψ is an exact contour integral of hypergeometric functions. It is evaluated in mpmath even for
    a float64 answer, and takes tenths of a second, or far longer where ψ is below 1e-100.

    >>> print(f"{Cone(dim=3, distance=1, angle=1.5).hitting_probability(1.0):.8f}")
    0.08781975
    """

    _angles = Range(0, np.pi, "(]")

    def _planar(self) -> Wedge:
        return Wedge(dim=self.dim, distance=self.distance, angle=self.angle)

    def _psi(self, m: Namespace, time: Value) -> Value:
        if self.dim == 2:
            return self._planar()._psi(m, time)
        nu, y = self.dim / 2 - 1, self.distance**2 / (2 * time)
        half = m.number(1) / 2

        def weight(mu: Value) -> Value:
            """All of the integrand but the clock's transform and the factor μ."""
            # The ₂F₁ in its even and odd parts about the equator: two short, positive series.
            a, b, x = (nu + mu) / 2, (nu - mu) / 2, m.cos(self.angle / 2)
            even = m.hyper([a, b], [half], x**2) / (m.gamma(a + half) * m.gamma(b + half))
            odd = m.hyper([a + half, b + half], [3 * half], x**2) / (m.gamma(a) * m.gamma(b))
            angular = m.sqrt(m.pi) * m.gamma(nu + half) * (even + 2 * x * odd)
            return y ** ((mu - nu) / 2) * m.exp(-y) / (angular * (nu**2 - mu**2) * m.pi)

        def integrand(mu: Value) -> Value:
            a = (mu + nu) / 2 + 1
            return mu * weight(mu) * m.gamma(a) / m.gamma(mu + 1) * m.hyper([a], [mu + 1], y)

        def odd_part(mu: Value) -> Value:
            """The real part of the integrand on the imaginary axis, free of its cancellation."""
            a = (mu + nu) / 2 + 1
            tricomi = abs(mp.gamma(a)) ** 2 * mp.hyperu(a, mu + 1, y, maxprec=10**5, maxterms=10**5)
            return -mu * weight(mu) * mp.sinpi(mu) / (2 * mp.pi) * tricomi

        if m is not _precise:
            return m.contour_integral(integrand, nu / 2, nu / 2, nu)
        saddle = least(lambda mu: integrand(mu) / mu, 0, nu, 0.2)
        if saddle < 0.2 and y > 15:
            return m.contour_integral(odd_part, 0, nu, mp.inf)
        return m.contour_integral(integrand, saddle, nu - saddle, max(saddle, 8))

    def _log_psi(self, time: Floats) -> Floats:
        if self.dim == 2:
            return self._planar()._log_psi(time)

        def one(t: float) -> float:
            # The integral checks its own error; the gamma functions lose about log n digits.
            with mp.workdps(15 + int(np.log10(self.dim))):
                return float(mp.log(self._converted(mp.mpf)._psi(_precise, mp.mpf(t))))

        return elementwise(one, time)

    def _gamma(self, m: Namespace, time: Value) -> Value:
        n, apex, slope = self.dim, self.distance / m.sqrt(time), m.cot(self.angle / 2)
        return m.integral(
            lambda s: chi_density(m, n - 1, s) * m.normal_cdf(-apex - slope * s),
            0,
            m.gaussian_reach(m.sqrt(n)),
        )

    def _log_gamma(self, time: Floats) -> Floats:
        n, slope = self.dim, 1 / np.tan(self.angle / 2)

        def one(apex: float) -> float:
            def log_ring(s: Floats) -> Floats:
                return special.log_chi_density(n - 1, s) + log_ndtr(-apex - slope * s)

            return log_integral(log_ring, 0, np.sqrt(n) + 12)

        return elementwise(one, self.distance / np.sqrt(time))

    def _mu(self, m: Namespace, radius: Value) -> Value:
        """A cap, plus the solid cone under it."""
        n, d = self.dim, self.distance / radius
        sine, cosine = m.sin(self.angle / 2), m.cos(self.angle / 2)

        def inside() -> Value:
            side = m.sqrt(1 - (d * sine) ** 2) - d * cosine
            solid = m.section_ratio(n) * (side * sine) ** (n - 1) * side * cosine / n
            return m.cap(n, d + side * cosine) + solid

        return m.cases((d >= 1, lambda: 0), (True, inside))

    def _log_mu(self, radius: Floats) -> Floats:
        n, d = self.dim, np.minimum(self.distance / radius, 1)
        sine, cosine = np.sin(self.angle / 2), np.cos(self.angle / 2)
        side = (1 - d) * (1 + d) / (np.sqrt(1 - (d * sine) ** 2) + d * cosine)
        height, rim = d + side * cosine, side * sine
        log_rim = np.where(rim > 0.7, np.log1p(-(height**2)) / 2, np.log(rim))
        solid = special.log_section_ratio(n) + (n - 1) * log_rim + np.log(side * cosine / n)
        return np.logaddexp(special.log_cap(n, height, rim**2), solid)

    def _signed_distance(self, xp: Any, points: Any) -> Any:
        return self._sector_distance(xp, points[..., 0], root(xp, off_axis_squared(xp, points)))
