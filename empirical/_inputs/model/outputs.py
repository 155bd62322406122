"""What a model's scores mean."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch

from empirical._errors import InputError
from empirical._inputs.model.returned import Scores, is_binary

Output = Literal["logits", "probabilities", "log_probabilities", "labels"]
OUTPUTS = get_args(Output)
# A sum of probabilities in single precision varies by less than this.
_ROUNDING = 1e-5
LIKE_A_REGRESSION = (
    "The model seems to have been fitted as a regression, so its threshold is unknown. If its "
    "targets were 0 and 1, subtract ½ in a function that calls it. Pass output='logits' "
    "(--output logits) to confirm a threshold of 0."
)


@dataclass(frozen=True)
class Convention:
    output: Output
    columns: int
    names: tuple[str, ...] = ()
    """The labels, when the model returns some that cannot serve as class numbers."""
    are_signs: bool = False
    """Whether the labels are ±1, so that −1 is class 0. Otherwise −1 is an abstention."""
    are_likelihoods: bool = False
    """Whether margins are taken between the logarithms of the scores."""
    # The last three make the scores agree with a decision that the model states.
    threshold: float = 0.0
    """The lead of the second of two logits at which the decision changes."""
    lowest_wins: bool = False
    first_wins_ties: bool = False

    @property
    def class_count(self) -> int | None:
        return None if self.output == "labels" else max(self.columns, 2)

    @property
    def is_corrected(self) -> bool:
        return bool(self.threshold or self.lowest_wins)

    @property
    def is_cut_at_zero(self) -> bool:
        """Whether a single score is read by its sign, with no stated decision to confirm that."""
        return (self.output, self.columns) == ("logits", 1) and not self.first_wins_ties

    def logits(self, scores: torch.Tensor) -> torch.Tensor:
        """Scores on a scale where margins are nearly linear, and the model's choice is highest."""
        logits = self._linear(widened(scores))
        if self.threshold:
            logits = logits - logits.new_tensor([0, self.threshold])
        if self.lowest_wins:
            logits = -logits
        if self.first_wins_ties:
            best, first = logits.detach().max(dim=1, keepdim=True)
            lead = 4 * torch.finfo(logits.dtype).eps * (1 + best.abs())
            is_tied = (logits == best).sum(dim=1, keepdim=True) > 1
            logits = logits.scatter_add(1, first, lead.where(is_tied, 0))
        return logits

    def for_margins(self, scores: torch.Tensor) -> torch.Tensor:
        if self.are_likelihoods:
            scores = widened(scores)
            floats = torch.finfo(scores.dtype)
            # Subnormal and negative scores keep their order too, up to rounding.
            scores = scores.clamp(min=floats.tiny * floats.eps).log() + scores.clamp(max=0)
        return self.logits(scores)

    def _linear(self, scores: torch.Tensor) -> torch.Tensor:
        tiny = torch.finfo(scores.dtype).tiny
        if self.output == "probabilities":
            if self.columns == 1:
                # Just below the least gap that floats have under 1, so that the margin has no leap.
                rest = (1 - scores).clamp(min=torch.finfo(scores.dtype).eps / 4)
                scores = torch.cat([rest, scores], dim=1)
            return scores.clamp(min=tiny).log()
        if self.output == "log_probabilities":
            if self.columns == 1:
                return Convention("probabilities", 1).logits(scores.exp())
            return scores.nan_to_num(float("nan"), float("inf"), float(np.log(tiny)))
        return torch.cat([torch.zeros_like(scores), scores], dim=1) if self.columns == 1 else scores

    def labels(self, scores: Scores) -> torch.Tensor:
        if isinstance(scores, torch.Tensor) and not self.names:
            return scores[:, 0].long().clamp(min=0 if self.are_signs else -1)
        codes = {name: code for code, name in enumerate(self.names)}
        return torch.tensor([codes.get(name, len(codes)) for name in label_names(scores)])


def widened(scores: torch.Tensor) -> torch.Tensor:
    """In the precision in which margins are taken: double if they have it, and otherwise single."""
    return scores if scores.dtype == torch.float64 else scores.float()


