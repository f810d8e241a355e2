"""Stand-ins for the models whose classes are remote code, and for the LoRA layer of peft.

They hold the weights under the names that onnxruntime-genai's builder reads, and cannot be run.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import transformers
from torch import nn


class Config(transformers.PreTrainedConfig):
    model_type = "stand_in"


class Parts(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


# The builder knows a layer by the name of its class.
class DecoderLayer(Parts):
    pass


class GLMBlock(Parts):
    pass


class LoraLayer(Parts):
    def __init__(self, base_layer):
        super().__init__(base_layer=base_layer, lora_A=Parts(), lora_B=Parts(), scaling={})

    weight = property(lambda self: self.base_layer.weight)
    bias = property(lambda self: self.base_layer.bias)


@contextmanager
def peft():
    """The builder imports LoraLayer to split the joined projections of Phi-4-multimodal."""
    name = "peft.tuners.lora.layer"
    sys.modules[name] = SimpleNamespace(LoraLayer=LoraLayer)
    try:
        yield
    finally:
        del sys.modules[name]


def matrix(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def adapted(inputs, outputs, rank=32):
    layer = LoraLayer(matrix(inputs, outputs))
    layer.lora_A.vision, layer.lora_B.vision = matrix(inputs, rank), matrix(rank, outputs)
    layer.scaling["vision"] = 2.0
    return layer


class StandIn(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        width = config.hidden_size
        qkv = (config.num_attention_heads + 2 * config.num_key_value_heads) * config.head_dim
        layers = nn.ModuleList(
            self.layer(width, qkv, config.intermediate_size)
            for _ in range(config.num_hidden_layers)
        )
        self.arrange(
            nn.Embedding(config.vocab_size, width),
            layers,
            self.norm(width),
            matrix(width, config.vocab_size),
        )
        self.post_init()

    def norm(self, width):
        return nn.RMSNorm(width)

    def arrange(self, embedding, layers, norm, head):
        self.model = Parts(embed_tokens=embedding, layers=layers, norm=norm)
        self.lm_head = head


class ChatGLMModel(StandIn):
    def layer(self, width, qkv, inner):
        return GLMBlock(
            input_layernorm=self.norm(width),
            self_attention=Parts(query_key_value=nn.Linear(width, qkv), dense=matrix(width, width)),
            post_attention_layernorm=self.norm(width),
            mlp=Parts(dense_h_to_4h=matrix(width, 2 * inner), dense_4h_to_h=matrix(inner, width)),
        )

    def arrange(self, embedding, layers, norm, head):
        encoder = Parts(layers=layers, final_layernorm=norm)
        self.transformer = Parts(embedding=embedding, encoder=encoder, output_layer=head)


class InternLM2ForCausalLM(StandIn):
    def layer(self, width, qkv, inner):
        return DecoderLayer(
            attention_norm=self.norm(width),
            attention=Parts(wqkv=matrix(width, qkv), wo=matrix(width, width)),
            ffn_norm=self.norm(width),
            feed_forward=Parts(
                w1=matrix(width, inner), w2=matrix(inner, width), w3=matrix(width, inner)
            ),
        )


class Phi3SmallForCausalLM(StandIn):
    def norm(self, width):
        return nn.LayerNorm(width)

    def layer(self, width, qkv, inner):
        return DecoderLayer(
            input_layernorm=self.norm(width),
            self_attn=Parts(query_key_value=nn.Linear(width, qkv), dense=nn.Linear(width, width)),
            post_attention_layernorm=self.norm(width),
            mlp=Parts(up_proj=nn.Linear(width, 2 * inner), down_proj=nn.Linear(inner, width)),
        )


class Phi4MMForCausalLM(StandIn):
    def layer(self, width, qkv, inner):
        return DecoderLayer(
            input_layernorm=self.norm(width),
            self_attn=Parts(qkv_proj=adapted(width, qkv), o_proj=adapted(width, width)),
            post_attention_layernorm=self.norm(width),
            mlp=Parts(gate_up_proj=adapted(width, 2 * inner), down_proj=adapted(inner, width)),
        )


CLASSES = {each.__name__: each for each in StandIn.__subclasses__()}
transformers.AutoConfig.register(Config.model_type, Config)
# Of several classes, transformers takes the one that the checkpoint names.
transformers.AutoModelForCausalLM.register(Config, tuple(CLASSES.values()))
