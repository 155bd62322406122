"""Tables with one point a row: CSV and Parquet."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from empirical._errors import InputError
from empirical._inputs.data.columns import TableOptions, choose_roles
from empirical._inputs.data.sheets import SAMPLE_ROWS, Sheet, as_numbers, read_sheet, usual
from empirical._inputs.data.source import Source, encoded, find_key, label_key, places_of

# A number with a unit, a currency or a percent sign: no remark, and not yet a number.
_ALMOST_A_NUMBER = r"[(+−-]?[$€£¥]?\s?[+−-]?[.,]?\d[\d.,\s]*(%|[$€£¥)-]|°?[A-Za-z]{1,3})"
# The cells of a text column that pandas, and so most models' training, reads as missing.
_MISSING_WORDS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<NA>", "#N/A")


def read_csv(path: Path, options: TableOptions) -> Source:
    sheet, names, places, notes = _headed(read_sheet(path), options)
    is_headless = bool(notes)
    numbers, words = sheet.kinds()
    almost = words.copy()
    almost[words] = sheet.matching(_ALMOST_A_NUMBER, sheet.codes[:SAMPLE_ROWS][words])
    if not (numbers | almost).any():
        raise InputError(
            f"{path} has no rows of numbers. It needs one point a row, with commas, semicolons, "
            "tabs or spaces between the cells."
        )
    # A column of mostly numbers is a feature whose other cells are refused, never a remark.
    is_text = (words & ~almost).any(axis=0) & (numbers.sum(axis=0) < words.sum(axis=0))
    spellings = _spellings(sheet, names, options)
    is_text[list(spellings)] = True
    texts = set(np.flatnonzero(is_text | ~sheet.codes.any(axis=0)).tolist())
    features, label, roles = choose_roles(path, names, texts, options, places=places)
    if label is None and not (options.columns or options.features):
        # Labels such as 1st or True look like numbers, but may be the only words in the table.
        lone = _without_plain_numbers(sheet)
        if len(lone) == 1 and len(features) > 1:
            texts.add(lone[0])
            features, label, roles = choose_roles(path, names, texts, options, places=places)
            roles.insert(0, f"Column {names[lone[0]]!r} is no feature, unless --columns names it.")
    worded = [k for k in features if is_text[k]]
    values = as_numbers(sheet, [k for k in features if k not in worded], options.decimal)
    # NaN stands for a missing value, and infinity for a cell that no model can take.
    unread = np.flatnonzero(np.isnan(values))
    is_wrong = (sheet.is_number | sheet.is_word)[unread] | sheet.matching("(?i).?inf.*", unread)
    values[unread[is_wrong]] = np.inf
    codes, categories = sheet.codes[:, features], {}
    for k in worded:
        cells = pd.Series(sheet.cells(sheet.codes[:, k]), dtype=object)
        readings = dict.fromkeys(_MISSING_WORDS, np.nan) | dict(spellings.get(k, {}))
        cells = cells.mask(cells.isin(list(readings)), cells.map(readings))
        own, categories[names[k]] = encoded(cells)
        codes[:, features.index(k)] = len(values) + own
        values = np.append(values, np.arange(own.max() + 1))
    # The cells of a short row may have slid to the left, unless all that it lacks is remarks.
    needed = max({*range(len(names))} - (texts - {label}), default=0)
    is_short = (sheet.widths < places[needed]) & (needed != label)

    def read(rows: np.ndarray) -> np.ndarray:
        return np.where(is_short[rows, None], np.inf, values[codes[rows]])

    def flaw(row: int) -> str:
        cells = values[codes[row]]
        is_wrong = np.isinf(cells) if np.isinf(cells).any() else np.isnan(cells)
        wrong = np.array(features)[is_wrong].tolist() or [needed]
        first = " If it is the header, pass --header." if row == 0 and is_headless else ""
        return (
            f"{sheet.at(row, wrong[0])} in column {names[wrong[0]]!r}, which is not a number. "
            f"Mend it, or choose other rows with --points or other columns with --columns.{first}"
        )

    columns = [names[k] for k in features]
    source = Source(len(codes), read, columns=columns, notes=notes + roles, flaw=flaw)
    source = replace(source, categories=categories)
    if label is None:
        return source
    labels = labels_in(sheet, label)
    classes = sorted(set(labels.tolist()) - {""}) if label in texts else None
    return replace(source.with_labels(labels), classes=classes)


def _without_plain_numbers(sheet: Sheet) -> list[int]:
    """The columns that hold only words, counting True and False as words."""
    numbers, words = sheet.kinds()
    truths = (
        sheet.texts.str.lower().isin(["true", "false"]).to_numpy(bool)[sheet.codes[:SAMPLE_ROWS]]
    )
    return np.flatnonzero((words | truths).any(axis=0) & ~(numbers & ~truths).any(axis=0)).tolist()


def _spellings(
    sheet: Sheet, names: list[str], options: TableOptions
) -> dict[int, Mapping[str, str]]:
    """For each column with texts that the model knows as categories, even such as 2 or 3+."""
    found, places = {}, places_of(list(options.spellings), names)
    for k, known in zip(places, options.spellings.values(), strict=True):
        if k is None:
            continue
        codes = sheet.codes[:, k]
        is_known = sheet.texts.isin(list(known)).to_numpy(bool)[codes] & (codes > 0)
        # Mostly unknown numbers are sorted into the categories by a step before the encoder.
        if is_known.sum() > (sheet.is_number[codes] & ~is_known).sum():
            found[k] = known
    return found


def labels_in(sheet: Sheet, column: int) -> np.ndarray:
    labels = sheet.texts.iloc[sheet.codes[:, column]]
    return labels.str.replace(r"^([+-]?\d+),(\d+)$", r"\1.\2", regex=True).to_numpy(str)


def _headed(sheet: Sheet, options: TableOptions) -> tuple[Sheet, list[str], list[int], list[str]]:
    """The rows of data without empty columns, the columns' names and positions, and notes."""
    sheet, skipped = _below_titles(sheet)
    has_header = _has_header(sheet, options) if options.header is None else options.header
    filled = sheet.codes > 0
    ends = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
    width = ends[0] if has_header else usual(ends[:SAMPLE_ROWS].tolist())
    if (long := ends > width).any():
        raise InputError(
            f"Line {sheet.lines[long.argmax()]} of {sheet.path} has {ends[long.argmax()]} cells, "
            f"and {'its header has' if has_header else 'most have'} {width}. Name every column, "
            "and put quotes around a cell that holds the delimiter."
        )
    sheet = replace(sheet, codes=sheet.codes[:, filled.any(axis=0)])
    places = (np.flatnonzero(filled.any(axis=0)) + 1).tolist()
    names = [f"column {place}" for place in places]
    if not has_header:
        above = ", and the text above it as titles" if skipped else ""
        note = f"Line {sheet.lines[0]} is read as the first point{above}; --header overrides this."
        return sheet, names, places, [note] * (options.header is None)
    given = sheet.cells(sheet.codes[0])
    # A first column with no name holds row numbers. numpy writes a header as a comment.
    is_asked_for = given[0] in (*options.features, *options.columns, options.label_column)
    first = given[0] if is_asked_for else given[0].lstrip("# ")
    names = [first, *(a or b for a, b in zip(given[1:], names[1:], strict=True))]
    return sheet.rows(slice(1, None)), names, places, []


