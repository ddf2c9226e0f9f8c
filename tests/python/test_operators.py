"""Operators against NumPy. Each test compiles one graph with many outputs."""

import math

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

erf = np.vectorize(math.erf)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def check(arrays, build, expect, tolerance=1e-5):
    """`build` and `expect` give dictionaries with the same keys; floats reach `expect` as float64."""
    graph = fw.new_kernel_graph()
    tensors = build(graph, *(graph.new_input(array.shape, dtype=array.dtype) for array in arrays))
    for tensor in tensors.values():
        graph.mark_output(tensor)
    results = dict(zip(tensors, graph(inputs=arrays), strict=True))
    expected = expect(*(array if array.dtype.kind in "biu" else array.astype(np.float64) for array in arrays))
    assert results.keys() == expected.keys()
    for name, result in results.items():
        assert result.shape == tensors[name].shape == np.shape(expected[name]), name
        if result.dtype.kind in "biu":
            np.testing.assert_array_equal(result, expected[name], err_msg=name, strict=True)
        else:
            np.testing.assert_allclose(result.astype(np.float64), expected[name], tolerance, tolerance, err_msg=name)


def test_functions_of_reals():
    def shared(m, x, y):
        return {
            "arithmetic": (2 - x) * y / (abs(y) + 1) + -x,
            "powers": x**3 + (abs(y) + 1) ** -2 + abs(x) ** 0.5 + (abs(y) + 1) ** -0.5 + x**0,
            "real powers": abs(x) ** 1.7 + 2**y + (abs(x) + 1) ** y,
            "functions": m.exp(x) + m.log(abs(y)) + m.sqrt(abs(x)) + m.tanh(y) + m.sin(x) + m.cos(y) + m.square(x),
            "choices": m.maximum(x, y) + 2 * m.minimum(x, 0.25) + m.where(x > y, x, -1.5),
            "order": (x < y) ^ (x >= 0.5) | (x <= -1) & ~(y == x) & (x != 0),
        }

    def build(g, x, y):
        return shared(g, x, y) | {
            "steps": g.sigmoid(x) + g.silu(y) + g.erf(x) + g.rsqrt(abs(y)),
            "bounds": g.relu(x) + g.clamp(y, -0.5, 0.75) + g.clamp(x, high=y),
            "gelu": g.gelu(x),
            "gelu by tanh": g.gelu(x, "tanh"),
        }

    def expect(x, y):
        return shared(np, x, y) | {
            "steps": 1 / (1 + np.exp(-x)) + y / (1 + np.exp(-y)) + erf(x) + abs(y) ** -0.5,
            "bounds": np.maximum(x, 0) + np.clip(y, -0.5, 0.75) + np.minimum(x, y),
            "gelu": x * (1 + erf(x / math.sqrt(2))) / 2,
            "gelu by tanh": x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        }

    check([normal(3, 1, 7), normal(5, 7)], build, expect)


def test_integers_wrap_and_their_sums_are_exact():
    random = np.random.default_rng(0)
    arrays = [random.integers(-128, 256, (4, 9)).astype(kind) for kind in (np.int8, np.uint8)]
    wide = 2**62 + 12345

    def shared(a, b):
        return {
            "wraps": (a * a + 100 - a**3 > 0) ^ (b - 8 > 100) ^ (~b > 7) ^ (b << 3 > 7) ^ (abs(-a) < 0),
            "bits": (b >> 4) & 7 | (b ^ 129),
            "signed shift": ~a >> 2,
            "mixed": (a + b) / 4,
        }

    def build(g, a, b):
        return shared(a, b) | {
            "wide": g.cast(a, fw.int64) + wide + g.iota((4, 1), 0) + g.full(9, 3, fw.int32),
            "sum": g.reduction(b, 1) + g.reduce_max(a, 1) + g.reduction(a > 0, 1) + g.reduce_max(a > 100, 1),
            "product": a @ b.T,
            "truncated": g.cast(a * 0.3, fw.int32),
        }

    def expect(a, b):
        along = {"axis": 1, "keepdims": True}
        return shared(a, b) | {
            "wide": a.astype(np.int64) + wide + np.arange(4)[:, None] + 3,
            "sum": b.sum(dtype=np.int64, **along) + a.max(**along) + (a > 0).sum(**along) + (a > 100).max(**along),
            "product": a.astype(np.int64) @ b.T,
            "truncated": (a * np.float32(0.3)).astype(np.int32),
        }

    check(arrays, build, expect)


