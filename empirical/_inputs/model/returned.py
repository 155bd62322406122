"""Find the arrays in what a model returns, and tell which hold its scores and its decision."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from empirical._errors import InputError, warn

Scores: TypeAlias = torch.Tensor | np.ndarray
"""One row an input. Only an array of names stays a numpy array."""
Place: TypeAlias = tuple[str, ...]
"""The keys, attributes and positions that lead to an array."""

_SCORE_NAMES = (
    *("logits", "logit", "scores", "log_probs", "probabilities", "output_probability", "probs"),
    *("proba", "probability", "score"),
)
# Any of these may hold features too, so it counts only if it is the one such name.
_VAGUE_NAMES = ("output", "outputs", "out", "pred", "preds", "prediction", "predictions")
_DECISION_WORDS = ("label", "class", "pred", "decision", "indices", "argmax")


class NoScoresError(InputError):
    """The model ran, but what it returned does not say what it decides."""

    widest: str | None = None
    """The one output at the top level that has several real columns, if there is just one."""


def name_of(place: Place) -> str:
    return ".".join(place) or "0"


def arrays_in(returned: Any, rows: int) -> dict[Place, Scores]:
    """Every part that has one row an input."""
    found = {place: _as_rows(value, rows) for place, value in _leaves(returned, rows)}
    if arrays := {place: array for place, array in found.items() if array is not None}:
        return arrays
    raise NoScoresError(
        f"For {rows} inputs the model returned {_describe(returned)}, which holds no array of "
        f"scores of shape ({rows}, classes). Wrap the model so that it returns its logits."
    )


def find_scores(returned: Any, rows: int, place: Place | None = None) -> Scores:
    """The array at ``place``, or else the conventional one."""
    if place is None:
        arrays = arrays_in(returned, rows)
        return arrays[conventional(arrays)]
    if (scores := _as_rows(part_at(returned, place), rows)) is None:
        raise ValueError(f"it returned {_describe(returned)} for {rows} inputs")
    return scores


def part_at(returned: Any, place: Place) -> Any:
    for step in place:
        returned = _parts(returned)[step]
    return returned


def without_top_k(arrays: dict[Place, Scores]) -> dict[Place, Scores]:
    """Scores that are sorted by size do not say which class has which, so they are left out."""
    pairs = [
        (ranks, best)
        for ranks, classes in arrays.items()
        if may_be_ranking(classes) and not _count_up(classes)
        for best, scores in arrays.items()
        if is_real(scores) and scores.shape == classes.shape and _fall(scores)
    ]
    if not pairs:
        return arrays
    others = {p: array for p, array in arrays.items() if not any(p in pair for pair in pairs)}
    winners = [arrays[ranks][:, 0].tolist() for ranks, _ in pairs]
    # What remains may be only an embedding.
    if any(_is_named_as_scores(p) or _winners(a) in winners for p, a in others.items()):
        return others
    if not (vague := [place for place in others if _has_vague_name(place)]):
        remedy = " If another of its outputs holds them, name it with scores= (--scores)."
        raise NoScoresError(
            "The model seems to return only its best classes and their scores, in order of size. "
            "Make it return the scores of all its classes, or only the number of the best one."
            + (remedy if others else "")
        )
    warn(
        f"The output {name_of(vague[0])!r} does not agree with what looks like a list of the "
        "model's best classes, so it may not hold the scores. If it does, confirm that with "
        "scores= (--scores)."
    )
    return others


def _winners(array: Scores) -> list[Any]:
    return (array.argmax(1) if array.shape[1] > 1 else array[:, 0]).tolist()


def may_be_ranking(array: Scores) -> bool:
    """Whether each row holds several different numbers of classes."""
    if not isinstance(array, torch.Tensor) or array.dtype not in (torch.int32, torch.int64):
        return False
    return bool(array.shape[1] > 1 and (array >= 0).all() and (array.sort()[0].diff() > 0).all())


def _count_up(classes: Scores) -> bool:
    """Scores beside 0, 1, 2, … may be in the order of their classes after all."""
    return all(row == list(range(len(row))) for row in classes.tolist())


def _fall(scores: Scores) -> bool:
    return bool((scores[:, 1:] <= scores[:, :-1]).all())


def decision_places(arrays: dict[Place, Scores]) -> list[Place]:
    """The columns of labels that come beside other outputs: those named so, or else any."""
    columns = [place for place, array in arrays.items() if holds_labels(array) and len(arrays) > 1]
    named = [place for place in columns if is_named_as_decision(place)]
    whole = [place for place in columns if not is_real(arrays[place])]
    flags = [p for p in columns if is_binary(arrays[p]) and not _is_named_as_scores(p)]
    return named or whole or flags * (len(flags) < len(arrays))


def is_named_as_decision(place: Place) -> bool:
    name = name_of(place).lower()
    return any(word in name for word in _DECISION_WORDS) and not _is_named_as_scores(place)


def _is_named_as_scores(place: Place) -> bool:
    return any(word in name_of(place).lower() for word in ("prob", "score", "logit"))


def _has_vague_name(place: Place) -> bool:
    return bool(place) and place[-1].lower() in _VAGUE_NAMES


def is_binary(array: Scores) -> bool:
    return bool(((array == 0) | (array == 1)).all())


def holds_labels(array: Scores) -> bool:
    return array.shape[1] == 1 and (not is_real(array) or not (array % 1 != 0).any())


def score_places(arrays: dict[Place, Scores]) -> list[Place]:
    """The one array with a conventional name, or else all that could be scores."""
    real = [place for place, array in arrays.items() if is_real(array)] or list(arrays)
    for name in _SCORE_NAMES:
        if named := [place for place in real if place and place[-1].lower() == name]:
            # One number called score may be the confidence in the class that other scores choose.
            is_unsure = name in ("probability", "score") and arrays[named[0]].shape[1] == 1
            return named + [p for p in real if is_unsure and _may_be_class_scores(p, arrays[p])]
    vague = [place for place in real if _has_vague_name(place)]
    return vague if len(vague) == 1 else real


def _may_be_class_scores(place: Place, array: Scores) -> bool:
    return array.shape[1] > 1 and (_is_named_as_scores(place) or _has_vague_name(place))


def conventional(arrays: dict[Place, Scores]) -> Place:
    places = score_places(arrays)
    if len(places) > 1:
        raise unclear(arrays, "More than one could be its scores.")
    return places[0]


def chosen_place(arrays: dict[Place, Scores], wanted: str) -> Place:
    """By name, or else by position among the arrays."""
    by_position = {str(position): place for position, place in enumerate(arrays)}
    known = by_position | {name_of(place): place for place in arrays}
    if wanted not in known:
        raise unclear(arrays, f"None is called {wanted!r}.")
    return known[wanted]


def unclear(arrays: dict[Place, Scores], problem: str) -> InputError:
    listed = ", ".join(
        f"{name_of(place)!r} of shape {tuple(array.shape)}" for place, array in arrays.items()
    )
    error = NoScoresError(
        f"The model returns these outputs: {listed}. {problem} Name the one to measure with "
        "scores= (--scores)."
    )
    real = {place: array for place, array in arrays.items() if is_real(array)}
    wide = [place for place, array in real.items() if len(place) == 1 and array.shape[1] > 1]
    error.widest = name_of(wide[0]) if len(wide) == 1 else None
    return error


def is_real(array: Scores) -> bool:
    return isinstance(array, torch.Tensor) and array.is_floating_point()


def _parts(value: Any) -> dict[str, Any]:
    """What a container holds, by name or position. Anything else has no parts."""
    is_record = isinstance(value, pd.DataFrame) and value.dtypes.nunique() > 1
    if isinstance(value, Mapping) or is_record:
        return {str(name): part for name, part in value.items()}
    if isinstance(value, tuple | list):
        names = getattr(value, "__match_args__", None) or range(len(value))
        return dict(zip(map(str, names), value, strict=False))
    if isinstance(value, SimpleNamespace) or (is_dataclass(value) and hasattr(value, "__dict__")):
        return vars(value)
    return {"logits": value.logits} if hasattr(value, "logits") else {}


def _leaves(value: Any, rows: int, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    parts = {} if _is_list_of_rows(value, rows) else _parts(value)
    if not parts:
        yield place, value
    for name, part in parts.items():
        yield from _leaves(part, rows, (*place, name))


def _is_list_of_rows(value: Any, rows: int) -> bool:
    if not isinstance(value, list) or any(isinstance(item, Mapping | tuple) for item in value):
        return False
    axes = {1 if isinstance(item, list) else getattr(item, "ndim", 0) for item in value}
    return axes == {0} or (axes == {1} and len(value) == rows)


def _as_rows(value: Any, rows: int) -> Scores | None:
    if not isinstance(value, torch.Tensor):
        try:
            if isinstance(value, list) and value and torch.is_tensor(value[0]):
                value = torch.stack(value)
            elif (value := np.array(value)).dtype.kind in "biuf":
                value = torch.from_numpy(value.astype(int) if value.dtype.kind == "u" else value)
            elif not all(isinstance(name, str) for name in value.flat):
                return None
        except (ValueError, TypeError, RuntimeError):
            return None
    if rows == 1 and value.ndim < 2:  # A squeezed batch of one.
        value = value[None]
    if value.ndim == 0 or len(value) != rows or 0 in value.shape:
        return None
    return value.reshape(rows, -1) if sum(size > 1 for size in value.shape[1:]) < 2 else None


def _describe(value: Any) -> str:
    if parts := list(_parts(value).items())[:8]:
        listed = ", ".join(f"{name}: {_describe(part)}" for name, part in parts)
        return f"a {type(value).__name__} ({listed})"
    shape = getattr(value, "shape", None)
    return type(value).__name__ + ("" if shape is None else f" of shape {tuple(shape)}")
