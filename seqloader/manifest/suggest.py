"""Guessing the patterns of a folder that the given ones do not fit. A guess is only ever shown, not used."""

from __future__ import annotations

import re
from collections import Counter

from .names import DEFAULT_PATTERNS, LAYOUT, LAYOUT_DEPTH, without_suffix

_MAX_FILES = 200_000
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_INPUT_WORD = re.compile(r"(model|image|img|jpegimage|input|render|photo|picture|frame|rgb)s?")
_TARGET_WORD = re.compile(
    r"(wireframe|wire|edge|mask|label|annotation|gt|truth|groundtruth|seg|segmentation|trimap|matte|depth|target)s?"
)
_SPLIT_WORD = re.compile(r"train(ing)?|val(id|idation)?|test(ing)?|dev|eval")
_NEGATIONS = {"no", "non", "not", "with", "without"}  # `with_mask` is a class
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
    names = [stem[-1] for stem in stems]
    if len(set(names)) < len(names) or any(_is_target(step) for step in {step for stem in stems for step in stem}):
        return ""  # Some files may be partners, in a way that their names do not settle.
    return f"If each file is a whole sample, pass patterns={ {'Image': _pattern(stems, {})} }."


def _subfolder_in_default_layout(stems: list[list[str]]) -> str | None:
    if len(stems[0]) <= LAYOUT_DEPTH:
        return None
    subfolders: set[str] = set()
    for pattern in LAYOUT:
        matching = [stem for stem in stems if pattern.match("/".join(stem[-LAYOUT_DEPTH:]) + ".png")]
        subfolders = {"/".join(stem[:-LAYOUT_DEPTH]) for stem in matching}
        if len(subfolders) != 1:
            return None
    return subfolders.pop()


def _two_folders(stems: list[list[str]]) -> dict[str, str] | None:
    """Partners whose paths differ in one folder, as in `images/a.jpg` and `masks/a.png`."""
    guesses = []
    for level in range(len(stems[0]) - 1):
        sides = _input_and_target({stem[level] for stem in stems})
        if not sides:
            continue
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
                score = (paired, -rank, -level)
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
    common = {template for template, keys in keys_by_template.items() if 4 * len(keys) >= len(stems)}
    # Every file fits the bare template, so it is the input only where no other is.
    sides = _input_and_target(common - {"{Name}"}) or _input_and_target(common)
    if not sides or 4 * len(keys_by_template[sides[0]] & keys_by_template[sides[1]]) < len(stems):
        return None
    texts = [_pattern(stems, {len(stems[0]) - 1: template}) for template in sides]
    return dict(zip(("Image", "Mask"), texts, strict=True))


def _input_and_target(names: set[str]) -> tuple[str, str] | None:
    """The two sides of a pair, if the names say which is which. Equal numbering alone proves nothing."""
    inputs = [name for name in names if _is_input(name)]
    targets = [name for name in names if _is_target(name)]
    if len(inputs) != 1 or len(targets) != 1:
        return None
    input_split, target_split = (list(filter(_SPLIT_WORD.fullmatch, _words(name))) for name in (*inputs, *targets))
    if target_split and input_split != target_split:
        return None
    return inputs[0], targets[0]


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name.replace("{Name}", ""))]


def _is_split(name: str) -> bool:
    return any(map(_SPLIT_WORD.fullmatch, _words(name)))


def _is_target(name: str) -> bool:
    words = _words(name)
    return any(map(_TARGET_WORD.fullmatch, words)) and _NEGATIONS.isdisjoint(words)


def _is_input(name: str) -> bool:
    return name == "{Name}" or (any(map(_INPUT_WORD.fullmatch, _words(name))) and not _is_target(name))


def _pattern(stems: list[list[str]], decided: dict[int, str]) -> str:
    last = len(stems[0]) - 1
    unused = list(_FOLDER_NAMES)
    pieces = []
    for level in range(last):
        if level in decided:
            pieces.append(decided[level])
        elif len({stem[level] for stem in stems}) == 1:
            pieces.append(stems[0][level])
        elif "{Split}" not in pieces and all(map(_is_split, {stem[level] for stem in stems})):
            pieces.append("{Split}")
        elif unused:
            pieces.append(unused.pop(0))
        else:
            pieces.append(f"{{Folder{level + 1}}}")
    return "/".join([*pieces, decided.get(last, "{Name}")]) + ".*"
