"""Manifests and folders of shards as one run of rows, to hand out in chunks, and what the checks find in them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ConfigError, ManifestError, SampleError, listed, without_credentials
from ..fields import Field, Image, Mask, Picture
from ..images import MASK, Decoded, PixelSettings
from ..manifest import (
    as_picture,
    column_like,
    column_list,
    group_codes,
    has_image_suffix,
    refuse_encoded_text,
    require_columns,
    require_rows,
    with_layout_columns,
)
from ..sources import ShardSource, default_field, learned, match_picture, remaining_settings, surveyed_rows
from ..tfrecord.metadata import METADATA_NAME, SHARD_NAME, VALUES, StoredPicture
from ..tfrecord.records import RecordSet
from .columns import Cell, Reader, passed_over, picture_columns

R = TypeVar("R")
PictureColumns: TypeAlias = str | Picture | Sequence[str | Picture] | None
Chunk: TypeAlias = list[list[Cell]]  # by row, then by column

_CHUNK_ROWS = 24
_URL_OF_A_FILE = re.compile(r"\?|\.(pkl|pickle|csv|tsv|parquet|gz|bz2|xz|zst|zip|tar)$", re.IGNORECASE)


def holds_shards(location: storage.PathLike) -> bool:
    """Whether `location` is a folder that `write_shards` wrote, or began to write."""
    folder = storage.absolute(location)
    if storage.is_url(folder):  # A web server cannot say what is a folder.
        with suppress(storage.RefusedError):
            return not _URL_OF_A_FILE.search(folder) and storage.is_file(storage.join(folder, METADATA_NAME))
        return False
    if not storage.is_packed_folder(folder) and (storage.is_archive(folder) or not storage.is_folder(folder)):
        return False
    return any(name == METADATA_NAME or SHARD_NAME.fullmatch(name) for name in storage.list_files(folder))


class PackedSet:
    """A folder of shards, however damaged: its manifest as `df`, each row's address, and a field for each picture."""

    def __init__(self, folder: storage.PathLike) -> None:
        self._records = records = RecordSet(folder, allow_damage=True)
        assert records.metadata is not None
        self.df, self.addresses, self._metadata = records.df, records.addresses, records.metadata
        self.fields = [_as_field(picture) for picture in self._metadata.pictures if picture.settings != VALUES]

    def fields_named(self, name: str) -> list[Picture]:
        """The fields of the pictures that were packed from a column, or under a field's name."""
        fields = [field for field in self.fields if name in (field.column, field.name)]
        if not fields:
            held = listed(field.name for field in self.fields)
            raise ManifestError(f"The shards hold no pictures of {name!r}, only of {held}. Name one of those.")
        return fields

    def reader(self, field: Picture) -> Reader:
        """Raises `ConfigError` if the shards do not hold what the field asks for."""
        stored, asked = match_picture(field, None, None, self._metadata)
        return _reader_for(field)._replace(stored=stored, remaining=remaining_settings(stored, asked))

    def learned_reader(self, field: Picture, role: str) -> Reader:
        """One that reads as a sequence does after its survey, which raises `ConfigError` if the column is ambiguous."""
        source, reader = ShardSource(self._records, self._metadata, [field], None, None), self.reader(field)
        if source.settings[field.name].coding:
            return reader
        sample: Any = _sample(lambda row: source.look_at(field, reader.fetch(self.addresses[row])), len(self.df))
        return self.reader(learned(field, takewhile(bool, sample), role))

    def reading(self, field: Picture) -> Picture:
        """A field that takes its pictures from these shards, for a loader of `df`."""
        reader = self.reader(field)
        row_of = {cell: row for row, cell in enumerate(self.df[field.column].tolist())}

        def read(cell: Any) -> np.ndarray:
            return reader.decode(self.addresses[row_of[cell]]).pixels

        if isinstance(field, Image):
            return Image(field.column, field.color_mode, resize=field.resize, name=field.name, read=read)
        return Mask(field.column, ignore_id=getattr(field, "ignore_id", None), name=field.name, read=read)


