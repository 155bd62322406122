"""The training regimes, each a loss for `fit`."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from empirical._engine.devices import mixed_precision
from empirical._methods.train.perturbations import first_wrong_step, flipped_and_cropped, pgd
from empirical._work.fitting import cross_entropy, evaluating

Regime = Literal["ordinary", "noise", "fgsm", "pgd", "brownian", "heat"]


@dataclass(frozen=True)
class Objective:
    regime: Regime = "ordinary"
    strength: float = 0.0
    """ε in the maximum norm for the attacks; otherwise a standard deviation a coordinate."""
    attack_steps: int = 10
    penalty: float = 4.0
    """The weight of mean ψ in the ``heat`` regime."""
    augment: bool = False
    mixed: bool = field(default=False, repr=False)
    """Whether to use `mixed_precision`. A checkpoint stores the repr, and resumes either way."""

    def __call__(
        self, model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        # The heat penalty rests on small margins, and rounding them distorts its gradient.
        is_mixed = self.mixed and self.regime != "heat"
        with mixed_precision(inputs.device) if is_mixed else nullcontext():
            return self._loss(model, inputs, labels)

    def _loss(self, model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.augment:
            inputs = flipped_and_cropped(inputs)
        match self.regime:
            case "ordinary":
                return cross_entropy(model, inputs, labels)
            case "noise":
                noisy = inputs + self.strength * torch.randn_like(inputs)
                return cross_entropy(model, noisy, labels)
            case "heat":
                loss = cross_entropy(model, inputs, labels)
                heat = differentiable_psi(model, inputs, labels, self.strength**2)
                return loss + self.penalty * heat.mean()
            case "brownian":
                added = first_wrong_step(model, inputs, labels, self.strength)
            case "fgsm" | "pgd":
                steps = 1 if self.regime == "fgsm" else self.attack_steps
                added = pgd(model, inputs, labels, self.strength, steps)
        return cross_entropy(model, torch.cat([inputs, added]), labels.repeat(2))


def differentiable_psi(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, time: float
) -> torch.Tensor:
    """One sample of ψ at each input, with a gradient in the weights.

    A bridge between margins a and b crosses a plane with chance exp(−2ab/(|∇|²t)), so the sample
    is unbiased for a half-space. The gradient's length is differentiated too: otherwise scaling
    the scores up would seem to lower ψ.
    """
    ends = (inputs + time**0.5 * torch.randn_like(inputs)).requires_grad_()
    # The fused kernels of attention have no second derivative.
    with evaluating(model), sdpa_kernel(SDPBackend.MATH):
        start, end = (_margin(model(points), labels) for points in (inputs, ends))
    (slope,) = torch.autograd.grad(end.sum(), ends, create_graph=True)
    variance = time * slope.flatten(1).square().sum(dim=1)
    return torch.exp(-2 * start.relu() * end.relu() / (variance + 1e-12))


def _margin(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    own = labels[:, None]
    return scores.gather(1, own)[:, 0] - scores.scatter(1, own, -torch.inf).amax(dim=1)
