"""One manifest or several splits, as one run of rows that can be handed out in chunks."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, listed, without_credentials
from ..images.kernels import expect_rows
from ..manifest import (
    Columns,
    column_list,
    group_codes,
    path_cells,
    path_columns,
    require_columns,
    require_rows,
    with_layout_columns,
)

R = TypeVar("R")
Manifests: TypeAlias = pd.DataFrame | Mapping[Any, pd.DataFrame] | Sequence[pd.DataFrame]

_CHUNK_ROWS = 24


class Chunk(NamedTuple):
    rows: np.ndarray
    paths: list[list[str | None]]  # by row, then by column


class Table:
    """Rows are numbered through all splits, and path columns by their position in `columns`."""

    def __init__(self, manifests: Manifests, columns: Columns) -> None:
        given = _by_name(manifests)
        for name, df in given.items():
            try:
                require_rows(df)
                columns = _path_columns(df, columns)
            except ManifestError as error:
                if len(given) == 1:
                    raise
                raise ManifestError(f"Split {name!r}: {error}") from None
        self.columns = column_list(columns)
        # Copies, so that positions still hold if the caller sorts a manifest before using the report.
        self.splits = {name: df.copy() for name, df in given.items()}
        self._described = [with_layout_columns(df) for df in self.splits.values()]
        self._container = next((kind for kind in (Mapping, tuple, list) if isinstance(manifests, kind)), None)
        self.names = list(given)
        lengths = [len(df) for df in given.values()]
        self.split_of_row = np.repeat(np.arange(len(lengths)), lengths)
        self.starts = np.cumsum([0, *lengths])
        self._paths = [_PathColumn(self.cells(column)) for column in self.columns]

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

    def path(self, row: int, column: int) -> str | None:
        return self._paths[column][row]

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
        self,
        task: Callable[[Chunk], R],
        parts: np.ndarray,
        executor: Executor | None,
        description: str,
        progress: bool,
    ) -> Iterator[tuple[np.ndarray, R]]:
        """Run `task` over all rows, with the rows of a part in one chunk where they fit."""
        if executor is not None and not hasattr(executor, "submit"):
            raise ConfigError(f"executor must be a concurrent.futures executor, but is a {type(executor).__name__}.")
        if executor is None:
            expect_rows(len(self))
        chunk_rows = list(_rows_by_chunk(parts))
        results: Any = map_in_order(task, map(self._chunk, chunk_rows), executor)
        with closing(results), progress_bar(description, len(self), "rows", progress) as bar:
            for rows, result in zip(chunk_rows, results, strict=True):
                bar.update(len(rows))
                yield rows, result

    def _chunk(self, rows: np.ndarray) -> Chunk:
        return Chunk(rows, [[paths[row] for paths in self._paths] for row in rows.tolist()])


class _PathColumn:
    """Absolute paths, and None for a cell that holds no path."""

    def __init__(self, cells: pd.Series) -> None:
        self._filled = np.fromiter(map(_is_path, cells), bool, len(cells))
        if not self._filled.all():
            cells = cells.astype(object).where(self._filled, "none")
        self._paths = path_cells(cells.to_frame("path"), "path")

    def __getitem__(self, row: int) -> str | None:
        if not self._filled[row]:
            return None
        return self._paths[row]


def _is_path(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip())
    return isinstance(cell, os.PathLike)


def _by_name(manifests: Manifests) -> dict[Hashable, pd.DataFrame]:
    if not isinstance(manifests, Mapping | list | tuple):
        return {0: manifests}
    if not manifests:
        raise ManifestError(f"Expected at least one manifest, but the {type(manifests).__name__} is empty.")
    if isinstance(manifests, Mapping):
        return dict(manifests)
    return dict(enumerate(manifests))


def _path_columns(df: pd.DataFrame, columns: Columns) -> list[str]:
    if columns is None:
        columns = path_columns(df)
    names = column_list(columns)
    if not names:
        raise ManifestError(f"Found no column of image paths among {listed(df.columns, 40)}. Name them with columns=.")
    require_columns(df, names)
    return names


def _rows_by_chunk(parts: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(parts, kind="stable")
    part_ends = np.append(np.flatnonzero(np.diff(parts[order])) + 1, len(order))
    start = 0
    while start < len(order):
        fitting = np.searchsorted(part_ends, start + _CHUNK_ROWS, "right")
        end = start + _CHUNK_ROWS
        if fitting and part_ends[fitting - 1] > start:  # Only a part that is longer than a chunk is cut.
            end = part_ends[fitting - 1]
        yield order[start:end]
        start = end
