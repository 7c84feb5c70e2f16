"""Working out a folder's layout. Paths propose pairs, pixels must bear them out, and what stays open is asked."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise, takewhile
from statistics import mean, median_low

import pandas as pd

from .. import storage
from ..errors import ManifestError, listed, require_count
from ..manifest.build import Paired, list_folder, parse_patterns
from ..manifest.columns import text_column
from ..manifest.names import DEFAULT_PATTERNS, composed, has_image_suffix, is_array_file, without_suffix
from .paths import Listing, Pairing, Texts, at_any_depth, escaped, single_pattern, split_names, splits_in, words
from .pixels import DRAWN, MEASURED, PHOTO, Look, Looks, are_masks, is_one_frame_off, likeness, same_shape

_MOST_CANDIDATES = 6
_MOST_TRIED = 12  # proposals in each of two rounds
_ROWS_LOOKED_AT = (24, 96)  # at first, and where those leave a doubt
_RUN = 6  # rows that are compared with each other, at the least
_SURE = 4.0  # standard deviations of likeness

_PICTURE = re.compile(r"(image|img|im|rgb|photo|picture|frame|colou?r|render|model)s?")
_INPUT = re.compile(r"(input|source|src|condition|conditioning|hint)s?")
_SPOILED = re.compile(r"low|lr|lq|dark|nois[ey]|blur(ry|red)?|rainy?|haz[ey]|foggy|degraded|corrupted|masked|gr[ae]y")
_MASK = re.compile(r"(mask|label|annot|annotation|ann|seg|segmentation|trimap|manual|gt|truth|groundtruth)s?")
_DEPTH = re.compile(r"(depth|disp|disparity|dsm|elevation)s?")
_NO_CLASSES = re.compile(r"(edge|line|wire|wireframe|contour|matte|alpha|normal)s?")
_TARGET = re.compile(r"(target|output|reference|high|hr|hq|sharp|clean|clear|norain|free)s?")
_EITHER = re.compile(r"sketch(es)?|drawings?|scribbles?|canny")


def build_manifest(
    root: storage.PathLike,
    patterns: Mapping[str, str] | None = None,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    strict: bool | None = None,
) -> pd.DataFrame:
    """Pair the files in a folder into a manifest, which is a DataFrame with one row for each sample.

    Files are partners when the `{placeholders}` of their columns' patterns have the same values.

    Args:
        root: A folder or URL, searched with all of its subfolders. It may also be a local zip or tar file, in
            which patterns may start below one top folder.
        patterns: A path pattern for each column, relative to `root`. By default they are worked out from the paths
            and a look at some pictures. Where that leaves a doubt, a `ManifestError` offers patterns to choose from.
        shuffle: If true, whole rows come in random order. Otherwise they are in natural order, with "Angle 2" before
            "Angle 10".
        seed: Fixes the random order. By default it is drawn from NumPy's global state.
        strict: By default, a target without its input is an error, and so are pairs in folders that are named or nested
            otherwise. Inputs without a target are left out, with one warning. True refuses those too, and False
            leaves out all of them.

    Returns:
        A column of absolute paths for each pattern, and then a text column for each placeholder. `attrs["patterns"]`
        holds the patterns.
    """
    if patterns is not None:
        parse_patterns(patterns)
    if seed is not None:
        seed = require_count("seed", seed, least=0)
    folder, paths = list_folder(root)
    if patterns := patterns or _default_patterns(paths):
        return Paired(folder, paths, patterns).manifest(strict, shuffle, seed)
    df = _Inference(folder, paths).paired().manifest(strict, shuffle, seed)
    _name_splits(df)
    return df


def _default_patterns(paths: list[str]) -> dict[str, str] | None:
    """The default layout, if it is in this folder or in the one subfolder that holds all pictures."""
    pictures = list(filter(has_image_suffix, paths)) or list(filter(is_array_file, paths))
    ends = zip(min(pictures, default="").split("/")[:-1], max(pictures, default="").split("/"), strict=False)
    top = [escaped(name) for name, _ in takewhile(lambda names: names[0] == names[1], ends)]
    for depth in range(len(top) + 1):
        patterns = {column: "/".join([*top[:depth], text]) for column, text in DEFAULT_PATTERNS.items()}
        parsed = parse_patterns(patterns)
        for pattern in parsed:
            pattern.takes_arrays = True
        if all(any(map(pattern.match, pictures)) for pattern in parsed):
            return patterns
    return None


def _name_splits(df: pd.DataFrame) -> None:
    """Spell the values of `Split` alike. Without such a folder, every file's name may tell its split."""
    if "Split" not in df and "Name" in df and all(map(splits_in, df["Name"])):
        told = [next(filter(splits_in, re.split(r"[\W\d_]+", name)), "") for name in df["Name"]]
        if 1 < len(set(told)) <= 6:
            df["Split"] = text_column(told)
    if "Split" in df:
        names = split_names(set(df["Split"]))
        df["Split"] = text_column([names[value] for value in df["Split"]])


