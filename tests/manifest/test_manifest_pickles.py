import datetime
import decimal
import os
import pickle
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from painted import painted_manifest
from pandas.core.indexes.base import _new_Index
from pandas.testing import assert_frame_equal
from processes import output_of

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.fixture
def df(tmp_path):
    return painted_manifest(tmp_path, 2)


@pytest.fixture
def rich(df):
    return df.assign(
        Arrow=pd.array(["a", None], "string[pyarrow]"),
        Python=pd.array(["a", None], "string[python]"),
        Objects=pd.Series(["a", "b"], dtype=object),
        ArrowNumbers=pd.array([1, None], "int32[pyarrow]"),
        Category=pd.Categorical(["b", "a"], ["b", "a", "c"]),
        Bins=pd.cut([1, 5], 2),
        When=pd.to_datetime(["2024-01-01", None]),
        Zoned=pd.date_range("2024", periods=2, tz="Asia/Taipei"),
        Utc=pd.date_range("2024", periods=2, tz="UTC"),
        Took=pd.to_timedelta([1, 2], "s"),
        Nullable=pd.array([1, None], "UInt8"),
        Maybe=pd.array([True, None], "boolean"),
        Pose=[np.eye(3, dtype="float32"), np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)],
        Words=[np.array(["a", "bc"]), np.array([])],
        Scalars=pd.Series([np.float32(1.5), np.str_("a")], dtype=object),
        Stamps=pd.Series([pd.Timestamp("2024-01-01"), pd.NaT], dtype=object),
        Other=[{"a": [Path("b"), {1}, b"\xff"]}, (datetime.date(2024, 1, 1), decimal.Decimal("1.5"))],
    )


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_what_pandas_pickles_loads(rich, tmp_path, protocol):
    if protocol < 2:  # pandas itself cannot write all of its types in the oldest protocols
        rich = rich[["Model", "Id", "Pose", "Other"]]
    rich.to_pickle(tmp_path / "m.pkl", protocol=protocol)
    assert_frame_equal(sl.load_manifest(tmp_path / "m.pkl"), rich)


def test_a_saved_pickle_is_the_same_plain_dataframe(rich, tmp_path):
    for df in (rich, pd.concat([rich, rich]), rich[:1].set_index("Name"), rich.set_index(["Class", "Id"])):
        sl.save_manifest(df, tmp_path / "m.pkl")
        assert_frame_equal(pd.read_pickle(tmp_path / "m.pkl"), df)
        assert_frame_equal(sl.load_manifest(tmp_path / "m.pkl"), df.reset_index(drop=df.index.names == [None]))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar.gz", "zst"])
def test_compression_is_known_by_content(df, tmp_path, suffix):
    path = tmp_path / f"m.pkl.{suffix}"
    if suffix == "zst":
        path.write_bytes(pa.compress(pickle.dumps(df), "zstd", asbytes=True))
    else:
        df.to_pickle(path)
    assert_frame_equal(sl.load_manifest(path.rename(tmp_path / "manifest")), df)


@pytest.mark.parametrize("kind", [Path, lambda path: PureWindowsPath("C:/data", *Path(path).parts[-4:])])
def test_path_cells(df, tmp_path, kind):
    df.assign(Model=[kind(path) for path in df.Model]).to_pickle(tmp_path / "m.pkl")
    assert_frame_equal(sl.load_manifest(tmp_path / "m.pkl"), df)


@pytest.mark.parametrize("version", ["0.23.4", "0.25.3", "1.1.5", "1.5.3", "2.2.3"])
def test_pickles_of_old_pandas(real_data, version):
    for root in (None, real_data):
        df = sl.load_manifest(real_data / f"old_pickles/pandas-{version}.pkl", root=root)
        assert df.Model[0] == f"{real_data}/cad_parts/Pulley/model/Angle 1/GT2Pulley.png"
        assert all(map(os.path.isfile, df.Wireframe)) and list(df.Label) == [0, 0, 0, 1, 1, 1]
        np.testing.assert_array_equal(np.stack(df.Pose), [number * np.eye(3) for number in range(6)])


class Call:
    def __init__(self, function, *arguments, state=None):
        self.reduced = (function, arguments, state)

    def __reduce__(self):
        return self.reduced


