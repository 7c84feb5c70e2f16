"""Matching the fields that a user asks for with the pictures that shards hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..errors import ConfigError, listed
from ..fields import Picture
from ..images import Decoded, PixelSettings, decode, prepare
from ..images.codecs import PackedPixels, Pixels, unpack
from ..images.decode.decoded import check_dimensions
from ..tfrecord.metadata import ORIGINAL, Metadata, StoredPicture


def match_picture(
    field: Picture, size: Any, fit: str | None, metadata: Metadata
) -> tuple[StoredPicture, PixelSettings]:
    """The stored picture that gives exactly the field's pixels, and the field's settings.

    A size or fit that the user leaves open is the stored one.
    """
    candidates = [picture for picture in metadata.pictures if picture.column == field.column]
    if not candidates:
        raise ConfigError(
            f"The shards hold no pictures of the column {field.column!r}, only of "
            f"{listed(picture.column for picture in metadata.pictures)}. Name one of those, or pack again with fields=."
        )
    conflicts = []
    for picture in sorted(candidates, key=lambda picture: picture.key != field.name):
        stored = picture.settings
        asked = field._pixel_settings(stored.size if size is None else size, fit or stored.fit)
        conflicts.append({} if picture.codec == ORIGINAL else _differences(stored, asked))
        if not conflicts[-1]:
            return picture, asked
    closest = min(conflicts, key=len)
    was, wanted = (", ".join(f"{name}={pair[side]!r}" for name, pair in closest.items()) for side in (0, 1))
    raise ConfigError(
        f"Column {field.column!r} was stored with {was}, but the field asks for {wanted}. "
        "Ask for what was stored, or pack again."
    )


def _differences(stored: PixelSettings, asked: PixelSettings) -> dict[str, tuple[Any, Any]]:
    if stored.size is None:  # Resizing is the last step, so pixels of the full size can still take any.
        stored = replace(stored, size=asked.size, fit=asked.fit, resize=asked.resize, ignore_id=asked.ignore_id)
    elif stored.fit != "pad":
        stored = replace(stored, ignore_id=asked.ignore_id)
    return {name: (value, other) for name, value in asdict(stored).items() if value != (other := getattr(asked, name))}


def picture_reader(picture: StoredPicture, asked: PixelSettings) -> Callable[[Any], Pixels | Decoded]:
    """A function from a record's feature map to the picture. It runs for every sample, so it decides little."""
    key, codec = picture.key, picture.codec
    remaining = remaining_settings(picture.settings, asked)

    def packed(features: Any) -> Pixels:
        shape = tuple(features[picture.shape_key].int64_list.value)
        check_dimensions(*shape[:2])
        dtype = np.dtype(features[picture.dtype_key].bytes_list.value[0].decode())
        pixels = PackedPixels(codec, features[key].bytes_list.value[0], shape, dtype)
        return pixels if remaining is None else prepare(Decoded(unpack(pixels)), remaining)

    if codec == ORIGINAL:
        return lambda features: decode(features[key].bytes_list.value[0])
    return packed


def is_ready_to_stack(picture: StoredPicture, asked: PixelSettings) -> bool:
    """Whether all records hold the picture in one shape and dtype, and need only be unpacked."""
    alike = picture.codec != ORIGINAL and picture.shape is not None and picture.dtype is not None
    return alike and remaining_settings(picture.settings, asked) is None


def remaining_settings(stored: PixelSettings, asked: PixelSettings) -> PixelSettings | None:
    """What is still to be done to stored pixels, if anything."""
    if stored.size == asked.size:
        return None
    return replace(asked, part=None, ids=None, threshold=None)
