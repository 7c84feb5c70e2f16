"""TensorFlow's protocol buffer messages, declared here so that using them does not import TensorFlow."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (name, number, type); a type in a list repeats.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "BytesList": [("value", 1, ["bytes"])],
    "FloatList": [("value", 1, ["float"])],
    "Int64List": [("value", 1, ["int64"])],
    "Feature": [
        ("bytes_list", 1, "BytesList"),
        ("float_list", 2, "FloatList"),
        ("int64_list", 3, "Int64List"),
    ],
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


def _build_pool() -> Any:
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
    return pool


_POOL = _build_pool()
ExampleMessage = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))
TensorMessage = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Tensor"))
