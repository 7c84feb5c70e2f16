import gzip
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from painted import painted_manifest
from pandas.testing import assert_frame_equal

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
formats = pytest.mark.parametrize("suffix", ["pkl", "csv", "parquet"])
FIXTURES = Path(__file__).parents[1] / "fixtures" / "manifest_v1"


@pytest.fixture
def df(tmp_path):
    return painted_manifest(tmp_path / "old/cad", 4, classes=2)


def round_trip(df, path, **options):
    sl.save_manifest(df, path, **options)
    return sl.load_manifest(path)


@formats
@pytest.mark.parametrize("relative", [False, True])
def test_round_trip_keeps_values_and_types(df, tmp_path, suffix, relative):
    df = df.assign(
        Name=["007", "NA", "None", "1e5"],
        Class=["1", "2", "10", "1"],
        Frame=["1", "2", "3", "4"],
        Note=["=1+1", None, ' "a", b\r\n螺 ', "'=x"],
        Angle=[0, 30, 60, 90],
        Weight=[0.1, np.nan, 1e-30, np.inf],
        Limit=[np.inf, np.nan, -np.inf, np.inf],
        Count=pd.array([1, None, 2**62 + 1, -3], "Int64"),
        Good=[True, False, True, True],
    )
    before = df.copy()
    loaded = round_trip(df, tmp_path / f"lists/m.{suffix}", relative=relative)
    assert_frame_equal(loaded, before, check_exact=True)
    assert_frame_equal(df, before)
    assert df.attrs == loaded.attrs == {}


@formats
def test_any_index_and_path_cells(df, tmp_path, suffix):
    mixed = pd.concat([df[df.Id > 1], df.sample(frac=1, random_state=0)])
    loaded = round_trip(mixed.assign(Model=[Path(path) for path in mixed.Model]), tmp_path / f"m.{suffix}")
    assert_frame_equal(loaded, mixed.reset_index(drop=True))
    assert_frame_equal(round_trip(df.set_index("Name"), tmp_path / f"m.{suffix}")[df.columns], df)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_a_pickle_keeps_the_type_of_a_path_column(df, tmp_path, dtype):
    df = df.astype({"Model": dtype})
    assert_frame_equal(round_trip(df, tmp_path / "m.pkl"), df)


@pytest.mark.parametrize("suffix", ["pkl", "parquet"])
def test_arrays_categories_and_dates_come_back(df, tmp_path, suffix):
    df.insert(1, "Pose", [number * np.arange(6, dtype="float32").reshape(2, 3).T for number in range(4)])
    df["Vector"] = [np.arange(length + 1) for length in range(4)]
    df["Class"] = pd.Categorical(df.Class, ["class1", "unused", "class0"], ordered=True)
    df["When"] = pd.date_range("2024-01-01", periods=4, tz="UTC")
    loaded = round_trip(df, tmp_path / f"m.{suffix}")
    assert_frame_equal(loaded, df)
    assert (loaded.Pose[3].shape, loaded.Pose[3].dtype) == ((3, 2), np.float32)


@pytest.mark.parametrize(
    ("suffix", "cells"),
    [("csv", [np.eye(40)] * 4), ("csv", ["a", [1], "b", "c"]), ("parquet", ["a", 1, "b", 2.5])],
)
def test_a_column_that_the_format_cannot_hold_is_refused_and_the_old_file_stays(df, tmp_path, suffix, cells):
    path = tmp_path / f"m.{suffix}"
    sl.save_manifest(df, path)
    with pytest.raises(sl.ManifestError, match=r"column 'Pose'.*\.pkl"):
        sl.save_manifest(df.assign(Pose=cells), path)
    assert_frame_equal(sl.load_manifest(path), df)


@pytest.mark.parametrize(
    ("suffix", "cells"),
    [
        ("csv", pd.Categorical(list("abab"))),
        ("csv", pd.date_range("2024", periods=4)),
        ("csv", [1, "a", 2, 3]),
        ("csv", ["", "a", "b", "c"]),
        ("parquet", pd.Categorical([5, 7, 5, 7])),
    ],
)
def test_a_type_that_the_format_loses_gets_a_warning(df, tmp_path, suffix, cells):
    with pytest.warns(sl.SeqloaderWarning, match="'Extra'"):
        sl.save_manifest(df.assign(Extra=cells), tmp_path / f"m.{suffix}")


