import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from processes import output_of

import seqloader as sl
from seqloader.cli import build_parser, main
from seqloader.cli.options import with_flags
from seqloader.demo import draw_parts

COMMANDS = ["build", "split", "check", "stats", "pack", "inspect", "show", "predict", "bench", "demo"]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return draw_parts(tmp_path_factory.mktemp("parts"), classes=2, parts=5, angles=3, size=64)


@pytest.fixture
def run(parts, tmp_path, monkeypatch, capsys):
    """Runs a command beside a copy of the parts in `cad`, and returns what it printed."""
    shutil.copytree(parts, tmp_path / "cad")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("seqloader.timing._SECONDS_FOR_EACH_SOURCE", 0.01)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        if status == 2:
            return printed.err.split("\r")[-1]  # Without the progress bars that a slow machine shows and wipes.
        return printed.out

    return run


@pytest.mark.parametrize("line", ["--version", *(f"{command} --help" for command in COMMANDS)])
def test_help_and_version(line, capsys):
    with pytest.raises(SystemExit) as ending:
        main(line.split())
    assert ending.value.code == 0
    expected = f"seqloader {sl.__version__}" if line == "--version" else f"usage: seqloader {line.split()[0]}"
    assert expected in capsys.readouterr().out


def test_build_and_split(run):
    assert run("build cad -o cad.csv --relative") == "Wrote cad.csv: 30 rows, 10 parts, 2 classes.\n"
    assert "cad_val.csv: 6 rows, 2 parts" in run("split cad.csv")
    run("split cad.csv --fractions 0.6 0.2 0.2 -o a.pkl b.pkl c.parquet --seed 1")
    assert [len(sl.load_manifest(name)) for name in ("a.pkl", "b.pkl", "c.parquet")] == [18, 6, 6]
    os.rename("cad/Nut/model", "cad/Nut/photo")
    os.rename("cad/Nut/photo/Angle 1", "flat")
    run("build flat -o flat.pkl --pattern Photo={Name}.png")
    assert list(sl.load_manifest("flat.pkl").columns) == ["Photo", "Name"]


def test_splits_of_a_folder_take_its_whole_name(run):
    os.rename("cad", "cad.v2")
    assert "Wrote cad.v2_val.pkl" in run("split cad.v2/")
    os.chdir("cad.v2")
    assert "Wrote cad.v2_val.pkl" in run("split .")


@pytest.mark.slow
def test_check_suits_ci_and_scripts(run):
    shutil.rmtree("cad/Bolt")
    run("build cad -o cad.pkl")
    assert json.loads(run("check cad.pkl --json"))["ok"]
    run("split cad.pkl")
    run("check cad_train.pkl cad_val.pkl")
    run("split cad.pkl --group none -o a.pkl b.pkl")
    assert "leak" in run("check a.pkl b.pkl --group Class Name", 1)
    assert "leak" in run("check cad.pkl cad_val.pkl", 1)
    os.truncate(sl.load_manifest("cad.pkl").Wireframe[7], 50)
    (problem,) = json.loads(run("check cad.pkl --json --html report.html --clean clean.pkl", 1))["problems"]
    assert (problem["row"], problem["kind"]) == (7, "truncated")
    assert len(sl.load_manifest("clean.pkl")) == 14 and os.path.getsize("report.html") > 1000


def test_pack_and_inspect(run):
    assert "30 rows in 4 shards" in run("pack cad -o shards --size 16x24 --shard-size 8")
    assert [array.shape for array in sl.TFRecordSequence("shards")[0]] == [(30, 16, 24, 3), (30, 16, 24, 1)]
    assert "30 records in 4 shards" in run("inspect shards")
    run("pack cad -o shards --size 8 --field Wireframe:mask --threshold 127 --codec raw")
    keys = json.loads(run("inspect shards --json"))["keys"]
    assert keys["Wireframe"] == {"types": ["bytes: raw pixels"], "records": 30, "smallest": 64, "largest": 64}


