"""The sweep's layers and its U-Net as PyTorch modules."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from bench.sweep import Convolution, Product


class ProductLayer(nn.Module):
    """One product of the input with a weight."""

    def __init__(self, layer: Product) -> None:
        super().__init__()
        self.layer = layer
        self.weight = nn.Parameter(self.operand("b", layer.depth, layer.columns) / layer.depth**0.5)

    def operand(self, side: str, rows: int, columns: int) -> Tensor:
        """Return a random operand as it is stored."""
        matrix = (columns, rows) if side in self.layer.transposed else (rows, columns)
        return torch.randn(self.layer.batch, *matrix).squeeze(0)

    def forward(self, x: Tensor) -> Tensor:
        """Return the product. A plain one is exported as Gemm, which keeps its transposes."""
        a = x.transpose(-1, -2) if "a" in self.layer.transposed else x
        if self.layer.batch == 1 and "b" in self.layer.transposed:
            return nn.functional.linear(a, self.weight, self.weight[:, 0])
        return a @ (self.weight.transpose(-1, -2) if "b" in self.layer.transposed else self.weight)


class UNet(nn.Module):
    """Ronneberger, Fischer and Brox's network, with padded convolutions."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(*pair) for pair in pairwise([3, *widths]))
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.merge = nn.ModuleList(self.block(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        """Return two convolutions."""
        first, second = (nn.Conv2d(width, outputs, 3, padding=1) for width in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        """Return two logits for each pixel."""
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        logits: Tensor = self.head(x)
        return logits


def build_unet(smoke: bool) -> tuple[nn.Module, Tensor]:
    """Return the U-Net and its input."""
    side = 16 if smoke else 256
    return UNet([4, 8] if smoke else [64, 128, 256, 512, 1024]), torch.randn(1, 3, side, side)


def build_product(layer: Product, smoke: bool) -> tuple[nn.Module, Tensor]:
    """Return a product and its input."""
    if smoke:
        layer = Product(min(layer.batch, 3), min(layer.rows, 19), 21, 23, layer.transposed)
    module = ProductLayer(layer)
    return module, module.operand("a", layer.rows, layer.depth)


def build_convolution(layer: Convolution, smoke: bool) -> tuple[nn.Module, Tensor]:
    """Return a convolution and its input."""
    if smoke:
        width = max(layer.groups, 6)
        layer = replace(layer, batch=1, side=12, inputs=width, outputs=width)
    kind = nn.ConvTranspose2d if layer.transposed else nn.Conv1d if layer.line else nn.Conv2d
    module = kind(
        layer.inputs,
        layer.outputs,
        layer.kernel,
        layer.stride,
        padding=layer.dilation * (layer.kernel - 1) // 2,
        groups=layer.groups,
        dilation=layer.dilation,
    )
    return module, torch.randn(layer.batch, layer.inputs, *[layer.side] * (1 if layer.line else 2))
