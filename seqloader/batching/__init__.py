"""From an epoch's plan to batches: threads, look-ahead and buffers. Nothing here knows Keras."""

from .feed import Epoch, Feed
from .options import parse_options

__all__ = ["Epoch", "Feed", "parse_options"]
