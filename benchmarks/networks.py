"""Do the intervals hold on trained networks of many kinds, for which no exact value is known?

    python -m benchmarks.networks runs/networks

The reference is a large plain simulation that shares no code with the estimator. It cannot follow
continuous time, so both use a walk. The references and the runs are saved, so the study resumes.
"""

import argparse
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import empirical
from empirical._demo import digits
from empirical._runs.flat import saturation_exponent
from empirical._work.fitting import Recipe, fit, seeded

DIM, STEPS, TRAINING_IMAGES = 64, 32, 1400
WALKS, BALL_SAMPLES, BLOCK = 400_000, 3_000_000, 2000


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(4 * x)


class Rounded(nn.Module):
    """Quantised to steps of a quarter. It trains, and gives gradients, as if it were not."""

    def forward(self, x: Tensor) -> Tensor:
        return x + ((4 * x).round() / 4 - x).detach()


class Routed(nn.Module):
    """One of four experts answers, so the scores jump where the choice changes."""

    def __init__(self) -> None:
        super().__init__()
        self.router, self.experts = nn.Linear(DIM, 4), nn.Linear(DIM, 4 * DIM)

    def forward(self, x: Tensor) -> Tensor:
        chosen = self.router(x - x.mean(dim=1, keepdim=True)).argmax(dim=1)
        return self.experts(x).view(-1, 4, DIM)[torch.arange(len(x)), chosen].relu()


class Radial(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(digits()[0][:count])

    def forward(self, x: Tensor) -> Tensor:
        return torch.exp(-torch.cdist(x, self.centres).square() / 4)


class Attention(nn.Module):
    """Each quarter of the image is a token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Linear(16, 16), nn.Parameter(torch.randn(4, 16))
        self.mix, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.embed(x.view(-1, 4, 16)) + self.places
        query, key, value = self.mix(tokens).chunk(3, dim=2)
        return self.norm(tokens + (query @ key.mT).softmax(dim=2) @ value).flatten(1)


def _dense(between: Callable[[], nn.Module], depth: int = 2) -> list[nn.Module]:
    return [part for _ in range(depth) for part in (nn.Linear(DIM, DIM), between())]


KINDS: dict[str, Callable[[], list[nn.Module]]] = {
    "relu": lambda: _dense(nn.ReLU),
    "deep-tanh": lambda: _dense(nn.Tanh, 5),
    "layer-norm": lambda: [nn.LayerNorm(DIM), *_dense(nn.GELU)],
    "batch-norm": lambda: _dense(lambda: nn.Sequential(nn.BatchNorm1d(DIM), nn.ReLU()), 4),
    "sine": lambda: _dense(Sine),
    "radial": lambda: [Radial(DIM)],
    "attention": lambda: [Attention()],
    "clipped": lambda: [nn.Hardtanh(0, 1), *_dense(nn.ReLU)],
    "quantised": lambda: _dense(lambda: nn.Sequential(nn.ReLU(), Rounded())),
    "routed": lambda: [Routed()],
    "max-pool": lambda: [
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 4, 3, padding=1),
        nn.MaxPool2d(2),
        nn.Flatten(),
    ],
}
"""The layers before the last linear one. Each kind takes and gives 64 numbers."""


def trained(kind: str) -> nn.Module:
    images, labels = (each[:TRAINING_IMAGES] for each in digits())
    with seeded(0):
        model = nn.Sequential(*KINDS[kind](), nn.Linear(DIM, 10))
    fit(model, images, labels, Recipe("adam", 3e-3, 100, 128))
    return model.eval()


@torch.no_grad()
def reference(model: nn.Module, point: Tensor, label: int, radius: float) -> tuple[float, float]:
    """ψ and μ, by counting."""

    def is_wrong(offsets: Tensor) -> Tensor:
        return model(point + offsets).argmax(dim=1) != label

    hits = wrong = 0
    for _ in range(WALKS // BLOCK):
        position, has_hit = torch.zeros(BLOCK, DIM), torch.zeros(BLOCK, dtype=torch.bool)
        for _ in range(STEPS):
            position += torch.randn(BLOCK, DIM) * radius / (DIM * STEPS) ** 0.5
            has_hit |= is_wrong(position)
        hits += int(has_hit.sum())
    for _ in range(BALL_SAMPLES // BLOCK):
        directions = nn.functional.normalize(torch.randn(BLOCK, DIM))
        wrong += int(is_wrong(directions * radius * torch.rand(BLOCK, 1) ** (1 / DIM)).sum())
    return hits / WALKS, wrong / BALL_SAMPLES


def references(model: nn.Module, points: int, seed: int, path: Path) -> pd.DataFrame:
    """For the first test images that the network gets right, at the radius that we find."""
    if not path.exists():
        images, labels = (each[TRAINING_IMAGES:] for each in digits())
        right = (model(images).argmax(dim=1) == labels).nonzero()[:points, 0]
        found = empirical.measure(model, images[right], labels[right], rtol=0.2, steps=STEPS).table
        with seeded(seed):
            rows = [
                (TRAINING_IMAGES + k, r, *reference(model, images[k], int(labels[k]), r))
                for k, r in zip(right.tolist(), found["radius"], strict=True)
            ]
        pd.DataFrame(rows, columns=["image", "radius", "psi", "mu"]).to_csv(path, index=False)
    known, power = pd.read_csv(path), saturation_exponent(DIM)
    psi, mu = known["psi"], known["mu"]
    psi_variance, mu_variance = (1 / psi - 1) / WALKS, (1 / mu - 1) / BALL_SAMPLES
    return known.assign(
        tau=psi**power / mu,
        psi_variance=psi_variance,
        tau_variance=power**2 * psi_variance + mu_variance,
    )


def repeats(kind: str, folder: Path, points: int, seeds: int) -> pd.DataFrame:
    """A row a repeat, with the error of each logarithm and whether each interval covers.

    The reference has an error of its own, which is added to the interval in quadrature.
    """
    model, seed = trained(kind), zlib.crc32(kind.encode())
    known = references(model, points, seed, folder / f"{kind}-{points}.csv")
    known = pd.concat([known] * seeds, ignore_index=True)
    images, labels = (each[known["image"].tolist()] for each in digits())
    out, radius = folder / f"{kind}-{points}-{seeds}", known["radius"]
    table = empirical.measure(
        model, images, labels, radius=radius, steps=STEPS, seed=seed, out=out
    ).table
    for name in ("tau", "psi"):
        error = table[f"{name}_error"] = np.log(table[name] / known[name])
        half_width = np.log(table[f"{name}_high"] / table[name])
        allowed = np.hypot(half_width, 1.96 * known[f"{name}_variance"] ** 0.5)
        table[f"{name}_covered"] = error.abs() <= allowed
    return table.assign(kind=kind, image=known["image"])


def report(rows: pd.DataFrame) -> None:
    """Repeats at an image share its reference, so the standard errors are taken across images."""
    shown = ["tau_covered", "psi_covered", "tau_error", "psi_error"]
    kinds = rows.groupby("kind", sort=False)
    table = (100 * kinds[shown].mean()).join(kinds[["tau", "evaluations"]].median())
    pooled = 100 * rows.groupby(["kind", "image"])[shown].mean().agg(["mean", "sem"])
    print("In per cent, with the medians of τ and of the evaluations")
    print(table.round(1).to_string(), pooled.round(2).to_string(), sep="\n")
    print(f"{len(rows):,} repeats: {rows['status'].value_counts().to_dict()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--points", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=30)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    report(pd.concat(repeats(k, given.folder, given.points, given.seeds) for k in given.kinds))


if __name__ == "__main__":
    main()
