"""Measures this library beside its peers, each in a process of its own, and prints Markdown."""

from __future__ import annotations

import argparse
import warnings

from . import chart, mixing, scale, soak, speed, writing
from .workloads import WORKLOADS

_MAIN = list(WORKLOADS)[:5]
_VARIANTS = list(WORKLOADS)[5:9]
_OTHERS = ["variants", "random-access", "writing", "mixing", "scale", "soak"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    choices = [*_MAIN, *_VARIANTS, *_OTHERS]
    parser.add_argument("parts", nargs="*", help=f"{', '.join(choices)}; default: the first five")
    parser.add_argument(
        "--chart", metavar="PNG", help="draw the five main workloads into this file"
    )
    parser.add_argument("--minutes", type=float, default=15, help="the length of the soak")
    arguments = parser.parse_args()
    parts = arguments.parts or _MAIN
    if unknown := set(parts) - set(choices):
        parser.error(f"{unknown.pop()} is not one of {', '.join(choices)}")
    warnings.simplefilter("ignore")

    if names := [name for name in _MAIN if name in parts]:
        results = speed.compare(names, [*speed.PEERS, "StreamLoader", "DataLoader", "compat"])
        if arguments.chart:
            chart.draw(results, arguments.chart)
    if names := [name for name in _VARIANTS if name in parts or "variants" in parts]:
        speed.compare(names, ["tf.data", "DALI", "StreamLoader"])
    if "random-access" in parts:
        speed.compare(["random-rows"], ["h5py", "IndexedDataset"])
    if "writing" in parts:
        writing.report()
    if "mixing" in parts:
        mixing.report()
    if "scale" in parts:
        scale.report()
    if "soak" in parts:
        soak.report(arguments.minutes)


if __name__ == "__main__":
    main()
