"""Turn one network into compressed files of any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from empirical._engine.keys import point_keys
from empirical._errors import InputError
from empirical._inputs.data.source import listed
from empirical._inputs.model.copies import has_hooks, private_copy
from empirical._inputs.model.layouts import Layout, build, describe
from empirical._inputs.model.packed import Quantised, narrowed, pack, unpack
from empirical._inputs.model.tuning import same_scores
from empirical._inputs.model.weights import load_state
from empirical._methods.compress import thinning
from empirical._methods.compress.options import SENSITIVITY_KEY, CompressOptions
from empirical._methods.compress.retraining import retrain
from empirical._methods.compress.sensitivity import Sampling, sensitivity_of
from empirical._methods.compress.setting import Setting, weighted_layers
from empirical._methods.compress.thinning import Matrices
from empirical._store.files import user_path, write_whole
from empirical._work.fitting import seeded

Amount = int | Mapping[str, float]
"""The number of weights to keep, or each layer's α."""
# Sharing the weights among the layers needs only rough sensitivities.
_POINTS, _SAMPLING = 12, Sampling(noise=0.5, draws=4, paths=96, steps=4)
# Rounding may move a batch norm's mean by this share of a deviation. torch's default ε is added
# to its variance.
_MEAN_ERROR, _NORM_EPSILON = 0.02, 1e-5


@dataclass(frozen=True)
class CompressedModel:
    """The result of `compress`: a small model, and the bytes that describe it completely."""

    model: nn.Module
    """The module with the weights that ``data`` holds, on the CPU."""
    data: bytes
    """The content of its file."""
    layers: pd.DataFrame
    """One row for each weight matrix in the file, which repeats a matrix that layers share."""
    notes: tuple[str, ...] = ()
    """What was inferred about the model and the data."""

    def __repr__(self) -> str:
        kept, weights = self.layers[["kept", "weights"]].sum()
        return f"CompressedModel({self.size:,} bytes, {kept:,} of {weights:,} weights)"

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.data)

    def save(self, path: str | Path) -> None:
        """Write the file, by convention ``*.htz``, which ``heattheory measure`` can load."""
        write_whole(user_path(path), lambda file: file.write(self.data))


def from_bytes(data: bytes, like: nn.Module | None, name: object) -> CompressedModel:
    """The model is always decoded from the bytes, so what is measured is what is stored."""
    unpacked = unpack(data, name)
    if like is None:
        module = unpacked.module(name)
    else:
        module = private_copy(like, torch.device("cpu"))
        load_state(module, unpacked.state(), name)
    rows = [
        {
            "layer": key.rpartition(".")[0],
            "shape": "×".join(map(str, part.shape)),
            "weights": int(np.prod(part.shape)),
            "kept": len(part.positions),
            "values": len(part.values),
            "bytes": part.size,
        }
        for key, part in unpacked.tensors.items()
        if isinstance(part, Quantised)
    ]
    return CompressedModel(module, data, pd.DataFrame(rows))


class TooSmallError(InputError):
    """No file is as small as was asked."""


