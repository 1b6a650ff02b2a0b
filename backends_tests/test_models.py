"""Knowledge graphs, the Boltzmann machine's train, and the optimiser with a factorized state."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import gtnly as gt
from gtnly import ops
from helpers import assert_close, assert_same_state, dense_tensor, normal, shaken

#: Six families of five. Everyone is kin to their own family, and greets the next.
FACTS = [
    (f"p{a}", ("kin", "greets")[(b // 5 - a // 5) % 6], f"p{b}")
    for a, b in np.random.default_rng(0).permutation(list(itertools.product(range(30), repeat=2)))
    if (b // 5 - a // 5) % 6 < 2
]
FORMATS = ["rescal", "cp", "tucker"]


def score_tensor(graph):
    heads, links, tails = (np.asarray(x.table) for x in (graph.heads, graph.links, graph.tails))
    if graph.format == "rescal":
        return np.einsum("hi,rij,tj->hrt", heads, links.reshape(-1, 4, 4), heads)
    if graph.format == "cp":
        return np.einsum("hi,ri,ti->hrt", heads, links, tails)
    return np.einsum("ijk,hi,rj,tk->hrt", dense_tensor(graph.core), heads, links, heads)


@pytest.mark.parametrize("format", FORMATS)
def test_scores_and_filtered_ranks_follow_their_definitions(format):
    graph = shaken(gt.models.KnowledgeGraph(FACTS[40:], format, 4))
    scores, entity, ranks = score_tensor(graph), graph.entities.index, []
    assert_close(gt.predict(graph, np.indices((30, 4)).reshape(2, -1).T), scores.reshape(-1, 30))
    pairs = ops.tensor(np.indices((30, 30)).reshape(2, -1).T)
    assert_close(graph.between(pairs), scores.swapaxes(1, 2).reshape(-1, 4))
    for head, relation, tail in FACTS[:20]:
        link = graph.relations.index(relation)
        by_tail, by_head = scores[entity(head), link], scores[entity(tail), link + 2]
        tails = [x for x in graph.entities if (head, relation, x) not in FACTS]
        heads = [x for x in graph.entities if (x, relation, tail) not in FACTS]
        ranks.append(1 + sum(by_tail[entity(x)] > by_tail[entity(tail)] for x in tails))
        ranks.append(1 + sum(by_head[entity(x)] > by_head[entity(head)] for x in heads))
    found = graph.evaluate(FACTS[:20], also_true=FACTS[20:40])
    assert found["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert found["hits@10"] == pytest.approx(np.mean(np.array(ranks) <= 10))


@pytest.mark.only("numpy")
@pytest.mark.parametrize("value", [0, np.nan])
def test_a_model_that_knows_nothing_does_not_rank_first(value):
    graph = gt.models.KnowledgeGraph(FACTS[20:], "cp", 4)
    graph.load_state({path: np.full(x.shape, value) for path, x in graph.parameters().items()})
    assert graph.evaluate(FACTS[:20])["hits@10"] == 0


@pytest.mark.parametrize("format", FORMATS)
def test_missing_facts_are_found_by_name(format, tmp_path):
    graph = gt.models.KnowledgeGraph(FACTS[20:], format, 12).fit(
        FACTS[10:20], batch_size=128, lr=0.03, epochs=25
    )
    gt.save(graph, tmp_path)
    graph, (head, relation, tail) = gt.load(tmp_path), FACTS[0]
    assert graph.evaluate(FACTS[:10], also_true=FACTS[10:20])["mrr"] > 0.9
    assert (head, relation, graph.answers(head, relation)[0][0]) in FACTS[:20]
    assert (graph.answers(None, relation, tail)[0][0], relation, tail) in FACTS[:20]
    with pytest.raises(ValueError, match=r"relation 'greet'\. Did you mean 'greets'"):
        graph.answers(head, "greet")


STATES = np.indices([2] * 8).reshape(8, -1).T


@pytest.mark.parametrize("reach", [8, 3, 1])
def test_the_train_has_the_machines_probabilities(reach):
    machine, offsets = shaken(gt.models.RBM(8, 5)), np.arange(8) - np.arange(5)[:, None]
    local = (reach == 8) | ((offsets >= 0) & (offsets < reach))
    machine.load_state({"weight": ops.to_numpy(machine.weight) * local})
    weight, b, a = map(ops.to_numpy, machine.parameters().values())
    hidden = np.indices([2] * 5).reshape(5, -1).T
    joint = np.exp((STATES @ a)[:, None] + hidden @ b + STATES @ weight.T @ hidden.T)
    truth, exact = joint.sum(1) / joint.sum(), machine.to_train()
    assert_close(softmax(gt.predict(machine, STATES)), truth)
    np.testing.assert_allclose(exact.probability(STATES), truth, rtol=1e-6)
    distances = []
    for model in (exact.round(1), exact.round(2), exact.round(4)):
        chances = model.probability(STATES)
        assert chances.sum() == pytest.approx(1)
        drawn = np.bincount(model.sample(50_000) @ 2 ** np.arange(8)[::-1], minlength=256) / 50_000
        assert (np.abs(drawn - chances) < 5 * np.sqrt(chances / 50_000) + 1e-4).all()
        distances.append(np.abs(chances - truth).sum())
    assert distances[2] <= distances[0] + 1e-6
    assert max(exact.rank) == {8: 16, 3: 4, 1: 1}[reach]


@pytest.mark.only("numpy")
def test_a_long_machine_with_strong_weights_stays_in_range():
    machine = gt.models.RBM(300, 2).load_state({"weight": 3 * normal(2, 300)})
    exact = machine.to_train()
    drawn = exact.sample(20)
    assert np.ptp(exact.log_probability(drawn) - gt.predict(machine, drawn)) < 0.01
    with pytest.raises(ValueError, match="40 hidden units reach across"):
        gt.models.RBM(300, 40).to_train()


def test_contrastive_divergence_learns_two_patterns():
    patterns = np.repeat([[0, 1], [1, 0]], 4, 1)
    machine = gt.models.RBM(8, 3).fit(np.tile(patterns, (64, 1)), epochs=40, lr=0.1, steps=2)
    assert machine.to_train().probability(patterns).sum() > 0.7


def regression():
    x = normal(512, 40) @ normal(40, 40) / 6
    layers = gt.nn.Linear(gt.Dense(40, 48), activation="tanh"), gt.nn.Linear(gt.Dense(48, 2))
    return gt.nn.Sequential(*layers), (x, np.tanh(x @ normal(40, 2) / 6))


def test_tensor_adam_is_adamw_at_full_rank():
    model, data = regression()
    copies = [model.bind({}) for _ in range(2)]
    optimizers = gt.train.AdamW(0.01, 0.1), gt.train.TensorAdam(0.01, 0.1, rank=48)
    for copy, optimizer in zip(copies, optimizers, strict=True):
        gt.fit(copy, data, optimizer=optimizer, epochs=1, shuffle=False)
    assert_close(copies[1][0].operator.weight, copies[0][0].operator.weight, 1e-4)


@pytest.mark.parametrize("shape", [(30, 20), (12, 3, 14)])
def test_tensor_adams_state_becomes_adams_for_gradients_of_rank_one(shape):
    gradient = np.ones(())
    for size in shape:
        gradient = np.multiply.outer(gradient, 1e-6 * normal(size))
    optimizer, flat = (
        gt.train.TensorAdam(rank=2, eps=1e-30),
        ops.tensor(gradient.ravel() * 1e6 ** (len(shape) - 1)),
    )
    state = [flat * 0, *optimizer.start(flat, [shape])]
    for step in range(1, 81):
        scalars = [float(x[0]) for x in optimizer.scalars(np.array([step]), np.ones(1))]
        before, state = state[0], optimizer.step(state, flat, [shape], *scalars)
    assert_close(before - state[0], np.sign(gradient).ravel(), 0.01)  # as Adam's steps
    assert_close(ops.matmul(state[2], state[2], transpose_a=True), np.eye(2))
    assert (
        sum(np.prod(x.shape) for x in state[1:])
        == optimizer.state_size([shape])
        < gradient.size / 3
    )


def test_tensor_adam_trains_and_resumes(tmp_path):
    (model, data), optimizer = regression(), gt.train.TensorAdam(0.01, rank=4)
    settings, whole, broken = {"optimizer": optimizer, "epochs": 6}, model.bind({}), model.bind({})
    gt.seed(1)
    assert gt.fit(whole, data, **settings)["loss"][-1] < 0.03
    gt.seed(1)
    gt.fit(broken, data, **settings, checkpoint=tmp_path, callbacks=lambda _, h: h.epochs == 2)
    gt.fit(broken, data, **settings, checkpoint=tmp_path, resume=True)
    assert_same_state(broken, whole)
    with pytest.raises(ValueError, match="TensorAdam of rank 4"):
        gt.fit(model, data, optimizer=gt.train.TensorAdam(rank=5), checkpoint=tmp_path, resume=True)
