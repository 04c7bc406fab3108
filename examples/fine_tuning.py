"""Fine-tunes a tiny GPT-2 on packed prompts and answers, with Hugging Face's Trainer.

The model starts from random weights, so nothing is downloaded, and the task is made up: to answer
with the token that follows the prompt's last. The run is stopped, and resumed from its checkpoint.
"""

import tempfile

import numpy as np
import transformers

import tfrecord_stream as tfs
from tfrecord_stream.huggingface import StreamTrainerMixin

VOCABULARY, LENGTH, IGNORED = 32, 32, -100
FEATURES = dict.fromkeys(["prompt", "answer"], tfs.Feature("int", (None,)))


class StreamTrainer(StreamTrainerMixin, transformers.Trainer):
    pass


class Preemption(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        control.should_training_stop = True


def write_examples(prefix: str, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with tfs.ShardWriter(prefix, max_records=200) as writer:
        for _ in range(count):
            prompt = rng.integers(1, VOCABULARY - 2, rng.integers(2, 12))
            writer.write({"prompt": prompt, "answer": prompt[-1] + np.array([1, 2])})


def join(row: dict) -> dict:
    """Only the answer is learnt. So no document's first label counts, as packing requires."""
    ignored = np.full(len(row["prompt"]), IGNORED)
    return {
        "input_ids": np.concatenate([row["prompt"], row["answer"]]),
        "labels": np.concatenate([ignored, row["answer"]]),
    }


def packed(files: str, **options) -> tfs.Stream:
    """Without an attention mask, transformers keeps documents apart by their `position_ids`."""
    names = ["input_ids", "labels"]
    examples = tfs.TFRecordStream(files, FEATURES, **options).map(join, ragged=names)
    return examples.pack(names, LENGTH, split=False, pad={"labels": IGNORED}).batch(8)


def make_trainer(folder: str, **options) -> StreamTrainer:
    transformers.set_seed(0)
    sizes = {"n_positions": LENGTH, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, use_cache=False, **sizes
    )
    arguments = transformers.TrainingArguments(
        f"{folder}/run",
        num_train_epochs=4,
        learning_rate=1e-2,
        save_steps=40,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    return StreamTrainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=packed(f"{folder}/train-*", shuffle=True),
        eval_dataset=packed(f"{folder}/test-*"),
        **options,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_examples(f"{folder}/train", 800, seed=0)
        write_examples(f"{folder}/test", 100, seed=1)
        trainer = make_trainer(folder, callbacks=[Preemption])
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        print(f"Stopped in epoch {trainer.state.epoch:.2f}")

        trainer = make_trainer(folder)
        trainer.train(resume_from_checkpoint=True)
        after = trainer.evaluate()["eval_loss"]
        print(
            f"Ended in epoch {trainer.state.epoch:.2f}, with the loss {before:.2f} to {after:.2f}"
        )


if __name__ == "__main__":
    main()
