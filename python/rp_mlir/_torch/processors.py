"""Applies transformers' logits processors, with less work for each token than its own list of them takes."""

import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
import torch

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _forbid_ends(length: int, ends: np.ndarray, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    # The result is always a copy, because a later processor may change it, and `output_logits` keeps the original.
    copy = scores.numpy().copy()
    if tokens.shape[-1] < length:
        copy[:, ends] = -math.inf
    return torch.from_numpy(copy)


def _cheaper(processor: Any, vocabulary: int) -> Processor:
    """The two processors of a least length would search the whole vocabulary for the end tokens."""
    library = sys.modules["transformers.generation.logits_process"]
    if type(processor) is library.MinLengthLogitsProcessor:
        length = processor.min_length
    elif type(processor) is library.MinNewTokensLengthLogitsProcessor:
        length = processor.prompt_length_to_skip + processor.min_new_tokens
    else:
        return cast(Processor, processor)
    ends = processor.eos_token_id
    return functools.partial(_forbid_ends, length, ends[(ends >= 0) & (ends < vocabulary)].numpy())


class Joined:
    """Gives the scores that a `LogitsProcessorList` of these would."""

    def __init__(self, processors: Iterable[Any]) -> None:
        given = list(processors)
        self._for_vocabulary = functools.cache(lambda size: [_cheaper(processor, size) for processor in given])

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for processor in self._for_vocabulary(scores.shape[-1]):
            scores = processor(tokens, scores)
        return scores