def label_names(labels: Scores) -> list[str]:
    """Labels as text, in which 3 and 3.0 are the same."""
    values = labels.reshape(-1).tolist()
    return [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]


def needs_wider_probes(scores: Scores) -> bool:
    """Whether the meaning of these scores depends on values that the model has not shown yet."""
    if isinstance(scores, np.ndarray):
        return len(set(scores.flat)) < 2
    values = defined_rows(scores)
    if scores.shape[1] > 1:
        return _in_unit_range(values) and not _sum_to_one(values)
    return not ((values < 0).any() and (values > 0).any())


def is_multi_label(scores: Scores) -> bool:
    """Whether the columns look like probabilities of independent events."""
    return scores.shape[1] > 1 and isinstance(scores, torch.Tensor) and needs_wider_probes(scores)


def infer_convention(scores: Scores, output: Output | None) -> Convention:
    """``scores`` come from probes that have gone as wide as `needs_wider_probes` asks."""
    columns = scores.shape[1]
    are_flags = output is None and is_binary(scores) and (scores.sum(1) > 1).any()
    if columns > 1 and (output == "labels" or isinstance(scores, np.ndarray) or are_flags):
        raise InputError(
            f"The model returns {columns} labels for an input, and a boundary needs one. Wrap the "
            "model so that it returns one label, or the scores of its classes."
        )
    if isinstance(scores, np.ndarray):
        return _of_labels(scores)
    values = defined_rows(scores)
    if output == "probabilities" and not _in_unit_range(values):
        raise InputError(
            f"output='probabilities', but the model returns values from {values.min():.3g} to "
            f"{values.max():.3g}. Use output='logits'."
        )
    if output == "labels":
        return _of_labels(values)
    if output or len(values) == 0:
        return Convention(output or "logits", columns)
    if columns == 1:
        return _of_one_column(values, scores.is_floating_point())
    if _in_unit_range(values) and _sum_to_one(values) and not _is_lone_score(values):
        return Convention("probabilities", columns)
    return Convention("log_probabilities" if _sum_to_one(values.exp()) else "logits", columns)


def _is_lone_score(values: torch.Tensor) -> bool:
    """Whether one column varies and the others are 0, as when a margin m is returned as [m, 0].

    Probes that miss the error set never see m turn negative.
    """
    used = values[:, (values != 0).any(dim=0)]
    return used.shape[1] == 1 and bool(used.max() - used.min() > _ROUNDING)


def _of_one_column(values: torch.Tensor, is_real: bool) -> Convention:
    low, high = float(values.min()), float(values.max())
    is_whole = bool((values == values.round()).all())
    if not is_real or (is_whole and (low >= -1 or len(values.unique()) == 2)):
        return _of_labels(values)
    if _in_unit_range(values) and low < 0.1 and high > 0.9:
        return Convention("probabilities", 1)
    # Percentages, odds and log-probabilities come as near to 0 as they like, and never cross it.
    stops_at_zero = (low >= 0 or high <= 0) and values.abs().min() < 1e-6 * min(high - low, 1)
    if _in_unit_range(values) or stops_at_zero:
        raise InputError(
            f"The model has one output, seen between {low:.3g} and {high:.3g}, so its threshold "
            "is unclear. Pass output='logits' (--output logits) for 0, output='probabilities' "
            "for ½, or output='log_probabilities' for log ½; or subtract the threshold in the "
            "model."
        )
    return Convention("logits", 1)


def _of_labels(labels: Scores) -> Convention:
    names = set(label_names(labels))
    are_signs = names <= {"-1", "1"}
    if isinstance(labels, torch.Tensor) and (are_signs or all(map(str.isdigit, names))):
        return Convention("labels", 1, are_signs=are_signs)
    return Convention("labels", 1, tuple(sorted(names)))


def defined_rows(scores: torch.Tensor) -> torch.Tensor:
    values = scores.cpu().double()
    return values[~values.isnan().any(dim=1)]


def _in_unit_range(values: torch.Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1 + 1e-6)).all())


def _sum_to_one(values: torch.Tensor) -> bool:
    return bool(((values.sum(dim=1) - 1).abs() < 0.02).all())
