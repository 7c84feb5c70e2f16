"""The records of a set of shards: any one in constant time, or a summary of them all."""

import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ShardError
from ..images import image_format
from ..images.codecs import ORIGINAL
from . import framing
from .columns import foreign_column
from .discover import Location, Shard, find_shards
from .example import BYTES, Feature, features_of, parse_message, parse_tensor
from .index import ShardIndex, foreign_index, index_as_written, missing_shard, own_index, shard_info
from .metadata import METADATA_NAME, StoredShard

RECORD_COLUMN = "record_number"


class RecordAddress(NamedTuple):
    """Where a record is and what it should be, which is all that another process needs to read it."""

    path: str
    number: int  # in its shard
    offset: int
    length: int
    crc: int
    lost: bool  # whether its shard is known to end before it

    def read(self, read_range: Callable[[str, int, int], bytes] = storage.read_range) -> bytes:
        """The record's data, checked."""
        if self.lost:  # A web server refuses a range that starts past the end.
            return self.unframe(b"")
        try:
            return self.unframe(read_range(self.path, self.offset, self.length + framing.FRAME_BYTES))
        except FileNotFoundError:
            raise missing_shard(self.path, self.number, self.offset) from None

    def unframe(self, framed: bytes) -> bytes:
        data, crc = framing.unframe(framed, self.length, self.path, self.number, self.offset)
        if crc != self.crc:
            raise framing.damage(self.path, self.number, self.offset, "has changed since it was indexed")
        return data


class RecordAddresses:
    """The address of each record of a set. `cut_at` has the size of each shard that is cut off."""

    def __init__(self, paths: list[str], indexes: list[ShardIndex], cut_at: dict[str, int]) -> None:
        counts = [len(index.lengths) for index in indexes]
        self.paths, self._cut_at = paths, cut_at
        self.first_records = np.cumsum([0, *counts])
        self.shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.offsets = np.concatenate([index.offsets[:-1] for index in indexes])
        self.lengths = np.concatenate([index.lengths for index in indexes])
        self.crcs = np.concatenate([index.crcs for index in indexes])

    def __getitem__(self, record: int) -> RecordAddress:
        shard, offset = self.shard_of.item(record), self.offsets.item(record)
        path, number = self.paths[shard], record - self.first_records.item(shard)
        lost = path in self._cut_at and offset >= self._cut_at[path]
        return RecordAddress(path, number, offset, self.lengths.item(record), self.crcs.item(record), lost)


class RecordSet:
    """The records of all shards, numbered in order. It is safe in threads and forks, and reopens when unpickled.

    With `allow_damage`, a shard of ours that is cut off or gone keeps the rows of its index, and reading those fails.
    """

    def __init__(self, location: Location, *, allow_damage: bool = False) -> None:
        self.shards = find_shards(location)
        self.metadata = self.shards[0].metadata
        self.remote = any(storage.is_url(shard.path) for shard in self.shards)
        self._allow_damage = allow_damage
        self._reader = storage.RangeReader()
        self._open()

    def _open(self) -> None:
        self._inflated_file: IO[bytes] | None = None
        self._inflated_starts: dict[str, int] = {}
        self._cut_at: dict[str, int] = {}
        self._indexes: list[ShardIndex] = []
        threads = None
        if self.remote:
            threads = storage.REQUESTS
        plain = map_in_order(self._plain_index, self.shards, threads=threads)
        with progress_bar("Indexing", len(self.shards), "shards") as bar:
            for shard, index in zip(self.shards, plain, strict=True):
                self._indexes.append(index or foreign_index(shard.path, self._inflate(shard.path)))
                bar.update()
        self.addresses = RecordAddresses([shard.path for shard in self.shards], self._indexes, self._cut_at)
        self.first_records, self.crcs = self.addresses.first_records, self.addresses.crcs
        if not len(self):
            raise ShardError("holds no records", "Write it again.", path=self.shards[0].path)
        self.keys_by_shard = [index.keys for index in self._indexes]
        self.keys = sorted({key for keys in self.keys_by_shard for key in keys})

    def _plain_index(self, shard: Shard) -> ShardIndex | None:
        """None for a compressed shard, since those take turns to write to one file."""
        path, stored, metadata = shard
        if stored and metadata:
            return self._index_of_remains(path, stored) or own_index(path, stored, metadata.column_keys)
        if framing.compression(path):
            return None
        return foreign_index(path)

    def _index_of_remains(self, path: str, stored: StoredShard) -> ShardIndex | None:
        """Where damage is allowed, the index that a shard had before it was cut off or removed."""
        if not self._allow_damage:
            return None
        with suppress(FileNotFoundError):
            size = storage.info(path).size
            if size >= stored.size:
                return None
            self._cut_at[path] = size
        return index_as_written(path, stored)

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

    def __len__(self) -> int:
        return len(self.crcs)

    def compression(self, shard: Shard) -> str:
        """How `shard` is compressed: "GZIP", "ZLIB", or "" for not at all."""
        if shard.path not in self._inflated_starts:
            return ""
        return framing.compression(shard.path)

    def read(self, record: int) -> bytes:
        return self.addresses[record].read(self._read_range)

    def read_framed(self, records: np.ndarray) -> list[bytes]:
        """The records with these numbers as their files store them. `unframe` checks each."""
        addresses = self.addresses
        paths = [addresses.paths[shard] for shard in addresses.shard_of[records].tolist()]
        lengths = addresses.lengths[records] + framing.FRAME_BYTES
        try:
            return list(map(self._read_range, paths, addresses.offsets[records].tolist(), lengths.tolist()))
        except FileNotFoundError as error:
            address = addresses[records.item(paths.index(error.filename))]
            raise missing_shard(address.path, address.number, address.offset) from None

    def _read_range(self, path: str, offset: int, length: int) -> bytes:
        if self._inflated_file is not None and path in self._inflated_starts:
            return storage.read_at(self._inflated_file, self._inflated_starts[path] + offset, length)
        return self._reader.read(path, offset, length)

    def unframe(self, record: int, framed: bytes) -> bytes:
        """The data of the record with this number, taken out of `framed` and checked."""
        return self.addresses[record].unframe(framed)

    def describe(self, record: int) -> str:
        """Where the record with this number is stored, as the subject of a message."""
        address = self.addresses[record]
        return f"{address.path}, record {address.number}, offset {address.offset},"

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
        self._reader.close()

    def __getstate__(self) -> dict[str, Any]:
        kept = ("shards", "metadata", "remote", "_allow_damage", "_reader", "crcs")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        if not np.array_equal(self.crcs, state["crcs"]):
            cause = "or another shard of its set has changed since the sequence was pickled"
            raise ShardError(cause, "Make a new sequence.", path=self.shards[0].path)


