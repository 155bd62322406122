"""Read the lists that options hold."""

import numpy as np

from empirical._errors import InputError


def parse_points(text: str | None, count: int) -> np.ndarray:
    """Positions from numbers and half-open ranges, such as ``0:100,250``."""
    if text is None:
        return np.arange(count)
    chosen: list[int] = []
    for part in text.split(","):
        try:
            ends = [int(end) if end.strip() else None for end in part.split(":")]
            positions = range(count)[slice(*ends)] if len(ends) > 1 else [int(part)]
        except (ValueError, TypeError):
            raise InputError(
                f"--points has {part!r}. Give numbers from 0 and ranges, such as 0:100,250."
            ) from None
        if len(positions) == 0 or not 0 <= positions[0] < count:
            raise InputError(f"--points {part} selects nothing: the data have {count:,} points.")
        chosen += positions
    return np.unique(chosen)


def parse_numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give numbers separated by commas.") from None


def parse_names(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]
