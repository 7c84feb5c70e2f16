"""How a `fit` divides its work.

A round is what Keras calls an epoch. With `steps_per_epoch`, one epoch of the data spans several rounds. A pass is
one run of Keras's iterator, whose length is fixed when it starts.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .cursor import Share


@dataclass(frozen=True)
class Schedule:
    steps_per_epoch: int | None = None
    steps_per_execution: int = 1
    share: Share = Share()  # noqa: RUF009
    pass_per_round: bool = False  # Legacy Keras starts a new pass for every round.

    @property
    def round_steps(self) -> int | None:
        """The batches of a full round, or None if a round is a whole pass."""
        if self.steps_per_epoch is None or self.pass_per_round:
            return self.steps_per_epoch
        return self.whole_executions(self.steps_per_epoch)

    def whole_executions(self, steps: int) -> int:
        return math.ceil(steps / self.steps_per_execution) * self.steps_per_execution
