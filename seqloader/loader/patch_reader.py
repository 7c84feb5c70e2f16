"""Reading samples that are patches: each picture is decoded once, and all of its windows are cut from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import SampleError
from ..fields import Layout
from ..transforms import Sample
from ..transforms.sample import Run
from .gather import Gatherer, Pictures
from .patches import Patches, cut_patch
from .randomness import Purpose, SampleKeys
from .shared_pictures import SharedPictures

_PictureKey = tuple[int, int, int, Gatherer]  # the row, its position among the epoch's pictures, the epoch, the data


class PatchReader:
    def __init__(self, gatherer: Gatherer, layout: Layout, patches: Patches, training: bool) -> None:
        self._gatherer, self._layout = gatherer, layout
        self._patches, self._training = patches, training

    def read(self, rows: Sequence[int], keys: SampleKeys, shared: SharedPictures) -> Run:
        """One patch of each of the rows, before any transform."""
        per_image = self._patches.per_image
        numbers_by_picture = defaultdict(list)
        for number, (row, position) in enumerate(zip(rows, keys.positions, strict=True)):
            numbers_by_picture[row, position // per_image, keys.epoch, self._gatherer].append(number)

        def decode(picture: _PictureKey) -> Pictures:
            return self._gatherer.decode([picture[0]], keys, {})

        run: Run = {name: [None] * len(rows) for name in self._layout.fields}
        uses = {picture: len(numbers) for picture, numbers in numbers_by_picture.items()}
        for picture, decoded in shared.each(uses, decode, per_image):
            for number in numbers_by_picture[picture]:
                key = keys._replace(positions=keys.positions[number : number + 1])
                for name, value in self._cut(decoded, rows[number], key).items():
                    run[name][number] = value
        return run

    def _cut(self, pictures: Pictures, row: int, key: SampleKeys) -> Sample:
        run = self._gatherer.complete(pictures, key)
        sample = Sample({name: np.asarray(run[name][0]) for name in run}, self._layout.fields, self._layout.roles)
        if not self._training:  # Scores of separate runs can then be compared, whatever their seeds.
            key = key._replace(seed=0)
        (rng,) = key.generators(Purpose.PATCH)
        try:
            cut_patch(sample, self._patches, rng)
        except SampleError as error:
            raise error.at(row=row) from None
        return sample
