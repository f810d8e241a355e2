"""GPT-2 and T5-small with key/value caches as inputs and outputs.

T5's decoder is merged the way that published ONNX files are: one If on `use_cache_branch` chooses
between the first step and the later ones, and both branches read the same weights.
"""

import hashlib

import onnx
import torch
import transformers
from onnx import helper
from transformers import DynamicCache, EncoderDecoderCache

from exports.tracing import export

OPSET = 17
T5 = "google-t5/t5-small"
T5_LAYERS = 6


def to_cache(tensors):
    cache = DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def from_cache(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def cache_names(prefix, layers):
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def cache_inputs(prefix, layers, heads, length, axis_name):
    axes = {0: "batch", 2: axis_name}
    return {name: (torch.randn(2, heads, length, 64), axes) for name in cache_names(prefix, layers)}


def tokens(length, axis_name):
    return torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: axis_name}


def gpt2(path):
    model = transformers.GPT2LMHeadModel.from_pretrained(
        "openai-community/gpt2", attn_implementation="eager"
    )

    def call(model, ids, mask, positions, *past):
        result = model(
            ids, past_key_values=to_cache(past), attention_mask=mask, position_ids=positions
        )
        return result.logits, *from_cache(result.past_key_values)

    inputs = {
        "input_ids": tokens(3, "length"),
        "attention_mask": tokens(8, "total"),
        "position_ids": tokens(3, "length"),
        **cache_inputs("past", 12, 12, 5, "cached"),
    }
    export(path, model, call, inputs, ["logits", *cache_names("present", 12)], "torchscript", OPSET)


def load_t5():
    return transformers.T5ForConditionalGeneration.from_pretrained(T5, attn_implementation="eager")


def t5_encoder(path):
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    inputs = {"input_ids": tokens(7, "source"), "attention_mask": tokens(7, "source")}
    export(path, load_t5().encoder, call, inputs, ["hidden"], "torchscript", OPSET)


def t5_step(model, ids, mask, hidden, *past):
    own, cross = to_cache(past[: 2 * T5_LAYERS]), to_cache(past[2 * T5_LAYERS :])
    cache = EncoderDecoderCache(own, cross)
    result = model(
        decoder_input_ids=ids, attention_mask=mask, encoder_outputs=(hidden,), past_key_values=cache
    )
    # A copy, so that an input passed straight through keeps its own name in the export.
    return result.logits, *from_cache(own), *(tensor.clone() for tensor in from_cache(cross))


def as_branch(graph, prefix, weights):
    """Rename a graph's values apart, moving its initializers into `weights` by content."""
    names = {value.name: value.name for value in graph.input} | {"": ""}
    for tensor in graph.initializer:
        name = "w" + hashlib.sha256(tensor.raw_data + repr(tensor.dims).encode()).hexdigest()[:16]
        names[tensor.name] = name
        tensor.name = name
        weights[name] = tensor
    for node in graph.node:
        node.name = prefix + node.name
        node.input[:] = [names.get(name, prefix + name) for name in node.input]
        node.output[:] = [prefix + name for name in node.output]
    outputs = [float_of_any_shape(prefix + value.name) for value in graph.output]
    return helper.make_graph(graph.node, prefix, [], outputs)


def float_of_any_shape(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def t5_merged_decoder(path):
    model = load_t5()
    first = {
        "input_ids": tokens(3, "length"),
        "encoder_attention_mask": tokens(7, "source"),
        "encoder_hidden_states": (torch.randn(2, 7, 512), {0: "batch", 1: "source"}),
    }
    later = {
        **first,
        **cache_inputs("past.decoder", T5_LAYERS, 8, 5, "cached"),
        **cache_inputs("past.encoder", T5_LAYERS, 8, 7, "cached_source"),
    }
    outputs = ["logits"]
    outputs += cache_names("present.decoder", T5_LAYERS) + cache_names("present.encoder", T5_LAYERS)
    weights, declared, branches = {}, {}, {}
    for branch, inputs in (("else_branch", first), ("then_branch", later)):
        export(path, model, t5_step, inputs, outputs, "torchscript", OPSET)
        graph = onnx.load(path).graph
        declared |= {value.name: value for value in graph.input}
        branches[branch] = as_branch(graph, f"{branch}/", weights)
    switch = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    graph = helper.make_graph(
        [helper.make_node("If", [switch.name], outputs, name="choose_step", **branches)],
        "merged",
        [*declared.values(), switch],
        [float_of_any_shape(name) for name in outputs],
        list(weights.values()),
    )
    opsets = [helper.make_opsetid("", OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
