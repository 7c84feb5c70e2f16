"""`on_error="replace"`: another row in place of a bad one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import SampleError, WarnOnce
from ..samplers import split_by_class, substitute_classes
from .randomness import Picks, Purpose
from .settings import Settings
from .views import Groups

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

    @property
    def key(self) -> str:
        """A file or record is known without its row, which `update` renumbers. A picture in a cell has only its row."""
        if os.path.dirname(self.path or ""):
            return self.message.partition(": ")[2]
        return self.message

    def of_partner(self, row: int) -> Replacement:
        """That of a good row, whose sample had this bad one among its views."""
        return self._replace(row=row, message=f"Row {row} was replaced for a bad view. {self.message}")


class Substitutes:
    """The rows that may stand in for a bad one. Finding them costs the same however many rows there are."""

    def __init__(self, df: pd.DataFrame, settings: Settings, groups: Groups | None) -> None:
        self._settings = settings
        if settings.replaces_bad_rows:
            self._codes = substitute_classes(settings.sampler, df)
            rows = np.sort(groups.first_rows) if groups else np.arange(len(df))
            self._class_rows = split_by_class(rows, self._codes)

    def row_then_substitutes(self, pick: Picks) -> Iterator[int]:
        """The row of this one sample, and then those to try in its place. All patches of a row try the same."""
        (row,), (position,) = pick.rows, pick.positions
        yield row
        if not self._settings.replaces_bad_rows:
            return
        rows = self._class_rows[self._codes[row]]
        (rng,) = pick._replace(positions=(position // self._settings.per_image,)).generators(Purpose.REPLACEMENT)
        others = len(rows) - 1
        chosen = rng.choice(others, min(others, _MAX_TRIES), replace=False)
        chosen[chosen >= rows.searchsorted(row)] += 1  # Step over the bad row itself.
        yield from rows[chosen].tolist()

    def explained(self, error: SampleError) -> SampleError:
        """The error of a row that nothing has replaced, with the reason for that."""
        ending = "."
        if self._settings.replaces_bad_rows:
            ending = ". Too many rows are bad: no good one was found to replace it."
        elif self._settings.training:
            ending = ', or pass on_error="replace".'
        elif self._settings.on_error == "replace":
            ending = f". {ONLY_IN_TRAINING}"
        error.remedy = error.remedy.rstrip(".") + ending
        return error.at()


class BadRows:
    """The latest replacement of each bad row, and the limit on their number."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._latest: dict[str, Replacement] = {}
        self._displaced: dict[int, Replacement] = {}  # They are listed, but are not bad.
        self._warn_once = WarnOnce()

    def record(self, replacements: list[Replacement], displaced: list[Replacement], row_count: int) -> None:
        self._displaced.update({replacement.row: replacement for replacement in displaced})
        limit = self._limit
        if limit is None:
            limit = min(max(10, row_count // 20), max(1, row_count // 3))
        for replacement in replacements:
            self._latest[replacement.key] = replacement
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
        replacements = [*self._latest.values(), *self._displaced.values()]
        return pd.DataFrame(sorted(replacements, key=lambda each: each.row), columns=Replacement._fields)
