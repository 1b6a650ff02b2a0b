"""Save a fitted forecaster in a folder of JSON and safetensors."""

from __future__ import annotations

from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gtnly import backend, nn
from gtnly.forecast.blend import Blend
from gtnly.forecast.clock import Clock
from gtnly.forecast.encoder import Encoder
from gtnly.forecast.forecaster import Fitted, Forecaster
from gtnly.forecast.members import NAMES, Members
from gtnly.forecast.options import Options
from gtnly.forecast.readings import Layout
from gtnly.forecast.sources import NamedGraph
from gtnly.module import convert
from gtnly.storage import FormatError, folder
from gtnly.storage.description import describe, rebuild

_ENCODER = ("centre", "scale", "habits", "numeric", "means", "scales", "codes")
_CYCLES = ("courses", "levels")
_MEMBERS = ("ridge", "linear", "bounds", "slack")
_SPARSE = ("data", "indices", "indptr")


def save(forecaster: Forecaster, path: str | PathLike[str]) -> None:
    fitted = forecaster.fitted
    members, encoder = fitted.members, fitted.members.encoder
    own = {name: getattr(encoder, name) for name in _ENCODER}
    own |= {name: getattr(members, name) for name in _MEMBERS}
    own |= {"errors": fitted.blend.errors, "widths": fitted.blend.widths, "places": fitted.places}
    for name in _CYCLES:
        own |= {f"{name}.{n}": x for n, x in enumerate(getattr(encoder, name))}
    for name, graph in (("neighbours", members.neighbours), ("graph", fitted.graph)):
        own |= {f"{name}.{part}": getattr(graph, part, None) for part in _SPARSE}
    modules, arrays = describe(nn.Sequential(members.networks))
    settings = ("window", "horizon", "period", "level", "encoding", "seed")
    description = {
        "settings": {name: getattr(forecaster, name) for name in settings},
        "options": asdict(fitted.options),
        "layout": asdict(fitted.layout),
        "shape": fitted.shape,
        "window": encoder.window,
        "periods": encoder.periods,
        "weights": fitted.blend.weights,
        "positive": fitted.positive,
        "extrapolates": members.extrapolates,
    }
    arrays |= {f"forecaster.{name}": x for name, x in own.items() if x is not None}
    folder.write(path, {"host": "forecast", "forecaster": description, "modules": modules}, arrays)


def load(path: str | PathLike[str], like: Any = None) -> Forecaster:
    if like is not None:
        raise ValueError("The folder holds a forecaster, which needs no `like`.")
    contents, arrays = folder.read(path, backend.get("numpy"))
    with backend.using("numpy"):
        networks = rebuild(contents.get("modules"), arrays, None).eval()
    own = {name.removeprefix("forecaster."): x for name, x in arrays.items()}
    try:
        return _rebuilt(contents["forecaster"], own, convert(networks, backend.current().name))
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"The forecaster's description is damaged: {error!r}") from error


def _rebuilt(saved: dict[str, Any], arrays: dict[str, np.ndarray], networks: Any) -> Forecaster:
    nodes, periods = saved["shape"][1], tuple(saved["periods"])
    neighbours, graph = (_sparse(arrays, name, nodes) for name in ("neighbours", "graph"))
    if not saved["weights"].keys() <= set(NAMES):
        raise ValueError(f"unknown members {list(saved['weights'])}")
    forecaster = Forecaster(**saved["settings"], **saved["options"])
    own: dict[str, Any] = {name: arrays[name] for name in _ENCODER}
    own |= {name: [arrays[f"{name}.{n}"] for n in range(len(periods))] for name in _CYCLES}
    encoder = Encoder(saved["window"], forecaster.horizon, periods, **own)
    forecaster._fitted = Fitted(
        Layout(**saved["layout"] | {"clock": Clock(**saved["layout"]["clock"])}),
        Options(**saved["options"]),
        tuple(saved["shape"]),
        Members(
            encoder,
            neighbours,
            networks=list(networks),
            extrapolates=bool(saved["extrapolates"]),
            **{name: arrays[name] for name in _MEMBERS},
        ),
        Blend(saved["weights"], arrays["errors"], arrays["widths"]),
        saved["positive"],
        graph,
        arrays.get("places"),
    )
    forecaster.graph = graph if graph is None else NamedGraph(graph, saved["layout"]["nodes"])
    return forecaster


def _sparse(arrays: dict[str, np.ndarray], name: str, nodes: int) -> Any:
    if f"{name}.data" not in arrays:
        return None
    matrix = csr_array(tuple(arrays[f"{name}.{part}"] for part in _SPARSE), (nodes, nodes))
    matrix.check_format()
    return matrix
