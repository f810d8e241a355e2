"""Small models with the structure of BERT, ViT and ResNet, and random weights."""

import torch
import transformers
from torchvision.models import resnet

from bench.models import calibrate_batch_norms, jitter_vectors
from exports.tracing import export_bert, export_classifier

ENCODER = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    # The default of 0.02 makes attention almost uniform, which would hide mistakes in it.
    "initializer_range": 0.2,
}


def bert(path, attention, exporter, opset, layers):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=100, num_hidden_layers=layers, attn_implementation=attention, **ENCODER
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    jitter_vectors(model)
    export_bert(path, model, exporter, opset)


def vit(path, attention, exporter, opset):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        image_size=32,
        patch_size=8,
        num_labels=10,
        num_hidden_layers=2,
        attn_implementation=attention,
        **ENCODER,
    )
    model = transformers.ViTForImageClassification(config)
    jitter_vectors(model)
    export_classifier(path, model, 32, exporter, opset)


def residual_network(path, exporter, opset):
    torch.manual_seed(0)
    nn = torch.nn
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, stride=2, bias=False), nn.BatchNorm2d(32))
    model = nn.Sequential(
        nn.Conv2d(3, 16, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
        resnet.BasicBlock(16, 16),
        resnet.Bottleneck(16, 8, stride=2, downsample=shortcut),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    jitter_vectors(model)
    calibrate_batch_norms(model, 32)
    export_classifier(path, model, 32, exporter, opset, {0: "batch", 2: "height", 3: "width"})
