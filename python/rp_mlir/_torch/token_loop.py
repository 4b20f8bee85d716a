"""Writes the later tokens of greedy search or sampling, with less work for each than transformers' own loop does.

transformers prepares the generation, reads the prompt and writes the first tokens. Once a step can be repeated, its
loop is stopped, and this one goes on from there.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .decoding import Steps
from .private import padding_token_of
from .processors import Processor
from .snapshot import ATOMS

_ADVANCED = ("input_ids", "position_ids", "attention_mask")


def _can_advance(keywords: Mapping[str, Any]) -> bool:
    """Whether `_advanced` gives the keywords that transformers would pass to the next step."""
    cache: Any = keywords.get("cache")
    return (
        type(cache) is sys.modules["transformers.cache_utils"].DynamicCache
        and not cache.is_compileable
        and all(
            x.is_cpu and x.dtype in (torch.int64, torch.int32, torch.bool)
            if name in _ADVANCED and type(x) is torch.Tensor
            else x is cache or isinstance(x, ATOMS)
            for name, x in keywords.items()
        )
    )


def _advanced(keywords: Mapping[str, Any], tokens: np.ndarray) -> dict[str, Any]:
    arrays = {"input_ids": tokens.reshape(-1, 1)}
    if (positions := keywords.get("position_ids")) is not None:
        arrays["position_ids"] = positions.numpy() + 1
    if (mask := keywords.get("attention_mask")) is not None:
        arrays["attention_mask"] = np.insert(mask.numpy(), mask.shape[1], 1, axis=1)
    return {**keywords, **{name: torch.from_numpy(x) for name, x in arrays.items()}}


def _choose(scores: torch.Tensor, is_sampling: bool) -> np.ndarray:
    if is_sampling:
        return np.asarray(torch.multinomial(scores.softmax(-1), 1)[:, 0])
    return np.asarray(scores.numpy().argmax(-1))


class TokenLoop:
    """Serves one call of `generate`, in which none of the user's code runs between the steps."""

    def __init__(self, steps: Steps, config: Any, process: Processor, criteria: Sequence[Any]) -> None:
        self._steps, self._config, self._process, self._criteria = steps, config, process, criteria
        self._written = 0
        # The keywords of the last step that transformers took, once its loop has been stopped.
        self._keywords: Mapping[str, Any] | None = None

    def is_possible(self) -> bool:
        library, config = sys.modules["transformers.generation.stopping_criteria"], self._config
        kinds = list(map(type, self._criteria))
        return (
            kinds in ([library.MaxLengthCriteria], [library.MaxLengthCriteria, library.EosTokenCriteria])
            and not (config.output_attentions or config.output_hidden_states)
            # Guidance takes steps of its own, and with several processes transformers keeps their loops in step.
            and config.guidance_scale in (None, 1)
            and not (torch.distributed.is_available() and torch.distributed.is_initialized())
        )

    def takes_over(self, text: torch.Tensor, *_: object) -> torch.Tensor:
        """A stopping criterion for transformers' loop."""
        self._written += 1
        # The first step reads the prompt, and may have keywords that the later ones lack.
        if self._written > 1 and (keywords := self._steps.repeatable()) and _can_advance(keywords):
            self._keywords = keywords
        return torch.full(text.shape[:1], self._keywords is not None)

    def complete(self, begun: Any) -> Any:
        """Takes what `generate` has returned, and returns what it would have if it had not been stopped."""
        if self._keywords is None:
            return begun
        if not self._config.return_dict_in_generate:
            return self._write(begun, self._keywords, None, None)
        scores, logits = (None if x is None else list(x) for x in (begun.scores, begun.logits))
        begun.sequences = self._write(begun.sequences, self._keywords, scores, logits)
        begun.scores, begun.logits = (None if x is None else tuple(x) for x in (scores, logits))
        return begun

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _write(
        self,
        begun: torch.Tensor,
        keywords: Mapping[str, Any],
        all_scores: list[torch.Tensor] | None,
        all_logits: list[torch.Tensor] | None,
    ) -> torch.Tensor:
        """Returns the whole text. It appends each step's scores and logits to the lists that are given."""
        limit, *ending = self._criteria
        ends = {token for criterion in ending for token in criterion.eos_token_id.tolist()}
        text, is_sampling = begun.numpy(), self._config.do_sample
        ended = {row for row, new in enumerate(text[:, -self._written :].tolist()) if not ends.isdisjoint(new)}
        tokens = text[:, -1].copy()
        with self._steps.streak() as step:
            while text.shape[1] < limit.max_length and len(ended) < len(text):
                keywords = _advanced(keywords, tokens)
                logits = step(keywords).logits[:, -1].to(torch.float32, copy=self._config.return_dict_in_generate)
                scores = self._process(torch.from_numpy(text), logits)
                for kept, new in ((all_scores, scores), (all_logits, logits)):
                    if kept is not None:
                        kept.append(new)
                tokens = _choose(scores, is_sampling)
                if ended:
                    tokens[list(ended)] = padding_token_of(self._config)
                ended.update(row for row, token in enumerate(tokens.tolist()) if token in ends)
                text = np.concatenate([text, tokens[:, None]], 1)
        whole = torch.tensor(text)
        # This warns if the text is longer than the model was made for.
        limit(whole[:, : limit.max_length - 1], None)
        return whole
