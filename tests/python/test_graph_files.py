import json
import math
from pathlib import Path

import pytest

import fusewright as fw

FIXTURE = Path(__file__).parents[1] / "graph/fixtures/graph_v1.json"


def fixture_graph():
    graph = fw.new_kernel_graph()
    x = graph.new_input((4, 24))
    w = graph.new_input((24, 10), (1, 24), constant=True)
    y = graph.rms_norm(x) @ w
    weights = graph.softmax(graph.where(graph.iota(10) < 7, y * 2.0, -math.inf))
    graph.mark_output(graph.concat([weights, graph.gelu(y, "tanh")], 1), (32, 1))
    return graph


def read(path):
    graph = fw.new_kernel_graph()
    graph.from_json(path)
    return graph


def test_version_1_still_opens():
    assert str(read(FIXTURE)) == str(fixture_graph())
    assert fw.equivalent(read(FIXTURE), fixture_graph())


def test_scalars_come_back_exactly(tmp_path):
    graph = fw.new_kernel_graph()
    n = graph.new_input(2, dtype=fw.int64)
    for scalar in (math.nan, math.inf, 0.1, 5e-324, 1e300, 2.0, 2, True, -(2**63), 2**63 - 1):
        graph.mark_output(n + scalar)
    graph.to_json(tmp_path / "g.json")
    json.loads((tmp_path / "g.json").read_text(), parse_constant=pytest.fail)
    assert str(read(tmp_path / "g.json")) == str(graph)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_saved_by_an_editor_reads_the_same(tmp_path, encoding):
    text = "// Edited.\n" + FIXTURE.read_text().replace('"%3"', '"%größe😀"').replace("[4, 24]", "[4.0, 24]")
    (tmp_path / "g.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert str(read(tmp_path / "g.json")) == str(fixture_graph())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 3', "version 3, but this release reads versions 1 to 2"),
        ("fusewright-graph", "other", "not a graph file"),
        ('"outputs": [', '"outputs": [[', "not valid JSON.*line 20"),
        ('"eps"', '"epsilon"', r'nodes\[2\]: the key "epsilon" is unknown; the keys here are .*eps'),
        ('"matmul"', '"gemm"', "no operator 'gemm'"),
        ('"a": "%2"', '"a": "%9"', 'no earlier node has the id "%9"'),
        ('"id": "%3"', '"id": "%2"', "used twice"),
        ("[24, 10]", "[23, 10]", r"nodes\[3\]: matmul\(float16\[4, 24\], float16\[23, 10\]\)"),
        ("[4, 24]", "[4.5, 24]", "integer, not 4.5"),
        ("[4, 24]", "[18446744073709551615, 24]", "64-bit integer"),
        ('"2.0"', '"2,0"', 'expected a number.*"2,0"'),
        ('"int64"', '"float64"', "the types are float16"),
        ("[32, 1]", "[1, 1]", r"outputs\[0\].*overlap"),
        pytest.param("[4, 24]", "[" * 100_000 + "]" * 100_000, "not a list", id="deep nesting"),
    ],
)
def test_a_bad_file_is_refused_and_the_graph_is_kept(tmp_path, old, new, words):
    (tmp_path / "bad.json").write_text(FIXTURE.read_text().replace(old, new))
    graph = fw.new_kernel_graph()
    x = graph.new_input(3)
    with pytest.raises(ValueError, match=f"bad.json.*{words}"):
        graph.from_json(tmp_path / "bad.json")
    assert str(graph) == "%0 = input: float16[3]\n"
    assert graph.exp(x).shape == (3,)


def test_missing_and_huge_files_are_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(33 << 20)
    for name in ("huge.json", "missing.json"):
        with pytest.raises(ValueError, match=f"from_json.*{name}"):
            read(tmp_path / name)
    with pytest.raises(ValueError, match=r"to_json.*nowhere"):
        fixture_graph().to_json(tmp_path / "nowhere/g.json")


def test_reading_replaces_the_graph_and_retires_its_tensors():
    graph = fw.new_kernel_graph()
    x = graph.new_input((4, 24))
    graph.from_json(FIXTURE)
    assert str(graph) == str(fixture_graph())
    with pytest.raises(ValueError, match="before from_json"):
        graph.exp(x)