@pytest.mark.parametrize("shape", [(3, 3), (2, 1, 3)])
def test_parquets_lists_of_lists_are_matrices_to_values(df, tmp_path, shape):
    poses = np.arange(4.0 * np.prod(shape)).reshape(4, *shape)
    df = df.assign(Pose=poses.tolist())
    loaded = round_trip(round_trip(df, tmp_path / "m.parquet"), tmp_path / "again.parquet")
    np.testing.assert_array_equal(sl.DataSequence(loaded, 4, "val", targets=sl.Values("Pose"))[0][1], poses)


@formats
def test_an_empty_path_cell_is_kept(df, tmp_path, suffix):
    df.loc[2, "Wireframe"] = None
    assert_frame_equal(round_trip(df, tmp_path / f"m.{suffix}", relative=True), df)


def test_a_number_among_paths_is_kept_until_a_sequence_names_it(df, tmp_path):
    loaded = round_trip(df.assign(Model=[*df.Model[:3], 7]), tmp_path / "m.pkl", relative=True)
    assert loaded.Model.tolist() == [*df.Model[:3], 7]
    with pytest.raises(sl.ManifestError, match="Row 3, column 'Model': the cell holds the int 7"):
        sl.DataSequence(loaded, 4)


@formats
@pytest.mark.parametrize("url", ["memory://me:secret@x/a.png", "memory://x/a.png?token=secret"])
def test_credentials_are_not_stored(tmp_path, suffix, url):
    with pytest.raises(sl.ConfigError) as caught:
        sl.save_manifest(pd.DataFrame({"Image": [url]}), tmp_path / f"m.{suffix}")
    assert "secret" not in str(caught.value) and not list(tmp_path.iterdir())


def test_wrong_arguments(df, tmp_path):
    with pytest.raises(sl.ConfigError, match=r"\.parquet"):
        sl.save_manifest(df, tmp_path / "m.xlsx")
    with pytest.raises(sl.ManifestError, match="relative=False"):
        sl.save_manifest(df.assign(Model="memory://x/a.png"), tmp_path / "m.pkl", relative=True)
    with pytest.raises(sl.ManifestError, match="build_manifest"):
        sl.load_manifest(tmp_path)
    with pytest.raises(sl.ManifestError, match=r"root=.*not a folder"):
        sl.load_manifest(FIXTURES / "manifest.csv", root=tmp_path / "typo")


def test_files_of_other_kinds_are_named(df, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "")
    with pytest.raises(sl.ManifestError, match="workbook"):
        sl.load_manifest(tmp_path / "m.xlsx")
    with pytest.raises(sl.ManifestError, match="not a pickle, a Parquet file or CSV"):
        sl.load_manifest(df.Model[0])


