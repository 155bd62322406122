"""The figures' command, and the solver behind the heat figure."""

import subprocess
import sys

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import heattheory as ht
from heattheory.figures._heat import solve_heat
from heattheory.figures.command import FIGURES, command
from heattheory.figures.style import style


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_heat_solver_against_the_half_space():
    axis = np.linspace(0, 1, 81)
    (field,) = solve_heat(np.tile(axis == 0, (81, 1)), axis[1], [0.03])
    exact = [ht.HalfSpace(dim=2, distance=d).hitting_probability(0.03) for d in axis]
    assert field[40] == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_has_finite_curves_or_a_picture_in_each_panel(name, monkeypatch):
    # The two slow solvers have tests of their own; γ stands in for ψ here.
    for kind in (ht.Cone, ht.Spike):
        monkeypatch.setattr(kind, "_log_psi", kind._log_gamma)
    with style():
        figure = FIGURES[name]()
    assert all(panel.has_data() for panel in figure.axes)
    assert all(
        np.isfinite(line.get_xydata()).all() for panel in figure.axes for line in panel.lines
    )


@pytest.mark.parametrize(
    ("kind", "magic"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_each_format_is_written_the_same_every_time(tmp_path, kind, magic):
    for folder in ("a", "b"):
        assert (
            run("isocapacity-constant", "--out", tmp_path / folder, "--format", kind).exit_code == 0
        )
    first, second = (path.read_bytes() for path in tmp_path.glob(f"*/*.{kind}"))
    assert first.startswith(magic)
    assert first == second


def test_bad_names_and_folders_are_explained(tmp_path):
    (tmp_path / "file").touch()
    assert "no figure 'hot'" in run("hot").output
    assert "cannot write" in run("flat", "--out", tmp_path / "file").output


def test_the_package_runs_as_a_module(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "heattheory.figures", "bending"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "figures" / "bending.svg").exists()
