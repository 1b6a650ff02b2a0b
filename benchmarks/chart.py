"""Draw the layers' speed-ups over their fastest peers."""

import re

import matplotlib
from matplotlib.figure import Figure

ROW = re.compile(r"(?m)^\| ([^|]+) \|[^|]+\| ([\d.]+)× \(least ([\d.]+)×\)")


def draw(training, inference, folder):
    """Write speed.svg, from the Markdown tables that layers.py prints."""
    figure = Figure((8, 4.2), layout="constrained")
    tables = {"Forward and backward": training, "Inference": inference}
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        for name, mean, least in ROW.findall(table):
            axes.bar_label(axes.barh(name, float(mean), color="#2f6fb3"), [f"{mean}×"], padding=3)
            axes.plot(float(least), name, "|", color="#f5a623", markersize=12, markeredgewidth=2)
        axes.axvline(1, color="0.3", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set(title=title, xmargin=0.12)
    panels[0].invert_yaxis()
    figure.supxlabel("Speed-up over the fastest peer: mean, and a tick for the worst case", size=10)
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(folder / "speed.svg", metadata={"Date": None, "Creator": None})