def test_inspect_reads_any_tfrecords(run, real_data):
    summary = json.loads(run(f"inspect {real_data / 'tfrecords' / 'pose_env_test_data.tfrecord'} --json"))
    assert (summary["records"], summary["keys"]["state/image"]["types"]) == (100, ["bytes: JPEG"])
    assert "SequenceExample" in run(f"inspect {real_data / 'tfrecords' / 'sequence_example.tfrecord'}")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("build cad -o a.csv", "a.csv"),
        ("split cad", "cad_val.pkl"),
        ("show cad", "batch.png"),
        ("check cad --html a.html --clean a.csv", "a.csv"),
    ],
)
def test_a_command_replaces_a_file_only_when_asked(run, line, name):
    Path(name).write_text("mine")
    before = contents()
    assert "pass --overwrite to" in run(line, 2)
    assert contents() == before
    assert main([*line.split(), "--overwrite"]) < 2
    assert Path(name).read_bytes() != b"mine"


@pytest.mark.parametrize(
    "line",
    [
        "split a.csv -o b.csv ./a.csv",
        "check a.csv --clean a.csv",
        "check a.csv --html link.html",
        "show a.csv -o 'cad/Nut/model/Angle 2/nut-3.png'",
        "check shards --html shards/seqloader.json",
    ],
)
def test_no_command_replaces_what_it_reads(run, line):
    run("build cad -o a.csv")
    run("pack cad -o shards --size 4")
    os.symlink("a.csv", "link.html")
    before = contents()
    assert "Write elsewhere" in run(f"{line} --overwrite", 2)
    assert contents() == before


def test_pack_keeps_the_set_of_another_split(run):
    run("split cad")
    run("pack cad_train.pkl -o shards")
    assert "pass --overwrite to" in run("pack cad_val.pkl -o shards", 2)
    assert "6 rows" in run("pack cad_val.pkl -o shards --overwrite")


def test_the_flag_that_an_error_names_leaves_out_a_lone_target(run):
    os.remove("cad/Nut/model/Angle 1/nut-1.png")
    assert "--no-strict" in run("build cad -o a.csv --strict", 2)
    assert "29 rows" in run("build cad -o a.csv --no-strict")
    assert "29 rows" in run("pack cad -o shards --no-strict")


@pytest.mark.parametrize("command", ["build -o a.pkl", "split --group none", "stats", "pack -o shards", "show"])
def test_a_command_prints_the_layout_that_it_chose_as_flags(run, command):
    os.mkdir("flat")
    shutil.move("cad/Nut/model", "flat/input images")
    shutil.move("cad/Nut/wireframe", "flat/gt")
    name, _, rest = command.partition(" ")
    chosen, result = run(f"{name} flat {rest}").split("\n", 1)
    flags = chosen.removeprefix("Read flat with ")
    assert flags.startswith("--pattern 'Image=input images/")
    assert run(f"{name} flat {rest} {flags} {'--overwrite' * (name != 'stats')}") == result
    assert json.loads(run("stats flat --json"))["rows"] == 15


def test_the_patterns_that_an_error_offers_can_be_pasted(run):
    os.mkdir("flat")
    shutil.move("cad/Nut/model/Angle 1", "flat/images")
    shutil.copytree("cad/Nut/wireframe/Angle 1", "flat/Ann's labels")
    shutil.move("cad/Nut/wireframe/Angle 1", "flat/Bob's labels")
    error = run("stats flat", 2)
    candidates = re.findall(r"""(?:--pattern (?:'[^']*'|"'")+ ?)+""", error)
    assert len(candidates) >= 2 and "patterns=" not in error
    for flags in candidates:
        assert json.loads(run(f"stats flat --json {flags}"))["rows"] == 5


def test_a_picture_beside_shards_does_not_hide_them(run):
    run("pack cad -o shards")
    run("show shards -o shards/batch.png")
    assert json.loads(run("stats shards --json"))["rows"] == 30


@pytest.mark.parametrize("group", ["", "none"])
def test_rows_can_be_split_one_by_one(run, group):
    run(f"split cad --group {group}")
    assert set(sl.load_manifest("cad_train.pkl")["Name"]) & set(sl.load_manifest("cad_val.pkl")["Name"])


