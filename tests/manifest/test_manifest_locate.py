import functools
import http.server
import shutil
import threading
from urllib.parse import quote

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


def test_two_possible_folders_are_not_guessed_between(tmp_path):
    for folder in ("train", "val"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").touch()
    (tmp_path / "m.csv").write_text("img\na.png\n")
    with pytest.raises(sl.ManifestError, match=r"train.*val.*root="):
        sl.load_manifest(tmp_path / "m.csv")


def test_the_archive_that_a_folder_came_from_is_no_second_folder(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.png").touch()
    shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    (tmp_path / "m.csv").write_text("img\na.png\n")
    assert sl.load_manifest(tmp_path / "m.csv").img[0] == str(tmp_path / "images/a.png")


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
