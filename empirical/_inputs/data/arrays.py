"""Files of arrays: npy, npz, pt, safetensors and mat."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import scipy.io
import scipy.sparse
import torch

from empirical._errors import InputError
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import (
    SPLIT_NOTE,
    Source,
    as_array,
    from_array,
    input_key,
    label_key,
    listed,
    unused_keys,
)
from empirical._inputs.model.weights import read_torch_file


class UnnamedInputsError(InputError):
    """No array in the file has a name that marks it as the inputs."""


class Keys(NamedTuple):
    """What to take from a file of several arrays."""

    split: str
    inputs: str | None
    labels: str | None


def read_npy(path: Path) -> Source:
    return from_array(np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path, keys: Keys) -> Source:
    with np.load(path, allow_pickle=False) as archive:
        for member in archive.files:
            _check_claimed_size(archive.zip, f"{member}.npy")
        if {"format", "shape", "data"} <= set(archive.files):
            return from_array(scipy.sparse.load_npz(path))
        return _named(path, archive, keys)


def read_pt(path: Path, keys: Keys, trust: bool) -> Source:
    held = read_torch_file(path, trust, mmap=zipfile.is_zipfile(path))
    if isinstance(held, Mapping):
        return _named(path, held, keys)
    if isinstance(held, tuple | list) and len(held) == 2 and torch.is_tensor(held[0]):
        return from_array(*held)
    return as_source(held)


def read_safetensors(path: Path, keys: Keys) -> Source:
    file: Any = safetensors.safe_open(path, framework="pt")
    inputs, labels, notes = _pick(path, file.keys(), keys)
    points = file.get_slice(inputs)

    def read(rows: np.ndarray) -> np.ndarray:
        return as_array(torch.cat([points[int(row) : int(row) + 1] for row in rows]), "inputs")

    source = Source(points.get_shape()[0], read, notes=notes)
    return source if labels is None else source.with_labels(file.get_tensor(labels))


def read_mat(path: Path, keys: Keys) -> Source:
    held = {name: v for name, v in scipy.io.loadmat(path).items() if not name.startswith("__")}
    inputs, key, notes = _pick(path, list(held), keys)
    points, labels = held[inputs], held.get(key)
    if points.ndim == 4:  # MATLAB's images have the axes height, width, channel and number.
        points = points.transpose(3, 2, 0, 1)
    if labels is not None:
        labels = labels.ravel() if labels.size == points.shape[0] else labels
        is_like_svhn = points.shape[1:] == (3, 32, 32) and points.dtype == np.uint8
        if is_like_svhn and set(held) == {"X", "y"} and np.isin(labels, range(1, 11)).all():
            labels = labels % 10
            notes = ["The file is in SVHN's layout, so label 10 is the digit 0."]
    return replace(from_array(points, labels), notes=notes)


def _named(path: Path, held: Mapping[str, Any], keys: Keys) -> Source:
    inputs, labels, notes = _pick(path, list(held), keys)
    source = replace(as_source(held[inputs]), notes=notes)
    return source if labels is None else source.with_labels(held[labels])


def _pick(path: Path, names: Sequence[str], keys: Keys) -> tuple[str, str | None, list[str]]:
    """The names of the inputs and of the labels, and notes."""
    for wanted in (keys.inputs, keys.labels):
        if wanted not in (None, *names):
            raise InputError(f"{path} holds no {wanted!r}, only {listed(names)}. Name one of them.")
    rest = [name for name in names if name != keys.labels]
    suffix = f"_{keys.split}" if input_key(rest, f"_{keys.split}") else ""
    # Inputs that are named x_val have their labels in y_val.
    if keys.inputs and "_" in keys.inputs:
        own = "_" + keys.inputs.rpartition("_")[2].lower()
        suffix = own if label_key(rest, own) else suffix
    inputs, labels = keys.inputs or input_key(rest, suffix), keys.labels or label_key(rest, suffix)
    if inputs is None and rest == ["arr_0", "arr_1"]:
        inputs, labels = rest
    others = [name for name in names if name not in (inputs, labels)]
    if inputs is None and len(others) == 1:
        inputs = others.pop()
    if inputs is None and len(names) == 1:  # Such as a file of labels alone.
        inputs, labels = names[0], None
    if inputs is None:
        raise UnnamedInputsError(
            f"{path} holds {listed(names)}. Name the inputs with --columns and the labels with "
            "--label-column, or save them as x and y."
        )
    notes = unused_keys(others) if labels is None else []
    is_split = inputs.lower().endswith(f"_{keys.split}")
    return inputs, labels, notes + [SPLIT_NOTE.format(keys.split)] * is_split


def _check_claimed_size(archive: zipfile.ZipFile, member: str) -> None:
    """numpy would allocate whatever the header claims before it reads a byte."""
    with archive.open(member) as file:
        formats = np.lib.format
        is_first = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if (
        not dtype.hasobject
        and np.prod(shape, dtype=float) * dtype.itemsize > archive.getinfo(member).file_size
    ):
        raise ValueError(f"{member} claims shape {shape}, more than it holds")
