"""The coverage and the cost of `survey`, and the speed of `certify`.

HEATTHEORY_DATA=... python -m benchmarks.survey [coverage] [cost] [memory] [certify] [photos]
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import empirical
import heattheory as ht
from benchmarks.nets import load_case, load_photographs, peak_memory
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._runs.survey import survey_curve

SIGMAS = [0.5, 0.7, 1.0]
SPHERES = {
    "ball": ht.Ball(dim=3, radius=1, distance=0.4),
    "hollow": ht.BallExterior(dim=16, radius=3, distance=2),
}
DISTORTIONS = {"jump": lambda d: d + 3 * d.sign(), "steep": lambda d: torch.tanh(3 * d)}
"""Scores as functions of the signed distance from a plane, which lies 1.5 from the points."""
NETWORKS = {"lenet": (2000, 0.4), "resnet20": (300, 0.05)}
"""The images, and the largest σ."""


def planes(count: int) -> tuple[Callable[[Any], Any], np.ndarray, list[ht.HalfSpace]]:
    distances = np.linspace(0.2, 2, count)
    points = np.outer(distances, -np.eye(4)[0]).astype(np.float32)
    return lambda x: -x[:, 0], points, [ht.HalfSpace(dim=4, distance=d) for d in distances]


def exact_curve(shapes: Sequence[Any]) -> dict[str, np.ndarray]:
    times = np.square(SIGMAS)
    psi = np.mean([shape.hitting_probability(times) for shape in shapes], axis=0)
    gamma = np.mean([shape.gaussian_measure(times) for shape in shapes], axis=0)
    return {"psi": psi, "gamma": gamma, "psi_over_2gamma": psi / (2 * gamma)}


def coverage(name: str, repeats: int = 1000, count: int = 200) -> pd.DataFrame:
    """The share of the intervals given that cover. The repeats are the parts of one long survey."""
    shapes: Sequence[Any]
    if name == "planes":
        model, points, shapes = planes(count)
    elif name in DISTORTIONS:
        shapes, points = [ht.HalfSpace(dim=2, distance=1.5)], np.zeros((count, 2))
        model = lambda x: DISTORTIONS[name](x[:, 0] - 1.5)  # noqa: E731
    else:
        shapes = [SPHERES[name]]
        model, points = empirical.as_classifier(shapes[0]), np.zeros((count, shapes[0].dim))
    found = empirical.survey(
        model, np.tile(points, (repeats, 1)), sigma=SIGMAS, seed=1, output="logits"
    )
    exact, covered = exact_curve(shapes), []
    for rows in np.split(np.arange(repeats * count), repeats):
        samples = {name: each[rows] for name, each in found._samples.items()}
        curve = survey_curve(SIGMAS, found.table["steps"].iloc[rows], **samples)
        inside = [(curve[f"{k}_low"] <= v) & (v <= curve[f"{k}_high"]) for k, v in exact.items()]
        covered.append(np.where(curve[list(exact)].T.isna(), np.nan, inside))
    return pd.DataFrame(np.ma.masked_invalid(covered).mean(axis=0), list(exact), SIGMAS)


def all_coverage() -> None:
    for name in ("planes", *SPHERES, *DISTORTIONS):
        print(name, coverage(name), sep="\n", flush=True)


def cost() -> None:
    for name, (count, largest) in NETWORKS.items():
        model, images, labels = load_case(name, count)
        for sigma in (largest, np.geomspace(largest / 10, largest, 11)):
            found = empirical.survey(model, images, labels, sigma=sigma)
            spent = found.table["evaluations"][found.table["status"] == "ok"].mean()
            print(f"{name}, {np.size(sigma)} σ: {spent:.1f} evaluations an image")
            print(found.curve.tail(1).round(3).to_string(index=False), flush=True)


def memory() -> None:
    """The images are read from their file as they are needed."""
    model = load_case("lenet", 1)[0]
    source = read_data(Path(os.environ["HEATTHEORY_DATA"]) / "mnist", ReadOptions())
    for count in (2000, 10_000):
        empirical.survey(model, source.only(np.arange(count)), sigma=0.4)
        print(f"{count:,} images: the peak so far is {peak_memory()}", flush=True)


def photos() -> None:
    found = empirical.survey(*load_photographs(), sigma=[0.1, 0.3, 1])
    print(found.table.to_string(), peak_memory(), sep="\n")


def certify(samples: int = 20_000, sigma: float = 0.25) -> None:
    """In processor time, against the best of three plain loops."""
    model, images, labels = load_case("lenet", 3)
    started = time.process_time()
    empirical.certify(model, images, labels, sigma=sigma, samples=samples)
    ours, rates = len(images) * samples / (time.process_time() - started), []
    for parameter in model.parameters():
        parameter.data[parameter.abs() < 1e-30] = 0
    for size in (64, 256, 1000):
        started, image = time.process_time(), torch.as_tensor(images[:1])
        with torch.no_grad():
            for _ in range(batches := samples // (2 * size)):
                model(image + sigma * torch.randn(size, *image.shape[1:])).argmax(dim=1).bincount()
        rates.append(batches * size / (time.process_time() - started))
    print(f"certify: {ours:,.0f} samples a second; a plain loop: {max(rates):,.0f}")


def main() -> None:
    parts = {
        "coverage": all_coverage,
        "cost": cost,
        "memory": memory,
        "certify": certify,
        "photos": photos,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()  # type: ignore[operator]


if __name__ == "__main__":
    main()
