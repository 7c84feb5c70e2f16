"""`on_error="replace"`: another row in place of a bad one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import SampleError, WarnOnce
from ..samplers import Sampler, substitute_classes
from .randomness import Purpose, SampleKeys

ONLY_IN_TRAINING = 'on_error="replace" applies only in training: elsewhere it would misalign results.'

_MAX_TRIES = 32


class Replacement(NamedTuple):
    row: int
    column: str | None
    path: str | None
    message: str
    epoch: int
    replacement: int

    @classmethod
    def of(cls, error: SampleError, epoch: int, replacement: int) -> Replacement:
        return cls(error.row or 0, error.column, error.path, str(error), epoch, replacement)


class BadRowPolicy(NamedTuple):
    training: bool
    replace: bool  # whether the user has asked for it
    sampler: Sampler | None  # which decides the rows that may stand in for one another

    @property
    def hint(self) -> str:
        """The end of a bad row's error."""
        if self.training and self.replace:
            return ". Too many rows are bad: no good one was found to replace it."
        if self.training:
            return ', or pass on_error="replace".'
        if self.replace:
            return f". {ONLY_IN_TRAINING}"
        return "."


RAISE = BadRowPolicy(training=False, replace=False, sampler=None)


class Substitutes:
    """The rows that may stand in for a bad one. Finding them costs the same however many rows there are."""

    def __init__(self, df: pd.DataFrame, policy: BadRowPolicy) -> None:
        self._allowed = policy.training and policy.replace
        if not self._allowed:
            return
        self._codes = substitute_classes(policy.sampler, df)
        by_class = np.argsort(self._codes, kind="stable")
        self._class_rows = np.split(by_class, np.bincount(self._codes).cumsum()[:-1])

    def row_then_substitutes(self, row: int, key: SampleKeys) -> Iterator[int]:
        yield row
        if not self._allowed:
            return
        rows = self._class_rows[self._codes[row]]
        (rng,) = key.generators(Purpose.REPLACEMENT)
        others = len(rows) - 1
        picks = rng.choice(others, min(others, _MAX_TRIES), replace=False)
        picks[picks >= rows.searchsorted(row)] += 1  # Step over the bad row itself.
        yield from rows[picks].tolist()


class BadRows:
    """The latest replacement of each bad row, and the limit on their number."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._latest: dict[str, Replacement] = {}
        self._warn_once = WarnOnce()

    def record(self, replacements: list[Replacement], row_count: int) -> None:
        limit = self._limit
        if limit is None:
            limit = min(max(10, row_count // 20), max(1, row_count // 3))
        for replacement in replacements:
            # By file or record, because `update` renumbers the rows.
            self._latest[replacement.message.partition(": ")[2]] = replacement
            if len(self._latest) > limit:
                raise SampleError(
                    f"{len(self._latest)} of {row_count} rows are bad, more than max_bad_rows={limit}",
                    f"Find them all with check_manifest. The latest: {replacement.message}",
                )
            self._warn_once(
                "replaced",
                f"{replacement.message} Row {replacement.replacement} takes its place. "
                "Further bad rows are replaced without a warning; seq.replaced lists them all.",
            )

    def table(self) -> pd.DataFrame:
        replacements = sorted(self._latest.values(), key=lambda replacement: replacement.row)
        return pd.DataFrame(replacements, columns=Replacement._fields)
