"""The one object through which estimators reach a model."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.devices import full_precision, move, upload, without_cudnn
from empirical._engine.memory import is_out_of_memory
from empirical._errors import InputError, brief
from empirical._inputs.model.forward import Forward, ModelError, joined
from empirical._inputs.model.outputs import Convention, label_names

# Matrix kernels round differently on a ragged batch. Padding a module's batches to a multiple of
# this keeps each input's scores the same whichever other inputs travel with it.
ROW_MULTIPLE = 16


@dataclass
class Usage:
    rows: int = 0
    """Inputs sent through the model, padding included, a gradient counting as two."""
    seconds: float = 0.0
    """Wall time inside the model; on a GPU, only the time to launch its work."""


@dataclass
class Classifier:
    forward: Forward
    convention: Convention
    device: torch.device
    batch_size: int
    has_gradients: bool = False
    target: tuple[int, ...] | None = None
    usage: Usage = field(default_factory=Usage)
    avoids_cudnn: bool = False
    """For gradients. cuDNN has none for a recurrent layer in eval mode."""
    shortcut: Forward | None = field(init=False, default=None)
    """A faster `forward`, without gradients. `dataclasses.replace` drops it, so none goes stale."""

    @property
    def dtype(self) -> torch.dtype:
        """Of the paths, which are never coarser than single precision."""
        return torch.float64 if self.forward.dtype == torch.float64 else torch.float32

    def moved_to(self, device: torch.device) -> "Classifier":
        if isinstance(self.forward.model, nn.Module) and not self.forward.stays_on_cpu:
            move(self.forward.model, device)
        return replace(self, device=device)

    def points(self, inputs: np.ndarray) -> torch.Tensor:
        return torch.tensor(inputs.reshape(len(inputs), -1), dtype=self.dtype).to(self.device)

    def raw_scores(self, points: torch.Tensor) -> Any:
        """What the model returns, before any convention is applied."""
        with torch.no_grad():
            parts = self._in_batches(len(points), lambda rows: self._call(points[rows]))
        return joined(parts)

    def responses(self, points: torch.Tensor) -> Any:
        """Scores by which to know the model again, with zeros where it raises."""
        try:
            scores = self.raw_scores(points)
        except ModelError:
            if len(points) > 1:
                return joined([self.responses(point[None]) for point in points])
            is_named = bool(self.convention.names)
            scores = np.array([[""]]) if is_named else points.new_zeros(1, self.convention.columns)
        if self.convention.names:
            return np.array(label_names(scores))[:, None]
        return self.convention.logits(scores) if self.convention.is_corrected else scores

    def predict(self, points: torch.Tensor) -> torch.Tensor:
        scores = self.raw_scores(points)
        if self.convention.output == "labels":
            return self.convention.labels(scores).to(self.device)
        return self.convention.logits(scores).argmax(dim=1)

    def margins(
        self, inputs: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each input's least margin (NaN if a score is not finite), and its best rival."""
        # A slice at a time, since a thousand scores an input can outweigh the inputs.
        size = max(2**20 // self.convention.columns // self.batch_size, 1) * self.batch_size
        parts = map(self.rival_margins, inputs.split(size), labels.split(size))
        least, rival = zip(*((each.amin(dim=1), best) for each, best in parts), strict=True)
        return torch.cat(least), torch.cat(rival)

    def rival_margins(
        self, inputs: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each input's margin over every class, and its best rival."""
        return self._margins(self.raw_scores(inputs), labels)

    def rival_gradients(
        self, inputs: torch.Tensor, labels: torch.Tensor, rivals: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The same, and the gradient of the margin over the given rival, or else the best."""

        def work(rows: slice) -> tuple[torch.Tensor, ...]:
            with torch.enable_grad(), without_cudnn if self.avoids_cudnn else nullcontext():
                batch = inputs[rows].detach().requires_grad_()
                by_class, best = self._margins(self._call(batch, cost=2), labels[rows])
                margin = by_class.gather(1, (best if rivals is None else rivals[rows])[:, None])
                started = time.perf_counter()
                slope = _gradient(margin, batch)
                self.usage.seconds += time.perf_counter() - started
            return by_class.detach(), best, slope

        try:
            parts = self._in_batches(len(inputs), work)
        except InputError as error:
            if "cudnn" not in str(error).lower():
                raise
            self.avoids_cudnn = True
            parts = self._in_batches(len(inputs), work)
        by_class, best, slope = (torch.cat(part) for part in zip(*parts, strict=True))
        return by_class, best, slope

    def _margins(self, scores: Any, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The margin over each class, and the best rival.

        A class that does not count as wrong has infinity, and a row with a score that is not
        finite has NaN. A model that returns labels has one column, of ±1.
        """
        target = None if self.target is None else upload(np.array(self.target), self.device)
        if self.convention.output == "labels":
            predicted = self.convention.labels(scores).to(self.device)
            wrong = predicted != labels
            if target is not None:
                wrong &= torch.isin(predicted, target)
            margin = 1 - 2 * wrong.to(self.dtype)
            if isinstance(scores, torch.Tensor):
                margin = margin.where(scores[:, 0].isfinite(), torch.nan)
            return margin[:, None], predicted
        logits, own = self.convention.for_margins(scores), labels[:, None]
        if target is None:
            best_right, wrong_logits = logits.gather(1, own), logits.scatter(1, own, -torch.inf)
        else:
            classes = torch.arange(logits.shape[1], device=self.device)
            is_wrong = (classes != own) & torch.isin(classes, target)
            best_right = logits.masked_fill(is_wrong, -torch.inf).amax(dim=1, keepdim=True)
            wrong_logits = logits.masked_fill(~is_wrong, -torch.inf)
        zero_or_nan = (0 * logits.detach()).sum(dim=1, keepdim=True)
        return best_right - wrong_logits + zero_or_nan, wrong_logits.argmax(dim=1)

    def _call(self, points: torch.Tensor, cost: int = 1) -> Any:
        rows = len(points)
        missing = -rows % min(ROW_MULTIPLE, self.batch_size)
        if missing and isinstance(self.forward.model, nn.Module) and not self.forward.most_rows:
            points = torch.cat([points, points[-1:].detach().expand(missing, -1)])
        started = time.perf_counter()
        scores = self.forward(points) if points.requires_grad else self._fastest(points)
        self.usage.seconds += time.perf_counter() - started
        self.usage.rows += cost * len(points)
        return scores[:rows].to(self.device) if isinstance(scores, torch.Tensor) else scores[:rows]

    def _fastest(self, points: torch.Tensor) -> Any:
        if self.shortcut:
            try:
                return self.shortcut.unguarded(points)
            except Exception as error:  # A compiler can fail on a batch of a new size.
                if is_out_of_memory(error):
                    raise
                self.shortcut = None
        return self.forward(points)

    def _in_batches(self, count: int, work: Callable[[slice], Any]) -> list[Any]:
        parts, start = [], 0
        with full_precision:
            while start < count:
                size = min(self.batch_size, count - start)
                try:
                    parts.append(work(slice(start, start + size)))
                    start += size
                except ModelError as error:
                    if error.input is not None or self.batch_size == 1:
                        raise
                    self.batch_size //= 2
                except (MemoryError, RuntimeError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if self.batch_size == 1:
                        raise InputError(
                            f"The model runs out of memory on a single input ({brief(error)}). "
                            "Free some memory, or choose another device."
                        ) from error
                    self.batch_size //= 2
        return parts


def _gradient(margin: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    try:
        return torch.autograd.grad(margin.nan_to_num().sum(), batch)[0]
    except Exception as error:  # A user's backward pass can raise anything.
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The model's gradient failed with {brief(error)}. To measure it without gradients, "
            "detach the scores that it returns."
        ) from error
