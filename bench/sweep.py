"""Forty products and convolutions from other networks, and a U-Net.

They show whether the speed of the nine workloads comes from general mechanisms.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Product:
    """[batch, rows, depth] times [batch, depth, columns]. The right side is a weight."""

    batch: int
    rows: int
    columns: int
    depth: int
    transposed: str = ""  # Which of "a" and "b" are stored transposed.


@dataclass(frozen=True)
class Convolution:
    """A square kernel with "same" padding, over a square picture or, with `line`, a signal."""

    batch: int
    side: int
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    line: bool = False
    transposed: bool = False


LAYERS: dict[str, Product | Convolution] = {
    "gpt2-qkv": Product(1, 1024, 2304, 768),
    "gpt2-logits": Product(1, 1, 50257, 768, "b"),
    "gpt2-logits-beam": Product(1, 5, 50257, 768, "b"),
    "llama-up": Product(1, 64, 11008, 4096, "b"),
    "llama-down": Product(1, 16, 4096, 11008, "b"),
    "t5-feed-forward": Product(1, 77, 2048, 512),
    "whisper-feed-forward": Product(1, 1500, 1536, 384),
    "clip-text": Product(1, 77, 768, 3072),
    "dinov2-qkv": Product(1, 1370, 1152, 384),
    "swin-merge": Product(1, 3136, 96, 384),
    "vgg-classifier": Product(1, 1, 4096, 9216, "b"),
    "dlrm-top": Product(1, 2048, 1024, 479, "b"),
    "pointnet-tall": Product(1, 65536, 64, 3),
    "nerf-tall": Product(1, 16384, 256, 63),
    "lora-down": Product(1, 512, 16, 4096),
    "retrieval-wide": Product(1, 24, 100003, 96, "b"),
    "gram-deep": Product(1, 64, 64, 50176, "a"),
    "primes": Product(1, 509, 1021, 769, "ab"),
    "window-scores": Product(192, 49, 49, 32, "b"),
    "expert-batch": Product(8, 120, 1408, 512),
    "vgg-1": Convolution(1, 224, 64, 64, 3),
    "vgg-5": Convolution(1, 14, 512, 512, 3),
    "alexnet-1": Convolution(8, 227, 3, 96, 11, 4),
    "alexnet-2": Convolution(8, 27, 96, 256, 5, groups=2),
    "inception-stem": Convolution(1, 299, 3, 32, 3, 2),
    "inception-5x5": Convolution(1, 35, 48, 64, 5),
    "yolo-down": Convolution(1, 160, 64, 128, 3, 2),
    "yolo-head": Convolution(1, 20, 512, 255, 1),
    "densenet-growth": Convolution(4, 28, 128, 32, 3),
    "resnext-grouped": Convolution(4, 28, 256, 256, 3, groups=32),
    "convnext-depthwise": Convolution(1, 56, 96, 96, 7, groups=96),
    "efficientnet-depthwise": Convolution(4, 19, 672, 672, 5, groups=672),
    "efficientnet-project": Convolution(1, 10, 1392, 232, 1),
    "deeplab-dilated": Convolution(1, 33, 2048, 256, 3, dilation=6),
    "esrgan-body": Convolution(1, 128, 160, 32, 3),
    "diffusion-block": Convolution(2, 32, 640, 640, 3),
    "diffusion-out": Convolution(1, 256, 128, 3, 3),
    "dcgan-up": Convolution(4, 16, 256, 128, 4, 2, transposed=True),
    "wav2vec-features": Convolution(1, 3199, 512, 512, 3, 2, line=True),
    "hifigan-dilated": Convolution(1, 8192, 128, 128, 7, dilation=3, line=True),
}
