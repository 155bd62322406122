"""Which of a layer's values belong to a sentence, and which to its padding."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from empirical._engine.arrays import Flags
from empirical._inputs.model.layers import Split


@dataclass
class TokenPlaces:
    """An axis of the layer runs along the sentence if it shrinks when the sentence does."""

    split: Split
    example: Tensor
    """A batch at the padded length, which is its last axis."""
    is_embedding: bool
    """Whether the layer is the embedding of the words."""
    _shapes: dict[int, tuple[int, ...] | None] = field(default_factory=dict)

    @cached_property
    def has_a_row_a_token(self) -> bool:
        length, shape = self.example.shape[-1], self.split.shape
        if self.is_embedding or len(shape) != 2:
            return len(shape) == 2 and shape[0] >= length
        # If the model takes only one length, the first axis is judged by its size alone.
        if (shorter := self._shape_at(max(length - 1, 1))) == shape:
            # A model such as Longformer pads the ids to a multiple of its window.
            longer = self.split.shape_for(torch.cat([self.example, self.example[..., -1:]], -1))
            return shape[0] == length and longer != shape
        return shape[0] == length and shorter in (None, (length - 1, shape[1]))

    @property
    def follows_other_axes(self) -> bool:
        """Whether padding is held still although the layer has no row for each token."""
        lone_token = np.arange(self.example.shape[-1]) == 0
        return not (self.has_a_row_a_token or self.of(lone_token).all())

    def of(self, is_token: Flags) -> Flags:
        """Flat flags for the layer's values, from those for the padded sentence."""
        shape = self.split.shape
        if self.has_a_row_a_token:
            return np.pad(is_token, (0, shape[0] - len(is_token))).repeat(shape[1])
        own = self._shape_at(max(int(is_token.sum()), 1)) or shape
        lost, kept = np.subtract(shape, own) * (len(shape) > 1), np.ones(shape, bool)
        # An axis that loses more than one place a token was merged with another, in any order.
        for axis in np.flatnonzero((lost > 0) & (lost <= (~is_token).sum())):
            along = np.arange(shape[axis])[:: 1 if is_token[0] else -1] < own[axis]
            np.moveaxis(kept, axis, 0)[~(is_token if shape[axis] == len(is_token) else along)] = 0
        return kept.ravel()

    def _shape_at(self, length: int) -> tuple[int, ...] | None:
        """At the least length that the model takes, from this one to just below the padded one."""
        for each in range(length, self.example.shape[-1]):
            if each not in self._shapes:
                self._shapes[each] = self.split.shape_for(self.example[..., :each])
            if (shape := self._shapes[each]) and len(shape) == len(self.split.shape):
                return shape
        return None
