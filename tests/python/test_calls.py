"""Calling a kernel with each kind of tensor."""

import gc
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

X = np.arange(24, dtype=np.float32).reshape(4, 6)
Y = np.arange(6, dtype=np.float32)


@pytest.fixture(scope="module")
def kernel():
    """Gives `x - y` row-major, and `x > y` with gaps between its columns."""
    graph = fw.new_kernel_graph()
    x, y = graph.new_input((4, 6), dtype=fw.float32), graph.new_input(6, dtype=fw.float32)
    graph.mark_output(x - y)
    graph.mark_output(x > y, strides=(1, 5))
    return graph.superoptimize(backend="cpu", max_search_time=0)


def assert_right(results, x=X, y=Y):
    np.testing.assert_array_equal(results[0], x - y)
    np.testing.assert_array_equal(results[1], x > y)


def test_results_are_a_tuple_or_a_list_with_the_declared_strides(kernel):
    assert type(kernel(X, Y)) is tuple
    results = kernel(inputs=[X, Y], stream=None, target_cc=90)
    assert type(results) is list
    assert_right(results)
    assert [result.strides for result in results] == [(24, 4), (1, 5)]
    assert_right(kernel(X, Y, stream=0))


def in_records(x):
    records = np.zeros(x.shape, [("pad", "u1"), ("value", "f4")])
    records["value"] = x
    return records["value"]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(Y, (4, 6)),
        np.arange(100, dtype=np.float32)[1:97].reshape(8, 12)[::2, :6],
        np.frombuffer(X.tobytes(), np.float32).reshape(4, 6),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 6),
        X.astype(">f4"),
        in_records(X),
        X.view(np.recarray),
    ],
    ids=["columns", "reversed", "broadcast", "slice", "read-only", "misaligned", "swapped", "field", "subclass"],
)
def test_any_numpy_array_will_do(kernel, x):
    assert_right(kernel(x, Y), np.asarray(x))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda k: k(X), TypeError, "takes 2 inputs.* got 1"),
        (lambda k: k(X, inputs=[X, Y]), TypeError, "not both"),
        (lambda k: k(inputs=X), TypeError, "must be a list"),
        (lambda k: k(X, Y, out=X), TypeError, "'out' is unknown"),
        (lambda k: k(X, [0] * 6), TypeError, "input 1: expected a NumPy array or a DLPack tensor"),
        (lambda k: k(X.astype(float), Y), TypeError, r"input 0: expected float32\[4, 6\].*float64"),
        (lambda k: k(X.astype(ml_dtypes.float8_e4m3), Y), TypeError, "input 0: expected float32"),
        (lambda k: k(X.astype(np.float16), Y), TypeError, "float16.*float32"),
        (lambda k: k(np.ma.masked_less(X, 3), Y), TypeError, "mask"),
        (lambda k: k(X[:3], Y), ValueError, r"\[3, 6\].*\[4, 6\]"),
        (lambda k: k(X[:0], Y), ValueError, r"\[0, 6\].*\[4, 6\]"),
        (lambda k: k(X.reshape((1,) * 9 + X.shape), Y), ValueError, "11 axes"),
    ],
)
def test_wrong_arguments_are_named(kernel, call, kind, words):
    with pytest.raises(kind, match=words):
        call(kernel)


def test_calls_keep_no_reference(kernel):
    x = X.copy()
    before = sys.getrefcount(x)
    result = kernel(x, Y)[0]
    fresh = x + 1
    assert sys.getrefcount(x) == before
    assert sys.getrefcount(result) == sys.getrefcount(fresh)


def test_threads_share_a_kernel(kernel):
    with ThreadPoolExecutor(4) as pool:
        for i, results in enumerate(pool.map(lambda i: kernel(X + i, Y), range(64))):
            assert_right(results, X + i)


@pytest.mark.parametrize("has_table", [True, False])
def test_pytorch_gets_its_own_kind_back(kernel, has_table):
    torch = pytest.importorskip("torch")

    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    x = torch.from_numpy(X.T.copy()).T.as_subclass(torch.Tensor if has_table else Older)
    for results in (kernel(x, Y), kernel(X, torch.from_numpy(Y).as_subclass(type(x)))):
        assert [(type(t), t.dtype, t.stride()) for t in results] == [
            (torch.Tensor, torch.float32, (6, 1)),
            (torch.Tensor, torch.bool, (1, 5)),
        ]
        assert_right(results)


def test_pytorch_views_and_gradients(kernel):
    torch = pytest.importorskip("torch")
    x, y = torch.from_numpy(X), torch.nn.Parameter(torch.from_numpy(Y))
    with pytest.raises(ValueError, match=r"input 1.*torch.no_grad"):
        kernel(x, y)
    with torch.no_grad():
        negated = torch.complex(x, x).conj().imag
        assert negated.is_neg()
        assert_right(kernel(negated, y), -X)
        for unusable in (x.to_sparse(), x.to("meta")):
            with pytest.raises(ValueError, match="input 0"):
                kernel(unusable, y)


@pytest.mark.parametrize("versioned", [True, False])
def test_any_dlpack_library_gets_its_own_kind_back(kernel, versioned):
    class Array:
        def __init__(self, values):
            self.values = values

        def __dlpack__(self, **keywords):
            if keywords and not versioned:
                raise TypeError("unexpected keyword")
            return self.values.__dlpack__(**keywords)

        def __dlpack_device__(self):
            return self.values.__dlpack_device__()

        def __array_namespace__(self):
            return types.SimpleNamespace(from_dlpack=lambda source: Array(np.from_dlpack(Array(source))))

    results = kernel(Array(X[::-1]), Array(Y))
    gc.collect()
    assert [type(result) for result in results] == [Array, Array]
    assert results[1].values.strides == (1, 5)
    assert_right([result.values for result in results], X[::-1])


def test_a_graph_is_callable_until_and_after_it_changes(monkeypatch):
    graph = fw.new_kernel_graph()
    x = graph.new_input((), dtype=fw.float32)
    graph.mark_output(x + 1)
    assert graph(np.float32(2)) == 3
    with monkeypatch.context() as patch:
        patch.delattr(fw.Graph, "superoptimize")
        assert graph(inputs=[np.float32(3)]) == [4]
    graph.mark_output(x * 5)
    assert graph(np.float32(2)) == (3, 10)
