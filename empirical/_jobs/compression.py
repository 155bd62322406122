"""`compress_and_bound`: choose a size, compress and bound, saving each step."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
from torch import nn

from empirical._engine.ambient import own_torch_state
from empirical._errors import InputError, warn
from empirical._methods.compress.bound import Terms, bound_for, terms_for
from empirical._methods.compress.compressor import Amount, CompressedModel, Compressor, from_bytes
from empirical._methods.compress.options import CompressOptions, WalkOptions
from empirical._methods.compress.second_model import classifier_for
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.sweep import Sweep
from empirical._report.compression import as_text, save_sweep
from empirical._runs.compression import FORMAT, FORMAT_VERSION, MODEL_FILE
from empirical._store.files import file_digest, write_whole
from empirical._store.folder import Folder
from empirical._store.identity import both_differ
from empirical._work import options as check
from empirical._work.fingerprint import digest_of
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare
from empirical._work.progress import say
from empirical._work.runner import PARTS

_KEEPS = (1.0, 0.4, 0.15, 0.05, 0.02, 0.007, 0.002)
_WALKS_WHEN_VACUOUS = 2000


@dataclass(frozen=True)
class Compression:
    """The result of `compress_and_bound`."""

    folder: Path
    compressed: CompressedModel
    sweep: pd.DataFrame | None = field(repr=False)
    """One row for each method and size that was tried; None if there was no sweep."""
    bound: pd.DataFrame = field(repr=False)
    """As `HeatBound.table`."""
    eta: pd.DataFrame = field(repr=False)
    """As `Eta.table`."""
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""

    def summary(self) -> str:
        """The layers, the sweep, η and the bound, read from the folder."""
        return as_text(self.folder)


@own_torch_state()
def compress_and_bound(
    model: nn.Module,
    inputs: Any,
    labels: Any = None,
    *,
    out: str | os.PathLike[str],
    method: Literal["prune", "sparsify"] | None = None,
    keep: float | None = None,
    size: int | None = None,
    alpha: float | Mapping[str, float] | None = None,
    eta: float = 0.02,
    beta: float = 0.1,
    levels: int = 16,
    epochs: float = 0,
    rate: float = 1e-3,
    time: float | None = None,
    steps: int = 16,
    confidence: float = 0.95,
    extra_bits: int = 0,
    walks: int | None = None,
    sweep_walks: int = 2000,
    seed: int = 0,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> Compression:
    """Try several sizes, `compress` the model, and give its `heat_bound`, all in a folder.

    Without ``keep``, ``size`` or ``alpha``, the smallest file whose mean η is within ``eta`` is
    taken. ``sweep_walks`` is the number of walks for each size, and 0 skips the sweep. Each step
    is saved in ``out``, and the same call resumes. An ``executor``, as for `measure`, takes the
    walks and the fine-tuning.
    """
    options = CompressOptions(method, keep, size, alpha, beta, levels, epochs, rate, seed)
    walking = WalkOptions(time, steps, seed, confidence, walks, extra_bits)
    eta = check.real("eta", eta, 0, 1)
    sweep_walks = check.whole("sweep_walks", sweep_walks, 0, 10**8)
    if not (options.amounts_given or sweep_walks):
        raise InputError("With no sweep to choose a size from, give keep, size or alpha.")
    setting = Setting(prepare(model, inputs, labels, calling), executor, progress)
    compressor, sweep = Compressor(setting, options), None
    if progress:
        say(*setting.problem.quiet_notes)
    if options.size:  # Refuse a size that cannot be met before claiming the folder.
        compressor.kept_for_size("prune", options.size)
    settings = asdict(options) | asdict(walking) | {"eta": eta, "sweep_walks": sweep_walks}
    settings["weights"] = digest_of(compressor.network.state_dict().values())
    with setting.kept_in(out, "compression", settings):
        folder = Folder(out, FORMAT, FORMAT_VERSION)
        if sweep_walks or (method == "sparsify" and alpha is None):
            compressor.sensitivity = setting.step("sensitivity", compressor.measured_sensitivity)
        if sweep_walks:
            sweep = setting.step("sweep", partial(_sweep, compressor, walking, sweep_walks))
            write_whole(folder.path / "sweep.png", partial(save_sweep, sweep))
        chosen, amount = _choose(compressor, sweep, eta)
        small = _model(folder, compressor, chosen, amount)
        terms = terms_for(setting, small, walking)
        if folder.has("bound") and folder.load("bound")["model_bits"][0] < terms.model_bits:
            (folder.path / "bound.parquet").unlink()  # An earlier release paid for the file alone.
        bound = setting.step("bound", partial(_bound, folder, setting, small, terms, walking))
        result = {
            "method": chosen,
            "bytes": small.size,
            "original_bytes": compressor.original_bytes,
            "digest": file_digest(folder.path / MODEL_FILE),
        }
        folder.write_manifest((folder.read_manifest() or {}) | {"result": result})
        return Compression(
            folder.path, small, sweep, bound, folder.load("eta"), setting.problem.notes
        )


def _sweep(compressor: Compressor, options: WalkOptions, walks: int) -> pd.DataFrame:
    # In a tiny or already sparse network, several shares come to the same weights.
    most = sum(np.count_nonzero(matrix) for matrix in compressor.matrices.values())
    keeps = {min(compressor.kept_for_share(keep), most): keep for keep in _KEEPS}.values()
    sweep = Sweep(compressor, options, walks, walks)
    return sweep.table(
        keeps, lambda name, compute: compressor.setting.step(f"sweep/{name}", compute)
    )


def _choose(compressor: Compressor, sweep: pd.DataFrame | None, eta: float) -> tuple[str, Amount]:
    """What was asked for; else the smallest file of the sweep whose η is within the limit."""
    options = compressor.options
    if sweep is None or options.amounts_given:
        return options.chosen_method, compressor.asked_amount()
    if (rows := sweep[sweep["method"] == options.method]).empty:
        rows = sweep[1:]
    if (close := rows[rows["eta"] <= eta]).empty:
        warn(
            f"No size has η of {eta:g} or less, so the one with the least η is taken. More levels "
            "would lower it."
        )
        close = rows.nsmallest(1, "eta")
    best = close.nsmallest(1, "bytes").iloc[0]
    return best["method"], int(best["amount"])


def _model(folder: Folder, compressor: Compressor, method: str, amount: Amount) -> CompressedModel:
    file, manifest = folder.path / MODEL_FILE, folder.read_manifest() or {}
    result = manifest.pop("result", {})
    if file.exists() and (
        both_differ(result.get("digest"), file_digest(file))
        or both_differ(result.get("bytes"), file.stat().st_size)
    ):
        raise InputError(
            f"{file} is not the file that this folder's bound is for. Move it away, and repeat the "
            "call to make that file again."
        )
    if not (file.exists() and folder.has("layers")):
        small = compressor.compress(method, amount)
        layers = small.layers
        if (measured := compressor.sensitivity) is not None:
            names = {"mean": "sensitivity", "mean_se": "se", "maximum": "maximum"}
            measured = measured.set_index("layer")[list(names)].rename(columns=names)
            layers = layers.join(measured, on="layer")
        # A bound and walks that are already here are for a file that has gone.
        folder.write_manifest(manifest)
        shutil.rmtree(folder.path / PARTS, ignore_errors=True)
        (folder.path / "bound.parquet").unlink(missing_ok=True)
        small.save(file)
        folder.save("layers", layers)
    return from_bytes(file.read_bytes(), compressor.network, file)


def _bound(
    folder: Folder, setting: Setting, small: CompressedModel, terms: Terms, options: WalkOptions
) -> pd.DataFrame:
    if terms.size_term >= 1:
        options = replace(options, walks=options.walks or _WALKS_WHEN_VACUOUS)
    result = bound_for(setting, classifier_for(setting, small.model, is_copy=True), terms, options)
    folder.save("eta", result.eta.table)
    return result.table
