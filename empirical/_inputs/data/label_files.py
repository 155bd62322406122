"""Labels that come in a file of their own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._inputs.data import benchmark_sets
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.damage import reading
from empirical._inputs.data.files import TEXT_SUFFIXES, ReadOptions, read_data
from empirical._inputs.data.images import is_image
from empirical._inputs.data.sheets import read_sheet
from empirical._inputs.data.source import Source, find_key, label_key, listed
from empirical._inputs.data.tables import labels_in

_BY_NAME = "The labels are matched to the images by their names."
_BY_POSITION = (
    "The labels are matched to the points by position. Image files are sorted by folder and then "
    "by name, so 10.png comes before 2.png."
)


def with_labels_from(path: Path, source: Source, options: ReadOptions) -> Source:
    notes = [f"Labels come from {path.name}."]
    with reading(path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            labels, more = _read_lines(path, options.table, source)
            notes += more
        elif path.suffix.lower() != ".npy" and ("idx" in path.name or "ubyte" in path.name):
            labels = benchmark_sets.read_idx_array(path)
        else:
            labels = _read_labels(path, source, options)
    if source.files and _BY_NAME not in notes:
        notes.append(_BY_POSITION)
    labelled = source.without_labels().with_labels(labels).noting(notes)
    return replace(labelled, classes=source.classes if _names_hold(source, labels) else None)


def _read_labels(path: Path, source: Source, options: ReadOptions) -> np.ndarray:
    """The named column or array, or else those that the file's reader takes for labels."""
    suffix, given = path.suffix.lower(), options.table.label_column or ""
    # If the data are a table, the option may name one of its columns instead.
    name = (given or None) if source.columns is None else None
    options = ReadOptions(options.split, options.trust)
    if suffix == ".parquet":  # `read_parquet` would ask for a column of features too.
        frame = pd.read_parquet(path)
        if given and (key := find_key(list(frame), [given.strip().lower()])) is not None:
            return frame[key].to_numpy()
        if name:
            raise InputError(
                f"{path} has no column {name!r}, only {listed(list(frame))}. Name one."
            )
        if frame.shape[1] == 1:
            return frame.iloc[:, 0].to_numpy()
    if name and suffix != ".mat":  # MATLAB's labels take their shape from the file's inputs.
        held = read_data(path, replace(options, table=TableOptions(columns=[name])))
        return held.read(np.arange(held.count))
    held = read_data(path, replace(options, table=TableOptions(label_column=name)))
    return (held.read_labels or held.read)(np.arange(held.count))


def _names_hold(source: Source, labels: np.ndarray) -> bool:
    """Whether the points of each named class mostly have its number among the new labels."""
    numbers = pd.to_numeric(pd.Series(np.ravel(labels)), errors="coerce").replace(-1, 0)
    if not (source.classes and source.read_labels) or len(numbers) != source.count:
        return True
    own = pd.Index(source.classes).get_indexer(source.read_labels(np.arange(source.count)))
    usual = numbers[own >= 0].dropna().groupby(pd.Series(own)).agg(lambda each: each.mode()[0])
    return bool((usual == usual.index).all())


def _read_lines(path: Path, options: TableOptions, source: Source) -> tuple[np.ndarray, list[str]]:
    """A text file of labels for these points, under any titles and heading; and notes."""
    sheet, count = read_sheet(path, ";\t,"), source.count
    sheet = replace(sheet, codes=sheet.codes[:, sheet.codes.any(axis=0)])
    above = len(sheet.codes) - count
    body, top = sheet.codes[max(above, 0) :], sheet.codes[: max(above, 0)]
    wanted = options.label_column and [options.label_column.strip().lower()]
    heading = sheet.cells(top[-1]) if len(top) else []
    key = find_key(heading, wanted) if wanted else label_key(heading)
    used = np.flatnonzero(body.any(axis=0))
    # pandas heads its column of row numbers with nothing.
    is_indexed = len(used) == 2 and heading[:1] == [""]
    used = used[is_indexed:]
    if key is None and len(used) > 1:
        raise InputError(
            f"{path} has several columns, and {len(sheet.codes)} rows for {count} points. It "
            "needs one row a point, under a header that has 'label' or the name in --label-column."
        )
    column = used[0] if key is None else heading.index(key)
    # A line above the labels is a title only if it could not be a label itself.
    titles = top[:, column]
    are_numbers = sheet.is_number[body[:, column]].all()
    is_label = sheet.is_number[titles] | np.isin(titles, body[:, column])
    is_pandas_heading = sheet.cells(titles) == ["0"]
    if is_pandas_heading and are_numbers and not (is_indexed or options.header):
        raise InputError(
            f"{path} has {count + 1} labels for {count} points. If its first line is the header "
            "that pandas writes, pass --header."
        )
    if key is None and is_label.any() and not is_pandas_heading:
        return labels_in(sheet, column), []
    notes = [f"The labels in {path.name} begin on line {sheet.lines[above]}."] if above > 0 else []
    labels = labels_in(sheet.rows(slice(max(above, 0), None)), column)
    if label_key([labels[0]]) and labels[0] not in labels[1:]:
        return labels[1:], notes
    for other in (each for k, each in enumerate(body.T) if source.files and k != column):
        if (rows := _rows_of(source.files, sheet.cells(other))) is not None:
            return labels[rows], [*notes, _BY_NAME]
    return labels, notes


def _rows_of(files: Sequence[Path], cells: list[str]) -> np.ndarray | None:
    """Each file's row, if the cells name exactly these files, with or without their endings."""
    named = [PureWindowsPath(cell) for cell in cells]
    paths = [path.with_suffix("") if is_image(path) else path for path in named]
    for depth in (1, 2):  # Files in different folders may have the same name.
        given = pd.Index(["/".join(path.parts[-depth:]) for path in paths])
        wanted = ["/".join(file.with_suffix("").parts[-depth:]) for file in files]
        if given.is_unique and sorted(given) == sorted(wanted):
            return given.get_indexer(wanted)
    return None
