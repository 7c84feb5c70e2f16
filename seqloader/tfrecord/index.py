"""A shard's index: a Parquet table of each record's length, CRC and small features, and a CRC of that.

An index holds nothing that its shard does not, so one that is missing, stale or damaged is simply built again.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..errors import StorageError
from ..images import image_format
from .example import BYTES, FLOAT, INT64, Feature
from .framing import FRAME_BYTES, checksum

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
    """The length, CRC and small features of each record in one shard."""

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
    """Builds a shard's index, record by record.

    Args:
        kept_keys: The features to keep. None keeps all that are small in every record.
    """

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
        """The index of the records added so far."""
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
    """Save an index.

    Args:
        path: Where to save it.
        index: The index.
        stamp: Identifies the state of the shard that the index describes.
    """
    columns = {_FEATURE + key: values for key, values in sorted(index.features.items())}
    header = json.dumps({"version": _FORMAT_VERSION, "stamp": stamp, "keys": index.keys})
    table = pa.table({"length": index.lengths, "crc": index.crcs, **columns}, metadata={"seqloader": header})
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", write_statistics=False)
    storage.write_bytes(path, file.getvalue() + checksum(file.getvalue()).to_bytes(4, "little"))


def read_index(path: str, stamp: str) -> ShardIndex | None:
    """The index at `path`, if it is intact and was written with this stamp."""
    try:
        data = storage.read_bytes(path, _MAX_INDEX_BYTES)
    except (FileNotFoundError, storage.TooLargeError):
        return None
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
