"""Duplicates, conflicts, leaks and altered copies. `find` is the way in."""
