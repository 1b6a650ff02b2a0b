"""Models of trees, against recursion node by node and against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import gtnly as gt
from gtnly import nn, ops
from gtnly.gradients import expected_counts
from helpers import assert_close, check_gradients, dense_tensor, normal, shaken

RANKS = {"sum": None, "full": None, "cp": 4, "tt": 2, "tucker": 2}
#: Three trees: uneven, a lone leaf, and one that is not in reading order.
PARENTS = np.array([[0, 0, 1, 1, 1, 0, 5, 6], [0, *[-1] * 7], [0, 0, 0, 1, 2, 1, -1, -1]])


def children_of(parents, node):
    return [n for n in range(1, len(parents)) if parents[n] == node]


def recursed(layer, x, parents):
    """Follow the papers' equations, one node at a time."""
    states, size = np.zeros((len(x), layer.hidden)), layer.hidden

    def aggregated(vectors):
        if layer.aggregate.format == "sum":
            return ops.to_numpy(layer.aggregate.cores[0](ops.tensor(np.concatenate(vectors))))
        tensor = dense_tensor(layer.aggregate)
        for vector in vectors:
            tensor = np.tensordot(np.append(vector, 1), tensor, 1)
        return tensor

    def visit(node):
        below = [visit(n) for n in children_of(parents, node)]
        if below:
            vectors = [h for h, _ in below] + [np.zeros(size)] * (layer.arity - len(below))
            gates = aggregated([x[node]] * (not layer.leaves_only) + vectors)
        else:
            gates = ops.to_numpy(layer.leaf(ops.tensor(x[node])))
        states[node] = memory = np.tanh(gates[:size])
        if isinstance(layer, nn.TreeLSTM):
            entry, exit_, *forgets = expit(gates[size:]).reshape(-1, size)
            memory = entry * memory + sum(f * c for f, (_, c) in zip(forgets, below, strict=False))
            states[node] = exit_ * np.tanh(memory)
        return states[node], memory

    visit(0)
    return states


@pytest.mark.parametrize(("kind", "leaves_only"), [(nn.Recursive, True), (nn.TreeLSTM, False)])
@pytest.mark.parametrize("format", RANKS)
def test_a_batch_by_depth_is_recursion(kind, leaves_only, format):
    layer = shaken(kind(2, 3, 3, format, RANKS[format], leaves_only=leaves_only))
    x, parents = normal(3, 8, 2), ops.tensor(PARENTS)
    expected = [recursed(layer, *tree) for tree in zip(x, PARENTS, strict=True)]
    assert_close(layer(ops.tensor(x), parents), expected, 1e-4)
    if format in ("sum", "tt"):
        check_gradients(lambda layer, x: layer(x, parents), x, model=layer)


@pytest.mark.only("numpy")
@given(st.lists(st.lists(st.floats(0, 1, exclude_max=True), max_size=9), min_size=1, max_size=4))
def test_any_forest(draws):
    parents = np.full((len(draws), 10), -1)
    for row, shares in zip(parents, draws, strict=True):
        row[: len(shares) + 1] = [0, *(int(x * n) for n, x in enumerate(shares, 1))]
    layer, x = nn.TreeLSTM(2, 2, arity=9), normal(len(draws), 10, 2)
    expected = [recursed(layer, *tree) for tree in zip(x, parents, strict=True)]
    assert_close(layer(ops.tensor(x), parents), expected)


