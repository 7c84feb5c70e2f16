"""Pictures that a manifest holds in its cells, and fields that read their cells with a function."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from painted import assert_same, numbers, random_manifest, save
from PIL import Image

import seqloader as sl

AS_CELL = {
    "bytes": lambda path: Path(path).read_bytes(),
    "dict": lambda path: {"bytes": Path(path).read_bytes(), "path": "elsewhere.png"},
    "dict with a path": lambda path: {"bytes": None, "path": path},
    "pillow": lambda path: Image.open(io.BytesIO(Path(path).read_bytes())),
    "array": lambda path: np.array(Image.open(path)),
}
SETTINGS = {"size": 8, "seed": 0, "targets": sl.Mask("Mask", ignore_id=9), "transform": sl.RandomAffine()}
PICTURES = sl.Image("Model"), SETTINGS["targets"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return random_manifest(tmp_path_factory.mktemp("cells"), 6)[["Model", "Mask", "Id"]]


def with_cells(files, kind):
    return files.assign(
        **{name: pd.Series(map(AS_CELL[kind], files[name]), dtype=object) for name in ("Model", "Mask")}
    )


@pytest.mark.parametrize("kind", AS_CELL)
def test_a_cell_gives_what_its_file_gives(files, kind, tmp_path):
    df, expected = with_cells(files, kind), list(sl.DataSequence(files, 4, **SETTINGS))
    assert_same(sl.load_image(df.Model[2], size=5), sl.load_image(files.Model[2], size=5))
    for cache in (None, "memory", tmp_path / "cache", tmp_path / "cache"):
        sequence = sl.DataSequence(df, 4, cache=cache, **SETTINGS)
        assert_same([sequence[0], sequence[1]], expected)
        assert_same(list(pickle.loads(pickle.dumps(sequence))), expected)
    assert sequence.show().size > (100, 100)


@pytest.mark.parametrize("codec", ["auto", "original"])
@pytest.mark.parametrize("kind", AS_CELL)
def test_cells_are_packed_once_and_recognised_afterwards(files, kind, codec, tmp_path):
    df = with_cells(files, kind)
    sl.write_shards(df, tmp_path, fields=PICTURES, size=8, codec=codec, shard_size=4)
    from_cells, packed = sl.DataSequence(df, 4, **SETTINGS), sl.TFRecordSequence(tmp_path, 4, **SETTINGS)
    assert all(isinstance(cell, str) and len(cell) < 200 for cell in packed.df.Model)
    loop = iter(from_cells)
    next(loop)
    packed.load_state_dict(from_cells.state_dict())
    assert_same(list(packed), [from_cells[1]])
    for rows in (df.iloc[[4, 1]], packed.df.iloc[[4, 1]]):
        packed.update(rows)
        packed.set_epoch(0)
        assert_same(list(packed), list(sl.DataSequence(df.iloc[[4, 1]], 4, **SETTINGS)))


def test_the_users_arrays_are_never_changed():
    def scribble(sample, rng):
        for array in sample.values():
            array[...] = 1
        return sample

    pictures, ids = np.zeros((3, 4, 4, 3), np.uint8), np.zeros((3, 4, 4), np.int32)
    df = pd.DataFrame({"Model": list(pictures), "Mask": list(ids), "Index": range(3)})
    targets = (
        sl.Mask("Mask"),
        sl.Image("Index", read=pictures.__getitem__),
        sl.Values("Index", read=ids.__getitem__, name="v"),
    )
    for cache in (None, "memory"):
        _, (masks, _, values) = sl.DataSequence(df, targets=targets, transform=scribble, cache=cache)[0]
        assert masks.all() and values.all()
    assert not pictures.any() and not ids.any() and pictures.flags.writeable


def test_a_cache_notices_an_array_that_changes(tmp_path):
    pictures = np.zeros((2, 4, 4), np.uint8)
    for shade, cache in ((10, "memory"), (20, tmp_path)):
        sequence = sl.DataSequence(pd.DataFrame({"Model": list(pictures)}), 2, "val", targets=None, cache=cache)
        sequence[0]
        pictures[1] = shade
        assert numbers(sequence[0][0]) == [0, shade]


@pytest.mark.parametrize(
    ("cell", "error", "message"),
    [
        (b"junk", sl.SampleError, "Row 1, column 'Model': the encoded picture is not a readable image"),
        (np.zeros(5), sl.SampleError, "Row 1, column 'Model': the array"),
        (7, sl.ManifestError, "Row 1.*holds the int 7.*read="),
        (None, sl.ManifestError, "Row 1.*is empty"),
    ],
    ids=["junk", "vector", "number", "empty"],
)
def test_a_bad_cell_is_named(cell, error, message):
    df = pd.DataFrame({"Model": pd.Series([np.zeros((4, 4), np.uint8), cell], dtype=object)})
    with pytest.raises(error, match=message):
        sl.DataSequence(df, 2, "val", targets=None)[0]


VOLUME = np.random.default_rng(0).integers(0, 256, (5, 12, 12), dtype=np.uint8)
SLICES = pd.DataFrame({"Index": [3, 0, 4, 1]})


def volume_fields(calls):
    def pixels(cell):
        calls.append(cell)
        return VOLUME[cell]

    return {
        "inputs": sl.Image("Index", "grayscale", dtype="uint8", read=pixels),
        "targets": (
            sl.Mask("Index", read=lambda cell: VOLUME[cell] > 127, name="mask"),
            sl.Values("Index", read=lambda cell: [cell, cell / 2], dtype="float32", name="pair"),
        ),
    }


def test_what_read_returns_is_resized_cached_and_packed(tmp_path):
    calls = []
    fields = volume_fields(calls)
    sequence = sl.DataSequence(SLICES, 4, "val", size=6, cache="memory", **fields)
    calls.clear()
    images, (masks, pairs) = expected = sequence[0]
    assert_same(images, np.stack([sl.load_image(VOLUME[n], "grayscale", size=6, dtype="uint8") for n in SLICES.Index]))
    assert_same(masks[..., 0], (VOLUME[SLICES.Index, 1::2, 1::2] > 127).astype(np.int32))
    assert_same(pairs, np.float32([[3, 1.5], [0, 0], [4, 2], [1, 0.5]]))
    assert_same(sequence[0], expected)
    assert sorted(calls) == sorted(SLICES.Index)

    sl.write_shards(SLICES, tmp_path, fields=fields, size=6)
    state = sl.DataSequence(SLICES, 4, "val", size=6, **fields).state_dict()
    calls.clear()
    packed = sl.TFRecordSequence(tmp_path, 4, "val", **fields)
    packed.load_state_dict(state)
    assert_same(packed[0], expected)
    assert packed.df.equals(SLICES) and not calls
    packed.update(SLICES[2:3])
    assert_same([batch[0] for batch in packed], [images[2:3]])
    assert json.loads((tmp_path / "seqloader.json").read_text())["version"] == 3
    with pytest.raises(sl.ConfigError, match=r"to_tf_dataset\(\)"):
        sl.tfrecord_dataset(tmp_path, **fields)


def test_shards_of_format_2_open_whole():
    sequence = sl.TFRecordSequence(Path(__file__).parents[1] / "fixtures/shards_v2", 4, "val", **volume_fields([]))
    assert_same(sequence[0], sl.DataSequence(SLICES, 4, "val", size=6, **volume_fields([]))[0])


def test_a_state_names_the_function():
    state = sl.DataSequence(SLICES, **volume_fields([])).state_dict()
    assert state["settings"]["inputs"] == "Image('Index', color_mode='grayscale', dtype='uint8', read=pixels)"


def test_read_is_refused_where_it_would_be_ignored(files, tmp_path):
    with pytest.raises(sl.ConfigError, match=r"read=.*stale"):
        sl.DataSequence(SLICES, cache=tmp_path / "cache", **volume_fields([]))
    sl.write_shards(files, tmp_path, fields=sl.Image("Model"))
    for field in (sl.Image("Model", read=np.load), sl.Values("Id", read=abs)):
        with pytest.raises(sl.ConfigError, match="not packed with"):
            sl.TFRecordSequence(tmp_path, inputs=field, targets=None)


@pytest.mark.parametrize(
    ("read", "message"), [(lambda cell: 1 / cell, "failed in read=: ZeroDivisionError"), (str, "became '0' in read=")]
)
@pytest.mark.parametrize("field", [sl.Image, sl.Values])
def test_a_failing_read_is_named(field, read, message):
    with pytest.raises(sl.SampleError, match=f"Row 0, column 'Index': the cell 0 {message}"):
        sl.DataSequence(SLICES[1:], 2, "val", inputs=field("Index", read=read), targets=None)[0]


def test_read_gets_the_features_of_other_peoples_records(tmp_path):
    import tensorflow as tf

    example = tf.train.Example()
    example.features.feature["text"].bytes_list.value.append(b"4 5 6")
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        writer.write(example.SerializeToString())
    image = sl.Image("text", "grayscale", dtype="uint8", read=lambda cell: np.uint8([cell.split()]))
    images, lengths = sl.TFRecordSequence(
        tmp_path / "theirs", inputs=image, targets=sl.Values("text", read=len, name="n")
    )[0]
    assert (images.ravel().tolist(), lengths.tolist()) == ([4, 5, 6], [5])


@pytest.mark.parametrize("weights", [sl.Image("Weight", "grayscale", dtype="uint8"), sl.Mask("Weight", ignore_id=255)])
def test_the_padding_of_weights_weighs_nothing(make_sequence, tmp_path, weights):
    paths = [save(tmp_path / f"{rows}.png", np.full((rows, 16 // rows), 5, np.uint8)) for rows in (2, 8)]
    df = pd.DataFrame({"Model": paths, "Wireframe": paths, "Weight": paths})
    sequence = make_sequence(df, 2, "val", size=4, fit="pad", weights=weights)
    for _ in range(2):
        images, _, (wide, tall) = sequence[0]
        assert wide[..., 0].tolist() == tall[..., 0].T.tolist() == [[0] * 4, [5] * 4, [0] * 4, [0] * 4]
        assert images[0, 0, 0, 0] == pytest.approx(5 / 255)


def test_shards_from_another_system_recognise_their_own_paths(files, tmp_path):
    df = files.assign(Model=[f"C:\\cad\\{number}.png" for number in files.Id])
    sl.write_shards(df, tmp_path, fields=sl.Image("Model", read=lambda cell: np.uint8([[int(cell[7])]])))
    sequence = sl.TFRecordSequence(tmp_path, 4, "val", targets=None)
    sequence.update(sequence.df[3:5])
    assert numbers(sequence[0][0]) == [3, 4]
