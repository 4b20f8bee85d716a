"""What `rp.explain` needs to know about a loaded model, and cannot see in its program."""

from collections.abc import Iterator

import torch

from .._core.lowered import TensorScale, WeightPart
from .experts import Expert
from .tensors import Encoded
from .weights import stored_weights


def tensor_scales(model: torch.nn.Module) -> Iterator[TensorScale]:
    """Yields each scale that covers a whole weight or a whole input, as the file has it."""
    for layer, stored in stored_weights(model).items():
        weight = stored.contents
        scales = weight.values.scales
        kept = scales.scales if isinstance(scales, Encoded) else scales
        for name, x in weight.file_scales.items():
            is_of_input = name.startswith("input_")
            if x.numel() == 1 and (weight.inputs or not is_of_input):
                # vLLM requantizes other formats' weights to the scale that it keeps.
                is_shared = is_of_input or weight.format == "nvfp4"
                # compressed-tensors stores these as reciprocals.
                is_divisor = name.endswith("_global_scale")
                is_kept = (
                    not is_of_input and isinstance(kept, torch.Tensor) and kept.tolist() == [[weight.global_scale]]
                )
                yield TensorScale(
                    layer, name, float(x.float()), weight.fused, is_shared, is_of_input, is_divisor, is_kept
                )


def weight_parts(model: torch.nn.Module) -> Iterator[WeightPart]:
    for path, expert in model.named_modules():
        if isinstance(expert, Expert):
            owner, dot, number = path.rpartition(".")
            layers = list(expert.named_children())
            for position, (name, layer) in enumerate(layers):
                is_last = position == len(layers) - 1
                whole = "down_proj" if is_last else "gate_up_proj" if len(layers) == 3 else "up_proj"
                first_row = 0 if is_last else position * layer.out_features
                yield WeightPart(f"{path}.{name}", owner + dot + whole, int(number), first_row)
