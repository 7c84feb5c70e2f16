"""The data and settings behind `fixtures/stored_*`, which each release wrote with its own code.

To add a release's, run `python tests/stored.py tests/fixtures/stored_X_Y_Z` at that release. What is here must not
change, as the stored files depend on it. Cases may be added.
"""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import seqloader as sl

COMMON = {"batch_size": 4, "seed": 7}
# Each gives the keywords of one run after another. A run goes on from the state of the one before it.
RUNS = {
    "shuffle": lambda: [{}],
    "shuffle of some rows": lambda: [{"sampler": sl.Shuffle(rows=20)}],
    "balanced": lambda: [{"sampler": sl.Balanced("Class")}],
    "weighted": lambda: [{"sampler": sl.Weighted("Weight")}],
    "weighted by shares": lambda: [{"sampler": sl.Weighted("Class", {"a": 0.2, "b": 0.3, "c": 0.5}, rows=24)}],
    "class runs": lambda: [{"sampler": sl.ClassRuns("Class", 3)}],
    "episodes": lambda: [{"sampler": sl.Episodes("Class", 2, 1, 1)}],
    "uniform episodes": lambda: [{"sampler": sl.Episodes("Class", 2, 1, 1, uniform=True)}],
    "grouped episodes": lambda: [{"sampler": sl.Episodes("Class", 2, 1, 1, group="Name")}],
    "patches": lambda: [{"patches": sl.Patches(4, per_image=2)}],
    "views": lambda: [{"views": sl.Views(2, once=True)}],
    "transforms": lambda: [{"transform": [sl.Maybe(0.5, sl.RandomFlip()), sl.RandomResizedCrop(4), sl.CenterCrop(2)]}],
    "two ranks": lambda: [{"shard": (0, 2)}],
    "two ranks, then three": lambda: [{"shard": (0, 2)}, {"shard": (1, 3), "batch_size": 2}],
}
# The world size and batch size with which a state is loaded, where they are not those of its run.
OTHER_WORLDS = {"two ranks": (3, 2)}

MASKS = {
    "TwoLevels": np.repeat(np.uint8([0, 255]), 32).reshape(8, 8),
    "ThreeLevels": np.repeat(np.uint8([0, 128, 255, 0]), 16).reshape(8, 8),
}


def saved(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return str(path)


def parts(folder):
    """48 rows: two views of each part, in classes of unequal size. Both pictures of row i are filled with i."""
    records = []
    for row, class_name in enumerate("a" * 24 + "b" * 16 + "c" * 8):
        name, angle = f"part{row // 2}", f"Angle {row % 2}"
        pictures = {"Model": np.full((8, 8, 3), row, np.uint8), "Wireframe": np.full((8, 8), row, np.uint8)}
        paths = {
            column: saved(folder / class_name / column.lower() / angle / f"{name}.png", pixels)
            for column, pixels in pictures.items()
        }
        records.append({**paths, "Class": class_name, "Angle": angle, "Name": name, "Weight": 1.0 + row % 5})
    return pd.DataFrame(records)


def row_numbers(sequence):
    """For each batch, the rows that its inputs show, or their first views."""
    return [[round(float(picture.flat[0]) * 255) for picture in inputs] for inputs, _ in sequence]


def rows_after(state, case, df):
    """For each rank that loads the state, the rest of its epoch and the whole of the next one."""
    keywords = {**COMMON, **RUNS[case]()[-1]}
    world_size, batch_size = OTHER_WORLDS.get(case, (state["world_size"], keywords["batch_size"]))
    ranks = []
    for rank in range(world_size):
        sequence = sl.DataSequence(df, **{**keywords, "batch_size": batch_size, "shard": (rank, world_size)})
        sequence.load_state_dict(state)
        rest = row_numbers(sequence)
        sequence.set_epoch(state["epoch"] + 1)
        ranks.append([rest, row_numbers(sequence)])
        sequence.close()
    return ranks


def state_in_mid_epoch(runs, df):
    state = None
    for keywords in runs:
        sequence = sl.DataSequence(df, **{**COMMON, **keywords})
        if state is None:
            sequence.set_epoch(2)
        else:
            sequence.load_state_dict(state)
        for _ in islice(sequence, 2):
            state = sequence.state_dict()
    return state


def write_states(path, df, cases):
    lines = []
    for case in cases:
        state = state_in_mid_epoch(RUNS[case](), df)
        lines.append(json.dumps({"case": case, "state": state, "rows": rows_after(state, case, df)}) + "\n")
    path.write_text("".join(lines))


def table():
    """A manifest with each kind of cell that every format holds. Its paths start at `fixtures`."""
    return pd.DataFrame(
        {
            "Model": [f"manifest_v1/cad/{name}/model/0/007.png" for name in ("2", "10")],
            "Class": ["2", "10"],
            "Label": [0, 1],
            "Weight": [0.5, np.nan],
            "Checked": [True, False],
            "Note": ["=1+1", "螺母, NA"],
        }
    )


def write_manifests(folder):
    df = table()
    df["Model"] = [str(folder.parent / path) for path in df.Model]
    for suffix in ("csv", "parquet", "pkl"):
        sl.save_manifest(df, folder / f"manifest.{suffix}", relative=True)
    pictures = [Image.new("RGB", (3, 2), (level,) * 3) for level in (10, 20)]
    cells = pd.DataFrame({"Model": pd.Series(pictures, dtype=object), "Pose": [np.eye(2), np.eye(2) * 2]})
    for suffix in ("parquet", "pkl"):
        sl.save_manifest(cells, folder / f"cells.{suffix}")


def write_shards(folder, scratch):
    """Two rows of masks. Two wide pictures, of the levels 10 and 20 with targets of 0, padded to a square."""
    import fsspec

    def in_memory(name, pixels):  # The shards keep the paths, which should be the same on every machine.
        fsspec.filesystem("memory").put(saved(scratch / "picture.png", pixels), f"/parts/{name}.png")
        return f"memory://parts/{name}.png"

    records = []
    for row in range(2):
        pictures = {
            "Model": np.full((4, 8, 3), 10 * (row + 1), np.uint8),
            "Wireframe": np.zeros((4, 8), np.uint8),
            **{column: np.rot90(mask, row).copy() for column, mask in MASKS.items()},
        }
        records.append({column: in_memory(f"{column}{row}", pixels) for column, pixels in pictures.items()})
    df = pd.DataFrame(records)
    sl.write_shards(df[list(MASKS)], folder / "masks", fields=[sl.Mask(column) for column in MASKS], progress=False)
    sl.write_shards(df[["Model", "Wireframe"]], folder / "padded", size=(8, 8), fit="pad", progress=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_states(folder / "states.jsonl", parts(Path(scratch)), RUNS)
        write_manifests(folder)
        write_shards(folder, Path(scratch))
