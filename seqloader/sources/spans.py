"""The pictures of many of our own records at once, with as little Python as can be.

Keras's own step needs the GIL too, and parsing a record holds it for longer than reading does. So each record is
parsed once; after that, one checksum shows that its pictures still lie where they were found.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from ..images import PixelSettings
from ..images.codecs import ORIGINAL, Encoded, Encoding
from ..images.decode.decoded import check_dimensions
from ..tfrecord.example import parse_message
from ..tfrecord.framing import HEADER_BYTES
from ..tfrecord.metadata import StoredPicture
from ..tfrecord.records import RecordSet
from .base import Fetched
from .matching import remaining_settings

_Encodings = tuple[Encoding, ...]  # of each picture of a record


class SpanReader:
    def __init__(self, records: RecordSet, pictures: Sequence[tuple[StoredPicture, PixelSettings]]) -> None:
        """`pictures` pairs each stored picture with the settings that its field asks for."""
        self._records, self._pictures = records, pictures
        self._remaining = [remaining_settings(picture, asked) for picture, asked in pictures]
        # For each record: its checksum, then where each picture starts and ends.
        self._spans = np.zeros((len(records), 1 + 2 * len(pictures)), np.uint32)
        # None until the record's spans are there. It is written after them and read before, so threads need no lock.
        self._encodings = np.full(len(records), None, object)
        self._distinct_encodings: dict[_Encodings, _Encodings] = {}

    def read(self, records: np.ndarray) -> Fetched:
        framed = self._records.read_framed(records)
        encodings = self._encodings[records].tolist()
        spans = self._spans[records].tolist()
        for n, data in enumerate(framed):
            if encodings[n] is None or crc32c(data) != spans[n][0]:
                encodings[n], spans[n] = self._parse(records.item(n), data)
        parsed = list(zip([memoryview(data) for data in framed], encodings, spans, strict=True))
        return [
            [Encoded(encoding[n], view[span[2 * n + 1] : span[2 * n + 2]]) for view, encoding, span in parsed]
            for n in range(len(self._pictures))
        ]

    def _parse(self, record: int, framed: bytes) -> tuple[_Encodings, list[int]]:
        features = parse_message(self._records.unframe(record, framed)).features.feature
        spans, found = [crc32c(framed)], []
        for (picture, _), remaining in zip(self._pictures, self._remaining, strict=True):
            data = features[picture.key].bytes_list.value[0]
            start = framed.index(data, HEADER_BYTES)
            spans += start, start + len(data)
            found.append(_encoding(features, picture, remaining))
        encodings = self._distinct_encodings.setdefault(tuple(found), tuple(found))
        self._spans[record] = spans
        self._encodings[record] = encodings
        return encodings, spans

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._records, self._pictures)


def _encoding(features: Any, picture: StoredPicture, remaining: PixelSettings | None) -> Encoding:
    if picture.codec == ORIGINAL:
        return Encoding(ORIGINAL, remaining)
    shape = tuple(features[picture.shape_key].int64_list.value)
    check_dimensions(*shape[:2])
    dtype = np.dtype(features[picture.dtype_key].bytes_list.value[0].decode())
    return Encoding(picture.codec, remaining, shape, dtype)
