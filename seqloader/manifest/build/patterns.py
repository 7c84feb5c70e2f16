"""Path patterns such as `{Class}/model/{Angle}/{Name}.*`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...errors import ConfigError, listed
from ..names import composed, has_image_suffix, is_array_file

DEFAULT_PATTERNS = {
    "Model": "{Class}/model/{Angle}/{Name}.*",
    "Wireframe": "{Class}/wireframe/{Angle}/{Name}.*",
}

_TOKEN = re.compile(r"(\{[^{}/]+\}|\*\*/|\.\*$|\*+)")
_FIXED_SUFFIX = re.compile(r"\.[^./*{}]+$")


class Pattern:
    """One column's pattern. Its fixed text matches in any letter case."""

    def __init__(self, column: str, text: str) -> None:
        self.column, self.text = column, text
        text = composed(text).replace("\\", "/").removeprefix("./")
        pieces = _TOKEN.split(text)
        fixed = "".join(pieces[::2])
        if "{" in fixed or "}" in fixed:
            raise ConfigError(f"The pattern {self.text!r} has a stray brace. Write a placeholder as {{Name}}.")
        if not text or text.startswith("/") or "://" in text or ".." in text.split("/"):
            raise ConfigError(f"The pattern {self.text!r} must be a path inside the folder, relative to it.")
        self.placeholders = list(dict.fromkeys(token[1:-1] for token in pieces[1::2] if token[0] == "{"))
        self.fixed_folders = {name.lower() for name in text.split("/")[:-1] if not _TOKEN.search(name)}
        suffix = _FIXED_SUFFIX.search(text)
        self._any_suffix = suffix is None
        self.takes_arrays = False  # whether `.*` also fits `.npy`
        suffix_length = 0
        if suffix:
            suffix_length = len(suffix[0])
        # The suffix only breaks a tie, so that `{Name}_m.*` takes `a_m.png` from `{Name}.png`.
        self.specificity = (len(fixed) - suffix_length, suffix_length)
        self._regex = re.compile(self._translate(pieces), re.IGNORECASE)

    def _translate(self, pieces: list[str]) -> str:
        regex, seen = "", set()
        for position, piece in enumerate(pieces):
            if position % 2 == 0:
                regex += re.escape(piece)
            elif piece[0] != "{":
                regex += {"**/": "(?:[^/]+/)*", ".*": r"\.[^./]+"}.get(piece, "[^/]*?")
            else:
                group = f"p{self.placeholders.index(piece[1:-1])}"
                if group in seen:
                    regex += f"(?P={group})"
                elif piece == "{Name}":
                    # Greedy, because part names are what tends to hold the separator in `{Class}_{Name}_{Angle}`.
                    regex += f"(?P<{group}>[^/]+)"
                else:
                    regex += f"(?P<{group}>[^/]+?)"
                seen.add(group)
        return regex

    def match(self, path: str) -> tuple[str, ...] | None:
        """The placeholders' values in an NFC path, or None if it does not fit."""
        found = self._regex.fullmatch(path)
        if found is None:
            return None
        if self._any_suffix and not has_image_suffix(path) and not (self.takes_arrays and is_array_file(path)):
            return None
        return found.groups()


def parse_patterns(patterns: Mapping[str, str] | None) -> list[Pattern]:
    if patterns is None:
        patterns = DEFAULT_PATTERNS
    if not isinstance(patterns, Mapping) or not patterns or not _all_text(patterns):
        raise ConfigError(f"patterns must map columns to text, as in {DEFAULT_PATTERNS}, but is {patterns!r}.")
    parsed = [Pattern(column, text) for column, text in patterns.items()]
    placeholders = dict.fromkeys(name for pattern in parsed for name in pattern.placeholders)
    if clashes := [name for name in placeholders if name in patterns]:
        raise ConfigError(f"{listed(clashes)} names both a path column and a placeholder. Rename one of them.")
    if len(parsed) > 1 and not placeholders:
        raise ConfigError(f"The patterns {patterns} have nothing to pair files by. Put {{Name}} in each.")
    if all(len(pattern.placeholders) < len(placeholders) for pattern in parsed):
        raise ConfigError(
            f"One pattern must hold all of the placeholders {listed(placeholders)}, but none of {patterns} "
            "does. Spell them alike, and write * for text that is not part of the key."
        )
    return parsed


def _all_text(patterns: Mapping[str, str]) -> bool:
    return all(isinstance(text, str) for text in (*patterns, *patterns.values()))
