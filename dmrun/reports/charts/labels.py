"""Formatting and sorting of chart labels."""

import re
from collections.abc import Hashable, Iterable
from typing import TypeVar

LabelT = TypeVar("LabelT", bound=Hashable)

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f]")
# The integer part of a number: digits that do not follow a digit or a decimal point.
INTEGER_PART_PATTERN = re.compile(r"(?<![\d.])\d+")
PADDED_DIGIT_COUNT = 20
PUBLISHED_MARK = "†"
PUBLISHED_NOTE = f"{PUBLISHED_MARK} Published scores, not run here."


def format_label(value: object, max_length: int = 26) -> str:
    """Format `value` on one line, and truncate it to `max_length` characters."""
    text = f"{value:g}" if isinstance(value, float) else str(value)
    text = CONTROL_CHARACTER_PATTERN.sub(" ", text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def sort_unique_labels(labels: Iterable[LabelT]) -> list[LabelT]:
    """Return the distinct `labels` in natural order, in which "SD 5" precedes "SD 10"."""
    return sorted(set(labels), key=_pad_integers)


def _pad_integers(label: object) -> str:
    return INTEGER_PART_PATTERN.sub(lambda match: match[0].zfill(PADDED_DIGIT_COUNT), str(label))
