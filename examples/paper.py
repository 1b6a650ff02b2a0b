"""Train the model of the Graph Tensor Networks paper (section 7) on its air-quality task.

python examples/paper.py air --data DIR --backend pytorch

DIR holds the UCI "Beijing Multi-Site Air Quality" files; see beijing_air.py.
"""

import argparse
import time

import numpy as np
import tensorly as tl

import beijing_air
import gtnly as gt


def paper_model(graph, shape):
    """Figure 13: a GTN layer over time and sites, a Tensor-Train layer, and a dense output."""
    steps, sites, variables = shape
    return gt.nn.Sequential(
        gt.nn.GTN(
            domains={"time": gt.graphs.time_decay(steps, 0.9), "site": gt.graphs.gcn(graph)},
            features={"variable": gt.Dense(variables, 8)},
            activation="tanh",
        ),
        gt.nn.Flatten(),
        gt.nn.Linear(gt.TT((steps, sites, 8), (2, 2, 2), rank=2), activation="tanh"),
        gt.nn.Linear(gt.Dense(8, sites)),
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["air"])
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--backend", default="numpy", choices=gt.backend.NAMES)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        air = beijing_air.load(args.data)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    tl.set_backend(args.backend)
    gt.seed(args.seed)
    model = paper_model(air.graph, air.train[0].shape[1:])
    print(model, end="\n\n")
    start = time.perf_counter()
    history = gt.fit(
        model,
        air.train,
        validation=air.validation,
        epochs=args.epochs,
        lr=0.003,
        schedule="cosine",
        patience=args.epochs,
    )
    print(
        f"{history.epochs} epochs on {args.backend} in {time.perf_counter() - start:.1f} s. "
        f"Training loss fell from {history['loss'][0]:.4f} to {history['loss'][-1]:.4f}.\n"
    )

    x, y = air.test
    print(f"{'Test error, next hour':<24}{'MSE (standardized)':>20}{'RMSE (µg/m³)':>16}")
    for name, forecast in [("GTN", gt.predict(model, x)), ("last value", x[:, -1, :, 0])]:
        mse = np.nanmean((forecast - y) ** 2)
        print(f"{name:<24}{mse:>20.4f}{air.unit * mse**0.5:>16.2f}")


if __name__ == "__main__":
    main()
