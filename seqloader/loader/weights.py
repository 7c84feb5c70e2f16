"""Pictures of weights. They become the weights themselves when they are read, so that any border of 0 weighs 0."""

import copy

import numpy as np

from ..errors import ConfigError
from ..fields import Field, Image, Layout, Mask, pictures_among
from ..fields.pictures import Picture
from ..images import placement
from ..images.preparing import UNIT_RANGE
from ..images.settings import Size
from ..sources import Source

_BLACK = ((0, 0, 0), "0.0")  # as the settings hold that background, for colours and for bands


class WeightPictures:
    """Those of one field. `field` takes that one's place in transforms and in writing the batch."""

    def __init__(self, source: Source, field: Picture) -> None:
        self._given, settings = field, source.settings[field.name]
        self.field: Field = field
        if isinstance(field, Image) and (field.value_range[0] or field.mean):  # A stored 0 would weigh something.
            self.field = unscaled = copy.copy(field)
            unscaled.value_range, unscaled.mean, unscaled.std = UNIT_RANGE, None, None
        self._ignore_id = field.ignore_id if isinstance(field, Mask) else None
        # That border was made before a cache or shards, where roles are unknown.
        self._has_border = settings.size is not None and settings.fit == "pad"
        if self._has_border and not source.knows_original_size(field):
            self._has_border = False
            if isinstance(field, Image) and (self.field is not field or settings.background not in _BLACK):
                raise ConfigError(
                    f"These shards do not record where the padding of the weights {field} lies, so it cannot weigh 0. "
                    "Pass weights=None, or pack them again."
                )

    @property
    def clears_pixels(self) -> bool:
        return self._has_border or self._ignore_id is not None

    def weights(self, pixels: np.ndarray, original_size: Size | None) -> np.ndarray:
        given, weights = self._given, np.asarray(pixels)
        if self.field is not given:
            weights = np.empty(weights.shape, np.float32)
            given.write(weights, np.asarray(pixels))
        elif self._ignore_id is not None:
            weights = weights * (weights != self._ignore_id)
        if self._has_border and original_size:
            weights = np.require(weights, requirements="W")
            top, left, height, width = placement(original_size, weights.shape[:2])
            weights[:top] = weights[top + height :] = 0
            weights[:, :left] = weights[:, left + width :] = 0
        return weights


def weight_pictures(source: Source, layout: Layout) -> dict[str, WeightPictures]:
    weights = [field for field in pictures_among(source.fields) if layout.roles[field.name] == "weight"]
    return {field.name: WeightPictures(source, field) for field in weights}
