"""Code that was written for a Sequence of one's own, and for PyTorch's DataLoader."""

import keras
import numpy as np
import pytest
from painted import epoch_numbers, numbers
from recording import planned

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
    ],
)
def test_an_init_that_leaves_ours_out_is_told_what_to_write(df, init):
    hand_written = type("HandWritten", (sl.DataSequence,), {"__init__": init})
    with pytest.raises((sl.ConfigError, AttributeError), match=r"super\(\).__init__\(df"):
        len(hand_written(df))


@pytest.mark.parametrize(("keyword", "advice"), [("shuffle", "mode="), ("target_size", "Pass size=")])
def test_an_old_keyword_is_told_its_replacement(make_sequence, df, keyword, advice):
    with pytest.raises(TypeError, match=advice):
        make_sequence(df, **{keyword: None})


class SlicesItsPaths(sl.DataSequence):
    def get_batch_Wireframes(self, index):
        paths = self.Wireframe_list[index * self.bsz : (index + 1) * self.bsz]
        return np.stack([sl.load_image(path, "grayscale") for path in paths])


class CountsThroughItsPaths(sl.DataSequence):
    def get_batch_Wireframes(self, index):
        rows = range(index * self.bsz, (index + 1) * self.bsz)
        return np.stack([sl.load_image(self.Wireframe_list[row], "grayscale") for row in rows])


@pytest.mark.parametrize("kind", [SlicesItsPaths, CountsThroughItsPaths])
def test_taking_the_paths_of_other_rows_than_the_batchs_is_refused(df, kind):
    assert np.array_equal(kind(df, 8, "val")[1][1], sl.DataSequence(df, 8, "val")[1][1])
    shuffled = kind(df, 8)
    assert shuffled.Model_list[:2] == df.Model[:2].tolist()
    for read in (shuffled.__getitem__, shuffled.get_batch_Wireframes):
        with pytest.raises(sl.ConfigError, match=r"self\.rows\(index\)"):
            read(1)


@pytest.mark.skipif(not hasattr(keras.utils.Sequence, "__iter__"), reason="this Keras cannot loop over a Sequence")
def test_each_loop_over_a_wrapper_is_a_new_epoch(df):
    class Wrapper(keras.utils.Sequence):
        inner = sl.DataSequence(df, 8, seed=0)

        def __len__(self):
            return len(self.inner)

        def __getitem__(self, index):
            return self.inner[index]

    wrapper = Wrapper()
    next(iter(wrapper))
    assert [epoch_numbers(wrapper), epoch_numbers(wrapper)] == [planned(df, 0), planned(df, 1)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # A half-made iterator's __del__
def test_a_dataloader_gets_new_epochs_or_is_refused(df):
    data = pytest.importorskip("torch.utils.data")
    sequence = sl.DataSequence(df, 8, seed=0)

    def one_pass(**options):
        return [n for batch in data.DataLoader(sequence, batch_size=None, **options) for n in numbers(batch[0].numpy())]

    state = sequence.state_dict()
    assert [one_pass(), one_pass()] == [planned(df, 0), planned(df, 1)]
    with pytest.raises(sl.ConfigError, match="DataLoader"):
        sequence.state_dict()

    workers = {"num_workers": 1, "multiprocessing_context": "fork"}
    sequence.set_epoch(3)
    assert [one_pass(**workers), one_pass(**workers)] == [planned(df, 3), planned(df, 4)]
    for options in ({"shuffle": True}, {"persistent_workers": True}):
        with pytest.raises(sl.ConfigError, match="set_epoch"):
            one_pass(**workers, **options)

    sequence.load_state_dict({**state, "step": 2})
    with pytest.raises(sl.ConfigError, match="before the state"):
        one_pass()
