import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from processes import output_of

import seqloader as sl
from seqloader.cli import main

FIXTURE = Path(__file__).parent / "fixtures" / "config_v1.json"
PALETTE = [0, 0, 0, 200, 0, 0, 0, 0, 200]


@pytest.fixture
def df(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        Path("set", folder).mkdir(parents=True)
    for row in range(4):
        mask = PIL.Image.fromarray(rng.integers(3, size=(3, 5), dtype=np.uint8).repeat(16, 0).repeat(16, 1))
        mask.putpalette(PALETTE)
        mask.save(f"set/masks/{row}.png")
        photo = np.array(mask.convert("RGB")) + rng.integers(40, size=(48, 80, 3), dtype=np.uint8)
        PIL.Image.fromarray(photo).save(f"set/images/{row}.png")
    heights = pd.Series(list(rng.random((4, 48, 80), np.float32)), dtype=object)
    return sl.build_manifest("set").assign(
        Height=heights, Class=pd.Categorical(list("baab"), list("ba")), Mass=[0.5, 1, 2, 3]
    )


def rich(df):
    """The sequence behind the fixture, which must not change."""
    return sl.DataSequence(
        df,
        2,
        size=(8, 10),
        fit="pad",
        inputs={
            "photo": sl.Image("Image", mean=(0.4, 0.5, 0.6), std=0.2),
            "bands": sl.Image("Height", "bands", background=np.nan),
            "gray": sl.Image("Image", "grayscale", name="gray"),
            "more": (sl.Values("Mass"), sl.Noise(3)),
        },
        targets=(sl.Mask("Mask", ignore_id=255), sl.Label("Class", one_hot=True)),
        sampler=sl.Weighted("Class", {"a": 1, "b": 3}),
        transform=[sl.RandomFlip(), sl.Maybe(0.5, sl.RandomAffine(5))],
        seed=7,
    )


def travelled(seq):
    return json.loads(json.dumps(seq.get_config(), allow_nan=False, sort_keys=True))


def same(batch):
    return batch


def invert(sample, rng):
    return {**sample, "Image": 255 - sample["Image"]}


def test_a_config_and_the_stored_one_give_the_same_batches(df):
    for config in (travelled(rich(df)), FIXTURE):
        again = sl.DataSequence.from_config(config, df)
        np.testing.assert_equal(list(again), list(rich(df)))
        assert again.get_config() == rich(df).get_config()
        again.load_state_dict(rich(df).state_dict())


@pytest.mark.parametrize(
    "keywords",
    [
        {"size": "native", "pad_to_multiple": 8, "sampler": sl.Balanced("Class")},
        {"patches": sl.Patches(4, per_image=2), "transform": [sl.ColorJitter(), sl.RandomNoise(), sl.RandomBlur()]},
        {"views": sl.Views(2, group="Class"), "transform": sl.RandomResizedCrop(6)},
        {"sampler": sl.Episodes("Class", 2, 1), "shard": (1, 2), "seed": 1, "transform": sl.CenterCrop(6)},
    ],
)
def test_every_setting_and_a_drawn_seed_travel(df, keywords):
    seq = sl.DataSequence(df, 2, **keywords)
    np.testing.assert_equal(list(sl.DataSequence.from_config(travelled(seq), df)), list(seq))


def test_what_was_learned_holds_for_rows_that_would_teach_otherwise(df):
    row = df[1:2].assign(Class="a", Mass=1)
    inputs, (_, label) = sl.DataSequence.from_config(FIXTURE, row, "val")[0]
    assert label.tolist() == [[0, 1]]
    assert inputs["more"][0].dtype == np.float64


def test_the_size_and_fit_of_shards_travel(df):
    sl.write_shards(df, "shards", size=8, fit="pad")
    seq = sl.TFRecordSequence("shards", 2, "val")
    np.testing.assert_equal(sl.TFRecordSequence.from_config(travelled(seq), "shards")[0], seq[0])
    np.testing.assert_equal(sl.DataSequence.from_config(travelled(seq), df)[0], seq[0])


@pytest.mark.parametrize("own", [None, 10])
def test_leaving_train_mode_drops_what_only_training_needs(df, own):
    fields = {"inputs": sl.Image("Image", size=own), "targets": None}
    transform = [sl.RandomResizedCrop(6), sl.Maybe(0.5, invert), sl.RandomFlip()]
    seq = sl.DataSequence(df, 3, sampler=lambda df, epoch, rng: [3, 3, 3], transform=transform, **fields)
    again = sl.DataSequence.from_config(travelled(seq), df, "val")
    np.testing.assert_equal(list(again), list(sl.DataSequence(df, 3, "val", size=6, targets=None)))


def test_a_users_function_comes_back_by_name_and_must_be_settled(df):
    seq = sl.DataSequence(df, 2, transform=[invert, lambda sample, rng: sample, lambda sample, rng: sample])
    config, custom = travelled(seq), {"invert": invert, "<lambda>": lambda sample, rng: sample}
    with pytest.raises(sl.ConfigError, match=r"custom_objects={'<lambda>_2'"):
        sl.DataSequence.from_config(config, df, custom_objects=custom)
    custom["<lambda>_2"] = custom["<lambda>"]
    np.testing.assert_equal(sl.DataSequence.from_config(config, df, custom_objects=custom)[0], seq[0])
    with pytest.raises(sl.ConfigError, match=r"invert may augment or prepare.*transform=None"):
        sl.Predictor(same, config, custom_objects=custom)
    picture = np.full((4, 4, 3), 255, np.uint8)
    assert sl.Predictor(same, config, transform=None, targets=None)(picture).min() == 1
    assert sl.Predictor(same, config, transform=invert, targets=None)(picture).max() == 0


def test_the_inputs_of_a_subclass_are_not_dropped_in_silence(df):
    class Inverted(sl.DataSequence):
        def get_batch_Models(self, index):
            return 1 - super().get_batch_Models(index)

    seq = Inverted(df, 2)
    np.testing.assert_equal(Inverted.from_config(travelled(seq), df)[0], seq[0])
    with pytest.raises(sl.ConfigError, match="Inverted"):
        sl.Predictor(same, travelled(seq))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "newer.*Upgrade"),
        ({"version": "1"}, "no config"),
        ({"shuffle": True}, "shuffle"),
        ({"mode": None}, "mode"),
        ({"transform": [{"class": "Path", "arguments": {}}]}, "'transform' is malformed"),
        ({"inputs": {"class": "Image", "arguments": {"colour": 1}}}, "'inputs' is malformed"),
        ({"inputs": {"class": "Image", "arguments": {"column": "Image"}}}, "'inputs' is malformed"),
        ({"batch_transform": {"custom": "print"}}, "custom_objects"),
        ({"batch_size": "many"}, "batch_size"),
    ],
)
def test_a_malformed_or_newer_config_is_refused(df, change, words):
    with pytest.raises(sl.ConfigError, match=words):
        sl.DataSequence.from_config({**json.loads(FIXTURE.read_text()), **change}, df)


