"""Load the model that a command line names."""

import importlib
import importlib.util
import inspect
import sys
import warnings
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import joblib
import torch
from torch import nn

from empirical._errors import InputError, brief, warn
from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._inputs.model.exported import ExportedModel
from empirical._inputs.model.foreign import OnnxModel
from empirical._inputs.model.hub import load_from_hub
from empirical._inputs.model.packed import is_packed, unpack
from empirical._inputs.model.weights import load_weights, read_torch_file, require_trust


def load_model(name: str, weights: Path | None = None, trust: bool = False) -> Any:
    """The model, with any doubt about its weights as a warning."""
    model, notes = load_with_notes(name, weights, trust)
    for note in notes:
        warn(note)
    return model


def load_with_notes(name: str, weights: Path | None, trust: bool) -> tuple[Any, list[str]]:
    """The forms of ``name`` are listed in docs/inputs.md."""
    notes = []
    if name in ARCHITECTURES:
        if weights is None:
            raise InputError(f"{name} is an architecture without weights. Pass --weights FILE.")
        model: Any = ARCHITECTURES[name]()
    elif name.startswith("hf:"):
        model = load_from_hub(name.removeprefix("hf:"))
    elif Path(name).is_file():
        model = _from_file(Path(name), trust)
    elif ":" in name:
        model = _from_code(*name.rsplit(":", 1))
        if weights is None and isinstance(model, nn.Module) and list(model.parameters()):
            notes.append(
                f"No weights were given for {name}. Unless that code loads its own, the model is "
                "untrained; pass --weights FILE, or --manifold-weights FILE for an autoencoder."
            )
    else:
        raise InputError(
            f"There is no model {name!r}. MODEL is one of {', '.join(ARCHITECTURES)}; "
            "file.py:name; package.module:name; hf:org/name; or an ONNX, .pt2, TorchScript, "
            "joblib or .htz file."
        )
    if weights is not None:
        if not isinstance(model, nn.Module) or isinstance(model, ExportedModel):
            raise InputError(
                f"--weights needs a torch module, and {name} is not one. Leave it out."
            )
        notes += load_weights(model, weights, trust)
    return model, notes


def _from_file(path: Path, trust: bool) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".py":
        raise InputError(f"Name the model in the file as well: {path}:name.")
    try:
        if is_packed(path):
            return unpack(path.read_bytes(), path).module(path)
        if suffix == ".onnx":
            return OnnxModel(str(path.resolve()))
        if suffix == ".pt2":
            require_trust(path, "an exported program", trust)
            return ExportedModel(path.read_bytes())
        if _is_torchscript(path):
            require_trust(path, "a TorchScript program", trust)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                return torch.jit.load(path, map_location="cpu")
        if suffix in (".joblib", ".pkl", ".pickle") and not zipfile.is_zipfile(path):
            require_trust(path, "a pickle", trust)
            _allow_imports_from(Path.cwd())
            return joblib.load(path)
    except InputError:
        raise
    except Exception as error:  # Each format fails in its own way.
        raise InputError(f"{path} cannot be loaded ({brief(error)}). Save it again.") from error
    if trust:
        _allow_imports_from(Path.cwd())
    model = read_torch_file(path, trust)
    if isinstance(model, dict):
        model = model.get("model")
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{path} holds weights but no architecture. Give the architecture as MODEL (a "
            f"built-in name or file.py:name), with --weights {path}."
        )
    return model


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _from_code(source: str, attribute: str) -> Any:
    """The named object; a class, or a function without arguments, is called to get the model."""
    try:
        module = _import(source)
        if not hasattr(module, attribute):
            names = ", ".join(name for name in vars(module) if not name.startswith("_"))
            raise InputError(f"{source} has no {attribute!r}. Choose one of: {names}.")
        model = getattr(module, attribute)
        is_factory = inspect.isfunction(model) and all(
            p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            for p in inspect.signature(model).parameters.values()
        )
        return model() if inspect.isclass(model) or is_factory else model
    except InputError:
        raise
    except Exception as error:  # A user's code can raise anything.
        raise InputError(
            f"Loading {source}:{attribute} failed with {brief(error)}. It must be a model, or a "
            "class or function that makes one without arguments."
        ) from error


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        _allow_imports_from(Path.cwd())
        return importlib.import_module(source)
    path = Path(source).resolve()
    if not path.is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    _allow_imports_from(path.parent)
    # Under its own name, the file could displace a library's module.
    specification = importlib.util.spec_from_file_location(f"_model_file_{path.stem}", path)
    assert specification is not None
    assert specification.loader is not None
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module
