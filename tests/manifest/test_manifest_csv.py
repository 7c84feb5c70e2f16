import csv
import unicodedata

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from painted import painted_manifest
from pandas.testing import assert_frame_equal

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.fixture
def df(tmp_path):
    return painted_manifest(tmp_path, 4).assign(Weight=[0.5, 1.25, 2.0, -3.5])


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return sl.load_manifest(tmp_path / "m.csv", **options)

    return load


def plain(df, **options):
    return df.to_csv(**{"index": False, "lineterminator": "\n", **options})


SAVED_AS = {
    "bom": lambda df: plain(df).encode("utf-8-sig"),
    "crlf": lambda df: plain(df, lineterminator="\r\n"),
    "cr": lambda df: plain(df, lineterminator="\r"),
    "semicolons and decimal commas": lambda df: plain(df, sep=";", decimal=","),
    "sep line": lambda df: "sep=;\n" + plain(df, sep=";"),
    "tabs in utf-16": lambda df: plain(df, sep="\t").encode("utf-16"),
    "utf-16 without a mark": lambda df: plain(df).encode("utf-16-be"),
    "blank rows": lambda df: "\n" + plain(df).replace("\n", "\n\n,,,,,,\n  \n"),
    "title": lambda df: "Parts, spring export\n\n" + plain(df),
    "padded title": lambda df: "Name;Parts;;;;;\nDate;2024-01-01;;;;;\n" + plain(df, sep=";"),
    "header spaces and case": lambda df: plain(
        df.rename(columns={"Model": " MODEL ", "Class": "class", "Id": "Id\xa0"})
    ),
    "spaces around cells": lambda df: plain(df).replace(",", " , "),
    "index": lambda df: plain(df, index=True),
    "index saved twice": lambda df: plain(df.reset_index(names="Unnamed: 0"), index=True),
    "index without a header cell": lambda df: plain(df, index=True, index_label=False),
    "everything quoted": lambda df: plain(df, quoting=csv.QUOTE_ALL),
    "text quoted": lambda df: plain(df, quoting=csv.QUOTE_NONNUMERIC),
    "trailing delimiters": lambda df: plain(df).replace("\n", ",,\n"),
    "two files joined": lambda df: plain(df[:2]) + plain(df[2:]),
    "joined, each with a bom": lambda df: "".join("\ufeff" + plain(half) for half in (df[:2], df[2:])),
    "joined, with a bom and quotes": lambda df: "".join(
        "\ufeff" + plain(half, quoting=csv.QUOTE_ALL) for half in (df[:2], df[2:])
    ),
    "joined, one with trailing delimiters": lambda df: plain(df[:2]) + plain(df[2:]).replace("\n", ",,\n"),
    "joined, with spaces": lambda df: (plain(df[:2]) + plain(df[2:])).replace(",", " , "),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_rows(df, load, way):
    assert_frame_equal(load(SAVED_AS[way](df)), df)


@pytest.mark.parametrize(
    ("encoding", "name"), [("big5", "螺絲功"), ("gbk", "螺丝"), ("cp1252", "écrou"), ("cp932", "ねじ")]
)
def test_a_legacy_encoding_is_detected_or_given(tmp_path, load, encoding, name):
    content = f"img,Class\n{name}/0.png,{name}\n".encode(encoding)
    picture = tmp_path / unicodedata.normalize("NFD", name) / "0.png"
    picture.parent.mkdir()
    picture.touch()
    for options in ({}, {"encoding": encoding}):
        assert load(content, **options).values.tolist() == [[str(picture), name]]


def test_one_garbled_name_among_many_asks_for_the_encoding(tmp_path, load):
    names = [f"{number}.png" for number in range(99)] + ["螺.png"]
    for name in names:
        (tmp_path / name).touch()
    content = "\n".join(["img", *names]).encode("big5")
    with pytest.warns(sl.SeqloaderWarning, match="not found.*encoding="):
        load(content)
    assert load(content, encoding="big5").img[99] == str(tmp_path / "螺.png")


def test_plain_ascii_is_not_suspected_of_being_garbled(load):
    with pytest.warns(sl.SeqloaderWarning, match="not found") as caught:
        load("img\ngone/a.png\n")
    assert "encoding=" not in str(caught[0].message)


def test_utf8_is_noticed_at_the_end_of_a_long_file(load):
    assert load("id,Note\n" + f"1,{'a' * 300}\n" * 1000 + "2,é\n").Note[1000] == "é"


def test_a_wrong_encoding_is_explained(load):
    with pytest.raises(sl.ManifestError, match="not valid utf-8"):
        load(b"img\n\xe9.png\n", encoding="utf-8")
    with pytest.raises(sl.ConfigError, match="unknown"):
        load("img\na.png\n", encoding="ansi-ish")


def test_no_header(df, load):
    explained = df[["Wireframe", "Class", "Model"]]
    assert_frame_equal(load(plain(explained, header=False)), explained)
    assert load(plain(df, header=False))["Target"].tolist() == df["Wireframe"].tolist()
    for content in ("1.jpg,1-mask.png\n2.jpg,2-mask.png\n", "Title\n1.jpg,3\n"):
        with pytest.raises(sl.ManifestError, match="no header"):
            load(content)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "1"],
        ["NA", "None"],
        ["1e5", "2e5"],
        ["nan", "inf"],
        ["1_0", "2"],
        ["1" * 25, "2"],
        ["NA", "1"],
    ],
)
def test_names_stay_text_in_another_writers_file(df, load, cells):
    df = df[:2].assign(Code=cells, Name=["1", "2"])
    assert_frame_equal(load(plain(df)), df)


