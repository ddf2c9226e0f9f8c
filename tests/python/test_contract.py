"""The numerical contract, on data that a search's own checks do not try."""

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw


def graph_of(build, *arrays):
    graph = fw.new_kernel_graph()
    for tensor in build(graph, *(graph.new_input(array.shape, dtype=array.dtype) for array in arrays)):
        graph.mark_output(tensor)
    return graph


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_lowest_number_absorbs_the_score_that_it_masks(dtype):
    lowest = float(ml_dtypes.finfo(dtype).min)
    scores = np.random.default_rng(0).normal(size=(4, 70)).astype(dtype)
    scores[3, 5] = np.nan
    visible = np.arange(70) < np.array([[70], [9], [0], [0]])
    mask = np.where(visible, 0, lowest).astype(dtype)

    def build(g, s, m, seen):
        weights = g.exp(s + m - g.reduce_max(s + m, -1))
        return [
            g.softmax(s + m),
            g.softmax(g.cast(s + g.cast(g.where(seen, 0, lowest), s.dtype), fw.float32)),
            weights / g.reduction(weights, -1),
        ]

    expected = softmax((scores + mask).astype(np.float64))
    assert np.allclose(expected[2], 1 / 70)
    for result in graph_of(build, scores, mask, visible)(scores, mask, visible):
        np.testing.assert_allclose(result.astype(np.float64), expected, rtol=0.01)


def test_equivalence_is_not_disturbed_by_a_mask_that_may_absorb():
    s = np.zeros((4, 70), np.float16)
    assert fw.equivalent(
        graph_of(lambda g, s, m: [g.softmax(s + m)], s, s),
        graph_of(lambda g, s, m: [g.exp(s + m) / g.reduction(g.exp(s + m), -1)], s, s),
    )


def test_sums_of_exponentials_that_are_written_out_do_not_overflow():
    x = np.array([-300, -90, -1, 0, 0.5, 20, 90, 300], np.float32)
    y = x[::-1] / 2 + 100

    def build(m, x, y):
        return [
            m.log(1 + m.exp(x)),
            m.log(m.exp(x) + m.exp(y)),
            m.exp(x) / (1 + m.exp(x)),
            m.exp(x) / (m.exp(x) + m.exp(y)),
        ]

    expected = build(np, x.astype(np.float64), y.astype(np.float64))
    np.testing.assert_allclose(graph_of(build, x, y)(x, y), expected, rtol=1e-6, atol=1e-30)
    assert graph_of(build, x, y).superoptimize(max_search_time=0).report.derivation == ["subtract-maximum"]


def test_the_logarithm_of_a_softmax_does_not_underflow():
    x = np.array([[-500, 0, 300, 299], [1, 2, -np.inf, 3]], np.float32)
    shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
    expected = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    for build in (lambda g, x: [g.log(g.softmax(x))], lambda g, x: [g.log(g.exp(x) / g.reduction(g.exp(x), -1))]):
        np.testing.assert_allclose(graph_of(build, x)(x), expected, rtol=1e-6)
