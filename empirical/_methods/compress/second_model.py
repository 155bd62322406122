"""A second model for the points and classes of a `Setting`."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from empirical._engine.arrays import evenly_spaced
from empirical._errors import InputError
from empirical._inputs.coded import note_on_fixed, read_as_categories
from empirical._inputs.data.source import are_in_place, places_of, warn_if_reordered
from empirical._inputs.model.adapter import Adapted, ModelOptions, adapt
from empirical._inputs.model.calling import ShapeMismatchError
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.fitted import fitted_columns, known_columns, owner_of
from empirical._inputs.model.foreign import Decoder, is_estimator
from empirical._inputs.model.outputs import Convention, label_names
from empirical._methods.compress.setting import Setting
from empirical._work.fingerprint import identity_of
from empirical._work.first_pass import CHUNK_ELEMENTS

# A second model whose accuracy is lower by this much has probably been given the wrong inputs.
_MOST_DROP, _FEWEST_COMPARED, _MOST_COMPARED = 0.25, 20, 128


def second_model(setting: Setting, other: Any) -> Classifier:
    """Adapt a user's own model, hold its categories fixed, and warn if it is much less accurate."""
    classifier = classifier_for(setting, other)
    _hold_categories(setting, other)
    rows = evenly_spaced(setting.count, _MOST_COMPARED)
    predicted = classifier.predict(setting.points(rows)).cpu().numpy()
    first = setting.problem.correct[rows].mean()
    second = np.mean(predicted == setting.problem.labels[rows])
    if setting.count >= _FEWEST_COMPARED and second < first - _MOST_DROP:
        setting.problem.warn(
            f"The second model gets about {second:.0%} of the points right, and the first "
            f"{first:.0%}. Both get the same inputs, with the same scale_bytes, mean, std and "
            "output. If the second needs others, wrap it in a function that converts them."
        )
    return classifier


def classifier_for(setting: Setting, other: Any, *, is_copy: bool = False) -> Classifier:
    """A second model for the same points and classes.

    A compressed copy may have lost the range of scores that shows what a single output means.
    """
    own = setting.problem.classifier
    sample = setting.problem.source.points(np.arange(min(setting.count, 8)))
    options = replace(
        setting.problem.options, device=own.device, decode=_columns_for(setting, other)
    )
    if is_copy and own.convention.columns == 1:
        options = replace(options, output=own.convention.output)
    adapted = _adapted(setting, other, sample, options)
    classifier, names = adapted.classifier, setting.problem.classes
    if classifier.device != own.device:  # The two models walk the same paths.
        on_cpu = replace(classifier.forward, stays_on_cpu=True)
        classifier = replace(classifier, forward=on_cpu, device=own.device)
    counts = {own.convention.class_count, classifier.convention.class_count} - {None}
    renamed = names and adapted.classes and names != list(map(str, adapted.classes))
    lacks_a_label = any(setting.problem.labels.max() >= count for count in counts if count)
    if len(counts) > 1 or lacks_a_label or renamed or (classifier.convention.names and not names):
        raise InputError(
            "The two models have different classes. Give models whose outputs are the same "
            "classes in the same order."
        )
    kinds = own.convention.output, classifier.convention.output
    are_single = own.convention.columns == classifier.convention.columns == 1
    if are_single and kinds[0] != kinds[1] and "labels" not in kinds:
        setting.problem.warn(
            "The first model's one output is read as {}, and the second's as {}. If they are "
            "of one kind, state it with output=.".format(*kinds)
        )
    count = len(names) if names else own.convention.class_count
    if classifier.convention.output == "labels" and count and not adapted.classes:
        classifier.convention = _label_convention(setting, classifier, count)
    elif classifier.convention.names:
        classifier.convention = replace(classifier.convention, names=tuple(names or ()))
    return classifier


def second_identity(
    setting: Setting, other: Any, classifier: Classifier, stored: dict[str, Any] | None
) -> dict[str, Any]:
    """The identity of the model ``other``, from which `classifier_for` has made the classifier."""
    return identity_of(replace(setting.problem, model=other, classifier=classifier), stored)


