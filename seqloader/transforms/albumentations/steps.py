"""One of the library's transforms, applied to each field of a sample in the way that suits the field."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cv2
import numpy as np

from ...errors import ConfigError
from ...fields import moved_points, window_matrix
from ...images.color import from_float, white_level
from ...images.settings import Size
from ..sample import Sample, change_colors, spatial_arrays
from .kinds import is_a, is_geometric, refuse_with

_RESIZES = ("Resize", "RandomScale", "MaxSizeTransform")  # of the whole picture
_RESIZED_CROPS = ("_BaseRandomSizedCrop", "CropAndPad")
_POINTS_FROM_THE_CORNER = (*_RESIZED_CROPS, "RandomGridShuffle")  # The rest measure from the first pixel's centre.
_LARGEST_ID = 1 << 24  # that float32 holds exactly


class Step:
    """Stands in for a `transform` in a private copy of a pipeline."""

    def __init__(self, transform: Any) -> None:
        self._transform, self._is_geometric = transform, is_geometric(transform)
        self._nearest = cv2.INTER_NEAREST
        if is_a(transform, *_RESIZES, *_RESIZED_CROPS):  # A plain one would shift masks by half a pixel.
            self._nearest = cv2.INTER_NEAREST_EXACT

    def __call__(self, sample: Sample, rng: np.random.Generator, force_apply: bool = False) -> dict[str, Any]:
        if force_apply or rng.random() < self._transform.p:
            seed = int(rng.integers(1 << 63))
            arrays = spatial_arrays(sample)
            refuse_with(self._transform, sample.fields, {name: array.shape[:2] for name, array in arrays.items()})
            if not self._is_geometric:
                change_colors(sample, partial(self._recolored, seed=seed))
            elif arrays:
                self._move(sample, arrays, seed)
        return {"sample": sample, "rng": rng}

    def _recolored(self, colors: np.ndarray, seed: int) -> np.ndarray:
        if colors.dtype == np.uint8:
            given = colors.copy()  # It may be a cache's, and some transforms work in place.
        else:  # The library knows only uint8, and float32 from 0 to 1.
            given = (colors / white_level(colors.dtype)).astype(np.float32)
        self._transform.set_random_seed(seed)
        changed = self._transform(image=given, force_apply=True)["image"]
        if changed.shape[:2] != given.shape[:2] or changed.dtype.kind != given.dtype.kind:
            raise ConfigError(f"{type(self._transform).__name__} must keep the picture's size and dtype.")
        changed = np.atleast_3d(changed)
        if colors.dtype == np.uint8:
            return changed
        return from_float(changed * white_level(colors.dtype), colors.dtype)

    def _move(self, sample: Sample, arrays: dict[str, np.ndarray], seed: int) -> None:
        parameters = self._draw(sample, arrays, seed)
        for name, array in arrays.items():
            field, role = sample.fields[name], sample.roles[name]
            rule = field.warp_rule(array, role)
            pixels = np.ascontiguousarray(array).reshape(*array.shape[:2], -1)
            if field.kind != "image":
                moved = self._moved_by_nearest(pixels, parameters, rule.fill)
            else:
                settings: dict[str, Any] = {}
                if role == "weight":
                    settings["fill"] = 0
                if rule.nearest:
                    settings.update(interpolation=self._nearest, area_for_downscale=None)
                with self._set(parameters, **settings) as changed:
                    moved = self._transform.apply(pixels, **changed)
            size = moved.shape[:2]
            sample[name] = moved.reshape(*size, *array.shape[2:])
        for name, field in sample.fields.items():
            if field.holds_points:
                sample[name] = self._moved_points(sample[name], parameters, size)

    def _draw(self, sample: Sample, arrays: dict[str, np.ndarray], seed: int) -> dict[str, Any]:
        """The transform's parameters for these pictures, which it does not yet apply."""
        data = {"image": np.atleast_3d(next(iter(arrays.values())))}
        if masks := [array for name, array in arrays.items() if sample.fields[name].kind == "mask"]:
            data["mask"] = masks[0]
        self._transform.set_random_seed(seed)
        with self._set({}, apply_with_params=lambda parameters, **data: parameters):
            return self._transform(force_apply=True, **data)

    def _moved_by_nearest(self, values: np.ndarray, parameters: dict[str, Any], fill: list[float] | None) -> np.ndarray:
        """As float32, which OpenCV places as it places images."""
        settings: dict[str, Any] = {"mask_interpolation": self._nearest, "area_for_downscale": None}
        dtype, corner = values.dtype, 0.0
        if fill is not None:  # Some transforms can fill only with 0, so the values are shifted for them.
            settings["fill_mask"], corner = 0, fill[0]
        if dtype.kind == "u":  # The id of the corners may not fit.
            dtype = np.promote_types(dtype, np.int32)
        shifted = values - np.float64(corner)
        if dtype.kind != "f" and np.abs(shifted).max() > _LARGEST_ID:
            raise ConfigError(f"Albumentations cannot move ids above {_LARGEST_ID:,}. Map them with ids=.")
        with self._set(parameters, **settings) as changed:
            moved = self._transform.apply_to_mask(shifted.astype(np.float32), **changed)
        return (moved + np.float64(corner)).astype(dtype)

    def _moved_points(self, points: np.ndarray, parameters: dict[str, Any], size: Size) -> np.ndarray:
        if is_a(self._transform, *_RESIZES):  # The library's zoom is that before the size is rounded.
            return moved_points(points, window_matrix((0, 0, *parameters["shape"][:2]), (0, 0, *size)), size)
        present = ~np.isnan(points).any(axis=1)
        if not present.any():
            return points
        origin = 0.0
        if is_a(self._transform, *_POINTS_FROM_THE_CORNER):
            origin = 0.5
        keypoints = np.zeros((present.sum(), 5), np.float32)  # x, y, z, angle and scale
        keypoints[:, :2] = points[present] + origin
        with self._set(parameters, border_mode=cv2.BORDER_CONSTANT) as changed:  # A mirror would add points.
            keypoints = self._transform.apply_to_keypoints(keypoints, **changed)
        moved = np.full(points.shape, np.nan)
        moved[present] = keypoints[:, :2] - origin
        return moved_points(moved, np.eye(2, 3), size)

    @contextmanager
    def _set(self, parameters: dict[str, Any], **settings: Any) -> Iterator[dict[str, Any]]:
        """Some transforms read a setting from their parameters, and others from themselves."""
        before = {name: getattr(self._transform, name) for name in settings if hasattr(self._transform, name)}
        vars(self._transform).update({name: settings[name] for name in before})
        yield {name: settings.get(name, value) for name, value in parameters.items()}
        vars(self._transform).update(before)
