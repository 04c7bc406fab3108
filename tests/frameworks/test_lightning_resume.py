"""Each way in which Lightning sets up, combines, cycles and restores loaders."""

import logging
import sys
import warnings
from itertools import chain, islice

import lightning
import pytest
import torch
from lightning.pytorch.loops import _FitLoop
from lightning.pytorch.utilities import CombinedLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, shards

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*(tfrecord-stream cannot|starts afresh)")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
HOOKS = ["on_train_batch_start", "on_train_batch_end", "on_validation_end", "on_train_epoch_end"]


def listed(batch):
    if isinstance(batch, list):
        return list(map(listed, batch))
    return batch and batch["id"].tolist()


class Model(lightning.LightningModule):
    def __init__(self, train=None, estimates=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated, self.estimates = [], [], estimates
        self.train_dataloader = train or self.train_dataloader

    def training_step(self, batch):
        self.trained.append(listed(batch))
        return self.weight * 1

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.append((self.global_step, listed(batch)))

    def predict_step(self, batch):
        return listed(batch)

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Saver(lightning.Callback):
    """Saves in every hook at which a checkpoint callback or a signal can."""

    def __init__(self, folder):
        self.saved = []

        def saving(hook):
            def save(trainer, model, *_):
                if not trainer.sanity_checking:
                    self.saved.append(folder / f"{len(model.trained)}-{hook}.ckpt")
                    trainer.save_checkpoint(self.saved[-1])

            return save

        vars(self).update({hook: saving(hook) for hook in HOOKS})


def trainer_with(**options):
    options = {"max_epochs": -1 if "max_steps" in options else 3, **options}
    return lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **QUIET, **options)


@pytest.fixture
def loader(tmp_path):
    def make(records=7, batch_size=2, then=lambda stream: stream, **options):
        if not (folder := tmp_path / f"{records}").exists():
            shards(folder, [records])
        stream = tfs.TFRecordStream(folder, ID, **{"shuffle": True, "threads": 0, **options})
        return tfs.StreamLoader(then(stream).batch(batch_size))

    return make


def passes(loader, epochs=3):
    return [batches(loader) for _ in range(epochs)]


def check_every_checkpoint(folder, loader, train, is_hook=False, estimates=False, **options):
    def fit(path=None, callbacks=()):
        model = Model(train if is_hook else None, estimates)
        trainer = trainer_with(callbacks=list(callbacks), num_sanity_val_steps=0, **options)
        trainer.fit(model, None if is_hook else train(), loader(2), ckpt_path=path)
        return model

    whole = fit(callbacks=[saver := Saver(folder)])
    wrong = {}
    for path in saver.saved:
        step = int(path.name.split("-")[0])
        if 0 < step < len(whole.trained) - 2:
            resumed = fit(path)
            later = [[n for n, _ in each.validated if n > step] for each in (whole, resumed)]
            if resumed.trained != whole.trained[step:] or later[0] != later[1]:
                wrong[path.name] = resumed.trained, later[1]
    assert len(saver.saved) > 12 and not wrong, (whole.trained, whole.validated)
    return whole


def by_chance(stream):
    return stream.filter(lambda row, rng: rng.random() < 0.6)


def mixed_and_split(stream):
    doubled = stream.flat_map(lambda row: [row, {"id": row["id"] + 100}])
    return tfs.mix({"a": by_chance(stream), "b": doubled}, {"a": 1, "b": 2})


ENDLESS, STEPS = {"stop": "never"}, {"stop": "never", "steps_per_epoch": 3}
RELOAD = {"is_hook": True, "reload_dataloaders_every_n_epochs": 1}
WAYS = {
    "plain": ({}, {}),
    "estimated steps": ({}, {"is_hook": True, "estimates": True}),
    "max_steps": ({}, {"max_steps": 10}),
    "validation within epochs": ({}, {"val_check_interval": 0.5}),
    "reloaded": ({}, RELOAD),
    "no counts": ({"count": False}, {}),
    "no counts, estimated steps": ({"count": False}, {"is_hook": True, "estimates": True}),
    "no counts, reloaded": ({"count": False}, RELOAD),
    "endless": (ENDLESS, {"max_steps": 8, "val_check_interval": 3}),
    "lengths that differ": ({"records": 16, "then": by_chance}, {}),
    "lengths that differ, validation": (
        {"records": 16, "then": by_chance},
        {"val_check_interval": 0.5},
    ),
    "lengths that differ, estimated": (
        {"records": 16, "then": by_chance},
        {"is_hook": True, "estimates": True},
    ),
    "unknown lengths that differ": ({"records": 16, "then": by_chance, "count": False}, {}),
    "mix": ({"records": 4, "then": mixed_and_split, "threads": None}, {}),
    "steps_per_epoch": (STEPS, {}),
    "steps_per_epoch, max_steps": (STEPS, {"max_steps": 9}),
}


