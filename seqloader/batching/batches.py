"""Filling a batch, part by part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..errors import SampleError
from ..images.packed import Pixels
from .buffers import BufferPool
from .plan import BatchOrder
from .replacing import Replacement, Substitutes
from .samples import NOT_THE_FILES_FAULT, Draw, Form, SampleMaker


@dataclass
class Batch:
    order: BatchOrder
    arrays: dict[str, np.ndarray]
    rows: list[int]  # the order's rows, with replacements
    replacements: list[Replacement] = field(default_factory=list)
    unwanted: bool = False


class BatchMaker:
    def __init__(self, samples: SampleMaker, substitutes: Substitutes | None, error_hint: str) -> None:
        self.samples = samples
        self._substitutes, self._error_hint = substitutes, error_hint
        self._forms = samples.known_forms() or {}

    def forms(self, order: BatchOrder) -> dict[str, Form]:
        """The shape and dtype of every field. Where settings leave them open, the first sample read decides."""

        def adopt(sample: Mapping[str, Pixels], row: int) -> None:
            self._forms = self.samples.forms_of(sample, row)

        if not self._forms:
            self._use_sample(order, 0, adopt, [])
        return self._forms

    def start(self, order: BatchOrder, buffers: BufferPool) -> Batch:
        arrays = {
            name: buffers.empty(name, (len(order.rows), *form.shape), form.dtype)
            for name, form in self.forms(order).items()
        }
        return Batch(order, arrays, list(order.rows))

    def fill(self, batch: Batch, slots: range) -> None:
        write = partial(self.samples.write, batch=batch.arrays, forms=self._forms)
        for slot in slots:
            if batch.unwanted:
                return
            batch.rows[slot] = self._use_sample(batch.order, slot, partial(write, slot=slot), batch.replacements)
        self.samples.write_tables(batch.rows[slots.start : slots.stop], batch.arrays, slots)

    def _use_sample(
        self,
        order: BatchOrder,
        slot: int,
        use: Callable[[Mapping[str, Pixels], int], None],
        replacements: list[Replacement],
    ) -> int:
        """Give `use` the slot's sample, or a substitute's. Returns the row that it got."""
        draw = Draw(order.seed, order.epoch, order.places[slot])
        errors: list[SampleError] = []
        for row in self._candidates(order.rows[slot], draw):
            try:
                use(self.samples.read(row, draw), row)
            except SampleError as error:
                if error.kind in NOT_THE_FILES_FAULT:
                    raise
                errors.append(error.at(row=row))
                continue
            replacements += (Replacement(e.row or 0, e.column, e.path, str(e), order.epoch, row) for e in errors)
            return row
        errors[0].remedy = errors[0].remedy.rstrip(".") + self._error_hint
        raise errors[0].at()

    def _candidates(self, row: int, draw: Draw) -> Iterator[int]:
        yield row
        if self._substitutes:
            yield from self._substitutes.candidates(row, draw)
