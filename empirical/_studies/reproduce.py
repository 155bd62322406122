"""`reproduce`: one of the papers' studies."""

import os
from typing import Any, get_args

import torch

from empirical._engine.devices import choose_device
from empirical._store.files import user_path
from empirical._studies import cifar10, compression, manifold, mnist, planar
from empirical._studies.study import Preset, Study
from empirical._work.options import one_of
from heattheory.figures.style import style

STUDIES = {
    "planar": planar.run,
    "mnist": mnist.run,
    "cifar10": cifar10.run,
    "compression": compression.run,
    "manifold": manifold.run,
}


def reproduce(
    study: str,
    *,
    out: str | os.PathLike[str],
    preset: Preset = "laptop",
    data: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    executor: Any = None,
    progress: bool = False,
) -> None:
    """Rerun a study, and write its tables and figures in ``out``. The same call resumes.

    ``data`` is the folder of data sets and published networks, by default ``HEATTHEORY_DATA``.
    An ``executor``, as for `measure`, takes the trainings and the measurements. ``progress`` prints
    each step, and the findings.
    """
    study = one_of("study", study, list(STUDIES))
    preset = one_of("preset", preset, get_args(Preset))
    data = user_path(given) if (given := data or os.environ.get("HEATTHEORY_DATA")) else None
    chosen = Study(study, user_path(out), preset, data, choose_device(device), executor, progress)
    chosen.open()
    with style():
        STUDIES[study](chosen)
