"""Faster ways to the scores of any torch module, for runs that are long enough to repay the search.

Each rests on watching one call, so the module must take the same steps on every input.
"""

import io
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from empirical._engine.devices import full_precision
from empirical._engine.keys import children, normals, point_keys
from empirical._inputs.model.classifier import ROW_MULTIPLE, Classifier, Usage
from empirical._inputs.model.copies import layers_watched, private_copy
from empirical._inputs.model.foreign import OnnxModel
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.returned import find_scores
from empirical._inputs.model.tuning import same_scores

# The multiplications in a run that repay the search: about 20 s on one core of a CPU.
LONG_RUN = {"cpu": 5e11, "other": 1e14}
# The multiplications that repay a minute of compiling: eight minutes at 20 trillion a second.
COMPILED_RUN = {"cuda": 1e16}
# A smaller gain may be noise, and then two runs would choose differently.
_LEAST_GAIN = 1.05
_TIMINGS = 5
# Levels of noise at which the scores must stand, in units of the points' spread.
_LEVELS = np.array([0.0, 0.1, 1.0, 10.0])
_NORMS = {
    nn.Linear: nn.BatchNorm1d,
    nn.Conv1d: nn.BatchNorm1d,
    nn.Conv2d: nn.BatchNorm2d,
    nn.Conv3d: nn.BatchNorm3d,
}
# torch's exporter keeps its state in globals.
_EXPORTING = threading.Lock()

_Pairs = list[tuple[str, str]]
"""The names of each layer whose output goes straight into a batch norm, and of that norm."""


@full_precision
def take_shortcut(classifier: Classifier, points: Tensor, evaluations: float) -> str | None:
    """Give the classifier the fastest shortcut that keeps its scores, and return the name."""
    forward, kind = classifier.forward, classifier.device.type
    if not isinstance(forward.model, nn.Module) or forward.most_rows:
        return None
    least = LONG_RUN.get(kind, LONG_RUN["other"])
    # No layer multiplies by a weight more often than an input has coordinates. This test is free.
    if evaluations * points.shape[1] * sum(p.numel() for p in forward.model.parameters()) < least:
        return None
    rows = min(ROW_MULTIPLE, classifier.batch_size)
    example = forward.arrange(points[:1].expand(max(rows, forward.fewest_rows), -1))
    work = evaluations * (_unless_it_raises(partial(_multiplications, forward, example)) or 0)
    if work < least:
        return None
    # Trace only for a long run: the first trace loads torch's compiler, which takes seconds.
    if (pairs := _unless_it_raises(partial(_trace, forward, example))) is None:
        return None
    probes = _probes(points, max(classifier.batch_size, 2 * len(_LEVELS)))
    plain = replace(classifier, usage=Usage())
    trials: dict[str | None, Classifier] = {None: plain}
    scores = _unless_it_raises(partial(plain.raw_scores, probes))
    # Another runtime may turn a NaN into a number, and so hide that the model fails.
    if not torch.is_tensor(scores) or not scores.isfinite().all():
        return None

    def checked(build: Callable[[], Forward]) -> Classifier | None:
        trial = replace(plain)
        trial.shortcut = build()
        stands = same_scores(trial.raw_scores(probes), scores, tolerance=1e-4)
        return trial if stands and trial.shortcut and trial.batch_size == plain.batch_size else None

    for name, build in _shortcuts(forward, pairs, example, work):
        if trial := _unless_it_raises(partial(checked, build)):
            trials[name] = trial
    seconds = np.min([[_seconds(t, probes) for t in trials.values()] for _ in range(_TIMINGS)], 0)
    seconds[0] /= _LEAST_GAIN
    best = list(trials)[seconds.argmin()]
    classifier.shortcut = trials[best].shortcut
    return best


def _unless_it_raises(attempt: Callable[[], Any]) -> Any:
    try:
        return attempt()
    except Exception:  # A user's model, an exporter or a runtime can raise anything.
        return None


