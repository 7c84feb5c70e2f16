"""Any sequence as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ..batching import Feed
from ..errors import ConfigError, warn

if TYPE_CHECKING:
    from .base import BaseSequence


def wrap_sequence(sequence: BaseSequence, feed: Feed) -> tf.data.Dataset:
    last_read = None
    length = None if feed.epoch.resumed else len(sequence)

    def batches() -> Iterator[tuple[Any, ...]]:
        nonlocal last_read
        # At the start of a pass and not its end, which Keras never reads up to.
        if last_read is feed.epoch:
            sequence.on_epoch_end()
        feed.apply_update()
        last_read, feed.epoch.prefetched = feed.epoch, True
        if length not in (None, remaining := len(sequence) - feed.epoch.resume_at):
            raise ConfigError(
                f"This epoch has {remaining} batches, but the dataset was made with {length}. "
                "Call to_tf_dataset() again, or pass the sequence itself to fit."
            )
        yield from sequence._loop()

    batch_size = feed.planner.batch_size if feed.planner.drop_remainder else None
    with feed.peeking():
        signature = tf.nest.map_structure(
            lambda array: tf.TensorSpec((batch_size, *array.shape[1:]), array.dtype), sequence[0]
        )
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if length is not None:
        return dataset.apply(tf.data.experimental.assert_cardinality(length))
    warn(
        "The first pass over this dataset is only the rest of a resumed epoch. That suits a loop, but fit would "
        "cut every later epoch to that length: pass the sequence itself to fit."
    )
    return dataset
