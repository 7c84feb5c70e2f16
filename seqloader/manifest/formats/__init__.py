"""Manifests as files: pickle, Parquet and CSV."""
