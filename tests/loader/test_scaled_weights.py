"""Padding in a map of weights that is scaled."""

import numpy as np
import pandas as pd
import pytest

import seqloader as sl

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


@pytest.mark.parametrize("sizing", [{"size": "native", "pad_to_multiple": 8}, {"size": 8, "fit": "pad"}])
def test_padding_weighs_nothing_or_draws_a_warning(sizing):
    df = pd.DataFrame({column: [np.full((4, 8), 255, np.uint8)] for column in ("Model", "Wireframe", "Weight")})

    def weights(value_range):
        return sl.DataSequence(df, 1, weights=sl.Image("Weight", "grayscale", value_range=value_range), **sizing)[0][2]

    assert np.unique(weights((0, 5))).tolist() == [0, 5]
    with pytest.warns(sl.SeqloaderWarning, match="starts at 0"):
        weights((1, 5))
