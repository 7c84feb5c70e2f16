import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("ignore::seqloader.SeqloaderWarning")


def manifest(parts_per_class, views=lambda: 3):
    rows = [
        (f"c{label}", f"p{part}", view)
        for label, parts in enumerate(parts_per_class)
        for part in range(parts)
        for view in range(views())
    ]
    return pd.DataFrame(rows, columns=["Class", "Name", "Angle"]).assign(Id=range(len(rows)))


def parts(df):
    return set(zip(df.Class, df.Name, strict=True))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=9),
    st.lists(st.integers(1, 20), min_size=1, max_size=5),
    st.integers(0, 2**40),
)
def test_every_row_is_kept_and_no_part_is_on_two_sides(parts_per_class, weights, seed):
    random = np.random.default_rng(seed)
    df = manifest([*parts_per_class[1:], parts_per_class[0] + len(weights) - 1], lambda: random.integers(1, 4))
    df = df.sample(frac=1, random_state=0).set_axis([0] * len(df))
    splits = sl.split_manifest(df, [weight / sum(weights) for weight in weights], seed=seed)
    assert len(splits) == len(weights) and all(map(len, splits))
    assert sorted(pd.concat(splits).Id) == list(range(len(df)))
    assert sum(len(parts(split)) for split in splits) == len(parts(df))


@pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
def test_classes_are_spread_in_proportion():
    splits = sl.split_manifest(manifest([50, 20, 10]), (0.1, 0.7, 0.2))
    counts = [split.groupby("Class").Name.nunique().tolist() for split in splits]
    assert counts == [[5, 2, 1], [35, 14, 7], [10, 4, 2]]


@pytest.mark.parametrize("seed", range(4))
def test_fractions_count_rows_when_parts_differ_in_size(seed):
    random = np.random.default_rng(seed)
    df = manifest([15, 15, 10], lambda: int(random.lognormal(2, 1)) + 1)
    sizes = [len(split) / len(df) for split in sl.split_manifest(df, (0.7, 0.2, 0.1), seed=seed)]
    assert sizes == pytest.approx([0.7, 0.2, 0.1], abs=0.02)


def test_the_seed_decides_and_row_order_does_not():
    df = manifest([10, 10])
    chosen = [frozenset(parts(sl.split_manifest(df, (0.8, 0.2), seed=seed)[1])) for seed in range(5)]
    assert len(set(chosen)) == 5
    assert parts(sl.split_manifest(df.sample(frac=1, random_state=1), (0.8, 0.2))[1]) == chosen[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_gets_a_warning_and_stays_in_the_largest_split(seed):
    with pytest.warns(sl.SeqloaderWarning, match="too few parts.*'c1'") as caught:
        train, val = sl.split_manifest(manifest([6, 1, 2, 2, 2, 2]), (0.8, 0.2), seed=seed)
    assert (len(caught), train.Class.nunique(), len(parts(val))) == (1, 6, 3)


def test_group_and_stratify_can_be_chosen():
    df = manifest([5, 5])
    train, val = sl.split_manifest(df, (0.8, 0.2), group="Name")
    assert not set(train.Name) & set(val.Name) and len(val) == 6
    train, val = sl.split_manifest(df, (0.5, 0.5), group=None, stratify=["Class"])
    assert parts(train) & parts(val)
    train, val = sl.split_manifest(df, (0.5, 0.5), group="Class", stratify=None)
    assert {*train.Class} | {*val.Class} == {"c0", "c1"} and train.Class.nunique() == 1


def test_defaults_follow_the_columns():
    df = manifest([5, 5])
    assert [len(split) for split in sl.split_manifest(df[["Id"]], (0.9, 0.1))] == [27, 3]
    train, val = sl.split_manifest(df.rename(columns=str.lower), (0.5, 0.5))
    assert not set(train["class"] + train["name"]) & set(val["class"] + val["name"])
    gaps = df.assign(Name=df.Name.where(df.Name != "p0"), Class=df.Class.astype("category"))
    assert sum(map(len, sl.split_manifest(gaps, (0.5, 0.5)))) == 30


@pytest.mark.parametrize(("index", "drop"), [("Name", True), ("Name", False), (["Class", "Name"], True)])
def test_a_named_index_counts_as_columns(index, drop):
    df = manifest([5, 5])
    val = sl.split_manifest(df.set_index(index, drop=drop), (0.8, 0.2))[1]
    assert val.equals(sl.split_manifest(df, (0.8, 0.2))[1].set_index(index, drop=drop))


def test_names_that_are_not_utf8_are_told_apart():
    names = pd.Series(["caf\udce9", "caf\udce8", "café", "cafÃ©"] * 2, dtype=object)
    splits = sl.split_manifest(names.to_frame("Name"), [0.25] * 4)
    assert sorted(split.index.tolist() for split in splits) == [[0, 4], [1, 5], [2, 6], [3, 7]]


@pytest.mark.parametrize("fractions", [(80, 20), (0.5, 0.2), (1.2, -0.2), 0.8, (), "ab", (np.nan, 1), (1, 0)])
def test_bad_fractions_are_refused(fractions):
    with pytest.raises(sl.ConfigError, match="add up to 1"):
        sl.split_manifest(manifest([5]), fractions)


def test_impossible_splits_are_explained():
    with pytest.raises(sl.ManifestError, match="at least 2 parts, but the manifest has 1"):
        sl.split_manifest(manifest([1]), (0.8, 0.2))
    with pytest.raises(sl.ManifestError, match=r"no column 'Part'.*'Class', 'Name'"):
        sl.split_manifest(manifest([5]), (0.8, 0.2), group="Part")


def test_real_parts_with_fewer_validation_parts_than_classes(real_data):
    df = sl.build_manifest(real_data / "cad_parts")
    for seed in range(5):
        train, val = sl.split_manifest(df, (0.8, 0.2), seed=seed)
        assert (len(train), len(val), train.Class.nunique()) == (336, 84, 8)
        assert val.Class.nunique() >= 5 and not parts(train) & parts(val)
