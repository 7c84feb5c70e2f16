"""Guessing the patterns of a folder that the given ones do not fit. A guess is only ever shown, not used."""

from __future__ import annotations

import re
from collections import Counter

from ..names import without_suffix
from .patterns import DEFAULT_PATTERNS, parse_patterns

_MAX_FILES = 200_000
_DEFAULT_DEPTH = 4  # class, side, angle and file name
_INPUT_WORDS = re.compile(r"|(model|image|img|jpegimage|input|render|photo|rgb)s?", re.IGNORECASE)
_LAST_WORD = re.compile(r"(.+)([-_. ][^\W\d_]+)")
_FIRST_WORD = re.compile(r"([^\W\d_]+[-_. ])(.+)")
_FOLDER_NAMES = ("{Class}", "{Angle}")


def suggestion(images: list[str]) -> str:
    """A sentence on what to pass for these relative paths, or nothing if no guess fits."""
    stems = [without_suffix(path).split("/") for path in images[:_MAX_FILES]]
    if not stems:
        return ""
    depth = Counter(map(len, stems)).most_common(1)[0][0]
    stems = [stem for stem in stems if len(stem) == depth]
    if subfolder := _subfolder_in_default_layout(stems):
        return f"The default patterns fit its subfolder {subfolder!r}: pass that as the folder."
    patterns = _two_folders(stems) or _two_file_names(stems)
    if patterns == DEFAULT_PATTERNS:
        return "The default patterns fit these files: leave patterns out."
    if patterns:
        return f"These files fit patterns={patterns}."
    return f"If each file is a whole sample, pass patterns={ {'Image': _pattern(stems, {})} }."


def _subfolder_in_default_layout(stems: list[list[str]]) -> str | None:
    if len(stems[0]) <= _DEFAULT_DEPTH:
        return None
    subfolders: set[str] = set()
    for pattern in parse_patterns(None):
        matching = [stem for stem in stems if pattern.match("/".join(stem[-_DEFAULT_DEPTH:]) + ".png")]
        subfolders = {"/".join(stem[:-_DEFAULT_DEPTH]) for stem in matching}
        if len(subfolders) != 1:
            return None
    return subfolders.pop()


def _two_folders(stems: list[list[str]]) -> dict[str, str] | None:
    """Partners whose paths differ in one folder, as in `images/a.jpg` and `masks/a.png`."""
    guesses = []
    for level in range(len(stems[0]) - 1):
        folders = Counter(stem[level] for stem in stems)
        if len(folders) < 2:
            continue
        sides = _input_first([name for name, _ in folders.most_common(2)])
        first, second = (
            [[*stem[:level], *stem[level + 1 :]] for stem in stems if stem[level] == side] for side in sides
        )
        for rank, endings in enumerate((("", ""), (_common_ending(first), _common_ending(second)))):
            keys = [
                {"/".join(rest).removesuffix(ending) for rest in side}
                for side, ending in zip((first, second), endings, strict=True)
            ]
            paired = len(keys[0] & keys[1])
            if 4 * paired >= len(stems):
                texts = [
                    _pattern(stems, {level: side, len(stems[0]) - 1: "{Name}" + ending})
                    for side, ending in zip(sides, endings, strict=True)
                ]
                columns = ("Image", "Mask")
                if "wire" in sides[1].lower():
                    columns = ("Model", "Wireframe")
                score = (_is_input(sides[0]), paired, -rank, -level)
                guesses.append((score, dict(zip(columns, texts, strict=True))))
    if not guesses:
        return None
    return max(guesses, key=lambda guess: guess[0])[1]


def _common_ending(stems: list[list[str]]) -> str:
    """The last word of the file names, such as `_mask`, if all have the same one."""
    endings = set()
    for stem in stems:
        found = _LAST_WORD.fullmatch(stem[-1])
        if not found:
            return ""
        endings.add(found[2])
    if len(endings) != 1:
        return ""
    return endings.pop()


def _two_file_names(stems: list[list[str]]) -> dict[str, str] | None:
    """Partners in one folder whose names differ in a word, as in `1.jpg` and `1-mask.png`."""
    keys_by_template: dict[str, set[tuple[str, ...]]] = {"{Name}": set(map(tuple, stems))}
    for *folders, name in stems:
        if found := _LAST_WORD.fullmatch(name):
            keys_by_template.setdefault("{Name}" + found[2], set()).add((*folders, found[1]))
        if found := _FIRST_WORD.fullmatch(name):
            keys_by_template.setdefault(found[1] + "{Name}", set()).add((*folders, found[2]))
    templates = sorted(keys_by_template, key=lambda template: -len(keys_by_template[template]))[:5]
    for position, first in enumerate(templates):
        for second in templates[position + 1 :]:
            if 4 * len(keys_by_template[first] & keys_by_template[second]) >= len(stems):
                texts = [_pattern(stems, {len(stems[0]) - 1: template}) for template in _input_first([first, second])]
                return dict(zip(("Image", "Mask"), texts, strict=True))
    return None


def _is_input(side: str) -> bool:
    return _INPUT_WORDS.fullmatch(side.replace("{Name}", "").strip("-_. ")) is not None


def _input_first(sides: list[str]) -> list[str]:
    return sorted(sides, key=lambda side: not _is_input(side))


def _pattern(stems: list[list[str]], decided: dict[int, str]) -> str:
    last = len(stems[0]) - 1
    unused = list(_FOLDER_NAMES)
    pieces = []
    for level in range(last):
        if level in decided:
            pieces.append(decided[level])
        elif len({stem[level] for stem in stems}) == 1:
            pieces.append(stems[0][level])
        elif unused:
            pieces.append(unused.pop(0))
        else:
            pieces.append(f"{{Folder{level + 1}}}")
    return "/".join([*pieces, decided.get(last, "{Name}")]) + ".*"
