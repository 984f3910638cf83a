"""The chart of tuning times. It needs matplotlib."""

from itertools import cycle
from pathlib import Path


def draw_chart(seconds: dict[str, dict[str, float]], path: Path) -> None:
    """Plot ``seconds`` by tuner and data set, with the first tuner emphasised."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for (tuner, times), marker in zip(seconds.items(), cycle("osD^vPX")):
        if times:
            size = 90 if marker == "o" else 35
            axes.scatter(list(times.values()), list(times), size, marker=marker, label=tuner)
    axes.set(xscale="log", xlabel="seconds to tune and refit, warm (lower is better)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
