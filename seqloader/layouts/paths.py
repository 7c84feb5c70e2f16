"""What paths alone suggest: pairs of patterns, the rows that they join, and names for their placeholders."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from ..manifest.names import Pattern, is_array_file, without_suffix

Key = tuple[str, ...]  # the values of the shared placeholders
Texts = tuple[str, str]  # two patterns, in which {K0}, {K1}... are shared and {V0}, {V1}... belong to one side

_SPLITS = {
    **dict.fromkeys(("training", "train", "tr"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "val"),
    **dict.fromkeys(("testing", "test", "evaluation", "eval", "te", "ts"), "test"),
    "trainval": "trainval",
}
_HASH = r"(?=(?:[a-z]*\d+[a-z]+){3}|[0-9a-f]{12})[a-z0-9]{8,}"
_GLUED_SPLIT = r"(?:train|valid|val|test)(?=annot|mask|label|im|gt|set|data)"
_WORD = re.compile(rf"({_HASH}|{_GLUED_SPLIT}|\(\d+\)|\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+)")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NUMBERS = re.compile(rf"\{{\w+\}}|({_HASH}|\d+(?:[-_.]\d+)*)")
_SEEDS = 32
_MOST_PARTNERS = 6
_MOST_HOLDERS = 4000  # A word in more paths than this does not name a sample.


def words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_PLACEHOLDER.sub(" ", text))]


def splits_in(text: str) -> set[str]:
    return {_SPLITS[word] for word in words(text) if word in _SPLITS}


def split_names(values: set[str]) -> dict[str, str]:
    """Each value as `train`, `val` or `test`, unless its word is unknown or another value has it too."""
    names = {value: "".join(sorted(splits_in(value))) or value for value in values}
    counts = Counter(names.values())
    return {value: name if counts[name] == 1 else value for value, name in names.items()}


def escaped(text: str) -> str:
    """Text for a pattern, which has no way to spell a brace."""
    return re.sub(r"[{}\\]", "*", text)


def _may_share_a_split(one: set[str], other: set[str]) -> bool:
    return one <= other or other <= one


def _are_splits(values: set[str]) -> bool:
    return 1 < len(values) <= 6 and 2 * sum(bool(splits_in(value)) for value in values) >= len(values)


class Listing:
    """The pictures of a folder, indexed by the words in their paths."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self._holders: dict[str, list[str]] = defaultdict(list)
        self._folder_words = cache(_WORD.findall)
        for path in paths:
            for word in self._words(path):
                self._holders[word].append(path)
        self._everywhere = {word for word, holders in self._holders.items() if len(holders) == len(paths)}
        self.matches = cache(self._matches)

    def _words(self, path: str) -> frozenset[str]:
        folder, _, name = path.rpartition("/")
        return frozenset(self._folder_words(folder) + _WORD.findall(name.rpartition(".")[0]))

    def _matches(self, text: str) -> dict[str, tuple[str, ...]]:
        match = Pattern("", text).match
        return {path: values for path in self.paths if (values := match(path)) is not None}

    def proposals(self, among: list[str]) -> list[tuple[Texts, list[Texts]]]:
        """Patterns that pair some of these files, each with the pairs that suggested it. The commonest come first."""
        pick = random.Random(0)
        by_folder = list({path.rpartition("/")[0]: path for path in among}.values())
        seeds = [seed for paths in (among, by_folder) for seed in pick.sample(paths, min(_SEEDS, len(paths)))]
        examples = defaultdict(list)
        for seed in dict.fromkeys(seeds):
            for partner in self._partners(seed):
                for texts in dict.fromkeys(self._generalised(seed, partner)):
                    examples[min(texts), max(texts)].append((seed, partner))
        return sorted(examples.items(), key=lambda item: -len(item[1]))

    def _partners(self, seed: str) -> list[str]:
        """The files that share its rarest words, one of each form."""
        own, own_splits = self._words(seed), splits_in(seed)
        counts = {word: len(self._holders[word]) for word in sorted(own - self._everywhere)}
        rarest = sorted((word for word in counts if 1 < counts[word] <= _MOST_HOLDERS), key=counts.__getitem__)[:2]
        sharing = defaultdict(list)
        for path in dict.fromkeys(path for word in rarest for path in self._holders[word] if path != seed):
            sharing[own & self._words(path)].append(path)

        def chance(shared: frozenset[str]) -> float:
            return math.prod(count / len(self.paths) for word, count in counts.items() if word in shared)

        partners: dict[str, str] = {}
        siblings = []
        for shared in sorted(sharing, key=chance)[:20]:
            paths = [path for path in sharing[shared][:40] if _may_share_a_split(splits_in(path), own_splits)]
            forms = {_form(path): path for path in reversed(paths)}
            # Paths that differ only in a number are other samples, unless they are few, as with `t1/` and `t2/`.
            alike = [path for path in paths if _form(path) == _form(seed)]
            has_one_name = len({path.rpartition("/")[2] for path in (seed, *alike)}) == 1
            if len(shared) >= len(own) - 1 and len(alike) <= (3 if has_one_name else 1):
                siblings += alike
            if len(forms) <= 2 * _MOST_PARTNERS:  # More are classes that count their files alike.
                partners.update({form: path for form, path in forms.items() if form not in partners})
        partners.pop(_form(seed), None)
        return [*partners.values(), *siblings][:_MOST_PARTNERS]

    def _generalised(self, one: str, other: str) -> Iterator[Texts]:
        """What two paths share becomes placeholders. The rest is taken as fixed, and then as varying."""
        one, other = escaped(one), escaped(other)
        stems = without_suffix(one), without_suffix(other)
        first, second = self._with_shared_words(stems)
        if "{" not in first:
            return
        by_suffix = (first + one[len(stems[0]) :], second + other[len(stems[1]) :])
        if first == second or is_array_file(one) or is_array_file(other):
            yield by_suffix
            return
        yield first + ".*", second + ".*"
        yield self._with_any_numbers(first) + ".*", self._with_any_numbers(second) + ".*"
        # Only one side may be sorted into splits or classes.
        for text, partner in ((first, second), (second, first)):
            steps = text.split("/")
            for level, step in enumerate(steps):
                if "{" not in step and (text.count("/") > partner.count("/") or step.lower() in _SPLITS):
                    yield partner + ".*", "/".join([*steps[:level], "{V0}", *steps[level + 1 :]]) + ".*"

    def _with_shared_words(self, stems: Texts) -> Texts:
        """Each stretch of words that both have, longest first, as a placeholder."""
        marked = [_marked(stem) for stem in stems]
        for run in sorted(_runs(min(marked)), key=len, reverse=True):
            if all(run in text for text in marked) and not self._everywhere.issuperset(_WORD.findall(run)):
                marked = [text.replace(run, f"\0{{K{marked[0].index(run)}x{len(run)}}}\0") for text in marked]
        first, second = (text.replace("\0", "") for text in marked)
        order = dict.fromkeys(_PLACEHOLDER.findall(min(first, second, key=lambda text: _PLACEHOLDER.sub("", text))))
        numbers = {name: f"{{K{number}}}" for number, name in enumerate(order)}
        return _filled(first, numbers), _filled(second, numbers)

    def _with_any_numbers(self, text: str) -> str:
        names: dict[str, str] = {}

        def replace(found: re.Match[str]) -> str:
            if not found[1] or self._everywhere.issuperset(_WORD.findall(found[1])):
                return found[0]
            return names.setdefault(found[1], f"{{V{len(names)}}}")

        return _NUMBERS.sub(replace, text)


