"""Check a `Noise` against the data, and give each point its basis."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft

from empirical._engine.arrays import Flags, Floats, Integers, blocks, evenly_spaced
from empirical._engine.bases import Axes, Basis, Cosines, Span
from empirical._errors import InputError, warn
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import Source, in_order_of, places_of
from empirical._inputs.features import Shape, flat_rows, given_shape, in_column_order, per_feature
from empirical._inputs.noise import Noise
from empirical._runs.pictures import image_axes
from empirical._runs.schema import AT_EACH_POINT

# Deviations come from all the points, or from evenly spaced ones that hold this many numbers.
_MOST_NUMBERS, _FEWEST_ROWS, _CHUNK = 2**26, 256, 2**22
# A smaller share of the largest value counts as 0, in single and in double precision. The second is
# far above what float64 loses, since the data behind a covariance often had less precision.
_ROUNDING, _DOUBLE_ROUNDING = 1e-6, 1e-9
_UNEVEN, _FEWEST_FOR_SPREADS = 100, 5
_NOUNS = {"masked": "mask", "scaled": "scale", "subspace": "basis"}
_KEPT_BASES = 64


@dataclass
class FittedNoise:
    build: Callable[[Any, Flags], Basis]
    """From a point's values and the features that are free to move."""
    values: np.ndarray | None
    is_per_point: bool
    free: Callable[[int], Flags] | Flags
    """The free features of all the points, or a function of the point's position."""
    record: dict[str, Any] | None
    """For the manifest. None for round noise that only leaves out text and missing values."""
    _bases: dict[bytes, Basis] = field(default_factory=dict)

    @property
    def is_shared(self) -> bool:
        return not self.is_per_point and not callable(self.free)

    def basis(self, position: int) -> Basis:
        free = self.free(position) if callable(self.free) else self.free
        if self.is_per_point:
            return self.build(self._own(position), free)
        if (key := np.packbits(free).tobytes()) not in self._bases:
            if len(self._bases) >= _KEPT_BASES:
                self._bases.clear()
            self._bases[key] = self.build(self.values, free)
        return self._bases[key]

    def digest(self, position: int) -> bytes:
        """Of the values that belong to this point alone."""
        return _digest(self._own(position)).encode() if self.is_per_point else b""

    def digests(self, indices: Integers) -> dict[str, str]:
        """Each point's `digest` by its index, if the points have values of their own."""
        places = enumerate(indices.tolist() if self.is_per_point else ())
        return {str(index): self.digest(k).decode() for k, index in places}

    def _own(self, position: int) -> np.ndarray:
        assert self.values is not None
        return self.values[position]


def fit_noise(
    noise: Noise | None,
    source: Source,
    shape: Shape,
    free: Callable[[int], Flags] | Flags,
    model_columns: Sequence[str] = (),
) -> FittedNoise:
    """``model_columns`` names the features of inputs that have no names of their own."""
    if noise is None or noise._kind == "layer":
        stated = {"kind": "layer", **noise._options} if noise else None
        return FittedNoise(_axes, np.ones(1), False, free, stated)
    kind, is_per_point, named = noise._kind, False, source.or_named(model_columns)
    values: Any = None
    build: Callable[[Any, Flags], Basis] = _axes
    if kind == "frequencies":
        build = partial(_cosines, shape, **noise._options)
    elif kind == "standardised":
        values = _standard_scale(noise._values, source, shape, model_columns)
    elif kind == "covariance":
        build, values = _factored, _covariance(noise._values, named, shape)
        _warn_of_rounding(np.sqrt(values.diagonal()), source)
    else:
        given = in_column_order(noise._values, named, _NOUNS[kind])
        values, is_per_point = _shared_or_own(kind, given, source, shape)
        build = _span if kind == "subspace" else _axes
        if kind == "scaled" and not is_per_point:
            _warn_of_rounding(values, source)
    record = {"kind": kind, **noise._options}
    if values is not None:
        record["values"] = AT_EACH_POINT if is_per_point else _digest(values)
    return FittedNoise(build, values, is_per_point, free, record)


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()[:16]


