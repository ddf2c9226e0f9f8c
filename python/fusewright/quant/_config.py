"""What the JSON files beside a checkpoint say about its layout. Tools spell the same settings in several ways."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._safetensors import read_json

LAYOUTS = ("gptq", "gptq_v2", "awq", "mxfp4", "nvfp4")

_SYNONYMS = {
    "quant_method": "method",
    "checkpoint_format": "format",
    "w_bit": "bits",
    "q_group_size": "group_size",
}
_SETTINGS = {"method", "format", "bits", "group_size", "desc_act", "version", "backend", "quant_algo"}
_SWITCHES = {"is_marlin_format", "transform_config", "dynamic"}


@dataclass(frozen=True)
class Config:
    # One of LAYOUTS, unless nothing says.
    layout: str | None
    # Unless nothing says, or layers may differ. -1 is a whole row.
    group_size: int | None
    needs_g_idx: bool


def read_config(folder: Path, layout: str | None) -> Config:
    """`layout` is the caller's word, which the files must not contradict."""
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"the format {layout!r} is unknown; choose from {', '.join(LAYOUTS)}")
    settings = _settings_in(folder)
    if layout in ("gptq", "gptq_v2") and settings.get("method", "gptq") == "gptq":
        settings = {"method": "gptq", "format": layout} | settings
    stated = _layout_of(settings)
    if layout and stated and layout != stated:
        raise ValueError(f"format={layout!r} was passed, but the configuration says {stated}")
    size = None if "dynamic" in settings else settings.get("group_size")
    if size is not None and (type(size) is not int or (size < 1 and size != -1)):
        raise ValueError(f"group_size is a positive integer or -1, not {size!r}")
    return Config(stated or layout, size, settings.get("desc_act") is True and size != -1)


def _sections(folder: Path) -> Iterator[tuple[str, Any]]:
    for name in ("config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json"):
        if not (folder / name).is_file():
            continue
        section: Any = read_json(folder / name)
        if name == "config.json":
            nested = section.get("text_config")
            section = section.get("quantization_config") or (
                nested.get("quantization_config") if isinstance(nested, dict) else None
            )
        elif name == "hf_quant_config.json":
            section = section.get("quantization")
        if section is not None:
            yield name, section


def _settings_in(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, section in _sections(folder):
        if not isinstance(section, dict):
            raise ValueError(f"the quantization settings in {name} must be a JSON object")
        for spelled, value in section.items():
            key: str = _SYNONYMS.get(spelled) or spelled
            value = value.strip().lower() if isinstance(value, str) else value
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            is_stated = (key in _SETTINGS and value is not None) or (key in _SWITCHES and value)
            if is_stated and settings.setdefault(key, value) is not value and settings[key] != value:
                raise ValueError(f"{name} has {spelled} {value!r}, but elsewhere it is {settings[key]!r}")
        # Older tools name no method, but each has a file of its own.
        if name == "quantize_config.json" or "w_bit" in section:
            settings.setdefault("method", "awq" if "w_bit" in section else "gptq")
    return settings


def _layout_of(settings: dict[str, Any]) -> str | None:
    def one_of(key: str, *known: Any) -> Any:
        value = settings.get(key, known[0])
        if value not in known:
            raise ValueError(f"{key} {value!r} is not supported, only {' or '.join(map(repr, known))}")
        return value

    if "method" not in settings and "quant_algo" not in settings:
        return None
    method = one_of("method", "modelopt", "modelopt_fp4", "gptq", "awq", "mxfp4", "compressed-tensors")
    if "is_marlin_format" in settings:
        raise ValueError("the Marlin layout is not supported; use the GPTQ checkpoint that it was made from")
    if "transform_config" in settings:
        raise ValueError("a transform_config, which rotates the activations, is not supported")
    one_of("bits", 4)
    if method == "gptq":
        return str(one_of("format", "gptq", "gptq_v2"))
    if method == "awq":
        one_of("version", "gemm")
        one_of("format", "gemm")
        if settings.get("backend") == "llm-awq":
            raise ValueError("the layout of the AWQ backend 'llm-awq' is not supported, only that of 'gemm'")
        return "awq"
    if method == "compressed-tensors":
        return str(one_of("format", "nvfp4-pack-quantized", "mxfp4-pack-quantized")).partition("-")[0]
    return "mxfp4" if method == "mxfp4" else str(one_of("quant_algo", "nvfp4"))
