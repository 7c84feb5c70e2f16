"""Random inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import require_choice
from .base import Field, Table, View, parse_shape, parse_view


class Noise(Field):
    """A field of random float32 values, as `(batch, *shape)`.

    Every sample gets its own. They are new in each epoch of training, and fixed in the other modes.

    Args:
        shape: The values of one sample have this shape. One number gives a vector of that length.
        distribution: "normal" has mean 0 and standard deviation 1, and "uniform" is from 0 up to 1.
        name: This is the field's key in a transform's sample. Fields with different names get independent values.
        view: In a sequence with `views=`, "all" adds an axis of views, and gives each view values of its own.
    """

    kind = "noise"

    def __init__(
        self,
        shape: int | tuple[int, ...],
        *,
        distribution: str = "normal",
        name: str = "noise",
        view: View | None = None,
    ) -> None:
        require_choice("distribution", distribution, ("normal", "uniform"))
        self.shape = parse_shape("shape", shape)
        self.distribution = distribution
        self.name, self.view = name, parse_view(view)

    def read_table(self, df: pd.DataFrame, earlier: Any) -> NoiseTable:
        return NoiseTable(self.shape, self.distribution)


@dataclass(frozen=True, eq=False)
class NoiseTable(Table):
    shape: tuple[int, ...]
    distribution: str

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        if self.distribution == "normal":
            return np.stack([rng.standard_normal(self.shape, dtype=np.float32) for rng in generators])
        return np.stack([rng.random(self.shape, dtype=np.float32) for rng in generators])

    def identity(self) -> bytes:
        return b""
