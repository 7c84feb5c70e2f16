"""Building a manifest from a folder of files."""
