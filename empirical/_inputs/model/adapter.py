"""Build a `Classifier` from a user's model, checking its behaviour on noisy probes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.ambient import callers_device
from empirical._engine.bases import Bounds
from empirical._engine.devices import choose_device, full_precision, narrowed_to, where_model_runs
from empirical._errors import InputError, brief, warn
from empirical._inputs.model import likelihoods
from empirical._inputs.model.calling import Layout, ShapeMismatchError, find_forward, notes_on
from empirical._inputs.model.classifier import Classifier, Usage
from empirical._inputs.model.copies import (
    HALF_PRECISION,
    buffers_guarded,
    private_copy,
    weight_dtype,
)
from empirical._inputs.model.exported import ExportedModel
from empirical._inputs.model.fidelity import check_copy
from empirical._inputs.model.fitted import owner_of
from empirical._inputs.model.foreign import (
    Decoder,
    OnnxModel,
    ScikitModel,
    TableFunction,
    is_estimator,
)
from empirical._inputs.model.forward import Forward, joined
from empirical._inputs.model.hub import cautions_for
from empirical._inputs.model.outputs import LIKE_A_REGRESSION, Convention, Output
from empirical._inputs.model.probes import Probes
from empirical._inputs.model.readings import choose_reading, offer_of
from empirical._inputs.model.trees import Booster, is_booster
from empirical._inputs.model.tuning import choose_batch_size, same_scores, speed_up

_TRIAL_BATCH = 16
# A pipeline takes about as long for a thousand rows as for one.
_TABLE_BATCH = 1024


@dataclass(frozen=True)
class ModelOptions:
    device: str | torch.device | None = None
    output: Output | None = None
    bounds: Bounds | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    batch_size: int | None = None
    scores: str | None = None
    layout: Layout | None = None
    scale_bytes: bool | None = None
    needs_scores: bool = False
    """Whether to keep scores that do not give the model's own decision, as training must."""
    decode: Decoder | None = None


@dataclass
class Adapted:
    classifier: Classifier
    classes: list[Any] | None
    """The model's own names for its outputs."""
    notes: list[str] = field(default_factory=list)
    speed_ups: list[str] = field(default_factory=list)


def adapt(
    model: Any,
    sample: np.ndarray,
    options: ModelOptions,
    data: Callable[[], np.ndarray] | None = None,
) -> Adapted:
    """``sample`` holds a few of the points to be measured. The model is left as it was.

    ``data`` reads more of them, at which to check a decision that the model states.
    """
    wanted, is_module = options.device, isinstance(model, nn.Module)
    if wanted is None and not (is_module or is_estimator(model)):
        wanted = callers_device()  # A function cannot be moved, and its tensors are likely there.
    device = choose_device(wanted, suits_gpu=is_module)
    attempt = partial(_adapt_on, model, sample, options, data)
    try:
        return where_model_runs(attempt, device)
    except ShapeMismatchError:
        # A function is tried on the CPU first, but it may call a module that is on the GPU.
        if wanted is None and not is_estimator(model) and (gpu := choose_device(None)) != device:
            with suppress(ShapeMismatchError):
                return attempt(gpu)
        raise


@full_precision
def _adapt_on(
    model: Any,
    sample: np.ndarray,
    options: ModelOptions,
    data: Callable[[], np.ndarray] | None,
    device: torch.device,
) -> Adapted:
    function, dtype = _as_function(model, sample, device, options.decode)
    if is_booster(model) and options.output is None and Booster(model).gives_probabilities:
        options = replace(options, output="probabilities")
    shape = sample.shape[1:]
    given = Forward(function, shape, shape, dtype)
    given = replace(given, bounds=options.bounds, mean=options.mean, std=options.std)
    points = narrowed_to(torch.tensor(sample.reshape(len(sample), -1)), device)
    # What a model says of overflow at wide probes is no concern of the user's.
    with buffers_guarded(function), np.errstate(all="ignore"):
        forward = _forward_for(model, given, points, options)
        offer = offer_of(forward, points, options.scores, options.output)
        trial = _TRIAL_BATCH
        if isinstance(function, ScikitModel | TableFunction):
            trial = options.batch_size or _TABLE_BATCH
        base = Classifier(forward, Convention("logits", 1), device, trial)
        is_chosen = options.needs_scores or bool(options.scores)
        reading = choose_reading(base, offer, sample, data or sample.copy, is_chosen)
        classifier, near = reading.classifier, reading.near
        _check_repeatable(classifier, near)
        _pad_lone_inputs(classifier, near)
        check_copy(model, classifier.forward, near.points[-2:])
        if options.output is None and likelihoods.are_likelihoods(classifier, near):
            classifier.convention = replace(classifier.convention, are_likelihoods=True)
            reading.notes.append(likelihoods.NOTE)
            if likelihoods.nearly_underflow(near):
                warn(likelihoods.UNDERFLOW)
    weights = weight_dtype(forward.model) if isinstance(forward.model, nn.Module) else None
    if {forward.dtype, near.scores.dtype, weights} & set(HALF_PRECISION):
        warn(
            "The model computes in half precision. Rounding makes ties, which count as errors, "
            "and raises ψ; pass it in float32 if you can."
        )
    has_stated_score = classifier.convention.columns == 1 and options.output is not None
    of_hub = cautions_for(model, forward.model_shape, has_stated_score)
    if options.output is None and classifier.convention.is_cut_at_zero and _is_regression(model):
        warn(LIKE_A_REGRESSION)
    for caution in (*offer.cautions, *reading.cautions, *of_hub):
        warn(caution)
    speed_ups = speed_up(classifier, *near)
    classifier.has_gradients, notes = has_gradients(classifier, near.points[-8:])
    if classifier.batch_size == trial:  # Else the model has already failed on that many.
        classifier.batch_size = options.batch_size or choose_batch_size(classifier, near.points)
    classifier.usage = Usage()
    classes = reading.classes or _configured_names(function, classifier)
    return Adapted(classifier, classes, [*notes_on(forward), *reading.notes, *notes], speed_ups)


