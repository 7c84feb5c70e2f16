"""Saving predictions: from the model's scale back to that of a file."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import map_in_order
from ..errors import ConfigError, SeqloaderError, WarnOnce
from ..fields import Field, Image, Mask
from ..images.color import from_float, white_level
from ..images.settings import BANDS
from ..sources.decoding import Decoder
from .arrays import holds_ids
from .formats import NPY, Format, format_of
from .names import file_names, suffix
from .predictor import Output, Predictor
from .reading import InputReader

_OVERSHOOT = 0.1  # A good model misses black and white by a little, and clipping that loses nothing.
_KEEPS_ALL = "End the pattern in .tif or .npy."
_LARGE_BYTES = 16 << 20
_MAX_LARGE_AT_ONCE = 2  # Each is copied a few times on its way to a file, so their number must not follow the cores.

_Prediction = tuple[int, Any, list[Output]]


def save_predictions(predictor: Predictor, pattern: storage.PathLike) -> pd.DataFrame:
    """This rank's rows of the manifest, with the saved files in the column `Prediction`."""
    df, rows = predictor.reader.source.df, predictor.reader.rows
    paths = file_names(df, pattern)
    formats = [format_of(path) for path in paths]
    converter = _Converter(predictor.reader)
    room_for_large = threading.Semaphore(_MAX_LARGE_AT_ONCE)

    def as_room_allows(predictions: Iterable[_Prediction]) -> Iterator[_Prediction]:
        for prediction in predictions:
            if _is_large(prediction[2]):
                room_for_large.acquire()
            yield prediction

    def save(prediction: _Prediction) -> None:
        row, _, outputs = prediction
        try:
            pixels = converter.pixels(_only_picture(outputs), formats[row], paths[row])
            storage.write_bytes(paths[row], formats[row].encode(pixels), durable=False)
        finally:
            if _is_large(outputs):
                room_for_large.release()

    with closing(predictor.outputs()) as predictions:
        for _ in map_in_order(save, as_room_allows(predictions)):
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

    def __init__(self, reader: InputReader) -> None:
        self._reader = reader
        self._stored_dtypes: dict[str, np.dtype] = {}
        self._warn_once = WarnOnce()

    def pixels(self, output: Output, file_format: Format, path: str) -> np.ndarray:
        values, field = output.values, output.target
        if isinstance(field, Mask) and (values.shape[2] > 1 or not holds_ids(values, field)):
            pixels = _ids(field.unscale(values), file_format, path)
        elif holds_ids(values, field):
            pixels = _ids(values.astype(np.int32), file_format, path)
        else:
            pixels = self._levels(values, field or self._scaled_like_input(values), file_format, path)
        if file_format.channels and pixels.shape[2] not in file_format.channels:
            raise ConfigError(
                f"A prediction has {pixels.shape[2]} channels, which {suffix(path)} cannot hold. {_KEEPS_ALL} "
                "For the likeliest class, give the sequence a Mask as its target."
            )
        return pixels

    def _scaled_like_input(self, values: np.ndarray) -> Field | None:
        """Without a target, the input's scaling counts, where the output can have it."""
        field = self._reader.picture
        if not isinstance(field, Image) or field.dtype != values.dtype.name:
            return None
        if any(isinstance(numbers, tuple) and len(numbers) != values.shape[2] for numbers in (field.mean, field.std)):
            return None
        return field

    def _levels(self, values: np.ndarray, field: Field | None, file_format: Format, path: str) -> np.ndarray:
        dtype: np.dtype = np.dtype(np.uint8)
        measured = False
        if values.dtype.kind == "u":
            dtype, values = values.dtype, values / np.float32(white_level(values.dtype))
        elif isinstance(field, Image):
            values = field.unscale(values)
        if file_format is NPY:
            return values
        if isinstance(field, Image):
            stored = self._stored_dtype(field)
            measured = stored.kind == "f"
            if measured or np.uint16 in (stored, np.dtype(field.dtype)):
                dtype = np.dtype(np.uint16)
        if file_format.bits is None and (measured or values.shape[2] not in (1, 3, 4) or not _in_range(values)):
            return values.astype(np.float32, copy=False)

        if not np.isfinite(values).all():
            raise ConfigError(f"The prediction for {path} holds NaN or infinity, which it cannot keep. {_KEEPS_ALL}")
        if not _in_range(values):
            cause = f"The prediction for {path} runs from {values.min():.3g} to {values.max():.3g}, where white is 1"
            if measured:
                raise ConfigError(f"{cause}, so its measurements would be clipped. {_KEEPS_ALL}")
            self._warn_once("clip", f"{cause}, and is clipped. Check the target's value_range. Or: {_KEEPS_ALL}")
        if dtype == np.uint16 and file_format.bits == 8:
            self._warn_once("bits", f"{suffix(path)} keeps only 8 bits of these finer values. Use .png, .tif or .npy.")
            dtype = np.dtype(np.uint8)
        return from_float(values * white_level(dtype), dtype)

    def _stored_dtype(self, field: Image) -> np.dtype:
        """That of the field's first picture, or a guess if it is missing or only a user's function could tell."""
        if field.name not in self._stored_dtypes:
            dtype: np.dtype = np.dtype(np.uint8)
            if field.color_mode == BANDS:
                dtype = np.dtype(np.float32)
            if field.read is None:
                source = self._reader.source.only([field])
                with suppress(SeqloaderError):
                    dtype = Decoder().decode(source, [0], source.fetch([0]))[field.name].values[0].dtype
            self._stored_dtypes[field.name] = dtype
        return self._stored_dtypes[field.name]


def _in_range(values: np.ndarray) -> bool:
    return bool(values.min() >= -_OVERSHOOT and values.max() <= 1 + _OVERSHOOT)


def _ids(ids: np.ndarray, file_format: Format, path: str) -> np.ndarray:
    if file_format.lossy:
        raise ConfigError(f"{suffix(path)} would change class ids. End the pattern in .png.")
    if file_format is NPY:
        return ids
    low, high = int(ids.min()), int(ids.max())
    if file_format.bits and (low < 0 or high >= 2**file_format.bits):
        raise ConfigError(f"The ids for {path} run from {low} to {high}, which it cannot hold. {_KEEPS_ALL}")
    if low < 0 or high > np.iinfo(np.uint16).max:
        return ids.astype(np.int32)
    return ids.astype(np.min_scalar_type(high))
