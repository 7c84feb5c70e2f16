"""The trip of a run of samples: fetch, decode, transform, write. A single row is a run of one."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from ..errors import SampleError
from ..fields import Field, Layout, Spec, Table
from ..sources import Source
from ..sources.base import Fetched
from ..sources.decoding import Column, Decoder, Lap, no_timing
from ..transforms import Chain, Transform
from ..transforms.chain import Run
from .padded_weights import clear_padding, padded_weights
from .randomness import Purpose, SampleKeys
from .replace import RAISE, BadRowPolicy, Substitutes

# A run is long enough to spread Python's work over many rows, and short enough to stay in the processor's cache.
_RUN_BYTES = 6 << 20
_LONGEST_RUN = 64


class Pipeline:
    """Turns rows of one manifest into samples, from any thread.

    What it gives depends only on its arguments. It does learn two things on the way: the fields' `specs`, which
    every later sample must fit, and the `run_length` that suits the size of the pictures.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout,
        transforms: Sequence[Transform] = (),
        on_bad_row: BadRowPolicy = RAISE,
        earlier: Pipeline | None = None,
    ) -> None:
        self.padded_weights = padded_weights(source, layout)
        if self.padded_weights:
            source = source.with_original_sizes()
        self.source, self.layout, self.transforms, self.on_bad_row = source, layout, transforms, on_bad_row
        self.substitutes = Substitutes(source.df, on_bad_row)
        self.specs: dict[str, Spec] = {}
        self.run_length = 1
        self._specs_row = 0
        self._chain = Chain(transforms, layout)
        self._decoder: Decoder = earlier._decoder if earlier else Decoder(layout.roles)
        earlier_tables = earlier.tables if earlier else {}
        self.tables: dict[str, Table] = {
            name: field.read_table(source.df, earlier_tables.get(name))
            for name, field in layout.fields.items()
            if field not in source.fields
        }

    def with_rows(self, df: pd.DataFrame) -> Pipeline:
        return Pipeline(self.source.with_rows(df), self.layout, self.transforms, self.on_bad_row, self)

    @cached_property
    def digest(self) -> str:
        """Tells this data from other data."""
        content = hashlib.sha256()
        for part in (*self.source.identity(), *(table.identity() for table in self.tables.values())):
            content.update(part)
        return content.hexdigest()[:16]

    def read(
        self, rows: Sequence[int], keys: SampleKeys, into: Mapping[str, np.ndarray] | None = None, lap: Lap = no_timing
    ) -> Run:
        """The samples, with pixels in their stored dtype. `into` are the arrays that they will be written to."""
        fetched = self.source.fetch(rows)
        lap("read")
        if into is None or self.transforms:
            into = {}
        columns = self._decoder.decode(self.source, rows, fetched, into, lap)
        self.run_length = _run_length(fetched, columns, into)
        for name in self.padded_weights:
            clear_padding(columns[name])
        run: Run = {name: column.values for name, column in columns.items()}
        for name, table in self.tables.items():
            run[name] = table.take(rows, keys.generators(Purpose.NOISE, zlib.crc32(name.encode())))
        run = self._chain.apply(run, rows, keys.generators(Purpose.TRANSFORM))
        lap("transform")
        return run

    def learn_specs(self, run: Run, row: int) -> None:
        """The first sample that is read decides the shape and dtype of every field."""
        if not self.specs:
            self._specs_row = row
            self.specs = {name: field.batch_spec(run[name][0]) for name, field in self.layout.fields.items()}
            self.layout.check_weights(self.specs)

    def write(self, run: Run, rows: Sequence[int], into: Mapping[str, np.ndarray]) -> None:
        """`into` has a place for each sample. It may be written again, as when a row turns out to be bad."""
        for name, field in self.layout.fields.items():
            values, out = run[name], into[name]
            if isinstance(values, np.ndarray):
                self._write(field, out, values, values[0], rows[0])
            else:
                for number, value in enumerate(values):
                    self._write(field, out[number, ...], value, value, rows[number])

    def _write(self, field: Field, out: np.ndarray, values: np.ndarray, first: np.ndarray, row: int) -> None:
        found, expected = field.batch_spec(first), self.specs[field.name]
        try:
            if found != expected and (found.shape != expected.shape or not np.can_cast(found.dtype, expected.dtype)):
                raise self._mismatch(field, found, expected)
            field.write(out, values)
        except SampleError as error:
            raise error.at(path=self._path(field, row), row=row, column=getattr(field, "column", field.name)) from None

    def _mismatch(self, field: Field, found: Spec, expected: Spec) -> SampleError:
        found_text, expected_text, remedy = field.mismatch(found, expected)
        if self.transforms:
            found_text += " after the transforms"
        first = f"{self._path(field, self._specs_row)} in row {self._specs_row}"
        return SampleError(f"is {found_text}, but {first} is {expected_text}", remedy, kind="size")

    def _path(self, field: Field, row: int) -> str:
        for fetched in self.source.fields:
            if fetched is field:
                return self.source.path(fetched, row)
        return "the value"


def _run_length(fetched: Fetched, columns: Mapping[str, Column], into: Mapping[str, np.ndarray]) -> int:
    """How many rows like these fit a run. Pixels that went straight into the batch took no memory of their own."""
    row_bytes = sum(values[-1].nbytes for values in fetched)
    for name, column in columns.items():
        if column.values is not into.get(name):
            row_bytes += column.values[-1].nbytes
    return min(max(_RUN_BYTES // (row_bytes + 1), 1), _LONGEST_RUN)
