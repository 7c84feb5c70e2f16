"""Counts, sizes and channel statistics of a manifest."""

from __future__ import annotations

from collections import Counter, defaultdict
from concurrent.futures import Executor
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import cv2
import numpy as np
import pandas as pd

from ..errors import SampleError, warn
from ..images import PixelSettings, decode, prepare
from ..images.color import white_level
from ..manifest import (
    Columns,
    column_like,
    column_list,
    group_codes,
    numbers_then_text,
    require_columns,
    require_rows,
    with_index_columns,
)
from ..markup import escaped, html_notes, html_table, json_records, printable
from .findings import counted
from .pictures import read_file
from .table import Chunk, Table

_JSON_VERSION = 1
_MAX_LINES = 40
_RGB = PixelSettings("rgb")


@dataclass(frozen=True, repr=False, eq=False)
class Stats:
    """What a manifest holds. `manifest_stats` makes it.

    Attributes:
        rows: the number of rows.
        counts: the `by` columns, and the `rows` that each combination has.
        sizes: `column`, `height`, `width`, and the number of `files` of that size.
        channels: `column`, `channel`, `mean` and `std`.
        notes: what was left out.
    """

    rows: int
    counts: pd.DataFrame
    sizes: pd.DataFrame
    channels: pd.DataFrame
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """All of it, in values that `json.dumps` takes."""
        tables = {name: json_records(getattr(self, name)) for name in ("counts", "sizes", "channels")}
        return {"version": _JSON_VERSION, "rows": self.rows, **tables, "notes": list(self.notes)}

    def __repr__(self) -> str:
        blocks = [counted(self.rows, "row")]
        for title, table in self._tables().items():
            block = f"{title}\n{table.head(_MAX_LINES).to_string(index=False)}"
            if len(table) > _MAX_LINES:
                block += f"\n... and {len(table) - _MAX_LINES:,} more"
            blocks.append(block)
        return printable("\n\n".join([*blocks, *(f"Note: {note}" for note in self.notes)]))

    def _repr_html_(self) -> str:
        tables = "".join(
            f"<p><strong>{escaped(title)}</strong></p>{html_table(table, _MAX_LINES)}"
            for title, table in self._tables().items()
        )
        return f"<div><p>{counted(self.rows, 'row')}</p>{tables}{html_notes(self.notes)}</div>"

    def _tables(self) -> dict[str, pd.DataFrame]:
        # One short table for each column reads better than a line for every class at every angle.
        *by, total = self.counts.columns
        tables = {f"Rows by {name}": _summed(self.counts[[name]], self.counts[total]) for name in by}
        tables |= {"Sizes": self.sizes, "Channels": self.channels.round(4)}
        return {title: table for title, table in tables.items() if len(table)}


def manifest_stats(
    df: pd.DataFrame,
    *,
    columns: Columns = None,
    by: Columns | EllipsisType = ...,
    executor: Executor | None = None,
    progress: bool = True,
) -> Stats:
    """Count the rows, and read every picture for its size and the mean and deviation of its channels.

    The channel figures are over all pixels, on the scale that `Image` gives by default. Files that cannot be read
    are left out, with a warning.

    Args:
        df: the manifest.
        columns: the path columns. By default they are detected.
        by: the columns to count rows by. By default they are `Class` and `Angle`, as far as those exist.
        executor: runs the work, with the same result. By default there is a thread for each core.
        progress: whether to show a progress bar.
    """
    require_rows(df)
    table = Table(df, columns)
    df = with_index_columns(df)
    if by is ...:
        by = [found for name in ("Class", "Angle") if (found := column_like(df, name))]
    counts = _counts(table.first, column_list(by))

    totals: dict[int, _Totals] = defaultdict(_Totals)
    for _, of_chunk in table.map_chunks(_total, np.arange(len(table)), executor, "Measuring", progress):
        for column, part in enumerate(of_chunk):
            totals[column].add(part)

    sizes, channels, notes = [], [], []
    for name, total in zip(table.columns, totals.values(), strict=True):
        sizes += [(name, *size, files) for size, files in total.sizes.most_common()]
        channels += [(name, *channel) for channel in total.channels()]
        if total.unread:
            notes.append(
                f"Left out {counted(total.unread, 'file')} of column {name!r} that could not be read. "
                "check_manifest lists them."
            )
            warn(notes[-1])
    return Stats(
        len(df),
        counts,
        pd.DataFrame(sizes, columns=["column", "height", "width", "files"]),
        pd.DataFrame(channels, columns=["column", "channel", "mean", "std"]),
        notes,
    )


@dataclass
class _Totals:
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    moments: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))  # pixels, sum, squares; by channel
    colored: bool = False
    unread: int = 0

    def add(self, other: _Totals) -> None:
        self.sizes.update(other.sizes)
        self.moments += other.moments
        self.colored |= other.colored
        self.unread += other.unread

    def channels(self) -> list[tuple[str, float, float]]:
        if not self.sizes:
            return []
        mean, mean_square = self.moments[1:] / self.moments[0]
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        names = ["gray"]
        if self.colored:
            names = ["red", "green", "blue"]
        return list(zip(names, mean.tolist(), deviation.tolist(), strict=False))


def _total(chunk: Chunk) -> list[_Totals]:
    totals = [_Totals() for _ in chunk.paths[0]]
    for paths in chunk.paths:
        for total, path in zip(totals, paths, strict=True):
            total.add(_of_file(path))
    return totals


def _of_file(path: str | None) -> _Totals:
    try:
        decoded = decode(read_file(path))
        pixels = prepare(decoded, _RGB)
    except SampleError:
        return _Totals(unread=1)
    height, width = pixels.shape[:2]
    mean, deviation = (values.ravel() / white_level(pixels.dtype) for values in cv2.meanStdDev(pixels))
    moments = height * width * np.array([np.ones(3), mean, mean**2 + deviation**2])
    colored = decoded.palette is not None or decoded.pixels.shape[2] >= 3
    return _Totals(Counter([(height, width)]), moments, colored)


def _counts(df: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    require_columns(df, by)
    if not by:
        return pd.DataFrame({"rows": [len(df)]})
    return _summed(df[by], np.ones(len(df)))


def _summed(keys: pd.DataFrame, rows: Any) -> pd.DataFrame:
    """The distinct `keys` in natural order, each with its sum of `rows`."""
    codes = group_codes(keys)
    counts = keys.take(np.unique(codes, return_index=True)[1])
    ranks = [[numbers_then_text(cell) for cell in row] for row in counts.itertuples(index=False)]
    total_name = "rows"
    if total_name in keys:
        total_name = "rows_"
    counts = counts.assign(**{total_name: np.bincount(codes, rows).astype(np.int64)})
    return counts.take(sorted(range(len(ranks)), key=ranks.__getitem__)).reset_index(drop=True)
