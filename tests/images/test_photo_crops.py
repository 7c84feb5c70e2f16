"""With resize="fast", a crop that comes first is drawn before a JPEG is decoded. It must show what the default does."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl
from seqloader.images import jpeg as jpeg_module

RECIPE = [sl.RandomResizedCrop((24, 32)), sl.RandomFlip()]


def waves(height, width):
    y, x = np.mgrid[:height, :width]
    return (128 + 100 * np.dstack([np.sin(y / 19), np.sin(x / 19), np.sin((x + y) / 31)])).astype(np.uint8)


def encoded(pixels, mode="RGB", orientation=1, kind="JPEG", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, kind, **{"quality": 97, "subsampling": 0, "exif": exif, **options})
    return file.getvalue()


def batch(df, resize, transform=RECIPE, targets=None, field=None, **options):
    photo = sl.Image("Photo", dtype="uint8", resize=resize, **field or {})
    kind, size = (sl.DataSequence, len(df)) if isinstance(df, pd.DataFrame) else (sl.TFRecordSequence, 4)
    with kind(df, size, inputs=photo, targets=targets, transform=transform, seed=1, **options) as sequence:
        result = sequence[0]
    return result if isinstance(result, tuple) else (result,)


def difference(cells, **arguments):
    fast, auto = (batch(pd.DataFrame({"Photo": cells}), how, **arguments)[0] for how in ("fast", "auto"))
    assert fast.shape == auto.shape
    return np.abs(fast.astype(int) - auto)


@pytest.mark.parametrize("field", [{}, {"exif": False}, {"part": "left"}, {"part": "right"}])
def test_the_window_is_that_of_the_default_at_every_turn(field):
    cells = [encoded(waves(604, 840), orientation=orientation) for orientation in range(1, 9)]
    errors = difference(cells * 2, field=field).mean(axis=(1, 2, 3))
    assert 0 < errors.min() <= errors.max() < 1.5


@pytest.mark.parametrize("color_mode", ["rgb", "grayscale", "rgba"])
def test_other_kinds_of_file_mix_with_photos(color_mode):
    kinds = [{"kind": "PNG"}, {"mode": "L"}, {"progressive": True}, {"mode": "CMYK"}, {"restart_marker_rows": 1}]
    cells = [encoded(waves(301, 423), **kind) for kind in kinds]
    assert difference(cells, field={"color_mode": color_mode}).mean(axis=(1, 2, 3)).max() < 1.3


@pytest.mark.parametrize("kind", [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"orientation": 7}])
def test_a_crop_that_does_not_shrink_is_exact(kind):
    noise = np.random.default_rng(0).integers(0, 256, (150, 131, 3), np.uint8)
    assert not difference([encoded(noise, subsampling=2, **kind)] * 32, transform=sl.RandomCrop(20)).any()


def test_a_window_that_shrinks_by_less_than_half_is_as_the_default():
    cells = [encoded(waves(151, 210), orientation=orientation) for orientation in range(1, 9)]
    assert difference(cells, transform=sl.RandomResizedCrop((80, 96))).max() <= 2


def test_views_get_the_windows_of_the_default():
    df = pd.DataFrame({"Photo": [encoded(waves(300, 420))] * 4, "Group": [0, 0, 1, 1]})
    fast, auto = (batch(df, how, views=sl.Views(2, group="Group"))[0].astype(int) for how in ("fast", "auto"))
    assert np.abs(fast - auto).mean() < 1.3


def test_the_decoder_gives_no_more_than_the_crop_needs(monkeypatch):
    shapes, decode_top = [], jpeg_module.decode_top

    def recording(*arguments):
        pixels, scale = decode_top(*arguments)
        shapes.append(pixels.shape)
        return pixels, scale

    monkeypatch.setattr(jpeg_module, "decode_top", recording)
    df = pd.DataFrame({"Photo": [encoded(waves(512, 512))]})
    for crop in (sl.RandomResizedCrop(128, scale=1, ratio=1), sl.CenterCrop(64)):
        batch(df, "fast", crop)
    assert set(shapes) == {(128, 128, 3), (290, 512, 3)}


def test_one_half_does_not_bleed_into_the_other():
    pixels = np.zeros((600, 1208, 3), np.uint8)
    pixels[:, 604:] = 255
    for part in ("left", "right"):
        whole = sl.RandomResizedCrop(32, scale=1, ratio=604 / 600)
        assert difference([encoded(pixels)], transform=whole, field={"part": part}).max() <= 2


def test_masks_points_and_larger_partners_follow():
    large = waves(601, 843)
    small = np.asarray(Image.fromarray(large[:600, :842]).reduce(2))
    ids = (small[..., :1] // 64).astype(np.uint8)
    row = {"Photo": encoded(small), "Large": encoded(large), "Mask": ids, "Points": [[150.0, 200.0], [220.0, 140.0]]}
    df = pd.DataFrame([row] * 6)
    fast, auto = (
        batch(df, how, targets=[sl.Image("Large", resize=how), sl.Mask("Mask"), sl.Points("Points")])[1]
        for how in ("fast", "auto")
    )
    assert fast[0].shape == (6, 48, 64, 3)
    assert 0 < np.abs(fast[0] - auto[0]).mean() < 1 / 255
    np.testing.assert_array_equal(fast[1], auto[1])
    np.testing.assert_array_equal(fast[2], auto[2])


def test_files_shards_and_a_cache(tmp_path):
    cells = [encoded(waves(300 + 9 * number, 420)) for number in range(4)]
    paths = [tmp_path / f"{number}.jpg" for number in range(4)]
    for path, cell in zip(paths, cells, strict=True):
        path.write_bytes(cell)
    df = pd.DataFrame({"Photo": list(map(str, paths))})
    expected = batch(pd.DataFrame({"Photo": cells}), "fast")[0]
    np.testing.assert_array_equal(batch(df, "fast")[0], expected)
    sl.write_shards(df, tmp_path / "shards", fields=[sl.Image("Photo")], codec="original")
    np.testing.assert_array_equal(batch(tmp_path / "shards", "fast")[0], expected)
    for _ in range(2):
        np.testing.assert_array_equal(batch(df, "fast", cache=tmp_path / "cache")[0], batch(df, "auto")[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("damage", ["cut off", "table"])
def test_a_bad_file_is_a_bad_row(tmp_path, damage):
    good = encoded(waves(300, 420))
    table = good.index(b"\xff\xc4") + 5
    bad = {"cut off": good[:-900], "table": good[:table] + b"\xff" * 16 + good[table + 16 :]}[damage]
    (tmp_path / "good.jpg").write_bytes(good)
    (tmp_path / "bad.jpg").write_bytes(bad)
    df = pd.DataFrame({"Photo": [str(tmp_path / "good.jpg")] * 39 + [str(tmp_path / "bad.jpg")]})
    with pytest.raises(sl.SampleError, match=r"bad\.jpg") as caught:
        batch(df, "fast")
    assert (caught.value.row, caught.value.column) == (39, "Photo")
    assert batch(df, "fast", on_error="replace")[0].shape == (40, 24, 32, 3)
