"""A model with its labelled points, as every function of this package takes them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from empirical._engine.arrays import evenly_spaced
from empirical._engine.keys import Keys, host_generator
from empirical._errors import InputError
from empirical._inputs.coded import note_on_fixed, read_as_categories
from empirical._inputs.data.source import are_in_place, listed, places_of, warn_if_reordered
from empirical._inputs.model.adapter import Adapted, ModelOptions, adapt
from empirical._inputs.model.calling import ShapeMismatchError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import flush_tiny_weights, private_copy
from empirical._inputs.model.fitted import fitted_columns, known_columns, owner_of
from empirical._inputs.model.foreign import Decoder, is_estimator
from empirical._inputs.model.outputs import label_names
from empirical._inputs.model.weight_use import check_parameters_read
from empirical._work.fingerprint import identity_of
from empirical._work.runner import Runner

LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# A second model whose accuracy is lower by this much has probably been given the wrong inputs.
_MOST_DROP, _FEWEST_COMPARED, _MOST_COMPARED = 0.25, 20, 128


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

    def _hold_categories(self, other: Any) -> None:
        """Fix the columns that either the model or a second one reads as categories."""
        problem, found = self.problem, dict[int, str]()
        for model in (problem.model, other):
            found |= read_as_categories(problem.source, problem.columns, model)
        if len(found) == problem.dim:
            raise InputError(
                "Every column holds categories, so nothing can move. Give data with at least one "
                "numeric feature."
            )
        if found:
            self.fixed = sorted(found)
            problem.notes += (note_on_fixed(found.values()),)

    def adapt(self, other: Any, *, is_copy: bool = False) -> Classifier:
        """A second model for the same points and classes.

        A compressed copy may have lost the range of scores that shows what a single output means.
        """
        own = self.problem.classifier
        sample = self.problem.source.points(np.arange(min(self.count, 8)))
        options = replace(self.problem.options, device=own.device, decode=self._columns_for(other))
        if is_copy and own.convention.columns == 1:
            options = replace(options, output=own.convention.output)
        adapted = self._adapted(other, sample, options)
        classifier, names = adapted.classifier, self.problem.classes
        if classifier.device != own.device:  # The two models walk the same paths.
            on_cpu = replace(classifier.forward, stays_on_cpu=True)
            classifier = replace(classifier, forward=on_cpu, device=own.device)
        counts = {own.convention.class_count, classifier.convention.class_count} - {None}
        renamed = names and adapted.classes and names != list(map(str, adapted.classes))
        lacks_a_label = any(self.problem.labels.max() >= count for count in counts if count)
        if (
            len(counts) > 1
            or lacks_a_label
            or renamed
            or (classifier.convention.names and not names)
        ):
            raise InputError(
                "The two models have different classes. Give models whose outputs are the same "
                "classes in the same order."
            )
        kinds = own.convention.output, classifier.convention.output
        are_single = own.convention.columns == classifier.convention.columns == 1
        if are_single and kinds[0] != kinds[1] and "labels" not in kinds:
            self.problem.warn(
                "The first model's one output is read as {}, and the second's as {}. If they are "
                "of one kind, state it with output=.".format(*kinds)
            )
        if classifier.convention.output == "labels" and names and not adapted.classes:
            return self._reading_labels(classifier, names)
        if classifier.convention.names:
            classifier.convention = replace(classifier.convention, names=tuple(names or ()))
        return classifier

    def _reading_labels(self, classifier: Classifier, classes: list[str]) -> Classifier:
        """Labels such as 1 and 2 may be the names of the classes, or their positions."""
        own, points = classifier.convention, self.points(self._compared_rows)
        names = tuple(classes if own.names else (name.removesuffix(".0") for name in classes))
        positions = tuple(map(str, range(len(names))))
        by_name, by_position = (
            replace(classifier, convention=replace(own, names=each))
            for each in (names, positions if own.names else ())
        )
        # Unless it names a class, -1 is an abstention or a sign, and fits either reading.
        seen = set(label_names(classifier.raw_scores(points))) - ({"-1"} - set(names))
        if (seen <= set(names)) != (seen <= set(positions)):
            return by_name if seen <= set(names) else by_position
        if seen <= set(names) and (by_name.predict(points) != by_position.predict(points)).any():
            self.problem.warn(
                "The second model's labels could be the names of the classes or their positions. "
                f"They are read as {'names' if own.names else 'positions'}. To settle it, make the "
                "model return a score for each class."
            )
        return by_name if own.names else by_position

    def second_model(self, other: Any) -> Classifier:
        """`adapt` for any model of the user's, which need not take what the first one does."""
        classifier = self.adapt(other)
        self._hold_categories(other)
        first, second = map(self._share_right, (self.problem.classifier, classifier))
        if self.count >= _FEWEST_COMPARED and second < first - _MOST_DROP:
            self.problem.warn(
                f"The second model gets about {second:.0%} of the points right, and the first "
                f"{first:.0%}. Both get the same inputs, with the same scale_bytes, mean, std and "
                "output. If the second needs others, wrap it in a function that converts them."
            )
        return classifier

    @property
    def _compared_rows(self) -> np.ndarray:
        return evenly_spaced(self.count, _MOST_COMPARED)

    def _share_right(self, classifier: Classifier) -> float:
        rows = self._compared_rows
        predicted = classifier.predict(self.points(rows)).cpu().numpy()
        return float(np.mean(predicted == self.problem.labels[rows]))

    def _adapted(self, other: Any, sample: np.ndarray, options: ModelOptions) -> Adapted:
        try:
            return adapt(other, sample, options)
        except ShapeMismatchError as error:
            if not options.decode and (columns := self.problem.source.columns):
                with suppress(InputError):  # It may be a function of a DataFrame.
                    as_frame = partial(pd.DataFrame, columns=list(columns))
                    return adapt(other, sample, replace(options, decode=as_frame))
            raise InputError(f"The second model cannot take the data. {error}") from error

    def _columns_for(self, other: Any) -> Decoder | None:
        """What gives a second model the columns on which it was fitted."""
        places = places_of(wanted := known_columns(other), self.problem.columns)
        # Some columns may only be renamed, and a function around trees may add some of its own.
        may_fit = len(wanted) == self.problem.dim or not fitted_columns(other)
        if not wanted or (None in places and are_in_place(places) and may_fit):
            warn_if_reordered(self.problem.source, "The second model")
            return None
        if None in places:
            raise InputError(
                f"The second model was fitted on the column {wanted[places.index(None)]!r}, which "
                "the first model does not get. Give a second model that uses only its columns."
            )
        # A bare booster takes the codes of its categories only from an array.
        takes_frame = is_estimator(other) or fitted_columns(owner_of(other))
        return partial(_chosen_columns, places, wanted if takes_frame else None)

    def identity(
        self, other: Any, classifier: Classifier, stored: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Of a second model, which `adapt` has made this classifier."""
        return identity_of(replace(self.problem, model=other, classifier=classifier), stored)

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


def _chosen_columns(places: list[int], names: list[str] | None, points: np.ndarray) -> Any:
    return pd.DataFrame(points[:, places], columns=names) if names else points[:, places]


def weighted_layers(network: nn.Module) -> dict[str, nn.Module]:
    return {name: part for name, part in network.named_modules() if isinstance(part, LAYER_TYPES)}
