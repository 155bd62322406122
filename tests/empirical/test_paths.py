"""Awkward but ordinary paths give the usual results, and nothing of the user's is lost."""

import json
import os
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn

import empirical
from empirical import InputError
from empirical._methods.manifold import learning

POINTS = np.random.default_rng(0).standard_normal((40, 4)).astype(np.float32)
LABELS = (POINTS[:, 0] > 0).astype(int)
CODE = "import torch\ndef net(x): return torch.stack([-x[:, 0], x[:, 0]], 1)\n"


def network():
    torch.manual_seed(0)
    model = nn.Linear(4, 2)
    model.weight.data[:, 0] = torch.tensor([-3.0, 3.0])
    return model


def compressed(out):
    return empirical.compress_and_bound(network(), POINTS, LABELS, keep=1, sweep_walks=0, out=out)


@pytest.fixture(autouse=True)
def _in_a_folder_beside_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


@pytest.mark.skipif(os.name != "posix", reason="needs a colon in a name")
@pytest.mark.parametrize(
    ("out", "place"), [("~/run", "home/run"), ("lr:0.1", "lr:0.1"), ("~draft", "~draft")]
)
def test_a_folder_keeps_its_rows(out, place, tmp_path):
    def radii(**where):
        return empirical.certify(network(), POINTS[:3], sigma=0.5, samples=200, **where).table

    expected = radii()["radius"]
    for table in (radii(out=out), empirical.load_run(out).table):
        pd.testing.assert_series_equal(table["radius"], expected)
    assert compressed(f"{out}/small").bound["samples"][0] == len(POINTS)
    assert empirical.load_compressed(f"{out}/small/model.htz", model=network()).size > 0
    empirical.train(network(), POINTS, LABELS, epochs=1, out=f"{out}/net.safetensors")
    empirical.train_autoencoder(POINTS, width=4, steps=1, out=f"{out}/autoencoder")
    empirical.write_report([out, f"{out}/small"], f"{out}/report.html")
    assert os.listdir() == [place.partition("/")[0]]
    assert {"net.safetensors", "autoencoder", "report.html"} < {*os.listdir(tmp_path / place)}


@pytest.mark.skipif(os.name != "posix", reason="needs a colon in a name")
def test_commands_take_such_paths_and_export_spares_their_inputs(cli, tmp_path):
    table = pd.DataFrame(POINTS, columns=list("abcd")).assign(label=LABELS)
    table.to_parquet(tmp_path / "at:1.parquet")
    (tmp_path / "net.py").write_text(CODE)
    np.save("y.npy", LABELS)
    job = (
        "certify",
        "net.py:net",
        "at:1.parquet",
        "--labels=y.npy",
        "--sigma=1",
        "--samples=50",
        "--out=~/run",
    )
    assert cli(*job)[0] == 0
    for name in ("net.py", "at:1.parquet", "y.npy"):
        with pytest.raises(InputError, match="this run's model, data or labels"):
            empirical.load_run("home/run").to_csv(name)
    os.mkdir("rows")
    for _ in range(2):  # An earlier export may be replaced, whatever its name.
        assert cli("export", "~/run", "rows/net.py")[0] == 0


def test_a_file_of_another_kind_is_not_simply_called_damaged():
    torch.save({}, "mine.pt")
    with pytest.raises(InputError, match="sound file of another kind"):
        empirical.train_autoencoder(POINTS, width=4, steps=1, out="mine.pt")


def test_an_autoencoder_of_dim_images_that_an_earlier_release_began_resumes(monkeypatch):
    def reconstructed():
        images = np.abs(POINTS).reshape(-1, 2, 2) / 100
        return empirical.train_autoencoder(images, width=4, steps=2, out="ae").reconstruct(images)

    with monkeypatch.context() as earlier:
        earlier.setattr(learning, "_DIM", 0)
        first = reconstructed()
    np.testing.assert_array_equal(reconstructed(), first)


def test_weights_that_replaced_a_training_s_own_are_kept():
    def train():
        empirical.train(network(), POINTS, LABELS, epochs=1, out="net.safetensors")

    train(), train()
    safetensors.torch.save_file(mine := network().state_dict(), "net.safetensors")
    with pytest.raises(InputError, match="would be overwritten"):
        train()
    torch.testing.assert_close(safetensors.torch.load_file("net.safetensors"), dict(mine))


def test_a_compressed_file_that_was_replaced_is_refused_until_it_is_moved():
    first = compressed("small")
    empirical.compress(network(), POINTS, keep=0.5).save("small/model.htz")
    with pytest.raises(InputError, match="not the file that this folder's bound is for"):
        compressed("small")
    shutil.move("small/model.htz", "other.htz")
    assert compressed("small").compressed.data == first.compressed.data


def test_an_earlier_bound_for_a_file_without_its_architecture_is_doubted(tmp_path):
    class Own(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    def is_doubted():
        return "An earlier release" in empirical.write_report("small", "a.html").read_text("utf-8")

    empirical.compress_and_bound(Own(4, 2), POINTS, keep=1, sweep_walks=0, time=1, out="small")
    assert not is_doubted()
    manifest = json.loads((file := tmp_path / "small/manifest.json").read_text("utf-8"))
    del manifest["result"]["digest"]
    file.write_text(json.dumps(manifest))
    assert is_doubted()


def certified(model=None, sigma=0.5, out="run"):
    return empirical.certify(model or network(), POINTS[:3], sigma=sigma, samples=200, out=out)


def test_a_folder_stays_where_it_is_when_the_model_changes_the_directory(tmp_path):
    plain, elsewhere = network(), tmp_path / "elsewhere"

    def model(x):
        if (tmp_path / "run/manifest.json").exists():
            os.chdir(elsewhere)
        return plain(x)

    elsewhere.mkdir()
    certified(model=model)
    assert empirical.load_run(tmp_path / "run").complete
    assert not os.listdir(elsewhere)


def test_stray_parts_change_no_finished_row(tmp_path):
    expected = certified().table
    certified(sigma=0.1, out="other")
    os.mkdir("run/parts")
    shutil.copy("other/rows.parquet", "run/parts/stray.parquet")
    (tmp_path / "run/parts/._stray.parquet").write_text("from macOS")
    pd.testing.assert_frame_equal(empirical.load_run("run").table, expected)


def test_rows_that_were_saved_again_without_their_digests_are_refused():
    certified().table.to_parquet("run/rows.parquet")
    with pytest.raises(InputError, match=r"lacks the column 'digest'.*points again.$"):
        empirical.load_run("run")


def test_a_file_that_may_not_be_read_is_not_called_damaged(monkeypatch):
    certified()
    monkeypatch.setattr(pd, "read_parquet", mock.Mock(side_effect=PermissionError))
    with pytest.raises(InputError, match="Change its permissions"):
        empirical.load_run("run")