@pytest.mark.only("numpy")
def test_depth_has_no_limit_and_width_costs_no_calls(monkeypatch):
    layer, calls, forward = nn.Recursive(2, 2), [], nn.Multilinear.forward
    monkeypatch.setattr(nn.Multilinear, "forward", lambda *x: calls.append(1) or forward(*x))
    deep = gt.data.parse_trees("(a " * 3000 + "b c" + ")" * 3000)
    loss = gt.value_and_grad(lambda m: ops.sum(m(np.ones((1, 3002, 2)), deep.parents)))
    assert np.isfinite(loss(layer)[1]["leaf.bias"]).all()
    assert len(calls) == 3000
    layer(np.ones((500, 1023, 2)), np.tile(np.arange(-1, 1022).clip(0) // 2, (500, 1)))
    assert len(calls) == 3000 + 9


@pytest.mark.only("numpy")
@pytest.mark.parametrize(
    ("parents", "message"),
    [
        ([[0, 0, 0, 0]], "3 children, but the arity is 2"),
        ([[-1, 0, 0, 1]], "root must come first"),
        ([[0, 2, 1, 0]], "after its parent"),
        ([[0, -1, 1, 0]], "padding of -1 last"),
        ([[0.0, 0, 0, 1]], "whole numbers"),
        ([[0, 0, 0]], "the parents"),
    ],
)
def test_what_is_no_tree_is_refused(parents, message):
    with pytest.raises(ValueError, match=message):
        nn.Recursive(2, 2)(np.ones((1, 4, 2)), np.array(parents))


@pytest.mark.parametrize("roots", [True, False])
def test_a_tensor_neuron_learns_xor_through_fit(roots, tmp_path):
    bits = list(itertools.product([0, 1], repeat=3))
    forest = gt.data.parse_trees([f"({a ^ b} ({a ^ b} {a} {b}) {c})" for a, b, c in bits])
    inputs, targets = (forest.tokens("01"), forest.parents), forest.targets("01")
    layer = nn.Recursive(4, 12, 2, "cp", 16, leaves_only=True)
    model = gt.models.TreeClassifier(nn.Embedding(3, 4), layer, 2, roots=roots)
    data = inputs, targets[:, 0] if roots else targets
    gt.fit(model, data, loss="cross_entropy", epochs=60, lr=0.01)
    gt.save(model, tmp_path)
    scores = gt.evaluate(gt.load(tmp_path), data, loss="cross_entropy", metrics="accuracy")
    assert scores["accuracy"] == 1


def enumerated(model, symbols, parents):
    """Yield each assignment of states to a tree's nodes, and its joint probability."""
    start, clusters, core, emission = map(ops.to_numpy, model.parameters().values())
    transition = np.einsum("pqj,ap,bq->abj", core.reshape(2, 2, 3), *clusters)
    size = (parents >= 0).sum()
    for states in itertools.product(range(3), repeat=size):
        chance = emission[states, symbols[:size]].prod()
        for node in range(size):
            if below := [states[n] for n in children_of(parents, node)]:
                chance *= transition[(*below, 3)[:2]][states[node]]
            else:
                chance *= start[
                    node and children_of(parents, parents[node]).index(node), states[node]
                ]
        yield states, chance


SMALL = (
    np.array([[0, 1, 1, 0, 1], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0]]),
    np.array([[0, 0, 1, 1, 0], [0, -1, -1, -1, -1], [0, 0, 1, -1, -1]]),
)


def test_the_markov_model_against_enumeration():
    model, counts, totals = gt.models.HiddenTreeMarkov(2, 3, arity=2, rank=2), np.zeros((3, 2)), []
    for symbols, parents in zip(*SMALL, strict=True):
        cases = list(enumerated(model, symbols, parents))
        totals.append(sum(chance for _, chance in cases))
        for states, chance in cases:
            np.add.at(counts, (list(states), symbols[: len(states)]), chance / totals[-1])
    assert_close(model.log_likelihood(SMALL), np.log(totals), 1e-10)
    found = expected_counts(model, lambda m, x: ops.sum(m(*x)), [list(map(ops.tensor, SMALL))])[1]
    assert_close(found["emission"], counts, 1e-10)
    assert_close(
        model.fit(SMALL, steps=1, starts=1).emission,
        (counts + 0.5) / (counts + 0.5).sum(1)[:, None],
    )
    every = np.array(list(itertools.product(range(2), repeat=5))), SMALL[1][[0] * 32]
    assert np.exp(model.log_likelihood(every)).sum() == pytest.approx(1)


def test_the_markov_classifier_learns_what_needs_both_children(tmp_path):
    a, b, labels = np.indices((2, 2, 2)).reshape(3, -1).repeat(25, 1)
    trees = np.column_stack([a ^ b ^ labels, a, b]), np.zeros((200, 3), int)
    gt.save(gt.models.HiddenTreeClassifier(2, 2, 4, 2).fit(trees, labels, steps=40), tmp_path)
    chances = gt.load(tmp_path).probabilities(trees)
    assert chances[np.arange(200), labels].min() > 0.8


@pytest.mark.only("numpy")
def test_a_large_tree_does_not_underflow():
    model = gt.models.HiddenTreeMarkov(4, 3, 2).load_state({"emission": np.full((3, 4), 0.25)})
    tree = np.zeros((1, 4095), int), np.arange(-1, 4094).clip(0)[None] // 2
    assert_close(model.log_likelihood(tree), [4095 * np.log(0.25)], 1e-10)
