"""transformers' `min_length` and `min_new_tokens`, without its search of the whole vocabulary at each token."""

import math
import sys
from typing import Any

import torch


class _NoEndBefore:
    """A logits processor that forbids the tokens which end a text, until the text has this length."""

    def __init__(self, length: int, ends: torch.Tensor) -> None:
        self._length, self._ends = length, ends.flatten().tolist()

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # `output_logits` keeps the scores as they came.
        scores = scores.clone()
        if input_ids.shape[-1] < self._length:
            for token in self._ends:
                if 0 <= token < scores.shape[-1]:
                    scores[..., token] = -math.inf
        return scores


def cheaper_form_of(processor: Any) -> Any:
    """Returns a logits processor that gives the same scores as this one."""
    library = sys.modules["transformers.generation.logits_process"]
    if type(processor) is library.MinLengthLogitsProcessor:
        return _NoEndBefore(processor.min_length, processor.eos_token_id)
    if type(processor) is library.MinNewTokensLengthLogitsProcessor:
        return _NoEndBefore(processor.prompt_length_to_skip + processor.min_new_tokens, processor.eos_token_id)
    return processor
