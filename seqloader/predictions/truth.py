"""What the rows really hold, at their files' own size, and a model's outputs in the same form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import ALL_VIEWS, Field, Image, Label, Mask, Picture
from ..images import BANDS, Window, resize
from ..images.scaling import scale_into
from ..images.settings import CHANNELS, Size
from ..loader import Loader
from ..loader.randomness import Picks
from ..samplers import InOrder
from .inputs import Placement
from .metrics import is_line_drawing
from .model import holds_ids
from .predict import Output, Predictions

_ROWS_LOOKED_AT = 7


class Truth:
    """Reads one field of any row, unresized and unchanged. Threads may share it."""

    def __init__(self, loader: Loader, field: Field) -> None:
        self.field, self._loader = field, loader
        self._table = loader.tables.get(field.name)
        source = loader.source.uncached()  # A cache holds the pictures resized.
        self._source = source.only([each for each in source.fields if each.name == field.name])
        self.has_bands = isinstance(field, Image) and field.color_mode == BANDS
        self.has_views = loader.settings.views is not None and loader.view_of[field.name] == ALL_VIEWS

    def rows_among(self, view_rows: Sequence[int]) -> Sequence[int]:
        """Those rows of a sample that the field takes."""
        if self.has_views:
            return view_rows
        return [view_rows[int(self._loader.view_of[self.field.name])]]

    def read(self, row: int) -> Any:
        """An `Image` from 0 to 1, a `Mask` or `Label` as ids, and numbers as they are."""
        if self._table is not None:
            values = self._table.take([row], ())[0]
            return values.argmax() if isinstance(self.field, Label) and self.field.one_hot else values
        (field,) = self._source.fields
        (value,) = self._source.fetch([row])[field.name]
        try:
            if settings := value.encoding.settings:
                unresized = value.encoding._replace(settings=replace(settings, size=None))
                values = replace(value, encoding=unresized).decode()
            else:
                values = value.as_stored().pixels if isinstance(field, Picture) else value.decode()
        except SampleError as error:
            raise error.at(path=self._source.path(field, row), row=row, column=field.column) from None
        if isinstance(field, Image):
            levels = np.empty(values.shape, np.float32)
            scale_into(levels, values)
            return levels
        return values.astype(np.int32) if isinstance(field, Mask) else values

    def holds_lines(self) -> bool:
        """Whether the column holds line drawings, judged by rows that are the same on every rank."""
        if not isinstance(self.field, Image) or self.has_bands:
            return False
        if self.field.resize == "lines":
            return True
        rows = np.unique(np.linspace(0, len(self._loader.df) - 1, _ROWS_LOOKED_AT).astype(int))
        votes = [is_line_drawing(self.read(row)) for row in rows.tolist()]
        return votes.count(True) > votes.count(False)

    def fits(self, output: Output) -> bool:
        """Whether the output for a picture has its views and channels."""
        if not isinstance(self.field, Picture):
            return True
        if output.values.ndim != (4 if self.has_views else 3):
            return False
        channels = output.values.shape[-1]
        return not isinstance(self.field, Image) or channels == CHANNELS.get(self.field.color_mode, channels)

    def pairs(self, output: Output, view_rows: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
        """The target and the prediction of each view. Pictures get the target's size and scale."""
        rows = self.rows_among(view_rows)
        predicted: Any = [output.values]
        if self.has_views:
            predicted = output.values
            if not isinstance(self.field, Picture) and predicted.size % len(rows) == 0:
                predicted = predicted.reshape(len(rows), -1)
            if len(predicted) != len(rows):
                raise self._misfit(np.shape(predicted), f"{len(rows)} views")
        for row, values in zip(rows, predicted, strict=True):
            target = self.read(row)
            yield target, self._like(target, np.asarray(values))

    def _like(self, target: Any, values: np.ndarray) -> np.ndarray:
        if isinstance(self.field, Label):
            return values
        if not isinstance(self.field, Picture):
            if values.size != target.size:
                raise self._misfit(values.shape, f"the shape {target.shape}")
            return values.reshape(target.shape)
        if values.ndim != 3 or (isinstance(self.field, Image) and values.shape[2] != target.shape[2]):
            raise self._misfit(values.shape, f"the shape {target.shape}")
        if values.shape[:2] != target.shape[:2]:
            method = "nearest" if holds_ids(values, self.field) else "auto"
            values = resize(np.ascontiguousarray(values), target.shape[:2], method, bands=True)
        return self.field.unscale(values)

    def _misfit(self, shape: tuple[int, ...], wanted: str) -> ConfigError:
        return ConfigError(
            f"The model gives the shape {shape} for {self.field}, which has {wanted}, so they cannot be compared. "
            "Pass the targets= that the model was trained on."
        )


def view_finder(loader: Loader) -> Callable[[int], list[int]]:
    """A function from a sample's row to the rows of all its views, as they are outside training."""
    if loader.settings.views is None:
        return lambda row: [row]
    groups = loader.with_settings(mode="predict", sampler=InOrder()).groups
    assert groups is not None
    return lambda row: groups.views_of(Picks(0, 0, (row,), (0,)))[0].tolist()


class Unresized(Predictions):
    """Cuts off the padding, but leaves resizing to `Truth`. By way of the input's size, a picture would blur twice."""

    def __init__(self, predictions: Predictions) -> None:
        vars(self).update(vars(predictions))

    def _taken_back(self, values: np.ndarray, target: Field | None, views: list[Placement], size: Size) -> Output:
        if isinstance(target, Picture) and values.ndim == 4 and len(views) == 1:  # several views from one picture
            return Output(
                np.stack([self._taken_back(one, target, views, size).values for one in values]), False, target
            )
        if isinstance(target, Picture) and values.ndim in (2, 3) and views:
            place = views[0]
            if place.kept and place.kept[2:] == place.original_size:
                sides = np.rint(np.divide(values.shape[:2], place.size_in_batch) * place.window[2:]).clip(1)
                own = int(sides[0]), int(sides[1])
                views = [place._replace(original_size=own, kept=Window(0, 0, *own))]
        return super()._taken_back(values, target, views, size)
