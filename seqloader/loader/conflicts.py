"""Fields that cannot work with a recipe, refused before the first batch."""

from __future__ import annotations

from ..errors import ConfigError
from ..fields import Layout
from ..images.settings import Size
from ..sources import Source
from ..transforms import Albumentations, CenterCrop, Maybe, RandomBlur, RandomNoise, RandomResizedCrop
from ..transforms.conflicts import possible_sizes, refuse_varying
from .padding import NEEDS_IGNORE_ID
from .recipe import Recipe

_TRANSFORMS_AFTER_1_0 = (Albumentations, CenterCrop, Maybe, RandomBlur, RandomNoise, RandomResizedCrop)


def refuse_conflicts(source: Source, layout: Layout, recipe: Recipe) -> None:
    sizes = {field.name: source.settings[field.name].size for field in source.fields if field.name in source.settings}
    if not sizes and (recipe.patches or recipe.pad_to_multiple):
        raise ConfigError('patches= and size="native" need pictures, but no field is an Image or a Mask.')
    unpaddable = [name for name in sizes if layout.roles[name] != "weight" and not layout.fields[name].has_padding]
    for name in unpaddable:
        if recipe.pad_to_multiple and sizes[name] is None:
            raise ConfigError(
                f'size="native" pads {layout.fields[name]}, which needs an id for that. {NEEDS_IGNORE_ID}'
            )

    _refuse_transforms(layout, recipe, sizes)

    known = [size for size in sizes.values() if size is not None]
    if recipe.patches is None or len(known) < len(sizes):
        return
    height, width = min(known)
    if any(size[0] % height or size[1] % width for size in known):
        raise ConfigError(f"{recipe.patches} cannot cut one window from pictures of {sizes}. Use whole factors.")
    if unpaddable and (height < recipe.patches.size[0] or width < recipe.patches.size[1]):
        field = layout.fields[unpaddable[0]]
        raise ConfigError(f"{recipe.patches} pads the smaller {field}, which needs an id for that. {NEEDS_IGNORE_ID}")


def _refuse_transforms(layout: Layout, recipe: Recipe, sizes: dict[str, Size | None]) -> None:
    if not recipe.patches and not any(isinstance(item, _TRANSFORMS_AFTER_1_0) for item in recipe.transforms):
        return  # Release 1.0.0 makes such a sequence, and fails only at its first batch.
    known = {name: size for name, size in sizes.items() if size is not None}
    before = []
    if sizes and len(known) == len(sizes):
        before = [known]
    if recipe.patches and before:
        height, width = min(known.values())
        rows, columns = recipe.patches.size
        before = [{name: (size[0] // height * rows, size[1] // width * columns) for name, size in known.items()}]
    elif recipe.patches:
        before = [{"the patch": recipe.patches.size}]
    if recipe.views and recipe.views.group == () and len(set(known.values())) > 1:
        before = []  # Each view goes through the transforms alone.
    after = possible_sizes(recipe.transforms, layout.fields, before)
    if not recipe.pad_to_multiple:
        refuse_varying(after)