@pytest.mark.parametrize("command", ["pack m.csv -o shards", "show m.csv", "bench m.csv"])
@pytest.mark.parametrize(
    ("column", "values", "remedy"),
    [("Truth", [0, 1, 2], r"--field Photo:rgb --field Truth:mask"), ("Mask", [0, 128, 255], r"--ids '[^']*'")],
)
def test_the_remedy_for_an_ambiguous_column_can_be_pasted(run, command, column, values, remedy):
    ids = np.repeat([0, 1, 2], 16 * 48).reshape(48, 48)
    Image.fromarray(np.uint8(values)[ids]).save("target.png")
    Image.new("RGB", (48, 48), "teal").save("photo.png")
    Path("m.csv").write_text(f"Photo,{column}\nphoto.png,target.png\n")
    (flags,) = re.findall(remedy, run(command, 2))
    run(f"{command} {flags}")
    if command.startswith("pack"):
        mask = sl.Mask(column, ids={0: 0, 128: 1, 255: 2} if column == "Mask" else None)
        _, targets = sl.TFRecordSequence("shards", inputs=sl.Image("Photo"), targets=mask)[0]
        np.testing.assert_array_equal(targets[0, ..., 0], ids)


def test_stats_and_show(run):
    assert json.loads(run("stats cad --json"))["rows"] == 30
    run("show cad -o batch.png --count 3 --overlay")
    expected = sl.DataSequence(sl.build_manifest("cad"), 3, seed=0).show(overlay=True)
    assert Image.open("batch.png").tobytes() == expected.tobytes()


def test_a_picture_too_wide_for_its_format_is_refused(run):
    sl.save_manifest(sl.build_manifest("cad").iloc[[0] * 90], "many.pkl")
    assert "too wide for WEBP" in run("show many.pkl -o batch.webp --count 90", 2)


@pytest.mark.slow
def test_bench_names_every_stage_and_source(run):
    figures = json.loads(run("bench cad --size 32 --augment --json"))
    assert list(figures["stage_microseconds"]) == ["read", "decode", "resize", "transform", "scale"]
    assert min(*figures["stage_microseconds"].values(), *figures["rows_per_second"].values()) > 0
    assert len(figures["rows_per_second"]) == 3
    assert list(figures["option_gains"]) == ['cache_codec="raw"']  # The other options are for photos.


@pytest.mark.slow
def test_bench_recommends_the_options_that_paid_on_photos(run, tmp_path):
    rows = []
    for number in range(8):
        Image.effect_mandelbrot((800, 600), (-2, -1, 1, 1), 20 + number).save(tmp_path / f"{number}.jpg")
        rows.append(str(tmp_path / f"{number}.jpg"))
    (tmp_path / "photos.csv").write_text("\n".join(["Photo", *rows]))
    figures = json.loads(run(f"bench {tmp_path / 'photos.csv'} --size 32 --json"))
    assert set(figures["option_gains"]) == {'cache_codec="raw"', 'resize="fast"', 'codec="jpeg"'}
    for option, gain in figures["option_gains"].items():
        assert any(f"Try {option}" in line for line in figures["recommendations"]) == (gain >= 1.25)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build nowhere -o a.pkl", "nowhere"),
        ("build cad -o a.txt", "a.txt"),
        ("stats cad --root elsewhere", "cad is a folder"),
        ("split cad --fractions 0.5 0.5 -o a.pkl", "2 different files"),
        ("split cad -o a.pkl ./a.pkl", "2 different files"),
        ("build cad -o a.pkl --pattern A={Name}.png --pattern A={Name}.jpg", "a column twice"),
        ("stats a.csv --root cad/Nut --root cad/Bolt", "--root COLUMN=FOLDER"),
        ("check cad --html a.csv --clean ./a.csv", "2 different files"),
        ("check missing.csv", "missing.csv"),
        ("pack cad -o shards --codec gzip", "'gzip' is unknown"),
        ("pack cad -o shards --field Depth", "no column 'Depth'"),
        ("inspect cad/Nut/model/*/*", "is not a TFRecord"),
        ("show cad -o batch", "End it in .png"),
    ],
)
def test_errors_are_one_line_without_a_traceback(run, line, cause):
    (message,) = run(line, 2).splitlines()
    assert message.startswith("seqloader: error: ") and cause in message


