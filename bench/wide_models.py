"""The wide suite: networks of many kinds, each with one input and one output.

Each builder imports its own library, and returns a module and its input.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from bench import generative_models

Built = tuple[nn.Module, Tensor]


class Picked(nn.Module):
    """One of a module's several outputs."""

    def __init__(self, module: nn.Module, key: str | int) -> None:
        super().__init__()
        self.module, self.key = module, key

    def forward(self, x: Tensor) -> Tensor:
        """Return that output."""
        y: Tensor = self.module(x)[self.key]
        return y


class Unpadded(Picked):
    """The same for a text model, with a mask that hides no token."""

    def forward(self, x: Tensor) -> Tensor:
        """Return that output."""
        y: Tensor = self.module(x, attention_mask=torch.ones_like(x))[self.key]
        return y


class Scaled(nn.Module):
    """A module whose output has a spread of one for `x`, which random weights seldom give."""

    def __init__(self, module: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.module = module
        # A run can leave hooks in a module, which cannot be pickled.
        with torch.no_grad():
            self.scale = 1 / float(deepcopy(module).eval()(x).std())

    def forward(self, x: Tensor) -> Tensor:
        """Return the scaled output."""
        y: Tensor = self.module(x) * self.scale
        return y


class Detector(nn.Module):
    """A detector with its post-processing. Rounding may swap two boxes, but hardly their scores."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        """Return the scores of the boxes that are kept, highest first."""
        if self.training:  # Its batch norms are being calibrated.
            features = self.module.get_submodule("backbone")(2 * x - 1)
            logits: Tensor = self.module.get_submodule("head")([*features.values()])["cls_logits"]
            return logits
        scores: Tensor = self.module([x[0]])[0]["scores"]
        return scores


class Translator(nn.Module):
    """An encoder and a causal decoder, which reads the first half of the input."""

    def __init__(self, width: int, layers: int, tokens: int) -> None:
        super().__init__()
        self.model = nn.Transformer(width, 8, layers, layers, 4 * width, batch_first=True)
        self.mask = nn.Parameter(nn.Transformer.generate_square_subsequent_mask(tokens // 2))

    def forward(self, x: Tensor) -> Tensor:
        """Return the decoder's last layer."""
        y: Tensor = self.model(x, x[:, : len(self.mask)], tgt_mask=self.mask, tgt_is_causal=False)
        return y


def from_transformers(model: str, config: str, **settings: Any) -> nn.Module:
    """Build one of transformers' models. Its own first weights would make activations vanish."""
    import transformers

    kind = getattr(transformers, config)
    module: nn.Module = getattr(transformers, model)(kind(attn_implementation="eager", **settings))
    for layer in module.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.ConvTranspose2d):
            layer.reset_parameters()
    return module


def picture(side: int, batch: int = 1) -> Tensor:
    """Return random pictures."""
    return torch.randn(batch, 3, side, side)


def diffusion(smoke: bool) -> Built:
    """Return a denoiser, with two latents."""
    widths, side = ([32, 64], 8) if smoke else ([320, 640, 1280], 64)
    return generative_models.Denoiser(widths), torch.randn(2, 4, side, side)


def vae(smoke: bool) -> Built:
    """Return a decoder of latents to 512x512."""
    widths, side = ([64, 32], 8) if smoke else ([512, 512, 256, 128], 64)
    return generative_models.latent_decoder(widths), torch.randn(1, 4, side, side)


def esrgan(smoke: bool) -> Built:
    """Return 18 dense blocks."""
    width, blocks, side = (8, 2, 12) if smoke else (64, 18, 256)
    return generative_models.upscaler(width, blocks), picture(side)


def ssdlite(smoke: bool) -> Built:
    """Return SSDLite. Random weights pass every box to suppression, which is its worst case."""
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    module = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3 if smoke else 91)
    return Detector(module), picture(320)


