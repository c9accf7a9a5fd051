"""Draws the README's chart from the times of `kernels.py --json`. Needs matplotlib.

python benchmarks/chart.py TIMES.json docs/kernel-speed.svg
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

CONTENDERS = {"ptxjit": ("ptxjit", "#1b7837"), "numba": ("numba-cuda", "#b8b8b8")}
TICKS = 0.1, 0.25, 0.5, 1, 2, 4, 8


def draw(results):
    rows = sorted(results["rows"], key=lambda row: -row["ptxjit"] / row["twin"])
    names = ["geometric mean", *(row["name"] for row in rows)]
    figure, axes = plt.subplots(figsize=(8, 6.4), layout="constrained")
    for shift, (key, (label, colour)) in zip((0.2, -0.2), CONTENDERS.items(), strict=True):
        ratios = [row[key] / row["twin"] for row in rows]
        ratios.insert(0, statistics.geometric_mean(ratios))
        places = [place + shift for place in range(len(names))]
        lengths = [ratio - 1 for ratio in ratios]
        bars = axes.barh(places, lengths, 0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_yticks(range(len(names)), names)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.minorticks_off()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel(f"Time over the same kernel in CUDA C++, {results['device']} (left is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    return figure


if __name__ == "__main__":
    times, picture = sys.argv[1:]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ptxjit"})
    draw(json.loads(Path(times).read_text())).savefig(picture, metadata={"Date": None})
