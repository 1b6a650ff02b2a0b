"""Join vectors by tensors: two modalities with MUTAN, and an event's three parts.

python examples/fusion.py [--backend NAME]

Both tasks are simulated, so that the answer lies in how the inputs go together. A question asks for
one of a picture's eight attributes. An event's kind follows from its predicate together with its
subject's or its object's group. The baseline adds its inputs up. The last line of output is JSON.
"""

import json

import numpy as np

import gtnly as gt
from arguments import parsed
from gtnly import nn


class Events(gt.Module):
    def __init__(self, compose):
        self.words, self.compose = nn.Embedding(80, 12), compose

    def forward(self, triples):
        return self.compose(*(self.words(triples[:, n]) for n in range(3)))


def questions(rng, count):
    attributes, asked = rng.integers(4, size=(count, 8)), rng.integers(8, size=count)
    pictures = np.eye(4)[attributes].reshape(count, -1) @ rng.normal(size=(32, 64)) / 3
    words = rng.normal(size=(8, 24))[asked]
    inputs = tuple(x + 0.3 * rng.normal(size=x.shape) for x in (words, pictures))
    return inputs, attributes[np.arange(count), asked]


def events(rng, count):
    triples = rng.permutation(np.indices((60, 20, 60)).reshape(3, -1).T)[:count] + np.array(
        [0, 60, 0]
    )
    subject, predicate, object = triples.T
    return (triples,), (np.where(predicate % 2, subject, object) + predicate // 2) % 4


def main():
    args = parsed(__doc__, data=False, epochs=30)
    rng = np.random.default_rng(args.seed)
    tasks = {
        "questions": (
            questions,
            nn.TuckerFusion((24, 64), 4, (8, 32, 8), 8),
            nn.Multilinear((24, 64), 4, "sum"),
        ),
        "events": (
            events,
            Events(nn.EventComposition(12, 4)),
            Events(nn.Multilinear([12] * 3, 4, "sum")),
        ),
    }
    results = {}
    for name, (simulate, *models) in tasks.items():
        inputs, labels = simulate(rng, 5000)
        train, test = (
            (tuple(x[n] for x in inputs), labels[n]) for n in np.split(np.arange(5000), [4000])
        )
        for kind, model in zip(("tensor", "sum"), models, strict=True):
            gt.fit(
                model, train, loss="cross_entropy", epochs=args.epochs, lr=0.01, schedule="cosine"
            )
            score = gt.evaluate(model, test, loss="cross_entropy", metrics="accuracy")["accuracy"]
            results[f"{name}, {kind}"] = score
            print(f"{name:<11}{kind:<8}{score:.3f}")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
