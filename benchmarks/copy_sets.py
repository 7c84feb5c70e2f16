"""The sets and the alterations with which the search for copies is measured."""

import io
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance
from sklearn.datasets import load_sample_images

import seqloader as sl


def resized(picture, random):
    scale = random.uniform(0.5, 0.9)
    if min(picture.size) < 64 or random.random() < 0.25:
        scale = random.uniform(1.1, 2)
    method = random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    return picture.resize([round(side * scale) for side in picture.size], method)


def stretched(picture, random):
    return picture.resize([round(side * random.uniform(0.6, 1.3)) for side in picture.size])


def recompressed(picture, random):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=int(random.integers(40, 91)))
    return Image.open(file).convert("RGB")


def cropped(picture, random):
    left, top, right, bottom = (random.uniform(0, 0.05, 4) * (picture.size * 2)).round()
    return picture.crop((max(1, left), top, picture.width - right, picture.height - bottom))


def brightened(picture, random):
    if random.random() < 0.5:
        return ImageEnhance.Brightness(picture).enhance(random.uniform(1.1, 1.4))
    offset = int(random.integers(10, 41))
    return picture.point(lambda level: min(255, level + offset))


def gray(picture, random):
    return picture.convert("L")


def combined(picture, random):
    for alter in (cropped, resized, brightened, recompressed):
        picture = alter(picture, random)
    return picture


ALTERATIONS = (resized, stretched, recompressed, cropped, brightened, gray, combined)


def opened(path):
    with Image.open(path) as picture:
        return picture.convert("RGB")


def _converted(df, folder, convert):
    paths = [str(folder / f"converted{row}.png") for row in range(len(df))]
    for source, path in zip(df["Picture"], paths, strict=True):
        convert(opened(source)).save(path, compress_level=1)
    return df.assign(Picture=paths)


def _files(paths):
    return pd.DataFrame({"Picture": sorted(map(str, paths))})


def _cad(data, column):
    df = sl.build_manifest(data / "cad_parts")
    return df[["Class", "Name", "Angle"]].assign(Picture=df[column])


def _machined_parts(folder, count=150):
    """One disc with holes under one lamp. The parts differ in place, a faint grain and a few specks."""
    random = np.random.default_rng(0)
    for row in range(count):
        disc = np.zeros((256, 256), np.uint8)
        cv2.circle(disc, (128, 128), 100, 255, -1, cv2.LINE_AA)
        for center in ((128, 128), (70, 128), (186, 128), (128, 70), (128, 186)):
            cv2.circle(disc, center, 16, 0, -1, cv2.LINE_AA)
        surface = 130 + 40 * np.linspace(0, 1, 256) + 40 * cv2.GaussianBlur(random.normal(size=(256, 256)), (0, 0), 2)
        for speck in random.integers(40, 216, (3, 2)).tolist():
            cv2.circle(surface, speck, 2, 120, -1)
        move = np.c_[np.eye(2), random.uniform(-3, 3, 2)]
        part = 30 + cv2.warpAffine(disc / 255 * surface, move, (256, 256)) + random.normal(0, 2, (256, 256))
        cv2.imwrite(str(folder / f"machined{row:03}.png"), part.clip(0, 255).astype(np.uint8))
    return _files(folder.glob("machined*.png"))


def _photo_tiles(data, folder):
    photos = [*load_sample_images().images, np.asarray(opened(min((data / "exif_orientation").glob("*.jpg"))))]
    for number, photo in enumerate(photos):
        for top in range(0, photo.shape[0] - 79, 80):
            for left in range(0, photo.shape[1] - 79, 80):
                tile = photo[top : top + 80, left : left + 80]
                Image.fromarray(tile).save(folder / f"tile{number}_{top}_{left}.png")
    return _files(folder.glob("tile*.png"))[:200]


def _distinct(paths):
    """One file of each picture, since a published repeat is no false alarm."""
    return _files({hash(opened(path).tobytes()): path for path in sorted(paths)}.values())


def _ultrasound(data):
    """Without the narrow gray scans, most of which are copies of the others."""
    return _distinct(path for path in data.glob("ultrasound/train/images/*.png") if opened(path).width > 256)


# Each gives a manifest with the column "Picture", from the folder of data and one for new files.
SETS = {
    "cad_parts": lambda data, folder: _cad(data, "Model"),
    "cad_parts, all gray": lambda data, folder: _converted(_cad(data, "Model"), folder, lambda p: p.convert("L")),
    "cad_parts, wireframes": lambda data, folder: _cad(data, "Wireframe"),
    "ultrasound": lambda data, folder: _ultrasound(data),
    "ultrasound, 32×32": lambda data, folder: _converted(_ultrasound(data), folder, lambda p: p.resize((32, 32))),
    "chair": lambda data, folder: _distinct(data.glob("chair/JPEGImages/*.jpg")),
    "photo tiles": _photo_tiles,
    "machined parts": lambda data, folder: _machined_parts(folder),
    "blood_cells": lambda data, folder: _distinct(data.glob("blood_cells/*.bmp")),
}


def sound_sets(data):
    """The sets as published, with their targets."""

    def paired(pictures, mask_of):
        df = _files(pictures)
        return df.assign(Mask=[str(mask_of(Path(path))) for path in df["Picture"]])

    return {
        "cad_parts": sl.build_manifest(data / "cad_parts"),
        "ultrasound": paired(
            data.glob("ultrasound/train/images/*"), lambda path: path.parents[1] / "masks" / path.name
        ),
        "chair": paired(data.glob("chair/JPEGImages/*"), lambda path: data / f"chair/Annotations/{path.stem}.png"),
        "blood_cells": paired(data.glob("blood_cells/*.bmp"), lambda path: path.with_suffix(".png")),
    }
