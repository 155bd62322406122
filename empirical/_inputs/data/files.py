"""Choose the reader for a path."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._inputs.data import arrays, benchmark_sets, tables
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.damage import reading
from empirical._inputs.data.images import Framing, is_image, read_images
from empirical._inputs.data.source import Source, find_key, listed

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet")


@dataclass(frozen=True)
class ReadOptions:
    split: str = "test"
    trust: bool = False
    table: TableOptions = field(default_factory=TableOptions)
    framing: Framing = field(default_factory=Framing)


def read_data(path: Path, options: ReadOptions) -> Source:
    table = options.table
    keys = arrays.Keys(options.split, next(iter(table.columns), None), table.label_column)
    with reading(path):
        if path.is_dir():
            official = benchmark_sets.read_official_folder(path, options.split)
            return official or read_images(path, options.framing, options.split)
        match path.suffix.lower():
            case ".npy":
                return arrays.read_npy(path)
            case ".npz":
                return arrays.read_npz(path, keys)
            case ".pt" | ".pth":
                return arrays.read_pt(path, keys, options.trust)
            case ".safetensors":
                return arrays.read_safetensors(path, keys)
            case ".parquet":
                return tables.read_parquet(path, table)
            case ".bin":
                return benchmark_sets.read_cifar([path])
            case ".mat":
                return arrays.read_mat(path, keys)
            case suffix if suffix in _TEXT_SUFFIXES:
                return tables.read_csv(path, table)
        if is_image(path):
            return read_images(path, options.framing)
        if "idx" in path.name or "ubyte" in path.name:
            return benchmark_sets.read_idx(path)
    raise InputError(
        f"The format of {path} is unknown. Use .npy, .npz, .pt, .safetensors, .csv, .parquet, idx, "
        "CIFAR-10 .bin, .mat, or a folder of images."
    )


def with_labels_from(path: Path, source: Source, options: ReadOptions) -> Source:
    notes = [f"Labels come from {path.name}."]
    with reading(path):
        if path.suffix.lower() in _TEXT_SUFFIXES:
            labels, more = tables.read_label_lines(path, options.table, source.count)
            notes += more
        elif path.suffix.lower() != ".npy" and ("idx" in path.name or "ubyte" in path.name):
            labels = benchmark_sets.read_idx_array(path)
        else:
            # If the data are a table, the option names one of its columns.
            name = options.table.label_column if source.columns is None else None
            labels = _read_labels(path, name or None, ReadOptions(options.split, options.trust))
    labelled = source.without_labels().with_labels(labels).noting(notes)
    return replace(labelled, classes=source.classes if _names_hold(source, labels) else None)


def _read_labels(path: Path, name: str | None, options: ReadOptions) -> np.ndarray:
    """The column or array of that name, or else those that the file's reader takes for labels."""
    suffix = path.suffix.lower()
    if name and suffix == ".parquet":  # `read_parquet` would ask for a column of features too.
        frame = pd.read_parquet(path)
        if (key := find_key(list(frame), [name.strip().lower()])) is None:
            raise InputError(
                f"{path} has no column {name!r}, only {listed(list(frame))}. Name one."
            )
        return frame[key].to_numpy()
    if name and suffix != ".mat":  # MATLAB's labels take their shape from the file's inputs.
        held = read_data(path, replace(options, table=TableOptions(columns=[name])))
        return held.read(np.arange(held.count))
    held = read_data(path, replace(options, table=TableOptions(label_column=name)))
    return (held.read_labels or held.read)(np.arange(held.count))


def _names_hold(source: Source, labels: np.ndarray) -> bool:
    """Whether the points of each named class mostly have its number among the new labels."""
    numbers = pd.to_numeric(pd.Series(np.ravel(labels)), errors="coerce").replace(-1, 0)
    if not (source.classes and source.read_labels) or len(numbers) != source.count:
        return True
    own = pd.Index(source.classes).get_indexer(source.read_labels(np.arange(source.count)))
    usual = numbers[own >= 0].dropna().groupby(pd.Series(own)).agg(lambda each: each.mode()[0])
    return bool((usual == usual.index).all())
