"""onnxruntime-genai, with Reprise as its provider."""

from pathlib import Path

import pytest

import onnxruntime_ep_reprise as reprise
from bench.genai import describe
from harness import PROVIDER, counting, in_subprocess, programs_run
from test_language_models import tiny

MICROSOFTS_NAME = "WebGpuExecutionProvider"


def write_model(folder):
    config, path = tiny(Path(folder))
    describe(path, config, min_length=16, max_length=16)
    return config


def generate_with_both(folder):
    import onnxruntime_genai as genai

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


def talk(model):
    """Two generators take turns; one goes on with a second prompt, and the other is rewound."""
    import onnxruntime_genai as genai

    def start(prompt):
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(min_length=60, max_length=60)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt)
        return generator

    def take_turns(count):
        for generator in generators * count:
            generator.generate_next_token()

    generators = [start([5, 17, 42]), start([8, 9, 10, 11, 12])]
    take_turns(6)
    with counting() as growth:
        take_turns(4)
    generators[0].append_tokens([30, 31, 32])
    generators[1].rewind_to(7)
    generators[1].append_tokens([50])
    take_turns(5)
    return [each.get_sequence(0).tolist() for each in generators], growth


def stand_in(folder, capture):
    import onnxruntime_genai as genai

    genai.register_execution_provider_library(MICROSOFTS_NAME, reprise.get_library_path())
    settings = genai.Config(folder)
    settings.clear_providers()
    expected, _ = talk(genai.Model(settings))
    assert len({*expected[0][3:], *expected[1][5:]}) > 8, expected
    settings.append_provider("webgpu")
    settings.set_provider_option("webgpu", "enableGraphCapture", capture)
    tokens, growth = talk(genai.Model(settings))
    assert tokens == expected
    assert growth["dispatches"] > 0
    assert growth["shader_compilations"] == 0
    # One of the four caches has more bytes than that.
    assert (growth["bytes_uploaded"] + growth["bytes_downloaded"]) / 8 < 2 * 60 * 16 * 4


@pytest.mark.sampled
@pytest.mark.parametrize("capture", ["1", "0"])
def test_under_microsofts_name_the_cache_stays_on_the_device(tmp_path, capture):
    write_model(tmp_path)
    in_subprocess(stand_in, str(tmp_path), capture)


def continue_long_prompts(folder, capture):
    import onnxruntime_genai as genai

    def tokens_and_programs_run():
        model = genai.Model(settings)
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(min_length=60, max_length=60)
        generator = genai.Generator(model, parameters)
        with counting() as growth:
            for prompt in range(3, 23), range(30, 55):
                generator.append_tokens(list(prompt))
                for _ in range(5):
                    generator.generate_next_token()
        return generator.get_sequence(0).tolist(), programs_run(growth)

    genai.register_execution_provider_library(MICROSOFTS_NAME, reprise.get_library_path())
    settings = genai.Config(folder)
    settings.clear_providers()
    expected, _ = tokens_and_programs_run()
    settings.append_provider("webgpu")
    settings.set_provider_option("webgpu", "enableGraphCapture", capture)
    _, whole = tokens_and_programs_run()
    settings.set_provider_option("webgpu", "promptChunk", "16")
    assert tokens_and_programs_run() == (expected, whole + 2)


@pytest.mark.parametrize("capture", ["0", "1"])
def test_long_prompts_run_in_chunks(tmp_path, capture):
    write_model(tmp_path)
    in_subprocess(continue_long_prompts, str(tmp_path), capture)
