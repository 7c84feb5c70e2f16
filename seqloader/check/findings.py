"""What the checks find, before it becomes a report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

# Each kind of problem and what it means, in the order in which reports list them.
KINDS = {
    "missing": "The file is not there, or the cell is empty",
    "unreadable": "The file is damaged, or is not a picture",
    "truncated": "The file is empty or cut off",
    "too_large": "The file is past the limit on bytes or pixels",
    "size": "The size does not agree with its partner's",
    "blank": "Every pixel is the same",
    "not_finite": "Some values are NaN or infinite",
    "duplicate": "An earlier row has the same picture",
    "conflict": "Another row has the same picture with a different target",
    "leak": "The same part, picture or an altered copy of it is in an earlier split",
    "mismatch": "The two pictures do not belong together",
}


class Problem(NamedTuple):
    row: int
    column: int
    kind: str
    message: str
    other_row: int | None = None  # what a duplicate, conflict or leak repeats; the input that a mismatched target fits
    partner_column: int | None = None  # the input of a mismatched or conflicting target, which is in `column`


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    copies: list[Problem] = field(default_factory=list)  # altered copies within a split, which are no problems


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
