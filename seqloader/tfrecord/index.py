"""A shard's index: a Parquet table of each record's length, CRC and small features, and a CRC of that.

An index holds nothing that its shard does not, so one that is missing, stale or damaged is simply built again.
"""

import hashlib
import io
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..errors import ShardError, StorageError
from ..images import image_format
from .example import BYTES, FLOAT, INT64, Feature, parse_example
from .framing import FRAME_BYTES, checksum, damage, read_blocks, scan, shard_info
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


class ShardIndex(NamedTuple):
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
        return hashlib.sha256(self.crcs.astype("<u4").tobytes()).hexdigest()[:16]


def build_index(records: Iterable[bytes], path: str, kept_keys: Collection[str] | None = None) -> ShardIndex:
    """It has the features in `kept_keys`, or else those that are small and of one kind in all `records`."""
    lengths, crcs, left_out = [], bytearray(), set()
    kinds: dict[str, str] = {}
    cells: dict[str, dict[int, list[object]]] = defaultdict(dict)
    for number, data in enumerate(records):
        try:
            features = parse_example(data)
        except ShardError as error:
            raise error.at(path=f"{path}, record {number},") from None
        for key, feature in features.items():
            kinds[key] = kinds.get(key) or feature.kind
            is_kept = key not in left_out and (_is_small(feature) if kept_keys is None else key in kept_keys)
            if is_kept and feature.kind in ("", kinds[key]):
                cells[key][number] = list(feature.values)
            else:
                left_out.add(key)
        lengths.append(len(data))
        crcs += checksum(data)

    counts = {key: len(values) for key, values in cells.items() if key not in left_out}
    rare = sorted((count for count in counts.values() if count < _RARE_SHARE * len(lengths)), reverse=True)
    too_few = rare[_MAX_RARE_KEYS] if len(rare) > _MAX_RARE_KEYS else 0
    columns = {}
    for key in sorted(key for key, count in counts.items() if count > too_few):
        lists = [cells[key].get(number, []) for number in range(len(lengths))]
        columns[key] = pa.chunked_array([lists], pa.large_list(_ARROW_TYPES[kinds[key] or BYTES]))
    return ShardIndex(np.array(lengths, np.int64), np.frombuffer(crcs, "<u4"), columns, sorted(kinds))


def _is_small(feature: Feature) -> bool:
    if len(feature.values) > _MAX_NUMBERS:
        return False
    texts = list(feature.values) if feature.kind == BYTES else []
    return sum(map(len, texts)) <= _MAX_BYTES and not any(map(image_format, texts))


def write_index(path: str, index: ShardIndex, stamp: str) -> None:
    """`stamp` identifies the state of the shard that the index describes."""
    columns = {_FEATURE + key: values for key, values in index.features.items()}
    header = json.dumps({"version": _FORMAT_VERSION, "stamp": stamp, "keys": index.keys})
    table = pa.table({"length": index.lengths, "crc": index.crcs, **columns}, metadata={"seqloader": header})
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", write_statistics=False)
    storage.write_bytes(path, file.getvalue() + checksum(file.getvalue()))


def own_index(path: str, stored: StoredShard, column_keys: Collection[str], allow_damage: bool) -> ShardIndex:
    """For a shard that `write_shards` wrote. With `allow_damage`, the shard may since have been cut off or removed."""
    places = [path + INDEX_SUFFIX, _in_user_cache(path)]
    index = _load(places, stored.digest)
    if index and allow_damage and (not storage.is_file(path) or shard_info(path).size < stored.size):
        return index
    size = shard_info(path).size
    if index and size == stored.size:
        return index
    index = build_index(scan(read_blocks(path), path), path, column_keys)
    if len(index.lengths) < stored.rows:
        raise damage(path, len(index.lengths), size, f"should have {stored.rows} records, but ends", "truncated")
    if (index.digest, index.offsets[-1]) != (stored.digest, size):
        raise ShardError("is not the shard that its set was written with", "Copy or write it again.", path=path)
    return _saved(places, index, stored.digest)


def foreign_index(path: str, blocks: Iterator[bytes]) -> ShardIndex:
    """For another writer's shard, whose `blocks` are read only if it has no index yet."""
    size, version = shard_info(path)
    if not size:
        remedy = "Copy it again. If it was written with no records, pass a list of the other files."
        raise ShardError("has no bytes", remedy, path=path, kind="truncated")
    # Hidden, so that the owner's patterns such as train-* do not match it.
    beside = storage.join(storage.dirname(path), f".{storage.basename(path)}{INDEX_SUFFIX}")
    places, stamp = [beside, _in_user_cache(path)], f"{size}-{version}"
    return _load(places, stamp) or _saved(places, build_index(scan(blocks, path), path), stamp)


def _in_user_cache(shard: str) -> str:
    name = hashlib.sha256(os.fsencode(shard)).hexdigest()[:32]
    return os.path.join(storage.user_cache_folder(), "indexes", name + INDEX_SUFFIX)


def _load(places: list[str], stamp: str) -> ShardIndex | None:
    """The first index that is intact and was written with this stamp."""
    for path in places:
        try:
            data = storage.read_bytes(path, _MAX_INDEX_BYTES)
        except (FileNotFoundError, storage.TooLargeError, storage.RefusedError):
            continue  # A bucket that forbids listing refuses a file that it does not have.
        except StorageError:
            if storage.is_url(path):  # Scanning the shard would only wait for the same server again.
                raise
            continue
        if checksum(data[:-4]) != data[-4:]:
            continue
        table = pq.ParquetFile(pa.BufferReader(data[:-4])).read(use_threads=False)
        header = json.loads(table.schema.metadata[b"seqloader"])
        if (header["version"], header["stamp"]) == (_FORMAT_VERSION, stamp):
            features = {name.removeprefix(_FEATURE): table[name] for name in table.column_names[2:]}
            return ShardIndex(table["length"].to_numpy(), table["crc"].to_numpy(), features, header["keys"])
    return None


def _saved(places: list[str], index: ShardIndex, stamp: str) -> ShardIndex:
    """The index, once it is in the first place that can be written. Reading from a bucket never writes to it."""
    for path in places:
        with suppress(StorageError):
            if not storage.is_url(path):
                write_index(path, index, stamp)
                break
    return index
