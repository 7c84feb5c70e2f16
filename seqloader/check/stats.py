"""Counts, sizes, channel statistics and mask ids of a manifest."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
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
from .columns import MASK_WORD, Cell, colors_or_bands
from .table import Chunk, Manifest, PictureColumns, SplitTable, counted, learned_settings, rows_by_chunk

_JSON_VERSION = 1
_MAX_LINES = 40
_COLORS = ("red", "green", "blue")
_FEW_IDS = 32
_FLAT_SHARE = 0.8  # of pixels that equal their neighbour: more in a mask, and less in a photo with a palette
_BORDER_SHARE_OF_LINES = 0.4  # of their pixels; a region has far fewer
_DRAWING_WORD = re.compile(r"wireframe|sketch|drawing", re.IGNORECASE)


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
    ids: pd.DataFrame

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
    if by is ...:
        by = [found for name in ("Class", "Angle") if (found := column_like(with_index_columns(table.splits[0]), name))]
    by, described = column_list(by), table.described[0]
    require_columns(described, by)
    counts = _summed(described[by], np.ones(len(table))) if by else pd.DataFrame({"rows": [len(table)]})

    ambiguous = {problem.column: problem.message for problem in table.learn_columns(has_targets=False)}
    notes = [*table.notes, *ambiguous.values()]
    for column in range(len(table.columns)):
        if column not in ambiguous:
            notes += _detect_masks(table, column)
    totals = [_Totals() for _ in table.columns]
    for of_chunk in table.map_chunks(_total, rows_by_chunk(np.arange(len(table))), "Measuring"):
        for total, part in zip(totals, of_chunk, strict=True):
            total.add(part)

    sizes, channels, ids = [], [], []
    for column, (name, total) in enumerate(zip(table.columns, totals, strict=True)):
        sizes += [(name, *size, count) for size, count in total.sizes.most_common()]
        channels += [(name, *channel) for channel in total.channels()]
        if unread := total.traits["unread"]:
            files = counted(unread, "file")
            notes.append(f"Left out {files} of column {name!r} that could not be read. check_manifest lists them.")
            warn(notes[-1])
        if not_finite := total.traits["not finite"]:
            notes.append(f"Left out NaN and infinity in {counted(not_finite, 'picture')} of column {name!r}.")
        if column in ambiguous:
            continue
        all_pixels = total.pixels.total()
        ids += [(name, id_, n, n / all_pixels, total.files[id_]) for id_, n in sorted(total.pixels.items())]
        if refused := total.refused:
            pictures = f"{counted(refused.total(), 'picture')} of column {name!r}. The first {next(iter(refused))}."
            if table.readers_by_split[0][column].mask:
                notes.append(f"Left out the ids of {pictures}")
                warn(notes[-1])
            else:
                notes.append(f"A sequence refuses {pictures}")
    return Stats(
        len(table),
        counts,
        pd.DataFrame(sizes, columns=["column", "height", "width", "files"]),
        pd.DataFrame(channels, columns=["column", "channel", "mean", "std"]),
        notes,
        pd.DataFrame(ids, columns=["column", "id", "pixels", "share", "files"]),
    )


def _detect_masks(table: SplitTable, column: int) -> list[str]:
    """Give a plain `Mask` to a column that evidently holds masks, and return a note if a sequence would refuse that."""
    reader, notes = table.readers_by_split[0][column], []
    mask, named = Mask(str(reader.name)), bool(MASK_WORD.search(str(reader.name)))
    if reader.mask or reader.bands or (_DRAWING_WORD.search(mask.name) and not named):
        return []
    try:
        settings = learned_settings(mask, takewhile(_is_gray, table.sample(0, column)), "target")
    except ConfigError as error:
        settings, notes = PixelSettings(MASK, coding=IDS), [str(error)]
    if _are_masks(table.sample(0, column), settings, named):
        table.readers_by_split[0][column] = reader._replace(mask=mask, mask_settings=settings)
        return notes
    return notes if named else []


def _are_masks(sample: Iterator[Decoded], settings: PixelSettings, named: bool) -> bool:
    """Whether they have few ids or flat regions, and are no drawings. `named` says that their column's name fits."""
    white = 1 if settings.coding == BINARY else 255
    present, shares = set(), []
    for decoded in sample:
        ids = None
        if _is_gray(decoded) and (settings.coding == BINARY or not decoded.lossy):
            with suppress(SampleError):
                ids = prepare(decoded, settings)
        if ids is None:
            if named:
                continue
            return False
        stored = decoded.pixels[..., 0]
        if not named and len(pd.unique(stored.ravel())) > _FEW_IDS and 1 - _border_share(stored) <= _FLAT_SHARE:
            return False  # A `Mask` would take a dark scan for a blurred mask of two ids.
        present.update(pd.unique(ids.ravel()).tolist())
        borders = _border_share(ids)
        may_have_many = (named or decoded.palette is not None) and 1 - borders > _FLAT_SHARE
        if len(present) > _FEW_IDS and not may_have_many:
            return False
        shares.append((np.mean(ids != white), borders))
    if not shares or named:
        return bool(shares)
    ink, borders = np.mean(shares, axis=0)
    lines_on_white = ink < 0.5 and borders > _BORDER_SHARE_OF_LINES * ink
    # Where defects are rare, a sample may have only empty masks.
    return not lines_on_white and bool(borders > 0 or present == {0})


