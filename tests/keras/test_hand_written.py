"""Code that was written for a Sequence of one's own, and for PyTorch's DataLoader."""

from itertools import islice

import numpy as np
import pytest

import seqloader as sl


def test_a_hook_that_only_reshuffles_still_ends_the_epoch(df):
    class Reversing(sl.DataSequence):
        def __init__(self, df):
            super().__init__(df, 48, inputs=sl.Noise(1), sampler=sl.InOrder())
            self.on_epoch_end()

        def on_epoch_end(self):
            self.indexes = self.indexes[::-1]

    sequence, seen, noise = Reversing(df), [], []
    for _ in range(3):
        seen.append((sequence.epoch, sequence.indexes[0]))
        noise += [inputs for inputs, _ in sequence]
        sequence.on_epoch_end()
    assert seen == [(0, 47), (1, 0), (2, 47)]
    assert len(np.unique(noise)) == 3 * 48


@pytest.mark.parametrize(
    "init",
    [
        lambda self, df: setattr(self, "df", df),
        lambda self, df: setattr(self, "bsz", 8),
        lambda self, df: setattr(self, "table", df),
        lambda self, df: sl.DataSequence.__init__(self),
    ],
)
def test_an_init_that_leaves_ours_out_is_told_what_to_write(df, init):
    hand_written = type("HandWritten", (sl.DataSequence,), {"__init__": init})
    with pytest.raises((sl.ConfigError, AttributeError, TypeError), match=r"super\(\).__init__\(df"):
        len(hand_written(df))


@pytest.mark.parametrize(("keyword", "advice"), [("shuffle", "mode="), ("target_size", "Pass size=")])
def test_an_old_keyword_is_told_its_replacement(make_sequence, df, keyword, advice):
    with pytest.raises(TypeError, match=advice):
        make_sequence(df, **{keyword: None})


@pytest.mark.slow
def test_a_dataloader_that_repeats_rows_is_told(df):
    data = pytest.importorskip("torch.utils.data")
    sequence = sl.DataSequence(df, 8)
    list(islice(data.DataLoader(sequence, batch_size=None), 2))
    state = sequence.state_dict()
    assert state["step"] == 2
    with pytest.warns(sl.SeqloaderWarning, match="persistent_workers"):
        list(data.DataLoader(sequence, batch_size=None))

    sequence.load_state_dict(state)
    with pytest.warns(sl.SeqloaderWarning, match="before the resume"):
        list(data.DataLoader(sequence, batch_size=None))

    sequence.set_epoch(1)
    list(islice(data.DataLoader(sequence, batch_size=None, num_workers=1, multiprocessing_context="fork"), 2))
    with pytest.warns(sl.SeqloaderWarning, match="which batches the DataLoader has read"):
        sequence.state_dict()


class SlicesItsPaths(sl.DataSequence):
    def get_batch_Wireframes(self, index):
        paths = self.Wireframe_list[index * self.bsz : (index + 1) * self.bsz]
        return np.stack([sl.load_image(path, "grayscale") for path in paths])


@pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")
def test_slicing_the_paths_for_a_shuffled_batch_draws_a_warning(df):
    SlicesItsPaths(df, 8, "val")[0]
    shuffled = SlicesItsPaths(df, 8)
    assert shuffled.Model_list[:2] == df.Model[:2].tolist()
    with pytest.warns(sl.SeqloaderWarning, match=r"self\.rows\(index\)"):
        shuffled[0]
