"""Several rows as one sample: which rows they are, and which of them each field takes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, WarnOnce
from ..fields import ALL_VIEWS, Layout, View
from ..manifest import (
    column_like,
    column_list,
    named_parts,
    numbers_then_text,
    path_columns,
    with_columns,
    with_layout_columns,
)
from ..samplers import set_count
from ..text import hide_at_default
from .randomness import Picks, Purpose, generator


@hide_at_default("group", "once", "order", "negatives")
@dataclass(frozen=True)
class Views:
    """Makes each sample of several rows of one group, such as the views of a part. Pass it as `views=`.

    By default the sampler plans view 0. The others are drawn anew in training, and are otherwise the following rows.
    Pictures and points get an axis of views, unless their field's `view=` picks one. The views of a sample share one
    draw of the transforms.

    Args:
        count: A sample has this many views. A group with fewer rows repeats some, with one warning.
        group: Rows that agree in this column, or in these columns, form a group. By default they are the columns of a
            part, as in `split_manifest`. `()` makes all rows one group, for unpaired training, and gives each view
            its own draw of the transforms.
        once: If true, an epoch has one sample of each group, with its views in the natural order of `Angle`, or else of
            their paths. Of a group with more rows, training draws some anew, and the other modes take the first.
        order: The views are neighbours in this column's natural order, such as the frames of a clip. The sampler plans
            over the first row of each whole window, or with `once` over one window of each group.
        negatives: This many of the `count` views, the last ones, come from other groups. Only training draws them anew.
    """

    count: int
    _: KW_ONLY
    group: Any = ...
    once: bool = False
    order: str | None = None
    negatives: int = 0

    def __post_init__(self) -> None:
        set_count(self, "count")
        set_count(self, "negatives", 0)
        if self.negatives >= self.count:
            raise ConfigError(f"{self} leaves no view of the group itself. The count includes the negatives: raise it.")
        if not pd.api.types.is_scalar(self.order) or isinstance(self.order, bool):
            raise ConfigError(f"Views takes the name of one column as order=, but got {self.order!r:.80}.")
        if self.group is None:
            raise ConfigError("Views got group=None. Name the columns of a group, or pass group=() for all rows.")
        if self.group is not ...:
            object.__setattr__(self, "group", tuple(column_list(self.group)))
        if self.once and self.group == ():
            raise ConfigError("Views(group=(), once=True) would make an epoch of one sample. Drop one of the two.")

    @property
    def unpaired(self) -> bool:
        """Whether the views have nothing to do with each other."""
        return self.group == () and self.order is None


def view_of_each_field(layout: Layout, views: Views | None) -> dict[str, View]:
    """By name, the number of the view that a field takes, or `ALL_VIEWS`."""
    for field in layout.fields.values():
        if views is None and field.view is not None:
            raise ConfigError(f"{field} picks a view, but the sequence has none. Pass views=sl.Views(count).")
        if views and field.view not in (None, ALL_VIEWS, *range(views.count)):
            raise ConfigError(f"{field} picks a view that {views} lacks. Views count from 0 to {views.count - 1}.")
    if views is None:
        return dict.fromkeys(layout.fields, 0)
    return {name: field.default_view if field.view is None else field.view for name, field in layout.fields.items()}


class Groups:
    """The rows of a manifest by group. Groups stand in the order of their first rows."""

    def __init__(self, df: pd.DataFrame, views: Views, training: bool, warn_once: WarnOnce) -> None:
        self.views, self._training = views, training
        self._own_views = views.count - views.negatives
        self._codes = pd.factorize(_codes(df, views))[0]
        self._sizes = np.bincount(self._codes)
        self._starts = self._sizes.cumsum() - self._sizes
        self._rows = _sorted_rows(df, views, self._codes)
        self._places = self._rows.argsort() - self._starts[self._codes]  # of each row in its group
        if views.negatives and len(self._sizes) < 2:
            raise ConfigError(f"{views} needs other groups, but all rows are in one. Pass another group=.")

        self._choices = self._sizes  # how many of each group's first rows can start a sample
        consequence = "their samples repeat some views"
        if views.order is not None:
            self._choices = (self._sizes - self._own_views + 1).clip(0)
            consequence = "they hold no whole window and are left out"
        if not self._choices.any():
            raise ConfigError(
                f"{views} finds no whole window: the largest group has {self._sizes.max()} rows. "
                "Pass a smaller count, or group= with the columns that name a clip."
            )
        self.first_rows = self._rows[(self._places < self._choices[self._codes])[self._rows]]
        if (small := self._sizes < self._own_views).any():
            first = small.argmax()
            warn_once(
                "small groups",
                f"{small.sum()} of {len(small)} groups have fewer than {self._own_views} rows, so {consequence}. "
                f"The group of row {self._rows[self._starts[first]]} has {self._sizes[first]}.",
            )

    def identity(self) -> bytes:
        if self.views.order is None:
            return self._codes.astype("<i8").tobytes()
        return np.append(self._codes, self._places).astype("<i8").tobytes()

    def rows_to_plan(self, rng: np.random.Generator) -> np.ndarray:
        """With `once` one row of each group, and otherwise all that can start a sample."""
        if not self.views.once:
            return self.first_rows
        starts, choices = self._starts[self._choices > 0], self._choices[self._choices > 0]
        if not self._training:
            return self._rows[starts]
        rows = self._rows
        if self.views.order is None:  # Saved states rely on a draw in the manifest's order.
            rows = np.argsort(self._codes, kind="stable")
        return rows[starts + rng.integers(choices)]

    def views_of(self, picks: Picks) -> np.ndarray:
        """The rows of all views, as (samples, views). Each sample holds the row that was picked for it."""
        samples = []
        for row, rng in zip(picks.rows, picks.generators(Purpose.VIEWS), strict=True):
            samples.append(self._own_rows(row, rng) + self._negatives(row, rng))
        return np.array(samples)

    def _own_rows(self, row: int, rng: np.random.Generator) -> list[int]:
        group, place = self._codes[row], self._places[row]
        if place >= self._choices[group]:
            raise ConfigError(f"Row {row} starts no whole window of {self.views}. Ask for an earlier row of its group.")
        size = self._sizes[group]
        steps = np.arange(min(self._own_views, size))
        if self._training and self.views.order is None:
            steps[1:] = 1 + rng.choice(size - 1, len(steps) - 1, replace=False)
        places = (place + steps) % size
        if self.views.once:
            places.sort()
        return list(np.resize(self._rows[self._starts[group] + places], self._own_views))

    def _negatives(self, row: int, rng: np.random.Generator) -> list[int]:
        count = self.views.negatives
        if not count:
            return []
        if not self._training:  # Scores of separate runs can then be compared, whatever their seeds.
            rng = generator(0, Purpose.VIEWS, row)
        start, size = self._starts[self._codes[row]], self._sizes[self._codes[row]]
        others = len(self._rows) - size
        chosen = rng.choice(others, count, replace=others < count)
        chosen[chosen >= start] += size  # Step over the row's own group.
        return list(self._rows[chosen])


def _sorted_rows(df: pd.DataFrame, views: Views, codes: np.ndarray) -> np.ndarray:
    """The rows group by group, and within a group in the order of its views."""
    keys = [codes]
    if views.order is not None:
        cells = with_columns(df, [views.order])[views.order]
        keys.append(_natural_ranks(cells))
        if (unclear := cells.isna().to_numpy() | _are_tied(keys)).any():
            raise ConfigError(
                f"Row {unclear.argmax()} has no {views.order!r} of its own in its group, so {views} cannot tell its "
                "neighbours. Fill that cell, or pass group= with all the columns that name a clip."
            )
    elif views.once:
        df = with_layout_columns(df)
        for column in [column_like(df, "Angle"), *path_columns(df)]:
            if column is not None and _are_tied(keys).any():
                keys.append(_natural_ranks(df[column]))
    return np.lexsort(keys[::-1])


def _natural_ranks(cells: pd.Series) -> np.ndarray:
    """Equal cells have one rank, and empty ones come last."""
    codes, distinct = pd.factorize(cells)
    keys = list(map(numbers_then_text, distinct))
    ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    return np.append(ranks, len(keys))[codes]


def _are_tied(keys: list[np.ndarray]) -> np.ndarray:
    return pd.DataFrame(np.column_stack(keys)).duplicated().to_numpy()


def _codes(df: pd.DataFrame, views: Views) -> np.ndarray:
    if views.group == ():
        return np.zeros(len(df), int)
    codes = named_parts(df, views.group)
    if codes is None:
        raise ConfigError(
            "Views cannot tell which rows show one part: the manifest has no Name column, and its paths are not in "
            "the default layout. Pass group= with the columns that name a part, or group=() for unpaired training."
        )
    return codes
