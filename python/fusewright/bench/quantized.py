"""Programs with quantized weights, decoded in plain PyTorch, and the library kernels for them."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fusewright.quant._linear import float4_values, nibbles, powers_of_two

from .program import Input, Program, Spelling, data, linear_weight, norm

_GROUP = 128


def _bytes(*shape: int) -> Input:
    return Input(shape, codes=range(256), dtype=torch.uint8)


def _int4_inputs(n: int, groups: int, size: int = _GROUP) -> list[Input]:
    """The codes, the scales and the zero points."""
    return [_bytes(n, groups, size // 2), Input((n, groups), 0.004), Input((n, groups), codes=range(6, 10))]


def _int4_values(codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    return (nibbles(codes).to(scales.dtype) - zeros[..., None]) * scales[..., None]


def _int4_linear(x: Tensor, *weight: Tensor) -> Tensor:
    return functional.linear(x, _int4_values(*weight).flatten(1))


_Linear = Callable[[Tensor, Tensor, Tensor], Tensor]


def _tinygemm(around: Callable[[_Linear], Callable[..., Tensor]], size: int, compiled: bool = False) -> list[Spelling]:
    """PyTorch's int4 kernels. They take bfloat16 and compute `(code - 8) * scale + offset`.

    A program's inputs are `x` and then its weights, which are merged.
    """

    def spelling(backend: str, pack: Callable[[Tensor], Tensor], product: Callable[..., Tensor]) -> Spelling:
        def prepare(x: Tensor, *weights: Tensor) -> Sequence[Tensor]:
            codes, scales, zeros = (torch.cat(weights[part::3]) for part in range(3))
            table = torch.stack([scales.T, (8 - zeros.T) * scales.T], dim=-1).bfloat16().contiguous()
            return x.bfloat16(), pack(codes.flatten(1)), table

        function = around(lambda x, codes, table: product(x, codes, size, table))
        return Spelling("tinygemm in bfloat16, prepacked", function, prepare, compiled, [backend])

    return [
        spelling(
            "cuda",
            lambda codes: torch._convert_weight_to_int4pack((codes << 4) | (codes >> 4), 8),
            torch._weight_int4pack_mm,
        ),
        spelling(
            "cpu",
            lambda codes: torch._convert_weight_to_int4pack_for_cpu(nibbles(codes).int(), 8),
            torch._weight_int4pack_mm_for_cpu,
        ),
    ]


def _gemlite() -> list[Spelling]:
    """GemLite's Triton kernels, if that package is installed."""

    def prepare(x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Sequence[Any]:
        layers = importlib.import_module("gemlite.helper").A16W4_HQQ_INT(device=x.device, dtype=x.dtype)
        return x, layers.from_weights(nibbles(codes).flatten(1).to(torch.uint8), scales.view(-1, 1), zeros.view(-1, 1))

    spelling = Spelling("GemLite, prepacked", lambda x, layer: layer(x), prepare, backends=["cuda"])
    return [spelling] if importlib.util.find_spec("gemlite") else []


def int4_vector_product(name: str, n: int, groups: int, size: int) -> Program:
    return Program(
        name,
        lambda x, *weight: (_int4_values(*weight) * x).sum((1, 2)),
        [data(groups, size), *_int4_inputs(n, groups, size)],
        _tinygemm(lambda linear: lambda x, *weight: linear(x.view(1, -1), *weight)[0], size),
    )


def int4_linear(name: str, m: int, k: int, n: int) -> Program:
    libraries = [*_tinygemm(lambda f: f, _GROUP), *_gemlite()]
    return Program(name, _int4_linear, [data(m, k), *_int4_inputs(n, k // _GROUP)], libraries)


def int4_gate_up(name: str, m: int, k: int, n: int) -> Program:
    def function(x: Tensor, *weights: Tensor) -> Tensor:
        h = norm(x)
        return functional.silu(_int4_linear(h, *weights[:3])) * _int4_linear(h, *weights[3:])

    def around(linear: _Linear) -> Callable[..., Tensor]:
        def merged(x: Tensor, codes: Tensor, table: Tensor) -> Tensor:
            gate, up = linear(norm(x), codes, table).chunk(2, dim=-1)
            return functional.silu(gate) * up

        return merged

    return Program(name, function, [data(m, k), *_int4_inputs(n, k // _GROUP) * 2], _tinygemm(around, _GROUP, True))


def mxfp4_linear(name: str, m: int, k: int, n: int) -> Program:
    def function(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        values = float4_values(nibbles(codes)) * powers_of_two(scales)[..., None]
        return functional.linear(x, values.flatten(1).to(x.dtype))

    scales = Input((n, k // 32), codes=range(118, 121), dtype=torch.uint8)
    return Program(name, function, [data(m, k), _bytes(n, k // 32, 16), scales])


def fp8_linear(name: str, m: int, k: int, n: int) -> Program:
    def function(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        return functional.linear(x.to(x_scale.dtype) * x_scale, w.to(w_scale.dtype) * w_scale)

    def spelling(title: str, backends: Sequence[str], fast: bool) -> Spelling:
        def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, like: Tensor) -> Tensor:
            return torch._scaled_mm(x, w, x_scale, w_scale, out_dtype=like.dtype, use_fast_accum=fast)

        return Spelling(title, product, lambda x, w, a, b: (x, w.T, a.float(), b.float(), a), backends=backends)

    matrices = [Input(shape, 64, dtype=torch.float8_e4m3fn) for shape in ((m, k), (n, k))]
    scales = [Input((), 0, mean) for mean in (1 / 61, k**-0.5 / 61)]
    spellings = [
        spelling("_scaled_mm", ["cpu", "cuda"], False),
        spelling("_scaled_mm, fast accumulation", ["cuda"], True),
    ]
    return Program(name, function, [*matrices, *scales], spellings, arithmetic_share=0.5)


_ROWS = (1, 8, 16)
_WIDTHS = (14336, 28672)

QUANTIZED = [
    int4_vector_product("vmt_int4", 4096, 32, 128),
    *(int4_linear(f"int4_{n}_m{m}", m, 4096, n) for n in _WIDTHS for m in _ROWS),
    *(mxfp4_linear(f"fp4_{n}_m{m}", m, 4096, n) for n in _WIDTHS for m in _ROWS),
    # The same weights as int4_28672_m8.
    int4_gate_up("int4_rms_gate_up", 8, 4096, 14336),
    *(fp8_linear(f"fp8_14336_m{m}", m, 4096, 14336) for m in _ROWS),
    fp8_linear("fp8_4096_cube", 4096, 4096, 4096),
    # int4_14336_m1 without quantization.
    Program("dense_14336_m1", lambda x, w: functional.linear(x, w), [data(1, 4096), linear_weight(4096, 14336)]),
]
