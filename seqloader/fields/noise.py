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
    """Random float32 values, new for every sample of every epoch.

    Args:
        shape: of one sample's values.
        distribution: "normal", or "uniform" in [0, 1).
        name: its key in a transform's sample. Fields with different names get independent values.
        view: with `views=`, "all" gives each view values of its own.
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
