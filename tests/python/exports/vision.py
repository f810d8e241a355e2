"""DINOv2-small with its published weights, for pictures of any size."""

import torch
import transformers

from exports.tracing import export

OPSET = 20


def dinov2(path, exporter):
    def call(model, pixels):
        return model(pixels).last_hidden_state

    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    inputs = {"pixels": (torch.randn(2, 3, 112, 154), {0: "batch", 2: "height", 3: "width"})}
    export(path, model, call, inputs, ["hidden"], exporter, OPSET)
