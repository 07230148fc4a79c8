"""Writing a Llama-like model's safetensors as a GGUF file. Only a set-up imports this, once it has the libraries.

Matrices are quantised to Q8_0 as they are written, which takes one cheap pass and loses almost nothing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from deep_worker.errors import Refused
from deep_worker.local.sources import read_config

_Q8 = gguf.GGMLQuantizationType.Q8_0
_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
_BLOCKS_AT_ONCE = 2048  # few enough to stay in the processor's cache
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class _Tensor(NamedTuple):
    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        return np.fromfile(self.path, self.dtype, int(np.prod(self.shape)), offset=self.offset).reshape(self.shape)


def convert(files: Mapping[str, Path], target: Path, on_progress: Callable[[float], None]) -> None:
    """Convert the files, given by their names in the model's folder. `on_progress` gets the share that is done."""
    config = read_config(files["config.json"])
    writer = gguf.GGUFWriter(target, config["model_type"])
    try:
        _describe_model(writer, config)
        _describe_tokenizer(writer, config, json.loads(files["tokenizer.json"].read_bytes()))
        tensors = [t for name in sorted(files) if name.endswith(".safetensors") for t in _tensors_in(files[name])]
        _write(writer, config, tensors, on_progress)
    except (LookupError, ValueError, TypeError) as error:
        raise Refused(f"The model cannot be converted ({type(error).__name__}: {error}). Name a GGUF file.") from None
    finally:
        writer.close()


def quantise(matrix: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a matrix in Q8_0: each 32 weights become a scale and 32 signed bytes."""
    groups = matrix.reshape(-1, 32)
    blocks = np.empty(len(groups), _BLOCK)
    for start in range(0, len(groups), _BLOCKS_AT_ONCE):
        part = slice(start, start + _BLOCKS_AT_ONCE)
        weights = _floats(groups[part])
        scales = np.abs(weights.T, order="C").max(axis=0) / 127  # numpy is slow along a short last axis
        blocks["scale"][part] = scales
        weights /= np.where(scales, scales, 1)[:, None]
        blocks["values"][part] = np.rint(weights, out=weights)
    return blocks.view(np.uint8).reshape(len(matrix), -1)


def _floats(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # bfloat16 is the upper half of a float32
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _tensors_in(path: Path) -> Iterator[_Tensor]:
    with open(path, "rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header = json.loads(file.read(length))
    for name, entry in header.items():
        if name.endswith(".weight"):
            start = 8 + length + entry["data_offsets"][0]
            yield _Tensor(name, path, start, _STORED_AS[entry["dtype"]], tuple(entry["shape"]))


def _write(
    writer: gguf.GGUFWriter, config: dict[str, Any], tensors: list[_Tensor], on_progress: Callable[[float], None]
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor in tensors:
        if not (name := names.get_name(tensor.name, try_suffixes=[".weight"])):
            raise KeyError(tensor.name)
        count, is_matrix = int(np.prod(tensor.shape)), len(tensor.shape) == 2
        size = count // 32 * _BLOCK.itemsize if is_matrix else count * 4
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, _Q8 if is_matrix else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for number, tensor in enumerate(tensors, 1):
        weights = tensor.read()
        if tensor.name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights[_rotary_order(len(weights), _head_size(config))]
        writer.write_tensor_data(quantise(weights) if weights.ndim == 2 else _floats(weights))
        on_progress(number / len(tensors))


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """Hugging Face rotates row i of a head with row i + half, and GGUF rotates neighbours."""
    half = head_size // 2
    return [head + i + side for head in range(0, rows, head_size) for i in range(half) for side in (0, half)]


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config.get("rope_parameters", config)["rope_theta"]))
    for add in (writer.add_rope_dimension_count, writer.add_key_length, writer.add_value_length):
        add(_head_size(config))


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(config["vocab_size"])]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitting_rule(tokenizer))
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]]
    )
    for add, key in ((writer.add_bos_token_id, "bos_token_id"), (writer.add_eos_token_id, "eos_token_id")):
        if (ids := config.get(key)) is not None:
            add(ids[-1] if isinstance(ids, list) else ids)
    writer.add_add_bos_token('"SpecialToken"' in json.dumps(tokenizer.get("post_processor")))


def _splitting_rule(tokenizer: dict[str, Any]) -> str:
    """Return llama.cpp's name for the way that text is split before merging. A wrong one would garble prompts."""
    rule = json.dumps(tokenizer.get("pre_tokenizer"))
    if "ByteLevel" in rule and "p{N}{1,3}" in rule:
        return "llama-bpe"
    if "ByteLevel" in rule and '"individual_digits": true' in rule:
        return "smollm"
    raise ValueError("its tokenizer is of an unknown kind")
