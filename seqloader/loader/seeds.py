import numpy as np

from ..transforms.streams import Streams


def SeededStreams(seed, before, positions, after):
    return Streams(
        [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*before, p, *after))) for p in positions]
    )
