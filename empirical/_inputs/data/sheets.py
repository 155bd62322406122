"""Text files of cells: their delimiter, and which cells are numbers."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from empirical._errors import InputError

SAMPLE_ROWS = 200
_NUMBER_LIKE = "[+-]?[.,]?\\d[\\d.,' \u00a0\u202f’]*([eE][+-]?\\d+)?|(?i:true|false)"
_MISSING = r"(?i)(|[?.-]|[+-]?(nan|inf|infinity)|na|n/a|null|none|<na>|#[a-z/0]+[!?]?)"
_QUOTED = re.compile(r'"(?<![^;\t|, \n]")[^"]*(""[^"]*)*"')
# Lines whose cells are separated by spaces, though they hold another delimiter too. In "1,5 2,5"
# the spaces separate the cells, and in "1, 5" or "1,big cat" the commas do.
_SPACED = {
    ",": re.compile(r"[+-]?\d+(,\d+)?(\s+[+-]?\d+(,\d+)?)+(\s+\w+)?\s*$"),
    "\t": re.compile(r"[\d\s.eE+-]*(\d |\.\d+) +[+-]?\.?\d"),
}
_ROW_END, _UNUSED = "\x01", "\x02"


@dataclass(frozen=True)
class Sheet:
    """Cells as codes that stand for their texts, so that each text is examined only once."""

    path: Path
    delimiter: str
    texts: pd.Series
    is_number: np.ndarray
    is_word: np.ndarray
    """For each text. One that is neither a number nor a word is a missing value."""
    codes: np.ndarray
    """An empty cell has code 0."""
    lines: np.ndarray
    """The line on which each row begins."""
    widths: np.ndarray
    """The cells of each row, empty ones included."""

    def rows(self, which: np.ndarray | slice) -> "Sheet":
        return replace(
            self, codes=self.codes[which], lines=self.lines[which], widths=self.widths[which]
        )

    def cells(self, codes: np.ndarray) -> list[str]:
        return self.texts.iloc[codes].tolist()

    def matching(self, pattern: str, codes: np.ndarray) -> np.ndarray:
        return self.texts.iloc[codes].str.fullmatch(pattern).to_numpy(bool)

    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells of the first rows are numbers, and which are words."""
        return self.is_number[self.codes[:SAMPLE_ROWS]], self.is_word[self.codes[:SAMPLE_ROWS]]

    def at(self, row: int, column: int) -> str:
        text = self.texts.iloc[self.codes[row, column]]
        return f"Line {self.lines[row]} of {self.path} has {text!r}"


def read_text(path: Path) -> str:
    not_text = InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text from error
    if any(mark in text for mark in ("\0", _ROW_END, _UNUSED)):
        raise not_text
    return text


def read_sheet(path: Path, delimiters: str = ";\t|, ", has_quoting: bool = True) -> Sheet:
    """Every row that is not empty, padded to one width."""
    text = read_text(path)
    delimiter = _delimiter(text, delimiters)
    cells = _cells(path, text, delimiter, has_quoting).dictionary_encode()
    codes, texts = cells.indices.to_numpy(), pd.Series(cells.dictionary, dtype="string[pyarrow]")
    ends, filled = np.flatnonzero(codes == 1), np.flatnonzero(codes > 1)
    if not len(filled):
        raise InputError(f"{path} is empty. It needs one point a row.")
    breaks = codes == 1
    if '"' in text:  # A quoted cell may hold line breaks.
        breaks = texts.str.count(_ROW_END).to_numpy(int)[codes]
        texts = texts.str.replace(_ROW_END.join(2 * delimiter), "\n", regex=False).str.strip()
    starts = ends[np.cumsum(codes == 1)[filled] - 1] + 1
    is_first = np.diff(starts, prepend=0) > 0
    rows, columns = np.cumsum(is_first) - 1, filled - starts
    lines = np.cumsum(breaks)[starts[is_first] - 1]
    if len(lines) * columns.max() > 100 * len(codes):
        raise InputError(
            f"Line {lines[rows[columns.argmax()]]} of {path} has {columns.max() + 1} cells, far "
            "more than the others. Mend or remove it."
        )
    grid = np.zeros((len(lines), columns.max() + 1), np.int32)
    grid[rows, columns] = codes[filled]
    if "−" in text:  # A typeset minus sign becomes a plain one, but only in numbers.
        signed = texts.str.replace("−", "-")
        texts = texts.mask(signed.str.fullmatch(_NUMBER_LIKE), signed)
    is_number = texts.str.fullmatch(_NUMBER_LIKE).to_numpy(bool)
    is_word = ~is_number
    is_word[~is_number] = ~texts[~is_number].str.fullmatch(_MISSING).to_numpy(bool)
    widths = ends[np.searchsorted(ends, starts[is_first])] - starts[is_first]
    return Sheet(path, delimiter, texts, is_number, is_word, grid, lines, widths)


