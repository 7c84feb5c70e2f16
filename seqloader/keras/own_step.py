"""What Keras's own train and test steps need of a batch's weights. A custom step gets the batch as it is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import tree

from ..errors import ConfigError
from ..fields import Layout, pictures_among
from ..images.settings import Size


class Padding(NamedTuple):
    """Of one field's array in a batch at native size."""

    shape: tuple[int, ...]
    sizes: Sequence[Size]  # of its pictures without it

    def weights(self) -> np.ndarray:
        """0 on the padding. Keras divides by all pixels, so each picture's have a mean of 1.

        Their last axis of 1 lets them suit a loss for each pixel, for each channel, and for each picture.
        """
        weights = np.zeros((len(self.sizes), *self.shape[-3:-1]), np.float32)
        for picture, (height, width) in zip(weights, self.sizes, strict=True):
            picture[:height, :width] = picture.size / (height * width)
        return weights.reshape(*self.shape[:-1], 1)


def has_own_step(model: Any, *, training: bool) -> bool:
    step = getattr(model, "train_step" if training else "test_step", None)
    return getattr(step, "__module__", "").startswith(("keras.", "tf_keras."))


def padded_targets(layout: Layout) -> list[str]:
    """The names of those whose padding would count. A loss leaves out an `ignore_id` by itself."""
    pictures = pictures_among(tree.flatten(layout.part("target")))
    return [field.name for field in pictures if field.size is None and getattr(field, "ignore_id", None) is None]


def refuse_row_weights(layout: Layout, batch: Any) -> None:
    """Keras would spread a weight for each row along the last axes of a picture."""
    if layout.part("weight") is None or not isinstance(batch, tuple | list) or len(batch) != 3:
        return
    fields, targets, weights = tree.flatten(layout.part("weight")), tree.flatten(batch[1]), tree.flatten(batch[2])
    if len(weights) == 1:
        fields, weights = fields * len(targets), weights * len(targets)
    for field, target, weight in zip(fields, targets, weights, strict=False):
        if len(np.shape(target)) >= 4 and np.shape(weight)[1:] in ((), (1,)) and not getattr(field, "shape", None):
            raise ConfigError(
                f"{field} gives one weight a row, but its target is a picture, so Keras's losses would weigh pixel "
                f"columns. Pass Values({field.name!r}, shape=(1, 1)), or shape=1 for a loss of one number a picture."
            )


def without_padding(layout: Layout, batch: Any, paddings: Mapping[str, Padding], model: Any) -> Any:
    """The batch with weights that leave out the padding of its targets, times any that it had."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        return batch
    fields, targets = tree.flatten(layout.part("target")), tree.flatten(batch[1])
    given = tree.flatten(batch[2] if len(batch) == 3 else None)
    if len(given) == 1:
        given *= len(targets)
    if not len(fields) == len(targets) == len(given):  # The user's code has made other targets.
        return batch
    names, weights = padded_targets(layout), []
    for field, target, weight in zip(fields, targets, given, strict=True):
        shape, padding = tuple(np.shape(target)), paddings.get(field.name)
        if weight is None:
            weight = np.ones(shape[:1] + (1,) * (len(shape) - 1), np.float32)
        if field.name in names and padding and shape[:-1] == padding.shape[:-1]:
            weight = np.asarray(weight, np.float32)
            weight = weight.reshape(weight.shape + (1,) * (len(shape) - weight.ndim)) * padding.weights()
        weights.append(weight)
    return batch[0], batch[1], _like_outputs(model, batch[1], weights)


def _like_outputs(model: Any, targets: Any, weights: list[Any]) -> Any:
    """Keras brings the targets into the structure of the model's outputs, but not the weights."""
    if len(weights) == 1:
        return weights[0]
    packed = tree.pack_sequence_as(targets, weights)
    if isinstance(packed, dict) and isinstance(getattr(model, "output", None), list | tuple):
        if set(model.output_names) == set(packed):
            return tuple(packed[name] for name in model.output_names)
        return tuple(weights)
    return packed
