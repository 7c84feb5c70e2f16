"""Collecting a run's pictures in one array, on which every later stage makes one call and not one for each."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..images import LARGE_PICTURE_BYTES, fitting_array


class Stacker:
    """The `count` values of one field. If `alike`, they go into a stack, unless one differs in shape or dtype.

    That stack is `into`, if they fit it. Large pictures that do not fit it stay in a list.
    """

    def __init__(self, count: int, alike: bool, into: np.ndarray | None) -> None:
        self.slots: list[Any] = [None] * count  # where each value may be written, once the first has shown its shape
        self._values: list[Any] = [None] * count
        self._alike, self._into = alike, into
        self._stack: np.ndarray | None = None

    def put(self, number: int, value: np.ndarray) -> None:
        if self._alike and self._stack is None:
            self._make_stack(value)
        slot = self.slots[number]
        if slot is not None and value is not slot:
            if (value.shape, value.dtype) == (slot.shape, slot.dtype):
                slot[...] = value
                value = slot
            else:
                self._alike = False
        self._values[number] = value

    def _make_stack(self, first: np.ndarray) -> None:
        stack = fitting_array(self._into, (len(self.slots), *first.shape), first.dtype)
        if stack is self._into or first.nbytes < LARGE_PICTURE_BYTES:
            self._stack, self.slots = stack, list(stack)
        else:
            self._alike = False

    def values(self) -> np.ndarray | list[np.ndarray]:
        if self._alike and self._stack is not None:
            return self._stack
        return self._values