def test_numbered_class_folders_have_the_same_ids_from_every_source(tmp_path, load):
    for name in ("1", "2", "10"):
        for side in ("model", "wireframe"):
            (tmp_path / name / side / "0").mkdir(parents=True)
            (tmp_path / name / side / "0/5.png").touch()
    df = sl.build_manifest(tmp_path).assign(Label=[1, 2, 10])
    sl.save_manifest(df, tmp_path / "own.csv")
    sl.save_manifest(df, tmp_path / "own.pkl")
    floats = df.astype({"Class": float, "Angle": float, "Name": float})
    for loaded in (
        load(plain(df)),
        load(plain(floats)),
        load(plain(floats, sep=";", decimal=",")),
        load(plain(df[:1]) + plain(floats[1:])),
        sl.load_manifest(tmp_path / "own.csv"),
        sl.load_manifest(tmp_path / "own.pkl"),
    ):
        assert_frame_equal(loaded, df)
        assert (sl.class_names(loaded), loaded.Label.dtype) == (["1", "2", "10"], "int64")
    numbered = df.astype({"Class": "int64", "Name": "int64"})
    sl.save_manifest(numbered, tmp_path / "own.csv")
    assert_frame_equal(sl.load_manifest(tmp_path / "own.csv"), numbered)


@pytest.mark.parametrize(
    ("folders", "cells", "classes"),
    [
        (["2", "2.0"], ["2.0", "2.0"], ["2", "2.0"]),
        (["2", "3"], ["2.0", ""], ["2"]),
        (["a", "b"], ["1.1", "1.10"], ["1.1", "1.10"]),
        (["a", "b"], ["2", "2.0"], [2.0, 2.0]),
    ],
)
def test_classes_that_look_like_floats(tmp_path, load, folders, cells, classes):
    for folder in folders:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.png").touch()
    rows = [f"{folder}/x.png,{cell}\n" for folder, cell in zip(folders, cells, strict=True)]
    assert load("img,Class\n" + "".join(rows)).Class.dropna().tolist() == classes


def test_class_ids_saved_as_floats_label_and_split_as_integers(tmp_path, load):
    df = painted_manifest(tmp_path, 20).assign(Class=[2, 10] * 10)
    loaded = load(plain(df.astype({"Class": float})))
    assert sl.DataSequence(loaded, 20, "val", targets=sl.Label("Class"))[0][1].tolist() == [2, 10] * 10
    assert list(sl.split_manifest(loaded, (0.8, 0.2))[1].Id) == list(sl.split_manifest(df, (0.8, 0.2))[1].Id)


def test_a_first_row_without_its_path_is_no_header(tmp_path, load):
    (tmp_path / "a.png").touch()
    assert load("Source,Kind\n,photo\na.png,drawing\n").Kind.tolist() == ["photo", "drawing"]


def test_an_unnamed_column_of_names_is_no_index(tmp_path, load):
    (tmp_path / "a.png").touch()
    assert load(",img\n007,a.png\n").iloc[0, 0] == "007"


def test_the_file_that_a_warning_names_is_one_that_is_missing(df, load):
    df.loc[3, "Model"] = "gone.png"
    with pytest.warns(sl.SeqloaderWarning, match=r"not found, such as \S*gone\.png"):
        load(plain(df))


def test_formulas_are_text_in_a_spreadsheet_and_load_unchanged(df, tmp_path, load):
    df = df.assign(Class=["=1+1", "+A1", "@SUM(1)", "-2+3"], **{"=B2": ["\t=1", "<b>", "'=1", "-30"]})
    sl.save_manifest(df, tmp_path / "own.csv")
    with open(tmp_path / "own.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert [cell for row in rows for cell in row if cell[0] in "=+-@\t"] == ["-3.5", "-30"]
    assert_frame_equal(sl.load_manifest(tmp_path / "own.csv"), df)
    assert_frame_equal(load("\n".join(map(",".join, rows))), df)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text("01e.-=+'\",;|\t\r\n a螺\ufeff", min_size=1, max_size=6), min_size=1, max_size=4),
    st.booleans(),
)
def test_any_text_survives(tmp_path_factory, cells, text_first):
    folder = tmp_path_factory.getbasetemp()
    (folder / "a.png").touch()
    df = pd.DataFrame({"Note": cells, "Picture": str(folder / "a.png")}).iloc[:, :: 1 if text_first else -1]
    sl.save_manifest(df, folder / "any.csv")
    assert_frame_equal(sl.load_manifest(folder / "any.csv"), df)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Model,Wireframe\n", "no rows.*'Model', 'Wireframe'"),
        ("img,img\na.png,b.png\n", "several columns named 'img'"),
        ("img,Class\na.png,x\nb.png,x\nc.png,x,y\n", "3 cells in line 4"),
        ("img,mask\na.png,b.png\nmask,img\nd.png,c.png\n", "another order in line 3"),
        ('img,Class\na.png,x\nb.png,"x\nc.png,y\n', "stray quote"),
        ('img,Class\na.png,x\nb.png,"x\nc.png,y\nd.png,"z"\n', "line 5.*stray quote"),
    ],
)
def test_a_broken_file_is_explained(load, content, message):
    with pytest.raises(sl.ManifestError, match=message):
        load(content)


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "1,234.5", "−3.5", "(3.5)"])
def test_an_odd_cell_among_numbers_is_named_and_not_guessed_at(df, load, cell):
    df["Weight"] = ["0.5", "1", cell, "2.5"]
    with pytest.warns(sl.SeqloaderWarning, match="'Weight' was read as text, because row 2"):
        assert_frame_equal(load(plain(df)), df)
