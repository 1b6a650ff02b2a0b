"""The bottom-up hidden tree Markov model, with a Bayesian Tucker transition."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import digamma, softmax

from gtnly import checks, ops, random, train
from gtnly.backend import Array
from gtnly.gradients import expected_counts
from gtnly.module import Assembled, Parameter
from gtnly.nn.levels import Levels
from gtnly.nn.multilinear import outer

#: The most entries of the transition's core.
MAX_CORE = 2**24
#: About this many numbers are held for each step of a pass over trees.
_NUMBERS = 2**22


class HiddenTreeMarkov(Assembled):
    """A distribution over the symbols of trees (Castellana and Bacciu, 2019).

    Each node has a hidden state, which emits its symbol. A leaf's state depends on which child it
    is. An inner node's depends on all its children's, through a Tucker tensor: each child's state
    falls into one of `rank` clusters, and the clusters together decide. Every distribution has a
    Dirichlet prior.

    Parameters
    ----------
    symbols, states, arity : int
    rank : int, optional
        The clusters for each child. By default there are as many as states.
    prior : float
        The Dirichlet concentration. Below 1, clusters that are not needed fall out of use.

    Attributes
    ----------
    start : array of shape (arity, states)
    clusters : array of shape (arity, states + 1, rank)
        The last state is that of an absent child.
    core : array of shape (rank ** arity, states)
    emission : array of shape (states, symbols)

    Examples
    --------
    >>> forest = gt.data.parse_trees("(a b b) (a b (a b b))")
    >>> trees = forest.symbols(["a", "b"]), forest.parents
    >>> model = gt.models.HiddenTreeMarkov(symbols=3, states=2, arity=2).fit(trees)
    >>> model.log_likelihood(trees).shape
    (2,)
    """

    start: Array
    clusters: Array
    core: Array
    emission: Array

    def __init__(
        self, symbols: int, states: int, arity: int, rank: int | None = None, prior: float = 0.5
    ) -> None:
        symbols, states = checks.count(symbols, "symbols"), checks.count(states, "states")
        arity, rank = checks.count(arity, "arity"), checks.count(rank or states, "rank")
        self.prior = checks.number(prior, "prior", "(0, inf)")
        if rank**arity * states > MAX_CORE:
            raise ValueError(
                f"A core of {rank}^{arity} × {states} is past the limit of {MAX_CORE:,} entries. "
                "Lower the rank."
            )
        shapes = (
            (arity, states),
            (arity, states + 1, rank),
            (rank**arity, states),
            (states, symbols),
        )
        self.start, self.clusters, self.core, self.emission = (
            Parameter(_drawn(shape), "float64") for shape in shapes
        )

    def forward(self, symbols: Array, parents: Array) -> Array:
        """Map arrays (trees, nodes) to each tree's log-probability, given its shape."""
        arity, states = self.start.shape
        levels = Levels(parents, arity, symbols)
        emitted = ops.take(ops.transpose(self.emission), levels.packed(symbols))
        clusters = ops.unstack(self.clusters)

        # A node's row: its state's probabilities given its subtree, 0 for being absent, and the
        # logarithm of the factor that normalized them.
        def normalized(joint: Array) -> Array:
            total = ops.sum(joint, 1, keepdims=True) + 1e-300
            return ops.concatenate([ops.pad(joint / total, 1, after=1), ops.log(total)], 1)

        def cell(emitted: Array, children: list[Array]) -> Array:
            parts = (ops.matmul(x[:, :-1], k) for x, k in zip(children, clusters, strict=True))
            return normalized(ops.matmul(functools.reduce(outer, parts), self.core) * emitted)

        first = ops.take(self.start, levels.indices(levels.positions[: levels.leaves]))
        absent = ops.tensor(np.eye(states + 2)[[states]], like=self.start)
        leaves = normalized(first * emitted[: levels.leaves])
        rows = levels.upward(leaves, emitted[levels.leaves :], cell, absent)
        return ops.scatter_add(rows[:, -1], levels.indices(levels.trees), levels.shape[0])

    def log_likelihood(self, trees: tuple[Any, Any]) -> np.ndarray:
        """Return the log-probability of each tree, from a pair (symbols, parents)."""
        return np.asarray(train.predict(self, tuple(trees), self._batch_size(trees[1])))

    def _batch_size(self, parents: Any) -> int:
        return int(_NUMBERS // (np.shape(parents)[-1] * self.core.shape[0]) + 1)

    def fit(self, trees: tuple[Any, Any], steps: int = 50, starts: int = 3) -> Self:
        """Learn from (symbols, parents) by variational Bayes, and keep the posterior means.

        The first start is from the present values, and the others are random. The likeliest stays.
        """
        arrays, size = [ops.to_numpy(x) for x in trees], self._batch_size(trees[1])
        if not len(arrays[0]):
            raise ValueError("There is no tree to learn from.")
        batches = [
            [ops.tensor(x[n : n + size], like=self.start) for x in arrays]
            for n in range(0, len(arrays[0]), size)
        ]
        tried = []
        for start in range(checks.count(starts, "starts")):
            trial = self.bind({})
            if start:
                trial.load_state({k: _drawn(x.shape) for k, x in self.parameters().items()})
            trial._infer(batches, checks.count(steps, "steps"))
            tried.append((trial.log_likelihood(trees).sum(), trial.parameters()))
        return self.load_state(max(tried, key=lambda x: x[0])[1])

    def _infer(self, batches: list[list[Array]], steps: int) -> None:
        for step in range(steps):
            counts = expected_counts(self, lambda model, x: ops.sum(model(*x)), batches)[1]
            posterior = {path: ops.to_numpy(x) + self.prior for path, x in counts.items()}
            # From the start, the variational weights would shut states before they find a use.
            early = step < steps // 2 or step == steps - 1
            self.load_state({path: _weights(x, early) for path, x in posterior.items()})

    def describe(self) -> str:
        return f"{self.start.shape[1]} states, arity {self.start.shape[0]}"


def _drawn(shape: Sequence[int]) -> np.ndarray:
    """Draw distributions along the last axis. Learning stalls unless they start far from even."""
    *rows, size = shape
    drawn = random.generator().dirichlet(np.full(size, 0.5), rows)
    if len(rows) == 2:  # each state starts in a cluster of its own, as far as they go
        drawn = 0.1 * drawn + 0.9 * np.eye(size)[np.arange(rows[1]) % size]
    return np.asarray(drawn)


def _weights(posterior: np.ndarray, mean: bool) -> np.ndarray:
    """Return the means of Dirichlet distributions, or else their geometric means."""
    total = posterior.sum(-1, keepdims=True)
    return posterior / total if mean else np.exp(digamma(posterior) - digamma(total))


class HiddenTreeClassifier(Assembled):
    """Classifies trees by Bayes's rule, with a `HiddenTreeMarkov` for each class.

    It takes the number of classes, and then that model's arguments.

    >>> forest = gt.data.parse_trees(["(a b b)"] * 5 + ["(b a a)"] * 5)
    >>> trees, labels = (forest.symbols(["a", "b"]), forest.parents), np.repeat([0, 1], 5)
    >>> model = gt.models.HiddenTreeClassifier(2, symbols=3, states=2, arity=2).fit(trees, labels)
    >>> model.probabilities(trees).argmax(1)
    array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1])
    """

    def __init__(self, classes: int, *args: Any, **kwargs: Any) -> None:
        count = checks.count(classes, "classes", 2)
        self.models = [HiddenTreeMarkov(*args, **kwargs) for _ in range(count)]
        self.shares = [1 / count] * count

    def forward(self, symbols: Array, parents: Array) -> Array:
        """Return the log-probability of each tree and class together: (trees, classes)."""
        scores = ops.stack([model(symbols, parents) for model in self.models], 1)
        return scores + ops.tensor(np.log(self.shares), like=scores)

    def fit(self, trees: tuple[Any, Any], labels: Any, **options: Any) -> Self:
        """Learn from labels that count from 0. `options` are those of `HiddenTreeMarkov.fit`."""
        (symbols, parents), labels = map(ops.to_numpy, trees), ops.to_numpy(labels)
        if labels.shape != (len(parents),) or set(labels) != set(range(len(self.models))):
            raise ValueError(
                f"Each tree needs a label from 0 to {len(self.models) - 1}, and each class a tree."
            )
        for n, model in enumerate(self.models):
            model.fit((symbols[labels == n], parents[labels == n]), **options)
        self.shares = [float(np.mean(labels == n)) for n in range(len(self.models))]
        return self

    def probabilities(self, trees: tuple[Any, Any]) -> np.ndarray:
        """Return each class's probability: (trees, classes)."""
        size = self.models[0]._batch_size(trees[1])
        return np.asarray(softmax(train.predict(self, tuple(trees), size), axis=1))
