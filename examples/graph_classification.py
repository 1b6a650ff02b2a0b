"""Classify molecules and proteins with a graph network whose aggregation is a symmetric CP tensor.

python examples/graph_classification.py --data DIR [--backend NAME]

DIR holds MUTAG (Debnath et al., 1991) in the TU format, from graphlearning.io. PROTEINS (Borgwardt
et al., 2005) is scored too if it lies beside it. Each of ten folds is tested by the mean of three
networks, whose epochs are chosen on different parts of the other folds. The last line is JSON.
"""

import json

import numpy as np

import gtnly as gt
from arguments import folder_with, parsed

MODELS = {"cp": {}, "sum": {"aggregation": "sum"}, "no edges": {"depth": 0}}


def trained(graphs, labels, learn, check, epochs, options):
    model = gt.models.GraphClassifier(graphs.features.shape[2], labels.max() + 1, **options)
    gt.fit(
        model,
        (graphs[learn].inputs, labels[learn]),
        validation=(graphs[check].inputs, labels[check]),
        loss="cross_entropy",
        epochs=epochs,
        batch_size=max(32, learn.sum() // 12),
        optimizer=gt.train.AdamW(0.005, weight_decay=0.1),
        schedule="cosine",
        patience=epochs,
    )
    return model


def accuracies(folder, epochs, args):
    graphs = gt.data.read_graphs(folder)
    labels = np.unique(graphs.labels, return_inverse=True)[1]
    order = np.lexsort([np.random.default_rng(args.seed).random(len(labels)), labels])
    folds = np.argsort(order) % 10  # each with the classes in their shares
    results = {}
    for name, options in MODELS.items():
        hits = []
        for fold in range(10):
            test, votes = folds == fold, 0
            for other in (fold + np.array([1, 4, 7])[: args.networks]) % 10:
                check = folds == other
                model = trained(graphs, labels, ~test & ~check, check, epochs, options)
                votes += gt.predict(gt.nn.Softmax(), gt.predict(model, graphs[test].inputs))
            hits.append(np.mean(votes.argmax(1) == labels[test]))
        print(f"{folder.name:<10}{name:<10}{np.mean(hits):.3f} ± {np.std(hits):.3f}", flush=True)
        results[name] = np.mean(hits)
    return results


def main():
    args = parsed(__doc__, epochs=80, networks=3, also="PROTEINS")
    folder = folder_with(args.data, "*_A.txt*", "MUTAG")
    scores = accuracies(folder, args.epochs, args)
    results = {"accuracy": scores.pop("cp"), **scores}
    if (other := folder.with_name(args.also)).is_dir() and other != folder:
        results[args.also] = accuracies(other, args.epochs // 4 + 1, args)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
