"""A failed or interrupted training leaves a usable model, and an ordinary one is quiet."""

import logging
import signal
import warnings

import numpy as np
import pytest
from lightning import Callback
from scvi.train import SaveCheckpoint

QUIETLY = {"batch_size": 16, "enable_progress_bar": False}


class AtStep(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == self.step:
            self.action()


def epochs(model):
    return list(model.history["train_loss"].index)


@pytest.fixture
def _terminal_interrupts():
    """A test run that was started in the background inherits a SIGINT that is ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("_terminal_interrupts")
def test_ctrl_c_keeps_the_model_and_works_a_second_time(case, tmp_path):
    model, handler = case.build(case.data.copy()), signal.getsignal(signal.SIGINT)
    callbacks = [AtStep(21, lambda: signal.raise_signal(signal.SIGINT))]
    for n_epochs in (2, 4):
        with pytest.raises(KeyboardInterrupt):
            model.train(5, callbacks=callbacks, **QUIETLY)
        assert signal.getsignal(signal.SIGINT) is handler and len(callbacks) == 1
        assert epochs(model) == list(range(n_epochs))
    model.save(tmp_path, overwrite=True)
    loaded = case.cls.load(tmp_path, case.data.copy())
    assert np.isfinite(case.means(model)).all() and np.array_equal(case.means(loaded), case.means(model))
    loaded.train(1, **QUIETLY)
    losses = loaded.history["reconstruction_loss_train"].iloc[:, 0]
    assert epochs(loaded) == list(range(5)) and losses[4] < losses[0]


@pytest.mark.parametrize("batch_size", [16, 1000], ids=["midway", "in the last step"])
def test_a_nan_loss_stops_training_at_the_last_good_weights(case, batch_size):
    model = case.fit(case.data.copy())
    good = [weight.clone() for weight in model.module.decoder.parameters()]
    with pytest.raises(ValueError, match=r"loss became NaN.*last good weights.*'lr'"):
        model.train(1, plan_kwargs={"lr": 1e20}, **QUIETLY | {"batch_size": batch_size})
    assert all(a.equal(b) for a, b in zip(good, model.module.decoder.parameters(), strict=True))
    np.testing.assert_allclose(case.means(model), case.expected, rtol=0.05)
    model.train(1, **QUIETLY)
    assert epochs(model) == [0, 1] and np.isfinite(model.history["train_loss"]).all(axis=None)


def test_ordinary_use_is_quiet_but_real_warnings_are_shown(any_case, tmp_path, caplog, monkeypatch):
    data, model = any_case.data.copy(), any_case.build(any_case.data.copy())
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(32), raising=False)
    for name in ("scvi", "lightning.pytorch"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [caplog.handler])
    monkeypatch.chdir(tmp_path)
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as shown:
        warnings.simplefilter("ignore", DeprecationWarning)
        any_case.setup(data)
        real = AtStep(0, lambda: warnings.warn("real", stacklevel=1))
        model.train(1, callbacks=real, accelerator="cpu", **QUIETLY)
        model.save("model", save_anndata=True)
        any_case.cls.load("model").predict(None, "A")
    assert [str(warning.message) for warning in shown] == ["real"]
    assert [line for line in caplog.messages if "GPU available: True" not in line] == []
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_checkpoint_is_a_whole_model_that_predicts_without_its_data(case, tmp_path):
    model = case.build(case.data.copy())
    for folder in (tmp_path / "first", tmp_path / "second"):
        every_epoch = SaveCheckpoint(folder, "{epoch}", "train_loss", save_top_k=-1)
        model.train(3, train_size=0.6, validation_size=0.2, callbacks=[every_epoch], **QUIETLY)
        loaded = case.cls.load(folder / "epoch=2", adata=False)
        np.testing.assert_allclose(case.means(loaded, case.controls()), case.means(model), rtol=1e-3)
