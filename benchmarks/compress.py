"""Compress pretrained models with default settings, beside weight-only TT-SVD and whitened SVD.

python benchmarks/compress.py TASK --data DIR [--no-heal] [--format NAME] [--only gtnly]
"""

import argparse
import copy
import ctypes
import tempfile
import threading
import time
from pathlib import Path

import torch
from transformers.pytorch_utils import Conv1D

import gtnly as gt
from compress_tasks import TASKS
from timing import print_row, race


def selected(model, include):
    """Return the layers that gtnly selects, with a view of each weight as a matrix (out, in)."""
    report = gt.compress(model, 0.5, include=include, dry_run=True)[1]
    layers = [model.get_submodule(x.name) for x in report.layers if x.format != "dense"]
    return {
        m: m.weight.data.T if isinstance(m, Conv1D) else m.weight.data.flatten(1)
        for m in layers
        if not isinstance(m, torch.nn.Embedding)
    }


def tt_svd(task):
    model = copy.deepcopy(task.model)
    for matrix in selected(model, task.include).values():
        matrix.copy_(gt.decompose.matrix(matrix, "tt", keep=task.keep).dense())
    return model


def whitened_svd(task, batches=16):
    """The one-shot step of SVD-LLM: at equal shares, the least error on each layer's outputs."""
    model = copy.deepcopy(task.model)
    layers, moments, masks = selected(model, task.include), {}, []

    def gather(layer, inputs, y):
        y = y.movedim(1, -1) if isinstance(layer, torch.nn.Conv2d) else y
        y = y if layer.bias is None else y - layer.bias
        y = y[masks[-1].bool()] if masks[-1] is not None and masks[-1].shape == y.shape[:-1] else y
        rows = y.flatten(0, -2)
        moments[layer] = moments.get(layer, 0) + (rows.T @ rows).double()

    hooks = [layer.register_forward_hook(gather) for layer in layers]
    for batch in task.calibration[:: max(1, len(task.calibration) // batches)]:
        masks.append(batch.get("attention_mask"))
        model(**batch)
    for (layer, matrix), hook in zip(layers.items(), hooks, strict=True):
        hook.remove()
        rank = int(task.keep * matrix.numel() / sum(matrix.shape))
        basis = torch.linalg.eigh(moments[layer]).eigenvectors[:, -rank:].float()
        matrix.copy_(basis @ (basis.T @ matrix))
    return model


class Memory(threading.Thread):
    """Follows the process's resident memory, on Linux."""

    def __init__(self):
        super().__init__(daemon=True)
        ctypes.CDLL(None).malloc_trim(0)
        self.first = self.peak = self.now()
        self.start()

    def now(self):
        return 4096 * int(Path("/proc/self/statm").read_text().split()[1])

    def run(self):
        while True:
            self.peak = max(self.peak, self.now())
            time.sleep(0.02)


def compressed(task, **options):
    """Return the model after a save and reload, having printed its report, time and memory."""
    batch = task.calibration[len(task.calibration) // 2]
    with torch.no_grad():
        task.model(**batch)  # its weights are mapped from a file, and count once they are read
    memory, options = (
        Memory(),
        {"calibration": task.calibration, "include": task.include, **options},
    )
    small, report = gt.compress(task.model, task.keep, **options)
    peak, size = (memory.peak - memory.first + report.bytes[0]) / 1e6, report.bytes[0] / 1e6
    with tempfile.TemporaryDirectory() as folder:
        gt.save(small, folder)
        small = gt.load(folder)
    with torch.no_grad():
        times = race({"old": lambda: task.model(**batch), "new": lambda: small(**batch)})
    print(f"{report}\n\n{report.seconds:.0f} s; peak {peak:,.0f} MB for a model of {size:,.0f} MB")
    print(f"Inference is {times['old'] / times['new']:.2f}× as fast\n")
    return small


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument(
        "--data", type=Path, required=True, help="with wikitext2, sst2, imagenet_sample"
    )
    parser.add_argument("--no-heal", action="store_true")
    parser.add_argument("--only", choices=("gtnly", "baselines"))
    parser.add_argument("--format")
    arguments = parser.parse_args()
    task, makers = TASKS[arguments.task](arguments.data), {}
    if arguments.only != "baselines":
        small = compressed(task, heal=not arguments.no_heal, format=arguments.format)
        makers["gtnly"] = lambda task: small
    if arguments.only != "gtnly":
        makers |= {"Original": lambda task: task.model, "Whitened SVD": whitened_svd}
        makers["TT-SVD of the weights"] = tt_svd
    print_row("Model", task.metric, header=True)
    with torch.no_grad():
        for name, make in makers.items():
            print_row(name, f"{task.score(make(task)):.1f}")


if __name__ == "__main__":
    main()
