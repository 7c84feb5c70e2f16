"""A row's values in the forms that a shard may store."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..images.settings import Size
from ..sources import ManifestSource
from ..sources.decoding import Decoder


class ReadPicture(NamedTuple):
    original: Any  # the file's bytes, if it came from one
    pixels: np.ndarray  # or the numbers of a `Values`
    original_size: Size | None = None
    lossy: bool = False
    turned: bool = False  # whether it has an EXIF orientation


def read_pictures(source: ManifestSource, decoder: Decoder, row: int) -> list[ReadPicture]:
    fetched = source.fetch([row])
    columns = decoder.decode(source, [row], fetched)
    pictures = []
    for field, (value,) in zip(source.fields, fetched, strict=True):
        (pixels,), _, (origin,) = columns[field.name]
        if origin is None:
            pictures.append(ReadPicture(value.data, pixels))
        else:
            pictures.append(ReadPicture(value.data, pixels, origin.size, origin.lossy, origin.turned))
    return pictures