def _below_titles(sheet: Sheet) -> tuple[Sheet, int]:
    """A title is a comment or fills few cells, and is followed by a header or holds no number."""
    numbers, words = sheet.kinds()
    counts = np.count_nonzero(sheet.codes[:SAMPLE_ROWS], axis=1)
    width = usual(counts[numbers.any(axis=1)].tolist() or [1])
    is_comment = sheet.matching("#.*", sheet.codes[:SAMPLE_ROWS, 0]) & words[:, 0]
    is_slight = words.any(axis=1) & (2 * counts <= width)
    is_header = 2 * words.sum(axis=1) > width
    start = int((~is_comment & ~is_slight).argmax())
    if start + 1 < len(words) and is_header[start + 1] and not numbers[start + 1].any():
        # A title may hold the delimiter. Unlike a header above units, it names no label.
        upper, lower = (sheet.cells(sheet.codes[k]) for k in (start, start + 1))
        is_short = counts[start] < min(width, counts[start + 1]) and upper[0] != ""
        filled = sheet.codes[start + 1][sheet.codes[start + 1] > 0]
        are_names = np.isin(sheet.codes[start + 1 :], filled).sum() == len(set(filled))
        are_names &= len(filled) >= width - (lower[0] == "")  # Row numbers have no name.
        if is_header[start] and are_names and not label_key(upper):
            start += bool(is_short or label_key(lower))
    if is_header[start] and not numbers[start].any():
        return sheet.rows(slice(start, None)), start
    start = int((~is_comment & ~(is_slight & ~numbers.any(axis=1))).argmax())
    if start and is_comment[start - 1] and counts[start - 1] >= width:
        codes = sheet.codes.copy()
        if sheet.cells(codes[start - 1, :1]) == ["#"]:  # With spaces, the mark is a cell.
            codes[start - 1] = np.append(codes[start - 1, 1:], 0)
        if np.count_nonzero(codes[start - 1]) == width:
            sheet, start = replace(sheet, codes=codes), start - 1
    return sheet.rows(slice(start, None)), start


