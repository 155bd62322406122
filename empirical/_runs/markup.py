"""Tables of text in Markdown and LaTeX. Every cell stays text, whatever it holds."""

import re
import unicodedata

import pandas as pd

# pdflatex has these only as commands for mathematics.
_MATHEMATICS = {
    letter: "\\" + (name.capitalize() if letter.isupper() else name)
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
} | {
    "ϵ": r"\epsilon", "ϕ": r"\phi", "ℓ": r"\ell", "∞": r"\infty", "√": r"\surd", "−": "-",
    "≈": r"\approx", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "⁻": "^-",
    **{digit: f"^{k}" for k, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{digit: f"_{k}" for k, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}  # fmt: skip
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    **{mark: f"${form}$" for mark, form in _MATHEMATICS.items()},
}


def as_markdown(cells: pd.DataFrame, caption: str) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(cell.split()))

    rows = [map(text, cells.columns), ["---"] * cells.shape[1], *cells.map(text).to_numpy()]
    return "\n".join([text(caption), "", *(f"| {' | '.join(row)} |" for row in rows)]) + "\n"


def as_latex(cells: pd.DataFrame, caption: str) -> str:
    def text(cell: str) -> str:
        escaped = " ".join(cell.split()).translate(str.maketrans(_LATEX))
        return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.

    escaped = cells.map(text).rename(columns=text)
    return escaped.to_latex(index=False, escape=False, caption=text(caption))
