"""Turns a quantized model, as `from_pretrained` returns it, into the kind of module that `rp.load` gives."""

from typing import Any

import torch
import transformers
from compressed_tensors.utils import InternalModule

from .._native import Error
from .._torch.stored import is_joined_experts, quantization_of
from .architecture import Place
from .cache import quantize_cache
from .fusing import fuse
from .private import copy_modules, remove_hooks_of
from .safetensors_model import load_safetensors, scheme_of
from .schemes.compressed import cache_scheme, compress, read_layer
from .schemes.layer import Layer
from .weights import StoredWeight, Weight, install

_SOURCE = "the model"


def _take_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Removes all that compressed-tensors has put in the module, and returns those tensors."""
    own = dict((*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)))
    is_layer = isinstance(module, torch.nn.Linear | torch.nn.Embedding)
    taken = {
        name: x.detach() for name, x in own.items() if (name != "bias" if is_layer else name[:2] in ("q_", "k_", "v_"))
    }
    internal = [name for name, child in module.named_children() if isinstance(child, InternalModule)]
    for name in (*taken, *internal, "quantization_scheme", "quantization_status"):
        delattr(module, name)
    vars(module).pop("forward", None)
    return taken


def _read(name: str, module: Any) -> tuple[Weight, Place]:
    scheme, status = module.quantization_scheme, module.quantization_status
    is_linear = isinstance(module, torch.nn.Linear)
    shape = (module.out_features, module.in_features) if is_linear else (module.num_embeddings, module.embedding_dim)
    tensors = _take_tensors(module)
    layer = Layer(_SOURCE, {f"{name}.{part}": x for part, x in tensors.items()}, tensors, [name], module, shape)
    if status != "compressed":
        compress(layer, scheme, is_exact=status == "decompressed")
    return read_layer(layer, scheme, "weight_packed" in layer.unread), Place(name, shape, module)


def _convert_compressed_tensors(model: torch.nn.Module, dtype: torch.dtype) -> None:
    weights, places = {}, {}
    for name, module in list(model.named_modules()):
        if not (scheme := getattr(module, "quantization_scheme", None)):
            continue
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            weights[name], places[name] = _read(name, module)
            continue
        try:
            cache_scheme(scheme.input_activations)
        except ValueError as error:
            raise Error(f"in {_SOURCE}, {name} is quantized in a way that rp lacks: {error}") from error
        scales = _take_tensors(module)
        quantize_cache(module, scales["k_scale"], scales["v_scale"], dtype)
    for name, weight in fuse(weights, places, is_reciprocal=True).items():
        places[name].module.weight = None
        install(places[name].module, name, StoredWeight(weight, dtype))


def _read_again(model: Any) -> Any:
    """Returns the part of the checkpoint's model that has this one's class, with its config and its float tensors."""
    if isinstance(model, transformers.PreTrainedModel):
        loaded = load_safetensors(model.name_or_path, model.dtype, activations=True, config=model.config)
        if len(same := [part for part in loaded.modules() if type(part) is type(model)]) == 1:
            own = dict(model.named_parameters())
            for name, x in same[0].named_parameters():
                if name in own and (own[name].shape, own[name].dtype) == (x.shape, x.dtype):
                    x.data = own[name].data
            return same[0]
    raise Error(
        f"rp cannot run this {type(model).__name__} from the quantized tensors that transformers keeps. Open the "
        "checkpoint with rp.load, and use that model or a part of it"
    )


def _has_experts(model: torch.nn.Module) -> bool:
    return any(map(is_joined_experts, model.modules()))


def as_loaded(model: torch.nn.Module) -> torch.nn.Module:
    """Returns a copy that shares the model's float tensors and hooks. The model is not changed.

    transformers drops the scales of experts, and other packages rearrange tensors for their own kernels. Such a model
    is read from its checkpoint again.
    """
    if _has_experts(model) and not any(map(quantization_of, model.modules())):
        return _read_again(model)
    copy = copy_modules(model)
    for module in copy.modules():
        remove_hooks_of("compressed_tensors", module)
    dtype = next((x.dtype for x in model.parameters() if x.is_floating_point() and x.itemsize > 1), torch.float32)
    for name, part in list(copy.named_modules()):
        if (config := quantization_of(part)) is None:
            continue
        del part.hf_quantizer
        scheme_of(part.name_or_path, config.to_dict())
        if config.quant_method != "compressed-tensors" or _has_experts(part):
            if not name:
                return _read_again(part)
            copy.set_submodule(name, _read_again(part))
    _convert_compressed_tensors(copy, dtype)
    return copy