def _as_field(picture: StoredPicture) -> Picture:
    settings = picture.settings
    shared: Any = {"column": picture.column, "name": picture.key, "part": settings.part, "exif": settings.exif}
    if settings.color_mode == MASK:
        ids = None if settings.ids is None else dict(settings.ids)
        return Mask(ids=ids, threshold=settings.threshold, ignore_id=settings.ignore_id, **shared)
    background: Any = float(settings.background) if isinstance(settings.background, str) else settings.background
    return Image(color_mode=settings.color_mode, resize=settings.resize, background=background, **shared)


Manifest: TypeAlias = pd.DataFrame | storage.PathLike | PackedSet  # A path names a folder of shards.
Manifests: TypeAlias = Manifest | Mapping[Any, Manifest] | Sequence[Manifest]


class Problem(NamedTuple):
    row: int
    column: int
    kind: str
    message: str
    other_row: int | None = None  # what a duplicate, conflict or leak repeats; the input that a mismatched target fits
    partner_column: int | None = None  # the input of a mismatched or conflicting target, which is in `column`


class SplitTable:
    """Rows are numbered through all splits, and picture columns by their position in `columns`."""

    def __init__(
        self, manifests: Manifests, columns: PictureColumns, executor: Executor | None, progress: bool
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise ConfigError(f"executor must be a concurrent.futures executor, but is a {type(executor).__name__}.")
        self._executor, self._progress, self._folder = executor, progress, os.getcwd()
        self._container: Any = next((kind for kind in (Mapping, tuple, list) if isinstance(manifests, kind)), None)
        named = _by_name(manifests)
        self.names = list(named)
        self.notes: list[str] = []
        self.readers: list[Reader] = []  # as the first split decides them
        self.splits: list[pd.DataFrame] = []
        self.readers_by_split: list[list[Reader]] = []
        self._shards: list[PackedSet | None] = []  # by split
        for name, manifest in named.items():
            try:
                self._add_split(manifest, columns)
            except ManifestError as error:
                if len(named) == 1:
                    raise
                raise ManifestError(f"Split {name!r}: {error}") from None
        # Where two fields read one column, they go by their own names.
        uses = Counter(reader.name for reader in self.readers)
        self.columns = [field.name if field and uses[name] > 1 else name for name, field, *_ in self.readers]
        self.described = [with_layout_columns(df) for df in self.splits]
        self.starts = np.cumsum([0, *map(len, self.splits)])
        self.split_of_row = np.repeat(np.arange(len(self.splits)), np.diff(self.starts))
        self._cells = [self._joined(reader.name).array for reader in self.readers]

    def _add_split(self, manifest: Manifest, columns: PictureColumns) -> None:
        if isinstance(manifest, str | os.PathLike):
            if not holds_shards(manifest):
                raise ManifestError(
                    f"Expected a manifest as a pandas DataFrame, or a folder that write_shards wrote, but got "
                    f"{os.fspath(manifest)!r}. Make one with build_manifest(folder) or load_manifest(file)."
                )
            manifest = PackedSet(manifest)
        if isinstance(manifest, PackedSet):
            df, shards, given = manifest.df, manifest, _names_and_fields(columns)
            self.readers = self.readers or _packed_readers(shards, shards.fields if columns is None else given)
            readers = [shards.reader(_packed_field(shards, reader, given)) for reader in self.readers]
        else:
            df, shards = manifest, None
            require_rows(df)
            if not self.readers:
                self.readers = _manifest_readers(df, columns)
                if columns is None:
                    self.notes = passed_over(df, [reader.name for reader in self.readers])
            readers = list(self.readers)
            require_columns(df, [reader.name for reader in readers])
            for reader in readers:
                if not reader.calls_read:
                    refuse_encoded_text(df[reader.name], reader.name)
        # A copy, so that positions still hold if the caller sorts a manifest before using the report.
        self.splits.append(df.copy())
        self.readers_by_split.append(readers)
        self._shards.append(shards)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_executor": None}  # A report holds its table, and can be pickled.

    def __len__(self) -> int:
        return len(self.split_of_row)

    def _joined(self, column: str) -> pd.Series:
        return pd.concat([df[column] for df in self.described], ignore_index=True)

    def codes_like(self, name: str) -> np.ndarray | None:
        """A number for each row, the same where rows agree in a column of such a name, if every split has it."""
        column = column_like(self.described[0], name)
        if column and all(column in df.columns for df in self.described):
            return group_codes(self._joined(column).to_frame())
        return None

    def cell(self, row: int, column: int) -> Cell:
        split = self.split_of_row[row]
        reader = self.readers_by_split[split][column]
        if shards := self._shards[split]:
            return Cell(reader, shards.addresses[int(row - self.starts[split])], row)
        if reader.calls_read:
            return Cell(reader, self._cells[column][row : row + 1].tolist()[0], row)
        return Cell(reader, as_picture(self._cells[column][row], self._folder), row)

    def path(self, row: int, column: int) -> str:
        """The picture's file, or no text. In shards, it is the file that was packed."""
        reader, value, _ = self.cell(row, column)
        if reader.stored:
            value = self._cells[column][row]
        any_text_is_a_path = not reader.stored and not reader.calls_read
        return value if isinstance(value, str) and (any_text_is_a_path or has_image_suffix(value)) else ""

    def shown_path(self, row: int, column: int) -> str:
        return without_credentials(self.path(row, column))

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

    def _learned(self, split: int, column: int, role: str) -> Reader:
        reader = self.readers_by_split[split][column]
        field = reader.field or Image(str(reader.name))
        if shards := self._shards[split]:
            return shards.learned_reader(field, role)
        if not isinstance(field, Mask):
            reader = reader._replace(settings=learned_settings(field, self.sample(split, column), role))
        if reader.mask:
            reader = reader._replace(mask_settings=learned_settings(reader.mask, self.sample(split, column), role))
        return reader

    def sample(self, split: int, column: int) -> Iterator[Decoded]:
        start = int(self.starts[split])
        return _sample(lambda row: self.cell(start + row, column).decode(), len(self.splits[split]))

    def locate(self, row: int) -> tuple[Hashable, int]:
        """The split of a row as reports name it, and its position there."""
        split = self.split_of_row[row]
        name = self.names[split]  # The command names each split by its path or URL.
        return without_credentials(name) if isinstance(name, str) else name, int(row - self.starts[split])

    def name_row(self, row: int) -> str:
        split, position = self.locate(row)
        return f"row {position}" if len(self.names) == 1 else f"row {position} of split {split!r}"

    def without(self, rows: set[int]) -> Any:
        """The other rows, in the kind of container that was given."""
        keep = np.split(~np.isin(np.arange(len(self)), list(rows)), self.starts[1:-1])
        kept = [df.take(np.flatnonzero(chosen)) for df, chosen in zip(self.splits, keep, strict=True)]
        if self._container is Mapping:
            return dict(zip(self.names, kept, strict=True))
        return self._container(kept) if self._container else kept[0]

    def map_chunks(self, task: Callable[[Chunk], R], chunks: list[np.ndarray], title: str) -> Iterator[R]:
        """The result of `task` for each array of rows, in order. It runs on the executor."""
        columns = range(len(self.columns))
        cells = ([[self.cell(row, column) for column in columns] for row in rows.tolist()] for rows in chunks)
        results: Any = map_in_order(task, cells, self._executor)
        with closing(results), progress_bar(title, sum(map(len, chunks)), "rows", self._progress) as bar:
            for rows, result in zip(chunks, results, strict=True):
                bar.update(len(rows))
                yield result


def _by_name(manifests: Manifests) -> dict[Hashable, Manifest]:
    if not isinstance(manifests, Mapping | list | tuple):
        return {0: manifests}
    if not manifests:
        raise ManifestError(f"Expected at least one manifest, but the {type(manifests).__name__} is empty.")
    return dict(manifests if isinstance(manifests, Mapping) else enumerate(manifests))


def _names_and_fields(columns: PictureColumns) -> list[Any]:
    if isinstance(columns, Field):
        columns = [columns]
    items = column_list(columns)  # type: ignore[arg-type]
    for item in items:
        if isinstance(item, Field) and not isinstance(item, Picture):
            raise ConfigError(f"columns takes names, and Image or Mask fields, but got {item}. Leave it out.")
    return items


def _reader_for(field: Picture) -> Reader:
    return Reader(field.column, field, field if isinstance(field, Mask) else None)


def _manifest_readers(df: pd.DataFrame, columns: PictureColumns) -> list[Reader]:
    if columns is None:  # A sequence reads these two in a way of their own.
        columns = [default_field(df, name) if name in ("Mask", "Depth") else name for name in picture_columns(df)]
    readers: dict[tuple[str, int], Reader] = {}
    for item in _names_and_fields(columns):
        reader = _reader_for(item) if isinstance(item, Picture) else Reader(item)
        # Two fields for the halves of one file are one picture.
        key = reader.name, id(getattr(reader.field, "read", None))
        first = readers.get(key, reader)
        readers[key] = first._replace(mask=first.mask or reader.mask)
    if not readers:
        raise ManifestError(
            f"Found no column of image paths or pictures among {listed(df.columns, 40)}. Name them with columns=."
        )
    return list(readers.values())


def _packed_readers(shards: PackedSet, names_and_fields: Sequence[Any]) -> list[Reader]:
    fields = []
    for item in names_and_fields:
        fields += [item] if isinstance(item, Picture) else shards.fields_named(item)
    if not fields:
        raise ManifestError("The shards hold no pictures, or columns= names none.")
    return list(map(_reader_for, dict.fromkeys(fields)))


def _packed_field(shards: PackedSet, reader: Reader, given: list[Any]) -> Picture:
    """A field that the user gave must fit the shards. Otherwise each split is read as it was packed."""
    if reader.field and reader.field in given:
        return reader.field
    fields = shards.fields_named(reader.name)
    return next((field for field in fields if reader.field and field.name == reader.field.name), fields[0])


def _sample(read_row: Callable[[int], R], row_count: int) -> Iterator[R]:
    """The readable pictures among those that a sequence would look at."""
    for row in surveyed_rows(row_count):
        with suppress(SampleError):
            yield read_row(row)


def learned_settings(field: Picture, pictures: Iterator[Decoded], role: str) -> PixelSettings:
    """How a sequence would read the column with that field, at each picture's own size."""
    return replace(learned(field, pictures, role).pixel_settings(None, "stretch"), size=None)


def rows_by_chunk(parts: np.ndarray) -> list[np.ndarray]:
    """All rows, a chunk at a time, with the rows of a part together where they fit."""
    order = np.argsort(parts, kind="stable")
    part_starts = np.flatnonzero(np.diff(parts[order], prepend=-1, append=-1))
    ends = [0]
    while (start := ends[-1]) < len(order):
        end = part_starts[np.searchsorted(part_starts, start + _CHUNK_ROWS, "right") - 1]
        ends.append(end if end > start else start + _CHUNK_ROWS)  # Only a part that is longer than a chunk is cut.
    return [order[start:end] for start, end in pairwise(ends)]


@dataclass
class Findings:
    """A table, the facts about its pictures, and what the checks have made of them so far."""

    table: SplitTable
    files: np.ndarray  # `FILE_DTYPE`, by row and column
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    copies: list[Problem] = field(default_factory=list)  # altered copies within a split, which are no problems
    drawings: list[int] = field(default_factory=list)  # the columns that proved to be line drawings

    def add(self, row: int, column: int, kind: str, message: str, *others: int) -> None:
        self.problems.append(Problem(row, column, kind, message, *others))

    def note(self, column: int, predicate: str) -> None:
        self.notes.append(f"Column {self.table.columns[column]!r} {predicate}")

    def bad_rows(self) -> set[int]:
        """Those that cleaning drops. Only a person can settle a conflict or an ambiguous column."""
        return {problem.row for problem in self.problems if problem.kind not in ("conflict", "ambiguous")}

    def usual(self, fact: str, column: int) -> float:
        """The median of a field of `files` over the usable pictures of a column, or 0 if it has none."""
        values = self.files[fact][self.files["usable"][:, column], column]
        return float(np.median(values)) if len(values) else 0.0


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_with_key(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of `rows`, the first of them with the same key."""
    _, first, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
    return rows[first[inverse]]
