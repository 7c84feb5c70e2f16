"""Packing reads a column as the sequences do."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl

IDS = np.repeat([0, 1, 2], 16 * 48).reshape(48, 48).astype("uint8")
DF = pd.DataFrame({"Photo": [np.full((48, 48, 3), 90, "uint8")], "Ids": [IDS], "Other": [IDS]})
PHOTO, AS_IMAGE = sl.Image("Photo"), sl.Image("Ids", "grayscale")


def test_a_mask_is_refused_as_an_image_target(tmp_path):
    with pytest.raises(sl.ConfigError, match=r"Mask\('Ids'\)"):
        sl.write_shards(DF, tmp_path, fields=(PHOTO, AS_IMAGE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "fields",
    [(AS_IMAGE, PHOTO), (PHOTO, AS_IMAGE, sl.Mask("Other")), ((PHOTO, AS_IMAGE),), {"inputs": (PHOTO, AS_IMAGE)}],
)
def test_a_map_of_ids_may_be_one_of_the_inputs(tmp_path, fields):
    sl.write_shards(DF, tmp_path, fields=fields)
    packed = sl.TFRecordSequence(tmp_path, inputs=AS_IMAGE, targets=PHOTO)[0][0]
    np.testing.assert_allclose(packed[0, ..., 0], IDS / 255, atol=1e-6)


def test_every_shard_reads_a_mask_by_the_whole_column(tmp_path):
    void = np.where(IDS == 0, 0, 255).astype("uint8")  # Alone, it would be a mask of 0 and white.
    df = pd.concat([DF, DF]).assign(Ids=[IDS, void])
    sl.write_shards(df, tmp_path, fields=(PHOTO, sl.Mask("Ids")), shard_size=1)
    keywords = {"mode": "val", "inputs": PHOTO, "targets": sl.Mask("Ids")}
    np.testing.assert_array_equal(sl.TFRecordSequence(tmp_path, **keywords)[0][1][..., 0], [IDS, void])
