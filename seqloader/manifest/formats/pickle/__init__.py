"""Manifests as pickled DataFrames."""
