"""Networks that make pictures, in the form of Stable Diffusion's and ESRGAN's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

GROUPS = 32


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """Return one of 3x3 that pads."""
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def normed(inputs: int, outputs: int) -> nn.Module:
    """Return a group norm, SiLU and a convolution."""
    return nn.Sequential(nn.GroupNorm(GROUPS, inputs), nn.SiLU(), convolution(inputs, outputs))


def doubling(width: int) -> nn.Module:
    """Return what doubles a picture's sides."""
    return nn.Sequential(nn.Upsample(scale_factor=2), convolution(width, width))


class Residual(nn.Module):
    """Two normed convolutions and a shortcut."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(normed(inputs, outputs), normed(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Return a picture of the same sides."""
        y: Tensor = self.shortcut(x) + self.body(x)
        return y


class SpatialTransformer(nn.Module):
    """Attention among the pixels, then to a fixed prompt of 77 tokens, then an MLP."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, width)
        self.prompt = nn.Parameter(torch.randn(1, 77, width))
        self.layer = nn.TransformerDecoderLayer(
            width, heads, 4 * width, activation="gelu", batch_first=True, norm_first=True
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return a picture of the same shape."""
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        mixed: Tensor = self.layer(pixels, self.prompt.expand(x.shape[0], -1, -1))
        return x + mixed.transpose(1, 2).reshape(x.shape)


class Denoiser(nn.Module):
    """A U-Net with one block at each level, on latents of four channels."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(Residual(inputs, outputs), SpatialTransformer(outputs, 8))

        self.first = convolution(4, widths[0])
        self.down = nn.ModuleList(map(block, [widths[0], *widths], widths))
        self.halve = nn.ModuleList(convolution(width, width, 2) for width in widths[:-1])
        self.double_sides = nn.ModuleList(map(doubling, widths[:0:-1]))
        self.up = nn.ModuleList(
            block(wide + narrow, narrow)
            for wide, narrow in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.last = normed(widths[0], 4)

    def forward(self, x: Tensor) -> Tensor:
        """Return the noise."""
        x, skips = self.down[0](self.first(x)), []
        for halve, block in zip(self.halve, self.down[1:], strict=True):
            skips.append(x)
            x = block(halve(x))
        for double, block in zip(self.double_sides, self.up, strict=True):
            x = block(torch.cat([double(x), skips.pop()], 1))
        noise: Tensor = self.last(x)
        return noise


def latent_decoder(widths: list[int]) -> nn.Module:
    """Return a VAE's decoder, which doubles the sides between each two widths."""
    layers = [convolution(4, widths[0]), SpatialTransformer(widths[0], 1)]
    for level, (before, width) in enumerate(zip([widths[0], *widths], widths, strict=False)):
        layers += [doubling(before)] if level else []
        layers += [Residual(before, width), Residual(width, width), Residual(width, width)]
    return nn.Sequential(*layers, normed(widths[-1], 3))


class DenseBlock(nn.Module):
    """Five convolutions, each of which reads all that came before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        growth = width // 2
        self.layers = nn.ModuleList(convolution(width + n * growth, growth) for n in range(4))
        self.last = convolution(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        """Return a picture of the same shape."""
        parts = [x]
        for layer in self.layers:
            parts.append(functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        y: Tensor = x + 0.2 * self.last(torch.cat(parts, 1))
        return y


def upscaler(width: int, blocks: int) -> nn.Module:
    """Return dense blocks, and a pixel shuffle that doubles the sides."""
    body = (DenseBlock(width) for _ in range(blocks))
    return nn.Sequential(convolution(3, width), *body, convolution(width, 12), nn.PixelShuffle(2))
