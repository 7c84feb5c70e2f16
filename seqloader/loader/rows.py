"""The values of some samples before any transform: decoded pictures or patches of them, and what the tables hold."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError, SampleError, WarnOnce
from ..fields import ALL_VIEWS, Layout, Spec, Table, View, resized_points
from ..images.codecs import ORIGINAL, Encoded
from ..images.photo import Photo
from ..images.settings import Size
from ..sources import Source, decode_fetched
from ..transforms import Sample, is_built_in, moves_pixels, possible, spatial_arrays, with_remainders_cut
from ..transforms.geometry import starts_with_crop
from .bad_rows import Substitutes
from .patches import Foreground, SharedPictures, cut_patch, needs_foreground
from .randomness import Picks, Purpose
from .settings import Settings
from .views import Groups, view_of_each_field
from .weights import weight_pictures

# A run is long enough to spread Python's work over many rows, and short enough to stay in the processor's cache.
_RUN_BYTES = 12 << 20
_LONGEST_RUN = 64


class Run(NamedTuple):
    """Some samples, by field name. A field with an axis of views has all views of a sample in a row."""

    values: dict[str, Any]  # a stack or a list of arrays, with pixels in their stored dtype
    rows: dict[str, Sequence[int]]  # that each value came from
    original_sizes: dict[str, list[Size | None]]  # of the pictures, unless they are patches


class _Undecoded(Encoded):
    """A value whose `Photo` stands in for its pixels."""

    def decode(self, out: np.ndarray | None = None) -> Any:
        return self.data


def part_of(picks: Picks, start: int, stop: int) -> Picks:
    return Picks(picks.seed, picks.epoch, picks.rows[start:stop], picks.positions[start:stop])


class RowReader:
    """Reads the rows of one manifest, from any thread.

    What it gives depends only on its arguments. It does remember two things: the `specs` of the first sample, which
    every later one must fit, and the `run_length` that suits the size of the pictures.
    """

    def __init__(self, source: Source, layout: Layout, settings: Settings, earlier: RowReader | None) -> None:
        self.source, self.settings = source, settings
        self._weights = weight_pictures(source, layout)
        self.layout = layout.with_fields({name: pictures.field for name, pictures in self._weights.items()})
        self.transforms = with_remainders_cut(settings.transforms)
        self._photos = []  # the names of the fields whose JPEG files are decoded only as they are cropped
        if starts_with_crop(self.transforms) and not (settings.views or settings.patches):
            fast = [name for name, pixels in source.settings.items() if pixels.resize == "fast" and not pixels.size]
            self._photos = [name for name in fast if name not in self._weights]
        # A user's function might keep or swap the arrays that it gets, so those must not be the batch's own.
        self.works_in_place = all(map(is_built_in, possible(settings.transforms)))
        self.view_of = view_of_each_field(layout, settings.views)
        self.specs: dict[str, Spec] = {}  # of one view
        self.rows_of_specs: Mapping[str, Sequence[int]] = {}
        self.run_length = 1
        self._picture_under = _picture_under_each_points_field(source, layout, self.view_of)
        self._sources = {
            view: source.only([field for field in source.fields if self.view_of[field.name] == view])
            for view in dict.fromkeys(self.view_of.values())
        }
        self.warn_once: WarnOnce = WarnOnce()
        earlier_tables: Mapping[str, Table] = {}
        if earlier:  # After an update, no warning comes again, and classes keep their ids.
            self.warn_once, earlier_tables = earlier.warn_once, earlier.tables
        self.groups = None
        if settings.views:
            self.groups = Groups(source.df, settings.views, settings.training, self.warn_once)
        self.substitutes = Substitutes(source.df, settings, self.groups)
        self.tables: dict[str, Table] = {
            name: field.read_table(source.df, earlier_tables.get(name))
            for name, field in layout.fields.items()
            if field not in source.fields
        }

    def read(self, picks: Picks, slots: Mapping[str, np.ndarray], shared: SharedPictures) -> Run:
        """Whole pictures are decoded straight into their arrays in `slots`, where they fit."""
        if self.settings.patches:
            run = self._patches(picks, shared)
            self._learn_run_length(sum(values[0].nbytes for values in run.values.values()))
            return run
        pictures, sample_bytes = self._pictures(picks, slots)
        self._learn_run_length(sample_bytes)
        return self._with_tables(pictures, picks)

    def _pictures(self, picks: Picks, slots: Mapping[str, np.ndarray]) -> tuple[Run, int]:
        """What the source gives, and the memory that a sample took on the way."""
        rows_by_view: dict[View, Sequence[int]] = {0: picks.rows}
        if self.groups:
            table = self.groups.views_of(picks)
            rows_by_view = {ALL_VIEWS: table.ravel().tolist(), **dict(enumerate(table.T.tolist()))}
        run = Run({}, {name: rows_by_view[view] for name, view in self.view_of.items()}, {})
        held = 0
        for view, source in self._sources.items():
            fetched = source.fetch(rows_by_view[view])
            for name in self._photos:
                fetched[name] = list(map(_undecoded_if_photo, fetched[name]))
            run.values.update(decode_fetched(source, rows_by_view[view], fetched, slots))
            for name, values in fetched.items():
                run.original_sizes[name] = [value.original_size for value in values]
                held += values[-1].nbytes * len(values)
                if run.values[name] is not slots.get(name):
                    held += run.values[name][-1].nbytes * len(values)
        for name, pictures in self._weights.items():
            run.values[name] = list(map(pictures.weights, run.values[name], run.original_sizes[name]))
        return run, held // len(picks.rows)

    def _with_tables(self, pictures: Run, picks: Picks) -> Run:
        values, rows = dict(pictures.values), pictures.rows
        for name, table in self.tables.items():
            values[name] = table.take(rows[name], _noise_generators(picks, name, len(rows[name])))
        for name, picture in self._picture_under.items():
            size_of: dict[int, Any] = dict(zip(rows[picture], pictures.original_sizes[picture], strict=True))
            for points, row in zip(values[name], rows[name], strict=True):
                points[:] = resized_points(points, size_of[row], self.source.settings[picture])
        return pictures._replace(values=values)

    def _patches(self, picks: Picks, shared: SharedPictures) -> Run:
        """Each picture is decoded once, and all of its windows are cut from it."""
        per_image = self.settings.per_image
        numbers_by_picture = defaultdict(list)
        for number, (row, position) in enumerate(zip(picks.rows, picks.positions, strict=True)):
            numbers_by_picture[row, position // per_image, picks.epoch, self].append(number)

        def decode(picture: tuple[int, int, int, RowReader]) -> tuple[Run, Foreground]:
            return self._pictures(picks._replace(rows=picture[:1]), {})[0], Foreground()

        values: dict[str, Any] = {name: [None] * len(picks.rows) for name in self.layout.fields}
        uses = {picture: len(numbers) for picture, numbers in numbers_by_picture.items()}
        for picture, (decoded, foreground) in shared.each(uses, decode, per_image, self.settings.batch_size):
            for number in numbers_by_picture[picture]:
                patch = self._patch(decoded, foreground, part_of(picks, number, number + 1))
                for name in values:
                    values[name][number] = patch[name]
        return Run(values, dict.fromkeys(values, picks.rows), {})

    def _patch(self, pictures: Run, foreground: Foreground, pick: Picks) -> Sample:
        patches = self.settings.patches
        assert patches is not None
        values = {name: np.asarray(value) for name, (value,) in self._with_tables(pictures, pick).values.items()}
        sample = Sample(values, self.layout.fields, self.layout.roles)
        if not self.specs:
            self.refuse_unmoved(sample)
        if not self.settings.training:  # Scores of separate runs can then be compared, whatever their seeds.
            pick = pick._replace(seed=0)
        (rng,) = pick.generators(Purpose.PATCH)
        try:
            cut_patch(sample, patches, rng, foreground if needs_foreground(patches, pick) else None)
        except SampleError as error:
            raise error.at(row=pick.rows[0]) from None
        return sample

    def refuse_unmoved(self, sample: Sample) -> None:
        """Refuse values that look as if they lay on the pictures, if the pictures will move without them."""
        if not (self.settings.patches or moves_pixels(self.transforms)):
            return
        moved = spatial_arrays(sample)
        sizes = {array.shape[:2] for array in moved.values()}
        for name, field in sample.fields.items():
            if moved and name not in moved:
                field.refuse_staying(np.asarray(sample[name]), self.tables.get(name), sizes)

    def _learn_run_length(self, sample_bytes: int) -> None:
        self.run_length = min(max(_RUN_BYTES // (sample_bytes + 1), 1), _LONGEST_RUN)

    def view_axis(self, name: str) -> tuple[int, ...]:
        """What stands in the field's shape between the batch and one value."""
        if self.settings.views and self.view_of[name] == ALL_VIEWS:
            return (self.settings.views.count,)
        return ()

    def located(self, error: SampleError, name: str, row: int) -> SampleError:
        """The error, with the row, the column and the path of the value that caused it."""
        return error.at(path=self.path(name, row), row=row, column=getattr(self.layout.fields[name], "column", name))

    def path(self, name: str, row: int) -> str:
        """Where a field's value comes from, for a message."""
        for field in self.source.fields:
            if field.name == name:
                return self.source.path(field, row)
        return "the value"


