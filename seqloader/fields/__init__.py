"""What a sample is made of.

Methods that start with an underscore are for the layers below this one, and no part of the public API.
"""

from .base import ColumnField, Field
from .label import Label
from .layout import Layout, Structure
from .numbers import Noise, Values
from .pictures import DEFAULT_INPUTS, DEFAULT_TARGETS, Image, Mask, Picture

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
    "Structure",
    "Values",
]
