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
from ..manifest import path_cells, path_columns, require_columns, require_rows
from ..manifest.groups import Columns, column_list, group_codes, with_index_columns

R = TypeVar("R")
Manifests: TypeAlias = pd.DataFrame | Mapping[Any, pd.DataFrame] | Sequence[pd.DataFrame]

_CHUNK_ROWS = 24


class Chunk(NamedTuple):
    rows: np.ndarray
    paths: list[list[str | None]]  # by row, then by column


class Table:
    """Rows are numbered through all splits, and path columns by their place in `columns`."""

    def __init__(self, manifests: Manifests, columns: Columns) -> None:
        given = _by_name(manifests)
        for name, df in given.items():
            try:
                require_rows(df)
                columns = _path_columns(df, columns)
            except ManifestError as error:
                raise ManifestError(f"Split {name!r}: {error}" if len(given) > 1 else str(error)) from None
        self.columns = column_list(columns)
        # Copies, so that positions still hold if the caller sorts a manifest before using the report.
        self.splits = {name: df.copy() for name, df in given.items()}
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
        return with_index_columns(self.splits[self.names[0]])

    def cells(self, column: str) -> pd.Series:
        splits = [with_index_columns(df) for df in self.splits.values()]
        for df in splits:
            require_columns(df, [column])
        return pd.concat([df[column] for df in splits], ignore_index=True)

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
        return without_credentials(name) if isinstance(name, str) else name, int(row - self.starts[split])

    def name_row(self, row: int) -> str:
        split, position = self.locate(row)
        return f"row {position}" + (f" of split {split!r}" if len(self.names) > 1 else "")

    def select(self, keep: np.ndarray) -> Any:
        """The rows where `keep` is true, in the kind of container that was given."""
        stretches = zip(self.splits.values(), pairwise(self.starts), strict=True)
        kept = [df.take(np.flatnonzero(keep[start:end])) for df, (start, end) in stretches]
        if self._container is Mapping:
            return dict(zip(self.names, kept, strict=True))
        return kept[0] if self._container is None else tuple(kept) if self._container is tuple else kept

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
        stretches = list(_stretches(parts))
        results: Any = map_in_order(task, map(self._chunk, stretches), executor)
        with closing(results), progress_bar(description, len(self), "rows", progress) as bar:
            for rows, result in zip(stretches, results, strict=True):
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
        return self._paths[row] if self._filled[row] else None


def _is_path(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else isinstance(cell, os.PathLike)


def _by_name(manifests: Manifests) -> dict[Hashable, pd.DataFrame]:
    if not isinstance(manifests, Mapping | list | tuple):
        return {0: manifests}
    if not manifests:
        raise ManifestError(f"Expected at least one manifest, but the {type(manifests).__name__} is empty.")
    return dict(manifests if isinstance(manifests, Mapping) else enumerate(manifests))


def _path_columns(df: pd.DataFrame, columns: Columns) -> list[str]:
    names = path_columns(df) if columns is None else column_list(columns)
    if not names:
        raise ManifestError(f"Found no column of image paths among {listed(df.columns, 40)}. Name them with columns=.")
    require_columns(df, names)
    return names


def _stretches(parts: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(parts, kind="stable")
    part_ends = np.append(np.flatnonzero(np.diff(parts[order])) + 1, len(order))
    start = 0
    while start < len(order):
        fitting = np.searchsorted(part_ends, start + _CHUNK_ROWS, "right")
        end = part_ends[fitting - 1] if fitting and part_ends[fitting - 1] > start else start + _CHUNK_ROWS
        yield order[start:end]
        start = end
