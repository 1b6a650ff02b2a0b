"""Train PyTorch Geometric Temporal's models for a given time, on the forecaster's split.

They get the standardized target, any numeric covariates and the time of day. Their rate decays
over the time allowed, and the best of ten checks on validation data is scored.
"""

import copy
import importlib
import importlib.util
import sys
import time
import types

import numpy as np
import pandas as pd
import torch

from gtnly.forecast import sources
from gtnly.forecast.encoder import ahead, sliding


def model_class(module, name):
    """Import one model alone, since the package's own imports need torch_sparse."""
    root = "torch_geometric_temporal"
    if root not in sys.modules:
        (path,) = importlib.util.find_spec(root).submodule_search_locations
        for package in ("", ".nn", ".nn.attention", ".nn.recurrent"):
            sys.modules[root + package] = types.ModuleType(root + package)
            sys.modules[root + package].__path__ = [path + package.replace(".", "/")]
    return getattr(importlib.import_module(f"{root}.nn.{module}"), name)


class Mtgnn(torch.nn.Module):
    """With the settings that its authors give for traffic."""

    def __init__(self, graph, window, horizon, features):
        super().__init__()
        nodes = graph.shape[0]
        self.inner = model_class("attention.mtgnn", "MTGNN")(
            *(True, True, 2, nodes, [2, 3, 6, 7], 7, 0.3, min(20, nodes), 40, 1, 32, 32, 64, 128),
            *(window, features, horizon, 3, 0.05, 3, True),
        )

    def forward(self, x):
        return self.inner(x.permute(0, 3, 2, 1))[..., 0]


class A3tgcn(torch.nn.Module):
    """As in the library's own example."""

    def __init__(self, graph, window, horizon, features):
        super().__init__()
        self.edges = torch.tensor(np.array(graph.tocoo().coords), dtype=torch.long)
        self.weights = torch.tensor(graph.data, dtype=torch.float32)
        self.inner = model_class("recurrent.attentiontemporalgcn", "A3TGCN2")(
            features, 32, window, 32
        )
        self.out = torch.nn.Linear(32, horizon)

    def forward(self, x):
        hidden = self.inner(x.permute(0, 2, 3, 1), self.edges, self.weights)
        return self.out(hidden.relu()).transpose(1, 2)


def rmse(name, forecaster, result, seconds):
    readings, start, window = result.readings, result.origins.start, forecaster.window
    names, labels = readings.layout.variables or [""], readings.layout.labels
    values = readings.values[..., [n for n, x in enumerate(names) if x not in labels and x != "No"]]
    mean, scale = np.nanmean(values[:start], (0, 1)), np.nanstd(values[:start], (0, 1))
    values = (values - mean) / scale
    filled = pd.DataFrame(values.reshape(len(values), -1)).ffill().fillna(0).to_numpy()
    period = (forecaster.period or readings.layout.clock.cycles())[0]
    phase = (np.arange(len(values)) % period / period)[:, None].repeat(values.shape[1], 1)
    x = sliding(np.dstack([filled.reshape(values.shape), phase]).astype("float32"), window)
    y = ahead(values[..., 0].astype("float32"), forecaster.horizon)

    torch.manual_seed(0)
    graph = sources.graph(forecaster.graph, readings, forecaster.encoding)[0]
    model = {"MTGNN": Mtgnn, "A3TGCN2": A3tgcn}[name](graph, window, y.shape[1], x.shape[3])

    def misses(origins):
        change = model(torch.tensor(x[origins - window])) - torch.tensor(y[origins])
        return change[~change.isnan()]

    def score(origins):
        model.eval()
        with torch.no_grad():
            parts = [misses(part) for part in np.array_split(origins, len(origins) // 32 + 1)]
        return float(torch.cat(parts).square().mean().sqrt() * scale[0])

    optimizer, rng = torch.optim.Adam(model.parameters()), np.random.default_rng(0)
    cut, used, best = int(0.9 * start), 0.0, (np.inf, None)
    for check in range(1, 11):  # the checks' own time is not counted
        model.train()
        while used < seconds * check / 10:
            before = time.perf_counter()
            optimizer.param_groups[0]["lr"] = 0.003 * (1 - used / seconds)
            optimizer.zero_grad()
            errors = misses(rng.integers(window, cut - y.shape[1], 16))
            torch.nn.functional.huber_loss(errors, torch.zeros_like(errors)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
            used += time.perf_counter() - before
        if (error := score(np.arange(cut, start - y.shape[1], 2))) < best[0]:
            best = error, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return score(np.array(result.origins))
