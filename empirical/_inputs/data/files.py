"""Choose the reader for a path."""

from dataclasses import dataclass, field
from pathlib import Path

from empirical._errors import InputError
from empirical._inputs.data import arrays, benchmark_sets, tables
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.damage import reading
from empirical._inputs.data.images import Framing, is_image, read_images
from empirical._inputs.data.source import Source

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet")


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
            case suffix if suffix in TEXT_SUFFIXES:
                return tables.read_csv(path, table)
        if is_image(path):
            return read_images(path, options.framing)
        if "idx" in path.name or "ubyte" in path.name:
            return benchmark_sets.read_idx(path)
    raise InputError(
        f"The format of {path} is unknown. Use .npy, .npz, .pt, .safetensors, .csv, .parquet, idx, "
        "CIFAR-10 .bin, .mat, or a folder of images."
    )
