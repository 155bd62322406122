"""Choose which of a model's outputs to measure, and learn what it means."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized

from empirical._errors import InputError
from empirical._inputs.model import returned
from empirical._inputs.model.calling import batchings, outputs_of
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import private_copy
from empirical._inputs.model.decision import agreement, find_decisions
from empirical._inputs.model.foreign import OnnxModel, ScikitModel
from empirical._inputs.model.forward import Forward, joined
from empirical._inputs.model.layers import hooked
from empirical._inputs.model.outputs import (
    Output,
    infer_convention,
    is_multi_label,
    needs_wider_probes,
)
from empirical._inputs.model.probes import Probes, find_crossings, probe, values_of
from empirical._inputs.model.returned import Scores, name_of

_PREPARES = (
    "The module's predict method changes the inputs before the first layer, so forward is measured "
    "instead. If the data are meant for predict, pass output='labels' (--output labels)."
)
_ROUNDED = (
    "The model's output is read as a label, but it looks like a score in whole numbers. If it is, "
    "subtract the threshold in the model and pass output='logits'. If not, pass output='labels'."
)
_SATURATED = (
    "Several of the model's scores round to 1 at once. Such ties count as errors, so the boundary "
    "may seem too near. Measure the logits before the sigmoid instead."
)
_RANKED = (
    "The model's output is read as the scores of its classes, but it looks like a list of the best "
    "classes. If it is, return only the first column. If not, pass output='logits'."
)
_FEW_LABELS = 10


@dataclass
class Reading:
    classifier: Classifier
    near: Probes
    classes: list[Any] | None = None
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """Notes that are warnings too."""


@dataclass(frozen=True)
class Offer:
    """The ways of asking one model."""

    scorers: dict[str, tuple[Forward, Output | None]]
    """What could be its scores, by name, the best first."""
    deciders: Sequence[Forward] = ()
    """What could give its own decision. The first that is not constant does."""
    is_named: bool = False
    """Whether it has several outputs, so that the notes must name the one that is measured."""
    doubt: InputError | None = None
    """What to raise if an unnamed column of labels proves not to be the decision."""
    cautions: Sequence[str] = ()


def offer_of(
    forward: Forward, points: torch.Tensor, wanted: str | None, output: Output | None
) -> Offer:
    model = forward.model
    if isinstance(model, ScikitModel):
        methods = {"predict": "labels"} | model.outputs
        if wanted not in (None, *methods):
            raise InputError(f"scores is {wanted!r}; this model has {', '.join(methods)}.")
        if wanted == "predict":
            return Offer({}, [forward])
        kinds = {name: kind for name, kind in model.outputs.items() if wanted in (None, name)}
        return Offer({n: (replace(forward, method=n), k) for n, k in kinds.items()}, [forward])

    arrays = outputs_of(forward, points)
    if wanted is None:
        arrays = returned.without_top_k(arrays)
    stated = returned.decision_places(arrays)
    deciders = [replace(forward, place=place) for place in stated]
    doubt, cautions = None, []
    if not (stated and returned.is_named_as_decision(stated[0])):
        method = _predict_method(forward, points)
        if method and output != "labels" and _prepares_inputs(method, forward, points):
            method, cautions = None, [_PREPARES] * (wanted is None)
        if method:
            stated, deciders = [], [method]
        elif stated:
            doubt = returned.unclear(arrays, "They do not agree on its decision.")
    others = {place: array for place, array in arrays.items() if place not in stated}
    if wanted is not None:
        places = [returned.chosen_place(arrays, wanted)]
        deciders = [] if places[0] in stated else deciders
    else:
        places = returned.score_places(others) if deciders else [returned.conventional(others)]
        if doubt and len(stated) > 1 and (output == "labels" or not places):
            raise returned.unclear(arrays, "More than one could be its decision.")
    if deciders and output == "labels":
        return Offer({}, deciders)
    scorers = {name_of(place): (replace(forward, place=place), output) for place in places}
    return Offer(scorers, deciders, len(arrays) > 1, doubt, cautions)


def _predict_method(forward: Forward, points: torch.Tensor) -> Forward | None:
    """A callable model's ``predict``, if it takes the same inputs and returns labels."""
    model = forward.model
    # Keras's returns the same scores, and prints a progress bar at each call.
    if not hasattr(model, "predict") or hasattr(model, "predict_on_batch"):
        return None
    if isinstance(model, torch.nn.Module):  # Many a predict ends by turning training mode on.
        model = private_copy(model, points.device)
    forward = replace(forward, model=model, method="predict")
    for batching, takes_numpy in product(batchings(model), (False, True)):
        with suppress(Exception):  # It may take anything, and is then no concern of ours.
            trial = replace(forward, takes_numpy=takes_numpy, **batching)
            arrays = outputs_of(trial, points)
            place = (returned.decision_places(arrays) or list(arrays))[0]
            if returned.holds_labels(arrays[place]):
                return replace(trial, place=place)
    return None


def _prepares_inputs(method: Forward, forward: Forward, points: torch.Tensor) -> bool:
    """Whether a module's first layer gets other values from this method than from ``forward``."""
    if not isinstance(module := method.model, torch.nn.Module):
        return False

    def first_values(way: Forward) -> torch.Tensor:
        seen: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for layer in module.eval().modules():
                has_weights = list(layer.parameters(recurse=False)) or is_parametrized(layer)
                if has_weights and not isinstance(layer, ParametrizationList):  # It has no input.
                    hooks.enter_context(hooked(layer, seen.append))
            outputs_of(way, points[-1:])
        values = seen[0].cpu().double()  # The two may send batches of different sizes.
        return torch.stack([values.min(), values.mean(), values.max()])

    # A scripted module takes no hooks, and one that does its own arithmetic may call no layer.
    with suppress(RuntimeError, AttributeError, IndexError):
        prepared, plain = map(first_values, (method, replace(forward, model=module)))
        return not prepared.allclose(plain, rtol=1e-4, atol=1e-6)
    return False


