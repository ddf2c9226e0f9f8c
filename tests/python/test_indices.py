"""Indices from memory, and inputs that are updated in place."""

import numpy as np
import pytest
import torch

import fusewright as fw


def compiled(graph):
    return graph.superoptimize(backend="cpu", max_search_time=0)


def inputs_like(graph, *tensors):
    return [graph.new_input(tuple(t.shape), dtype=t.dtype) for t in tensors]


def test_operators_agree_with_pytorch():
    torch.manual_seed(0)
    t, src = torch.randn(5, 7, 3), torch.randn(5, 2, 3)
    each = torch.rand(5, 7, 3).argsort(dim=1)[:, :2].contiguous()
    rows, columns = torch.tensor([[4], [-5]]), torch.tensor([-1, 0, 3], dtype=torch.int32)
    graph = fw.new_kernel_graph()
    a, b, e, r, c = inputs_like(graph, t, src, each, rows, columns)
    put = t.clone()
    put[rows, columns] = 2.5
    expected = {
        graph.gather(a, 1, e): t.gather(1, each),
        graph.index_select(a, 1, e[0]): t[:, each[0]],
        graph.index(a, [r, c]): t[rows, columns],
        graph.scatter(a, 1, e, b): t.scatter(1, each, src),
        graph.index_put(a, [r, c], 2.5): put,
    }
    for result in expected:
        graph.mark_output(result)
    for got, wanted in zip(compiled(graph)(t, src, each, rows, columns), expected.values(), strict=True):
        assert torch.equal(got, wanted)


def test_an_embedding_fuses_with_its_norm_and_reports_a_bad_index():
    graph = fw.new_kernel_graph()
    table, ids = graph.new_input((50, 64), dtype=fw.float32), graph.new_input(4, dtype=fw.int64)
    graph.mark_output(graph.rms_norm(graph.index_select(table, 0, ids)))
    kernel = compiled(graph)
    assert len(kernel.report.kernels) == 1
    weights, good = torch.randn(50, 64), torch.tensor([49, 0, 7, 7])
    for bad in (50, -1, 2**62, -(2**63)):
        with pytest.raises(fw.IndexRangeError, match=f"index {bad} is out of range for axis 0, of extent 50"):
            kernel(weights, torch.tensor([1, 2, bad, 3]))
    torch.testing.assert_close(kernel(weights, good), torch.rms_norm(weights[good], (64,), eps=1e-6))
    assert issubclass(fw.IndexRangeError, IndexError) and issubclass(fw.IndexRangeError, ValueError)
    fw.check_indices()


def decoder():
    """One step of attention over a cache of 40 positions, which also advances the position."""
    graph = fw.new_kernel_graph()
    q, k, v = (graph.new_input((2, 1, 16), dtype=fw.float32) for _ in range(3))
    caches = [graph.new_input((2, 40, 16), dtype=fw.float32) for _ in range(2)]
    position = graph.new_input(1, dtype=fw.int64)
    keys, values = (graph.index_put(cache, [position], new, dim=1) for cache, new in zip(caches, (k, v), strict=True))
    graph.mark_update(caches[0], keys)
    graph.mark_update(caches[1], values)
    graph.mark_update(position, position + 1)
    scores = graph.where(graph.iota(40) <= position, q @ graph.transpose(keys, 1, 2), -np.inf)
    graph.mark_output(graph.softmax(scores) @ values)
    return graph


