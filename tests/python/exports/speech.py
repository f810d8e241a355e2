"""Whisper-tiny with its published weights, as an encoder and a decoder."""

import torch
import transformers

from exports.tracing import export

OPSET = 20


def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def encoder(path, exporter):
    def call(model, features):
        return model(features).last_hidden_state

    inputs = {"features": (torch.randn(2, 80, 3000), {0: "batch"})}
    export(path, whisper().model.encoder, call, inputs, ["audio"], exporter, OPSET)


def decoder(path, exporter):
    def call(model, tokens, audio):
        # Without a mask, Transformers looks for packed sequences with an operator that ONNX lacks.
        given = {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
        return model(**given, encoder_outputs=(audio,), use_cache=False).logits

    inputs = {
        "tokens": (torch.randint(1, 50, (2, 5)), {0: "batch", 1: "length"}),
        "audio": (torch.randn(2, 1500, 384), {0: "batch"}),
    }
    export(path, whisper(), call, inputs, ["logits"], exporter, OPSET)
