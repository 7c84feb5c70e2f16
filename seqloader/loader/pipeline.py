"""The trip of a run of samples: fetch, decode, transform, write. A single row is a run of one."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import SampleError
from ..fields import ALL_VIEWS, Field, Layout, Spec
from ..images.settings import Size
from ..sources import Source
from ..sources.decoding import Lap, no_timing
from ..transforms.chain import works_in_place
from ..transforms.sample import Run
from .conflicts import refuse_conflicts
from .gather import Gatherer
from .padded_weights import warn_of_weighty_padding
from .patch_reader import PatchReader
from .randomness import SampleKeys
from .recipe import Recipe
from .replace import Substitutes
from .shared_pictures import SharedPictures
from .view_chain import ViewChain

# A run is long enough to spread Python's work over many rows, and short enough to stay in the processor's cache.
_RUN_BYTES = 12 << 20
_LONGEST_RUN = 64


class Samples(NamedTuple):
    """By field name. A field with an axis of views has all views of a sample in a row."""

    values: Run  # with pixels in their stored dtype
    rows: Mapping[str, Sequence[int]]  # that each value came from
    original_sizes: Mapping[str, Sequence[Size | None]]  # of the pictures, unless they are patches


class Pipeline:
    """Turns rows of one manifest into samples, from any thread.

    What it gives depends only on its arguments. It does learn two things on the way: the fields' `specs`, which
    every later sample must fit, and the `run_length` that suits the size of the pictures.
    """

    def __init__(self, source: Source, layout: Layout, recipe: Recipe, earlier: Pipeline | None = None) -> None:
        refuse_conflicts(source, layout, recipe)
        self.gatherer: Gatherer
        if earlier is None:
            warn_of_weighty_padding(source, layout, native=bool(recipe.pad_to_multiple))
            self.gatherer = Gatherer(source, layout, recipe)
        else:
            self.gatherer = Gatherer(source, layout, recipe, earlier.gatherer)
        self.source, self.layout, self.recipe = self.gatherer.source, layout, recipe
        self.substitutes = Substitutes(source.df, recipe.on_bad_row)
        self.specs: dict[str, Spec] = {}  # of one view
        self.run_length = 1
        self.first_epoch: int | None = None  # in which these rows came into use; the loader sets it
        self._specs_rows: Mapping[str, Sequence[int]] = {}
        self._decodes_into_batch = works_in_place(recipe.transforms)
        self._chain = ViewChain(recipe.transforms, layout, recipe.views, self.gatherer.view_of)
        self._patch_reader = None
        if recipe.patches:
            self._patch_reader = PatchReader(self.gatherer, layout, recipe.patches, recipe.training)

    def with_rows(self, df: pd.DataFrame) -> Pipeline:
        return Pipeline(self.source.with_rows(df), self.layout, self.recipe, self)

    @cached_property
    def digest(self) -> str:
        """Tells this data from other data."""
        content = hashlib.sha256()
        for part in (*self.source.identity(), *(table.identity() for table in self.gatherer.tables.values())):
            content.update(part)
        if self.gatherer.groups:
            content.update(self.gatherer.groups.codes.astype("<i8").tobytes())
        return content.hexdigest()[:16]

    def view_axis(self, name: str) -> tuple[int, ...]:
        """What stands in the field's shape between the batch and one value."""
        if self.recipe.views and self.gatherer.view_of[name] == ALL_VIEWS:
            return (self.recipe.views.count,)
        return ()

    def has_native_size(self, name: str, value: np.ndarray) -> bool:
        """Whether the field, of which this is one value, lies on the pictures and has no size to be brought to."""
        settings = self.source.settings.get(name)
        if settings is not None:
            return settings.size is None
        return self.layout.fields[name].is_spatial(value, self.layout.roles[name])

    def row_keys(self, keys: SampleKeys) -> SampleKeys:
        """The keys that all patches of a row share."""
        if self.recipe.patches is None:
            return keys
        return keys._replace(positions=[position // self.recipe.patches.per_image for position in keys.positions])

    def read(
        self,
        rows: Sequence[int],
        keys: SampleKeys,
        into: Mapping[str, np.ndarray],
        shared: SharedPictures,
        lap: Lap = no_timing,
    ) -> Samples:
        """The samples after their transforms. `into` are the arrays that they will be written to, if those exist."""
        if self._patch_reader:
            run = self._patch_reader.read(rows, keys, shared)
            self._learn_run_length(sum(values[0].nbytes for values in run.values()))
            samples = Samples(run, dict.fromkeys(run, rows), {})
        elif self._decodes_into_batch:
            samples = self._read_whole(rows, keys, into, lap)
        else:
            samples = self._read_whole(rows, keys, {}, lap)
        values = self._chain.apply(samples.values, rows, keys, into)
        lap("transform")
        return Samples(values, samples.rows, samples.original_sizes)

    def _read_whole(self, rows: Sequence[int], keys: SampleKeys, into: Mapping[str, np.ndarray], lap: Lap) -> Samples:
        pictures = self.gatherer.decode(rows, keys, into, lap)
        self._learn_run_length(pictures.sample_bytes)
        return Samples(
            self.gatherer.complete(pictures, keys),
            {name: pictures.rows[view] for name, view in self.gatherer.view_of.items()},
            {name: column.original_sizes for name, column in pictures.columns.items()},
        )

    def _learn_run_length(self, sample_bytes: int) -> None:
        self.run_length = min(max(_RUN_BYTES // (sample_bytes + 1), 1), _LONGEST_RUN)

    def learn_specs(self, samples: Samples) -> None:
        """The first sample that is read decides the shape and dtype of every field."""
        if not self.specs:
            self._specs_rows = samples.rows
            self.specs = {name: field.batch_spec(samples.values[name][0]) for name, field in self.layout.fields.items()}
            self.layout.check_weights(self.specs)

    def write(self, samples: Samples, into: Mapping[str, np.ndarray]) -> None:
        """`into` has a slot for each value. It may be written again, as when a row turns out to be bad."""
        for name, field in self.layout.fields.items():
            values, rows, out = samples.values[name], samples.rows[name], into[name]
            expected = Spec(out.shape[1:], out.dtype)
            if isinstance(values, np.ndarray):
                self._write(field, out, values, field.batch_spec(values[0]), expected, rows[0])
            else:
                for number, value in enumerate(values):
                    self._write(field, out[number, ...], value, field.batch_spec(value), expected, rows[number])

    def _write(self, field: Field, out: np.ndarray, values: np.ndarray, found: Spec, expected: Spec, row: int) -> None:
        try:
            if found != expected and (found.shape != expected.shape or not np.can_cast(found.dtype, expected.dtype)):
                raise self._mismatch(field, found, expected)
            field.write(out, values)
        except SampleError as error:
            raise error.at(path=self._path(field, row), row=row, column=getattr(field, "column", field.name)) from None

    def _mismatch(self, field: Field, found: Spec, expected: Spec) -> SampleError:
        found_text, expected_text, remedy = field.mismatch(found, expected)
        if self.recipe.transforms:
            found_text += " after the transforms"
        first_row = self._specs_rows[field.name][0]
        first = f"{self._path(field, first_row)} in row {first_row}"
        return SampleError(f"is {found_text}, but {first} is {expected_text}", remedy, kind="size")

    def _path(self, field: Field, row: int) -> str:
        for fetched in self.source.fields:
            if fetched is field:
                return self.source.path(fetched, row)
        return "the value"
