"""Pictures in cells, through saving, loading, checking and the commands."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqloader as sl
from seqloader.cli import main

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 12, 10, 3), np.uint8)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


FORMS = {
    "bytes": png,
    "dict": lambda pixels: {"bytes": png(pixels), "path": "gone.png"},
    "pillow": Image.fromarray,
    "array": np.array,
}
every_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(cells):
    return pd.Series(np.fromiter(cells, object))


def manifest(form, pixels=PIXELS):
    return pd.DataFrame({"Picture": column(map(FORMS[form], pixels))})


def check(df, **options):
    return sl.check_manifest(df, progress=False, **options)


@every_form
@pytest.mark.parametrize("suffix", ["pkl", "parquet"])
@pytest.mark.parametrize("more", [{}, {"file_name": "gone.png"}])
def test_pictures_survive_saving(form, suffix, more):
    sl.save_manifest(manifest(form).assign(**more), f"m.{suffix}")
    df = sl.load_manifest(f"m.{suffix}")
    assert np.array_equal([sl.load_image(cell, dtype="uint8") for cell in df.Picture], PIXELS)
    assert df.drop(columns="Picture").iloc[0].to_dict() == more
    assert check(df).ok
    assert sum(map(len, sl.split_manifest(df, (0.6, 0.4)))) == 5


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK", "YCbCr", "I", "F"])
def test_pillow_images_are_saved_without_loss(mode):
    image = Image.fromarray(PIXELS[0]).convert(mode)
    sl.save_manifest(pd.DataFrame({"Picture": column([image])}), "m.pkl")
    assert np.array_equal(sl.load_image(sl.load_manifest("m.pkl").Picture[0]), sl.load_image(image))


@every_form
def test_csv_refuses_pictures(form):
    with pytest.raises(sl.ManifestError, match=r"'Picture'.*\.pkl"):
        sl.save_manifest(manifest(form), "m.csv")


def test_pictures_in_arrow_columns_are_pickled_as_plain_cells():
    manifest("dict").to_parquet("m.parquet")
    sl.save_manifest(pd.read_parquet("m.parquet", dtype_backend="pyarrow"), "m.pkl")
    pd.testing.assert_frame_equal(sl.load_manifest("m.pkl"), manifest("dict"))


def test_paths_among_pictures_travel(tmp_path):
    (tmp_path / "old").mkdir()
    Image.fromarray(PIXELS[0]).save("old/a.png")
    df = pd.DataFrame({"Picture": column(["old/a.png", png(PIXELS[1]), {"bytes": None, "path": "old/a.png"}])})
    with pytest.raises(sl.ManifestError, match="both text and bytes"):
        sl.save_manifest(df[:2], "m.parquet")
    sl.save_manifest(df, "old/m.pkl", relative=True)
    (tmp_path / "old").rename("new")
    moved = str(tmp_path / "new/a.png")
    assert list(sl.load_manifest("new/m.pkl").Picture) == [moved, df.Picture[1], {"bytes": None, "path": moved}]


@every_form
def test_the_check_and_statistics_see_the_pictures_alone(form, tmp_path):
    pixels = PIXELS.copy()
    pixels[1], pixels[3] = pixels[0], 7
    df = manifest(form, pixels).assign(Pose=[np.eye(3)] * 5, Corners=[np.ones((20, 2))] * 5, Hash=b"\x01\x02")
    stats = sl.manifest_stats(df, progress=False)
    assert stats.channels["mean"].tolist() == pytest.approx(pixels.mean(axis=(0, 1, 2)) / 255)
    df.loc[4, "Picture"] = None
    report = check(df)
    assert report.problems[["row", "kind"]].values.tolist() == [[1, "duplicate"], [3, "blank"], [4, "missing"]]
    report.save("report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 3


@pytest.mark.parametrize(("bands", "dtype"), [(2, "float16"), (4, "float32"), (5, "int16"), (600, "float64")])
def test_any_bands_are_checked_and_measured(bands, dtype):
    scenes = np.random.default_rng(0).uniform(-50, 50, (3, 9, 8, bands)).astype(dtype)
    for row, scene in enumerate(scenes):
        np.save(f"{row}.npy", scene)
    for df in (pd.DataFrame({"Scene": list(scenes)}), pd.DataFrame({"Scene": ["0.npy", "1.npy", "2.npy"]})):
        assert check(df).ok
        channels = sl.manifest_stats(df, progress=False).channels
        assert channels["std"].tolist() == pytest.approx(scenes.astype(float).std(axis=(0, 1, 2)), 1e-4)


def test_nan_is_named_and_left_out():
    depths = np.random.default_rng(0).random((4, 8, 8), np.float32)
    depths[2, 1, :2] = np.nan, np.inf
    df = pd.DataFrame({"Depth": list(depths)})
    assert check(df).problems[["row", "kind"]].values.tolist() == [[2, "not_finite"]]
    finite = depths[np.isfinite(depths)]
    channels = sl.manifest_stats(df, progress=False).channels
    assert channels[["mean", "std"]].values.tolist() == [pytest.approx([finite.mean(), finite.std()], 1e-4)]
    depths[:, 0, 0] = np.nan
    report = check(pd.DataFrame({"Depth": list(depths)}))
    assert report.ok and any("NaN or infinity in 4 of 4" in note for note in report.notes)


def test_fields_bring_their_read_functions():
    fields = [
        sl.Image("Index", read=PIXELS.__getitem__),
        sl.Mask("Index", read=lambda row: PIXELS[row, ..., 0], name="M"),
    ]
    problems = check(pd.DataFrame({"Index": [0, 1, 9]}), columns=fields).problems.query("kind == 'unreadable'")
    assert problems[["row", "column"]].values.tolist() == [[2, "Index"], [2, "M"]]
    assert "IndexError" in problems.message.iloc[0]


@pytest.mark.parametrize("field", ["", "--field Scene:bands"])
def test_the_commands_take_pictures_in_cells(field, capsys):
    warnings.simplefilter("always", sl.SeqloaderWarning)
    scenes = list(np.random.default_rng(0).random((5, 12, 10, 5), np.float32))
    sl.save_manifest(manifest("dict").assign(Scene=scenes), "m.parquet")
    for line in ("check m.parquet", "show m.parquet", "pack m.parquet -o shards", "stats m.parquet --json"):
        capsys.readouterr()
        assert main(f"{line} {field}".split()) == 0
    assert len(json.loads(capsys.readouterr().out)["channels"]) == (5 if field else 3)


def test_the_commands_name_arrays_that_they_pass_over(capsys):
    warnings.simplefilter("always", sl.SeqloaderWarning)
    rng = np.random.default_rng(0)
    for row, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"{row}.png")
        np.save(f"{row}.npy", rng.random((40, 64, 5), np.float32))
    df = pd.DataFrame({"Photo": [f"{row}.png" for row in range(5)], "Scene": [f"{row}.npy" for row in range(5)]})
    sl.save_manifest(df, "m.csv")
    remedy = "--field Photo --field Scene"
    for line in ("check m.csv", "stats m.csv", "show m.csv --overwrite", "pack m.csv -o shards --overwrite"):
        assert main(line.split()) == 0
        assert "".join(capsys.readouterr()).count(remedy) == 1
        assert main(f"{line} {remedy}".split()) == 0
        assert "--field" not in "".join(capsys.readouterr())
    assert sl.manifest_stats("shards").sizes.values.tolist()[1] == ["Scene", 40, 64, 5]
