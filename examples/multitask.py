"""Learn many related tasks from a few examples of each, by sharing a factorized task mode.

python examples/multitask.py [--backend NAME]

The tasks are simulated: each of 24 has its own convolution and its own dense layer, which are
mixtures of three that all tasks share. The score is the test error over the targets' variance, and
validation chooses each model's epoch. The last line of output is JSON.
"""

import json

import numpy as np

import gtnly as gt
from arguments import parsed
from gtnly import nn

TASKS, STEPS, CHANNELS = 24, 8, 3
RANKS = {
    "dense": (None, None),
    "cp": (8, 4),
    "tucker": ((3, 3, 3, 2), (3, 3, 1)),
    "tt": ((3, 6, 3), 3),
}


def network(format):
    first, second = RANKS[format]
    return nn.Sequential(
        nn.MultitaskConv(CHANNELS, 2, (3,), TASKS, format, rank=first, activation="tanh"),
        nn.Flatten(2),
        nn.MultitaskLinear(2 * (STEPS - 2), 1, TASKS, format, rank=second),
    )


def simulated(rng, counts):
    """Return pairs of signals (samples, tasks, steps, channels) and targets (samples, tasks)."""
    mixtures = np.array([1, 0, 0]) + 0.4 * rng.normal(size=(TASKS, 3))
    kernels = np.tensordot(mixtures, rng.normal(size=(3, 2, CHANNELS, 3)) / 5, 1)
    weights = np.tensordot(mixtures, rng.normal(size=(3, STEPS - 2, 2)) / 2, 1)
    for count in counts:
        x = rng.normal(size=(count, TASKS, STEPS, CHANNELS))
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
        y = np.einsum(
            "ntso,tso->nt", np.tanh(np.einsum("ntsck,tock->ntso", windows, kernels)), weights
        )
        yield x, y + 0.1 * rng.normal(size=y.shape)


def main():
    args = parsed(__doc__, data=False, samples=30, epochs=400)
    train, validation, test = simulated(np.random.default_rng(args.seed), (args.samples, 10, 500))
    results = {}
    for format in RANKS:
        model, name = network(format), "separate" if format == "dense" else format
        gt.fit(
            model, train, validation=validation, epochs=args.epochs, patience=args.epochs, lr=0.03
        )
        results[name] = gt.evaluate(model, test)["loss"] / test[1].var()
        print(f"{name:<10}{results[name]:.3f}  {model.num_parameters():,} parameters")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