@pytest.mark.parametrize("way", WAYS)
def test_any_checkpoint_goes_on_with_the_batches_of_an_unbroken_run(tmp_path, loader, way):
    stream, options = WAYS[way]
    whole = check_every_checkpoint(tmp_path, loader, lambda: loader(**stream), **options)
    plain = loader(**stream)
    expected = (batch["id"].tolist() for _ in range(3) for batch in plain)
    assert whole.trained == [next(expected) for _ in whole.trained]
    assert len(whole.trained) == options.get("max_steps") or next(expected, None) is None


def test_training_and_validation_follow_lengths_that_differ_between_epochs(loader):
    expected = passes(loader(30, then=by_chance), 5)
    assert len(expected[0]) < max(map(len, expected)) and len(set(map(len, expected))) > 2
    trainer = trainer_with(max_epochs=5, num_sanity_val_steps=0)
    trainer.fit(model := Model(), loader(30, then=by_chance), loader(30, then=by_chance))
    assert model.trained == [batch for _, batch in model.validated] == list(chain(*expected))


@pytest.mark.parametrize("stream", [{}, STEPS, ENDLESS], ids=["finite", "steps", "endless"])
def test_epochs_that_are_cut_short_resume_alike(tmp_path, loader, stream):
    whole = check_every_checkpoint(
        tmp_path, loader, lambda: loader(**stream), limit_train_batches=2
    )
    assert not stream or whole.trained == batches(islice(loader(**ENDLESS), 6))


@pytest.mark.parametrize("stream", [STEPS, ENDLESS, {"records": 8, "batch_size": 8}])
def test_an_epoch_of_one_batch_is_no_look(loader, stream):
    trainer_with(limit_train_batches=1).fit(model := Model(), loader(**stream))
    if "stop" in stream:
        assert model.trained == batches(islice(loader(**ENDLESS), 3))
    else:
        assert model.trained == list(chain(*passes(loader(**stream))))


@pytest.mark.parametrize("stream", [{}, {"count": False}, STEPS])
def test_a_look_before_fitting_changes_nothing(loader, stream):
    next(iter(made := loader(**stream)))
    trainer_with().fit(model := Model(), made)
    assert model.trained == list(chain(*passes(loader(**stream))))


