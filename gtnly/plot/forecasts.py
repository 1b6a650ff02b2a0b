"""Charts of a forecast beside the readings, and of a backtest's errors."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.ticker import MaxNLocator

from gtnly.forecast import Backtest
from gtnly.plot.figures import BLUE, INK, ORANGE, Picture

#: The most nodes that get a panel, and that get a bar.
_PANELS, _BARS = 6, 40


def of_forecast(result: Backtest, future: Any) -> Picture:
    errors = np.nan_to_num(result.rmse(by="node"))
    # From the node that is forecast worst to the one that is forecast best.
    nodes = np.argsort(-errors)[np.unique(np.linspace(0, len(errors) - 1, _PANELS).astype(int))]
    horizon, columns = result.actual.shape[1], min(len(nodes), 2)
    rows = -(-len(nodes) // columns)
    figure = Picture(figsize=(11, 0.6 + 2.3 * rows), layout="constrained")
    end = result.origins.stop
    steps = np.arange(max(end - max(120, 4 * horizon), result.origins.start), end)
    # Each step is shown as it was forecast from as far back as the horizon and the span allow.
    lead = np.minimum(steps - result.origins.start, horizon - 1)
    times = _wall(result.readings.times(steps))
    for n, node in enumerate(nodes):
        axes, name = figure.add_subplot(rows, columns, n + 1), result.readings.nodes[node]
        mean, lower, upper = (
            x[steps - lead - result.origins.start, lead, node] for x in result.forecasts
        )
        label = f"forecast {horizon} step{'s' * (horizon > 1)} ahead"
        axes.fill_between(
            times, lower, upper, color=BLUE, alpha=0.15, lw=0, label=f"{result.level:.0%} interval"
        )
        axes.plot(times, result.readings.values[steps, node, 0], color=INK, lw=1, label="readings")
        axes.plot(times, mean, color=BLUE, lw=1.2, label=label)
        if future is not None:
            own = future[future["node"] == name]
            ahead = _wall(own["time"].array)
            axes.vlines(ahead, own["lower"], own["upper"], color=ORANGE, alpha=0.35, lw=3)
            axes.plot(ahead, own["forecast"], ".-", color=ORANGE, label="next forecast")
        if times.dtype.kind == "M":
            concise: Any = dates.ConciseDateFormatter
            axes.xaxis.set_major_formatter(concise(axes.xaxis.get_major_locator()))
        axes.set_title(_short(name), parse_math=False, size=10, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=4
    )
    return figure


def of_errors(result: Backtest) -> Picture:
    names, errors = result.readings.nodes, result.rmse(by="node")
    worst = np.argsort(-np.nan_to_num(errors))[:_BARS]
    figure = Picture(figsize=(11, max(3.5, 1 + 0.17 * len(worst))), layout="constrained")
    by_step, by_node = figure.subplots(1, 2)
    for method in result.methods:
        values = result.rmse(method, "step")
        style = {"color": BLUE, "lw": 2.5, "zorder": 3} if method == "gtnly" else {"lw": 1}
        by_step.plot(np.arange(len(values)) + 1, values, "o-", ms=4, label=method, **style)
    for line, colour in zip(by_step.lines[1:], (INK, "#3f9d6b", "#9b72b0", ORANGE), strict=False):
        line.set_color(colour)
    by_step.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    by_step.set(xlabel="steps ahead", ylabel="RMSE", ylim=(0, None), title="By step")
    by_step.legend(frameon=False)
    rival = min(result.baselines, key=result.rmse)
    places = np.arange(len(worst))
    by_node.barh(places, errors[worst], color=BLUE, label="gtnly")
    by_node.plot(result.rmse(rival, "node")[worst], places, "|", color=ORANGE, mew=2, label=rival)
    by_node.set_yticks(places, [_short(names[n]) for n in worst], size=8, parse_math=False)
    title = "By node" + f": the worst {_BARS} of {len(names):,}" * (len(names) > _BARS)
    by_node.set(xlabel="RMSE", ylim=(len(worst) - 0.5, -0.5), title=title)
    by_node.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    for axes in (by_step, by_node):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _wall(times: Any) -> np.ndarray:
    return np.asarray(times.tz_localize(None) if hasattr(times, "tz") else times)


def _short(name: Any) -> str:
    text = "".join(x if x.isprintable() else " " for x in str(name))
    return text if len(text) <= 40 else text[:39] + "…"
