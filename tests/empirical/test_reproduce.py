"""The studies from end to end, and the statistics of their verdicts."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from empirical import InputError
from empirical._store.files import BusyError
from empirical._studies import networks, planar, records
from empirical._studies.study import Study


def figures_of(folder):
    return sorted(file.stem[-2:] for file in (folder / "figures").glob("*.png"))


def test_planar_study_runs_and_resumes(cli, tmp_path):
    status, printed = cli("reproduce", "planar", "--quick", "--out", tmp_path)
    assert status == 0, printed
    assert figures_of(tmp_path) == ["01", "02", "03"]
    findings = (tmp_path / "findings.md").read_text(encoding="utf-8")
    assert "| one straight wall | 3.312 |" in findings
    assert "Width 100, 200 steps" in findings
    assert "The plane" in (tmp_path / "report.html").read_text(encoding="utf-8")
    status, printed = cli("reproduce", "planar", "--out", tmp_path)
    assert (status, "preset is 'laptop' here and 'quick' there" in printed) == (2, True)


def test_missing_data_and_unknown_studies_are_named(cli, tmp_path):
    assert (
        "needs mnist" in cli("reproduce", "mnist", "--data", tmp_path, "--out", tmp_path / "a")[1]
    )
    assert "'planar', 'mnist'" in cli("reproduce", "imagenet", "--out", tmp_path / "b")[1]


def test_a_study_refuses_examples_that_have_changed(tmp_path):
    (study := Study("mnist", tmp_path / "out", "quick", tmp_path, torch.device("cpu"))).open()
    np.savez(tmp_path / "set.npz", x=np.eye(2), y=[0, 1])
    assert [len(study.examples("set.npz", "train").labels) for _ in range(2)] == [2, 2]
    np.savez(tmp_path / "set.npz", x=np.eye(2), y=[1, 0])
    with pytest.raises(InputError, match=r"the train split of set\.npz differs"):
        study.examples("set.npz", "train")


def test_a_study_refuses_a_file_that_has_changed(tmp_path):
    (study := Study("mnist", tmp_path / "out", "quick", tmp_path, torch.device("cpu"))).open()
    (file := tmp_path / "number").write_text("damaged")
    with pytest.raises(ValueError, match="damaged"):
        study.read("number", np.loadtxt)
    file.write_text("1")
    study.open()
    assert study.read("number", np.loadtxt) == 1
    file.write_text("2")
    with pytest.raises(InputError, match="the file number differs"):
        study.open()
    with pytest.raises(InputError, match="the file number differs"):
        study.read("number", np.loadtxt)


def test_busy_steps_wait_their_turn(monkeypatch):
    monkeypatch.setattr(networks.time, "sleep", lambda _seconds: None)
    taken = []

    def second_try():
        if not taken:
            raise BusyError
        return "first"

    assert networks.shared_out([second_try, lambda: taken.append(1)]) == ["first", None]
    assert taken == [1]


def test_peaks_of_known_mixtures():
    rng = np.random.default_rng(0)
    two = planar.peaks(np.concatenate([rng.normal(3, 0.3, 500), rng.normal(4.3, 0.3, 700)]))
    assert [peak.value for peak, _ in two] == pytest.approx([3, 4.3], abs=0.15)
    assert min(share for _, share in two) > 0.95
    assert len(planar.peaks(rng.normal(4.3, 0.5, 1200))) == 1


def test_a_sharp_peak_between_two_points_of_the_grid():
    ((peak, _),) = planar.peaks(5.01 + 0.05 * stats.norm.ppf(np.arange(1, 1000) / 1000))
    assert peak.value == pytest.approx(5.01, abs=1e-3)
    assert peak.high - peak.low == pytest.approx(2 * 1.96 * 0.05 / 999**0.5, rel=0.25)


def test_their_search_is_right_without_noise_and_overstates_with_it():
    radius, share = records.their_search(lambda r: r / 1000, 5.0)
    assert (radius, share) == pytest.approx((9, 0.009), rel=0.012)
    assert np.isnan(records.their_search(lambda r: 1.0, 5.0)[0])
    ratios = records.flat_overstatement(np.full(100, 15.0), 784)
    assert ratios.mean() < 1 - 5 * ratios.sem()


def test_ratio_of_means_covers():
    """400 intervals; the band has a false-alarm rate of 0.1%, and rejects unpaired errors."""
    rng, covered, unpaired = np.random.default_rng(0), 0, 0
    for bottom in rng.uniform(1, 3, (400, 50)):
        top = pd.Series(0.9 * bottom + rng.normal(0, 0.2, 50))
        ratio = records._ratio(top, pd.Series(bottom))
        covered += ratio.low < 0.9 < ratio.high
        unpaired += abs(ratio.value - 0.9) < 1.96 * top.sem() / bottom.mean()
    assert 364 <= covered <= 393 < unpaired


def test_compression_study_pays_for_its_file(cli, data_folder, tmp_path):
    status, printed = cli(
        "reproduce", "compression", "--quick", "--data", data_folder, "--out", tmp_path
    )
    assert status == 0, printed
    bound, unseen = (
        pd.read_parquet(tmp_path / f"steps/{name}.parquet") for name in ("bound", "unseen")
    )
    assert unseen["test_error"].max() < 0.5  # Chance gives 0.9.
    assert "## Sweep of the MLP" in (tmp_path / "findings.md").read_text(encoding="utf-8")
    assert "The bound is vacuous" in printed  # 2,000 points cannot pay for 5,000 bits.
    assert bound["model_bits"].iloc[0] >= 8 * (tmp_path / "small.htz").stat().st_size
    assert (tmp_path / "figures" / "compression.png").exists()
