"""A row's pictures in both of the forms that a shard may store."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..sources import FileSource
from ..sources.decoding import Decoder
from ..sources.pair_warnings import Origin


class ReadPicture(NamedTuple):
    original: bytes
    pixels: np.ndarray
    origin: Origin


def read_pictures(source: FileSource, decoder: Decoder, row: int) -> list[ReadPicture]:
    fetched = source.fetch([row])
    columns = decoder.decode(source, [row], fetched)
    pictures = []
    for field, (value,) in zip(source.fields, fetched, strict=True):
        (pixels,), (origin,) = columns[field.name]
        assert origin is not None
        pictures.append(ReadPicture(value.data, pixels, origin))
    return pictures
