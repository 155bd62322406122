"""Describe a run: enough to report it, and to recognise it again."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._model.classifier import Classifier
from empirical._runs.store import FORMAT, FORMAT_VERSION
from empirical._work.problem import Problem


@dataclass(frozen=True)
class Provenance:
    """Where the command line found the model and the data."""

    model: str | None = None
    data: str | None = None
    model_digest: str | None = None
    data_digest: str | None = None


def describe_run(
    model: Any,
    problem: Problem,
    settings: dict[str, Any],
    provenance: Provenance,
    stored: dict[str, Any] | None,
) -> dict[str, Any]:
    classifier = problem.classifier
    first = problem.point(0)
    # A resumed run must probe the model where the first one did, whichever points it has.
    centre = (
        stored["model"]["probe"] if stored else [float(first.mean()), float(first.std()) or 1.0]
    )
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "versions": {name: version(name) for name in ("heattheory", "torch", "numpy")},
        "settings": settings,
        "model": {
            "name": provenance.model or getattr(model, "__name__", type(model).__name__),
            "digest": _weights_digest(model) or provenance.model_digest,
            "probe": centre,
            "responses": _responses(classifier, problem.dim, *centre),
            "output": classifier.convention.output,
            "gradients": classifier.has_gradients,
            "speed_ups": problem.speed_ups,
        },
        "data": {"name": provenance.data, "digest": provenance.data_digest},
        "point_shape": list(problem.point_shape),
        "dim": problem.dim,
        "point_count": problem.source.count,
        "classes": problem.classes,
        "units": problem.units,
        "notes": problem.notes,
        "device": classifier.device.type,
        "batch_size": classifier.batch_size,
    }


def _weights_digest(model: Any) -> str | None:
    if not isinstance(model, nn.Module):
        return None
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor) and not tensor.is_quantized:
            digest.update(tensor.detach().to("cpu", torch.float32).numpy().tobytes())
    return digest.hexdigest()[:32]


def _responses(classifier: Classifier, dim: int, mean: float, spread: float) -> list[list[float]]:
    """The first scores at fixed probes: a function's fingerprint, up to rounding."""
    scales = np.repeat([0.3, 1.0, 3.0, 10.0], 8)[:, None] * spread
    # The legacy generator's stream is frozen, so stored fingerprints outlive numpy upgrades.
    noise = np.random.RandomState(0).standard_normal((len(scales), dim))
    scores = classifier.raw_scores(classifier.points(mean + scales * noise))
    if isinstance(scores, np.ndarray):
        return [
            [float(byte) for byte in hashlib.sha256(str(s).encode()).digest()[:2]]
            for s in scores[:, 0]
        ]
    values = scores[:, :4].double().nan_to_num(0, 0, 0).tolist()
    return [[float(f"{value:.6g}") for value in row] for row in values]
