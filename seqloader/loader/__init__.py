"""From an epoch's plan to batches: cursors, threads, look-ahead and buffers. Nothing here imports Keras."""

from .epoch import Epoch
from .loader import Loader
from .options import parse_options
from .patches import Patches
from .views import Views

__all__ = ["Epoch", "Loader", "Patches", "Views", "parse_options"]
