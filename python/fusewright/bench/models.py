"""Whole models with random weights, and the call of each that is timed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .networks import Detector, Recommender

_PROMPT_TOKENS, _CACHE_TOKENS = 128, 1024


@dataclass(frozen=True)
class Driven:
    step: Callable[[], Tensor]
    # Puts back the state that steps change.
    rewind: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Model:
    """Both functions take the number by which to shrink, and make their tensors on the default device."""

    build: Callable[[int], nn.Module]
    drive: Callable[[Any, int], Driven]


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"this model needs {name}; install it with: pip install {name}") from error


def _sizes(shrink: int, layers: int, heads: int, vocabulary: int = 0, ratio: int = 4) -> dict[str, int]:
    """A transformer with heads of 64."""
    heads = max(heads // shrink // 4, 1) * 4 if heads % 32 == 0 else max(heads // shrink, 1)
    sizes = {"hidden_size": 64 * heads, "num_attention_heads": heads, "num_hidden_layers": max(layers // shrink, 1)}
    sizes["intermediate_size"] = ratio * sizes["hidden_size"]
    return sizes | ({"vocab_size": max(vocabulary // shrink, 100)} if vocabulary else {})


def _llama(shrink: int) -> Any:
    library, sizes = _library("transformers"), _sizes(shrink, 16, 32, 128256)
    groups = sizes["num_attention_heads"] // 4
    return library.LlamaForCausalLM(library.LlamaConfig(**sizes, num_key_value_heads=groups, tie_word_embeddings=True))


def _gpt2(shrink: int) -> Any:
    library, sizes = _library("transformers"), _sizes(shrink, 12, 12, 50257)
    del sizes["intermediate_size"]
    return library.GPT2LMHeadModel(library.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def _bert(shrink: int) -> Any:
    library = _library("transformers")
    return library.BertModel(library.BertConfig(**_sizes(shrink, 12, 12, 30522)))


def _vit(shrink: int) -> Any:
    library = _library("transformers")
    return library.ViTModel(library.ViTConfig(**_sizes(shrink, 12, 12), image_size=_side(224, shrink)))


def _resnet(shrink: int) -> Any:
    resnet = _library("torchvision").models.resnet
    return resnet.ResNet(resnet.Bottleneck, [max(blocks // shrink, 1) for blocks in (3, 4, 6, 3)])


def _side(pixels: int, shrink: int) -> int:
    return 32 * max(pixels // 32 // shrink, 1)


def _floats(model: nn.Module, *shape: int) -> Tensor:
    """They are the same numbers in any float type."""
    return torch.randn(shape).bfloat16().to(next(model.parameters()).dtype)


def _decode(batch: int, model: Any, shrink: int) -> Driven:
    cache = _library("transformers").StaticCache(config=model.config, max_cache_len=_CACHE_TOKENS)
    prompt = torch.randint(100, (batch, max(_PROMPT_TOKENS // shrink, 2)))
    token = prompt[:, :1].contiguous()

    def rewind() -> None:
        cache.reset()
        model(input_ids=prompt, past_key_values=cache, logits_to_keep=1)

    return Driven(lambda: model(input_ids=token, past_key_values=cache).logits, rewind)


def _encode(model: Any, shrink: int) -> Driven:
    tokens = torch.randint(100, (1, max(512 // shrink, 2)))
    return Driven(lambda: model(tokens).last_hidden_state)


def _see(pixels: int, model: Any, shrink: int) -> Driven:
    image = _floats(model, 1, 3, _side(pixels, shrink), _side(pixels, shrink))
    return Driven((lambda: model(image).last_hidden_state) if hasattr(model, "config") else lambda: model(image))


def _recommend(model: Any, shrink: int) -> Driven:
    batch = max(1024 // shrink, 2)
    dense = _floats(model, batch, model.DENSE_FEATURES)
    ids = torch.randint(model.tables[0].num_embeddings, (model.TABLES, batch, 4))
    return Driven(lambda: model(dense, ids))


MODELS = {
    "llama_1b_decode_b1": Model(_llama, functools.partial(_decode, 1)),
    "llama_1b_decode_b8": Model(_llama, functools.partial(_decode, 8)),
    "gpt2_decode": Model(_gpt2, functools.partial(_decode, 1)),
    "bert_base": Model(_bert, _encode),
    "vit_base": Model(_vit, functools.partial(_see, 224)),
    "resnet50": Model(_resnet, functools.partial(_see, 224)),
    "efficientnet_b0": Model(lambda _: _library("torchvision").models.efficientnet_b0(), functools.partial(_see, 224)),
    "detector": Model(lambda shrink: Detector(max(32 // shrink, 2)), functools.partial(_see, 640)),
    "recommender": Model(lambda shrink: Recommender(max(500_000 // shrink**2, 10)), _recommend),
}
