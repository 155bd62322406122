"""Measure a stream of points with one classifier, in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch

from empirical._engine import memory
from empirical._engine.arrays import Floats, Integers
from empirical._engine.bases import Basis, Placement
from empirical._engine.cohort import Cohort
from empirical._engine.devices import full_precision
from empirical._engine.keys import Keys, point_keys
from empirical._engine.rows import BUDGET_SPENT, NOT_FINITE, Row
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.shortcuts import take_shortcut
from empirical._runs.status import OWN_TARGET, Status

# A row with one of these statuses is kept when the budget runs out. Any other may rest on samples
# that were cut short, so it is replaced.
_KEPT_PAST_BUDGET = (Status.BUDGET_SPENT, Status.UNRELIABLE)


class CohortJob(Protocol):
    """What to do at many points at once."""

    @property
    def misclassified(self) -> Row | None:
        """The values at a point that is itself wrong, or None if the job works there too."""

    def __call__(self, cohort: Cohort, owners: Integers, scales: Floats, /) -> dict[int, Row]: ...


class Item(NamedTuple):
    number: int
    """The point's index, which keys its random numbers."""
    point: np.ndarray
    label: int
    correct: bool
    scale: float | None
    """The radius or the time, if it is given."""
    extras: Row
    """Copied into the point's row."""
    basis: Basis | None = None


def cohort_of(
    classifier: Classifier,
    points: torch.Tensor,
    labels: Integers,
    keys: Keys,
    budget: int = 2**62,
    shrunk: int = 1,
    stops_on_nan: bool = True,
    bases: Sequence[Basis] | None = None,
) -> Cohort:
    limit = memory.default_limit(classifier.device) // shrunk
    rows = memory.block_rows(limit, _row_size(classifier))
    bounds = classifier.forward.bounds_like(points)
    if not bases:
        return Cohort(classifier, points, labels, keys, budget, rows, bounds, stops_on_nan)
    placed = Placement(points, bases)
    return Cohort(
        classifier, placed.origins, labels, keys, budget,
        memory.block_rows(limit, _row_size(classifier, bases[0].dim)),
        placed.bounds(bounds), stops_on_nan, placed, max(rows, classifier.batch_size),
    )  # fmt: skip


def _row_size(classifier: Classifier, dim: int | None = None) -> int:
    """The numbers in one sample: its coordinates, and its scores in double precision."""
    return (dim or int(np.prod(classifier.forward.point_shape))) + 2 * classifier.convention.columns


@dataclass
class CohortWorker:
    classifier: Classifier
    seed: int
    budget: int
    job: CohortJob
    then: Callable[[Cohort, Integers, list[Row]], None] | None = None
    """More work at the same points, which adds to their rows and sees the job's wrong points."""
    crowd: int = 1
    """A factor on `width`, for a job that holds little memory."""
    most_points: int = 2**62
    """A cap on `width`, for a job at which one point takes long."""
    shrunk: int = 1
    """The memory limit is divided by this, which doubles each time that memory runs out."""
    foreseen: float = 0.0
    """The evaluations of the whole run, until a shortcut has been sought for them."""
    _shortcut_name: str | None = None

    @property
    def shortcut(self) -> str | None:
        """The name of the one in use. The classifier drops a shortcut that fails."""
        return self._shortcut_name if self.classifier.shortcut else None

    @property
    def memory_limit(self) -> int:
        return memory.default_limit(self.classifier.device) // self.shrunk

    @property
    def width(self) -> int:
        """How many points share the batches."""
        fitting = memory.points_in_flight(self.memory_limit, _row_size(self.classifier), self.crowd)
        return min(fitting, self.most_points)

    def moved_to(self, device: torch.device) -> Self:
        return replace(self, classifier=self.classifier.moved_to(device))

    def rows(self, items: Iterable[Item]) -> list[Row]:
        return [row for group in self.groups(items) for row in group]

    def groups(self, items: Iterable[Item]) -> Iterator[list[Row]]:
        """The rows of the points that finish together."""
        queue, waiting = iter(items), list[Item]()
        while waiting := waiting + list(islice(queue, max(self.width - len(waiting), 0))):
            # The points of a cohort have noise of the same dimension.
            dims = [item.basis and item.basis.dim for item in waiting]
            chosen = [k for k, dim in enumerate(dims) if dim == dims[0]][: self.width]
            group = [waiting[k] for k in chosen]
            try:
                rows = self._measure(group)
            except (MemoryError, RuntimeError) as error:
                has_rows = memory.can_shrink(self.memory_limit, _row_size(self.classifier))
                if not (memory.is_out_of_memory(error) and (len(group) > 1 or has_rows)):
                    raise
                self.shrunk *= 2
                continue
            waiting = [waiting[k] for k in np.setdiff1d(np.arange(len(waiting)), chosen)]
            yield rows

    @full_precision
    def _measure(self, items: list[Item]) -> list[Row]:
        points = self.classifier.points(np.stack([item.point for item in items]))
        if self.foreseen:
            self._shortcut_name = take_shortcut(self.classifier, points.nan_to_num(), self.foreseen)
            self.foreseen = 0
        labels = np.array([item.label for item in items])
        keys = point_keys(self.seed, [item.number for item in items])
        bases = [item.basis for item in items if item.basis]
        cohort = cohort_of(
            self.classifier, points, labels, keys, self.budget, self.shrunk, bases=bases
        )
        if self.then:
            cohort.keep_nearest()
        starts = zip(items, cohort.at_origins.least, cohort.at_origins.rival, strict=True)
        known = [self._unmeasurable(*start) for start in starts]
        owners = np.flatnonzero(np.array([row is None for row in known]) & cohort.running)
        scales = np.array([item.scale or np.nan for item in items])
        found = self.job(cohort, owners, scales) if len(owners) else {}
        rows = []
        for owner, item in enumerate(items):
            row = NOT_FINITE if cohort.not_finite[owner] else known[owner] or found[owner]
            if cohort.budget_spent[owner] and row["status"] not in _KEPT_PAST_BUDGET:
                row = BUDGET_SPENT
            rows.append(row | item.extras | {"index": item.number, "label": item.label})
        if self.then:
            self.then(cohort, owners, rows)
        spent = zip(rows, cohort.evaluations.tolist(), cohort.gradients.tolist(), strict=True)
        return [row | {"evaluations": total, "gradients": slopes} for row, total, slopes in spent]

    def _unmeasurable(self, item: Item, margin: float, rival: int) -> Row | None:
        """The row of a point at which there is nothing to measure."""
        if item.correct and self.classifier.target == (item.label,):
            return Status.NO_BOUNDARY.because(OWN_TARGET)
        if (item.correct and margin > 0) or self.job.misclassified is None:
            return None
        reason = "the model gets the point itself wrong" if margin else "two classes tie"
        # A point whose wrong class is no target does not lie in the error set.
        inside = self.job.misclassified | {"rival": rival} if margin <= 0 else {}
        return inside | Status.MISCLASSIFIED.because(reason)
