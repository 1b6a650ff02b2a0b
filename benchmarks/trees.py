"""Time an epoch of a Tree-LSTM on the sentiment treebank, beside recursion node by node in PyTorch.

python benchmarks/trees.py --data DIR [--trees N]

Both have fixed word vectors of size 300, 128 hidden units, CP aggregation of rank 256, batches of
64 and Adam. The recursion embeds a tree's leaves, and scores its nodes, in one call each.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorly as tl
import torch

import gtnly as gt
from timing import elapsed, print_row

SIZE, HIDDEN, RANK, BATCH = 300, 128, 256, 64


class NodeByNode(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table, self.leaf = torch.tensor(table), torch.nn.Linear(SIZE, 3 * HIDDEN)
        self.left, self.right = (torch.nn.Linear(HIDDEN, RANK) for _ in range(2))
        self.gates, self.head = torch.nn.Linear(RANK, 5 * HIDDEN), torch.nn.Linear(HIDDEN, 5)

    def forward(self, tokens, children):
        vectors, states = self.table[tokens], [None] * len(children)

        def visit(node):
            below = [visit(child) for child in children[node]]
            if below:
                gates = self.gates(self.left(below[0][0]) * self.right(below[1][0]))
            else:
                gates = self.leaf(vectors[node])
            entry, exit_, *forgets = gates[HIDDEN:].sigmoid().split(HIDDEN)
            memory = entry * gates[:HIDDEN].tanh()
            for forget, (_, earlier) in zip(forgets, below, strict=True):
                memory = memory + forget * earlier
            states[node] = exit_ * memory.tanh()
            return states[node], memory

        visit(0)
        return self.head(torch.stack(states))


def recursion(table, tokens, parents, targets):
    model, trees = NodeByNode(table), []
    for words, ups, labels in zip(tokens, parents, targets, strict=True):
        size = (ups >= 0).sum()
        children = [(np.flatnonzero(ups[1:] == n) + 1).tolist() for n in range(size)]
        trees.append((torch.tensor(words[:size]), children, torch.tensor(labels[:size]).long()))
    optimizer = torch.optim.Adam(model.parameters())

    def epoch():
        for start in range(0, len(trees), BATCH):
            batch = trees[start : start + BATCH]
            optimizer.zero_grad()
            logits = torch.cat([model(words, children) for words, children, _ in batch])
            torch.nn.functional.cross_entropy(logits, torch.cat([x[2] for x in batch])).backward()
            optimizer.step()

    return elapsed(epoch)


def by_depth(table, tokens, parents, targets):
    layer = gt.nn.TreeLSTM(SIZE, HIDDEN, 2, "cp", RANK, leaves_only=True)
    model = gt.models.TreeClassifier(gt.nn.Embedding(table).freeze(), layer, 5)
    data = (tokens, parents), targets
    return elapsed(lambda: gt.fit(model, data, loss="cross_entropy", epochs=1, batch_size=BATCH))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="with train.txt")
    parser.add_argument("--trees", type=int)
    arguments = parser.parse_args()
    forest = gt.data.read_trees(next(arguments.data.glob("train.txt*")))[: arguments.trees]
    table = np.random.default_rng(0).normal(size=(len(forest.words) + 1, SIZE)).astype("float32")
    data = table, forest.tokens(forest.words), forest.parents, forest.targets("01234")
    print_row("Trainer", "Seconds", "Speed-up", header=True)
    print_row("PyTorch, node by node", f"{(slow := recursion(*data)):.1f}", "1.0×")
    for name in ("numpy", "pytorch"):
        tl.set_backend(name)
        print_row(
            f"gtnly on {name}", f"{(seconds := by_depth(*data)):.1f}", f"{slow / seconds:.1f}×"
        )


if __name__ == "__main__":
    main()
