"""A model with its labelled points, as every function of this package takes them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.keys import Keys, host_generator
from empirical._errors import InputError
from empirical._inputs.data.source import listed
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import flush_tiny_weights, private_copy
from empirical._inputs.model.weight_use import check_parameters_read
from empirical._work.runner import Runner

LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Setting(Runner):
    fixed: Sequence[int] = ()
    """The positions of the columns that walks do not move."""

    @property
    def count(self) -> int:
        return self.problem.source.count

    def points(self, positions: np.ndarray) -> torch.Tensor:
        return self.problem.classifier.points(self.problem.source.points(positions))

    def some(self, most: int, key: Keys) -> np.ndarray:
        """The positions of all the points, or of ``most`` drawn without replacement."""
        return np.sort(host_generator(key).permutation(self.count)[:most])

    def network(self) -> nn.Module:
        """A private copy with the user's own layers, which `prepare` may have fused or thinned."""
        if not isinstance(model := self.problem.model, nn.Module) or not weighted_layers(model):
            raise InputError(
                f"This needs a torch module with Linear or Conv layers, and the model is a "
                f"{type(model).__name__} with none that can be reached. Give the module "
                "itself, not a function, a TorchScript or exported program, or an ONNX file."
            )
        return flush_tiny_weights(private_copy(model, self.problem.classifier.device))

    def check_weights(self, classifier: Classifier) -> None:
        """Refuse or warn unless its module computes the scores from its own weight matrices."""
        network: Any = classifier.forward.model
        points = self.points(np.arange(min(self.count, 8)))
        unread = check_parameters_read(network, partial(classifier.raw_scores, points))
        if idle := [k for k in weighted_layers(network) if f"{k}.weight".lstrip(".") in unread]:
            self.problem.warn(
                f"The model does not read the weights of {listed(idle)} at the first points. That "
                "is harmless if they are unused. If it reads a stored copy of them, the results "
                "are not those of the compressed weights."
            )

    def calling(self, network: nn.Module) -> Classifier:
        """The classifier, with a module of the same architecture inside."""
        own = self.problem.classifier
        return replace(own, forward=replace(own.forward, model=network))


def weighted_layers(network: nn.Module) -> dict[str, nn.Module]:
    return {name: part for name, part in network.named_modules() if isinstance(part, LAYER_TYPES)}
