"""What a sample is made of."""

from .field import ALL_VIEWS, ColumnField, Field, Layout, Spec, Structure, Table, View, WarpRule, flatten
from .pictures import Image, Mask, Picture, fetched_among, load_image, pictures_among
from .values import (
    Label,
    LabelTable,
    Noise,
    NoiseTable,
    Points,
    Values,
    ValuesTable,
    moved_points,
    resized_points,
    window_matrix,
)
