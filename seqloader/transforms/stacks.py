"""The values of one field in a run, as the compiled loops take them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..images import fitting_array

Pictures = np.ndarray | list[np.ndarray]  # of one shape and dtype: a stack, or a list


def stack_like(pictures: Pictures, out: np.ndarray | None) -> np.ndarray:
    """`out` if the pictures fit it exactly, and otherwise a new stack for them."""
    return fitting_array(out, (len(pictures), *pictures[0].shape), pictures[0].dtype)


def copied(pictures: Pictures, out: np.ndarray | None) -> np.ndarray:
    """The pictures in `stack_like(pictures, out)`, where they may be changed."""
    stack = stack_like(pictures, out)
    if stack is not pictures:
        np.concatenate(pictures, out=stack.reshape(-1, *stack.shape[2:]))
    return stack


def as_rows_of_bytes(stack: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(stack).reshape(*stack.shape[:2], -1).view(np.uint8)


def parts(pictures: Pictures) -> Iterator[tuple[slice, np.ndarray]]:
    """A stack whole, and a list one by one, which is faster than stacking it: each as its span and its bytes."""
    if isinstance(pictures, np.ndarray):
        yield slice(None), as_rows_of_bytes(pictures)
    else:
        for number, picture in enumerate(pictures):
            yield slice(number, number + 1), as_rows_of_bytes(picture[None])
