"""The values of some samples before any transform: fetched and decoded, or taken from a table."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import ConfigError, WarnOnce
from ..fields import ALL_VIEWS, Layout, Table, View, resized_points
from ..sources import Source
from ..sources.decoding import Column, Decoder, Lap, no_timing
from ..transforms.sample import Run
from .padded_weights import clear_padding, padded_weights
from .randomness import Purpose, SampleKeys
from .recipe import Recipe
from .views import Groups, view_of_each_field


class Pictures(NamedTuple):
    """What the source gives for some samples. A field with an axis of views has all views of a sample in a row."""

    columns: dict[str, Column]
    rows: dict[View, Sequence[int]]  # those of each view that a field takes
    sample_bytes: int  # the memory that a sample took on the way


class Gatherer:
    def __init__(self, source: Source, layout: Layout, recipe: Recipe, earlier: Gatherer | None = None) -> None:
        self.view_of = view_of_each_field(layout, recipe.views)
        self.padded_weights = padded_weights(source, layout)
        self._picture_under = _picture_under_each_points_field(source, layout, self.view_of)
        if self.padded_weights or self._picture_under:
            source = source.with_original_sizes()
        self.source = source
        self._sources_by_view = {
            view: source.only([field for field in source.fields if self.view_of[field.name] == view])
            for view in dict.fromkeys(self.view_of.values())
        }
        self._decoder: Decoder = Decoder(layout.roles)
        self._warn_once: WarnOnce = WarnOnce()
        earlier_tables = {}
        if earlier:  # After an update, no warning comes again, and classes keep their ids.
            self._decoder, self._warn_once, earlier_tables = earlier._decoder, earlier._warn_once, earlier.tables
        self.groups = None
        if recipe.views:
            self.groups = Groups(source.df, recipe.views, recipe.training, self._warn_once)
        self.tables: dict[str, Table] = {
            name: field.read_table(source.df, earlier_tables.get(name))
            for name, field in layout.fields.items()
            if field not in source.fields
        }

    def decode(
        self, rows: Sequence[int], keys: SampleKeys, into: Mapping[str, np.ndarray], lap: Lap = no_timing
    ) -> Pictures:
        """Packed pixels go straight into their field's array in `into`, if it has one and they fit."""
        rows_by_view = self._rows_by_view(rows, keys)
        columns, held = {}, 0
        for view, source in self._sources_by_view.items():
            fetched = source.fetch(rows_by_view[view])
            lap("read")
            columns.update(self._decoder.decode(source, rows_by_view[view], fetched, into, lap))
            held += sum(values[-1].nbytes * len(values) for values in fetched)
        for name, column in columns.items():
            if column.values is not into.get(name):
                held += column.values[-1].nbytes * len(column.values)
        for name in self.padded_weights:
            clear_padding(columns[name])
        return Pictures(columns, rows_by_view, held // len(rows))

    def complete(self, pictures: Pictures, keys: SampleKeys) -> Run:
        """The pictures with the values of all other fields."""
        run: Run = {name: column.values for name, column in pictures.columns.items()}
        for name, table in self.tables.items():
            rows = pictures.rows[self.view_of[name]]
            run[name] = table.take(rows, _noise_generators(keys, name, len(rows)))
        for name, picture in self._picture_under.items():
            sizes = pictures.columns[picture].original_sizes
            size_of = dict(zip(pictures.rows[self.view_of[picture]], sizes, strict=True))
            for points, row in zip(run[name], pictures.rows[self.view_of[name]], strict=True):
                original_size = size_of[row]
                assert original_size is not None
                points[:] = resized_points(points, original_size, self.source.settings[picture])
        return run

    def _rows_by_view(self, rows: Sequence[int], keys: SampleKeys) -> dict[View, Sequence[int]]:
        if self.groups is None:
            return {0: rows}
        table = self.groups.views_of(rows, keys)
        return {ALL_VIEWS: table.ravel().tolist(), **dict(enumerate(table.T.tolist()))}


def _noise_generators(keys: SampleKeys, name: str, count: int) -> Iterator[np.random.Generator]:
    """One for each of `count` values. The views of a sample draw one after another from the sample's."""
    for rng in keys.generators(Purpose.NOISE, zlib.crc32(name.encode())):
        for _ in range(count // len(keys.positions)):
            yield rng


def _picture_under_each_points_field(source: Source, layout: Layout, view_of: Mapping[str, View]) -> dict[str, str]:
    """By name, the first picture of the sample that comes from the same rows."""
    pictures = [field for field in source.fields if field.name in source.settings]
    found = {}
    for name, field in layout.fields.items():
        if not field.holds_points:
            continue
        picture = next((picture for picture in pictures if view_of[picture.name] in (view_of[name], ALL_VIEWS)), None)
        if picture is None:
            raise ConfigError(f"{field} has no picture to lie on. Add an Image or a Mask with the same view=.")
        if not source.knows_original_size(picture):
            raise ConfigError(
                f"{field} needs the size that {picture.name!r} had before it was resized, which these shards do not "
                "record. Pack them again."
            )
        found[name] = picture.name
    return found
