"""Legacy Keras, the package `tf_keras`. It accepts only its own Sequences and callbacks, so ours are both kinds."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from typing import Any

_SELECTED = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")

SEQUENCE_BASES: tuple[Any, ...] = ()
CALLBACK_BASES: tuple[Any, ...] = ()
ADAPTER_MODULE: str | None = None

if "tf_keras" in sys.modules or (_SELECTED and find_spec("tf_keras")):
    import tf_keras

    SEQUENCE_BASES = (tf_keras.utils.Sequence,)
    CALLBACK_BASES = (tf_keras.callbacks.Callback,)
    ADAPTER_MODULE = tf_keras.utils.unpack_x_y_sample_weight.__module__  # It lives beside the adapters.
