"""Which columns hold pictures, how each is read, and one of their pictures as the checks see it."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from ..errors import SampleError, ShardError
from ..fields import Mask, Picture
from ..images import BANDS, Decoded, PixelSettings, decode, image_format, prepare
from ..images.codecs import JPEG, Encoded
from ..images.settings import AS_STORED, WHITE
from ..manifest import as_picture, embedded_columns, is_description, mostly, path_columns, sampled_cells
from ..sources import call_read, stored_encoding
from ..tfrecord.example import parse_message
from ..tfrecord.metadata import StoredPicture
from ..tfrecord.records import RecordAddress

MASK_WORD = re.compile(r"mask|label|seg|annot", re.IGNORECASE)
_PICTURE_WORD = re.compile(r"model|wireframe|image|img|picture|photo|render|mask|depth", re.IGNORECASE)
_SAMPLED_ROWS = 4
_SMALLEST_SIDE = 8  # Poses, covariances, boxes and lists of points are narrower.
_LONGEST_SIDE = 1024
_ON_WHITE = PixelSettings("rgb", background=WHITE)
_DAMAGE_BY_KIND = {"missing": "a shard that is not there", "truncated": "which is cut off"}


def picture_columns(df: pd.DataFrame) -> list[str]:
    """The columns of image paths, of pictures, and of arrays that look like pictures."""
    paths, embedded = path_columns(df), embedded_columns(df)
    images = [name for name in paths if not is_description(df[name], embedded)]
    for name in df.columns:
        if mostly([_is_image(cell, name in embedded) for cell in _sampled_pictures(df[name])]):
            images.append(name)
    # Beside images, a matrix of other numbers under another name is more often a table of features.
    arrays = [
        name
        for name, pixels in _large_arrays(df, images).items()
        if not images or pixels.dtype.kind == "u" or _PICTURE_WORD.search(str(name))
    ]
    return [name for name in df.columns if name in images or name in arrays]


def passed_over(df: pd.DataFrame, pictures: Sequence[str]) -> list[str]:
    """A sentence for each column of arrays that could be pictures, but is not among `pictures`."""
    return [
        f"Column {name!r} holds {pixels.dtype} arrays such as {'×'.join(map(str, pixels.shape))}, which were not taken "
        f"for pictures. If they are, name every picture column: columns={[*pictures, name]!r}."
        for name, pixels in _large_arrays(df, pictures).items()
    ]


def holds_bands(cells: pd.Series) -> bool:
    """Whether the first picture of a column can only be read as bands."""
    decoded = None
    try:
        for cell in _sampled_pictures(cells)[:1]:
            decoded = Reader("").decode(cell)
            prepare(decoded, _ON_WHITE)
    except SampleError:
        return decoded is not None
    return False


def _sampled_pictures(cells: pd.Series) -> list[Any]:
    return [as_picture(cell, os.getcwd()) for cell in sampled_cells(cells, _SAMPLED_ROWS)]


def _is_image(cell: Any, among_pictures: bool) -> bool:
    if isinstance(cell, bytes):
        return image_format(cell) not in (None, "NumPy")
    if isinstance(cell, np.ndarray):
        return cell.dtype == np.uint8 and cell.ndim == 3
    if isinstance(cell, str):
        return among_pictures
    return isinstance(cell, Image.Image)


def _large_arrays(df: pd.DataFrame, skipped: Sequence[str]) -> dict[str, np.ndarray]:
    """For each other column, the first sampled array that is large enough for a picture."""
    arrays = {}
    for name in df.columns:
        for cell in [] if name in skipped else _sampled_pictures(df[name]):
            if name in arrays or cell is None or (isinstance(cell, str) and not cell.lower().endswith(".npy")):
                continue
            with suppress(SampleError):
                pixels = decode(cell).pixels
                if sorted(pixels.shape)[1] >= _SMALLEST_SIDE:
                    arrays[name] = pixels
    return arrays


class Reader(NamedTuple):
    """Reads the cells of one column in one split, on any worker, with the user's field if there is one.

    A cell is an absolute path, a picture or None; for a field with `read=`, what that takes; in shards, an address.
    """

    name: str
    field: Picture | None = None
    mask: Mask | None = None  # `field`, or another field of the same picture, if that is a mask
    settings: PixelSettings | None = None  # how a sequence reads the files with an `Image`, once that is learned
    mask_settings: PixelSettings | None = None  # and with a `Mask`
    stored: StoredPicture | None = None  # in shards
    remaining: PixelSettings | None = None  # what is still to be done to the stored picture

    @property
    def calls_read(self) -> bool:
        return self.field is not None and self.field.read is not None

    @property
    def bands(self) -> bool:
        return getattr(self.field, "color_mode", None) == BANDS

    def decode(self, cell: Any) -> Decoded:
        if self.stored:
            return self._unpack(cell)[0]
        if self.field and self.calls_read:
            cell = call_read(self.field, cell)
        if cell is None:
            raise SampleError("holds no path or picture", "Fill it in, or drop the row.", kind="missing")
        if self.field and not self.field.exif:
            return replace(decode(cell), orientation=1)
        return decode(cell)

    def read(self, cell: Any) -> tuple[Decoded, np.ndarray | None, SampleError | None]:
        """The picture, the ids that the column's `Mask` gives, and why a sequence would refuse it."""
        decoded, refusal = self._unpack(cell) if self.stored else (self.decode(cell), None)
        if refusal:
            return decoded, None, refusal
        try:
            if self.settings:
                prepare(decoded, self.settings)
            if not self.mask:
                return decoded, None, None
            ids = prepare(decoded, self.mask_settings) if self.mask_settings else decoded.pixels
            if self.mask.one_hot:
                distinct = np.unique(ids).reshape(1, -1, 1)
                self.mask.write(np.empty((1, distinct.size, self.mask.one_hot), np.float32), distinct)
            return decoded, ids, None
        except SampleError as error:
            return decoded, None, error

    def fetch(self, record: RecordAddress) -> Encoded:
        assert self.stored
        try:
            features = parse_message(record.read()).features.feature
        except ShardError as error:
            damage = _DAMAGE_BY_KIND.get(error.kind, "which is damaged (wrong CRC)")
            cause = f"is in record {record.number} of {record.path}, {damage}"
            raise SampleError(cause, "Copy or write the shard again.", kind=error.kind) from None
        data = features[self.stored.key].bytes_list.value[0]
        original_size: Any = tuple(features[self.stored.original_size_key].int64_list.value)
        return Encoded(stored_encoding(features, self.stored, data, self.remaining), data, original_size or None)

    def _unpack(self, record: RecordAddress) -> tuple[Decoded, SampleError | None]:
        """The pixels that a `TFRecordSequence` starts from, or else the stored ones and why it refuses them."""
        value, refusal = self.fetch(record), None
        decoded = value.as_stored() if self.remaining else Decoded(value.decode())
        pixels = decoded.pixels
        if self.remaining:
            try:
                pixels = prepare(decoded, self.remaining)
            except SampleError as error:
                pixels, refusal = prepare(decoded, replace(self.remaining, color_mode=BANDS, background=None)), error
        return Decoded(pixels, lossy=decoded.lossy or value.encoding.codec == JPEG, only_bands=self.bands), refusal


