"""A real Trainer with a tiny GPT-2, on one process and under torchrun."""

import json
import os
import shutil
import signal
import sys
import time
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

os.environ["HF_HUB_OFFLINE"] = "1"
import transformers

import tfrecord_stream as tfs
from tests.data import write
from tests.processes import torchrun
from tests.start_methods import preload
from tfrecord_stream.huggingface import StreamTrainerMixin

pytestmark = pytest.mark.timeout(300)
FEATURES = {"id": "int", "input_ids": tfs.Feature("int", (None,))}
DOCUMENTS, LENGTH = 45, 16


class Trainer(StreamTrainerMixin, transformers.Trainer):
    def training_step(self, model, inputs, *arguments):
        rows = [[n for n in row if n] for row in inputs["input_ids"].tolist()]
        self.seen.append([self.state.global_step, rows])
        return super().training_step(model, inputs, *arguments)


def gpt2():
    torch.manual_seed(0)
    sizes = {"vocab_size": 512, "n_positions": LENGTH, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, use_cache=False, initializer_range=0.5
    )
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    return transformers.GPT2LMHeadModel(config)


def write_data(folder):
    """No token comes twice."""
    lengths = np.random.default_rng(0).integers(2, 11, DOCUMENTS)
    documents = [list(range(10 * n + 1, 10 * n + 1 + size)) for n, size in enumerate(lengths)]
    for part in range(3):
        write(
            folder / f"data/{part}",
            [{"id": n, "input_ids": documents[n]} for n in range(15 * part, 15 * part + 15)],
        )
    return documents


def with_labels(batch):
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["position_ids"] == 0, -100)}


def source(folder, **options):
    return tfs.TFRecordStream(folder / "data", FEATURES, **options)


def packed(folder, **options):
    documents = source(folder, shuffle=True, shuffle_buffer=5, **options)
    return documents.pack("input_ids", LENGTH, split=False).batch(2).map(with_labels, batched=True)


def pad_rows(rows):
    ids = torch.tensor([row["input_ids"] + [0] * (LENGTH - len(row["input_ids"])) for row in rows])
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


def trainer_for(folder, stream=None, kind=Trainer, compute_metrics=None, **arguments):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    args = transformers.TrainingArguments(str(folder / "out"), **{**quiet, **arguments})
    trainer = kind(gpt2(), args, pad_rows, stream, compute_metrics=compute_metrics)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.seen = []
    return trainer


def trained(folder, stream, checkpoint=None, **arguments):
    trainer = trainer_for(folder, stream, **arguments)
    trainer.train(checkpoint and str(folder / f"out/checkpoint-{checkpoint}"))
    return trainer


def tokens(seen):
    return [token for _, rows in seen for row in rows for token in row]


def test_a_ragged_reaches_the_trainers_device_with_the_tensors(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, id, input_ids):
            self.got = id, input_ids.values, input_ids.offsets
            return {"logits": id}

    write_data(tmp_path)
    trainer = trainer_for(tmp_path, source(tmp_path, batch_size=2), remove_unused_columns=False)
    batch, model = next(iter(trainer.get_train_dataloader())), Model()
    with mock.patch.object(transformers.TrainingArguments, "device", torch.device("meta")):
        trainer.prediction_step(model, batch, prediction_loss_only=True)
    assert all(each.is_meta for each in model.got)


