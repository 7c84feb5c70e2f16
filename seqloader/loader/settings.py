"""A sequence's arguments, checked."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, require_choice, require_count
from ..fields import Layout
from ..images.settings import Size
from ..samplers import Episodes, InOrder, Sampler, Shuffle, unit_length
from ..sources import Source
from ..transforms import RandomAffine, Transform, parse_transforms, possible, possible_sizes, refuse_varying
from .patches import Patches, whole_factors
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
    transforms: tuple[Transform, ...]
    pad_to_multiple: int | None  # set only at native size
    look_ahead: int | None
    views: Views | None = None
    patches: Patches | None = None
    batch_transform: BatchTransform | None = None
    on_error: str = "raise"
    max_bad_rows: int | None = None
    threads: int | None = None

    @property
    def training(self) -> bool:
        return self.mode == "train"

    @property
    def per_image(self) -> int:
        """The samples that an epoch has of each row that the sampler plans."""
        return self.patches.per_image if self.patches else 1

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
    max_queue_size: int | None = None,
    native: bool = False,
    pad_to_multiple: int = 1,
    **others: Any,
) -> Settings:
    """`others` are the attributes of `Settings` that are kept as they are given."""
    require_choice("mode", mode, MODES)
    rank, world_size = _parse_shard(shard)
    seed_was_given = seed is not None
    if seed is None and mode != "train":  # The scores of separate runs can then be compared.
        seed = 0
    elif seed is None and world_size > 1:
        raise ConfigError("shard= needs a seed, or ranks would plan different epochs. Pass the same seed= on all.")
    elif seed is None:
        seed = np.random.randint(2**31)
    settings = Settings(
        batch_size=require_count("batch_size", batch_size),
        mode=mode,
        sampler=default_sampler(mode) if sampler is None else sampler,
        seed=require_count("seed", seed, 0),
        seed_was_given=seed_was_given,
        rank=rank,
        world_size=world_size,
        drop_remainder=bool(drop_remainder),
        transforms=parse_transforms(transform),
        pad_to_multiple=_parse_multiple(native, pad_to_multiple),
        look_ahead=max_queue_size,
        **others,
    )
    _check(settings)
    return settings


def default_sampler(mode: str) -> Sampler:
    return Shuffle() if mode == "train" else InOrder()


def _check(settings: Settings) -> None:
    sampler, patches, views, function = settings.sampler, settings.patches, settings.views, settings.batch_transform
    require_choice("on_error", settings.on_error, ("raise", "replace"))
    for name, count, least in [
        ("max_bad_rows", settings.max_bad_rows, 0),
        ("threads", settings.threads, 1),
        ("max_queue_size", settings.look_ahead, 0),
    ]:
        if count is not None:
            require_count(name, count, least)
    if not _takes_arguments(sampler, 3):
        raise ConfigError(f"sampler takes a function (df, epoch, rng) such as Shuffle(), but got {sampler!r}.")
    if function is not None and not _takes_arguments(function, 2):
        raise ConfigError(f"batch_transform takes a function (batch, rng) -> batch, but got {function!r}.")
    if not isinstance(patches, Patches | None):
        raise ConfigError(f"patches takes sl.Patches(size, per_image=count), but got {patches!r}.")
    if not isinstance(views, Views | None):
        raise ConfigError(f"views takes sl.Views(count), but got {views!r}.")
    if patches and (views or unit_length(sampler) > 1):
        raise ConfigError(f"patches= mixes pictures, so it cannot be combined with {views or sampler}. Use RandomCrop.")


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
    patches, length = settings.patches, unit_length(settings.sampler)
    if isinstance(settings.sampler, Episodes) and settings.batch_size % length:
        raise ConfigError(
            f"An episode has {length} rows, so batches of {settings.batch_size} would cut episodes apart. "
            f"Pass batch_size={length}, or a multiple of it."
        )
    sizes = {field.name: source.settings[field.name].size for field in source.fields if field.name in source.settings}
    if not sizes and (patches or settings.pads):
        raise ConfigError('patches= and size="native" need pictures, but no field is an Image or a Mask.')
    if patches and patches.foreground and "target" not in map(layout.roles.get, sizes):
        raise ConfigError(f"{patches} needs a target that is a Mask or an Image. Add one, or drop foreground=.")
    warps = any(isinstance(transform, RandomAffine) for transform in possible(settings.transforms))
    for name, size in sizes.items():
        if warps or (settings.pads and size is None):  # The rule refuses a mask that has no id for its border.
            layout.fields[name].warp_rule(np.zeros((1, 1, 1), np.float32), layout.roles[name])
    after = possible_sizes(settings.transforms, layout.fields, _sizes_before_transforms(settings, sizes))
    if not settings.pad_to_multiple:
        refuse_varying(after)


def _sizes_before_transforms(settings: Settings, sizes: dict[str, Size | None]) -> list[dict[str, Size]]:
    """As `possible_sizes` takes them: the list is empty unless they are known."""
    patches, known = settings.patches, {name: size for name, size in sizes.items() if size}
    if not known or known != sizes:
        return [{"the patch": patches.size}] if patches else []
    if settings.views and settings.views.unpaired and len(set(known.values())) > 1:
        return []  # Each view goes through the transforms alone.
    if not patches:
        return [known]
    factors = whole_factors(known)
    if factors is None:
        raise ConfigError(f"{patches} cannot cut one window from pictures of {sizes}. Use whole factors.")
    return [{name: (down * patches.size[0], across * patches.size[1]) for name, (down, across) in factors.items()}]
