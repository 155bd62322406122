"""Check the options of the public functions."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np
import torch

from empirical._errors import InputError
from empirical._inputs.bounds import checked_bounds
from empirical._inputs.data.source import as_array
from empirical._inputs.model.adapter import ModelOptions
from empirical._inputs.model.calling import LAYOUTS, Layout
from empirical._inputs.model.outputs import OUTPUTS, Output

MOST_STEPS = 2**20


class ModelKeywords(TypedDict, total=False):
    """The arguments of `measure` that say how to call a model."""

    classes: Sequence[Any] | None
    output: Output | None
    scores: str | int | None
    layout: Layout | None
    scale_bytes: bool | None
    bounds: Any
    mean: Any
    std: Any
    device: str | torch.device | None
    batch_size: int | None


def _plain(value: Any) -> Any:
    """The number in a tensor or an array without axes, such as ``inputs.std()``."""
    is_array = isinstance(value, torch.Tensor | np.ndarray)
    return value.item() if is_array and value.ndim == 0 else value


def real(name: str, value: Any, low: float, high: float) -> float:
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} is {value!r}; it must be a number from {low:g} to {high:g}.")
    return float(value)


def whole(name: str, value: Any, low: int, high: int) -> int:
    value = _plain(value)
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}; it must be a whole number from {low} to {high:,}.")
    return int(value)


def seed(value: Any) -> int:
    return whole("seed", value, 0, 2**64 - 1)


def budget(value: Any) -> int:
    return whole("max_evaluations", value, 2, 10**10)


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    if value not in allowed:
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, allowed))}.")
    return value


def numbers(name: str, values: Any, *, positive: bool = False) -> np.ndarray:
    """One finite number or several, as a vector."""
    array = as_array(values, name).ravel()
    usable = array.size > 0 and array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not usable or (positive and (array <= 0).any()):
        kind = "positive, finite" if positive else "finite"
        raise InputError(f"{name} is {np.array2string(array, threshold=8)}; give {kind} numbers.")
    return array.astype(np.float64)


def lengths(name: str, values: Any, power: int = 1) -> np.ndarray:
    """Lengths, or with ``power=2`` times, at which paths stay within single precision."""
    array = numbers(name, values, positive=True)
    if array.max() > (most := 1e30**power):
        raise InputError(f"{name} is {array.max():g}; it must be at most {most:g}.")
    return array


def point_indices(indices: Any, count: int) -> np.ndarray:
    if indices is None:
        return np.arange(count)
    values = as_array(indices, "indices").ravel()
    numbers("indices", values)  # Only as a check, because its floats would round large indices.
    are_whole = (values % 1 == 0).all() and 0 <= values.min() <= values.max() < 2**63
    if len(values) != count or len(set(values)) != count or not are_whole:
        raise InputError(
            f"indices must hold {count} different whole numbers from 0 up, one for each input. "
            "They name the points and do not select them."
        )
    return values.astype(np.int64)


def class_list(classes: Any) -> Any:
    """A dict may map the names to their numbers, or the numbers to their names."""
    if isinstance(classes, Mapping):
        numbers = range(len(classes))
        turned = {value: key for key, value in classes.items() if isinstance(value, Hashable)}
        # JSON writes the numbers as text, but in a class_to_idx such text is a name.
        for keys, names in product((list(numbers), list(map(str, numbers))), (classes, turned)):
            if set(names) == set(keys):
                return [names[key] for key in keys]
    if isinstance(classes, Mapping | set | frozenset):
        raise InputError(
            "classes has no order. List the names in the order of the model's outputs."
        )
    return classes.tolist() if torch.is_tensor(classes) else classes


def model_options(given: ModelKeywords) -> ModelOptions:
    if unknown := sorted(given.keys() - ModelKeywords.__annotations__.keys()):
        raise TypeError(f"There is no keyword argument {unknown[0]!r}.")
    output, scores, batch_size = given.get("output"), given.get("scores"), given.get("batch_size")
    bounds, mean, std = given.get("bounds"), given.get("mean"), given.get("std")
    return ModelOptions(
        given.get("device"),
        output and one_of("output", output, OUTPUTS),
        None if bounds is None else checked_bounds(bounds),
        None if mean is None else numbers("mean", mean).tolist(),
        None if std is None else numbers("std", std, positive=True).tolist(),
        None if batch_size is None else whole("batch_size", batch_size, 1, 2**20),
        None if scores is None else str(scores),
        one_of("layout", given.get("layout"), (None, *LAYOUTS)),
        one_of("scale_bytes", given.get("scale_bytes"), (None, True, False)),
    )
