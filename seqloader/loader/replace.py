"""`on_error="replace"`: another row in place of a bad one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import SampleError, WarnOnce
from ..samplers import class_codes
from .randomness import Purpose
from .samples import SampleKey

ONLY_IN_TRAINING = 'on_error="replace" applies only in training: elsewhere it would misalign results.'

_MOST_TRIES = 32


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


class Substitutes:
    """The rows that may stand in for a bad one: those of its class, if the sampler goes by class."""

    def __init__(self, df: pd.DataFrame, class_column: str | None) -> None:
        self._codes = np.zeros(len(df), np.int8) if class_column is None else class_codes(df, class_column)[0]

    def candidates(self, row: int, draw: SampleKey) -> list[int]:
        others = np.flatnonzero(self._codes == self._codes[row])
        others = others[others != row]
        rng = draw.generator(Purpose.REPLACEMENT)
        return rng.choice(others, min(len(others), _MOST_TRIES), replace=False).tolist()


class BadRows:
    """The latest replacement of each bad row, and the limit on their number."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._latest: dict[str, Replacement] = {}
        self._warn_once = WarnOnce()

    def record(self, replacements: list[Replacement], row_count: int) -> None:
        default_limit = min(max(10, row_count // 20), max(1, row_count // 3))
        limit = default_limit if self._limit is None else self._limit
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
