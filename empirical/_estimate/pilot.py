"""Learn how to sample at one point. Nothing drawn here enters the answer."""

from typing import NamedTuple

import numpy as np
import torch

from empirical._estimate.bridges import bridge_points
from empirical._estimate.directions import by_gradients, first_tilt
from empirical._estimate.gauge import Gauge, Triples, fit_gauge
from empirical._estimate.site import Floats, Site, Task, take
from empirical._estimate.streams import Stream
from empirical._estimate.tilt import Tilt, untilted

_DIVE_DEPTH = 9


class Plan(NamedTuple):
    tilt: Tilt
    gauge: Gauge | None
    triples: Triples
    piecewise_constant: bool
    saw_wrong: bool


def run_pilot(
    site: Site, sigma: float, effort: float, stream: Stream, tilt: Tilt | None = None
) -> Task[Plan]:
    """``tilt`` is a first guess, if the radius search has left one."""
    if tilt is None:
        tilt = yield from first_tilt(site, sigma, effort, stream.child(0))
    rows = round(320 * effort)
    importance = tilt.shares.reshape(-1, len(tilt.shifts)).sum(axis=1)
    for reach in (1, 2, 4):  # Longer shifts, for a boundary far out in the tail.
        tilt = Tilt.along(tilt.directions, importance, reach)
        offsets, projections, weights = tilt.draw(site, rows, stream.child(1, reach))
        margin = (yield from site.ask(site.displaced(offsets, sigma))).margin
        saw_wrong = bool((margin <= 0).any())
        if saw_wrong or len(importance) == 0:
            break

    order = np.argsort(margin, kind="stable")
    elite = order[: max(int((margin <= 0).sum()), rows // 6)]
    if saw_wrong:
        tilt = tilt.fitted(projections, np.where(margin <= margin[elite[-1]], weights, 0))
    # Favour heavy draws: they show what the tilt has missed so far.
    keys = stream.child(2).host().exponential(size=len(elite)) / np.sqrt(weights[elite])
    elite = elite[np.argsort(keys)]
    if not saw_wrong:
        tilt = untilted(site)
    elif found := (yield from by_gradients(site, take(offsets, elite[: rows // 4]), sigma)):
        tilt = tilt.turned(*found) if len(tilt.shares) else Tilt.along(*found)

    divers = elite[: max(round(20 * effort), 12)]
    ends = site.displaced(take(offsets, divers), sigma)
    levels = yield from _dive(site, ends, margin[divers], sigma, stream.child(3))
    triples = Triples.joined(levels)
    return Plan(tilt, fit_gauge(triples), triples, _has_plateaus(levels), saw_wrong)


def _dive(
    site: Site, ends: torch.Tensor, end_margins: Floats, sigma: float, stream: Stream
) -> Task[list[Triples]]:
    """Halve paths again and again towards the boundary, to see the margin at every scale."""
    left, right = site.origin.expand_as(ends), ends
    left_margin, right_margin = np.full(len(ends), site.margin), end_margins
    half = np.full(len(ends), 0.5)
    levels = []
    for depth in range(_DIVE_DEPTH):
        duration = half**depth
        spread = sigma * np.sqrt(duration) / 2
        points = bridge_points(site, left, right, half, spread, stream.child(depth))
        margin = (yield from site.ask(points)).margin
        levels.append(Triples(left_margin, margin, right_margin, half, duration))
        go_left = (margin <= 0) | ((right_margin > 0) & (left_margin < right_margin))
        mask = torch.from_numpy(go_left).to(ends.device)[:, None]
        left, right = torch.where(mask, left, points), torch.where(mask, points, right)
        left_margin = np.where(go_left, left_margin, margin)
        right_margin = np.where(go_left, margin, right_margin)
    return levels


def _has_plateaus(levels: list[Triples]) -> bool:
    """Whether the margin stands still over short moves at the boundary, as a tree's does."""
    finest = Triples.joined(levels[-3:])
    straddling = finest.right <= 0
    return bool((finest.tied[straddling] if straddling.any() else finest.tied).mean() > 0.25)
