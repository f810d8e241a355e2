"""The workloads as PyTorch modules with seeded random weights.

Each builder imports its own library, since importing them all costs seconds in every process.
"""

import torch
from torch import Tensor, nn

from bench import sweep, sweep_models, wide_models
from bench.workloads import Workload, gemm_width


class GemmChain(nn.Module):
    """Eight square products. Adding the input first keeps ORT from folding any of them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(width, width))
        self.layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(8)))
        for parameter in self.layers.parameters():
            # PyTorch's default weights divide the variance by three in each layer.
            parameter.data *= 3**0.5

    def forward(self, x: Tensor) -> Tensor:
        """Return the mean row."""
        rows: Tensor = self.layers(self.matrix + x)
        return rows.mean(0)


class TextEncoder(nn.Module):
    """BERT's embeddings and encoder with eager attention, without mask or pooler."""

    def __init__(self, layers: int, width: int, heads: int, vocabulary: int) -> None:
        from transformers.models.bert import modeling_bert
        from transformers.models.bert.configuration_bert import BertConfig

        super().__init__()
        config = BertConfig.from_dict(
            {
                "vocab_size": vocabulary,
                "hidden_size": width,
                "num_hidden_layers": layers,
                "num_attention_heads": heads,
                "intermediate_size": 4 * width,
            },
            attn_implementation="eager",
        )
        self.embeddings = modeling_bert.BertEmbeddings(config)  # type: ignore[no-untyped-call]
        self.encoder = modeling_bert.BertEncoder(config)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor) -> Tensor:
        """Return the last layer's hidden states."""
        hidden: Tensor = self.encoder(self.embeddings(x)).last_hidden_state
        return hidden


def jitter_vectors(module: nn.Module) -> None:
    """Move biases and gains off 0 and 1, where exporters merge them and mistakes go unseen."""
    for parameter in module.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.05 * torch.randn_like(parameter)


def calibrate_batch_norms(module: nn.Module, side: int) -> None:
    """Give each batch norm the statistics of its input, so that activations stay near one."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            # With half of the units cut off, a deep random network amplifies rounding errors.
            layer.bias.data += 1.0
    with torch.no_grad():
        module.train()(torch.randn(4, 3, side, side))


def picture_model(architecture: str, side: int, smoke: bool) -> nn.Module:
    """Build one of torchvision's classifiers."""
    from torchvision import models

    module: nn.Module
    if architecture == "vit":
        layers, heads, width = (2, 2, 32) if smoke else (12, 12, 768)
        module = models.VisionTransformer(side, 16, layers, heads, width, 4 * width)
        # torchvision starts both at zero, which makes every logit zero.
        nn.init.normal_(module.get_parameter("heads.head.weight"), std=width**-0.5)
        nn.init.normal_(module.get_parameter("class_token"), std=0.02)
    elif architecture == "resnet":
        module = models.ResNet(models.resnet.Bottleneck, [1] * 4 if smoke else [3, 4, 6, 3])
    else:
        blocks = [[1, 16, 1, 1], [6, 24, 2, 2]] if smoke else None
        module = models.MobileNetV2(inverted_residual_setting=blocks)
    jitter_vectors(module)
    if architecture != "vit":
        calibrate_batch_norms(module, side)
    return module


def wide_model(name: str, smoke: bool) -> tuple[nn.Module, Tensor]:
    """Build one network of the wide suite."""
    module, x = wide_models.BUILDERS[name](smoke)
    jitter_vectors(module)
    if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
        calibrate_batch_norms(module, x.shape[-1])
    return wide_models.Scaled(module, x), x


def build(workload: Workload, smoke: bool) -> tuple[nn.Module, Tensor]:
    """Return the workload's module and its input."""
    torch.manual_seed(0)
    batch = min(workload.batch, 2) if smoke else workload.batch
    module: nn.Module
    if workload.architecture == "mlp":
        module = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
        x = torch.randn(workload.batch, 256)
    elif workload.architecture == "gemm":
        module = GemmChain(gemm_width(smoke))
        x = torch.randn(gemm_width(smoke))
    elif workload.architecture == "wide":
        module, x = wide_model(workload.name, smoke)
    elif workload.architecture == "unet":
        module, x = sweep_models.build_unet(smoke)
    elif isinstance(layer := sweep.LAYERS.get(workload.name), sweep.Product):
        module, x = sweep_models.build_product(layer, smoke)
    elif layer is not None:
        module, x = sweep_models.build_convolution(layer, smoke)
    elif workload.tokens:
        layers, width = (6, 384) if workload.architecture == "minilm" else (12, 768)
        module = TextEncoder(2, 32, 2, 100) if smoke else TextEncoder(layers, width, 12, 30522)
        jitter_vectors(module)
        x = torch.randint(1, 100 if smoke else 30522, (batch, 16 if smoke else workload.tokens))
    else:
        side = 64 if smoke else 224
        module = picture_model(workload.architecture, side, smoke)
        x = torch.randn(batch, 3, side, side)
    return module.eval().requires_grad_(False), x
