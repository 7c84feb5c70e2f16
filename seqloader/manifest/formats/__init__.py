"""Manifests as files. Each of pickle, Parquet and CSV has a reader from bytes and a writer to bytes."""

from .load import load_manifest
from .save import save_manifest

__all__ = ["load_manifest", "save_manifest"]
