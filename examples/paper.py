"""Repeat the experiments of the Graph Tensor Networks paper (section 7), beside baselines.

python examples/paper.py air --data DIR --backend pytorch

DIR holds the task's files; paper_data.py says which, and where they are published.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import tensorly as tl

import gtnly as gt
import paper_data
from gtnly import nn

#: The hidden features, and each side of the TT layer's output. They give Table 1's parameters.
SIZES = {"eeg": (8, 3), "temperature": (32, 2), "air": (8, 2)}


def gtn(graph, shape, hidden, side):
    """Figure 13: a GTN layer over time and nodes, a Tensor-Train layer, and a dense output."""
    steps, nodes, variables = shape
    shifts = {"time": gt.graphs.time_decay(steps, 0.9), "node": gt.graphs.gcn(graph)}
    return nn.Sequential(
        nn.GTN(
            domains={name: gt.Scaled(shift, trainable=True) for name, shift in shifts.items()},
            features={"variable": gt.Dense(variables, hidden)},
            bias=False,
            activation="tanh",
        ),
        nn.Flatten(),
        nn.Linear(gt.TT((steps, nodes, hidden), (side,) * 3, rank=2), activation="tanh"),
        nn.Linear(gt.Dense(side**3, nodes)),
    )


def rnn(graph, shape, hidden, side):
    """A recurrent layer over time, which sees all nodes as one vector, and dense layers."""
    steps, nodes, variables = shape
    recurrent = nn.GRU(nodes * variables, hidden)
    return nn.Sequential(nn.Flatten(2), recurrent, *dense(steps * hidden, side, nodes))


def gcn(graph, shape, hidden, side):
    """A graph convolution, which sees all steps as one vector, and dense layers."""
    steps, nodes, variables = shape
    return nn.Sequential(
        lambda x: gt.ops.transpose(x, (0, 2, 1, 3)),
        nn.Flatten(2),
        nn.gcn(graph, steps * variables, hidden, bias=False, activation="tanh"),
        # The paper's count for temperature needs 27 units here, where its other models have 8.
        *dense(nodes * hidden, 3 if hidden == 32 else side, nodes),
    )


def dense(inputs, side, nodes):
    first = nn.Linear(gt.Dense(inputs, side**3), activation="tanh")
    return nn.Flatten(), first, nn.Linear(gt.Dense(side**3, nodes))


def forecasts(task, seed, forecaster):
    """Return the naive forecasts of the test targets, and maybe the Forecaster's."""
    x, y = task.test
    target, start = task.readings[..., 0], len(task.readings) - len(y)
    mean = np.nanmean(target[: int(0.7 * len(target))])
    usual = np.array([np.nanmean(target[n : start : task.period], 0) for n in range(task.period)])
    found = {
        "last value": x[:, -1, :, 0],
        "seasonal mean": (usual[np.arange(start, len(target)) % task.period] - mean) / task.unit,
    }
    if forecaster:
        model = gt.Forecaster(x.shape[1], 1, task.graph, task.period, seed=seed)
        result = gt.forecast.backtest(model, task.readings)
        found["Forecaster"] = (result.forecasts.mean[:, 0] - mean) / task.unit
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--data", required=True, type=Path, metavar="DIR")
    parser.add_argument("--backend", default="numpy", choices=gt.backend.NAMES)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-forecaster", dest="forecaster", action="store_false")
    args = parser.parse_args()
    tl.set_backend(args.backend)
    classes, task = args.task == "eeg", None
    scores, parameters = defaultdict(list), {}
    for seed in range(args.seed, args.seed + args.seeds):
        try:
            read = getattr(paper_data, args.task)
            task = read(args.data, seed % 5) if classes else task or read(args.data)
        except (OSError, ValueError) as error:
            parser.error(str(error))
        (x, y), outputs = task.test, {}
        for build in (gtn, rnn, gcn):
            gt.seed(seed)
            name, model = build.__name__.upper(), build(task.graph, x.shape[1:], *SIZES[args.task])
            settings = {"epochs": args.epochs, "patience": args.epochs, "schedule": "cosine"}
            loss = "binary_cross_entropy" if classes else "mse"
            gt.fit(model, task.train, validation=task.validation, loss=loss, lr=0.003, **settings)
            outputs[name], parameters[name] = gt.predict(model, x), model.num_parameters()
        if classes:
            outputs["each student's usual answer"] = task.train[1].mean(0) - 0.5
            outputs["the usual answer"] = task.train[1].mean() - 0.5
        else:
            outputs |= forecasts(task, seed, args.forecaster)
        for name, output in outputs.items():
            score = 100 * np.mean((output > 0) == y) if classes else np.nanmean((output - y) ** 2)
            scores[name].append(float(score))

    metric = "accuracy" if classes else "mse"
    print(f"{f'Test {metric}, {args.seeds} seeds':<30}{'mean':>10}{'s.d.':>10}{'parameters':>12}")
    results = {}
    for name, values in scores.items():
        mean, deviation, count = np.mean(values), np.std(values), parameters.get(name)
        print(f"{name:<30}{mean:>10.4f}{deviation:>10.4f}{count or '':>12}")
        results[name] = {metric: mean, "deviation": deviation, "parameters": count}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
