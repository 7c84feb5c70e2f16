"""What a sample is made of. `Field` states the contract between a field and the rest of the package."""

from .base import ColumnField, Field, Spec, Table, WarpRule
from .label import Label
from .layout import Layout, Structure
from .noise import Noise
from .pictures import DEFAULT_INPUTS, DEFAULT_TARGETS, Image, Mask, Picture, fetched_among, pictures_among
from .values import Values

__all__ = [
    "DEFAULT_INPUTS",
    "DEFAULT_TARGETS",
    "ColumnField",
    "Field",
    "Image",
    "Label",
    "Layout",
    "Mask",
    "Noise",
    "Picture",
    "Spec",
    "Structure",
    "Table",
    "Values",
    "WarpRule",
    "fetched_among",
    "pictures_among",
]
