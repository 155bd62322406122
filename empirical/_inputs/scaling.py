"""Whether a model takes bytes as they are, or scaled to [0, 1]."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from empirical._engine.arrays import evenly_spaced
from empirical._errors import warn
from empirical._inputs.data.source import Source
from empirical._inputs.model.adapter import ModelOptions
from empirical._inputs.model.foreign import ScikitModel, is_estimator

# No bound, mean or deviation of pixels in [0, 1] comes near this.
BEYOND_UNIT_RANGE = 8
# A classifier whose logits move by less than this across [0, 1] is of no use there.
_FLAT = 0.05
ALWAYS_SCALED = "The inputs are bytes, and were scaled to [0, 1]. Otherwise, pass them as floats."
"""The note of the functions that train, which have no model to ask."""


def scaled_for(source: Source, model: Any, options: ModelOptions) -> Source:
    """The source with its scale settled, and a note that says how."""
    if source.divisor is not None:
        return source
    if source.full_scale == 1:
        return _as_bytes(source) if options.scale_bytes else source
    given = {"bounds": options.bounds, "mean": options.mean, "std": options.std}
    wide = [name for name, v in given.items() if v and _largest(v) >= BEYOND_UNIT_RANGE]
    is_doubtful = False
    if options.scale_bytes is not None:
        scales, reason = options.scale_bytes, ""
    elif wide:
        scales, reason = False, f", because of {wide[0]}"
    elif _scales_its_inputs(model) and not any(given.values()):
        scales, reason = False, ", because the model scales them itself"
    elif is_estimator(model) and not any(given.values()):
        response, decides = _response_in_unit_range(ScikitModel(model), source)
        scales, reason = response >= 1, ", which is how the model seems to have been fitted"
        # Any model may have large weights, so only a flat response is beyond doubt.
        is_doubtful = response > _FLAT or decides
    else:
        scales, reason = True, ""
    kind = "bytes" if source.full_scale == 255 else "16-bit pixels"
    note = (
        f"The inputs are {kind}, and were {'scaled to [0, 1]' if scales else 'not scaled'}{reason}."
    )
    if options.scale_bytes is None:
        flag = "--no-scale-bytes" if scales else "--scale-bytes"
        note += f" Otherwise, pass scale_bytes={not scales} ({flag})."
        if is_doubtful:
            warn(note)
    return replace(source, divisor=source.full_scale if scales else 1).noting([note])


def _scales_its_inputs(model: Any) -> bool:
    """Whether it is a Hugging Face pipeline, or a Keras model that begins by doing so."""
    if getattr(getattr(model, "image_processor", None), "do_rescale", False):
        return not isinstance(model, nn.Module)
    for layer in _keras_layers(model):
        if type(layer).__name__ == "Rescaling":
            return bool(np.max(getattr(layer, "scale", 1)) < 1 / BEYOND_UNIT_RANGE)
        if getattr(layer, "trainable_weights", None):
            break
    return False


def _keras_layers(model: Any) -> list[Any]:
    if not isinstance(layers := getattr(model, "layers", None), list):
        return [model]
    return [inner for layer in layers for inner in _keras_layers(layer)]


def _largest(values: Any) -> float:
    numbers = np.concatenate([np.ravel(each) for each in values])
    return float(numbers[np.isfinite(numbers)].max(initial=0))


def _as_bytes(source: Source) -> Source:
    """Pixels in a table or in a wider type are known to be bytes only by the user's word."""
    values = source.points(np.arange(min(source.count, 16)))
    if np.isin(values, range(256)).all() and values.max() > 1:
        return replace(source, divisor=255).noting(["The inputs were scaled from bytes to [0, 1]."])
    note = "The inputs do not hold bytes, so scale_bytes (--scale-bytes) has no effect."
    return replace(source, divisor=1).noting([note])


def _response_in_unit_range(model: ScikitModel, source: Source) -> tuple[float, bool]:
    """The range of its logits in [0, 1], and whether its decision changes there.

    Such points look alike to a model that was fitted on bytes.
    """
    with suppress(Exception):  # The check of the model explains any failure.
        rows = source.points(evenly_spaced(source.count, 16))
        rows = rows.reshape(len(rows), -1).astype(float)
        others = rows.max() * (np.random.default_rng(0).random((32, rows.shape[1])) < 0.5)
        points = np.vstack([rows, 0 * rows[:1], others])
        decides, has_chances = bool(np.ptp(model(points)) > 0), "predict_proba" in model.outputs
        ask: Any = model.decision_function if model.outputs else model
        ask = model.predict_proba if has_chances else ask
        # Trees that were fitted on [0, 1] cannot tell larger values from 1.
        unscaled = source.full_scale * points
        if decides and np.array_equal(ask(unscaled), ask(unscaled.clip(max=1))):
            return np.inf, True
        # Those fitted on bytes split at ½, so only the lower half of the range is tried.
        spread = 2 * float(np.ptp(ask(0.49 * points), axis=0).max())
        return spread * (4 if has_chances else 1), decides
    return 0.0, False
