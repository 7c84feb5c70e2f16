"""Guessing the patterns of a folder that the given ones do not fit. A guess is only ever shown, not used."""

from __future__ import annotations

import re
from collections import Counter

from ..names import without_suffix
from .patterns import DEFAULT_PATTERNS, parse_patterns

_MOST_FILES = 200_000
_INPUT_WORDS = re.compile(r"|(model|image|img|jpegimage|input|render|photo|rgb)s?", re.IGNORECASE)
_LAST_WORD = re.compile(r"(.+)([-_. ][^\W\d_]+)")
_FIRST_WORD = re.compile(r"([^\W\d_]+[-_. ])(.+)")
_FOLDER_NAMES = ("{Class}", "{Angle}")


def suggestion(images: list[str]) -> str:
    """A sentence on what to pass for these relative paths, or nothing if no guess fits."""
    stems = [without_suffix(path).split("/") for path in images[:_MOST_FILES]]
    if not stems:
        return ""
    depth = Counter(map(len, stems)).most_common(1)[0][0]
    stems = [stem for stem in stems if len(stem) == depth]
    default = parse_patterns(None)
    for side in default:
        inside = {"/".join(stem[:-4]) for stem in stems if side.match("/".join(stem[-4:]) + ".png")}
        if depth <= 4 or len(inside) != 1:
            break
    else:
        return f"The default patterns fit its subfolder {inside.pop()!r}: pass that as the folder."
    patterns = _two_folders(stems) or _marked_names(stems)
    if patterns == DEFAULT_PATTERNS:
        return "The default patterns fit these files: leave patterns out."
    if patterns:
        return f"These files fit patterns={patterns}."
    return f"If each file is a whole sample, pass patterns={ {'Image': _pattern(stems, {})} }."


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
        for rank, marks in enumerate((("", ""), (_common_mark(first), _common_mark(second)))):
            keys = [
                {"/".join(rest).removesuffix(mark) for rest in side}
                for side, mark in zip((first, second), marks, strict=True)
            ]
            paired = len(keys[0] & keys[1])
            if 4 * paired >= len(stems):
                texts = [
                    _pattern(stems, {level: side, len(stems[0]) - 1: "{Name}" + mark})
                    for side, mark in zip(sides, marks, strict=True)
                ]
                columns = ("Model", "Wireframe") if "wire" in sides[1].lower() else ("Image", "Mask")
                score = (_is_input(sides[0]), paired, -rank, -level)
                guesses.append((score, dict(zip(columns, texts, strict=True))))
    return max(guesses, key=lambda guess: guess[0])[1] if guesses else None


def _common_mark(stems: list[list[str]]) -> str:
    marks = {found[2] if (found := _LAST_WORD.fullmatch(stem[-1])) else "" for stem in stems}
    return marks.pop() if len(marks) == 1 else ""


def _marked_names(stems: list[list[str]]) -> dict[str, str] | None:
    """Partners in one folder whose names differ in a word, as in `1.jpg` and `1-mask.png`."""
    keys_by_form: dict[str, set[tuple[str, ...]]] = {"{Name}": set(map(tuple, stems))}
    for *folders, name in stems:
        if found := _LAST_WORD.fullmatch(name):
            keys_by_form.setdefault("{Name}" + found[2], set()).add((*folders, found[1]))
        if found := _FIRST_WORD.fullmatch(name):
            keys_by_form.setdefault(found[1] + "{Name}", set()).add((*folders, found[2]))
    forms = sorted(keys_by_form, key=lambda form: -len(keys_by_form[form]))[:5]
    for position, first in enumerate(forms):
        for second in forms[position + 1 :]:
            if 4 * len(keys_by_form[first] & keys_by_form[second]) >= len(stems):
                texts = [_pattern(stems, {len(stems[0]) - 1: form}) for form in _input_first([first, second])]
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
        else:
            pieces.append(unused.pop(0) if unused else f"{{Folder{level + 1}}}")
    return "/".join([*pieces, decided.get(last, "{Name}")]) + ".*"
