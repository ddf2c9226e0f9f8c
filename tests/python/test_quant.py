"""fusewright.quant. The checkpoints are written here, code by code, as their makers describe them."""

import copy
import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
from fusewright import quant
from fusewright.quant import _codes

N, K, GROUP = 16, 64, 32
RNG = np.random.default_rng(0)
CODES = RNG.permuted(np.arange(N * K) % 16).reshape(N, K)
ZEROS = np.arange(N * K // GROUP).reshape(N, -1) % 16
SCALES = RNG.uniform(0.5, 2, ZEROS.shape).astype(np.float16)
FP4 = CODES.astype(np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
NAMES = {
    "uint8": "U8",
    "int32": "I32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float8_e4m3fn": "F8_E4M3",
}


def words(codes, order=range(8)):
    """Packs along the last axis."""
    width = len(order)
    packed = sum(codes[..., column::width].astype(np.uint32) << 4 * field for field, column in enumerate(order))
    return packed.view(np.int32) if width == 8 else packed.astype(np.uint8)


def save(folder, tensors, config=None, name="model.safetensors"):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for key, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[key] = {"dtype": NAMES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (folder / name).write_bytes(len(text).to_bytes(8, "little") + text + data)
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def gptq(offset=1, groups=None):
    return {
        "up.qweight": words(np.ascontiguousarray(CODES)).T,
        "up.qzeros": words((ZEROS.T - offset) % 16),
        "up.scales": SCALES.T,
        "up.g_idx": (np.arange(K) // GROUP if groups is None else groups).astype(np.int32),
    }


def awq():
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return {"up.qweight": words(CODES.T, order), "up.qzeros": words(ZEROS.T, order), "up.scales": SCALES.T}


def int4_values(groups=None):
    groups = np.arange(K) // GROUP if groups is None else groups
    return (CODES - ZEROS[:, groups]) * SCALES[:, groups].astype(np.float32)


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM"}


def test_the_test_vectors_of_the_two_nibble_orders():
    assert words(np.arange(8)).item() == 0x76543210
    assert words(np.arange(8), (0, 2, 4, 6, 1, 3, 5, 7)).item() == 0x75316420


@pytest.mark.parametrize(
    ("table", "dtype"),
    [(_codes.E2M1, "float4_e2m1fn"), (_codes.E4M3, "float8_e4m3fn"), (_codes.E8M0, "float8_e8m0fnu")],
)
def test_every_code_has_its_value_and_every_float16_its_nearest_code(table, dtype):
    dtype = getattr(ml_dtypes, dtype)
    np.testing.assert_array_equal(table, np.arange(len(table), dtype=np.uint8).view(dtype).astype(np.float32))
    if table is not _codes.E8M0:
        values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
        values = values[np.abs(values) <= np.nanmax(table)]
        np.testing.assert_array_equal(
            table[_codes.nearest_codes(table, values)], values.astype(dtype).astype(np.float32)
        )


@pytest.mark.parametrize(
    ("tensors", "config"),
    [(gptq(), GPTQ), (gptq(0), GPTQ | {"checkpoint_format": "gptq_v2"}), (awq(), AWQ)],
    ids=["gptq", "gptq_v2", "awq"],
)
def test_int4_checkpoints_keep_every_code_and_zero_point(tmp_path, tensors, config):
    layers = quant.load(save(tmp_path, tensors | {"up.bias": SCALES[:, 0], "norm.weight": SCALES[0]}, config))
    assert list(layers) == ["up"]
    np.testing.assert_array_equal(layers["up"].dequantize(), int4_values())
    np.testing.assert_array_equal(layers["up"].bias, SCALES[:, 0])


def test_g_idx_sorts_the_columns_and_cannot_be_overlooked(tmp_path):
    groups = RNG.permuted(np.arange(K) // GROUP)
    weight = quant.load(save(tmp_path, gptq(groups=groups), GPTQ | {"desc_act": True}))["up"]
    np.testing.assert_array_equal(weight.dequantize(), int4_values(groups))
    with pytest.raises(ValueError, match="sorted_columns=True"):
        weight.add_to(fw.new_kernel_graph())
    torch = pytest.importorskip("torch")
    x = torch.randn(2, K)
    torch.testing.assert_close(
        quant.Linear(weight)(x), x @ torch.from_numpy(int4_values(groups)).float().T, atol=1e-3, rtol=1e-4
    )


def test_fp4_checkpoints_in_each_makers_names(tmp_path):
    data = words(CODES, (0, 1))
    exponents = RNG.integers(120, 130, (N, K // 32), np.uint8)
    scales = RNG.uniform(1, 400, (N, K // 16)).astype(ml_dtypes.float8_e4m3fn)
    blocks = np.stack([data, data[::-1]]).reshape(2, N, -1, 16)
    tensors = {
        "experts.down_blocks": blocks,
        "experts.down_scales": np.stack([exponents, exponents[::-1]]),
        "mlp1_weight.blocks": blocks[0],
        "mlp1_weight.scales": exponents,
        "mlp1_bias": SCALES[:, 0].astype(ml_dtypes.bfloat16),
        "a.weight": data,
        "a.weight_scale": scales,
        "a.weight_scale_2": np.array(0.25, np.float32),
        "b.weight_packed": data,
        "b.weight_scale": scales,
        "b.weight_global_scale": np.array([4], np.float32),
    }
    layers = quant.load(save(tmp_path, tensors) / "model.safetensors")
    mx, nv = FP4 * 2.0 ** (exponents - 127.0).repeat(32, 1), FP4 * scales.astype(np.float32).repeat(16, 1) / 4
    np.testing.assert_array_equal(layers["experts.down"][1].dequantize(), mx[::-1])
    np.testing.assert_array_equal(layers["mlp1_weight"].dequantize(), mx)
    np.testing.assert_array_equal(layers["mlp1_weight"].bias, tensors["mlp1_bias"].astype(np.float32))
    np.testing.assert_array_equal(layers["a"].dequantize(), nv)
    np.testing.assert_array_equal(layers["b"].dequantize(), nv)


def test_shards_and_an_old_configuration_are_read_with_numpy_alone(tmp_path):
    tensors = gptq() | {"up.scales": SCALES.T.astype(ml_dtypes.bfloat16)}
    for position, (name, array) in enumerate(tensors.items()):
        save(tmp_path, {name: array}, name=f"model-{position}.safetensors")
    (tmp_path / "quantize_config.json").write_bytes(b'\xef\xbb\xbf{\r\n"bits": 4, "group_size": 32\r\n}\r\n')
    script = (
        "import sys; sys.modules.update(torch=None, ml_dtypes=None); from fusewright import quant;"
        "weight = quant.load(sys.argv[1])['up']; print(weight, weight.scales.dtype)"
    )
    printed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert printed.stdout == "Weight(int4[16, 64], group_size=32) float16\n"


NVFP4 = {"up.weight": words(CODES, (0, 1)), "up.weight_scale_2": np.ones((), np.float32)}


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        (gptq(), None, "format='gptq' or 'gptq_v2' or 'awq', but no configuration"),
        (gptq(), GPTQ | {"bits": 3}, "bits 3 is not supported"),
        (gptq(), GPTQ | {"checkpoint_format": "marlin"}, "'marlin' is not supported"),
        (gptq(), GPTQ | {"is_marlin_format": True}, "Marlin"),
        (gptq(), GPTQ | {"group_size": 16}, r"up.scales is F16\[2, 16\].*groups of 16 needs \[4, 16\]"),
        (gptq() | {"up.scales": SCALES}, GPTQ, r"up.scales is F16\[16, 2\]"),
        (gptq(groups=np.zeros(K)), GPTQ, "g_idx does not put 32"),
        (awq(), GPTQ, "up.scales"),
        (awq(), AWQ | {"version": "gemv"}, "version 'gemv' is not supported"),
        (awq(), {"quant_method": "bitsandbytes"}, "'bitsandbytes' is not supported"),
        (NVFP4, {"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "'nvfp4_awq' is not supported"),
        (NVFP4, None, "up.weight_scale is missing"),
        (NVFP4 | {"up.weight_scale": np.ones(512, np.uint8)}, None, r"U8\[512\].*row-major.*\[16, 4\]"),
        ({"up.weight": SCALES}, None, "none of its 1 tensors"),
    ],
)
def test_other_variants_and_wrong_shapes_are_refused_by_name(tmp_path, tensors, config, words):
    with pytest.raises(ValueError, match=words):
        dict(quant.load(save(tmp_path, tensors, config)))


def test_the_callers_format_may_not_contradict_the_configuration(tmp_path):
    np.testing.assert_array_equal(quant.load(save(tmp_path, gptq(0)), "gptq_v2")["up"].dequantize(), int4_values())
    with pytest.raises(ValueError, match="the configuration says gptq"):
        quant.load(save(tmp_path, gptq(), GPTQ | {"checkpoint_format": "gptq"}), "gptq_v2")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "cut short: up.g_idx"),
        (lambda data: b"", "not a safetensors file"),
        (lambda data: b"version https://git-lfs", "git lfs pull"),
        (lambda data: data.replace(b'"shape"', b'"shope"'), "does not give the dtype, shape"),
        (lambda data: data.replace(b"[8, 16]", b"[9, 16]"), "damaged"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, words):
    path = save(tmp_path, gptq(), GPTQ) / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=words):
        dict(quant.load(path))


ERRORS = {"int4": 0.11, "int8": 0.01, "fp8": 0.03, "mxfp4": 0.13, "nvfp4": 0.11}


@pytest.mark.parametrize("format", ERRORS)
@pytest.mark.parametrize("size", [1, 1e-12, 1e12])
def test_quantize_comes_as_near_as_its_format_allows(format, size):
    values = RNG.normal(size=(2, 24, 200)) * size
    values[0, 0] = 0
    restored = quant.quantize(values, format).dequantize()
    assert np.linalg.norm(restored - values) < ERRORS[format] * np.linalg.norm(values)
    assert not restored[0, 0].any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((np.ones((2, 4)), "int3"), "choose from int4"),
        ((np.ones(4), "int8"), "must be a matrix"),
        ((np.ones((2, 3)), "int4"), "pad the weight"),
        ((np.ones((2, 4)), "int4", 0), "at least 1"),
        ((np.full((2, 4), np.nan), "fp8"), "NaN"),
    ],
)
def test_quantize_refuses(arguments, words):
    with pytest.raises(ValueError, match=words):
        quant.quantize(*arguments)


def test_a_graph_and_a_traced_module_decode_every_format_as_numpy_does():
    torch = pytest.importorskip("torch")
    weights = [quant.quantize(RNG.normal(size=(8, 200)), format) for format in ERRORS]
    graph = fw.new_kernel_graph()
    for weight in weights:
        graph.mark_output(weight.add_to(graph, fw.float32))
    results = graph(*(array for each in weights for array in each.arrays()))
    for weight, result in zip(weights, results, strict=True):
        np.testing.assert_allclose(result, weight.dequantize(), rtol=1e-6)
        torch.testing.assert_close(quant.Linear(weight).half()._values(), torch.from_numpy(weight.dequantize()))


@pytest.mark.parametrize(("format", "per"), [("fp8", "tensor"), ("mxfp4", "token")])
def test_linear_rounds_activations_to_fp8(format, per):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    weight = quant.quantize(RNG.normal(size=(40, 128)), format)
    bias, x = torch.randn(40), (torch.randn(3, 7, 128) * torch.logspace(-2, 1, 7)[:, None]).bfloat16()
    scale = x.float().abs().amax(-1 if per == "token" else (0, 1, 2), keepdim=True) / 448
    expected = ((x / scale.expand_as(x)).to(torch.float8_e4m3fn).float() * scale) @ torch.from_numpy(
        weight.dequantize()
    ).T
    layer = quant.Linear(weight, bias, activations=f"fp8_{per}")
    result = layer(x)
    assert result.dtype == torch.bfloat16
    assert (result - expected - bias).norm() < 4e-3 * expected.norm()
    assert copy.deepcopy(layer)(x[:0]).shape == (0, 7, 40)


def test_a_state_dict_carries_a_common_zero_point():
    torch = pytest.importorskip("torch")

    def model(zeros):
        weight = quant.Weight("int8", CODES.astype(np.int8), SCALES, GROUP, zeros)
        return torch.nn.Sequential(quant.Linear(weight))

    saved, loaded, x = model(8), model(0), torch.ones(1, K)
    assert not torch.equal(loaded(x), saved(x))
    loaded.load_state_dict(state := saved.state_dict())
    assert torch.equal(loaded(x), saved(x))
    assert "0.common_zero" in state and "0.zeros" not in state  # functional_call would install that as the buffer.
    with pytest.raises(RuntimeError, match="zeros"):
        model(ZEROS.astype(np.int8)).load_state_dict(state)
    with pytest.raises(RuntimeError, match="zeros"):
        loaded.load_state_dict(model(ZEROS.astype(np.int8)).state_dict())
    loaded.load_state_dict({name: state[name] for name in ("0.codes", "0.scales")})  # Without one, it keeps its own.
    assert torch.equal(loaded(x), saved(x))


def test_a_bias_may_be_any_real_numbers():
    torch = pytest.importorskip("torch")
    weight = quant.quantize(SCALES, "int8")
    for bias in (np.full(N, 0.5), [0.5] * N):
        assert quant.Linear(weight, bias)(torch.zeros(2)).tolist() == [0.5] * N
    for bias in (np.zeros(N, complex), ["a"] * N):
        with pytest.raises(TypeError, match="bias must hold real numbers"):
            quant.Linear(weight, bias)


def test_a_compiled_model_fuses_the_decoding_with_its_norm():
    torch = pytest.importorskip("torch")
    from fusewright.torch_backend import backend

    weight = quant.quantize(RNG.normal(size=(48, 256)) / 16, "int4")
    model, x = torch.nn.Sequential(torch.nn.RMSNorm(256), quant.Linear(weight)).half(), torch.randn(2, 256).half()
    compiled = torch.compile(model, backend=backend, options={"max_search_time": 0, "strict": True})
    with torch.no_grad():
        expected = model[0](x).float() @ torch.from_numpy(weight.dequantize()).T
        torch.testing.assert_close(compiled(x).float(), expected, rtol=1e-2, atol=1e-2)
    assert len(fw.last_report().regions) == 1
