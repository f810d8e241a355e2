"""Tiny random decoders of each architecture, as onnxruntime-genai's model builder writes them."""

import copy
import json
from unittest import mock

import safetensors.torch
import tokenizers
import torch
import transformers
from onnxruntime_genai.models import builder

from exports import genai_stand_ins

# The builder takes any matrix with a row for each token for the last one, so no width equals it.
VOCABULARY, CONTEXT, WINDOW = 200, 96, 8

COMMON = {
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 0,
    "initializer_range": 0.1,
    "tie_word_embeddings": False,
}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
CONVOLUTIONS = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
GEMMA_4 = SLIDING | {"global_head_dim": 512, "hidden_size_per_layer_input": 0}
GEMMA_4 |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "tie_word_embeddings": True}
QWEN_3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 64,
}
LONG_ROPE = {"rope_type": "longrope", "type": "longrope"}
LONG_ROPE |= {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}


def multimodal_rope(*sections, **more):
    return {"rope_parameters": {"rope_type": "default", "mrope_section": list(sections), **more}}


# The class of transformers, and what its configuration has beyond COMMON.
ARCHITECTURES = {
    "Ernie4_5ForCausalLM": {},
    "GemmaForCausalLM": {},
    "Gemma2ForCausalLM": SLIDING,
    "Gemma3ForCausalLM": SLIDING,
    "Gemma3ForConditionalGeneration": SLIDING,
    "Gemma4ForConditionalGeneration": GEMMA_4
    | EXPERTS
    | {"enable_moe_block": True, "top_k_experts": 2},
    "Gemma4UnifiedForConditionalGeneration": GEMMA_4,
    "GptOssForCausalLM": SLIDING | LOCAL_EXPERTS,
    "GraniteForCausalLM": {},
    "GraniteMoeHybridForCausalLM": {"layer_types": ["attention"] * 2, "num_local_experts": 0}
    | {"position_embedding_type": "rope", "mamba_n_heads": 4, "shared_intermediate_size": 128},
    "HunYuanDenseV1ForCausalLM": {},
    "Lfm2ForCausalLM": CONVOLUTIONS,
    "Lfm2MoeForCausalLM": CONVOLUTIONS | EXPERTS | {"num_dense_layers": 1},
    "Lfm2VlForConditionalGeneration": CONVOLUTIONS,
    "LlamaForCausalLM": {},
    "MistralForCausalLM": {"sliding_window": WINDOW},
    "Mistral3ForConditionalGeneration": {},
    "NemotronForCausalLM": {"head_dim": 32, "hidden_size": 128},
    "OlmoForCausalLM": {},
    "PhiForCausalLM": {"head_dim": 32, "hidden_size": 128},
    "Phi3ForCausalLM": {"original_max_position_embeddings": 16, "rope_parameters": LONG_ROPE},
    "Qwen2ForCausalLM": {},
    "Qwen2_5_VLForConditionalGeneration": multimodal_rope(2, 3, 3),
    "Qwen3ForCausalLM": {},
    "Qwen3VLForConditionalGeneration": multimodal_rope(4, 2, 2, mrope_interleaved=True),
    "Qwen3_5ForConditionalGeneration": QWEN_3_5 | multimodal_rope(4, 2, 2),
    "Qwen3_5MoeForConditionalGeneration": QWEN_3_5
    | multimodal_rope(4, 2, 2)
    | EXPERTS
    | {"shared_expert_intermediate_size": 32},
    # The builder fails on a layer that has no rotary embedding.
    "SmolLM3ForCausalLM": {"no_rope_layer_interval": 3},
}
# Those whose classes are remote code. What `save_checkpoint` returns for them cannot be run.
STAND_INS = {
    "ChatGLMModel": {"head_dim": 32, "hidden_size": 128},
    "InternLM2ForCausalLM": {"hidden_act": "silu", "bias": False},
    # The builder fails on the one with a long context.
    "Phi3SmallForCausalLM": {
        "hidden_act": "gegelu",
        "gegelu_limit": 1.0,
        "original_max_position_embeddings": CONTEXT,
        "dense_attention_every_n_layers": 2,
        "blocksparse_block_size": WINDOW // 2,
        "blocksparse_num_local_blocks": 2,
        "blocksparse_vert_stride": 4,
        "mup_use_scaling": True,
        "mup_attn_multiplier": 4.0,
        "mup_embedding_multiplier": 10.0,
        "mup_width_multiplier": 8.0,
        "dummy_token_indices": list(range(VOCABULARY - 10, VOCABULARY)),
    },
    "Phi4MMForCausalLM": {
        "hidden_act": "silu",
        "head_dim": 32,
        "hidden_size": 128,
        "rope_parameters": LONG_ROPE
        | {"original_max_position_embeddings": 16, "partial_rotary_factor": 0.5},
        "original_max_position_embeddings": 16,
    },
}
# Those that are one of ARCHITECTURES under another name, and how the configuration differs.
RENAMED = {
    "Lfm2AudioForConditionalGeneration": ("Lfm2ForCausalLM", {"tie_word_embeddings": True}),
    "Phi3VForCausalLM": ("Phi3ForCausalLM", {}),
    "VideoChatFlashQwenForCausalLM": ("Qwen2ForCausalLM", {}),
}
DECODERS = [*ARCHITECTURES, *STAND_INS, *RENAMED]
CHAT_TEMPLATE = (
    "{% for each in messages %}{{ 'w1' if each.role == 'user' else 'w2' }} {{ each.content }} "
    "{% endfor %}{% if add_generation_prompt %}w2{% endif %}"
)
# At the default level the CPU provider rounds the activations to 8 bits.
DEFAULTS = {"hf_token": "false", "exclude_embeds": "false", "accuracy_level": 1}
TINY_TOWER = {"depth": 1, "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32}
TINY_TOWER |= {
    "num_attention_heads": 2,
    "num_heads": 2,
    "out_hidden_size": 64,
    "deepstack_visual_indexes": [],
}


def add_mxfp4_experts(path):
    """The builder quantises the experts of gpt-oss only from the form in which it is published."""
    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if "experts" in name and name.endswith("_proj")]:
        experts, depth, rows = tensors[name].shape
        blocks = (experts, rows, depth // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 123, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def config_as_published(*arguments, **options):
    """The builder reads keys of Gemma's config.json that this version of transformers rewrites."""
    config = transformers.AutoConfig.from_pretrained(*arguments, **options)
    if (text := config.get_text_config()).model_type == "gemma3_text":
        text.rope_local_base_freq = text.rope_parameters["sliding_attention"]["rope_theta"]
        text.rope_parameters = text.rope_parameters["full_attention"]
    if config.model_type.startswith("gemma4"):
        config.text_config.allow_global_per_layer_attribute_access = True
        config.allow_global_per_layer_attribute_access = True
        config.global_head_dim = GEMMA_4["global_head_dim"]
        config.num_global_key_value_heads = GEMMA_4["num_global_key_value_heads"]
    return config


def rename(folder, architecture):
    file, weights = folder / "config.json", folder / "model.safetensors"
    config = json.loads(file.read_text())
    if architecture == "Lfm2AudioForConditionalGeneration":
        config, tensors = {"lfm": config}, safetensors.torch.load_file(weights)
        tensors = {name.replace("model.", "lfm.", 1): each for name, each in tensors.items()}
        safetensors.torch.save_file(tensors, weights, {"format": "pt"})
    file.write_text(json.dumps(config | {"architectures": [architecture]}))


def save_checkpoint(architecture, folder, **changes):
    """Takes any of DECODERS, and changes to its configuration."""
    if architecture in RENAMED:
        original, differences = RENAMED[architecture]
        model = save_checkpoint(original, folder, **differences | changes)
        rename(folder, architecture)
        return model
    kind = genai_stand_ins.CLASSES.get(architecture) or getattr(transformers, architecture)
    # transformers writes into `rope_parameters`.
    settings = copy.deepcopy(COMMON | (ARCHITECTURES | STAND_INS)[architecture] | changes)
    if not architecture.endswith("ForConditionalGeneration"):
        config = kind.config_class(**settings)
    else:
        towers = {} if architecture.startswith("Gemma4") else {"vision_config": TINY_TOWER}
        config = kind.config_class(
            text_config=settings, tie_word_embeddings=settings["tie_word_embeddings"], **towers
        )
    torch.manual_seed(0)
    model = kind(config).eval()
    with torch.no_grad():
        # Norms start as ones and biases as zeros, which would hide their being left out.
        for parameter in model.parameters():
            if parameter.std() == 0:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if architecture == "GptOssForCausalLM":
        add_mxfp4_experts(folder / "model.safetensors")
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0")
    splitter = tokenizers.Tokenizer(words)
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter)
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    return model


def build(checkpoint, folder, precision, provider, **options):
    """Does what `python -m onnxruntime_genai.models.builder` does."""
    options = [f"{key}={value}" for key, value in (DEFAULTS | options).items()]
    places = ("", str(checkpoint), str(folder), precision, provider, str(folder / "cache"))
    configs = mock.Mock(from_pretrained=config_as_published)
    with mock.patch.object(builder, "AutoConfig", configs), genai_stand_ins.peft():
        builder.create_model(*places, **builder.parse_extra_options(*places, options))
    return folder