def test_products_broadcast_and_take_vectors():
    def products(a, b, v):
        return {"batches": a @ b, "right vector": a @ v, "left vector": v @ b, "dot": v @ v}

    check([normal(2, 1, 3, 6), normal(4, 6, 5), normal(6)], lambda _, *tensors: products(*tensors), products)


def test_reductions_and_norms():
    def build(g, x, w):
        return {
            "along axes": g.reduction(x, 0) + g.reduce_max(x, -2) + g.mean(x, (0, 2)),
            "softmax": g.softmax(100 * x, 1),
            "rms": g.rms_norm(x, weight=w, eps=0.5),
            "layer": g.layer_norm(x + 3, (4, 6), w, 2 * w),
        }

    def expect(x, w):
        weights = np.exp(100 * (x - x.max(1, keepdims=True)))
        centred = x - x.mean((1, 2), keepdims=True)
        return {
            "along axes": x.sum(0, keepdims=True) + x.max(-2, keepdims=True) + x.mean((0, 2), keepdims=True),
            "softmax": weights / weights.sum(1, keepdims=True),
            "rms": x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * w,
            "layer": centred / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5) * w + 2 * w,
        }

    check([normal(3, 4, 6), normal(6)], build, expect)


def test_layouts():
    def indexed(x):
        return {"slices": x[1:, ::-2, -5:100:2], "indices": x[-1, None, ..., 2], "the input": x, "again": x}

    def build(g, x):
        return indexed(x) | {
            "reordered": g.reshape(g.permute(g.reshape(g.transpose(x, 0, -1), (5, -1, 9)), (2, 0, 1)), (6, 15)),
            "joined": g.concat([x[:, 3:], g.broadcast_to(x[0, 0], (3, 2, 6)), g.full((3, 1, 6), 7), x], -2),
            "constant": g.full((), 2.5),
        }

    def expect(x):
        parts = [x[:, 3:], np.broadcast_to(x[0, 0], (3, 2, 6)), np.full((3, 1, 6), 7), x]
        return indexed(x) | {
            "reordered": x.swapaxes(0, -1).reshape(5, -1, 9).transpose(2, 0, 1).reshape(6, 15),
            "joined": np.concatenate(parts, -2),
            "constant": 2.5,
        }

    check([normal(3, 5, 6)], build, expect, tolerance=0)


def test_narrow_floats():
    fp8 = ml_dtypes.float8_e4m3fn
    arrays = [normal(4, 8).astype(ml_dtypes.bfloat16), normal(8, 3).astype(fp8)]

    def build(g, a, b):
        return {"fp8": g.cast(a, fw.float8_e4m3), "bf16": a * 2, "fp8 product": b.T @ b}

    def expect(a, b):
        return {"fp8": a.astype(fp8).astype(float), "bf16": a * 2, "fp8 product": b.T @ b}

    check(arrays, build, expect)


def test_types_promote_as_in_pytorch():
    torch = pytest.importorskip("torch")
    names = ["float16", "bfloat16", "float32", "int8", "uint8", "int32", "int64", "bool"]
    graph = fw.new_kernel_graph()
    tensors = [
        (graph.new_input(shape, dtype=name), torch.ones(shape, dtype=getattr(torch, name)))
        for name in names
        for shape in [(), (2,)]
    ]
    for ours, theirs in tensors:
        for our_other, their_other in [*tensors, (True, True), (3, 3), (0.5, 0.5)]:
            for op in ("mul", "div", "less"):
                expected = str(getattr(torch, op)(theirs, their_other).dtype).replace("int16", "int32")
                assert f"torch.{getattr(graph, op)(ours, our_other).dtype}" == expected, (op, ours, our_other)
