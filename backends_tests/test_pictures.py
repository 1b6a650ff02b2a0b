import math
import xml.etree.ElementTree as ET
from collections import Counter

import numpy as np
import pytest

import gtnly as gt
from catalogue import LAYERS, OPERATORS
from gtnly.plot.diagram import sketch
from helpers import air_model

pytestmark = pytest.mark.only("numpy")


def words(file):
    return Counter(text.text for text in ET.parse(file).iterfind(".//{*}text"))


def test_the_papers_model_is_drawn_as_its_figure_13(tmp_path):
    gt.draw(air_model(), tmp_path / "model.svg")
    found = words(tmp_path / "model.svg")
    expected = {"X": 1, "S": 2, "W": 2, "G1": 1, "G2": 1, "G3": 1, "tanh": 2, "reshape": 1}
    expected |= {
        "time: 6": 3,
        "site: 12": 3,
        "variable: 27": 1,
        "variable: 8": 2,
        "r1: 2": 1,
        "12": 1,
    }
    assert {word: found[word] for word in expected} == expected


@pytest.mark.parametrize("build", [*OPERATORS.values(), *(build for build, _ in LAYERS.values())])
def test_everything_is_drawn_inside_the_page_with_no_node_on_another(build):
    drawing = sketch(build())
    nodes = [node for node in drawing.nodes if node.kind != "frame"]
    assert all(0 <= n.x <= drawing.width and abs(n.y) <= drawing.height / 2 for n in nodes)
    assert all(math.dist(a[:2], b[:2]) > 0.4 for i, a in enumerate(nodes) for b in nodes[:i])
    assert gt.draw(build())._repr_svg_().count("<path") > len(drawing.edges) > 1


def test_names_stay_text(tmp_path):
    name = r"$\oops$ <b>&"
    gt.draw(gt.nn.GTN({name: 2}, [gt.Dense(2, 2)]), tmp_path / "a.svg")
    gt.plot.graph([(name, "b")], tmp_path / "b.svg", labels=[name, "b"])
    gt.plot.history({name: [1, 2]}, tmp_path / "c.svg")
    for file in tmp_path.iterdir():
        assert any(word.startswith(name) for word in words(file))


def test_files(tmp_path):
    gt.draw(gt.Dense(2, 2), tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match=r"\.svg, \.png or \.pdf"):
        gt.draw(gt.Dense(2, 2), tmp_path / "a.txt")


def test_history_and_graph_show_their_data():
    figure = gt.plot.history({"loss": [3, 2], "mae": [5, 4], "val_loss": [7, 6]})
    assert [[list(line.get_ydata()) for line in axes.lines] for axes in figure.axes] == [
        [[3, 2], [7, 6]],
        [[5, 4]],
    ]
    edges, dots = gt.plot.graph(gt.graphs.grid(5, 5)).axes[0].collections
    assert (len(edges.get_segments()), len(dots.get_offsets())) == (80, 25)
    lengths = [math.dist(*segment) for segment in edges.get_segments()]
    assert max(lengths) < 0.5 * np.ptp(dots.get_offsets())  # neighbours lie near each other