def _shared_or_own(
    kind: str, given: np.ndarray, source: Source, shape: Shape
) -> tuple[np.ndarray, bool]:
    """The values with one flat axis of features, and whether each point has its own."""
    is_basis, point = kind == "subspace", given_shape(source, shape)
    if is_basis:
        shared = flat_rows(given[None], source, shape, 1)
        shared = flat_rows(given, source, shape, 1) if shared is None else shared
    else:
        shared = per_feature(given, source, shape)
    # With axes of length 1, values for each point can also be read as shared ones.
    has_more_axes = given.ndim > len(point) + is_basis or (
        is_basis and given.shape[1:] == (1, math.prod(point)) != point
    )
    counts = {source.count, (source.whole or source).count}
    is_one_each = given.ndim > 0 and len(given) in counts - {1}
    lists_a_position = kind == "masked" and given.shape == (1,) and point != (1,)
    if shared is not None and not (lists_a_position or (has_more_axes and is_one_each)):
        if is_one_each and not is_basis:
            _warn_if_also_own(_NOUNS[kind], given, shared, source, shape)
        return shared, False
    if (own := _own_rows(given, source, shape, is_basis)) is not None:
        return own, True
    sizes = ", ".join(["k"] * is_basis + [*map(str, point)])
    raise InputError(
        f"The {_NOUNS[kind]} has shape {given.shape}, which does not fit the data. Give it the "
        f"shape ({sizes}) for all the points, or ({source.count}, {sizes}) for each point's own."
    )


def _own_rows(given: np.ndarray, source: Source, shape: Shape, is_basis: bool) -> np.ndarray | None:
    if source.whole and len(given) == source.whole.count != source.count:
        given = given[source.positions]
    own = flat_rows(given, source, shape, 1 + is_basis)
    if own is None and not is_basis and given.ndim > 1 and len(given) == source.count:
        rows: Any = [per_feature(each, source, shape) for each in given]
        own = None if rows[0] is None else np.stack(rows)
    return own if own is not None and len(own) == source.count else None


def _warn_if_also_own(
    noun: str, given: np.ndarray, shared: np.ndarray, source: Source, shape: Shape
) -> None:
    """It may hold one number a point, or one picture a point where there are as many channels."""
    if given.size != len(given) and not (given.ndim == 3 and len(given) <= 4):
        return
    axes = len(given_shape(source, shape))
    rows = given[:, None] if given.ndim == 1 and axes > 1 else given
    own = _own_rows(rows, source, shape, is_basis=False)
    if own is not None and (own != shared).any():
        each = (len(given), *[1] * (axes + 1 - given.ndim), *given.shape[1:])
        warn(
            f"The {noun} has shape {given.shape}, and is read as one for all the points. For each "
            f"point's own, give it the shape {each}. To say that it is shared, give it the shape "
            f"{(1, *given.shape)}."
        )


def _warn_of_rounding(deviations: Floats, source: Source) -> None:
    """numpy gives a constant feature a deviation near its rounding error, and not 0."""
    rows = evenly_spaced(source.count, _FEWEST_FOR_SPREADS)
    values = source.points(rows).reshape(len(rows), -1)[:, : len(deviations)]
    least = np.minimum(10 * _ROUNDING * np.abs(values[0]), 1e-4 * deviations.max())
    is_tiny = (values == values[0]).all(axis=0) & (deviations > 0) & (deviations <= least)
    if is_tiny.any():
        warn(
            f"Feature {is_tiny.argmax()} seems constant, and its noise is as small as a rounding "
            "error, yet it counts as a dimension. Give constant features no noise, or use "
            "Noise.standardised."
        )


def _axes(scale: Floats, free: Flags) -> Basis:
    scale = scale * free
    outer = None if np.isin(scale, (0, 1)).all() else np.where(scale > 0, scale, 1)
    return Basis(Axes(np.flatnonzero(scale), len(free)), outer)


def _span(rows: Floats, free: Flags) -> Basis:
    rows = rows * free
    # Rows of any length count alike.
    rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    left, singular, right = np.linalg.svd(rows, full_matrices=False)
    kept = singular > _ROUNDING * singular[0]
    # The nearest orthonormal rows leave orthonormal ones as they are.
    basis = left @ right if kept.sum() == len(rows) else right[kept]
    return Basis(Span(basis * rows.any(axis=0)))