def deeplab(smoke: bool) -> Built:
    """Return DeepLabV3."""
    from torchvision.models import segmentation

    build = segmentation.deeplabv3_mobilenet_v3_large if smoke else segmentation.deeplabv3_resnet50
    module = build(weights_backbone=None)
    # Pictures of noise all have the same mean, so this norm of the means would magnify rounding.
    module.set_submodule("classifier.0.convs.4.2", nn.Identity(), strict=True)
    return Picked(module, "out"), picture(64 if smoke else 520)


def depth(smoke: bool) -> Built:
    """Return DPT on a ViT-B."""
    width, features, side = (24, 8, 64) if smoke else (768, 256, 384)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "fusion_hidden_size": features}
    module = from_transformers("DPTForDepthEstimation", "DPTConfig", image_size=side, **sizes)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    # Its last ReLU could otherwise cut off all of the depth.
    module.get_parameter("head.head.4.weight").data.abs_()
    return Picked(module, "predicted_depth"), picture(side)


def convnext(smoke: bool) -> Built:
    """Return ConvNeXt-T."""
    from torchvision.models import convnext_tiny

    return convnext_tiny(layer_scale=0.5), picture(32) if smoke else picture(224, 8)


def swin(smoke: bool) -> Built:
    """Return Swin-T."""
    from torchvision.models import SwinTransformer, swin_t

    if smoke:
        return SwinTransformer([4, 4], 16, [2, 2], [2, 4], [7, 7]), picture(60)
    return swin_t(), picture(224, 8)


def whisper(smoke: bool) -> Built:
    """Return the encoder of Whisper base, with 30 seconds of speech."""
    width, layers, places = (32, 2, 24) if smoke else (512, 6, 1500)
    sizes = {"d_model": width, "encoder_ffn_dim": 4 * width, "max_source_positions": places}
    heads = {"encoder_attention_heads": 8, "decoder_attention_heads": 8}
    layout = {"encoder_layers": layers, "decoder_layers": 0}
    module = from_transformers("WhisperModel", "WhisperConfig", **sizes, **heads, **layout)
    encoder = module.get_submodule("encoder")
    return Picked(encoder, "last_hidden_state"), torch.randn(1, 80, 2 * places)


def hifigan(smoke: bool) -> Built:
    """Return a vocoder, with eight seconds of spectrogram."""
    width, frames = (32, 4) if smoke else (512, 500)
    module = from_transformers(
        "SpeechT5HifiGan", "SpeechT5HifiGanConfig", upsample_initial_channel=width
    )
    return module, torch.randn(1, frames, 80)


def lstm(smoke: bool) -> Built:
    """Return two layers that each run both ways."""
    width, steps = (12, 10) if smoke else (256, 200)
    layers = nn.LSTM(width, width, 2, bidirectional=True)
    return Picked(layers, 0), torch.randn(steps, 1, width)


def translator(smoke: bool) -> Built:
    """Return the base Transformer."""
    width, layers, tokens = (32, 1, 12) if smoke else (512, 6, 128)
    return Translator(width, layers, tokens), torch.randn(4, tokens, width)


def long_text(smoke: bool) -> Built:
    """Return six causal layers in Llama's form, with 4,096 tokens."""
    width, layers, tokens = (64, 1, 40) if smoke else (512, 6, 4096)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": 1000}
    layout = {"num_hidden_layers": layers, "num_attention_heads": 8, "use_cache": False}
    module = from_transformers("LlamaModel", "LlamaConfig", **sizes, **layout)
    return Unpadded(module, "last_hidden_state"), torch.randint(1, 1000, (1, tokens))


BUILDERS: dict[str, Callable[[bool], Built]] = {
    builder.__name__.replace("_", "-"): builder
    for builder in (
        *(diffusion, vae, esrgan, ssdlite, deeplab, depth, convnext, swin),
        *(whisper, hifigan, lstm, translator, long_text),
    )
}
