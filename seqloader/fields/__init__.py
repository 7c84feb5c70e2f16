"""What a sample is made of. `Field` states the contract between a field and the rest of the package."""

from .base import ALL_VIEWS, ColumnField, Field, Spec, Table, View, WarpRule
from .label import Label
from .layout import Layout, Structure
from .noise import Noise
from .pictures import DEFAULT_INPUTS, DEFAULT_TARGETS, Image, Mask, Picture, fetched_among, pictures_among
from .points import Points
from .values import Values

__all__ = [
    "ALL_VIEWS",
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
    "Points",
    "Spec",
    "Structure",
    "Table",
    "Values",
    "View",
    "WarpRule",
    "fetched_among",
    "pictures_among",
]
