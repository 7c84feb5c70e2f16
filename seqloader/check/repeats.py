"""Pictures that occur twice, altered copies, and parts or pictures on both sides of a split."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from .. import storage
from ..errors import SampleError
from .faults import MAX_MASK_ENTROPY, subject_column
from .likeness import EVIDENT, Index, best_turn, difference, look_the_same, rough_difference
from .table import Chunk, Findings, Problem, counted, first_with_key

_SMALLEST_SIDE = 12
_LOOKED_UP, _READ_AGAIN = 6, 3  # candidates in earlier splits, for each row
_MAX_ROUGH_DIFFERENCE = 0.5
_MAX_LIMIT, _DEFAULT_LIMIT = 0.4, 0.25
_SAMPLE_RANGE = 20, 128
_MIN_SAMPLE = 6
_LIMIT_SHARE = 0.4
_AMBIGUOUS_RATIO = 1.4
_CLEARLY_NEARER = 0.7
_PAIRS_A_CHUNK = 12

Pair = tuple[int, int]  # a row, and the earlier one that it may be a copy of


def find_repeats(
    findings: Findings, input_column: int, parts: np.ndarray, together: np.ndarray | None, guess_parts: bool
) -> None:
    """Rows that agree in `parts` are views of one part, and those that agree in `together` belong in one split.

    With `guess_parts`, equal pictures under one file name count as views of one part.
    """
    table, files, column = findings.table, findings.files, subject_column(findings)
    faulty = np.isin(np.arange(len(table)), list(findings.bad_rows()))
    # The first in this order is the one to keep, so a row that is dropped anyway comes after a good one.
    order = np.lexsort((faulty, table.split_of_row))
    pictured = order[files["usable"][order, column]]

    leaked = np.zeros(len(table), bool)
    for what, rows, keys in (("picture", pictured, files["digest"][:, column]), ("part", order, together)):
        if keys is None:
            continue
        firsts = first_with_key(rows, keys)
        crossing = (table.split_of_row[rows] != table.split_of_row[firsts]) & ~leaked[rows]
        leaked[rows[crossing]] = True
        for row, first in zip(rows[crossing].tolist(), firsts[crossing].tolist(), strict=True):
            message = f"The same {what} is in {table.name_row(first)}. Keep it on one side."
            findings.add(row, column, "leak", message, first)

    large = np.minimum(files["height"], files["width"])[:, column] >= _SMALLEST_SIDE
    rows = np.flatnonzero(files["usable"][:, column] & large & ~leaked)
    if len(rows) > 1:
        leaked[_CopySearch(findings, column, rows, parts).report()] = True

    entropy = findings.usual("entropy", column)
    # Whether both hold photos. A dark photo has few gray levels, but far more than a mask.
    if entropy > MAX_MASK_ENTROPY and findings.usual("entropy", input_column) > entropy / 2:
        # One photo may be the target of several others, such as darker or blurred ones, and that is no conflict.
        column = input_column
    rows = order[files["usable"][order, column] & ~leaked[order]]
    rows = rows[pd.Series(files["digest"][rows, column]).duplicated(keep=False).to_numpy()]
    if guess_parts:
        parts = np.array([storage.basename(table.path(row, column)) or part for row, part in enumerate(parts)], object)
    _find_duplicates(findings, column, rows, parts)


def _find_duplicates(findings: Findings, column: int, rows: np.ndarray, parts: np.ndarray) -> None:
    """A symmetric part looks the same from several angles, so equal pictures of one part are no fault."""
    table, digests, angles = findings.table, findings.files["digest"], findings.table.codes_like("Angle")
    first_with: dict[object, int] = {}  # a picture, a whole row of pictures, or a view of a part
    look_alikes = 0
    for row in rows.tolist():
        digest = digests[row, column]
        same_picture, same_pair = (first_with.setdefault(key, row) for key in (digest, digests[row].tobytes()))
        original = same_picture if same_pair == row else same_pair
        views: list[object] = [table.path(row, column) or (row,)]
        if angles is not None:
            views.append(angles[row])
        same_view = min(first_with.setdefault((digest, parts[row], view), row) for view in views)
        if original == row:
            continue
        another_view, other = parts[row] == parts[original] and same_view == row, table.name_row(original)
        target = _differing_target(findings, row, original, another_view)
        if target is not None:
            picture, differing = table.columns[column], table.columns[target]
            message = (
                f"Its picture in {picture!r} is also in {other}, with a different {differing!r}. Decide which is right."
            )
            findings.add(row, target, "conflict", message, original, column)
        elif another_view:
            look_alikes += 1
        else:
            findings.add(row, column, "duplicate", f"It is the same picture as in {other}. Keep one of them.", original)
    if look_alikes:
        findings.note(
            column,
            f"has {counted(look_alikes, 'picture')} equal to another view of the same part. "
            "That is normal for symmetric parts, and not counted as a duplicate.",
        )


def _differing_target(findings: Findings, row: int, other: int, another_view: bool) -> int | None:
    """The first column in which both rows have a picture, and not the same one."""
    for column, (own, theirs) in enumerate(zip(findings.files[row], findings.files[other], strict=True)):
        if not own["height"] or not theirs["height"] or own["digest"] == theirs["digest"]:
            continue
        # A turned mesh gives the same render, but its lines fall on slightly different pixels.
        is_drawing = column in findings.drawings
        if is_drawing and another_view:
            continue
        if not (is_drawing or another_view) or not look_the_same(own["signature"], theirs["signature"]):
            return column
    return None


class _CopySearch:
    """Looks up candidates for altered copies by their signatures, then reads them again and compares them closely."""

    def __init__(self, findings: Findings, column: int, rows: np.ndarray, parts: np.ndarray) -> None:
        self._findings, self._column, self._rows, self._parts = findings, column, rows, parts
        self._signatures = findings.files["signature"][:, column]
        self._across: list[Pair] = []
        self._turned: list[Pair] = []
        self._within: set[Pair] = set()
        self._unrelated: list[Pair] = []  # merely alike
        distinct = rows[~pd.Series(findings.files["digest"][rows, column]).duplicated().to_numpy()]
        self._index = Index(self._signatures, distinct)
        splits = findings.table.split_of_row
        for split in np.unique(splits[rows]):
            own, earlier = distinct[splits[distinct] == split], distinct[splits[distinct] < split]
            if len(earlier):
                self._look_across(rows[splits[rows] == split], earlier)
            if len(own) > 1:
                self._look_within(own)

    def _look_across(self, rows: np.ndarray, earlier: np.ndarray) -> None:
        index, signatures = self._index, self._signatures[rows]
        found, distances = index.nearest(earlier, signatures, _LOOKED_UP)
        for row, others, near in zip(rows.tolist(), found, distances <= index.reach, strict=True):
            self._across += self._likeliest(row, self._signatures[row], others[near].tolist())

        signatures = index.turned_towards(earlier, signatures)
        found, turned_distances = index.nearest(earlier, signatures, 1)
        # To save reading, a turn must bring a picture clearly nearer to another than it is as it stands.
        near = turned_distances[:, 0] < np.minimum(_CLEARLY_NEARER * distances[:, 0], index.reach)
        for row, signature, others in zip(rows[near].tolist(), signatures[near], found[near].tolist(), strict=True):
            self._turned += self._likeliest(row, signature, others)

    def _look_within(self, rows: np.ndarray) -> None:
        found, distances = self._index.nearest(rows, self._signatures[rows], 2, self._parts[rows])
        first, second = distances.T
        # To save reading, the nearest must be clearly nearer than the second, or than second ones are.
        near = first <= np.maximum(_CLEARLY_NEARER * second, 0.25 * np.median(second)).clip(max=self._index.reach)
        for other, row in set(map(tuple, np.sort([rows[near], found[near, 0]], axis=0).T.tolist())):
            self._within.update(self._likeliest(row, self._signatures[row], [other]))
        # The nearest picture may be a copy, but the second nearest seldom is.
        has_second = np.isfinite(second)
        self._unrelated += zip(rows[has_second].tolist(), found[has_second, 1].tolist(), strict=True)

    def _likeliest(self, row: int, signature: np.ndarray, others: list[int]) -> list[Pair]:
        """The candidates that are worth reading again: the first, and those whose signatures match best."""
        rough = {other: rough_difference(self._signatures[other], signature) for other in others}
        bound = 2 * min(rough.values(), default=0) + EVIDENT
        chosen = others[:1] + sorted((other for other in others[1:] if rough[other] <= bound), key=rough.__getitem__)
        return [(row, other) for other in chosen[:_READ_AGAIN] if rough[other] <= _MAX_ROUGH_DIFFERENCE]

    def report(self) -> list[int]:
        """Add the copies to the findings, and return those that are leaks."""
        if not (self._across or self._turned or self._within):
            return []
        findings, column, name_row = self._findings, self._column, self._findings.table.name_row
        limit, leaks = self._limit(), {}
        for pairs, turning, what in ((self._across, False, "an altered"), (self._turned, True, "a mirrored or turned")):
            for row, original in self._originals([pair for pair in pairs if pair[0] not in leaks], limit, turning):
                message = f"It is {what} copy of the picture in {name_row(original)}. Keep it on one side."
                findings.add(row, column, "leak", message, original)
                leaks[row] = original

        copies = self._originals([pair for pair in sorted(self._within) if pair[0] not in leaks], limit)
        for row, original in copies:
            message = f"It is an altered copy of the picture in {name_row(original)}."
            findings.copies.append(Problem(row, column, "copy", message, original))
        if copies:
            examples = ", ".join(f"{name_row(row)} (like {name_row(original)})" for row, original in copies[:3])
            findings.note(
                column,
                f"has {counted(len(copies), 'picture')} that may be an altered copy of another in the same split, "
                f"such as {examples}. They are kept, and should stay on one side of a split.",
            )
        return list(leaks)

    def _limit(self) -> float:
        """The largest difference of a copy: well under that between the set's closest look-alikes."""
        count = np.clip(len(self._rows) // 5, *_SAMPLE_RANGE)
        sample = np.random.default_rng(0).permutation(self._unrelated)[:count].tolist()
        distinct = [min(found, 1.0) for found in self._differences(sample, 2 * _MAX_LIMIT) if found > EVIDENT]
        if len(distinct) < _MIN_SAMPLE:
            return _DEFAULT_LIMIT
        closest, usual = np.quantile(distinct, [0.1, 0.5])
        # Where pictures have several copies each, the closest pairs are copies too, and the usual ones are the guide.
        return float(np.clip(max(_LIMIT_SHARE * closest, usual / 5), EVIDENT, _MAX_LIMIT))

    def _originals(self, pairs: list[Pair], limit: float, turning: bool = False) -> list[Pair]:
        """Each copy with its original. A picture that is about as close to two parts is just one more of their kind."""
        differences = self._differences(pairs, limit if turning else limit * _AMBIGUOUS_RATIO, turning)
        candidates = defaultdict(list)
        for (row, other), found in zip(pairs, differences, strict=True):
            candidates[row].append((found, other))
        copies, parts = [], self._parts
        for row, ranked in candidates.items():
            least, original = min(ranked)
            rival = min((found for found, other in ranked if parts[other] != parts[original]), default=np.inf)
            ambiguous = least > 2 * EVIDENT and rival < _AMBIGUOUS_RATIO * least
            if least <= limit and not ambiguous:
                copies.append((row, original))
        return copies

    def _differences(self, pairs: list[Pair], give_up: float, turning: bool = False) -> list[float]:
        if not pairs:
            return []
        chunks = [np.ravel(pairs[start : start + _PAIRS_A_CHUNK]) for start in range(0, len(pairs), _PAIRS_A_CHUNK)]
        task = partial(_compare_pairs, column=self._column, give_up=give_up, turning=turning)
        return [found for some in self._findings.table.map_chunks(task, chunks, "Comparing") for found in some]


def _compare_pairs(chunk: Chunk, column: int, give_up: float, turning: bool) -> list[float]:
    """The difference of the first two rows, of the next two, and so on."""
    pictures = {}
    for row, cell in {cells[column].row: cells[column] for cells in chunk}.items():
        with suppress(SampleError):  # The file has changed since it was first read.
            pictures[row] = cell.open().shown
    differences = []
    for own, other in zip(chunk[::2], chunk[1::2], strict=True):
        copy, original = pictures.get(own[column].row), pictures.get(other[column].row)
        if copy is None or original is None:
            differences.append(np.inf)
        else:
            differences.append(float(difference(original, best_turn(original, copy) if turning else copy, give_up)))
    return differences
