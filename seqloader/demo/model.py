"""A small U-Net for each kind of target."""

from __future__ import annotations

from collections.abc import Callable
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ManifestError, require_count
from ..fields import Image, Mask, Picture
from ..images import BANDS
from ..sources import default_layout

if TYPE_CHECKING:
    import keras
    import pandas as pd

_FILTERS = 12
_LEARNING_RATE = 5e-3
_LOOKING_SIZE = 64


def small_unet(filters: int = _FILTERS) -> keras.Model:
    """Return an uncompiled U-Net from RGB in [0, 1] to one channel in [0, 1], of the same height and width.

    It takes pictures of any size whose sides are multiples of 4.

    Args:
        filters: The channels of the first level. The deeper ones have up to twice as many.
    """
    import keras

    picture, features = _unet_features(require_count("filters", filters))
    wireframe = keras.layers.Conv2D(1, 1, activation="sigmoid", name="wireframe")(features)
    return keras.Model(picture, wireframe, name="small_unet")


def unet_for(df: pd.DataFrame, targets: Picture | EllipsisType = ...) -> keras.Model:
    """Return a compiled U-Net whose last layer and loss suit a manifest's target.

    It reads every target once, to count a mask's classes. Its output has the height and width of its input, which must
    be multiples of 4.

    Args:
        df: A manifest of wireframes, masks, photos, or depth without NaN.
        targets: One field, as in `DataSequence`.
    """
    from ..keras.sequence import DataSequence

    target = default_layout(df, targets=targets).part("target")
    if target is None:
        raise ManifestError("unet_for needs pairs, but the manifest has no column Wireframe, Mask, Depth or Target.")
    with DataSequence(df, mode="val", size=_LOOKING_SIZE, inputs=target, targets=None) as batches:
        return compiled_unet(target, [batch[0] for batch in batches], zoom=1, steps=None)


def _unet_features(filters: int, sees_far: bool = False) -> tuple[Any, Any]:
    """The input, and the features for a last layer."""
    import keras
    from keras import layers

    def convolve(features: Any, *widths: int) -> Any:
        for width in widths:
            features = layers.Conv2D(width, 3, padding="same", activation="relu")(features)
        return features

    def join(smaller: Any, skip: Any) -> Any:
        return layers.Concatenate()([layers.UpSampling2D()(smaller), skip])

    render = keras.Input((None, None, 3), name="render")
    # Lines lie where the shade changes. Starting from local contrast saves the steps it takes to learn that.
    contrast = layers.Subtract()([render, layers.AveragePooling2D(3, strides=1, padding="same")(render)])
    contrast = layers.Activation("tanh")(layers.Rescaling(30)(contrast))
    fine = convolve(layers.Concatenate()([layers.Rescaling(2, -1)(render), contrast]), filters, filters)
    middle = convolve(layers.MaxPooling2D()(fine), 2 * filters)
    coarse = convolve(layers.MaxPooling2D()(middle), 2 * filters, 2 * filters)
    if sees_far:
        for rate in (2, 4, 8):
            wider = layers.Conv2D(2 * filters, 3, padding="same", dilation_rate=rate, use_bias=False)(coarse)
            coarse = layers.Add()([coarse, layers.ReLU()(layers.BatchNormalization(momentum=0.9)(wider))])
    middle = convolve(join(coarse, middle), filters)
    return render, convolve(join(middle, fine), filters)


def compiled_unet(target: Image | Mask, samples: list[np.ndarray], zoom: int, steps: int | None) -> keras.Model:
    """A model for targets like the `samples`, which are `zoom` times as large as its inputs.

    Its learning rate decays over `steps`, or stays if they are not known.
    """
    import keras
    from keras import layers

    channels = samples[0].shape[-1]
    loss: Any = "binary_crossentropy"
    picture, features = _unet_features(_FILTERS, sees_far=isinstance(target, Mask) or target.color_mode == BANDS)
    if isinstance(target, Mask):
        classes = int(max(ids.max(where=ids != target.ignore_id, initial=1) for ids in samples)) + 1
        counts = 1 + sum(np.bincount(ids[ids != target.ignore_id].astype(int), minlength=classes) for ids in samples)
        # Starting from each class's share saves the steps in which a model learns to answer "background" everywhere.
        shares = keras.initializers.Constant(np.log(counts / np.sum(counts)).tolist())
        output = layers.Conv2D(classes, 1, activation="softmax", bias_initializer=shares)(features)
        loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=target.ignore_id)
    elif target.color_mode == BANDS:  # Measurements come in any unit.
        output = layers.Rescaling(float(samples[0].std()), float(samples[0].mean()))(
            layers.Conv2D(channels, 1)(features)
        )
        loss = "mean_absolute_error"
    else:
        if zoom > 1:
            features = layers.UpSampling2D(zoom, interpolation="bilinear")(features)
        output = layers.Conv2D(channels, 1 if zoom == 1 else 3, padding="same", activation="sigmoid")(features)
        if channels > 1:  # Gray targets are often thin lines, for which this loss would settle on a blank page.
            loss = "mean_absolute_error"
    model = keras.Model(picture, output)
    rate = _LEARNING_RATE if steps is None else keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    model.compile(keras.optimizers.Adam(rate), loss)
    return model


def pixel_weights(target: Image | Mask, sample: np.ndarray) -> Callable[[Any, Any], Any]:
    """A `batch_transform` that adds weights: more for a mask's rare classes, and none for missing measurements."""

    def weigh_measurements(batch: Any, rng: Any) -> Any:
        is_known = np.isfinite(batch[1])
        return batch[0], np.where(is_known, batch[1], 0), is_known.all(axis=-1).astype(np.float32)

    if not isinstance(target, Mask):
        return weigh_measurements
    ids, counts = np.unique(sample, return_counts=True)
    weights = np.sqrt(counts.max() / counts)

    def weigh_classes(batch: Any, rng: Any) -> Any:
        return *batch, np.interp(batch[1][..., 0], ids, weights).astype(np.float32)

    return weigh_classes
