"""Extents that each call binds."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import fusewright as fw

FIXTURE = Path(__file__).parents[1] / "graph/fixtures/graph_v2.json"


def prefill():
    """Attention among any number of tokens, which also appends their keys to a cache."""
    tokens = fw.Dim("tokens", 5)
    graph = fw.new_kernel_graph()
    table, ids = graph.new_input((9, 8), dtype=fw.float32), graph.new_input(tokens, dtype=fw.int64)
    cache, start = graph.new_input((6, 8), dtype=fw.float32), graph.new_input(1, dtype=fw.int64)
    x = graph.index_select(table, 0, ids)
    graph.mark_update(cache, graph.index_put(cache, [start + graph.iota(tokens)], x))
    graph.mark_output(graph.softmax(x @ x.T) @ x)
    return graph


def test_the_fixture_is_read_and_written_as_it_is(tmp_path):
    graph = fw.new_kernel_graph()
    graph.from_json(FIXTURE)
    assert str(graph) == str(prefill()) and "float32[tokens, tokens]" in str(graph)
    assert fw.equivalent(graph, prefill())
    graph.to_json(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == FIXTURE.read_text()


def test_a_saved_kernel_runs_every_size_with_no_compiler(tmp_path, monkeypatch):
    prefill().superoptimize(backend="cpu", max_search_time=0).save(tmp_path / "kernel.fwk")
    assert prefill().superoptimize(backend="cpu", max_search_time=0).report.from_cache
    monkeypatch.setenv("PATH", "")
    kernel = fw.load(tmp_path / "kernel.fwk")
    assert kernel.outputs[0].shape == (fw.Dim("tokens", 5), 8)
    table = torch.randn(9, 8)
    for size in range(1, 6):
        ids, cache = torch.randint(9, (size,)), torch.zeros(6, 8)
        x = table[ids]
        torch.testing.assert_close(kernel(table, ids, cache, torch.tensor([6 - size])), (x @ x.T).softmax(-1) @ x)
        assert torch.equal(cache[-size:], x) and not cache[:-size].any()
    with pytest.raises(fw.IndexRangeError, match=r"index 6 .* index_put \(%7 of the graph"):
        kernel(table, torch.arange(3), cache, torch.tensor([4]))
    with pytest.raises(ValueError, match="makes tokens 6, but that is from 1 to 5"):
        kernel(table, torch.arange(6), cache, torch.tensor([0]))


def test_reductions_along_an_inner_dim_leave_out_the_padding():
    length = fw.Dim("length", 4)
    graph = fw.new_kernel_graph()
    x, y = graph.new_input((2, length, 3), dtype=fw.float32), graph.new_input(length, dtype=fw.int32)
    rising = x + graph.iota((length, 1), 0)
    for result in (graph.mean(rising, [1, 2]), graph.reduce_max(rising, 1), graph.reduction(y, 0), rising * y[:, None]):
        graph.mark_output(result)
    a, b = np.random.default_rng(0).random((2, 3, 3), np.float32), np.array([3, -1, 4], np.int32)
    c = a + np.arange(3)[:, None]
    expected = c.mean((1, 2), keepdims=True), c.max(1, keepdims=True), [6], c * b[:, None]
    for got, wanted in zip(graph(a, b), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
    with pytest.raises(ValueError, match="makes length 2, but it is 3 before"):
        graph(a, b[:2])


def test_a_dim_can_be_copied():
    assert copy.deepcopy(fw.Dim("rows", 4)) == fw.Dim("rows", 4)


def test_what_padding_would_change_is_refused():
    rows, more = fw.Dim("rows", 8), fw.Dim("more", 9)
    graph = fw.new_kernel_graph()
    x, fixed = graph.new_input((rows, 4)), graph.new_input((8, 4))
    index = graph.new_input((8, 1), dtype=fw.int64)
    assert graph.reshape(x, (rows, 2, -1)).shape == graph.reshape(x, (-1, 2, 2)).shape == (rows, 2, 2)
    for words, call in [
        ("must fit at every size", lambda: x + fixed),
        ("must fit at every size", lambda: graph.reshape(x, (8, 4))),
        ("cannot be merged", lambda: graph.reshape(x, -1)),
        ("cannot be merged", lambda: graph.concat([x, x])),
        ("cannot be merged", lambda: graph.concat([graph.new_input((rows, more)), graph.new_input((1, more))])),
        ("cannot be merged", lambda: graph.concat([graph.new_input(rows), graph.new_input(fw.Dim("two", 2))])),
        ("keep its place", lambda: graph.reshape(x, (4, rows))),
        ("along a Dim", lambda: x[-1:]),
        ("no element of it", lambda: x[0]),
        ("along a Dim", lambda: graph.rms_norm(x.T)),
        ("along a Dim", lambda: graph.index_select(x, 0, index)),
        ("the tensor's Dim", lambda: graph.gather(x, 1, index[:1])),
        ("cannot be updated", lambda: graph.mark_update(x, x)),
        ("takes no strides", lambda: graph.new_input((rows, 4), (1, 8))),
        ("not the same max", lambda: graph.new_input(fw.Dim("rows", 9))),
        ("ASCII letters", lambda: fw.Dim('"; x', 4)),
        ("from 1 to 2", lambda: fw.Dim("rows", 0)),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    graph.mark_output(graph.iota(fw.Dim("other", 3)))
    with pytest.raises(ValueError, match="no input has the Dim other"):
        fw.emit(graph, "cpu")


def test_graphs_with_their_dim_on_different_inputs_are_not_equivalent():
    def doubling(*extents):
        graph = fw.new_kernel_graph()
        for extent in extents:
            graph.mark_output(graph.new_input(extent) * 2)
        return graph

    rows = fw.Dim("rows", 8)
    assert fw.equivalent(doubling(8, rows), doubling(8, rows))
    assert not fw.equivalent(doubling(8, rows), doubling(rows, 8))


def test_a_sum_of_exponentials_stays_in_range_at_size_one():
    graph = fw.new_kernel_graph()
    weights = graph.exp(graph.new_input(fw.Dim("count", 2), dtype=fw.float32))
    graph.mark_output(graph.log(graph.reduction(weights, 0)))
    graph.mark_output(weights / graph.reduction(weights, 0))
    assert [each.tolist() for each in graph(np.full(1, 100, np.float32))] == [[100], [1]]
