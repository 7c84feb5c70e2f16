"""Counts, sizes, channel statistics and mask ids of a manifest."""

from __future__ import annotations

import math
import re
from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import takewhile
from types import EllipsisType
from typing import Any

import cv2
import numpy as np
import pandas as pd

from ..errors import ConfigError, SampleError, warn
from ..fields import Mask
from ..images import MASK, Decoded, PixelSettings, prepare
from ..images.color import white_level
from ..images.settings import BINARY, IDS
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
from .columns import ColumnReader, PictureColumns, colors_or_bands
from .meaning import learn_columns, learned_settings, sample
from .table import Chunk, Manifest, SplitTable, counted, rows_by_chunk

_JSON_VERSION = 1
_MAX_LINES = 40
_ID_COLUMNS = ["column", "id", "pixels", "share", "files"]
_COLORS = ("red", "green", "blue")
_FEW_IDS = 32
_MOST_IDS = 256  # in one picture of a column that was not given as a Mask
_FLAT_SHARE = 0.8  # of pixels that equal their neighbour: more in a mask, and less in a photo with a palette
_BORDER_SHARE_OF_LINES = 0.4  # of their pixels; a region has far fewer
_MASK_WORD = re.compile(r"mask|label|seg|annot", re.IGNORECASE)
_DRAWING_WORD = re.compile(r"wireframe|sketch|drawing", re.IGNORECASE)
_STORED_IDS = PixelSettings(MASK, coding=IDS)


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
        df: The manifest, or a folder that `write_shards` wrote.
        columns: The picture columns, as names or as `Image` and `Mask` fields. By default they are detected. Ids are
            counted for a `Mask`, by its `ids=` or `threshold=`, and for other columns that evidently hold masks.
        by: The columns to count rows by. By default they are `Class` and `Angle`, as far as those exist.
        executor: An `Executor` that runs the work, with the same result. By default there is a thread for each core.
        progress: Whether to show a progress bar.
    """
    table = SplitTable({0: df}, columns, executor, progress)
    described = with_index_columns(table.splits[0])
    if by is ...:
        by = [found for name in ("Class", "Angle") if (found := column_like(described, name))]
    by = column_list(by)
    require_columns(table.first, by)
    counts = pd.DataFrame({"rows": [len(table)]})
    if by:
        counts = _summed(table.first[by], np.ones(len(table)))

    ambiguous = {problem.column: problem.message for problem in learn_columns(table, has_targets=False)}
    no_ids = {column: _try_as_masks(table, column) for column in range(len(table.columns))}
    totals = [_Totals() for _ in table.columns]
    for _, of_chunk in table.map_chunks(_total, rows_by_chunk(np.arange(len(table))), "Measuring"):
        for total, part in zip(totals, of_chunk, strict=True):
            total.add(part)

    sizes, channels, ids, notes = [], [], [], list(table.notes)
    for column, (name, total) in enumerate(zip(table.columns, totals, strict=True)):
        sizes += [(name, *size, count) for size, count in total.sizes.most_common()]
        channels += [(name, *channel) for channel in total.channels()]
        if total.unread:
            files = counted(total.unread, "file")
            notes.append(f"Left out {files} of column {name!r} that could not be read. check_manifest lists them.")
            warn(notes[-1])
        if total.not_finite:
            notes.append(f"Left out NaN and infinity in {counted(total.not_finite, 'picture')} of column {name!r}.")
        if column in ambiguous:
            notes.append(ambiguous[column])
            continue
        if total.refused:
            pictures = counted(total.refused, "picture")
            notes.append(f"A sequence refuses {pictures} of column {name!r}. The first {total.reason}.")
        are_masks = total.ids.are_of_masks(table.reader(0, column))
        if no_ids[column] and (are_masks or _MASK_WORD.search(str(name))):
            notes.append(no_ids[column])
        if are_masks:
            pixels, all_pixels = total.ids.pixels, total.ids.pixels.total()
            ids += [(name, id_, pixels[id_], pixels[id_] / all_pixels, total.ids.files[id_]) for id_ in sorted(pixels)]
            if total.ids.refused:
                pictures = counted(total.ids.refused, "picture")
                notes.append(f"Left out the ids of {pictures} of column {name!r}. The first {total.ids.reason}.")
                warn(notes[-1])
    return Stats(
        len(table),
        counts,
        pd.DataFrame(sizes, columns=["column", "height", "width", "files"]),
        pd.DataFrame(channels, columns=["column", "channel", "mean", "std"]),
        notes,
        pd.DataFrame(ids, columns=_ID_COLUMNS),
    )


def _try_as_masks(table: SplitTable, column: int) -> str:
    """Let a column that has no `Mask` be read with a plain one too. Returns why that refuses it, if it does."""
    reader, refusal = table.reader(0, column), ""
    if reader.mask is not None or reader.bands:
        return refusal
    try:
        settings = learned_settings(Mask(str(reader.name)), takewhile(_is_gray, sample(table, 0, column)), "target")
    except ConfigError as error:
        settings, refusal = _STORED_IDS, str(error)
    table.readers_by_split[0][column] = reader._replace(mask_settings=settings)
    return refusal


@dataclass
class _IdCounts:
    """The pixels of each id in a column, and what tells whether it holds masks."""

    pixels: Counter[int] = field(default_factory=Counter)
    files: Counter[int] = field(default_factory=Counter)
    counted: int = 0  # pictures
    varied: int = 0  # pictures with more than one id
    with_palette: int = 0
    flat: float = 0  # the sum of the pictures' shares of pixels that equal their neighbour
    refused: int = 0  # pictures that give no ids
    reason: str = ""  # of the first of those

    def add(self, other: _IdCounts) -> None:
        self.pixels.update(other.pixels)
        self.files.update(other.files)
        self.counted += other.counted
        self.varied += other.varied
        self.with_palette += other.with_palette
        self.flat += other.flat
        self.refused += other.refused
        self.reason = self.reason or other.reason

    def are_of_masks(self, column: ColumnReader) -> bool:
        if column.mask is not None:
            return True
        if not self.counted or self.refused > self.counted / 10:
            return False
        named = bool(_MASK_WORD.search(str(column.name)))
        if not named and (_DRAWING_WORD.search(str(column.name)) or self._are_lines_on_white(column)):
            return False
        if len(self.pixels) <= _FEW_IDS:
            return named or self.varied > 0
        return (named or self.with_palette == self.counted) and self.flat > _FLAT_SHARE * self.counted

    def _are_lines_on_white(self, column: ColumnReader) -> bool:
        white = 1 if column.mask_settings and column.mask_settings.coding == BINARY else 255
        ink = 1 - self.pixels[white] / self.pixels.total()
        borders = 1 - self.flat / self.counted
        return ink < 0.5 and borders > _BORDER_SHARE_OF_LINES * ink


@dataclass
class _Totals:
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    moments: dict[str, np.ndarray] = field(default_factory=dict)  # by channel: the count, sum and sum of squares
    colored: bool = False
    unread: int = 0
    not_finite: int = 0
    refused: int = 0  # by an `Image`
    reason: str = ""  # of the first of those
    ids: _IdCounts = field(default_factory=_IdCounts)

    def add(self, other: _Totals) -> None:
        self.sizes.update(other.sizes)
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, 0) + moments
        self.colored |= other.colored
        self.unread += other.unread
        self.not_finite += other.not_finite
        self.refused += other.refused
        self.reason = self.reason or other.reason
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
    totals = [_Totals() for _ in chunk.cells[0]]
    for readers, cells in zip(chunk.readers, chunk.cells, strict=True):
        for total, column, cell in zip(totals, readers, cells, strict=True):
            total.add(_of_picture(column, cell))
    return totals


def _of_picture(column: ColumnReader, cell: Any) -> _Totals:
    try:
        decoded, ids, refusal = column.read(cell)
        pixels, bands = colors_or_bands(decoded, column.bands, column.settings.coding if column.settings else None)
    except SampleError:
        return _Totals(unread=1)
    height, width, depth = pixels.shape
    moments = _moments(pixels)
    totals = _Totals(Counter([(height, width)]), not_finite=int(moments[:, 0].sum() < pixels.size))
    if column.mask is None:
        totals.ids = _guessed_ids(decoded, column.mask_settings)
        if refusal:
            totals.refused, totals.reason = 1, _reason(refusal)
    elif refusal:
        totals.ids = _IdCounts(refused=1, reason=_reason(refusal))
    elif ids is not None:
        totals.ids = _count_ids(ids, decoded)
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


def _reason(error: SampleError) -> str:
    return f"{error.cause}. {error.remedy}".strip(" .")


def _guessed_ids(decoded: Decoded, settings: PixelSettings | None) -> _IdCounts:
    """Of a picture that has no `Mask`. A quick look spares photos the count."""
    if settings and _is_gray(decoded) and (settings.coding == BINARY or not decoded.lossy):
        try:
            counts = _count_ids(prepare(decoded, settings), decoded)
        except SampleError as error:
            return _IdCounts(refused=1, reason=_reason(error))
        if len(counts.pixels) <= _MOST_IDS:
            return counts
    return _IdCounts(refused=1, reason="is no mask")


def _count_ids(ids: np.ndarray, decoded: Decoded) -> _IdCounts:
    present, counts = _histogram(ids)
    return _IdCounts(
        pixels=Counter(dict(zip(present, counts, strict=True))),
        files=Counter(present),
        counted=1,
        varied=int(len(present) > 1),
        with_palette=int(decoded.palette is not None),
        flat=1 - np.count_nonzero(ids[:, 1:] != ids[:, :-1]) / ids.size,
    )


def _is_gray(decoded: Decoded) -> bool:
    colors = decoded.pixels[::4, ::4, :3]
    return not decoded.only_bands and (colors.shape[2] < 3 or bool((colors == colors[..., :1]).all()))


def _histogram(ids: np.ndarray) -> tuple[list[int], list[int]]:
    if ids.dtype.kind != "u":
        present, counts = np.unique(ids, return_counts=True)
        return present.tolist(), counts.tolist()
    counts = np.bincount(ids.ravel())
    present = np.flatnonzero(counts)
    return present.tolist(), counts[present].tolist()