def _covariance(matrix: Any, source: Source, shape: Shape) -> Floats:
    if isinstance(matrix, pd.DataFrame) and matrix.index.equals(matrix.columns):
        matrix = pd.DataFrame(in_column_order(matrix, source, "covariance").T, columns=matrix.index)
    matrix, size = (
        in_column_order(matrix, source, "covariance"),
        math.prod(given_shape(source, shape)),
    )
    if matrix.shape != (size, size):
        raise InputError(
            f"The covariance has shape {matrix.shape}, and a point has {size:,} features. Give it "
            f"the shape ({size}, {size}), or use Noise.scaled for one deviation a feature."
        )
    scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    if (np.abs(matrix - matrix.T) > 100 * _ROUNDING * scale).any():
        raise InputError("The covariance is not symmetric. For a factor A, give A @ A.T.")
    if matrix.diagonal().min() < 0 or (np.abs(matrix) > (1 + 100 * _ROUNDING) * scale).any():
        raise _indefinite()
    return matrix if source.order is None else matrix[np.ix_(source.order, source.order)]


def _factored(matrix: Floats, free: Flags) -> Basis:
    """By way of the correlations, so that the rank does not depend on the features' units."""
    free = free & (matrix.diagonal() > 0)
    deviations = np.where(free, np.sqrt(matrix.diagonal()), 1)
    values, vectors = np.linalg.eigh(
        (matrix / np.outer(deviations, deviations))[np.ix_(free, free)]
    )
    largest, negative = values.max(initial=0), -values.min(initial=0)
    if negative > _ROUNDING * largest:
        raise _indefinite()
    least = _ROUNDING * largest
    if (matrix != matrix.astype(np.float32)).any():
        least = min(least, max(_DOUBLE_ROUNDING * largest, 10 * negative))
    if weak := np.count_nonzero((values > least) & (values <= _ROUNDING * largest)):
        warn(
            f"The covariance has a tiny variance in {weak} of its directions, and they count "
            "towards n. If they come from rounding, pass the matrix in float32 to drop them."
        )
    rows = np.zeros((np.count_nonzero(kept := values > least), len(free)))
    rows[:, free] = vectors.T[kept]
    return Basis(Span(rows), deviations, np.sqrt(values[kept]))


def _indefinite() -> InputError:
    return InputError(
        "The covariance is not positive semidefinite: it gives some direction a negative "
        "variance. Compute it from complete rows, or clip its eigenvalues at 0."
    )


def _cosines(shape: Shape, _values: None, free: Flags, keep: int, skip: int) -> Basis:
    if (axes := image_axes(shape, any_channels=True)) is None or not free.all():
        raise InputError(
            f"Noise.frequencies needs images, and a point has shape {shape}. Give points of shape "
            "(height, width), with any channels first or last, and fewer channels than rows or "
            "columns."
        )
    before, height, width, after = axes
    if keep > max(height, width):
        raise InputError(f"keep is {keep}, and the images are {height} × {width}. Lower it.")
    down, across = (fft.dct(np.eye(side), norm="ortho", axis=0)[:keep] for side in (height, width))
    kept = np.ones((before, len(down), len(across), after), bool)
    kept[:, :skip, :skip] = False
    return Basis(Cosines(down, across, Axes(np.flatnonzero(kept), kept.size), before, after))


def _standard_scale(
    data: Any, source: Source, shape: Shape, model_columns: Sequence[str]
) -> Floats:
    reference = _whole(source)
    if data is not None:
        reference = as_source(data, keeps_text=True)
        reference = replace(reference, divisor=_divisor_of(reference, source))
        if reference.columns and source.columns:
            reference = in_order_of(reference, source.columns)
        elif source.order is not None:
            reference = in_order_of(
                replace(reference, columns=source.given_columns), source.columns
            )
        elif None not in places_of(model_columns, reference.columns or ()):
            reference = in_order_of(reference, model_columns)
    if reference.count < 2:
        raise InputError(
            "Noise.standardised() needs at least two points to find their deviations. Pass more, "
            "or pass the training data to it, as in Noise.standardised(x_train)."
        )
    first, size = reference.points(np.array([0])), math.prod(shape)
    is_flat = first.size == size and size in shape
    if not is_flat and flat_rows(first, Source(1, reference.read), shape, 1) is None:
        raise InputError(
            f"The points given to Noise.standardised have shape {first.shape[1:]}, and the inputs "
            f"have {shape}. Give data of the same kind, with the axes in the same order."
        )
    return _deviations(reference, size)