def at_any_depth(texts: Texts) -> Iterator[Texts]:
    """The patterns with further folders allowed at one place."""
    for place in (-1, -2, 1, 2):
        first, second = ("/".join([*steps[:place], "**", *steps[place:]]) for steps in (t.split("/") for t in texts))
        yield first, second


def _form(path: str) -> str:
    stem, _, suffix = path.rpartition(".")
    return _NUMBERS.sub("#", stem) + suffix


def _marked(stem: str) -> str:
    """The path with a NUL around each word and slash, so that a search finds only whole words."""
    return "\0".join(["", *filter(None, re.split(f"{_WORD.pattern}|(/)", stem)), ""])


def _runs(marked: str) -> Iterator[str]:
    """Each stretch of whole words within one name."""
    for name in marked.split("/"):
        pieces = name.strip("\0").split("\0")
        places = [place for place, piece in enumerate(pieces) if _WORD.fullmatch(piece)]
        for start in places:
            yield from ("\0".join(["", *pieces[start : end + 1], ""]) for end in places if end >= start)


def _filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


class Pairing:
    """The rows that two patterns join. Only one side may have several files for a key."""

    def __init__(self, listing: Listing, texts: Texts) -> None:
        patterns = [Pattern("", text) for text in texts]
        self.texts, self.names = texts, [pattern.placeholders for pattern in patterns]
        self.shared = [name for name in self.names[0] if name.startswith("K")]
        self.matches = [listing.matches(text) for text in texts]
        self.sides: list[dict[Key, list[str]]] = [defaultdict(list), defaultdict(list)]
        for side, by_key in enumerate(self.sides):
            taken = self.matches[1 - side] if patterns[1 - side].specificity >= patterns[side].specificity else {}
            places = [self.names[side].index(name) for name in self.shared]
            for path, values in self.matches[side].items():
                if path not in taken:
                    by_key[values if self.names[side] == self.shared else tuple(values[n] for n in places)].append(path)
        self.keys = [key for key in self.sides[0] if key in self.sides[1]]
        self.paths = [[path for key in self.keys for path in by_key[key]] for by_key in self.sides]
        self.repeats = [len(paths) > len(self.keys) for paths in self.paths]
        self.row_count = max(map(len, self.paths))
        self.coverage = len(self.keys) / max(1, min(map(len, self.sides)))

    @cached_property
    def files(self) -> set[str]:
        return {*self.paths[0], *self.paths[1]}

    def values(self, side: int) -> dict[str, list[str]]:
        columns = zip(*map(self.matches[side].__getitem__, self.paths[side]), strict=True)
        return dict(zip(self.names[side], map(list, columns), strict=True))

    @cached_property
    def variants(self) -> int:
        """How many kinds of file share a key, as `x2` and `x4` do."""
        if not any(self.repeats):
            return 1
        values = self.values(self.repeats.index(True))
        return len(set(zip(*(cells for name, cells in values.items() if name not in self.shared), strict=True)))

    def keys_by_split(self) -> list[list[Key]]:
        """Empty if the paths show no split."""
        for place, cells in enumerate(zip(*self.keys, strict=True)):
            if _are_splits(set(cells)):
                return [[key for key in self.keys if key[place] == split] for split in sorted(set(cells))]
        return []

    def groups(self, keys: list[Key]) -> list[list[Texts]]:
        """One pair for each key, grouped by all but the most varied placeholder, and so usually by folder."""
        counts = [len(set(cells)) for cells in zip(*keys, strict=True)]
        place = max(range(len(counts)), key=lambda place: (counts[place], place))
        groups = defaultdict(list)
        for key in keys:
            groups[key[:place] + key[place + 1 :]].append((self.sides[0][key][0], self.sides[1][key][0]))
        large = [group for group in groups.values() if len(group) >= 3]
        if 2 * sum(map(len, large)) < len(keys):
            return [[pair for group in groups.values() for pair in group]]
        return large

    def spelled(self, first: int) -> Texts:
        """The patterns as a user would write them, beginning with this side's."""
        values = [self.values(0), self.values(1)]
        wide = max((first, 1 - first), key=lambda side: (self.repeats[side], len(self.names[side])))
        new = placeholder_names(self.texts[wide], values[wide])
        # `{Name}` takes as much as it can, and so would cut `1_2_3` elsewhere than the other placeholders do.
        pattern = Pattern("", _filled(self.texts[wide], new))
        for path in self.paths[wide][:: 1 + len(self.keys) // 100]:
            if not set(pattern.match(path) or [None]) <= set(self.matches[wide][path]):
                new = {name: text.replace("{Name}", "{Stem}") for name, text in new.items()}
        own = {name: escaped(cells[0]) if len(set(cells)) == 1 else "*" for name, cells in values[1 - wide].items()}
        own.update({name: new[name] for name in self.shared})
        texts = {wide: _filled(self.texts[wide], new), 1 - wide: _filled(self.texts[1 - wide], own)}
        return texts[first], texts[1 - first]


def placeholder_names(text: str, values: dict[str, list[str]]) -> dict[str, str]:
    """What to write for each placeholder of a pattern: its only value, or a column's name."""
    distinct = {name: set(cells) for name, cells in values.items()}
    new = {name: escaped(values[name][0]) for name in values if len(distinct[name]) == 1}
    keys = [name for name in values if name not in new and name.startswith("K")]
    split = next((name for name in values if _are_splits(distinct[name]) and [name] != keys[-1:]), None)
    if split:
        new[split] = "{Split}"
    keys = [name for name in keys if name != split]
    in_folders = _PLACEHOLDER.findall(text.rpartition("/")[0])
    own = [name for name in keys if name not in in_folders] or keys[-1:]
    if len(own) == 1:
        new[own[0]] = "{Name}"
    rest = [name for name in values if name not in new]
    folders = [name for name in rest if name in in_folders]
    # Subjects are kept apart by a published split, so names that recur in its parts are classes.
    if split and folders and text.index(f"{{{split}}}") < text.index(f"{{{folders[0]}}}"):
        counts = Counter(value for value, _ in set(zip(values[folders[0]], values[split], strict=True)))
        if min(counts.values()) > 1 and not any(re.search(r"\d", value) for value in counts):
            new[folders.pop(0)] = "{Class}"
    for word, names in (("Folder", folders), ("Id", [name for name in rest if name not in in_folders])):
        new.update({name: f"{{{word}{number if names[1:] else ''}}}" for number, name in enumerate(names, 1)})
    return new


def single_pattern(paths: list[str]) -> str:
    """The pattern for pictures that are each a whole sample. It passes over a few strays above them."""
    depths = Counter(path.count("/") for path in paths)
    depth = min(depth for depth, count in depths.items() if 10 * count >= max(depths.values()))
    steps = [path.split("/") for path in paths if path.count("/") >= depth]
    values = {f"K{level}": [names[level] for names in steps] for level in range(depth)}
    text = "".join(f"{{{name}}}/" for name in values) + "**/" * (max(depths) > depth) + "{K}.*"
    return _filled(text, {**placeholder_names(text, {**values, "K": ["a", "b"]}), "K": "{Name}"})
