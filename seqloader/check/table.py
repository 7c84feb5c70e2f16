"""One manifest or several splits as one run of rows, to hand out in chunks, and what the checks find in them."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, SampleError, without_credentials
from ..fields import Image, Mask
from ..images import Decoded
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
from ..sources import surveyed_rows
from .columns import (
    Cell,
    ColumnReader,
    PictureColumns,
    chosen_columns,
    learned_settings,
    packed_column,
    packed_columns,
    passed_over,
)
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

R = TypeVar("R")
Manifest: TypeAlias = pd.DataFrame | storage.PathLike | PackedSet  # A path names a folder of shards.
Manifests: TypeAlias = Manifest | Mapping[Any, Manifest] | Sequence[Manifest]
Chunk: TypeAlias = list[list[Cell]]  # by row, then by column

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

    def bad_rows(self) -> set[int]:
        """Those that cleaning drops. Only a person can settle a conflict or an ambiguous column."""
        return {problem.row for problem in self.problems if problem.kind not in ("conflict", "ambiguous")}


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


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
        # Where two fields read one column, they go by their own names.
        uses = Counter(reader.name for reader in self.readers)
        self.columns = [field.name if field and uses[name] > 1 else name for name, field, *_ in self.readers]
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
            cells = self._joined(reader.name)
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
                self.notes = passed_over(manifest, [reader.name for reader in self.readers])
        require_columns(manifest, [reader.name for reader in self.readers])
        self.readers_by_split.append(list(self.readers))
        self.shards.append(None)
        return manifest

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_executor": None}  # A report holds its table, and can be pickled.

    def __len__(self) -> int:
        return len(self.split_of_row)

    def _joined(self, column: str) -> pd.Series:
        for df in self._described:
            require_columns(df, [column])
        return pd.concat([df[column] for df in self._described], ignore_index=True)

    def codes_like(self, name: str) -> np.ndarray | None:
        """A number for each row, the same where rows agree in a column of such a name, if every split has it."""
        column = column_like(self.first, name)
        if column and all(column in df.columns for df in self._described):
            return group_codes(self._joined(column).to_frame())
        return None

    def cell(self, row: int, column: int) -> Cell:
        split = self.split_of_row[row]
        reader = self.readers_by_split[split][column]
        if shards := self.shards[split]:
            return Cell(reader, shards.addresses[int(row - self.starts[split])], row)
        if reader.calls_read:
            return Cell(reader, self._cells[column][row : row + 1].tolist()[0], row)
        return Cell(reader, as_picture(self._cells[column][row], self._folder), row)

    def path(self, row: int, column: int) -> str | None:
        """The picture's file. In shards, it is the file that was packed."""
        reader, value, _ = self.cell(row, column)
        if reader.packed:
            value = self._cells[column][row]
        any_text_is_a_path = not reader.packed and not reader.calls_read
        return value if isinstance(value, str) and (any_text_is_a_path or has_image_suffix(value)) else None

    def learn_columns(self, has_targets: bool) -> list[Problem]:
        """Let each split's readers know their columns, as its own sequence would, and return what is ambiguous.

        With `has_targets`, all columns but the first are those.
        """
        ambiguous = []
        for split, readers in enumerate(self.readers_by_split):
            for column in range(len(readers)):
                try:
                    readers[column] = self._learned(split, column, "target" if has_targets and column else "input")
                except ConfigError as error:
                    ambiguous.append(Problem(int(self.starts[split]), column, "ambiguous", str(error)))
        return ambiguous

    def _learned(self, split: int, column: int, role: str) -> ColumnReader:
        reader = self.readers_by_split[split][column]
        if (shards := self.shards[split]) and reader.packed:
            return reader._replace(packed=shards.learned_column(reader.packed, role))
        field = reader.field or Image(str(reader.name))
        if not isinstance(field, Mask):
            reader = reader._replace(settings=learned_settings(field, self.sample(split, column), role))
        if reader.mask is not None:
            reader = reader._replace(mask_settings=learned_settings(reader.mask, self.sample(split, column), role))
        return reader

    def sample(self, split: int, column: int) -> Iterator[Decoded]:
        """The readable pictures that a sequence of the split would look at."""
        start, end = self.starts[split : split + 2].tolist()
        for row in surveyed_rows(end - start):
            with suppress(SampleError):
                yield self.cell(start + row, column).decode()

    def locate(self, row: int) -> tuple[Hashable, int]:
        """The split of a row as reports name it, and its position there."""
        split = self.split_of_row[row]
        name = self.names[split]  # The command names each split by its path or URL.
        if isinstance(name, str):
            name = without_credentials(name)
        return name, int(row - self.starts[split])

    def name_row(self, row: int) -> str:
        split, position = self.locate(row)
        return f"row {position}" if len(self.names) == 1 else f"row {position} of split {split!r}"

    def without(self, rows: set[int]) -> Any:
        """The other rows, in the kind of container that was given."""
        keep = ~np.isin(np.arange(len(self)), list(rows))
        bounds = zip(self.splits.values(), pairwise(self.starts), strict=True)
        kept = [df.take(np.flatnonzero(keep[start:end])) for df, (start, end) in bounds]
        if self._container is Mapping:
            return dict(zip(self.names, kept, strict=True))
        return self._container(kept) if self._container else kept[0]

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
        return [[self.cell(row, column) for column in range(len(self.columns))] for row in rows.tolist()]


def _by_name(manifests: Manifests) -> dict[Hashable, Manifest]:
    if not isinstance(manifests, Mapping | list | tuple):
        return {0: manifests}
    if not manifests:
        raise ManifestError(f"Expected at least one manifest, but the {type(manifests).__name__} is empty.")
    return dict(manifests if isinstance(manifests, Mapping) else enumerate(manifests))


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
