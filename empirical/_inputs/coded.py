"""Columns of whole numbers that an estimator reads as categories, as a one-hot encoder does.

The least move makes such a value unknown, so the column must stay fixed.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from empirical._engine.arrays import Integers, blocks, evenly_spaced
from empirical._errors import warn
from empirical._inputs.data.source import Source, decoded, in_order_of, places_of
from empirical._inputs.model.fitted import known_columns, owner_of
from empirical._inputs.model.foreign import ScikitModel, is_classifier, is_estimator
from empirical._inputs.model.trees import Trees, is_booster, reads_codes, trees_in

_ROWS, _CHUNK_ROWS = 32, 4096
# Wider data, such as counts of words, would take too long to scan for rare values.
_MOST_SCANNED_COLUMNS = 1024
# A nudge of this share of a value changes a continuous score by far less than a jump does.
_NUDGE, _JUMP = 1e-6, 1e-4


def with_coded_columns(source: Source, model: Any) -> Source:
    """The columns that the model declares as categories, and those that nudges reveal."""
    model = owner_of(model)
    if not (is_classifier(model) or is_booster(model)) or source.points(np.array([0])).ndim != 2:
        return source
    is_named = source.columns is not None
    for trees in trees_in(model):
        is_text = np.broadcast_to(source.is_category, len(_names(source)))
        declared = [k for k in _declared(source, model, trees) if not is_text[k]]
        source = _held_fixed(source, declared, np.int64)
        if is_named and not trees.steps:
            source = _typed_as_in_fit(source, trees)
    return _held_fixed(source, _revealed(source, model)) if is_estimator(model) else source


def read_as_categories(source: Source, columns: Sequence[str], model: Any) -> dict[int, str]:
    """By position, the names of the columns that `with_coded_columns` would hold fixed.

    This is for a job that leaves the data as they are. The model may order ``columns`` otherwise.
    """
    places = places_of(wanted := known_columns(model), columns)
    if wanted and None not in places:
        source = in_order_of(replace(source, columns=columns), wanted)
    else:
        places = list(range(source.points(np.array([0])).size))
    coded = with_coded_columns(source, model)
    found = np.flatnonzero(coded.is_category).tolist()
    if found and is_booster(owner := owner_of(model)) and reads_codes(owner):
        warn(
            "The booster gets its categories in an array here, so it takes them for the codes 0, 1 "
            "and so on. If they are other numbers, replace them with their codes."
        )
    return {places[k]: columns[places[k]] if columns else _names(coded)[k] for k in found}


def note_on_fixed(names: Iterable[str]) -> str:
    return f"These columns hold categories, and stay fixed: {', '.join(map(repr, names))}."


def _names(source: Source) -> Sequence[str]:
    return source.columns or [f"feature {k}" for k in range(source.points(np.array([0])).shape[1])]


def _some_rows(source: Source) -> np.ndarray:
    return source.points(evenly_spaced(source.count, _ROWS)).astype(np.float64)


def _of_table(estimator: Any, source: Source) -> ScikitModel:
    names = _names(source)
    return ScikitModel(estimator, lambda points: decoded(points, names, source.categories))


def _declared(source: Source, model: Any, trees: Trees) -> list[int]:
    """The columns that reach the trees as categories."""
    names, wanted = _names(source), trees.categorical
    if not wanted or not trees.steps:
        return wanted if max(wanted, default=0) < len(names) else []

    estimator = _of_table(model, source)

    def arriving(rows: np.ndarray) -> np.ndarray:
        table: Any = estimator.table(rows)
        for step in trees.steps:
            table = step.transform(table)
        table = table.toarray() if scipy.sparse.issparse(table) else table
        return pd.DataFrame(table).iloc[:, wanted].to_numpy().astype(str)

    rows = _some_rows(source)
    if (before := _tried(arriving, rows)) is None:
        return []

    def is_passed_on(columns: Integers) -> bool:
        """A column that is only put into bins changes in one direction at most, and may move."""
        up, down = (_tried(arriving, nudged) for nudged in _nudged(rows, columns))
        if up is None or down is None:
            return len(columns) > 1
        return bool(((up != before) & (down != before)).any())

    return _found_by_halving(is_passed_on, np.arange(len(names)))


def _found_by_halving(may_hold: Callable[[Integers], bool], columns: Integers) -> list[int]:
    """The single columns that pass the test, sought only in the sets that pass it."""
    if not may_hold(columns):
        return []
    if len(columns) == 1:
        return columns.tolist()
    return [k for half in np.array_split(columns, 2) for k in _found_by_halving(may_hold, half)]


def _typed_as_in_fit(source: Source, trees: Trees) -> Source:
    """Trees that were fitted on pandas's type ``category`` need it, and a CSV file has none."""
    names, known = _names(source), source.categories
    columns = {k: known[name] for k, name in enumerate(names) if name in known}
    typed = trees.were_typed(columns)
    if sum(values.dtype == "category" for values in columns.values()) >= len(typed):
        return source
    return replace(source, categories={**known, **{names[k]: _typed(columns[k]) for k in typed}})