def _says(own: set[str], *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(word) for kind in kinds for word in own)


def _role(own: set[str]) -> int:
    """1 for the words of a target, and -1 for those of an input."""
    if _says(own, _INPUT):
        return -1
    if _says(own, _MASK, _DEPTH, _NO_CLASSES, _TARGET):
        return 1
    if _says(own, _SPOILED):
        return 1 if own & {"no", "non", "without"} else -1
    return 0


class _Candidate:
    """A pairing, with what its pixels and words say."""

    def __init__(self, pairing: Pairing, looks: Looks, picture_count: int) -> None:
        self.pairing, self.share = pairing, len(pairing.files) / picture_count
        seen, self.likeness = _compare(pairing.groups(pairing.keys), looks)
        self.pairs = [pair for group in seen for pair in group]
        self.kinds = [median_low([pair[side].kind for pair in self.pairs] or [PHOTO]) for side in (0, 1)]
        said = [Counter(words(without_suffix(text))) for text in pairing.spelled(0)]
        self.words = [set(said[0] - said[1]), set(said[1] - said[0])]

    @property
    def is_borne_out(self) -> bool:
        """The likeness of n pairs is at most n - 1, so a few must come near that, and the words must agree too."""
        if len(self.pairs) < 4:  # One in six lots of three is the best one.
            return False
        if self.share > 0.5 and self.target is not None and _role(self.words[0]) != _role(self.words[1]):
            return self.likeness > min(_SURE, 1.62 * math.sqrt(len(self.pairs) - 1))
        return self.likeness > _SURE

    @cached_property
    def target(self) -> int | None:
        """The target's side, if that is clear."""
        if not self.pairs:
            return None
        by_words = _role(self.words[1]) - _role(self.words[0])
        side = int(by_words > 0)
        if by_words and _says(self.words[1 - side], _INPUT):
            # A mask may be the input of a generator, or the folders may be misnamed.
            return None if self.kinds[side] == PHOTO and self.column(1 - side) == "Mask" else side
        if _says(self.words[0] | self.words[1], _EITHER):
            return side if by_words else None
        if self.kinds[0] != self.kinds[1]:
            plainer = int(self.kinds[1] > self.kinds[0])
            if by_words:
                return side if side == plainer or self.kinds[plainer] == MEASURED else None
            is_told = _says(self.words[1 - plainer], _PICTURE) or self.column(plainer) == "Mask"
            return plainer if is_told else None
        growth = mean((other.size > one.size) - (other.size < one.size) for one, other in self.pairs)
        if abs(growth) > 0.9 and self.kinds[0] == PHOTO and not _says(self.words[side], _DEPTH, _MASK, _NO_CLASSES):
            larger = int(growth > 0)
            return None if by_words and side != larger else larger
        return side if by_words else None

    def column(self, side: int) -> str:
        """What this side is called as the target."""
        looks, own = [pair[side] for pair in self.pairs], self.words[side]
        if not looks:
            return "Target"
        if _says(own, _DEPTH):
            return "Depth" if self.kinds[side] == MEASURED or looks[0].sample.pixels.shape[2] == 1 else "Target"
        if not _says(own, _NO_CLASSES, _EITHER) and are_masks(looks, _says(own, _MASK)):
            return "Mask"
        return "Depth" if self.kinds[side] == MEASURED != self.kinds[1 - side] else "Target"

    def patterns(self, target: int) -> dict[str, str]:
        return dict(zip(("Image", self.column(target)), self.pairing.spelled(1 - target), strict=True))

    @property
    def may_mix_kinds(self) -> bool:
        """Whether the few files that share a partner may be bands, scales or dates, and not samples."""
        if not 1 < self.pairing.variants <= 4:
            return False
        return DRAWN in self.kinds or "{V" in self.pairing.texts[self.pairing.repeats.index(True)].rpartition("/")[0]

    @property
    def has_roles(self) -> bool:
        """Otherwise the partners may be two views, each with a target of its own."""
        return self.target is not None or self.kinds[0] != self.kinds[1]

    def explains(self, other: _Candidate) -> bool:
        if other.has_roles or self.may_mix_kinds:
            return self.covers(other.pairing.files)
        return all(any(path in fitting for fitting in self.pairing.matches) for path in other.pairing.files)

    def covers(self, files: set[str]) -> bool:
        return self.is_borne_out and not self.may_mix_kinds and files <= self.pairing.files


