"""What large inputs cost, and how large the calls are that they would give a GPU.

    python -m benchmarks.large_inputs photographs runs/photographs
    python -m benchmarks.large_inputs calls --dim 3072 --gigabytes 80 --points 400

``photographs`` measures ResNet-50, which takes about 15 minutes a photograph, and resumes.
``calls`` runs a small network on the stand-in device, whose memory is really the host's.
"""

import argparse
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

import empirical
from benchmarks import standin
from benchmarks.nets import load_photographs, peak_memory
from empirical._inputs.model.classifier import Classifier
from empirical._work.fitting import seeded


def photographs(folder: Path) -> None:
    table = empirical.measure(*load_photographs(), rtol=0.15, out=folder).table
    print(
        table[["status", "radius", "mu", "tau", "tau_se", "evaluations"]], peak_memory(), sep="\n"
    )


def calls(dim: int, gigabytes: float, points: int) -> None:
    device, standin.CARD.memory = standin.install(), int(gigabytes * 1e9)
    with seeded(0):
        model = nn.Sequential(nn.Linear(dim, 16), nn.Tanh(), nn.Linear(16, 10))
        inputs = torch.randn(points, dim).numpy()
    sizes, call = [], Classifier._call

    def noted(self: Classifier, batch: torch.Tensor, cost: int = 1) -> torch.Tensor:
        sizes.append(len(batch))
        return call(self, batch, cost)

    with mock.patch.object(Classifier, "_call", noted):
        table = empirical.measure(model, inputs, device=device).table
    print(
        f"{table['status'].value_counts().to_dict()}; the median of {len(sizes):,} calls has "
        f"{np.median(sizes):,.0f} inputs; the device held at most {standin.CARD.peak / 1e9:.3g} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("photographs").add_argument("folder", type=Path)
    sizes = parts.add_parser("calls")
    sizes.add_argument("--dim", type=int, required=True)
    sizes.add_argument("--gigabytes", type=float, required=True, help="The device's memory.")
    sizes.add_argument("--points", type=int, required=True)
    given = vars(parser.parse_args())
    (photographs if given.pop("part") == "photographs" else calls)(**given)  # type: ignore[operator]


if __name__ == "__main__":
    main()
