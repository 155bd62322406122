"""Files of sentences, for a model of text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from empirical._errors import InputError
from empirical._inputs.data.columns import TableOptions, choose_roles
from empirical._inputs.data.damage import reading
from empirical._inputs.data.sheets import read_sheet, read_text, usual
from empirical._inputs.data.source import Source, find_key, from_array, unused_keys

_TEXT_KEYS = ("sentence", "text", "review", "content")
# A cell that goes on after a quotation, which shows that the file's quotes belong to its sentences.
_BARE_QUOTATION = re.compile(r'(?:^|\t)"[^"\t\n]+" *\S', re.MULTILINE)
_DOUBLED_QUOTE = re.compile(r'(?:^|\t)"[^\t\n]*""', re.MULTILINE)


def read_sentences(path: Path, options: TableOptions) -> Source:
    """A .txt file has one sentence a line, unless most lines have tabs. That makes it a table."""
    if len(options.columns) > 1:
        raise InputError(
            "--columns names several columns, and the model gets one sentence a row. Name one. To "
            "measure pairs of sentences, pass the tokenizer's output in Python."
        )
    wanted = [name.strip().lower() for name in options.columns] or _TEXT_KEYS
    with reading(path):
        match path.suffix.lower():
            case ".txt":
                lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
                if not usual(["\t" in line for line in lines] or [False]):
                    return from_array(np.array(lines, object))
                frame = _under_header(path, wanted)
            case ".csv" | ".tsv":
                frame = _under_header(path, wanted)
            case ".parquet":
                frame = pd.read_parquet(path.absolute())
            case _:
                raise InputError(
                    f"The model reads text, and {path} is no .txt, .csv, .tsv or .parquet file. "
                    "Save one sentence a line as .txt."
                )
    names = [str(name) or f"column {place}" for place, name in enumerate(frame.columns, 1)]
    if (key := find_key(names, wanted)) is None:
        raise _no_heading(path, wanted)
    (text,), label, notes = choose_roles(path, names, set(), replace(options, columns=[key]))
    source = from_array(frame.iloc[:, text].to_numpy(object)).noting(notes)
    if label is None:
        return source.noting(unused_keys([name for name in names if name != key]))
    return source.with_labels(np.array(frame.iloc[:, label].tolist()))


def _has_quoting(text: str) -> bool:
    """A file that doubles its quotes, or has some on most lines, may only have a bad row."""
    if not _BARE_QUOTATION.search(text) or _DOUBLED_QUOTE.search(text):
        return True
    return bool(usual(['"' in line for line in text.split("\n") if line.strip()]))


def _no_heading(path: Path, wanted: Sequence[str]) -> InputError:
    return InputError(
        f"{path} is a table, and has no column headed {' or '.join(map(repr, wanted))}. Head the "
        "column of sentences so, or name it with --columns."
    )


def _under_header(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    if re.fullmatch(r"-?\d+", wanted[0]):  # A row of data would pass for the header.
        raise InputError(f"Give --columns the heading of the sentences in {path}, not a number.")
    # Sentences are full of commas and semicolons, so only the header shows the delimiter.
    text = read_text(path)
    lines = text.replace('"', "").split("\n")
    marks = (mark for line in lines for mark in "\t;," if find_key(line.split(mark), wanted))
    if (delimiter := next(marks, None)) is None:
        raise _no_heading(path, wanted)
    sheet = read_sheet(path, delimiter, delimiter != "\t" or _has_quoting(text))
    cells = np.array(sheet.cells(sheet.codes.ravel()), object).reshape(sheet.codes.shape)
    top = next((k for k, row in enumerate(cells) if find_key(row, wanted)), 0)
    names, body = cells[top], cells[top + 1 :]
    if (spills := (body[:, np.flatnonzero(names).max() + 1 :] != "").any(axis=1)).any():
        raise InputError(
            f"Line {sheet.lines[top + 1 + spills.argmax()]} of {path} has more cells than its "
            "header. Put quotes around a sentence that holds the delimiter."
        )
    # Many files with tabs are written without quoting, and then a stray quote swallows rows.
    is_merged = sheet.texts.str.contains(r"\t.*\n|\n.*\t").to_numpy(bool)
    if delimiter == "\t" and (merged := is_merged[sheet.codes].any(axis=1)).any():
        raise InputError(
            f"Line {sheet.lines[merged.argmax()]} of {path} has a quote that is closed only in a "
            "later row. Close or remove it."
        )
    return pd.DataFrame(body, columns=names)
