"""A detector in the style of YOLO, and a recommender in the style of DLRM."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _SplitBlock(nn.Module):
    """Half of the channels pass through residual pairs of convolutions, and half go around."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.through, self.around = _convolution(inputs, half), _convolution(inputs, half)
        self.pairs = nn.ModuleList(
            nn.Sequential(_convolution(half, half), _convolution(half, half, 3)) for _ in range(depth)
        )
        self.join = _convolution(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.through(x)
        for pair in self.pairs:
            y = y + pair(y)
        joined: Tensor = self.join(torch.cat((y, self.around(x)), 1))
        return joined


class Detector(nn.Module):
    """A backbone, a pooling pyramid, a top-down neck, and decoded boxes at three scales. No boxes are suppressed."""

    _ANCHORS, _VALUES = 3, 85

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = _convolution(3, width, 5, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_convolution(size, 2 * size, 3, 2), _SplitBlock(2 * size, 2 * size, depth))
            for size, depth in ((width, 1), (2 * width, 2), (4 * width, 3), (8 * width, 1))
        )
        self.pyramid = nn.ModuleList([_convolution(16 * width, 8 * width), _convolution(32 * width, 16 * width)])
        self.neck = nn.ModuleList([_SplitBlock(24 * width, 8 * width), _SplitBlock(12 * width, 4 * width)])
        self.heads = nn.ModuleList(nn.Conv2d(share * width, self._ANCHORS * self._VALUES, 1) for share in (16, 8, 4))

    def forward(self, image: Tensor) -> Tensor:
        maps = [self.stem(image)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pooled = [self.pyramid[0](maps.pop())]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        scales = [self.pyramid[1](torch.cat(pooled, 1))]
        for block in self.neck:
            scales.append(block(torch.cat((functional.interpolate(scales[-1], scale_factor=2), maps.pop()), 1)))
        return torch.cat([self._boxes(head(x)) for head, x in zip(self.heads, scales, strict=True)], 1)

    def _boxes(self, raw: Tensor) -> Tensor:
        """Centres and sizes are shares of the image."""
        side = raw.shape[-1]
        values = raw.reshape(len(raw), self._ANCHORS, self._VALUES, side, side).permute(0, 1, 3, 4, 2).sigmoid()
        steps = torch.arange(side, device=raw.device).to(raw.dtype)
        cells = torch.stack((steps.expand(side, side), steps[:, None].expand(side, side)), -1)
        centres, sizes = (2 * values[..., :2] - 0.5 + cells) / side, (2 * values[..., 2:4]) ** 2 * (4 / side)
        return torch.cat((centres, sizes, values[..., 4:]), -1).flatten(1, 3)


def _perceptron(*sizes: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())))


class Recommender(nn.Module):
    """Sums a few rows of each table, and scores the products of all pairs of features."""

    DENSE_FEATURES, TABLES = 13, 8

    def __init__(self, rows: int, width: int = 64) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(self.TABLES))
        self.bottom = _perceptron(self.DENSE_FEATURES, 512, 256, width)
        self.top = nn.Sequential(_perceptron(width + (self.TABLES + 1) ** 2, 512, 256), nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = self.bottom(dense)
        features = torch.stack([x, *(table(ids[i]).sum(1) for i, table in enumerate(self.tables))], 1)
        return torch.sigmoid(self.top(torch.cat((x, (features @ features.mT).flatten(1) / x.shape[-1]), 1)))