def _hold_categories(setting: Setting, other: Any) -> None:
    """Fix the columns that either the model or a second one reads as categories."""
    problem, found = setting.problem, dict[int, str]()
    for model in (problem.model, other):
        found |= read_as_categories(problem.source, problem.columns, model)
    if len(found) == problem.dim:
        raise InputError(
            "Every column holds categories, so nothing can move. Give data with at least one "
            "numeric feature."
        )
    if found:
        setting.fixed = sorted(found)
        problem.notes += (note_on_fixed(found.values()),)


def _label_convention(setting: Setting, classifier: Classifier, count: int) -> Convention:
    """How to read a model that returns only labels, where there are ``count`` classes.

    Labels such as 1 and 2 may be the names of the classes or their positions, and any other value
    is an abstention. The reading with the fewest kinds of abstention is taken. The data's labels
    have no say, since they would choose the reading that flatters the model.
    """
    rows = evenly_spaced(setting.count, max(CHUNK_ELEMENTS // setting.problem.dim, _MOST_COMPARED))
    answers = classifier.raw_scores(setting.points(rows))
    values, firsts, counts = np.unique(label_names(answers), return_index=True, return_counts=True)
    own, classes = classifier.convention, setting.problem.classes or []
    may_be_signs = count == 2 and "-1" in values and "0" not in values
    # The probes suggested `own`, which comes first so that it wins a tie.
    readings = [] if own.names else [replace(own, are_signs=own.are_signs and may_be_signs)]
    orders = [classes, [re.sub(r"(?<=\d)\.0$", "", name) for name in classes], range(count)]
    orders += [(-1, 1)] * may_be_signs
    readings += [replace(own, names=tuple(map(str, each))) for each in orders if each]
    found = np.array([each.labels(answers[firsts]).cpu().numpy() for each in readings])
    abstains = (found < 0) | (found >= count)
    found[abstains], kinds = -1, abstains.sum(axis=1)
    best = np.lexsort((abstains @ counts, kinds))[0]
    if (found[kinds == kinds[best]] != found[best]).any():
        meanings = (f"{v} as class {k}" for v, k in zip(values, found[best], strict=True) if k >= 0)
        setting.problem.warn(
            "The second model's labels could be the names of the classes or their positions. With "
            f"the classes counted from 0, we read {', '.join(islice(meanings, 4))}. To settle it, "
            "make the model return a score for each class."
        )
    return readings[best]


def _adapted(setting: Setting, other: Any, sample: np.ndarray, options: ModelOptions) -> Adapted:
    try:
        return adapt(other, sample, options)
    except ShapeMismatchError as error:
        if not options.decode and (columns := setting.problem.source.columns):
            with suppress(InputError):  # It may be a function of a DataFrame.
                as_frame = partial(pd.DataFrame, columns=list(columns))
                return adapt(other, sample, replace(options, decode=as_frame))
        raise InputError(f"The second model cannot take the data. {error}") from error


def _columns_for(setting: Setting, other: Any) -> Decoder | None:
    """What gives a second model the columns on which it was fitted."""
    places = places_of(wanted := known_columns(other), setting.problem.columns)
    # Some columns may only be renamed, and a function around trees may add some of its own.
    may_fit = len(wanted) == setting.problem.dim or not fitted_columns(other)
    if not wanted or (None in places and are_in_place(places) and may_fit):
        warn_if_reordered(setting.problem.source, "The second model")
        return None
    if None in places:
        raise InputError(
            f"The second model was fitted on the column {wanted[places.index(None)]!r}, which "
            "the first model does not get. Give a second model that uses only its columns."
        )
    # A bare booster takes the codes of its categories only from an array.
    takes_frame = is_estimator(other) or fitted_columns(owner_of(other))
    return partial(_chosen_columns, places, wanted if takes_frame else None)


def _chosen_columns(places: list[int], names: list[str] | None, points: np.ndarray) -> Any:
    return pd.DataFrame(points[:, places], columns=names) if names else points[:, places]
