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
    "size": "The size differs from its partner's or from the rest",
    "blank": "Every pixel is the same",
    "not_finite": "Some values are NaN or infinite",
    "duplicate": "An earlier row has the same picture",
    "leak": "The same part or picture is in an earlier split",
    "mismatch": "The drawing does not belong to its render",
}


class Problem(NamedTuple):
    row: int
    column: int
    kind: str
    message: str
    other_row: int | None = None  # the row that a duplicate or leak repeats
    render_column: int | None = None  # what a mismatched drawing was laid on


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
