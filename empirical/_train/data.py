"""Labelled sets that are held in memory for training."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from empirical._data.files import ReadOptions, read_data
from empirical._data.labels import encode_labels
from empirical._errors import InputError

_PLANAR_LINES, _POINTS_A_LINE, _INNER_RADIUS = 25, 50, 5.0


class Examples(NamedTuple):
    inputs: torch.Tensor
    """Bytes stay bytes; `as_floats` scales them."""
    labels: torch.Tensor

    def first(self, count: int | None) -> "Examples":
        return Examples(self.inputs[:count], self.labels[:count])


def read_examples(path: Path, options: ReadOptions) -> Examples:
    source = read_data(path, options)
    if source.count == 0 or source.read_labels is None:
        raise InputError(f"{path} holds no labelled points. Training and accuracy need labels.")
    rows = np.arange(source.count)
    inputs = torch.tensor(np.array(source.read(rows)))
    labels, _ = encode_labels(source.read_labels(rows), rows, source.classes, None)
    return Examples(inputs if inputs.dtype == torch.uint8 else inputs.float(), torch.tensor(labels))


def planar_set(seed: int = 0) -> Examples:
    """1,250 points on 25 lines through the origin, 5 to 6 from it. Classes alternate by line."""
    generator = np.random.default_rng(seed)
    line = np.repeat(np.arange(_PLANAR_LINES), _POINTS_A_LINE)
    reach = (_INNER_RADIUS + generator.random(len(line))) * generator.choice([-1, 1], len(line))
    angle = np.pi * line / _PLANAR_LINES
    points = reach[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    # Shuffled, so that the first few points are a fair sample.
    order = generator.permutation(len(line))
    return Examples(torch.tensor(points[order], dtype=torch.float32), torch.tensor(line[order] % 2))
