"""Seeded sets of pairs that no one has to download: each maker takes a generator and gives (input, target)."""

from functools import cache

import cv2
import numpy as np
from sklearn.datasets import load_sample_images

HEIGHT, WIDTH = 168, 224


@cache
def _photos():
    return load_sample_images().images  # china.jpg and flower.jpg, which come with scikit-learn


def photo_crop(rng, height=HEIGHT, width=WIDTH):
    photo = _photos()[rng.integers(2)]
    centre = rng.uniform(130, photo.shape[1] - 130), rng.uniform(110, photo.shape[0] - 110)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), rng.uniform(0.8, 1.6) * width / WIDTH)
    matrix[:, 2] += width / 2 - centre[0], height / 2 - centre[1]
    return cv2.warpAffine(photo, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def smooth_noise(rng, cells, height=HEIGHT, width=WIDTH):
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)


def blob(rng, radius, height=HEIGHT, width=WIDTH):
    """A mask of one uneven shape."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    radii = radius * (1 + sum(rng.normal(0, 0.3 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 7)))
    centre = rng.uniform(0.25, 0.75, 2) * (width, height)
    outline = centre + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [outline.round().astype(np.int32)], 1)


def with_grain(rng, pixels, deviation):
    return (pixels + deviation * rng.standard_normal(pixels.shape, np.float32)).clip(0, 255).astype(np.uint8)


def wobbled(rng, pixels, distance):
    """Bent by about `distance` pixels, as an outline drawn by hand is."""
    height, width = pixels.shape[:2]
    down, across = np.mgrid[:height, :width].astype(np.float32)
    bent = [axis + distance * smooth_noise(rng, 9, height, width) for axis in (across, down)]
    return cv2.remap(pixels, *bent, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def noisy_and_clean(rng):
    clean = photo_crop(rng)
    return with_grain(rng, clean, rng.uniform(10, 50)), clean


def small_and_large(rng):
    large = photo_crop(rng)
    return cv2.resize(large, (WIDTH // 4, HEIGHT // 4), interpolation=cv2.INTER_AREA), large


def _room(rng):
    """Textured objects before a textured wall, and the distance of every pixel in metres."""
    down, across = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    photo = photo_crop(rng).astype(np.float32)
    depth = 7 - rng.uniform(0.5, 2) * down + rng.normal(0, 0.5) * across
    for distance in np.sort(rng.uniform(1.5, 5, rng.integers(2, 6)))[::-1]:
        inside = blob(rng, rng.uniform(12, 40)) > 0
        photo[inside] = (0.7 * photo_crop(rng) + 0.3 * rng.uniform(0, 255, 3))[inside]
        depth[inside] = (distance + rng.normal(0, 0.4) * down + rng.normal(0, 0.4) * across)[inside]
    return with_grain(rng, photo, 4), wobbled(rng, depth.clip(0.3).astype(np.float32), 0.6)


def depth_in_16_bits(rng):
    photo, depth = _room(rng)
    millimetres = 1000 * depth * (1 + 0.004 * rng.standard_normal(depth.shape))
    millimetres[smooth_noise(rng, 24) > 1.9] = 0  # where the sensor saw nothing
    return photo, millimetres.astype(np.uint16)


def depth_with_nan(rng):
    photo, depth = _room(rng)
    depth[(smooth_noise(rng, 24) > 1.9) | (rng.random(depth.shape) < 0.03)] = np.nan
    return photo, depth


def cut_outs(rng):
    """Pieces of photos on other photos, in several sizes, with loosely drawn masks of ids 0, 1 and 2."""
    size = [(HEIGHT, WIDTH), (WIDTH, HEIGHT), (150, 240)][rng.integers(3)]
    photo, mask = photo_crop(rng, *size), np.zeros(size, np.uint8)
    for label in rng.integers(1, 3, rng.integers(1, 3)):
        inside = blob(rng, rng.uniform(18, 55), *size) > 0
        photo[inside], mask[inside] = photo_crop(rng, *size)[inside], label
    return with_grain(rng, cv2.GaussianBlur(photo, (0, 0), 0.7), 3), wobbled(rng, mask, 1.0)


def sketches(rng):
    """The main outlines of a scene, as someone would trace them."""
    photo, depth = _room(rng)
    lines = cv2.Canny(cv2.normalize(depth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), 40, 80)
    lines = wobbled(rng, cv2.dilate(lines, np.ones((2, 2))), 1.0)
    lines[smooth_noise(rng, 12) > 1] = 0
    return photo, 255 - lines


def roofs(rng):
    """An aerial view with shadows, trees over some roofs, and footprints that lie a little off."""
    side = 192
    ground = np.dstack([110 + 18 * smooth_noise(rng, 6, side, side) + 9 * smooth_noise(rng, 50, side, side)] * 3)
    ground *= np.float32([0.9, 1, 0.75])
    mask = np.zeros((side, side), np.uint8)
    cv2.line(ground, (0, int(rng.integers(side))), (side, int(rng.integers(side))), (150, 150, 150), 7)
    heading = rng.uniform(0, 90)
    for _ in range(rng.integers(1, 12)):
        corners = cv2.boxPoints((rng.uniform(0, side, 2), rng.uniform(10, 34, 2), heading + rng.normal(0, 4)))
        cv2.fillPoly(ground, [(corners + 3).astype(np.int32)], (45, 50, 50))
        cv2.fillPoly(ground, [corners.astype(np.int32)], (rng.uniform(70, 210) + rng.normal(0, 14, 3)).tolist())
        if rng.random() < 0.9:
            cv2.fillPoly(mask, [(corners + rng.normal(0, 0.8, 2)).astype(np.int32)], 255)
    ground[smooth_noise(rng, 22, side, side) > 1.2] = 40, 75, 40
    return with_grain(rng, cv2.GaussianBlur(ground, (0, 0), 0.8), 6), mask


def tiny_defects(rng):
    """Specks that are fainter than the texture around them."""
    photo, mask = photo_crop(rng), blob(rng, 2)
    return with_grain(rng, photo + 4.0 * mask[..., None], 6), 255 * mask


def unregistered_depth(rng):
    """Depth from a second camera, whose view differs from row to row."""
    photo, depth = depth_in_16_bits(rng)
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 0, rng.uniform(1.03, 1.12))
    matrix[:, 2] += rng.normal(0, 6, 2)
    return photo, cv2.warpAffine(depth, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_NEAREST)


def unpaired(rng):
    return photo_crop(rng), cut_outs(rng)[1]


def made(maker, rows, seed=0):
    return [maker(np.random.default_rng([seed, row])) for row in range(rows)]
