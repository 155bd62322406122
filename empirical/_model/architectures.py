"""The networks of "Heating up decision boundaries". All take images in [0, 1]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn import functional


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

    @torch.no_grad()
    def streamlined(self) -> "LeNet":
        """Drop the channels that weight decay has switched off. The caller checks the result."""
        first = _live_channels(self.conv1, self.conv2.weight.transpose(0, 1))
        second = _live_channels(self.conv2, self.linear1.weight.T.reshape(-1, 49 * 200))
        state = self.state_dict()
        state["conv1.weight"] = state["conv1.weight"][first]
        state["conv1.bias"] = state["conv1.bias"][first]
        state["conv2.weight"] = state["conv2.weight"][second][:, first]
        state["conv2.bias"] = state["conv2.bias"][second]
        state["linear1.weight"] = state["linear1.weight"][:, second.repeat_interleave(49)]
        with torch.device("meta"):
            smaller = LeNet(int(first.sum()), int(second.sum()))
        smaller.load_state_dict(state, assign=True)
        return smaller.eval()


def _live_channels(convolution: nn.Conv2d, outgoing: torch.Tensor) -> torch.Tensor:
    assert convolution.bias is not None
    size = convolution.weight.flatten(1).abs().amax(dim=1) + convolution.bias.relu()
    effect = size * outgoing.flatten(1).abs().amax(dim=1)
    return effect >= 1e-5 * effect.max()


class _ResidualBlock(nn.Module):
    def __init__(self, incoming: int, outgoing: int) -> None:
        super().__init__()
        self.added = outgoing - incoming
        stride = 2 if self.added else 1
        self.conv1 = nn.Conv2d(incoming, outgoing, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outgoing)
        self.conv2 = nn.Conv2d(outgoing, outgoing, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outgoing)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        if self.added:
            half = self.added // 2
            change[:, half:-half] += features[:, :, ::2, ::2]
        else:
            change += features
        return change.relu_()


class ResNet(nn.Module):
    """He et al.'s network for 3×32×32 images, with shortcuts that have no weights."""

    input_shape = (3, 32, 32)
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, depth: int) -> None:
        super().__init__()
        blocks = (depth - 2) // 6
        for name, values in (("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = _stage(16, 16, blocks)
        self.layer2 = _stage(16, 32, blocks)
        self.layer3 = _stage(32, 64, blocks)
        self.linear = nn.Linear(64, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.bn1(self.conv1((images - self.mean) / self.std)).relu_()
        features = self.layer3(self.layer2(self.layer1(features)))
        return self.linear(features.mean(dim=(2, 3)))

    def streamlined(self) -> "ResNet":
        """Fold each batch norm into its convolution, in place."""
        for module in list(self.eval().modules()):
            for convolution, norm in (("conv1", "bn1"), ("conv2", "bn2")):
                if isinstance(getattr(module, norm, None), nn.BatchNorm2d):
                    pair = getattr(module, convolution), getattr(module, norm)
                    setattr(module, convolution, nn.utils.fuse_conv_bn_eval(*pair))
                    setattr(module, norm, nn.Identity())
        return self


def _stage(incoming: int, outgoing: int, blocks: int) -> nn.Sequential:
    rest = (_ResidualBlock(outgoing, outgoing) for _ in range(blocks - 1))
    return nn.Sequential(_ResidualBlock(incoming, outgoing), *rest)


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "lenet": LeNet,
    **{f"resnet{depth}": partial(ResNet, depth) for depth in (20, 32, 44, 56)},
}