def _has_header(sheet: Sheet, options: TableOptions) -> bool:
    numbers, words = sheet.kinds()
    known = [name.strip().lower() for name in (*options.features, options.label_column or "")]
    recurs = (sheet.codes[1:] == sheet.codes[0]).any(axis=0)
    unique = sheet.cells(sheet.codes[0, words[0] & ~recurs])
    if label_key(unique) or find_key(unique, known) or not numbers[0].any():
        return bool(words[0].any())
    # pandas names unnamed columns 0, 1, 2, …
    counted = sheet.cells(sheet.codes[0, numbers[0]])
    if counted == [str(k) for k in range(len(counted))] and len(counted) > 1:
        below = sheet.codes[1:SAMPLE_ROWS][numbers[1:]]
        return not sheet.matching(r"\d+", below).all() or len(counted) > 2
    years = [int(cell) for cell in counted if re.fullmatch(r"(19|20)\d\d", cell)]
    if words[0].any() and len(years) == len(counted) > 1 and set(np.diff(years)) == {1}:
        return True
    is_numeric = numbers[1:].sum(axis=0) > words[1:].sum(axis=0)
    return bool(2 * words[0, is_numeric].sum() > is_numeric.sum())


def read_parquet(path: Path, options: TableOptions) -> Source:
    file = pq.ParquetFile(path.absolute())
    schema = file.schema_arrow
    index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = [field for field in schema if field.name not in index_names]
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    texts = {k for k, field in enumerate(fields) if not any(kind(field.type) for kind in kinds)}
    names = [field.name for field in fields]
    never = (pa.types.is_temporal, pa.types.is_nested, pa.types.is_null)
    others = {k for k, field in enumerate(fields) if any(kind(field.type) for kind in never)}
    features, label, notes = choose_roles(path, names, texts, options, others=others)
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    starts = np.cumsum([0, *sizes])

    def read(rows: np.ndarray, columns: list[int]) -> list[pa.ChunkedArray]:
        owners = np.searchsorted(starts, rows, side="right") - 1
        wanted = [names[k] for k in columns]
        parts = [
            file.read_row_group(group, wanted).take(rows[owners == group] - starts[group])
            for group in np.unique(owners)
        ]
        table = pa.concat_tables(parts).take(np.argsort(np.argsort(owners, kind="stable")))
        return [table[name] for name in wanted]

    worded = {k: encoded(file.read([names[k]])[0].to_pandas()) for k in features if k in texts}

    def points(rows: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [
                worded[k][0][rows] if k in worded else column.cast(pa.float64(), safe=False)
                for k, column in zip(features, read(rows, features), strict=True)
            ]
        )

    labels = None if label is None else lambda rows: read(rows, [label])[0].to_pandas().to_numpy()
    source = Source(int(starts[-1]), points, labels, None, [names[k] for k in features], notes)
    return replace(source, categories={names[k]: values for k, (_, values) in worded.items()})