def _undecoded_if_photo(value: Encoded) -> Encoded:
    codec, settings = value.encoding[:2]
    with suppress(SampleError):  # It comes again when the value is decoded, with its row and path.
        if codec == ORIGINAL and settings and (photo := Photo.of(value.data, settings)):
            return _Undecoded(value.encoding, photo, photo.shape)
    return value


def _noise_generators(picks: Picks, name: str, count: int) -> Iterator[np.random.Generator]:
    """One for each of `count` values. The views of a sample draw one after another from the sample's."""
    for rng in picks.generators(Purpose.NOISE, zlib.crc32(name.encode())):
        for _ in range(count // len(picks.positions)):
            yield rng


def _picture_under_each_points_field(source: Source, layout: Layout, view_of: Mapping[str, View]) -> dict[str, str]:
    """By name, the first picture of the sample that comes from the same rows."""
    pictures = [field for field in source.fields if field.name in source.settings]
    found = {}
    for name, field in layout.fields.items():
        if not field.holds_points:
            continue
        picture = next((picture for picture in pictures if view_of[picture.name] in (view_of[name], ALL_VIEWS)), None)
        if picture is None:
            raise ConfigError(f"{field} has no picture to lie on. Add an Image or a Mask with the same view=.")
        if not source.knows_original_size(picture):
            raise ConfigError(
                f"{field} needs the size that {picture.name!r} had before it was resized, which these shards do not "
                "record. Pack them again."
            )
        found[name] = picture.name
    return found
