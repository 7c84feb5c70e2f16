"""Fast, exact Keras Sequences for paired images.

The names in `__all__` are the whole public API. Each loads on first use, so that Keras and TensorFlow are
imported only by programs that train.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

_MODULES = {
    "errors": "SeqloaderError SeqloaderWarning ConfigError ManifestError SampleError ShardError StorageError",
    "manifest": "build_manifest save_manifest load_manifest split_manifest class_names",
    "images": "load_image",
    "fields": "Image Mask Label Values Noise",
    "samplers": "Shuffle InOrder ClassRuns Balanced Episodes",
    "transforms": "Sample RandomFlip RandomCrop RandomRotate90 RandomAffine ColorJitter",
    "packing": "write_shards",
    "check": "check_manifest Report manifest_stats Stats",
    "keras.sequence": "DataSequence TFRecordSequence",
    "keras.dataset": "tfrecord_dataset",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .errors import SeqloaderError as SeqloaderError
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'seqloader' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
