"""Any sequence as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ..batching import Feed

if TYPE_CHECKING:
    from .base import BaseSequence


def wrap_sequence(sequence: BaseSequence, feed: Feed) -> tf.data.Dataset:
    last_read = None

    def batches() -> Iterator[tuple[Any, ...]]:
        nonlocal last_read
        # At the start of a pass and not its end, which Keras never reads up to.
        if last_read is feed.epoch:
            sequence.on_epoch_end()
        feed.apply_update()
        last_read = feed.epoch
        yield from sequence

    batch_size = feed.planner.batch_size if feed.planner.drop_remainder else None
    with feed.peeking():
        signature = tf.nest.map_structure(
            lambda array: tf.TensorSpec((batch_size, *array.shape[1:]), array.dtype), sequence[0]
        )
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if feed.epoch.resumed:  # Its first pass is shorter than the later ones.
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(len(sequence)))
