"""The points in flight, and how a method asks the model about samples of all of them at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch

from empirical._engine.arrays import (
    Flags,
    Floats,
    Integers,
    blocks,
    column,
    row_minima,
    take,
    to_host,
)
from empirical._engine.bases import Bounds, Placement
from empirical._engine.devices import upload
from empirical._engine.differences import differences
from empirical._engine.keys import Keys
from empirical._engine.nearest import NearestWrong
from empirical._errors import InputError


class RivalMargins(Protocol):
    """What the engine needs of a model."""

    has_gradients: bool

    def rival_margins(
        self, inputs: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]: ...

    def rival_gradients(
        self, inputs: torch.Tensor, labels: torch.Tensor, rivals: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]: ...


class Margins(NamedTuple):
    by_class: Floats
    """A row a sample and a column a class. A class that does not count as wrong has infinity."""
    rival: Integers
    """The wrong class with the highest score."""

    @property
    def least(self) -> Floats:
        return row_minima(self.by_class)

    def over(self, rivals: Integers) -> Floats:
        return self.by_class[np.arange(len(rivals)), rivals]


def margin_scales(by_class: Floats) -> Floats:
    """Positive spreads of the margins by point and class, from those by point, sample and class."""
    finite = np.where(np.isfinite(by_class), by_class, 0)
    # The unit keeps the squares of huge or tiny margins in range.
    unit = np.ldexp(0.5, np.frexp(np.abs(finite).max(axis=1))[1])
    finite /= unit[:, None]
    # A margin that does not move must not look near.
    least = np.abs(finite).mean(axis=1) / by_class.shape[1] ** 2
    spread = unit * np.maximum(finite.std(axis=1), least)
    return np.where(spread > 0, spread, 1)


@dataclass
class Cohort:
    """Every sample has an ``owner``, which is its point's row here.

    A point whose budget is spent, or near which the model fails, is stopped. Its samples are no
    longer evaluated and read as right, so that the work on the other points can go on. A slope
    that is not finite reads as 0.
    """

    model: RivalMargins
    origins: torch.Tensor
    labels: Integers
    keys: Keys
    budget: int
    block_rows: int
    """How many long vectors an array should hold at most. It bounds memory, and nothing else."""
    bounds: Bounds | None = None
    """The range to which the model clips its inputs."""
    stops_on_nan: bool = True
    """If not, a sample at which the model fails has an infinite margin, and its point goes on."""
    placement: Placement | None = None
    """If the noise has a shape, it turns the samples, which are in u, into the model's inputs."""
    input_rows: int = 2**62
    """How many of those inputs are made at a time."""
    nearest: NearestWrong | None = field(init=False, default=None)
    evaluations: Integers = field(init=False)
    gradients: Integers = field(init=False)
    budget_spent: Flags = field(init=False)
    not_finite: Flags = field(init=False)
    at_origins: Margins = field(init=False)
    _lost_slopes: torch.Tensor = field(init=False)

    def __post_init__(self) -> None:
        count = len(self.labels)
        # The check before a run has evaluated each point once, and this is the second time.
        self.evaluations, self.gradients = np.full(count, 2), np.zeros(count, np.int64)
        self.budget_spent, self.not_finite = np.zeros((2, count), bool)
        self._lost_slopes = self.origins.new_zeros(count)
        self.at_origins = self._evaluate(np.arange(count), self.origins)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def dim(self) -> int:
        return self.origins.shape[1]

    @property
    def sizes(self) -> torch.Tensor:
        """How large each coordinate of each point is, which sets its scale and its rounding."""
        return self.placement.sizes if self.placement else self.origins.abs()

    @property
    def running(self) -> Flags:
        return ~(self.budget_spent | (self.not_finite & self.stops_on_nan))

    @property
    def has_lost_slopes(self) -> Flags:
        """Whether only part of a gradient was finite, so that it pointed the wrong way."""
        return to_host(self._lost_slopes) > 0

    def keep_nearest(self) -> NearestWrong:
        """From now on, record each point's nearest wrong sample, whichever method asks."""
        self.nearest = self.nearest or NearestWrong(self.origins, self.bounds)
        return self.nearest

    def ask(self, owner: Integers, offsets: torch.Tensor, scale: Floats) -> Margins:
        """The margins at each owner's point plus ``scale`` times the offset. This is one round."""
        return self.ask_at(owner, self.inputs_at(owner, offsets, scale))

    def ask_at(self, owner: Integers, inputs: torch.Tensor) -> Margins:
        """The margins at exactly these inputs."""
        paid, inputs = self._charge(owner, 1), inputs.to(self.origins)
        if paid.all() and len(owner):
            return self._evaluate(owner, inputs)
        found = self._as_right(len(owner))
        if len(rows := np.flatnonzero(paid)):
            found.by_class[rows], found.rival[rows] = self._evaluate(
                owner[rows], take(inputs, rows)
            )
        return found

    def ask_spreads(self, owner: Integers, probes: torch.Tensor, count: int) -> Floats:
        """The `margin_scales` over each point's ``count`` probes, which may leave the domain.

        At a probe where the model raises or returns NaN, the margins count as unmoved.
        """
        before, self.stops_on_nan = (self.not_finite.copy(), self.stops_on_nan), False
        found = self._ask_where_defined(owner, probes)
        self.not_finite[:], self.stops_on_nan = before
        found = np.where(np.isinf(found), self.at_origins.by_class[owner], found)
        return margin_scales(found.reshape(-1, count, found.shape[1]))

    def ask_with_gradients(
        self, owner: Integers, inputs: torch.Tensor, rivals: Integers | None = None
    ) -> tuple[Margins, torch.Tensor]:
        """The margins, and the gradients of those over the ``rivals``, or else of the least.

        It takes one pass, which counts as two evaluations.
        """
        paid, inputs = self._charge(owner, 2), inputs.to(self.origins)
        if paid.all() and len(owner):
            return self._differentiate(owner, inputs, rivals)
        found, slopes = self._as_right(len(owner)), torch.zeros_like(inputs)
        if len(rows := np.flatnonzero(paid)):
            aims = None if rivals is None else rivals[rows]
            some, slopes[self._upload(rows)] = self._differentiate(
                owner[rows], take(inputs, rows), aims
            )
            found.by_class[rows], found.rival[rows] = some
        return found, slopes

    def ask_gradients(
        self, owner: Integers, offsets: torch.Tensor, scale: Floats, rivals: Integers
    ) -> torch.Tensor:
        """The gradients alone, at the inputs that `ask` would make."""
        return self.ask_with_gradients(owner, self.inputs_at(owner, offsets, scale), rivals)[1]

    def ask_differences(
        self,
        owner: Integers,
        inputs: torch.Tensor,
        rivals: Integers | None,
        widths: torch.Tensor,
        *,
        directions: torch.Tensor | None = None,
        margins: Floats | None = None,
    ) -> torch.Tensor:
        """The rates of `differences` in place of gradients; one-sided from known ``margins``."""

        def rise(rows: Integers, moved: torch.Tensor) -> torch.Tensor:
            found = self.ask_at(owner[rows], moved)
            there = found.least if rivals is None else found.over(rivals[rows])
            # Subtract first, because the inputs may have less precision than the margins.
            return column(there if margins is None else there - margins[rows], moved)

        level = None if margins is None else inputs.new_zeros(len(owner), 1)
        return differences(
            rise, inputs, widths, self.block_rows, directions=directions, values=level
        )[..., 0].nan_to_num(0, 0, 0)

    def _ask_where_defined(self, owner: Integers, inputs: torch.Tensor) -> Floats:
        """The margins by class, which are infinite at each input that makes the model raise."""
        spent = self.evaluations.copy()
        try:
            return self.ask_at(owner, inputs).by_class
        except InputError:
            if len(owner) == 1:
                return np.full_like(self.at_origins.by_class[owner], np.inf)
        self.evaluations[:] = spent  # No point's budget may depend on the other points.
        halves = slice(len(owner) // 2), slice(len(owner) // 2, None)
        return np.vstack([self._ask_where_defined(owner[k], inputs[k]) for k in halves])

    def _charge(self, owner: Integers, price: int) -> Flags:
        cost = price * np.bincount(owner, minlength=len(self))
        self.budget_spent |= self.running & (self.evaluations + cost > self.budget)
        self.evaluations += cost * self.running
        return self.running[owner]

    def inputs_at(self, owner: Integers, offsets: torch.Tensor, scale: Floats) -> torch.Tensor:
        return take(self.origins, owner).addcmul_(offsets, column(scale, offsets))

    def _as_right(self, count: int) -> Margins:
        classes = self.at_origins.by_class.shape[1]
        return Margins(np.ones((count, classes)), np.zeros(count, np.int64))

    def _evaluate(self, owner: Integers, inputs: torch.Tensor) -> Margins:
        def answers(rows: Integers | slice, placed: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return self.model.rival_margins(placed, self._upload(self.labels[owner[rows]]))

        return self._noted(owner, inputs, *self._placed(answers, owner, inputs))

    def _differentiate(
        self, owner: Integers, inputs: torch.Tensor, rivals: Integers | None
    ) -> tuple[Margins, torch.Tensor]:
        self.gradients += np.bincount(owner, minlength=len(self))

        def answers(rows: Integers | slice, placed: torch.Tensor) -> tuple[torch.Tensor, ...]:
            labels = self._upload(self.labels[owner[rows]])
            aims = None if rivals is None else self._upload(rivals[rows])
            *found, slopes = self.model.rival_gradients(placed, labels, aims)
            lost, slopes = (~slopes.isfinite()).to(slopes), slopes.nan_to_num(0, 0, 0)
            if self.placement:
                lost, slopes = (self.placement.gradients(owner[rows], k) for k in (lost, slopes))
            return *found, slopes, lost.any(dim=1) & slopes.any(dim=1)

        margins, rival, slopes, is_partial = self._placed(answers, owner, inputs)
        self._lost_slopes.index_add_(0, self._upload(owner), is_partial.to(self._lost_slopes))
        return self._noted(owner, inputs, margins, rival), slopes

    def _placed(
        self,
        answers: Callable[..., tuple[torch.Tensor, ...]],
        owner: Integers,
        samples: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        """The answers at the model's inputs that these samples stand for."""
        if self.placement is None:
            return answers(slice(None), samples)
        parts = [
            answers(rows, self.placement.inputs(owner[rows], take(samples, rows)))
            for rows in blocks(len(owner), self.input_rows)
        ]
        return tuple(torch.cat(each) for each in zip(*parts, strict=True))

    def _noted(
        self, owner: Integers, inputs: torch.Tensor, margins: torch.Tensor, rival: torch.Tensor
    ) -> Margins:
        """Every answer passes here, so that no failure and no wrong point goes unrecorded."""
        if margins.shape[1] > 1:  # One read, since the host waits for each. A rival is a column.
            both = to_host(torch.cat([margins, rival[:, None].to(margins)], dim=1))
            found = Margins(both[:, :-1], both[:, -1].astype(np.int64))
        else:  # A label may be too large for a float.
            found = Margins(to_host(margins), rival.cpu().numpy())
        if (unknown := np.isnan(found.by_class)).any():
            failed = unknown.any(axis=1)
            self.not_finite[owner[failed]] = True
            found.by_class[failed] = 1 if self.stops_on_nan else np.inf
        if self.nearest:
            self.nearest.offer(owner, inputs, found.least, found.rival)
        return found

    def _upload(self, values: Integers) -> torch.Tensor:
        return upload(values, self.origins.device)
