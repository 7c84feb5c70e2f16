"""The packed pictures of many records at once, with as little Python as can be.

Keras's own step needs the GIL too, and parsing a record holds it for longer than reading does. So each record is
parsed once; after that, one checksum shows that its pictures still lie where they were found.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from ..images.codecs import PackedStack
from ..tfrecord.example import parse_message
from ..tfrecord.framing import HEADER_BYTES
from ..tfrecord.metadata import StoredPicture
from ..tfrecord.records import RecordSet


class StackReader:
    """For pictures that all records hold in one shape and dtype."""

    def __init__(self, records: RecordSet, pictures: Sequence[StoredPicture]) -> None:
        self._records, self._pictures = records, pictures
        # For each record: its checksum, then where each picture starts and ends. A 0 among those
        # means that it has not been parsed, or that another thread is still writing them.
        self._layouts = np.zeros((len(records), 1 + 2 * len(pictures)), np.uint32)

    def read(self, records: np.ndarray) -> list[PackedStack]:
        framed, layouts = self._records.read_framed(records), self._layouts[records].tolist()
        for n, (data, layout) in enumerate(zip(framed, layouts, strict=True)):
            if 0 in layout[1:] or crc32c(data) != layout[0]:
                self._layouts[records[n]] = layouts[n] = self._find_layout(records.item(n), data)
        views = [(memoryview(data), layout) for data, layout in zip(framed, layouts, strict=True)]
        return [
            PackedStack(
                picture.codec,
                [view[layout[2 * n + 1] : layout[2 * n + 2]] for view, layout in views],
                picture.shape or (),
                np.dtype(picture.dtype),
            )
            for n, picture in enumerate(self._pictures)
        ]

    def _find_layout(self, record: int, framed: bytes) -> list[int]:
        features = parse_message(self._records.unframe(record, framed)).features.feature
        layout = [crc32c(framed)]
        for picture in self._pictures:
            data = features[picture.key].bytes_list.value[0]
            start = framed.index(data, HEADER_BYTES)
            layout += start, start + len(data)
        return layout

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._records, self._pictures)
