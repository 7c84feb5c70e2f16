"""Which rows come when. A sampler is any function `(df, epoch, rng) -> row positions`."""

from .episodes import Episodes, refuse_cut_episodes
from .orders import (
    Balanced,
    ClassRuns,
    InOrder,
    Sampler,
    Shuffle,
    Weighted,
    class_codes,
    keeps_rows_together,
    row_weights,
    runs_across_epochs,
    substitute_classes,
    unit_length,
)