@pytest.mark.parametrize("name", ["m.pkl", "m.parquet", "m.pkl.gz"])
def test_a_cut_off_file_is_refused(df, tmp_path, name):
    (df.to_parquet if "parquet" in name else df.to_pickle)(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for length in range(5, len(data), len(data) // 20):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(sl.ManifestError, match="again"):
            sl.load_manifest(tmp_path / name)


def test_a_newer_format_is_refused(df, tmp_path):
    noted = {"format_version": 2}
    pq.write_table(pa.table(df).replace_schema_metadata({"seqloader": json.dumps(noted)}), tmp_path / "m.parquet")
    df.attrs["seqloader"] = noted
    df.to_pickle(tmp_path / "m.pkl")
    for name in ("m.parquet", "m.pkl"):
        with pytest.raises(sl.ManifestError, match=r"format version 2.*Upgrade"):
            sl.load_manifest(tmp_path / name)


def test_a_saved_file_that_pandas_edited_still_loads(df, tmp_path):
    sl.save_manifest(df.drop(columns="Wireframe"), tmp_path / "old/m.pkl", relative=True)
    edited = pd.read_pickle(tmp_path / "old/m.pkl").rename(columns={"Model": "Render"})
    edited["Lines"] = edited.Render.str.replace("/model/", "/wireframe/")
    edited.to_pickle(tmp_path / "old/m.pkl")
    loaded = sl.load_manifest(tmp_path / "old/m.pkl")
    assert (list(loaded.Render), list(loaded.Lines)) == (list(df.Model), list(df.Wireframe))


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


@formats
def test_names_beside_their_files_stay_names(tmp_path, suffix):
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / name).touch()
    df = sl.build_manifest(tmp_path, {"Image": "{Name}.*"}).assign(image_id=[1, 2], Source=["1.jpg", "2.jpg"])
    assert_frame_equal(round_trip(df, tmp_path / f"m.{suffix}", relative=True), df)


@formats
def test_format_version_1_opens_whole(suffix):
    df = sl.load_manifest(FIXTURES / f"manifest.{suffix}")
    expected = {
        "Model": [f"{FIXTURES}/cad/{name}/model/0/007.png" for name in ("2", "10")],
        "Wireframe": [f"{FIXTURES}/cad/{name}/wireframe/0/007.png" for name in ("2", "10")],
        "Class": ["2", "10"],
        "Angle": ["0", "0"],
        "Name": ["007", "007"],
        "Label": [0, 1],
        "Weight": [0.5, np.nan],
        "Checked": [True, False],
        "Note": ["=1+1", "螺母, NA"],
    }
    if suffix != "csv":
        expected |= {
            "Pose": [np.eye(2), 2 * np.eye(2)],
            "Finish": pd.Categorical(["raw", "raw"], ["zinc", "raw"]),
        }
    assert_frame_equal(df, pd.DataFrame(expected))
    assert [sl.load_image(path, dtype="uint8")[0, 0, 0] for path in [*df.Model, *df.Wireframe]] == [
        0,
        1,
        255,
        254,
    ]


LOAD_UNDER_A_CAP = """
import resource, sys, psutil, seqloader as sl
load = sl.load_manifest
cap = psutil.Process().memory_info().vms + (500 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print("loaded", len(load(path)))
    except sl.ManifestError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_limits_hold_under_a_memory_cap(tmp_path):
    with open(tmp_path / "large.csv", "wb") as file:
        file.truncate(2**30 + 1)
    (tmp_path / "swells.pkl.gz").write_bytes(gzip.compress(bytes(2**24)) * 200)
    (tmp_path / "long.csv").write_bytes(b"img\n" + b"a\n" * 10_000_001)
    (tmp_path / "wide.csv").write_bytes(b"c," * 10_000 + b"img\n" + b"a.png\n" * 100_000)
    (tmp_path / "line.csv").write_bytes(b"img\n" + b"a.png\n" * 300 + b"," * 2**25)
    pd.DataFrame(index=pd.RangeIndex(10**12)).to_pickle(tmp_path / "long.pkl")
    pq.write_table(pa.table({"a": pa.nulls(10_000_001)}), tmp_path / "long.parquet")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(200_000, "int32"), ["a" * 20_000])
    pq.write_table(pa.table({"a": repeated}), tmp_path / "swells.parquet", store_schema=False)
    limits = {
        "large.csv": "1,073,741,824",
        "swells.pkl.gz": "1,073,741,824 bytes after decompression",
        "long.csv": "10,000,000 rows",
        "wide.csv": "200,000,000 cells",
        "line.csv": "16,777,216 characters",
        "long.pkl": "10,000,000 rows",
        "long.parquet": "10,000,000 rows",
        "swells.parquet": "1,073,741,824 bytes after decompression",
    }
    child = subprocess.run(
        [sys.executable, "-c", LOAD_UNDER_A_CAP, *limits], cwd=tmp_path, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    for line, limit in zip(child.stdout.splitlines(), limits.values(), strict=True):
        assert f"past the limit of {limit}" in line


@pytest.mark.slow
def test_a_pickle_opens_without_seqloader_or_pyarrow(df, tmp_path):
    sl.save_manifest(df.assign(Class=df.Class.astype("category")).set_index("Name"), tmp_path / "m.pkl")
    code = (
        "import sys; sys.modules.update(seqloader=None, pyarrow=None); import pandas as pd;"
        "print(pd.read_pickle('m.pkl').loc['part3', ['Class', 'Id']].to_json())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(printed) == {"Class": "class1", "Id": 3}
