"""Manifold runs from the command line: folders, reports and the study."""

import doctest
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import heattheory as ht
from empirical import InputError, load_manifold_run, manifold_risks, reproduce, synthetic_set
from empirical._methods.manifold import placed, search
from empirical._report.blocks import Images, Plot, Table
from empirical._report.manifold import sections
from empirical._studies import manifold_images, manifold_synthetic
from empirical._work import fitting

QUICK = ("--steps", 4, "--restarts", 0)
CODE = """
import torch, heattheory as ht
def first(x):
    return x.flatten(1)[:, 0] - x.flatten(1)[:, 1:].mean(1) * (x.ndim > 2)
ring = ht.Circle(radius=2)
"""


@pytest.fixture
def ring(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    points = ht.Circle(radius=2).sample(30, rng=0)
    np.savez(tmp_path / "ring.npz", x=points, y=(points[:, 0] > 0).astype(int))
    return points, ("manifold", f"{tmp_path}/own.py:first", tmp_path / "ring.npz", *QUICK)


def blocks_of(folder, kind):
    return [block for part in sections(folder) for block in part.blocks if isinstance(block, kind)]


@pytest.mark.parametrize("manifold", ["circle:2", "{}/own.py:ring"])
def test_the_command_on_an_exact_manifold(cli, ring, tmp_path, manifold):
    points, command = ring
    more = ("--manifold", manifold.format(tmp_path), "--epsilon", "0.3,0.6", "--points", "4:30")
    status, printed = cli(*command, *more, "--out", tmp_path / "run")
    assert (status, "nearby-normal" in printed) == (0, True), printed
    risks = load_manifold_run(tmp_path / "run")
    assert list(risks.table["index"][::2]) == list(range(4, 30))
    assert list(risks.adversarial) == [np.mean(np.abs(points[4:, 0]) <= e) for e in (0.3, 0.6)]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "run" / "rows.parquet"), risks.table)


def test_the_command_trains_an_autoencoder_and_the_report_shows_attacks(cli, ring, tmp_path):
    np.save(tmp_path / "images.npy", np.random.default_rng(0).random((40, 4, 4), np.float32))
    command = (*ring[1][:2], tmp_path / "images.npy", *QUICK, "--out", tmp_path / "run")
    more = ("--training-steps", 30, "--latent", 3, "--points", "0:2", "--time", 0.1)
    status, printed = cli(*command, *more, "--epsilon", 0.5)
    assert status == 0, printed
    assert "Training an autoencoder on 40 points" in printed
    assert "measured at its reconstruction" in printed
    captions = [name for row in blocks_of(tmp_path / "run", Images) for name, _ in row.pictures]
    assert captions[:3] == ["input", "reconstruction", "adversarial, ε = 0.5"]
    assert len(blocks_of(tmp_path / "run", Plot)) == 2
    assert list(blocks_of(tmp_path / "run", Table)[1].frame["space"]) == ["normal", "tangent"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--manifold", "circle"), "is at distance 1."),
        (("--manifold", "cube"), "There is no manifold 'cube'"),
        (("--manifold", "circle:1,2"), "too many numbers"),
        (("--manifold", "torus:1,2"), "minor_radius must be in"),
        (("--manifold", "circle:2", "--latent", 1), "Leave out --manifold"),
        (("--manifold", "circle:2", "--architecture", "dense"), "Leave out --manifold"),
        (("--architecture", "convolutional"), "needs images"),
        (("--epsilon", "-1"), "give positive"),
        (("--latent", 2), "latent is 2"),
    ],
)
def test_the_command_explains_bad_input(cli, ring, tmp_path, more, message):
    status, printed = cli(*ring[1], *more, "--out", tmp_path / "run")
    assert (status, message in printed) == (2, True), printed


def test_the_autoencoder_resumes_from_a_checkpoint_in_the_run_s_folder(cli, ring, tmp_path):
    (tmp_path / "y.csv").write_text("id,kind\n" + "7,0\n" * 30)
    more = ("--labels", tmp_path / "y.csv", "--label-column", "kind", "--points", "0:2")
    more += ("--training-steps", 5, "--latent", 1, "--epsilon", 0.5, "--checkpoint")
    status, printed = cli(*ring[1], *more, tmp_path / "a/ae.safetensors", "--out", tmp_path / "a")
    assert (status, "has no effect" in printed) == (0, False), printed
    (tmp_path / "b").mkdir()
    checkpoint = (tmp_path / "a/ae.safetensors").rename(tmp_path / "b/ae.safetensors")
    saved = checkpoint.stat().st_mtime_ns
    assert cli(*ring[1], *more, checkpoint, "--out", tmp_path / "b")[0] == 0
    assert checkpoint.stat().st_mtime_ns == saved


