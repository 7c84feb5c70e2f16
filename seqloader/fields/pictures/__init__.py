"""The fields that are read from pictures."""

from .base import Picture, fetched_among, pictures_among
from .image import Image
from .mask import Mask

__all__ = ["DEFAULT_INPUTS", "DEFAULT_TARGETS", "Image", "Mask", "Picture", "fetched_among", "pictures_among"]

DEFAULT_INPUTS = Image("Model")
DEFAULT_TARGETS = Image("Wireframe", "grayscale")
