"""Several rows as one sample: which rows they are, and which of them each field takes."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, WarnOnce, require_count
from ..fields import ALL_VIEWS, Layout, View
from ..manifest import column_list, named_parts
from ..text import hide_at_default
from .randomness import Picks, Purpose


@hide_at_default("group", "once")
@dataclass(frozen=True)
class Views:
    """Makes each sample of several rows of one group, such as the views of a part. Pass it as `views=`.

    The sampler plans view 0. The others are drawn anew in training, and are otherwise the group's following rows.
    Pictures and points get an axis of views, unless their field's `view=` picks one. The views of a sample share one
    draw of the transforms.

    Args:
        count: A sample has this many views. A group with fewer rows repeats some, with one warning.
        group: Rows that agree in this column, or in these columns, form a group. By default they are the columns of a
            part, as in `split_manifest`. `()` makes all rows one group, for unpaired training, and gives each view
            its own draw of the transforms.
        once: If true, the sampler plans over one row of each group: a random one in training, and otherwise the
            first.
    """

    count: int
    _: KW_ONLY
    group: Any = ...
    once: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", require_count("The count of views", self.count))
        if self.group is None:
            raise ConfigError("Views got group=None. Name the columns of a group, or pass group=() for all rows.")
        if self.group is not ...:
            object.__setattr__(self, "group", tuple(column_list(self.group)))
        if self.once and self.group == ():
            raise ConfigError("Views(group=(), once=True) would make an epoch of one sample. Drop one of the two.")


def view_of_each_field(layout: Layout, views: Views | None) -> dict[str, View]:
    """By name, the number of the view that a field takes, or `ALL_VIEWS`."""
    chosen: dict[str, View] = {}
    for name, field in layout.fields.items():
        if views is None:
            if field.view is not None:
                raise ConfigError(f"{field} picks a view, but the sequence has none. Pass views=sl.Views(count).")
            chosen[name] = 0
        elif field.view is None:
            chosen[name] = field.default_view
        elif field.view == ALL_VIEWS or field.view in range(views.count):
            chosen[name] = field.view
        else:
            raise ConfigError(f"{field} picks a view that {views} lacks. Views count from 0 to {views.count - 1}.")
    return chosen


class Groups:
    """The rows of a manifest by group. Groups stand in the order of their first rows."""

    def __init__(self, df: pd.DataFrame, views: Views, training: bool, warn_once: WarnOnce) -> None:
        self.views, self._training = views, training
        self.codes = pd.factorize(_codes(df, views))[0]
        self._sizes = np.bincount(self.codes)
        self._starts = self._sizes.cumsum() - self._sizes
        self._rows = np.argsort(self.codes, kind="stable")
        if (small := self._sizes < views.count).any():
            first = small.argmax()
            warn_once(
                "small groups",
                f"{small.sum()} of {len(small)} groups have fewer than {views.count} rows, so their samples repeat "
                f"some views. The group of row {self._rows[self._starts[first]]} has {self._sizes[first]}.",
            )

    def one_row_of_each(self, rng: np.random.Generator) -> np.ndarray:
        if self._training:
            return self._rows[self._starts + rng.integers(self._sizes)]
        return self._rows[self._starts]

    def views_of(self, picks: Picks) -> np.ndarray:
        """The rows of all views, as (samples, views). The picks are those of view 0."""
        count, samples = self.views.count, []
        for row, rng in zip(picks.rows, picks.generators(Purpose.VIEWS), strict=True):
            start, size = self._starts[self.codes[row]], self._sizes[self.codes[row]]
            members = self._rows[start : start + size]
            others = min(count, size) - 1
            if self._training:
                steps = 1 + rng.choice(size - 1, others, replace=False)
            else:
                steps = 1 + np.arange(others)
            chosen = members[(members.searchsorted(row) + np.append(0, steps)) % size]
            samples.append(np.resize(chosen, count))
        return np.array(samples)


def _codes(df: pd.DataFrame, views: Views) -> np.ndarray:
    if views.group == ():
        return np.zeros(len(df), int)
    codes = named_parts(df, ... if views.group is ... else list(views.group))
    if codes is None:
        raise ConfigError(
            "Views cannot tell which rows show one part: the manifest has no Name column, and its paths are not in "
            "the default layout. Pass group= with the columns that name a part, or group=() for unpaired training."
        )
    return codes
