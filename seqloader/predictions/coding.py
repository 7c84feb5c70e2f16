"""From a model's output to the bytes of a file that is coded like those of its target."""

import io
import math
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import PIL.Image
import tifffile

from ..errors import ConfigError, SampleError, WarnOnce
from ..fields import Field, Image, Mask, Picture
from ..fields.pictures import OVERSHOOT, is_in_unit_range
from ..images.color import from_float, white_level
from ..images.masks import reads_stored_ids
from ..images.settings import BANDS, BINARY, CHANNELS, EMPTY, PixelSettings
from ..manifest.files import suffix_of
from ..sources import Source
from ..sources.survey import surveyed_rows
from .model import Output, holds_ids


class Format(NamedTuple):
    name: str  # Pillow's
    bits: int | None = None  # the most that a channel has; None if it holds any number
    channels: tuple[int, ...] | None = None  # None for any count


FORMATS = {
    ".png": Format("PNG", 16, (1, 3, 4)),
    ".jpg": Format("JPEG", 8, (1, 3)),
    ".jpeg": Format("JPEG", 8, (1, 3)),
    ".webp": Format("WEBP", 8, (1, 3, 4)),
    ".bmp": Format("BMP", 8, (1, 3)),
    ".tif": Format("TIFF"),
    ".tiff": Format("TIFF"),
    ".npy": Format("NPY"),
}
_PILLOW_OPTIONS: dict[str, Any] = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"lossless": True, "exact": True}}
_KEEPS_ALL = "End the pattern in .tif or .npy."


class Encoder:
    """It refuses what a format would spoil. Threads may share it."""

    def __init__(self, source: Source, first_input: Picture | None) -> None:
        self._settings, self._input = source.settings, first_input
        self._stored_form = cache(partial(stored_form, source=source))
        self._cuts: set[float] = set()  # at which one channel of scores has been made a mask
        self._warn_once = WarnOnce()

    def encoded(self, output: Output, path: str) -> bytes:
        values, field, file_format, palette = output.values, output.target, FORMATS[suffix_of(path)], None
        if isinstance(field, Mask):
            pixels, palette = self._mask(values, field, file_format, path)
        elif holds_ids(values, field):
            pixels = _ids(values.astype(np.int32), file_format, path)
        else:
            image = field if isinstance(field, Image) else self._scaled_like_input(values, path)
            pixels = self._levels(values, image, file_format, path)
        if file_format.channels and pixels.shape[2] not in file_format.channels:
            raise ConfigError(
                f"A prediction has {pixels.shape[2]} channels, which {suffix_of(path)} cannot hold. {_KEEPS_ALL} "
                "For the likeliest class, give the sequence a Mask as its target."
            )
        return _file_bytes(pixels, file_format.name, palette)

    def _mask(self, values: np.ndarray, field: Mask, file_format: Format, path: str) -> tuple[np.ndarray, Any]:
        """The pixels and any palette: by the field's settings and, where its files are at hand, by one of them."""
        if values.shape[2] == 1 and not field.are_ids(values):
            self._refuse_unclear_scores(values, path)
        settings = self._settings.get(field.name) or field.pixel_settings(None, "stretch")
        dtype, palette = self._stored_form(field)
        if not reads_stored_ids(settings):
            palette = None
        elif settings.palette:  # An id that the survey did not meet gets a colour too, since black is another id's.
            known = np.frombuffer(bytes.fromhex(settings.palette), np.uint8).reshape(-1, 3)
            palette = np.vstack([known, np.arange(len(known), 256)[:, None] * (37, 101, 173) % 256]).astype(np.uint8)
        ids = field.unscale(values)
        may_be_binary = palette is None and values.shape[2] <= 2 and is_in_unit_range(ids, 0)
        if value_of := _values_of_ids(settings, 65535 if dtype == "uint16" else 255, may_be_binary):
            ids = _looked_up(ids, value_of, field)
        pixels = _ids(ids, file_format, path)
        if pixels.dtype == np.uint8 and file_format.name != "WEBP":
            if dtype == "bool" and reads_stored_ids(settings) and pixels.max() <= 1:
                return pixels.astype(bool), None
            if palette is not None:
                return pixels, palette[:, :3]
            if dtype == "uint16" and file_format.bits != 8:
                return pixels.astype(np.uint16), None
        return pixels, None

    def _refuse_unclear_scores(self, values: np.ndarray, path: str) -> None:
        are_probabilities = is_in_unit_range(values)
        if not are_probabilities or ((values > 0) & (values <= 0.5)).any():  # Otherwise both cuts agree.
            self._cuts.add(0.5 if are_probabilities else 0)
        if len(self._cuts) > 1 or np.isnan(values).any() or (is_in_unit_range(values, 0.5) and not are_probabilities):
            raise ConfigError(
                f"The prediction for {path} runs from {values.min():.3g} to {values.max():.3g}, so the model may give "
                "logits or probabilities. Pass a function that decides, as lambda x: model(x) > 0 does for logits."
            )

    def _scaled_like_input(self, values: np.ndarray, path: str) -> Image | None:
        """Without a target, the input's scaling counts for an output of the input's own kind."""
        field = self._input
        if not isinstance(field, Image) or field.dtype != values.dtype.name:
            return None
        if values.shape[2] != CHANNELS.get(field.color_mode, values.shape[2]):
            return None
        if any(isinstance(numbers, tuple) and len(numbers) != values.shape[2] for numbers in (field.mean, field.std)):
            return None
        if values.dtype.kind == "f" and is_in_unit_range(values) and not np.allclose(field.unscale(values), values):
            raise ConfigError(
                f"The prediction for {path} lies between 0 and 1, so it may or may not be scaled like {field}. Say "
                'what it is with targets=, such as sl.Image("Target"). With mode="predict" that column may be absent.'
            )
        return field

    def _levels(self, values: np.ndarray, field: Image | None, file_format: Format, path: str) -> np.ndarray:
        dtype: np.dtype = np.dtype(np.uint8)
        if values.dtype.kind == "u":
            dtype, values = values.dtype, values / np.float32(white_level(values.dtype))
        elif field:
            values = field.unscale(values)
        if file_format.name == "NPY":
            return values
        has_bands, measured = field is not None and field.color_mode == BANDS, False
        if field:
            stored = np.dtype(self._stored_form(field)[0] or ("float32" if has_bands else "uint8"))
            measured = stored.kind == "f"
            if measured or np.uint16 in (stored, np.dtype(field.dtype)):
                dtype = np.dtype(np.uint16)
        if file_format.bits is None and (measured or values.shape[2] not in (1, 3, 4) or not is_in_unit_range(values)):
            return values.astype(np.float32, copy=False)

        if not np.isfinite(values).all():
            raise ConfigError(f"The prediction for {path} holds NaN or infinity, which it cannot keep. {_KEEPS_ALL}")
        if not is_in_unit_range(values):
            cause = f"The prediction for {path} runs from {values.min():.3g} to {values.max():.3g}, where white is 1"
            if measured:
                raise ConfigError(f"{cause}, so its measurements would be clipped. {_KEEPS_ALL}")
            if np.abs(values - values.clip(0, 1)).mean() > OVERSHOOT:  # More than the ringing at sharp edges.
                raise ConfigError(
                    f"{cause}, so much of it would be clipped. Give the target the model's value_range=, or pass a "
                    f"function that ends in the missing activation. Or: {_KEEPS_ALL}"
                )
        if dtype == np.uint16 and file_format.bits == 8:
            cause = f"{suffix_of(path)} keeps only 8 bits of these finer values. Use .png, .tif or .npy."
            if has_bands:
                raise ConfigError(cause)
            self._warn_once("bits", cause)
            dtype = np.dtype(np.uint8)
        return from_float(values * white_level(dtype), dtype)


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


