"""The cursors of loops and of `fit`, driven by hand. Nothing here imports Keras."""

import pandas as pd
import pytest

import seqloader as sl
from seqloader.fields import Layout
from seqloader.loader import Loader, parse_options
from seqloader.loader.cursor import Share
from seqloader.loader.training import DirectTraining, Schedule
from seqloader.loader.wrapped_training import WrappedTraining
from seqloader.sources import ManifestSource

pytestmark = pytest.mark.filterwarnings("error::seqloader.SeqloaderWarning")


def new_loader(batches=6, **keywords):
    layout = Layout(sl.Values("Id"), None, None)
    source = ManifestSource(pd.DataFrame({"Id": range(batches)}), list(layout.fields.values()), None, "stretch")
    return Loader(source, layout, parse_options(1, "train", seed=0, **keywords))


def length(epoch):
    return len(epoch.plan)


def new_training(loader, **schedule):
    training = DirectTraining(loader, Schedule(**schedule))
    training.frozen_length = length(loader.epoch)
    return training


def begin(training):
    training.begin_round()
    return training.begin_pass(length)


def take(training, count):
    reads = [training.read(0, length) for _ in range(count)]
    return [(read.epoch.number, read.index) for read in reads]


def saved(training, with_running_step=False):
    epoch, step = training.position(with_running_step)
    return epoch.number, step


def test_batches_come_in_order_and_name_those_that_follow():
    training = new_training(new_loader(3))
    begin(training)
    reads = [training.read(asked, length) for asked in (2, 0, 1)]
    assert [(read.index, list(read.upcoming)) for read in reads] == [(0, [1, 2]), (1, [2]), (2, [])]


def test_an_epoch_ends_when_it_is_trained_and_not_when_it_is_read():
    loader = new_loader()
    training = new_training(loader, steps_per_epoch=4)
    begin(training)
    take(training, 6)
    training.end_round()
    assert (loader.number, saved(training)) == (0, (0, 4))
    training.begin_round()
    training.end_round()
    training.end_round()
    assert loader.number == 1


def test_counted_steps_give_the_position_in_mid_round():
    training = new_training(new_loader(), steps_per_execution=2)
    begin(training)
    take(training, 5)
    training.begin_step(2)
    assert (saved(training), saved(training, with_running_step=True)) == ((0, 0), (0, 2))
    training.end_step()
    assert saved(training) == (0, 2)


@pytest.mark.parametrize(
    ("schedule", "rounds", "place"),
    [
        ({}, 2, (2, 0)),
        ({"steps_per_epoch": 2}, 4, (1, 2)),
        ({"steps_per_epoch": 4}, 3, (1, 4)),
        ({"steps_per_epoch": 3, "steps_per_execution": 2}, 1, (0, 4)),
        ({"steps_per_epoch": 4, "pass_per_round": True}, 4, (2, 4)),
    ],
)
def test_a_restart_goes_to_where_an_unbroken_run_would_be(schedule, rounds, place):
    loader = new_loader()
    new_training(loader, **schedule).skip_rounds(rounds)
    assert (loader.number, loader.progress.resume_at) == place


def test_a_set_epoch_wins_over_a_restart():
    loader = new_loader()
    loader.set_epoch(0)
    new_training(loader).skip_rounds(2)
    assert loader.number == 0


def test_a_pass_runs_into_the_next_epoch_rather_than_leave_a_round_empty():
    loader = new_loader(4)
    loader.move_to(loader.epoch, resume_at=2)
    training = new_training(loader, steps_per_epoch=2)
    assert take(training, begin(training)) == [(0, 2), (0, 3), (1, 0), (1, 1)]
    assert loader.number == 0
    training.end_round()
    assert (loader.number, saved(training)) == (1, (1, 0))


def test_each_process_gets_its_share():
    shares = []
    for first in range(2):
        loader = new_loader(5)
        training = new_training(loader, share=Share(first, 2))
        shares.append([index for _, index in take(training, len(range(first, begin(training), 2)))])
        training.end_round()
        assert loader.number == 1
    assert shares == [[0, 2, 4], [1, 3]]


def test_two_fits_each_finish_their_own_epoch():
    loader = new_loader(3)
    outer, inner = new_training(loader), new_training(loader)
    begin(outer)
    take(outer, 1)
    assert take(inner, begin(inner)) == [(1, 0), (1, 1), (1, 2)]
    inner.end_round()
    assert take(outer, 2) == [(0, 1), (0, 2)]
    outer.end_round()
    assert loader.number == 2


def test_shuffling_in_place_leaves_a_pass_under_way_alone():
    loader = new_loader(sampler=sl.InOrder())
    training = new_training(loader)
    begin(training)
    loader.epoch.plan.rows[:] = 0
    assert training.read(0, length).epoch.plan.rows.tolist() == list(range(6))


def test_a_pass_that_starts_over_gets_a_warning_and_no_repeat():
    training = new_training(new_loader())
    begin(training)
    take(training, 2)
    with pytest.warns(sl.SeqloaderWarning, match="does not recognise"):
        training.begin_pass(length)
    assert take(training, 1) == [(0, 2)]


def test_a_wrapper_keeps_its_epoch_until_its_pass_is_trained():
    loader, numbers = new_loader(), []
    training = WrappedTraining(loader, Schedule(steps_per_epoch=4))
    for _ in range(4):
        training.end_round(6, restarts=False)
        numbers.append(loader.number)
    assert numbers == [0, 1, 1, 2]


def test_a_loop_inside_a_loop_moves_nothing():
    loader = new_loader()
    outer = loader.loop()
    next(outer), next(outer)
    next(loader.loop())
    list(loader.loop())
    assert loader.progress.handed_out == 2
    assert [read.index for read in outer] == [2, 3, 4, 5]
