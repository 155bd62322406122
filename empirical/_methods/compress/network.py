"""`compress`: a whole network to a small file, and `load_compressed`: back again."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, Unpack

from torch import nn

from empirical._engine.ambient import own_torch_state
from empirical._errors import InputError
from empirical._methods.compress.compressor import CompressedModel, Compressor, from_bytes
from empirical._methods.compress.options import CompressOptions
from empirical._methods.compress.sensitivity import Sensitivity
from empirical._methods.compress.setting import Setting
from empirical._store.files import user_path
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare


@own_torch_state()
def compress(
    model: nn.Module,
    inputs: Any,
    labels: Any = None,
    *,
    method: Literal["prune", "sparsify"] = "prune",
    keep: float | None = None,
    size: int | None = None,
    alpha: float | Mapping[str, float] | None = None,
    beta: float = 0.1,
    sensitivity: Sensitivity | None = None,
    levels: int = 16,
    epochs: float = 0,
    rate: float = 1e-3,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> CompressedModel:
    """Drop most weights of the Linear and Conv layers, and round the rest to ``levels`` values.

    Give one of ``keep`` (the share of the weights; 0.1 by default), ``size`` (the most bytes,
    before any fine-tuning) and ``alpha``. ``method="prune"`` keeps the largest weights, and is
    usually the better. ``"sparsify"`` is the paper's Algorithm 1, corrected: each layer's α is
    ``alpha`` (one number, or one for each layer's name), or else comes from its ``sensitivity``,
    which is measured roughly if not given. ``epochs`` of fine-tuning on the points, by Adam at
    ``rate``, can win back much accuracy. ``model`` is left as it is. A folder ``out`` keeps the
    sensitivity and the fine-tuning, so that the same call resumes. The other arguments are those
    of `measure`.

    >>> import torch
    >>> compress(torch.nn.Linear(500, 4), torch.ones(2, 500), keep=0.05).layers["kept"].tolist()
    [100]
    """
    options = CompressOptions(method, keep, size, alpha, beta, levels, epochs, rate, seed)
    if sensitivity is not None and not isinstance(sensitivity, Sensitivity):
        raise InputError("sensitivity must be the result of capacity_sensitivity, or None.")
    table = None if sensitivity is None else sensitivity.table
    setting = Setting(prepare(model, inputs, labels, calling), executor, progress)
    compressor = Compressor(setting, options, table)
    if table is not None and not set(table["layer"]) & {*compressor.matrices}:
        raise InputError("sensitivity names no layer of this model. Measure it on this one.")
    with setting.kept_in(out, "fine-tuning", asdict(options)):
        small = compressor.compress(options.chosen_method, compressor.asked_amount())
    return replace(small, notes=setting.problem.notes)


def load_compressed(path: str | Path, *, model: nn.Module | None = None) -> CompressedModel:
    """Read a compressed file. It runs no code.

    The file holds the architecture of a built-in network, or of a ``Sequential`` of common layers.
    For any other, pass the original as ``model``; the weights go into a copy.
    """
    if not user_path(path).is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if model is not None and not isinstance(model, nn.Module):
        raise InputError(f"model is a {type(model).__name__}. Give the original torch module.")
    return from_bytes(user_path(path).read_bytes(), model, path)
