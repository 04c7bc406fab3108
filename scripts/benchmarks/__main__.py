"""Measures this library beside its peers, each in a process of its own, and prints Markdown."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

from . import (
    arrow,
    chart,
    compressed,
    cores,
    decoder,
    documents,
    episodes,
    gpu,
    large,
    long_runs,
    messages,
    mixing,
    remote,
    repeats,
    revision,
    scale,
    soak,
    spark,
    speed,
    stages,
    threads,
    wide,
    writing,
)
from .layouts import LAYOUTS

_PROJECT = Path(__file__).parents[2]
_MAIN = ["tabular", "tokens", "images", "gzip", "imagenet"]
_PIPELINES = ["documents", "episodes"]
_PICTURES = ["cifar", "png", "photos", "progressive"]
_RECIPES = ["deit", "dino"]
_VARIANTS = ["strings", "shuffled-keys", "3-of-200", "cold-tabular", "cold-images"]
_OTHERS = ["variants", "random-access", "writing", "arrow", "mixing", "scale", "large"]
_OTHERS += ["stages", "threads", "cores", "gpu", "decoder", "remote", "spark", "soak"]
_OTHERS += ["deep-resume", "ranks", "messages", "compressed", "wide"]
_READERS = [*speed.PEERS, "StreamLoader", "DataLoader", "transform", "compat"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    choices = [*_MAIN, *_PIPELINES, *_PICTURES, *_RECIPES, *_VARIANTS, *LAYOUTS, *_OTHERS]
    parser.add_argument("parts", nargs="*", help=f"{', '.join(choices)}; default: the first seven")
    parser.add_argument("--readers", nargs="+", choices=_READERS, help="only these")
    parser.add_argument("--against", metavar="COMMIT", help="compare with that, and not with peers")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that each reader takes")
    parser.add_argument(
        "--chart", metavar="PNG", help="draw the first seven, as into docs/speed.png"
    )
    parser.add_argument("--minutes", type=float, default=15, help="the length of the soak")
    parser.add_argument("--seconds", type=float, default=1.5, help="a turn in the wide set")
    arguments = parser.parse_args()
    parts, rounds = arguments.parts or [*_MAIN, *_PIPELINES], arguments.rounds
    if unknown := set(parts) - set(choices):
        parser.error(f"{unknown.pop()} is not one of {', '.join(choices)}")
    warnings.simplefilter("ignore")

    names, results = [name for name in _MAIN if name in parts], {}
    if arguments.against:
        earlier = revision.built(arguments.against)
        names += [name for name in (*_PIPELINES, *_PICTURES) if name in parts]
        speed.compare(names, [speed.EARLIER, "StreamLoader"], rounds, earlier)
        return
    if names:
        results |= speed.compare(names, arguments.readers or _READERS, rounds)
    if names := [name for name in _PIPELINES if name in parts]:
        results |= speed.compare(names, ["tf.data", "StreamLoader"], rounds)
    if arguments.chart:
        chart.draw(results, str(_PROJECT / arguments.chart))
    if "documents" in parts:
        documents.report()
    if "deep-resume" in parts:
        long_runs.report_resuming()
    if "ranks" in parts:
        long_runs.report_store()
    if "episodes" in parts:
        memory = (f"{n} {each.megabytes:,.0f} MB" for n, each in results["episodes"].items())
        print(f"Peak memory of episodes, with the imports: {', '.join(memory)}.")
        episodes.report()
    if names := [name for name in _VARIANTS if name in parts or "variants" in parts]:
        speed.compare(names, ["tf.data", "DALI", "StreamLoader"], rounds)
    if names := [name for name in _PICTURES if name in parts]:
        speed.compare(names, ["tf.data", "StreamLoader"], rounds)
    if names := [name for name in _RECIPES if name in parts]:
        speed.compare(names, ["Pillow", "DALI", "StreamLoader", "DataLoader"], rounds)
    if names := [name for name in LAYOUTS if name in parts or "wide" in parts]:
        wide.report(names, rounds, arguments.seconds)
    if "random-access" in parts:
        speed.compare(["random-rows"], ["h5py", "IndexedDataset"], rounds)
    if "writing" in parts:
        writing.report(rounds)
    if "arrow" in parts:
        arrow.report(rounds)
    if "messages" in parts:
        messages.report(rounds)
    if "compressed" in parts:
        compressed.report(rounds)
    if "mixing" in parts:
        mixing.report()
        repeats.report()
    if "scale" in parts:
        scale.report()
    if "large" in parts:
        large.report()
    if "stages" in parts:
        stages.report([*_MAIN, *_PIPELINES])
    if "threads" in parts:
        threads.report(["tabular", "tokens", "images", "documents"])
    if "decoder" in parts:
        decoder.report(rounds)
    if "remote" in parts:
        remote.report(rounds)
    if "spark" in parts:
        spark.report(rounds)
    if "soak" in parts:
        soak.report(arguments.minutes)
    # Last, since they set variables that limit the threads of other libraries.
    if "cores" in parts:
        cores.report([*_MAIN, *_PIPELINES], _MAIN, rounds)
    if "gpu" in parts:
        gpu.report(rounds)


if __name__ == "__main__":
    main()
