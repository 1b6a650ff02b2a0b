"""Evaluate nested list operations with recursive networks of equal size, and a tree Markov model.

python examples/list_operations.py [--backend NAME]

The data is simulated: expressions such as (max 2 (sum 4 3) 0) over the digits 0 to 4, where sums
are modulo 5. Each aggregation gets the most hidden units that fit the budget of parameters, and
validation chooses the learning rate. The last line of output is JSON.
"""

import json

import numpy as np

import gtnly as gt
from arguments import parsed

OPERATIONS = {
    "max": max,
    "min": min,
    "sum": lambda x: sum(x) % 5,
    "med": lambda x: sorted(x)[len(x) // 2],
}
SYMBOLS, RATES = [*"01234", *OPERATIONS], (0.004, 0.012)
#: Each format's rank, for a number of hidden units.
RANKS = {
    "sum": lambda hidden: None,
    "full": lambda hidden: None,
    "cp": lambda hidden: 3 * hidden,
    "tt": lambda hidden: hidden,
    "tucker": lambda hidden: (3, *[hidden // 2 + 1] * 3, hidden),
}


def expression(rng, depth):
    """Return an expression and its value."""
    if not depth or (depth < 3 and rng.random() < 0.6):
        return str(digit := rng.integers(5)), digit
    name = rng.choice(list(OPERATIONS))
    texts, values = zip(
        *(expression(rng, depth - 1) for _ in range(rng.integers(2, 4))), strict=True
    )
    return f"({name} {' '.join(texts)})", OPERATIONS[name](values)


def examples(rng, count):
    texts, values = zip(*(expression(rng, 3) for _ in range(count)), strict=True)
    forest = gt.data.parse_trees(texts)
    return (forest.symbols(SYMBOLS), forest.parents), np.array(values)


def network(format, hidden):
    layer = gt.nn.Recursive(6, hidden, 3, format, RANKS[format](hidden))
    return gt.models.TreeClassifier(gt.nn.Embedding(len(SYMBOLS) + 1, 6), layer, 5, roots=True)


def main():
    args = parsed(__doc__, data=False, trees=10_000, epochs=30, parameters=6000)
    rng = np.random.default_rng(args.seed)
    train, validation, test = (examples(rng, args.trees // n) for n in (1, 10, 5))
    results, scoring = {}, {"loss": "cross_entropy", "metrics": "accuracy"}
    for format in RANKS:
        hidden = 2
        while network(format, hidden + 1).num_parameters() <= args.parameters:
            hidden += 1
        models = [network(format, hidden) for _ in RATES]
        settings = {"epochs": args.epochs, "batch_size": 100, "clip": 1.0, "schedule": "cosine"}
        for model, lr in zip(models, RATES, strict=True):
            gt.fit(model, train, **scoring, **settings, lr=lr)
        model = max(models, key=lambda x: gt.evaluate(x, validation, **scoring)["accuracy"])
        results[format] = gt.evaluate(model, test, **scoring)["accuracy"]
        size = f"{hidden} units, {model.num_parameters():,} parameters"
        print(f"{format:<8}{results[format]:.3f}  {size}", flush=True)

    markov = gt.models.HiddenTreeClassifier(5, len(SYMBOLS) + 1, states=8, arity=3, rank=5)
    guesses = markov.fit(*train, steps=args.epochs, starts=1).probabilities(test[0]).argmax(1)
    results["markov"] = np.mean(guesses == test[1])
    print(f"{'markov':<8}{results['markov']:.3f}  a generative model for each value")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
