"""A cache that is held as codes and scales.

transformers needs a tensor of the usual shape and type. So it gets a placeholder, which takes no memory, and is
`revealed` if anything needs its values.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import torch

from .._core.arrays import TensorType, bytes_of
from .._core.compiled import CompiledProgram
from .arrays import TORCH
from .attached import Attached

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Codes(NamedTuple):
    parts: Sequence[torch.Tensor]
    # The text of the program that gives their values.
    decoder: str
    # Whether the tensor has been given those values.
    is_revealed: bool = False


_codes = Attached[_Codes]()


@functools.lru_cache
def _compiled(text: str) -> CompiledProgram:
    return CompiledProgram(text, "<cache>", {})


def _run(text: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    arrays = list(map(TORCH.to_numpy, tensors))
    types = [TensorType(x.shape, x.dtype) for x in arrays]
    return TORCH.from_bytes(*_compiled(text).run_in_range(types, list(map(bytes_of, arrays))))


def placeholder(parts: Sequence[torch.Tensor], decoder: str, like: torch.Tensor) -> torch.Tensor:
    # An inference tensor has no version.
    with torch.inference_mode(False):
        x = torch.empty_strided((*parts[0].shape[:-1], like.shape[-1]), [0] * like.ndim, dtype=like.dtype)
        x.as_strided((), ()).fill_(math.nan)
    _codes[x] = _Codes(parts, decoder)
    return x


def has_any() -> bool:
    return bool(_codes)


def _hidden_codes(x: object) -> _Codes | None:
    known = _codes.get(x)
    return known if known and not known.is_revealed else None


def revealed(x: torch.Tensor) -> torch.Tensor:
    """Gives a placeholder its values, in place. It keeps its codes, because rounding again could change them."""
    if known := _hidden_codes(x):
        with torch.inference_mode(False):
            x.set_(_run(known.decoder, known.parts)[0])
        _codes[x] = known._replace(is_revealed=True)
    return x


def reveal_all() -> None:
    for x, _ in _codes.of_this_thread():
        revealed(x)


def _has_values_of(x: torch.Tensor, codes: _Codes) -> bool:
    bits = _BITS[x.itemsize]
    return not codes.is_revealed or torch.equal(x.view(bits), _run(codes.decoder, codes.parts)[0].view(bits))


def parts_of(x: torch.Tensor, encoder: str, decoder: str) -> Sequence[torch.Tensor]:
    known = _codes.get(x)
    if known and known.decoder == decoder and _has_values_of(x, known):
        return known.parts
    return _run(encoder, [revealed(x)])


def _keeps_last_dim(name: str, rank: int, rest: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether this is one of the ways in which transformers reorders, repeats or crops a cache."""
    if name == "__getitem__":
        return (
            isinstance(rest[0], tuple)
            and list(map(type, rest[0])) == [EllipsisType, slice, slice]
            and rest[0][2] == slice(None)
        )
    dim = keywords.get("dim", rest[0] if name == "index_select" and rest else None)
    return name in ("index_select", "repeat_interleave") and type(dim) is int and dim % rank < rank - 1


def select(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> torch.Tensor | None:
    """If a function picks whole tokens of a placeholder, applies it to the codes. Otherwise it returns None."""
    if not (arguments and (known := _hidden_codes(arguments[0]))):
        return None
    x, *rest = arguments
    if not _keeps_last_dim(getattr(function, "__name__", ""), x.ndim, rest, keywords):
        return None
    # Not every function takes every narrow type.
    parts = [function(part.view(_BITS[part.itemsize]), *rest, **keywords).view(part.dtype) for part in known.parts]
    return placeholder(parts, known.decoder, x)
