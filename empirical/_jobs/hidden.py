"""ψ in a hidden layer's space, for the error set of the layers after it."""

import os
from typing import Any, Unpack

from empirical._engine.ambient import measuring
from empirical._jobs.hitting import HittingOptions, HittingProbabilities
from empirical._jobs.measure import DEFAULT_BUDGET
from empirical._methods.compress.cuts import chosen_cuts, find_cuts
from empirical._methods.compress.setting import Setting
from empirical._work.noisy import at_layer
from empirical._work.options import ModelKeywords
from empirical._work.problem import prepare


def hidden_hitting_probability(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    layer: str,
    time: Any,
    rtol: float = 0.05,
    atol: float = 1e-5,
    steps: int | None = None,
    max_evaluations: int = DEFAULT_BUDGET,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = False,
    **calling: Unpack[ModelKeywords],
) -> HittingProbabilities:
    """Estimate ψ for paths that start at each point's activations after ``layer``.

    ``layer`` names a Linear or Conv layer as ``named_modules`` does. The paths move in the input
    space of the next such layer, and lengths are in its units. After the last layer, they move in
    the space of its output. A shortcut that bypasses that space keeps the value that it had at the
    data point. The other arguments and the result are those of `hitting_probability`.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh(), torch.nn.Linear(3, 2))
    >>> len(hidden_hitting_probability(model, torch.ones(2, 4), layer="0", time=1.0).table)
    2
    """
    options = HittingOptions(time, rtol, atol, steps, seed, max_evaluations)
    with measuring():
        problem = prepare(model, inputs, labels, calling)
        setting = Setting(problem)
        (cut,) = chosen_cuts(setting, find_cuts(setting), str(layer)).values()
        names = {part: name for name, part in cut.classifier.forward.model.named_modules()}  # type: ignore[attr-defined]
        problem = at_layer(problem, names[cut.reader or cut.layer], of_input=bool(cut.reader))
        table = options.run(problem).table(out, executor, progress)
    return HittingProbabilities(table, problem.notes)
