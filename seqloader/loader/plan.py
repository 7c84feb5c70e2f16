"""From a sampler's order to the batches of one rank."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ConfigError, warn
from ..samplers import row_weights, runs_across_epochs, unit_length
from .patches import interleaved
from .randomness import Picks, Purpose, generator
from .settings import Settings
from .views import Groups


class Segment(NamedTuple):
    """A part of an epoch that was trained at one world size."""

    world_size: int
    batch_size: int
    steps: int


@dataclass(frozen=True)
class Plan:
    """The batches of one rank in one epoch. Only the user writes to it, by shuffling `indexes` in place."""

    seed: int
    epoch: int
    order: np.ndarray  # the sampler's rows, for all ranks
    positions: np.ndarray  # this rank's share of `order`
    rows: np.ndarray  # `order[positions]`, unless the user has changed it
    bounds: np.ndarray  # where in `rows` each batch starts, and where the last one ends

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def batch(self, index: int) -> Picks:
        span = slice(self.bounds.item(index), self.bounds.item(index + 1))
        return Picks(self.seed, self.epoch, tuple(self.rows[span].tolist()), tuple(self.positions[span].tolist()))

    def without_first(self, steps: int) -> Plan:
        start = self.bounds[steps]
        return replace(
            self, positions=self.positions[start:], rows=self.rows[start:], bounds=self.bounds[steps:] - start
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.order.astype("<i8").tobytes()).hexdigest()[:16]

    @property
    def is_the_samplers(self) -> bool:
        return bool(self.positions.max(initial=0) < len(self.order) and (self.order[self.positions] == self.rows).all())


def make_plan(
    settings: Settings, df: pd.DataFrame, groups: Groups | None, epoch: int, done: Sequence[Segment], first_epoch: int
) -> Plan:
    """This rank's batches of the epoch, or of what `done` has left of it. `df` came into use in `first_epoch`."""
    if not settings.training:
        epoch = 0
    if groups and (groups.views.once or groups.views.order is not None):
        row_weights(settings.sampler, df)  # A bad weight is refused now, and not in the epoch that draws its row.
        rows = groups.rows_to_plan(generator(settings.seed, Purpose.ONE_VIEW, epoch))
        order = rows[_sample(settings, df.iloc[rows], epoch, first_epoch)]
    else:
        order = _sample(settings, df, epoch, first_epoch).repeat(settings.per_image)
    positions = np.arange(len(order))
    for number, segment in enumerate(done):
        earlier = replace(settings, world_size=segment.world_size, batch_size=segment.batch_size)
        shares = _deal(earlier, positions, epoch, resumed=number > 0)
        trained = [share[: bounds[min(segment.steps, len(bounds) - 1)]] for share, bounds in shares]
        positions = np.setdiff1d(positions, np.concatenate(trained), assume_unique=True)
    shares = _deal(settings, positions, epoch, resumed=bool(done))
    share, bounds = shares[settings.rank]
    left_over = len(positions) - sum(len(rows) for rows, _ in shares)
    if done and left_over and not settings.drop_remainder:
        warn(f"{left_over} rows are left out of this epoch, so that {settings.world_size} ranks take equal steps.")
    if len(bounds) == 1 and not done and (settings.training or settings.world_size == 1):
        raise ConfigError(
            f"An epoch of {len(order)} rows gives no batch with batch_size={settings.batch_size}, "
            f"drop_remainder={settings.drop_remainder} and a world size of {settings.world_size}. Lower them."
        )
    return Plan(settings.seed, epoch, order, share, order[share], bounds)


def reordered(settings: Settings, plan: Plan, rows: Any, row_count: int) -> Plan:
    """The plan with an order that the user has set."""
    rows = _row_positions(rows, row_count, "indexes")
    positions = np.arange(len(rows)) * settings.world_size + settings.rank
    return replace(plan, positions=positions, rows=rows, bounds=_bounds(settings, len(rows)))


def _sample(settings: Settings, df: pd.DataFrame, epoch: int, first_epoch: int) -> np.ndarray:
    sampler, rng = settings.sampler, generator(settings.seed, Purpose.ORDER, epoch)
    if runs_across_epochs(sampler):
        return sampler(df, epoch, rng, first_epoch)
    return _row_positions(sampler(df, epoch, rng), len(df), "The sampler's order")


def _deal(settings: Settings, positions: np.ndarray, epoch: int, resumed: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """The positions and batch bounds of every rank. Class runs, episodes and pictures go to one rank whole."""
    world_size, per_image = settings.world_size, settings.per_image
    unit = unit_length(settings.sampler) * per_image
    shares = [positions]
    if world_size > 1:
        if settings.training and not resumed:
            units = positions.reshape(-1, unit)
            rng = generator(settings.seed, Purpose.LEFT_OVER, epoch)
            positions = np.delete(units, rng.choice(len(units), len(units) % world_size, False), axis=0).ravel()
        ranks = np.cumsum(np.diff(positions // unit, prepend=positions[:1] // unit) != 0) % world_size
        ends = np.bincount(ranks, minlength=world_size).cumsum()
        shares = np.split(positions[np.argsort(ranks, kind="stable")], ends[:-1])

    if settings.training and per_image > 1:
        shares = [interleaved(share, per_image, settings.batch_size) for share in shares]
    bounds = [_bounds(settings, len(share)) for share in shares]
    fewest, most = min(map(len, bounds)), max(map(len, bounds))
    if settings.training and fewest < most:
        # Ranks must take equal steps. After a resume, smaller batches can achieve that without losing a row.
        if unit == per_image and not settings.drop_remainder and min(map(len, shares)) >= most - 1:
            bounds = [np.arange(most) * len(share) // (most - 1) for share in shares]
        else:
            bounds = [edges[:fewest] for edges in bounds]
    return [(share[: edges[-1]], edges) for share, edges in zip(shares, bounds, strict=True)]


def _bounds(settings: Settings, rows: int) -> np.ndarray:
    if settings.drop_remainder:
        rows -= rows % settings.batch_size
    return np.append(np.arange(0, rows, settings.batch_size), rows)


def _row_positions(positions: Any, row_count: int, what: str) -> np.ndarray:
    if np.iterable(positions) and not hasattr(positions, "__array__"):
        positions = list(positions)
    array = np.array(positions)
    if array.ndim != 1 or array.dtype.kind not in "iu" or not len(array):
        raise ConfigError(f"{what} must be a flat, non-empty list of row positions, but is {positions!r:.80}.")
    if (outside := (array < 0) | (array >= row_count)).any():
        raise ConfigError(
            f"{what} holds {array[outside][0]}, but the rows are 0 to {row_count - 1}. "
            "Give positions, not labels of the DataFrame's index."
        )
    return array.astype(np.int64, copy=False)
