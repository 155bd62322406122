"""What tells one model or job from another. `empirical._store.identity` compares these records."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.arrays import evenly_spaced
from empirical._errors import InputError
from empirical._inputs.bounds import bounds_record
from empirical._inputs.features import given_shape
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.foreign import ScikitModel
from empirical._inputs.model.tokens import ID_UNIT
from empirical._store.identity import FIRST_CLASSES
from empirical._work.problem import Problem
from heattheory._version import VERSION

_ANCHORS, _MOST_PROBES = 16, 256
# Of the anchors' numbers, and of the responses near them, so that a manifest stays small.
_MOST_STORED = 2**13


def digest_of(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def probes(dim: int, mean: float = 0, spread: float = 1, each: int = 8) -> np.ndarray:
    """Fixed random points: ``each`` of them at each of four scales."""
    scales = np.repeat([0.3, 1.0, 3.0, 10.0], each)[:, None] * spread
    # The legacy generator's stream is frozen, so stored identities outlive numpy upgrades.
    return mean + scales * np.random.RandomState(0).standard_normal((len(scales), dim))


def _anchors(problem: Problem) -> list[list[float]]:
    """A few of the points, for a model that has no weights by which to know it."""
    count = min(_ANCHORS, _MOST_STORED // problem.dim)
    if isinstance(problem.model, nn.Module) or not count:
        return []
    points = problem.source.points(evenly_spaced(problem.source.count, count))
    return np.nan_to_num(points.reshape(len(points), -1)).tolist()


def _probes_among(anchors: np.ndarray, columns: int) -> np.ndarray:
    """Near the lines between the points. Far from the data, many models answer alike."""
    count, random = min(_MOST_PROBES, _MOST_STORED // columns), np.random.RandomState(0)
    starts, ends = anchors[random.randint(len(anchors), size=(2, count))]
    # A few anchors may all lie in one class, so some probes go several times as far.
    spread = anchors.std(axis=0) + np.abs(anchors).mean(axis=0) / 10
    shares, scales = random.random_sample((count, 1)), np.geomspace(0.01, 10, count)[:, None]
    return starts + shares * (ends - starts) + scales * spread * random.randn(*starts.shape)


def responses_at(classifier: Classifier, points: np.ndarray) -> list[list[float]]:
    scores = classifier.responses(classifier.points(points))
    if isinstance(scores, np.ndarray):  # The names of classes.
        rows = [list(hashlib.sha256(str(name).encode()).digest()[:2]) for name in scores[:, 0]]
    else:
        rows = scores.cpu().double().nan_to_num(0, 0, 0).tolist()
    return [[float(f"{value:.6g}") for value in row] for row in rows]


def identity_at(model: Any, classifier: Classifier, points: np.ndarray) -> dict[str, Any]:
    """A digest of the weights, and scores that tell apart models with equal weights or none."""
    responses, digest = responses_at(classifier, points), None
    if isinstance(model, nn.Module):
        state = filter(torch.is_tensor, model.state_dict().values())
        digest = digest_of(tensor.float() for tensor in state if not tensor.is_quantized)
    return {"digest": digest, "responses": responses, "every_class": True}


def identity_of(
    problem: Problem, stored: dict[str, Any] | None, *, is_saved: bool = True
) -> dict[str, Any]:
    """The identity at random probes. A resumed job reuses the probes of the ``stored`` identity.

    An identity that is not saved is never resumed, so it needs no anchors.
    """
    first = np.nan_to_num(problem.point(0))
    mean, spread = stored["probe"] if stored else (float(first.mean()), float(first.std()) or 1.0)
    points = probes(problem.dim, mean, spread)
    if stored and (scorer := _former_scorer(problem.classifier, stored)):
        responses = [row[:FIRST_CLASSES] for row in responses_at(scorer, points)]
        return {"probe": [mean, spread], "digest": None, "responses": responses}
    place: dict[str, Any] = {"probe": [mean, spread]}
    if problem.carried_ids and (not stored or "small_ids" in stored):
        # A larger id would be read as the largest in the data, which new sentences may change.
        points[:, -problem.carried_ids :].clip(max=ID_UNIT, out=points[:, -problem.carried_ids :])
        place["small_ids"] = True
    if anchors := stored.get("anchors") if stored else is_saved and _anchors(problem):
        place["anchors"] = anchors
        if len(anchors[0]) == problem.dim:  # Otherwise the folder is refused for its shape.
            columns = problem.classifier.convention.columns
            points = np.vstack([points, _probes_among(np.array(anchors), columns)])
    if not (keys := problem.source.category_keys):
        return place | identity_at(problem.model, problem.classifier, points)

    # The probes have the categories of the first rows, which a later table may number otherwise.
    if stored:
        wanted = stored.get("categories", ())
    else:
        rows = problem.source.points(np.arange(len(points)) % problem.source.count)
        wanted = [own[rows[:, k].astype(int)].tolist() for k, own in keys.items()]
    if len(wanted) != len(keys):
        raise InputError(
            f"This table has categories in {len(keys)} of its columns, and the folder records them "
            f"for {len(wanted)}. It holds other data, or an older version made it. Write elsewhere."
        )
    is_lacking = np.zeros(len(points), bool)
    for (k, own), column in zip(keys.items(), wanted, strict=True):
        matches = np.equal.outer(column[: len(points)], own)
        points[:, k], is_lacking = matches.argmax(axis=1), is_lacking | ~matches.any(axis=1)
    if is_lacking.all():
        raise InputError(
            "The folder's model cannot be checked, because these rows lack the categories of the "
            "folder's first rows. Include the first of those rows, or write elsewhere."
        )
    identity = identity_at(problem.model, problem.classifier, points)
    if stored and np.shape(stored["responses"]) == np.shape(found := identity["responses"]):
        identity["responses"] = np.where(is_lacking[:, None], stored["responses"], found).tolist()
    return place | {"categories": wanted} | identity


def _former_scorer(classifier: Classifier, stored: dict[str, Any]) -> Classifier | None:
    """The first release knew an SVC by its scores, which differ from its votes only at ties."""
    forward = classifier.forward
    is_by_scores = not stored.get("every_class") and len(stored["responses"][0]) > 1
    if is_by_scores and isinstance(forward.model, ScikitModel) and forward.model.votes:
        return replace(classifier, forward=replace(forward, method="decision_function"))
    return None


def points_digest(problem: Problem, *more: np.ndarray) -> str:
    """Of the points and their labels, and of any ``more`` whole numbers for each."""
    numbers = np.stack([problem.labels, *more]).astype("<i8").tobytes()
    return hashlib.sha256(b"".join(each.single for each in problem.digests) + numbers).hexdigest()


def double_digest(problem: Problem) -> str | None:
    """Of points in double precision, whose changes `points_digest` may round away."""
    digests = "".join(each.double for each in problem.digests)
    return hashlib.sha256(digests.encode()).hexdigest()[:32] if digests else None


def describe_run(
    problem: Problem, settings: dict[str, Any], stored: dict[str, Any] | None
) -> dict[str, Any]:
    """Enough to report a run, and to recognise it again.

    ``stored`` is the folder's manifest, which is empty for a new folder and None without one.
    """
    model, classifier, source = problem.model, problem.classifier, problem.source
    provenance = source.provenance
    whole = problem.before_split or problem
    identity = identity_of(whole, stored and stored["model"], is_saved=stored is not None)
    calling = {name: getattr(problem.options, name) for name in ("output", "mean", "std")}
    calling["bounds"] = bounds_record(problem.options.bounds)
    calling["noise"] = problem.noise and problem.noise.record
    return {
        "versions": {
            "heattheory": VERSION,
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        "settings": settings | calling,
        "model": {
            "name": provenance.model or getattr(model, "__name__", type(model).__name__),
            **identity,
            "digest": identity["digest"] or provenance.model_digest,
            "output": classifier.convention.output,
            "gradients": classifier.has_gradients,
            "speed_ups": problem.speed_ups,
        },
        "data": {
            "name": provenance.data,
            "digest": provenance.data_digest,
            "own_digest": provenance.own_digest,
            "labels": provenance.labels,
        },
        "predicted": problem.accuracy is None,
        "tokenizer": problem.tokenizer_digest,
        "padded_length": problem.padded_length,
        "point_shape": list(problem.point_shape),
        "dim": problem.noise_dim,
        "point_count": problem.source.count,
        "features": list(problem.source.given_columns or problem.source.columns or ()) or None,
        "stays_fixed": {name: name in source.categories for name in source.columns or ()},
        "noise_digests": problem.noise.digests(problem.indices) if problem.noise else {},
        "noise_shape": list(
            problem.layer_shape or given_shape(problem.source, problem.point_shape)
        ),
        "classes": problem.classes,
        "units": problem.units,
        "notes": list(problem.notes),
        "device": classifier.device.type,
        "batch_size": classifier.batch_size,
    }
