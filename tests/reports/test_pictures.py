from io import BytesIO
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from grader.core.graph import Graph
from grader.reports.pictures import EDGE, FALSE, MISSED, NONE, UNSURE, UNSURE_ABSENT, draw_graph, edge_kinds


def graph_of(states, probability, **more):
    probability = np.array(probability, float)
    return Graph((*states, "u"), tuple(states), probability, np.zeros_like(probability), **more)


def test_edges_are_told_apart():
    marks = {("u", "x"): ("cannot tell", ""), ("u", "y"): ("cannot tell", ""), ("x", "x"): ("required", "")}
    graph = graph_of("xy", [[1, 1], [0, 0], [0.9, 0.1]], marks=marks)
    truth = graph_of("yx", [[0, 1], [0, 1], [0, 1]])
    assert edge_kinds(graph).tolist() == [[EDGE, EDGE], [NONE, NONE], [UNSURE, UNSURE_ABSENT]]
    assert edge_kinds(graph, truth).tolist() == [[EDGE, FALSE], [MISSED, NONE], [UNSURE, UNSURE_ABSENT]]
    legend = [text.get_text() for text in draw_graph(graph, truth).legends[0].get_texts()]
    assert {"false edge", "missed edge", "cannot tell, kept"} <= set(legend)


@pytest.mark.parametrize("count", [2, 30])
def test_names_stay_text(count):
    names = ["$\\broken{$", "<b>x</b>", *map(str, range(count - 2))]
    picture = BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw_graph(graph_of(names, np.eye(count + 1, count))).savefig(picture, format="svg")
    assert b">$\\broken{$<" in picture.getvalue()
    assert b">&lt;b&gt;x&lt;/b&gt;<" in picture.getvalue()


@pytest.mark.parametrize(("count", "named"), [(5, 5), (50, 50), (364, 91)])
def test_names_neither_overlap_nor_leave_the_picture(count, named):
    names = [f"the velocity of the left shoulder joint {at}" for at in range(count)]
    figure = draw_graph(graph_of(names, np.eye(count + 1, count)))
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for text in figure.axes[0].texts if "joint" in text.get_text()]
    assert len({text.get_text() for text in texts}) == named
    assert min(text.get_size() for text in texts) >= 6
    boxes = [text.get_window_extent(renderer) for text in texts]
    assert not any(first.overlaps(second) for first, second in pairwise(boxes))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
