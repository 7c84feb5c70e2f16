"""Saving predictions: the name and format of each row's file, and the way from the model's scale to the file's."""

from __future__ import annotations

import io
import os
import string
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pandas as pd
import PIL.Image
import tifffile

from .. import storage
from ..concurrency import map_in_order
from ..errors import ConfigError, WarnOnce, listed
from ..fields import Field, Image, Mask
from ..fields.pictures import OVERSHOOT, is_in_unit_range
from ..images.color import from_float, white_level
from ..images.settings import BANDS, CHANNELS
from ..manifest import SLASH, as_text, with_layout_columns
from ..manifest.files import file_identity, refuse_existing, refuse_files_of, suffix_of
from ..sources import Source
from .coding import MaskCoding, stored_form
from .model import holds_ids
from .predict import Output, Prediction, Predictions

_EXAMPLE = 'as in "out/{Class}/{Angle}/{Name}.png"'
_KEEPS_ALL = "End the pattern in .tif or .npy."
_LARGE_BYTES = 16 << 20
_MAX_LARGE_AT_ONCE = 2  # Each is copied a few times on its way to a file, so their number must not follow the cores.


def save_predictions(predictions: Predictions, pattern: storage.PathLike, overwrite: bool) -> pd.DataFrame:
    """This rank's rows of the manifest, with the saved files in the column `Prediction`."""
    df, rows = predictions.loader.df, predictions.rows
    paths = _file_names(df, pattern, predictions.rows_of_all_ranks)
    formats = [_format_of(path) for path in paths]
    if not overwrite:
        refuse_existing([paths[row] for row in rows])  # The other ranks may be writing theirs.
    predictions.refuse_changed_targets()
    converter = _Converter(predictions)
    room_for_large = threading.Semaphore(_MAX_LARGE_AT_ONCE)

    def as_room_allows(results: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in results:
            if _is_large(prediction.outputs):
                room_for_large.acquire()
            yield prediction

    def save(prediction: Prediction) -> None:
        row, _, outputs = prediction
        try:
            content = converter.encoded(_only_picture(outputs), formats[row], paths[row])
            storage.write_bytes(paths[row], content, durable=False)
        finally:
            if _is_large(outputs):
                room_for_large.release()

    with closing(predictions.run()) as results:
        for _ in map_in_order(save, as_room_allows(results)):
            pass
    return df.iloc[rows].assign(Prediction=[paths[row] for row in rows])


def _is_large(outputs: list[Output]) -> bool:
    return sum(output.values.nbytes for output in outputs) > _LARGE_BYTES


def _only_picture(outputs: list[Output]) -> Output:
    pictures = [output for output in outputs if output.is_picture]
    if not pictures:
        shapes = [output.values.shape for output in outputs]
        raise ConfigError(f"The model gives the shapes {shapes}, and no picture to save. Use predictions() instead.")
    if len(pictures) > 1:
        raise ConfigError(
            f"The model gives {len(pictures)} pictures a row, but a row has one file. Pass a function that returns "
            "one of them, under its key if the targets are a dict."
        )
    return pictures[0]


class _Converter:
    """Turns outputs into the values of a file, and tells where the format would spoil them."""

    def __init__(self, predictions: Predictions) -> None:
        self._input = predictions.picture
        self._stored_dtype = cache(partial(_stored_dtype, source=predictions.loader.source))
        self._coding = cache(partial(MaskCoding, source=predictions.loader.source))
        self._cuts: set[float] = set()  # at which one channel of scores has been made a mask
        self._warn_once = WarnOnce()

    def encoded(self, output: Output, file_format: _Format, path: str) -> bytes:
        values, field = output.values, output.target
        if isinstance(field, Mask):
            return self._mask(values, field, file_format, path)
        if holds_ids(values, field):
            pixels = _ids(values.astype(np.int32), file_format, path)
        elif isinstance(field, Image):
            pixels = self._levels(values, field, file_format, path)
        else:
            pixels = self._levels(values, self._scaled_like_input(values, path), file_format, path)
        if file_format.channels and pixels.shape[2] not in file_format.channels:
            raise ConfigError(
                f"A prediction has {pixels.shape[2]} channels, which {suffix_of(path)} cannot hold. {_KEEPS_ALL} "
                "For the likeliest class, give the sequence a Mask as its target."
            )
        return file_format.encode(pixels)

    def _mask(self, values: np.ndarray, field: Mask, file_format: _Format, path: str) -> bytes:
        if values.shape[2] == 1 and not field.are_ids(values):
            self._refuse_unclear_scores(values, path)
        coding = self._coding(field)
        pixels = _ids(coding.stored(field.unscale(values), values.shape[2]), file_format, path)
        if pixels.dtype == np.uint8 and file_format.with_palette:
            if coding.is_1_bit and pixels.max() <= 1:
                return _with_pillow(pixels.astype(bool), format=file_format.with_palette)
            if coding.palette is not None:
                return _with_pillow(pixels, coding.palette, format=file_format.with_palette)
            if coding.is_16_bit and file_format.bits != 8:
                pixels = pixels.astype(np.uint16)
        return file_format.encode(pixels)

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

    def _levels(self, values: np.ndarray, field: Field | None, file_format: _Format, path: str) -> np.ndarray:
        dtype: np.dtype = np.dtype(np.uint8)
        measured = False
        if values.dtype.kind == "u":
            dtype, values = values.dtype, values / np.float32(white_level(values.dtype))
        elif isinstance(field, Image):
            values = field.unscale(values)
        if file_format is _NPY:
            return values
        if isinstance(field, Image):
            stored = self._stored_dtype(field)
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
            if isinstance(field, Image) and field.color_mode == BANDS:
                raise ConfigError(cause)
            self._warn_once("bits", cause)
            dtype = np.dtype(np.uint8)
        return from_float(values * white_level(dtype), dtype)


def _stored_dtype(field: Image, source: Source) -> np.dtype:
    """That of the field's first picture, or a guess if it is missing or only a user's function could tell."""
    guess = "float32" if field.color_mode == BANDS else "uint8"
    return np.dtype(stored_form(field, source)[0] or guess)


def _ids(ids: np.ndarray, file_format: _Format, path: str) -> np.ndarray:
    if file_format.lossy:
        raise ConfigError(f"{suffix_of(path)} would change class ids. End the pattern in .png.")
    if file_format is _NPY:
        return ids
    low, high = int(ids.min()), int(ids.max())
    if file_format.bits and (low < 0 or high >= 2**file_format.bits):
        raise ConfigError(f"The ids for {path} run from {low} to {high}, which it cannot hold. {_KEEPS_ALL}")
    if low < 0 or high > np.iinfo(np.uint16).max:
        return ids.astype(np.int32)
    return ids.astype(np.min_scalar_type(high))


def _file_names(df: pd.DataFrame, pattern: storage.PathLike, rows: list[int]) -> list[str]:
    """An absolute path or a URL for every row. Those of `rows` are checked before anything is written."""
    if not as_text(pattern):
        raise ConfigError(f"pattern takes a path with placeholders, {_EXAMPLE}, but got {pattern!r:.80}.")
    pattern = os.fspath(pattern)
    storage.refuse_credentials(pattern)
    paths = _filled(pattern, with_layout_columns(df))
    row_of: dict[str, int] = {}
    for row in rows:
        path = paths[row]
        first = row_of.setdefault(file_identity(path), row)
        if first != row:
            raise ConfigError(
                f"Rows {first} and {row} would both be saved as {path} (letter case aside). Add a placeholder that "
                f"tells them apart, from the columns {listed(df.columns)}."
            )
    refuse_files_of(df, paths)
    return paths


def _filled(pattern: str, df: pd.DataFrame) -> list[str]:
    try:
        pieces = list(string.Formatter().parse(pattern))
    except ValueError as error:
        raise ConfigError(f"The pattern {pattern!r} is malformed: {error}. Write it {_EXAMPLE}.") from None
    columns = {str(column): column for column in df.columns}
    paths = [""] * len(df)
    for text, name, spec, _ in pieces:
        cells = [""] * len(df)
        if name is not None:
            if name not in columns:
                raise ConfigError(f"The pattern has {{{name}}}, which is no column. Use some of {listed(columns, 40)}.")
            cells = [_cell_text(cell, spec or "", row, name) for row, cell in enumerate(df[columns[name]].tolist())]
        paths = [path + text + cell for path, cell in zip(paths, cells, strict=True)]
    steps_up = SLASH.split(pattern).count("..")
    for row, path in enumerate(paths):
        if SLASH.split(path).count("..") > steps_up:  # Dots of the pattern and of cells may have met.
            raise ConfigError(f"Row {row}: {path} leads out of the folder. Change the pattern or the row's cells.")
    return [storage.absolute(path) for path in paths]


def _cell_text(cell: Any, spec: str, row: int, column: str) -> str:
    where = f"Row {row}, column {column!r}"
    if isinstance(cell, os.PathLike):
        cell = os.fspath(cell)
    if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell) or pd.isna(cell) or cell == "" or "\0" in str(cell):
        raise ConfigError(f"{where}: {cell!r:.40} cannot be part of a file name. Correct it, or use another column.")
    try:
        text = format(cell, spec)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{where}: {cell!r} does not fit the format {spec!r}: {error}. Change the pattern.") from None
    folders = SLASH.split(text)
    if ".." in folders or folders[0] in ("", "~") or storage.is_url(text):
        raise ConfigError(f"{where}: {text!r} leads out of the folder. Correct it, or use another column.")
    return text


