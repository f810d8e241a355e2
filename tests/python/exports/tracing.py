"""One call for both of PyTorch's exporters."""

import onnx
import torch


class Adapter(torch.nn.Module):
    """Gives a model positional tensors in and out: `call(model, *inputs)`."""

    def __init__(self, model, call):
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def export(path, model, call, inputs, outputs, exporter, opset):
    """Export with dynamic axes. `inputs` maps a name to (example, {axis: its name})."""
    # The fused attention that PyTorch takes for inference has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    axes = {name: axes for name, (_, axes) in inputs.items()}
    if exporter == "dynamo":
        dynamic = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes.values())
        how = {"dynamo": True, "dynamic_shapes": (dynamic,), "external_data": False}
    else:
        how = {"dynamo": False, "dynamic_axes": axes}
    torch.onnx.export(
        Adapter(model, call).eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        opset_version=opset,
        verbose=False,
        **how,
    )
    # The dynamo exporter keeps its own opset, without failing, when it cannot convert.
    written = {entry.domain: entry.version for entry in onnx.load(path).opset_import}
    assert written[""] == opset


def export_bert(path, model, exporter, opset):
    """Export a `BertModel` that takes token ids and a padding mask."""
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 5:] = 0
    axes = {0: "batch", 1: "length"}
    inputs = {"input_ids": (torch.randint(1, 50, (2, 9)), axes), "attention_mask": (mask, axes)}

    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    export(path, model, call, inputs, ["hidden"], exporter, opset)


def export_classifier(path, model, side, exporter, opset, axes=None):
    """Export a picture classifier of torchvision or of Transformers."""

    def call(model, pixels):
        result = model(pixels)
        return getattr(result, "logits", result)

    inputs = {"pixels": (torch.randn(2, 3, side, side), axes or {0: "batch"})}
    export(path, model, call, inputs, ["logits"], exporter, opset)
