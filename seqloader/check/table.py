"""One manifest or several splits, as one run of rows that can be handed out in chunks."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, without_credentials
from ..manifest import (
    as_picture,
    group_codes,
    has_image_suffix,
    refuse_encoded_text,
    require_columns,
    require_rows,
    with_layout_columns,
)
from .columns import PictureColumn, PictureColumns, chosen_columns, is_among, packed_columns, passed_over
from .packed import PackedColumn, PackedSet, holds_shards

R = TypeVar("R")
Manifest: TypeAlias = pd.DataFrame | storage.PathLike | PackedSet  # A path names a folder of shards.
Manifests: TypeAlias = Manifest | Mapping[Any, Manifest] | Sequence[Manifest]

_CHUNK_ROWS = 24


class Chunk(NamedTuple):
    rows: np.ndarray
    columns: list[PictureColumn]
    cells: list[list[Any]]  # by row, then by column


class Table:
    """Rows are numbered through all splits, and picture columns by their position in `columns`."""

    def __init__(
        self, manifests: Manifests, columns: PictureColumns, executor: Executor | None, progress: bool
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise ConfigError(f"executor must be a concurrent.futures executor, but is a {type(executor).__name__}.")
        self._executor, self._progress = executor, progress
        self.readers: list[PictureColumn] = []
        self.notes: list[str] = []
        self._packed: list[list[PackedColumn] | None] = []  # by split
        named = _by_name(manifests)
        given = {}
        for name, manifest in named.items():
            try:
                given[name] = self._add_split(manifest, columns)
            except ManifestError as error:
                if len(named) == 1:
                    raise
                raise ManifestError(f"Split {name!r}: {error}") from None
        self.columns = _labels(self.readers)
        # Copies, so that positions still hold if the caller sorts a manifest before using the report.
        self.splits = {name: df.copy() for name, df in given.items()}
        self._described = [with_layout_columns(df) for df in self.splits.values()]
        self._container = next((kind for kind in (Mapping, tuple, list) if isinstance(manifests, kind)), None)
        self.names = list(given)
        lengths = [len(df) for df in given.values()]
        self.split_of_row = np.repeat(np.arange(len(lengths)), lengths)
        self.starts = np.cumsum([0, *lengths])
        self._folder = os.getcwd()
        self._cells = []
        in_files = np.array([packed is None for packed in self._packed])[self.split_of_row]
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
            self._packed.append([_packed_column(manifest, reader, columns) for reader in self.readers])
            return manifest.df
        require_rows(manifest)
        if not self.readers:
            self.readers = chosen_columns(manifest, columns)
            if columns is None:
                self.notes = passed_over(manifest, [reader.name for reader in self.readers])
        require_columns(manifest, [reader.name for reader in self.readers])
        self._packed.append(None)
        return manifest

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_executor": None}  # A report holds its table, and can be pickled.

    def __len__(self) -> int:
        return len(self.split_of_row)

    @property
    def first(self) -> pd.DataFrame:
        return self._described[0]

    def has_column(self, column: str | None) -> bool:
        return all(column in df.columns for df in self._described)

    def cells(self, column: str) -> pd.Series:
        for df in self._described:
            require_columns(df, [column])
        return pd.concat([df[column] for df in self._described], ignore_index=True)

    def codes(self, columns: Sequence[str]) -> np.ndarray:
        """A number for each row, the same where rows agree in `columns`. Without columns no rows agree."""
        if not columns:
            return np.arange(len(self))
        keys = pd.concat([self.cells(column) for column in columns], axis=1)
        return pd.factorize(group_codes(keys))[0]  # In the manifest's order.

    def cell(self, row: int, column: int) -> Any:
        """An absolute path, a picture, or None. For a field with `read=`, it is the cell as a sequence passes it."""
        split = self.split_of_row[row]
        if packed := self._packed[split]:
            return packed[column].cell(int(row - self.starts[split]))
        if self.readers[column].calls_read:
            return self._cells[column][row : row + 1].tolist()[0]
        return as_picture(self._cells[column][row], self._folder)

    def path(self, row: int, column: int) -> str | None:
        """The picture's file. In shards, it is the file that was packed."""
        if self._packed[self.split_of_row[row]]:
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
        if self._container is tuple:
            return tuple(kept)
        if self._container is list:
            return kept
        return kept[0]

    def map_chunks(
        self, task: Callable[[Chunk], R], chunks: Iterable[np.ndarray], description: str
    ) -> Iterator[tuple[np.ndarray, R]]:
        """Run `task` on the executor for each array of rows. It gives the rows with their result, in order."""
        chunk_rows = list(chunks)
        total = sum(map(len, chunk_rows))
        results: Any = map_in_order(task, map(self._chunk, chunk_rows), self._executor)
        with closing(results), progress_bar(description, total, "rows", self._progress) as bar:
            for rows, result in zip(chunk_rows, results, strict=True):
                bar.update(len(rows))
                yield rows, result

    def _chunk(self, rows: np.ndarray) -> Chunk:
        columns = range(len(self.columns))
        return Chunk(rows, self.readers, [[self.cell(row, column) for column in columns] for row in rows.tolist()])


def _packed_column(shards: PackedSet, reader: PictureColumn, columns: PictureColumns) -> PackedColumn:
    """A field that the user gave must fit the shards. Otherwise each split is read as it was packed."""
    if reader.field is not None and is_among(reader.field, columns):
        return shards.column(reader.field)
    fields = shards.fields_named(reader.name)
    namesakes = [field for field in fields if reader.field is not None and field.name == reader.field.name]
    return shards.column((namesakes or fields)[0])


def _labels(readers: list[PictureColumn]) -> list[str]:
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


def rows_by_chunk(parts: np.ndarray, length: int = _CHUNK_ROWS) -> Iterator[np.ndarray]:
    """All rows, at most `length` at a time, with the rows of a part together where they fit."""
    order = np.argsort(parts, kind="stable")
    part_ends = np.append(np.flatnonzero(np.diff(parts[order])) + 1, len(order))
    start = 0
    while start < len(order):
        fitting = np.searchsorted(part_ends, start + length, "right")
        end = start + length
        if fitting and part_ends[fitting - 1] > start:  # Only a part that is longer than a chunk is cut.
            end = part_ends[fitting - 1]
        yield order[start:end]
        start = end
