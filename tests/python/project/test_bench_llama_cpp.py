"""The benchmark of llama.cpp, as far as it goes without llama.cpp."""

import json
import sys

import gguf
import numpy as np
import pytest

from bench import llama_cpp
from bench.decoders import MODELS, SMOKE, write_model

TEST = {"build_number": 9222, "build_commit": "abc1234", "devices": "Vulkan0", "gpu_info": "A card"}


def test_the_model_has_the_matrices_of_ours_in_q4_0(tmp_path):
    path = tmp_path / "new" / "model.gguf"
    llama_cpp.write_gguf(path, SMOKE["1b"])
    reader = gguf.GGUFReader(path)
    assert reader.fields["tokenizer.ggml.model"].contents() == "none"
    assert reader.fields["llama.vocab_size"].contents() == 1000
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    assert len(tensors) == 3 + 2 * 9
    # GGUF lists the innermost axis first.
    assert list(tensors["blk.1.attn_k.weight"].shape) == [256, 128]
    assert list(tensors["blk.1.ffn_down.weight"].shape) == [512, 256]
    assert list(tensors["output.weight"].shape) == [256, 1000]
    for name, tensor in tensors.items():
        assert tensor.tensor_type.name == ("F32" if "norm" in name else "Q4_0")
        assert 0.01 < np.std(gguf.dequantize(tensor.data, tensor.tensor_type)) < 1
    read = [each for name, each in tensors.items() if "norm" not in name and "embd" not in name]
    assert sum(each.n_bytes for each in read) == write_model(tmp_path / "model.onnx", SMOKE["1b"])


def test_8b_has_the_parameters_of_llama_3():
    assert sum(map(np.prod, llama_cpp.tensor_shapes(MODELS["8b"]).values())) == 8_030_261_248


@pytest.mark.parametrize(("generated", "ms", "least"), [(0, 8, 4), (1, 8, 4), (4, 2, 1)])
def test_a_time_is_that_of_one_step_in_the_later_samples(generated, ms, least):
    samples = [90e6, 80e6, 1e6, 8e6, 4e6, 20e6]
    found = llama_cpp.parse(json.dumps([TEST | {"n_gen": generated, "samples_ns": samples}]))
    facts = {"build": "9222 (abc1234)", "device": "Vulkan0 of A card"}
    assert found == facts | {"ms": ms, "min_ms": least}


@pytest.mark.parametrize(
    ("code", "said"), [("exit(3)", "failed: .* status 3"), ("print('hello')", "did not print")]
)
def test_a_program_that_gives_no_times_is_reported(code, said):
    with pytest.raises(SystemExit, match=said):
        llama_cpp.time_step([sys.executable, "-c", code], 0, 4, 0)


def test_a_missing_program_is_refused_before_a_model_is_written(tmp_path, monkeypatch, capsys):
    words = ["--llama-bench", str(tmp_path / "absent"), "--smoke", "--cache", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["llama_cpp", *words])
    with pytest.raises(SystemExit, match="2"):
        llama_cpp.main()
    assert "absent is not a program" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
