"""Time `gt.fit` on the paper's air model against the same model written in PyTorch.

python benchmarks/fit_air.py --data DIR

Each timing is a new process that builds the model and trains it for ten epochs in batches of 32.
It includes all set-up (planning, recording, compiling and moving data), but not imports or
reading the files. Without --data, random numbers of the same shape are used.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse
import tensorly as tl

import gtnly as gt
import gtnly.graphs
import gtnly.train  # before the clock starts, as the peer's imports are
from timing import print_row

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import paper_data

EPOCHS, BATCH = 10, 32
PEERS = ("factorized", "reconstructed")  # tltorch's two ways to apply a TT layer


def air_model(graph, shape):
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


def train_gtnly(backend, x, y, graph):
    tl.set_backend(backend)
    start = time.perf_counter()
    gt.seed(0)
    history = gt.fit(air_model(graph, x.shape[1:]), (x, y), epochs=EPOCHS, batch_size=BATCH)
    return time.perf_counter() - start, history["loss"][-1]


def train_peer(implementation, x, y, graph):
    import tltorch
    import torch
    from tensorly.tenalg import multi_mode_dot

    tl.set_backend("pytorch")
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its first use imports much
    shifts = [gt.graphs.time_decay(6, 0.9).dense(), gt.graphs.gcn(graph).dense()]
    start = time.perf_counter()
    torch.manual_seed(0)
    features, output = torch.nn.Linear(27, 8), torch.nn.Linear(8, 12)
    tt = tltorch.FactorizedLinear(
        (6, 12, 8),
        (2, 2, 2),
        factorization="blocktt",
        rank=(1, 2, 2, 1),
        implementation=implementation,
    )
    optimizer = torch.optim.Adam(torch.nn.ModuleList([features, tt, output]).parameters())
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    for _ in range(EPOCHS):
        total = 0.0
        for rows in torch.randperm(len(x)).split(BATCH):
            hidden = multi_mode_dot(x[rows], [*shifts, features.weight], modes=[1, 2, 3])
            hidden = torch.tanh(hidden + features.bias).flatten(1)
            loss = torch.nn.functional.mse_loss(output(torch.tanh(tt(hidden))), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(rows)
    return time.perf_counter() - start, total / len(x)


def write_data(data, folder):
    if data:
        air = paper_data.air(Path(data))
        # Fill the targets' gaps, so that the peer needs no masking.
        x, y = (
            air.train[0],
            np.where(np.isnan(air.train[1]), air.train[0][:, -1, :, 0], air.train[1]),
        )
        graph = air.graph
    else:
        x = np.random.default_rng(0).standard_normal((24_538, 6, 12, 27), "float32")
        y, graph = x[:, -1, :, 0], gt.graphs.grid(3, 4)
    np.savez(
        folder / "air.npz",
        x=np.ascontiguousarray(x),
        y=y,
        graph=scipy.sparse.csr_array(graph).toarray(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", metavar="DIR")
    parser.add_argument("--backends", nargs="+", default=["numpy", "pytorch", "tensorflow"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        name, folder = args.one
        train = train_peer if name in PEERS else train_gtnly
        print(json.dumps(train(name, **np.load(Path(folder) / "air.npz"))))
        return

    results = {name: [] for name in (*PEERS, *args.backends)}
    with tempfile.TemporaryDirectory() as folder:
        write_data(args.data, Path(folder))
        for _ in range(args.rounds):
            for name, runs in results.items():
                command = [sys.executable, __file__, "--one", name, folder]
                child = subprocess.run(command, capture_output=True, text=True, check=False)
                if child.returncode:
                    sys.exit(child.stderr)
                runs.append(json.loads(child.stdout.splitlines()[-1]))
    seconds = {name: statistics.median(t for t, _ in runs) for name, runs in results.items()}
    print_row("Trainer", "Seconds", "Speed-up", "Last epoch's loss", header=True)
    for name, runs in results.items():
        label = f"PyTorch with tltorch, {name}" if name in PEERS else f"gtnly on {name}"
        speed_up = min(seconds[peer] for peer in PEERS) / seconds[name]
        print_row(label, f"{seconds[name]:.2f}", f"{speed_up:.1f}×", f"{runs[-1][1]:.4f}")


if __name__ == "__main__":
    main()
