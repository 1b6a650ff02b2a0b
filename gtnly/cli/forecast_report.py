"""What `gtnly forecast` writes for people and programs: CSV, JSON and a page."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from gtnly import graphs, nn, plot
from gtnly.cli import page
from gtnly.forecast import Backtest, Forecaster

SIMULATED = "The readings are simulated."
#: A graph's nodes are named up to the first number, and drawn up to the second.
_NAMED, _DRAWN = 40, 5000


def csv(frame: Any, file: Any) -> None:
    """Write a frame in which no node's name can be taken for a spreadsheet's formula."""
    names = {x: f"'{x}" if _is_formula(str(x)) else x for x in frame["node"].unique()}
    numbers = frame.select_dtypes("float").columns.drop(["time", "actual"], errors="ignore")
    # Digits beyond a millionth of the interval's width are noise, and slow to write.
    widths = (frame["upper"] - frame["lower"]).to_numpy()
    digits = 5 - int(np.log10(np.quantile(widths[widths > 0], 0.01))) if widths.any() else 12
    frame = frame.assign(node=frame["node"].map(names)).round(
        dict.fromkeys(numbers, max(digits, 0))
    )
    frame.to_csv(file, index=False, lineterminator="\n", compression=None)


def _is_formula(text: str) -> bool:
    return text.startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[-+]?\d*\.?\d+", text)


def metrics(forecaster: Forecaster, result: Backtest, simulated: bool) -> bytes:
    fitted, (first, last) = forecaster.fitted, _span(result)
    scores = result.scores
    contents = {
        **scores.pop("gtnly"),
        "baselines": scores,
        "level": result.level,
        "coverage": result.coverage,
        "rmse_by_step": [None if np.isnan(x) else x for x in result.rmse(by="step").tolist()],
        "test": {"first": first, "last": last, "steps": len(result.origins)},
        "window": fitted.members.encoder.window,
        "horizon": forecaster.horizon,
        "periods": fitted.members.encoder.periods,
        "weights": forecaster.weights,
        "simulated": simulated,
    }
    return json.dumps(contents, indent=1).encode()


def _span(result: Backtest) -> list[str]:
    return list(result.readings.times(np.array(result.origins)[[0, -1]]).astype(str))


def facts(forecaster: Forecaster, result: Backtest) -> list[tuple[str, str]]:
    """Say how the readings were understood, so that a misreading shows."""
    readings, encoder = result.readings, forecaster.fitted.members.encoder
    first, last = readings.times(np.array([0, len(readings) - 1])).astype(str)
    names, used = readings.layout.variables or [], {*encoder.numeric, *encoder.codes[:, 0]}
    covariates = [
        ", ".join(name for n, name in enumerate(names) if n and (n in used) == wanted)
        for wanted in (True, False)
    ]
    gaps = np.isnan(readings.values[:, :, 0]).mean()
    pairs = {
        "Time": f"{len(readings):,} steps of {readings.layout.clock}, {first} to {last}",
        "Nodes": f"{len(readings.nodes):,}, with {gaps:.1%} of the readings missing",
        "Covariates": covariates[0],
        "Not used": covariates[1] and f"{covariates[1]} (constant, or counting up)",
        "Cycles": " and ".join(map(str, encoder.periods)) + " steps" if encoder.periods else "none",
        "Model": f"{encoder.window} steps in, {encoder.horizon} out; "
        + ", ".join(f"{share:.0%} {name}" for name, share in forecaster.weights.items()),
    }
    return [(label, text) for label, text in pairs.items() if text]


def html(forecaster: Forecaster, result: Backtest, future: Any, simulated: bool) -> bytes:
    target, (first, last) = forecaster.fitted.options.target, _span(result)
    scores = [[k, f"{x['rmse']:.4g}", f"{x['mae']:.4g}"] for k, x in result.scores.items()]
    parts = [
        *[page.paragraph(SIMULATED)] * simulated,
        page.facts(facts(forecaster, result)),
        page.heading("Backtest"),
        page.paragraph(
            f"Fitted to the readings before {first}, and forecast from each step up to {last}. The "
            f"{result.level:.0%} interval covered {result.coverage:.1%} of those readings. The "
            "next forecast was fitted to all of them."
        ),
        page.table([["Method", "RMSE", "MAE"], *scores], range(1, 3)),
        page.heading("Forecasts"),
        page.picture(plot.forecast(result, future), "Forecasts against readings"),
        page.heading("Errors"),
        page.picture(plot.backtest(result), "Error by step and by node"),
        *_graph(forecaster, result),
        *_network(forecaster),
    ]
    return page.page(f"Forecast of {target}" if target else "Forecast", parts)


def _graph(forecaster: Forecaster, result: Backtest) -> list[str]:
    fitted, nodes = forecaster.fitted, result.readings.nodes
    if not 1 < len(nodes) <= _DRAWN:
        return []
    figure = plot.graph(
        graphs.prune(fitted.members.neighbours, k=3, symmetric=True),
        positions=fitted.places,
        labels=nodes if len(nodes) <= _NAMED else None,
        values=np.nan_to_num(result.rmse(by="node")),
    )
    origin = "inferred from the readings" if fitted.graph is None else "that was given"
    about = f"Each node's three strongest edges in the graph {origin}. Colour is the RMSE."
    return [page.heading("Graph"), page.paragraph(about), page.picture(figure, "The graph")]


def _network(forecaster: Forecaster) -> list[str]:
    network = forecaster.network
    _, block, *others = network.blocks
    count, size = len(block.mix.shifts), network.encode.operator.shape[1]
    encode = nn.GTN({"node": network.near.shape[0]}, {"feature": network.encode.operator})
    about = (
        f"It has {network.num_parameters():,} parameters, and the mean of such networks makes "
        f"{forecaster.weights.get('network', 0):.0%} of the blend. It encodes {size} features of "
        f"each node, and corrects a linear forecast. The diagram has one of its {1 + len(others)} "
        f"residual blocks, which sum over {count} graphs: {', '.join(block.mix.shifts)}."
    )
    figure = plot.draw(nn.Sequential(encode, block.mix, block.out, network.decode))
    return [page.heading("Network"), page.paragraph(about), page.picture(figure, "Its diagram")]
