"""Any record of a set of shards, in constant time."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ShardError
from . import framing
from .columns import foreign_column
from .discover import Location, Shard, find_shards
from .index import ShardIndex
from .indexing import foreign_index, missing_shard, own_index, shard_info
from .metadata import METADATA_NAME

RECORD_COLUMN = "record_number"


class RecordSet:
    """The records of all shards, numbered in order. It is safe in threads and forks, and reopens when unpickled.

    Args:
        location: A folder, a file or a pattern, or a list of them.
    """

    def __init__(self, location: Location) -> None:
        self.shards, self.metadata = find_shards(location)
        self.remote = any(storage.is_url(shard.path) for shard in self.shards)
        self._reader = storage.RangeReader()
        self._open()

    def _open(self) -> None:
        self._inflated_file: IO[bytes] | None = None
        self._inflated_starts: dict[str, int] = {}
        self._indexes = self._load_indexes()
        counts = [len(index.lengths) for index in self._indexes]
        if not sum(counts):
            raise ShardError("holds no records", "Write it again.", path=self.shards[0].path)
        self.first_records = np.cumsum([0, *counts])
        self._shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._offsets = np.concatenate([index.offsets[:-1] for index in self._indexes])
        self._lengths = np.concatenate([index.lengths for index in self._indexes])
        self.crcs = np.concatenate([index.crcs for index in self._indexes])
        self.keys = sorted({key for index in self._indexes for key in index.keys})

    def _load_indexes(self) -> list[ShardIndex]:
        column_keys: set[str] = set()
        if self.metadata is not None:
            column_keys = self.metadata.column_keys

        def unless_compressed(shard: Shard) -> ShardIndex | None:
            if shard.stored:
                return own_index(shard.path, shard.stored, column_keys)
            if framing.compression(shard.path):
                return None
            return foreign_index(shard, None)

        indexes = []
        threads = None
        if self.remote:
            threads = storage.REQUESTS
        plain = map_in_order(unless_compressed, self.shards, threads=threads)
        with progress_bar("Indexing", len(self.shards), "shards") as bar:
            for shard, index in zip(self.shards, plain, strict=True):
                if index is None:
                    index = foreign_index(shard, self._inflate(shard.path))
                indexes.append(index)
                bar.update()
        return indexes

    def _inflate(self, path: str) -> Iterator[bytes]:
        """A compressed shard has no random access, so its content goes into one nameless temporary file."""
        with storage.blaming_storage("write", f"a temporary copy of {path} in {tempfile.gettempdir()}"):
            if self._inflated_file is None:
                self._inflated_file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._inflated_file.close)
            self._inflated_starts[path] = self._inflated_file.tell()
            for block in framing.inflate(framing.read_blocks(path, shard_info(path).size)):
                self._inflated_file.write(block)
                yield block
            self._inflated_file.flush()

    @property
    def keys_by_shard(self) -> list[list[str]]:
        return [index.keys for index in self._indexes]

    def __len__(self) -> int:
        return len(self._lengths)

    def compression(self, shard: Shard) -> str:
        """How `shard` is compressed: "GZIP", "ZLIB", or "" for not at all."""
        if shard.path not in self._inflated_starts:
            return ""
        return framing.compression(shard.path)

    def read(self, record: int) -> bytes:
        """The data of the record with this number, checked."""
        return self.unframe(record, self._read_framed(record))

    def read_framed(self, records: np.ndarray) -> list[bytes]:
        """The records with these numbers as their files store them. `unframe` checks each."""
        paths = [self.shards[shard].path for shard in self._shard_of[records].tolist()]
        lengths = self._lengths[records] + framing.FRAME_BYTES
        cached = self._reader.read_cached(paths, self._offsets[records].tolist(), lengths.tolist())
        framed_records = []
        for record, framed in zip(records.tolist(), cached, strict=True):
            if framed is None:
                framed = self._read_framed(record)
            framed_records.append(framed)
        return framed_records

    def _read_framed(self, record: int) -> bytes:
        path, number, offset = self._locate(record)
        length = self._lengths.item(record) + framing.FRAME_BYTES
        try:
            if self._inflated_file is not None and path in self._inflated_starts:
                return storage.read_at(self._inflated_file, self._inflated_starts[path] + offset, length)
            return self._reader.read(path, offset, length)
        except FileNotFoundError:
            raise missing_shard(path, number, offset) from None

    def unframe(self, record: int, framed: bytes) -> bytes:
        """The data of the record with this number, taken out of `framed` and checked."""
        location = self._locate(record)
        data, crc = framing.unframe(framed, self._lengths.item(record), *location)
        if crc != self.crcs.item(record):
            raise framing.damage(*location, "has changed since it was indexed")
        return data

    def _locate(self, record: int) -> tuple[str, int, int]:
        """The record's shard, its number in that shard, and its offset."""
        shard = self._shard_of.item(record)
        return self.shards[shard].path, record - self.first_records.item(shard), self._offsets.item(record)

    def describe(self, record: int) -> str:
        """Where the record with this number is stored, as the subject of a message."""
        return "{}, record {}, offset {},".format(*self._locate(record))

    @cached_property
    def df(self) -> pd.DataFrame:
        """The stored manifest; for another writer's files, the small features and the record's number."""
        indexes = [index for index in self._indexes if len(index.lengths)]
        lists = {}
        for key, first in indexes[0].features.items():
            if all(key in index.features and index.features[key].type == first.type for index in indexes):
                lists[key] = pa.chunked_array([chunk for index in indexes for chunk in index.features[key].chunks])
        if self.metadata:
            table = pa.table(lists)
            try:
                return pd.DataFrame({column.name: column.decode(table) for column in self.metadata.columns})
            except (KeyError, TypeError, ValueError) as error:
                cause = f"does not have the columns that its {METADATA_NAME} describes ({error!r:.100})"
                raise ShardError(cause, "Copy or write the set again.", path=self.shards[0].path) from None
        columns = {key: foreign_column(lists[key]) for key in sorted(lists)}
        return pd.DataFrame({**columns, RECORD_COLUMN: np.arange(len(self))})

    def close(self) -> None:
        """Release the open shards. A later read opens them again."""
        self._reader.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shards", "metadata", "remote", "_reader", "crcs")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        if not np.array_equal(self.crcs, state["crcs"]):
            cause = "or another shard of its set has changed since the sequence was pickled"
            raise ShardError(cause, "Make a new sequence.", path=self.shards[0].path)
