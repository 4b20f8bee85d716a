"""Corrects the cases in which fake tensors behave differently from eager mode."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from .._native import Error
from .origins import Origin
from .private import hint_of, op_name, suggest_memory_format
from .steps import find, replace

# The operands of these ops must all have one dtype, even if some are integers.
PRODUCTS = {"addmm", "addmv", "baddbmm", "bmm", "convolution", "dot", "mm", "mv"}
PRODUCTS |= {"_scaled_dot_product_flash_attention_for_cpu"}
# These ops may mix dtypes. For scaled products rp follows the GPU, which accepts more than the CPU does.
_MAY_MIX_DTYPES = {"_scaled_mm", "_scaled_mm_v2", "_to_copy", "cat", "copy_", "view"}
_accepted: set[Hashable] = set()


class MixedTypes(Error, RuntimeError):
    """Also a RuntimeError, since eager mode raises that."""


def dtype_check(op: Any, arguments: Sequence[Any], keywords: dict[str, Any], origin: Origin) -> Any:
    """If the op mixes dtypes, returns a function that tries it on zeros. Only eager mode knows what it accepts."""
    dtypes = tuple(x.dtype for x in find((arguments, keywords), torch.Tensor))
    compared = {dtype for dtype in dtypes if op_name(op) in PRODUCTS or dtype.is_floating_point or dtype.is_complex}
    skips = {torch.Tag.pointwise, torch.Tag.nondeterministic_seeded} & {*op.tags} and op_name(op) not in PRODUCTS
    if (
        len(compared) < 2
        or skips
        or op_name(op) in _MAY_MIX_DTYPES
        or op.namespace != "aten"
        or (op, dtypes) in _accepted
    ):
        return None

    def attempt() -> None:
        zeros = replace(
            (arguments, keywords),
            torch.Tensor,
            lambda x: torch.empty_like(
                torch.empty_strided(*([*map(hint_of, each)] for each in (x.shape, x.stride())), dtype=x.dtype)
            ).fill_(0),
        )
        try:
            op(*zeros[0], **zeros[1])
        except RuntimeError as error:
            found = " and ".join(sorted(map(str, compared)))
            raise MixedTypes(origin.describe(f"{origin.op} is given {found}, and PyTorch says: {error}")) from None
        _accepted.add((op, dtypes))

    return attempt


def with_factor_applied(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """Multiplies by a tensor `alpha` or `value` first. An optimizer passes one, and PyTorch would call `item()`."""
    key = {"add": "alpha", "sub": "alpha", "addcdiv": "value", "addcmul": "value"}.get(name.removesuffix("_"), "")
    if not isinstance(keywords.get(key), torch.Tensor) or len(arguments) < 2:
        return arguments, keywords
    others = dict(keywords)
    return (arguments[0], arguments[1] * others.pop(key), *arguments[2:]), others


def is_resampling(name: str) -> bool:
    return name.lstrip("_").startswith("upsample_") and (
        "nearest" in name or name.endswith(("linear1d", "linear2d", "linear3d"))
    )


def resample(function: Any, arguments: Sequence[Any], eagerly: Any) -> Any:
    """Upsamples as eager mode does. The decompositions use the scale factor where the kernels use only the sizes."""
    x, sizes, *rest, factors = arguments
    if sizes is not None or not isinstance(factors, Sequence):
        return function(*arguments)
    sizes = [math.floor(size * factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
    if all(new == old * factor for new, old, factor in zip(sizes, x.shape[2:], factors, strict=True)):
        return function(*arguments)
    if "nearest" not in function.__name__:
        factors = [1.0 if new == old else factor for new, old, factor in zip(sizes, x.shape[2:], factors, strict=True)]
        return function(x, None, *rest, factors)
    layout, shape = suggest_memory_format(x), (1, *x.shape[1:])

    def find_places() -> torch.Tensor:
        """Which kernel runs depends on the channels and the layout."""
        places = torch.arange(math.prod(shape[2:]), dtype=torch.float64).view(shape[2:]).expand(shape)
        return function(places.contiguous(memory_format=layout), None, factors)[0, 0].flatten().long()

    picked = x.flatten(2).index_select(2, eagerly(find_places))
    return picked.unflatten(2, sizes).contiguous(memory_format=layout)
