"""A quantized weight in the one layout that all formats are brought to."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import fusewright as fw
from fusewright._arrays import numpy_dtype

from ._codes import E2M1, E4M3, E8M0, Array, largest, unpacked


@dataclass(frozen=True)
class Format:
    # The NumPy type of the stored codes.
    storage: type
    packed: fw.PackedType | None
    # The values of the codes and of the scales, where NumPy has no such type.
    code_values: Array | None = None
    scale_values: Array | None = None


FORMATS = {
    "int4": Format(np.uint8, fw.uint4),
    "int8": Format(np.int8, None),
    "fp8": Format(np.uint8, None, E4M3),
    "mxfp4": Format(np.uint8, fw.float4_e2m1, E2M1, E8M0),
    "nvfp4": Format(np.uint8, fw.float4_e2m1, E2M1, E4M3),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise ValueError(f"the format {name!r} is unknown; choose from {', '.join(FORMATS)}")
    return FORMATS[name]


@dataclass(frozen=True, eq=False, repr=False)
class Weight:
    """The weight of a linear layer, `[..., N, K]`. Its value is `(code - zero) * scale * tensor_scale`.

    Attributes:
        format: "int4", "int8", "fp8", "mxfp4" or "nvfp4".
        codes: `[..., N, K]`, or `[..., N, K / 2]` of uint8 with the even column in the low bits. FP8 is its bits.
        scales: `[..., N, groups]`; E8M0 and E4M3 are their bits. None if there is only `tensor_scale`.
        group_size: How many neighbours along K share a scale and a zero point.
        zeros: One number, or an array in the shape of the scales.
        tensor_scale: A factor on the whole weight.
        columns: Set if the columns were sorted by group: stored column `j` meets `x[..., columns[j]]`.
        bias: The layer's bias, `[..., N]`.
    """

    format: str
    codes: Array
    scales: Array | None
    group_size: int
    zeros: Array | int = 0
    tensor_scale: float | None = None
    columns: Array | None = None
    bias: Array | None = None

    def __post_init__(self) -> None:
        format = format_named(self.format)
        if self.codes.dtype != format.storage or self.codes.ndim < 2 or self.codes.size == 0:
            raise ValueError(
                f"{self.format} codes are a matrix of {np.dtype(format.storage)}, not {_type_text(self.codes)}"
            )
        if self.group_size < 1:
            raise ValueError(f"a group of {self.group_size} is empty")
        *rows, depth = self.shape
        groups = (*rows, -(-depth // self.group_size))
        expected = {"scales": groups, "zeros": groups, "columns": (depth,), "bias": tuple(rows)}
        for name, shape in expected.items():
            array = getattr(self, name)
            if isinstance(array, np.ndarray) and array.shape != shape:
                raise ValueError(
                    f"the {name} are {_type_text(array)}, but a weight of {list(self.shape)} in groups of "
                    f"{self.group_size} needs {list(shape)}"
                )
        scale_types = ("float16", "float32") if format.scale_values is None else ("uint8",)
        if self.scales is not None and self.scales.dtype.name not in scale_types:
            raise ValueError(f"{self.format} scales are {' or '.join(scale_types)}, not {self.scales.dtype}")
        if isinstance(self.zeros, np.ndarray) and self.zeros.dtype.name not in ("uint8", "int8", "float16", "float32"):
            raise ValueError(f"zero points are uint8, int8, float16 or float32, not {self.zeros.dtype}")
        if self.scales is None and (self.tensor_scale is None or isinstance(self.zeros, np.ndarray)):
            raise ValueError("a weight without scales needs a tensor_scale, and has one zero point")
        if self.columns is not None and not np.array_equal(np.sort(self.columns), np.arange(depth)):
            raise ValueError("the columns must name each column once")

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, stored = self.codes.shape
        return (*rows, stored * (2 if FORMATS[self.format].packed else 1))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array, _ in stored_arrays(self).values())

    def __repr__(self) -> str:
        return f"Weight({self.format}{list(self.shape)}, group_size={self.group_size})"

    def __getitem__(self, expert: int) -> Weight:
        """One matrix of a weight that has a leading axis."""
        if self.codes.ndim < 3:
            raise IndexError(f"{self} is a single matrix")
        arrays = {name: getattr(self, name) for name in ("codes", "scales", "zeros", "bias")}
        parts = {name: array[expert] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return dataclasses.replace(self, **parts)

    def dequantize(self) -> Array:
        """The values in float32, with the columns in the model's own order."""
        format = FORMATS[self.format]
        codes = unpacked(self.codes) if format.packed else self.codes
        values: Array = _decoded(codes, format.code_values) - self._per_column(np.asarray(self.zeros, np.float32))
        if self.scales is not None:
            values *= self._per_column(_decoded(self.scales, format.scale_values))
        if self.tensor_scale is not None:
            values *= np.float32(self.tensor_scale)
        return values if self.columns is None else values[..., np.argsort(self.columns)]

    def add_to(
        self, graph: fw.Graph, dtype: Any = fw.float16, *, constant: bool = False, sorted_columns: bool = False
    ) -> fw.Tensor:
        """Adds inputs to a graph and returns the weight's values. A call passes `arrays()` for them.

        If the weight has `columns`, the activations must be in that order, and `sorted_columns` says that they are.
        """
        if self.columns is not None and not sorted_columns:
            raise ValueError(
                "add_to: this weight's columns are sorted by group; multiply it with x[..., weight.columns], "
                "and pass sorted_columns=True"
            )
        inputs = {
            name: graph.new_input(array.shape, dtype=type, constant=constant)
            for name, (array, type) in stored_arrays(self).items()
        }
        return values_in(graph, self.format, inputs, common_zero(self), self.group_size, dtype)

    def arrays(self) -> list[Array]:
        """What a kernel takes for the inputs of `add_to`. Arrays of FP8 need the package ml_dtypes."""
        return [array.view(numpy_dtype(type)) for array, type in stored_arrays(self).values()]

    def _per_column(self, per_group: Array) -> Array:
        return per_group[..., np.arange(self.shape[-1]) // self.group_size] if per_group.ndim else per_group


def stored_arrays(weight: Weight) -> dict[str, tuple[Array, fw.DType]]:
    """The arrays that a kernel reads, each with the type that it reads them as."""
    format = FORMATS[weight.format]
    tensor_scale = None if weight.tensor_scale is None else np.array(weight.tensor_scale, np.float32)
    arrays = [
        ("codes", weight.codes, format.code_values),
        ("scales", weight.scales, format.scale_values),
        ("zeros", weight.zeros, None),
        ("tensor_scale", tensor_scale, None),
    ]
    return {
        name: (array, fw.float8_e4m3 if values is E4M3 else fw.DType[array.dtype.name])
        for name, array, values in arrays
        if isinstance(array, np.ndarray)
    }


def common_zero(weight: Weight) -> float:
    """The zero point of a weight that stores none."""
    return 0 if isinstance(weight.zeros, np.ndarray) else float(weight.zeros)


def values_in(
    graph: fw.Graph, format: str, inputs: Mapping[str, fw.Tensor], zero: float, group_size: int, dtype: Any
) -> fw.Tensor:
    """A weight's values, from an input for each of its `stored_arrays`."""
    factors = [inputs[name] for name in ("scales", "tensor_scale") if name in inputs]
    if "scales" in inputs and FORMATS[format].scale_values is E8M0:
        factors[0] = graph.unpack(factors[0], fw.float8_e8m0)
    return graph.dequantize(
        inputs["codes"],
        factors[0] if len(factors) == 1 else graph.cast(factors[0], fw.float32) * factors[1],
        inputs.get("zeros", zero),
        group_size=group_size if "scales" in inputs else None,
        packed=FORMATS[format].packed,
        dtype=dtype,
    )


def fp8_activations(graph: fw.Graph, x: fw.Tensor, per: str = "tensor") -> fw.Tensor:
    """`x` rounded to FP8 and scaled back, with one scale for the "tensor" or for each "token" (its last axis)."""
    if per not in ("tensor", "token"):
        raise ValueError(f"fp8_activations: per is 'tensor' or 'token', not {per!r}")
    limit = largest(E4M3)
    peak = graph.reduce_max(graph.abs(graph.cast(x, fw.float32)), list(range(x.ndim)) if per == "tensor" else -1)
    scale = graph.maximum(peak, 2.0**-100) / limit
    return graph.dequantize(graph.cast(x / scale, fw.float8_e4m3), scale, dtype=x.dtype)


def _decoded(codes: Array, values: Array | None) -> Array:
    return codes.astype(np.float32) if values is None else values[codes]


def _type_text(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
