"""What the rows really hold, at their files' own size, and a model's outputs in the same form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import ALL_VIEWS, Field, Image, Label, Mask, Picture
from ..images import BANDS
from ..images.preparing import scale_into
from ..images.settings import CHANNELS
from ..loader import Loader
from ..loader.randomness import Picks
from ..manifest import evenly_spaced_rows
from ..samplers import InOrder
from .metrics import is_line_drawing
from .model import resized
from .predict import Output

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

    def views(self, view_rows: Sequence[int]) -> dict[int, int]:
        """Those rows of a sample that the field takes, by the view's number."""
        numbers = range(len(view_rows)) if self.has_views else [int(self._loader.view_of[self.field.name])]
        return {number: view_rows[number] for number in numbers}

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
        votes = [is_line_drawing(self.read(row)) for row in evenly_spaced_rows(len(self._loader.df), _ROWS_LOOKED_AT)]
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
        rows = self.views(view_rows).values()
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
        return self.field.unscale(resized(values, target.shape[:2], self.field))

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
