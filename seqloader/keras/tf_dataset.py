"""A sequence as a `tf.data.Dataset`."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import ConfigError
from ..loader.position import Mover, Position
from .caller import calls_under_way
from .own_step import has_own_step, refuse_row_weights
from .readers import follow_initial_epoch, padded_further, refuse_predict
from .serving import ServingSequence


def to_tf_dataset(sequence: ServingSequence) -> tf.data.Dataset:
    position = sequence._position
    length = None  # The rest of a resumed epoch is shorter than the passes after it.
    if not _resumed_steps(position) and not position.epoch.earlier:
        length = len(sequence)

    def batches() -> Iterator[Any]:
        skipped = _resumed_steps(position)
        _start_pass(sequence, own_dataset(), is_short=length is None)
        for count, batch in enumerate(sequence):
            if not count and length not in (None, remaining := len(sequence) - skipped):
                raise ConfigError(
                    f"This epoch has {remaining} batches, but the dataset was made with {length}: the data has grown "
                    "or shrunk, or was resumed from a state. Call to_tf_dataset() again, or pass the sequence itself."
                )
            if not count and _goes_to_own_step(own_dataset()):
                refuse_row_weights(position.loader.layout, batch)
            yield batch

    dataset = tf.data.Dataset.from_generator(batches, output_signature=_signature(sequence))
    if length is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    own_dataset = weakref.ref(dataset)
    return dataset


def _start_pass(sequence: ServingSequence, dataset: tf.data.Dataset | None, *, is_short: bool) -> None:
    """Follow or refuse the call of Keras that reads it. `is_short` says that it was made in a resumed epoch."""
    position = sequence._position
    is_short = is_short and position.place.mover is Mover.USER and bool(position.place.step or position.epoch.earlier)
    for call in calls_under_way():
        data = call.variables.get("x")
        if not isinstance(data, tf.data.Dataset):
            continue
        if data is dataset:
            refuse_predict(position.loader.settings, call)
        steps = call.variables.get("steps_per_epoch")
        if call.variables.get("initial_epoch") and not call.callback:
            follow_initial_epoch(sequence, call, steps or int(data.cardinality()))
        if is_short and call.method == "fit" and not steps:
            raise ConfigError(
                "The first pass over this dataset is only the rest of a resumed epoch, and fit would cut every "
                "later epoch to that length. Pass the sequence itself to fit, or resume with set_epoch."
            )


def _goes_to_own_step(dataset: tf.data.Dataset | None) -> bool:
    calls = [call for call in calls_under_way() if call.variables.get("x") is dataset and call.method != "predict"]
    return any(has_own_step(call.variables.get("self"), training=call.method == "fit") for call in calls)


def _resumed_steps(position: Position) -> int:
    if position.place.mover is Mover.USER:
        return position.place.step
    return 0


def _signature(sequence: ServingSequence) -> Any:
    """The sides that may vary are None. At native size, two paddings of one batch show which they are."""
    epoch = sequence._epoch
    first = second = sequence._look(epoch, 0)
    if epoch.loader.settings.pad_to_multiple:
        second = sequence._look(padded_further(epoch), 0)

    def spec(array: Any, other: Any) -> tf.TensorSpec:
        array = tf.convert_to_tensor(array)
        sides = list(array.shape)
        for axis, (side, other_side) in enumerate(zip(array.shape, np.shape(other), strict=True)):
            if side != other_side:
                sides[axis] = None
        if sides and not epoch.loader.settings.drop_remainder:
            sides[0] = None
        return tf.TensorSpec(sides, array.dtype)

    return tf.nest.map_structure(spec, first, second)
