"""The arrays that a model takes and gives, alone or in tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..fields import Field, Image, Mask
from ..images.settings import Size


def leaves(structure: Any) -> list[Any]:
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, tuple | list):
        return [leaf for item in structure for leaf in leaves(item)]
    return [structure]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, Mapping):
        return {key: map_leaves(function, item) for key, item in structure.items()}
    if isinstance(structure, list):
        return [map_leaves(function, item) for item in structure]
    if isinstance(structure, tuple):
        return tuple(map_leaves(function, item) for item in structure)
    return function(structure)


def with_leaves(structure: Any, values: list[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), structure)


def as_array(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):  # PyTorch converts neither a tensor with a gradient nor one on a GPU.
        tensor = tensor.detach().cpu()
    return np.asarray(tensor)


def predict_function(model: Any) -> Any:
    """What to call with a batch of inputs: a Keras model's method, or the user's function itself."""
    return getattr(model, "predict_on_batch", model)


def call_model(model: Any, inputs: Any, count: int) -> Any:
    """The outputs for a batch of `count` samples, as arrays."""
    outputs = map_leaves(as_array, predict_function(model)(inputs))
    shapes = [output.shape for output in leaves(outputs)]
    if not shapes or any(shape[:1] != (count,) for shape in shapes):
        raise ConfigError(
            f"The model gave the shapes {shapes!s:.80} for {count} samples. Return arrays with a row for each."
        )
    return outputs


def as_pictures(output: np.ndarray, input_size: Size) -> np.ndarray | None:
    """A batch of outputs as `(batch, height, width, channels)`, or None if they are no pictures."""
    if output.shape[1:] == input_size:  # As after an argmax.
        output = output[..., None]
    if output.ndim != 4 or (output.shape[1:3] == (1, 1) and input_size != (1, 1)):
        return None
    if output.dtype.name in ("float16", "bfloat16"):
        return output.astype(np.float32)
    return output


def holds_ids(values: np.ndarray, target: Field | None) -> bool:
    """Whether pictures hold class ids, between which there is nothing to interpolate."""
    one_channel = values.shape[-1] == 1
    if values.dtype.kind == "f":
        if not isinstance(target, Mask) or not one_channel:
            return False
        lowest = float(values.min())
        return np.array_equal(values, np.rint(values)) and (lowest >= 0 or lowest == target.ignore_id)
    if values.dtype in (np.uint8, np.uint16):
        return one_channel and not isinstance(target, Image)
    return True