def test_a_cache_is_written_in_place_after_a_round_trip_through_both_files(tmp_path):
    decoder().to_json(tmp_path / "graph.json")
    graph = fw.new_kernel_graph()
    graph.from_json(tmp_path / "graph.json")
    assert fw.equivalent(graph, decoder())
    compiled(graph).save(tmp_path / "kernel.fwk")
    kernel = fw.load(tmp_path / "kernel.fwk")
    assert kernel.updated_inputs == (3, 4, 5)
    assert "[2, 40, 16]" not in "".join(kernel.report.structure)

    q, k, v = torch.randn(3, 2, 5, 16)
    keys, values = torch.full((2, 2, 40, 16), torch.nan)
    position = torch.zeros(1, dtype=torch.int64)
    steps = [kernel(*(t[:, i : i + 1] for t in (q, k, v)), keys, values, position) for i in range(5)]
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1)
    torch.testing.assert_close(torch.cat(steps, 1), expected)
    assert position.item() == 5 and position._version == 5
    assert torch.equal(keys[:, :5], k) and keys[:, 5:].isnan().all()

    before = keys.nan_to_num()
    with pytest.raises(fw.IndexRangeError, match=r"index 40 .* in index_put"):
        kernel(q[:, :1], k[:, :1], v[:, :1], keys, values, torch.tensor([40]))
    assert torch.equal(keys.nan_to_num(), before)


def test_an_updated_input_may_share_a_tensor_only_with_other_columns():
    graph = fw.new_kernel_graph()
    a, b = (graph.new_input((4, 4), (8, 1), fw.float32) for _ in range(2))
    graph.mark_update(a, a + b)
    kernel, whole = compiled(graph), torch.ones(5, 8)
    kernel(whole[1:, :4], whole[:4, 4:])
    assert whole.sum() == 40 + 16
    for other in (whole[:4, :4], whole[1:, 2:6]):
        with pytest.raises(ValueError, match="overlaps input 1"):
            kernel(whole[1:, :4], other)


def test_a_call_that_could_not_update_its_input_is_refused():
    graph = fw.new_kernel_graph()
    a, b = (graph.new_input((4, 4), dtype=fw.float32) for _ in range(2))
    graph.mark_update(a, b.T)
    graph.mark_update(b, a.T)
    kernel = compiled(graph)
    x, y = torch.arange(16.0).reshape(4, 4), torch.ones(4, 4)
    assert kernel(x, y) == ()
    assert (x == 1).all() and torch.equal(y.T.flatten(), torch.arange(16.0))
    with pytest.raises(ValueError, match=r"must have the strides \[4, 1\]"):
        kernel(x.T, y)
    with pytest.raises(ValueError, match="overlaps input 1"):
        kernel(x, x)
    frozen = x.numpy()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match=r"input 0: .* read-only"):
        kernel(frozen, y)


def test_of_equal_indices_the_last_writes():
    graph = fw.new_kernel_graph()
    t, index = graph.new_input(4, dtype=fw.int32), graph.new_input(300, dtype=fw.int64)
    graph.mark_update(t, graph.scatter(t, 0, index, graph.iota(300)))
    counts = torch.full((4,), -1, dtype=torch.int32)
    compiled(graph)(counts, torch.arange(300) % 3)
    assert counts.tolist() == [297, 298, 299, -1]


def test_bad_graphs_are_refused():
    graph = fw.new_kernel_graph()
    t, fixed = graph.new_input((4, 8)), graph.new_input((4, 8), constant=True)
    index = graph.new_input(3, dtype=fw.int64)
    many = graph.new_input(2**20, dtype=fw.int64)
    graph.mark_update(t, t + 1)
    for error, words, call in [
        (TypeError, "indices are integers", lambda: graph.index_select(t, 0, t)),
        (ValueError, "the index needs 2 axes", lambda: graph.gather(t, 0, index)),
        (ValueError, "takes 1 to 1 indices", lambda: graph.index(t, [index, index], dim=1)),
        (ValueError, "do not broadcast", lambda: graph.index_put(t, [index], t)),
        (ValueError, "2\\^36 comparisons", lambda: graph.index_put(t, [many], 0)),
        (ValueError, "is computed", lambda: graph.mark_update(t + 1, t)),
        (ValueError, "is constant", lambda: graph.mark_update(fixed, t)),
        (ValueError, "updated already", lambda: graph.mark_update(t, t)),
        (ValueError, "has the shape", lambda: graph.mark_update(index, many)),
        (TypeError, "cast it", lambda: graph.mark_update(index, graph.cast(index, fw.int32))),
    ]:
        with pytest.raises(error, match=words):
            call()
