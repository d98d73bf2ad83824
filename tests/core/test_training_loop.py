import itertools
import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import DivergenceError, InputError, ModelError, TrainingError
from slidewise.core.layers import BatchNorm, Dense, Dropout, ReLU, Sequential
from slidewise.core.losses import cross_entropy, mean_squared_error
from slidewise.core.training import (
    ArrayTask,
    Epochs,
    Examples,
    Settings,
    loop,
    range_test,
    select_model,
    split_by_class,
    split_by_group,
    split_into_folds,
    train,
)

SHORT = Settings(steps=40, learning_rate=0.02, batch_size=16)


class NoisyTask(ArrayTask):
    """Regression that uses the generator, and can be interrupted at a settings step."""

    def __init__(self, seed=0, stop_at=None, validates=True):
        rng = np.random.default_rng(seed)
        network = Sequential(Dense(3, 8, rng), BatchNorm(8), ReLU(), Dropout(0.1), Dense(8, 1, rng))
        x = np.random.default_rng(1).normal(size=(120, 3)).astype(np.float32)
        y = x[:, 0] * x[:, 1]
        held_out = Examples(x[90:], y[90:]) if validates else None
        super().__init__(network, mean_squared_error, Examples(x[:90], y[:90]), SHORT, held_out)
        self.stop_at = stop_at

    def gradient(self, step, rng):
        loss = super().gradient(step, rng)
        for parameter in self.network.parameters().values():
            parameter.grad += 0.01 * (rng.normal() + rng.spawn(1)[0].normal())
        if step == self.stop_at:
            raise KeyboardInterrupt
        return loss

    def run_training(self, settings=SHORT, **options):
        return train(self.network, self, settings, **options)

    def list_weights(self):
        return np.concatenate([array.ravel() for array in self.network.state().values()]).tolist()


@pytest.mark.parametrize("optimiser", ["adamw", "sgd", "adagrad"])
@pytest.mark.parametrize("averaging", [0, 0.9])
def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, optimiser, averaging):
    settings = SHORT.updated(optimiser=optimiser, averaging=averaging, validations=3)
    uninterrupted, stopped, resumed = NoisyTask(), NoisyTask(stop_at=23), NoisyTask()
    expected = uninterrupted.run_training(settings)
    assert uninterrupted.validate() == expected.best_validation < expected.first_validation

    partial = stopped.run_training(settings, checkpoint=tmp_path / "run", resume=True)
    assert (partial.interrupted, partial.step) == (True, 23)
    assert stopped.validate() == partial.best_validation

    reports = []
    history = resumed.run_training(
        settings, checkpoint=tmp_path / "run", resume=True, progress=reports.append
    )
    assert (reports[0].step, reports[-1].step) == (14, 40)
    assert resumed.list_weights() == uninterrupted.list_weights()
    assert (history.losses, history.validations) == (expected.losses, expected.validations)


def test_checkpoints_are_also_written_between_validations(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    NoisyTask(stop_at=3).run_training(checkpoint=tmp_path / "run")
    reports = []
    NoisyTask().run_training(checkpoint=tmp_path / "run", resume=True, progress=reports.append)
    assert reports[0].step == 3


def test_sigint_saves_a_checkpoint_after_the_current_step(tmp_path):
    interrupted, resumed, expected = NoisyTask(), NoisyTask(), NoisyTask()

    def compute_gradient(step, rng):
        if step == 5:
            signal.raise_signal(signal.SIGINT)
        return NoisyTask.gradient(interrupted, step, rng)

    interrupted.gradient, reports = compute_gradient, []
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert interrupted.run_training(checkpoint=tmp_path / "run").interrupted
    finally:
        assert signal.signal(signal.SIGINT, previous_handler) is signal.default_int_handler
    resumed.run_training(checkpoint=tmp_path / "run", resume=True, progress=reports.append)
    expected.run_training()
    assert reports[0].step == 6
    assert resumed.list_weights() == expected.list_weights()


def test_more_steps_extend_a_finished_run(tmp_path):
    first, reports = NoisyTask().run_training(checkpoint=tmp_path / "run"), []
    options = {"checkpoint": tmp_path / "run", "resume": True, "progress": reports.append}
    history = NoisyTask().run_training(SHORT.updated(steps=100), **options)
    assert (reports[0].step, history.step) == (40, 100)
    assert history.best_validation < first.best_validation
    with pytest.raises(TrainingError, match="steps=100, not 40"):
        NoisyTask().run_training(**options)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd", "adagrad"])
def test_the_range_test_suggests_a_rate_that_trains_well(digits, optimiser):
    layer, settings = Dense(64, 10), Settings(optimiser, steps=200)
    data = Examples((digits[0] / 8 - 1).astype(np.float32), digits[1])
    task = ArrayTask(layer, cross_entropy, data, settings)
    suggestion = range_test(layer, task, settings).suggestion
    assert not layer.weight.value.any()
    train(layer, task, settings.updated(learning_rate=suggestion))
    assert task.compute_loss(data) < 0.25  # from 2.3


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([0.4, 0.1], 0), ([0.6, np.nan, 0.5], 2), ([0.6], "start"), ([], "start")],
)
def test_the_guard_selects_the_first_model_that_is_no_worse(losses, expected):
    selection = select_model(("start", 0.5), enumerate(losses), float)
    assert (selection.model, selection.improved) == (expected, expected != "start")
    assert selection.after <= selection.before == 0.5


