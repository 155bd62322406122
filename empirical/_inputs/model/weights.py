"""Load a file of weights into a module."""

import pickle
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from empirical._errors import InputError, brief
from empirical._inputs.model.packed import is_packed, unpack

_CONTAINERS = ("state_dict", "model_state_dict", "model", "net", "state")
_WRAPPERS = ("module", "_orig_mod")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])", re.IGNORECASE)
_MEAN = re.compile(r"(?<!running_)(?<![a-z])(mean|mu)$", re.IGNORECASE)
NORMALISER_UNUSED = "If the model's inputs were normalised so, pass --mean and --std."


def require_trust(path: Path, what: str, trust: bool) -> None:
    if not trust:
        raise InputError(
            f"{path} is {what}, which can run any code when it is loaded. If you trust its "
            "source, pass --trust."
        )


def read_torch_file(path: Path, trust: bool, mmap: bool = False) -> Any:
    """Tensors and plain containers always; other objects only with ``trust``."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        except pickle.UnpicklingError:
            with path.open("rb") as file:
                if file.read(1) != pickle.PROTO and not zipfile.is_zipfile(path):
                    raise
            require_trust(path, "a pickle of Python objects, or of a newer protocol", trust)
            return torch.load(path, map_location="cpu", weights_only=False)
    except InputError:
        raise
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path} needs code that cannot be imported ({brief(error)}). Run from the folder "
            "that defines its classes, or pass file.py:name with --weights."
        ) from error
    except Exception as error:  # Each format fails in its own way.
        reason = "" if isinstance(error, pickle.UnpicklingError) else f" ({brief(error)})"
        raise InputError(
            f"{path} is truncated or is not a torch file{reason}. Save or fetch it again."
        ) from error


def load_weights(module: nn.Module, path: Path, trust: bool = False) -> list[str]:
    """``FILE:KEY`` names one set of weights in a file that has several. Returns notes."""
    key = ""
    if not path.exists() and ":" in path.name:
        name, key = path.name.rsplit(":", 1)
        path = path.with_name(name)
    held = (
        unpack(path.read_bytes(), path).state() if is_packed(path) else read_torch_file(path, trust)
    )
    tensors = list(_tensors_in(held))
    state = {name: tensor for name, tensor, _ in tensors}
    if not state:
        found = _listed(list(map(str, held))) if isinstance(held, Mapping) else type(held).__name__
        raise InputError(f"{path} holds {found}, not weights. Save model.state_dict() instead.")
    prefix, *others = _prefixes(module, state, path, key)
    own = {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}
    # With no prefix, a second set of weights lies among the first.
    beside = tuple(other for other in others if other.startswith(prefix))
    load_state(module, {n: v for n, v in own.items() if not (prefix + n).startswith(beside)}, path)
    notes = []
    if others:
        notes.append(
            f"{path.name} holds several sets of weights, and those under "
            f"{prefix[:-1] or 'no prefix'} are used. For another, pass --weights "
            f"{path.name}:{others[0][:-1]}."
        )
    homes = {home for name, _, home in tensors if name.startswith(prefix)}
    sets = (prefix, *others)
    if left := [name for name, _, home in tensors if home in homes and not name.startswith(sets)]:
        notes.append(
            f"These tensors in {path.name} are not the model's, and are unused: {_listed(left)}."
        )
    outside = [name for name in state if not name.startswith(sets)]
    if means := list(filter(_MEAN.search, outside)):
        notes.append(f"{path.name} holds {_listed(means)}. {NORMALISER_UNUSED}")
    return notes


def load_state(module: nn.Module, state: Mapping[str, torch.Tensor], path: object) -> None:
    """``path`` says in messages where the weights came from."""
    wanted = module.state_dict()
    own_names = {_unwrapped(name): name for name in wanted}
    unused = getattr(module, "unused_weights", ())
    found = {
        _unwrapped(name): value for name, value in state.items() if not name.startswith(unused)
    }
    missing = [names[0] for names in _needed(module) if not found.keys() & names]
    if "n_averaged" not in own_names:  # The counter that torch's AveragedModel adds.
        found.pop("n_averaged", None)
    extra = [name for name in found if name not in own_names]
    misshapen = [
        f"{name} {tuple(value.shape)} for {tuple(wanted[own_names[name]].shape)}"
        for name, value in found.items()
        if name in own_names and value.shape != wanted[own_names[name]].shape
    ]
    groups = {"Missing": missing, "Extra": extra, "Of another shape": misshapen}
    if faults := [f"{title}: {_listed(names)}." for title, names in groups.items() if names]:
        raise InputError(
            f"The weights in {path} do not fit this {type(module).__name__}. {' '.join(faults)} "
            "Name the architecture that they were saved from."
        )
    module.load_state_dict(wanted | {own_names[name]: value for name, value in found.items()})


def _needed(module: nn.Module) -> list[list[str]]:
    """The names of each tensor that a file must hold. Of tied weights' names, one will do."""
    names = defaultdict(list)
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not name.endswith("num_batches_tracked"):
            names[id(tensor)].append(_unwrapped(name))
    return list(names.values())


def _tensors_in(held: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor, str]]:
    """Each tensor's name, value and container. Containers become prefixes of the name."""
    if isinstance(held, nn.Module):
        held = held.state_dict()
    for key, value in held.items() if isinstance(held, Mapping) else ():
        if torch.is_tensor(value):
            yield _unwrapped(f"{prefix}{key}"), value, prefix
        else:
            yield from _tensors_in(value, f"{prefix}{key}.")


def _prefixes(module: nn.Module, state: Mapping[str, Any], path: Path, key: str) -> list[str]:
    """The prefix of the weights to load, and then those of any other whole sets."""
    needed, unused = _needed(module), getattr(module, "unused_weights", ())
    tensor_of = {name: number for number, names in enumerate(needed) for name in names}
    matches = defaultdict(set)
    for name in state:
        for start in (0, *(place + 1 for place, mark in enumerate(name) if mark == ".")):
            if name[start:] in tensor_of and not name[:start].endswith(unused):
                matches[name[:start]].add(tensor_of[name[start:]])
    whole = [prefix for prefix, found in matches.items() if len(found) == len(needed)]
    if not whole:  # The closest, so that the message names few keys.
        containers = [f"{c}." for c in _CONTAINERS if any(n.startswith(f"{c}.") for n in state)]
        return [max([*containers, "", *matches], key=lambda prefix: len(matches[prefix]))]
    if key:
        named = [prefix for prefix in whole if f".{_unwrapped(key)}." in f".{prefix}"]
        chosen = [prefix for prefix in named if prefix == f"{key}."] or named
    else:
        plain = [prefix for prefix in whole if not _AVERAGED.search(prefix)] or whole
        usual = [prefix for prefix in plain if set(prefix.split(".")) <= {*_CONTAINERS, ""}]
        chosen = sorted(usual, key=len)[:1] or plain
    if len(chosen) != 1:
        raise InputError(
            f"{path} holds weights for this {type(module).__name__} under "
            f"{_listed([repr(prefix[:-1]) for prefix in whole])}. Choose with --weights FILE:KEY."
        )
    return chosen + [prefix for prefix in whole if prefix not in chosen]


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
