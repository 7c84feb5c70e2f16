"""Matching the fields that a user asks for with the pictures that shards hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from ..errors import ConfigError, listed
from ..fields import ColumnField, Field, Picture, Values
from ..images import PixelSettings
from ..images.codecs import ORIGINAL
from ..tfrecord.metadata import VALUES, Metadata, StoredPicture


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
            f"{listed(picture.column for picture in metadata.pictures)}. Name one of those in inputs= and targets=, "
            "or pack again with fields=."
        )
    if field.read is not None:
        candidates = [picture for picture in candidates if picture.from_read]
        if not candidates:
            raise _not_packed_with_read(field)
    conflicts = []
    for picture in sorted(candidates, key=lambda picture: picture.key != field.name):
        stored = picture.settings
        if size is None:
            asked = field.pixel_settings(stored.size, fit or stored.fit)
        else:
            asked = field.pixel_settings(size, fit or stored.fit)
        differences = _differences(stored, asked)
        if picture.codec == ORIGINAL or not differences:
            return picture, asked
        conflicts.append(differences)
    closest = min(conflicts, key=len)
    was = ", ".join(f"{name}={value!r}" for name, (value, _) in closest.items())
    wanted = ", ".join(f"{name}={value!r}" for name, (_, value) in closest.items())
    raise ConfigError(
        f"Column {field.column!r} was stored with {was}, but the field asks for {wanted}. "
        "Ask for what was stored, or pack again."
    )


def match_values(fields: Iterable[Field], metadata: Metadata) -> dict[str, StoredPicture]:
    """By field name, what the shards hold of each `Values` whose `read=` was packed."""
    packed = {(stored.key, stored.column): stored for stored in metadata.pictures if stored.settings == VALUES}
    matches = {}
    for field in fields:
        if not isinstance(field, Values):
            continue
        stored = packed.get((field.name, field.columns[0]))
        if stored is None:
            if field.read is not None:
                raise _not_packed_with_read(field)
            continue
        if field.shape not in (None, stored.shape) or field.dtype not in (None, stored.dtype):
            raise ConfigError(
                f"{field.name!r} was stored with shape={stored.shape}, dtype={stored.dtype!r}, but the field is "
                f"{field}. Ask for what was stored, or pack again."
            )
        matches[field.name] = stored
    return matches


def _not_packed_with_read(field: ColumnField) -> ConfigError:
    return ConfigError(
        f"read= is not called on shards, and these were not packed with {field}. "
        "Pass that field in fields= to write_shards, or drop read=."
    )


def _differences(stored: PixelSettings, asked: PixelSettings) -> dict[str, tuple[Any, Any]]:
    if stored.size is None:  # Resizing is the last step, so pixels of the full size can still take any.
        stored = replace(stored, size=asked.size, fit=asked.fit, resize=asked.resize, ignore_id=asked.ignore_id)
    elif stored.fit != "pad":
        stored = replace(stored, ignore_id=asked.ignore_id)
    wanted = asdict(asked)
    return {name: (value, wanted[name]) for name, value in asdict(stored).items() if value != wanted[name]}


def remaining_settings(picture: StoredPicture, asked: PixelSettings) -> PixelSettings | None:
    """What is still to be done to the stored picture, if anything."""
    if picture.codec == ORIGINAL:
        return asked
    if picture.settings.size == asked.size:
        return None
    return replace(asked, part=None, ids=None, threshold=None)
