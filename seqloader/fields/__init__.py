"""What a sample is made of. `Field` states the contract between a field and the rest of the package."""

from .field import ALL_VIEWS, ColumnField, Field, Spec, Table, View, WarpRule
from .layout import Layout, Structure, by_unique_name, flatten
from .pictures import Image, Mask, Picture, fetched_among, pictures_among
from .points import Points, moved_points, resized_points, window_matrix
from .values import Label, LabelTable, Noise, NoiseTable, Values, ValuesTable
