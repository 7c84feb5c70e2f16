"""Pictures of class ids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import ConfigError, SampleError, require_count
from ...images.scaling import (
    parse_dtype,
)
from ...images.settings import (
    MASK,
    PixelSettings,
    parse_size,
)
from ..base import ReadFunction, Spec, View, WarpRule
from .base import Picture, retyped_error


class Mask(Picture):
    """A field that reads pictures of class ids, and gives them as `(batch, height, width, 1)`.

    Ids are never interpolated or scaled. A picture with a palette gives its indices, unless `ids` names colours or
    there is a `threshold`.

    Args:
        column: This column of the manifest, or key in TFRecords, holds the masks. A cell may be a path or URL,
            encoded bytes, a dict with "bytes" or "path", a Pillow image or an array.
        size: The masks get this `(height, width)`, or this one number for both, whatever the size of the sequence is.
        dtype: The ids come as "int32", "int64", "uint8" or "float32".
        ids: This dict maps stored values, or `(red, green, blue)` colours, to ids, as in `{0: 0, 255: 1}`. A value
            that it does not list is an error.
        threshold: Gray values above this become 1, and the rest become 0. It is on the stored scale, such as 0 to
            255, and cannot be combined with `ids`.
        ignore_id: Padding, and the corners that a rotation uncovers, get this id. A mask that is padded needs one.
        one_hot: Given the number of classes, the field gives float32 `(batch, height, width, classes)`. Pixels with
            the `ignore_id` are all zeros.
        part: "left" or "right" reads only that half of each picture, for pairs that are stored side by side.
        exif: If true, a picture is turned upright by its EXIF orientation.
        raw_shape: This is the `(height, width, channels)` of bare pixels in other people's TFRecords, where the
            records do not state it.
        raw_dtype: This is the number type of those bare pixels, such as "uint16" or "float32".
        name: This is the field's key in a transform's sample. It is the column's name by default, and no two fields
            may share one.
        read: This function turns any cell into an array, a Pillow image or encoded bytes. Its result is resized,
            transformed and packed like a file.
        view: In a sequence with `views=`, a number picks that one view. By default, as with "all", the array has an
            axis of all views after the batch axis.
    """

    kind = "mask"

    def __init__(
        self,
        column: str,
        *,
        size: tuple[int, int] | int | None = None,
        dtype: Any = "int32",
        ids: Mapping[Any, int] | None = None,
        threshold: float | None = None,
        ignore_id: int | None = None,
        one_hot: int | None = None,
        part: str | None = None,
        exif: bool = True,
        raw_shape: tuple[int, ...] | None = None,
        raw_dtype: Any = None,
        name: str | None = None,
        read: ReadFunction | None = None,
        view: View | None = None,
    ) -> None:
        if not isinstance(ids, Mapping | None):
            raise ConfigError(f"ids must be a dict from stored values to ids, as in {{0: 0, 255: 1}}, but is {ids!r}.")
        if ids is not None and threshold is not None:
            raise ConfigError("Mask got both ids= and threshold=. Pass one of them.")
        self.dtype = parse_dtype(dtype, ("int32", "int64", "uint8", "float32"))
        self.ids = self.threshold = self.ignore_id = id_table = None
        if ids is not None:
            self.ids, id_table = dict(ids), _id_table(ids)
        if threshold is not None:
            self.threshold = float(threshold)
        if ignore_id is not None:
            self.ignore_id = int(ignore_id)
        self.has_padding = ignore_id is not None
        settings = PixelSettings(
            MASK,
            parse_size(size),
            part=part,
            exif=exif,
            ids=id_table,
            threshold=self.threshold,
            ignore_id=self.ignore_id,
        )
        super().__init__(column, name, settings, raw_shape, raw_dtype, read, view)
        self.one_hot = None
        if one_hot is not None:
            self.one_hot = require_count("one_hot, the number of classes,", one_hot, 2)
            self._check_one_hot(self.one_hot)

    def _check_one_hot(self, classes: int) -> None:
        if self.dtype not in ("int32", "float32"):
            raise ConfigError(f"one_hot= gives float32, but dtype is {self.dtype!r}. Leave dtype out.")
        for id_ in (self.ids or {}).values():
            if id_ != self.ignore_id and not 0 <= id_ < classes:
                raise ConfigError(f"ids= gives the id {id_}, but one_hot={classes} has the ids 0 to {classes - 1}.")

    def batch_spec(self, value: np.ndarray) -> Spec:
        if self.one_hot:
            return Spec((*value.shape[:2], self.one_hot), np.dtype(np.float32))
        return super().batch_spec(value)

    def _write_one_hot(self, out: np.ndarray, values: np.ndarray, classes: int) -> None:
        ids = values.reshape(out.shape[:-1]).astype(np.intp)
        ignored = ids == self.ignore_id
        stray = ((ids < 0) | (ids >= classes)) & ~ignored
        if stray.any():
            cause = f"holds the id {ids[stray][0]}, but one_hot={classes} has the ids 0 to {classes - 1}"
            raise SampleError(cause, "Raise one_hot, map the values with ids=, or pass that id as ignore_id.")
        out[...] = 0
        ids[ignored] = 0
        np.put_along_axis(out, ids[..., None], ~ignored[..., None], axis=-1)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The likeliest ids as int32 (..., H, W, 1). One channel of floats is the probability of the id 1."""
        values = np.asarray(values)
        if values.shape[-1] > 1:
            ids = values.argmax(axis=-1, keepdims=True).astype(np.int32)
            if self.one_hot and self.ignore_id is not None:
                ids[~values.any(axis=-1)] = self.ignore_id
            return ids
        if values.dtype.kind in "biu":
            return values.astype(np.int32)
        return (values > 0.5).astype(np.int32)

    def write(self, out: np.ndarray, values: np.ndarray) -> None:
        if self.one_hot:
            self._write_one_hot(out, values, self.one_hot)
            return
        if out.dtype == np.uint8 and values.dtype != np.uint8 and (values.min() < 0 or values.max() > 255):
            cause = f"holds ids from {values.min()} to {values.max()}, which do not fit uint8"
            raise SampleError(cause, 'Pass dtype="int32".')
        np.copyto(out, values, casting="unsafe")

    def warp_rule(self, value: np.ndarray, role: str) -> WarpRule:
        if self.ignore_id is not None:
            return WarpRule(nearest=True, fill=[self.ignore_id])
        if role == "weight":
            return WarpRule(nearest=True, fill=[0])
        return WarpRule(nearest=True, fill=None)

    def for_function(self, value: np.ndarray) -> np.ndarray:
        return np.require(value, np.int32, "W")

    def check_transformed(self, before: np.dtype, after: np.dtype) -> None:
        if after.kind not in "biu":
            raise retyped_error(before, after)


def _id_table(ids: Mapping[Any, int]) -> tuple[tuple[tuple[int, ...], int], ...]:
    keys = [np.atleast_1d(value) for value in ids]
    whole_numbers = all(np.asarray(item).dtype.kind in "iu" for item in [*keys, *ids.values()])
    if not whole_numbers or {key.shape for key in keys} not in ({(1,)}, {(3,)}):
        raise ConfigError(f"ids must map either values or (red, green, blue) colours to ids, but is {ids!r}.")
    return tuple(sorted((tuple(key.tolist()), int(id_)) for key, id_ in zip(keys, ids.values(), strict=True)))
