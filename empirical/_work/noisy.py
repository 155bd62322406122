"""A problem whose noise has a shape: `prepare`, and then the noise is fitted to it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from empirical._engine.arrays import Flags
from empirical._engine.devices import choose_device, full_precision, where_model_runs
from empirical._errors import InputError, brief
from empirical._inputs.coded import note_on_fixed
from empirical._inputs.data.source import Source
from empirical._inputs.model.adapter import has_gradients
from empirical._inputs.model.copies import flush_tiny_weights, private_copy, weight_dtype
from empirical._inputs.model.fitted import known_columns
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.layers import Split, Wrapper, layer_name
from empirical._inputs.model.token_places import TokenPlaces
from empirical._inputs.model.tokens import (
    TokenModel,
    Tokens,
    has_decoder,
    has_tokenizer,
    network_of,
    read_tokens,
    unmarked_padding,
    unpassed_mask,
    word_embedding,
)
from empirical._inputs.model.tuning import choose_batch_size, speed_up
from empirical._inputs.noise import Noise
from empirical._inputs.noise_fit import fit_noise, warn_of_intercept, warn_of_uneven_spreads
from empirical._work.fingerprint import probes, responses_at
from empirical._work.first_pass import point_digests
from empirical._work.options import ModelKeywords
from empirical._work.problem import Problem, keeping_warnings, prepare, time_an_evaluation

_Free = Callable[[int], Flags] | Flags
_CLEAN_DECODER = (
    "Only the encoder's embeddings move. The decoder reads the sentence without noise, so the "
    "model may look more robust than one that has only an encoder."
)
_HEAD_BATCH = 16
_UNITS = {
    "scaled": "multiples of each feature's scale",
    "standardised": "standard deviations of each feature",
    "covariance": "Mahalanobis units of the covariance",
}


@keeping_warnings
def prepare_with_noise(
    model: Any, inputs: Any, labels: Any, calling: ModelKeywords, noise: Any, **choice: Any
) -> Problem:
    """``choice`` holds the ``indices`` and the ``target`` of `prepare`."""
    if noise is not None and not isinstance(noise, Noise):
        raise InputError(
            f"noise is a {type(noise).__name__}. Give an empirical.Noise, such as "
            "Noise.standardised() or Noise.masked(mask)."
        )
    if noise is None and has_tokenizer(model) and (words := word_embedding(model.model)):
        noise = Noise.layer(words)
    if noise is not None and noise._kind == "layer":
        name = layer_name(network_of(model), noise._options["name"])
        if tokens := read_tokens(model, inputs):
            return _of_text(network_of(model), tokens, labels, calling, name, choice)
        return at_layer(prepare(model, inputs, labels, calling, **choice), name)
    if has_tokenizer(model):
        raise InputError("Tokens cannot move, so a model of text takes only Noise.layer(name).")
    problem = prepare(model, inputs, labels, calling, holds_fixed=True, **choice)
    source, numeric = problem.source, ~np.broadcast_to(problem.source.is_category, problem.dim)
    if noise is None:
        warn_of_intercept(source)
        warn_of_uneven_spreads(source, problem.point_shape)
    if source.categories:
        problem.notes += (note_on_fixed(source.categories),)
    if problem.has_missing:
        problem.notes += ("Some values are missing. The model accepts that, and they stay fixed.",)
        return _with_noise(problem, noise, lambda k: numeric & ~np.isnan(problem.point(k)))
    return _with_noise(problem, noise, numeric) if noise or source.categories else problem


def _with_noise(problem: Problem, noise: Noise | None, free: _Free) -> Problem:
    names = known_columns(problem.model)
    fitted = fit_noise(noise, problem.source, problem.point_shape, free, names)
    dims = [fitted.basis(k).dim for k in range(1 if fitted.is_shared else problem.source.count)]
    if min(dims) == 0:
        where = "" if fitted.is_shared else f" at row {problem.indices[np.argmin(dims)]}"
        raise InputError(
            f"The noise has rank 0{where}, so nothing can move. Leave at least one numeric feature "
            "that has a value, and a scale, mask, basis or variance that is not 0."
            + " Columns of categories stay fixed."
            * bool(problem.source.categories)
        )
    units = _UNITS.get(noise._kind, problem.units) if noise else problem.units
    count = f"{min(dims):,}" + f" to {max(dims):,}" * (max(dims) > min(dims))
    notes = (*problem.notes, f"The noise has {count} dimension{'s' * (max(dims) > 1)}.")
    return replace(problem, noise=fitted, noise_dims=np.array(dims), units=units, notes=notes)


@full_precision
def at_layer(problem: Problem, name: str, of_input: bool = False) -> Problem:
    """The problem of the layers after ``name``, or from it on, with noise on their first input."""
    whole, forward, given = problem.classifier, problem.classifier.forward, problem.source
    if forward.most_rows:
        raise InputError("Noise.layer needs a model that takes batches of any size.")

    def inputs(positions: np.ndarray) -> torch.Tensor:
        return forward.arrange(whole.points(given.points(positions)))

    # The classifier's own copy may have had its layers fused or thinned.
    network = flush_tiny_weights(private_copy(problem.model, whole.device))
    split = Split(Wrapper(network), name, inputs(np.arange(3) % given.count), of_input)
    source = _hidden_source(given, split, inputs)
    shape = source.points(np.array([0])).shape[1:]
    tail = Forward(split.tail, shape, shape, forward.dtype, fewest_rows=forward.fewest_rows)
    classifier = replace(whole, forward=replace(tail, place=forward.place))
    sample = classifier.points(source.points(np.arange(_HEAD_BATCH) % source.count))
    speed_ups = speed_up(classifier, sample, classifier.raw_scores(sample))
    classifier.has_gradients = has_gradients(classifier, sample)[0]
    classifier.batch_size = problem.options.batch_size or choose_batch_size(classifier, sample)
    problem = replace(
        problem, classifier=classifier, source=source, speed_ups=speed_ups, before_split=problem
    )
    problem.seconds_an_evaluation = time_an_evaluation(classifier, source)
    return _in_layer(problem, split, name, np.arange(shape[0]) < math.prod(split.shape), of_input)


@full_precision
def _of_text(
    network: Any, tokens: Tokens, labels: Any, calling: ModelKeywords, name: str, choice: Any
) -> Problem:
    if given := [key for key in ("bounds", "mean", "std") if calling.get(key) is not None]:
        raise InputError(f"The inputs are tokens, to which {given[0]} cannot apply. Leave it out.")

    def ready_on(device: torch.device) -> tuple[Any, torch.Tensor]:
        whole: Any = private_copy(TokenModel(network, tokens), device)
        example = torch.tensor(tokens.example(), dtype=weight_dtype(whole)).to(device)
        try:
            whole.drop_refused_keywords(example)
        except Exception as error:  # A user's model can raise anything.
            raise InputError(
                f"The model fails on a batch of token ids with {brief(error)}. It must take them "
                "as its first argument, with a row for each sentence."
            ) from error
        return whole, example

    def on_device(rows: np.ndarray) -> torch.Tensor:
        return torch.tensor(rows, dtype=example.dtype).to(example.device)

    whole, example = where_model_runs(ready_on, choose_device(calling.get("device")))
    whole.try_a_blank(example)
    whole.check_padding(tokens, on_device)
    split = Split(whole, name, example)
    vars(split.tail)["config"] = getattr(network, "config", None)  # It names the classes.
    source = _hidden_source(tokens.source, split, lambda rows: on_device(tokens.rows(rows)))
    problem = prepare(split.tail, source, labels, calling | {"device": example.device}, **choice)
    for caution in filter(None, (unpassed_mask(whole, tokens), unmarked_padding(network, tokens))):
        problem.warn(caution)
    # The layer's values round differently from batch to batch, and the ids do not.
    rows = tokens.rows(np.arange(source.count))
    problem.digests, problem.padded_length = point_digests(rows), rows.shape[2]
    problem.carried_ids = 0 if split.is_traced else rows[0].size
    problem.model, problem.tokenizer_digest = network, tokens.tokenizer_digest
    if has_decoder(network) and name == word_embedding(network):
        problem.warn(_CLEAN_DECODER)
    places = TokenPlaces(split, example, name == word_embedding(network))
    problem.words = tokens.words if places.has_a_row_a_token else None

    def free(position: int) -> Flags:
        in_layer = places.of(tokens.is_token(position))
        return np.pad(in_layer, (0, problem.dim - len(in_layer)))

    # Older folders moved the padding at such a layer, and must not be extended.
    marks: Any = {"padding": "fixed"} if places.follows_other_axes else {}
    return _in_layer(problem, split, name, free, **marks)


def _hidden_source(
    source: Source, split: Split, inputs: Callable[[np.ndarray], torch.Tensor]
) -> Source:
    @full_precision
    @torch.no_grad()
    def read(positions: np.ndarray) -> np.ndarray:
        parts = np.array_split(positions, -(-len(positions) // _HEAD_BATCH))
        # A lone input goes twice, for a model that mishandles a batch of one.
        rows = [split.rows(inputs(np.resize(p, max(len(p), 2))))[: len(p)] for p in parts]
        return torch.cat(rows).cpu().numpy()

    kept = {name: getattr(source, name) for name in ("classes", "notes", "provenance")}
    return Source(source.count, read, source.read_labels, divisor=1, **kept)


def _in_layer(
    problem: Problem, split: Split, name: str, free: _Free, of_input: bool = False, **marks: Any
) -> Problem:
    side = "input" if of_input else "output"
    problem = replace(problem, layer_shape=split.shape, units=f"the units of {name}'s {side}")
    if not split.is_traced:
        problem.notes += ("The model cannot be traced, so the layers before the noise run too.",)
    has_scores = problem.classifier.convention.output != "labels"
    if has_scores and not _reaches_scores(problem, math.prod(split.shape)):
        problem.warn(
            f"The scores do not change when the {side} of {name!r} moves, so the results say "
            "nothing of robustness. If the layer returns several values, as an LSTM does, only the "
            "first moves. Pass the one that the model reads through an nn.Identity, and name that."
        )
    return _with_noise(problem, Noise("layer", None, {"name": name, "side": side} | marks), free)


def _reaches_scores(problem: Problem, width: int) -> bool:
    """Whether large moves of the first point's leading values change what the model returns."""
    point = problem.point(0).ravel()
    moves = probes(width, spread=10 * (np.abs(point[:width]).max() or 1), each=_HEAD_BATCH // 4)
    still = np.tile(point, (len(moves), 1))
    moved = still + np.pad(moves, ((0, 0), (0, len(point) - width)))
    return responses_at(problem.classifier, moved) != responses_at(problem.classifier, still)
