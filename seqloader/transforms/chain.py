"""The transform stage: a sequence's transforms, run over a run of samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import SampleError, SeqloaderError
from ..fields import Layout
from .base import Transform, is_built_in
from .maybe import chosen_transforms, possible_transforms
from .sample import Sample, spatial_arrays

Run = dict[str, Any]  # by field name, the values of some samples: a stack or a list of arrays


class Chain:
    def __init__(self, transforms: Sequence[Transform], layout: Layout) -> None:
        self._transforms, self._fields, self._roles = transforms, layout.fields, layout.roles
        possible = list(possible_transforms(transforms))
        self._has_functions = not all(map(is_built_in, possible))
        self._moves_pixels = any(getattr(transform, "moves_pixels", False) for transform in possible)
        self._warn_once = layout.warn_once

    def apply(self, run: Run, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> Run:
        """`generators` lazily gives one for each sample."""
        if not self._transforms:
            return run
        changed: Run = {name: [] for name in self._fields}
        for number, (row, rng) in enumerate(zip(rows, generators, strict=True)):
            arrays = {name: np.asarray(run[name][number]) for name in self._fields}
            if self._moves_pixels and number == 0:
                self._warn_of_unmoved(arrays)
            for name, array in self._transformed(arrays, row, rng).items():
                changed[name].append(array)
        return changed

    def _warn_of_unmoved(self, arrays: dict[str, np.ndarray]) -> None:
        moved = spatial_arrays(Sample(arrays, self._fields, self._roles))
        sizes = {array.shape[:2] for array in moved.values()}
        for name, field in self._fields.items():
            if name not in moved and (movable := field.movable_field(arrays[name], sizes)):
                self._warn_once(
                    ("unmoved", name),
                    f"The transforms move the pictures, but {field}, of the shape {arrays[name].shape}, stays as it "
                    f"is. If it lies on the pictures, read it with {movable}.",
                )

    def _transformed(self, before: dict[str, np.ndarray], row: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if self._has_functions:
            before = {name: field.for_function(before[name]) for name, field in self._fields.items()}
        sample: Mapping[str, Any] = before
        for transform in chosen_transforms(self._transforms, rng):
            sample = self._call(transform, sample, row, rng)
        after = {name: np.asarray(sample[name]) for name in self._fields}
        for name, field in self._fields.items():
            if after[name].dtype != before[name].dtype:
                try:
                    field.check_transformed(before[name].dtype, after[name].dtype)
                except SampleError as error:
                    raise error.at(row=row, column=name) from None
        return after

    def _call(
        self, transform: Transform, arrays: Mapping[str, Any], row: int, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        try:
            result = transform(Sample(arrays, self._fields, self._roles), rng)
        except Exception as error:
            detail = error if isinstance(error, SeqloaderError) else repr(error)
            raise _blame(transform, row, f"failed: {detail}".rstrip("."), "") from error
        if not isinstance(result, Mapping) or not self._fields.keys() <= result.keys():
            gave = list(result) if isinstance(result, Mapping) else type(result).__name__
            raise _blame(transform, row, f"returned {gave}", f"Return the sample, with all of {list(self._fields)}.")
        return result


def _blame(transform: Transform, row: int, cause: str, remedy: str) -> SampleError:
    name = getattr(transform, "__name__", type(transform).__name__)
    return SampleError(f"the transform {name} {cause}", remedy, kind="transform", row=row)
