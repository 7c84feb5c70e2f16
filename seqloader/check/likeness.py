"""How much two pictures differ once their crops and tones are matched, and an index of those that may differ little."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import cv2
import numpy as np
import scipy.linalg

MAX_CROP = 0.05  # of each side
WHOLE = np.zeros(4)
TURNS = range(1, 8)  # the ways to mirror and turn a picture, for `turned`

SIGNATURE_SIDE = 32
_UNSEEN_SHARE = 0.2

EVIDENT = 0.05  # a difference that rounding and resampling alone can make
_KNOTS = np.linspace(0, 1, 6, endpoint=False, dtype=np.float32)[:, None]
_MAX_CUT = 1.5 * MAX_CROP
_COARSE_SIDE, _FINE_SIDE, _COLOR_SIDE = 56, 160, 16
_COARSE_SLACK = 0.05
_WHITE = 250
_CLIPPED_SHARE = 0.005
_JPEG_CHROMA_ERROR = 1.5  # in levels
_COLOR_TOLERANCE = 0.3

Nearest = tuple[np.ndarray, np.ndarray]  # by query and rank: points, and their squared distances, infinite if unused

_GRID = 18
_LENGTH = 48
_SAMPLED_PICTURES = 1000
_TRIALS = 3000
_MAX_TRIALS_A_PICTURE = 20
_PICTURES_A_BLOCK = 1024
_MARGIN = 0.055  # left out on each side, since a copy may lack it

# How much of the top, bottom, left and right is cut off. No crop is far from one of these.
_CROPS = np.array(list(product((MAX_CROP / 4, 3 * MAX_CROP / 4), repeat=4)))
_CROPS_EITHER_WAY = np.vstack([WHOLE, _CROPS, -_CROPS])
_LEAF_SIZE = 384
_TREES = 4
_QUERIES_A_BLOCK = 2048  # that are compared with a leaf at once


def resampled(pictures: np.ndarray, crop: np.ndarray, size: tuple[int, int], blur: float = 0.9) -> np.ndarray:
    """Float pictures without the shares `crop` of their top, bottom, left and right, at another size.

    Gaussian weights shift and blur every place alike, which bilinear and bicubic ones do not. `blur` is their
    deviation in new pixels. Leading axes of `pictures` and `crop` broadcast.
    """
    down = _weights(crop[..., 0], crop[..., 1], pictures.shape[-2], size[0], blur)
    across = _weights(crop[..., 2], crop[..., 3], pictures.shape[-1], size[1], blur)
    return down @ pictures @ across.swapaxes(-1, -2)


def _weights(before: np.ndarray, after: np.ndarray, old_length: int, new_length: int, blur: float) -> np.ndarray:
    step = ((1 - before - after) * old_length / new_length)[..., None, None].astype(np.float32)
    start = (before * old_length - 0.5)[..., None, None].astype(np.float32)
    places = np.arange(0.5, new_length, dtype=np.float32)[:, None]
    distances = places - (np.arange(old_length, dtype=np.float32) - start) / step
    squares = distances * distances
    squares -= squares.min(axis=-1, keepdims=True)  # so that the nearest pixel counts, however much is enlarged
    # The bound keeps the far weights from being subnormal numbers, which are slow to multiply.
    weights = np.exp(np.maximum(squares * (-0.5 / blur**2), -30))
    return weights / weights.sum(axis=-1, keepdims=True)


def signature(pixels: np.ndarray) -> np.ndarray:
    """A tiny gray version of a picture, which an altered copy nearly shares."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    while min(gray.shape) >= 8 * SIGNATURE_SIDE:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2), interpolation=cv2.INTER_AREA)
    # Plain averages of blocks would alias, so that a crop changed them in ways that no shift undoes.
    small = resampled(gray.astype(np.float32), WHOLE, (SIGNATURE_SIDE, SIGNATURE_SIDE), 0.6)
    return np.rint(small).astype(np.uint8)


def look_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two signatures differ nowhere by more than a small share of their contrast."""
    return bool(cv2.absdiff(first, second).max() <= _UNSEEN_SHARE * np.ptp([first, second]))


def rough_difference(first: np.ndarray, second: np.ndarray) -> float:
    """The difference of two signatures."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    return _match(first, second, WHOLE, (24, 24), 3)[0]


def turned(pictures: np.ndarray, turn: int, axes: tuple[int, int] = (-2, -1)) -> np.ndarray:
    """After that many quarter turns, and from 4 on mirrored as well."""
    if turn >= 4:
        pictures = np.flip(pictures, axes[1])
    return np.rot90(pictures, turn, axes)