def _divisor_of(reference: Source, inputs: Source) -> int:
    """What brings the reference to the scale on which the inputs are measured."""

    def sample(source: Source) -> Floats:
        return source.points(evenly_spaced(source.count, _FEWEST_ROWS))

    white, exceeds_one = reference.full_scale, (sample(replace(reference, divisor=1)) > 1).any()
    if inputs.divisor is not None:
        return inputs.divisor if white > 1 or exceeds_one else 1
    if white == 1 or not exceeds_one:
        return 1
    # Resizing and attacks leave pixels a little outside [0, 1].
    if ((values := sample(inputs)) < -0.25).any():
        raise InputError(
            "Noise.standardised was given bytes, and the inputs have negative values. Give it "
            "data that are normalised as the inputs are."
        )
    return 1 if (values > 2).any() else white


def _whole(source: Source) -> Source:
    """All the points of the file, so that the choice among them changes no deviation."""
    whole = replace(source.whole or source, divisor=source.divisor)
    return in_order_of(whole, source.columns)


def _deviations(source: Source, size: int) -> Floats:
    chosen = evenly_spaced(source.count, max(_MOST_NUMBERS // size, _FEWEST_ROWS))
    sums, first = np.zeros((3, size)), np.full(size, np.nan)
    for rows in blocks(len(chosen), max(_CHUNK // size, 1)):
        points = source.points(chosen[rows]).reshape(len(rows), size).astype(np.float64)
        known = np.isfinite(points)
        # Measured from its first value, a constant feature gives exactly 0.
        first = np.where(np.isfinite(first), first, points[known.argmax(axis=0), range(size)])
        moves = np.subtract(points, first, out=np.zeros_like(points), where=known)
        sums += known.sum(axis=0), moves.sum(axis=0), (moves**2).sum(axis=0)
    mean, square = sums[1:] / sums[0].clip(1)
    return np.sqrt((square - mean**2).clip(0))


def _is_one(source: Source, column: int) -> bool:
    return bool((source.points(evenly_spaced(source.count, _FEWEST_ROWS))[:, column] == 1).all())


def warn_of_intercept(source: Source) -> None:
    """statsmodels and patsy give the intercept a column of ones, under one of these names."""
    for k, name in enumerate(source.columns or ()):
        if name in ("const", "Intercept") and _is_one(source, k):
            warn(
                f"The column {name!r} looks like an intercept, and round noise moves it too. To "
                "keep it fixed, list the other columns in noise=empirical.Noise.masked(columns)."
            )


def warn_of_uneven_spreads(source: Source, shape: Shape) -> None:
    """Features that are mostly constant, such as the rim of a flattened image, do not count."""
    whole = _whole(source)
    if len(shape) != 1 or (count := min(whole.count, _FEWEST_ROWS)) < _FEWEST_FOR_SPREADS:
        return
    count = min(count, max(_CHUNK // shape[0], _FEWEST_FOR_SPREADS))
    points = whole.points(evenly_spaced(whole.count, count)).reshape(count, -1)
    if points.shape[1:] != shape:
        return
    frame = pd.DataFrame(np.where(np.isfinite(points), points, np.nan), columns=source.columns)
    varies = (frame.quantile(0.75) > frame.quantile(0.25)) & ~source.is_category
    spreads = frame.std()[varies.to_numpy()]
    if spreads.max() >= _UNEVEN * spreads.min():
        warn(
            f"The features' spreads run from {spreads.min():.2g} (feature {spreads.idxmin()!r}) to "
            f"{spreads.max():.2g} (feature {spreads.idxmax()!r}). Round noise moves them all "
            "equally far, so the result depends on their units. Pass "
            "noise=empirical.Noise.standardised() (--noise standardised)."
        )
