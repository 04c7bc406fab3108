"""Draws the README's chart."""

from __future__ import annotations

import matplotlib.pyplot as plt

from .speed import PEERS

_COLOURS = {
    "StreamLoader": "#d9480f",
    "tf.data": "#495057",
    "DALI": "#868e96",
    "tfrecord": "#ced4da",
}


def draw(results: dict[str, dict[str, float]], path: str) -> None:
    figure, panels = plt.subplots(1, len(results), figsize=(11, 2.1), sharey=True, squeeze=False)
    for panel, (workload, rates) in zip(panels[0], results.items(), strict=True):
        best = max(rates.get(peer, 0) for peer in PEERS)
        ratios = [rates.get(reader, 0) / best for reader in _COLOURS]
        names = [name.replace("StreamLoader", "tfrecord_stream") for name in _COLOURS]
        bars = panel.barh(names, ratios, color=list(_COLOURS.values()))
        labels = [
            f"{ratio:.{1 if ratio > 0.1 else 2}f}x" if ratio else "no support" for ratio in ratios
        ]
        panel.bar_label(bars, labels, padding=3, fontsize=9)
        panel.set(title=workload, xticks=[], xlim=(0, 1.35 * max(ratios)), ylim=(3.6, -0.6))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
    figure.supxlabel("Records per second, relative to the best peer", fontsize=10)
    figure.tight_layout()
    figure.savefig(path, dpi=110)
