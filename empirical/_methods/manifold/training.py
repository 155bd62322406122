"""Adversarial training against attacks along the manifold, or normal to it."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from empirical._engine.ambient import own_torch_state
from empirical._engine.descent import Ball
from empirical._engine.keys import children, point_keys
from empirical._errors import InputError, MeasurementWarning
from empirical._inputs.model.calling import Layout
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.outputs import Output
from empirical._methods.manifold.balls import norm_name
from empirical._methods.manifold.geometry import Geometry
from empirical._methods.manifold.learning import checkpoint_file
from empirical._methods.manifold.placed import place
from empirical._methods.manifold.regions import Spots, region_of
from empirical._methods.manifold.search import RegionSearch, attacked_cohort
from empirical._work import options as check
from empirical._work.fitting import Recipe, check_trainable, evaluating, fit, trainable_copy
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare

_AT_CHANCE = "The model gets"
_ATTACKS = ("adversarial", "in_manifold", "normal")


@dataclass(frozen=True)
class _AttackedLoss:
    """The cross-entropy of a batch together with each kind of attack on it."""

    attacks: tuple[str, ...]
    ball: Ball
    steps: int
    manifold: str
    geometry: Geometry = field(repr=False)
    classifier: Classifier = field(repr=False)
    """It calls the model that is being trained."""

    def __call__(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        if inputs.device != self.classifier.device:  # A worker has moved the model.
            self.geometry.move_to(inputs.device)
        classifier = replace(self.classifier, device=inputs.device)
        batches = [inputs.flatten(1).to(self.geometry.device).double()]
        if self.attacks:
            with evaluating(model), torch.no_grad():
                batches += self._attacks_on(classifier, batches[0], labels.cpu().numpy())
        scores = torch.as_tensor(
            classifier.forward(torch.cat(batches).to(classifier.dtype).to(inputs.device))
        )
        logits = classifier.convention.logits(scores)
        return nn.functional.cross_entropy(logits, labels.repeat(len(batches)))

    def _attacks_on(
        self, classifier: Classifier, inputs: Tensor, labels: np.ndarray
    ) -> Iterator[Tensor]:
        geometry = self.geometry
        origins = Spots.of(geometry, inputs)
        owners, frame = np.arange(len(labels)), geometry.frame(origins.codes)
        keys = children(point_keys(int(torch.randint(2**31, ())), [0]), len(labels))[1]
        cohort = attacked_cohort(classifier, origins, labels, keys)
        for kind in self.attacks:
            region = region_of(kind, geometry, self.ball, origins, frame, cohort.bounds)
            search = RegionSearch(cohort, owners, region, self.steps, stop_when_wrong=False)
            search.from_origins()
            yield search.best.points


def train_against(
    model: nn.Module,
    manifold: Any,
    inputs: Any,
    labels: Any = None,
    *,
    epsilon: float,
    attacks: str | Sequence[str] = ("in_manifold", "normal"),
    norm: str | float = "l2",
    epochs: float = 30,
    rate: float = 3e-3,
    batch_size: int = 100,
    steps: int = 5,
    project: bool = False,
    seed: int = 0,
    bounds: tuple[float, float] | None = None,
    classes: Sequence[Any] | None = None,
    output: Output | None = None,
    scores: str | int | None = None,
    layout: Layout | None = None,
    scale_bytes: bool | None = None,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
) -> nn.Module:
    """A copy of the model, trained by Adam on each batch together with fresh attacks on it.

    Args:
        attacks: Any of ``"normal"``, ``"in_manifold"`` (within twice ``epsilon``) and
            ``"adversarial"`` (the whole ball). With none, the training is plain.
        rate: The first learning rate; it falls to 0 along a cosine.
        steps: The length of each attack's descent.
        out: A file from which the same call resumes. ``checkpoint`` is another name for it.
        executor: One of its workers at a time takes the steps.

    The other arguments are those of `manifold_risks`. The copy's ``notes`` say what was inferred.
    """
    check_trainable(model)
    names = [attacks] if isinstance(attacks, str) else attacks
    names = tuple(check.one_of("An attack", name, _ATTACKS) for name in names)
    ball = Ball(norm_name(norm), check.real("epsilon", epsilon, 1e-30, 1e30))
    steps, seed = check.whole("steps", steps, 1, 10**5), check.whole("seed", seed, 0, 2**63 - 1)
    recipe = Recipe(
        "adam",
        check.real("rate", rate, 1e-12, 10),
        check.real("epochs", epochs, 1e-6, 1e6),
        check.whole("batch_size", batch_size, 1, 2**20),
        anneal=True,
    )
    calling = ModelKeywords(
        bounds=bounds,
        classes=classes,
        output=output,
        scores=scores,
        layout=layout,
        scale_bytes=scale_bytes,
        device=device,
    )
    with own_torch_state():
        with warnings.catch_warnings():  # An untrained model is expected to be at chance.
            warnings.filterwarnings("ignore", _AT_CHANCE, MeasurementWarning)
            problem = prepare(model, inputs, labels, calling, needs_scores=True)
        if problem.accuracy is None:
            raise InputError("Training needs labels. Pass them, or a data set that has its own.")
        geometry = (placed := place(problem, manifold, project)).geometry
        trained = trainable_copy(model, problem.classifier.device)
        forward = replace(problem.classifier.forward, model=trained)
        # An untrained model may have been flat at the probes.
        classifier = replace(problem.classifier, forward=forward, has_gradients=True)
        file = checkpoint_file(out, checkpoint)
        fit(
            trained,
            torch.tensor(problem.source.points(np.arange(problem.source.count))),
            torch.tensor(problem.labels, dtype=torch.long),
            recipe,
            loss=_AttackedLoss(names, ball, steps, geometry.name, geometry, classifier),
            seed=seed,
            checkpoint=file,
            classifier=classifier,
            manifold=placed.identity() if file else None,
            executor=executor,
            progress=progress,
        )
    vars(trained)["notes"] = tuple(k for k in problem.notes if not k.startswith(_AT_CHANCE))
    return trained
