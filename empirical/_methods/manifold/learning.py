"""Small autoencoders, for data that come without a manifold."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from empirical._engine.ambient import own_torch_state
from empirical._engine.devices import choose_device
from empirical._errors import InputError
from empirical._inputs.data.objects import as_source
from empirical._inputs.scaling import ALWAYS_SCALED
from empirical._methods.manifold.autoencoder import Autoencoder
from empirical._store.files import user_path
from empirical._work import options as check
from empirical._work.checkpoint import lacks_tensor
from empirical._work.fitting import Recipe, fit, seeded

_PATCH = 4
"""The side of the square of pixels that each place in a convolutional code stands for."""
_DIM = 0.1


class _Network(nn.Module):
    """Smooth throughout: a ReLU decoder's range has corners, and so no reach."""

    rate: float
    batch_size: int
    brightest: Tensor | None
    centre: Tensor
    spread: Tensor
    down: nn.Module
    up: nn.Module

    def __init__(self, points: Tensor) -> None:
        super().__init__()
        self.shape, flat = tuple(points.shape[1:]), points.flatten(1)
        self.is_image = len(self.shape) > 1 and bool(flat.min() >= 0 and flat.max() <= 1)
        # A sigmoid that spans [0, 1] cannot learn dim images, such as 12 bits stored in 16.
        is_dim = self.is_image and 0 < flat.max() < _DIM
        self.register_buffer("brightest", flat.max() if is_dim else None)
        self.register_buffer("centre", flat.mean(dim=0))
        self.register_buffer("spread", flat.var(dim=0).mean().sqrt().clamp(min=1e-30))

    def encode(self, points: Tensor) -> Tensor:
        return self.down((points.flatten(1) - self.centre) / self.spread)

    def decode(self, codes: Tensor) -> Tensor:
        if self.is_image:
            top = 1 if self.brightest is None else self.brightest
            points = top * (self.up(codes) + (self.centre / top).logit(0.01)).sigmoid()
        else:
            points = self.centre + self.spread * self.up(codes)
        return points.view(-1, *self.shape)


