"""From a sampler's order to the batches of one rank."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ConfigError, warn
from ..samplers import Sampler, row_weights, runs_across_epochs, unit_length
from .patches import interleaved
from .randomness import Purpose, generator
from .views import Groups


class Segment(NamedTuple):
    """A part of an epoch that was trained at one world size."""

    world_size: int
    batch_size: int
    steps: int


@dataclass(frozen=True)
class BatchPlan:
    """All that decides a batch, besides the data and the settings."""

    seed: int
    epoch: int
    rows: tuple[int, ...]
    positions: tuple[int, ...]  # where each sample stands in the epoch's order, which keys its randomness
    finished: bool = True  # False leaves out the `batch_transform`
    parity: int | None = None  # at native size, pads the sides to even (0) or odd (1) multiples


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

    def batch(self, index: int) -> BatchPlan:
        span = slice(self.bounds.item(index), self.bounds.item(index + 1))
        return BatchPlan(self.seed, self.epoch, tuple(self.rows[span].tolist()), tuple(self.positions[span].tolist()))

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


@dataclass(frozen=True)
class Planner:
    """Makes the plan of any epoch, from the settings that decide it."""

    sampler: Sampler
    batch_size: int
    training: bool
    seed: int
    rank: int
    world_size: int
    drop_remainder: bool
    per_image: int = 1  # the patches of each row that the sampler plans

    def plan(
        self,
        df: pd.DataFrame,
        epoch: int,
        done: Sequence[Segment] = (),
        groups: Groups | None = None,
        first_epoch: int = 0,
    ) -> Plan:
        """This rank's batches of the epoch, or of what `done` has left of it. `df` came into use in `first_epoch`."""
        if not self.training:
            epoch = 0
        if groups and groups.views.once:
            row_weights(self.sampler, df)  # A bad weight is refused now, and not in the epoch that draws its row.
            rows = groups.one_row_of_each(generator(self.seed, Purpose.ONE_VIEW, epoch))
            order = rows[self._sample(df.iloc[rows], epoch, first_epoch)]
        else:
            order = self._sample(df, epoch, first_epoch).repeat(self.per_image)
        positions = np.arange(len(order))
        for number, segment in enumerate(done):
            shares = self._deal(positions, epoch, segment.world_size, segment.batch_size, resumed=number > 0)
            trained = [share[: bounds[min(segment.steps, len(bounds) - 1)]] for share, bounds in shares]
            positions = np.setdiff1d(positions, np.concatenate(trained), assume_unique=True)
        shares = self._deal(positions, epoch, self.world_size, self.batch_size, resumed=bool(done))
        share, bounds = shares[self.rank]
        if done and not self.drop_remainder and (left_over := len(positions) - sum(len(rows) for rows, _ in shares)):
            warn(f"{left_over} rows are left out of this epoch, so that {self.world_size} ranks take equal steps.")
        if len(bounds) == 1 and not done and (self.training or self.world_size == 1):
            raise ConfigError(
                f"An epoch of {len(order)} rows gives no batch with batch_size={self.batch_size}, "
                f"drop_remainder={self.drop_remainder} and a world size of {self.world_size}. Lower them."
            )
        return Plan(self.seed, epoch, order, share, order[share], bounds)

    def _sample(self, df: pd.DataFrame, epoch: int, first_epoch: int) -> np.ndarray:
        rng = generator(self.seed, Purpose.ORDER, epoch)
        if runs_across_epochs(self.sampler):
            return self.sampler(df, epoch, rng, first_epoch)
        planned = self.sampler(df, epoch, rng)
        return row_positions(planned, len(df), "The sampler's order")

    def with_rows(self, plan: Plan, rows: Any, row_count: int) -> Plan:
        """The plan with an order that the user has set."""
        rows = row_positions(rows, row_count, "indexes")
        positions = np.arange(len(rows)) * self.world_size + self.rank
        return replace(plan, positions=positions, rows=rows, bounds=self._bounds(len(rows), self.batch_size))

    def _deal(
        self, positions: np.ndarray, epoch: int, world_size: int, batch_size: int, resumed: bool
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions and batch bounds of every rank. Class runs, episodes and pictures go to one rank whole."""
        unit = unit_length(self.sampler) * self.per_image
        shares = [positions]
        if world_size > 1:
            if self.training and not resumed:
                units = positions.reshape(-1, unit)
                rng = generator(self.seed, Purpose.LEFT_OVER, epoch)
                positions = np.delete(units, rng.choice(len(units), len(units) % world_size, False), axis=0).ravel()
            ranks = np.cumsum(np.diff(positions // unit, prepend=positions[:1] // unit) != 0) % world_size
            ends = np.bincount(ranks, minlength=world_size).cumsum()
            shares = np.split(positions[np.argsort(ranks, kind="stable")], ends[:-1])

        if self.training and self.per_image > 1:
            shares = [interleaved(share, self.per_image, batch_size) for share in shares]
        bounds = [self._bounds(len(share), batch_size) for share in shares]
        fewest, most = min(map(len, bounds)), max(map(len, bounds))
        if self.training and fewest < most:
            # Ranks must take equal steps. After a resume, smaller batches can achieve that without losing a row.
            if unit == self.per_image and not self.drop_remainder and min(map(len, shares)) >= most - 1:
                bounds = [np.arange(most) * len(share) // (most - 1) for share in shares]
            else:
                bounds = [edges[:fewest] for edges in bounds]
        return [(share[: edges[-1]], edges) for share, edges in zip(shares, bounds, strict=True)]

    def _bounds(self, rows: int, batch_size: int) -> np.ndarray:
        if self.drop_remainder:
            rows -= rows % batch_size
        return np.append(np.arange(0, rows, batch_size), rows)


def row_positions(positions: Any, row_count: int, what: str) -> np.ndarray:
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
