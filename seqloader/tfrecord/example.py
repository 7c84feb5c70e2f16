"""`tf.train.Example` and the tensors that `tf.io.serialize_tensor` writes.

Their protocol buffer messages are declared here, so that using them does not import TensorFlow.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ..errors import ShardError, listed

BYTES, FLOAT, INT64 = "bytes_list", "float_list", "int64_list"

# Each field is (name, number, type); a type in a list repeats.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "BytesList": [("value", 1, ["bytes"])],
    "FloatList": [("value", 1, ["float"])],
    "Int64List": [("value", 1, ["int64"])],
    "Feature": [(BYTES, 1, "BytesList"), (FLOAT, 2, "FloatList"), (INT64, 3, "Int64List")],
    "Features": [("feature", 1, ["Features.FeatureEntry"])],
    "Features.FeatureEntry": [("key", 1, "string"), ("value", 2, "Feature")],  # Nested, it declares a map.
    "ListEntry": [("key", 1, "string")],
    "FeatureLists": [("feature_list", 1, ["ListEntry"])],
    # A SequenceExample is an Example with a second field.
    "Example": [("features", 1, "Features"), ("feature_lists", 2, "FeatureLists")],
    "Dimension": [("size", 1, "int64")],
    "Shape": [("dim", 2, ["Dimension"])],
    "Tensor": [("dtype", 1, "int32"), ("tensor_shape", 2, "Shape"), ("tensor_content", 4, "bytes")],
}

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
TENSOR_CODES = {name: code for code, name in _TENSOR_TYPES.items()}  # the dtypes that `serialize_tensor` takes


def _message_classes(*names: str) -> list[Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="seqloader.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        if "." in message_name:
            message = file.message_type[-1].nested_type.add(name=message_name.split(".")[1])
            message.options.map_entry = True
        else:
            message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            if isinstance(declared, list):
                type_name, label = declared[0], kinds.LABEL_REPEATED
            else:
                type_name, label = declared, kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if type_name in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


_Example, _Tensor = _message_classes("Example", "Tensor")


class Feature(NamedTuple):
    """One list of values in a record."""

    kind: str  # BYTES, FLOAT or INT64; empty for a feature that has no list at all
    values: Sequence[Any]


def serialize_example(features: Mapping[str, Feature]) -> bytes:
    """A `tf.train.Example` of `features`. Equal features give equal bytes."""
    message = _Example()
    for key, feature in features.items():
        getattr(message.features.feature[key], feature.kind).value.extend(feature.values)
    return bytes(message.SerializeToString(deterministic=True))


def parse_message(data: bytes) -> Any:
    """A record's `data` as a protocol buffer: an Example or a SequenceExample."""
    try:
        return _Example.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ShardError("holds data that is not a tf.train.Example", "Read it with tf.data.") from None


def features_of(message: Any) -> dict[str, Feature]:
    features = {}
    for key, feature in message.features.feature.items():
        if lists := feature.ListFields():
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
    message = _Tensor(dtype=TENSOR_CODES[array.dtype.name], tensor_content=content)
    message.tensor_shape.SetInParent()
    for size in array.shape:
        message.tensor_shape.dim.add(size=size)
    return bytes(message.SerializeToString())


def parse_tensor(data: bytes) -> np.ndarray | None:
    """The array, if the bytes are a serialized tensor of numbers."""
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return None
    try:
        message = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape = [dimension.size for dimension in message.tensor_shape.dim]
    if message.dtype not in _TENSOR_TYPES or any(size < 0 for size in shape):
        return None
    dtype = np.dtype(_TENSOR_TYPES[message.dtype])
    if len(message.tensor_content) != math.prod(shape) * dtype.itemsize:
        return None
    return np.frombuffer(message.tensor_content, dtype).reshape(shape).copy()