def _cells(path: Path, text: str, delimiter: str, has_quoting: bool) -> pa.Array:
    """An empty cell, and then all the cells, with `_ROW_END` before and after each row.

    pandas reads them as a single column. It would take far longer over thousands of columns, and
    would need to know the width of the longest row.
    """
    text = text.replace("\t", " " if delimiter == " " else "\t")
    try:
        column = pd.read_csv(
            io.BytesIO(f"{text}\n".replace("\n", _ROW_END.join(2 * delimiter)).encode()),
            sep=_UNUSED,
            lineterminator=delimiter,
            names=["cell"],
            dtype=object,
            na_filter=False,
            quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
            skip_blank_lines=delimiter == " ",
            skipinitialspace=delimiter != " ",
        )["cell"]
    except pd.errors.ParserError as error:
        line = next((k for k, row in enumerate(text.split("\n"), 1) if row.count('"') % 2), 1)
        raise InputError(
            f"{path} has a quote that is never closed, on line {line} or later. Close or remove it."
        ) from error
    cells = pa.array(np.append(np.array(["", _ROW_END], object), column), pa.large_string())
    return pc.utf8_trim_whitespace(cells)


def _delimiter(text: str, delimiters: str) -> str:
    """The first that splits most lines. Commas come late, as they may be decimal marks."""
    head = [line[0] for line in islice(re.finditer(r"\S.*", text), SAMPLE_ROWS)]
    head = [line for line in head if not line.startswith("#")] or head
    lines = [line.strip(" ") for line in _QUOTED.sub("quoted", "\n".join(head)).split("\n")]
    splitting = [mark for mark in delimiters if usual([mark in line for line in lines])]
    spaced = _SPACED.get(splitting[0]) if splitting[1:] == [" "] else None
    if spaced and usual([bool(spaced.match(line)) for line in lines]):
        return " "
    return splitting[0] if splitting else delimiters[0]


def usual(values: list[int]) -> int:
    """The commonest value, and of several the largest."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def as_numbers(sheet: Sheet, columns: list[int], decimal: str | None) -> np.ndarray:
    """The value of each of the sheet's texts in these columns, or NaN."""
    codes = sheet.codes[:, columns]
    used = np.zeros(len(sheet.texts), bool)
    used[codes] = True
    texts = sheet.texts[used & sheet.is_number]
    if decimal is None:
        decimal, doubtful = _decimal_mark(texts, sheet.delimiter)
        if doubtful is not None:
            row, column = np.argwhere(codes == doubtful)[0]
            raise InputError(
                f"{sheet.at(row, columns[column])}, and the decimal mark is ambiguous. Pass "
                "--decimal ',' or --decimal '.'."
            )
    separator = "[{} \u00a0\u202f'’]".format("." if decimal == "," else ",")
    grouped = texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d*)?")
    if grouped.any():
        texts = texts.mask(grouped, texts.str.replace(separator, "", regex=True))
    is_plain = texts.str.fullmatch(rf"[+-]?(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][+-]?\d+)?")
    plain, truths = texts[is_plain], texts[~is_plain].str.lower().map({"false": 0.0, "true": 1.0})
    values = np.full(len(sheet.texts), np.nan)
    values[plain.index] = plain.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float)
    values[truths.index] = truths.to_numpy(float, na_value=np.nan)
    return values


def _decimal_mark(texts: pd.Series, delimiter: str) -> tuple[str, int | None]:
    """The mark, and the code of a number that leaves it in doubt."""
    has = {mark: texts.str.contains(mark, regex=False) for mark in ",."}
    if len(both := texts[has[","] & has["."]]):
        return max(",.", key=both.iloc[0].rfind), None
    mark = "," if has[","].any() else "."
    marked = texts[has[mark]]
    could_group = marked.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+").all()
    is_mixed = mark == "," and has["."].any()
    if len(marked) and (is_mixed or (could_group and (mark == "," or delimiter == ";"))):
        return mark, marked.index[0]
    return mark, None