@given(st.lists(st.integers(0, 3), min_size=5), st.integers(2, 5))
def test_folds_partition_the_rows_and_balance_each_class(labels, count):
    folds = split_into_folds(labels, count)
    assert sorted(row for _, held_out in folds for row in held_out) == list(range(len(labels)))
    assert all(sorted([*a, *b]) == list(range(len(labels))) for a, b in folds)
    counts = [np.bincount(np.take(labels, held_out), minlength=4) for _, held_out in folds]
    assert np.ptp(counts, axis=0).max() <= 1


def test_a_finished_run_resumes_without_a_step(tmp_path):
    first, again = NoisyTask(), NoisyTask(stop_at=39)
    first.run_training(checkpoint=tmp_path / "run")
    assert not again.run_training(checkpoint=tmp_path / "run", resume=True).interrupted
    assert again.list_weights() == first.list_weights()


@pytest.mark.parametrize(
    ("seed", "settings", "data", "cause"),
    [
        (0, SHORT.updated(learning_rate=0.5), "", "learning_rate=0.02, not 0.5"),
        (1, SHORT, "", "starting model has changed"),
        (0, SHORT, "other", "data has changed"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, seed, settings, data, cause):
    path = tmp_path / "run"
    NoisyTask(stop_at=5).run_training(checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(TrainingError, match=cause):
        NoisyTask(seed).run_training(settings, checkpoint=path, resume=True, data=data)
    assert path.read_bytes() == before


def test_a_truncated_checkpoint_is_named(tmp_path):
    path = tmp_path / "run"
    NoisyTask(stop_at=5).run_training(checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ModelError, match="truncated"):
        NoisyTask().run_training(checkpoint=path, resume=True)


def test_a_time_budget_picks_a_step_count_once(tmp_path, monkeypatch):
    def set_clock_step(seconds):
        monkeypatch.setattr(time, "perf_counter", itertools.count(0, seconds).__next__)

    timed, counted, resumed = NoisyTask(), NoisyTask(), NoisyTask()
    budget = SHORT.updated(minutes=0.1)
    set_clock_step(0.1)
    history = timed.run_training(budget)
    assert 40 < history.settings.steps == history.step < 60
    counted.run_training(history.settings)
    NoisyTask(stop_at=20).run_training(budget, checkpoint=tmp_path / "run")
    set_clock_step(0.001)
    resumed.run_training(budget, checkpoint=tmp_path / "run", resume=True)
    assert timed.list_weights() == counted.list_weights() == resumed.list_weights()


@pytest.mark.parametrize("optimiser", ["adamw", "sgd", "adagrad"])
@pytest.mark.parametrize("validates", [True, False])
def test_divergence_names_the_step_and_keeps_the_last_good_model(optimiser, validates):
    task = NoisyTask(validates=validates)
    before = task.list_weights()
    with pytest.raises(DivergenceError, match=r"at step \d.*learning rate"):
        task.run_training(SHORT.updated(optimiser=optimiser, learning_rate=1e6))
    assert task.list_weights() == before


def test_bad_data_is_not_reported_as_divergence():
    task = NoisyTask()
    task.training.x[:] = np.nan
    with pytest.raises(TrainingError, match="check the data"):
        task.run_training()


def test_early_stopping_returns_the_best_state():
    task = NoisyTask()
    values, states = iter([5, 4, 3, 3.5, 3.2, 1]), []
    task.validate = lambda: (states.append(task.list_weights()), next(values))[1]
    history = task.run_training(SHORT.updated(patience=2))
    assert (history.stopped_early, history.step, history.best_step) == (True, 16, 8)
    assert task.list_weights() == states[2]


@pytest.mark.parametrize(
    "invalid",
    [{"optimiser": "adam"}, {"learning_rate": np.nan}, {"steps": 1.5}, {"momentum": 1}],
)
def test_invalid_settings_are_named(invalid):
    with pytest.raises(InputError, match=next(iter(invalid))):
        Settings(**invalid)


@pytest.mark.parametrize("batch_size", [1, 7, 20, 99])
def test_each_epoch_covers_every_row_in_a_new_order(batch_size):
    epochs = Epochs(20, batch_size)
    rows = np.concatenate([epochs.get_rows(step) for step in range(2 * epochs.steps_per_epoch)])
    assert sorted(rows[:20]) == sorted(rows[20:]) == list(range(20))
    assert rows[:20].tolist() != rows[20:].tolist()


@given(st.lists(st.integers(0, 6)), st.floats(0.01, 0.99), st.integers(0, 9))
def test_splits_lose_no_row(names, fraction, seed):
    names = np.array(names, int)
    training, held_out = split_by_group(names, fraction, seed)
    assert sorted([*training, *held_out]) == list(range(len(names)))
    assert not set(names[training]) & set(names[held_out])
    assert bool(len(training) and len(held_out)) == (len(set(names)) > 1)

    training, held_out = split_by_class(names, fraction, seed)
    assert sorted([*training, *held_out]) == list(range(len(names)))
    assert set(names[training]) == set(names)
