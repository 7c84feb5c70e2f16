"""Finding bad files and wrong pairs before training, and describing what a manifest holds."""

from .report import Report, check_manifest
from .stats import Stats, manifest_stats
