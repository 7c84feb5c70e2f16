"""One epoch, as a value that any number of readers can hold."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .pipeline import Pipeline
from .plan import Plan, Segment


@dataclass(frozen=True, eq=False)
class Epoch:
    """All that decides the batches of one pass over the data. It knows nothing of who reads it."""

    number: int
    pipeline: Pipeline
    plan: Plan
    full_length: int  # the batches that it would have had without a resume
    earlier: tuple[Segment, ...] = ()  # what was trained of it at other world sizes
    cut_steps: int = 0  # batches that were trained before a resume, and have been cut from the plan

    def snapshot(self) -> Epoch:
        """A copy that stays as it is when the user shuffles `indexes` in place."""
        return replace(self, plan=replace(self.plan, rows=self.plan.rows.copy()))

    def without_first(self, steps: int) -> Epoch:
        """The rest of the epoch, for a reader that always starts at batch 0."""
        return replace(self, plan=self.plan.without_first(steps), cut_steps=self.cut_steps + steps)