class Cell(NamedTuple):
    """One picture of a table, as a worker gets it."""

    reader: Reader
    value: Any
    row: int

    def decode(self) -> Decoded:
        return self.reader.decode(self.value)

    def open(self) -> "OpenedPicture":
        return opened(self.decode(), self.reader.bands)


class OpenedPicture(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, shrunk if very large
    shown: np.ndarray  # the same as a viewer shows it, with transparency always on white
    height: int
    width: int
    digest: int  # equal for equal pixels, whatever the file format
    blank: bool
    lossy: bool
    not_finite: int  # how many values are NaN or infinite


def colors_or_bands(decoded: Decoded, bands: bool = False, coding: str | None = None) -> tuple[np.ndarray, bool]:
    """RGB on white or, if `bands` are asked for or the channels are no colours, every band; and whether it is those.

    An array that does not fit the `coding` keeps its numbers.
    """
    if not bands:
        for attempt in (coding, AS_STORED):
            with suppress(SampleError):
                return prepare(decoded, replace(_ON_WHITE, coding=attempt)), False
    return prepare(decoded, PixelSettings(BANDS)), True


def opened(decoded: Decoded, bands: bool) -> OpenedPicture:
    on_white, bands = colors_or_bands(decoded, bands)
    pixels = on_white if bands else _with_contrast(decoded, on_white)
    not_finite = int(np.count_nonzero(~np.isfinite(decoded.pixels))) if decoded.pixels.dtype.kind == "f" else 0
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.data)
    contrasting = _for_viewing(pixels)
    shown = contrasting if pixels is on_white else _for_viewing(on_white)
    blank = all(np.array_equal(run[1:], run[:-1], equal_nan=not_finite > 0) for run in (pixels[0], pixels))
    height, width = pixels.shape[:2]
    number = int.from_bytes(digest.digest()[:8])
    return OpenedPicture(contrasting, shown, height, width, number, blank, decoded.lossy, not_finite)


def fitted(pixels: np.ndarray, longest_side: int) -> tuple[int, int]:
    height, width = pixels.shape[:2]
    scale = longest_side / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    method = cv2.INTER_AREA if size[0] < len(pixels) else cv2.INTER_LINEAR
    return cv2.resize(pixels, size[::-1], interpolation=method)


def _with_contrast(decoded: Decoded, on_white: np.ndarray) -> np.ndarray:
    """RGB, with what is transparent in black or white, whichever lets the rest stand out more."""
    channels = (decoded.pixels if decoded.palette is None else decoded.palette).shape[-1]
    if channels in (1, 3):
        return on_white
    coding = AS_STORED if on_white.dtype.kind == "f" else None
    on_black = prepare(decoded, PixelSettings("rgb", background=(0, 0, 0), coding=coding))
    spread_on_white, spread_on_black = (cv2.meanStdDev(pixels)[1].sum() for pixels in (on_white, on_black))
    return on_black if spread_on_black > 2 * spread_on_white else on_white


def _for_viewing(pixels: np.ndarray) -> np.ndarray:
    """As uint8 RGB, shrunk if very large."""
    if pixels.shape[2] != 3:
        pixels = np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    if pixels.dtype != np.uint8:
        # Deep pictures often use a small part of their range, which a plain cut to 8 bits would flatten.
        finite = np.nan_to_num(pixels, posinf=0, neginf=0)
        pixels = cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return resized(pixels, fitted(pixels, min(_LONGEST_SIDE, max(pixels.shape[:2]))))
