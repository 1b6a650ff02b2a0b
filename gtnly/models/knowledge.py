"""Link prediction in a knowledge graph, by a factorization of its tensor of facts."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from gtnly import checks, nn, ops, random, train
from gtnly.backend import Array
from gtnly.data import read_triples
from gtnly.module import Assembled, Module
from gtnly.nn.multilinear import outer
from gtnly.train.losses import cross_entropy, own_loss

#: Scores are ranked this many at a time.
_SCORES = 2**22
_RANKS = {"cp": 512, "tucker": 64, "rescal": 48}


class KnowledgeGraph(Assembled):
    """Scores each (head, relation, tail), to find the facts that are missing.

    Each relation also has an inverse, with weights of its own, which answers queries for heads.

    Parameters
    ----------
    triples : path, frame or list
        The known facts, as `gt.data.read_triples` takes them.
    format : {"cp", "tucker", "rescal"}
        CP multiplies a head's, a relation's and a tail's vectors entry by entry. TuckER has one
        core for all relations, and RESCAL a matrix for each.
    rank : int, optional
        The size of an entity's vector. By default 512, 64 and 48.
    relation_rank : int, optional
        For TuckER, the size of a relation's vector. By default `rank`, or less with few relations.
    dropout : float

    Examples
    --------
    >>> facts = [(f"n{k}", "precedes", f"n{k + 1}") for k in range(6)]
    >>> graph = gt.models.KnowledgeGraph(facts, "cp", rank=16).fit(epochs=100)
    >>> graph.answers(relation="precedes", tail="n3", top=1, known=True)[0][0]
    'n2'
    """

    def __init__(
        self,
        triples: Any,
        format: str = "cp",
        rank: int | None = None,
        *,
        relation_rank: int | None = None,
        dropout: float = 0.3,
    ) -> None:
        rows, usual = read_triples(triples), checks.choice(format, "format", _RANKS)
        self.format, rank = format.lower(), usual if rank is None else checks.count(rank, "rank")
        self.entities, self.relations = sorted(set(rows[:, ::2].ravel())), sorted(set(rows[:, 1]))
        self.facts = ops.tensor(np.unique(self._numbered(rows), axis=0), "int64")
        entities, relations = len(self.entities), 2 * len(self.relations)
        if relation_rank is not None and self.format != "tucker":
            raise ValueError("relation_rank belongs to the format 'tucker'.")
        width = {"cp": rank, "rescal": rank**2}.get(self.format, min(rank, relations))
        width = width if relation_rank is None else checks.count(relation_rank, "relation_rank")

        def table(count: int, size: int, scale: float) -> nn.Embedding:
            return nn.Embedding(random.generator().standard_normal((count, size)) * scale)

        self.heads = table(entities, rank, 0.1)
        self.tails = table(entities, rank, 0.1) if self.format == "cp" else self.heads
        self.links = table(relations, width, rank**-0.5 if self.format == "rescal" else 1)
        self.core = None
        if self.format == "tucker":
            self.core = nn.Multilinear((rank, width), rank, "full", affine=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, queries: Array) -> Array:
        """Map rows (entity, relation) to a score for each tail. Inverses follow the relations."""
        heads, links = self.dropout(self.heads(queries[:, 0])), self.links(queries[:, 1])
        if self.format == "rescal":
            rank = heads.shape[1]
            joined = ops.matmul(heads[:, None], ops.reshape(links, (-1, rank, rank)))[:, 0]
        else:
            joined = heads * links if self.core is None else self.core(heads, links)
        return self.tails.table(self.dropout(joined))

    def between(self, pairs: Array) -> Array:
        """Map rows (head, tail) to the same scores as `forward` gives, for each relation."""
        heads, tails = self.dropout(self.heads(pairs[:, 0])), self.tails(pairs[:, 1])
        joined = heads * tails if self.format == "cp" else outer(heads, tails)
        if self.core is not None:
            rank, core = heads.shape[1], self.core.cores[0].operator.dense()
            core = ops.transpose(ops.reshape(core, (rank, rank, -1)), (1, 0, 2))
            joined = ops.matmul(joined, ops.reshape(core, (rank * rank, -1)))
        return self.links.table(joined)

    def fit(
        self, validation: Any = None, *, epochs: int = 60, relations: float = 2.0, **options: Any
    ) -> Self:
        """Train on the known facts, by cross-entropy over all entities.

        `relations` weighs a second one, over the relations between a fact's ends. With `validation`
        triples, the epoch of their best filtered MRR is kept. `options` go to `gt.fit`.
        """
        facts, best = self._both_ways(ops.to_numpy(self.facts)), (-1.0, self.parameters())
        validation = None if validation is None else self._numbered(read_triples(validation))

        given = options.pop("callbacks", ())

        def note(objective: Module, history: train.History) -> bool:
            nonlocal best
            if validation is not None and (mrr := np.mean(1 / self._ranks(validation))) > best[0]:
                best = mrr, self.parameters()
            return True in [each(self, history) for each in ([given] if callable(given) else given)]

        options.setdefault("optimizer", train.AdamW(0.01, weight_decay=0.15))
        options.setdefault("schedule", train.warmup(0.05, "cosine"))
        options.setdefault("batch_size", 256)
        objective, data = _Objective(self, relations), (facts, np.zeros(len(facts)))
        train.fit(objective, data, loss=own_loss, epochs=epochs, callbacks=note, **options)
        return self if validation is None else self.load_state(best[1])

    def evaluate(self, triples: Any, also_true: Any = None) -> dict[str, float]:
        """Return the filtered ``mrr``, ``hits@1``, ``hits@3`` and ``hits@10``, of heads and tails.

        The other right answers of a query do not count against it: those among the known facts,
        these triples, and `also_true`, which is usually the validation set. A tie counts half.
        """
        others = [] if also_true is None else [self._numbered(read_triples(also_true))]
        ranks = self._ranks(self._numbered(read_triples(triples)), *others)
        hits = {f"hits@{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
        return {"mrr": float(np.mean(1 / ranks)), **hits}

    def answers(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: int = 10,
        known: bool = False,
    ) -> list[tuple[str, float]]:
        """Return the likeliest names for the head or tail that is left out, with their scores.

        A score is the entity's share of the probability. Known facts are left out, unless `known`.
        """
        if relation is None or (head is None) == (tail is None):
            raise ValueError("Give a relation, and either its head or its tail.")
        name = str(tail if head is None else head)
        entity, link, _ = self._numbered(np.array([[name, str(relation), name]], object))[0]
        query = np.array([[entity, link + len(self.relations) * (head is None)]])
        scores = train.predict(self, query)[0].astype("float64")
        shares = np.exp(scores - scores.max())
        order = np.argsort(-scores, kind="stable")
        if not known:
            order = order[~self._right(query, ops.to_numpy(self.facts)).toarray()[0, order]]
        chosen = order[: checks.count(top, "top")]
        return [(self.entities[n], float(shares[n] / shares.sum())) for n in chosen]

    def _numbered(self, rows: np.ndarray) -> np.ndarray:
        columns = []
        for kind, column in zip(("entity", "relation", "entity"), rows.T, strict=True):
            names = self.entities if kind == "entity" else self.relations
            places = {name: n for n, name in enumerate(names)}
            if unknown := [name for name in column if name not in places]:
                import difflib

                near = difflib.get_close_matches(unknown[0], names, 1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                raise ValueError(f"No known fact has the {kind} {unknown[0]!r}.{hint}")
            columns.append([places[name] for name in column])
        return np.array(columns).T

    def _both_ways(self, facts: np.ndarray) -> np.ndarray:
        return np.concatenate([facts, facts[:, ::-1] + np.array([0, len(self.relations), 0])])

    def _right(self, queries: np.ndarray, facts: np.ndarray) -> csr_array:
        """Return for each query which entities answer it, by these facts."""
        facts = self._both_ways(facts)
        pairs = np.concatenate([queries, facts[:, :2]])
        rows = np.unique(pairs[:, 1] * len(self.entities) + pairs[:, 0], return_inverse=True)[1]
        cells = np.ones(len(facts), bool), (rows[len(queries) :], facts[:, 2])
        return csr_array(cells, (rows.max() + 1, len(self.entities)))[rows[: len(queries)]]

    def _ranks(self, triples: np.ndarray, *others: np.ndarray) -> np.ndarray:
        asked, step = self._both_ways(triples), _SCORES // len(self.entities) + 1
        right = self._right(
            asked[:, :2], np.concatenate([ops.to_numpy(self.facts), triples, *others])
        )
        ranks = []
        for start in range(0, len(asked), step):
            part, rivals = asked[start : start + step], ~right[start : start + step].toarray()
            scores = train.predict(self, part[:, :2])
            own = np.take_along_axis(scores, part[:, 2:], 1)
            above, level = ((rivals & x).sum(1) for x in (~(scores <= own), scores == own))
            ranks.append(1 + above + level / 2)
        return np.concatenate(ranks)

    def describe(self) -> str:
        return f"{len(self.entities):,} entities, {len(self.relations):,} relations, {self.format}"


class _Objective(Assembled):
    """Maps facts to their losses."""

    def __init__(self, graph: KnowledgeGraph, relations: float) -> None:
        self.graph, self.relations = graph, checks.number(relations, "relations")

    def forward(self, facts: Array) -> Array:
        tails, links = self.graph(facts[:, :2]), self.graph.between(facts[:, ::2])
        return (
            cross_entropy(tails, facts[:, 2]) + cross_entropy(links, facts[:, 1]) * self.relations
        )
