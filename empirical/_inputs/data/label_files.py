"""Labels that come in a file of their own."""

from collections.abc import Iterable, Iterator, Sequence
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

_Columns = Iterable[list[str]]
"""A file's other columns as text. They are made on demand, since only images need them."""
_BY_NAME = "The labels are matched to the images by their names."
_BY_POSITION = (
    "The labels are matched to the points by position. Image files are sorted by folder and then "
    "by name, so 10.png comes before 2.png."
)


def with_labels_from(path: Path, source: Source, options: ReadOptions) -> Source:
    notes = [f"Labels come from {path.name}."]
    others: _Columns = ()
    with reading(path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            labels, others, more = _read_lines(path, options.table, source.count)
            notes += more
        elif path.suffix.lower() == ".parquet":
            labels, others = _read_frame(path, options.table.label_column)
        elif path.suffix.lower() != ".npy" and ("idx" in path.name or "ubyte" in path.name):
            labels = benchmark_sets.read_idx_array(path)
        else:
            labels = _read_array(path, options)
    if source.files:
        rows = _rows_of(source.files, others, path)
        labels = labels if rows is None else labels[rows]
        notes.append(_BY_POSITION if rows is None else _BY_NAME)
    labelled = source.without_labels().with_labels(labels).noting(notes)
    return replace(labelled, classes=source.classes if _names_hold(source, labels) else None)


def _read_array(path: Path, options: ReadOptions) -> np.ndarray:
    """The named array, or else the one that the file's reader takes for labels."""
    name, options = options.table.label_column, ReadOptions(options.split, options.trust)
    if name and path.suffix.lower() != ".mat":  # MATLAB's take their shape from the file's inputs.
        held = read_data(path, replace(options, table=TableOptions(columns=[name])))
        return held.read(np.arange(held.count))
    held = read_data(path, replace(options, table=TableOptions(label_column=name)))
    return (held.read_labels or held.read)(np.arange(held.count))


def _read_frame(path: Path, wanted: str | None) -> tuple[np.ndarray, _Columns]:
    """The labels in a Parquet file, and its other columns as text."""
    frame = pd.read_parquet(path.absolute())
    names = list(frame)
    key = find_key(names, [wanted.strip().lower()]) if wanted else label_key(names)
    if key is None and wanted:
        raise InputError(f"{path} has no column {wanted!r}, only {listed(names)}. Name one.")
    if key is None and len(names) > 1:
        labels = _read_array(path, ReadOptions())
    else:
        labels = frame.pop(names[0] if key is None else key).to_numpy()
    return labels, _columns_of(frame)


def _columns_of(frame: pd.DataFrame) -> Iterator[list[str]]:
    counts_rows = frame.index.dtype.kind == "i" and frame.index.name is None
    frame = frame.reset_index(drop=counts_rows, allow_duplicates=True)
    yield from frame.select_dtypes(exclude="floating").astype(str).T.to_numpy().tolist()


def _names_hold(source: Source, labels: np.ndarray) -> bool:
    """Whether the points of each named class mostly have its number among the new labels."""
    numbers = pd.to_numeric(pd.Series(np.ravel(labels)), errors="coerce").replace(-1, 0)
    if not (source.classes and source.read_labels) or len(numbers) != source.count:
        return True
    own = pd.Index(source.classes).get_indexer(source.read_labels(np.arange(source.count)))
    usual = numbers[own >= 0].dropna().groupby(pd.Series(own)).agg(lambda each: each.mode()[0])
    return bool((usual == usual.index).all())


def _read_lines(
    path: Path, options: TableOptions, count: int
) -> tuple[np.ndarray, _Columns, list[str]]:
    """The labels under any titles and heading of a text file, its other columns, and notes."""
    sheet = read_sheet(path, ";\t|,")
    if sheet.delimiter == "|" and sheet.widths[-count - 1 :].min() == 1:
        # A row has no bar, so the bars are within the labels.
        sheet = read_sheet(path, ";\t,")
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
        return labels_in(sheet, column), [], []
    notes = [f"The labels in {path.name} begin on line {sheet.lines[above]}."] if above > 0 else []
    labels = labels_in(sheet.rows(slice(max(above, 0), None)), column)
    if label_key([labels[0]]) and labels[0] not in labels[1:]:
        return labels[1:], [], notes
    # Numbers without a heading count the rows, and may equal the images' names by chance.
    is_named = ~sheet.is_number[body].all(axis=0) | (top[-1] > 0 if len(top) else False)
    return labels, (sheet.cells(body[:, k]) for k in np.flatnonzero(is_named) if k != column), notes


def _rows_of(files: Sequence[Path], columns: _Columns, path: Path) -> np.ndarray | None:
    """Each file's row, if a column names exactly these files, with or without their endings."""
    named = [list(map(PureWindowsPath, cells)) for cells in columns]
    with_endings = [column for column in named if any(map(is_image, column))]
    without = [column for column in named if not any(map(is_image, column))]
    for column in (*with_endings, *without):
        stems = [each.with_suffix("") if is_image(each) else each for each in column]
        for depth in (1, 2):  # Files in different folders may have the same name.
            given = pd.Index(["/".join(stem.parts[-depth:]) for stem in stems])
            wanted = ["/".join(file.with_suffix("").parts[-depth:]) for file in files]
            if given.is_unique and sorted(given) == sorted(wanted):
                return given.get_indexer(wanted)
    for column in with_endings:
        known = {each.stem for each in column}
        if 0 < len(lacking := [file.name for file in files if file.stem not in known]) < len(files):
            raise InputError(
                f"{path} names some of the images, but not {listed(lacking)}. Give each its row."
            )
    return None
