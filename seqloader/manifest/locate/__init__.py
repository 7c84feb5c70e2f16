"""Finding the files that a stored manifest names."""
