"""Calls whose results release 1.0.0 recorded in `fixtures/release_1_0_0`, and the script that records them.

To record, run this file with a checkout of the release first on the path: `PYTHONPATH=CHECKOUT python THIS_FILE`.
"""

import datetime
import json
import shutil
import tempfile
import warnings
from io import BytesIO
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
from manual import examples
from painted import flat, save
from PIL import Image

import seqloader as sl

FIXTURES = Path(__file__).parent / "fixtures"
RECORDED = FIXTURES / "release_1_0_0"
CACHE = FIXTURES / "cache_v2"

CLASSES = list("aabacbcaabcbacaabcbaaca")
BAD_ROWS = (2, 9, 10)


def write_pictures(folder):
    """A manifest whose pictures have no symmetry, so that every flip and turn shows."""
    records = []
    for row, name in enumerate(CLASSES):
        y, x = np.mgrid[:24, :24]
        large = np.dstack([9 * x + row, 40 + 6 * y + 2 * x, 128 + 90 * np.sin(x / 5 + y / 7 + row)]).astype(np.uint8)
        y, x = np.mgrid[:12, :12]
        pictures = {
            "Large": large,
            "Photo": large[::2, ::2],
            "Wide": large[:8, :14],
            "Gray": (250 - 11 * x - 7 * y - row).astype(np.uint8),
            "Mask": ((x + row) // 5 + 3 * (y // 7)).astype(np.uint8),
            "Weight": (60 + 5 * x + 12 * y).astype(np.uint8),
        }
        paths = {column: save(folder / column / f"{row}.png", pixels) for column, pixels in pictures.items()}
        records.append({**paths, "Class": name, "Id": row})
    return pd.DataFrame(records)


def darken(sample, rng):
    """A user's transform. Its draw shifts those of the transforms after it."""
    return {**sample, "Photo": (sample["Photo"] * rng.uniform(0.4, 1)).astype(np.uint8)}


def own_order(df, epoch, rng):
    return rng.permutation(len(df))[: 10 + epoch]


FLIP, TURN, CROP = sl.RandomFlip(vertical=True), sl.RandomRotate90(), sl.RandomCrop((7, 6))
AFFINE = sl.RandomAffine(25, translate=0.1, scale=(0.8, 1.2), shear=8)
JITTER = sl.ColorJitter(0.3, 0.3, 0.3, 0.1)

EVERY_KIND = {
    "inputs": (sl.Image("Photo"), sl.Noise(2)),
    "targets": (sl.Image("Gray", "grayscale"), sl.Mask("Mask"), sl.Mask("Mask", ignore_id=255, name="ignoring")),
    "weights": sl.Image("Weight", "grayscale"),
}
SUPER_RESOLUTION = {"inputs": sl.Image("Photo"), "targets": sl.Image("Large")}
NOT_SQUARE = {"inputs": sl.Image("Wide", background=(0, 90, 200)), "targets": sl.Image("Wide", "grayscale", name="y")}

PIXEL_CASES = {
    "none": {**EVERY_KIND, "transform": []},
    "flip": {**EVERY_KIND, "transform": [FLIP]},
    "turn": {**EVERY_KIND, "transform": [TURN]},
    "crop": {**EVERY_KIND, "transform": [CROP]},
    "affine": {**EVERY_KIND, "transform": [AFFINE]},
    "jitter": {**EVERY_KIND, "transform": [JITTER]},
    "flip affine jitter": {**EVERY_KIND, "transform": [sl.RandomFlip(), sl.RandomAffine(), sl.ColorJitter()]},
    "affine turn crop flip": {**EVERY_KIND, "transform": [AFFINE, TURN, CROP, FLIP]},
    "jitter crop affine": {**EVERY_KIND, "transform": [JITTER, CROP, AFFINE]},
    "affine twice": {**EVERY_KIND, "transform": [AFFINE, sl.RandomAffine(10)]},
    "own between": {**EVERY_KIND, "transform": [FLIP, TURN, darken, AFFINE, darken, JITTER, CROP]},
    "padded": {**NOT_SQUARE, "size": 10, "fit": "pad", "transform": [TURN, FLIP]},
    "not square": {**NOT_SQUARE, "transform": [TURN, AFFINE, FLIP]},
    "super-resolution crop": {**SUPER_RESOLUTION, "transform": [CROP, FLIP, TURN]},
    "super-resolution affine": {**SUPER_RESOLUTION, "transform": [AFFINE, CROP, JITTER]},
}

ORDER_CASES = {
    "default": {},
    "val": {"mode": "val"},
    "in order": {"sampler": sl.InOrder()},
    "drop remainder": {"sampler": sl.Shuffle(), "drop_remainder": True},
    "class runs": {"sampler": sl.ClassRuns("Class", 2)},
    "class runs that drop": {"sampler": sl.ClassRuns("Class", 4, remainder="drop")},
    "balanced": {"sampler": sl.Balanced("Class")},
    "balanced to a count": {"sampler": sl.Balanced("Class", rows_per_class=4)},
    "episodes": {"sampler": sl.Episodes("Class", 2, 1, 1)},
    "counted episodes": {"sampler": sl.Episodes("Class", 2, 2, episodes=7)},
    "own sampler": {"sampler": own_order},
    "rank 0 of 2": {"shard": (0, 2)},
    "rank 2 of 3": {"shard": (2, 3)},
    "rank in val": {"mode": "val", "shard": (1, 3)},
    "rank with class runs": {"sampler": sl.ClassRuns("Class", 2), "shard": (1, 2)},
    "replace": {"on_error": "replace"},
    "replace on a rank": {"on_error": "replace", "shard": (1, 2)},
    "replace in class runs": {"on_error": "replace", "sampler": sl.ClassRuns("Class", 2)},
    "replace in episodes": {"on_error": "replace", "sampler": sl.Episodes("Class", 2, 1, 1)},
}


def pixels_of(df, case):
    """Each array of one batch, from an epoch other than the first."""
    with sl.DataSequence(df, 4, seed=11, **PIXEL_CASES[case]) as sequence:
        sequence.set_epoch(1)
        return flat(sequence[2])


def order_of(df, case):
    """The ids and the noise of each batch of two epochs."""
    options = ORDER_CASES[case]
    if "on_error" in options:
        df = df.copy()
        df.loc[list(BAD_ROWS), "Photo"] += ".missing.png"
        options = {**options, "max_bad_rows": len(BAD_ROWS)}
    targets = sl.Values("Id"), sl.Noise(1), sl.Noise(1, distribution="uniform", name="uniform")
    ids, noise = [], []
    with sl.DataSequence(df, 4, seed=5, inputs=sl.Image("Photo"), targets=targets, **options) as sequence:
        for epoch in range(2):
            sequence.set_epoch(epoch)
            for index in range(len(sequence)):
                _, (batch_ids, normal, uniform) = sequence[index]
                ids.append(batch_ids.ravel().tolist())
                noise.append(np.hstack([normal, uniform]))
    return ids, np.concatenate(noise)


CACHED_FOLDER = "memory://cache-v2"
CACHED_FILE_FIELDS = {"inputs": sl.Image("Model"), "targets": sl.Mask("Mask"), "size": (2, 3)}
CACHED_SHARD_FIELDS = {"inputs": sl.Image("Model", name="original"), "targets": sl.Mask("Mask")}


def files_in_memory(shades):
    """A manifest of plain pictures whose URLs, lengths and times are the same on any machine, whatever the shades."""
    memory = fsspec.filesystem("memory")
    columns = {"Model": [], "Mask": []}
    for row, shade in enumerate(shades):
        for column, shape in (("Model", (4, 6, 3)), ("Mask", (4, 6))):
            url, content = f"{CACHED_FOLDER}/{column}/{row}.png", BytesIO()
            Image.fromarray(np.full(shape, shade, np.uint8)).save(content, "PNG", compress_level=0)
            memory.pipe(url, content.getvalue().ljust(256, b"\0"))
            file = memory.open(url)
            file.created = file.modified = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
            columns[column].append(url)
    return pd.DataFrame(columns)


def shards_in_memory():
    for path in (FIXTURES / "shards_v1").iterdir():
        fsspec.filesystem("memory").pipe(f"{CACHED_FOLDER}/shards/{path.name}", path.read_bytes())
    return f"{CACHED_FOLDER}/shards"


def record():
    release = Path(sl.__file__).parents[1]
    if release == FIXTURES.parents[1]:
        raise SystemExit("This is the working copy. Put a checkout of release 1.0.0 first on PYTHONPATH.")
    warnings.simplefilter("ignore", sl.SeqloaderWarning)
    arrays, orders = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        df = write_pictures(Path(folder))
        for case in PIXEL_CASES:
            for position, array in enumerate(pixels_of(df, case)):
                arrays[f"{case} {position}"] = array
        for case in ORDER_CASES:
            orders[case], arrays[f"noise of {case}"] = order_of(df, case)
    np.savez_compressed(RECORDED / "arrays.npz", **arrays)
    lines = [f" {json.dumps(case)}: {json.dumps(ids)}" for case, ids in orders.items()]
    (RECORDED / "orders.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    shutil.rmtree(CACHE, ignore_errors=True)
    with sl.DataSequence(files_in_memory([10, 20]), 2, "val", cache=CACHE / "files", **CACHED_FILE_FIELDS) as files:
        files[0]
    with sl.TFRecordSequence(shards_in_memory(), 6, "val", cache=CACHE / "shards", **CACHED_SHARD_FIELDS) as shards:
        shards[0]

    shutil.copyfile(release / "tests" / "fixtures" / "public_api.txt", RECORDED / "public_api.txt")
    (RECORDED / "examples").mkdir(exist_ok=True)
    for page in (release / "README.md", *(release / "docs").glob("*.md")):
        if code := examples(page):
            (RECORDED / "examples" / f"{page.stem}.py.txt").write_text(code)


if __name__ == "__main__":
    record()
