"""A U-Net small enough to train on a laptop's CPU."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers

from ..errors import require_count


def small_unet(filters: int = 12) -> keras.Model:
    """Return an uncompiled U-Net from RGB in [0, 1] to one channel in [0, 1], of the same height and width.

    It takes pictures of any size whose sides are multiples of 4.

    Args:
        filters: The first level has this many channels, and the deeper ones have up to twice as many.
    """
    filters = require_count("filters", filters)
    render = keras.Input((None, None, 3), name="render")
    # Lines lie where the shade changes. Starting from local contrast saves the steps it takes to learn that.
    contrast = layers.Subtract()([render, layers.AveragePooling2D(3, strides=1, padding="same")(render)])
    contrast = layers.Activation("tanh")(layers.Rescaling(30)(contrast))
    fine = _convolve(layers.Concatenate()([layers.Rescaling(2, -1)(render), contrast]), filters, filters)
    middle = _convolve(layers.MaxPooling2D()(fine), 2 * filters)
    coarse = _convolve(layers.MaxPooling2D()(middle), 2 * filters, 2 * filters)
    middle = _convolve(_join(coarse, middle), filters)
    fine = _convolve(_join(middle, fine), filters)
    wireframe = layers.Conv2D(1, 1, activation="sigmoid", name="wireframe")(fine)
    return keras.Model(render, wireframe, name="small_unet")


def _convolve(features: Any, *widths: int) -> Any:
    for width in widths:
        features = layers.Conv2D(width, 3, padding="same", activation="relu")(features)
    return features


def _join(smaller: Any, skip: Any) -> Any:
    return layers.Concatenate()([layers.UpSampling2D()(smaller), skip])
