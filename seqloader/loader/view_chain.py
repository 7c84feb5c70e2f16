"""The transforms of samples that have several views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..fields import ALL_VIEWS, Layout, View
from ..transforms import Chain, Transform
from ..transforms.sample import Run
from .randomness import Purpose, SampleKeys
from .views import Views


class _Call(NamedTuple):
    """The transforms of one view."""

    chain: Chain
    given: list[str]  # the fields in its samples
    kept: list[str]  # those whose results count
    key: tuple[int, ...]  # calls with one key get the same draws


class ViewChain:
    """Runs the transforms once for each view, so that a transform sees one picture of each field."""

    def __init__(
        self, transforms: Sequence[Transform], layout: Layout, views: Views | None, view_of: Mapping[str, View]
    ) -> None:
        self._count = 1
        if views:
            self._count = views.count
        self._with_axis = [name for name, view in view_of.items() if view == ALL_VIEWS]
        self._calls: list[_Call] = []
        if not transforms:
            return
        if views and views.group == ():  # Unrelated pictures, each with its own draw.
            for view in range(self._count):
                if names := [name for name in view_of if view_of[name] in (view, ALL_VIEWS)]:
                    self._calls.append(_Call(Chain(transforms, layout.only(names)), names, names, (view,)))
            return
        chain, names = Chain(transforms, layout), list(view_of)
        self._calls.append(_Call(chain, names, names, ()))
        if self._with_axis:
            self._calls += [_Call(chain, names, self._with_axis, ())] * (self._count - 1)

    def apply(self, run: Run, rows: Sequence[int], keys: SampleKeys, into: Mapping[str, np.ndarray]) -> Run:
        """A field with an axis of views has the values of all views of a sample in a row, here and in the result."""
        if not self._calls:
            return run
        changed: Run = {name: [None] * len(values) for name, values in run.items()}
        for view, call in enumerate(self._calls):
            given = {name: self._values(run, name, view) for name in call.given}
            arrays = {name: into[name] for name in call.kept if name in into and name not in self._with_axis}
            result = call.chain.apply(given, rows, keys.streams(Purpose.TRANSFORM, *call.key), arrays)
            for name in call.kept:
                if name in self._with_axis:
                    changed[name][view :: self._count] = result[name]
                else:
                    changed[name] = result[name]
        return changed

    def _values(self, run: Run, name: str, view: int) -> Any:
        if name in self._with_axis:
            return run[name][view :: self._count]
        if self._with_axis:  # Later calls get it too, and a user's function may change it in place.
            return [np.array(value) for value in run[name]]
        return run[name]
