"""Writes a checkpoint's files."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from transformers.dynamic_module_utils import custom_object_save

from ..._core.checkpoints import check_output_folder
from ..._native import Error
from ..._torch.stored import is_joined_experts
from ..cache import StoredCache
from ..inputs import Nvfp4, Static
from ..private import as_in_files
from ..tensors import Encoded
from ..weights import Weight, stored_weights
from .contents import Contents, Unsavable, contents_of
from .schemes import complete_config, schemes_of

Parts = Iterator[tuple[str, torch.Tensor]]
_TOKENIZER_FILES = "tokenizer_config.json", "tokenizer.json"


def _scales(scales: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns them in the model's type, if that holds them."""
    converted = scales.to(dtype)
    return converted if converted.float().equal(scales.float()) else scales


def _integer_parts(values: Encoded, scheme: Any) -> Parts:
    arguments, is_packed = scheme.weights, scheme.format == "pack-quantized"
    codes = Encoded(values.data, values.shape, values.packing).decode(torch.int8)
    if is_packed:
        yield "weight_packed", pack_to_int32(codes, arguments.num_bits)
        yield "weight_shape", torch.tensor(values.shape)
    else:
        yield "weight", codes
    if values.shifts is not None:
        assert isinstance(values.scales, torch.Tensor)
        shifts = values.shifts.decode(torch.int8) if isinstance(values.shifts, Encoded) else values.shifts
        shifts = shifts.view(values.scales.shape)
        if is_packed and arguments.strategy in ("channel", "group"):
            shifts = pack_to_int32(shifts, arguments.num_bits, packed_dim=0)
        yield "weight_zero_point", shifts.view(1) if arguments.strategy == "tensor" else shifts


def _parts_of(weight: Weight, scheme: Any, dtype: torch.dtype) -> Parts:
    values, scales, inputs = weight.values, weight.values.scales, weight.file_inputs or weight.inputs
    assert scales is not None
    if scheme.weights.type == "int":
        yield from _integer_parts(values, scheme)
    else:
        yield "weight_packed" if values.packing else "weight", values.data
    if isinstance(scales, Encoded):
        assert isinstance(scales.scales, torch.Tensor)
        yield "weight_scale", scales.data
        yield "weight_global_scale", (1 / scales.scales).float().view(1)
    elif scheme.weights.scale_dtype == torch.uint8:
        yield "weight_scale", scales.view(torch.uint8)
    else:
        yield "weight_scale", _scales(scales.view(1) if scheme.weights.strategy == "tensor" else scales, dtype)
    if isinstance(inputs, Nvfp4):
        yield "input_global_scale", inputs.reciprocal.view(1)
    elif isinstance(inputs, Static):
        yield "input_scale", _scales(inputs.scale.view(1), dtype)
        if inputs.zero_point is not None:
            yield "input_zero_point", inputs.zero_point.view(1)


def _tensors_of(contents: Contents) -> dict[str, torch.Tensor]:
    dtype, names = contents.config.dtype, contents.file_names
    plain = dict(contents.tensors)
    # Beside quantized layers, transformers loads unquantized experts only if they are joined.
    mixtures = {name for name, x in contents.architecture.empty.named_modules() if is_joined_experts(x)}
    tensors = {name: plain.pop(name) for name in list(plain) if name.rpartition(".")[0] in mixtures}
    for name, both in contents.cache_scales.items():
        for part, x in zip(("k_scale", "v_scale"), both, strict=True):
            plain[f"{name}.{part}"] = _scales(x.view(-1, 1, 1) if x.numel() > 1 else x.view(1), dtype)
    tensors |= as_in_files(contents.architecture.empty, plain)
    for name, scheme in schemes_of(contents).items():
        tensors |= {f"{names[name]}.{part}": x for part, x in _parts_of(contents.weights[name], scheme, dtype)}
    # safetensors refuses tensors that share their memory.
    storages: set[int] = set()
    for name, x in sorted(tensors.items()):
        storage = x.untyped_storage()
        if storage.data_ptr() in storages or storage.nbytes() != x.nbytes or not x.is_contiguous():
            tensors[name] = x.clone(memory_format=torch.contiguous_format)
        storages.add(storage.data_ptr())
    return dict(sorted(tensors.items()))


def _tokenizer_of(source: str) -> Any:
    """Returns the tokenizer beside the checkpoint that a model came from, or None if there is none."""
    if not source or (os.path.isabs(source) and not os.path.isdir(source)):
        return None
    try:
        if not any(transformers.utils.has_file(source, name) for name in _TOKENIZER_FILES):
            return None
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:
        raise Error(f"cannot read the tokenizer of {source}, so pass one as `tokenizer`: {error}") from error


def save(model: Any, folder: str, tokenizer: Any, max_shard_size: int | str) -> None:
    check_output_folder(folder)
    weights = {name: stored.contents for name, stored in stored_weights(model).items()}
    if not weights:
        raise Error(f"this {type(model).__name__} has no quantized layer; rp.save takes what rp.fit or rp.load gave")
    caches = {name.rpartition(".")[0]: x for name, x in model.named_modules() if isinstance(x, StoredCache)}
    if any(x.k_scale is None for x in caches.values()):
        raise Unsavable("it has no cache in f16")
    contents = contents_of(model, weights, {name: (x.k_scale, x.v_scale) for name, x in caches.items()})
    complete_config(contents)
    tokenizer = _tokenizer_of(model.config.name_or_path) if tokenizer is None else tokenizer
    target = Path(folder).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            huggingface_hub.save_torch_state_dict(_tensors_of(contents), draft, max_shard_size=max_shard_size)
            if model.is_remote_code():
                custom_object_save(model, draft, config=contents.config)
            for part in (contents.config, model.generation_config if model.can_generate() else None, tokenizer):
                if part is not None:
                    part.save_pretrained(draft)
            draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error}") from error
