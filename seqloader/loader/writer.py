"""Writing samples into their positions in a batch."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..errors import SampleError
from ..fields import Field, Picture
from ..images.codecs import PackedStack, Pixels, unpack, unpack_into
from .samples import SampleMaker, Spec

_SCRATCH_BYTES = 2 << 20  # Pixels that need scaling are unpacked in runs that stay in the processor's cache.


class SampleWriter:
    """Fills the slots of one batch. A slot may be written again, as when its first row turns out to be bad."""

    def __init__(self, samples: SampleMaker, specs: Mapping[str, Spec], arrays: Mapping[str, np.ndarray]) -> None:
        self._samples, self._specs, self._arrays = samples, specs, arrays
        self._fields = samples.layout.fields

    def write(self, sample: Mapping[str, Pixels], row: int, slot: int) -> None:
        for name, value in sample.items():
            field, out = self._fields[name], self._arrays[name][slot, ...]
            if value.shape != out.shape:
                raise self._differs(field, row, value)
            try:
                array = unpack(value)
                if isinstance(field, Picture):
                    field._write(out, array)
                elif np.can_cast(array.dtype, out.dtype):
                    out[...] = array
                else:
                    raise self._differs(field, row, array)
            except SampleError as error:
                raise self._located(error, field, row) from None

    def write_stacks(self, stacks: Mapping[str, PackedStack], slots: range) -> bool:
        """False unless they are all pictures of the batch's shape."""
        for name, stack in stacks.items():
            field, out = self._fields[name], self._arrays[name][slots.start : slots.stop]
            if not isinstance(field, Picture) or stack.shape != out.shape[1:]:
                return False
            _unpack_stack(field, stack, out)
        return True

    def write_tables(self, rows: list[int], slots: range) -> None:
        """The fields that come from the DataFrame, unless they have gone through the transforms."""
        if not self._samples.transforms:
            for name, table in self._samples.tables.items():
                self._arrays[name][slots.start : slots.stop] = table[rows]

    def _differs(self, field: Field, row: int, value: Pixels) -> SampleError:
        spec = self._specs[field.name]
        if isinstance(field, Picture):
            sides = slice(2 if value.shape[2:] == spec.shape[2:] else None)
            found, expected = ("×".join(map(str, shape[sides])) for shape in (value.shape, spec.shape))
            remedy = "Pass size=(height, width) to resize them."
        else:
            found, expected = (f"{item.dtype} of the shape {item.shape}" for item in (value, spec))
            remedy = "Give every row one shape and dtype."
        after = " after the transforms" * bool(self._samples.transforms)
        cause = f"is {found}{after}, but {self._path(field, spec.row)} in row {spec.row} is {expected}"
        return self._located(SampleError(cause, remedy, kind="size"), field, row)

    def _located(self, error: SampleError, field: Field, row: int) -> SampleError:
        return error.at(path=self._path(field, row), row=row, column=getattr(field, "column", field.name))

    def _path(self, field: Field, row: int) -> str:
        source = self._samples.source
        return next((source.path(stored, row) for stored in source.fields if stored is field), "the value")


def _unpack_stack(field: Picture, stack: PackedStack, out: np.ndarray) -> None:
    if stack.dtype == out.dtype and out.dtype.kind != "f":
        unpack_into(out, stack.codec, stack.pictures)
        return
    step = max(1, _SCRATCH_BYTES // (out[0].size * stack.dtype.itemsize))
    scratch = np.empty((min(step, len(out)), *stack.shape), stack.dtype)
    for start in range(0, len(out), step):
        some = stack.pictures[start : start + step]
        unpack_into(scratch[: len(some)], stack.codec, some)
        field._write(out[start : start + step], scratch[: len(some)])
