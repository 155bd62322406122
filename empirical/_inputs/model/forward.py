"""Call a model on flat points, in the way that it wants to be called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from empirical._engine.ambient import default_device_for
from empirical._engine.bases import Bounds
from empirical._engine.devices import MIXES_DEVICES, is_about_devices, upload
from empirical._engine.memory import is_out_of_memory
from empirical._errors import InputError, brief
from empirical._inputs.model.returned import Place, Scores, find_scores

_OUT_OF_RANGE = (
    "Brownian paths take every real value near the data. If the model needs a range, pass it as "
    "bounds= (--bounds), and inputs are clipped to it. If it needs categories or whole numbers, "
    "give those columns the type 'category' in a DataFrame."
)


class ModelError(InputError):
    """The model raised an exception."""

    input: np.ndarray | None = None
    """A point that makes it do so; None if only a whole batch does."""


@dataclass(frozen=True)
class Forward:
    """Clip, arrange and normalise the points, call the model, and pick out the scores."""

    model: Callable[[Any], Any]
    point_shape: tuple[int, ...]
    model_shape: tuple[int, ...]
    dtype: torch.dtype
    takes_numpy: bool = False
    channel_move: tuple[int, int] | None = None
    """The axis of a batch where the channels are, and the one where the model wants them."""
    bounds: Bounds | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    fewest_rows: int = 1
    most_rows: int | None = None
    has_batch_axis: bool = True
    method: str = "__call__"
    place: Place | None = None
    """Where the scores are in what the model returns; by default, the conventional place."""
    stays_on_cpu: bool = False
    """Whether the model needs its batches on the CPU, wherever the points are."""

    def bounds_like(self, points: torch.Tensor) -> Bounds | None:
        """With any arrays as tensors."""
        if not self.bounds or np.ndim(self.bounds[0]) == 0:
            return self.bounds
        kind = np.float64 if points.dtype == torch.float64 else np.float32
        low, high = upload(np.array(self.bounds, kind), points.device)
        return low, high

    def clipped(self, points: torch.Tensor) -> torch.Tensor:
        """Always a copy: some models change their input in place."""
        return points.clamp(*bounds) if (bounds := self.bounds_like(points)) else points.clone()

    def arrange(self, points: torch.Tensor) -> Any:
        batch = self.clipped(points).reshape(-1, *self.point_shape).to(self.dtype)
        if self.channel_move:
            batch = batch.movedim(*self.channel_move)
        if self.mean is not None or self.std is not None:
            batch = self._normalised(batch)
        batch = batch.reshape(-1, *self.model_shape).contiguous()
        if self.takes_numpy:
            return batch.detach().cpu().numpy()
        return batch.cpu() if self.stays_on_cpu else batch

    def __call__(self, points: torch.Tensor) -> Scores:
        try:
            return self.unguarded(points)
        except Exception as error:  # A user's model can raise anything.
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise self._explained(error, points.detach()) from error

    def unguarded(self, points: torch.Tensor) -> Scores:
        """The scores, or the model's own exception."""
        if self.most_rows is None and len(points) >= self.fewest_rows:
            return find_scores(*self.returned(points), self.place)
        count, size = len(points), self.most_rows or self.fewest_rows
        if 0 < (left := count % size) < self.fewest_rows:
            points = points[torch.arange(count - left + self.fewest_rows) % count]
        # All at once, since arranging a single input can take longer than a small model does.
        batch, parts = self.arrange(points), []
        cuts = range(size, count, size)
        for group in np.split(batch, cuts) if self.takes_numpy else batch.split(size):
            # A change in place to one view would spoil the gradients of the others.
            answer = self.called(group.clone() if isinstance(group, torch.Tensor) else group)
            parts.append(find_scores(answer, len(group), self.place))
        return joined(parts)[:count]

    def returned(self, points: torch.Tensor) -> tuple[Any, int]:
        """All that one call returns, and how many rows it had, padding included."""
        if len(points) < self.fewest_rows:
            points = points[torch.arange(self.fewest_rows) % len(points)]
        batch = self.arrange(points[: self.most_rows])
        return self.called(batch), len(batch)

    def called(self, batch: Any) -> Any:
        """All that the model returns for a batch that `arrange` has made."""
        with default_device_for(batch):
            return getattr(self.model, self.method)(batch if self.has_batch_axis else batch[0])

    def _normalised(self, batch: torch.Tensor) -> torch.Tensor:
        kind = np.float64 if batch.dtype == torch.float64 else np.float32
        constants = np.array(self.mean or [0], kind), np.array(self.std or [1], kind)
        mean, std = (upload(each, batch.device).to(batch.dtype) for each in constants)
        counts = {len(mean), len(std)} - {1} or {1}
        axes = (-1, 0) if self.channel_move == (1, -1) else (0, -1)
        # A model that takes flat rows still gets the values of each channel of the points.
        for shape in (self.model_shape, batch.shape[1:]):
            for axis in axes:
                if counts in ({1}, {shape[axis]}):
                    view = (-1, *[1] * (len(shape) - 1 if axis == 0 else 0))
                    return (batch.reshape(-1, *shape) - mean.view(view)) / std.view(view)
        raise ValueError(
            f"mean and std have {len(mean)} and {len(std)} values; give one, or one for each "
            "channel"
        )

    def _explained(self, error: Exception, points: torch.Tensor) -> ModelError:
        count = len(points)
        while len(points) > 1:
            for half in points.chunk(2):
                if (again := self._error_at(half)) is not None:
                    points, error = half, again
                    break
            else:
                return ModelError(
                    f"The model raised {brief(error)} on a batch of {count} inputs, and not on "
                    "its parts. Pass a batch_size (--batch-size) that it takes."
                )
        values = self.clipped(points[:1]).cpu().numpy().reshape(self.point_shape)
        shown = np.array2string(values.ravel(), 1000, 4, separator=", ", threshold=12)
        advice = MIXES_DEVICES if is_about_devices(error) else _OUT_OF_RANGE
        failure = ModelError(
            f"The model raised {brief(error)} at the input {shown}, whose values run from "
            f"{values.min():.4g} to {values.max():.4g}. {advice}"
        )
        failure.input = values
        return failure

    def _error_at(self, points: torch.Tensor) -> Exception | None:
        try:
            self.unguarded(points)
        except Exception as error:
            return error
        return None


def joined(parts: list[Any]) -> Scores:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else torch.cat(parts)
