"""The one file that makes shards a set. It is written last, so a set without it is unfinished."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .. import storage
from ..errors import SeqloaderError, ShardError
from ..images import PixelSettings
from ..images.codecs import JPEG, ORIGINAL, PIXEL_CODECS
from .columns import KINDS, StoredColumn
from .type_check import require_types

METADATA_NAME = "seqloader.json"
FORMAT_VERSION = 2  # The newest. A set gets the oldest version that can hold it, so that older releases read most.
VALUES = PixelSettings("values")  # The settings of a stored array that is no picture, but what a `Values` read.
SHARD_NAME = re.compile(r"shard-\d{5,}-of-\d{5,}-[0-9a-f]{12}\.tfrecord")
INDEX_SUFFIX = ".index"
BESIDE_JPEG = "zstd"  # The codec of a "jpeg" picture in the records where it is no photo. Its first bytes tell which.

_FORMAT = "seqloader shards"
_MAX_METADATA_BYTES = 256 << 20


@dataclass(frozen=True)
class StoredPicture:
    """One picture of every record. `shape` and `dtype` are set where all records agree on them."""

    key: str
    column: str | int
    codec: str
    settings: PixelSettings
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    exif_turns: bool = False  # whether any of its files has an EXIF orientation
    from_read: bool = False  # whether it is what a field's `read=` returned; since version 2

    @property
    def shape_key(self) -> str:
        return f"{self.key}/shape"

    @property
    def dtype_key(self) -> str:
        return f"{self.key}/dtype"

    @property
    def original_size_key(self) -> str:
        """Of a resized picture's own height and width, which release 1.0.0 did not record."""
        return f"{self.key}/original_size"


@dataclass(frozen=True)
class StoredShard:
    """One shard of a set: its file name, and its size in records and in bytes."""

    name: str
    rows: int
    size: int
    digest: str  # of its records' CRCs


@dataclass(frozen=True)
class Metadata:
    """What a set's records hold, and its shards in reading order."""

    pictures: list[StoredPicture]
    columns: list[StoredColumn]
    shards: list[StoredShard]

    @property
    def version(self) -> int:
        """The oldest format version that can hold the set."""
        for picture in self.pictures:
            if picture.from_read or picture.codec == JPEG or picture.settings.resize == "fast":
                return 2
        return 1

    @property
    def column_keys(self) -> set[str]:
        return {key for column in self.columns for key in column.keys}


def shard_name(number: int, count: int, content_hash: str) -> str:
    """The file name of shard `number` of `count`, whose content has the hexadecimal `content_hash`."""
    # With the content in the name, a new set never overwrites a different shard of the set that it replaces.
    return f"shard-{number:05}-of-{count:05}-{content_hash[:12]}.tfrecord"


def write_metadata(folder: str, metadata: Metadata) -> None:
    """Finish the set in `folder` by writing its `metadata`."""
    document: dict[str, Any] = {"format": _FORMAT, "version": metadata.version, **asdict(metadata)}
    if metadata.version == 1:
        for picture in document["pictures"]:
            del picture["from_read"]
    document["checksum"] = _checksum(document)
    storage.write_bytes(storage.join(folder, METADATA_NAME), json.dumps(document, indent=1).encode())


def read_metadata(folder: str) -> Metadata | None:
    """The metadata of the set in `folder`, or None if it has none."""
    path = storage.join(folder, METADATA_NAME)
    try:
        document = json.loads(storage.read_bytes(path, _MAX_METADATA_BYTES))
        if document["version"] > FORMAT_VERSION:
            cause = f"has format version {document['version']}, but this release reads up to {FORMAT_VERSION}"
            raise ShardError(cause, "Upgrade seqloader.", path=path)
        # The first release wrote no checksum.
        if "checksum" in document and document.pop("checksum") != _checksum(document):
            raise ValueError("it does not match its checksum, so it was changed after it was written")
        metadata = Metadata(
            [_picture(values) for values in document["pictures"]],
            [StoredColumn(**values) for values in document["columns"]],
            [StoredShard(**values) for values in document["shards"]],
        )
        _validate(metadata)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, storage.TooLargeError) as error:
        cause = repr(error)
        if isinstance(error, SeqloaderError | ValueError):
            cause = str(error)
        raise ShardError(f"is damaged ({cause})", "Copy or write the set again.", path=path) from None
    return metadata


def _checksum(document: dict[str, Any]) -> str:
    """Of the content and not of the text, which a checkout on Windows or a formatter may change."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _validate(metadata: Metadata) -> None:
    require_types(metadata)
    if not metadata.shards or not all(SHARD_NAME.fullmatch(shard.name) for shard in metadata.shards):
        raise ValueError("it does not list shards")
    for picture in metadata.pictures:
        if picture.codec not in (ORIGINAL, *PIXEL_CODECS):
            raise ValueError(f"the codec {picture.codec!r:.40} is unknown")
        if picture.dtype is not None and picture.dtype not in np.sctypeDict:
            raise ValueError(f"the dtype {picture.dtype!r:.40} is unknown")
    for column in metadata.columns:
        if column.kind not in KINDS:
            raise ValueError(f"the kind of column {column.kind!r:.40} is unknown")


def _picture(values: dict[str, Any]) -> StoredPicture:
    shape = values["shape"]
    if shape:
        shape = tuple(shape)
    return StoredPicture(**{**values, "settings": PixelSettings.from_json(values["settings"]), "shape": shape})
