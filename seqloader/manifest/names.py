"""File names: their order, which of them are pictures, and patterns such as `{Class}/model/{Angle}/{Name}.*`."""

import re
import unicodedata

from ..errors import ConfigError

# Formats that seqloader cannot decode are listed too: they get an error later, and are not passed over.
IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".jxl", ".avif", ".heic", ".exr", ".hdr"),
)
# Column names that say "a file", even where the cells lack a suffix.
PATH_WORDS = {"model", "wireframe", "image", "img", "mask", "path", "file", "filename", "render", "photo"}
DEFAULT_PATTERNS = {
    "Model": "{Class}/model/{Angle}/{Name}.*",
    "Wireframe": "{Class}/wireframe/{Angle}/{Name}.*",
}
SLASH = re.compile(r"[\\/]")

_DIGITS = re.compile(r"0*([0-9]+)")
_TOKEN = re.compile(r"(\{[^{}/]+\}|\*\*/|\.\*$|\*+)")
_FIXED_SUFFIX = re.compile(r"\.[^./*{}]+$")


def natural_key(text: str) -> tuple[str, str]:
    """A sort key that puts `Angle 2` before `Angle 10`, whatever the letter case, locale or Unicode form."""
    folded = composed(text).casefold()
    return _DIGITS.sub(lambda digits: f"0{chr(len(digits[1]))}{digits[1]}", folded), text


def composed(text: str) -> str:
    """The NFC form of a name, which macOS may have stored decomposed."""
    return unicodedata.normalize("NFC", text)


def has_image_suffix(path: str) -> bool:
    if "?" in path and "://" in path:
        path = path.partition("?")[0]
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_array_file(path: str) -> bool:
    """A `.npy` file can be a picture, but one that lies beside pictures is usually something else."""
    return path.lower().endswith(".npy")


def without_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    if not dot or "/" in suffix:
        return path
    return stem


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
        *self.folders, self.file_name = text.split("/")
        self.fixed_folders = {name.lower() for name in self.folders if not _TOKEN.search(name)}
        suffix = "".join(_FIXED_SUFFIX.findall(text))
        self._any_suffix = not suffix
        self.takes_arrays = False  # whether `.*` also fits `.npy`
        # The suffix only breaks a tie, so that `{Name}_m.*` takes `a_m.png` from `{Name}.png`.
        self.specificity = (len(fixed) - len(suffix), len(suffix))
        self._regex = re.compile(self._translate(pieces), re.IGNORECASE)

    def _translate(self, pieces: list[str]) -> str:
        regex = ""
        for position, piece in enumerate(pieces):
            if position % 2 == 0:
                regex += re.escape(piece)
            elif piece[0] != "{":
                regex += {"**/": "(?:[^/]+/)*", ".*": r"\.[^./]+"}.get(piece, "[^/]*?")
            else:
                group = f"p{self.placeholders.index(piece[1:-1])}"
                # Greedy, because part names are what tends to hold the separator in `{Class}_{Name}_{Angle}`.
                text = "[^/]+" if piece == "{Name}" else "[^/]+?"
                regex += f"(?P={group})" if piece in pieces[:position] else f"(?P<{group}>{text})"
        return regex

    def match(self, path: str) -> tuple[str, ...] | None:
        """The placeholders' values in an NFC path, or None if it does not fit."""
        found = self._regex.fullmatch(path)
        if found is None:
            return None
        if self._any_suffix and not has_image_suffix(path) and not (self.takes_arrays and is_array_file(path)):
            return None
        return found.groups()


_LAYOUT = [Pattern(column, text) for column, text in DEFAULT_PATTERNS.items()]


def layout_cells(path: str) -> dict[str, str]:
    """What a path in the default layout says of its row: its own column, `Class`, `Angle` and `Name`. Else nothing."""
    tail = composed("/".join(SLASH.split(path)[-4:]))  # class, side, angle and file name
    for pattern in _LAYOUT:
        if key := pattern.match(tail):
            return {pattern.column: path, **dict(zip(pattern.placeholders, key, strict=True))}
    return {}
