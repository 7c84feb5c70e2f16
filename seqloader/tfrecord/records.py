"""The records of a set of shards: any one in constant time, or a summary of them all."""

import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import storage
from ..concurrency import map_in_order, progress_bar
from ..errors import ShardError, StorageError
from ..images import image_format
from ..images.codecs import ORIGINAL
from . import framing
from .columns import foreign_column
from .discover import Location, Shard, find_shards
from .example import BYTES, Feature, parse_example, parse_tensor
from .index import ShardIndex, foreign_index, own_index
from .metadata import METADATA_NAME

RECORD_COLUMN = "record_number"


class RecordAddress(NamedTuple):
    """Where a record is and what it should be, which is all that another process needs to read it."""

    path: str
    number: int  # in its shard
    offset: int
    length: int
    crc: int

    def read(self) -> bytes:
        try:
            return self.unframe(storage.read_range(self.path, self.offset, self.length + framing.FRAME_BYTES))
        except FileNotFoundError:
            raise framing.missing(self.path, self.number, self.offset) from None
        except StorageError:
            if framing.shard_info(self.path).size > self.offset:
                raise
        return self.unframe(b"")  # A web server refuses a range that starts past the end.

    def unframe(self, framed: bytes) -> bytes:
        data, crc = framing.unframe(framed, self.length, self.path, self.number, self.offset)
        if crc != self.crc:
            raise framing.damage(self.path, self.number, self.offset, "has changed since it was indexed")
        return data

    def __str__(self) -> str:
        return f"{self.path}, record {self.number}, offset {self.offset},"


class RecordAddresses:
    """The address of each record in the shards at `paths`, as arrays."""

    def __init__(self, paths: list[str], indexes: list[ShardIndex]) -> None:
        counts = [len(index.lengths) for index in indexes]
        self.paths = paths
        self.path_of = np.repeat(np.array(paths, object), counts)
        self.numbers = np.concatenate([np.arange(count, dtype=np.uint32) for count in counts])
        self.offsets = np.concatenate([index.offsets[:-1] for index in indexes])
        self.lengths = np.concatenate([index.lengths for index in indexes])
        self.crcs = np.concatenate([index.crcs for index in indexes])

    def __getitem__(self, record: int) -> RecordAddress:
        columns = self.path_of, self.numbers, self.offsets, self.lengths, self.crcs
        return RecordAddress(*[column.item(record) for column in columns])


