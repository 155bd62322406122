"""The published networks that the benchmarks measure, and the memory that a benchmark took."""

import os
import resource
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.model.hub import HubClassifier, load_from_hub
from empirical._inputs.model.loading import load_model

CASES = {"lenet": ("normal_LeNet.pth", "mnist"), "resnet20": ("resnet20-12fca82f.th", "cifar10")}


def load_case(name: str, count: int, weights: str | None = None) -> tuple[Any, Any, Any]:
    """A published network, and the first test images with their labels."""
    if "HEATTHEORY_DATA" not in os.environ:
        raise SystemExit("Set HEATTHEORY_DATA to the data folder; see docs/development.md.")
    folder, positions = Path(os.environ["HEATTHEORY_DATA"]), np.arange(count)
    source = read_data(folder / CASES[name][1], ReadOptions())
    assert source.read_labels
    model = load_model(name, folder / "models" / (weights or CASES[name][0])).eval()
    return model, source.points(positions), source.read_labels(positions)


def load_photographs() -> tuple[HubClassifier, np.ndarray]:
    """ResNet-50 from the model hub, and the two photographs that come with scikit-learn."""
    model = load_from_hub("microsoft/resnet-50")
    assert isinstance(model, HubClassifier)
    framed = [model.framed(Image.fromarray(each)) for each in load_sample_images().images]
    return model, np.stack(framed)


def peak_memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"
