"""`tf.train.Example` and the tensors that `tf.io.serialize_tensor` writes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import ShardError, listed
from .messages import ExampleMessage, TensorMessage

BYTES, FLOAT, INT64 = "bytes_list", "float_list", "int64_list"

_TENSOR_TYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_TENSOR_CODES = {name: code for code, name in _TENSOR_TYPES.items()}


class Feature(NamedTuple):
    """One list of values in a record."""

    kind: str  # BYTES, FLOAT or INT64; empty for a feature that has no list at all
    values: Sequence[Any]


def serialize_example(features: Mapping[str, Feature]) -> bytes:
    """A `tf.train.Example` of `features`. Equal features give equal bytes."""
    message = ExampleMessage()
    for key, feature in features.items():
        getattr(message.features.feature[key], feature.kind).value.extend(feature.values)
    return bytes(message.SerializeToString(deterministic=True))


def parse_message(data: bytes) -> Any:
    """A record's `data` as a protocol buffer: an Example or a SequenceExample."""
    try:
        return ExampleMessage.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ShardError("holds data that is not a tf.train.Example", "Read it with tf.data.") from None


def features_of(message: Any) -> dict[str, Feature]:
    """The features of a parsed `message`, by key."""
    features = {}
    for key, feature in message.features.feature.items():
        lists = feature.ListFields()
        if lists:
            descriptor, content = lists[0]
            features[key] = Feature(descriptor.name, content.value)
        else:
            features[key] = Feature("", ())
    return features


def parse_example(data: bytes) -> dict[str, Feature]:
    """The features in a record's `data`, by key. Anything but an Example raises `ShardError`."""
    message = parse_message(data)
    if message.HasField("feature_lists"):
        lists = listed(entry.key for entry in message.feature_lists.feature_list)
        raise ShardError(
            f"holds tf.train.SequenceExample records, with the feature lists {lists}, but only tf.train.Example "
            "can be read",
            "Parse them with tf.io.parse_sequence_example.",
        )
    return features_of(message)


def serialize_tensor(array: np.ndarray) -> bytes:
    """`array` as `tf.io.serialize_tensor` writes it."""
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    message = TensorMessage(dtype=_TENSOR_CODES[array.dtype.name], tensor_content=content)
    message.tensor_shape.SetInParent()
    for size in array.shape:
        message.tensor_shape.dim.add(size=size)
    return bytes(message.SerializeToString())


def is_tensor_type(dtype: np.dtype) -> bool:
    """Whether `serialize_tensor` takes arrays of `dtype`."""
    return dtype.name in _TENSOR_CODES


def parse_tensor(data: bytes) -> np.ndarray | None:
    """The array, if the bytes are a serialized tensor of numbers."""
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return None
    try:
        message = TensorMessage.FromString(data)
    except DecodeError:
        return None
    shape = [dimension.size for dimension in message.tensor_shape.dim]
    if message.dtype not in _TENSOR_TYPES or any(size < 0 for size in shape):
        return None
    dtype = np.dtype(_TENSOR_TYPES[message.dtype])
    if len(message.tensor_content) != math.prod(shape) * dtype.itemsize:
        return None
    return np.frombuffer(message.tensor_content, dtype).reshape(shape).copy()