@pytest.mark.slow
def test_only_training_imports_tensorflow(tmp_path):
    script = """
        import os, sys, seqloader as sl, seqloader.timing
        from seqloader.cli import main
        from seqloader.demo import draw_parts
        seqloader.timing._SECONDS_FOR_EACH_SOURCE = 0.05
        os.chdir(sys.argv[1])
        parts = draw_parts("cad", classes=1, parts=5, angles=2, size=32)
        assert main(["build", parts, "-o", "a.pkl"]) == 0
        for command in ("split", "check", "stats", "pack -o shards", "show", "bench"):
            assert main([*command.split(), "a.pkl"]) == 0
        assert main(["inspect", "shards"]) == 0
        [getattr(sl, name) for name in sl.__all__ if not name.endswith(("Sequence", "dataset"))]
        print([name for name in ("tensorflow", "keras") if name in sys.modules])
    """
    assert output_of(script, tmp_path).splitlines()[-1] == "[]"


@pytest.mark.parametrize("name", ["tables", "'tables/*.parquet'"])
def test_parquet_files_are_one_manifest(run, name):
    df = sl.build_manifest("cad")
    Path("tables").mkdir()
    sl.save_manifest(df[:15], "tables/a.parquet")
    sl.save_manifest(df[15:], "tables/b.parquet")
    run(f"split {name}")
    assert len(sl.load_manifest("tables_train.pkl")) + len(sl.load_manifest("tables_val.pkl")) == len(df)


def test_a_report_names_flags(run):
    df = sl.build_manifest("cad")[:4].rename(columns={"Wireframe": "Mask"})
    for row, path in enumerate(df["Mask"]):
        Image.fromarray(np.uint8([0, 128, 255]).repeat([20 + row, 20, 24 - row])[None].repeat(64, 0)).save(path)
    sl.save_manifest(df, "masks.csv")
    for flag in ("", "--json"):
        assert "--ids '{0: 0, 128: 1, 255: 2}'" in run(f"check masks.csv {flag}", 1)


@pytest.fixture
def predict(run, monkeypatch):
    """Predicts from one column, with a model that returns its inputs."""
    monkeypatch.setattr("seqloader.cli.commands._load_model", lambda path: lambda batch: batch)
    df = sl.build_manifest("cad")

    def predict(column, words, status=0):
        sequence = sl.DataSequence(df.head(1), 8, "val", size=8, inputs=sl.Image(column), targets=None)
        Path("data.json").write_text(json.dumps(sequence.get_config()))
        return run(f"predict model.keras --config data.json {words}", status)

    return predict


@pytest.mark.parametrize("column", ["Model", "Wireframe"])
def test_predict_takes_only_the_side_that_the_config_reads(predict, column):
    assert "Wrote 30 " in predict(column, "cad -o out/{Folder}/{Name}.npy")
    sides = {path.parent.parent.name for path in Path("out").rglob("*.npy")}
    assert sides == {Path(sl.build_manifest("cad")[column][0]).parent.parent.name}


def test_predict_knows_the_default_layout_without_its_targets(predict):
    for path in sl.build_manifest("cad")["Wireframe"]:
        Path(path).unlink()
    assert "Wrote 30 " in predict("Model", "cad -o out/{Folder}/{Name}.npy")


def test_predict_asks_where_some_pictures_may_be_targets(predict):
    df = sl.build_manifest("cad")
    for folder, paths in {"images": df["Model"][:6], "masks": df["Wireframe"][-6:]}.items():
        Path("new", folder).mkdir(parents=True)
        for number, path in enumerate(paths):
            shutil.copy(path, f"new/{folder}/{number}.png")
    flag = "--pattern 'Image=images/{Name}.*'"
    assert flag in predict("Model", "new -o out/{Folder}/{Name}.npy", status=2)
    assert "Wrote 6 " in predict("Model", f"new {flag} -o out/{{Name}}.npy")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            'Pass group="{Part}_*" (3 subjects), or group=None.',
            "Pass --group '{Part}_*' (3 subjects), or --group none.",
        ),
        ('Pass group=["Class", "Part no"].', "Pass --group Class 'Part no'."),
        ("Pass it as group=. Or trust=True.", "Pass it as --group. Or --trust."),
        ("Pass root={'a': 'x', 'b': 'y z'}.", "Pass --root a=x --root 'b=y z'."),
        ("data/seed=3/a.png and seed=3/a.png", "data/seed=3/a.png and seed=3/a.png"),
        ("Pass size=8, or Mask(ignore_id=255).", "Pass size=8, or Mask(ignore_id=255)."),
    ],
)
def test_keywords_become_the_flags_that_the_command_has(message, expected):
    assert with_flags(message, build_parser().parse_args(["split", "m.csv"])) == expected
