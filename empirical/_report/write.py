"""`write_report`: results as one page."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from empirical._errors import InputError
from empirical._report import compression, curves, manifold, saturation
from empirical._report.blocks import Section
from empirical._report.page import render
from empirical._runs.compression import FORMAT as COMPRESSION
from empirical._runs.manifold import FORMAT as MANIFOLD
from empirical._runs.naming import RunLike, Runs, any_run, with_names
from empirical._runs.result import Measurement, RunResult
from empirical._runs.survey import Certificates, Survey
from empirical._store.files import user_path, write_whole
from empirical._store.folder import read_any_manifest

_RUNS: dict[type, Callable[[Any], list[Section]]] = {
    Measurement: saturation.sections,
    Survey: curves.survey_sections,
    Certificates: curves.certificate_sections,
}
_OTHER_RESULTS = {COMPRESSION: compression.sections, MANIFOLD: manifold.sections}


def write_report(
    runs: Runs, path: str | os.PathLike[str], *, title: str = "Decision boundaries"
) -> Path:
    """Write one self-contained HTML page, and return its path.

    ``runs`` is a result of `measure`, `survey` or `certify`, or a folder; or a list of them, or a
    dict that names them. The later runs are compared with the first. Folders of ``heattheory
    compress`` and ``heattheory manifold`` add their own sections.
    """
    path = user_path(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(
            f"The report would be written over {path}. Name a file that ends in .html."
        )
    named = with_names(runs)
    results: dict[str, RunResult] = {}
    others: list[Section] = []
    for name, run in named.items():
        if (sections := _other_sections(run)) is None:
            results[name] = any_run(run)
        else:
            others += [_under_name(name, part) if len(named) > 1 else part for part in sections]
    own: list[Section] = []
    for kind, sections_of in _RUNS.items():
        if alike := {name: run for name, run in results.items() if isinstance(run, kind)}:
            own += [section for section in sections_of(alike) if section.blocks]
    page = render(title, [*own, *others])
    write_whole(path, lambda file: file.write(page.encode(errors="replace")))
    return path


def _other_sections(run: RunLike) -> list[Section] | None:
    if isinstance(run, RunResult):
        return None
    manifest = read_any_manifest(Path(run))
    if manifest is None or manifest["format"] not in _OTHER_RESULTS:
        return None
    return _OTHER_RESULTS[manifest["format"]](Path(run))


def _under_name(name: str, section: Section) -> Section:
    findings = [f"{name}: {finding}" for finding in section.findings]
    return replace(section, title=f"{section.title}: {name}", findings=findings)
