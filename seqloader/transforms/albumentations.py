"""A user's Albumentations pipeline as a transform. This package never imports that library."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from ..errors import ConfigError
from ..fields import Field, WarpRule, moved_points, window_matrix
from ..images.color import from_float, white_level
from ..images.settings import Size
from .chain import BuiltInTransform
from .pixels import weigh_by_alpha
from .sample import Sample, spatial_arrays

# What each of the library's transforms does is told by the names of its classes.
_SCALING = ("Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D")
_UNSUPPORTED = (
    "AtLeastOneBBoxRandomCrop",
    "BBoxSafeRandomCrop",
    "ConstrainedCoarseDropout",
    "GridElasticDeform",  # It leaves black holes, and takes no fill.
    "Lambda",
    "MaskDropout",
    "RandomCropNearBBox",
    "ReplayCompose",
    "SelectiveChannelTransform",
    "Transform3D",
)
_IN_PLACE = ("ImageOnlyTransform", "BaseDropout", "PixelDropout", "Morphological", "NoOp")
_INEXACT_POINTS = ("BaseDistortion",)
_RESIZES = ("Resize", "RandomScale", "MaxSizeTransform")  # of the whole picture
_RESIZED_CROPS = ("_BaseRandomSizedCrop", "CropAndPad")
_POINTS_FROM_THE_CORNER = (*_RESIZED_CROPS, "RandomGridShuffle")  # The rest measure from the first pixel's centre.
_LARGEST_ID = 1 << 24  # that float32 holds exactly


@dataclass(repr=False, eq=False, init=False)
class Albumentations(BuiltInTransform):
    """Runs an Albumentations pipeline with the sample's own randomness, so a seed gives one result on any threads.

    Geometry moves images, masks, weights and points together. Colour, noise, blur and dropout reach only input
    images. A step that cannot keep the fields together, or that scales pixels as `Normalize` does, is refused.

    Args:
        compose: An `albumentations.Compose`, or one of that library's transforms. It is copied, and never
            changed.
    """

    def __init__(self, compose: Any) -> None:
        if not _is_a(compose, "BaseCompose", "BasicTransform"):
            raise ConfigError(f"Albumentations takes an albumentations.Compose, but got a {type(compose).__name__}.")
        for part in _parts(compose):
            _refuse_unsupported(part)
        self._compose = copy.deepcopy(compose)
        self.moves_pixels = any(map(_is_geometric, _parts(compose)))
        self._idle: list[Any] = []  # The library keeps state while it runs, so each running call takes its own copy.

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        seed = int(rng.integers(1 << 63))  # of all the library's draws
        try:
            pipeline = self._idle.pop()
        except IndexError:
            pipeline = _with_steps(copy.deepcopy(self._compose))
        rng = np.random.default_rng(seed)
        if not isinstance(pipeline, _Step):
            pipeline.set_random_state(rng, random.Random(seed))
        pipeline(sample=sample, rng=rng)
        self._idle.append(pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._compose,)

    def __repr__(self) -> str:
        return f"Albumentations({type(self._compose).__name__})"


def refuse_fields(adapter: Albumentations, fields: Mapping[str, Field], sizes: Mapping[str, Size]) -> None:
    """Raise a `ConfigError` if the pipeline cannot keep these fields, with pictures of these sizes, together."""
    for part in _parts(adapter._compose):
        _refuse_with(part, fields, sizes)


def _parts(transform: Any) -> Iterator[Any]:
    yield transform
    if _is_a(transform, "BaseCompose"):
        for inner in transform.transforms:
            yield from _parts(inner)


def _with_steps(transform: Any) -> Any:
    """The library still chooses which transforms run, but each of them then works on a whole sample."""
    if not _is_a(transform, "BaseCompose"):
        return _Step(transform)
    transform.transforms = [_with_steps(inner) for inner in transform.transforms]
    # Its own checks and filters expect the library's targets, and get a sample.
    transform.processors, transform.check_each_transform = {}, ()
    transform.strict = transform.is_check_shapes = transform.save_applied_params = False
    return transform


class _Step:
    """Stands in for a `transform` in a private copy of a pipeline, and applies it to each field as suits that field."""

    def __init__(self, transform: Any) -> None:
        self._transform, self._is_geometric = transform, _is_geometric(transform)
        self._nearest = cv2.INTER_NEAREST
        if _is_a(transform, *_RESIZES, *_RESIZED_CROPS):  # A plain one would shift masks by half a pixel.
            self._nearest = cv2.INTER_NEAREST_EXACT
        if self._is_geometric:  # A call then only draws the parameters, which are applied field by field.
            transform.apply_with_params = lambda parameters, **data: parameters

    def __call__(self, sample: Sample, rng: np.random.Generator, force_apply: bool = False) -> dict[str, Any]:
        if force_apply or rng.random() < self._transform.p:
            seed = int(rng.integers(1 << 63))
            arrays = spatial_arrays(sample)
            _refuse_with(self._transform, sample.fields, {name: array.shape[:2] for name, array in arrays.items()})
            if not self._is_geometric:
                for name, pixels in arrays.items():
                    if sample.fields[name].has_colors(sample.roles[name]):
                        sample[name] = self._recolored(pixels, seed)
            elif arrays:
                self._move(sample, arrays, seed)
        return {"sample": sample, "rng": rng}

    def _recolored(self, colors: np.ndarray, seed: int) -> np.ndarray:
        if colors.shape[2:] == (4,):  # Alpha stays.
            return np.dstack([self._recolored(np.ascontiguousarray(colors[..., :3]), seed), colors[..., 3]])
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
        data = {"image": np.atleast_3d(next(iter(arrays.values())))}
        if masks := [array for name, array in arrays.items() if sample.fields[name].kind == "mask"]:
            data["mask"] = masks[0]
        self._transform.set_random_seed(seed)
        parameters = self._transform(force_apply=True, **data)
        for name, array in arrays.items():
            field, role = sample.fields[name], sample.roles[name]
            rule = self._rule(field, array, role)
            pixels = np.ascontiguousarray(array).reshape(*array.shape[:2], -1)
            if field.kind != "image":
                moved = self._moved_by_nearest(pixels, parameters, rule.fill)
            else:
                resample = partial(self._moved_image, parameters, rule.nearest)
                moved = resample(pixels, rule.fill)
                if rule.has_alpha and not rule.nearest:
                    moved = moved.copy()  # It may be the picture itself.
                    weigh_by_alpha(pixels, rule.fill, resample, moved)
            size = moved.shape[:2]
            sample[name] = moved.reshape(*size, *array.shape[2:])
        for name, field in sample.fields.items():
            if field.holds_points:
                sample[name] = self._moved_points(sample[name], parameters, size)

    def _rule(self, field: Field, array: np.ndarray, role: str) -> WarpRule:
        """The field's own. One that would repeat its edge gets a fill that the user chose, unless it is a target image.

        The library's default of 0 is no choice, and one level cannot suit both an input and its target.
        """
        if field.kind == "mask" and not _has_constant_border(self._transform):
            return WarpRule(nearest=True, fill=None)
        rule = field.warp_rule(array, role)
        fill, fill_mask = getattr(self._transform, "fill", 0), getattr(self._transform, "fill_mask", 0)
        if rule.fill is not None:
            return rule
        if field.kind == "mask" and (np.any(fill) or np.any(fill_mask)):
            return rule._replace(fill=[np.ravel(fill_mask or 0)[0]])
        if field.kind == "image" and role == "input" and np.any(fill):
            return rule._replace(fill=np.resize(fill, array.shape[2]).tolist())
        return rule

    def _border(self, fill: Any) -> dict[str, Any]:
        """A border that mirrors or wraps stays, as it keeps all fields true to each other."""
        if fill is None and _has_constant_border(self._transform):
            return {"border_mode": cv2.BORDER_REPLICATE}
        if fill is None:
            return {}
        return {"fill": tuple(np.resize(np.float64(fill), 4).tolist()), "fill_mask": 0}  # OpenCV takes four levels.

    def _moved_image(self, parameters: dict[str, Any], nearest: bool, pixels: np.ndarray, fill: Any) -> np.ndarray:
        settings = self._border(fill)
        if nearest:
            settings.update(interpolation=self._nearest, area_for_downscale=None)
        return self._apply(self._transform.apply, pixels, parameters, settings)

    def _moved_by_nearest(self, values: np.ndarray, parameters: dict[str, Any], fill: list[float] | None) -> np.ndarray:
        """As float32, which OpenCV places as it places images."""
        settings = {"mask_interpolation": self._nearest, "area_for_downscale": None, **self._border(fill)}
        corner = np.float64(fill[0] if fill else 0)  # Some transforms can fill only with 0, so the values are shifted.
        dtype = values.dtype
        if dtype.kind == "u":  # The id of the corners may not fit.
            dtype = np.promote_types(dtype, np.int32)
        shifted = values - corner
        if dtype.kind != "f" and np.abs(shifted).max() > _LARGEST_ID:
            raise ConfigError(f"Albumentations cannot move ids above {_LARGEST_ID:,}. Map them with ids=.")
        moved = self._apply(self._transform.apply_to_mask, shifted.astype(np.float32), parameters, settings)
        return (moved + corner).astype(dtype)

    def _moved_points(self, points: np.ndarray, parameters: dict[str, Any], size: Size) -> np.ndarray:
        if _is_a(self._transform, *_RESIZES):  # The library's zoom is that before the size is rounded.
            return moved_points(points, window_matrix((0, 0, *parameters["shape"][:2]), (0, 0, *size)), size)
        present = ~np.isnan(points).any(axis=1)
        if not present.any():
            return points
        origin = 0.5 if _is_a(self._transform, *_POINTS_FROM_THE_CORNER) else 0.0
        keypoints = np.zeros((present.sum(), 5), np.float32)  # x, y, z, angle and scale
        keypoints[:, :2] = points[present] + origin
        settings = {"border_mode": cv2.BORDER_CONSTANT}  # A mirror would add points.
        keypoints = self._apply(self._transform.apply_to_keypoints, keypoints, parameters, settings)
        moved = np.full(points.shape, np.nan)
        moved[present] = keypoints[:, :2] - origin
        return moved_points(moved, np.eye(2, 3), size)

    def _apply(self, method: Callable, data: np.ndarray, parameters: dict[str, Any], settings: dict[str, Any]) -> Any:
        """Some transforms read a setting from their parameters, and others from themselves."""
        before = {name: getattr(self._transform, name) for name in settings if hasattr(self._transform, name)}
        vars(self._transform).update({name: settings[name] for name in before})
        result = method(data, **{name: settings.get(name, value) for name, value in parameters.items()})
        vars(self._transform).update(before)
        return result


def _is_a(transform: Any, *class_names: str) -> bool:
    library = (base for base in type(transform).__mro__ if base.__module__.startswith("albumentations."))
    return any(base.__name__ in class_names for base in library)


def _is_geometric(transform: Any) -> bool:
    return _is_a(transform, "DualTransform") and not _is_a(transform, *_IN_PLACE)


def _has_constant_border(transform: Any) -> bool:
    pads = getattr(transform, "pad_if_needed", True)
    return pads and getattr(transform, "border_mode", None) == cv2.BORDER_CONSTANT


def _refuse_unsupported(transform: Any) -> None:
    name = type(transform).__name__
    if _is_a(transform, *_SCALING):
        raise ConfigError(
            f"Albumentations cannot run {name}, as the fields scale the pixels afterwards. "
            "Leave it out, and pass mean=, std= or value_range= to the Image."
        )
    is_known = _is_a(transform, "BaseCompose", "DualTransform", "ImageOnlyTransform")
    if not is_known or _is_a(transform, *_UNSUPPORTED) or hasattr(transform, "metadata_key"):
        raise ConfigError(
            f"Albumentations cannot apply {name} rightly to all fields of a sample. "
            "Leave it out, or call it in a transform function of your own."
        )


def _refuse_with(transform: Any, fields: Mapping[str, Field], sizes: Mapping[str, Size]) -> None:
    """Refuse what would part these fields, whose pictures have these `sizes`."""
    name = type(transform).__name__
    if _is_geometric(transform):
        if len(set(sizes.values())) > 1:
            raise ConfigError(
                f"Albumentations cannot move pictures of {dict(sizes)} alike with {name}. "
                "Give them one size=, or move them with the built-in transforms."
            )
        if any(field.holds_points for field in fields.values()) and _is_a(transform, *_INEXACT_POINTS):
            raise ConfigError(f"Albumentations' {name} does not keep points on their pixels. Leave it out.")
    elif any(field.kind == "mask" for field in fields.values()):
        for argument in ("fill_mask", "mask_drop_value"):
            if getattr(transform, argument, None) is not None:
                raise ConfigError(f"Albumentations' {name} reaches only inputs, not masks. Leave out its {argument}.")
