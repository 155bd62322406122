"""The state of a training, in one safetensors file. The format is described in docs/training.md."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from empirical._errors import InputError, brief
from empirical._runs.folder import changed_settings, write_whole

FORMAT, FORMAT_VERSION = "heattheory-checkpoint", 1


def digest_of(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def save_tensors(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> None:
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_whole(path, lambda file: file.write(safetensors.torch.save(plain, metadata)))


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: dict[str, Any]
    """What must be the same for a training to go on from this file."""

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, losses: list[float]) -> None:
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": value for name, value in state.items()}
        tensors["losses"] = torch.tensor(losses, dtype=torch.float64)
        stamp = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
        save_tensors(self.path, tensors, stamp | {"identity": json.dumps(self.identity)})

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> list[float]:
        """Load the state, if there is one; return the losses of the steps taken."""
        if not self.path.exists():
            return []
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                self._check(file.metadata() or {})
            tensors = safetensors.torch.load_file(self.path)
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(
                f"{self.path} is damaged ({brief(error)}). Delete it to train afresh."
            ) from error
        weights, states = {}, defaultdict[int, dict[str, torch.Tensor]](dict)
        for key, value in tensors.items():
            match key.split("/", 1):
                case ["model", name]:
                    weights[name] = value
                case ["optimiser", rest]:
                    number, name = rest.split("/")
                    states[int(number)][name] = value
        model.load_state_dict(weights)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(states)})
        return tensors["losses"].tolist()

    def _check(self, metadata: dict[str, str]) -> None:
        if metadata.get("format") != FORMAT:
            raise InputError(f"{self.path} is not a heattheory checkpoint. Choose another path.")
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{self.path} is from a later release. Upgrade heattheory.")
        stored, wanted = json.loads(metadata["identity"]), json.loads(json.dumps(self.identity))
        if differences := changed_settings(stored, wanted):
            raise InputError(
                f"{self.path} holds another training: {'; '.join(differences)}. Repeat its "
                "settings to resume it, or write elsewhere."
            )
