"""Telling the files that `build_manifest` leaves out apart: those that lose a pair, and those that never had one."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from .names import Pattern, composed

Files = dict[tuple[str, ...], str]  # by the values of their placeholders

_INPUT_NAMES = ("model", "image", "img", "input", "photo")


def lost_targets(patterns: list[Pattern], files: dict[str, Files]) -> set[str]:
    """The files of the other columns that have no input, which is the first column unless a name says otherwise."""
    first = next((pattern for pattern in patterns if pattern.column.lower() in _INPUT_NAMES), patterns[0])
    lost = set()
    for pattern in patterns:
        if pattern is not first:
            shared = [name for name in first.placeholders if name in pattern.placeholders]
            inputs = {_values(first, key, shared) for key in files[first.column]}
            lost |= {path for key, path in files[pattern.column].items() if _values(pattern, key, shared) not in inputs}
    return lost


def lost_pairs(patterns: list[Pattern], unused: Collection[str], used: Iterable[str]) -> set[str]:
    """The unused pictures that would make rows if their folders were named and nested as the patterns say.

    Other splits and other kinds of picture, which the patterns leave out on purpose, are not among them.
    """
    if not unused:
        return set()
    used_folders = {_folders(path) for path in {path.rpartition("/")[0] + "/" for path in used}}
    with_rows = {folders[:depth] for folders in used_folders for depth in range(len(folders) + 1)}
    common = set.intersection(*(pattern.fixed_folders for pattern in patterns))
    if len(patterns) == 1:
        common = set()
    file_names = [Pattern(pattern.column, pattern.text.replace("\\", "/").split("/")[-1]) for pattern in patterns]
    shared = [name for name in file_names[0].placeholders if all(name in other.placeholders for other in file_names)]
    rows: dict[object, set[tuple[str, str]]] = defaultdict(set)
    for pattern, file_name in zip(patterns, file_names, strict=True):
        steps, own = _folders(pattern.text.replace("\\", "/").removeprefix("./")), pattern.fixed_folders - common
        level = next((level for level, step in enumerate(steps) if step in own), None)
        if level is None:
            continue
        for path in unused:
            folders, key = _folders(path), file_name.match(composed(path.rpartition("/")[2]))
            if key is None or folders in used_folders or not common <= set(folders):
                continue
            # A class without a single row, unless it holds the other classes, as a folder of results does.
            if len(folders) == len(steps) and with_rows.isdisjoint([folders[:level], (folders[level],)]):
                rest = folders[:level] + folders[level + 1 :]
            elif len(patterns) > 1 and own <= set(folders) and (level > 0 or folders[0] == steps[0]):
                rest = tuple(folder for folder in folders if folder not in own)
            else:
                continue
            rows[rest, _values(file_name, key, shared)].add((pattern.column, path))
    needed = min(2, len(patterns))
    lost = set()
    for cells in rows.values():
        columns, paths = map(set, zip(*cells, strict=True))
        if len(columns) >= needed and len(set(map(_folders, paths))) >= needed:
            lost |= paths
    return lost


def _values(pattern: Pattern, key: tuple[str, ...], placeholders: list[str]) -> tuple[str, ...]:
    if placeholders == pattern.placeholders:
        return key
    return tuple(key[pattern.placeholders.index(name)] for name in placeholders)


def _folders(path: str) -> tuple[str, ...]:
    return tuple(composed(path).lower().split("/")[:-1])