def _compare(groups: list[list[Texts]], looks: Looks) -> tuple[list[list[tuple[Look, Look]]], float]:
    """Some pairs of these groups, and their likeness."""
    for count in _ROWS_LOOKED_AT:
        seen = _look_at(groups, count, looks)
        score = likeness(seen)
        if not 1 < score < 1.5 * _SURE:
            break
    return seen, score


def _runs(groups: list[list[Texts]]) -> list[list[Texts]]:
    """Pairs with neighbouring names. Only a short group gives a run of fewer than `_RUN`."""
    groups = [sorted(group, key=lambda pair: (len(pair[0]), pair[0])) for group in groups]
    return [group[start : start + _RUN] for group in groups for start in range(0, len(group) - _RUN + 1, _RUN) or [0]]


def _are_in_step(pairing: Pairing, looks: Looks) -> bool:
    """Whether partners fit better than their neighbours do. Two films that drift alike fail this, as does a slip."""
    runs = [run for run in _runs(pairing.groups(pairing.keys)) if len(run) == _RUN]
    if len(runs) < 2:
        return True
    seen, score = _compare(runs, looks)
    slipped = [
        likeness([[(one[side], other[1 - side]) for one, other in pairwise(run)] for run in seen]) for side in (0, 1)
    ]
    return score > max(2.5, *slipped)