class _Format(NamedTuple):
    encode: Callable[[np.ndarray], bytes]  # from (height, width, channels)
    bits: int | None  # the most that a channel has; None if it holds any number
    channels: tuple[int, ...] | None  # None for any count
    lossy: bool = False
    with_palette: str | None = None  # Pillow's name for it, if it can have a palette or a single bit


def _npy(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, pixels)
    return file.getvalue()


def _png(pixels: np.ndarray) -> bytes:
    return bytes(imagecodecs.png_encode(_without_single_channel(pixels)))  # Pillow has no colour in 16 bits.


def _tiff(pixels: np.ndarray) -> bytes:
    file, channels = io.BytesIO(), pixels.shape[2]
    options: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib"}
    if channels in (3, 4):
        options["photometric"] = "rgb"
    if channels > 1:
        options["planarconfig"] = "contig"
    tifffile.imwrite(file, _without_single_channel(pixels), **options)
    return file.getvalue()


def _with_pillow(pixels: np.ndarray, palette: np.ndarray | None = None, **options: Any) -> bytes:
    file, image = io.BytesIO(), PIL.Image.fromarray(_without_single_channel(pixels))
    if palette is not None:
        image.putpalette(palette.tobytes())
    image.save(file, **options)
    return file.getvalue()


def _without_single_channel(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return np.ascontiguousarray(pixels)


_NPY = _Format(_npy, None, None)
_TIFF = _Format(_tiff, None, None, with_palette="TIFF")
_JPEG = _Format(partial(_with_pillow, format="JPEG", quality=95, subsampling=0), 8, (1, 3), lossy=True)
_FORMATS = {
    ".png": _Format(_png, 16, (1, 3, 4), with_palette="PNG"),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": _Format(partial(_with_pillow, format="WEBP", lossless=True, exact=True), 8, (1, 3, 4)),
    ".bmp": _Format(partial(_with_pillow, format="BMP"), 8, (1, 3), with_palette="BMP"),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".npy": _NPY,
}


def _format_of(path: str) -> _Format:
    if suffix_of(path) not in _FORMATS:
        raise ConfigError(f"Predictions cannot be saved as {path}. End the pattern in one of {listed(_FORMATS)}.")
    return _FORMATS[suffix_of(path)]
