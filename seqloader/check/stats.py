"""Counts, sizes and channel statistics of a manifest."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from concurrent.futures import Executor
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import cv2
import numpy as np
import pandas as pd

from ..errors import SampleError, warn
from ..images.color import white_level
from ..manifest import (
    Columns,
    column_like,
    column_list,
    group_codes,
    numbers_then_text,
    require_columns,
    with_index_columns,
)
from ..text import escaped, html_notes, html_table, json_records, printable
from .columns import PictureColumn, PictureColumns
from .findings import counted
from .ids import IdCounts, count_ids
from .pictures import colors_or_bands
from .table import Chunk, Manifest, Table, rows_by_chunk

_JSON_VERSION = 1
_MAX_LINES = 40
_ID_COLUMNS = ["column", "id", "pixels", "share", "files"]
_COLORS = ("red", "green", "blue")


@dataclass(frozen=True, repr=False, eq=False)
class Stats:
    """What a manifest holds. `manifest_stats` makes it.

    Attributes:
        rows: the number of rows.
        counts: the `by` columns, and the `rows` that each combination has.
        sizes: `column`, `height`, `width`, and the number of `files` of that size.
        channels: `column`, `channel`, `mean` and `std`.
        notes: what was left out.
        ids: for the columns of masks: `column`, `id`, its `pixels`, their `share`, and the `files` that have it.
    """

    rows: int
    counts: pd.DataFrame
    sizes: pd.DataFrame
    channels: pd.DataFrame
    notes: list[str]
    ids: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_ID_COLUMNS))

    def to_dict(self) -> dict[str, Any]:
        """All of it, in values that `json.dumps` takes."""
        tables = {name: json_records(getattr(self, name)) for name in ("counts", "sizes", "channels", "ids")}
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
        tables |= {"Sizes": self.sizes, "Channels": self.channels.round(4), "Ids": self.ids.round(6)}
        return {title: table for title, table in tables.items() if len(table)}


def manifest_stats(
    df: Manifest,
    *,
    columns: PictureColumns = None,
    by: Columns | EllipsisType = ...,
    executor: Executor | None = None,
    progress: bool = True,
) -> Stats:
    """Count the rows, and read every picture for its size, the mean and deviation of its channels, and a mask's ids.

    The channel figures are over all pixels, on the scale that `Image` gives by default. Files that cannot be read
    are left out, with a warning. NaN and infinity are left out too, with a note.

    Args:
        df: This is the manifest, or a folder that `write_shards` wrote.
        columns: These are the picture columns, as names or as `Image` and `Mask` fields. By default they are detected.
            Ids are counted for a `Mask`, by its `ids=` or `threshold=`, and for other columns that evidently hold
            masks.
        by: Rows are counted by these columns. By default they are `Class` and `Angle`, as far as those exist.
        executor: This `Executor` runs the work, with the same result. By default there is a thread for each core.
        progress: If true, a progress bar is shown.
    """
    table = Table({0: df}, columns, executor, progress)
    described = with_index_columns(table.splits[0])
    if by is ...:
        by = [found for name in ("Class", "Angle") if (found := column_like(described, name))]
    counts = _counts(table.first, column_list(by))

    totals: dict[int, _Totals] = defaultdict(_Totals)
    for _, of_chunk in table.map_chunks(_total, rows_by_chunk(np.arange(len(table))), "Measuring"):
        for column, part in enumerate(of_chunk):
            totals[column].add(part)

    sizes, channels, ids, notes = [], [], [], list(table.notes)
    for name, reader, total in zip(table.columns, table.readers, totals.values(), strict=True):
        sizes += [(name, *size, files) for size, files in total.sizes.most_common()]
        channels += [(name, *channel) for channel in total.channels()]
        if total.unread:
            notes.append(
                f"Left out {counted(total.unread, 'file')} of column {name!r} that could not be read. "
                "check_manifest lists them."
            )
            warn(notes[-1])
        if total.not_finite:
            notes.append(f"Left out NaN and infinity in {counted(total.not_finite, 'picture')} of column {name!r}.")
        if total.ids.are_of_masks(reader):
            ids += [(name, *row) for row in total.ids.rows()]
            if total.ids.refused:
                notes.append(
                    f"Left out the ids of {counted(total.ids.refused, 'picture')} of column {name!r}. "
                    f"The first {total.ids.reason}."
                )
                warn(notes[-1])
    return Stats(
        len(table),
        counts,
        pd.DataFrame(sizes, columns=["column", "height", "width", "files"]),
        pd.DataFrame(channels, columns=["column", "channel", "mean", "std"]),
        notes,
        pd.DataFrame(ids, columns=_ID_COLUMNS),
    )


@dataclass
class _Totals:
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    moments: dict[str, np.ndarray] = field(default_factory=dict)  # by channel: the count, sum and sum of squares
    colored: bool = False
    unread: int = 0
    not_finite: int = 0
    ids: IdCounts = field(default_factory=IdCounts)

    def add(self, other: _Totals) -> None:
        self.sizes.update(other.sizes)
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + moments
        self.colored |= other.colored
        self.unread += other.unread
        self.not_finite += other.not_finite
        self.ids.add(other.ids)

    def channels(self) -> list[tuple[str, float, float]]:
        channels = []
        for name, (count, total, squares) in self.moments.items():
            if name in _COLORS and not self.colored:
                if name != "red":
                    continue
                name = "gray"
            mean = deviation = math.nan
            if count:
                mean = float(total / count)
                deviation = math.sqrt(max(squares / count - mean**2, 0))
            channels.append((name, mean, deviation))
        return channels


def _total(chunk: Chunk) -> list[_Totals]:
    totals = [_Totals() for _ in chunk.columns]
    for cells in chunk.cells:
        for total, column, cell in zip(totals, chunk.columns, cells, strict=True):
            total.add(_of_picture(column, cell))
    return totals


def _of_picture(column: PictureColumn, cell: Any) -> _Totals:
    try:
        decoded = column.decode(cell)
        pixels, bands = colors_or_bands(decoded, column.bands)
    except SampleError:
        return _Totals(unread=1)
    height, width, depth = pixels.shape
    moments = _moments(pixels)
    totals = _Totals(Counter([(height, width)]), not_finite=int(moments[:, 0].sum() < pixels.size))
    totals.ids = count_ids(column, cell, decoded)
    if bands:
        totals.moments = {f"band {band}": moments[band] for band in range(depth)}
    else:
        totals.moments = dict(zip(_COLORS, moments, strict=True))
        totals.colored = decoded.palette is not None or decoded.pixels.shape[2] >= 3
    return totals


def _moments(pixels: np.ndarray) -> np.ndarray:
    """For each channel: the count, sum and sum of squares of its finite values."""
    height, width, depth = pixels.shape
    white = white_level(pixels.dtype)
    if pixels.dtype.kind == "u" and depth == len(_COLORS):  # The usual case, for which OpenCV is far faster.
        mean, deviation = (values.ravel() / white for values in cv2.meanStdDev(pixels))
        return height * width * np.column_stack([np.ones(depth), mean, mean**2 + deviation**2])
    moments = []
    for channel in np.moveaxis(pixels, 2, 0):
        values = channel[np.isfinite(channel)].astype(np.float64) / white
        moments.append((len(values), values.sum(), np.square(values).sum()))
    return np.array(moments)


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
