"""A shard's index: a Parquet table of each record's length, CRC and small features, and a CRC of that.

An index holds nothing that its shard does not, so one that is missing, stale or damaged is simply built again.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..errors import ShardError, StorageError
from ..images import image_format
from . import framing
from .example import BYTES, FLOAT, INT64, Feature, parse_example
from .framing import FRAME_BYTES, checksum
from .metadata import INDEX_SUFFIX, StoredShard

_FORMAT_VERSION = 1
_MAX_INDEX_BYTES = 8 << 30
_FEATURE = "feature:"
_ARROW_TYPES = {BYTES: pa.large_binary(), FLOAT: pa.float32(), INT64: pa.int64()}

# Larger features of other writers stay in their records, and out of the DataFrame.
_MAX_NUMBERS = 32
_MAX_BYTES = 512
# Each feature costs a cell for every record, so only so many are kept of those that few records have.
_MAX_RARE_KEYS = 128
_RARE_SHARE = 1 / 16


@dataclass(frozen=True)
class ShardIndex:
    lengths: np.ndarray
    crcs: np.ndarray
    features: dict[str, pa.ChunkedArray]  # a list of values for each record
    keys: list[str]  # every key in the shard

    @property
    def offsets(self) -> np.ndarray:
        """Where each record starts, and last where the shard ends."""
        return np.concatenate([[0], np.cumsum(self.lengths + FRAME_BYTES)])

    @property
    def digest(self) -> str:
        """A short hash of the records' CRCs, which identifies the shard's content."""
        return hashlib.sha256(self.crcs.astype("<u4").tobytes()).hexdigest()[:16]


class IndexBuilder:
    """Builds an index record by record, with the features in `kept_keys` or, for None, all that are always small."""

    def __init__(self, kept_keys: Collection[str] | None) -> None:
        self._kept_keys = kept_keys
        self._lengths: list[int] = []
        self._crcs: list[int] = []
        self._kinds: dict[str, str] = {}
        self._values: dict[str, dict[int, list[object]]] = {}

    def add(self, data: bytes, features: Mapping[str, Feature]) -> None:
        """Add the next record: its `data`, and the `features` in it."""
        for key, feature in features.items():
            if key not in self._kinds:
                self._values[key] = {}
            if not self._kinds.get(key):  # The first feature that has a list decides.
                self._kinds[key] = feature.kind
            same_kind = feature.kind in ("", self._kinds[key])
            if same_kind and key in self._values and self._keeps(key, feature):
                self._values[key][len(self._lengths)] = list(feature.values)
            else:
                self._values.pop(key, None)
        self._lengths.append(len(data))
        self._crcs.append(checksum(data))

    def _keeps(self, key: str, feature: Feature) -> bool:
        if self._kept_keys is not None:
            return key in self._kept_keys
        if len(feature.values) > _MAX_NUMBERS:
            return False
        if feature.kind != BYTES:
            return True
        texts = list(feature.values)
        return sum(map(len, texts)) <= _MAX_BYTES and not any(map(image_format, texts))

    def _fewest_records(self) -> int:
        """How many records must have a feature for it to be kept."""
        counts = sorted(map(len, self._values.values()), reverse=True)
        rare = [count for count in counts if count < _RARE_SHARE * len(self._lengths)]
        if self._kept_keys is not None or len(rare) <= _MAX_RARE_KEYS:
            return 0
        return rare[_MAX_RARE_KEYS] + 1

    def finish(self) -> ShardIndex:
        records = range(len(self._lengths))
        fewest = self._fewest_records()
        features = {
            key: pa.chunked_array(
                [[values.get(record, []) for record in records]],
                pa.large_list(_ARROW_TYPES[self._kinds[key] or BYTES]),
            )
            for key, values in self._values.items()
            if len(values) >= fewest
        }
        lengths, crcs = np.array(self._lengths, np.int64), np.array(self._crcs, np.uint32)
        return ShardIndex(lengths, crcs, features, sorted(self._kinds))


def write_index(path: str, index: ShardIndex, stamp: str) -> None:
    """Save an index, with a `stamp` that identifies the state of the shard that it describes."""
    columns = {_FEATURE + key: values for key, values in sorted(index.features.items())}
    header = json.dumps({"version": _FORMAT_VERSION, "stamp": stamp, "keys": index.keys})
    table = pa.table({"length": index.lengths, "crc": index.crcs, **columns}, metadata={"seqloader": header})
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", write_statistics=False)
    storage.write_bytes(path, file.getvalue() + checksum(file.getvalue()).to_bytes(4, "little"))


def _read_index(path: str, stamp: str) -> ShardIndex | None:
    """The index at `path`, if it is intact and was written with this stamp."""
    try:
        data = storage.read_bytes(path, _MAX_INDEX_BYTES)
    except (FileNotFoundError, storage.TooLargeError, storage.RefusedError):
        return None  # A bucket that forbids listing refuses a file that it does not have.
    except StorageError:
        if storage.is_url(path):  # Scanning the shard would only wait for the same server again.
            raise
        return None
    content = data[:-4]
    if checksum(content).to_bytes(4, "little") != data[-4:]:
        return None
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    header = json.loads(table.schema.metadata[b"seqloader"])
    if (header["version"], header["stamp"]) != (_FORMAT_VERSION, stamp):
        return None
    features = {name.removeprefix(_FEATURE): table[name] for name in table.column_names if name.startswith(_FEATURE)}
    return ShardIndex(table["length"].to_numpy(), table["crc"].to_numpy(), features, header["keys"])


def shard_info(path: str) -> storage.FileInfo:
    try:
        return storage.info(path)
    except FileNotFoundError:
        raise missing_shard(path, 0, 0) from None


def missing_shard(path: str, record: int, offset: int) -> ShardError:
    cause = f"is missing, so record {record} at offset {offset} cannot be read"
    return ShardError(cause, "Restore the shard, or write the set again.", path=path, kind="missing")


def own_index(path: str, stored: StoredShard, column_keys: Collection[str]) -> ShardIndex:
    """The index of a shard that `write_shards` wrote. `column_keys` are the features that hold the manifest."""
    size = shard_info(path).size
    index = index_as_written(path, stored)
    if index and index.digest == stored.digest and index.offsets[-1] == size == stored.size:
        return index
    index = _build(path, framing.read_blocks(path, size), column_keys)
    if len(index.lengths) < stored.rows:
        cause = f"should have {stored.rows} records, but is cut off"
        raise framing.damage(path, len(index.lengths), size, cause, "truncated")
    if index.digest != stored.digest:
        raise ShardError("is not the shard that its set was written with", "Copy or write it again.", path=path)
    _save(index, stored.digest, path + INDEX_SUFFIX, path)
    return index


def index_as_written(path: str, stored: StoredShard) -> ShardIndex | None:
    """The index that was kept for a shard of ours, whatever has since become of the shard."""
    return _load(stored.digest, path + INDEX_SUFFIX, path)


def foreign_index(path: str, inflated: Iterator[bytes] | None = None) -> ShardIndex:
    """The index of another writer's shard. If that is compressed, its `inflated` content is always read to the end."""
    info = shard_info(path)
    if not info.size:
        remedy = "Copy it again. If it was written with no records, pass a list of the other files."
        raise ShardError("has no bytes", remedy, path=path, kind="truncated")
    stamp = f"{info.size}-{info.version}"
    # Hidden, so that the owner's patterns such as train-* do not match it.
    beside = storage.join(storage.dirname(path), f".{storage.basename(path)}{INDEX_SUFFIX}")
    index = _load(stamp, beside, path)
    if index is None:
        index = _build(path, inflated or framing.read_blocks(path, info.size), None)
        _save(index, stamp, beside, path)
    elif inflated is not None:
        try:
            for _ in inflated:
                pass
        except zlib.error as error:
            raise ShardError(f"is damaged ({error})", "Copy it again.", path=path) from None
    return index


def _in_user_cache(shard: str) -> str:
    name = hashlib.sha256(os.fsencode(shard)).hexdigest()[:32]
    return os.path.join(storage.user_cache_folder(), "indexes", name + INDEX_SUFFIX)


def _load(stamp: str, beside: str, shard: str) -> ShardIndex | None:
    return _read_index(beside, stamp) or _read_index(_in_user_cache(shard), stamp)


def _build(path: str, blocks: Iterator[bytes], kept_keys: Collection[str] | None) -> ShardIndex:
    builder = IndexBuilder(kept_keys)
    for number, data in enumerate(framing.scan(blocks, path)):
        try:
            builder.add(data, parse_example(data))
        except ShardError as error:
            raise error.at(path=f"{path}, record {number},") from None
    return builder.finish()


def _save(index: ShardIndex, stamp: str, beside: str, shard: str) -> None:
    """Save the index beside its shard, or else in the user's cache. Reading from a bucket never writes to it."""
    for index_path in (beside, _in_user_cache(shard)):
        with suppress(StorageError):
            if not storage.is_url(index_path):
                write_index(index_path, index, stamp)
                return
