"""The Sequence classes, and how they follow what Keras does with them."""

import os
import sys
from importlib.util import find_spec
from typing import Any

import keras

# Legacy Keras, the package `tf_keras`, accepts only its own Sequences and callbacks, so ours are both kinds.
SEQUENCE_BASES: tuple[Any, ...] = (keras.utils.Sequence,)
CALLBACK_BASES: tuple[Any, ...] = (keras.callbacks.Callback,)
ADAPTER_MODULES = {keras.utils.Sequence.__module__}
_LEGACY_IS_SELECTED = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
if "tf_keras" in sys.modules or (_LEGACY_IS_SELECTED and find_spec("tf_keras")):
    import tf_keras

    SEQUENCE_BASES += (tf_keras.utils.Sequence,)
    CALLBACK_BASES += (tf_keras.callbacks.Callback,)
    ADAPTER_MODULES.add(tf_keras.utils.unpack_x_y_sample_weight.__module__)  # It lives beside the adapters.