def _probes(points: Tensor, count: int) -> Tensor:
    centres = points.repeat(-(-count // len(points)), 1)[:count]
    levels = points.new_tensor(np.resize(_LEVELS, (count, 1))) * (float(points.std()) or 1)
    return centres + levels * normals(children(point_keys(0, [0]), count)[1], points)


def _seconds(classifier: Classifier, probes: Tensor) -> float:
    started = time.perf_counter()
    classifier.raw_scores(probes).cpu()
    return time.perf_counter() - started


def _multiplications(forward: Forward, example: Tensor) -> float:
    """Of the linear and convolutional layers, for one input."""
    module: Any = forward.model
    counts = []

    def note(_name: str, layer: Any, _inputs: Any, output: Any) -> None:
        if any(isinstance(layer, kind) for kind in _NORMS):
            counts.append(output.numel() * layer.weight[0].numel())

    with layers_watched(module, note):
        forward.called(example)
    return sum(counts) / len(example)


def _trace(forward: Forward, example: Tensor) -> _Pairs:
    """Call a copy whose tensors hold no values. That raises if its steps depend on any."""
    module = private_copy(forward.model, torch.device("meta"))  # type: ignore[arg-type]
    calls, pairs = Counter[str](), []
    sources: dict[int, tuple[str, Tensor, int]] = {}

    def note(name: str, layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        calls[name] += 1
        if any(isinstance(layer, kind) for kind in _NORMS):
            sources[id(output)] = name, output, output._version
        elif inputs and id(inputs[0]) in sources:
            source, values, version = sources[id(inputs[0])]
            before = module.get_submodule(source)
            # A change in place, such as a ReLU's, raises the version.
            is_next = type(layer) is _NORMS.get(type(before)) and values._version == version
            if is_next and values.ndim == before.weight.ndim:
                pairs.append((source, name))

    with layers_watched(module, note):
        replace(forward, model=module).called(example.to("meta"))
    return [(first, second) for first, second in pairs if calls[first] == calls[second] == 1]


def _shortcuts(
    forward: Forward, pairs: _Pairs, example: Tensor, work: float
) -> Iterator[tuple[str, Callable[[], Forward]]]:
    if pairs:
        yield "batch norms folded by tracing", partial(_folded, forward, pairs, example.device)
    if example.device.type == "cpu":
        yield "ONNX Runtime", partial(_in_onnx_runtime, forward, example)
    else:  # Without TF32, a GPU may be faster with the channels first.
        layout = torch.contiguous_format
        yield "channels first again", partial(_folded, forward, pairs, example.device, layout)
    if work >= COMPILED_RUN.get(example.device.type, np.inf):
        yield "compiled", partial(_compiled, forward, pairs, example.device)


def _folded(
    forward: Forward, pairs: _Pairs, device: torch.device, layout: Any = torch.preserve_format
) -> Forward:
    module: Any = private_copy(forward.model, device)  # type: ignore[arg-type]
    for first, second in pairs:
        layer, norm = module.get_submodule(first), module.get_submodule(second)
        factor = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        bias = ((0 if layer.bias is None else layer.bias) - norm.running_mean) * factor
        weight = layer.weight * factor.view(-1, *[1] * (layer.weight.ndim - 1))
        layer.weight = nn.Parameter(weight, requires_grad=False)
        layer.bias = nn.Parameter(bias + (norm.bias if norm.affine else 0), requires_grad=False)
        module.set_submodule(second, nn.Identity())
    return replace(forward, model=module.to(memory_format=layout))


def _compiled(forward: Forward, pairs: _Pairs, device: torch.device) -> Forward:
    """For any size of batch, since the size changes from round to round."""
    module = _folded(forward, pairs, device).model
    # Given the bound __call__ of a Sequential, torch would compile each of its parts alone.
    call = module if forward.method == "__call__" else getattr(module, forward.method)
    return replace(forward, model=torch.compile(call, dynamic=True), method="__call__")


class _Scores(nn.Module):
    def __init__(self, forward: Forward, rows: int) -> None:
        super().__init__()
        self.model, self.method, self.place = forward.model, forward.method, forward.place
        self.rows = rows

    def forward(self, batch: Tensor) -> Any:
        return find_scores(getattr(self.model, self.method)(batch), self.rows, self.place)


def _in_onnx_runtime(forward: Forward, example: Tensor) -> Forward:
    """For batches of the example's size only, because a trace may hold that size as a constant."""
    import onnxruntime  # noqa: F401  Without it, do not spend time on the export.

    rows, graph = len(example), io.BytesIO()
    # The exporter has no switch for the log in which it prints the whole graph if it fails.
    silence = mock.patch.object(torch._C, "_jit_onnx_log", create=True)
    with _EXPORTING, silence, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(_Scores(forward, rows).eval(), (example,), graph, dynamo=False)  # type: ignore[arg-type]
    fixed = replace(forward, fewest_rows=rows, most_rows=rows, method="__call__", place=None)
    return replace(fixed, model=OnnxModel(graph.getvalue()), takes_numpy=True)
