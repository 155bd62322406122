"""Cut a network after a layer, so that the layers after the cut are a classifier of their own.

A layer's hidden space is the input of the next Linear or Conv layer that depends on it, which
takes in the activation, normalisation and pooling between the two. For the last layer it is the
layer's own output. Hooks do the cutting, so the module's code may be anything.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from empirical._engine.arrays import take
from empirical._engine.keys import normals, point_keys
from empirical._errors import InputError
from empirical._inputs.data.source import listed
from empirical._inputs.model.classifier import Classifier
from empirical._inputs.model.copies import layers_watched, speed_ups
from empirical._inputs.model.early_reads import inputs_read_early
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.layers import Change, hooked, overwritten
from empirical._inputs.model.returned import find_scores, part_at
from empirical._inputs.model.tuning import same_scores
from empirical._methods.compress.setting import Setting, weighted_layers


@dataclass(frozen=True)
class Cut:
    classifier: Classifier
    layer: nn.Module
    reader: nn.Module | None
    """The next layer; None after the last."""
    input_dim: int
    sealed: bool = False
    """Whether the scores depend on the point through the hidden space alone."""
    is_read_early: bool = False
    """Whether something reads the hidden values before the next layer does, and so too early."""
    is_repeated: bool = False
    """Whether the layer is called again after the cut, which is at its first call."""

    def moved_to(self, device: torch.device) -> Self:
        return replace(self, classifier=self.classifier.moved_to(device))

    def hidden(self, points: torch.Tensor, noise: torch.Tensor | None = None) -> torch.Tensor:
        """Flat rows. With ``noise``, the layer reads x + ‖x‖·noise in place of its input x."""
        seen: list[torch.Tensor] = []
        count = max(len(points), self.classifier.forward.fewest_rows)
        padded = take(points, np.arange(count) % len(points))
        self._run(padded, noise, lambda values: seen.append(values.reshape(count, -1).clone()))
        return seen[0][: len(points)]

    def tail(self, point: torch.Tensor, noise: torch.Tensor | None = None) -> Callable[..., Any]:
        """From flat hidden rows to scores. What bypasses the cut comes from the one ``point``."""

        def scores(rows: torch.Tensor) -> Any:
            def put(values: torch.Tensor) -> torch.Tensor:
                shaped = rows.to(values.dtype).view(-1, *values.shape[1:])
                return shaped if self.sealed else overwritten(values, shaped)

            count = 1 if self.sealed else len(rows)
            return self._run(point.expand(count, -1), noise, put)

        return scores

    def tail_classifier(self, point: torch.Tensor, noise: torch.Tensor, dim: int) -> Classifier:
        dtype, fewest = self.classifier.dtype, self.classifier.forward.fewest_rows
        forward = Forward(self.tail(point, noise), (dim,), (dim,), dtype, fewest_rows=fewest)
        return replace(self.classifier, forward=forward)

    def _run(self, points: torch.Tensor, noise: torch.Tensor | None, change: Change) -> Any:
        forward = self.classifier.forward
        with ExitStack() as hooks:
            if noise is not None:
                hooks.enter_context(hooked(self.layer, partial(_disturbed, noise)))
            is_last = self.reader is None
            hooks.enter_context(hooked(self.reader or self.layer, change, output=is_last))
            returned = forward.called(forward.arrange(points))
            return part_at(returned, forward.place or ())


def _disturbed(noise: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    flat = values.reshape(-1, len(noise))
    return (flat + flat.norm(dim=1, keepdim=True) * noise).view(values.shape)


def find_cuts(setting: Setting) -> dict[str, Cut]:
    """In the order of use. Layers that are never called, or not on a batch of points, have none."""
    network = setting.network()
    for name, change in speed_ups(network):
        if name in setting.problem.speed_ups and name.startswith("channels-last"):
            network = change(network)  # The others would alter the hidden spaces.
    classifier, layers = setting.calling(network), weighted_layers(network)
    point = setting.points(np.array([0]))[0]
    probes = point + normals(point_keys(0, [0, 1, 2]), point) * (float(point.abs().mean()) or 1.0)

    def inputs_seen(batch: torch.Tensor = probes) -> dict[str, torch.Tensor]:
        seen: dict[str, torch.Tensor] = {}

        def note(name: str, values: torch.Tensor) -> None:
            seen[name] = values.clone()

        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(hooked(layer, partial(note, name)))
            classifier.forward(batch)
        return seen

    usual, cuts = inputs_seen(), {}
    early = inputs_read_early(layers, partial(classifier.forward, probes))
    calls = Counter[nn.Module]()
    with layers_watched(network, lambda _name, layer, *_: calls.update([layer])):
        classifier.forward(probes)
    # Two sizes, because an input that all the points share may have the batch's length by chance.
    fewer = inputs_seen(probes[:2])
    batched = {k for k, v in fewer.items() if (len(usual.get(k, ())), len(v)) == (len(probes), 2)}
    for name, values in usual.items():
        with hooked(layers[name], _scrambled, output=True):
            changed = [k for k, v in inputs_seen().items() if not _same(v, usual.get(k))]
        reader = next((later for later in changed if later in usual), None)
        if {name, reader or name} <= batched:
            layer, next_layer = layers[name], layers[reader] if reader else None
            cut = Cut(
                classifier, layer, next_layer, values[0].numel(), is_repeated=calls[layer] > 1
            )
            sealed = _is_sealed(cut, probes)
            cuts[name] = replace(cut, sealed=sealed, is_read_early=reader in early and not sealed)
    return cuts


def _same(values: torch.Tensor, usual: torch.Tensor | None) -> bool:
    return usual is not None and values.shape == usual.shape and torch.allclose(values, usual)


def _scrambled(values: torch.Tensor) -> torch.Tensor:
    noise = normals(point_keys(0, [0]), values.flatten()).view(values.shape)
    return values + noise * (1 + values.abs().max())


def _is_sealed(cut: Cut, probes: torch.Tensor) -> bool:
    """Whether one point's pass up to the cut can serve for all, which also saves that work."""
    try:
        returned = replace(cut, sealed=True).tail(probes[0])(cut.hidden(probes))
        return same_scores(find_scores(returned, len(probes)), cut.classifier.forward(probes), 1e-5)
    except (RuntimeError, ValueError, IndexError):  # The batch's size changed on the way.
        return False