class Counting(Model):
    """Its weights tell how often each record of each loader has reached them."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2, 14))

    def training_step(self, batch):
        super().training_step(batch)
        parts = enumerate(batch if isinstance(batch, list) else [batch])
        total = sum(self.weight[number, part["id"]].sum() for number, part in parts if part)
        return -total * self.trainer.accumulate_grad_batches * 10


@pytest.mark.parametrize(
    ("way", "other"),
    [("plain", 0), ("no counts", 0), ("max_size_cycle", 4), ("max_size", 2), ("max_size", 8)],
)
def test_batches_whose_gradients_a_checkpoint_lacks_come_again(tmp_path, loader, way, other):
    def fit(path=None, folder=None):
        train = loader(14, count=way != "no counts")
        savers = [Saver(folder)] if folder else []
        trainer = trainer_with(max_epochs=2, accumulate_grad_batches=3, callbacks=savers)
        loaders = CombinedLoader([train, loader(other)], way) if other else train
        trainer.fit(model := Counting(), loaders, ckpt_path=path)
        first, second = model.weight.round().tolist()
        assert first == [2] * 14, path
        assert way == "max_size_cycle" or second[:other] == [2] * other, path
        return savers and savers[0].saved

    for path in fit(folder=tmp_path):
        fit(path)
    again = fit(tmp_path / "4-on_train_batch_end.ckpt", tmp_path / "again")
    for path in again[:8]:
        fit(path)


@pytest.mark.parametrize("mode", ["max_size_cycle", "max_size", "min_size"])
def test_combined_loaders_resume_alike(tmp_path, loader, mode):
    check_every_checkpoint(tmp_path, loader, lambda: CombinedLoader([loader(6), loader(9)], mode))


@pytest.mark.parametrize(("stream", "steps"), [(ENDLESS, 5), ({}, 4), ({}, 5), (STEPS, 4)])
def test_a_finished_fit_goes_on_with_more_steps(tmp_path, loader, stream, steps):
    first, second, whole = Model(), Model(), Model()
    (trainer := trainer_with(max_steps=steps)).fit(first, loader(**stream))
    trainer.save_checkpoint(tmp_path / "last")
    trainer_with(max_steps=14).fit(second, loader(**stream), ckpt_path=tmp_path / "last")
    trainer_with(max_steps=14).fit(whole, loader(**stream))
    assert first.trained + second.trained == whole.trained


def test_fitting_again_loses_no_batch_that_was_read_ahead(loader):
    trainer, model, endless = trainer_with(max_steps=3), Model(), loader(**ENDLESS)
    trainer.fit(model, endless)
    trainer.fit_loop.epoch_loop.max_steps = 6
    trainer.fit(model, endless)
    assert model.trained == batches(islice(loader(**ENDLESS), 6))


@pytest.mark.parametrize("batch_size", [1, 6])
def test_another_batch_size_finishes_the_epoch_and_validates(tmp_path, loader, batch_size):
    first, second = Model(), Model()
    trainer_with(max_epochs=1, callbacks=[Saver(tmp_path)]).fit(first, loader(12))
    path = tmp_path / "3-on_train_batch_end.ckpt"
    trainer_with(max_epochs=2).fit(second, loader(12, batch_size), loader(2), ckpt_path=path)
    seen = [n for batch in first.trained[:3] + second.trained for n in batch]
    assert sorted(seen[:12]) == sorted(seen[12:]) == list(range(12))
    assert [n - 3 for n, _ in second.validated] == [6 // batch_size, 18 // batch_size]


def test_other_data_may_follow_the_end_of_an_epoch(tmp_path, loader):
    trainer_with(max_epochs=1, callbacks=[Saver(tmp_path)]).fit(Model(), loader())
    path = tmp_path / "4-on_train_epoch_end.ckpt"
    trainer_with().fit(model := Model(), loader(4), ckpt_path=path)
    assert model.trained == [batch for epoch in passes(loader(4))[1:] for batch in epoch]


def test_unseen_goes_on_with_other_data_in_the_middle_of_an_epoch(tmp_path, loader):
    trainer_with(max_epochs=1, callbacks=[Saver(tmp_path)]).fit(Model(), loader())
    path = tmp_path / "2-on_train_batch_end.ckpt"
    with pytest.raises(tfs.ConfigError, match='resume="unseen"'):
        trainer_with().fit(Model(), loader(11), ckpt_path=path)
    other = tfs.StreamLoader(loader(11).dataset, resume="unseen")
    with pytest.warns(UserWarning, match="starts afresh"):
        trainer_with().fit(model := Model(), other, ckpt_path=path)
    assert model.trained == [batch for epoch in passes(loader(11)) for batch in epoch]


@pytest.mark.parametrize("count", [1, 2, 4, 7])
@pytest.mark.parametrize("options", [{}, ENDLESS, {"count": False}], ids=str)
@pytest.mark.parametrize("is_combined", [False, True])
def test_a_callback_can_skip_steps(loader, count, options, is_combined):
    class Skipper(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 2:
                own.skip(count)

    own, model = loader(12, **options), Model()
    given = CombinedLoader([loader(**ENDLESS), own], "min_size") if is_combined else own
    trainer_with(max_steps=8, callbacks=[Skipper()]).fit(model, given)
    trained = [batch[1] for batch in model.trained] if is_combined else model.trained
    whole = batches(islice(chain(*[loader(12, **options)] * 3), 8 + count))
    assert trained == whole[:2] + whole[2 + count :]


@pytest.mark.parametrize("count", [1, 4, 6])
def test_an_epoch_with_a_skip_still_validates(loader, count):
    class Skipper(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 2:
                trainer.train_dataloader.skip(count)

    trainer_with(callbacks=[Skipper()]).fit(model := Model(), loader(12), loader(2))
    assert [step for step, _ in model.validated] == [max(2, 6 - count), 12 - count, 18 - count]


def test_overfitting_repeats_the_same_batches(loader):
    trainer_with(overfit_batches=2).fit(model := Model(), loader(), loader(8))
    assert model.trained == batches(loader())[:2] * 3
    assert [batch for _, batch in model.validated] == batches(loader(8))[:2] * 3


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("is_hook", [False, True])
def test_predict_rebuilds_the_loader_with_its_options(loader, is_hook):
    def make():
        stream = loader(shuffle=False).dataset
        return tfs.StreamLoader(stream, num_workers=1, collate_fn=lambda b: {"id": b["id"] + 10})

    model = Model()
    model.predict_dataloader = make
    found = trainer_with().predict(model, None if is_hook else make())
    assert found == [[10, 11], [12, 13], [14, 15], [16]]


def test_fabric_reshuffles_and_resumes_through_the_original_loader(tmp_path, loader):
    fabric, first, second = lightning.Fabric(accelerator="cpu"), loader(), loader()
    wrapped = fabric.setup_dataloaders(first)
    seen = batches([*wrapped, next(iter(wrapped))])
    fabric.save(tmp_path / "saved", {"loader": first})
    fabric.load(tmp_path / "saved", {"loader": second})
    wrapped = fabric.setup_dataloaders(second)
    assert seen + batches([*wrapped, *wrapped]) == [b for each in passes(loader()) for b in each]


def test_a_look_through_fabric_changes_nothing(loader):
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(loader())
    next(iter(wrapped))
    assert passes(wrapped) == passes(loader())


@pytest.mark.parametrize("name", ["_combined_loader", "_data_fetcher", "max_batches"])
def test_without_one_of_lightnings_names_it_warns_and_still_trains(loader, monkeypatch, name):
    def hiding(loop, wanted):
        if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("tfrecord_stream"):
            raise AttributeError(name)
        return object.__getattribute__(loop, wanted)

    monkeypatch.setattr(_FitLoop, "__getattribute__", hiding)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer_with().fit(model := Model(), loader())
    assert model.trained == [batch for epoch in passes(loader()) for batch in epoch]
    assert any("cannot follow this release of Lightning" in str(each.message) for each in caught)
