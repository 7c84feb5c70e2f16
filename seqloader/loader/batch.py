"""Filling one batch. `Batch._load` is the whole trip from rows to arrays."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, SampleError, describe_error
from ..fields import ALL_VIEWS, Field, Spec
from ..images.settings import Size
from ..text import function_name
from ..transforms import BadPhoto, Sample, apply_transforms, settled
from .bad_rows import Replacement
from .padding import batch_sizes, padded
from .patches import SharedPictures
from .randomness import Picks, Purpose
from .rows import RowReader, Run, part_of

Slots = Mapping[str, np.ndarray]  # by field name, the part of the batch that a run goes to
Allocate = Callable[[str, tuple[int, ...], np.dtype], np.ndarray]

_NOT_THE_FILES_FAULT = ("size", "transform")


class Batch:
    """One batch. After `start`, threads may `fill` separate spans of it at once, and the last one finishes it."""

    def __init__(self, reader: RowReader, picks: Picks, allocate: Allocate, shared: SharedPictures) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.result: Any = None  # in the user's structure, after any `batch_transform`
        self.rows = list(picks.rows)  # with replacements
        self.replacements: list[Replacement] = []
        self.displaced: list[Replacement] = []  # good rows that were replaced because another view is bad
        self.original_sizes: dict[str, list[Size | None]] = {}  # of the pictures, before they were resized
        self.unpadded_sizes: dict[str, list[Size]] = {}  # of the fields that come at native size
        self.unwanted = False
        self._reader, self._picks, self._allocate, self._shared = reader, picks, allocate, shared
        self._settings, self._layout = reader.settings, reader.layout
        self._runs: dict[int, Run] = {}  # by their first sample; they keep their values only until those are written
        self._unfilled = len(picks.rows)
        self._lock = threading.Lock()

    def start(self) -> range:
        """Returns the samples that are still to be filled. Call `fill` at least once, even if there are none."""
        if self._reader.specs:
            self._make_arrays()
            return range(len(self.rows))
        self._load_or_replace(0)  # The arrays cannot be made until a sample has shown their shapes.
        self._unfilled -= 1
        return range(1, len(self.rows))

    def fill(self, span: range) -> None:
        left = span
        while left and not self.unwanted:
            runs = math.ceil(len(left) / self._reader.run_length)
            length = math.ceil(len(left) / runs)
            self._load_run(left.start, left.start + length)
            left = left[length:]
        with self._lock:
            self._unfilled -= len(span)
            is_last = self._unfilled == 0
        if is_last and not self.unwanted:
            self._finish()

    def _load(self, picks: Picks, start: int) -> None:
        """Read, transform and write a run of samples, stage by stage."""
        slots = self._slots(start, start + len(picks.rows))
        run = self._reader.read(picks, slots if self._reader.works_in_place else {}, self._shared)
        if self._settings.transforms:
            run = run._replace(values=self._transformed(run, picks, slots))
        if not slots:  # It is the very first sample, or the batch is padded once all of its sizes are known.
            run = run._replace(values={name: _each(values) for name, values in run.values.items()})
        if not self._reader.specs:
            self._learn_specs(run)
            self._make_arrays()
            slots = self._slots(start, start + len(picks.rows))
        if slots:
            self._write(run, slots)
            run = run._replace(values={})
        self._runs[start] = run

    def _transformed(self, run: Run, picks: Picks, slots: Slots) -> dict[str, Any]:
        """The values after the transforms. They are in their slots already, where they fit those."""
        reader, transforms = self._reader, self._reader.transforms
        samples: dict[str, list[Any]] = {name: [None] * len(values) for name, values in run.values.items()}
        for view, given, kept, key in _turns(reader):
            fields = {name: self._layout.fields[name] for name in given}
            roles = {name: self._layout.roles[name] for name in given}
            values = zip(*(_values_of_view(reader, run, name, view) for name in given), strict=True)
            changed = []
            for row, arrays, rng in zip(picks.rows, values, picks.transform_generators(*key), strict=True):
                sample = Sample(zip(given, arrays, strict=True), fields, roles)
                if not reader.specs:
                    reader.refuse_unmoved(sample)
                try:
                    changed.append(apply_transforms(transforms, sample, rng))
                except BadPhoto as bad:
                    raise reader.located(bad.error, bad.name, row) from None
                except SampleError as error:
                    raise error.at(row=row) from error.__cause__
            for name in kept:
                if axis := reader.view_axis(name):
                    samples[name][view :: axis[0]] = changed
                else:
                    samples[name] = changed
        return {name: _settled(name, samples[name], run.rows[name], slots.get(name)) for name in samples}

    def _write(self, run: Run, slots: Slots) -> None:
        """A slot may be written again, as when a row turns out to be bad."""
        for name, field in self._layout.fields.items():
            values, out, rows = run.values[name], slots[name], run.rows[name]
            row, fitting = rows[0], None
            try:
                if isinstance(values, np.ndarray):  # One call, since each hands the GIL over.
                    self._require_fit(field, values[0, ...], out)
                    field.write(out, values)
                    continue
                for number, value in enumerate(values):
                    row = rows[number]
                    if (value.shape, value.dtype) != fitting:
                        self._require_fit(field, value, out)
                        fitting = value.shape, value.dtype
                    field.write(out[number, ...], value)
            except SampleError as error:
                raise self._reader.located(error, name, row) from None

    def _require_fit(self, field: Field, value: np.ndarray, out: np.ndarray) -> None:
        found, expected = field.batch_spec(value), Spec(out.shape[1:], out.dtype)
        if found.shape == expected.shape and np.can_cast(found.dtype, expected.dtype):
            return
        found_text, expected_text, remedy = field.mismatch(found, expected)
        if self._settings.transforms:
            found_text += " after the transforms"
        first_row = self._reader.rows_of_specs[field.name][0]
        first = f"{self._reader.path(field.name, first_row)} in row {first_row}"
        raise SampleError(f"is {found_text}, but {first} is {expected_text}", remedy, kind="size")

    def _load_run(self, start: int, stop: int) -> None:
        if stop - start > 1:
            try:
                self._load(part_of(self._picks, start, stop), start)
                return
            except SampleError as error:  # One at a time, the bad rows show themselves.
                if error.kind in _NOT_THE_FILES_FAULT:
                    raise
        for number in range(start, stop):
            self._load_or_replace(number)

    def _load_or_replace(self, number: int) -> None:
        """One sample, of its own row or else of the first substitute that loads."""
        pick, errors = part_of(self._picks, number, number + 1), []
        for row in self._reader.substitutes.row_then_substitutes(pick):
            try:
                self._load(pick._replace(rows=(row,)), number)
            except SampleError as error:
                if error.kind in _NOT_THE_FILES_FAULT:
                    raise
                errors.append(error.at(row=row))
            else:
                self.rows[number] = row
                self.replacements.extend([Replacement.of(error, pick.epoch, row) for error in errors])
                if errors and errors[0].row != pick.rows[0]:
                    self.displaced.append(Replacement.of(errors[0], pick.epoch, row).of_partner(pick.rows[0]))
                return
        raise self._reader.substitutes.explained(errors[0])

    def _learn_specs(self, run: Run) -> None:
        self._reader.rows_of_specs, self._reader.specs = run.rows, self._specs_of(run)

    def _specs_of(self, run: Run) -> dict[str, Spec]:
        return {name: field.batch_spec(run.values[name][0]) for name, field in self._layout.fields.items()}

    def _make_arrays(self) -> None:
        if not self._settings.pad_to_multiple:
            self.arrays = self._new_arrays(self._reader.specs)

    def _new_arrays(self, specs: Mapping[str, Spec]) -> dict[str, np.ndarray]:
        arrays = {}
        for name, spec in specs.items():
            shape = (len(self.rows), *self._reader.view_axis(name), *spec.shape)
            try:
                arrays[name] = self._allocate(name, shape, spec.dtype)
            except MemoryError:
                raise ConfigError(
                    f"A batch of {name!r} has the shape {shape}, which does not fit into memory. "
                    "Pass a smaller batch_size, or a smaller size for its pictures, crops or patches."
                ) from None
        return arrays

    def _slots(self, start: int, stop: int) -> Slots:
        """The part of each array that these samples take, with the views of a sample in a row. Empty without arrays."""
        slots = {}
        for name, array in self.arrays.items():
            part = array[start:stop]
            for count in self._reader.view_axis(name):
                part = part.reshape(len(part) * count, *array.shape[2:])
            slots[name] = part
        return slots

    def _finish(self) -> None:
        runs = [self._runs.pop(start) for start in sorted(self._runs)]
        whole = Run(*(_joined(parts) for parts in zip(*runs, strict=True)))
        del runs
        self.original_sizes = whole.original_sizes
        if self._settings.pad_to_multiple:
            self._pad(whole, self._settings.pad_to_multiple)
            self.arrays = self._new_arrays(self._specs_of(whole))
            self._write(whole, self._slots(0, len(self.rows)))
        batch = self._layout.assemble(self.arrays)
        if function := self._settings.batch_transform:
            batch = _transform_batch(function, batch, next(self._picks.generators(Purpose.BATCH)))
        self.result = batch

    def _pad(self, whole: Run, multiple: int) -> None:
        fields, roles, pictures = self._layout.fields, self._layout.roles, self._reader.source.settings
        for name, values in whole.values.items():
            has_own_size = name in pictures and pictures[name].size is not None
            if not has_own_size and fields[name].is_spatial(values[0], roles[name]):
                self.unpadded_sizes[name] = [value.shape[:2] for value in values]
        for name, size in batch_sizes(self.unpadded_sizes, multiple).items():
            for number, value in enumerate(whole.values[name]):
                try:
                    whole.values[name][number] = padded(value, size, fields[name], roles[name])
                except SampleError as error:
                    raise self._reader.located(error, name, whole.rows[name][number]) from None


def _turns(reader: RowReader) -> list[tuple[int, list[str], list[str], tuple[int, ...]]]:
    """The transforms run once for each view, so that they see one picture of each field.

    A turn has its view, the fields that it is given, those whose results count, and a key. One key gives one draw.
    """
    views, names = reader.settings.views, list(reader.view_of)
    if views and views.unpaired:  # Each has its own draw.
        by_view = [[name for name in names if reader.view_of[name] in (view, ALL_VIEWS)] for view in range(views.count)]
        return [(view, own, own, (view,)) for view, own in enumerate(by_view) if own]
    turns: list[tuple[int, list[str], list[str], tuple[int, ...]]] = [(0, names, names, ())]
    if views and (with_axis := [name for name in names if reader.view_axis(name)]):
        turns += [(view, names, with_axis, ()) for view in range(1, views.count)]
    return turns


def _each(values: Any) -> list[Any]:
    """The values of a list or a stack. Plain indexing would give a stack's single numbers as scalars."""
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return list(map(np.asarray, values))
    return list(values)


