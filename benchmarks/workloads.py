"""The data that benchmarks load, and the check that a loader delivers it."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BATCH_SIZE = 32
CORES = len(os.sched_getaffinity(0))
MOST_DEGREES = 15
JITTER = 0.2
MARGIN = 16  # the columns on either side of a padded picture


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    masks: bool  # whether targets are palette masks, rather than gray pictures


@dataclass(frozen=True)
class Job:
    workload: Workload
    size: int
    scratch: Path
    dtype: str = "float32"
    augment: bool = False  # flip and rotate the pair, and jitter the input's colours
    noisy: bool = False  # seqloader also blurs half of the inputs, and adds noise
    padded: bool = False  # seqloader fits the square pictures into a wider batch
    rows: int = 0  # in an epoch; the workload's pairs repeat to fill it
    recipe: bool = False  # the photo recipe of `recipe.py`, whose targets are the photos' numbers
    threads: int | None = None  # for seqloader
    owner: str = "all"  # jobs of different owners pack shards of their own

    @property
    def target_dtype(self) -> str:
        if self.workload.masks:
            return "uint8"
        return self.dtype

    @property
    def order(self) -> np.ndarray:
        return np.resize(np.arange(len(self.workload.inputs)), self.rows)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [(self.workload.inputs[row], self.workload.targets[row]) for row in self.order]

    @property
    def samples(self) -> list[tuple[str, Any]]:
        """The pairs of paths, or for the recipe each photo's path and number."""
        if self.recipe:
            return [(self.workload.inputs[row], row) for row in self.order]
        return self.pairs

    def stored_at(self, name: str) -> Path:
        if self.recipe:
            name = f"recipe-{name}"
        return self.scratch / f"{self.workload.name}-{self.size}-{self.owner}-{name}"


def find_workloads(scratch: Path) -> dict[str, Workload]:
    """`cad_parts` and `chair` from SEQLOADER_TEST_DATA; without it, the built-in parts."""
    data = Path(os.environ.get("SEQLOADER_TEST_DATA") or scratch).resolve()
    name = "cad_parts"
    root = data
    if not (data / name).is_dir():
        from seqloader.demo import draw_parts

        print("SEQLOADER_TEST_DATA names no folder with cad_parts, so the built-in parts stand in.")
        name = "built_in_parts"
        root = scratch
        draw_parts(root / name, size=512)
    renders = sorted(root.glob(f"{name}/*/model/*/*.png"))
    wireframes = [path.parents[2] / "wireframe" / path.parent.name / path.name for path in renders]
    found = {name: Workload(name, tuple(map(str, renders)), tuple(map(str, wireframes)), masks=False)}
    if photos := sorted(data.glob("chair/JPEGImages/*.jpg")):
        masks = [path.parents[1] / "Annotations" / f"{path.stem}.png" for path in photos]
        found["chair"] = Workload("chair", tuple(map(str, photos)), tuple(map(str, masks)), masks=True)
    return found


def without_repeats(job: Job, rows: int) -> Job:
    """The job on copies of its files, one for each row, so that no row of the first epoch is found in a cache."""
    job = replace(job, rows=rows)
    folder = job.scratch / f"{job.workload.name}-copies"
    folder.mkdir(exist_ok=True)
    inputs, targets = [], []
    for row, pair in enumerate(job.pairs):
        for side, (path, copies) in enumerate(zip(pair, (inputs, targets), strict=True)):
            copy = folder / f"{row}-{side}{Path(path).suffix}"
            if not copy.exists():
                shutil.copy2(path, copy)
            copies.append(str(copy))
    return replace(job, workload=replace(job.workload, inputs=tuple(inputs), targets=tuple(targets)))


def reference_pixels(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Every pair as uint8, by Pillow alone."""
    path = job.scratch / f"{job.workload.name}-{job.size}-reference.npz"
    if not path.exists():
        size, workload = (job.size, job.size), job.workload
        method = Image.Resampling.BOX
        if workload.masks:
            method = Image.Resampling.NEAREST
        inputs = [Image.open(path).resize(size, Image.Resampling.BOX) for path in workload.inputs]
        targets = [Image.open(path).resize(size, method) for path in workload.targets]
        np.savez(path, inputs=np.stack(inputs), targets=np.stack(targets)[..., None])
    with np.load(path) as arrays:
        return arrays["inputs"], arrays["targets"]


def check_batch(job: Job, inputs: np.ndarray, targets: np.ndarray) -> None:
    """Raises unless the batch has the job's form, and each sample is one of its pairs up to the resize filter."""
    if job.padded:
        inputs, targets = inputs[:, :, MARGIN:-MARGIN], targets[:, :, MARGIN:-MARGIN]
    side = (BATCH_SIZE, job.size, job.size)
    expected = (*side, 3), job.dtype, (*side, 1), job.target_dtype
    if (form := (inputs.shape, inputs.dtype.name, targets.shape, targets.dtype.name)) != expected:
        raise ValueError(f"The batch is {form}, not {expected}.")
    scale = 1
    if job.dtype == "float32":
        scale = 255
    true_inputs, true_targets = (array[:, ::5, ::5].astype(np.float32) for array in reference_pixels(job))
    target_scales = (scale, 1)
    if job.workload.masks:
        target_scales = (100, 100)
    errors = [
        np.maximum(
            np.abs(true_inputs - picture[::5, ::5] * np.float32(scale)).mean(axis=(1, 2, 3)),
            np.abs(true_targets * target_scales[1] - target[::5, ::5] * np.float32(target_scales[0])).mean(
                axis=(1, 2, 3)
            ),
        ).min()
        for picture, target in zip(inputs, targets, strict=True)
    ]
    # In levels of 255. Augmented samples must have moved away from their pair, but not far.
    if job.augment:
        fine = 3 < np.mean(errors) < 45
    else:
        fine = max(errors) < 4
    if not fine:
        raise ValueError(
            f"The pictures differ from Pillow's by {np.mean(errors):.1f} levels, at most {max(errors):.1f}."
        )
