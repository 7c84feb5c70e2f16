"""Writing samples into their places in a batch."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from ..errors import SampleError
from ..fields import Field, Picture
from ..images.packed import PackedPixels, Pixels, unpack, unpack_into
from .samples import Form, SampleMaker

_SCRATCH_BYTES = 2 << 20  # Pixels that need scaling are unpacked in runs that stay in the processor's cache.


class SampleWriter:
    """Fills consecutive slots of one batch. Packed pixels wait until `finish`, which unpacks them together."""

    def __init__(
        self, samples: SampleMaker, forms: Mapping[str, Form], arrays: Mapping[str, np.ndarray], slots: range
    ) -> None:
        self._samples, self._forms, self._arrays, self._slots = samples, forms, arrays, slots
        self._fields = samples.layout.fields
        self._waiting: dict[str, list[Any]] = {name: [None] * len(slots) for name in arrays}
        # Only what cannot fail may wait, and narrowing can.
        self._may_wait = {
            name: (np.dtype(np.uint8), forms[name].dtype) if isinstance(field, Picture) else ()
            for name, field in self._fields.items()
        }

    def write(self, sample: Mapping[str, Pixels], row: int, slot: int) -> None:
        """A slot may be written again, as when its first row turns out to be bad."""
        place = slot - self._slots.start
        for name, value in sample.items():
            if value.shape != self._forms[name].shape:
                raise self._differs(self._fields[name], row, value)
            if type(value) is PackedPixels and value.dtype in self._may_wait[name]:
                self._waiting[name][place] = value
            else:
                self._waiting[name][place] = None
                self._write_now(self._fields[name], unpack(value), row, slot)

    def _write_now(self, field: Field, array: np.ndarray, row: int, slot: int) -> None:
        out = self._arrays[field.name][slot, ...]
        if isinstance(field, Picture):
            try:
                field._write(out, array)
            except SampleError as error:
                raise self._located(error, field, row) from None
        elif np.can_cast(array.dtype, out.dtype):
            out[...] = array
        else:
            raise self._differs(field, row, array)

    def finish(self, rows: list[int]) -> None:
        """`rows` are those that the slots ended up with."""
        first = self._slots.start
        if not self._samples.transforms:
            for name, table in self._samples.tables.items():
                self._arrays[name][first : self._slots.stop] = table[rows]
        for name, waiting in self._waiting.items():
            start, field = 0, self._fields[name]
            for kind, run in groupby(waiting, lambda packed: packed and (packed.codec, packed.dtype)):
                pictures = list(run)
                try:
                    if kind:
                        _unpack_run(field, pictures, self._arrays[name][first + start :])  # type: ignore[arg-type]
                except SampleError as error:
                    error.cause = f"or one of the next {len(pictures) - 1} in its batch {error.cause}"
                    raise self._located(error, field, rows[start]) from None
                start += len(pictures)

    def _differs(self, field: Field, row: int, value: Pixels) -> SampleError:
        form = self._forms[field.name]
        if isinstance(field, Picture):
            sides = slice(2 if value.shape[2:] == form.shape[2:] else None)
            found, expected = ("×".join(map(str, shape[sides])) for shape in (value.shape, form.shape))
            remedy = "Pass size=(height, width) to resize them."
        else:
            found, expected = (f"{item.dtype} of the shape {item.shape}" for item in (value, form))
            remedy = "Give every row one shape and dtype."
        after = " after the transforms" * bool(self._samples.transforms)
        cause = f"is {found}{after}, but {self._path(field, form.row)} in row {form.row} is {expected}"
        return self._located(SampleError(cause, remedy, kind="size"), field, row)

    def _located(self, error: SampleError, field: Field, row: int) -> SampleError:
        return error.at(path=self._path(field, row), row=row, column=getattr(field, "column", field.name))

    def _path(self, field: Field, row: int) -> str:
        source = self._samples.source
        return next((source.path(stored, row) for stored in source.fields if stored is field), "the value")


def _unpack_run(field: Picture, pictures: list[PackedPixels], out: np.ndarray) -> None:
    first = pictures[0]
    if first.dtype == out.dtype and out.dtype.kind != "f":
        unpack_into(out[: len(pictures)], pictures)
        return
    step = max(1, _SCRATCH_BYTES // (out[0].size * first.dtype.itemsize))
    scratch = np.empty((min(step, len(pictures)), *first.shape), first.dtype)
    for start in range(0, len(pictures), step):
        some = pictures[start : start + step]
        unpack_into(scratch[: len(some)], some)
        field._write(out[start : start + len(some)], scratch[: len(some)])
