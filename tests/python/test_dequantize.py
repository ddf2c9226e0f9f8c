"""Packed codes in graphs: every code of every decoder, and the spellings that must meet."""

import json
import os

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

AWQ = (0, 2, 4, 6, 1, 3, 5, 7)
BYTES = np.arange(256, dtype=np.uint8)
NIBBLES = np.stack([BYTES & 15, BYTES >> 4], -1).ravel()


def program(build):
    graph = fw.new_kernel_graph()
    graph.mark_output(build(graph))
    return graph._program


def test_every_byte_decodes_in_every_type():
    graph = fw.new_kernel_graph()
    codes, table = graph.new_input(256, dtype=fw.uint8), graph.new_input(16, dtype=fw.float32)
    signed = graph.new_input(256, dtype=fw.int8)
    for packed in fw.PackedType:
        graph.mark_output(graph.cast(graph.unpack(codes, packed), fw.float32))
    graph.mark_output(graph.dequantize(codes, 1, packed=fw.uint4, table=table, dtype=fw.float32))
    graph.mark_output(graph.dequantize(signed, 0.5, zero=3, packed=fw.uint4, order=(1, 0), dtype=fw.float32))
    graph.mark_output(graph.dequantize(signed, 2, dtype=fw.float32))
    graph.mark_output(graph.dequantize(graph.new_input(256, dtype=fw.float8_e4m3), 2, dtype=fw.float32))
    values = np.random.default_rng(0).normal(size=16).astype(np.float32)
    fp8 = BYTES.view(ml_dtypes.float8_e4m3fn)
    expected = [
        NIBBLES,
        NIBBLES - 16.0 * (NIBBLES > 7),
        NIBBLES.view(ml_dtypes.float4_e2m1fn),
        BYTES.view(ml_dtypes.float8_e8m0fnu),
        values[NIBBLES],
        (NIBBLES.reshape(-1, 2)[:, ::-1].ravel() - 3.0) / 2,
        BYTES.view(np.int8) * 2.0,
        fp8.astype(np.float32) * 2,
    ]
    for result, wanted in zip(graph(BYTES, values, BYTES.view(np.int8), fp8), expected, strict=True):
        np.testing.assert_array_equal(result, wanted.astype(np.float32))


def test_words_unpack_along_either_axis_in_any_order():
    words = np.array([[0x76543210, 0xFEDCBA98], [0x75316420, 0xFDB9ECA8]], np.uint32).view(np.int32)
    odd = (3, 0, 1, 2, 7, 4, 6, 5)
    graph = fw.new_kernel_graph()
    t = graph.new_input((2, 2), dtype=fw.int32)
    for arguments in ({}, {"order": AWQ}, {"dim": 0}, {"order": odd}):
        graph.mark_output(graph.unpack(t, fw.uint4, **arguments))
    in_order, interleaved, down, shuffled = graph(words)
    assert in_order[0].tolist() == interleaved[1].tolist() == list(range(16))
    assert down[:8].T.ravel().tolist() == list(range(16))
    assert shuffled[0, list(odd)].tolist() == list(range(8))


def test_groups_may_be_ragged_or_blocks():
    rng = np.random.default_rng(1)
    codes, scales = rng.integers(-128, 128, (6, 10), np.int8), rng.normal(size=(2, 3)).astype(np.float32)
    graph = fw.new_kernel_graph()
    t, scale = graph.new_input((6, 10), dtype=fw.int8), graph.new_input((2, 3), dtype=fw.float32)
    graph.mark_output(graph.dequantize(t, scale, zero=scale[0], group_size=(3, 4), dim=(0, 1), dtype=fw.float32))
    spread = scales.repeat(3, 0).repeat(4, 1)[:, :10]
    np.testing.assert_allclose(graph(codes, scales), (codes - spread[0]) * spread, rtol=1e-6)


def stacked(graph, *parts):
    return graph.reshape(graph.concat([part[..., None] for part in parts], -1), (4, -1))


def by_shifts(graph, words):
    return graph.reshape(words[..., None] >> graph.iota(8, dtype=fw.int32) * 4, (4, -1))


