"""The numbers in the features of other people's TFRecords."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import SampleError
from ...fields import Values
from ...images import image_format
from ...tfrecord.example import BYTES, FLOAT, Feature, parse_tensor


def only_value(features: Mapping[str, Feature], key: str) -> Feature:
    feature = features.get(key)
    if feature is None or not feature.values:
        raise SampleError(f"has no value under the key {key!r}", "Write the record again.")
    if feature.kind == BYTES and len(feature.values) > 1:
        raise SampleError(f"has {len(feature.values)} byte strings under {key!r}, not one", "Read it with tf.data.")
    return feature


def as_cell(features: Mapping[str, Feature], key: str) -> Any:
    """A feature as `read=` gets it: its bytes, its one number, or an array of its numbers."""
    feature = only_value(features, key)
    if feature.kind == BYTES or len(feature.values) == 1:
        return feature.values[0]
    return numbers_in(feature, None)


def read_values(features: Mapping[str, Feature], field: Values) -> np.ndarray:
    arrays = [numbers_in(only_value(features, key), field.raw_dtype) for key in field.columns]
    if len({array.shape for array in arrays}) > 1:
        raise SampleError(f"has lists of different lengths under {field.columns}", "Read each alone.")
    one_row = field.join_columns([array[None] for array in arrays])
    return field.convert(one_row, field.dtype)[0, ...]


def numbers_in(feature: Feature, raw_dtype: str | None) -> np.ndarray:
    if feature.kind != BYTES:
        numbers = np.array(feature.values, np.float32 if feature.kind == FLOAT else np.int64)
        if numbers.size == 1:
            return numbers.reshape(())
        return numbers
    data = feature.values[0]
    if (tensor := parse_tensor(data)) is not None:
        return tensor
    if raw_dtype is None:
        if name := image_format(data):
            raise SampleError(f"holds a {name} file, not bare numbers", "Read it with Image or Mask.")
        remedy = "If they are binary numbers, name their type with Values(raw_dtype=). Text is read by Label."
        raise SampleError(f"holds {len(data):,} bare bytes, which start with {data[:12]!r}", remedy)
    if len(data) % (width := np.dtype(raw_dtype).itemsize):
        raise SampleError(f"holds {len(data):,} bytes, but each {raw_dtype} takes {width}", "Check raw_dtype=.")
    return np.frombuffer(data, raw_dtype).copy()
