"""Predict the missing facts of a knowledge graph with RESCAL, CP and TuckER.

python examples/knowledge_graph.py --data DIR [--backend NAME]

DIR holds train.txt, valid.txt and test.txt, with a head, a relation and a tail on each line, such
as Kinship (Denham; Kemp et al., 2006) at github.com/ZhenfengLei/KGDatasets. Validation chooses the
format, the dropout and the epoch, and only that model is tested. The last line of output is JSON.
"""

import itertools
import json

import gtnly as gt
from arguments import folder_with, parsed


def main():
    args = parsed(__doc__, epochs=60)
    folder = folder_with(args.data, "valid.txt*", "kinship")
    train, valid, test = (
        gt.data.read_triples(next(folder.glob(f"{name}.txt*")))
        for name in ("train", "valid", "test")
    )
    tried = []
    for format, dropout in itertools.product(("rescal", "cp", "tucker"), (0.3, 0.5)):
        graph = gt.models.KnowledgeGraph(train, format, dropout=dropout)
        mrr = graph.fit(valid, epochs=args.epochs).evaluate(valid)["mrr"]
        print(f"{format:<7} dropout {dropout}: validation MRR {mrr:.3f}", flush=True)
        tried.append((mrr, graph))
    graph = max(tried, key=lambda x: x[0])[1]
    head, relation, tail = test[0]
    print(f"{head} {relation} whom? The test set has {tail}, and the model:")
    for name, share in graph.answers(head, relation, top=3):
        print(f"  {name:<12}{share:.2f}")
    print(json.dumps(graph.evaluate(test, also_true=valid) | {"format": graph.format}))


if __name__ == "__main__":
    main()
