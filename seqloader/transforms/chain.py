"""The transform stage: a sequence's transforms, run over a run of samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..errors import SampleError, SeqloaderError, describe_error
from ..fields import Layout
from ..images.kernels import compiled_transforms
from .base import Transform, is_built_in
from .fused import FusedRun, FusedTransform
from .maybe import chosen_transforms, possible_transforms
from .sample import Run, Sample, spatial_arrays
from .streams import Streams


class Chain:
    """Neighbouring fused transforms take the whole run at once. All others take it sample by sample."""

    def __init__(self, transforms: Sequence[Transform], layout: Layout) -> None:
        self._fields, self._roles = layout.fields, layout.roles
        self._steps = [list(neighbours) for _, neighbours in groupby(transforms, _is_fused)]
        self._first_with_functions = next(
            (step for step in self._steps if not all(map(is_built_in, possible_transforms(step)))), None
        )
        possible = list(possible_transforms(transforms))
        self._moves_pixels = any(getattr(transform, "moves_pixels", False) for transform in possible)
        self._warn_once = layout.warn_once
        if any(isinstance(transform, FusedTransform) and transform.needs_loops for transform in possible):
            compiled_transforms  # Now, so that no loader thread has to compile them.

    def apply(self, run: Run, rows: Sequence[int], streams: Streams, into: Mapping[str, np.ndarray]) -> Run:
        """The last step may write a field into its array in `into`."""
        before = run
        if self._moves_pixels:
            self._warn_of_unmoved({name: np.asarray(run[name][0]) for name in self._fields})
        notes: list[dict[str, Any]] = [{} for _ in rows]  # what a user's function adds to a sample for a later one
        for step in self._steps:
            if not _is_fused(step[0]):
                run = self._apply_each(step, run, rows, streams.generators(), notes)
            elif step is self._steps[-1]:
                run = self._apply_fused(step, run, rows, streams, into)
            else:
                run = self._apply_fused(step, run, rows, streams, {})
        if self._first_with_functions:
            self._check_dtypes(before, run, rows)
        return run

    def _apply_fused(
        self, step: list[Any], run: Run, rows: Sequence[int], streams: Streams, into: Mapping[str, np.ndarray]
    ) -> Run:
        spans = list(_spans_of_alike_samples(run, len(rows)))
        if len(spans) == 1:
            return self._fuse(step, run, rows[0], streams, into)
        rngs = streams.generators()
        results = [self._fuse(step, _part(run, span), rows[span.start], Streams(rngs[span]), {}) for span in spans]
        return {name: [value for result in results for value in result[name]] for name in run}

    def _fuse(self, step: list[Any], run: Run, first_row: int, streams: Streams, into: Mapping[str, np.ndarray]) -> Run:
        """For samples that agree in their shapes and dtypes."""
        fused = FusedRun(run, self._fields, self._roles)
        try:
            for transform in step:
                transform.describe_change(fused, transform.draw_each(fused.first, streams))
            return fused.finish(into)
        except Exception as error:
            raise _failure(transform, first_row, error) from error

    def _apply_each(
        self,
        step: list[Transform],
        run: Run,
        rows: Sequence[int],
        rngs: list[np.random.Generator],
        notes: list[dict[str, Any]],
    ) -> Run:
        changed: Run = {name: [] for name in self._fields}
        for number, (row, rng) in enumerate(zip(rows, rngs, strict=True)):
            sample: Mapping[str, Any] = {**notes[number], **{name: np.asarray(run[name][number]) for name in run}}
            if step is self._first_with_functions:
                sample = {name: field.for_function(sample[name]) for name, field in self._fields.items()}
            for transform in chosen_transforms(step, rng):
                sample = self._call(transform, sample, row, rng)
            notes[number] = {name: sample[name] for name in sample.keys() - self._fields.keys()}
            for name in self._fields:
                changed[name].append(np.asarray(sample[name]))
        return changed

    def _call(
        self, transform: Transform, arrays: Mapping[str, Any], row: int, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        try:
            result = transform(Sample(arrays, self._fields, self._roles), rng)
        except Exception as error:
            raise _failure(transform, row, error) from error
        if not isinstance(result, Mapping) or not self._fields.keys() <= result.keys():
            gave = type(result).__name__
            if isinstance(result, Mapping):
                gave = str(list(result))
            raise _blame(transform, row, f"returned {gave}", f"Return the sample, with all of {list(self._fields)}.")
        return result

    def _check_dtypes(self, before: Run, after: Run, rows: Sequence[int]) -> None:
        for name, field in self._fields.items():
            for old, new, row in zip(before[name], after[name], rows, strict=True):
                if new.dtype != old.dtype:
                    try:
                        field.check_transformed(old.dtype, new.dtype)
                    except SampleError as error:
                        raise error.at(row=row, column=name) from None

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


def works_in_place(transforms: Sequence[Transform]) -> bool:
    """Whether a run may lie in the very arrays that the transforms write it to, which spares the processor's cache."""
    return all(map(_is_fused, transforms))


def _is_fused(transform: Transform) -> bool:
    """A subclass with a `draw` or an `apply` of its own has to be called for each sample."""
    if not isinstance(transform, FusedTransform) or not is_built_in(transform):
        return False
    return type(transform).draw is FusedTransform.draw and type(transform).apply is FusedTransform.apply


def _part(run: Run, span: slice) -> Run:
    return {name: values[span] for name, values in run.items()}


def _spans_of_alike_samples(run: Run, count: int) -> Iterator[slice]:
    lists = [values for values in run.values() if isinstance(values, list)]
    if not lists:
        yield slice(0, count)
        return
    start = 0
    for _, alike in groupby(zip(*([(value.shape, value.dtype) for value in values] for values in lists), strict=True)):
        length = len(list(alike))
        yield slice(start, start + length)
        start += length


def _failure(transform: Transform, row: int, error: Exception) -> SampleError:
    remedy = ""
    if not is_built_in(transform) and not isinstance(error, SeqloaderError):
        remedy = "It is called with (sample, rng), where sample is a dict of arrays by field name."
    return _blame(transform, row, f"failed: {describe_error(error)}".rstrip("."), remedy)


def _blame(transform: Transform, row: int, cause: str, remedy: str) -> SampleError:
    name = getattr(transform, "__name__", type(transform).__name__)
    return SampleError(f"the transform {name} {cause}", remedy, kind="transform", row=row)