@pytest.mark.parametrize(
    ("dtype", "how", "spelled"),
    [
        (fw.uint8, {}, lambda g, p: stacked(g, p & 15, p >> 4)),
        (fw.uint8, {}, lambda g, p: stacked(g, g.cast(p & 15, fw.float16), g.cast(p >> 4, fw.float16))),
        (fw.uint8, {"order": (1, 0)}, lambda g, p: stacked(g, p >> 4, p & 15)),
        (fw.uint8, {"zero": 8}, lambda g, p: g.cast(stacked(g, p & 15, (p >> 4) & 15), fw.int8) - 8),
        (fw.int8, {"packed": fw.int4}, lambda g, p: stacked(g, (p << 4) >> 4, p >> 4)),
        (fw.int32, {}, lambda g, p: by_shifts(g, p) & 15),
        (fw.int32, {}, lambda g, p: g.cast(by_shifts(g, p), fw.int8) & 15),
        (fw.int32, {"order": AWQ}, lambda g, p: stacked(g, *((p >> 4 * AWQ.index(i)) & 15 for i in range(8)))),
    ],
)
def test_shifts_masks_and_casts_reach_the_program_of_dequantize(dtype, how, spelled):
    def inputs(graph):
        return graph.new_input((4, 64 // dtype.itemsize), dtype=dtype), graph.new_input((4, 4))

    def by_hand(graph):
        words, scale = inputs(graph)
        values = graph.reshape(graph.cast(spelled(graph, words), fw.float16), (4, 4, 32))
        return graph.reshape(values * scale[..., None], (4, 128))

    assert program(by_hand) == program(lambda g: g.dequantize(*inputs(g), group_size=32, **{"packed": fw.uint4, **how}))


def test_parts_that_differ_in_more_than_their_bits_stay_apart():
    graph = fw.new_kernel_graph()
    p = graph.new_input((4, 64), dtype=fw.int8)
    graph.mark_output(stacked(graph, p & 15, p >> 4))
    graph.mark_output(stacked(graph, (p & 15) + 1, (p >> 4) & 15))
    graph.mark_output(graph.concat([p & 15, (p >> 4) & 15], 1))
    graph.mark_output(graph.cast(graph.cast(p & 15, fw.uint8) - 8, fw.float32))
    b = BYTES.view(np.int8).reshape(4, 64)
    expected = [
        np.stack([b & 15, b >> 4], -1).reshape(4, -1),
        np.stack([(b & 15) + 1, (b >> 4) & 15], -1).reshape(4, -1),
        np.concatenate([b & 15, (b >> 4) & 15], 1),
        (b & 15).astype(np.uint8) - np.uint8(8),
    ]
    for result, wanted in zip(graph(b), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def random_bit_operations(rng):
    """A function of a tensor and a cast, and the same with other shifts, as the parts of a word would have."""
    steps = [
        (rng.choice([">>", ">>", "<<", "&", "&", "cast", "-", "^"]), rng.integers(60))
        for _ in range(rng.integers(1, 5))
    ]

    def apply(t, cast, part):
        for name, n in steps:
            count = 4 * ((int(n) + part) % (2 * t.dtype.itemsize)) if n < 50 else int(n) % 8
            t = {
                ">>": lambda t=t, count=count: t >> count,
                "<<": lambda t=t, count=count: t << count,
                "&": lambda t=t, n=n: t & (15, 15, 15, 7, 127)[n % 5],
                "^": lambda t=t: t ^ 8,
                "-": lambda t=t: t - 8,
                "cast": lambda t=t, n=n: cast(t, ("int8", "uint8", "int32")[n % 3]),
            }[name]()
        return t

    return apply


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUSEWRIGHT_BIT_SEEDS", "1"))))
def test_random_bit_operations_keep_their_values(seed):
    rng = np.random.default_rng(seed)
    arrays = [BYTES, BYTES.view(np.int8), rng.integers(-(2**31), 2**31, 256, np.int32)]
    graph = fw.new_kernel_graph()
    inputs = [graph.new_input(256, dtype=array.dtype) for array in arrays]
    results, expected = [], []
    for turn in range(24):
        apply, parts = random_bit_operations(rng), range(rng.choice([1, 2]))
        results.append(graph.concat([apply(inputs[turn % 3], graph.cast, part) for part in parts]))
        expected.append(np.concatenate([apply(arrays[turn % 3], np.ndarray.astype, part) for part in parts]))
    graph.mark_output(graph.concat([graph.cast(result, fw.float32) for result in results]))
    np.testing.assert_array_equal(graph(*arrays), np.concatenate(expected).astype(np.float32))


def test_a_product_and_a_sum_in_pytorch_is_a_contraction_of_dequantize():
    torch = pytest.importorskip("torch")
    from fusewright.torch_backend import graph_of

    def spelled(x, packed, scale, zero):
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).to(x.dtype)
        return ((codes - zero[..., None]) * scale[..., None] * x).sum((1, 2))

    halves = torch.ones(256, 4).half()
    imported = graph_of(spelled, [torch.ones(4, 128).half(), torch.ones(256, 4, 64).byte(), halves, halves.clone()])

    def built(graph, product):
        x, codes = graph.new_input((4, 128)), graph.new_input((256, 4, 128), dtype=fw.uint4)
        scale, zero = graph.new_input((256, 4))[..., None], graph.new_input((256, 4))[..., None]
        return product(graph, graph.dequantize(codes, scale, zero), x)

    summed = program(lambda g: built(g, lambda g, w, x: g.reduction(w * x, (1, 2))[:, 0, 0]))
    assert imported._program == summed
    assert "round(" in summed
    graph = fw.new_kernel_graph()
    graph.mark_output(built(graph, lambda g, w, x: g.reshape(w, (256, 512)) @ g.reshape(x, 512)))
    assert fw.equivalent(imported, graph)


def test_a_packed_input_takes_bytes_and_survives_a_file(tmp_path):
    graph = fw.new_kernel_graph()
    codes = graph.new_input((64, 6), strides=(1, 64), dtype=fw.float4_e2m1)
    scale = graph.unpack(graph.new_input((2, 6), dtype=fw.uint8), fw.float8_e8m0)
    graph.mark_output(graph.dequantize(codes, scale, group_size=32, dim=0))
    assert (graph.inputs[0].dtype, graph.inputs[0].shape, graph.inputs[0].strides) == (fw.uint8, (32, 6), (1, 32))
    graph.to_json(tmp_path / "graph.json")
    assert json.loads((tmp_path / "graph.json").read_text())["nodes"][1]["packed"] == "float4_e2m1"
    loaded = fw.new_kernel_graph()
    loaded.from_json(tmp_path / "graph.json")
    assert loaded._program == graph._program


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"packed": fw.uint4, "group_size": 64}, r"'scale' has the shape \[8, 4\].*need \[8, 2\]"),
        ({"packed": fw.uint4, "group_size": 32, "dim": 0, "packed_dim": 1}, "'scale' has the shape"),
        ({"packed": fw.uint4}, "'scale' has the shape"),
        ({"packed": "nf4"}, "one of uint4, int4"),
        ({"packed": fw.uint4, "group_size": 32, "order": (0, 0)}, "each of a word's 2 codes"),
        ({"group_size": 16, "order": (1, 0)}, "name their type"),
        ({"group_size": 0}, "at least 1"),
        ({"group_size": (4, 16)}, "of one length"),
        ({"group_size": 16, "dtype": fw.int8}, "float16, bfloat16 or float32"),
    ],
)
def test_a_wrong_description_is_refused(arguments, words):
    graph = fw.new_kernel_graph()
    with pytest.raises((ValueError, TypeError), match=words):
        graph.dequantize(graph.new_input((8, 64), dtype=fw.uint8), graph.new_input((8, 4)), **arguments)


def test_half_a_byte_is_refused():
    graph = fw.new_kernel_graph()
    with pytest.raises(ValueError, match=r"new_input: int4 packs two codes in a byte.*\[4, 7\]"):
        graph.new_input((4, 7), dtype=fw.int4)
    assert graph.inputs == []