def summarize(location: Location) -> dict[str, Any]:
    """Counts, keys, types and sizes. It reads and checks every record, and writes nothing.

    A size is in bytes for a bytes feature and in values for a list of numbers.
    """
    shards = find_shards(location, any_splits=True)
    pictures = []
    if metadata := shards[0].metadata:
        pictures = metadata.pictures
    codecs = {picture.key: picture.codec for picture in pictures if picture.codec != ORIGINAL}
    keys: dict[str, dict[str, Any]] = {}
    sizes = [shard_info(shard.path).size for shard in shards]
    records = 0
    with progress_bar("Reading", None, "records") as bar:
        for shard, size in zip(shards, sizes, strict=True):
            blocks = framing.read_blocks(shard.path, size)
            if framing.compression(shard.path):
                blocks = framing.inflate(blocks)
            count = 0
            for data in framing.scan(blocks, shard.path):
                for key, type_name, length in _contents(data, codecs):
                    facts = keys.setdefault(key, {"types": [], "records": 0, "smallest": length, "largest": length})
                    facts["types"] = sorted({*facts["types"], type_name})
                    facts["records"] += 1
                    facts["smallest"], facts["largest"] = min(facts["smallest"], length), max(facts["largest"], length)
                count += 1
                bar.update()
            if shard.stored and count != shard.stored.rows:
                raise framing.damage(shard.path, count, size, f"should have {shard.stored.rows} records, but ends")
            records += count
    return {
        "shards": len(shards),
        "records": records,
        "bytes": sum(sizes),
        "keys": dict(sorted(keys.items())),
        "pictures": {picture.key: asdict(picture) for picture in pictures},
    }


def _contents(data: bytes, codecs: dict[str, str]) -> Iterator[tuple[str, str, int]]:
    """The key, type and size of each feature in a record."""
    try:
        message = parse_message(data)
    except ShardError:
        yield "(whole record)", "not an Example", len(data)
        return
    for entry in message.feature_lists.feature_list:
        yield entry.key, "SequenceExample feature list", entry.ByteSize()
    for key, feature in features_of(message).items():
        size = len(feature.values)
        if feature.kind == BYTES:
            size = sum(map(len, feature.values))
        yield key, _type_name(feature, codecs.get(key)), size


def _type_name(feature: Feature, codec: str | None) -> str:
    if codec:
        return f"bytes: {codec} pixels"
    if not feature.kind:
        return "empty"
    if feature.kind != BYTES or not feature.values:
        return feature.kind.removesuffix("_list")
    data = feature.values[0]
    if name := image_format(data):
        return f"bytes: {name}"
    if (tensor := parse_tensor(data)) is not None:
        return f"bytes: {tensor.dtype} tensor"
    return "bytes"
