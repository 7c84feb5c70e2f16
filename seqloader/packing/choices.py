"""The codec of each picture and the size of a shard, chosen from a sample of the rows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..concurrency import map_in_order
from ..errors import ConfigError, listed, require_choice
from ..images import BANDS, MASK
from ..images.codecs import JPEG, ORIGINAL, PIXEL_CODECS, encode
from ..manifest import evenly_spaced_rows
from ..sources import ManifestSource
from ..sources.decoding import Decoder
from .pictures import read_pictures

CODECS = ("auto", *PIXEL_CODECS, ORIGINAL)

_SAMPLED_ROWS = 8
_JPEG_RATIO = 6  # About what quality 95 makes of a photo.
_SHARD_BYTES = 128 << 20
_MAX_ROWS_IN_A_SHARD = 4096


def choose_codecs_and_shard_size(source: ManifestSource, codec: str | Mapping[str, str]) -> tuple[list[str], int]:
    """The codec of each field, and the number of rows that makes a shard of a handy size."""
    names = [field.name for field in source.fields]
    if isinstance(codec, Mapping):
        asked = dict(codec)
    else:
        asked = dict.fromkeys(names, codec)
    if unknown := [name for name in asked if name not in names]:
        raise ConfigError(f"codec names {listed(unknown)}, but the fields are {listed(names)}.")
    for choice in asked.values():
        require_choice("codec", choice, CODECS)

    decoder = Decoder()

    has_files = [source.holds_files(field) for field in source.fields]

    def measure(row: int) -> list[tuple[int, int, int, bool]]:
        figures = []
        for picture, is_file in zip(read_pictures(source, decoder, row), has_files, strict=True):
            original = 0
            if is_file:
                original = len(picture.original)
            figures.append((original, len(encode(picture.pixels, "zstd").data), picture.pixels.nbytes, picture.lossy))
        return figures

    rows = evenly_spaced_rows(len(source.df), _SAMPLED_ROWS)
    means = np.mean(list(map_in_order(measure, rows)), axis=0)
    codecs, row_bytes = [], 1.0
    for name, is_file, (original, zstd, raw, lossy_share) in zip(names, has_files, means, strict=True):
        choice = asked.get(name, "auto")
        if choice == "auto":
            photos = lossy_share > 0.5 and source.settings[name].color_mode != MASK
            choice = "zstd"
            if photos and original < zstd:
                choice = ORIGINAL
        if choice == ORIGINAL and not is_file:  # An array has no file, so its pixels are all that there is to keep.
            choice = "zstd"
        if choice == JPEG and (name not in source.settings or source.settings[name].color_mode in (MASK, BANDS)):
            choice = "zstd"
        codecs.append(choice)
        jpeg = lossy_share * raw / _JPEG_RATIO + (1 - lossy_share) * zstd
        bytes_by_codec = {ORIGINAL: original, "raw": raw, JPEG: jpeg}
        row_bytes += bytes_by_codec.get(choice, zstd)
    return codecs, int(np.clip(_SHARD_BYTES // row_bytes, 1, _MAX_ROWS_IN_A_SHARD))