def test_a_packed_row_has_the_loss_of_its_documents_one_by_one(tmp_path):
    documents, model = write_data(tmp_path), gpt2().eval()

    def summed(**inputs):
        return model(**inputs, num_items_in_batch=1).loss.item()

    for batch in packed(tmp_path):
        own = [each for each in documents if each[0] in batch["input_ids"]]
        alone = sum(summed(input_ids=torch.tensor([d]), labels=torch.tensor([d])) for d in own)
        inputs = {name: batch[name] for name in ("input_ids", "position_ids", "labels")}
        assert summed(**inputs) == pytest.approx(alone, rel=1e-5)
    # With a mask, transformers lets documents attend to each other.
    batch = next(iter(packed(tmp_path)))
    inputs = {name: batch[name] for name in inputs}
    assert summed(**inputs, attention_mask=batch["segment_ids"] > 0) != pytest.approx(
        summed(**inputs), rel=1e-4
    )


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["rows", "batches"])
def test_every_epoch_has_every_token_once(tmp_path, workers, kind):
    expected = list(chain(*write_data(tmp_path)))
    stream = packed(tmp_path) if kind == "batches" else source(tmp_path, shuffle=True)
    options = {"dataloader_num_workers": workers, "gradient_accumulation_steps": 2}
    trainer = trained(tmp_path, stream, num_train_epochs=4, logging_strategy="epoch", **options)
    epochs = np.reshape(tokens(trainer.seen), (4, -1)).tolist()
    assert [sorted(epoch) for epoch in epochs] == [expected] * 4 and epochs[0] != epochs[1]
    assert max(len(rows) for _, rows in trainer.seen) == (2 if kind == "batches" else 8)
    assert trainer.state.global_step == trainer.state.max_steps
    assert [log["epoch"] for log in trainer.state.log_history] == [1, 2, 3, 4, 4]


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"num_train_epochs": 2.5, "gradient_accumulation_steps": 4}),
        ({"stop": "never"}, {"max_steps": 6}),
        ({"stop": "never", "steps_per_epoch": 3}, {"num_train_epochs": 2}),
        ({"count": False}, {"max_steps": 9, "gradient_accumulation_steps": 3}),
    ],
)
def test_every_checkpoint_goes_on_as_the_unbroken_run(tmp_path, options, arguments):
    write_data(tmp_path)
    whole = trained(
        tmp_path, packed(tmp_path, **options), save_strategy="steps", save_steps=1, **arguments
    )
    assert whole.state.global_step >= 6
    for step in range(1, whole.state.global_step + 1):
        resumed = trained(tmp_path, packed(tmp_path, **options), step, **arguments)
        assert resumed.seen == [each for each in whole.seen if each[0] >= step]
        assert torch.equal(resumed.model.lm_head.weight, whole.model.lm_head.weight)


class Counting(torch.nn.Module):
    """Its weights tell how often each record has reached them."""

    def __init__(self):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(DOCUMENTS))

    def forward(self, id):
        return {"loss": -self.counts[id].sum()}


def counting_trainer(folder, callbacks=(), **options):
    arguments = transformers.TrainingArguments(
        str(folder / "out"),
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        save_strategy="no",
        optim="sgd",
        lr_scheduler_type="constant",
        learning_rate=1,
        max_grad_norm=0,
        **{"per_device_train_batch_size": 5, "gradient_accumulation_steps": 3, **options},
    )
    kind = type("Trainer", (StreamTrainerMixin, transformers.Trainer), {})
    stream = tfs.TFRecordStream(folder / "data", {"id": "int"}, shuffle=True)
    return kind(Counting(), arguments, train_dataset=stream, callbacks=list(callbacks))


def times_trained(trainer):
    return (trainer.model.counts * 3).round().tolist()


@pytest.mark.parametrize(
    "hook",
    [
        *("on_epoch_begin", "on_step_begin", "on_substep_end", "on_pre_optimizer_step"),
        *("on_optimizer_step", "on_step_end", "on_epoch_end"),
    ],
)
def test_a_checkpoint_has_the_place_of_its_weights_whichever_hook_saves(tmp_path, hook):
    write_data(tmp_path)
    saved = []

    def save(*_, **__):
        whole._save_checkpoint(whole.model, None)
        latest = tmp_path / f"out/checkpoint-{whole.state.global_step}"
        saved.append(shutil.move(latest, tmp_path / f"saved-{len(saved)}"))

    saver = type("Saver", (transformers.TrainerCallback,), {hook: save})
    (whole := counting_trainer(tmp_path, [saver], num_train_epochs=2)).train()
    assert len(saved) >= 2 and times_trained(whole) == [2] * DOCUMENTS
    for path in saved[:6]:
        (resumed := counting_trainer(tmp_path, num_train_epochs=2)).train(str(path))
        assert times_trained(resumed) == [2] * DOCUMENTS, path


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_the_checkpoint_of_a_sigterm_loses_no_record(tmp_path):
    write_data(tmp_path)

    class Preempting(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, **_):
            if state.global_step == 1 and not manager.is_checkpoint_requested:
                signal.raise_signal(signal.SIGTERM)
                while not manager.is_checkpoint_requested:
                    time.sleep(0.01)

    options = {"num_train_epochs": 1, "enable_jit_checkpoint": True}
    first = counting_trainer(tmp_path, [Preempting], **options)
    (manager,) = (
        c.jit_manager for c in first.callback_handler.callbacks if hasattr(c, "jit_manager")
    )
    manager.kill_wait = 0
    first.train()
    assert os.listdir(tmp_path / "out") == ["checkpoint-1"]
    (resumed := counting_trainer(tmp_path, **options)).train(True)
    assert times_trained(resumed) == [1] * DOCUMENTS


