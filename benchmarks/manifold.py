"""How many of the points that survive the manifold searches does foolbox's PGD break?

    HEATTHEORY_DATA=... python -m benchmarks.manifold runs/study [--points 1000] [--kinds KIND ...]

The networks are those of the manifold study's laptop preset in that folder, and are trained if it
lacks them. Each of our searches runs alone, without the attacks that the others would hand it.
foolbox knows only balls, so for the normal and in-manifold sets it attacks the model behind a map
from a ball into the set.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import foolbox
import numpy as np
import torch
from torch import Tensor, nn

from empirical._engine.arrays import Integers, blocks
from empirical._engine.descent import Ball, Norm
from empirical._engine.keys import point_keys
from empirical._methods.manifold.decompose import Decomposition, RiskOptions
from empirical._methods.manifold.placed import place
from empirical._methods.manifold.search import attacked_cohort
from empirical._studies.manifold_images import Subject, subject_of
from empirical._studies.study import Study
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare

# Small enough that many points survive. The in-manifold search gets half, and doubles it.
BUDGETS: dict[str, dict[Norm, float]] = {
    "MNIST": {"l2": 1.5, "linf": 0.1},
    "Fashion-MNIST": {"l2": 0.5, "linf": 0.025},
}
KINDS = ("adversarial", "normal", "in_manifold")
PGD_STEPS, PGD_STEP_SIZE, HALVINGS, BATCH = 100, 0.1, 4, 200


class Behind(nn.Module):
    """The model behind a map. It remembers the points at which any candidate was wrong."""

    def __init__(self, model: nn.Module, into: Callable[[Tensor], Tensor], labels: Tensor) -> None:
        super().__init__()
        self.model, self.into, self.labels = model, into, labels
        self.broken = torch.zeros(len(labels), dtype=torch.bool)

    def forward(self, moves: Tensor) -> Tensor:
        scores = self.model(self.into(moves).float().clamp(0, 1).view(-1, 1, 28, 28))
        self.broken |= scores.argmax(dim=1) != self.labels
        return scores


def broken_by_foolbox(model: nn.Module, split: Decomposition, kind: str, rows: Integers) -> int:
    origins, ball, decode = split.origins[rows], split.ball, split.geometry.decode
    start, limits, searched = torch.zeros_like(origins.feet), (-1e6, 1e6), ball

    def normal(moves: Tensor) -> Tensor:
        return origins.feet + ball.shrink(frame.normal_part(moves.double()))

    def in_manifold(moves: Tensor) -> Tensor:
        """Each move of the code is cut back, by bisection, until its image is in the ball."""
        with torch.no_grad():
            inside, trial = torch.zeros_like(moves[:, :1]), torch.ones_like(moves[:, :1])
            for halving in range(1, HALVINGS + 2):
                fits = ball.doubled().holds(decode(origins.codes + trial * moves) - origins.feet)
                inside = torch.where(fits[:, None], trial, inside)
                trial = (inside + 0.5**halving).clamp(max=1)
        return decode(origins.codes + inside * moves)

    if kind == "adversarial":
        start, limits = origins.feet, (0, 1)
    else:
        frame = split.frame[rows]
    if kind == "in_manifold":
        assert frame.stretch is not None
        start = torch.zeros_like(origins.codes)
        searched = Ball(ball.norm, 2 * ball.radius / float(frame.stretch.median()))
    into = {"normal": normal, "in_manifold": in_manifold}.get(kind, lambda moves: moves)
    behind = Behind(model, into, torch.as_tensor(split.cohort.labels[rows])).eval()
    pgd = foolbox.attacks.L2PGD if ball.norm == "l2" else foolbox.attacks.LinfPGD
    with torch.enable_grad():
        pgd(steps=PGD_STEPS, rel_stepsize=PGD_STEP_SIZE)(
            foolbox.PyTorchModel(behind, limits, device="cpu"),
            start.float(),
            behind.labels,
            epsilons=searched.radius,
        )
    return int(behind.broken.sum())


@torch.no_grad()
def outcomes(
    subject: Subject, budgets: dict[Norm, float], given: argparse.Namespace
) -> Iterator[tuple[tuple[str, Norm, float], int, int]]:
    """For each batch and search, how many points survive it, and how many of them are broken."""
    calling = ModelKeywords(device="cpu", bounds=(0, 1))
    problem = prepare(subject.model, *subject.test.first(given.points), calling)
    placed = place(problem, subject.autoencoder, False)
    for rows in blocks(problem.source.count, BATCH):
        origins, keys = placed.at(rows)[1], point_keys(0, rows.tolist())
        cohort = attacked_cohort(problem.classifier, origins, problem.labels[rows], keys)
        options = RiskOptions("auto", given.steps, given.restarts, [], "l2", 0)
        split = Decomposition(placed.geometry, cohort, origins, options)
        for norm, epsilon in budgets.items():
            for kind in given.kinds:
                split.ball = Ball(norm, epsilon / 2 if kind == "in_manifold" else epsilon)
                split.found[kind] = split.margins <= 0
                split.attack(kind, np.flatnonzero(~split.found[kind]))
                if len(left := np.flatnonzero(~split.found[kind])):
                    broken = broken_by_foolbox(subject.model, split, kind, left)
                    yield (kind, norm, epsilon), len(left), broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="The folder of the manifold study.")
    parser.add_argument("--points", type=int, default=1000, help="Use the first so many images.")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--steps", type=int, default=30, help="The steps of each of our descents.")
    parser.add_argument("--restarts", type=int, default=2, help="Our further descents.")
    given = parser.parse_args()
    data = Path(os.environ.get("HEATTHEORY_DATA", "."))
    study = Study("manifold", given.out, "laptop", data, torch.device("cpu"))
    study.open()
    torch.manual_seed(0)
    print("| Data | Search | Norm | Radius | Survivors | Broken by foolbox |")
    for name, budgets in BUDGETS.items():
        if (subject := subject_of(study, name)) is None:
            print(f"{name} was not found.")
            continue
        survivors, broken = Counter[tuple[str, Norm, float]](), Counter[tuple[str, Norm, float]]()
        for case, left, fallen in outcomes(subject, budgets, given):
            survivors[case] += left
            broken[case] += fallen
        for case, left in survivors.items():
            print(f"| {' | '.join(map(str, (name, *case, left, broken[case])))} |", flush=True)


if __name__ == "__main__":
    main()
