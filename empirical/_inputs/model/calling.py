"""Find out by trial how a model wants to be called."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, Literal, get_args

import torch
from torch import nn

from empirical._engine.memory import is_out_of_memory
from empirical._errors import InputError, brief
from empirical._inputs.model.copies import weight_dtype
from empirical._inputs.model.foreign import INTEGER_INPUTS, OnnxModel, ScikitModel, TableFunction
from empirical._inputs.model.forward import Forward
from empirical._inputs.model.returned import NoScoresError, Place, Scores, arrays_in
from empirical._inputs.model.trees import Booster

Layout = Literal["unchanged", "channels_first", "channels_last"]
LAYOUTS = get_args(Layout)
Shape = tuple[int, ...]
Move = tuple[int, int] | None

_CHANNEL_COUNTS = (1, 3, 4)
_TO_FIRST, _TO_LAST = (-1, 1), (1, -1)


class ShapeMismatchError(InputError):
    """The model ran on no arrangement of the inputs."""


def find_forward(
    given: Forward, points: torch.Tensor, layout: Layout | None = None, rows: int | None = None
) -> Forward:
    """The first way of calling the model that returns a row for each point.

    ``rows`` is a size of batch to try, if the model fails on ours.
    """
    failures: list[Exception] = []
    for candidate in _candidates(given, layout, rows):
        try:
            outputs_of(candidate, points)
        except Exception as error:  # A user's model can raise anything.
            if is_out_of_memory(error):
                raise
            failures.append(error)
        else:
            return candidate
    if unclear := [error for error in failures if isinstance(error, NoScoresError)]:
        raise unclear[0]
    if _wants_integers(given, points):
        raise InputError(INTEGER_INPUTS)
    telling = failures[0]
    if not isinstance(given.model, torch.nn.Module):
        # A function for numpy arrays has no useful complaint about tensors.
        telling = next((error for error in failures if "Tensor" not in str(error)), telling)
    raise ShapeMismatchError(
        f"The model fails on points of shape {given.point_shape}{_expected(given.model)}, with "
        f"values from {points.min():.4g} to {points.max():.4g}, also one at a time and with "
        f"channels moved or added. It said: {brief(telling).rstrip('.')}. Give inputs the shape "
        "and the range that the model takes, with a batch axis first. If it takes batches of one "
        "size only, pass that as batch_size (--batch-size)."
    ) from telling


@torch.no_grad()
def outputs_of(forward: Forward, points: torch.Tensor) -> dict[Place, Scores]:
    """The arrays that the model returns for a trial batch."""
    # No axis of the data may be mistaken for the batch.
    count = next(n for n in (7, 11, 13, 17, 19) if n not in forward.model_shape)
    try:
        return arrays_in(*forward.returned(points[torch.arange(count) % len(points)]))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return arrays_in(*forward.returned(points[:1]))


def notes_on(forward: Forward) -> Iterator[str]:
    shapes = forward.point_shape, forward.model_shape
    if forward.channel_move or shapes[0] != shapes[1]:
        order = {_TO_FIRST: "channels moved first", _TO_LAST: "channels moved last"}
        how = order.get(forward.channel_move or (0, 0), "numbers in the same order")
        option = "; layout= (--layout) overrides this" if len(shapes[0]) == 3 else ""
        yield f"Points of shape {shapes[0]} reach the model as {shapes[1]}, with {how}{option}."
    if forward.most_rows == 1:
        yield "The model takes one input at a time, which is slower than batches."


def _candidates(given: Forward, layout: Layout | None, rows: int | None) -> Iterator[Forward]:
    arrangements = list(_arrangements(given.point_shape, layout, _declared(given.model)))
    for batching, (shape, move), (dtype, takes_numpy) in product(
        batchings(given.model, rows), arrangements, _kinds(given)
    ):
        arranged = replace(given, model_shape=shape, channel_move=move, **batching)
        yield replace(arranged, dtype=dtype, takes_numpy=takes_numpy)


def batchings(model: Any, rows: int | None = None) -> list[dict[str, Any]]:
    def exactly(count: int) -> dict[str, Any]:
        return {"fewest_rows": count, "most_rows": count}

    alone = exactly(1) | {"has_batch_axis": False}
    if isinstance(model, ScikitModel | TableFunction):
        return [{}]
    if isinstance(model, OnnxModel) and model.batch_size:
        return [exactly(model.batch_size), alone]
    return [{}, *([exactly(rows)] if rows else []), exactly(1), alone]


def _kinds(given: Forward) -> list[tuple[torch.dtype, bool]]:
    """The types to try, and whether as a numpy array."""
    model = given.model
    both = [given.dtype, torch.float32 if given.dtype == torch.float64 else torch.float64]
    if isinstance(model, nn.Module):
        return [(dtype, False) for dtype in ([given.dtype] if weight_dtype(model) else both)]
    if isinstance(model, ScikitModel):  # One that wraps a network may take only float32.
        return [(dtype, True) for dtype in both]
    if isinstance(model, Booster | OnnxModel | TableFunction):
        return [(given.dtype, True)]
    return [*product(both, (False, True)), (torch.float16, False), (torch.bfloat16, False)]


def _declared(model: Any) -> Shape | None:
    """The shape of one input, if the model states all of it."""
    shape = getattr(model, "input_shape", None)
    is_whole = isinstance(shape, tuple | list) and all(isinstance(size, int) for size in shape)
    return tuple(shape) if shape and is_whole else None


def _arrangements(
    shape: Shape, layout: Layout | None, declared: Shape | None
) -> Iterator[tuple[Shape, Move]]:
    """Shapes for the model, the likeliest first. Only a move changes the order of the numbers."""
    orders = _orders(shape, layout)
    yield from orders
    kept, move = orders[0]
    size, side = math.prod(shape), math.isqrt(math.prod(shape))
    shapes: list[Shape] = [(1, *kept), (*kept, 1)] if len(kept) == 2 else []
    if len(kept) > 1:
        shapes += [_squeezed(kept), (size,)]
    if len(kept) == 1 and side**2 == size:
        shapes += [(1, side, side)]
    if declared and math.prod(declared) == size:
        plain = _squeezed(kept), _squeezed(declared)
        if plain[0] == plain[1] or min(map(len, plain)) == 1:
            shapes.insert(0, declared)
    yield from ((new, move) for new in dict.fromkeys(shapes) if new != kept)


def _orders(shape: Shape, layout: Layout | None) -> list[tuple[Shape, Move]]:
    if len(shape) != 3 or layout == "unchanged":
        return [(shape, None)]
    is_first, is_last = shape[0] in _CHANNEL_COUNTS, shape[2] in _CHANNEL_COUNTS
    to_first = (shape[2], *shape[:2]), _TO_FIRST
    to_last = (*shape[1:], shape[0]), _TO_LAST
    if layout == "channels_first":
        return [(shape, None) if is_first and not is_last else to_first]
    if layout == "channels_last":
        return [(shape, None) if is_last and not is_first else to_last]
    return [(shape, None), *[to_first] * is_last, *[to_last] * is_first]


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1) or (1,)


def _wants_integers(given: Forward, points: torch.Tensor) -> bool:
    whole = torch.zeros((2, *given.point_shape), dtype=torch.long, device=points.device)

    def runs(batch: torch.Tensor) -> bool:
        try:
            given.model(batch)
        except Exception:
            return False
        return True

    return runs(whole) and not runs(whole.to(given.dtype))


def _expected(model: Any) -> str:
    """What the model seems to take, for the message."""
    if shape := getattr(model, "input_shape", None):
        return f" (it takes {tuple(shape)})"
    for layer in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(layer, nn.Conv2d):
            return f" (its first layer takes ({layer.in_channels}, height, width))"
        if isinstance(layer, nn.Linear):
            return f" (its first layer takes ({layer.in_features},))"
    return ""
