"""Programs with a reduction after or between contractions, for which PyTorch has no fused operator.

The compiler is not tuned on these. If it ever is, write six others.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .program import Input, Program, data, linear_weight


def _kernel_regression(queries: Tensor, points: Tensor, targets: Tensor) -> Tensor:
    """Targets weighted by a Gaussian of the distance. A query's own length is the same for all its points."""
    closeness = 2 * (queries @ points.T) - points.square().sum(-1)
    return torch.softmax(closeness / 16, dim=-1) @ targets


def _late_interaction(query: Tensor, documents: Tensor) -> Tensor:
    """For each document, the sum over the query's tokens of their best match."""
    return (documents @ query.T).amax(dim=1).sum(dim=-1)


def _token_entropy(hidden: Tensor, vocabulary: Tensor) -> Tensor:
    logits = functional.linear(hidden, vocabulary).float()
    return logits.logsumexp(dim=-1) - (logits.softmax(dim=-1) * logits).sum(dim=-1)


def _squared_relu_mixing(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    weights = torch.relu(q @ k.mT / 64).square()
    return weights @ v / (weights.sum(dim=-1, keepdim=True) + 1)


def _contrastive_loss(images: Tensor, texts: Tensor) -> Tensor:
    images, texts = functional.normalize(images, dim=-1), functional.normalize(texts, dim=-1)
    return (14 * (images @ texts.T)).logsumexp(dim=-1) - 14 * (images * texts).sum(dim=-1)


def _additive_pooling(tokens: Tensor, projection: Tensor, context: Tensor) -> Tensor:
    scores = torch.tanh(functional.linear(tokens, projection)) @ context
    return scores.softmax(dim=1).mT @ tokens


DEPENDENT = [
    Program("kernel_regression", _kernel_regression, [data(3000, 48), data(20000, 48), data(20000, 24)]),
    Program("late_interaction", _late_interaction, [data(32, 128), data(1500, 180, 128)]),
    Program("token_entropy", _token_entropy, [data(768, 1024), linear_weight(1024, 32000)]),
    Program("squared_relu_mixing", _squared_relu_mixing, [data(12, 2304, 64), data(12, 2304, 64), data(12, 2304, 96)]),
    Program("contrastive_loss", _contrastive_loss, [data(6144, 256), data(6144, 256)]),
    Program(
        "additive_pooling", _additive_pooling, [data(96, 1400, 192), linear_weight(192, 128), Input((128, 1), 0.2)]
    ),
]
