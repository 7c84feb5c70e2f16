"""Fast, exact Keras Sequences for paired images.

The names in `__all__` are the whole public API. Each loads on first use, so that Keras and TensorFlow are
imported only by programs that train.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "2.0.0"

_NAMES_IN_MODULE = {
    "check": "Report Stats check_manifest manifest_stats",
    "config": "Predictor",
    "errors": "ConfigError ManifestError SampleError SeqloaderError SeqloaderWarning ShardError StorageError",
    "fields": "Image Label Mask Noise Points Values load_image",
    "tfdata.dataset": "tfrecord_dataset",
    "keras.sequence": "DataSequence TFRecordSequence",
    "layouts": "build_manifest",
    "loader": "Patches Views",
    "manifest": "class_names load_manifest save_manifest split_manifest",
    "packing": "write_shards",
    "samplers": "Balanced ClassRuns Episodes InOrder Shuffle Weighted",
    "transforms": (
        "Albumentations CenterCrop ColorJitter Maybe RandomAffine RandomBlur RandomCrop RandomFlip RandomNoise "
        "RandomResizedCrop RandomRotate90 Sample"
    ),
}
_MODULE_OF_NAME = {name: module for module, names in _NAMES_IN_MODULE.items() for name in names.split()}

if TYPE_CHECKING:
    from .check import Report, Stats, check_manifest, manifest_stats
    from .config import Predictor
    from .errors import (
        ConfigError,
        ManifestError,
        SampleError,
        SeqloaderError,
        SeqloaderWarning,
        ShardError,
        StorageError,
    )
    from .fields import Image, Label, Mask, Noise, Points, Values, load_image
    from .keras.sequence import DataSequence, TFRecordSequence
    from .layouts import build_manifest
    from .loader import Patches, Views
    from .manifest import class_names, load_manifest, save_manifest, split_manifest
    from .packing import write_shards
    from .samplers import Balanced, ClassRuns, Episodes, InOrder, Shuffle, Weighted
    from .tfdata.dataset import tfrecord_dataset
    from .transforms import (
        Albumentations,
        CenterCrop,
        ColorJitter,
        Maybe,
        RandomAffine,
        RandomBlur,
        RandomCrop,
        RandomFlip,
        RandomNoise,
        RandomResizedCrop,
        RandomRotate90,
        Sample,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module 'seqloader' has no attribute {name!r}")
        module = import_module(f".{_MODULE_OF_NAME[name]}", __name__)
        value = getattr(module, name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "Albumentations",
    "Balanced",
    "CenterCrop",
    "ClassRuns",
    "ColorJitter",
    "ConfigError",
    "DataSequence",
    "Episodes",
    "Image",
    "InOrder",
    "Label",
    "ManifestError",
    "Mask",
    "Maybe",
    "Noise",
    "Patches",
    "Points",
    "Predictor",
    "RandomAffine",
    "RandomBlur",
    "RandomCrop",
    "RandomFlip",
    "RandomNoise",
    "RandomResizedCrop",
    "RandomRotate90",
    "Report",
    "Sample",
    "SampleError",
    "SeqloaderError",
    "SeqloaderWarning",
    "ShardError",
    "Shuffle",
    "Stats",
    "StorageError",
    "TFRecordSequence",
    "Values",
    "Views",
    "Weighted",
    "build_manifest",
    "check_manifest",
    "class_names",
    "load_image",
    "load_manifest",
    "manifest_stats",
    "save_manifest",
    "split_manifest",
    "tfrecord_dataset",
    "write_shards",
]