def chosen_cuts(
    setting: Setting, cuts: dict[str, Cut], names: str | Sequence[str] | None
) -> dict[str, Cut]:
    wanted = list(cuts) if names is None else [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in wanted if name not in cuts]:
        raise InputError(
            f"The model has no Linear or Conv layer {unknown[0]!r} that takes a batch of points "
            "along its first axis, and whose next layer does too. "
            f"Choose from: {', '.join(map(repr, cuts)) or 'none'}."
        )
    if not wanted:
        raise InputError("There is no Linear or Conv layer to look at. Name at least one.")
    if names is None and (
        others := [k for k in weighted_layers(setting.problem.model) if k not in cuts]
    ):
        setting.problem.notes += (
            f"These layers are left out, because they are never called, or because they or their "
            f"next layers do not have the batch as their first axis: {listed(others)}.",
        )
    if repeated := [name for name in wanted if cuts[name].is_repeated]:
        setting.problem.warn(
            f"The model calls {listed(repeated)} more than once, and only the first call is "
            "perturbed. The values there understate what a change to the weights would do."
        )
    if early := [name for name in wanted if cuts[name].is_read_early]:
        setting.problem.warn(
            f"After {listed(early)}, the model reads the hidden values before it calls the next "
            "layer. What it computes from them there, such as a shortcut, does not move with the "
            "paths. To make it move, call the next layer first in forward."
        )
    return {name: cuts[name] for name in wanted}
