"""Every random choice comes from a generator keyed by what it is for, so none depends on timing."""

from __future__ import annotations

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    # Saved states rely on these numbers.
    ORDER = 0
    LEFT_OVER = 1
    TRANSFORM = 2
    NOISE = 3
    REPLACEMENT = 4


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *key))))
