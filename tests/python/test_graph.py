"""Building graphs: what is refused, and in which words."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _core

ROOT = Path(__file__).parents[2]


def other_tensor():
    return fw.new_kernel_graph().new_input((2, 3))


REFUSALS = [
    (lambda g, x, n: x @ x, ValueError, r"matmul\(float16\[2, 3\], float16\[2, 3\]\).* 3 columns .* 2 rows; transpose"),
    (lambda g, x, n: g.add(x, n), ValueError, r"add\(float16\[2, 3\], int32\[4\]\).* 3 meets 4"),
    (lambda g, x, n: g.reduction(x, 2), ValueError, "no axis 2; choose one from -2 to 1"),
    (lambda g, x, n: g.reduction(x, (1, -1)), ValueError, "named twice"),
    (lambda g, x, n: g.reshape(x, (4, -1)), ValueError, "same 6 elements"),
    (lambda g, x, n: g.reshape(x, (-1, -1)), ValueError, "only one"),
    (lambda g, x, n: g.permute(x, (0, 0)), ValueError, "each of the 2 axes once"),
    (lambda g, x, n: g.broadcast_to(x, (1, 3)), ValueError, "cannot shrink"),
    (lambda g, x, n: g.slice(x, 1, 2, 2), ValueError, "cannot be empty"),
    (lambda g, x, n: g.slice(x, 1, step=0), ValueError, "step"),
    (lambda g, x, n: g.concat([x, n]), ValueError, "must agree"),
    (lambda g, x, n: g.concat([]), ValueError, "at least one"),
    (lambda g, x, n: g.rms_norm(x, (2,)), ValueError, "last extents"),
    (lambda g, x, n: g.rms_norm(x, eps=-1), ValueError, "eps"),
    (lambda g, x, n: g.gelu(x, "fast"), ValueError, "tanh"),
    (lambda g, x, n: g.clamp(x), ValueError, "needs a bound"),
    (lambda g, x, n: g.full(2, 300, fw.int8), ValueError, "int8 does not hold 300"),
    (lambda g, x, n: n + 2**63, ValueError, "64 bits"),
    (lambda g, x, n: x + other_tensor(), ValueError, "another graph"),
    (lambda g, x, n: g.mark_output(other_tensor()), ValueError, "another graph"),
    (lambda g, x, n: g.mark_output(x, (2, 1)), ValueError, "overlap"),
    (lambda g, x, n: g.mark_output(x, (0, 1)), ValueError, "overlap"),
    (lambda g, x, n: g.new_input((2, 0)), ValueError, "at least 1"),
    (lambda g, x, n: g.new_input((1,) * 9), ValueError, "at most 8 axes"),
    (lambda g, x, n: g.new_input((2**32, 2**32)), ValueError, r"2\^40 elements"),
    (lambda g, x, n: g.new_input((3, 3), (2**62, 1)), ValueError, r"2\^40 elements"),
    (lambda g, x, n: g.new_input((2, 3), (3,)), ValueError, "needs 2 strides"),
    (lambda g, x, n: g.new_input((2, 3), (-3, 1)), ValueError, "negative"),
    (lambda g, x, n: g.superoptimize(), ValueError, "mark_output"),
    (lambda g, x, n: g.new_input((2, 3), fw.float32), TypeError, "write dtype="),
    (lambda g, x, n: g.new_input((2, 3.5)), TypeError, "list of integers, not .*3.5"),
    (lambda g, x, n: g.new_input((2, 3), dtype=np.float64), TypeError, "element type.*float64"),
    (lambda g, x, n: x & 1, TypeError, "cast to an integer"),
    (lambda g, x, n: n**-1, TypeError, "cast the base"),
    (lambda g, x, n: g.where(x, 1, 0), TypeError, "must be bool"),
    (lambda g, x, n: x * np.ones(3), TypeError, "mul: 'b' must be a tensor of this graph or a number, not numpy"),
    (lambda g, x, n: np.ones(3) * x, TypeError, "mul: 'a'"),
    (lambda g, x, n: g.softmax(x, axis=1), TypeError, "'axis' is unknown; its parameters are t, dim"),
    (lambda g, x, n: g.matmul(x), TypeError, "'b' is missing"),
    (lambda g, x, n: g.exp(None), TypeError, "must be a tensor"),
    (lambda g, x, n: x[0.5], TypeError, "not by float"),
    (lambda g, x, n: x[2], IndexError, "outside axis 0"),
    (lambda g, x, n: bool(x), TypeError, "choose with where"),
]


@pytest.mark.parametrize(("call", "kind", "words"), REFUSALS, ids=[words for *_, words in REFUSALS])
def test_bad_input_is_refused_and_changes_nothing(call, kind, words):
    graph = fw.new_kernel_graph()
    x, n = graph.new_input((2, 3)), graph.new_input(4, dtype=fw.int32)
    before = str(graph)
    with pytest.raises(kind, match=words):
        call(graph, x, n)
    assert str(graph) == before


def test_graphs_have_a_limited_size_and_depth():
    graph = fw.new_kernel_graph()
    x = y = graph.new_input(())
    with pytest.raises(ValueError, match="at most 4096 operators may each depend"):
        for _ in range(4097):
            y = graph.sin(y)
    with pytest.raises(ValueError, match="at most 65536 tensors"):
        for _ in range(65536):
            graph.neg(x)


def test_the_calls_of_mirage_are_taken():
    graph = fw.new_kernel_graph()
    x = graph.new_input((2, 3), (1, 2), fw.bfloat16)
    assert (x.num_dims, x.dim(1), x.dtype) == (2, 3, fw.bfloat16)
    assert graph.inputs[0].strides == (1, 2)
    assert graph.concat(x, x, 1).shape == (2, 6)
    graph.clamp(A=graph.add(A=x, B=np.float32(2) * x), min_val=-1, max_val=np.int64(1))
    assert str(graph).endswith("clamp(%3, -1, 1): bfloat16[2, 3]\n")


def test_equivalence_is_a_condition_with_a_reason():
    def graph_of(function):
        graph = fw.new_kernel_graph()
        graph.mark_output(function(graph, *(graph.new_input(shape) for shape in [(4, 8), (8, 6), (4, 1)])))
        return graph

    same = fw.equivalent(graph_of(lambda g, x, w, s: (x * s) @ w), graph_of(lambda g, x, w, s: (x @ w) * s))
    other = fw.equivalent(graph_of(lambda g, x, w, s: g.exp(x) @ w), graph_of(lambda g, x, w, s: g.exp(x @ w)))
    assert same and same.decided and str(same).startswith("equivalent")
    assert not other and other.reason in str(other)
    assert str(other).startswith("not equivalent" if other.decided else "not proved")


def test_visualize_draws_with_graphviz_if_it_is_there(tmp_path, monkeypatch):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.exp(graph.new_input((2, 3))))
    cat = shutil.which("cat")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert graph.visualize(tmp_path / "v1.2") == [tmp_path / "v1.2.dot"]
    assert "n0 -> n1" in (tmp_path / "v1.2.dot").read_text()

    (tmp_path / "dot").write_text(f'#!/bin/sh\necho "$1"\n{cat}\n')
    (tmp_path / "dot").chmod(0o755)
    assert graph.visualize(tmp_path / "g.svg") == [tmp_path / "g.dot", tmp_path / "g.svg"]
    assert (tmp_path / "g.svg").read_text() == "-Tsvg\n" + graph.to_dot()


def test_the_stub_the_header_and_the_manual_list_every_operator():
    stub = ast.parse((ROOT / "python/fusewright/_core.pyi").read_text())
    [graph] = [node for node in stub.body if getattr(node, "name", "") == "Graph"]
    declared = {ast.unparse(method) for method in graph.body}
    header = (ROOT / "include/fusewright/graph.h").read_text()
    manual = (ROOT / "docs/api.md").read_text()
    signatures = [(member.__doc__ or "").partition("\n")[0] for member in vars(_core.Graph).values()]
    operators = [line for line in signatures if line.endswith(") -> Tensor")]
    assert len(operators) > 40
    for signature in operators:
        name = signature.partition("(")[0]
        assert ast.unparse(ast.parse(f"def {signature}: ...")) in declared, f"add to _core.pyi: def {signature}: ..."
        assert f"Tensor {name}(" in header
        assert f"`{name}" in manual


def test_equivalence_answers_after_many_shuffles():
    def shuffled(finish):
        graph = fw.new_kernel_graph()
        t = graph.new_input((8, 15))
        for _ in range(60):
            t = graph.reshape(graph.reshape(t, (12, 10)).T, (8, 15))
        graph.mark_output(finish(t))
        return graph

    assert fw.equivalent(shuffled(lambda t: t * t - 1), shuffled(lambda t: (t + 1) * (t - 1)))
    assert not fw.equivalent(shuffled(lambda t: t), shuffled(lambda t: t[::-1]))
