"""The networks of "Heating up decision boundaries". Images are taken in [0, 1]."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from empirical._inputs.model.residual import ResNet, WideResNet

__all__ = ["ARCHITECTURES", "CNN", "STREAMLINED", "LeNet", "PlanarMLP", "ResNet", "WideResNet"]


def _halve(images: torch.Tensor) -> torch.Tensor:
    """2×2 max pooling; without gradients, strided maxima are twice as fast on a CPU."""
    if images.requires_grad:
        return functional.max_pool2d(images, 2)
    rows = torch.maximum(images[:, :, ::2], images[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])


class LeNet(nn.Module):
    """Two convolutions and two linear layers, for 1×28×28 images."""

    input_shape = (1, 28, 28)

    def __init__(self, first: int = 32, second: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, first, 3, padding=1)
        self.conv2 = nn.Conv2d(first, second, 3, padding=1)
        self.linear1 = nn.Linear(second * 49, 200)
        self.linear2 = nn.Linear(200, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # ReLU commutes with max pooling, and after it has a quarter of the work.
        features = _halve(self.conv1(images)).relu_()
        features = _halve(self.conv2(features)).relu_()
        return self.linear2(self.linear1(features.flatten(1)).relu_())

    def streamlined(self) -> "LeNet":
        _drop_dead_channels([self.conv1, self.conv2, self.linear1])
        return self


class CNN(nn.Module):
    """Four convolutions and two linear layers, for 1×28×28 images."""

    input_shape = (1, 28, 28)

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.conv3 = nn.Conv2d(width, 2 * width, 3, padding=1)
        self.conv4 = nn.Conv2d(2 * width, 2 * width, 3, stride=2, padding=1)
        self.linear1 = nn.Linear(2 * width * 49, 100)
        self.linear2 = nn.Linear(100, 10)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            features = convolution(features).relu_()
        return self.linear2(self.linear1(features.flatten(1)).relu_())

    def streamlined(self) -> "CNN":
        _drop_dead_channels([self.conv1, self.conv2, self.conv3, self.conv4, self.linear1])
        return self


@torch.no_grad()
def _drop_dead_channels(layers: list[nn.Conv2d | nn.Linear]) -> None:
    """Drop, in place, the channels that weight decay has switched off along a chain of ReLUs."""
    for layer, following in pairwise(layers):
        assert layer.bias is not None
        outgoing = following.weight.unflatten(1, (len(layer.weight), -1))
        size = layer.weight.flatten(1).abs().amax(dim=1) + layer.bias.relu()
        effect = size * outgoing.transpose(0, 1).flatten(1).abs().amax(dim=1)
        live = effect >= 1e-5 * effect.max()
        layer.weight, layer.bias = nn.Parameter(layer.weight[live]), nn.Parameter(layer.bias[live])
        following.weight = nn.Parameter(outgoing[:, live].flatten(1, 2))


class PlanarMLP(nn.Module):
    """Five linear layers on the plane, with batch norms and ReLUs between them."""

    input_shape = (2,)
    # The authors' files also hold each layer under a second name, and an unused batch norm.
    unused_weights = ("mlp.", "batch_norm_5.")

    def __init__(self, width: int) -> None:
        super().__init__()
        for number, incoming in enumerate((2, width, width, width), start=1):
            self.add_module(f"l{number}", nn.Linear(incoming, width))
            self.add_module(f"batch_norm_{number}", nn.BatchNorm1d(width))
        self.l5 = nn.Linear(width, 2, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for number in range(1, 5):
            linear, norm = getattr(self, f"l{number}"), getattr(self, f"batch_norm_{number}")
            features = norm(linear(features)).relu_()
        return self.l5(features)

    def streamlined(self) -> "PlanarMLP":
        """Fold each batch norm into its layer, in place."""
        self.eval()
        for number in range(1, 5):
            names = f"l{number}", f"batch_norm_{number}"
            fused = nn.utils.fuse_linear_bn_eval(*(getattr(self, name) for name in names))
            setattr(self, names[0], fused)
            setattr(self, names[1], nn.Identity())
        return self


STREAMLINED = (LeNet, CNN, PlanarMLP, ResNet)
"""The classes with a ``streamlined`` form. Its scores must be checked against the original's."""

ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    **{f"mlp{width}": partial(PlanarMLP, width) for width in (20, 40, 70, 100)},
    "lenet": LeNet,
    "cnn": CNN,
    **{f"resnet{depth}": partial(ResNet, depth) for depth in (20, 32, 44, 56)},
    "wrn10-2": partial(WideResNet, 10, 2),
    "wrn28-10": WideResNet,
}
