"""Paths that lead into zip and tar files, such as `cad.zip/Nut/a.png`.

An archive is opened for each read, or for a few in a row. So threads and forks share no handle, none stays open, and
a changed archive is noticed at once. Nothing is ever unpacked to disk.
"""

from .members import Inside, LastArchive, could_be_archive, find_inside, possible_archives, read_inside
from .opening import holds_several_files

__all__ = [
    "Inside",
    "LastArchive",
    "could_be_archive",
    "find_inside",
    "holds_several_files",
    "possible_archives",
    "read_inside",
]
