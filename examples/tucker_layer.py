"""Watch which mode of a Tucker Tensor Layer is being learned.

python examples/tucker_layer.py [--plot gradients.png]

The pictures are simulated: the class is which row is lit. The columns' factor has the largest
gradient at first, since nothing can be read until it has learned to add a row up. The last line of
output is JSON.
"""

import json

import numpy as np

import gtnly as gt
from arguments import parsed


def main():
    args = parsed(__doc__, data=False, epochs=15, plot="")
    rng = np.random.default_rng(args.seed)
    labels = rng.integers(16, size=3000)
    x = np.eye(16)[labels][:, :, None] + 0.5 * rng.normal(size=(3000, 16, 16))
    train, test = (x[:2000], labels[:2000]), (x[2000:], labels[2000:])

    layer = gt.nn.TuckerTensorLayer({"row": 16, "column": 16}, 64, (8, 8, 2), activation="relu")
    model = gt.nn.Sequential(layer, gt.nn.Linear(gt.Dense(64, 16)))
    norms = gt.models.ModeGradients(layer, train, "cross_entropy")
    norms(model)  # before the first step too
    gt.fit(model, train, loss="cross_entropy", epochs=args.epochs, lr=0.003, callbacks=norms)
    for name, values in norms.items():
        print(f"{name:<8}", *(f"{x:.1e}" for x in values[:8]))
    if args.plot:
        gt.plot.gradients(norms, args.plot)
    accuracy = gt.evaluate(model, test, loss="cross_entropy", metrics="accuracy")["accuracy"]
    print(
        json.dumps({"accuracy": accuracy, "parameters": layer.num_parameters(), "dense": 257 * 64})
    )


if __name__ == "__main__":
    main()
