"""The position in the data: an epoch and a step. Only a loop, a trainer or the user moves it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .loader import Loader
from .plan import Plan, Segment


@dataclass(frozen=True, eq=False)
class Epoch:
    """One pass over the data, as a value that any number of readers can hold."""

    loader: Loader
    number: int
    first_epoch: int  # in which the loader's rows came into use
    earlier: tuple[Segment, ...] = ()  # what was trained of it at other world sizes
    given_plan: Plan | None = None
    cut: int = 0  # trained batches that are left out, for a reader that always starts at batch 0
    batch_order: np.ndarray | None = None  # in which a trainer takes the batches, if it shuffles them

    @cached_property
    def plan(self) -> Plan:
        """Made as late as can be, since a sampler may read what was set at the end of the epoch before."""
        if self.given_plan is None:
            return self.loader.plan(self.number, self.earlier, self.first_epoch)
        if self.cut:
            return self.given_plan.without_first(self.cut)
        return self.given_plan

    @property
    def is_reordered(self) -> bool:
        return (self.given_plan is not None or "plan" in vars(self)) and not self.plan.is_the_samplers

    def with_order(self, rows: Any) -> Epoch:
        return Epoch(self.loader, self.number, self.first_epoch, (), self.loader.reordered(self.plan, rows))

    def with_settings(self, **changes: Any) -> Epoch:
        """The same plan, loaded with other settings."""
        return replace(self, loader=self.loader.with_settings(**changes), given_plan=self.uncut().plan)

    def uncut(self) -> Epoch:
        return replace(self, cut=0) if self.cut else self


class Mover(Enum):
    """Who left the position where it is. That decides whether the next reader goes on, or starts an epoch."""

    USER = auto()
    LOOP = auto()
    TRAINER = auto()


class Place(NamedTuple):
    epoch: Epoch
    step: int = 0  # how many of its batches are done
    mover: Mover = Mover.USER
    is_read: bool = False  # Someone is in this epoch, so an update must wait.
    is_end: bool = False  # No batch is left.
    doubt: str | None = None  # why nobody knows which batches are done, as a message for whoever asks for a state


# A subclass of a sequence may have its own length, and its own way to end an epoch.
Measure = Callable[[Epoch], int]
Follow = Callable[[Epoch], Epoch]


@dataclass(eq=False)
class _Loop:
    first: Place
    batches: int = 0
    is_open: bool = True
    overtaken_to: Place | None = None  # where another loop has got to since this one's last batch


class Position:
    """Owns the place in the data, and the newest rows, which each later epoch takes."""

    def __init__(self, loader: Loader, place: Place) -> None:
        self.loader, self.place = loader, place
        self.jumps = 0  # How often the user has moved it. A reader under way follows when this changes.
        self.is_set = False  # The user or a training has placed it, so `initial_epoch` no longer does.
        self._loop: _Loop | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loop": None}

    @property
    def epoch(self) -> Epoch:
        return self.place.epoch

    @property
    def in_loop(self) -> bool:
        return self._loop is not None

    @property
    def update_waits(self) -> bool:
        return self.loader is not self.epoch.loader

    def planned(self, number: int) -> Epoch:
        """Any epoch of the newest rows, without going there."""
        return Epoch(self.loader, number, number if self.update_waits else self.epoch.first_epoch)

    # What the user does

    def jump(self, epoch: Epoch, step: int = 0, *, is_read: bool = False) -> None:
        self.place, self._loop = Place(epoch, step, is_read=is_read), None
        self.jumps += 1

    def set_epoch(self, number: int) -> None:
        epoch = self.planned(number)
        self.jump(replace(epoch, given_plan=epoch.plan))  # An epoch that cannot be planned fails now.
        self.is_set = True

    def note_read(self) -> None:
        if not self.place.is_read:
            self.place = self.place._replace(is_read=True)

    def update(self, df: pd.DataFrame) -> None:
        loader = self.loader.with_rows(df)
        number = self.epoch.number + self.place.is_read
        loader.plan(number, (), number)  # Rows that cannot be planned fail now, and change nothing.
        self.loader = loader
        if not self.place.is_read:
            self.apply_update()

    def apply_update(self) -> None:
        """Plan this epoch from the rows of a waiting update, unless a part of it is done."""
        if not self.update_waits or self.in_loop:
            return
        if self.place.mover is Mover.LOOP and not self.loader.settings.training:
            self.place = Place(self.epoch)
        if not (self.place.step or self.place.doubt or self.epoch.earlier or self.epoch.cut):
            self.place = self.place._replace(epoch=self.planned(self.epoch.number))

    def use_threads(self, threads: int) -> None:
        epoch = self.epoch.with_settings(threads=threads)
        self.loader = self.loader.with_settings(threads=threads) if self.update_waits else epoch.loader
        self.place = self.place._replace(epoch=epoch)

    # What readers do

    def start(self, mover: Mover, measure: Measure, follow: Follow) -> Place:
        """Go to where a new loop or a new training begins.

        Both go on from where the user has put the position. A training also goes on from another training.
        """
        place = self.place
        if self._loop and self._loop.batches == 1:  # So far it has only looked.
            place = self._loop.first
        place = place._replace(epoch=place.epoch.uncut(), step=place.step + place.epoch.cut)
        if mover is Mover.LOOP:
            is_spent = place.mover is Mover.LOOP or (place.mover is Mover.TRAINER and place.step > 0)
        else:
            is_spent = place.mover is Mover.LOOP or 0 < measure(place.epoch) <= place.step
        if is_spent or place.doubt:
            if mover is Mover.LOOP and not self.loader.settings.training:
                place = Place(place.epoch)
            else:
                place = Place(follow(place.epoch), mover=Mover.TRAINER)
        self.place, self._loop = place, None
        self.apply_update()
        return self.place

    def train_to(self, place: Place) -> None:
        self.place, self._loop, self.is_set = place, None, True

    def loop(self, measure: Measure, follow: Follow, doubt: Callable[[], str | None]) -> Generator[Place, None, None]:
        """One pass, which gives the place after each of its batches. `doubt` is asked for each.

        A loop is only a look if it is dropped after one batch, or runs between two batches of another loop.
        """
        before, suspended, jumps = self.place, self._loop, self.jumps
        outer = suspended
        if outer and (outer.overtaken_to or before.doubt):  # Its iterator is still held, but nobody reads it.
            self.place, self._loop, outer = outer.overtaken_to or before, None, None
        loop = _Loop(outer.first if outer else self.start(Mover.LOOP, measure, follow))
        outer_batches = outer.batches if outer else 0
        place, length, is_whole = loop.first, measure(loop.first.epoch), False
        try:
            while place.step < length:
                reason = doubt()  # It may move the position.
                if self.jumps != jumps:
                    if self.epoch.number != place.epoch.number:
                        return  # The loop's own body has ended the epoch.
                    place, length, jumps = place._replace(epoch=self.epoch), measure(self.epoch), self.jumps
                    continue
                place = Place(place.epoch, place.step + 1, Mover.LOOP, True, place.step + 1 == length, reason)
                loop.batches, loop.overtaken_to = loop.batches + 1, None
                if outer_batches <= 1:  # After one batch, the outer loop may itself be the look.
                    self.place, self._loop = place, loop
                yield place
            is_whole = True
            if not loop.batches and not outer:
                self.place = place._replace(mover=Mover.LOOP, is_read=True, is_end=True)
        finally:
            loop.is_open = False
            # tf.data is never read up to its end by a trainer that knows its length.
            is_look = loop.batches == 1 and not is_whole and not (place.is_end and place.doubt)
            is_inner = outer is not None and outer.batches == outer_batches
            if outer and is_inner and not is_look:
                outer.overtaken_to = place
            if self._loop is loop:
                self._loop = None
                if is_look or is_inner:
                    self.place = before
                    if suspended and suspended.is_open:
                        self._loop = suspended
