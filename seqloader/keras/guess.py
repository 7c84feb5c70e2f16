"""Guessing which batches Keras will ask for next. A wrong guess costs time, never correctness."""

from __future__ import annotations

import random
from collections.abc import Sequence


class OrderGuess:
    """The orders in which Keras reads one pass: plain, or as `fit(shuffle=True)` permutes it."""

    def __init__(self, length: int, shuffle_seed: int, process: int, processes: int) -> None:
        shuffled = list(range(length))
        random.Random(shuffle_seed).shuffle(shuffled)
        self.plain = range(process, length, processes)
        self._candidates: list[Sequence[int]] = [self.plain, shuffled[process::processes]]

    def after(self, step: int, index: int, count: int) -> Sequence[int]:
        """The next `count` batches, given that the pass's read number `step` was for batch `index`."""
        self._candidates = [order for order in self._candidates if step < len(order) and order[step] == index]
        return self._candidates[0][step + 1 : step + 1 + count] if self._candidates else ()
