"""How the work at a point ended."""

from enum import StrEnum
from typing import Any, Self

# Parts of reasons that summaries repeat.
UNTRUSTED = "the errors cannot be trusted"
UNEVEN = "the scores' slope varies widely from place to place, so the errors may be too small"
OWN_TARGET = "the only target is the point's own label"
OVERESTIMATED = "no saturation can exceed 1, so the search has overestimated the distances"


class Status(StrEnum):
    """The values of the ``status`` column. Tables hold plain strings, which equal these.

    >>> Status("budget_spent").remedy
    'Raise max_evaluations, or loosen rtol.'
    """

    remedy: str
    """What to do about such a row. Its ``reason`` column says more."""

    OK = "ok", ""
    MISCLASSIFIED = "misclassified", "If there are many, check the labels and the preprocessing."
    NO_BOUNDARY = "no_boundary", "Try another volume, or a larger radius or time."
    BUDGET_SPENT = "budget_spent", "Raise max_evaluations, or loosen rtol."
    UNRELIABLE = "unreliable", "Use method='plain', which does not rely on the scores."
    FAILED = "failed", "The reason column says whether to pass bounds, steps or float64 inputs."
    ABSTAINED = "abstained", "Raise samples, or lower sigma."

    def __new__(cls, value: str, remedy: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.remedy = value, remedy
        return member

    def because(self, reason: str) -> dict[str, Any]:
        """The ``status`` and ``reason`` columns of a row."""
        return {"status": self.value, "reason": reason}