class Compressor:
    def __init__(
        self, setting: Setting, options: CompressOptions, sensitivity: pd.DataFrame | None = None
    ) -> None:
        self.setting, self.options = setting, options
        self.network, self.sensitivity = setting.network(), sensitivity
        self._keys = _weight_keys(self.network)
        # On a further copy, since a call may fill a cache that every compressed copy would inherit.
        setting.check_weights(setting.calling(setting.network()))
        self.matrices: Matrices = {
            name: self.network.get_parameter(key).flatten(1).contiguous().cpu().double().numpy()
            for name, key in self._keys.items()
        }
        # As the user holds them: each shared tensor once, in its own precision.
        given = setting.problem.model.state_dict(keep_vars=True).values()
        self.original_bytes = sum(value.nbytes for value in set(given))
        self.weight_count = sum(matrix.size for matrix in self.matrices.values())

    def measured_sensitivity(self) -> pd.DataFrame:
        if self.sensitivity is None:
            key = point_keys(self.options.seed, [SENSITIVITY_KEY])
            self.sensitivity = sensitivity_of(self.setting, _POINTS, _SAMPLING, key).table
        return self.sensitivity

    def asked_amount(self) -> Amount:
        keep, size, alpha = self.options.keep, self.options.size, self.options.alpha
        if size is not None:
            return self.kept_for_size(self.options.chosen_method, size)
        if alpha is None:
            return self.kept_for_share(keep or 0.1)
        if not isinstance(alpha, Mapping):
            return dict.fromkeys(self.matrices, float(alpha))
        if set(alpha) != set(self.matrices):
            raise InputError(
                f"alpha names the layers {list(alpha)}. Give one for each of "
                f"{list(self.matrices)}; 0 keeps a layer whole."
            )
        return alpha

    def kept_for_share(self, keep: float) -> int:
        return max(round(keep * self.weight_count), 1)

    def kept_for_size(self, method: str, size: int) -> int:
        """How many weights give a file of at most ``size`` bytes, and within 1% if any do."""
        return _fill(lambda kept: len(self._pack(self._rounded(self._thin(method, kept)[0]))),
                     size, self.weight_count)  # fmt: skip

    def compress(self, method: str, amount: Amount, fine_tuned: bool = True) -> CompressedModel:
        thinned, alphas = self._thin(method, amount)
        if not (fine_tuned and self.options.epochs):
            data = self._pack(self._rounded(thinned))
        else:
            network = self.setting.network()
            by_key = {self._keys[name]: matrix for name, matrix in thinned.items()}
            data = self._pack(retrain(self.setting, network, by_key, self.options), network)
        result = from_bytes(data, self.network, "The compressed model")
        if fine_tuned:
            self._warn_of_emptied_layers(thinned)
        alpha = result.layers["layer"].map(alphas).astype(float)
        return replace(result, layers=result.layers.assign(alpha=alpha))

    def _warn_of_emptied_layers(self, thinned: Matrices) -> None:
        if emptied := [k for k in thinned if self.matrices[k].any() and not thinned[k].any()]:
            self.setting.problem.warn(
                f"No weight is left in {listed(emptied)}, so the small model may ignore its input. "
                "Keep more. If the layers differ much in scale, 'sparsify' suits them better than "
                "'prune'."
            )

    def _thin(self, method: str, amount: Amount) -> tuple[Matrices, Mapping[str, float]]:
        beta, seed = self.options.beta, self.options.seed
        if isinstance(amount, int):
            if method == "prune":
                return thinning.pruned(self.matrices, amount), {}
            sensitivity = self.measured_sensitivity()
            amount = thinning.alphas_for(self.matrices, sensitivity, amount, beta)
        return thinning.sparsified(self.matrices, amount, beta, seed), amount

    def _rounded(self, thinned: Matrices) -> dict[str, Quantised]:
        levels = self.options.levels
        return {
            self._keys[name]: thinning.quantise(matrix, thinning.value_table(matrix, levels))
            for name, matrix in thinned.items()
        }

    def _pack(self, rounded: dict[str, Quantised], network: nn.Module | None = None) -> bytes:
        state = (network or self.network).state_dict(keep_vars=True)
        # By identity, so that a weight which two layers share is the same under both its names.
        shared = {id(state[key]): part for key, part in rounded.items()}
        tensors: dict[str, Quantised | np.ndarray] = {
            key: replace(shared[id(value)], shape=tuple(value.shape))
            if id(value) in shared
            else narrowed(value.detach().cpu().numpy(), _allowed_error(key, state))
            for key, value in state.items()
        }
        return pack(tensors, self._layout)

    @cached_property
    def _layout(self) -> Layout | None:
        """The architecture, if one rebuilt from plain data gives this network's scores."""
        if has_hooks(self.network) or (layout := describe(self.network)) is None:
            return None
        classifier = self.setting.calling(self.network)
        with seeded(0):
            rebuilt = build(layout).to(classifier.device, classifier.dtype).eval()
        rebuilt.load_state_dict(self.network.state_dict())
        points = self.setting.points(np.arange(min(self.setting.count, 8)))
        scores, copy = classifier.raw_scores(points), self.setting.calling(rebuilt)
        if not same_scores(copy.raw_scores(points), scores, 1e-5):
            return None
        if copy.forward.dtype == classifier.dtype == torch.float32:
            return layout
        # The file does not record the precision, and is loaded in single precision.
        copy.forward = replace(copy.forward, model=rebuilt.float(), dtype=torch.float32)
        return layout if same_scores(copy.raw_scores(points).to(scores), scores) else None


def _allowed_error(key: str, state: Mapping[str, torch.Tensor]) -> np.ndarray | float:
    """A batch norm's mean matters on the scale of its deviation, which can be far smaller."""
    variance = state.get(key.removesuffix("mean") + "var") if key.endswith("running_mean") else None
    if variance is None:
        return np.inf
    return _MEAN_ERROR * np.sqrt(variance.detach().cpu().numpy() + _NORM_EPSILON)


def _weight_keys(network: nn.Module) -> dict[str, str]:
    """Each layer's key in the state. Of layers that share a weight, the first stands for all."""
    state = network.state_dict(keep_vars=True)
    for key, value in state.items():
        is_real = torch.is_tensor(value) and not value.is_complex() and not value.isnan().any()
        # A buffer may be infinite, as a mask for attention is.
        if not is_real or (isinstance(value, nn.Parameter) and value.isinf().any()):
            raise InputError(f"The model's {key} is not all finite real numbers. Mend or drop it.")
    keys: dict[str, str] = {}
    for name in weighted_layers(network):
        key = f"{name}.weight".lstrip(".")
        if not isinstance(state.get(key), nn.Parameter):
            raise InputError(
                f"Layer {name!r} computes its weight from other tensors. Make it a plain parameter "
                "first, with torch.nn.utils.parametrize.remove_parametrizations, "
                "remove_weight_norm or prune.remove."
            )
        if all(state[key] is not state[earlier] for earlier in keys.values()):
            keys[name] = key
    return keys


def _fill(size_of: Callable[[int], int], target: int, most: int) -> int:
    """Size grows nearly in proportion to the weights kept, so secants need few trials."""
    empty = size_of(1)
    if empty > target:
        raise TooSmallError(
            f"No file has only {target:,} bytes: the biases, names and tables take {empty:,}. "
            "Ask for a larger size."
        )
    fits, exceeds, kept = 1, most + 1, min(max(target - empty, 1), most)
    for _ in range(20):
        size = size_of(kept)
        fits, exceeds = (kept, exceeds) if size <= target else (fits, kept)
        if 0.99 * target <= size <= target or exceeds - fits <= 1:
            break
        kept = min(round(kept * (0.996 * target - empty) / max(size - empty, 1)), most)
        if not fits < kept < exceeds:
            kept = (fits + exceeds) // 2
    return fits
