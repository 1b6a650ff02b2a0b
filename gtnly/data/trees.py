"""Read trees in brackets, such as ``(3 (2 It) (4 (2 works) (3 well)))``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from gtnly.data import text
from gtnly.data.padding import padded

#: A word may hold a no-break space, as in the sentiment treebank's "8 1/2".
_TOKEN = re.compile(r"[()]|[^() \t\r\n]+")


@dataclass(frozen=True, repr=False)
class Forest:
    """Trees as arrays (trees, nodes), padded with -1. A tree's nodes are in reading order.

    Indexing it picks trees.

    Attributes
    ----------
    parents : array
        A root comes first, and has the parent 0.
    label_codes, word_codes : array
        Places in `labels` and `words`. A node without one has the text "".
    labels, words : list of str
        Those that occur, sorted.
    """

    parents: np.ndarray
    label_codes: np.ndarray
    word_codes: np.ndarray
    labels: list[str]
    words: list[str]

    def __len__(self) -> int:
        return len(self.parents)

    def __getitem__(self, chosen: Any) -> Forest:
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        width = int((self.parents[rows] >= 0).sum(1).max(initial=1))
        parents, labels, words = (
            x[rows, :width] for x in (self.parents, self.label_codes, self.word_codes)
        )
        return Forest(parents, labels, words, self.labels, self.words)

    def __repr__(self) -> str:
        nodes = int((self.parents >= 0).sum())
        return f"Forest of {len(self):,} trees and {nodes:,} nodes, arity {self.arity}"

    @property
    def arity(self) -> int:
        """The most children of a node."""
        trees, nodes = np.nonzero(self.parents[:, 1:] >= 0)
        owners = trees * self.parents.shape[1] + self.parents[trees, nodes + 1]
        return int(np.bincount(owners).max(initial=0))

    def tokens(self, vocabulary: Sequence[str]) -> np.ndarray:
        """Return each node's word as 1 plus its place in a vocabulary; 0 if it is not there."""
        return _looked_up(self.words, vocabulary, 1, 0)[self.word_codes]

    def symbols(self, vocabulary: Sequence[str]) -> np.ndarray:
        """As `tokens`, but a node without a word has its label, such as an operator's name."""
        wordless = np.array([*(x == "" for x in self.words), False])[self.word_codes]
        labels = _looked_up(self.labels, vocabulary, 1, 0)[self.label_codes]
        return np.where(wordless, labels, self.tokens(vocabulary))

    def targets(self, classes: Sequence[str]) -> np.ndarray:
        """Return each node's label as its place among some classes; NaN if it is none of them."""
        return _looked_up(self.labels, classes, 0, np.nan)[self.label_codes]


def _looked_up(texts: list[str], known: Sequence[str], start: int, other: float) -> np.ndarray:
    """Return a value for each text, and last one for padding."""
    values = {str(x): n for n, x in enumerate(known, start)}
    return np.array([*(values.get(x, other) for x in texts), other])


def parse_trees(trees: str | Iterable[str], *, treebank: bool | None = None) -> Forest:
    """Parse trees in brackets, of any depth. One may span several lines.

    A node is ``(label child child ...)``, and a bare word is a leaf. A title above is left out.

    Parameters
    ----------
    treebank : bool, optional
        Whether ``(label word)`` is one leaf with both, and not an operator with one argument. By
        default it is, if no word anywhere has a sibling.

    Examples
    --------
    >>> gt.data.parse_trees("(S (N Rain) (V falls))").parents
    array([[0, 0, 0]], dtype=int32)
    >>> gt.data.parse_trees("(and (not 1) 0)").parents
    array([[0, 0, 1, 0]], dtype=int32)
    """
    ups, labels, words = _nodes(trees if isinstance(trees, str) else "\n".join(trees))
    roots = ups == np.arange(len(ups))
    lone = (words != "") & (np.bincount(ups[~roots], minlength=len(ups))[ups] == 1)
    if treebank or (treebank is None and (lone == (words != "")).all()):
        words[ups[lone]] = words[lone]
        ups = (np.cumsum(~lone) - 1)[ups]
        ups, labels, words, roots = (x[~lone] for x in (ups, labels, words, roots))
    owners, count = np.cumsum(roots) - 1, int(roots.sum())
    parents = (ups - np.flatnonzero(roots)[owners]).astype("int32")
    (label_texts, label_codes), (word_texts, word_codes) = _coded(labels), _coded(words)
    tables = (padded(x, owners, count, -1) for x in (parents, label_codes, word_codes))
    return Forest(next(tables), next(tables), next(tables), label_texts, word_texts)


def _nodes(source: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's parent, counting through all trees, its label and its word."""

    def fault(place: int, cause: str) -> ValueError:
        return ValueError(f"In line {source.count(chr(10), 0, place) + 1} of the trees, {cause}.")

    start = re.search(r"(?m)^[ \t]*\(", source)
    if start is None:
        raise ValueError("There is no tree: no line starts with a bracket.")
    # A title may have a word in brackets, but no tree may be lost with it.
    titled = not re.search(r"\([^()\s]*\s", source[: start.start()])
    ups, labels, words, stack, previous = list[int](), list[str](), list[str](), list[int](), ""
    for match in _TOKEN.finditer(source, start.start() * titled):
        token = match[0]
        if not stack:
            opened = match.start()
            if token != "(":
                raise fault(opened, f"{token!r} stands outside any tree")
        if token == ")":
            stack.pop()
        elif token != "(" and previous == "(":
            labels[-1] = token
        else:
            ups.append(stack[-1] if stack else len(ups))
            labels.append("")
            words.append("" if token == "(" else token)
            stack += [len(ups) - 1] * (token == "(")
        previous = token
    if stack:
        raise fault(opened, "a tree starts whose brackets are not all closed")
    return np.array(ups), np.array(labels, object), np.array(words, object)


def _coded(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    codes = {x: n for n, x in enumerate(sorted(set(texts)))}
    return list(codes), np.array([codes[x] for x in texts], "int32")


def read_trees(
    path: str | PathLike[str], *, treebank: bool | None = None, encoding: str = "utf-8-sig"
) -> Forest:
    """Read a file of trees as `parse_trees` does. It may be compressed as .gz, .bz2 or .xz."""
    source = text.read(path, encoding)
    try:
        return parse_trees(source, treebank=treebank)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
