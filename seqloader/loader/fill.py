"""Filling a batch, part by part."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import SampleError, SeqloaderError
from ..images.codecs import Pixels
from .buffers import BufferPool
from .plan import BatchPlan
from .replace import Replacement, Substitutes
from .samples import SampleKey, SampleMaker, Spec
from .writer import SampleWriter

_Use = Callable[[Mapping[str, Pixels], int, int], None]
_NOT_THE_FILES_FAULT = ("size", "transform")


@dataclass
class Batch:
    order: BatchPlan
    arrays: dict[str, np.ndarray]
    rows: list[int]  # the order's rows, with replacements
    replacements: list[Replacement] = field(default_factory=list)
    unwanted: bool = False


class Pipeline:
    def __init__(self, samples: SampleMaker, substitutes: Substitutes | None, error_hint: str) -> None:
        self.samples = samples
        self._substitutes, self._error_hint = substitutes, error_hint
        self._specs = samples.known_specs() or {}

    def specs(self, order: BatchPlan) -> dict[str, Spec]:
        """The shape and dtype of every field. Where settings leave them open, the first sample read decides."""

        def adopt(sample: Mapping[str, Pixels], row: int, slot: int) -> None:
            self._specs = self.samples.specs_of(sample, row)

        if not self._specs:
            self._use_sample(order, 0, adopt, [])
        return self._specs

    def start(self, order: BatchPlan, buffers: BufferPool) -> Batch:
        arrays = {
            name: buffers.empty(name, (len(order.rows), *spec.shape), spec.dtype)
            for name, spec in self.specs(order).items()
        }
        return Batch(order, arrays, list(order.rows))

    def fill(self, batch: Batch, slots: range) -> None:
        if batch.unwanted:
            return
        writer = SampleWriter(self.samples, self._specs, batch.arrays)
        if not self._fill_at_once(writer, batch.order, slots):
            for slot in slots:
                if batch.unwanted:
                    return
                batch.rows[slot] = self._use_sample(batch.order, slot, writer.write, batch.replacements)
        writer.write_tables(batch.rows[slots.start : slots.stop], slots)

    def _fill_at_once(self, writer: SampleWriter, order: BatchPlan, slots: range) -> bool:
        """Whether it worked. Packed pixels unpack so fast that Python's work for each row would be the limit."""
        try:
            stacks = self.samples.read_stacks(order.rows[slots.start : slots.stop])
            if stacks is None or not writer.write_stacks(stacks, slots):
                return False
        except SeqloaderError:
            return False  # Row by row, it comes again, and with the row's number.
        for slot in slots if self.samples.noises else ():
            writer.write(self.samples.noise(_draw(order, slot)), order.rows[slot], slot)
        return True

    def _use_sample(self, order: BatchPlan, slot: int, use: _Use, replacements: list[Replacement]) -> int:
        """Give `use` the slot's sample, or a substitute's. Returns the row that it got."""
        row, draw = order.rows[slot], _draw(order, slot)
        if not (error := self._try(row, draw, slot, use)):
            return row
        errors = [error]
        for substitute in self._substitutes.candidates(row, draw) if self._substitutes else ():
            if not (error := self._try(substitute, draw, slot, use)):
                replacements += (Replacement.of(error, order.epoch, substitute) for error in errors)
                return substitute
            errors.append(error)
        errors[0].remedy = errors[0].remedy.rstrip(".") + self._error_hint
        raise errors[0].at()

    def _try(self, row: int, draw: SampleKey, slot: int, use: _Use) -> SampleError | None:
        try:
            use(self.samples.read(row, draw), row, slot)
        except SampleError as error:
            if error.kind in _NOT_THE_FILES_FAULT:
                raise
            return error.at(row=row)
        return None


def _draw(order: BatchPlan, slot: int) -> SampleKey:
    return SampleKey(order.seed, order.epoch, order.positions[slot])
