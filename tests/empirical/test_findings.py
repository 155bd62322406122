"""The image studies' tables, on boundaries whose values are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import brentq
from torch import nn

import empirical
import heattheory as ht
from empirical._methods.train.data import Examples
from empirical._methods.train.robustness import accuracies
from empirical._studies.findings import write_image_findings
from empirical._studies.networks import Outcome, Workload, measured
from empirical._studies.study import Study

DIM, COUNT, CURVATURE = 64, 12, 0.15
SEEDS_WALLS = (0.3, 0.6, 1.2)
pytestmark = pytest.mark.filterwarnings("ignore:The model gets 0%")


def sphere_with_one_per_cent_at(radius):
    """The sphere of that curvature, bent away from the point, at the distance where μ is 1%."""

    def sphere(distance):
        return ht.Ball(dim=DIM, radius=radius / CURVATURE, distance=distance)

    return sphere(brentq(lambda d: sphere(d).relative_volume(radius) - 0.01, 0.01, radius))


def as_image_network(shape):
    identity = nn.Conv2d(1, 1, 1, bias=False)
    nn.init.ones_(identity.weight)
    return nn.Sequential(identity, nn.Flatten(), empirical.as_classifier(shape))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    study = Study("walls", tmp_path_factory.mktemp("study"), "quick", None, torch.device("cpu"))
    images = Examples(torch.zeros(COUNT, 1, 8, 8), torch.zeros(COUNT, dtype=torch.long))
    shapes = {
        "ordinary": ht.HalfSpace(dim=DIM, distance=0.4),
        "farther": ht.HalfSpace(dim=DIM, distance=0.6),
        "bent": sphere_with_one_per_cent_at(1.0),
    }
    models = {regime: as_image_network(shape) for regime, shape in shapes.items()}
    models["untrained"] = nn.Sequential(nn.Flatten(), always_wrong := nn.Linear(DIM, 2))
    always_wrong.bias.data = torch.tensor([0.0, 1.0])
    outcomes = []
    for regime, model in models.items():
        run = measured(study, regime, model, images, Workload(COUNT, 3, 0.05))
        outcomes.append(
            Outcome("ResNet", regime, run, accuracies(model, images, COUNT, 0.01, 0.01))
        )
    for seed, distance in enumerate(SEEDS_WALLS):
        model = as_image_network(ht.HalfSpace(dim=DIM, distance=distance))
        run = measured(study, f"seed-{seed}", model, images, Workload(COUNT, 0, 0.05))
        outcomes.append(Outcome("ResNet", "lucky", run, outcomes[0].accuracy, seed=seed))
    write_image_findings(study, outcomes)
    assert {file.stem for file in study.out.glob("figures/*")} == {"figure-13", "figure-15"}
    return {file.stem: pd.read_csv(file, index_col=0) for file in study.out.glob("tables/*.csv")}


def allows(cell, exact):
    """Within twice the 95% interval: a false alarm has a chance of about 0.1% at 12 points."""
    value, low, high = map(float, cell.replace("(", "").replace(")", "").replace("to", "").split())
    return value - 2 * (value - low) <= exact <= value + 2 * (high - value)


def test_a_wall_reads_flat_and_a_sphere_does_not(tables):
    over_flat = tables["saturation"]["τ over flat"]
    assert allows(over_flat["ResNet, ordinary"], 1)
    assert not allows(over_flat["ResNet, bent"], 1)


def test_a_network_that_gets_no_point_right_keeps_its_row(tables):
    saturation = tables["saturation"]
    assert list(saturation["points with τ"]) == ["12 of 12"] * 3 + ["0 of 12"] + ["12 of 12"] * 3
    assert saturation.loc["ResNet, untrained", "τ over flat"] == "–"


def test_the_curvature_is_the_spheres(tables):
    curvature = tables["geometry"]["curvature r/R"]
    assert allows(curvature["ResNet, bent"], CURVATURE)
    assert not allows(curvature["ResNet, bent"], 0)
    assert not curvature.str.contains("nan").any()


def test_a_farther_wall_enlarges_r_and_leaves_tau(tables):
    farther = tables["defences"].loc["ResNet, farther"]
    assert allows(farther["r"], 1.5)
    assert not allows(farther["r"], 1)
    assert allows(farther["τ"], 1)


def test_a_verdict_allows_for_the_luck_of_training(tables):
    """On average these walls are as far as the farther one, but three seeds cannot show it."""
    radius = tables["defences"]["r"]["ResNet, lucky"]
    assert float(radius.split()[0]) == pytest.approx(1.5, rel=0.1)
    assert allows(radius, 1)
    assert list(tables["seeds"].index) == ["ResNet, lucky"]
    assert allows(tables["seeds"]["τ over flat"]["ResNet, lucky"], 1)


def test_an_attack_succeeds_when_it_can_reach_the_wall(tables):
    attacked = tables["table-2"]["PGD, L2 0.5"]
    assert (attacked["ResNet, ordinary"], attacked["ResNet, farther"]) == (0, 100)


def test_given_radii_have_a_ratio_and_old_rows_are_pointed_out(tmp_path):
    study = Study("walls", tmp_path, "quick", None, torch.device("cpu"))
    images, outcomes = Examples(torch.zeros(3, 1, 8, 8), torch.zeros(3, dtype=torch.long)), []
    for regime, radius in (("ordinary", 1.0), ("farther", 2.0)):
        model = as_image_network(ht.HalfSpace(dim=DIM, distance=0.3 * radius))
        run = measured(study, regime, model, images, Workload(3, 0, 0.3), np.full(3, radius))
        outcomes.append(Outcome("ResNet", regime, run, accuracies(model, images, 0, 0, 0)))
    outcomes[0].run.table["estimator"] = 1
    write_image_findings(study, outcomes)
    assert pd.read_csv(tmp_path / "tables/defences.csv")["r"][0].startswith("2.000")
    assert "some points of ResNet, ordinary. To" in (tmp_path / "findings.md").read_text()