def _is_regression(model: Any) -> bool:
    """Whether it is a booster fitted as one, or the ``predict`` of that or of a regressor."""
    if is_booster(owner := owner_of(model)):
        return Booster(owner).is_regression
    is_fitted = hasattr(owner, "n_features_in_")
    return is_fitted and not hasattr(owner, "classes_") and model == getattr(owner, "predict", None)


def _forward_for(
    model: Any, given: Forward, points: torch.Tensor, options: ModelOptions
) -> Forward:
    """Weights in half precision are widened, unless the module casts its inputs to suit them."""
    find = partial(find_forward, points=points, layout=options.layout, rows=options.batch_size)
    if not isinstance(model, nn.Module) or weight_dtype(model) not in HALF_PRECISION:
        return find(given)
    try:
        forward = find(given)
    except ShapeMismatchError:
        with suppress(InputError):
            return find(replace(given, model=private_copy(model, points.device, widens=False)))
        raise
    warn(
        f"The weights are {weight_dtype(model)}, where rounding makes ties between classes. They "
        "are evaluated in float32, so those ties are not counted."
    )
    return forward


def _as_function(
    model: Any, sample: np.ndarray, device: torch.device, decode: Decoder | None
) -> tuple[Any, torch.dtype]:
    dtype = torch.float64 if sample.dtype == np.float64 else torch.float32
    if isinstance(model, torch.export.ExportedProgram):
        model = ExportedModel.of(model)
    if isinstance(model, nn.Module):
        module = private_copy(model, device)
        return module, weight_dtype(module) or dtype
    if hasattr(model, "get_inputs") and hasattr(model, "run"):
        return OnnxModel(model), dtype
    if is_estimator(model):
        return ScikitModel(model, decode), torch.float64
    if is_booster(model):
        model = Booster(model)
    if not callable(model) and callable(getattr(model, "predict", None)):
        model = model.predict
    if isinstance(model, type) or not callable(model):
        raise InputError(
            f"The model is {'a class' if isinstance(model, type) else f'a {type(model).__name__}'}"
            ". Pass a torch module, a fitted scikit-learn classifier, or a function from a batch "
            "of inputs to scores."
        )
    return TableFunction(model, decode) if decode else model, dtype


def _check_repeatable(classifier: Classifier, near: Probes) -> None:
    probes, scores = near
    if not same_scores(classifier.raw_scores(probes), scores):
        raise InputError(
            "The model gives different scores for the same input, so it has no fixed boundary. "
            "Turn its randomness off: call .eval() on any module that a function wraps. If it was "
            "trained for quantisation, disable its observers."
        )
    order = np.random.default_rng(0).permutation(len(probes))
    if not same_scores(classifier.raw_scores(probes[order]), scores[order]):
        raise InputError(
            "The model's scores for an input depend on the rest of the batch. Make it treat each "
            "input alone: call .eval() on batch norms, and take softmax over the classes. A norm "
            "with track_running_stats=False, and dynamic quantisation, mix the inputs even then."
        )


def _pad_lone_inputs(classifier: Classifier, near: Probes) -> None:
    """Send a lone input twice to a model that mishandles a batch of one, as a squeeze can."""
    forward = classifier.forward
    if forward.most_rows:
        return
    try:
        alone = joined([forward.unguarded(point[None]) for point in near.points[-2:]])
        whole = joined([near.scores[:-2], alone])
        is_right = same_scores(near.scores, whole)
    except Exception:  # A user's model can raise anything.
        is_right = False
    if not is_right:
        classifier.forward = replace(forward, fewest_rows=2)


def has_gradients(classifier: Classifier, probes: torch.Tensor) -> tuple[bool, list[str]]:
    """Also returns a note if the backward pass raised, since that makes a run costlier."""
    if classifier.forward.takes_numpy or classifier.convention.output == "labels":
        return False, []
    batch_size = classifier.batch_size
    try:
        labels = probes.new_zeros(len(probes), dtype=torch.long)
        slope = classifier.rival_gradients(probes, labels)[2]
    except InputError as error:
        classifier.batch_size = batch_size  # It was halved in vain, as the gradient was the cause.
        reason = brief(error.__cause__ or error)
        if "require grad" in reason or "requires grad" in reason:  # It detaches, or leaves torch.
            return False, []
        return False, [f"The model is measured without gradients, which fail with {reason}"]
    return bool(slope.nan_to_num().any()), []


def _configured_names(function: Any, classifier: Classifier) -> list[Any] | None:
    """The names in a Hugging Face model's configuration."""
    if isinstance(function, nn.DataParallel | nn.parallel.DistributedDataParallel):
        function = function.module
    names = getattr(getattr(function, "config", None), "id2label", None)
    fits = isinstance(names, dict) and classifier.convention.class_count in (None, len(names))
    return [names[key] for key in sorted(names)] if names and fits else None