def _border_share(values: np.ndarray) -> float:
    return np.count_nonzero(values[:, 1:] != values[:, :-1]) / values.size


class _Totals:
    """Sums over the pictures of a column."""

    def __init__(self) -> None:
        self.traits: Counter[str] = Counter()  # the pictures with each
        self.sizes: Counter[tuple[int, int]] = Counter()
        self.moments: Any = Counter()  # by channel: the count, sum and sum of squares
        self.pixels: Counter[int] = Counter()  # by id
        self.files: Counter[int] = Counter()  # by id
        self.refused: Counter[str] = Counter()  # for each reason

    def add(self, other: "_Totals") -> None:
        for name, counter in vars(self).items():
            counter.update(getattr(other, name))

    def measure(self, cell: Cell) -> None:
        reader = cell.reader
        try:
            decoded, ids, refusal = reader.read(cell.value)
            pixels, bands = colors_or_bands(decoded, reader.bands, reader.settings.coding if reader.settings else None)
        except SampleError:
            self.traits["unread"] += 1
            return
        moments = _moments(pixels)
        names = [f"band {band}" for band in range(len(moments))] if bands else _COLORS
        self.moments.update(dict(zip(names, moments, strict=True)))
        self.sizes[pixels.shape[:2]] += 1
        self.traits["not finite"] += int(moments[:, 0].sum() < pixels.size)
        self.traits["colored"] += not bands and (decoded.palette is not None or decoded.pixels.shape[2] >= 3)
        if refusal:
            self.refused[f"{refusal.cause}. {refusal.remedy}".strip(" .")] += 1
        if ids is not None:
            counts = pd.Series(ids.ravel()).value_counts(sort=False).to_dict()
            self.pixels.update(counts)
            self.files.update(counts.keys())

    def channels(self) -> Iterator[tuple[str, float, float]]:
        for name, (count, total, squares) in self.moments.items():
            if name in _COLORS and not self.traits["colored"]:
                if name != "red":
                    continue
                name = "gray"
            mean, mean_square = (total / count, squares / count) if count else (math.nan, math.nan)
            yield name, float(mean), math.sqrt(max(mean_square - mean**2, 0))


def _total(chunk: Chunk) -> list[_Totals]:
    totals = [_Totals() for _ in chunk[0]]
    for cells in chunk:
        for total, cell in zip(totals, cells, strict=True):
            total.measure(cell)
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
    total_name = "rows_" if "rows" in keys else "rows"
    counts = counts.assign(**{total_name: np.bincount(codes, rows).astype(np.int64)})
    return counts.take(sorted(range(len(ranks)), key=ranks.__getitem__)).reset_index(drop=True)


def _is_gray(decoded: Decoded) -> bool:
    colors = decoded.pixels[::4, ::4, :3]
    return not decoded.only_bands and (colors.shape[2] < 3 or bool((colors == colors[..., :1]).all()))
