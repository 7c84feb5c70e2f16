"""JSON, plain lists of paths, several Parquet files and very long cells."""

import base64
import csv
import gzip
import json
from itertools import chain
from pathlib import Path

import pandas as pd
import pytest

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")

PAIRS = [[f"photos/{name}.jpg", f"masks/{name}.png"] for name in ("a", "b", "c")]
RECORDS = [{"file_name": photo, "mask": mask, "text": "a, \u2028螺", "id": "007"} for photo, mask in PAIRS]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, [*chain(*PAIRS), "my photos/a 1.jpg", "my masks/a 1.png"]):
        Path("set", path.parent).mkdir(parents=True, exist_ok=True)
        Path("set", path).touch()


def load(content, **options):
    Path("set/list.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return sl.load_manifest("set/list.txt", **options)


def absolute(rows):
    return [[str(Path("set", cell).absolute()) for cell in row] for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps(RECORDS, indent=2),
        json.dumps([{**record, "mask": {"bytes": None, "path": record["mask"]}} for record in RECORDS]),
    ],
    ids=["lines", "windows", "utf-16", "gzip", "list", "nested"],
)
def test_json_loads_whatever_its_suffix(content):
    rows = [[*pair, "a, \u2028螺", "007"] for pair in absolute(PAIRS)]
    assert load(content).to_dict("list") == pd.DataFrame(rows, columns=list(RECORDS[0])).to_dict("list")


def test_json_cells_keep_their_values():
    picture = {"bytes": base64.b64encode(b"\x89PNG").decode(), "path": "gone.png"}
    first = {"image": picture, "objects": {"bbox": [[1, 2, 3, 4]]}, "id": 2**60 + 1}
    df = load(json.dumps([first, {"image": picture}]))
    assert df.iloc[0].tolist() == [b"\x89PNG", first["objects"], 2**60 + 1]
    assert len(load(LINES.split("\n")[0])) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("// exported\n" + LINES, "not valid JSON.*line 1"),
        (LINES[:-9], "not valid JSON.*line 3"),
        (LINES.replace("\u2028", "").encode("big5"), "Pass the encoding="),
        ("[" * 100_000, "not valid JSON.*(recursion|overflow)"),
        ("[]", "no rows"),
        ('[{"photo": {"bytes": "%"}}]', "column 'photo' that are not Base64"),
        (json.dumps(PAIRS), "as row 0.*names of its columns"),
        (json.dumps({"training": RECORDS}), "one JSON object.*'training'"),
        (json.dumps({"images": [], "annotations": []}), 'recipe "COCO"'),
        (json.dumps({"shapes": [], "imagePath": "a.jpg"}, indent=2), 'recipe "LabelMe"'),
    ],
    ids=range(10),
)
def test_other_json_is_explained(content, message):
    with pytest.raises(sl.ManifestError, match=message):
        load(content)


def test_a_labelme_file_in_place_of_a_picture_is_named():
    Path("a.json").write_text(json.dumps({"version": "5.4.1", "flags": {}, "shapes": []}, indent=2))
    with pytest.raises(sl.SampleError, match='recipe "LabelMe"'):
        sl.load_image("a.json")


@pytest.mark.parametrize("line", ["{} {}\n", " {}   {} \r\n\r\n", "{}\t{}\n", "{},{}\n", "/{} /{}\n", '"{}" "{}"\n'])
@pytest.mark.parametrize("title", ["", "# the training pairs\n"])
def test_a_list_without_a_header_loads(line, title):
    df = load(title + "".join(line.format(*pair) for pair in PAIRS))
    assert list(df) == ["Image", "Target"] and df.values.tolist() == absolute(PAIRS)


@pytest.mark.parametrize("header", ["photo mask", "# photo mask"])
def test_a_spaced_list_may_have_a_header_and_spaces_in_names(header):
    pairs = [*PAIRS, ["my photos/a 1.jpg", "my masks/a 1.png"]]
    df = load("\n".join([header, *map(" ".join, pairs), "# photos/a.jpg masks/b.png"]))
    assert list(df) == ["photo", "mask"] and df.values.tolist() == absolute(pairs)


def test_a_list_may_mix_tabs_and_spaces():
    lines = [gap.join(pair) for gap, pair in zip(" \t\t", PAIRS, strict=True)]
    assert load("\n".join(lines)).values.tolist() == absolute(PAIRS)


def test_a_list_may_have_labels_or_one_column():
    assert load("photos/a.jpg 3\nphotos/b.jpg 4\n")["Label"].tolist() == [3, 4]
    assert load("3 photos/a.jpg\n4 photos/b.jpg\n")[["Image"]].values.tolist() == absolute(
        [["photos/a.jpg"], ["photos/b.jpg"]]
    )
    assert load("my photos/a 1.jpg\n").values.tolist() == absolute([["my photos/a 1.jpg"]])


def test_a_very_long_cell_loads_and_saves():
    runs, limit = "12 3 " * 250_000 + "4 5", csv.field_size_limit()
    df = load(f"runs,image\n{runs},photos/a.jpg\n1 2,photos/b.jpg\n", encoding="ascii")
    sl.save_manifest(df, "own.csv")
    assert sl.load_manifest("own.csv", encoding="ascii").equals(df)
    assert df["runs"][0] == runs and csv.field_size_limit() == limit


def save_parquet(*names, column="image"):
    for number, name in enumerate(names):
        Path("set", name).parent.mkdir(exist_ok=True)
        pd.DataFrame({column: [PAIRS[number][0]]}).to_parquet(f"set/{name}.parquet")


@pytest.mark.parametrize("path", ["set", "set/data", "set/data/train-*.parquet"])
def test_several_parquet_files_are_one_manifest_in_natural_order(path):
    save_parquet("data/train-2", "data/train-10")
    df = sl.load_manifest(path)
    assert df.values.tolist() == absolute([["photos/a.jpg"], ["photos/b.jpg"]]) and df.index.tolist() == [0, 1]


def test_what_only_the_parquet_files_paths_say_becomes_columns():
    save_parquet("site=x/train-0", "site=y/validation-0")
    assert sl.load_manifest("set")[["site", "Split"]].values.tolist() == [["x", "train"], ["y", "val"]]


def test_parquet_files_that_are_not_one_whole_table_are_refused():
    save_parquet("train-00000-of-00002")
    with pytest.raises(sl.ManifestError, match="1 of the 2 files"):
        sl.load_manifest("set")
    save_parquet("train-00001-of-00002", column="photo")
    with pytest.raises(sl.ManifestError, match="has the columns 'photo'"):
        sl.load_manifest("set")
    with pytest.raises(sl.ManifestError, match="no Parquet files"):
        sl.load_manifest("set/test-*.parquet")
