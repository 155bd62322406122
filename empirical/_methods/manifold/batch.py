"""From a batch of data points to its rows of results, and its attacks."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from empirical._engine.descent import Ball
from empirical._engine.devices import full_precision
from empirical._engine.keys import point_keys
from empirical._errors import InputError
from empirical._inputs.model.classifier import Classifier
from empirical._methods.manifold.decompose import Decomposition, RiskOptions
from empirical._methods.manifold.geometry import Geometry
from empirical._methods.manifold.regions import Spots
from empirical._methods.manifold.search import attacked_cohort
from empirical._runs.manifold import ATTACKS, Part
from empirical._work.problem import Batch

_EXAMPLES = 8


@dataclass(frozen=True)
class RiskWork:
    classifier: Classifier
    geometry: Geometry
    options: RiskOptions

    def moved_to(self, device: torch.device) -> Self:
        self.geometry.move_to(device)
        return replace(self, classifier=self.classifier.moved_to(device))

    @full_precision
    def __call__(self, batch: Batch) -> Part:
        inputs, budgets = self.geometry.flat(batch.inputs), np.unique(self.options.epsilon)
        origins = Spots.of(self.geometry, inputs)
        keys = point_keys(self.options.seed, batch.indices.tolist())
        cohort = attacked_cohort(self.classifier, origins, batch.labels, keys)
        if cohort.not_finite.any():
            raise InputError(
                f"The model or the manifold gives NaN or infinity at row "
                f"{batch.indices[cohort.not_finite.argmax()]}. Mend it or leave it out."
            )

        def shaped(points: torch.Tensor) -> np.ndarray:
            return (
                points.to(cohort.origins.dtype).cpu().numpy().reshape(-1, *batch.inputs.shape[1:])
            )

        split = Decomposition(self.geometry, cohort, origins, self.options)
        columns, witnesses = defaultdict(list), defaultdict(list)
        for epsilon in budgets.tolist():
            flags = split.at(Ball(self.options.norm, epsilon))
            for name, values in (flags | {"evaluations": cohort.evaluations.copy()}).items():
                columns[name].append(values)
            cohort.evaluations[:] = 0
            found = {kind: split.attacks[kind][np.flatnonzero(flags[kind])] for kind in ATTACKS}
            for kind, spots in found.items():
                witnesses[f"attacks_{kind}"].append(shaped(spots.points))
            witnesses["feet"].append(shaped(found["nearby_normal"].feet))

        # Rows go by point and then by ε, so that their order does not depend on the batches.
        part = {name: np.stack(values, axis=1).ravel() for name, values in columns.items()}
        for name, points in witnesses.items():
            kind = "nearby_normal" if name == "feet" else name.removeprefix("attacks_")
            owners = np.nonzero(np.stack(columns[kind]))[1]
            part[name] = np.concatenate(points)[np.argsort(owners, kind="stable")]
        errors = (inputs - origins.feet).cpu().numpy()
        of_points = {
            "index": batch.indices,
            "label": batch.labels,
            "margin": split.margins,
            "error_l2": np.linalg.norm(errors, axis=1),
            "error_linf": np.abs(errors).max(axis=1),
        }
        part |= {name: np.repeat(values, len(budgets)) for name, values in of_points.items()}
        part["epsilon"] = np.tile(budgets, len(inputs))
        part |= {"points": shaped(origins.feet), "examples": shaped(inputs[:_EXAMPLES])}
        return part | {"saw_nan": np.array(cohort.not_finite.any())}
