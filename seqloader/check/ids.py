"""The pixels of each id in a column of masks, and whether a column evidently is one."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import SampleError
from ..images import MASK, Decoded, PixelSettings, prepare
from .columns import PictureColumn
from .packed import PackedPicture

_FEW_IDS = 32
_MOST_IDS = 256  # in one picture of a column that was not given as a Mask
_FLAT_SHARE = 0.8  # of pixels that equal their neighbour: more in a mask, and less in a photo with a palette
_BORDER_SHARE_OF_LINES = 0.4  # of their pixels; a region has far fewer
_MASK_WORD = re.compile(r"mask|label|seg|annot", re.IGNORECASE)
_DRAWING_WORD = re.compile(r"wireframe|sketch|drawing", re.IGNORECASE)
_STORED_IDS = PixelSettings(MASK)


@dataclass
class IdCounts:
    pixels: Counter[int] = field(default_factory=Counter)
    files: Counter[int] = field(default_factory=Counter)
    counted: int = 0  # pictures
    varied: int = 0  # pictures with more than one id
    with_palette: int = 0
    flat: float = 0  # the sum of the pictures' shares of pixels that equal their neighbour
    refused: int = 0  # pictures that give no ids
    reason: str = ""  # of the first of those

    def add(self, other: IdCounts) -> None:
        self.pixels.update(other.pixels)
        self.files.update(other.files)
        self.counted += other.counted
        self.varied += other.varied
        self.with_palette += other.with_palette
        self.flat += other.flat
        self.refused += other.refused
        self.reason = self.reason or other.reason

    def are_of_masks(self, column: PictureColumn) -> bool:
        if column.mask is not None:
            return True
        if not self.counted or self.refused > self.counted / 10:
            return False
        named = bool(_MASK_WORD.search(str(column.name)))
        if not named and (_DRAWING_WORD.search(str(column.name)) or self._are_lines_on_white()):
            return False
        if len(self.pixels) <= _FEW_IDS:
            return named or self.varied > 0
        return (named or self.with_palette == self.counted) and self.flat > _FLAT_SHARE * self.counted

    def _are_lines_on_white(self) -> bool:
        ink = 1 - self.pixels[255] / self.pixels.total()
        borders = 1 - self.flat / self.counted
        return ink < 0.5 and borders > _BORDER_SHARE_OF_LINES * ink

    def rows(self) -> list[tuple[int, int, float, int]]:
        """Each id with its pixels, their share of all, and the files that have it."""
        total = self.pixels.total()
        return [(id_, pixels, pixels / total, self.files[id_]) for id_, pixels in sorted(self.pixels.items())]


def count_ids(column: PictureColumn, cell: Any, decoded: Decoded) -> IdCounts:
    """Of one picture. They are the ids that the column's `Mask` gives, or else a plain one."""
    settings = _STORED_IDS
    if column.mask is None:
        if column.bands or not _may_be_mask(decoded):
            return IdCounts(refused=1, reason="is no mask")
    elif not isinstance(cell, PackedPicture):  # Shards hold the ids themselves.
        settings = replace(column.mask.pixel_settings(None, "stretch"), size=None)
    try:
        ids = prepare(decoded, settings)[..., 0]
    except SampleError as error:
        return IdCounts(refused=1, reason=f"{error.cause}. {error.remedy}".strip(" ."))
    present, counts = _histogram(ids)
    if column.mask is None and len(present) > _MOST_IDS:
        return IdCounts(refused=1, reason="is no mask")
    return IdCounts(
        pixels=Counter(dict(zip(present, counts, strict=True))),
        files=Counter(present),
        counted=1,
        varied=int(len(present) > 1),
        with_palette=int(decoded.palette is not None),
        flat=1 - np.count_nonzero(ids[:, 1:] != ids[:, :-1]) / ids.size,
    )


def _may_be_mask(decoded: Decoded) -> bool:
    """A quick look, which spares photos the count."""
    if decoded.lossy or decoded.only_bands:
        return False
    colors = decoded.pixels[::4, ::4, :3]
    return colors.shape[2] < 3 or bool((colors == colors[..., :1]).all())


def _histogram(ids: np.ndarray) -> tuple[list[int], list[int]]:
    if ids.dtype.kind != "u":
        present, counts = np.unique(ids, return_counts=True)
        return present.tolist(), counts.tolist()
    counts = np.bincount(ids.ravel())
    present = np.flatnonzero(counts)
    return present.tolist(), counts[present].tolist()
