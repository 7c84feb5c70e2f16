"""The one file that makes shards a set. It is written last, so a set without it is unfinished."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from .. import storage
from ..errors import ShardError, require_choice
from ..images import MASK, PixelSettings
from ..images.codecs import ORIGINAL, PIXEL_CODECS
from .columns import KINDS, StoredColumn

METADATA_NAME = "seqloader.json"
FORMAT_VERSION = 3
VALUES = PixelSettings("values")  # The settings of a stored array that is no picture, but what a `Values` read.
SHARD_NAME = re.compile(r"shard-\d{5,}-of-\d{5,}-[0-9a-f]{12}\.tfrecord")
INDEX_SUFFIX = ".index"
BESIDE_JPEG = "zstd"  # The codec of a "jpeg" picture in the records where it is no photo. Its first bytes tell which.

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

    @property
    def keys(self) -> list[str]:
        return [self.key, self.shape_key, self.dtype_key, self.original_size_key]


@dataclass(frozen=True)
class StoredShard:
    name: str
    rows: int
    size: int  # in bytes
    digest: str  # of its records' CRCs


@dataclass(frozen=True)
class Metadata:
    pictures: list[StoredPicture]
    columns: list[StoredColumn]
    shards: list[StoredShard]  # in reading order

    @property
    def column_keys(self) -> set[str]:
        return {key for column in self.columns for key in column.keys}


def write_metadata(folder: str, metadata: Metadata) -> None:
    document = {"format": "seqloader shards", "version": FORMAT_VERSION, **asdict(metadata)}
    document["checksum"] = _checksum(document)
    storage.write_bytes(storage.join(folder, METADATA_NAME), json.dumps(document, indent=1).encode())


def read_metadata(folder: str) -> Metadata | None:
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
        return metadata
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, storage.TooLargeError) as error:
        raise ShardError(f"is damaged ({error!r:.200})", "Copy or write the set again.", path=path) from None


def _checksum(document: dict[str, Any]) -> str:
    """Of the content and not of the text, which a checkout on Windows or a formatter may change."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _picture(values: dict[str, Any]) -> StoredPicture:
    settings = PixelSettings.from_json(values["settings"])
    if "coding" not in values["settings"] and settings.color_mode in (MASK, VALUES.color_mode):
        settings = replace(settings, background=None)  # Before version 3 they named a white that had no effect.
    return StoredPicture(**{**values, "settings": settings, "shape": values["shape"] and tuple(values["shape"])})


def _validate(metadata: Metadata) -> None:
    _require_types(metadata)
    if not metadata.shards or not all(SHARD_NAME.fullmatch(shard.name) for shard in metadata.shards):
        raise ValueError("it does not list shards")
    for picture in metadata.pictures:
        require_choice("codec", picture.codec, (ORIGINAL, *PIXEL_CODECS))
        np.dtype(picture.dtype)
    for column in metadata.columns:
        require_choice("kind", column.kind, KINDS)


def _require_types(instance: Any) -> None:
    for name, annotation in _annotations(instance.__class__).items():
        if not _has_type(value := getattr(instance, name), annotation):
            raise ValueError(f"{name} cannot be {value!r:.40}")


def _has_type(value: Any, annotation: Any) -> bool:
    if is_dataclass(value):
        _require_types(value)
    if options := get_args(annotation):
        if get_origin(annotation) not in (list, tuple):  # a union
            return any(_has_type(value, option) for option in options)
        if not isinstance(value, list | tuple):
            return False
        if get_origin(annotation) is list or options[-1] is ...:
            options = options[:1] * len(value)
        return len(value) == len(options) and all(map(_has_type, value, options))
    return annotation is Any or isinstance(value, _ALSO_TAKEN.get(annotation, annotation))
