"""A study's folder. Every step saves its result, so the same command resumes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

import pandas as pd
import torch
from matplotlib.figure import Figure

from empirical._errors import InputError
from empirical._inputs.data.files import ReadOptions
from empirical._methods.train.data import Examples, read_examples
from empirical._store.files import file_digest, write_whole
from empirical._store.folder import Folder
from empirical._store.identity import check_same, other_work
from empirical._work.fingerprint import digest_of

FORMAT, FORMAT_VERSION = "heattheory-study", 1
Preset = Literal["quick", "laptop", "paper"]
T = TypeVar("T")


class Machines(TypedDict):
    """The arguments that every long job takes."""

    device: torch.device
    executor: Any
    progress: bool


@dataclass(frozen=True)
class Study:
    name: str
    out: Path
    preset: Preset
    data: Path | None
    """The folder of third-party data, laid out as in docs/development.md."""
    device: torch.device
    executor: Any = None
    progress: bool = False

    @property
    def folder(self) -> Folder:
        return Folder(self.out, FORMAT, FORMAT_VERSION)

    @property
    def machines(self) -> Machines:
        return Machines(device=self.device, executor=self.executor, progress=self.progress)

    def open(self) -> None:
        """Claim the folder, or check that it holds this study."""
        wanted = {"study": self.name, "preset": self.preset}
        with self.folder.locked(patience=10):
            stored = self.folder.read_manifest() or self.folder.write_manifest(wanted)
        changed = [
            f"the file {name} differs"
            for name, digest in stored.get("files", {}).items()
            if self.data
            and (self.data / name).is_file()
            and file_digest(self.data / name) != digest
        ]
        check_same(self.out, "study", stored, wanted, others=changed)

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

    def read(self, name: str, reader: Callable[[Path], T]) -> T:
        """Read a file of the data folder. Once that has worked, a changed version is refused."""
        content = reader(path := self.data_path(name))
        self._hold_to("files", name, file_digest(path), f"the file {name} differs")
        return content

    def examples(self, name: str, split: str, path: Path | None = None) -> Examples:
        """The ``train`` or ``test`` split of a data set, which by default is in the data folder.

        A changed version is refused.
        """
        examples = read_examples(path or self.data_path(name), ReadOptions(split))
        difference = f"the {split} split of {name} differs"
        self._hold_to("splits", f"{name}/{split}", digest_of(examples), difference)
        return examples

    def _hold_to(self, kind: str, name: str, digest: str, difference: str) -> None:
        """Store the digest in the manifest, or refuse if another one is stored there."""
        with self.folder.locked(patience=10):
            manifest = self.folder.read_manifest() or {}
            if name not in (digests := manifest.get(kind, {})):
                self.folder.write_manifest(manifest | {kind: digests | {name: digest}})
            elif digests[name] != digest:
                raise other_work(self.out, "study", difference)

    def checkpoint(self, name: str) -> Path:
        """Where `fit` keeps the training of this name."""
        return self.out / "checkpoints" / f"{name}.safetensors"

    def say(self, *lines: str) -> None:
        if self.progress:
            print("", *lines, sep="\n", flush=True)

    def table(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Compute a table once."""
        return self.folder.step(f"steps/{name}", compute)

    def save_figure(self, name: str, figure: Figure) -> None:
        """As ``figures/name.png``."""
        file = self.out / "figures" / f"{name}.png"
        write_whole(file, lambda stream: figure.savefig(stream, format="png", dpi=110))
