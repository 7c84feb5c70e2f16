"""One row as the arrays of all fields."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import SampleError, SeqloaderError
from ..fields import Label, Layout, Mask, Noise, Picture, Values
from ..images import CHANNELS
from ..images.codecs import PackedStack, Pixels, unpack
from ..manifest import require_columns
from ..sources import Source
from ..transforms import BUILT_IN, Sample, Transform
from .randomness import Purpose, generator


class Spec(NamedTuple):
    """The shape and dtype of one sample of a field, and the row that they were taken from."""

    shape: tuple[int, ...]
    dtype: np.dtype
    row: int = 0


class SampleKey(NamedTuple):
    """What keys the randomness of one sample."""

    seed: int
    epoch: int
    place: int

    def generator(self, purpose: Purpose, *key: int) -> np.random.Generator:
        return generator(self.seed, purpose, self.epoch, self.place, *key)


class SampleMaker:
    """Joins a source, the DataFrame's own columns, noise and transforms. It changes nothing once made."""

    def __init__(
        self,
        source: Source,
        layout: Layout,
        transforms: Sequence[Transform],
        earlier: SampleMaker | None = None,
    ) -> None:
        self.source, self.layout, self.transforms = source, layout, transforms
        self._only_built_in = all(type(transform) in BUILT_IN for transform in transforms)
        self._stored_names = [field.name for field in source.fields]
        self.noises = [field for field in layout.fields.values() if isinstance(field, Noise)]
        self.tables: dict[str, Any] = {}
        for name, field in layout.fields.items():
            if isinstance(field, Label | Values) and field not in source.fields:
                require_columns(source.df, field.columns)
                self.tables[name] = field._read(source.df, earlier.tables[name] if earlier else None)

    def with_rows(self, df: pd.DataFrame) -> SampleMaker:
        return SampleMaker(self.source.with_rows(df), self.layout, self.transforms, self)

    @cached_property
    def digest(self) -> str:
        """Tells this data from other data."""
        tables = (getattr(table, "ids", table) for table in self.tables.values())
        content = hashlib.sha256()
        for part in (*self.source.identity(), *(table.astype("<f8").tobytes() for table in tables)):
            content.update(part)
        return content.hexdigest()[:16]

    def read(self, row: int, draw: SampleKey) -> Mapping[str, Pixels]:
        """The sample, with pixels in their stored dtype. Without transforms, `tables` are left out."""
        values = dict(zip(self._stored_names, self.source.read(row)))  # noqa: B905  (The keyword is slow.)
        values.update(self.noise(draw))
        return self._transformed(values, row, draw) if self.transforms else values

    def read_stacks(self, rows: Sequence[int]) -> dict[str, PackedStack] | None:
        """The stored fields of all these rows, if they need no work of their own but unpacking."""
        stacks = None if self.transforms else self.source.read_stacks(rows)
        return None if stacks is None else dict(zip(self._stored_names, stacks, strict=True))

    def noise(self, draw: SampleKey) -> dict[str, np.ndarray]:
        return {
            noise.name: noise._draw(draw.generator(Purpose.NOISE, zlib.crc32(noise.name.encode())))
            for noise in self.noises
        }

    def _transformed(self, values: Mapping[str, Pixels], row: int, draw: SampleKey) -> Mapping[str, np.ndarray]:
        fields, before = self.layout.fields, {}
        for name, field in fields.items():
            array = np.array(self.tables[name][row]) if name in self.tables else unpack(values[name])
            dtype = np.int32 if isinstance(field, Mask) else None
            before[name] = array if self._only_built_in else np.require(array, dtype, "W")
        sample: Any = before
        rng = draw.generator(Purpose.TRANSFORM)
        for transform in self.transforms:
            try:
                sample = transform(Sample(sample, fields, self.layout.roles), rng)
            except Exception as error:
                detail = error if isinstance(error, SeqloaderError) else repr(error)
                raise _blame(transform, row, f"failed: {detail}".rstrip("."), "") from error
            if not isinstance(sample, Mapping) or not fields.keys() <= sample.keys():
                gave = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
                raise _blame(transform, row, f"returned {gave}", f"Return the sample, with all of {list(fields)}.")

        after = {name: np.asarray(sample[name]) for name in fields}
        for name, array in after.items():
            old, new = before[name].dtype, array.dtype
            # A float image could mean 0 to 1 or 0 to 255, and guessing would scale it wrongly.
            kinds = "biu" if isinstance(fields[name], Mask) else "f" * (old.kind == "f")
            if isinstance(fields[name], Picture) and new != old and new.kind not in kinds:
                cause = f"a transform turned its {old} pixels into {new}"
                raise SampleError(cause, f"End it with .astype(np.{old}).", kind="transform", row=row, column=name)
        return after

    def known_specs(self) -> dict[str, Spec] | None:
        """The spec of every field, if the settings alone decide it."""
        sizes = [self.source.settings.get(field.name) for field in self.source.fields]
        if self.transforms or not all(settings and settings.size for settings in sizes):
            return None
        blanks: dict[str, Any] = {noise.name: Spec(noise.shape, np.dtype(np.float32)) for noise in self.noises}
        for name, settings in self.source.settings.items():
            blanks[name] = Spec((*(settings.size or ()), CHANNELS.get(settings.color_mode, 1)), np.dtype(np.uint8))
        return self.specs_of(blanks, 0)

    def specs_of(self, sample: Mapping[str, Any], row: int) -> dict[str, Spec]:
        specs = {}
        for name, field in self.layout.fields.items():
            value = sample[name] if name in sample else self.tables[name][row]
            dtype = np.dtype(field.dtype) if isinstance(field, Picture) else value.dtype
            specs[name] = Spec(value.shape, dtype, row)
        return specs


def _blame(transform: Transform, row: int, cause: str, remedy: str) -> SampleError:
    name = getattr(transform, "__name__", type(transform).__name__)
    return SampleError(f"the transform {name} {cause}", remedy, kind="transform", row=row)