def _typed(values: pd.Series) -> pd.Series:
    """A missing value turns whole numbers into floats, which XGBoost refuses as categories."""
    if values.dtype.kind == "f" and not (values.dropna() % 1).any():
        return values.astype(pd.CategoricalDtype(values.dropna().astype(np.int64)))
    return values.astype("category")


def _revealed(source: Source, estimator: Any) -> list[int]:
    if (source.divisor or 1) > 1:
        return []
    rows = _some_rows(source)
    if rows.shape[1] <= _MOST_SCANNED_COLUMNS:
        rows = _with_rare_values(rows, source)
    model = _of_table(estimator, source)
    is_whole = ((rows == rows.round()) | np.isnan(rows)).all(axis=0) & ~source.is_category
    if not is_whole.any() or (scores := _scores(model, rows)) is None:
        return []
    return _found_by_halving(partial(_jumps, model, rows, scores), np.flatnonzero(is_whole))


def _held_fixed(source: Source, coded: list[int], kind: type | None = None) -> Source:
    """The model gets whole numbers as ``kind``, if that is given. CatBoost refuses floats."""
    if not coded:
        return source
    names = _names(source)
    whole = in_order_of(source.whole or source, source.columns)
    parts = [whole.points(part)[:, coded] for part in blocks(whole.count, _CHUNK_ROWS)]
    values = [np.unique(column) for column in np.concatenate(parts).T]

    def read(positions: np.ndarray) -> np.ndarray:
        points = source.points(positions)
        for k, known in zip(coded, values, strict=True):
            points[:, k] = np.searchsorted(known, points[:, k])
        return points

    exact = (known.astype(kind) if kind and not (known % 1).any() else known for known in values)
    categories = {names[k]: pd.Series(known) for k, known in zip(coded, exact, strict=True)}
    return replace(source, read=read, columns=names, categories={**source.categories, **categories})


def _with_rare_values(rows: np.ndarray, source: Source) -> np.ndarray:
    """Add a row with another value for each constant column.

    An encoder may treat one category as it treats unknown values, and then only the others jump.
    """
    constant = np.flatnonzero((rows == rows[0]).all(axis=0))
    for part in blocks(source.count, _CHUNK_ROWS):
        if not len(constant):
            break
        points = source.points(part)
        differs = (points[:, constant] != rows[0, constant]) & ~np.isnan(points[:, constant])
        found = differs.any(axis=0)
        rows = np.vstack([rows, points[np.unique(differs.argmax(axis=0)[found])]])
        constant = constant[~found]
    return rows


def _jumps(model: ScikitModel, rows: np.ndarray, scores: np.ndarray, columns: Integers) -> bool:
    """Whether nudging these columns makes the scores jump. A lone column must do so both ways."""
    up, down = (_scores(model, nudged) for nudged in _nudged(rows, columns))
    if up is None or down is None:
        return up is down
    if len(columns) > 1:
        return bool(np.abs(up + down - 2 * scores).max() > _JUMP)
    # A tree's threshold at the very value is crossed in one direction only.
    return bool(((np.abs(up - scores) > _JUMP) & (np.abs(up - down) < _JUMP)).any())


def _nudged(rows: np.ndarray, columns: Integers) -> tuple[np.ndarray, np.ndarray]:
    nudge = _NUDGE * (1 + np.abs(np.nan_to_num(rows))) * np.isin(np.arange(rows.shape[1]), columns)
    return rows + nudge, rows - nudge


def _scores(model: ScikitModel, rows: np.ndarray) -> np.ndarray | None:
    method = getattr(model, next(iter(model.outputs), "__call__"))
    return _tried(lambda points: np.asarray(method(points), float), rows)


def _tried(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(rows)
    except Exception:  # The check of the model explains any failure at the data themselves.
        return None
