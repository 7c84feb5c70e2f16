"""A set's seqloader.json, after someone has changed it."""

import json

import pandas as pd
import pytest
from painted import epoch_numbers

import seqloader as sl


@pytest.fixture
def path(df, tmp_path):
    sl.write_shards(df[:2].assign(Class=pd.Categorical(["ant", "bee"])), tmp_path)
    return tmp_path / "seqloader.json"


def test_any_set_is_written_in_the_newest_format(path):
    assert json.loads(path.read_text())["version"] == 3


def test_swapped_classes_are_refused(path):
    document = json.loads(path.read_text())
    document["columns"][2]["categories"].reverse()
    path.write_text(json.dumps(document))
    with pytest.raises(sl.ShardError, match="checksum"):
        sl.TFRecordSequence(path.parent)


def test_other_spacing_and_line_ends_change_nothing(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert epoch_numbers(sl.TFRecordSequence(path.parent, mode="val")) == [0, 1]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("shards", {"rows": "2"}),
        ("pictures", {"shape": ["8", 8, 3]}),
        ("pictures", {"codec": "zip"}),
        ("pictures", {"dtype": "text"}),
        ("pictures", {"settings": []}),
        ("pictures", {"settings": {"color_mode": "rgb", "size": "large"}}),
        ("columns", {"categories": 3}),
        ("columns", {"dtype": "unheard of"}),
        ("columns", {"key": "other"}),
    ],
)
def test_wrong_values_are_refused_without_a_checksum_too(path, part, change):
    document = json.loads(path.read_text())
    del document["checksum"]
    document[part][0].update(change)
    path.write_text(json.dumps(document))
    with pytest.raises(sl.ShardError, match=r"seqloader\.json"):
        sl.TFRecordSequence(path.parent)
