"""One manifest or several splits as one run of rows, to hand out in chunks, and what the checks find in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, without_credentials
from ..manifest import (
    as_picture,
    column_like,
    group_codes,
    has_image_suffix,
    refuse_encoded_text,
    require_columns,
    require_rows,
    with_layout_columns,
)
from .columns import ColumnReader, PictureColumns, chosen_columns, packed_column, packed_columns, passed_over
from .packed import PackedSet, holds_shards

# Each kind of problem and what it means, in the order in which reports list them.
KINDS = {
    "missing": "The file is not there, or the cell is empty",
    "unreadable": "The file is damaged, or is not a picture",
    "truncated": "The file is empty or cut off",
    "too_large": "The file is past the limit on bytes or pixels",
    "refused": "A sequence would refuse the picture, unlike the rest of its column",
    "ambiguous": "A sequence would refuse the column until its field says what is meant",
    "size": "The proportions differ from its partner's",
    "blank": "Every pixel is the same",
    "not_finite": "Some values are NaN or infinite",
    "duplicate": "An earlier row has the same picture",
    "conflict": "Another row has the same picture with a different target",
    "leak": "The same part, picture or an altered copy of it is in an earlier split",
    "mismatch": "The two pictures do not belong together",
}
KEPT_KINDS = ("conflict", "ambiguous")  # Only a person can settle them, so cleaning keeps their rows.

R = TypeVar("R")
Manifest: TypeAlias = pd.DataFrame | storage.PathLike | PackedSet  # A path names a folder of shards.
Manifests: TypeAlias = Manifest | Mapping[Any, Manifest] | Sequence[Manifest]

_CHUNK_ROWS = 24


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
    drawings: list[int] = field(default_factory=list)  # the columns that proved to be line drawings


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


class Chunk(NamedTuple):
    rows: np.ndarray
    readers: list[list[ColumnReader]]  # by row, then by column
    cells: list[list[Any]]  # likewise


class SplitTable:
    """Rows are numbered through all splits, and picture columns by their position in `columns`."""

    def __init__(
        self, manifests: Manifests, columns: PictureColumns, executor: Executor | None, progress: bool
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise ConfigError(f"executor must be a concurrent.futures executor, but is a {type(executor).__name__}.")
        self._executor, self._progress = executor, progress
        self.readers: list[ColumnReader] = []
        self.notes: list[str] = []
        self.readers_by_split: list[list[ColumnReader]] = []
        self.shards: list[PackedSet | None] = []  # by split
        named = _by_name(manifests)
        self.splits = {}
        for name, manifest in named.items():
            try:
                # A copy, so that positions still hold if the caller sorts a manifest before using the report.
                self.splits[name] = self._add_split(manifest, columns).copy()
            except ManifestError as error:
                if len(named) == 1:
                    raise
                raise ManifestError(f"Split {name!r}: {error}") from None
        self.columns = _labels(self.readers)
        self._described = [with_layout_columns(df) for df in self.splits.values()]
        self.first = self._described[0]
        self._container: Any = next((kind for kind in (Mapping, tuple, list) if isinstance(manifests, kind)), None)
        self.names = list(named)
        lengths = [len(df) for df in self.splits.values()]
        self.split_of_row = np.repeat(np.arange(len(lengths)), lengths)
        self.starts = np.cumsum([0, *lengths])
        self._folder = os.getcwd()
        self._cells = []
        in_files = np.array([shards is None for shards in self.shards])[self.split_of_row]
        for reader in self.readers:
            cells = self.cells(reader.name)
            if not reader.calls_read and in_files.any():
                refuse_encoded_text(cells[in_files], reader.name)
            self._cells.append(cells.array)

    def _add_split(self, manifest: Manifest, columns: PictureColumns) -> pd.DataFrame:
        """The first split decides which columns are read."""
        if isinstance(manifest, str | os.PathLike):
            if not holds_shards(manifest):
                raise ManifestError(
                    f"Expected a manifest as a pandas DataFrame, or a folder that write_shards wrote, but got "
                    f"{os.fspath(manifest)!r}. Make one with build_manifest(folder) or load_manifest(file)."
                )
            manifest = PackedSet(manifest)
        if isinstance(manifest, PackedSet):
            self.readers = self.readers or packed_columns(manifest, columns)
            packed = [reader._replace(packed=packed_column(manifest, reader, columns)) for reader in self.readers]
            self.readers_by_split.append(packed)
            self.shards.append(manifest)
            return manifest.df
        require_rows(manifest)
        if not self.readers:
            self.readers = chosen_columns(manifest, columns)
            if columns is None:
                self.notes = passed_over(manifest, [reader.name for reader in self.readers], with_flags=True)
        require_columns(manifest, [reader.name for reader in self.readers])
        self.readers_by_split.append(list(self.readers))
        self.shards.append(None)
        return manifest

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_executor": None}  # A report holds its table, and can be pickled.

    def __len__(self) -> int:
        return len(self.split_of_row)

    def cells(self, column: str) -> pd.Series:
        for df in self._described:
            require_columns(df, [column])
        return pd.concat([df[column] for df in self._described], ignore_index=True)

    def codes_like(self, name: str) -> np.ndarray | None:
        """A number for each row, the same where rows agree in a column of such a name, if every split has it."""
        column = column_like(self.first, name)
        if column and all(column in df.columns for df in self._described):
            return group_codes(self.cells(column).to_frame())
        return None

    def reader(self, row: int, column: int) -> ColumnReader:
        return self.readers_by_split[self.split_of_row[row]][column]

    def cell(self, row: int, column: int) -> Any:
        """An absolute path, a picture, a record's address or None. For a field with `read=`, it is the cell itself."""
        split = self.split_of_row[row]
        if shards := self.shards[split]:
            return shards.addresses[int(row - self.starts[split])]
        if self.readers[column].calls_read:
            return self._cells[column][row : row + 1].tolist()[0]
        return as_picture(self._cells[column][row], self._folder)

    def path(self, row: int, column: int) -> str | None:
        """The picture's file. In shards, it is the file that was packed."""
        if self.shards[self.split_of_row[row]]:
            cell, any_text_is_a_path = self._cells[column][row], False
        else:
            cell, any_text_is_a_path = self.cell(row, column), not self.readers[column].calls_read
        if isinstance(cell, str) and (any_text_is_a_path or has_image_suffix(cell)):
            return cell
        return None

    def locate(self, row: int) -> tuple[Hashable, int]:
        """The split of a row as reports name it, and its position there."""
        split = self.split_of_row[row]
        name = self.names[split]  # The command names each split by its path or URL.
        if isinstance(name, str):
            name = without_credentials(name)
        return name, int(row - self.starts[split])

    def name_row(self, row: int) -> str:
        split, position = self.locate(row)
        if len(self.names) == 1:
            return f"row {position}"
        return f"row {position} of split {split!r}"

    def select(self, keep: np.ndarray) -> Any:
        """The rows where `keep` is true, in the kind of container that was given."""
        bounds = zip(self.splits.values(), pairwise(self.starts), strict=True)
        kept = [df.take(np.flatnonzero(keep[start:end])) for df, (start, end) in bounds]
        if self._container is Mapping:
            return dict(zip(self.names, kept, strict=True))
        if self._container in (tuple, list):
            return self._container(kept)
        return kept[0]

    def map_chunks(
        self, task: Callable[[Chunk], R], chunks: list[np.ndarray], description: str
    ) -> Iterator[tuple[np.ndarray, R]]:
        """Run `task` on the executor for each array of rows. It gives the rows with their result, in order."""
        total = sum(map(len, chunks))
        results: Any = map_in_order(task, map(self._chunk, chunks), self._executor)
        with closing(results), progress_bar(description, total, "rows", self._progress) as bar:
            for rows, result in zip(chunks, results, strict=True):
                bar.update(len(rows))
                yield rows, result

    def _chunk(self, rows: np.ndarray) -> Chunk:
        cells = [[self.cell(row, column) for column in range(len(self.columns))] for row in rows.tolist()]
        return Chunk(rows, [self.readers_by_split[split] for split in self.split_of_row[rows]], cells)


