"""Full-size models: published weights from the hub, and MobileNetV2 with random ones."""

import torch
import transformers

from bench.models import picture_model
from exports.tracing import export_bert, export_classifier

OPSET = 20


def bert(path, exporter):
    model = transformers.BertModel.from_pretrained(
        "google-bert/bert-base-uncased", add_pooling_layer=False
    )
    export_bert(path, model, exporter, OPSET)


def resnet(path, exporter):
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export_classifier(path, model, 224, exporter, OPSET)


def vit(path, exporter):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export_classifier(path, model, 224, exporter, OPSET)


def mobilenet(path, exporter):
    torch.manual_seed(0)
    export_classifier(path, picture_model("mobilenet", 224, smoke=False), 224, exporter, OPSET)
