"""The hottest loops, which Numba compiles on first use and keeps on disk."""