def choose_reading(
    base: Classifier,
    offer: Offer,
    sample: np.ndarray,
    data: Callable[[], np.ndarray],
    is_chosen: bool,
) -> Reading:
    """Scores that agree with the model's own decision, or else that decision.

    Scores that the user has chosen are measured even if they disagree.
    """
    model = base.forward.model
    if not offer.deciders:
        return _first_scores(base, offer, sample)
    for forward in offer.deciders:
        decider = _read(base, forward, "labels", sample)
        decisions = find_decisions(decider.classifier, sample, data()) if offer.scorers else None
        if decisions is None or decisions.vary:
            break
    stated = model.classes if isinstance(model, ScikitModel | OnnxModel) else None
    if isinstance(model, ScikitModel):
        decider.classes, stated = stated, list(range(len(model.classes)))
    if decisions is None:
        return decider
    if offer.doubt and not decisions.vary:  # A length or a count, say.
        if len(offer.scorers) > 1:
            raise offer.doubt
        return _first_scores(base, offer, sample)
    votes = isinstance(model, ScikitModel) and model.votes
    for name, (forward, output) in () if votes else offer.scorers.items():
        reading = _read(base, forward, output, sample, fallback="logits")
        if found := agreement(reading.classifier, decisions, stated):
            reading.classifier.convention, names, notes = found
            are_plain = names == list(range(len(names)))
            reading.classes = decider.classes or (None if are_plain else names)
            reading.notes = [_naming(name)] * offer.is_named + notes
            return reading
    if is_chosen:
        reading = _first_scores(base, offer, sample)
        reading.classes = decider.classes or stated
        reading.notes.append("The chosen scores do not give the model's own decision everywhere.")
        return reading
    if offer.doubt:
        raise offer.doubt
    # The user who passes a callable model may well mean what a call of it returns.
    is_surprising = decider.classifier.forward.method == "predict"
    (decider.cautions if is_surprising else decider.notes).append(
        "The model's scores do not give its own decision everywhere, so the decision is measured. "
        f"To measure the scores, pass scores={next(iter(offer.scorers))!r} (--scores)."
    )
    return decider


def _first_scores(base: Classifier, offer: Offer, sample: np.ndarray) -> Reading:
    name, (forward, output) = next(iter(offer.scorers.items()))
    reading = _read(base, forward, output, sample)
    if isinstance(forward.model, OnnxModel) and reading.classifier.convention.class_count:
        reading.classes = forward.model.classes
    reading.notes += [_naming(name)] * offer.is_named
    return reading


def _naming(name: str) -> str:
    return f"The scores are the model's output {name!r}; scores= (--scores) chooses another."


def _read(
    base: Classifier,
    forward: Forward,
    output: Output | None,
    sample: np.ndarray,
    fallback: Output | None = None,
) -> Reading:
    """``fallback`` is for scores whose threshold will be found from a decision."""
    classifier = replace(base, forward=forward)
    is_open = output in (None, "labels")
    near, every = probe(classifier, sample, lambda seen: is_open and needs_wider_probes(seen))
    scores = every.scores

    @cache
    def at_boundary() -> list[Scores]:
        """The scores on either side of the crossings, or nothing if there are none."""
        labels = values_of(every.scores)
        crossings = find_crossings(classifier.raw_scores, every.points, labels, len(labels))
        brackets = crossings.either_side()
        return [classifier.raw_scores(brackets)] if len(brackets) else []

    if output is None and returned.is_real(scores) and returned.holds_labels(scores):
        # A steep sigmoid looks like a label, except at the boundary.
        scores = joined([scores, *at_boundary()])
    try:
        classifier.convention = infer_convention(scores, output)
    except InputError:
        if output or not fallback:
            raise
        classifier.convention = infer_convention(scores, fallback)
    notes, cautions = [], []
    may_be_rounded = output is None and classifier.convention.output == "labels"
    if may_be_rounded and _are_many_numbers(every.scores) and _differ_by_one(*at_boundary()):
        cautions.append(_ROUNDED)
    if output is None and returned.may_be_ranking(scores):
        cautions.append(_RANKED)
    if output is None and is_multi_label(scores):
        cautions += [_SATURATED] * bool(((near.scores == 1).sum(1) > 1).any())
        notes.append(
            "The scores lie in [0, 1] but do not sum to 1, like independent sigmoid heads. The "
            "highest is taken as the class. To measure one head, return only that one."
        )
    elif output is None and scores.shape[1] == 1 and classifier.convention.output != "labels":
        threshold = "0" if classifier.convention.output == "logits" else "½"
        notes.append(f"The model's one score means class 1 above {threshold}; output= settles it.")
    return Reading(classifier, near, notes=notes, cautions=cautions)


def _are_many_numbers(labels: Scores) -> bool:
    values = values_of(labels)
    return values.dtype.kind == "f" and len(set(values)) > _FEW_LABELS


def _differ_by_one(either_side: Scores) -> bool:
    """Whether the labels across a boundary are nearly always neighbours, as rounded scores are."""
    steps = np.diff(values_of(either_side).reshape(2, -1), axis=0)
    return bool(np.mean(np.abs(steps) == 1) > 0.9)
