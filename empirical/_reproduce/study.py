"""A study's folder. Every step saves its result, so the same command resumes."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import pandas as pd
import torch
from matplotlib.figure import Figure

from empirical._data.files import ReadOptions
from empirical._errors import InputError
from empirical._runs.folder import Folder, reading_stored, sole_writer, write_whole
from empirical._train.data import Examples, read_examples

FORMAT, FORMAT_VERSION = "heattheory-study", 1
Preset = Literal["quick", "laptop", "paper"]
T = TypeVar("T")


@dataclass(frozen=True)
class Study:
    name: str
    out: Path
    preset: Preset
    data: Path | None
    """The folder of third-party data, laid out as in docs/development.md."""
    device: torch.device

    def open(self) -> None:
        """Claim the folder, or check that it holds this study."""
        folder = Folder(self.out, FORMAT, FORMAT_VERSION)
        with folder.locked(patience=10):
            stored = folder.read_manifest()
            if stored is None:
                folder.write_manifest({"study": self.name, "preset": self.preset})
            elif (stored["study"], stored["preset"]) != (self.name, self.preset):
                raise InputError(
                    f"{self.out} holds the {stored['study']} study at the {stored['preset']} "
                    "preset. Repeat those to resume it, or choose a new folder."
                )

    def choose(self, *, quick: T, laptop: T, paper: T) -> T:
        return {"quick": quick, "laptop": laptop, "paper": paper}[self.preset]

    def data_path(self, name: str) -> Path:
        if self.data is None or not (self.data / name).exists():
            place = "a folder given as --data" if self.data is None else self.data
            raise InputError(
                f"The {self.name} study needs {name} in {place}. docs/development.md says where "
                "to get it."
            )
        return self.data / name

    def examples(self, name: str, split: str) -> Examples:
        """The ``train`` or ``test`` split of a data set in the data folder."""
        return read_examples(self.data_path(name), ReadOptions(split))

    def checkpoint(self, name: str) -> Path:
        """Where `fit` keeps the training of this name."""
        return self.out / "checkpoints" / f"{name}.safetensors"

    def table(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Compute a table once."""
        file = self.out / "steps" / f"{name}.parquet"
        if not file.exists():
            with sole_writer(file, file.with_name(f".{name}.lock")):
                write_whole(file, compute().to_parquet)
        with reading_stored(file):
            return pd.read_parquet(file)

    def save_text(self, name: str, text: str) -> None:
        write_whole(self.out / name, lambda file: file.write(text.encode()))

    def save_figure(self, name: str, figure: Figure) -> None:
        """As ``figures/name.png``. Call it inside `style`."""
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110)
        write_whole(self.out / "figures" / f"{name}.png", lambda f: f.write(picture.getvalue()))