def hostile(marker):
    """Pickles that would make `marker`, read a file, or turn bytes into pointers."""
    inner = Call(os.mkdir, str(marker))
    (marker.parent / "inner.pkl").write_bytes(pickle.dumps(inner))
    rebuild, rebuild_arguments, _ = np.empty(0).__reduce__()
    pointers = {"shape": (1,), "dtype": "O", "buffer": bytes(8)}
    return {
        "call": inner,
        "eval": Call(eval, f"open({str(marker)!r}, 'w')"),
        "in a cell": pd.DataFrame({"a": [inner]}),
        "nested loads": Call(pickle.loads, pickle.dumps(inner)),
        "nested read_pickle": Call(pd.read_pickle, str(marker.parent / "inner.pkl")),
        "numpy load": Call(np.load, str(marker.parent / "inner.pkl"), None, True),
        "method": Call(pd.DataFrame.to_csv, pd.DataFrame(), str(marker)),
        "getattr": Call(getattr, pd.DataFrame, "to_csv"),
        "object scalar": Call(np.float64(1).__reduce__()[0], np.dtype("O"), pickle.dumps(inner)),
        "short object array": Call(rebuild, *rebuild_arguments, state=(1, (99,), np.dtype("O"), False, [1])),
        "forged dtype": Call(np.dtype, "O8", False, True, state=(3, "|", None, None, None, -1, -1, 0)),
        "huge bytearray": Call(bytearray, 2**40),
        "pointers": Call(np.ndarray, *pointers.values()),
        "pointers through pandas": Call(_new_Index, np.ndarray, pointers),
    }


def test_a_pickle_that_would_run_code_is_refused_unexecuted(tmp_path):
    for name, payload in hostile(tmp_path / "ran").items():
        for protocol in (2, 5):
            (tmp_path / "m.pkl").write_bytes(pickle.dumps(payload, protocol))
            with pytest.raises(sl.ManifestError, match="trust=True"):
                sl.load_manifest(tmp_path / "m.pkl")
            assert not (tmp_path / "ran").exists(), name


@pytest.mark.parametrize(
    "data",
    [
        b"cpandas\nDataFrame\n(N}Vmarked\nI1\nstb.",  # sets an attribute on the class itself
        b"(Vx\nios\ngetenv\n.",
        b"\x80\x02\x82\x01.",
    ],
)
def test_other_pickle_steps_are_held_to_the_list(tmp_path, data):
    (tmp_path / "m.pkl").write_bytes(data)
    with pytest.raises(sl.ManifestError, match="trust=True"):
        sl.load_manifest(tmp_path / "m.pkl")
    assert not hasattr(pd.DataFrame, "marked")


def test_trust_lets_any_object_in(df, tmp_path):
    df.assign(Span=[range(1), range(2)]).to_pickle(tmp_path / "m.pkl")
    with pytest.raises(sl.ManifestError, match=r"builtins\.range.*trust=True"):
        sl.load_manifest(tmp_path / "m.pkl")
    assert sl.load_manifest(tmp_path / "m.pkl", trust=True).Span[1] == range(2)


def test_a_pickle_of_something_else_is_named(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps({"Model": []}))
    with pytest.raises(sl.ManifestError, match="holds a dict"):
        sl.load_manifest(tmp_path / "m.pkl")


@pytest.mark.parametrize("version", ["2.2.3", "3.1.2"])
def test_text_and_arrow_columns_cross_between_pandas_2_and_3(version):
    df = sl.load_manifest(Path(__file__).parents[1] / f"fixtures/pandas_pickles/pandas-{version}.pkl")
    assert df[df.Class == "a"].to_dict("list") == {"Class": ["a"], "Count": [1], "Note": ["x"]}
    assert df.iloc[1].isna().tolist() == [False, True, True]
    assert df.Count.dtype == "int32[pyarrow]"


@pytest.mark.slow
def test_the_unpickler_is_imported_only_for_a_pickle(df, tmp_path):
    df.to_csv(tmp_path / "rows.csv", index=False)
    script = """
        import sys
        import seqloader as sl

        def report():
            print("seqloader.manifest.pickles" in sys.modules)

        df = sl.load_manifest(sys.argv[1])
        report()
        sl.save_manifest(df, sys.argv[2])
        report()
    """
    output = output_of(script, tmp_path / "rows.csv", tmp_path / "rows.pkl")
    assert output.splitlines() == ["False", "True"]
