"""Any sequence as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import ConfigError, warn
from ..loader import Loader


def wrap_sequence(
    sequence: Any, loader: Loader, loop: Callable[[], Iterator[Any]], look: Callable[..., Any]
) -> tf.data.Dataset:
    """`loop()` is one pass over the sequence, and `look(index, parity=)` is a batch that moves nothing."""
    last_read = None
    length = None
    if not loader.resumed:
        length = len(sequence)

    def batches() -> Iterator[tuple[Any, ...]]:
        nonlocal last_read
        # At the start of a pass and not its end, which Keras never reads up to.
        if last_read is loader.epoch:
            sequence.on_epoch_end()
        loader.apply_update()
        last_read = loader.epoch
        loader.progress.prefetched = True
        remaining = len(sequence) - loader.progress.resume_at
        if length is not None and remaining != length:
            raise ConfigError(
                f"This epoch has {remaining} batches, but the dataset was made with {length}. "
                "Call to_tf_dataset() again, or pass the sequence itself to fit."
            )
        yield from loop()

    dataset = tf.data.Dataset.from_generator(batches, output_signature=_signature(look, loader))
    if length is not None:
        return dataset.apply(tf.data.experimental.assert_cardinality(length))
    warn(
        "The first pass over this dataset is only the rest of a resumed epoch. That suits a loop, but fit would "
        "cut every later epoch to that length: pass the sequence itself to fit."
    )
    return dataset


def _signature(look: Callable[..., Any], loader: Loader) -> Any:
    """The sides that may vary are None. At native size, two paddings of one batch show which they are."""
    recipe = loader.options.recipe
    first = second = look(0, parity=0)
    if recipe.pad_to_multiple:
        second = look(0, parity=1)

    def spec(array: Any, other: Any) -> tf.TensorSpec:
        array = tf.convert_to_tensor(array)
        sides = list(array.shape)
        for axis, (side, other_side) in enumerate(zip(array.shape, np.shape(other), strict=True)):
            if side != other_side:
                sides[axis] = None
        if sides and not loader.planner.drop_remainder:
            sides[0] = None
        return tf.TensorSpec(sides, array.dtype)

    return tf.nest.map_structure(spec, first, second)
