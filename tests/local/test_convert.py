"""The converter, against the reader and the quantiser of llama.cpp's own library."""

import json

import gguf
import numpy as np
import pytest

from deep_worker.errors import Refused
from deep_worker.local.convert import convert, quantise
from deep_worker.local.sources import convertible_files

Q8 = gguf.GGMLQuantizationType.Q8_0
CONFIG = {
    "model_type": "smollm3", "num_hidden_layers": 1, "max_position_embeddings": 64, "hidden_size": 32,
    "intermediate_size": 32, "num_attention_heads": 8, "rms_norm_eps": 1e-6, "rope_theta": 10_000, "vocab_size": 4,
}  # fmt: skip
TOKENIZER = {
    "model": {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]},
    "added_tokens": [{"id": 2, "content": "<end>", "special": True}],
    "pre_tokenizer": [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}],
}


@pytest.mark.parametrize("seed", range(3))
def test_quantised_weights_are_within_half_a_step(seed):
    weights = np.random.default_rng(seed).normal(size=(700, 96)).astype(np.float32)
    weights[0] = 0
    assert np.abs(gguf.dequantize(quantise(weights), Q8) - weights).max() < np.abs(weights).max() / 127 * 0.6


def test_a_folder_becomes_a_gguf_file(tmp_path):
    rows = np.repeat(np.arange(32, dtype=np.float32), 32)
    data = (rows.view(np.uint32) >> 16).astype("<u2").tobytes()
    header = json.dumps({
        "__metadata__": {},
        "model.layers.0.self_attn.q_proj.weight": {"dtype": "BF16", "shape": [32, 32], "data_offsets": [0, 2048]},
        "model.norm.weight": {"dtype": "BF16", "shape": [32], "data_offsets": [64, 128]},
    }).encode()  # fmt: skip
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    convert(convertible_files(tmp_path), tmp_path / "out", lambda share: None)

    reader = gguf.GGUFReader(tmp_path / "out")
    query, norm = reader.tensors
    assert (query.name, norm.name, set(norm.data)) == ("blk.0.attn_q.weight", "output_norm.weight", {1})
    assert list(np.rint(gguf.dequantize(query.data, Q8)[:8, 0])) == [0, 2, 1, 3, 4, 6, 5, 7]
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "<end>", "[PAD3]"]

    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER | {"pre_tokenizer": None}))
    with pytest.raises(Refused, match="tokenizer is of an unknown kind"):
        convert(convertible_files(tmp_path), tmp_path / "out", lambda share: None)