class _Dense(_Network):
    rate, batch_size = 3e-3, 128

    def __init__(self, points: Tensor, latent: int | None, width: int) -> None:
        super().__init__(points)
        dim = math.prod(self.shape)
        latent = check.whole("latent", min(dim // 2, 64) if latent is None else latent, 1, dim - 1)
        width = check.whole("width", width, latent, 2**16)
        self.down = nn.Sequential(nn.Linear(dim, width), nn.SiLU(), nn.Linear(width, latent))
        self.up = nn.Sequential(nn.Linear(latent, width), nn.SiLU(), nn.Linear(width, dim))


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1), nn.SiLU(), nn.Conv2d(width, width, 1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class _Pixels(nn.Module):
    """Flat points as images with their channels first, padded to whole patches, or the reverse."""

    def __init__(self, shape: tuple[int, ...], *, flattens: bool) -> None:
        super().__init__()
        self.shape, self.flattens = (1, *shape)[-3:], flattens
        self.channels_last = self.shape[2] < self.shape[0]
        self.channels, self.rows, self.columns = np.roll(self.shape, self.channels_last).tolist()

    def forward(self, batch: Tensor) -> Tensor:
        if self.flattens:
            images = batch[..., : self.rows, : self.columns]
            return (images.movedim(1, -1) if self.channels_last else images).flatten(1)
        images = batch.view(-1, *self.shape)
        images = images.movedim(-1, 1) if self.channels_last else images
        return nn.functional.pad(images, (0, -self.columns % _PATCH, 0, -self.rows % _PATCH))


class _Convolutional(_Network):
    """The code is a small image. A dense bottleneck of the same size learns far more slowly."""

    rate, batch_size = 4e-3, 32

    def __init__(self, points: Tensor, latent: int | None, width: int) -> None:
        super().__init__(points)
        if len(self.shape) not in (2, 3):
            raise InputError(
                f"A convolutional autoencoder needs images, and these points have shape "
                f"{self.shape}. Reshape them, or use the dense architecture."
            )
        pixels = _Pixels(self.shape, flattens=False)
        channels, grid = pixels.channels, (-(-pixels.rows // _PATCH), -(-pixels.columns // _PATCH))
        patches, dim = math.prod(grid), math.prod(self.shape)
        latent = check.whole("latent", 3 * patches if latent is None else latent, 1, dim - 1)
        depth, rest = divmod(latent, patches)
        if rest:
            raise InputError(
                f"latent is {latent}, but a convolutional code has the same number of values for "
                f"each of these images' {patches} patches. Use a multiple of {patches}."
            )
        width = check.whole("channels", width, depth, 2**12)
        self.down = nn.Sequential(
            pixels,
            nn.Conv2d(channels, width, 2 * _PATCH, stride=_PATCH, padding=_PATCH // 2),
            _Residual(width),
            nn.Conv2d(width, depth, 3, padding=1),
            nn.Flatten(),
        )
        self.up = nn.Sequential(
            nn.Unflatten(1, (depth, *grid)),
            nn.Conv2d(depth, width, 3, padding=1),
            _Residual(width),
            nn.Conv2d(width, channels * _PATCH**2, 3, padding=1),
            nn.PixelShuffle(_PATCH),
            _Pixels(self.shape, flattens=True),
        )
        # A convolution cannot undo a mean that differs from pixel to pixel.
        self.centre.fill_(self.centre.mean())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # It is faster.


def _squared_error(network: Any, points: Tensor, _targets: Tensor) -> Tensor:
    return (
        nn.functional.mse_loss(network.decode(network.encode(points)), points) / network.spread**2
    )


def checkpoint_file(out: Any, checkpoint: Any) -> Path | None:
    if out is not None and checkpoint is not None:
        raise InputError("out and checkpoint are two names for the same file. Pass one.")
    return user_path(out or checkpoint).absolute() if out or checkpoint else None


def train_autoencoder(
    inputs: Any,
    *,
    architecture: str = "dense",
    latent: int | None = None,
    width: int = 256,
    channels: int = 32,
    steps: int = 4000,
    seed: int = 0,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
) -> Autoencoder:
    """Fit an autoencoder to the inputs. Images in [0, 1] are decoded into that range.

    Args:
        architecture: ``"dense"`` has one hidden layer in each half, and takes points of any shape.
            ``"convolutional"`` takes images, and its code has a few values for each 4×4 patch.
        latent: The length of the code, which is the manifold's dimension. A dense code has by
            default half the length of a point, and at most 64 values. A convolutional code needs
            a multiple of the number of patches, and has by default three values for each.
        width: The number of units in each hidden layer of a dense network.
        channels: The number of channels in each hidden layer of a convolutional network.
        steps: The number of Adam steps. A batch has 128 points, or 32 for a convolutional network.
        out: A file from which the same call resumes, or returns at once if it has finished.
            ``checkpoint`` is another name for it.
        executor: One of its workers at a time takes the steps.
    """
    is_dense = check.one_of("architecture", architecture, ("dense", "convolutional")) == "dense"
    source = as_source(inputs)
    if source.count < 2:
        raise InputError("An autoencoder needs many points to learn from. Give the training set.")
    seed, steps = check.whole("seed", seed, 0, 2**63 - 1), check.whole("steps", steps, 1, 10**9)
    is_scaled = source.divisor is None and source.full_scale > 1
    with own_torch_state():
        points = torch.from_numpy(source.points(np.arange(source.count))).float()
        if points[0].numel() < 2 or not points.isfinite().all():
            raise InputError("An autoencoder needs finite points with at least two coordinates.")
        with seeded(seed):
            network = (
                _Dense(points, latent, width)
                if is_dense
                else _Convolutional(points, latent, channels)
            )
        file = checkpoint_file(out, checkpoint)
        if file and lacks_tensor(file, "model/brightest"):  # An earlier release began it.
            network.brightest = None
        epochs = steps / max(source.count // network.batch_size, 1)
        fit(
            network.to(choose_device(device), points.dtype),
            points,
            torch.zeros(source.count),
            Recipe("adam", network.rate, epochs, network.batch_size, anneal=True),
            loss=_squared_error,
            seed=seed,
            checkpoint=file,
            executor=executor,
            progress=progress,
        )
    notes = (ALWAYS_SCALED,) * is_scaled
    return Autoencoder(network.encode, network.decode, notes, tuple(source.columns or ()))