def test_a_predictor_takes_any_cell_and_ends_its_threads(df):
    seq = sl.DataSequence(df, 2, "val", size=8, fit="pad", shard=(0, 2))
    expected, path = next(iter(seq.predictions(same)))[1], df["Image"][0]
    predictor, threads = sl.Predictor(same, travelled(seq)), set(threading.enumerate())
    with PIL.Image.open(path) as image:
        for cell in (path, Path(path), Path(path).read_bytes(), {"path": path}, image, np.array(image)):
            np.testing.assert_array_equal(predictor(cell), expected)
    for thread in set(threading.enumerate()) - threads:
        assert thread.finished.is_set()  # It is a timer that is cancelled, and about to end.


def test_a_predictor_takes_the_structure_of_the_inputs(df):
    path, predictor = df["Image"][0], sl.Predictor(lambda inputs: inputs["more"][0][:, None], FIXTURE, targets=None)
    assert predictor({"photo": path, "gray": path, "bands": df["Height"][0], "more": [2.5]}).tolist() == [2.5]
    with pytest.raises(sl.ConfigError, match="structure"):
        predictor(path)
    with pytest.raises(sl.ConfigError, match="one value"):
        predictor({"photo": path, "gray": df["Image"][1], "bands": df["Height"][0], "more": [2.5]})


def test_a_predictor_takes_views_in_the_order_given(df):
    seq = sl.DataSequence(df, 2, views=sl.Views(2, group="Class"), targets=sl.Label("Class"))
    predictor = sl.Predictor(lambda views: views.mean(axis=(2, 3, 4)), travelled(seq))
    assert predictor([np.full((4, 4, 3), level, np.uint8) for level in (255, 0)]).tolist() == [1, 0]


@pytest.mark.slow
def test_a_predictor_in_another_process_imports_no_keras(df):
    seq = sl.DataSequence(df, 2, size=8)
    Path("data.json").write_text(json.dumps(seq.get_config()))
    code = (
        "import sys, numpy, seqloader as sl\n"
        "numpy.save('got.npy', sl.Predictor(lambda x: x, 'data.json')('set/images/0.png'))\n"
        "print({'keras', 'tensorflow'} & set(sys.modules))"
    )
    assert output_of(code).strip() == "set()"
    np.testing.assert_array_equal(np.load("got.npy"), next(iter(seq.predictions(same)))[1])


@pytest.mark.slow
def test_another_process_and_folder_give_the_same_batches(df):
    seq = sl.DataSequence(df, 2, size=8, transform=sl.RandomAffine())
    Path("data.json").write_text(json.dumps(seq.get_config()))
    batches = list(seq)
    Path("set").rename("moved")
    output_of(
        "import pickle, seqloader as sl\n"
        "with open('batches.pkl', 'wb') as file:\n"
        "    pickle.dump(list(sl.DataSequence.from_config('data.json', sl.build_manifest('moved'))), file)"
    )
    np.testing.assert_equal(pd.read_pickle("batches.pkl"), batches)


@pytest.mark.slow
def test_the_command_saves_what_the_sequence_would(df, capsys):
    import keras

    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Softmax()])
    model.save("model.keras")
    seq = sl.DataSequence(df, 2, transform=invert)
    Path("data.json").write_text(json.dumps(seq.get_config()))
    seq.save_predictions(model, "expected/{Name}.png")
    sl.save_manifest(df.rename(columns={"Image": "Photo"})[["Photo", "Name"]], "new.csv")

    def predict(pictures, out, *flags):
        return main(["predict", "model.keras", pictures, "--config", "data.json", "-o", out + "/{Name}.png", *flags])

    assert predict("set", "out") == 2
    assert "--no-transforms" in capsys.readouterr().err
    for number, (pictures, count) in enumerate({"set": 4, "set/images": 4, "new.csv": 4, df["Image"][0]: 1}.items()):
        assert predict(pictures, f"out{number}", "--no-transforms", "--tile", "32", "--overlap", "2") == 0
        assert f"out{number}" in capsys.readouterr().out
        saved = sorted(Path(f"out{number}").iterdir())
        assert [path.read_bytes() for path in saved] == [Path(f"expected/{n}.png").read_bytes() for n in range(count)]
    assert predict("set", "out0", "--no-transforms") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert predict("set", "out0", "--no-transforms", "--overwrite") == 0
    assert predict("set", "set/masks", "--no-transforms", "--overwrite") == 2
