"""A sequence's arguments, checked."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, require_choice, require_count
from ..fields import Layout
from ..images.settings import Size
from ..samplers import InOrder, Sampler, Shuffle, keeps_rows_together, refuse_cut_episodes
from ..sources import Source
from ..transforms import RandomAffine, Transform, parse_transforms, possible, possible_sizes, refuse_varying
from .patches import Patches
from .views import Views

MODES = ("train", "val", "validation", "test", "predict")
_LARGEST_MULTIPLE = 4096

BatchTransform = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Settings:
    """All that decides the batches, besides the rows and the fields."""

    batch_size: int
    mode: str
    sampler: Sampler
    seed: int
    seed_was_given: bool
    rank: int
    world_size: int
    drop_remainder: bool
    views: Views | None
    patches: Patches | None
    transforms: tuple[Transform, ...]
    pad_to_multiple: int | None  # set only at native size
    batch_transform: BatchTransform | None
    on_error: str
    max_bad_rows: int | None
    threads: int | None
    look_ahead: int | None

    @property
    def training(self) -> bool:
        return self.mode == "train"

    @property
    def per_image(self) -> int:
        """The samples that an epoch has of each row that the sampler plans."""
        if self.patches:
            return self.patches.per_image
        return 1

    @property
    def pads(self) -> bool:
        """Whether a batch at native size can need padding."""
        return self.pad_to_multiple is not None and (self.batch_size * self.pad_to_multiple > 1 or bool(self.views))

    @property
    def replaces_bad_rows(self) -> bool:
        return self.training and self.on_error == "replace"


def parse_settings(
    batch_size: int,
    mode: str,
    *,
    sampler: Sampler | None = None,
    transform: Any = None,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    drop_remainder: bool = False,
    on_error: str = "raise",
    max_bad_rows: int | None = None,
    threads: int | None = None,
    look_ahead: int | None = None,
    patches: Patches | None = None,
    views: Views | None = None,
    native: bool = False,
    pad_to_multiple: int = 1,
    batch_transform: BatchTransform | None = None,
) -> Settings:
    require_choice("mode", mode, MODES)
    require_choice("on_error", on_error, ("raise", "replace"))
    training = mode == "train"
    if sampler is not None and not _takes_arguments(sampler, 3):
        raise ConfigError(f"sampler takes a function (df, epoch, rng) such as Shuffle(), but got {sampler!r}.")
    rank, world_size = _parse_shard(shard)
    if seed is None and world_size > 1 and training:
        raise ConfigError("shard= needs a seed, or ranks would plan different epochs. Pass the same seed= on all.")
    if sampler is None and training:
        sampler = Shuffle()
    elif sampler is None:
        sampler = InOrder()
    if batch_transform is not None and not _takes_arguments(batch_transform, 2):
        raise ConfigError(
            f"batch_transform takes a function (batch, rng) that returns the batch, but got {batch_transform!r}."
        )
    _check_patches_and_views(patches, views, sampler)
    seed_was_given = seed is not None
    if seed is None and training:
        seed = int(np.random.randint(2**31))
    elif seed is None:  # The scores of separate runs can then be compared.
        seed = 0
    return Settings(
        batch_size=require_count("batch_size", batch_size),
        mode=mode,
        sampler=sampler,
        seed=require_count("seed", seed, 0),
        seed_was_given=seed_was_given,
        rank=rank,
        world_size=world_size,
        drop_remainder=bool(drop_remainder),
        views=views,
        patches=patches,
        transforms=parse_transforms(transform),
        pad_to_multiple=_parse_multiple(native, pad_to_multiple),
        batch_transform=batch_transform,
        on_error=on_error,
        max_bad_rows=_optional_count("max_bad_rows", max_bad_rows, 0),
        threads=_optional_count("threads", threads, 1),
        look_ahead=_optional_count("max_queue_size", look_ahead, 0),
    )


def _check_patches_and_views(patches: Any, views: Any, sampler: Sampler) -> None:
    if not isinstance(patches, Patches | None):
        raise ConfigError(f"patches takes sl.Patches(size, per_image=count), but got {patches!r}.")
    if not isinstance(views, Views | None):
        raise ConfigError(f"views takes sl.Views(count), but got {views!r}.")
    if patches and views:
        raise ConfigError("patches= and views= cannot be combined. For one window of all views, use RandomCrop.")
    if patches and keeps_rows_together(sampler):
        raise ConfigError(
            f"patches= mixes pictures, which would break the order of {sampler}. For one window a row, use RandomCrop."
        )


def _parse_multiple(native: bool, pad_to_multiple: int) -> int | None:
    multiple = require_count("pad_to_multiple", pad_to_multiple)
    if multiple > _LARGEST_MULTIPLE:
        raise ConfigError(
            f"pad_to_multiple={multiple} is past the limit of {_LARGEST_MULTIPLE}. Pass the model's stride."
        )
    if native:
        return multiple
    if multiple != 1:
        raise ConfigError(f'pad_to_multiple={multiple} applies only at native size. Pass size="native", or drop it.')
    return None


def _optional_count(name: str, value: int | None, least: int) -> int | None:
    if value is None:
        return None
    return require_count(name, value, least)


def _takes_arguments(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Compiled functions may have no signature.
        pass
    return not isinstance(function, type)


def _parse_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ConfigError(f"shard must be (rank, world_size), but is {shard!r}.")
    rank, world_size = require_count("The rank", shard[0], 0), require_count("The world size", shard[1])
    if rank >= world_size:
        raise ConfigError(f"shard={shard!r} has a rank outside its world. Ranks run from 0 to {world_size - 1}.")
    return rank, world_size


def refuse_conflicts(source: Source, layout: Layout, settings: Settings) -> None:
    """Refuse fields that cannot work with these settings, before the first batch."""
    refuse_cut_episodes(settings.sampler, settings.batch_size)
    sizes = {field.name: source.settings[field.name].size for field in source.fields if field.name in source.settings}
    if not sizes and (settings.patches or settings.pads):
        raise ConfigError('patches= and size="native" need pictures, but no field is an Image or a Mask.')
    if settings.patches and settings.patches.foreground and "target" not in map(layout.roles.get, sizes):
        raise ConfigError(
            f"{settings.patches} needs a target that is a Mask or an Image. Add one, or drop foreground=."
        )
    warps = any(isinstance(transform, RandomAffine) for transform in possible(settings.transforms))
    for name, size in sizes.items():
        if warps or (settings.pads and size is None):  # The rule refuses a mask that has no id for its border.
            layout.fields[name].warp_rule(np.zeros((1, 1, 1), np.float32), layout.roles[name])
    _refuse_transforms(layout, settings, sizes)

    known = [size for size in sizes.values() if size is not None]
    if settings.patches is None or len(known) < len(sizes):
        return
    height, width = min(known)
    if any(size[0] % height or size[1] % width for size in known):
        raise ConfigError(f"{settings.patches} cannot cut one window from pictures of {sizes}. Use whole factors.")


def _refuse_transforms(layout: Layout, settings: Settings, sizes: dict[str, Size | None]) -> None:
    known = {name: size for name, size in sizes.items() if size is not None}
    before = []
    if sizes and len(known) == len(sizes):
        before = [known]
    if settings.patches and before:
        height, width = min(known.values())
        rows, columns = settings.patches.size
        before = [{name: (size[0] // height * rows, size[1] // width * columns) for name, size in known.items()}]
    elif settings.patches:
        before = [{"the patch": settings.patches.size}]
    if settings.views and settings.views.unpaired and len(set(known.values())) > 1:
        before = []  # Each view goes through the transforms alone.
    after = possible_sizes(settings.transforms, layout.fields, before)
    if not settings.pad_to_multiple:
        refuse_varying(after)
