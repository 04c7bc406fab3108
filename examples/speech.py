"""Trains a tiny recogniser on utterances in batches of like lengths.

It makes its own speech: each letter is a short tone, and an utterance has 2 to 40 of them.
"""

import tempfile

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import tfrecord_stream as tfs

RATE, LETTERS, SAMPLES_PER_LETTER, FRAME = 8000, 8, 512, 128
SECONDS_PER_BATCH, LONGEST_SECONDS = 12, 2
FEATURES = {
    "audio": tfs.Feature("byte", (None,), dtype="int16"),
    "text": tfs.Feature("int", (None,)),
}


def write_utterances(prefix: str, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    time = np.arange(SAMPLES_PER_LETTER) / RATE
    with tfs.ShardWriter(prefix, max_records=100) as writer:
        for _ in range(count):
            text = rng.integers(1, LETTERS + 1, rng.integers(2, 41))
            # A pause after each tone keeps doubled letters apart.
            tones = np.sin(2 * np.pi * 375 * text[:, None] * time) * (time < 0.75 * time[-1])
            audio = 8000 * tones.ravel() + rng.normal(0, 500, tones.size)
            writer.write({"audio": audio.astype(np.int16).tobytes(), "text": text})


def is_short_enough(batch: dict) -> torch.Tensor:
    return batch["audio"].lengths <= LONGEST_SECONDS * RATE


def to_spectra(batch: dict) -> dict:
    frames = (batch["audio"].to_padded() / 32768).unfold(1, FRAME, FRAME)
    lengths = batch["audio"].lengths // FRAME
    return {"spectra": torch.fft.rfft(frames).abs(), "frames": lengths, "text": batch["text"]}


def make_loader(files: str, **options) -> tfs.StreamLoader:
    utterances = tfs.TFRecordStream(files, FEATURES, **options).filter(
        is_short_enough, batched=True
    )
    batches = utterances.batch_by_length("audio", max_tokens=SECONDS_PER_BATCH * RATE)
    return tfs.StreamLoader(batches.map(to_spectra, batched=True, parallel=True))


def main() -> None:
    torch.manual_seed(0)
    model = nn.Linear(FRAME // 2 + 1, LETTERS + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    with tempfile.TemporaryDirectory() as folder:
        write_utterances(f"{folder}/train", 600, seed=0)
        write_utterances(f"{folder}/test", 100, seed=1)
        loader, real, padded = make_loader(f"{folder}/train-*", shuffle=True), 0, 0
        for _ in range(4):
            for batch in loader:
                scores, text = model(batch["spectra"]).log_softmax(-1), batch["text"]
                loss = F.ctc_loss(
                    scores.transpose(0, 1), text.values, batch["frames"], text.lengths
                )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                real, padded = real + batch["frames"].sum(), padded + scores[..., 0].numel()

        right = []
        for batch in make_loader(f"{folder}/test-*"):
            best = model(batch["spectra"]).argmax(-1)
            for letters, frames, text in zip(best, batch["frames"], batch["text"], strict=True):
                heard = letters[:frames].unique_consecutive()
                right.append(torch.equal(heard[heard > 0], text))
    print(f"Batches were {real / padded:.0%} full, and {np.mean(right):.0%} of the test is right.")


if __name__ == "__main__":
    main()
