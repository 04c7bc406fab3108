"""Trains a ResNet-18 on ImageNet TFRecords, on CPUs or GPUs. Run it again to resume.

torchrun --nproc-per-node=8 scripts/train_imagenet.py 'data/train-*' 'data/validation-*'
"""

from __future__ import annotations

import argparse
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive until exit.
from torch import nn
from torch.nn.functional import cross_entropy, one_hot, relu
from torch.nn.parallel import DistributedDataParallel

import tfrecord_stream as tfs
from tfrecord_stream.vision import RandAugment, RandomErasing, imagenet, normalize


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="the training shards, as a quoted glob")
    parser.add_argument("validation", help="the validation shards")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=500, help="steps between checkpoints")
    parser.add_argument("--stop-at", type=int, help="save and exit after this step")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="on each rank")
    parser.add_argument("--lr", type=float, default=0.1, help="for 256 images over all ranks")
    parser.add_argument(
        "--modern",
        action="store_true",
        help="bicubic crops, RandAugment, erasing, Mixup, CutMix and label smoothing, as in DeiT",
    )
    parser.add_argument("--size", type=int, default=224, help="of the crops")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--label-offset", type=int, help="the default follows from the files")
    parser.add_argument("--width", type=int, default=64, help="channels of the first stage")
    parser.add_argument("--workers", type=int, default=0, help="0 decodes on threads alone")
    return parser.parse_args()


def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return relu(self.second(relu(self.first(x))) + self.shortcut(x))


def resnet18(width: int, classes: int) -> nn.Module:
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    stem = [convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


def make_loader(args: argparse.Namespace, train: bool) -> tfs.StreamLoader:
    recipe: dict[str, Any] = {"interpolation": "bicubic"} if args.modern else {}
    if args.modern and train:
        recipe["augment"] = [RandAugment(), RandomErasing(p=0.25)]
    stream = imagenet(
        args.train if train else args.validation,
        train=train,
        batch_size=args.batch_size,
        size=args.size,
        num_classes=args.classes,
        label_offset=args.label_offset,
        last_batch="drop" if train else "pad",
        count=True,
        **recipe,
    )
    return tfs.StreamLoader(stream, num_workers=args.workers, pin_memory=torch.cuda.is_available())


def on_device(batch: dict[str, Any], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = (batch[name].to(device, non_blocking=True) for name in ("image", "label"))
    return normalize(images), labels


def mixed(
    images: torch.Tensor, labels: torch.Tensor, classes: int, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Mixup or CutMix of a batch with its reverse, and the probabilities of the classes."""
    if rng.random() < 0.5:
        share = rng.beta(0.8, 0.8)
        images = images.lerp(images.flip(0), share)
    else:
        side = images.shape[-1]
        centre, reach = rng.integers(side, size=2), int(side * math.sqrt(rng.random())) // 2
        (top, left), (bottom, right) = np.clip([centre - reach, centre + reach], 0, side).tolist()
        images[..., top:bottom, left:right] = images[..., top:bottom, left:right].flip(0)
        share = (bottom - top) * (right - left) / side**2
    targets = one_hot(labels, classes).float()
    return images, targets.lerp(targets.flip(0), share)


def predict(model: nn.Module, images: torch.Tensor) -> Any:
    with torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda):
        return model(images).float()


@torch.no_grad()
def validate(model: nn.Module, loader: tfs.StreamLoader, device: torch.device) -> str:
    """Counts each image once, whatever the number of ranks."""
    for buffer in model.buffers():  # Each rank has batch-norm statistics of its own.
        dist.broadcast(buffer, 0)
    model.eval()
    totals = torch.zeros(3, dtype=torch.float64, device=device)
    for batch in loader:
        images, labels = on_device(batch, device)
        logits = predict(model, images)
        losses = cross_entropy(logits, labels, reduction="none")
        rows = torch.stack([losses, logits.argmax(1) == labels, torch.ones_like(losses)])
        totals += rows[:, batch[tfs.VALID].to(device)].sum(1)
    model.train()
    dist.all_reduce(totals)
    loss, correct, count = totals.tolist()
    return f"loss {loss / count:.4f}, top-1 {correct / count:.2%} of {count:.0f} images"


def learning_rate(peak: float, progress: float) -> float:
    """A linear warm-up over the first 5% of training, within a cosine decay."""
    return peak * min(1, progress / 0.05) * (1 + math.cos(math.pi * progress)) / 2


def train(args: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    model = resnet18(args.width, args.classes)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9, weight_decay=1e-4)
    loader, validation = make_loader(args, train=True), make_loader(args, train=False)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}

    def report(message: str) -> None:
        if dist.get_rank() == 0:
            print(message, flush=True)

    def save(epoch: int) -> None:
        if dist.get_rank() == 0:  # The loader's state is the same on every rank.
            state = {name: part.state_dict() for name, part in parts.items()}
            partial = args.checkpoint.with_name(args.checkpoint.name + ".partial")
            torch.save({**state, "epoch": epoch, "step": step, "images": images}, partial)
            partial.replace(args.checkpoint)

    first_epoch = step = images = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch, step, images = saved["epoch"], saved["step"], saved["images"]
        report(f"resumed after step {step}")

    parallel = DistributedDataParallel(model)
    # The schedule counts images, so that it survives a resume on another number of ranks.
    step_images = args.batch_size * dist.get_world_size()
    all_images = args.epochs * len(loader) * step_images
    for epoch in range(first_epoch, args.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            step, images = step + 1, images + step_images
            rate = learning_rate(args.lr * step_images / 256, images / all_images)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            inputs, targets = on_device(batch, device)
            if args.modern:  # Seeded by the step, so that a resumed job mixes alike.
                rng = np.random.default_rng([step, dist.get_rank()])
                inputs, targets = mixed(inputs, targets, args.classes, rng)
            logits = predict(parallel, inputs)
            loss = cross_entropy(logits, targets, label_smoothing=0.1 * args.modern)
            torch.autograd.backward(loss)
            optimizer.step()
            if step % args.save_every == 0 or step == args.stop_at:
                save(epoch)
            if step == args.stop_at:
                return
        report(f"epoch {epoch + 1}, step {step}: {validate(model, validation, device)}")
        save(epoch + 1)


def main() -> None:
    args = parse_arguments()
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit("Start this script with torchrun, as --help shows.")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
