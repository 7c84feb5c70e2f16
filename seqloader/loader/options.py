"""A sequence's arguments, checked."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, require_choice, require_count
from ..samplers import InOrder, Sampler, Shuffle
from ..transforms import Transform, parse_transforms
from .plan import Planner

MODES = ("train", "val", "validation", "test", "predict")


@dataclass(frozen=True)
class Options:
    mode: str
    planner: Planner
    seed_was_given: bool
    transforms: tuple[Transform, ...]
    replace_bad_rows: bool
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
) -> Options:
    require_choice("mode", mode, MODES)
    require_choice("on_error", on_error, ("raise", "replace"))
    training = mode == "train"
    if sampler is not None and not _takes_three_arguments(sampler):
        raise ConfigError(f"sampler takes a function (df, epoch, rng) such as Shuffle(), but got {sampler!r}.")
    rank, world_size = _parse_shard(shard)
    if seed is None and world_size > 1 and (training or not isinstance(sampler, InOrder | None)):
        raise ConfigError("shard= needs a seed, or ranks would plan different epochs. Pass the same seed= on all.")
    if sampler is None:
        sampler = Shuffle() if training else InOrder()
    seed_was_given = seed is not None
    if seed is None:
        seed = int(np.random.randint(2**31))
    planner = Planner(
        sampler,
        require_count("batch_size", batch_size),
        training,
        require_count("seed", seed, 0),
        rank,
        world_size,
        bool(drop_remainder),
    )
    return Options(
        mode,
        planner,
        seed_was_given,
        parse_transforms(transform),
        on_error == "replace",
        _optional_count("max_bad_rows", max_bad_rows, 0),
        _optional_count("threads", threads, 1),
        _optional_count("max_queue_size", look_ahead, 0),
    )


def _optional_count(name: str, value: int | None, least: int) -> int | None:
    if value is None:
        return None
    return require_count(name, value, least)


def _takes_three_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None, None)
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
