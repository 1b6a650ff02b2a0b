"""Files of trees, graphs and triples, as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

import gtnly as gt

pytestmark = pytest.mark.only("numpy")
TREES = "(3 (2 It) (4 (2 8\u00a01/2) (3 well)))\n(max 2 (min 4 7) 0)\n"


@pytest.mark.parametrize(
    "text",
    [
        TREES,
        "\ufeff" + TREES.replace("\n", "\r\n\r\n"),
        "Trees (v2)\n" + TREES.replace(" (", "\n\t("),
    ],
)
def test_trees(text, tmp_path):
    (file := tmp_path / "trees.txt.gz").write_bytes(gzip.compress(text.encode()))
    forest = gt.data.read_trees(file, treebank=True)
    assert forest.parents.tolist() == [[0, 0, 0, 2, 2, -1], [0, 0, 0, 2, 2, 0]]
    assert forest.tokens(["well", "8\u00a01/2", "7"]).tolist() == [
        [0, 0, 0, 2, 1, 0],
        [0, 0, 0, 0, 3, 0],
    ]
    assert forest.symbols(["min", "2"]).tolist() == [[0] * 6, [0, 2, 1, 0, 0, 0]]
    np.testing.assert_array_equal(forest.targets("234"), [[1, 0, 2, 0, 1, np.nan], [np.nan] * 6])
    assert (forest.arity, forest[0].arity, forest[:1].parents.shape) == (3, 2, (1, 5))


def test_an_operator_with_one_argument_is_kept():
    forest = gt.data.parse_trees("(not 1) (and (not 0) 1)")
    assert forest.symbols(["0", "1", "and", "not"]).tolist() == [[4, 2, 0, 0], [3, 4, 1, 2]]
    assert gt.data.parse_trees("(not 1)", treebank=False).parents.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a b c)\n(a (b c)\n(a b c)", "line 2 .* not all closed"),
        ("(a b c)\n(a b))", r"line 2 .*'\)' stands outside"),
        ("a b c", "no tree"),
        ("1 (a b c)\n(a b c)", "line 1 .*'1' stands outside"),
    ],
)
def test_broken_trees(text, message):
    with pytest.raises(ValueError, match=message):
        gt.data.parse_trees(text)


FACTS = [["007", "lives in", "NA"], ["Zoë", "knows", "007"], ["NA", "borders", "ZA"]]


@pytest.mark.parametrize(
    ("above", "separator", "order"),
    [
        ("", "\t", [0, 1, 2]),
        ("\ufeffHead,Relation,Tail\n", ",", [0, 1, 2]),
        ("Facts of 2024\n\nsubject;object;predicate\n", ";", [0, 2, 1]),
    ],
)
def test_triples(above, separator, order, tmp_path):
    lines = [separator.join(row[n] for n in order) for row in FACTS]
    (file := tmp_path / "facts.txt").write_text(above + "\r\n\r\n".join(lines), "utf-8")
    assert gt.data.read_triples(file).tolist() == FACTS
    frame = pd.DataFrame(FACTS, columns=["head", "relation", "tail"]).iloc[:, order].assign(year=1)
    assert gt.data.read_triples(frame).tolist() == FACTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b c\nd e f\n", "2 rows of 1 columns"),
        ("a\tb\tc\nd\te\nf\tg\th\n", "empty name"),
        ('a\tb\t"c\nd\te\tf"\ng\th\ti\n', "unclosed quote"),
    ],
)
def test_broken_triples(text, message, tmp_path):
    (file := tmp_path / "facts.tsv").write_text(text)
    with pytest.raises(ValueError, match=message):
        gt.data.read_triples(file)


def written(folder, **changes):
    files = {"A": "1, 2\n2, 1\n\n5,3\r\n", "graph_indicator": "\ufeff1\n1\n2\n2\n2\n"}
    files |= {"graph_labels": "-1\n1\n", "node_labels": "7\n0\n0\n0\n7\n"}
    for name, text in (files | {"node_attributes": "1.5\n2\n3\n4\n5"} | changes).items():
        (folder / f"X_{name}.txt").write_text(text, "utf-8")
    return folder


def test_graphs(tmp_path):
    graphs = gt.data.read_graphs(written(tmp_path), attributes=True)
    assert graphs.edges.tolist() == [[[0, 1], [1, 0]], [[2, 0], [-1, -1]]]
    assert graphs.features[0].tolist() == [[0, 1, 1.5], [1, 0, 2], [0, 0, 0]]
    assert (graphs.sizes.tolist(), graphs[1].labels.tolist()) == ([2, 3], [1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": "0, 1"}, "from 1 to 5"),
        ({"A": "2, 3"}, "joins two graphs"),
        ({"A": "1, x"}, "X_A.txt.* cannot be read"),
        ({"node_labels": "1\n2"}, "5 nodes, but 2 rows"),
        ({"graph_labels": "1"}, "2 graphs, but 1 labels"),
    ],
)
def test_broken_graphs(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gt.data.read_graphs(written(tmp_path, **change))
