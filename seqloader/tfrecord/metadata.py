"""The one file that makes shards a set. It is written last, so a set without it is unfinished."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from .. import storage
from ..errors import SeqloaderError, ShardError
from ..images import MASK, PixelSettings
from ..images.codecs import ORIGINAL, PIXEL_CODECS
from .columns import KINDS, StoredColumn

METADATA_NAME = "seqloader.json"
FORMAT_VERSION = 3
VALUES = PixelSettings("values")  # The settings of a stored array that is no picture, but what a `Values` read.
SHARD_NAME = re.compile(r"shard-\d{5,}-of-\d{5,}-[0-9a-f]{12}\.tfrecord")
INDEX_SUFFIX = ".index"
BESIDE_JPEG = "zstd"  # The codec of a "jpeg" picture in the records where it is no photo. Its first bytes tell which.

_FORMAT = "seqloader shards"
_MAX_METADATA_BYTES = 256 << 20

# What a caller may have passed for these types when the file was written.
_ALSO_TAKEN: dict[type, tuple[type, ...]] = {float: (float, int), bool: (int, NoneType)}
_annotations = cache(get_type_hints)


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
    from_read: bool = False  # whether it is what a field's `read=` returned

    @property
    def shape_key(self) -> str:
        return f"{self.key}/shape"

    @property
    def dtype_key(self) -> str:
        return f"{self.key}/dtype"

    @property
    def original_size_key(self) -> str:
        """Of a resized picture's own height and width, which some sets of version 1 lack."""
        return f"{self.key}/original_size"


@dataclass(frozen=True)
class StoredShard:
    name: str
    rows: int
    size: int  # in bytes
    digest: str  # of its records' CRCs


@dataclass(frozen=True)
class Metadata:
    """What a set's records hold, and its shards in reading order."""

    pictures: list[StoredPicture]
    columns: list[StoredColumn]
    shards: list[StoredShard]

    @property
    def column_keys(self) -> set[str]:
        return {key for column in self.columns for key in column.keys}


def shard_name(number: int, count: int, content_hash: str) -> str:
    """With the content in the name, a new set never overwrites a different shard of the set that it replaces."""
    return f"shard-{number:05}-of-{count:05}-{content_hash[:12]}.tfrecord"


def write_metadata(folder: str, metadata: Metadata) -> None:
    document = {"format": _FORMAT, "version": FORMAT_VERSION, **asdict(metadata)}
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
        # A set of version 1 may have no checksum.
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
    _require_types(metadata)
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
    shape = values["shape"] and tuple(values["shape"])
    settings = PixelSettings.from_json(values["settings"])
    if "coding" not in values["settings"] and settings.color_mode in (MASK, VALUES.color_mode):
        settings = replace(settings, background=None)  # Before version 3 they named a white that had no effect.
    return StoredPicture(**{**values, "settings": settings, "shape": shape})


def _require_types(instance: Any) -> None:
    """Raise a `ValueError` that names the first attribute of a dataclass that does not fit its annotation."""
    for name, annotation in _annotations(instance.__class__).items():
        value = getattr(instance, name)
        if not _has_type(value, annotation):
            raise ValueError(f"{name} cannot be {value!r:.40}")


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        if origin is list or arguments[-1] is ...:
            return all(_has_type(item, arguments[0]) for item in value)
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    if is_dataclass(value):
        _require_types(value)
    return isinstance(value, _ALSO_TAKEN.get(annotation, origin or annotation))
