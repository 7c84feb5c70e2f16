"""A folder to a manifest, in whatever layout it lies."""

from .infer import build_manifest
