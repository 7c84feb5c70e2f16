"""`tf.train.Example` and serialized tensors. Their messages are declared here, so that TensorFlow is not imported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from ..errors import ShardError

BYTES, FLOAT, INT64 = "bytes_list", "float_list", "int64_list"
TENSOR_CODES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "int64": 9,
    "bool": 10,
    "uint16": 17,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}
_TENSOR_TYPES = {code: name for name, code in TENSOR_CODES.items()}


def _message(name: str, *fields: tuple[str, int, str], repeated: bool = False, **extras: Any) -> dict[str, Any]:
    """A message's descriptor. Each field is (name, number, type), and a type with a dot is another message."""
    label, declared = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL", []
    for field, number, kind in fields:
        typed = {"type": "TYPE_MESSAGE", "type_name": kind} if "." in kind else {"type": f"TYPE_{kind.upper()}"}
        declared.append({"name": field, "number": number, "label": label, **typed})
    return {"name": name, "field": declared, **extras}


_ENTRY = _message("FeatureEntry", ("key", 1, "string"), ("value", 2, ".Feature"), options={"map_entry": True})
_MESSAGES = [
    _message("BytesList", ("value", 1, "bytes"), repeated=True),
    _message("FloatList", ("value", 1, "float"), repeated=True),
    _message("Int64List", ("value", 1, "int64"), repeated=True),
    _message("Feature", (BYTES, 1, ".BytesList"), (FLOAT, 2, ".FloatList"), (INT64, 3, ".Int64List")),
    _message("Features", ("feature", 1, ".Features.FeatureEntry"), repeated=True, nested_type=[_ENTRY]),
    _message("Empty"),
    _message("Example", ("features", 1, ".Features"), ("feature_lists", 2, ".Empty")),  # or SequenceExample
    _message("Dimension", ("size", 1, "int64")),
    _message("Shape", ("dim", 2, ".Dimension"), repeated=True),
    _message("Tensor", ("dtype", 1, "int32"), ("shape", 2, ".Shape"), ("content", 4, "bytes")),
]
_CLASSES = message_factory.GetMessages(
    [descriptor_pb2.FileDescriptorProto(name="seqloader.proto", syntax="proto3", message_type=_MESSAGES)]
)


class Feature(NamedTuple):
    kind: str  # BYTES, FLOAT or INT64; empty for a feature that has no list at all
    values: Sequence[Any]


def serialize_example(features: Mapping[str, Feature]) -> bytes:
    """Equal features give equal bytes."""
    message = _CLASSES["Example"]()
    for key, feature in features.items():
        getattr(message.features.feature[key], feature.kind).value.extend(feature.values)
    return bytes(message.SerializeToString(deterministic=True))


def parse_message(data: bytes) -> Any:
    """A record's `data` as a protocol buffer. Anything but an Example raises `ShardError`."""
    try:
        message = _CLASSES["Example"].FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ShardError("holds data that is not a tf.train.Example", "Read it with tf.data.") from None
    if message.HasField("feature_lists"):
        raise ShardError("holds a tf.train.SequenceExample", "Parse it with tf.io.parse_sequence_example.")
    return message


def parse_example(data: bytes) -> dict[str, Feature]:
    features = {}
    for key, feature in parse_message(data).features.feature.items():
        if lists := feature.ListFields():
            descriptor, content = lists[0]
            features[key] = Feature(descriptor.name, content.value)
        else:
            features[key] = Feature("", ())
    return features


def serialize_tensor(array: np.ndarray) -> bytes:
    """`array` as `tf.io.serialize_tensor` writes it."""
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    message = _CLASSES["Tensor"](dtype=TENSOR_CODES[array.dtype.name], content=content)
    message.shape.SetInParent()
    for size in array.shape:
        message.shape.dim.add(size=size)
    return bytes(message.SerializeToString())


def parse_tensor(data: Any) -> np.ndarray | None:
    """The array, if `data` is a serialized tensor of numbers."""
    if not isinstance(data, bytes) or data[:1] != b"\x08" or data[2:3] != b"\x12":
        return None
    try:
        message = _CLASSES["Tensor"].FromString(data)
        shape = [dimension.size for dimension in message.shape.dim]
        return np.frombuffer(message.content, _TENSOR_TYPES[message.dtype]).reshape(shape).copy()
    except (DecodeError, KeyError, ValueError):
        return None
