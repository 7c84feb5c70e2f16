"""From class ids back to what the files of a column of masks hold: the inverse of `images.masks`."""

import math
from contextlib import suppress

import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import Image, Mask, Picture
from ..images.masks import reads_stored_ids
from ..images.settings import BINARY, EMPTY
from ..sources import Source
from ..sources.survey import surveyed_rows


class MaskCoding:
    """By the field's settings and, where its files are at hand, by the bit depth and palette of one of them."""

    def __init__(self, field: Mask, source: Source) -> None:
        self._field = field
        self._settings = settings = source.settings.get(field.name) or field.pixel_settings(None, "stretch")
        dtype, palette = stored_form(field, source)
        self.is_16_bit, self.is_1_bit = dtype == "uint16", dtype == "bool"
        self._white = 65535 if self.is_16_bit else 255
        self.palette = None
        if not reads_stored_ids(settings):
            self.is_1_bit = False
        elif settings.palette:
            self.palette = _filled_up(np.frombuffer(bytes.fromhex(settings.palette), np.uint8).reshape(-1, 3))
        elif palette is not None:
            self.palette = palette[:, :3]

    def stored(self, ids: np.ndarray, channels: int) -> np.ndarray:
        """The values or colours for the ids of an output with so many channels."""
        value_of = self._values_of_ids(channels <= 2 and ids.min() >= 0 and ids.max() <= 1)
        if value_of is None:
            return ids
        known = np.array(sorted(value_of))
        found = np.searchsorted(known, ids[..., 0]).clip(max=len(known) - 1)
        if (unknown := known[found] != ids[..., 0]).any():
            raise ConfigError(
                f"The model gives the id {ids[unknown][0, 0]}, but the files of {self._field} have values only for "
                f"{known.tolist()}. Give the model one channel for each of those, or list the id in ids=."
            )
        return np.array([value_of[id_] for id_ in known.tolist()], np.int32)[found]

    def _values_of_ids(self, has_two_classes: bool) -> dict[int, tuple[int, ...]] | None:
        settings = self._settings
        if settings.ids is not None:
            return {id_: value for value, id_ in reversed(settings.ids)}  # The lowest of several wins.
        if settings.threshold is not None:
            below = math.floor(settings.threshold)
            white = self._white if below < 255 else max(65535, below + 1)
            return {0: (min(below, 0),), 1: (white,)}
        is_unknown = settings.coding in (None, EMPTY) and self.palette is None and settings.ignore_id != 255
        if settings.coding == BINARY or (is_unknown and has_two_classes):
            return {0: (0,), 1: (self._white,)}
        return None


def stored_form(field: Picture, source: Source) -> tuple[str | None, np.ndarray | None]:
    """The dtype of the column's files, which is bool for masks of one bit, and any palette."""
    if field.name not in source.settings or (isinstance(field, Image) and field.read):
        return field.stored_dtype, None
    source = source.uncached().only([field])
    for row in surveyed_rows(len(source.df)):
        with suppress(SampleError):
            (value,) = source.fetch([row])[field.name]
            if isinstance(field, Image):
                return value.decode().dtype.name, None
            if (mask := source.look_at(field, value)) is None:
                break
            if mask.pixels.max() == 255 and mask.pixels.dtype == np.uint16:  # Its white is that of 8 bits.
                return "uint8", None
            if mask.pixels.any():
                return "bool" if mask.gray_step == 255 else mask.pixels.dtype.name, mask.palette
    return field.stored_dtype, None


def _filled_up(colors: np.ndarray) -> np.ndarray:
    """An id that the survey did not meet gets a colour of its own, since black would be that of another id."""
    palette = (np.arange(256)[:, None] * (37, 101, 173) % 256).astype(np.uint8)
    palette[: len(colors)] = colors
    return palette
