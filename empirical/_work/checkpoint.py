"""The state of a training, in one safetensors file. The format is described in docs/training.md."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from empirical._errors import InputError
from empirical._store.files import reading_stored, write_whole
from empirical._store.identity import check_format, check_same, other_work, same_identity

FORMAT, FORMAT_VERSION = "heattheory-checkpoint", 1
_UNREADABLE = (
    "It may also be a sound file of another kind, and then you need to choose another path. If it "
    "is this training's checkpoint, delete it to train afresh"
)
Tensors = dict[str, torch.Tensor]


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str]) -> None:
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_whole(path, lambda file: file.write(safetensors.torch.save(plain, metadata)))


def lacks_tensor(path: Path, name: str) -> bool:
    """Whether there is a readable file, and it has no such tensor."""
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return name not in set(file.keys())
    return False


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    settings: dict[str, Any]
    """What must be the same for a training to go on from this file."""
    identify: Callable[[], dict[str, Any] | None]
    """The model's identity at its present weights, which shows a change in its code."""
    bounds: list[Any] | None = None
    manifold: dict[str, Any] | None = None
    """The range, and the identity of the manifold, that attacks keep to. Older files lack both."""
    frozen: list[str] = field(default_factory=list)
    """The names of the parameters that are not trained. Older files do not say."""

    def save(self, state: Tensors) -> None:
        stamp = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
        records = {"identity": json.dumps(self.settings), "model": json.dumps(self.identify())}
        records["frozen"] = json.dumps(self.frozen)
        if self.manifold:
            records["attacks"] = json.dumps({"bounds": self.bounds, "manifold": self.manifold})
        save_tensors(self.path, state, stamp | records)

    def restore(self, load: Callable[[Tensors], None]) -> None:
        """Hand ``load`` the stored state, if there is one."""
        if not self.path.exists():
            return
        if self.path.is_dir():
            raise InputError(
                f"{self.path} is a folder, and a training is saved in one file. Name a file, such "
                f"as {self.path / 'training.checkpoint'}."
            )
        with reading_stored(self.path, _UNREADABLE, safetensors.SafetensorError):
            with safetensors.safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
            state = safetensors.torch.load_file(self.path)
        check_format(self.path, metadata, FORMAT, FORMAT_VERSION)
        check_same(self.path, "training", json.loads(metadata["identity"]), self.settings)
        if "frozen" in metadata and json.loads(metadata["frozen"]) != self.frozen:
            raise other_work(self.path, "training", "other parameters are frozen")
        if self.manifold and (attacks := json.loads(metadata.get("attacks", "null"))):
            others = ["the manifold differs"] * (
                not same_identity(attacks["manifold"], self.manifold)
            )
            check_same(self.path, "training", attacks, {"bounds": self.bounds}, others=others)
        try:
            load(state)
        except (RuntimeError, TypeError) as error:
            raise other_work(self.path, "training", "the model's layers differ") from error
        models = json.loads(metadata.get("model", "null")), self.identify()
        check_same(self.path, "training", {}, {}, models)