def test_a_checkpoint_without_the_streams_state_is_refused_with_the_remedy(tmp_path):
    write_data(tmp_path)
    whole = trained(tmp_path, packed(tmp_path), max_steps=4, save_strategy="steps", save_steps=2)
    shutil.rmtree(tmp_path / "out/checkpoint-4")
    (tmp_path / "out/checkpoint-2/stream_state.json").unlink()
    with pytest.raises(
        tfs.ConfigError, match=r"stream_state.json does not exist.*ignore_data_skip"
    ):
        trainer_for(tmp_path, packed(tmp_path), max_steps=4).train(True)
    afresh = trained(tmp_path, packed(tmp_path), 2, max_steps=4, ignore_data_skip=True)
    assert tokens(afresh.seen) == tokens(whole.seen[:2])


def evaluated(folder):
    """For a batch size of 1, one that leaves a tail, and batches by length."""
    results = []
    by_length = source(folder).batch_by_length("input_ids", max_tokens=30)
    by_length = by_length.map(
        lambda b: pad_rows([{"input_ids": r.tolist()} for r in b["input_ids"]]), batched=True
    )
    for stream, size in (source(folder), 1), (source(folder), 4), (by_length, 8):
        trainer = trainer_for(
            folder,
            compute_metrics=lambda p: {"rows": len(p.label_ids)},
            per_device_eval_batch_size=size,
        )
        metrics, predicted = trainer.evaluate(stream), trainer.predict(stream)
        assert predicted.predictions.shape == (DOCUMENTS, LENGTH, 512)
        results.append(
            [metrics["eval_loss"], metrics["eval_rows"], predicted.label_ids[:, 0].tolist()]
        )
    return results


def check_evaluation(folder, results, documents):
    plain = trainer_for(folder, kind=transformers.Trainer, per_device_eval_batch_size=1)
    loss = plain.evaluate([{"input_ids": each} for each in documents])["eval_loss"]
    firsts = [each[0] for each in documents]
    assert results[0][0] == pytest.approx(loss, rel=1e-5)
    assert [rows for _, rows, _ in results] == [DOCUMENTS] * 3
    assert results[0][2] == results[1][2] == sorted(results[2][2]) == firsts


def test_evaluation_and_prediction_have_each_row_once(tmp_path):
    documents = write_data(tmp_path)
    check_evaluation(tmp_path, evaluated(tmp_path), documents)


def test_metrics_by_batch_learn_of_the_last_one(tmp_path):
    write_data(tmp_path)
    calls = []

    def metrics(prediction, compute_result):
        calls.append((len(prediction.label_ids), compute_result))
        return {}

    options = {"batch_eval_metrics": True, "per_device_eval_batch_size": 20}
    trainer_for(tmp_path, compute_metrics=metrics, **options).evaluate({"a": source(tmp_path)})
    assert calls == [(20, False), (20, False), (5, True)]


def test_other_datasets_are_left_to_the_trainer(tmp_path):
    rows = [{"input_ids": each} for each in write_data(tmp_path)]
    trainer = trained(tmp_path, rows, num_train_epochs=1)
    assert len(trainer.seen) == 6 and trainer.predict(rows).label_ids.shape == (DOCUMENTS, LENGTH)


