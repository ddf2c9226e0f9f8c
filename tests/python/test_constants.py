"""Inputs that are marked constant are prepared once, and never mistaken for others."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from fusewright import _prepared

M, K, N, RANK = 2, 256, 512, 32
RNG = np.random.default_rng(0)
X = RNG.normal(size=(M, K)).astype(np.float16)


def adapted(constant):
    graph = fw.new_kernel_graph()
    x = graph.new_input((M, K))
    w, a, b = (graph.new_input(shape, constant=constant) for shape in ((K, N), (K, RANK), (RANK, N)))
    graph.mark_output(x @ ((w + a @ b) * graph.rsqrt(graph.mean(graph.square(w + a @ b), 0))))
    return graph


def weights(size=1):
    return [(RNG.normal(size=shape) * size).astype(np.float16) for shape in ((K, N), (K, RANK), (RANK, N))]


def assert_right(result, constants):
    w, a, b = (np.asarray(each, np.float64) for each in constants)
    merged = w + a @ b
    expected = X @ (merged / np.sqrt((merged**2).mean(0)))
    assert np.linalg.norm(np.asarray(result) - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def kernel():
    kernel = adapted(True).superoptimize("cpu", max_search_time=0)
    assert "kept from the constant inputs 1, 2, 3" in str(kernel.report)
    return kernel


def test_prepared_constants_go_with_indices_and_updates():
    graph = fw.new_kernel_graph()
    w, a, b = (graph.new_input(shape, constant=True) for shape in ((K, N), (K, RANK), (RANK, N)))
    x, cache, rows = graph.new_input((M, K)), graph.new_input((4, N)), graph.new_input(M, dtype=fw.int64)
    y = x @ ((w + a @ b) * graph.rsqrt(graph.mean(graph.square(w + a @ b), 0)))
    graph.mark_update(cache, graph.index_put(cache, [rows], y))
    kernel = graph.superoptimize("cpu", max_search_time=0)
    assert "kept from the constant inputs 0, 1, 2" in str(kernel.report)
    constants, written = weights(), np.zeros((4, N), np.float16)
    kernel(*constants, X, written, np.array([3, 1]))
    assert_right(written[[3, 1]], constants)
    with pytest.raises(fw.IndexRangeError, match="index 4"):
        kernel(*constants, X, written, np.array([3, 4]))


def test_the_work_is_done_once_for_each_set_of_tensors(kernel):
    first, second = weights(), weights()
    before = kernel(X, *first)
    assert_right(kernel(X, *second), second)
    original = first[0].copy()
    first[0] *= 100  # Breaks the promise, which shows that the weight is not read again.
    np.testing.assert_array_equal(kernel(X, first[0][:], *first[1:]), before)
    assert_right(before, [original, *first[1:]])


def test_a_tensor_at_the_address_of_a_freed_one_is_another(kernel):
    memory, (_, a, b) = bytearray(2 * K * N), weights()
    for _ in range(3):
        w = np.ndarray((K, N), np.float16, memory)
        w[:] = weights()[0] * 10
        assert_right(kernel(X, w, a, b), [w, a, b])
        del w
    gc.collect()
    assert not _prepared._kept


def test_threads_may_meet_on_the_first_call(kernel):
    constants = weights()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: kernel(X, *constants), range(8)):
            assert_right(result, constants)
    assert len(_prepared._kept) == 1


def test_pytorch_tensors_that_are_written_in_place_are_prepared_again(kernel):
    torch = pytest.importorskip("torch")
    constants = [torch.from_numpy(each).clone() for each in weights()]
    for _ in range(2):
        assert_right(kernel(torch.from_numpy(X), *constants), [each.numpy() for each in constants])
        constants[0].mul_(30)
    assert len(_prepared._kept) == 1
    del constants
    assert not _prepared._kept


def test_other_libraries_tensors_are_prepared_at_each_call(kernel):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    constants = weights()
    assert_right(kernel(X, *map(Foreign, constants)), constants)


def test_a_saved_kernel_prepares_too_and_answers_only_its_own_graph(kernel, tmp_path):
    kernel.save(tmp_path / "kernel.fwk")
    constants, loaded = weights(), fw.load(tmp_path / "kernel.fwk")
    np.testing.assert_array_equal(loaded(X, *constants), kernel(X, *constants))
    assert len(_prepared._kept) == 2
    del loaded
    assert len(_prepared._kept) == 1
    assert kernel.report.program == adapted(True)._program != adapted(False)._program


def test_a_folded_operand_too_large_for_float16_is_kept_scaled():
    graph = fw.new_kernel_graph()
    x, a, b = graph.new_input((M, K)), graph.new_input((K, N), constant=True), graph.new_input((K, N), constant=True)
    graph.mark_output(x @ (graph.tanh(a) * b * b))
    a, b = weights()[0], weights(1000)[0]
    kernel = graph.superoptimize("cpu", max_search_time=0)
    assert "2 tensors" in str(kernel.report)
    x = X / np.float16(30000)
    expected = x @ (np.tanh(a.astype(np.float64)) * b * b)
    assert np.linalg.norm(kernel(x, a, b) - expected) < 2e-3 * np.linalg.norm(expected)