def test_a_run_resumes_and_refuses_another(ring, tmp_path, monkeypatch):
    monkeypatch.setattr(placed, "_LARGEST_BATCH", 10)

    def run(manifold=None, points=ring[0], **more):
        options = {
            "epsilon": 0.5,
            "steps": 2,
            "search": "pgd",
            "restarts": 0,
            "out": tmp_path / "r",
        }
        manifold = manifold or ht.Circle(radius=2)
        return manifold_risks(lambda x: x[:, 0], manifold, points, **options | more)

    whole, parts = run(), tmp_path / "r" / "parts"
    written = (parts / "000000.npz").stat().st_mtime_ns
    (parts / "000001.npz").unlink()
    assert "unfinished" in load_manifold_run(tmp_path / "r").summary()
    resumed = run()
    assert (parts / "000000.npz").stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(resumed.table, whole.table)
    assert np.array_equal(resumed.attacks["in_manifold"], whole.attacks["in_manifold"])
    with pytest.raises(InputError, match=r"epsilon is 0\.4 here and 0\.5 there"):
        run(epsilon=0.4)
    with pytest.raises(InputError, match="the data set differs"):
        run(points=-ring[0])
    with pytest.raises(InputError, match="manifold is 'Circle"):
        run(ht.Circle(radius=3), project=True)
    (parts / "000001.npz").write_bytes((parts / "000001.npz").read_bytes()[:200])
    with pytest.raises(InputError, match="is damaged"):
        run()


def test_the_examples_in_the_manual_run():
    manual = Path(__file__).parents[2] / "docs" / "manifold.md"
    failed, attempted = doctest.testfile(str(manual), module_relative=False, encoding="utf-8")
    assert (failed, attempted > 0) == (0, True)


def write_svhn(folder, side, count, label):
    (folder / "svhn").mkdir()
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        images = rng.integers(0, 256, (side, side, 3, count), np.uint8)
        arrays = {"X": images, "y": np.full((count, 1), label)}
        scipy.io.savemat(folder / "svhn" / f"{split}_32x32.mat", arrays)


def test_the_study_runs_svhn_from_files_in_its_official_layout(cli, tmp_path):
    write_svhn(tmp_path, 32, 20, label=10)
    out = tmp_path / "study"
    status, printed = cli("reproduce", "manifold", "--quick", "--data", tmp_path, "--out", out)
    assert status == 0, printed
    table = pd.read_csv(out / "table-s1.csv")
    assert [text[:7] for text in table["status"]] == ["not run", "not run", "run", "run"]
    assert table[["nearby_normal", "unaccounted", "epsilon"]][2:].notna().all(axis=None)
    assert len(pd.read_csv(out / "figure-s1.csv")) == len(pd.read_csv(out / "trainings.csv")) == 4
    assert {file.stem for file in (out / "figures").iterdir()} == {"manifold-s1", "manifold-s2"}


@pytest.mark.filterwarnings("ignore:The model gets")
def test_the_paper_preset_runs_at_a_tiny_size(tmp_path, monkeypatch):
    """Its networks and options are kept. The data, trainings, descents and grids are cut short."""

    class OneStep(fitting._Trainer):
        def __post_init__(self):
            super().__post_init__()
            self.steps = 1

    write_svhn(tmp_path, 8, 5, label=1)
    drawn = partial(synthetic_set, count=4)
    monkeypatch.setattr(manifold_images, "_DEBIAN_DATA", None)
    monkeypatch.setattr(fitting, "_Trainer", OneStep)
    monkeypatch.setattr(manifold_synthetic, "_drawn", lambda _, name, seed: drawn(name, seed=seed))
    monkeypatch.setattr(search, "_step_sizes", lambda _steps: [1.0])
    monkeypatch.setattr(search, "GRIDS", {1: (2, 1), 2: (4, 1)})
    reproduce("manifold", out=(out := tmp_path / "study"), preset="paper", data=tmp_path)
    assert list(pd.read_csv(out / "table-s1.csv")["points"].dropna()) == [5, 5]
    assert len(pd.read_csv(out / "figure-s1.csv")) == 4 * 10
    assert len(pd.read_csv(out / "trainings.csv")) == 4 * 4
    assert list(pd.read_csv(out / "restricted-searches.csv")["points"]) == [5] * 9


def test_the_autoencoder_learns_from_the_training_split_whichever_labels_are_named(cli, tmp_path):
    points = np.random.default_rng(0).random((30, 4), np.float32)
    data, code = tmp_path / "data.npz", tmp_path / "net.py"
    np.savez(data, x_train=points[:20], y_train=[0] * 20, x_test=points[20:], y_test=[0] * 10)
    code.write_text("def net(x): return x[:, :2] - 0.5")
    flags = "--label-column", "y_test", "--training-steps", 1, "--epsilon", 0.1, "--steps", 1
    said = cli("manifold", f"{code}:net", data, *flags, "--out", tmp_path / "out")
    assert "Training an autoencoder on 20 points" in "".join(said[1:])