def _values_of_view(reader: RowReader, run: Run, name: str, view: int) -> list[np.ndarray]:
    values = _each(run.values[name])
    if axis := reader.view_axis(name):
        return values[view :: axis[0]]
    if ALL_VIEWS in reader.view_of.values():  # Later turns get it too, and a user's function may change it in place.
        return [value.copy() for value in values]
    return values


def _settled(name: str, samples: list[Sample], rows: Sequence[int], out: np.ndarray | None) -> Any:
    try:
        return settled(samples, name, out)
    except Exception as error:
        if len(samples) > 1:  # One at a time, the error comes again with its row.
            for sample, row in zip(samples, rows, strict=True):
                _settled(name, [sample], [row], None)
        cause = f"the transforms failed on {name!r}: {describe_error(error)}"
        raise SampleError(cause.rstrip("."), kind="transform", row=rows[0]) from error


def _joined(parts: Sequence[Mapping[str, Sequence[Any]]]) -> dict[str, Any]:
    return {name: [item for part in parts for item in part[name]] for name in parts[0]}


def _transform_batch(function: Callable[..., Any], batch: tuple[Any, ...], rng: np.random.Generator) -> Any:
    try:
        result = function(batch, rng)
    except Exception as error:
        cause = f"the batch_transform {function_name(function)} failed: {describe_error(error)}"
        remedy = "It is called with (batch, rng), where batch is the tuple of inputs and targets."
        if len(batch) == 1:
            remedy = "It is called with (batch, rng), and without targets that batch is (inputs,)."
        raise SampleError(cause.rstrip("."), remedy, kind="transform") from error
    if result is None:
        cause = f"the batch_transform {function_name(function)} returned None"
        raise SampleError(cause, "Return the batch.", kind="transform")
    return result


def parts_of(batch: Any) -> Sequence[Any]:
    """The inputs of a finished batch, then any targets and weights. What is no tuple or list is the inputs alone."""
    if isinstance(batch, tuple | list):
        return batch
    return [batch]
