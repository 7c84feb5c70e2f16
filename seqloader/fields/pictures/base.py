"""What images and masks have in common."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import SampleError
from ...images.scaling import (
    parse_dtype,
)
from ...images.settings import (
    PixelSettings,
    is_native,
    parse_size,
)
from ...manifest import as_picture
from ..base import ALL_VIEWS, ColumnField, Field, ReadFunction, Spec, View, parse_shape, refuse_big_endian

_RAW_DTYPES = ("uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


class Picture(ColumnField):
    """An `Image` or a `Mask`."""

    dtype: str
    default_view = ALL_VIEWS

    def __init__(
        self,
        column: str,
        name: str | None,
        settings: PixelSettings,
        raw_shape: Any,
        raw_dtype: Any,
        read: ReadFunction | None,
        view: View | None,
    ) -> None:
        super().__init__(column, name, read, view)
        self._settings = settings
        self.size, self.part, self.exif = settings.size, settings.part, settings.exif
        self.raw_shape = self.raw_dtype = None
        if raw_shape is not None:
            self.raw_shape = parse_shape("raw_shape", raw_shape)
        if raw_dtype is not None:
            refuse_big_endian(raw_dtype)
            self.raw_dtype = parse_dtype(raw_dtype, _RAW_DTYPES)

    def pixel_settings(self, size: Any, fit: str) -> PixelSettings:
        """This field's settings in a sequence with that `size` and `fit`. Its own size wins."""
        if is_native(size):
            size = None
        return replace(self._settings, size=self.size or parse_size(size), fit=fit)

    def with_fast_resize(self) -> Picture:
        """This field with `resize="fast"`, where that can take the place of its filter."""
        return self

    def accept_read(self, result: Any) -> Any:
        picture = as_picture(result, os.getcwd())
        if picture is None or isinstance(picture, str):
            raise SampleError(f"became {result!r:.60} in read=", "Return an array (height, width, channels).")
        return picture

    def batch_spec(self, value: np.ndarray) -> Spec:
        return Spec(value.shape, np.dtype(self.dtype))

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `write`, for a batch's values or a model's outputs of the shape (..., H, W, C)."""
        raise NotImplementedError

    def scales_zero_to_zero(self) -> bool:
        """Whether a stored 0, such as the padding of weights, is still 0 in a batch."""
        return True

    def mismatch(self, found: Spec, expected: Spec) -> tuple[str, str, str]:
        shapes = [found.shape, expected.shape]
        if found.shape[2:] == expected.shape[2:]:
            shapes = [shape[:2] for shape in shapes]
        texts = ["×".join(map(str, shape)) for shape in shapes]
        return texts[0], texts[1], 'Pass size=(height, width) to resize them, or size="native" to pad each batch.'

    def is_spatial(self, value: np.ndarray, role: str) -> bool:
        return True


def pictures_among(fields: Iterable[Field]) -> list[Picture]:
    return [field for field in fields if isinstance(field, Picture)]


def fetched_among(fields: Iterable[Field]) -> list[ColumnField]:
    """The fields whose values take work for each row: the pictures, and those with `read=`."""
    keyed = [field for field in fields if isinstance(field, ColumnField)]
    return [field for field in keyed if isinstance(field, Picture) or field.read is not None]


def retyped_error(before: np.dtype, after: np.dtype, advice: str = "") -> SampleError:
    """The error for a transform that has changed the dtype of a picture."""
    remedy = f"Return {before} values in the range that it was given. {advice}".strip()
    return SampleError(f"a transform turned its {before} pixels into {after}", remedy, kind="transform")
