"""Hold a model's scores against the decision that it states, on both sides of its boundary."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.forward import ModelError
from empirical._inputs.model.outputs import Convention
from empirical._inputs.model.probes import find_crossings, probe, values_of

# Points this share of a segment from a crossing are clear of rounding in single precision.
_CLEARANCE = 2**-12
# Votes and scores can differ in small pockets. A pocket of 0.2% is missed once in 3,000 models.
_MOST_SCATTERED, _SCATTERED_NUMBERS = 4096, 2**18


@dataclass(frozen=True)
class Decisions:
    """What a model decides at the data, at probes, and just on either side of its boundary."""

    points: torch.Tensor
    labels: np.ndarray
    brackets: torch.Tensor
    """Pairs of points that only rounding separates, on either side of the boundary."""

    @property
    def vary(self) -> bool:
        return len(self.brackets) > 0


def find_decisions(decider: Classifier, sample: np.ndarray, data: np.ndarray) -> Decisions:
    _, probes = probe(decider, sample, lambda labels: len(set(values_of(labels))) < 2)
    points = torch.cat([decider.points(data), probes.points])
    labels, starts = values_of(decider.raw_scores(points)), len(points)
    for batch in map(decider.points, _scattered(data if len(data) else sample)):
        with suppress(ModelError):  # It may take only inputs near the data.
            labels = np.concatenate([labels, values_of(decider.raw_scores(batch))])
            points = torch.cat([points, batch])
    crossings = find_crossings(decider.raw_scores, points, labels, starts)
    if len(beside := crossings.either_side(_CLEARANCE)):
        points = torch.cat([points, beside])
        labels = np.concatenate([labels, values_of(decider.raw_scores(beside))])
    return Decisions(points, labels, crossings.either_side())


def _scattered(data: np.ndarray) -> Iterator[np.ndarray]:
    """Noisy copies of the data, in the units of each feature and in those of all of them."""
    flat, random = data.reshape(len(data), -1), np.random.default_rng(0)
    count = min(_MOST_SCATTERED, _SCATTERED_NUMBERS // flat.shape[1]) // 4
    for spread in (flat.std(axis=0), flat.std()) if count else ():
        for level in (0.5, 2):
            centres = flat[random.integers(len(flat), size=count)]
            yield centres + level * spread * random.standard_normal(centres.shape)


def agreement(
    scorer: Classifier, decisions: Decisions, classes: Sequence[Any] | None
) -> tuple[Convention, list[Any], list[str]] | None:
    """A reading of the scores that gives every decision, the label of each column, and notes.

    ``classes`` are those labels, if the model states them.
    """
    plain = scorer.convention
    scores = scorer.raw_scores(decisions.points)
    if plain.output == "labels":
        return None
    defined = ~scores.isnan().any(dim=1)
    scores, labels = scores[defined], decisions.labels[defined.cpu().numpy()]
    # A model that decides breaks its ties, also those that no probe has met.
    firm = replace(plain, first_wins_ties=True)
    readings = [firm, replace(firm, lowest_wins=True)]
    if plain.class_count == 2 and decisions.vary:
        moved = replace(firm, threshold=_threshold(scorer, decisions, scores))
        readings += [moved, replace(moved, lowest_wins=True)]
    winners = plain.logits(scores).argmax(dim=1).cpu().numpy()
    count = plain.class_count or 2
    for names in [list(classes)] if classes else _namings(labels, winners, count):
        codes = pd.Index(names).get_indexer(labels)
        if len(names) != count or (codes < 0).any():
            continue
        for reading in readings:
            if (reading.logits(scores).argmax(dim=1).cpu().numpy() == codes).all():
                return reading, names, list(_notes_on(reading, scores))
    return None


def _threshold(scorer: Classifier, decisions: Decisions, scores: torch.Tensor) -> float:
    """The lead of the second score at the boundary; 0 if the scores jump there, which hides it."""

    def leads(values: torch.Tensor) -> torch.Tensor:
        return scorer.convention.logits(values).cpu().double().diff(dim=1).view(2, -1)

    count = len(decisions.brackets)
    tight, clear = leads(scorer.raw_scores(decisions.brackets)), leads(scores[-count:])
    gaps = [pairs.diff(dim=0).abs().median() for pairs in (tight, clear)]
    return float(tight.mean(dim=0).median()) if gaps[0] < gaps[1] / 2 else 0.0


def _namings(labels: np.ndarray, winners: np.ndarray, count: int) -> Iterator[list[Any]]:
    """Ways in which the model may name its columns, the plainest first."""
    are_numbers = labels.dtype.kind == "f"
    labels = labels.astype(int) if are_numbers else labels
    if are_numbers:
        yield list(range(count))
        yield list(range(first := int(labels[0] - winners[0]), first + count))
    learnt = dict(zip(winners.tolist(), labels.tolist(), strict=True))
    yield list(dict.fromkeys(learnt[column] for column in sorted(learnt)))
    yield sorted(set(labels.tolist()))


def _notes_on(convention: Convention, scores: torch.Tensor) -> Iterator[str]:
    if convention.threshold:
        at = f"a logit of {convention.threshold:.4g}"
        if convention.output != "logits":
            at = f"a probability of {float(torch.tensor(convention.threshold).sigmoid()):.4g}"
        yield f"The model's decision changes at a moved threshold, {at}, and is measured there."
    if convention.lowest_wins:
        yield "The model decides for the class with the lowest score, and is measured so."
    if (replace(convention, first_wins_ties=False).logits(scores).topk(2).values.diff() == 0).any():
        yield "Ties go to the first class, as they do in the model's own decision."