def best_turn(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The second RGB picture, mirrored or turned in the way that makes it most like the first."""
    wanted, tiny = signature(first), signature(second)
    turn = min(TURNS, key=lambda turn: rough_difference(wanted, turned(tiny, turn)))
    return np.ascontiguousarray(turned(second, turn, (0, 1)))


def difference(first: np.ndarray, second: np.ndarray, give_up: float) -> float:
    """0 for equal RGB pictures, and about 1 for unrelated ones. Past `give_up` it may be a rough figure."""
    height, width = np.minimum(first.shape[:2], second.shape[:2]).tolist()
    coarse, fine = ((min(side, height), min(side, width)) for side in (_COARSE_SIDE, _FINE_SIDE))
    first, second = _halved_towards(first, fine), _halved_towards(second, fine)
    tiny = [signature(picture).astype(np.float32) for picture in (first, second)]
    crop = _align(tiny[0], tiny[1], WHOLE, (20, 20), 4)
    least = np.inf
    for pair in _with_and_without_highlights(first, second, crop):
        grays = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32) for picture in pair]
        found, crop = _match(grays[0], grays[1], crop, coarse, 4)
        if found <= give_up + _COARSE_SLACK and _differ_in_color(*pair, crop):
            found = 1.0
        if found <= give_up + _COARSE_SLACK and fine != coarse:
            found, crop = _match(grays[0], grays[1], crop, fine, 2)
        least = min(least, found)
        if least <= EVIDENT:
            break
    return least


def _match(
    first: np.ndarray, second: np.ndarray, crop: np.ndarray, size: tuple[int, int], steps: int
) -> tuple[float, np.ndarray]:
    """The difference, and the shares of the first picture's top, bottom, left and right that the second lacks."""
    first, second = _halved_towards(first, size), _halved_towards(second, size)
    crop = _align(first, second, crop, size, steps)
    first, second = _overlap(first, second, crop, size)
    return min(_misfit(first, second), _misfit(second, first)), crop


def _halved_towards(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Fewer pixels to resample, but enough that no detail of that size is lost."""
    height, width = picture.shape[:2]
    if height < 3 * size[0] or width < 3 * size[1]:
        return picture
    return _halved_towards(cv2.resize(picture, (width // 2, height // 2), interpolation=cv2.INTER_AREA), size)


def _windows(crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to cut off each of two pictures to leave what they share, less a rim where filters see the border."""
    spans = np.repeat(1 - crop[0::2] - crop[1::2], 2)
    first = np.maximum(crop, 0) + 0.03
    return first, (first - crop) / spans


def _overlap(
    first: np.ndarray, second: np.ndarray, crop: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    windows = _windows(crop)
    return resampled(first, windows[0], size), resampled(second, windows[1], size)


def _align(first: np.ndarray, second: np.ndarray, crop: np.ndarray, size: tuple[int, int], steps: int) -> np.ndarray:
    """Improve a crop by Gauss-Newton steps. Only the four sides move, so a turned part does not match."""
    height, width = size
    for _ in range(steps):
        laid, wanted = _overlap(first, second, crop, size)
        toned = _toned(laid, wanted)
        top, bottom, left, right = _windows(crop)[1].tolist()
        down = np.linspace(top, 1 - bottom, height, dtype=np.float32)[:, None]
        across = np.linspace(left, 1 - right, width, dtype=np.float32)
        both = toned + wanted
        dy = cv2.Sobel(both, cv2.CV_32F, 0, 1, scale=height / 15, borderType=cv2.BORDER_REPLICATE)
        dx = cv2.Sobel(both, cv2.CV_32F, 1, 0, scale=width / 15, borderType=cv2.BORDER_REPLICATE)
        slopes = np.array([dy * (1 - down), -dy * down, dx * (1 - across), -dx * across]).reshape(4, -1)
        step = _least_squares(slopes, (wanted - toned).ravel())
        crop = np.clip(crop + step, -_MAX_CUT, _MAX_CUT)
        if np.abs(step).max() * max(size) < 0.1:
            break
    return crop


def _with_and_without_highlights(
    first: np.ndarray, second: np.ndarray, crop: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The two pictures, and then, if one has more white, both with as much clipped as brightening would have."""
    yield first, second
    shares = [_shares_up_to(picture, window) for picture, window in zip((first, second), _windows(crop), strict=True)]
    if shares[0][_WHITE] < shares[1][_WHITE] - _CLIPPED_SHARE:
        yield first, np.minimum(second, np.uint8(np.searchsorted(shares[1], shares[0][_WHITE])))
    elif shares[1][_WHITE] < shares[0][_WHITE] - _CLIPPED_SHARE:
        yield np.minimum(first, np.uint8(np.searchsorted(shares[0], shares[1][_WHITE]))), second


def _shares_up_to(picture: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """For each level, the share of the cropped picture's values that are no brighter."""
    height, width = picture.shape[:2]
    top, bottom, left, right = np.rint(crop * (height, height, width, width)).astype(int)
    values = picture[top : height - bottom, left : width - right]
    counts = cv2.calcHist([values.reshape(len(values), -1)], [0], None, [256], [0, 256]).ravel()
    return counts.cumsum() / counts.sum()


def _differ_in_color(first: np.ndarray, second: np.ndarray, crop: np.ndarray) -> bool:
    """Whether both have colour, and no one tone curve for all channels takes that of one to the other's."""
    size = (_COLOR_SIDE, _COLOR_SIDE)
    planes = [np.moveaxis(_halved_towards(picture, size), 2, 0).astype(np.float32) for picture in (first, second)]
    first, second = _overlap(planes[0], planes[1], crop, size)
    chromas = _chroma(first), _chroma(second)
    if min(chromas) < 1:
        return False
    rest = min(_chroma(second - _toned(first, second)), _chroma(first - _toned(second, first)))
    return rest > _JPEG_CHROMA_ERROR + _COLOR_TOLERANCE * max(chromas)


def _chroma(planes: np.ndarray) -> float:
    return float(np.sqrt(planes.var(axis=0).mean()))


def _toned(source: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`source` through the piecewise linear curve that brings it closest to `wanted`."""
    values = source.ravel()
    low, high = values.min(), values.max()
    terms = np.ones((len(_KNOTS) + 1, len(values)), np.float32)
    np.maximum((values - low) / (high - low + 1e-3) - _KNOTS, 0, out=terms[1:])
    mean = wanted.mean()
    return (_least_squares(terms, wanted.ravel() - mean) @ terms + mean).reshape(wanted.shape)


def _least_squares(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    products = (terms @ terms.T).astype(np.float64)
    products += np.diag(1e-5 * products.diagonal() + 1e-6)
    return np.linalg.solve(products, terms @ wanted).astype(np.float32)


def _misfit(source: np.ndarray, wanted: np.ndarray) -> float:
    """The worst local error of `source` as a model of `wanted`, relative to the strongest detail there is."""
    toned = _toned(source, wanted)
    rest = wanted - toned
    softening = cv2.Laplacian(toned, cv2.CV_32F, borderType=cv2.BORDER_REPLICATE)
    rest -= softening * np.clip(np.vdot(rest, softening) / (np.vdot(softening, softening) + 1e-6), -0.5, 0.5)
    return (_strongest_detail(rest) + 0.02) / (_strongest_detail(wanted) + 0.02)


def _strongest_detail(picture: np.ndarray) -> float:
    detail = picture - cv2.GaussianBlur(picture, (0, 0), 3, borderType=cv2.BORDER_REPLICATE)
    return float(np.sqrt(cv2.blur(detail * detail, (5, 5)).max()))


class Index:
    """Finds like pictures by short vectors that tell those of one set apart, and change little when one is altered.

    They come from a linear discriminant, whose classes are the pictures, each with altered versions of it.
    Among parts that all look nearly alike, it thus ignores what they share and magnifies the rest.
    """

    def __init__(self, signatures: np.ndarray, rows: np.ndarray) -> None:
        self._signatures, random = signatures, np.random.default_rng(0)
        sample = signatures[random.permutation(rows)[:_SAMPLED_PICTURES]]
        plain = _patterns(sample, WHOLE)
        rounds = range(min(_TRIALS // len(sample), _MAX_TRIALS_A_PICTURE))
        changes = np.vstack([_altered_patterns(sample, random) - plain for _ in rounds])
        self._mean = plain.mean(axis=0)
        between, within = _covariance(plain - self._mean, 1e-3), _covariance(changes, 0.05)
        directions = scipy.linalg.eigh(between, within)[1][:, -_LENGTH:]
        self._projection = directions.astype(np.float32)
        altered = np.quantile(np.square(changes @ self._projection).sum(axis=1), 0.99)
        unrelated = 2 * (plain @ self._projection).var(axis=0).sum()
        # The squared distance past which a picture is hardly a copy. Real changes can exceed the trial ones.
        self.reach = float(max(4 * altered, unrelated / 10))

    def _describe(self, signatures: np.ndarray, crop: np.ndarray) -> np.ndarray:
        """The descriptors of the pictures with `crop` cut off, or added where it is negative."""
        blocks = np.split(signatures, range(_PICTURES_A_BLOCK, len(signatures), _PICTURES_A_BLOCK))
        return np.vstack([(_patterns(block, crop) - self._mean) @ self._projection for block in blocks])

    def nearest(self, rows: np.ndarray, signatures: np.ndarray, count: int, parts: np.ndarray | None = None) -> Nearest:
        """For each signature, the nearest of `rows` under any crop. With `parts`, each row skips its own part."""
        points = self._describe(self._signatures[rows], WHOLE)
        queries = (self._describe(signatures, crop) for crop in _CROPS_EITHER_WAY)
        found, distances = reduce(_merged, (_nearest(points, cropped, count, parts) for cropped in queries))
        return rows[found], distances

    def turned_towards(self, rows: np.ndarray, signatures: np.ndarray) -> np.ndarray:
        """Each signature under the turn that brings it nearest to one of `rows`. Only that is worth every crop."""
        points = self._describe(self._signatures[rows], WHOLE)
        distances = [_nearest(points, self._describe(turned(signatures, turn), WHOLE), 1)[1] for turn in TURNS]
        turns = np.take(TURNS, np.hstack(distances).argmin(axis=1))
        return np.array(list(map(turned, signatures, turns)))


def _patterns(levels: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """A smooth grid over the middle of each picture, with brightness and contrast taken out."""
    spans = np.repeat(1 - crop[..., 0::2] - crop[..., 1::2], 2, axis=-1)
    grids = resampled(levels.astype(np.float32), crop + _MARGIN * spans, (_GRID, _GRID), 0.6).reshape(len(levels), -1)
    grids -= grids.mean(axis=1, keepdims=True)
    return grids / (np.sqrt(np.einsum("ij,ij->i", grids, grids))[:, None] + 1)


def _altered_patterns(levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = np.exp(random.normal(0.05, 0.2, (len(levels), 1, 1)))
    gamma = np.exp(random.normal(0, 0.1, (len(levels), 1, 1)))
    altered = np.clip(255 * gain * (levels / 255) ** gamma + random.normal(0, 1, levels.shape), 0, 255)
    # The crop is what is left after the nearest of `_CROPS_EITHER_WAY` is undone.
    return _patterns(altered, random.uniform(-MAX_CROP / 4, MAX_CROP / 4, (len(levels), 4)))


def _covariance(deviations: np.ndarray, shrinkage: float) -> np.ndarray:
    covariance = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    return covariance + (shrinkage * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance))


def _nearest(points: np.ndarray, queries: np.ndarray, count: int, parts: np.ndarray | None = None) -> Nearest:
    """Approximate nearest neighbours, in n log n time. With `parts`, query i belongs to point i, and skips its part."""
    trees, leaf_size = _TREES, _LEAF_SIZE
    if len(points) <= trees * leaf_size:  # An exact search costs no more.
        trees, leaf_size = 1, len(points)
    random = np.random.default_rng(0)

    def leaves(members: np.ndarray, asking: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A random projection tree. It halves the points by rank, so it stays balanced even if all are equal."""
        if len(members) <= leaf_size:
            for start in range(0, len(asking), _QUERIES_A_BLOCK):
                yield members, asking[start : start + _QUERIES_A_BLOCK]
            return
        # The line through two of the points tends to run where they spread most.
        direction = np.subtract(*points[random.choice(members, 2, replace=False)])
        positions = points[members] @ direction
        lower, upper = np.split(np.argsort(positions, kind="stable"), [len(members) // 2])
        below = queries[asking] @ direction < positions[upper[0]]
        yield from leaves(members[lower], asking[below])
        yield from leaves(members[upper], asking[~below])

    squares = np.einsum("ij,ij->i", points, points)
    indices = np.zeros((trees, len(queries), count), np.int32)
    distances = np.zeros(indices.shape, np.float32)
    for tree in range(trees):
        for members, asking in leaves(np.arange(len(points)), np.arange(len(queries))):
            to_members = queries[asking] @ (-2 * points[members].T) + squares[members]
            if parts is not None:
                to_members[parts[asking, None] == parts[members]] = np.inf
            for rank in range(count):
                closest = np.arange(len(asking)), to_members.argmin(axis=1)
                indices[tree, asking, rank], distances[tree, asking, rank] = members[closest[1]], to_members[closest]
                to_members[closest] = np.inf
    best, least = reduce(_merged, zip(indices, distances, strict=True))
    return best, least + np.einsum("ij,ij->i", queries, queries)[:, None]


def _merged(first: Nearest, second: Nearest) -> Nearest:
    indices, distances = map(np.hstack, zip(first, second, strict=True))
    best, least = map(np.empty_like, first)
    for rank in range(best.shape[1]):
        closest = np.arange(len(indices)), distances.argmin(axis=1)
        best[:, rank], least[:, rank] = indices[closest], distances[closest]
        distances[indices == best[:, rank, None]] = np.inf
    return best, least