def test_mistakes_are_named(tmp_path):
    write_data(tmp_path)
    with pytest.raises(TypeError, match="Put it first"):
        type("Backwards", (transformers.Trainer, StreamTrainerMixin), {})
    with pytest.raises(tfs.ConfigError, match=r"divided among 2 ranks.*has 1"):
        trained(tmp_path, packed(tmp_path, rank=0, world_size=2))
    with pytest.raises(tfs.ConfigError, match=r"none of the stream's features.*\['id'\]"):
        trained(tmp_path, tfs.TFRecordStream(tmp_path / "data", {"id": "int"}))
    plain = trainer_for(tmp_path, packed(tmp_path), transformers.Trainer, max_steps=1)
    plain.data_collator = transformers.default_data_collator
    with pytest.raises(tfs.ConfigError, match=r"batching this stream.*StreamTrainerMixin"):
        plain.train()
    options = {"max_steps": 1, "dataloader_num_workers": 2}
    with pytest.raises(tfs.ConfigError, match=r"last records.*StreamTrainerMixin"):
        trainer_for(tmp_path, source(tmp_path), transformers.Trainer, **options).train()


def test_without_the_trainers_private_names_it_warns_and_still_trains(tmp_path, monkeypatch):
    write_data(tmp_path)
    monkeypatch.delattr(transformers.Trainer, "_set_signature_columns_if_needed")
    with pytest.warns(RuntimeWarning, match="release of transformers"):
        assert len(trained(tmp_path, source(tmp_path), max_steps=2).seen) == 2


def job(folder):
    stream = packed(folder)
    options = {"num_train_epochs": 2, "dataloader_num_workers": 1}
    whole = trained(folder, stream, save_strategy="steps", save_steps=3, **options)
    resumed = trained(folder, stream, 3, **options)
    with pytest.raises(tfs.ConfigError, match="divided among 1 ranks"):
        trained(folder, packed(folder, rank=0, world_size=1))
    result = {"whole": whole.seen, "resumed": resumed.seen, "evaluated": evaluated(folder)}
    (folder / f"rank-{whole.args.process_index}.json").write_text(json.dumps(result))
    whole.accelerator.wait_for_everyone()


def test_two_processes_train_resume_and_evaluate_and_one_can_take_over(tmp_path):
    documents = write_data(tmp_path)
    torchrun(2, __name__, tmp_path, timeout=280)
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]
    steps = list(chain(*zip(*(rank["whole"] for rank in ranks), strict=True)))
    assert sorted(tokens(steps)) == sorted(chain(*documents * 2))
    for rank in ranks:
        assert rank["resumed"] == rank["whole"][3:]
        check_evaluation(tmp_path, rank["evaluated"], documents)
    path = tmp_path / "out/checkpoint-3/stream_state.json"
    state = json.loads(path.read_text())
    for stored in state, [state, state]:  # 0.1.0 wrote a list.
        path.write_text(json.dumps(stored))
        alone = trained(tmp_path, packed(tmp_path), 3, num_train_epochs=2)
        assert sorted(tokens(steps[:6] + alone.seen)) == sorted(chain(*documents * 2))


def test_a_refused_checkpoint_names_the_trainers_remedy(tmp_path):
    documents = write_data(tmp_path)
    first = trained(tmp_path, packed(tmp_path), max_steps=2, save_strategy="steps", save_steps=2)
    other = packed(tmp_path, seed=1)
    with pytest.raises(tfs.ConfigError, match=r'seed.*trainer.stream_resume = "unseen"'):
        trained(tmp_path, other, 2, num_train_epochs=1)
    with mock.patch.object(Trainer, "stream_resume", "unseen"):
        second = trained(tmp_path, other, 2, num_train_epochs=1)
    assert sorted(tokens(first.seen + second.seen)) == sorted(chain(*documents))


if __name__ == "__main__":
    preload()
    job(Path(sys.argv[1]))
