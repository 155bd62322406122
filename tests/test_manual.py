"""The manual's worked examples run as they are printed."""

import re
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from scipy import fft

import empirical
from benchmarks.nets import load_case
from heattheory.cli import main

DOCS = Path(__file__).parent.parent / "docs"


def example(page, heading):
    """The first block of code under a heading."""
    section = (DOCS / page).read_text(encoding="utf-8").split(f"\n## {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def run(page, heading):
    exec(example(page, heading), names := {})
    return names


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_first_measurement():
    result = run("measuring.md", "A first measurement")["result"]
    assert set(result.table["status"]) <= {"ok", "misclassified"}
    assert empirical.load_run("runs/digits").complete


def test_a_pipeline_on_a_table():
    names = run("noise.md", "Tables")
    model, given, nearest = names["model"], names["table"][:2], names["nearest"]
    # Its own scaler is the noise's, so the distance is the margin over the weights' length.
    exact = abs(model.decision_function(given)) / np.linalg.norm(model[-1].coef_[0, 2:])
    assert nearest.table["distance"].to_numpy() == pytest.approx(exact, rel=2e-3)
    assert nearest.frame["sex"].equals(given["sex"])
    assert (model.predict(nearest.frame) != model.predict(given)).all()


def test_low_against_high_frequencies(data_folder):
    Path("cifar10").symlink_to(data_folder / "cifar10")
    Path("resnet20.th").symlink_to(data_folder / "models" / "resnet20-12fca82f.th")
    for line in example("noise.md", "Images").replace("\\\n", "").splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    low, high = map(empirical.load_run, ("low", "high"))
    assert (low.manifest["dim"], high.manifest["dim"]) == (192, 189)
    # Plain draws of the same noise. Allowing twice the interval gives false alarms at about 1e-3.
    model, images, labels = load_case("resnet20", 60)
    ring = np.maximum(*np.indices((32, 32)))
    for survey, band in ((low, ring < 8), (high, ring == 31)):
        right = np.tile(np.flatnonzero(survey.table["status"] == "ok"), 3)
        draws = band * np.random.default_rng(0).normal(0, 0.4, images[right].shape)
        noisy = images[right] + fft.idctn(draws, axes=(2, 3), norm="ortho")
        with torch.no_grad():
            wrong = model(torch.tensor(noisy).float()).argmax(dim=1).numpy() != labels[right]
        row = survey.curve.iloc[0]
        assert abs(wrong.mean() - row["gamma"]) < row["gamma_high"] - row["gamma_low"]


def test_distilbert():
    try:
        names = run("noise.md", "Text")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    nearest, classifier = names["nearest"], names["classifier"]
    assert list(nearest.table["status"]) == ["ok", "ok"]
    assert [classifier.model.config.id2label[k] for k in nearest.table["label"]] == [
        "POSITIVE",
        "NEGATIVE",
    ]
    assert classifier.model(inputs_embeds=torch.tensor(nearest.points[1:])).logits.argmax() == 1


def test_from_training_loops_to_a_figure_and_a_table():
    matplotlib.use("agg")
    final = run("comparing.md", "From two training loops to a figure and a table")["final"]
    assert final.table.set_index("quantity")["ratio"]["gamma"] < 1
    assert "noisy & 0.3 &" in Path("ratios.tex").read_text()
    assert b"/FontFile2" in Path("epochs.pdf").read_bytes()
