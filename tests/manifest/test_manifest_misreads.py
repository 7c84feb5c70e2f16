"""Files that look like manifests of one kind, and are another."""

import ast
import re
import warnings
from pathlib import Path

import pandas as pd
import pytest

import seqloader as sl
from seqloader.cli import main

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def load(text, **options):
    Path("list.txt").write_text(text)
    return sl.load_manifest("list.txt", **options)


@pytest.mark.parametrize(
    "text", ["2007_01\n2007_02\n", "17\n18\n", "cat\ndog\n", "0af3\nb77c\n", "img_1,3\nimg_2,4\n", "a/x\nb/y\n"]
)
def test_a_list_of_ids_does_not_lose_its_first_row(text):
    touch("cat.jpg", "dog.jpg")
    with pytest.raises(sl.ManifestError, match="no header"):
        load(text)


@pytest.mark.parametrize("header", ["id", "photos", "0", "view1", "file name"])
def test_a_list_of_ids_under_a_header_loads(header):
    touch("a 1.jpg", "b 2.jpg")
    assert [Path(path).name for path in load(f"{header}\na 1\nb 2\n")[header]] == ["a 1.jpg", "b 2.jpg"]


@pytest.mark.parametrize(
    "text", ["image mask\na.jpg a.png\n", "a.jpg  a.png\nb.jpg  b.png\n", "a.jpg 3\n", "label image\n3 a.jpg\n"]
)
def test_spaces_between_columns_are_named(text):
    with pytest.raises(sl.ManifestError, match="spaces between its columns"):
        load(text)


@pytest.mark.parametrize("suffix", [".png", ""])
@pytest.mark.parametrize("root", [None, ".", "images", "masks", {"image": "images"}])
def test_bare_names_in_two_folders_need_a_folder_each(root, suffix):
    touch("images/1.png", "masks/1.png")
    text = f"image,mask\n1{suffix},1{suffix}\n"
    with pytest.raises(sl.ManifestError, match=r"root=\{"):
        load(text, root=root)
    df = load(text, root={"image": "images", "mask": Path("masks")})
    assert df.values.tolist() == [[str(Path(folder, "1.png").absolute()) for folder in ("images", "masks")]]


def pasted_root(error):
    return ast.literal_eval(re.search(r"root=('.*?'|\{.*?\})", str(error.value))[1])


@pytest.mark.parametrize(("folder", "root"), [("images", "images"), ("images", None), (".", None)])
def test_two_columns_share_their_files_only_when_told(folder, root):
    touch(f"{folder}/1.png")
    with pytest.raises(sl.ManifestError, match="same pictures") as caught:
        load("a,b\n1.png,1.png\n", root=root)
    df = sl.load_manifest("list.txt", root=pasted_root(caught))
    assert df.values.tolist() == [[str(Path(folder, "1.png").absolute())] * 2]
    sl.save_manifest(df, f"{folder}/own.csv", relative=True)
    assert sl.load_manifest(f"{folder}/own.csv").equals(df)


@pytest.mark.parametrize(
    ("manifest", "cell", "file"),
    [
        ("m.csv", "train/images/0.png", "test/images/0.png"),
        ("m.csv", "/gone/north/images/0.png", "south/images/0.png"),
        ("test/m.csv", "/gone/train/images/0.png", "test/images/0.png"),
        ("Val2017/lists/m.csv", "C:\\Train2017\\images\\0.png", "Val2017/images/0.png"),
        ("fold2/m.csv", "/gone/fold1/images/0.png", "fold2/images/0.png"),
        ("m.csv", "train/0.png", "0.png"),
        ("train.csv", "0.png", "test/0.png"),
    ],
)
def test_missing_files_are_not_taken_from_another_split(manifest, cell, file):
    manifest, file = Path("data", manifest), Path("data", file).absolute()
    touch(manifest, file)
    manifest.write_text(f"image\n{cell}\n")
    with pytest.raises(sl.ManifestError, match="may be another picture") as caught:
        sl.load_manifest(manifest)
    assert sl.load_manifest(manifest, root=pasted_root(caught)).image[0] == str(file)


@pytest.mark.parametrize(
    ("manifest", "cell", "file"),
    [
        ("renamed/m.csv", "/gone/cad/images/0.png", "renamed/images/0.png"),
        ("training/m.csv", "/gone/train/images/0.png", "training/images/0.png"),
        ("train/m.csv", "train/images/0.png", "train/images/0.png"),
        ("val.csv", "0.png", "train/0.png"),
    ],
)
def test_files_that_only_moved_are_found(manifest, cell, file):
    touch(manifest, file)
    Path(manifest).write_text(f"image\n{cell}\n")
    assert sl.load_manifest(manifest).image[0] == str(Path(file).absolute())


