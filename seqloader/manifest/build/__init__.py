"""Building a manifest from a folder: patterns match its files, and their placeholders pair them."""

from .pairing import build_manifest
from .patterns import DEFAULT_PATTERNS, Pattern

__all__ = ["DEFAULT_PATTERNS", "Pattern", "build_manifest"]