class RecordSet:
    """The records of all shards, numbered in order. It is safe in threads and forks, and reopens when unpickled.

    With `allow_damage`, a shard of ours that is cut off or gone keeps the rows of its index, and reading those fails.
    """

    def __init__(self, location: Location, *, allow_damage: bool = False) -> None:
        self._open(find_shards(location), allow_damage)

    def _open(self, shards: list[Shard], allow_damage: bool) -> None:
        self.shards, self.metadata, self._allow_damage = shards, shards[0].metadata, allow_damage
        self.paths = [shard.path for shard in shards]
        self.remote = any(map(storage.is_url, self.paths))
        self._reader = storage.RangeReader()
        self._inflated_starts: dict[str, int] = {}
        threads = storage.REQUESTS if self.remote else None
        self.compressions = dict.fromkeys(self.paths, "")
        if not self.metadata:
            found = map_in_order(framing.compression, self.paths, threads=threads)
            self.compressions.update(zip(self.paths, found, strict=True))
        if any(self.compressions.values()):
            threads = 1  # They take turns to write to one file.
        self.indexes = []
        with progress_bar("Indexing", len(shards), "shards") as bar:
            for index in map_in_order(self._index, shards, threads=threads):
                self.indexes.append(index)
                bar.update()
        self.addresses = RecordAddresses(self.paths, self.indexes)
        if not len(self):
            raise ShardError("holds no records", "Write it again.", path=self.paths[0])
        self.keys = sorted({key for index in self.indexes for key in index.keys})

    def _index(self, shard: Shard) -> ShardIndex:
        path, stored, metadata = shard
        if stored and metadata:
            return own_index(path, stored, metadata.column_keys, self._allow_damage)
        if not self.compressions[path]:
            return foreign_index(path, framing.read_blocks(path))
        blocks = self._inflate(path)
        index = foreign_index(path, blocks)
        for _ in blocks:  # The copy is needed also where an index was found.
            pass
        return index

    def _inflate(self, path: str) -> Iterator[bytes]:
        """A compressed shard has no random access, so its content goes into one nameless temporary file."""
        with storage.blaming_storage("write", f"a temporary copy of {path} in {tempfile.gettempdir()}"):
            if not self._inflated_starts:
                self._inflated = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._inflated.close)
            self._inflated_starts[path] = self._inflated.tell()
            for block in framing.read_blocks(path):
                self._inflated.write(block)
                yield block
            self._inflated.flush()

    def __len__(self) -> int:
        return len(self.addresses.crcs)

    def read_framed(self, records: np.ndarray) -> Iterator[bytes]:
        """The records with these numbers as their files store them. The `unframe` of its address checks each."""
        addresses = self.addresses
        columns = addresses.path_of, addresses.numbers, addresses.offsets, addresses.lengths
        for path, number, offset, length in zip(*[column[records].tolist() for column in columns], strict=True):
            length += framing.FRAME_BYTES
            try:
                if path in self._inflated_starts:
                    yield storage.read_at(self._inflated, self._inflated_starts[path] + offset, length)
                else:
                    yield self._reader.read(path, offset, length)
            except FileNotFoundError:
                raise framing.missing(path, number, offset) from None

    def examples(self, records: np.ndarray) -> Iterator[dict[str, Feature]]:
        for record, framed in zip(records.tolist(), self.read_framed(records), strict=True):
            yield parse_example(self.addresses[record].unframe(framed))

    @cached_property
    def df(self) -> pd.DataFrame:
        """The stored manifest; for another writer's files, the small features and the record's number."""
        by_shard = [index.features for index in self.indexes if len(index.lengths)]
        lists = {}
        for key, first in by_shard[0].items():
            if all(key in features and features[key].type == first.type for features in by_shard):
                lists[key] = pa.chunked_array([chunk for features in by_shard for chunk in features[key].chunks])
        if not self.metadata:
            columns = {key: foreign_column(values) for key, values in lists.items()}
            return pd.DataFrame({**columns, RECORD_COLUMN: np.arange(len(self))})
        try:
            return pd.DataFrame({column.name: column.decode(lists) for column in self.metadata.columns})
        except (KeyError, TypeError, ValueError) as error:
            cause = f"does not have the columns that its {METADATA_NAME} describes ({error!r:.100})"
            raise ShardError(cause, "Copy or write the set again.", path=self.paths[0]) from None

    def close(self) -> None:
        self._reader.close()

    def __getstate__(self) -> tuple[list[Shard], bool, np.ndarray]:
        return self.shards, self._allow_damage, self.addresses.crcs

    def __setstate__(self, state: tuple[list[Shard], bool, np.ndarray]) -> None:
        shards, allow_damage, crcs = state
        self._open(shards, allow_damage)
        if not np.array_equal(self.addresses.crcs, crcs):
            cause = "or another shard of its set has changed since the sequence was pickled"
            raise ShardError(cause, "Make a new sequence.", path=self.paths[0])


def summarize(location: Location) -> dict[str, Any]:
    """Counts, keys, types and sizes (in bytes, or in numbers). It reads and checks every record, and writes nothing."""
    shards = find_shards(location, any_splits=True)
    pictures = shards[0].metadata.pictures if shards[0].metadata else []
    codecs = {picture.key: f"bytes: {picture.codec} pixels" for picture in pictures if picture.codec != ORIGINAL}
    found: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    total = Counter(shards=len(shards), records=0, bytes=0)
    with progress_bar("Reading", None, "records") as bar:
        for path, stored, _ in shards:
            count, size = 0, framing.shard_info(path).size
            for data in framing.scan(framing.read_blocks(path), path):
                try:
                    for key, feature in parse_example(data).items():
                        length = sum(map(len, feature.values)) if feature.kind == BYTES else len(feature.values)
                        found[key][codecs.get(key) or _type_name(feature), length] += 1
                except ShardError as error:
                    found["(whole record)"][error.cause, len(data)] += 1
                count += 1
                bar.update()
            if stored and count != stored.rows:
                raise framing.damage(path, count, size, f"should have {stored.rows} records, but ends")
            total.update(records=count, bytes=size)
    keys = {}
    for key, counts in sorted(found.items()):
        types, sizes = map(set, zip(*counts, strict=True))
        keys[key] = {"types": sorted(types), "records": counts.total(), "smallest": min(sizes), "largest": max(sizes)}
    return {**total, "keys": keys, "pictures": {picture.key: asdict(picture) for picture in pictures}}


def _type_name(feature: Feature) -> str:
    if feature.kind != BYTES or not feature.values:
        return feature.kind.removesuffix("_list") or "empty"
    if name := image_format(feature.values[0]):
        return f"bytes: {name}"
    tensor = parse_tensor(feature.values[0])
    return "bytes" if tensor is None else f"bytes: {tensor.dtype} tensor"
