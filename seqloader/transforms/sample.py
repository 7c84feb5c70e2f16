"""What a transform is given, and the work that is pending on it.

A flip, turn, warp or change of colours is only noted on the sample. Movements multiply into one, so that a
picture is resampled once, and the last step can write straight into the batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import ALL_VIEWS, Field, Image, Mask, Values, moved_points, pictures_among, window_matrix
from ..images import Window, fitting_array
from ..images.photo import Photo
from ..images.settings import Size
from .pixels import Matrix, fill_pixel, turn, warp

Recoloring = Callable[[np.ndarray], None]  # It changes gray or RGB pixels in place.

_UNMOVED = (1, 0, 0, 0, 1, 0)
_COLOR_AXES = ((1,), (3,), (4,))
_SAME_COLORS = (0, 0, 1, 1, 2, 2)  # pairs of a source channel and its target
_stored = dict.__getitem__  # a sample's value before the pending work


class BadPhoto(Exception):
    """A crop has found a damaged file in the field `name`. That is a bad row, and no fault of the transform."""

    def __init__(self, name: str, error: SampleError) -> None:
        self.name, self.error = name, error


class Sample(dict[str, Any]):
    """What a transform gets and returns: a dict of one sample's arrays, by field name.

    Images are `(height, width, channels)` in their stored dtype, which a transform must keep. Masks are int32.
    `fields` and `roles` are also attributes.

    Args:
        arrays: The content of the dict.
        fields: The field of each name. Its `kind` is "image", "mask", "label", "values", "points" or "noise".
        roles: The role of each name: "input", "target" or "weight".
    """

    # What is pending: first a movement of all pictures and points, then changes of colour. Only `sample[name]`,
    # `copy` and `settled` know of it, so a sample is settled before a user's code sees it.
    _matrix: Matrix = _UNMOVED
    _resamples = False  # False while only whole pixels move
    _recolorings: tuple[Recoloring, ...] = ()

    def __init__(self, arrays: Any, fields: Mapping[str, Field], roles: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.fields, self.roles = fields, roles

    def __getitem__(self, name: str) -> Any:
        self.settle()
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.settle()
        super().__setitem__(name, value)

    def copy(self) -> Sample:
        """Return a new sample that shares the arrays of this one."""
        self.settle()
        return Sample(self, self.fields, self.roles)

    def move(self, matrix: Matrix, resamples: bool = False) -> None:
        """Leave a movement of all pictures and points pending.

        Args:
            matrix: It takes (0, 0) as a picture's centre, and its width and height as 1, so it suits every size.
            resamples: False for a flip or a quarter turn.
        """
        if resamples:
            if self._recolorings:  # They came first, so they must not colour the corners that are uncovered now.
                self.settle()
            self._resamples = True
        self._matrix = _product(matrix, self._matrix)

    def recolor(self, recoloring: Recoloring) -> None:
        """Leave a change to the colours of input images pending.

        Args:
            recoloring: The change. It does not get their alpha.
        """
        self._recolorings += (recoloring,)

    def settle(self) -> None:
        """Do all pending work. Fields never settle apart, since a later warp must find the same content in each."""
        if self._recolorings or self._resamples or self._matrix != _UNMOVED:
            self.update({name: settled([self], name)[0] for name in self.fields})
            self._matrix, self._resamples, self._recolorings = _UNMOVED, False, ()


def settled(samples: Sequence[Sample], name: str, out: np.ndarray | None = None) -> Any:
    """One field's array of each sample, with the pending work done. The samples stay as they are.

    Work on pictures of one shape gives a stack. That is `out` if it fits, whose slots may be those very pictures.
    """
    values, field, role = [_stored(sample, name) for sample in samples], samples[0].fields[name], samples[0].roles[name]
    if field.holds_points:
        return [_settled_points(sample, field) for sample in samples]
    moved = [number for number, sample in enumerate(samples) if sample._matrix != _UNMOVED]
    is_recolored = field.has_colors(role) and any(sample._recolorings for sample in samples)
    if not (moved or is_recolored):
        return values
    if len({(value.shape, value.dtype) for value in values}) > 1:
        return [settled([sample], name)[0] for sample in samples]
    if not field.is_spatial(values[0], role):
        return values
    if is_recolored and values[0].shape[2:] not in _COLOR_AXES:
        raise ConfigError(f"{name!r} has the shape {values[0].shape}, which is not gray, RGB or RGBA.")

    shape, dtype = values[0].shape, values[0].dtype
    warped = {number: values[number] for number in moved if samples[number]._resamples}
    if warped:  # A mask becomes int32 if its dtype cannot hold the fill.
        rule = field.warp_rule(next(iter(warped.values())), role)
        if field.kind == "mask" and rule.fill == [0]:  # Beside a background, the rule refuses a third class.
            for mask in warped.values():
                field.warp_rule(mask, role)
        dtype = fill_pixel(tuple(rule.fill or [0]), math.prod(shape[2:]), dtype).dtype
    stack = fitting_array(out, (len(values), *shape), dtype)
    if warped:
        warp(warped, [_in_pixels(samples[number]._matrix, *shape[:2]) for number in warped], rule, stack)
    for number, sample in enumerate(samples):
        if sample._matrix == _UNMOVED:
            stack[number] = values[number]
        elif number not in warped:
            turn(values[number], sample._matrix, stack[number])
        if is_recolored:
            _recolor(stack[number], sample._recolorings)
    return stack


def _recolor(pixels: np.ndarray, recolorings: Sequence[Recoloring]) -> None:
    if pixels.shape[2:] == (4,):
        colors = np.empty((*pixels.shape[:2], 3), pixels.dtype)
        cv2.mixChannels([pixels], [colors], _SAME_COLORS)  # NumPy would copy the channels one by one.
        _recolor(colors, recolorings)
        cv2.mixChannels([colors], [pixels], _SAME_COLORS)
        return
    for recoloring in recolorings:
        recoloring(pixels)


def _settled_points(sample: Sample, field: Field) -> np.ndarray:
    points: np.ndarray = _stored(sample, field.name)
    if sample._matrix == _UNMOVED or not unsettled_arrays(sample):
        return points
    size = _stored(sample, _picture_under(field, sample)).shape[:2]
    return moved_points(points, np.reshape(_in_pixels(sample._matrix, *size), (2, 3)), size)


def spatial_arrays(sample: Sample) -> dict[str, np.ndarray]:
    """The images, masks and maps of weights, which one geometric transform moves alike."""
    sample.settle()
    return unsettled_arrays(sample)


def unsettled_arrays(sample: Sample) -> dict[str, np.ndarray]:
    """The spatial arrays before the pending work, to be asked only for their shapes and dtypes."""
    return {
        name: value
        for name, field in sample.fields.items()
        if field.is_spatial(value := _stored(sample, name), sample.roles[name])
    }


def first_size(sample: Sample) -> Size:
    """That of the first spatial array, or (1, 1) if there is none."""
    for name, field in sample.fields.items():
        if field.is_spatial(value := _stored(sample, name), sample.roles[name]):
            return value.shape[0], value.shape[1]
    return 1, 1


def cut_remainders(sample: Sample) -> None:
    """Where pictures differ by a whole factor but for a remainder, as 43 and 131 pixels do, leave the remainder out.

    It lies at the bottom and right, so it goes before any pending work.
    """
    arrays = unsettled_arrays(sample)
    if len({array.shape[:2] for array in arrays.values()}) < 2:
        return
    sizes = np.array([array.shape[:2] for array in arrays.values()])
    smallest = sizes.min(axis=0)
    factors = np.rint(sizes / smallest).astype(int)
    if (abs(sizes - factors * smallest) < factors).all():
        kept = factors * (sizes // factors).min(axis=0)
        for (name, array), (height, width) in zip(arrays.items(), kept.tolist(), strict=True):
            if isinstance(array, Photo):
                sample.update({name: array.cropped(Window(0, 0, height, width), (height, width))})
            else:
                sample.update({name: array[:height, :width]})


def crop_sample(sample: Sample, window: Window, size: Size | None = None) -> None:
    """Cut a window from the sample, and resize it to `size` if there is one. Without resizing, the arrays are views.

    Both are in the pixels of the smallest picture. The others are larger by whole factors at most, and follow it.
    """
    arrays, size = spatial_arrays(sample), size or (window.height, window.width)
    if not arrays:
        return
    height, width = min(array.shape[:2] for array in arrays.values())
    cuts = {}
    for name, array in arrays.items():
        down, across = array.shape[0] // height, array.shape[1] // width
        cut, new_size = cuts[name] = window.scaled(down, across), (size[0] * down, size[1] * across)
        if isinstance(array, Photo):
            try:
                sample[name] = array.cropped(cut, new_size).decode()
            except SampleError as error:
                raise BadPhoto(name, error) from None
            continue
        pixels = view = array[cut.top : cut.top + cut.height, cut.left : cut.left + cut.width]
        if view.shape[:2] != new_size:
            pixels = np.empty((*new_size, *view.shape[2:]), view.dtype)
            sample.fields[name].resize_into(pixels, view)
        sample[name] = pixels
    for name, field in sample.fields.items():
        if field.holds_points:
            cut, new_size = cuts[_picture_under(field, sample)]
            sample[name] = moved_points(sample[name], window_matrix(cut, (0, 0, *new_size)), new_size)


def as_sample(arrays: Mapping[str, Any]) -> Sample:
    """A copy of a sample. The arrays of a plain dict count as inputs."""
    if isinstance(arrays, Sample):
        return arrays.copy()
    fields = {name: _field_for(name, array) for name, array in arrays.items()}
    return Sample(arrays, fields, dict.fromkeys(arrays, "input"))


def _field_for(name: str, array: Any) -> Field:
    if np.ndim(array) != 3:
        return Values(name)
    if array.dtype.kind == "i":
        return Mask(name)
    return Image(name)


def _picture_under(points: Field, sample: Sample) -> str:
    """The first picture of the same view. The loader has refused points that have none."""
    pictures = pictures_among(sample.fields.values())
    return next((picture for picture in pictures if picture.view in (None, ALL_VIEWS, points.view)), pictures[0]).name


def _product(second: Matrix, first: Matrix) -> Matrix:
    a, b, c, d, e, f = second
    xx, xy, right, yx, yy, down = first
    return (
        a * xx + b * yx,
        a * xy + b * yy,
        a * right + b * down + c,
        d * xx + e * yx,
        d * xy + e * yy,
        d * right + e * down + f,
    )


def _in_pixels(matrix: Matrix, height: int, width: int) -> Matrix:
    """A sample's pending matrix for one picture, with (0, 0) at the centre of its first pixel."""
    xx, xy, right, yx, yy, down = matrix
    xy, yx = xy * width / height, yx * height / width
    x, y = (width - 1) / 2, (height - 1) / 2
    return xx, xy, right * width + x - xx * x - xy * y, yx, yy, down * height + y - yx * x - yy * y
