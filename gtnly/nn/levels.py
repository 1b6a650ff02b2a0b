"""Walk a batch of trees from the leaves up, a whole depth at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from gtnly import ops
from gtnly.backend import Array


class Levels:
    """The order in which to visit the nodes: all leaves, and then inner nodes from the deepest up.

    Parameters
    ----------
    parents : array of shape (trees, nodes)
        A tree's root comes first, and is its own parent, 0. Any other node comes after its parent,
        and after its elder siblings. Padding is -1.
    arity : int
        The most children of a node.
    like : array
        On the model's device. The parents are read on the host, so they may be NumPy's.
    """

    def __init__(self, parents: Array, arity: int, like: Array) -> None:
        table = ops.to_numpy(parents)
        _check(table)
        self.shape, self._like = table.shape, like
        cells = np.flatnonzero(table >= 0)
        trees, count = cells // table.shape[1], len(cells)
        up = np.searchsorted(cells, trees * table.shape[1] + table.ravel()[cells])
        children = np.flatnonzero(up != np.arange(count))
        children = children[np.argsort(up[children], kind="stable")]
        degree = np.bincount(up[children], minlength=count)
        if degree.max(initial=0) > arity:
            raise ValueError(f"A node has {degree.max()} children, but the arity is {arity}.")
        position = np.zeros(count, int)
        position[children] = np.arange(len(children)) - (np.cumsum(degree) - degree)[up[children]]

        depth, inner = _depths(up), degree > 0
        height = int(depth.max(initial=0))
        group = height - depth + (height + 1) * inner
        order = np.argsort(group, kind="stable")
        sizes = np.bincount(group, minlength=2 * height + 2)
        rank = np.empty(count, int)
        rank[order] = np.arange(count)
        self._leaves, self._inner = sizes.reshape(2, -1).tolist()
        #: How many of the nodes, in their order, are leaves.
        self.leaves = sum(self._leaves)
        #: For each node in order: its flat place in the table, its tree, and which child it is.
        self.cells, self.trees, self.positions = cells[order], trees[order], position[order]

        # A depth's states lie in the order: an absent child, the leaves, the inner nodes.
        row = 1 + rank - (np.cumsum(sizes) - sizes)[group] + sizes[height - depth] * inner
        self._children = np.zeros((count - self.leaves, arity), int)
        self._children[rank[up[children]] - self.leaves, position[children]] = row[children]

    def indices(self, values: np.ndarray) -> Array:
        return ops.tensor(values, "int64", like=self._like)

    def roots(self) -> Array:
        """Return the place of each tree's root in the order."""
        places = np.flatnonzero(self.cells % self.shape[1] == 0)
        return self.indices(places[np.argsort(self.trees[places])])

    def packed(self, x: Array) -> Array:
        """Turn (trees, nodes, ...) into a row for each node, in order."""
        if tuple(x.shape[:2]) != self.shape:
            raise ValueError(f"The inputs are {tuple(x.shape)}, but the parents {self.shape}.")
        return ops.take(ops.reshape(x, (-1, *x.shape[2:])), self.indices(self.cells))

    def unpacked(self, rows: Array) -> Array:
        """Undo `packed` for a matrix, with zeros as padding."""
        table = ops.scatter_add(rows, self.indices(self.cells), self.shape[0] * self.shape[1])
        return ops.reshape(table, (*self.shape, rows.shape[1]))

    def upward(
        self,
        leaves: Array,
        inputs: Array,
        cell: Callable[[Array, list[Array]], Array],
        absent: Array = None,
    ) -> Array:
        """Return the state of every node, in order.

        `leaves` has the leaves' states, and `inputs`, if not None, a row for each inner node.
        `cell` maps some of those rows and each child's states to theirs. A child that is absent has
        the state `absent`, or zeros.
        """
        absent = ops.zeros((1, leaves.shape[1]), leaves) if absent is None else absent
        counts, below = self._inner[1:], _split(leaves, self._leaves)
        own = [None] * len(counts) if inputs is None or not counts else _split(inputs, counts)
        states: list[Array] = []
        spans = pairwise(np.cumsum([0, *counts]).tolist())
        for (start, stop), x, beside in zip(spans, own, below, strict=False):
            level = ops.concatenate([absent, beside, *states[-1:]])
            columns = self._children[start:stop].T
            states.append(cell(x, [ops.take(level, self.indices(rows)) for rows in columns]))
        return _joined([leaves, *states])


def _check(table: np.ndarray) -> None:
    if table.ndim != 2 or table.dtype.kind not in "iu" or not table.shape[1]:
        raise ValueError(
            f"parents must be whole numbers (trees, nodes); got {table.dtype} of {table.shape}."
        )
    real = table >= 0
    after = table[:, 1:] < np.arange(1, table.shape[1])
    if table[:, 0].any() or not after.all() or (real[:, 1:] > real[:, :-1]).any():
        raise ValueError(
            "In parents, a tree's root must come first with the parent 0, each other node after "
            "its parent, and any padding of -1 last."
        )


def _depths(up: np.ndarray) -> np.ndarray:
    """Count the steps to the root, by jumps that double in length."""
    depth = (up != np.arange(len(up))).astype(int)
    while (further := depth[up]).any():
        depth, up = depth + further, up[up]
    return depth


def _split(x: Array, sizes: Sequence[int]) -> list[Array]:
    """Cut rows into parts, by halves: a slice's gradient is as large as what it was cut from."""
    if len(sizes) == 1:
        return [x]
    half = len(sizes) // 2
    cut = sum(sizes[:half])
    return _split(x[:cut], sizes[:half]) + _split(x[cut:], sizes[half:])


def _joined(parts: list[Array]) -> Array:
    """Join rows in small groups: the tape finds a part's place by counting those before it."""
    while len(parts) > 1:
        parts = [ops.concatenate(parts[n : n + 32]) for n in range(0, len(parts), 32)]
    return parts[0]
