import functools
import http.server
import shutil
import threading
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from painted import painted_manifest
from pandas.testing import assert_frame_equal
from PIL import Image

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
formats = pytest.mark.parametrize("suffix", ["pkl", "csv", "parquet"])


@pytest.fixture
def df(tmp_path):
    return painted_manifest(tmp_path / "old/cad", 4, classes=2)


def round_trip(df, path, **options):
    sl.save_manifest(df, path, **options)
    return sl.load_manifest(path)


@formats
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("place", ["", "cad/", "lists/"])
def test_the_folder_can_move(df, tmp_path, suffix, relative, place):
    (tmp_path / "old/cad/meshes").mkdir()
    (tmp_path / "old/cad/meshes/a.stl").touch()
    df["Mesh"] = str(tmp_path / "old/cad/meshes/a.stl")
    sl.save_manifest(df, tmp_path / f"old/{place}m.{suffix}", relative=relative)
    (tmp_path / "old").rename(tmp_path / "new")
    path = tmp_path / f"new/{place}m.{suffix}"
    read = {"pkl": pd.read_pickle, "csv": pd.read_csv, "parquet": pd.read_parquet}[suffix]
    assert Path(read(path).Model[0]).is_absolute() != relative
    assert_frame_equal(sl.load_manifest(path), df.replace("/old/", "/new/", regex=True))


@formats
def test_root_finds_images_that_moved_alone_and_wins_over_the_old_copy(df, tmp_path, suffix):
    path = tmp_path / f"old/lists/m.{suffix}"
    expected = df.replace("/old/cad/", "/far/renamed/", regex=True)
    shutil.copytree(tmp_path / "old/cad", tmp_path / "far/renamed")
    for relative in (False, True):
        sl.save_manifest(df, path, relative=relative)
        assert_frame_equal(sl.load_manifest(path, root=tmp_path / "far/renamed"), expected)
    shutil.rmtree(tmp_path / "old/cad")
    with pytest.warns(sl.SeqloaderWarning, match="not found.*root="):
        assert_frame_equal(sl.load_manifest(path), df)


@pytest.mark.parametrize(
    "start", ["C:\\Users\\me\\cad\\", "d:/cad/", "\\\\nas\\share\\cad\\", "cad\\", ".\\cad\\", "CAD\\"]
)
@pytest.mark.parametrize("write", [pd.DataFrame.to_pickle, sl.save_manifest])
def test_windows_paths(df, tmp_path, start, write):
    windows = df.copy()
    for column in ("Model", "Wireframe"):
        windows[column] = [start + path.split("/cad/")[1].replace("/", "\\") for path in df[column]]
    write(windows, tmp_path / "old/m.pkl")
    assert_frame_equal(sl.load_manifest(tmp_path / "old/m.pkl"), df)


def test_one_missing_file_does_not_send_the_rest_elsewhere(df, tmp_path):
    sl.save_manifest(df, tmp_path / "old/m.csv", relative=True)
    shutil.copytree(tmp_path / "old/cad", tmp_path / "cad")
    Path(df.Model[0]).unlink()
    assert_frame_equal(sl.load_manifest(tmp_path / "old/m.csv"), df)


def test_two_possible_folders_are_not_guessed_between(tmp_path):
    for folder in ("train", "val"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").touch()
    (tmp_path / "m.csv").write_text("img\na.png\n")
    with pytest.raises(sl.ManifestError, match=r"train.*val.*root="):
        sl.load_manifest(tmp_path / "m.csv")


def test_partners_are_never_taken_for_one_file(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "m.csv").write_text("img,mask\n/gone/img/a.png,/gone/mask/a.png\n")
    with pytest.raises(sl.ManifestError, match="both lead to"):
        sl.load_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize(("header", "names"), [("img", ["a1", "a2.jpg"]), ("id", ["a1", "a.2"]), ("id", ["1", "2"])])
def test_cells_without_a_suffix(tmp_path, header, names):
    files = [tmp_path / (name.removesuffix(".jpg") + ".jpg") for name in names]
    for file in files:
        file.touch()
    (tmp_path / "m.csv").write_text(f"{header},label\n{names[0]},1\n{names[1]},2\n")
    assert sl.load_manifest(tmp_path / "m.csv").values.tolist() == [[str(files[0]), 1], [str(files[1]), 2]]
    files[0].with_suffix(".png").touch()
    with pytest.raises(sl.ManifestError, match=rf"{names[0]}\.jpg.*{names[0]}\.png"):
        sl.load_manifest(tmp_path / "m.csv")


@formats
def test_names_beside_their_files_stay_names(tmp_path, suffix):
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / name).touch()
    df = sl.build_manifest(tmp_path, {"Image": "{Name}.*"}).assign(image_id=[1, 2], Source=["1.jpg", "2.jpg"])
    assert_frame_equal(round_trip(df, tmp_path / f"m.{suffix}", relative=True), df)


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_any_name_leads_to_its_file_below_a_web_root(tmp_path, web):
    names = ["#10-32 screw.png", "what?.png", "a%20b.png", "a b.png", "50%.png"]
    (tmp_path / "set #1").mkdir()
    for level, name in enumerate(names):
        Image.new("RGB", (2, 2), (level,) * 3).save(tmp_path / "set #1" / name)
    df = pd.DataFrame({"Image": [str(tmp_path / "set #1" / name) for name in names]})
    sl.save_manifest(df, tmp_path / "relative.csv", relative=True)
    sl.save_manifest(df, tmp_path / "absolute.csv")
    (tmp_path / "escaped.csv").write_text("Image\n" + "\n".join(quote(f"set #1/{name}") for name in names))
    for loaded in (
        sl.load_manifest(f"{web}/relative.csv"),
        sl.load_manifest(f"{web}/escaped.csv"),
        sl.load_manifest(tmp_path / "absolute.csv", root=web),
    ):
        assert [sl.load_image(path, dtype="uint8")[0, 0, 0] for path in loaded.Image] == [0, 1, 2, 3, 4]
        sl.save_manifest(loaded, tmp_path / "urls.csv")
        assert_frame_equal(sl.load_manifest(tmp_path / "urls.csv", root=tmp_path), df)
