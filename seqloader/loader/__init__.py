"""From an epoch's plan to batches: cursors, threads, look-ahead and buffers. Nothing here imports Keras."""

from .epoch import Epoch
from .loader import Loader
from .options import parse_options

__all__ = ["Epoch", "Loader", "parse_options"]
