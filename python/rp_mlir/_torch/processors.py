"""Applies transformers' logits processors, with less work for each token than its own list of them takes."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _forbid_ends(length: int, ends: torch.Tensor, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    # The result is always a copy, because a later processor may change it, and `output_logits` keeps the original.
    return scores.index_fill(-1, ends, -math.inf) if tokens.shape[-1] < length else scores.clone()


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
    return functools.partial(_forbid_ends, length, ends[(ends >= 0) & (ends < vocabulary)])


def joined(processors: Sequence[Any]) -> Processor:
    """Returns a function that gives the scores that a `LogitsProcessorList` of these would."""
    for_vocabulary = functools.cache(lambda size: [_cheaper(processor, size) for processor in processors])

    def apply(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for processor in for_vocabulary(scores.shape[-1]):
            scores = processor(tokens, scores)
        return scores

    return apply
