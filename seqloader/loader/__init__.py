"""From an epoch's plan to batches: threads, look-ahead and buffers. Nothing here knows Keras."""

from .loader import Epoch, Loader
from .options import parse_options

__all__ = ["Epoch", "Loader", "parse_options"]
