"""Residual networks for CIFAR-10."""

from itertools import pairwise

import torch
from torch import nn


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


class ColourNetwork(nn.Module):
    """Takes 3×32×32 images in [0, 1], and holds the constants that normalise them."""

    input_shape = (3, 32, 32)
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)


class ResNet(ColourNetwork):
    """He et al.'s network, with shortcuts that have no weights."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        blocks = (depth - 2) // 6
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


class _WideBlock(nn.Module):
    def __init__(self, incoming: int, outgoing: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(incoming)
        self.conv1 = nn.Conv2d(incoming, outgoing, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outgoing)
        self.dropout = nn.Dropout(0.3)
        self.conv2 = nn.Conv2d(outgoing, outgoing, 3, padding=1, bias=False)
        widens = incoming != outgoing
        self.shortcut = nn.Conv2d(incoming, outgoing, 1, stride, bias=False) if widens else None

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        active = self.bn1(features).relu_()
        change = self.conv2(self.dropout(self.bn2(self.conv1(active)).relu_()))
        return change + (features if self.shortcut is None else self.shortcut(active))


class WideResNet(ColourNetwork):
    """Zagoruyko and Komodakis's network, by default of depth 28 and width 10."""

    def __init__(self, depth: int = 28, width: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        blocks, channels = [], (16, 16 * width, 32 * width, 64 * width)
        for (incoming, outgoing), stride in zip(pairwise(channels), (1, 2, 2), strict=True):
            blocks.append(_WideBlock(incoming, outgoing, stride))
            blocks += [_WideBlock(outgoing, outgoing, 1) for _ in range((depth - 4) // 6 - 1)]
        self.blocks = nn.Sequential(*blocks)
        self.bn = nn.BatchNorm2d(channels[-1])
        self.linear = nn.Linear(channels[-1], 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.blocks(self.conv1((images - self.mean) / self.std))
        return self.linear(self.bn(features).relu_().mean(dim=(2, 3)))
