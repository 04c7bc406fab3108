"""Draws the README's chart."""

from __future__ import annotations

import statistics

import matplotlib.pyplot as plt

from .speed import Result, ratios

_COLOURS = {
    "StreamLoader": "#d9480f",
    "tf.data": "#495057",
    "DALI": "#868e96",
    "tfrecord": "#ced4da",
}


def draw(results: dict[str, dict[str, Result]], path: str) -> None:
    figure, panels = plt.subplots(1, len(results), figsize=(13, 2.1), sharey=True, squeeze=False)
    for panel, (workload, rates) in zip(panels[0], results.items(), strict=True):
        medians = [statistics.median(ratios(n, rates)) if n in rates else 0 for n in _COLOURS]
        names = [name.replace("StreamLoader", "tfrecord_stream") for name in _COLOURS]
        bars = panel.barh(names, medians, color=list(_COLOURS.values()))
        labels = [
            f"{ratio:.{1 if ratio > 0.1 else 2}f}x" if ratio else "not run" for ratio in medians
        ]
        panel.bar_label(bars, labels, padding=3, fontsize=9)
        panel.set(title=workload, xticks=[], xlim=(0, 1.35 * max(medians)), ylim=(3.6, -0.6))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
    figure.supxlabel("Rows per second, relative to the best peer", fontsize=10)
    figure.tight_layout()
    figure.savefig(path, dpi=110)
