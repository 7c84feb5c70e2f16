"""A sequence's arguments, checked."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, require_choice, require_count
from ..samplers import InOrder, Sampler, Shuffle, keeps_rows_together
from ..transforms import parse_transforms
from .batch_transform import BatchTransform
from .patches import Patches
from .plan import Planner
from .recipe import Recipe
from .replace import BadRowPolicy
from .views import Views

MODES = ("train", "val", "validation", "test", "predict")


@dataclass(frozen=True)
class Options:
    mode: str
    planner: Planner
    seed_was_given: bool
    recipe: Recipe
    max_bad_rows: int | None
    threads: int | None
    look_ahead: int | None


def parse_options(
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
) -> Options:
    require_choice("mode", mode, MODES)
    require_choice("on_error", on_error, ("raise", "replace"))
    training = mode == "train"
    if sampler is not None and not _takes_arguments(sampler, 3):
        raise ConfigError(f"sampler takes a function (df, epoch, rng) such as Shuffle(), but got {sampler!r}.")
    rank, world_size = _parse_shard(shard)
    if seed is None and world_size > 1 and (training or not isinstance(sampler, InOrder | None)):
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
    if seed is None:
        seed = int(np.random.randint(2**31))
    per_image = 1
    if patches:
        per_image = patches.per_image
    planner = Planner(
        sampler,
        require_count("batch_size", batch_size),
        training,
        require_count("seed", seed, 0),
        rank,
        world_size,
        bool(drop_remainder),
        per_image,
    )
    recipe = Recipe(
        training,
        views,
        patches,
        parse_transforms(transform),
        _parse_multiple(native, pad_to_multiple),
        batch_transform,
        BadRowPolicy(training, on_error == "replace", sampler),
    )
    return Options(
        mode,
        planner,
        seed_was_given,
        recipe,
        _optional_count("max_bad_rows", max_bad_rows, 0),
        _optional_count("threads", threads, 1),
        _optional_count("max_queue_size", look_ahead, 0),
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
