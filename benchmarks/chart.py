"""The training speed chart of the README."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.workloads import Workload

_BAR_WIDTH = 0.2
LABELS_AND_COLORS = {
    "densefit": ("densefit", "#0b6e99"),
    "jax": ("JAX", "#e69f00"),
    "pytorch": ("PyTorch", "#8c8c8c"),
    "scikit-learn": ("scikit-learn", "#c8c8c8"),
}


def draw_speed_chart(
    seconds: Mapping[str, Mapping[Workload, float]], core_count: int, path: Path
) -> None:
    """Draw a group of bars for each workload. `seconds` maps contenders to their step times."""
    densefit_seconds, figure = seconds["densefit"], Figure(figsize=(11, 3.2), layout="constrained")
    axes, names = figure.subplots(), list(LABELS_AND_COLORS)
    for name_index, name in enumerate(names):
        label, color = LABELS_AND_COLORS[name]
        offset = (name_index - (len(names) - 1) / 2) * _BAR_WIDTH
        speeds = [
            min(seconds[other][workload] for other in names) / seconds[name][workload]
            for workload in densefit_seconds
        ]
        positions = [index + offset for index in range(len(densefit_seconds))]
        bars = axes.bar(positions, speeds, 0.94 * _BAR_WIDTH, label=label, color=color)
        if name == "densefit":
            peer_seconds = [
                min(seconds[other][workload] for other in names if other != name)
                for workload in densefit_seconds
            ]
            texts = [
                f"{peer / own:.1f}×"
                for peer, own in zip(peer_seconds, densefit_seconds.values(), strict=True)
            ]
            axes.bar_label(bars, texts, padding=2, color=color, weight="bold")
    labels = [
        f"{'-'.join(map(str, workload.sizes))}\nbatch {workload.batch_size}"
        + "\nMNIST" * bool(workload.mnist_directory)
        for workload in densefit_seconds
    ]
    axes.set(ylim=(0, 1.15), yticks=[])
    axes.set_xticks(range(len(densefit_seconds)), labels, fontsize=8)
    axes.tick_params(length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    cores = "one core" if core_count == 1 else f"{core_count} cores"
    title = f"Training speed on {cores} (taller is faster), and the speed-up over the fastest peer"
    axes.set_title(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "densefit"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