def _labels(readers: list[ColumnReader]) -> list[str]:
    """The columns' names, and the fields' own where two of them read one column."""
    names = [reader.name for reader in readers]
    for position, reader in enumerate(readers):
        if reader.field is not None and [other.name for other in readers].count(reader.name) > 1:
            names[position] = reader.field.name
    return names


def _by_name(manifests: Manifests) -> dict[Hashable, Manifest]:
    if not isinstance(manifests, Mapping | list | tuple):
        return {0: manifests}
    if not manifests:
        raise ManifestError(f"Expected at least one manifest, but the {type(manifests).__name__} is empty.")
    if isinstance(manifests, Mapping):
        return dict(manifests)
    return dict(enumerate(manifests))


def rows_by_chunk(parts: np.ndarray) -> list[np.ndarray]:
    """All rows, a chunk at a time, with the rows of a part together where they fit."""
    order = np.argsort(parts, kind="stable")
    part_ends = np.append(np.flatnonzero(np.diff(parts[order])) + 1, len(order))
    ends = [0]
    while (start := ends[-1]) < len(order):
        fitting = np.searchsorted(part_ends, start + _CHUNK_ROWS, "right")
        if fitting and part_ends[fitting - 1] > start:
            ends.append(part_ends[fitting - 1])
        else:  # Only a part that is longer than a chunk is cut.
            ends.append(start + _CHUNK_ROWS)
    return [order[start:end] for start, end in pairwise(ends)]


def first_with_key(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of them with the same key."""
    _, first, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
    return rows[first[inverse]]
