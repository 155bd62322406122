"""Fine-tune a thinned network: first its kept weights, then their rounding to a few values."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn
from torch.func import functional_call

from empirical._errors import InputError
from empirical._inputs.model.packed import Quantised
from empirical._methods.compress.options import CompressOptions
from empirical._methods.compress.setting import Setting
from empirical._methods.compress.thinning import Matrices, boundaries, quantise, value_table
from empirical._work.fitting import Recipe, fit, held_in_memory

_BATCH = 128
_ROUNDED_SHARE = 1 / 3


def retrain(
    setting: Setting, network: nn.Module, thinned: Matrices, options: CompressOptions
) -> dict[str, Quantised]:
    """Train ``network`` in place. ``thinned`` and the result are keyed by parameter name."""
    classifier, source = setting.calling(network), setting.problem.source
    forward, convention = classifier.forward, classifier.convention
    if convention.output == "labels":
        raise InputError("Fine-tuning needs a model that returns scores, not labels. Use epochs=0.")
    weights = {name: network.get_parameter(name) for name in thinned}
    for name, weight in weights.items():
        weight.copy_(torch.from_numpy(thinned[name]).view(weight.shape))
    # They start on the CPU, so that a worker without this device can unpickle them.
    masks = {name: (weight != 0).cpu() for name, weight in weights.items()}
    grids: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def used(name: str, weight: torch.Tensor) -> torch.Tensor:
        if name in grids:  # The gradient passes straight through the rounding.
            values, edges = (part.to(weight) for part in grids[name])
            weight = weight + (values[torch.bucketize(weight.detach(), edges)] - weight).detach()
        masks[name] = masks[name].to(weight.device)
        return weight * masks[name]

    def loss(model: nn.Module, batch: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        masked_weights = {
            id(weight := model.get_parameter(name)): used(name, weight) for name in masks
        }
        model = nn.Sequential(model)  # functional_call refuses a bare DataParallel.
        # Each layer is named once. torch's own tying fails to restore a layer that is used twice.
        state = {
            name: masked_weights[id(weight)]
            for prefix, layer in model.named_modules()
            for name, weight in layer.named_parameters(prefix, recurse=False)
            if id(weight) in masked_weights
        }
        masked = replace(forward, model=partial(functional_call, model, state, tie_weights=False))
        scores = torch.as_tensor(masked(batch.flatten(1)))
        return nn.functional.cross_entropy(convention.logits(scores), labels)

    inputs = held_in_memory(source).reshape(source.count, -1)
    targets = torch.tensor(setting.problem.labels).long()

    def train(stage: str, share: float, rate: float) -> Matrices:
        recipe = Recipe("adam", rate, share * options.epochs, _BATCH, anneal=True)
        file = setting.folder.path / f"checkpoints/{stage}.safetensors" if setting.folder else None
        network.requires_grad_(True)
        fit(network, inputs, targets, recipe, loss=loss, seed=options.seed,
            checkpoint=file, executor=setting.executor, progress=setting.progress)  # fmt: skip
        network.requires_grad_(False).zero_grad()
        return {name: (each.cpu() * masks[name].cpu()).numpy() for name, each in weights.items()}

    tables = {
        name: value_table(weight, options.levels)
        for name, weight in train("kept", 1 - _ROUNDED_SHARE, options.rate).items()
    }
    for name, values in tables.items():
        if len(values):
            grids[name] = torch.tensor(values), torch.tensor(boundaries(values))
    rounded = train("rounded", _ROUNDED_SHARE, options.rate / 2)
    return {name: quantise(weight, tables[name]) for name, weight in rounded.items()}
