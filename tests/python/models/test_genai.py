"""onnxruntime-genai, with Reprise as its provider."""

import json
from pathlib import Path

from harness import PROVIDER, in_subprocess
from test_language_models import tiny


def write_model(folder):
    config, path = tiny(Path(folder))
    names = {
        "past_key_names": "past_key_values.%d.key",
        "past_value_names": "past_key_values.%d.value",
    }
    decoder = {
        "filename": path.name,
        "head_size": config.width // config.heads,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.key_heads,
        "num_hidden_layers": config.layers,
        "inputs": {"input_ids": "input_ids", "attention_mask": "attention_mask", **names},
        "session_options": {"provider_options": []},
    }
    model = {"type": "llama", "context_length": 64, "vocab_size": config.vocabulary}
    model |= {"eos_token_id": 99, "pad_token_id": 99, "decoder": decoder}
    search = {"min_length": 16, "max_length": 16, "past_present_share_buffer": True}
    (path.parent / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))
    return config


def generate_with_both(folder):
    import onnxruntime_genai as genai

    import onnxruntime_ep_reprise as reprise

    config = write_model(folder)

    def generate(provider):
        settings = genai.Config(folder)
        settings.clear_providers()
        if provider:
            settings.append_provider(provider)
        loaded = genai.Model(settings)
        generator = genai.Generator(loaded, genai.GeneratorParams(loaded))
        generator.append_tokens([5, 17, 42])
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0).tolist()

    genai.register_execution_provider_library(PROVIDER, reprise.get_library_path())
    expected = generate(None)
    assert len(expected) == 16 and len(set(expected[3:])) > 1, expected
    assert generate(PROVIDER) == expected
    assert reprise.stats()["dispatches"] > 13 * 6 * config.layers


def test_genai_generates_the_cpu_providers_tokens(tmp_path):
    in_subprocess(generate_with_both, str(tmp_path))
