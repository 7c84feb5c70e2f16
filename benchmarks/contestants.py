"""Who runs in each race, and on how many rows. Slower work gets shorter epochs."""

from __future__ import annotations

from dataclasses import replace

from .photos import LARGE_PHOTOS
from .runner import Contestant
from .workloads import Job

_ROWS_TO_CACHE = 256

# The hand-written Sequence and DALI load one batch at a time, so a few batches measure them fairly.
FROM_FILES = [
    Contestant("seqloader", "ours.files", 640),
    Contestant("hand-written Sequence", "hand_written.HandWritten", 64),
    Contestant("tf.data", "tf_data.files", 256),
    Contestant("Grain", "grain_loader.files", 256),
    Contestant("Grain, no antialiasing", "grain_loader.files_without_antialiasing", 256),
    Contestant("PyTorch DataLoader", "torch_loader.files", 256),
    Contestant("SPDL", "spdl_loader.Files", 256),
    Contestant("DALI", "dali_loader.Files", 64),
]
JPEG_SHARDS = Contestant("seqloader JPEG shards", "ours.jpeg_shards", 1280, "pack_jpeg")
FFCV = Contestant("FFCV", "ffcv_loader.packed", 9600, "pack_beton")
PACKED = [
    Contestant("seqloader shards", "ours.default_shards", 3840, "pack_default"),
    Contestant("seqloader LZ4 shards", "ours.lz4_shards", 4800, "pack_lz4"),
    JPEG_SHARDS,
    Contestant("seqloader memory cache", "ours.memory_cache", 4800, rows_to_cache=_ROWS_TO_CACHE),
    Contestant("seqloader raw cache", "ours.raw_cache", 9600, rows_to_cache=_ROWS_TO_CACHE),
    Contestant("tf.data TFRecords", "tf_data.encoded_records", 1280, "pack_encoded"),
    Contestant("tf.data raw TFRecords", "tf_data.raw_records", 1920, "pack_bare"),
    Contestant("tf.data cache", "tf_data.cache", 9600, rows_to_cache=_ROWS_TO_CACHE),
    FFCV,
]
CEILING = Contestant("ceiling", "ceiling.Copying", 6400)

RECIPE_FROM_FILES = [
    Contestant("seqloader", "ours.fast_files", 640),
    Contestant("tf.data", "tf_data.recipe_from_files", 640),
    Contestant("TurboLoader", "turbo_loader.Recipe", 640, "pack_tar"),
    *FROM_FILES[3:],
]
RECIPE_PACKED = [
    Contestant("seqloader JPEG shards", "ours.jpeg_shards", 256, "pack_jpeg"),
    Contestant("seqloader raw cache", "ours.fast_raw_cache", 640, rows_to_cache=64),
    Contestant("tf.data cache", "tf_data.recipe_from_cache", 640, rows_to_cache=64),
    Contestant("FFCV", "ffcv_loader.recipe", 640, "pack_photos"),
]


def _at_most(rows: int, contestant: Contestant) -> Contestant:
    return replace(contestant, rows=min(contestant.rows, rows))


def _for_recipe(job: Job, packed: bool) -> list[Contestant]:
    if packed:
        return RECIPE_PACKED
    if job.workload.name == LARGE_PHOTOS:
        return [_at_most(128, contestant) for contestant in RECIPE_FROM_FILES]
    return RECIPE_FROM_FILES


def _packed(job: Job) -> list[Contestant]:
    photos = job.workload.masks
    chosen = []
    for contestant in PACKED:
        if (contestant == JPEG_SHARDS and not photos) or (contestant == FFCV and job.augment):
            continue
        if photos and contestant.packer == "pack_default":  # It decodes the original photos.
            contestant = _at_most(384, contestant)
        elif job.augment and contestant.library == "ours":
            contestant = _at_most(960, contestant)
        elif job.augment:
            contestant = _at_most(256, contestant)
        chosen.append(contestant)
    return chosen


def contestants_for(job: Job, packed: bool) -> list[Contestant]:
    if job.recipe:
        return _for_recipe(job, packed)
    chosen = FROM_FILES
    if packed:
        chosen = _packed(job)
    if job.augment:
        return chosen
    return [*chosen, CEILING]
