"""Where the values of a row come from: files, shards, other people's records, and a cache around any of them."""

from .cache import MEMORY_LIMIT, cached
from .defaults import INPUT_COLUMNS, default_field, default_layout, open_source
from .foreign import ForeignSource
from .manifest import ManifestSource, call_read, is_plain
from .shards import RecordSource, ShardSource, match_picture, remaining_settings, stored_encoding
from .source import Source, decode_fetched, decode_rows, refuse_other_proportions
from .survey import learned, surveyed, surveyed_rows