def _values_of_ids(settings: PixelSettings, white: int, may_be_binary: bool) -> dict[int, tuple[int, ...]] | None:
    """The value or colour that a mask's files have for each id, or None if they hold the ids themselves."""
    if settings.ids is not None:
        return {id_: value for value, id_ in reversed(settings.ids)}  # The lowest of several wins.
    if settings.threshold is not None:
        below = math.floor(settings.threshold)
        return {0: (min(below, 0),), 1: (white if below < 255 else max(65535, below + 1),)}
    if settings.coding == BINARY or (settings.coding in (None, EMPTY) and may_be_binary and settings.ignore_id != 255):
        return {0: (0,), 1: (white,)}
    return None


def _looked_up(ids: np.ndarray, value_of: dict[int, tuple[int, ...]], field: Field) -> np.ndarray:
    known = sorted(value_of)
    if (unknown := ~np.isin(ids, known)).any():
        raise ConfigError(
            f"The model gives the id {ids[unknown][0]}, but the files of {field} have values only for {known}. "
            "Give the model one channel for each of those, or list the id in ids=."
        )
    return np.array([value_of[id_] for id_ in known], np.int32)[np.searchsorted(known, ids[..., 0])]


def _ids(ids: np.ndarray, file_format: Format, path: str) -> np.ndarray:
    if file_format.name == "JPEG":
        raise ConfigError(f"{suffix_of(path)} would change class ids. End the pattern in .png.")
    if file_format.name == "NPY":
        return ids
    low, high = int(ids.min()), int(ids.max())
    if file_format.bits and (low < 0 or high >= 2**file_format.bits):
        raise ConfigError(f"The ids for {path} run from {low} to {high}, which it cannot hold. {_KEEPS_ALL}")
    if low < 0 or high > np.iinfo(np.uint16).max:
        return ids.astype(np.int32)
    return ids.astype(np.min_scalar_type(high))


def _file_bytes(pixels: np.ndarray, name: str, palette: np.ndarray | None) -> bytes:
    file, channels = io.BytesIO(), pixels.shape[2]
    plain = np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels)
    if name == "NPY":
        np.save(file, pixels)
    elif name not in ("PNG", "TIFF") or palette is not None or pixels.dtype == bool:
        image = PIL.Image.fromarray(plain)
        if palette is not None:
            image.putpalette(palette.tobytes())
        image.save(file, name, **_PILLOW_OPTIONS.get(name, {}))
    elif name == "PNG":  # Pillow has no colour in 16 bits.
        file.write(imagecodecs.png_encode(plain))
    else:
        photometric, planes = "rgb" if channels in (3, 4) else "minisblack", "contig" if channels > 1 else None
        tifffile.imwrite(file, plain, photometric=photometric, planarconfig=planes, compression="zlib")
    return file.getvalue()
