"""Time the same layers through each interface: gt.fit and gt.predict, and the hosts' own loops.

python benchmarks/interfaces.py [--only NAME ...] [--each]

Shapes are drawn at random. Each figure is a time over that of gtnly's own interface on PyTorch.
Training is the median epoch after the first, with Adam; inference goes from NumPy to NumPy.
"""

import argparse
import statistics
import time
from functools import partial

import keras
import numpy as np
import torch

import gtnly as gt
import gtnly.keras
import gtnly.torch
from timing import print_row, race

BATCHES, EPOCHS = 8, 4


def drawn(name, large, rng):
    """Return a layer, and the shape of a batch."""

    def size(small, big):
        return int((big if large else small) * rng.uniform(0.7, 1.4))

    if name.startswith("GTN"):
        steps, nodes, ins, outs = size(6, 12), size(20, 600), size(8, 24), size(8, 24)
        places = rng.random((nodes, 2))
        graph = gt.graphs.from_features(places, k=6) if "sparse" in name else places @ places.T
        shifts = [gt.graphs.time_decay(steps), gt.graphs.gcn(graph)]
        # In a first layer, gt.fit would apply the shifts to the data once, and never again.
        layer = gt.nn.Sequential(gt.Dense(ins, ins), gt.nn.GTN(shifts, [gt.Dense(ins, outs)]))
        return layer, (size(16, 16), steps, nodes, ins)
    ins, outs, rank = size(256, 2048), size(256, 2048), size(4, 12)
    if name == "Conv":
        layer = gt.nn.Conv2d(ins // 16, outs // 16, 3, "tucker", keep=0.2, padding=1)
        return layer, (size(8, 16), size(8, 28), size(8, 28), ins // 16)
    if name == "LSTM":
        layer = gt.nn.LSTM(ins, outs // 8, operator=partial(gt.TT, rank=rank))
        return layer, (size(8, 64), size(10, 16), ins)
    operator = gt.TT(ins, outs, rank) if name == "TT" else gt.CP(ins, outs, 8 * rank)
    return gt.nn.Linear(operator), (size(16, 1024), ins)


def native(backend, layer, x, y, batch):
    """Return functions that train, calling `tick` after each epoch, and that predict."""
    model = gt.convert(layer, backend)

    def train(tick):
        gt.fit(model, (x, y), epochs=EPOCHS, batch_size=batch, callbacks=tick, progress=False)

    return train, lambda: gt.predict(model, x, batch)


def in_torch(layer, x, y, batch):
    module, x, y = gtnly.torch.wrap(layer), torch.from_numpy(x), torch.from_numpy(y)

    def train(tick):
        optimizer = torch.optim.Adam(module.parameters())
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(x)).split(batch):
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(module(x[rows]), y[rows]).backward()
                optimizer.step()
            tick()

    return train, torch.no_grad()(lambda: torch.cat([*map(module, x.split(batch))]).numpy())


def in_keras(layer, x, y, batch):
    model = keras.Sequential([keras.Input(x.shape[1:]), gtnly.keras.wrap(layer)])
    model.compile("adam", "mse")

    def train(tick):
        callback = keras.callbacks.LambdaCallback(on_epoch_end=tick)
        model.fit(x, y, batch, EPOCHS, verbose=0, callbacks=[callback])

    return train, lambda: model.predict(x, batch, verbose=0)


INTERFACES = {
    "PyTorch": partial(native, "pytorch"),
    "NumPy": partial(native, "numpy"),
    "TensorFlow": partial(native, "tensorflow"),
    "torch.wrap": in_torch,
    "keras.wrap": in_keras,
}


def epoch(train):
    ends = []
    train(lambda *_: ends.append(time.perf_counter()))
    return float(np.median(np.diff(ends)))


def timed(layer, shape, rng):
    """Return each interface's seconds for a batch, in training and in inference."""
    batches = BATCHES * (1 if np.prod(shape) > 2**18 else 16)
    x = rng.standard_normal((batches * shape[0], *shape[1:]), "float32")
    y = rng.standard_normal((len(x), *gt.predict(layer, x[:1]).shape[1:]), "float32")
    ways = {name: make(layer, x, y, shape[0]) for name, make in INTERFACES.items()}
    training = {name: epoch(train) for name, (train, _) in ways.items()}
    inference = race({name: predict for name, (_, predict) in ways.items()}, rounds=3)
    return [{name: t / batches for name, t in times.items()} for times in (training, inference)]


def main():
    names = ["GTN-sparse", "GTN-dense", "TT", "CP", "Conv", "LSTM"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--each", action="store_true", help="print every case's milliseconds")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--cases", type=int, default=2, help="for each layer and size")
    args = parser.parse_args()
    others = list(INTERFACES)[1:]
    print_row("Layer", "Size", "PyTorch, ms a batch", *others, header=True)
    for name in args.only:
        for large in (False, True):
            rng, runs = np.random.default_rng(args.seed), []
            for _ in range(args.cases):
                layer, shape = drawn(name, large, rng)
                runs.append(timed(layer, shape, rng))
                for times in runs[-1] if args.each else ():
                    print(f"  {shape}:", ", ".join(f"{k} {t * 1e3:.2f}" for k, t in times.items()))
            means = [
                {key: statistics.geometric_mean(run[key] for run in phase) for key in INTERFACES}
                for phase in zip(*runs, strict=True)
            ]
            print_row(
                name,
                "large" if large else "small",
                "; ".join(f"{m['PyTorch'] * 1e3:.2g}" for m in means),
                *("; ".join(f"{m[key] / m['PyTorch']:.1f}" for m in means) for key in others),
            )


if __name__ == "__main__":
    main()