@pytest.mark.parametrize("totals", ["Total,,3", ",Grand Total,3", "2,Sum:,3", "TOTAL (2 files),,3\nAverage,,1.5"])
def test_totals_are_no_rows(totals):
    touch("a.png", "total.png")
    rows = "image,Class,Mass\na.png,Total,1\n{}total.png,x,2\n{}"
    clean = load(rows.format("", ""))
    assert len(clean) == 2 and load(rows.format("Subtotal,,1\n", totals)).equals(clean)


@pytest.mark.parametrize("suffix", [".png", ""])
@pytest.mark.parametrize("footer", ["Gesamt,3", ",3", "Exported on Monday"])
def test_another_last_line_without_a_picture_is_refused(footer, suffix):
    touch("a.png", "b.png")
    with pytest.raises(sl.ManifestError, match=r"row 2.*totals"):
        load(f"image,Mass\na{suffix},1\nb{suffix},2\n{footer}\n")


def test_a_root_for_an_unknown_column_is_refused():
    with pytest.raises(sl.ManifestError, match="no column 'msk'"):
        load("image,mask\n1.png,1.png\n", root={"msk": "."})


@pytest.mark.parametrize(
    ("roots", "folders"),
    [(["image=images", "mask=set=1"], ["images", "set=1"]), (["set=1"], ["set=1", "set=1"])],
)
def test_the_command_takes_a_root_for_each_column(roots, folders):
    touch("images/1.jpg", "images/2.jpg", *(f"set=1/{name}" for name in ("1.jpg", "2.jpg", "1.png", "2.png")))
    Path("m.csv").write_text("image,mask\n1.jpg,1.png\n2.jpg,2.png\n")
    assert main(["split", "m.csv", *(f"--root={root}" for root in roots)]) == 0
    assert [Path(path).parent.name for path in pd.read_csv("m_val.csv").iloc[0]] == folders


@pytest.mark.parametrize("cell", ["5 3 20 4", "1000 3 " * 200, "[1, 2, 3]", "Zm9v" * 100])
def test_masks_written_into_cells_are_not_taken_for_paths(cell):
    df = pd.DataFrame({"Runs": [None, cell]})
    with pytest.raises(sl.ManifestError, match=r"'Runs' holds.*read=") as caught:
        sl.DataSequence(df, 1, inputs=sl.Mask("Runs"), targets=None)
    assert len(str(caught.value)) < 300


def test_a_name_that_is_too_long_is_not_blamed_on_the_disk():
    with pytest.raises(sl.SeqloaderError, match="shorten it"):
        sl.load_image("x" * 300 + ".png")


def test_parquet_text_that_is_not_utf8_is_damage():
    pd.DataFrame({"Image": ["a.png", "b.png"]}).to_parquet("m.parquet", compression=None, write_statistics=False)
    Path("m.parquet").write_bytes(Path("m.parquet").read_bytes().replace(b"b.png", b"\xfe.png"))
    with pytest.raises(sl.ManifestError, match="damaged Parquet"):
        sl.load_manifest("m.parquet")


@pytest.mark.parametrize("code", ["\x1b[2J", "\x9b2J", "\x07", "\u202e"])
def test_terminal_codes_in_names_are_spelled_out(code, capsys):
    warnings.simplefilter("always", sl.SeqloaderWarning)
    touch(f"{code}a.png")
    sl.save_manifest(pd.DataFrame({"Image": [f"{code}a.png", f"{code}gone.png"], "Class": code}), "m.pkl")
    for line in ("check m.pkl", "stats m.pkl", "pack m.pkl -o shards", f"split m.pkl -o {code}1.pkl 2.pkl"):
        main(line.split())
        printed = "".join(capsys.readouterr())
        assert code[0] not in printed and ascii(code)[1:-1] in printed


@pytest.mark.parametrize("text", ["cat\ndog\nowl\n", "bolt\nnut2\n", "bolt,steel\nnut,steel\n"])
def test_a_first_line_that_may_be_a_row_is_refused(text):
    with pytest.raises(sl.ManifestError, match="no header"):
        load(text)
    assert load("id\ncat\ndog\nowl\n")["id"].tolist() == ["cat", "dog", "owl"]
