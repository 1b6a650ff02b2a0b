"""Jobs that give the same results alone and among workers: `workers.py FOLDER BACKEND JOB...`.

Each process writes what each job returns to FOLDER/JOB-RANK.json.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import tensorly as tl

import gtnly as gt
from gtnly import ops
from helpers import air_data, air_model, line_data, line_model, normal

RANK = int(os.environ.get("RANK", 0))
SIZE = int(os.environ.get("WORLD_SIZE", 1))


def outcome(model, history):
    weights = np.concatenate([ops.to_numpy(x).ravel() for x in model.parameters().values()])
    return {**history, "weights": weights.tolist()}


def gappy(samples):
    """Targets with scattered gaps, and a stretch so long that a worker's part can have none."""
    x, y = air_data(samples)
    y[normal(*y.shape) > 0.5] = np.nan
    y[16:27] = np.nan
    return x, y


def masked(folder, **options):
    """The last batch has one sample, so one worker has none."""
    gt.seed(RANK)  # the leader's weights and order must prevail
    model = air_model(gt.nn.Dropout(0.2))
    settings = {"validation": gappy(41), "metrics": "rmse", "batch_size": 7, "lr": 0.01, "clip": 1}
    return outcome(model, gt.fit(model, gappy(71), epochs=3, **settings | options))


def in_order(folder):
    return masked(folder, shuffle=False, batch_size=16, compile=False)


def jit(folder):
    model = line_model()
    return outcome(model, gt.fit(model, line_data(48), batch_size=12, epochs=2, compile="jit"))


def own_loss(folder):
    model, loss = air_model(), lambda prediction, y: ops.mean(ops.abs(prediction - y))
    return outcome(
        model, gt.fit(model, gappy(40), loss=loss, batch_size=8, shuffle=False, epochs=2)
    )


class Unused(gt.Module):
    def __init__(self):
        self.used, self.idle = line_model(3, 3), line_model()

    def forward(self, x):
        return self.used(x)


def classes(folder):
    """One full batch, a weight that gets no gradient, and a callback that stops one worker."""
    model, x = Unused(), normal(33, 3)
    options = {"loss": "cross_entropy", "metrics": "accuracy", "batch_size": 99, "lr": 0.1}
    last = RANK == SIZE - 1
    history = gt.fit(
        model, (x, x.argmax(1)), callbacks=lambda _, h: last and h.epochs == 4, **options
    )
    return outcome(model, history)


def stream(folder, sharded=False):
    (x, y), model = line_data(45), line_model()
    y[10:20:2] = np.nan
    parts = [np.arange(n, min(n + 11, 45)) for n in range(0, 45, 11)]
    parts = [rows[RANK::SIZE] if sharded else rows for rows in parts]
    batches = [(x[rows], y[rows]) for rows in parts if len(rows)]
    options = {"validation": batches, "schedule": "linear", "lr": 0.05, "epochs": 2}
    return outcome(model, gt.fit(model, batches, **options))


def sharded_stream(folder):
    return stream(folder, sharded=True)


def refusals(folder):
    (x, y), messages = line_data(), []
    gt.save(line_model(), folder / "taken")
    broken = np.where(np.arange(50)[:, None] == 49, np.nan, x)
    for data, options in [
        ((x + RANK, y), {}),
        ((x, y), {"checkpoint": folder / ("taken" if RANK == 0 else "free")}),
        ((broken, y), {"shuffle": False}),
        ((x + RANK, y), {"distributed": False}),
    ]:
        try:
            gt.fit(line_model(), data, epochs=1, **options)
            messages.append("")
        except ValueError as error:
            messages.append(str(error))
    return messages


def resumed(folder, dies=False):
    steps = iter(range(10**6))

    def schedule(done):  # it is asked before each run of steps
        if dies and RANK == 1 and done > 0.7 and next(steps) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 - done

    name = "whole" if "whole" in sys.argv else "killed"
    return masked(folder, schedule=schedule, checkpoint=folder / name, resume=True)


def whole(folder):
    return resumed(folder)


def killed(folder):
    return resumed(folder, dies=True)


def hosted(folder):
    """Wrapped layers in the user's own DDP and FSDP models."""
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    import gtnly.torch
    from catalogue import LAYERS, sample

    def sharded(net, **options):
        mesh = init_device_mesh("cpu", (SIZE,))
        fully_shard(net[0], mesh=mesh, **options)
        return fully_shard(net, mesh=mesh, **options)

    gt.teams.team_for(torch.ones(1))
    narrow = {"mp_policy": MixedPrecisionPolicy(torch.bfloat16)}
    ways = {
        "ddp": torch.nn.parallel.DistributedDataParallel,
        "fsdp": sharded,
        "narrow": lambda net: sharded(net, **narrow),
    }
    losses = {}
    for way, name in ((a, b) for a in ways for b in ("air", "shifts", "conv2d", "tied embedding")):
        gt.seed(0)
        net = torch.nn.Sequential(
            gtnly.torch.wrap(LAYERS[name][0]()), torch.nn.ELU(inplace=True)
        ).eval()
        net, x = ways[way](net) if SIZE > 1 else net, torch.tensor(sample(name, 8))
        optimizer = torch.optim.SGD(net.parameters(), 0.3)
        for _ in range(3):
            optimizer.zero_grad()
            net(x[RANK::SIZE]).square().mean().backward()
            optimizer.step()
        losses[f"{way} {name}"] = net(x).float().square().mean().item()
    return losses


def compressed(folder, **options):
    import torch

    torch.manual_seed(0)
    sizes = [(24, 48), (48, 48), (48, 48), (48, 8)]
    blocks = [torch.nn.Sequential(torch.nn.Linear(*pair), torch.nn.Tanh()) for pair in sizes]
    model, read = torch.nn.Sequential(*blocks), set()

    class Batches(list):
        def __getitem__(self, n):
            read.add(n)
            return super().__getitem__(n)

    x = torch.tensor(normal(49, 64, 24) * np.geomspace(3, 0.03, 24) + 1).float()
    small, report = gt.compress(model, 0.35, calibration=Batches(x[1:]), heal=10, **options)
    error = (small(x[0]) - model(x[0])).norm() / model(x[0]).norm()
    return {"error": error.item(), "keep": report.keep, "drift": report.drift, "read": sorted(read)}


def compressed_by_blocks(folder):
    return compressed(folder, by_blocks=True)


def forecast(folder):
    from gtnly.cli import main

    table = folder / f"readings-{RANK}.csv"
    readings = np.sin(np.arange(120)[:, None] / 3 + np.arange(3)) + normal(120, 3).cumsum(0) / 9
    np.savetxt(table, readings, delimiter=",", header="a,b,c", comments="")
    out = folder / f"forecast-{RANK}"
    assert main(["forecast", str(table), "--backend", "pytorch", "--out", str(out)]) == 0
    return out.exists() and json.loads((out / "metrics.json").read_text())


def run(folder, jobs):
    for job in jobs:
        gt.seed(0)
        (folder / f"{job}-{RANK}.json").write_text(json.dumps(globals()[job](folder)))


def tensorflow_strategy():
    """Return a strategy over two devices of this process, or over the cluster in TF_CONFIG."""
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    if "TF_CONFIG" in os.environ:
        return tf.distribute.MultiWorkerMirroredStrategy()
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


if __name__ == "__main__":
    tl.set_backend(sys.argv[2])
    if sys.argv[2] == "tensorflow":
        with tensorflow_strategy().scope():
            run(Path(sys.argv[1]), sys.argv[3:])
    else:
        run(Path(sys.argv[1]), sys.argv[3:])
