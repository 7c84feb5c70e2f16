"""Manifests as CSV files."""
