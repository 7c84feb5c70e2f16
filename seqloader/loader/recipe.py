"""What is done with rows to make a batch of them, apart from what each field says."""

from __future__ import annotations

from dataclasses import dataclass

from ..transforms import Transform
from .batch_transform import BatchTransform
from .patches import Patches
from .replace import RAISE, BadRowPolicy
from .views import Views


@dataclass(frozen=True)
class Recipe:
    training: bool = False
    views: Views | None = None
    patches: Patches | None = None
    transforms: tuple[Transform, ...] = ()
    pad_to_multiple: int | None = None  # set only at native size
    batch_transform: BatchTransform | None = None
    on_bad_row: BadRowPolicy = RAISE
    single_samples: bool = False  # whether each batch is one sample, which may then have any size
