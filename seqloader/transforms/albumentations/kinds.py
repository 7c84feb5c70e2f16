"""What each of the library's transforms does, told by the names of its classes, and which ones are refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...errors import ConfigError
from ...fields import Field
from ...images.settings import Size

_SCALING = ("Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D")
_UNSUPPORTED = (
    "AtLeastOneBBoxRandomCrop",
    "BBoxSafeRandomCrop",
    "ConstrainedCoarseDropout",
    "Lambda",
    "MaskDropout",
    "RandomCropNearBBox",
    "ReplayCompose",
    "SelectiveChannelTransform",
    "Transform3D",
)
_IN_PLACE = ("ImageOnlyTransform", "BaseDropout", "PixelDropout", "Morphological", "NoOp")
_INEXACT_POINTS = ("BaseDistortion", "GridElasticDeform")


def is_a(transform: Any, *class_names: str) -> bool:
    library = (base for base in type(transform).__mro__ if base.__module__.startswith("albumentations."))
    return any(base.__name__ in class_names for base in library)


def is_geometric(transform: Any) -> bool:
    return is_a(transform, "DualTransform") and not is_a(transform, *_IN_PLACE)


def refuse_unsupported(transform: Any) -> None:
    name = type(transform).__name__
    if is_a(transform, *_SCALING):
        raise ConfigError(
            f"Albumentations cannot run {name}, as the fields scale the pixels afterwards. "
            "Leave it out, and pass mean=, std= or value_range= to the Image."
        )
    is_known = is_a(transform, "BaseCompose", "DualTransform", "ImageOnlyTransform")
    if not is_known or is_a(transform, *_UNSUPPORTED) or hasattr(transform, "metadata_key"):
        raise ConfigError(
            f"Albumentations cannot apply {name} rightly to all fields of a sample. "
            "Leave it out, or call it in a transform function of your own."
        )


def refuse_with(transform: Any, fields: Mapping[str, Field], sizes: Mapping[str, Size]) -> None:
    """Refuse what would part these fields, whose pictures have these `sizes`."""
    name = type(transform).__name__
    if is_geometric(transform):
        if len(set(sizes.values())) > 1:
            raise ConfigError(
                f"Albumentations cannot move pictures of {dict(sizes)} alike with {name}. "
                "Give them one size=, or move them with the built-in transforms."
            )
        if any(field.holds_points for field in fields.values()) and is_a(transform, *_INEXACT_POINTS):
            raise ConfigError(f"Albumentations' {name} does not keep points on their pixels. Leave it out.")
    elif any(field.kind == "mask" for field in fields.values()):
        for argument in ("fill_mask", "mask_drop_value"):
            if getattr(transform, argument, None) is not None:
                raise ConfigError(f"Albumentations' {name} reaches only inputs, not masks. Leave out its {argument}.")