def _look_at(groups: list[list[Texts]], count: int, looks: Looks) -> list[list[tuple[Look, Look]]]:
    """About `count` pairs from several groups, less those with a bad or blank picture."""
    pick, each, seen = random.Random(0), max(_RUN, count // len(groups)), []
    for group in pick.sample(groups, min(len(groups), count)):
        if count <= 0:
            break
        chosen = group if len(group) <= each else pick.sample(group, each)
        count -= len(chosen)
        both = looks([path for pair in chosen for path in pair])
        pairs = zip(both[::2], both[1::2], strict=True)
        seen.append([(one, other) for one, other in pairs if one and other and one.features and other.features])
    return seen


class _Inference:
    def __init__(self, folder: str, paths: list[str]) -> None:
        self.folder, self.all_paths = folder, paths
        stored_names = {composed(path): path for path in paths if has_image_suffix(path) or is_array_file(path)}
        if not stored_names:
            found = f"no pictures, only {listed(paths, 4)}" if paths else "no files"
            raise ManifestError(f"{folder} holds {found}. Pass the folder, .zip or .tar that holds the images.")
        self.listing, self.looks = Listing(sorted(stored_names)), Looks(folder, stored_names)
        self.pictures = list(filter(has_image_suffix, self.listing.paths)) or self.listing.paths
        self.candidates: list[_Candidate] = []
        self._tried: set[tuple[str, str]] = set()
        self._search(self.listing.paths)
        paired = set().union(*(candidate.pairing.files for candidate in self._believed()))
        if paired:
            self._search([path for path in self.listing.paths if path not in paired])
            self._join_depths()

    def _search(self, among: list[str]) -> None:
        most = len(self._tried) + _MOST_TRIED
        for texts, examples in self.listing.proposals(among):
            if texts in self._tried or self._is_known({path for pair in examples for path in pair}):
                continue
            if len(self._tried) == most:
                return
            self._tried.add(texts)
            pairing = Pairing(self.listing, texts)
            is_new = all(pairing.paths != other.pairing.paths for other in self.candidates)
            if pairing.coverage >= 0.5 and not all(pairing.repeats) and is_new and not self._is_known(pairing.files):
                self.candidates.append(_Candidate(pairing, self.looks, len(self.pictures)))

    def _join_depths(self) -> None:
        """One split may lie deeper than the others."""
        pairings = [candidate.pairing for candidate in self._believed()]
        files = set().union(*(pairing.files for pairing in pairings))
        if len(pairings) < 2 or len(files) < sum(len(pairing.files) for pairing in pairings):
            return
        for texts in at_any_depth(min((pairing.texts for pairing in pairings), key=lambda two: two[0].count("/"))):
            pairing = Pairing(self.listing, texts)
            if pairing.files == files and not any(pairing.repeats):
                self.candidates.append(_Candidate(pairing, self.looks, len(self.pictures)))
                return

    def _is_known(self, files: set[str]) -> bool:
        return any(candidate.has_roles and candidate.covers(files) for candidate in self.candidates)

    def _believed(self) -> list[_Candidate]:
        """Those that the pixels bear out, less any that is only a part of another."""
        believed: list[_Candidate] = []
        for candidate in sorted(self.candidates, key=lambda one: (not one.has_roles, -one.share, -one.likeness)):
            if candidate.is_borne_out and not any(other.explains(candidate) for other in believed):
                believed.append(candidate)
        return believed

    def paired(self) -> Paired:
        believed = self._believed()
        singles = {"Image": single_pattern(self.pictures)}
        if not believed:
            doubtful = [candidate for candidate in self.candidates if self._may_be_pairs(candidate)]
            if not doubtful and not self._has_two_sides():
                return Paired(self.folder, self.all_paths, singles, inferred=True)
            cause = "some of its pictures may be targets, but no pairing was found that the pixels bear out"
            raise self._question(cause, [singles, *self._offers(doubtful)])
        best = believed[0]
        # A further mask or depth map with the same names is a rival, even if little in the input shows it.
        rivals = [
            other
            for other in self.candidates
            if not other.is_borne_out and other.pairing.coverage > 0.9 and self._adds_a_target(other, best)
        ]
        if doubt := self._doubt(best, believed[1:] + rivals):
            offers = list(self._offers(believed + rivals))
            if all(candidate.target is None for candidate in believed):
                offers.insert(_MOST_CANDIDATES - 1, singles)
            raise self._question(doubt, offers)
        assert best.target is not None
        paired = Paired(self.folder, self.all_paths, best.patterns(best.target), inferred=True)
        if paired.row_count != best.pairing.row_count:
            raise self._question("its names can be cut in several ways", [best.patterns(best.target)])
        return paired

    def _doubt(self, best: _Candidate, others: list[_Candidate]) -> str | None:
        if others or best.may_mix_kinds:
            return "its pictures can be paired in several ways"
        if best.target is None:
            return "nothing says which picture of a pair is the input"
        if best.pairing.repeats[best.target] and best.pairing.variants > 1:
            return "an input has several targets"
        if mean(same_shape(*pair) for pair in best.pairs) < 0.5 and best.likeness < 2 * _SURE:
            return "partners differ in shape"
        splits = best.pairing.keys_by_split()
        for keys in splits or [best.pairing.keys]:
            if is_one_frame_off(_look_at(_runs(best.pairing.groups(keys)), _ROWS_LOOKED_AT[0], self.looks)):
                return "pictures fit their neighbours' partners better than their own, so check the numbering first"
        if not _are_in_step(best.pairing, self.looks):
            return "pictures fit the partners of their neighbours as well as their own"
        for keys in splits:
            seen, score = _compare(best.pairing.groups(keys), self.looks)
            count = sum(map(len, seen))
            expected = best.likeness * math.sqrt(count / len(best.pairs))
            if count >= _RUN and score < min(expected / 2, math.sqrt(count), _SURE):
                return "the pixels do not bear out the pairs of every split"
        fitting = best.pairing.matches
        rest = [path for path in self.pictures if path not in fitting[0] and path not in fitting[1]]
        # A split that is published without targets is no riddle.
        if 2 * sum(not splits_in(path) for path in rest) > len(self.pictures):
            return "most of its pictures are in no pair"
        return None

    def _adds_a_target(self, other: _Candidate, best: _Candidate) -> bool:
        is_new = [best.pairing.files.isdisjoint(paths) for paths in other.pairing.paths]
        return any(
            new and (other.kinds[side] != PHOTO or _role(other.words[side]) > 0) for side, new in enumerate(is_new)
        )

    def _may_be_pairs(self, candidate: _Candidate) -> bool:
        if any(is_array_file(text) for text in candidate.pairing.texts) and not candidate.pairs:
            return False
        return candidate.share > 0.8 or candidate.has_roles

    def _has_two_sides(self) -> bool:
        """Whether the names or the kinds of some pictures set them apart as inputs or targets."""
        some = random.Random(0).sample(self.pictures, min(200, len(self.pictures)))
        said = [set(words(without_suffix(path))) for path in some]
        common = set.intersection(*said)
        said = [own - common for own in said if own.isdisjoint({"with", "without"})]
        if sum(bool(_role(own)) for own in said) > 0.2 * len(some):
            return True
        folders = {word for path in some for word in words(path.rpartition("/")[0]) if len(word) == 1}
        if {word for word in folders if word.isalpha()} == {"a", "b"}:
            return True
        kinds = [look.kind for look in self.looks(some[: _ROWS_LOOKED_AT[0]]) if look]
        return bool(kinds) and 0.15 < kinds.count(PHOTO) / len(kinds) < 0.85

    def _offers(self, candidates: list[_Candidate]) -> Iterator[dict[str, str]]:
        """Clear directions first, and among those the ones that begin with a photo."""
        for candidate in sorted(candidates, key=lambda one: (PHOTO not in one.kinds, one.target is None)):
            likelier = int(candidate.kinds[1] >= candidate.kinds[0])
            for target in (likelier, 1 - likelier) if candidate.target is None else (candidate.target,):
                yield candidate.patterns(target)

    def _question(self, cause: str, offers: list[dict[str, str]]) -> ManifestError:
        choices = []
        for patterns in list({str(offer): offer for offer in offers}.values())[:_MOST_CANDIDATES]:
            try:
                paired = Paired(self.folder, self.all_paths, patterns)
            except ManifestError:
                continue
            choices.append(f"patterns={patterns}{', strict=False' * bool(paired.lost)} ({paired.row_count:,} rows)")
        remedy = f"Pass one of these: {' or '.join(choices)}." if choices else "Pass patterns that fit."
        return ManifestError(f"The layout of {self.folder} is in doubt: {cause}. {remedy}")
