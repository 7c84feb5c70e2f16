"""Where readers stand in an epoch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .epoch import Epoch


class Read(NamedTuple):
    """One reader's request for a batch."""

    epoch: Epoch
    index: int  # type: ignore[assignment]
    upcoming: Sequence[int] | None = None  # its next batches; None loads ahead only while reads come in order
    reader: Hashable = None  # whose look-ahead that is
    finished: bool = True  # these two are as in `BatchPlan`
    parity: int | None = None


class Share(NamedTuple):
    """The batches that one process gets when Keras deals them out: each `count`-th, from `first` on."""

    first: int = 0
    count: int = 1  # type: ignore[assignment]

    def of(self, start: int, stop: int) -> range:
        return range(start + self.first, stop, self.count)


@dataclass(eq=False)
class Cursor:
    """One reader's position in an epoch: it has had the batches before `position`, and ends at `stop`."""

    epoch: Epoch
    position: int
    stop: int


@dataclass(eq=False)
class Progress:
    """What has been done with the current epoch. Each epoch starts with a new one."""

    resume_at: int = 0  # where a pass starts
    position: int = 0  # the batches handed out by index, or by the last loop that ended
    loops: list[Cursor] = field(default_factory=list)  # those under way
    finished_loops: int = 0
    last_index: int = -1
    started: bool = False  # something has been read, so an update must wait
    trained: bool = False  # a `fit` has used it, so another may not start it again
    provisional: bool = False  # entered before the callbacks that a sampler may listen to
    prefetched: bool = False  # tf.data reads it, ahead of training

    @property
    def handed_out(self) -> int:
        """The position to save. A loop that only looks does not hide one that is further on."""
        return max((loop.position for loop in self.loops), default=self.position)

    def count(self, index: int) -> None:
        """Note a read by index, which counts if it is the next one."""
        self.started = True
        if index == self.position and not self.loops:
            self.position += 1

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position of the loops, which themselves stay with the original."""
        return {**vars(self), "position": self.handed_out, "loops": []}
