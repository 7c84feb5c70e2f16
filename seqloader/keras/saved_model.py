"""A trained model from its file."""

from __future__ import annotations

import os

import keras

from ..errors import ConfigError, describe_error


def load_model(path: str) -> keras.Model:
    """For predicting, so a custom loss or metric need not be there."""
    if not os.path.exists(path):
        raise ConfigError(f'The model {path} does not exist. Save one with model.save("model.keras").')
    try:
        return keras.models.load_model(path, compile=False)
    except Exception as error:  # Keras passes on whatever its formats and layers raise.
        raise ConfigError(
            f"Keras cannot load {path}: {describe_error(error):.300}. If the model has layers of your own, load it in "
            "Python and use sl.Predictor."
        ) from None
