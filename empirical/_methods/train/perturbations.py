"""Ways to change a batch, for training on it or testing against it. None clips to a pixel range."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from empirical._engine.arrays import Flags, Integers, take
from empirical._engine.descent import Ball, Norm, descend
from empirical._engine.walks import walk
from empirical._work.fitting import evaluating

_WALK_STEPS, _WALK_GROWTH = 11, 1.6
# Fog of severity 4 in MNIST-C (Mu and Gilmer, 2019).
_FOG_THICKNESS, _FOG_DECAY, _FOG_MAP = 2.5, 1.5, 256


def pgd(
    model: nn.Module,
    inputs: torch.Tensor,
    labels: torch.Tensor,
    epsilon: float,
    steps: int,
    norm: Norm = "linf",
) -> torch.Tensor:
    """Projected gradient ascent of the loss (Madry et al., 2018). One step is FGSM."""

    def look(_rows: Integers, offsets: torch.Tensor, _step: int) -> tuple[torch.Tensor, None]:
        points = (inputs + offsets.view(inputs.shape)).requires_grad_()
        # The loss's own gradient underflows at confident points; these log-odds rise with it.
        scores = model(points)
        rivals = scores.scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
        odds = rivals - scores.gather(1, labels[:, None])[:, 0]
        return torch.autograd.grad(odds.sum(), points)[0].flatten(1), None

    start, sizes = torch.zeros_like(inputs.flatten(1)), [min(2.5 / steps, 1)] * steps
    with evaluating(model), torch.enable_grad():
        _, offsets = descend(look, Ball(norm, epsilon), start, sizes)
    return inputs + offsets.view(inputs.shape)


@torch.no_grad()
def first_wrong_step(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, spread: float
) -> torch.Tensor:
    """Where a Brownian path is first seen to be wrong, or its end if it never is.

    It is looked at when its deviation is ``spread`` a coordinate, and then at times in geometric
    progression up to 110 times as long, so a robust model costs only a few more evaluations.
    """

    def is_wrong(rows: Integers, offsets: torch.Tensor) -> Flags:
        scores = model(take(inputs, rows) + offsets.view(-1, *inputs.shape[1:]))
        return (scores.argmax(dim=1) != take(labels, rows)).cpu().numpy()

    keys = torch.randint(2**62, (len(inputs),), device="cpu").numpy().astype(np.uint64)
    durations = np.diff(spread**2 * _WALK_GROWTH ** np.arange(_WALK_STEPS), prepend=0)
    with evaluating(model):
        return inputs + walk(is_wrong, keys, inputs.flatten(1), durations).ends.view(inputs.shape)


def flipped_and_cropped(images: torch.Tensor, margin: int = 4) -> torch.Tensor:
    count, _, height, width = images.shape
    padded = functional.pad(images, [margin] * 4)
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * margin + 1, (2, count), device=images.device)
    crops = windows[torch.arange(count, device=images.device), :, down, across]
    flips = torch.rand(count, 1, 1, 1, device=images.device) < 0.5
    return torch.where(flips, crops.flip(-1), crops)


def fogged(images: torch.Tensor) -> torch.Tensor:
    """Blend each image in [0, 1] with a corner of its own fractal cloud."""
    if images.shape[3] in (1, 3) and images.shape[1] not in (1, 3):
        return fogged(images.movedim(3, 1)).movedim(1, 3).contiguous()
    height, width = images.shape[-2:]
    size = max(_FOG_MAP, 1 << (max(height, width) - 1).bit_length())
    clouds = _diamond_square(len(images), size)[:, None, :height, :width].to(images)
    brightest = images.amax(dim=(1, 2, 3), keepdim=True)
    blend = (images + _FOG_THICKNESS * clouds) * brightest / (brightest + _FOG_THICKNESS)
    return blend.clamp(0, 1)


def _diamond_square(count: int, size: int) -> torch.Tensor:
    """Periodic height maps that span [0, 1]."""
    heights, roughness = torch.zeros(count, 1, 1), 1.0

    def between(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return (first + second) / 4 + roughness * (2 * torch.rand_like(first) - 1)

    while heights.shape[1] < size:
        across, down = heights + heights.roll(-1, 2), heights + heights.roll(-1, 1)
        centres = between(across, across.roll(-1, 1))
        finer = heights.new_empty(count, 2 * heights.shape[1], 2 * heights.shape[2])
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = heights, centres
        finer[:, ::2, 1::2] = between(across, centres + centres.roll(1, 1))
        finer[:, 1::2, ::2] = between(down, centres + centres.roll(1, 2))
        heights, roughness = finer, roughness / _FOG_DECAY**2
    heights -= heights.amin(dim=(1, 2), keepdim=True)
    return heights / heights.amax(dim=(1, 2), keepdim=True)
