"""The pictures of many of our own records at once, with as little Python as can be.

Keras's own step needs the GIL too, and parsing a record holds it for longer than reading does. So each record is
parsed once; after that, one checksum shows that its pictures still lie where they were found.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from ..images import PixelSettings, check_dimensions, jpeg
from ..images.codecs import JPEG, ORIGINAL, Encoded, Encoding
from ..images.settings import Size
from ..tfrecord.example import parse_message
from ..tfrecord.framing import HEADER_BYTES
from ..tfrecord.metadata import BESIDE_JPEG, StoredPicture
from ..tfrecord.records import RecordSet
from .base import Fetched

_Headers = tuple[tuple[Encoding, Size | None], ...]  # the encoding and the original size of each picture of a record


class SpanReader:
    def __init__(self, records: RecordSet, pictures: Sequence[tuple[StoredPicture, PixelSettings | None]]) -> None:
        """`pictures` pairs each stored picture with the settings that are still to be applied to it."""
        self._records, self._pictures = records, pictures
        # For each record: its checksum, then where each picture starts and ends.
        self._spans = np.zeros((len(records), 1 + 2 * len(pictures)), np.uint32)
        # None until the record's spans are there. It is written after them and read before, so threads need no lock.
        self._headers = np.full(len(records), None, object)
        self._distinct_headers: dict[_Headers, _Headers] = {}

    def read(self, records: np.ndarray) -> Fetched:
        framed = self._records.read_framed(records)
        headers = self._headers[records].tolist()
        spans = self._spans[records].tolist()
        for n, data in enumerate(framed):
            if headers[n] is None or crc32c(data) != spans[n][0]:
                headers[n], spans[n] = self._parse(records.item(n), data)
        parsed = list(zip([memoryview(data) for data in framed], headers, spans, strict=True))
        return [
            [
                Encoded(header[n][0], view[span[2 * n + 1] : span[2 * n + 2]], header[n][1])
                for view, header, span in parsed
            ]
            for n in range(len(self._pictures))
        ]

    def _parse(self, record: int, framed: bytes) -> tuple[_Headers, list[int]]:
        features = parse_message(self._records.unframe(record, framed)).features.feature
        spans, found = [crc32c(framed)], []
        for picture, remaining in self._pictures:
            data = features[picture.key].bytes_list.value[0]
            start = framed.index(data, HEADER_BYTES)
            spans += start, start + len(data)
            found.append((stored_encoding(features, picture, data, remaining), _original_size(features, picture)))
        headers = self._distinct_headers.setdefault(tuple(found), tuple(found))
        self._spans[record] = spans
        self._headers[record] = headers
        return headers, spans

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._records, self._pictures)


def stored_encoding(features: Any, picture: StoredPicture, data: bytes, remaining: PixelSettings | None) -> Encoding:
    if picture.codec == ORIGINAL:
        return Encoding(ORIGINAL, remaining)
    shape = tuple(features[picture.shape_key].int64_list.value)
    if len(shape) > 1:
        check_dimensions(*shape[:2])
    dtype = np.dtype(features[picture.dtype_key].bytes_list.value[0].decode())
    if picture.codec == JPEG and not data.startswith(jpeg.SIGNATURE):
        return Encoding(BESIDE_JPEG, remaining, shape, dtype)
    return Encoding(picture.codec, remaining, shape, dtype)


def _original_size(features: Any, picture: StoredPicture) -> Size | None:
    if picture.original_size_key in features:
        return tuple(features[picture.original_size_key].int64_list.value)
    if picture.settings.size is None:
        return tuple(features[picture.shape_key].int64_list.value[:2])
    return None
