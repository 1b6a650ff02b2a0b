"""Pictures of models, histories, graphs and errors. matplotlib is imported on first use.

Each function returns a matplotlib figure, which a notebook shows, and saves it if given a path
that ends in ``.svg``, ``.png`` or ``.pdf``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from gtnly.analysis import Anomalies
from gtnly.compression import Report
from gtnly.decompose import Curve
from gtnly.forecast import Backtest
from gtnly.module import Module, require_module

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["anomalies", "backtest", "compression", "curves", "draw", "forecast", "gradients"]
__all__ += ["graph", "history"]


def draw(model: Module, path: str | PathLike[str] | None = None) -> Figure:
    """Draw the tensor-network diagram of an operator, a layer or a model.

    Tensors are nodes, and each edge is a mode with its name and size. Data flows to the right.

    >>> figure = gt.draw(gt.TT((4, 4, 4), (2, 2, 2), rank=3), "train.svg")
    """
    from gtnly.plot import diagram, figures

    require_module(model, "gt.draw")
    return figures.saved(figures.of_sketch(diagram.sketch(model)), path)


def history(
    scores: Mapping[str, Sequence[float]], path: str | PathLike[str] | None = None
) -> Figure:
    """Plot what `gt.fit` returned: a panel for each score, with training beside validation.

    >>> len(gt.plot.history({"loss": [3, 2, 1], "val_loss": [3, 2, 2]}).axes)
    1
    """
    from gtnly.plot import charts, figures

    return figures.saved(charts.of_history(scores), path)


def curves(
    curves: Curve | Sequence[Curve] | Mapping[str, Curve], path: str | PathLike[str] | None = None
) -> Figure:
    """Plot error against size, for one or more results of `gt.decompose.curve`.

    >>> x = 1 / (1 + np.indices((20, 20, 20)).sum(axis=0))
    >>> figure = gt.plot.curves([gt.decompose.curve(x, name) for name in ("tt", "tucker")])
    """
    from gtnly.plot import charts, figures

    listed = [curves] if isinstance(curves, Curve) else curves
    named = listed.items() if isinstance(listed, Mapping) else [(x.name, x) for x in listed]
    return figures.saved(charts.of_curves(list(named)), path)


def compression(report: Report, path: str | PathLike[str] | None = None) -> Figure:
    """Plot each layer's parameters before and after `gt.compress`, and its error.

    >>> model = gt.nn.Linear(gt.Dense(64, 64))
    >>> figure = gt.plot.compression(gt.compress(model, keep=0.5, weights_only=True)[1])
    """
    from gtnly.plot import charts, figures

    return figures.saved(charts.of_compression(report), path)


def forecast(
    result: Backtest, future: Any = None, path: str | PathLike[str] | None = None
) -> Figure:
    """Plot the end of a backtest against the readings, for up to six nodes from worst to best.

    `future` is what `Forecaster.table` returns, to show after them.

    >>> figure = gt.plot.forecast(gt.forecast.backtest(gt.Forecaster(), np.arange(60.0)))
    """
    from gtnly.plot import figures, forecasts

    return figures.saved(forecasts.of_forecast(result, future), path)


def backtest(result: Backtest, path: str | PathLike[str] | None = None) -> Figure:
    """Plot a backtest's error by step and by node, beside the baselines'.

    >>> figure = gt.plot.backtest(gt.forecast.backtest(gt.Forecaster(), np.arange(60.0)))
    """
    from gtnly.plot import figures, forecasts

    return figures.saved(forecasts.of_errors(result), path)


def anomalies(found: Anomalies, path: str | PathLike[str] | None = None) -> Figure:
    """Plot what `gt.analysis.anomalies` found: the scores of the cells, times and nodes.

    >>> figure = gt.plot.anomalies(gt.analysis.anomalies(np.eye(30), rank=1))
    """
    from gtnly.plot import analysis, figures

    return figures.saved(analysis.of_anomalies(found), path)


def gradients(
    norms: Mapping[str, Sequence[float]], path: str | PathLike[str] | None = None
) -> Figure:
    """Plot what a `gt.models.ModeGradients` recorded: a line for each mode.

    >>> figure = gt.plot.gradients({"row": [3, 2, 1], "column": [1, 1, 1]})
    """
    from gtnly.plot import analysis, figures

    return figures.saved(analysis.of_gradients(norms), path)


def graph(
    edges: Any,
    path: str | PathLike[str] | None = None,
    *,
    positions: Any = None,
    labels: Sequence[Any] | None = None,
    values: Any = None,
) -> Figure:
    """Plot a graph or a shift, in any form that `gt.graphs.adjacency` reads.

    Parameters
    ----------
    positions : array of shape (nodes, 2), optional
        Each node's x and y. By default, distances on the page follow those along the graph.
    labels : sequence, optional
        The nodes' names.
    values : array of shape (nodes,), optional
        A signal to colour the nodes by.

    Examples
    --------
    >>> figure = gt.plot.graph(gt.graphs.grid(3, 4), "grid.png")
    """
    from gtnly.plot import charts, figures

    return figures.saved(charts.of_graph(edges, positions, labels, values), path)
