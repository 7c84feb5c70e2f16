"""The user's function of a whole batch, which may return any structure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import SampleError, describe_error
from ..text import function_name

BatchTransform = Callable[[Any, np.random.Generator], Any]


def transform_batch(function: BatchTransform, batch: tuple[Any, ...], rng: np.random.Generator) -> Any:
    try:
        result = function(batch, rng)
    except Exception as error:
        cause = f"the batch_transform {function_name(function)} failed: {describe_error(error)}"
        remedy = "It is called with (batch, rng), where batch is the tuple of inputs and targets."
        raise SampleError(cause.rstrip("."), remedy, kind="transform") from error
    if result is None:
        cause = f"the batch_transform {function_name(function)} returned None"
        raise SampleError(cause, "Return the batch.", kind="transform")
    return result


def parts_of(batch: Any) -> Sequence[Any]:
    """The inputs of a finished batch, then any targets and weights. What is no tuple or list is the inputs alone."""
    if isinstance(batch, tuple | list):
        return batch
    return [batch]
