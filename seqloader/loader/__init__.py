"""From an epoch's plan to batches, and the position in the data. Nothing here knows of Keras."""

from .bad_rows import ONLY_IN_TRAINING
from .batch import Batch, parts_of
from .loader import Loader, checked_index
from .patches import Patches
from .plan import Plan, Segment
from .settings import BatchTransform, Settings, parse_settings
from .views import Views
