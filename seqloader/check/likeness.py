"""How much two pictures differ once the crop and the tones of one are matched to the other."""

from collections.abc import Iterator

import cv2
import numpy as np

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
