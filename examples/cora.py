"""Classify the papers of the Cora citation graph with a GCN made of GTN layers.

python examples/cora.py --data DIR [--backend NAME]

DIR holds cora_planetoid.npz, with the arrays x, y, edges, train, val and test: Cora (Sen et al.,
2008) in the Planetoid split (Yang et al., 2016), as published at github.com/tkipf/gcn. The settings
are Kipf and Welling's, who report 81.5%. The last line of output is JSON.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tensorly as tl

import gtnly as gt


def accuracy(cora, seed):
    gt.seed(seed)
    words = cora["x"] / np.maximum(cora["x"].sum(axis=1, keepdims=True), 1)
    x, labels = words[None].astype("float32"), cora["y"]  # the whole graph is one sample

    def known(split):
        """Return the labels of one split's nodes, and NaN for the others."""
        y = np.full((1, len(labels)), np.nan)
        y[0, cora[split]] = labels[cora[split]]
        return y

    shift = gt.graphs.gcn(cora["edges"], nodes=len(labels))
    model = gt.nn.Sequential(
        gt.nn.Dropout(0.5),
        gt.nn.GTN({"paper": shift}, {"word": gt.Dense(x.shape[-1], 16)}, activation="relu"),
        gt.nn.Dropout(0.5),
        gt.nn.GTN({"paper": shift}, {"topic": gt.Dense(16, int(labels.max()) + 1)}),
    )
    optimizer = gt.train.Adam(0.01, weight_decay=5e-4)
    data = {"data": (x, known("train")), "validation": (x, known("val"))}
    gt.fit(model, **data, loss="cross_entropy", optimizer=optimizer, epochs=200, patience=200)
    return gt.evaluate(model, (x, known("test")), loss="cross_entropy", metrics="accuracy")[
        "accuracy"
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", required=True, metavar="DIR", type=Path)
    parser.add_argument("--backend", default="numpy", choices=gt.backend.NAMES)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if not (file := args.data / "cora_planetoid.npz").is_file():
        parser.error(f"There is no file {file}.")
    cora = dict(np.load(file))
    tl.set_backend(args.backend)
    scores = []
    for seed in range(args.seeds):
        scores.append(accuracy(cora, seed))
        print(f"seed {seed}: test accuracy {scores[-1]:.3f}", flush=True)
    print(json.dumps({"accuracy": round(float(np.mean(scores)), 4), "backend": args.backend}))


if __name__ == "__main__":
    main()
